"""`evaluate`: a report's scores and verdicts for pictures in memory."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import ReportOptions
from voxelsight.schemas.selection import Trials
from voxelsight_data.dataset import Array
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.evaluation import leakage
from voxelsight_models.evaluation.assessment import Assessor, inflation_warnings
from voxelsight_models.evaluation.controls import Baselines, MethodPictures, mean_image
from voxelsight_models.evaluation.conversion import GivenImages, distinct_images
from voxelsight_models.evaluation.result import Evaluation
from voxelsight_models.evaluation.verdict import NO_TRAINING_TRIALS
from voxelsight_models.library.arguments import as_seed, one_for_each
from voxelsight_models.library.images import Images
from voxelsight_models.library.isolation import isolated
from voxelsight_models.progress import progress_bar
from voxelsight_models.training.compute import Device, compute_on

DEFAULTS = ReportOptions()
ONLY_METHOD = "pictures"  # the name of pictures that were given without one
UNTIMED = (
    "It is assumed that no training trial was recorded among these; `test` would allow for it."
)
TestRows = ArrayLike | Sequence[Sequence[int]]


def evaluate(
    pictures: Images | Mapping[str, Images],
    images: Images,
    *,
    training_images: Images | None = None,
    test: TestRows | None = None,
    categories: ArrayLike | None = None,
    runs: ArrayLike | None = None,
    metrics: Sequence[str] = (),
    n_way: Sequence[int] = tuple(DEFAULTS.n_way),
    resamples: int = DEFAULTS.resamples,
    seed: int = 0,
    device: Device = None,
    progress: bool = True,
) -> Evaluation:
    """Score pictures against the images that were seen, and say whether they beat their controls.

    Arrays are (trials, height, width[, 3]), of integers or floats, and need not be of one size.
    Trials with the same image count as one stimulus, and those that look alike as one group.

    Args:
        pictures: The reconstructions, or several methods' by name.
        images: Each trial's stimulus, in the order of time.
        training_images: What the methods were trained on. Their mean is a baseline, and a test
            image among them makes the verdict "not a fair test".
        test: Says that `images` has the training trials too, and that these rows are the ones
            that the pictures are of: a mask, or for each picture its row or its repeats' rows.
            The verdict then also allows for what the time of a trial gives away.
        categories: (trials,), a label for each of `images`. The verdict then asks for more than
            the category.
        runs: (trials,), a label for each of `images`.
        metrics: Further metrics, such as "lpips" or "clip".
        n_way: Sizes of the n-way identification tasks.
        resamples: Bootstrap samples, and permutations.
        seed: Of the shuffled control.
        device: "cpu" or "cuda". By default, the best that works.
        progress: Whether long work shows a bar.
    """
    options = _options(metrics=metrics, n_way=n_way, resamples=resamples)
    seed = as_seed(seed)
    stimuli, given = GivenImages(images, "images"), _given_pictures(pictures)
    sources = [stimuli]
    if training_images is not None:
        sources.append(GivenImages(training_images, "training_images"))
    targets = _targets(test, len(stimuli))
    for own in given.values():
        _require_one_for_each(own, stimuli, None if test is None else len(targets))
    experiment = _Experiment.of(sources, targets, categories, runs)

    compute = compute_on(device).exact
    with isolated(), progress_bar(progress) as monitor:
        arrays = {name: own.as_pictures_of(stimuli, compute) for name, own in given.items()}
        monitor.progress(0, "looking for copies of the stimuli")
        seen, doubts = experiment.leaks(arrays)
        methods = {name: MethodPictures(own, seen_in_training=seen) for name, own in arrays.items()}
        baselines = Baselines(mean_image(experiment.images, experiment.training_stimuli))
        assessor = Assessor(
            experiment.trials, experiment.images, experiment.train, options, seed, compute, monitor
        )
        assessment = assessor.assess(targets, methods, baselines)

    if training_images is not None:  # there were training trials, but their times are not known
        for found in assessment.findings.methods.values():
            found.reason = found.reason.replace(NO_TRAINING_TRIALS, UNTIMED)
    doubts += inflation_warnings(seen, [assessment.findings])
    for argument in (*sources, *given.values()):
        doubts += argument.remarks()
    for name, reason in assessment.findings.unavailable.items():
        doubts.append(f"The metric {name} is unavailable. {reason}")
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Evaluation(assessment.findings, assessment.per_image, doubts, options.metrics)


@dataclass(frozen=True)
class _Experiment:
    """The arguments of `evaluate`, in the form in which a dataset has them."""

    trials: Trials  # one for each row of the argument `images`
    images: Array  # (stimuli, size, size, 3) uint8, all distinct
    targets: list[list[int]]  # each picture's trials
    train: list[int]  # the other trials
    training_stimuli: list[int]  # theirs, and those of `training_images`

    @classmethod
    def of(
        cls,
        sources: list[GivenImages],
        targets: list[list[int]],
        categories: ArrayLike | None,
        runs: ArrayLike | None,
    ) -> "_Experiment":
        """`sources` is the trials' images, and then any others that were trained on."""
        count, tested = len(sources[0]), {row for rows in targets for row in rows}
        category, run = _labels(categories, "categories", count), _labels(runs, "runs", count)
        # Resampling goes by the stimuli's numbers, and a report's follow its pictures too.
        in_picture_order = [rows[0] for rows in targets]
        images, stimulus = distinct_images(sources, sources[0].resolution, in_picture_order)
        for place, rows in enumerate(targets):
            if len({stimulus[row] for row in rows}) > 1:
                raise InputError(
                    f"`test` makes rows {rows} the repeats behind picture {place}, but their "
                    "images differ."
                )
        trials = Trials(
            stimulus=stimulus[:count],
            split=["test" if row in tested else "train" for row in range(count)],
            run=run,
            category=category,
            names=[],
            hashes=[],
        )
        train = [row for row in range(count) if row not in tested]
        training_stimuli = sorted({stimulus[row] for row in train} | set(stimulus[count:]))
        return cls(trials, images, targets, train, training_stimuli)

    def leaks(self, pictures: Mapping[str, Array]) -> tuple[int, list[str]]:
        """How many test stimuli were trained on, and warnings of pictures that are mere copies."""
        shown = [self.trials.stimulus[rows[0]] for rows in self.targets]
        tested, truth = np.unique(shown, return_inverse=True)
        thumbnails, found = make_thumbnails(self.images), []
        seen = leakage.count_seen_in_training(thumbnails, self.training_stimuli, tested.tolist())
        for name, own in pictures.items():
            if count := leakage.count_duplicates_of_own_stimuli(own, thumbnails[tested], truth):
                whose = "pictures" if name == ONLY_METHOD else f"pictures of {name}"
                found.append(
                    f"{count:,} of the {len(own):,} {whose} are copies or near copies of their "
                    "own stimuli. Check that no test image reached the method, or its library."
                )
        return seen, found


