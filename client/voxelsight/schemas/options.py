"""The options of models and results, declared once. The defaults are the `standard` preset."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.schemas.base import Schema


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


Commas = BeforeValidator(_split_commas)  # lets `--set regions=V1,V2` stand for a list
Name = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$")]
Names = Annotated[list[Name], Commas]
Size = Annotated[
    int, Field(ge=32, le=256, multiple_of=32, description="Side of the pictures, in pixels.")
]
ImageNetClass = Annotated[int, Field(ge=0, lt=1000)]
Backbone = Literal["resnet18", "resnet50"]
# Literals of the catalogue's names, which a type checker cannot list.
if TYPE_CHECKING:
    PriorName = str
    MetricName = str
else:
    PriorName, MetricName = Literal[(*PRIORS, "auto")], Literal[tuple(METRICS)]


class Options(Schema):
    """A request's values: checked, frozen, and with no unknown names."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    def weights(self) -> set[str]:
        """Names of the pretrained weights that a step with these options loads."""
        return set()


class Schedule(Options):
    """How long and how fast a network trains."""

    epochs: int = Field(50, ge=1, le=100_000, description="Passes over the training data.")
    steps: int | None = Field(
        None, ge=1, le=10_000_000, description="Training steps. When set, it replaces `epochs`."
    )
    batch: int = Field(64, ge=2, le=4096, description="Samples in a training step.")
    learning_rate: float = Field(1e-3, gt=0, description="Adam's initial learning rate.")


class PictureOptions(Options):
    """Of a method whose only option is its pictures' size."""

    size: Size = 128


class GeneratorOptions(Schedule):
    """Of HS-GAN's first stage, from images to latents and back."""

    size: Size = 128
    backbone: Backbone = Field("resnet50", description="The hierarchical encoder's frozen network.")
    semantic: Literal["vgg19", "resnet18", "resnet50", "none"] = Field(
        "resnet50", description="The semantic encoder, or none."
    )
    perceptual: Literal["lpips", "backbone"] = Field(
        "backbone", description="LPIPS on AlexNet, or the distance between the backbone's features."
    )
    levels: Annotated[list[Annotated[int, Field(ge=1, le=4)]], Commas] = Field(
        [1, 2, 3, 4], description="Hierarchical levels in use; 4 is the deepest."
    )
    attention: bool = Field(True, description="Self-attention in the generator.")
    latent: int = Field(1024, ge=8, le=4096, description="Values in each hierarchical vector.")
    cells: int = Field(
        4, ge=1, le=8, description="Side of the encoder's pooling grid; 1 is global."
    )
    width: int = Field(64, ge=8, le=256, multiple_of=8, description="Channels of the last layer.")
    pixel_weight: float = Field(1.0, ge=0, description="Weight of the pixel loss.")
    perceptual_weight: float = Field(1.0, ge=0, description="Weight of the perceptual loss.")
    adversarial_weight: float = Field(0.01, ge=0, description="Weight of the adversarial loss.")
    extra_images: int | None = Field(
        None, ge=0, description="Use at most this many extra images; 0 uses the training stimuli."
    )

    @model_validator(mode="after")
    def _has_inputs_and_a_loss(self) -> "GeneratorOptions":
        if not self.levels and self.semantic == "none":
            raise ValueError("the generator needs a level or a semantic encoder")
        if not (self.pixel_weight or self.perceptual_weight):
            raise ValueError("pixel_weight and perceptual_weight cannot both be 0")
        return self

    def weights(self) -> set[str]:
        lpips = {"alexnet"} if self.perceptual == "lpips" else set()
        return {self.backbone, self.semantic, *lpips} - {"none"}


class DecoderOptions(Schedule):
    """Of HS-GAN's second stage, from responses to latents."""

    model: Literal["neural", "ridge"] = Field(
        "neural", description="The residual network, or ridge regression to the latents."
    )
    hidden: int = Field(2048, ge=8, le=16_384, description="Width of the residual network.")
    blocks: int = Field(2, ge=0, le=16, description="Residual blocks.")
    dropout: float = Field(0.3, ge=0, lt=1, description="Dropout rate.")
    weight_decay: float = Field(1e-2, ge=0, description="Decoupled weight decay.")
    feature_weight: float = Field(1.0, ge=0, description="Weight of the loss on the latents.")
    mse_share: float = Field(0.9, ge=0, le=1, description="MSE's share of it; the rest is cosine.")
    image_weight: float = Field(1.0, ge=0, description="Weight of the loss through the generator.")
    gain: Annotated[float, Field(gt=0, le=10)] | Literal["auto"] = Field(
        "auto",
        description="Stretch decoded latents from their mean. Auto undoes their shrinkage.",
    )

    @model_validator(mode="after")
    def _has_a_loss(self) -> "DecoderOptions":
        if not (self.feature_weight or self.image_weight):
            raise ValueError("feature_weight and image_weight cannot both be 0")
        return self


