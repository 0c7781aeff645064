"""A dataset's trials, and which of them a step trains, validates and tests on."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import Names, Options

Split = Literal["train", "validation", "test", "exclude"]
Rows = list[Annotated[int, Field(ge=0)]]
NO_IMAGE = -1
SEEN, IMAGINED = "seen", "imagined"
TEST_SCENES = 20  # a scene counts as one test stimulus, however long it is
ENCODER_STIMULI = 20  # with fewer to train on, an encoder can hardly be told from chance


class Trials(BaseModel):
    """The content of a dataset's `trials.json`."""

    stimulus: list[int]  # per trial: an index into `names`, or NO_IMAGE
    split: list[Split]
    row: list[int] | None = None  # in the user's own table, which may have had more rows
    rows_given: int | None = None  # how many it had
    session: list[str] | None = None
    run: list[str] | None = None  # unique across sessions
    onset: list[float] | None = None  # seconds into the run. Without them, rows are in time order
    category: list[str] | None = None
    condition: list[str] | None = None  # how the stimulus was met, such as "seen" or "imagined"
    names: list[str]  # per stimulus
    hashes: list[str]  # per stimulus, of its pixels
    scenes: list[int] | None = None  # per stimulus, where neighbours in time look alike
    overlap_allowed: bool = False

    def rows_of(self, trials: Iterable[int]) -> list[int]:
        """Where those trials are in the user's table. Users see and give only these numbers."""
        return [self.row[trial] if self.row else trial for trial in trials]

    def trials_of(self, rows: Iterable[int]) -> list[int]:
        """The trials in those rows of the user's table. A row that was dropped has none."""
        if not self.row:
            return list(rows)
        return [self._trial_in[row] for row in rows if row in self._trial_in]

    @cached_property
    def _trial_in(self) -> dict[int, int]:
        return {row: trial for trial, row in enumerate(self.row or [])}

    def condition_of(self, row: int) -> str:
        """How that trial met its stimulus."""
        return self.condition[row] if self.condition else SEEN

    def by_run(self) -> list[list[int]]:
        """The trials of each run, or else of each session, in the order of time."""
        runs: dict[str, list[int]] = {}
        for row, label in enumerate(self.run or self.session or [""] * len(self.stimulus)):
            runs.setdefault(label, []).append(row)
        if self.onset:
            return [sorted(rows, key=self.onset.__getitem__) for rows in runs.values()]
        return list(runs.values())

    def in_time_order(self) -> list[int]:
        """All trials, run after run."""
        return [row for rows in self.by_run() for row in rows]


class Selection(Options):
    """The part of a dataset that a step uses."""

    train: Rows | None = Field(
        None, description="Training trials, as rows of your table from 0. Default: the split's."
    )
    validation: Rows | None = Field(
        None, description="Validation trials. Default: the split's, or a tenth of training."
    )
    test: Rows | None = Field(None, description="Test trials. Default: the split's.")
    regions: Names = Field([], description="Regions whose voxels are used. Default: every voxel.")
    tuning: bool = Field(
        False, description="Leave the test trials alone, and test on a tenth of training instead."
    )
    shuffle: bool = Field(
        False, description="Pair the training responses with the wrong images, as a control."
    )


@dataclass(frozen=True)
class TrialSplit:
    """The trials of a dataset that train, validate and test."""

    train: list[int]
    validation: list[int]
    test: list[int]

    def without(self, trials: Trials, stimuli: set[int]) -> "TrialSplit":
        """With no trial of those stimuli in training or validation."""
        train = [row for row in self.train if trials.stimulus[row] not in stimuli]
        validation = [row for row in self.validation if trials.stimulus[row] not in stimuli]
        return _validated(trials, train, validation, self.test)


def scrambled(labels: Sequence[str], salt: str) -> list[str]:
    """The distinct labels, in an order that looks random and never changes."""
    return sorted(set(labels), key=lambda label: hashlib.sha256(f"{salt}{label}".encode()).digest())


