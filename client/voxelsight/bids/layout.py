"""Choosing one subject's runs, and the files that go with each, from a BIDS folder's names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from voxelsight.bids.names import BidsName, applying, parse
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions
from voxelsight.schemas.wording import some

DERIVATIVES = "derivatives/fmriprep"
DESCRIPTION = "dataset_description.json"
PREPROCESSED = re.compile(rf"(^|/){DERIVATIVES}/(?!sourcedata/)")
NOT_RAW = re.compile(r"(^|/)(derivatives|sourcedata|code|stimuli)/")
NOT_FUNCTIONAL = re.compile(r"(^|/)sub-[^/]+/(ses-[^/]+/)?(?!func/|ses-)[a-z]+/[^/]+$")  # as meg/
VOLUMES = (".nii", ".nii.gz")
SERIES = (*VOLUMES, ".func.gii", ".dtseries.nii")
ACQUISITION = ("ses", "task", "acq", "ce", "rec", "dir", "run")  # which tell one run from another
GRID = ("space", "cohort", "res", "den")


@dataclass(frozen=True)
class RunFiles:
    """The names of one run's files."""

    series: list[str]  # one, or one for each hemisphere
    sidecars: list[str]  # a later one overrules an earlier
    events: str | None = None
    confounds: str | None = None
    mask: str | None = None

    def names(self) -> list[str]:
        tables = [self.events, self.confounds, self.mask]
        return [*self.series, *self.sidecars, *filter(None, tables)]


@dataclass(frozen=True)
class Layout:
    """One subject's runs of the chosen tasks, in one space and in order."""

    runs: list[RunFiles]
    events_without_run: list[str]  # of the same subject and tasks, as when fMRIPrep failed on one


def is_bids(names: Iterable[str]) -> bool:
    """Whether the paths are a BIDS folder's, as against a list of runs."""
    return any(PREPROCESSED.search(name) or name.endswith(DESCRIPTION) for name in names)


def check_subject(asked: str | None, subjects: Iterable[str]) -> str:
    """The label of the subject who is meant: `sub-01` and `1` both stand for 01."""
    labels = sorted(set(subjects))
    if asked is None and len(labels) > 1:
        raise InputError(
            f"The folder holds several subjects: {some(labels)}.\n"
            f"Choose one, as with `subject={labels[0]}`."
        )
    label = (asked or labels[0]).removeprefix("sub-")
    alike = [own for own in labels if own.lstrip("0") == label.lstrip("0")]
    if label not in labels and len(alike) != 1:
        raise InputError(
            f"There are no preprocessed runs of the subject {label}, only of {some(labels)}."
        )
    return label if label in labels else alike[0]


def _of_tasks(series: list[BidsName], asked: list[str], events: list[BidsName]) -> list[BidsName]:
    tasks = sorted({file.entities.get("task", "none") for file in series})
    if not asked and len(tasks) > 1:
        with_events = {file.entities.get("task") for file in events}
        likely = next((task for task in tasks if task in with_events), tasks[0])
        raise InputError(
            f"The subject has runs of several tasks: {', '.join(tasks)}.\nChoose one, as with "
            f"`task={likely}`, or several with commas between."
        )
    wanted = [task.removeprefix("task-") for task in asked] or tasks
    for task in wanted:
        if task not in tasks:
            raise InputError(
                f"The subject has no runs of the task {task}. It has {', '.join(tasks)}."
            )
    return [
        file
        for task in dict.fromkeys(wanted)
        for file in series
        if file.entities.get("task", "none") == task
    ]


def _plain_series(series: list[BidsName]) -> list[BidsName]:
    """Without phase images, single echoes, and denoised copies of runs."""
    series = [file for file in series if file.entities.get("part", "mag") == "mag"] or series
    combined = [file for file in series if "echo" not in file.entities]
    if not combined:
        raise InputError(
            f"The runs are single echoes, such as {series[0].path}.\nCombine them first, as "
            "fMRIPrep does for each of its output spaces."
        )
    plain = [file for file in combined if file.entities.get("desc", "preproc") == "preproc"]
    return plain or combined


def _space_of(file: BidsName) -> str:
    """As fMRIPrep's --output-spaces spells it, such as MNI152NLin6Asym:res-2."""
    details = [f"{key}-{file.entities[key]}" for key in GRID[1:] if key in file.entities]
    return ":".join([file.entities.get("space", "func"), *details])


def _spelling(space: str) -> str:
    """One for `T1w:res-2`, and for `space-T1w_res-02` as files have it."""
    return re.sub(r"(?<=res-)0+", "", space.removeprefix("space-").replace("_", ":"))


def _in_space(series: list[BidsName], asked: str | None) -> list[BidsName]:
    spaces = sorted({_space_of(file) for file in series})
    fitting = spaces
    if asked:
        wanted = _spelling(asked)
        exact = [space for space in spaces if _spelling(space) == wanted]
        fitting = exact or [space for space in spaces if _spelling(space).startswith(f"{wanted}:")]
    if not fitting:
        raise InputError(f"The runs are not in the space {asked}. They are in {', '.join(spaces)}.")
    if len(fitting) > 1:
        raise InputError(
            f"The runs are in several spaces: {', '.join(fitting)}.\n"
            f"Choose one, as with `space={fitting[0]}`."
        )
    return [file for file in series if _space_of(file) == fitting[0]]


