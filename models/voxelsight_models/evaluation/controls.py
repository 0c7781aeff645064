"""What is scored: each method's own pictures, those of its controls, and the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxelsight_data.dataset import Array
from voxelsight_models.evaluation.design import ExperimentDesign
from voxelsight_models.evaluation.scoring import Pairing, PictureSet


@dataclass(frozen=True)
class MethodPictures:
    """One method's pictures, and what bears on judging them. Arrays are uint8."""

    pictures: Array  # (targets, size, size, 3)
    from_noise: Array | None = None  # (draws, size, size, 3), made from Gaussian noise
    from_true_latents: Array | None = None  # (targets, size, size, 3), the generator's best
    candidates: Array | None = None  # (targets, kept, size, size, 3), best first
    seen_in_training: int = 0  # test stimuli that it was trained on, or on duplicates of
    networks: frozenset[str] = frozenset()  # the pretrained ones that served in its training
    is_ridge: bool = False  # it is the baseline's own method, and so no rival of it

    def only(self, places: list[int]) -> "MethodPictures":
        """Of just those targets, whose stimuli are known."""
        true_latents, candidates = self.from_true_latents, self.candidates
        return replace(
            self,
            pictures=self.pictures[places],
            from_true_latents=None if true_latents is None else true_latents[places],
            candidates=None if candidates is None else candidates[places],
        )


@dataclass(frozen=True)
class Baselines:
    """What the training trials alone give every method to stand beside. Arrays are uint8."""

    mean_image: Array | None = None  # (size, size, 3)
    ridge: Array | None = None  # (targets, size, size, 3), from ridge regression to pixels

    def only(self, places: list[int]) -> "Baselines":
        """For just those targets."""
        return self if self.ridge is None else replace(self, ridge=self.ridge[places])


@dataclass(frozen=True)
class Own:
    """Names a method's pictures, each against its own stimulus."""

    method: str


@dataclass(frozen=True)
class Control:
    """Names a method's pictures from something other than the right responses."""

    method: str
    name: str


@dataclass(frozen=True)
class Baseline:
    """Names pictures that belong to no method."""

    name: str


Label = Own | Control | Baseline
MEAN_IMAGE, RIDGE = Baseline("the mean training image"), Baseline("ridge to pixels")
SHUFFLED, NOISE, TRUE_LATENTS = "shuffled responses", "Gaussian noise", "true latents"


def mean_image(images: Array, rows: Sequence[int]) -> Array | None:
    """(size, size, 3) uint8: the mean of those rows of `images`, read one at a time."""
    if not rows:
        return None
    total = sum(images[row].astype(np.float32) for row in rows)
    return np.asarray(np.rint(total / np.float32(len(rows))), np.uint8)


def picture_sets(
    methods: Mapping[str, MethodPictures], baselines: Baselines, design: ExperimentDesign, seed: int
) -> list[PictureSet[Label]]:
    """Every array of pictures that is scored, with its labelled pairings."""

    def in_turn(pictures: Array) -> Pairing:
        """Each target gets the next picture, and the first again once they have run out."""
        return Pairing(np.arange(len(design.truth)) % len(pictures), design.truth)

    def alone(label: Label, pictures: Array | None) -> list[PictureSet[Label]]:
        return [] if pictures is None else [PictureSet(pictures, {label: in_turn(pictures)})]

    sets, shuffled, unscored_ridge = [], design.shuffled(seed), baselines.ridge
    for name, method in methods.items():
        pairings: dict[Label, Pairing] = {Own(name): in_turn(method.pictures)}
        # A picture depends on its own response alone, so shuffling responses shuffles pictures.
        if shuffled is not None:
            pairings[Control(name, SHUFFLED)] = Pairing(shuffled, design.truth)
        if unscored_ridge is not None and np.array_equal(method.pictures, unscored_ridge):
            pairings[RIDGE], unscored_ridge = pairings[Own(name)], None
        sets.append(PictureSet(method.pictures, pairings))
        sets += alone(Control(name, NOISE), method.from_noise)
        sets += alone(Control(name, TRUE_LATENTS), method.from_true_latents)
    if baselines.mean_image is not None:
        sets += alone(MEAN_IMAGE, baselines.mean_image[None])
    return sets + alone(RIDGE, unscored_ridge)