def _options(**given: object) -> ReportOptions:
    try:
        return ReportOptions.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"`{first['loc'][0]}` cannot be {first['input']!r}. {first['msg']}."
        ) from None


def _given_pictures(pictures: Images | Mapping[str, Images]) -> dict[str, GivenImages]:
    if not isinstance(pictures, Mapping):
        return {ONLY_METHOD: GivenImages(pictures, "pictures")}
    if not pictures:
        raise InputError("`pictures` has no method in it.")
    return {str(name): GivenImages(own, f"pictures[{name!r}]") for name, own in pictures.items()}


def _labels(values: ArrayLike | None, name: str, trials: int) -> list[str] | None:
    if values is None:
        return None
    return list(map(str, one_for_each(values, name, trials, gaps=name == "categories")))


def _targets(test: TestRows | None, trials: int) -> list[list[int]]:
    """Each picture's rows of `images`."""
    if test is None:
        return [[row] for row in range(trials)]
    entries = [np.atleast_1d(entry) for entry in test] if np.iterable(test) else []
    if len(entries) == trials and all(e.dtype == bool and e.size == 1 for e in entries):
        entries = [np.array([row]) for row, chosen in enumerate(entries) if chosen]
    are_rows = [
        rows.dtype.kind in "iu" and rows.ndim == 1 and rows.min() >= 0 and rows.max() < trials
        for rows in entries
        if rows.size
    ]
    if not entries or sum(are_rows) < len(entries):
        raise InputError(
            f"`test` must choose some of the {trials:,} rows of `images`: as a boolean mask of "
            f"shape ({trials},), or by their numbers from 0 to {trials - 1}."
        )
    if (counts := np.bincount(np.concatenate(entries).astype(int))).max() > 1:
        raise InputError(f"`test` names row {counts.argmax()} more than once.")
    return [rows.tolist() for rows in entries]


def _require_one_for_each(pictures: GivenImages, stimuli: GivenImages, chosen: int | None) -> None:
    """`chosen` is how many pictures `test` asks for, if it was given."""
    if chosen is None and len(pictures) != len(stimuli):
        raise InputError(
            f"{pictures.name} has the shape {pictures.shape}, but `images` has {stimuli.shape}.\n"
            "Give one image for each picture, or say with `test` which rows the pictures are of."
        )
    if chosen is not None and len(pictures) != chosen:
        raise InputError(
            f"{pictures.name} has the shape {pictures.shape}, but `test` chooses {chosen:,} of "
            f"`images`, which has {stimuli.shape}.\n"
            "Give `test` one row for each picture, or one list of rows where repeats were averaged."
        )
