"""Opening the inputs that several steps share."""

from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.steps import Artifact, StepContext
from voxelsight_models.artifacts import ModelOpener
from voxelsight_models.image_pool import ImagePool
from voxelsight_models.model import AnyModel
from voxelsight_models.training.compute import Compute

KEPT = 2  # models of each kind


def pool_of(context: StepContext[Any]) -> ImagePool:
    """The step's datasets and sets of extra images, under its selection."""
    datasets = [artifact.path for artifact in context.all("dataset")]
    image_sets = [artifact.path for artifact in context.all("images")]
    return ImagePool(datasets, image_sets, context.selection)


class CachingOpener(ModelOpener):
    """Keeps the last parts that need no others, such as generators, loaded for the next job."""

    _recent: ClassVar[dict[str, dict[tuple[Path, Compute], AnyModel]]] = defaultdict(dict)

    def load(self, artifact: Artifact) -> AnyModel:
        """From memory, if an earlier job left it there."""
        if artifact.dependencies or STEPS[artifact.kind].method:
            return super().load(artifact)
        recent, key = self._recent[artifact.kind], (artifact.path, self.compute)
        recent[key] = recent.pop(key) if key in recent else super().load(artifact)
        if len(recent) > KEPT:
            del recent[next(iter(recent))]
        return recent[key]
