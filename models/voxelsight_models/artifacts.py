"""Models from the catalogue's entries, and from the folders that jobs and exports hold."""

from collections.abc import Callable, Iterator
from inspect import isabstract

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.planning.custom import method_class
from voxelsight.schemas.custom import CustomOptions
from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import Artifact
from voxelsight_models.model import AnyModel
from voxelsight_models.training.compute import Compute


def model_class(kind: str, options: Options) -> type[AnyModel]:
    """The class of the model that the step `kind` makes."""
    named: type[AnyModel] = resolve(STEPS[kind].model)
    return method_class(options.method, named) if isinstance(options, CustomOptions) else named


def new_model(kind: str, options: Options, seed: int, compute: Compute) -> AnyModel:
    """That model, not yet fitted."""
    return model_class(kind, options)(options=options, seed=seed, device=compute)


def with_dependencies(artifact: Artifact) -> Iterator[Artifact]:
    """All that a stored model needs, and then itself."""
    for dependencies in artifact.dependencies.values():
        for dependency in dependencies:
            yield from with_dependencies(dependency)
    yield artifact


def attach(
    model: AnyModel, inputs: dict[str, list[Artifact]], open_one: Callable[[Artifact], AnyModel]
) -> None:
    """Give a model those of its step's `inputs` that it keeps."""
    for name, artifacts in inputs.items():
        slot = STEPS[model.kind].inputs[name]
        if slot.kept and slot.accepts == ("image-set",):
            model.image_sets = [artifact.path for artifact in artifacts]
        elif slot.kept:
            model.dependencies[name] = [open_one(artifact) for artifact in artifacts]


class ModelOpener:
    """Opens stored models with all their parts. Equal parts become one object."""

    def __init__(self, compute: Compute, own_class: type[AnyModel] | None = None) -> None:
        """`own_class` takes the place of the catalogue's, for models of its kind."""
        self.compute = compute
        self.classes = (
            {own_class.kind: own_class} if own_class and not isabstract(own_class) else {}
        )
        self.opened: dict[str, AnyModel] = {}  # by key
        self.artifacts: dict[AnyModel, Artifact] = {}

    def __call__(self, artifact: Artifact) -> AnyModel:
        if artifact.key not in self.opened:
            model = self.opened[artifact.key] = self.load(artifact)
            self.artifacts[model] = artifact
        return self.opened[artifact.key]

    def load(self, artifact: Artifact) -> AnyModel:
        """Read one model's files."""
        step = STEPS[artifact.kind]
        options = artifact.options_as(step.options)
        kind = self.classes.get(artifact.kind) or model_class(artifact.kind, options)
        model = kind(options=options, seed=artifact.seed, device=self.compute)
        model.label = artifact.id
        attach(model, artifact.dependencies, self)
        model.restore(artifact.path, artifact.summary_as(step.summary))
        return model