def _natural(label: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    return [
        (int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", label)
    ]


def run_order(runs: list[BidsName]) -> list[int]:
    """The runs' places, by session and then by number, as when `dir` takes turns.

    If a session's numbers start again, its tasks stay as they come, and numbers count within them.
    """
    entities = [run.entities for run in runs]
    tasks = list(dict.fromkeys(own.get("task") for own in entities))
    numbers = {(own.get("ses"), own["run"]) for own in entities if "run" in own}
    keys = ("ses", "run") if len(numbers) == len(runs) else ACQUISITION

    def rank(place: int) -> list[list[tuple[int, str]]]:
        own = entities[place]
        labels = own | {"task": str(tasks.index(own.get("task")))}
        return [_natural(labels.get(key, "")) for key in keys]

    return sorted(range(len(runs)), key=rank)


def acquisition(file: BidsName) -> tuple[str | None, ...]:
    """What is equal for the files of one run, in whatever space."""
    return tuple(map(file.entities.get, ACQUISITION))


def _by_run(series: list[BidsName]) -> list[list[BidsName]]:
    """Each run's file, or its two hemispheres, with the runs in order."""
    runs: dict[tuple[str | None, ...], list[BidsName]] = {}
    for file in series:
        runs.setdefault(acquisition(file), []).append(file)
    for files in runs.values():
        if len({file.entities.get("hemi") for file in files}) < len(files):
            raise InputError(
                f"{files[0].path} and {files[1].path} are the same run in the same space.\n"
                "Move one of them away."
            )
        if len(files) < max(map(len, runs.values())):
            raise InputError(
                f"{files[0].path} lacks its other hemisphere, which other runs have.\n"
                "Add it, or move this one away."
            )
    found = list(runs.values())
    return [found[place] for place in run_order([files[0] for files in found])]


def _nearest(files: list[BidsName], run: BidsName) -> str | None:
    found = applying(files, run)
    return found[-1].path if found else None


def _brain_masks(files: list[BidsName], run: BidsName) -> list[BidsName]:
    """Those on the run's own grid. The anatomy's, which names no task, is on another."""
    return [
        file
        for file in files
        if (file.suffix, file.entities.get("desc")) == ("mask", "brain")
        and file.extension in VOLUMES
        and run.extension in VOLUMES
        and all(file.entities.get(key) == run.entities.get(key) for key in ("task", *GRID))
    ]


def no_runs(where: str, elsewhere: str | None = None) -> InputError:
    """The refusal of a folder without fMRIPrep's output. `elsewhere` is one that has some."""
    if elsewhere:
        return InputError(
            f"{where} holds no preprocessed runs, but another folder does.\n"
            f"If it is the right one, give `derivatives={elsewhere}`."
        )
    return InputError(
        f"{where} holds no preprocessed runs.\nGive the BIDS folder, and fMRIPrep's output as "
        "`derivatives`. Or list the runs' files, with their events as `trials`."
    )


def find_runs(names: Iterable[str], options: EstimateOptions) -> Layout:
    """`names` are paths in a BIDS folder, whose fMRIPrep output is in derivatives/fmriprep."""
    functional = sorted(name for name in names if not NOT_FUNCTIONAL.search(name))
    files = list(filter(None, map(parse, functional)))
    derived = [file for file in files if PREPROCESSED.search(file.path)]
    raw = [file for file in files if not NOT_RAW.search(file.path)]
    series = [
        file
        for file in derived
        if file.suffix == "bold" and file.extension in SERIES and "sub" in file.entities
    ]
    if not series:
        raise no_runs(DERIVATIVES)
    subject = check_subject(options.subject, (file.entities["sub"] for file in series))
    series = [file for file in series if file.entities["sub"] == subject]
    raw_events, derived_events = ([f for f in own if f.is_events] for own in (raw, derived))
    series = _of_tasks(series, options.task, raw_events + derived_events)
    series = _in_space(_plain_series(series), options.space)

    confounds = [file for file in derived if file.is_confounds]
    runs = []
    for hemispheres in _by_run(series):
        run = hemispheres[0]
        sidecars = [
            file for own in (raw, derived) for file in applying(own, run) if file.is_sidecar
        ]
        runs.append(
            RunFiles(
                series=[file.path for file in hemispheres],
                sidecars=[file.path for file in sidecars],
                events=_nearest(raw_events, run) or _nearest(derived_events, run),
                confounds=_nearest(confounds, run),
                mask=_nearest(_brain_masks(derived, run), run),
            )
        )
    tasks = {file.entities.get("task") for file in series}
    without_run = [
        file.path
        for file in raw_events
        if file.entities.get("sub") == subject
        and file.entities.get("task") in tasks
        and not any(file.applies_to(run) for run in series)
    ]
    return Layout(runs, sorted(without_run))