class EncoderOptions(Schedule):
    """Of the encoding model, from images to responses."""

    model: Literal["ridge", "etecrm"] = Field(
        "ridge", description="Ridge on frozen features, or the paper's trained network."
    )
    backbone: Backbone = Field("resnet50", description="The network whose features ridge reads.")
    input_size: Size = 128
    evaluator: Literal["whitened", "mse"] = Field(
        "whitened", description="The noise-whitened likelihood, or the paper's mean squared error."
    )
    threshold: float | Literal["auto"] = Field(
        "auto",
        description="Keep voxels whose r is above this. Auto: 0.27 for MSE, else 0.1.",
    )
    select_on: Literal["held-out", "training"] = Field(
        "held-out", description="Where r and the calibration are measured."
    )
    model_error: float = Field(
        0.005,
        ge=0,
        description="The encoder's error, which repeats do not reduce, over its signal.",
    )
    grey: bool | Literal["auto"] = Field("auto", description="Make candidates grey.")
    aperture: bool | Literal["auto"] = Field(
        "auto", description="Show candidates through the stimuli's circular aperture."
    )

    def weights(self) -> set[str]:
        return {self.backbone} if self.model == "ridge" else set()


class CategoryOptions(Schedule):
    """Of GAN-BVRM's category decoder."""

    source: Literal["dataset", "classifier", "none"] = Field(
        "dataset",
        description="The trials' categories if they have any, an ImageNet network's, or none.",
    )
    classifier: Backbone = Field("resnet50", description="The network that labels images.")
    classes: dict[Name, list[ImageNetClass]] | None = Field(
        None, description="ImageNet classes for each category. Default: our map of ten groups."
    )
    voxels: int = Field(100, ge=1, le=10_000, description="Voxels taken from each region.")
    hidden: int = Field(16, ge=1, le=1024, description="LSTM units in each direction.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Dropout rate.")

    def weights(self) -> set[str]:
        return {self.classifier} if self.source == "classifier" else set()


class BankOptions(Options):
    """Of one bank of GAN-BVRM's candidates."""

    prior: PriorName = Field(
        "biggan",
        description=f"One of {', '.join(PRIORS)}. Auto: the extra images, or else the generator.",
    )
    candidates: int = Field(
        102_400,
        ge=1,
        le=100_000_000,
        description="Candidates generated for each category. An image set is searched whole.",
    )
    category: Name | None = Field(None, description="The one category that this bank serves.")
    classes: Annotated[list[ImageNetClass], Commas] = Field(
        [], description="The ImageNet classes that BigGAN draws from. Default: all."
    )

    def chosen_prior(self, has_images: bool) -> str:
        return self.prior if self.prior != "auto" else "images" if has_images else "generator"

    def weights(self) -> set[str]:
        return set() if self.prior == "auto" else set(PRIORS[self.prior].weights)


class RankerOptions(Options):
    """Of GAN-BVRM's search."""

    size: Size = 128
    keep: int = Field(10, ge=1, le=100, description="Best candidates kept for each trial.")
    contrast: float = Field(
        2.0,
        gt=0,
        le=10,
        description="Stretch responses by this before ranking, so bland candidates do not win.",
    )
    refine_steps: int = Field(
        0, ge=0, le=10_000, description="Gradient steps on the best generated candidate."
    )


class MatchingOptions(Options):
    """Of gradient steps toward the features and the layout that a response leads us to expect."""

    backbone: Backbone = Field("resnet50", description="The network whose features are matched.")
    input_size: Size = 128
    steps: int = Field(100, ge=1, le=10_000, description="Gradient steps for each picture.")
    layout_weight: float = Field(1.5, ge=0, description="Weight of the expected coarse layout.")

    def weights(self) -> set[str]:
        return {self.backbone}


class HybridOptions(MatchingOptions):
    """Of the hybrid's refinement."""

    step_size: float = Field(0.2, gt=0, description="Adam's rate, in the latents' own spread.")
    penalty: float = Field(
        1e-4, ge=0, description="Weight of the squared move from the decoder's answer."
    )


class InversionOptions(MatchingOptions):
    """Of inversion."""

    size: Size = 224
    rate: float = Field(0.012, gt=0, le=1, description="Adam's rate, where white is 1.")
    smoothness: float = Field(
        3.5, ge=0, description="Weight of the differences between neighbouring pixels."
    )


class ReconstructOptions(Options):
    """Of putting trials through a model."""

    repeats: Literal["average", "single"] = Field(
        "average", description="Average a stimulus's repeats, or reconstruct each trial."
    )
    controls: bool = Field(True, description="Also reconstruct from noise and from true latents.")
    sampled_targets: int | None = Field(
        None,
        ge=0,
        description="The first pictures, of which inversion also draws three samples. "
        "Default: four where there are controls.",
    )


class ReportOptions(Options):
    """Of scoring reconstructions."""

    metrics: Annotated[list[MetricName], Commas] = Field(
        [], description=f"Further metrics, of {', '.join(METRICS)}."
    )
    n_way: Annotated[list[Annotated[int, Field(ge=3)]], Commas] = Field(
        [5, 10], description="Sizes of the n-way identification tasks."
    )
    resamples: int = Field(
        2000, ge=100, le=100_000, description="Bootstrap samples, and permutations."
    )

    def weights(self) -> set[str]:
        return {"dinov2"}


class OutsideOptions(Options):
    """Of importing reconstructions that were made elsewhere."""

    method: str = Field(
        "uploaded", pattern=r"^[\w-]{1,40}$", description="What the report calls these pictures."
    )
    size: Size = 128


class Cell(Options):
    """A place in a study's table."""

    subject: Name
    condition: str


class CompareOptions(Options):
    """Of a study's table."""

    cells: list[Cell] = Field(
        description="Where each report belongs. Those in one cell are pooled."
    )
