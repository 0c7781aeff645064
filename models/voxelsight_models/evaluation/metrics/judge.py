"""The network behind judged identification. Nothing is trained, selected or ranked with it."""

from functools import lru_cache

from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from voxelsight_models.evaluation.metrics import Embed, Family, two_way, unit
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.backbones import Normalise
from voxelsight_models.training.compute import Compute

RESOLUTION = 112
HEADLINE_BLOCK, LAST_BLOCK = 5, 11


class Judge(nn.Module):
    """DINOv2 ViT-S/14, for pictures (n, 3, 112, 112) in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.net = weights.load("dinov2")
        grid = [RESOLUTION // 14] * 2
        self.net.pos_embed = nn.Parameter(resample_abs_pos_embed(self.net.pos_embed, grid))
        self.net.patch_embed.set_input_size((RESOLUTION, RESOLUTION))

    def forward(self, pictures: Tensor, blocks: list[int]) -> list[Tensor]:
        """The normalised patch tokens of each of `blocks`, counted from 0, as (n, values)."""
        found = self.net.forward_intermediates(
            self.normalise(pictures),
            blocks,
            norm=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return [tokens.flatten(1) for tokens in found]


@lru_cache(1)
def _judge(compute: Compute) -> Judge:
    return compute.freeze(Judge())


def load(compute: Compute, blocks: tuple[int, ...] = (HEADLINE_BLOCK, LAST_BLOCK)) -> Embed:
    """A function from pictures to the `unit` features (n, values) of each of `blocks`."""
    judge = _judge(compute)

    def embed(pictures: Tensor) -> list[Tensor]:
        return [unit(tokens) for tokens in judge(resize(pictures, RESOLUTION), list(blocks))]

    return embed


TOKENS = "correlation of DINOv2 ViT-S/14's normalised patch tokens at 112 px"
FAMILY = Family(
    "dinov2",
    load,
    [
        two_way("judged_two_way", "Judged two-way", f"{TOKENS}, block 6"),
        two_way("judged_two_way_last", "Judged two-way, last block", f"{TOKENS}, block 12", 1),
    ],
)