def _whole(
    labels: Sequence[str], stimuli: Sequence[int], wanted: int, salt: str, parts: int = 1
) -> set[int]:
    """The stimuli of whole parts, such as runs, given the part and the stimulus of each trial.

    It takes `wanted` stimuli, and goes on to twice as many for the sake of so many `parts`.
    """
    members: dict[str, set[int]] = {}
    for label, stimulus in zip(labels, stimuli, strict=True):
        members.setdefault(label, set()).add(stimulus)
    held: set[int] = set()
    for taken, label in enumerate(scrambled(labels, salt)):
        if len(held) >= (wanted if taken >= parts else 2 * wanted):
            break
        held |= members[label]
    return held


def hold_out(trials: Trials, rows: Sequence[int], salt: str) -> list[int]:
    """A fixed tenth of `rows`, with at least two stimuli and every one of their repeats.

    Takes whole runs, or else whole scenes, unless that would take over a third of the stimuli, as
    it does when every run shows the same ones.
    """
    shown = [trials.stimulus[row] for row in rows]
    stimuli = sorted(set(shown))  # so that subjects who saw them in other orders get one split
    wanted = max(2, round(len(stimuli) / 10))
    choices = []
    if trials.run:
        choices.append(_whole([trials.run[row] for row in rows], shown, wanted, salt))
    if trials.scenes:
        scenes = [str(trials.scenes[stimulus]) for stimulus in shown]
        choices.append(_whole(scenes, shown, wanted, salt, TEST_SCENES))
    scattered = _whole([str(place) for place in range(len(stimuli))], stimuli, wanted, salt)
    held = next((held for held in choices if len(held) <= max(2, len(stimuli) / 3)), scattered)
    return [row for row in rows if trials.stimulus[row] in held]


def given_split(trials: Trials, selection: Selection) -> TrialSplit:
    """A selection's trials. Those that it lists in one split leave the splits that it omits."""
    given = {"train": selection.train, "validation": selection.validation, "test": selection.test}
    listed = [row for rows in given.values() for row in rows or []]
    count = trials.rows_given or len(trials.split)
    if listed and max(listed) >= count:
        raise InputError(
            f"The selection names trial {max(listed):,}, but the dataset's trials are numbered "
            f"0 to {count - 1:,}."
        )
    given = {name: rows and trials.trials_of(rows) for name, rows in given.items()}
    split_of: dict[int, str] = {}
    for name, rows in given.items():
        for stimulus in {trials.stimulus[row] for row in rows or []} - {NO_IMAGE}:
            if split_of.setdefault(stimulus, name) != name:
                raise InputError(
                    f"The selection puts stimulus {trials.names[stimulus]} in both "
                    f"{split_of[stimulus]} and {name}. Keep its repeats on one side."
                )

    def members(name: str) -> list[int]:
        if (listed := given[name]) is not None:
            return listed
        own = [row for row, split in enumerate(trials.split) if split == name]
        return [row for row in own if trials.stimulus[row] not in split_of]

    train, validation, test = members("train"), members("validation"), members("test")
    if any(trials.stimulus[row] == NO_IMAGE for row in train + validation):
        raise InputError("The selection trains on a trial that has no known image.")
    if any(trials.condition_of(row) != IMAGINED for row in train):
        # Models learn from what was seen. Imagery would only blur the same stimulus's response.
        train = [row for row in train if trials.condition_of(row) != IMAGINED]
        validation = [row for row in validation if trials.condition_of(row) != IMAGINED]
    if selection.tuning:
        test = hold_out(trials, train, "tuning")
        train = sorted(set(train) - set(test))
    return TrialSplit(train, validation, test)


def resolve_split(trials: Trials, selection: Selection) -> TrialSplit:
    """`given_split`, with a tenth of training to validate on if they have no validation."""
    split = given_split(trials, selection)
    return _validated(trials, split.train, split.validation, split.test)


def _validated(
    trials: Trials, train: list[int], validation: list[int], test: list[int]
) -> TrialSplit:
    if train and not validation:
        validation = hold_out(trials, train, "validation")
        train = sorted(set(train) - set(validation))
    return TrialSplit(train, validation, test)


def stimuli_by_split(trials: Trials, selection: Selection) -> dict[str, list[int]]:
    """The stimuli of `test`, and of `train` with its validation."""
    split = given_split(trials, selection)
    rows = {"train": split.train + split.validation, "test": split.test}
    return {
        name: sorted({trials.stimulus[r] for r in own} - {NO_IMAGE}) for name, own in rows.items()
    }
