"""The files on this machine that an estimate needs, and no others."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from voxelsight.bids.layout import DERIVATIVES, check_subject, find_runs, no_runs
from voxelsight.paths import existing, is_bids_folder, listed_files, with_folders
from voxelsight.schemas.data_options import IMAGE_ENDINGS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions

PathLike = str | os.PathLike[str]
NamedFiles = list[tuple[str, Path]]  # each file behind the name that a worker knows it by
SERIES_ENDING = re.compile(r"(\.func|\.dtseries)?\.\w+(\.gz)?$")


@dataclass(frozen=True)
class Gathered:
    """What is to be sent for one estimate."""

    name: str  # for the jobs that are made of them
    files: NamedFiles  # the runs and their sidecars; of a BIDS folder, all else that they need too
    events: list[Path] = field(default_factory=list)  # a BIDS folder's
    stimuli: Path | None = None  # a BIDS folder's, if it has any


def _functional_files(root: Path, subject: str, prefix: str = "") -> dict[str, Path]:
    """Those of the subject's `func` folders, and of each level above them."""
    own = root / f"sub-{subject}"
    levels = [root, own, own / "func", *own.glob("ses-*"), *own.glob("ses-*/func")]
    return {
        prefix + path.relative_to(root).as_posix(): path
        for level in levels
        if level.is_dir()
        for path in level.iterdir()
        if not path.name.startswith(".") and not path.is_dir()
    }


def _subjects(folder: Path) -> list[str]:
    return [own.name.removeprefix("sub-") for own in folder.glob("sub-*") if own.is_dir()]


def _is_fmripreps(folder: Path) -> bool:
    tables = (f"sub-*/{session}func/*_desc-confounds_*.tsv" for session in ("", "ses-*/"))
    return any(any(folder.glob(pattern)) for pattern in tables)


def _raw_folder(preprocessed: Path) -> Path:
    """The BIDS folder that holds fMRIPrep's output, or that it holds, or else the output itself."""
    whole = preprocessed.resolve()
    around = [own.parent for own in (whole, *whole.parents[:2]) if own.name == "derivatives"]
    return next(filter(_subjects, [*around, preprocessed / "sourcedata/raw"]), preprocessed)


def _locate(given: Path, derivatives: PathLike | None) -> tuple[Path, Path]:
    """The folder with the events and stimuli, and the one with fMRIPrep's subjects."""
    named = existing(derivatives) if derivatives else given / DERIVATIVES
    # Before version 21, fMRIPrep made a folder of its own name in the one that it was given.
    if preprocessed := next(filter(_subjects, [named, named / "fmriprep"]), None):
        return given, preprocessed
    if not derivatives and _is_fmripreps(given):
        return _raw_folder(given), given
    others = sorted(
        own
        for pattern in ("derivatives", "derivatives/*", "derivatives/*/fmriprep")
        for own in given.glob(pattern)
        if _is_fmripreps(own)
    )
    raise no_runs(str(named), str(others[-1]) if others else None)


def _from_bids(given: Path, derivatives: PathLike | None, options: EstimateOptions) -> Gathered:
    root, preprocessed = _locate(given, derivatives)
    subject = check_subject(options.subject, _subjects(preprocessed))
    paths = {} if root.samefile(preprocessed) else _functional_files(root, subject)
    paths |= _functional_files(preprocessed, subject, f"{DERIVATIVES}/")
    layout = find_runs(paths, options)
    needed = dict.fromkeys(name for run in layout.runs for name in run.names())
    without_run = [name for name in layout.events_without_run if paths[name].exists()]
    return Gathered(
        name=f"sub-{subject}",
        files=[(name, existing(paths[name])) for name in [*needed, *without_run]],
        events=[paths[run.events] for run in layout.runs if run.events],
        stimuli=root / "stimuli" if any(root.glob("stimuli/*")) else None,
    )


def named_files(paths: Sequence[PathLike], role: str) -> NamedFiles:
    """The files, with each folder replaced by the files that it holds for that role."""
    files: list[Path] = []
    for path in map(existing, paths):
        files += map(existing, listed_files(path, role)) if path.is_dir() else [path]
    return [(folder + path.name, path) for path, folder in with_folders(files)]


def gather(
    paths: Sequence[PathLike], derivatives: PathLike | None, options: EstimateOptions
) -> Gathered:
    """`paths` is one BIDS folder, or else the runs' own files."""
    if len(paths) == 1 and (derivatives or is_bids_folder(paths[0])):
        return _from_bids(existing(paths[0]), derivatives, options)
    if derivatives or any(map(is_bids_folder, paths)):
        raise InputError("Give one BIDS folder alone, or a list of runs without `derivatives`.")
    if not paths:
        raise InputError("No runs were given.")
    files = []
    for name, path in named_files(paths, "runs"):
        files.append((name, path))
        beside = {path.with_name(SERIES_ENDING.sub(".json", path.name))}
        if path.suffix in (".hdr", ".img"):  # one half of a NIfTI pair stands for both
            beside |= {path.with_suffix(".hdr"), path.with_suffix(".img")}
        folder = name.removesuffix(path.name)
        files += [(folder + own.name, own) for own in sorted(beside - {path}) if own.is_file()]
    return Gathered(files[0][0], list(dict.fromkeys(files)))


def _stim_files(events: Iterable[Path]) -> set[str]:
    """The paths in the column `stim_file`, within `stimuli/`. Empty if a file lacks it."""
    names = set()
    for path in events:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.DictReader(file, delimiter="\t", restval="", quoting=csv.QUOTE_NONE)
            if "stim_file" not in (rows.fieldnames or []):
                return set()
            cells = {row["stim_file"].strip() for row in rows} - {"", "n/a"}
        names |= {cell.replace("\\", "/").removeprefix("stimuli/") for cell in cells}
    return names


def stimuli_shown(gathered: Gathered, options: EstimateOptions) -> dict[str, Path]:
    """The images in a BIDS folder that its events name, or all if they are named less exactly."""
    if not gathered.stimuli:
        return {}
    images = {
        path.relative_to(gathered.stimuli).as_posix(): path
        for path in listed_files(gathered.stimuli, "images")
    }
    cells = set() if "stimulus" in options.columns else _stim_files(gathered.events)
    named = {cell for cell in cells if cell.lower().endswith(IMAGE_ENDINGS)}
    # Such as a name without its ending, or a number, which is a place among all the images.
    vague = {cell for cell in cells if not PurePosixPath(cell).suffix[1:2].isalpha()}
    # A path that leads nowhere may mean any file of its name, which the import decides.
    loose = {PurePosixPath(cell).name for cell in named - images.keys()}
    if named and not vague and loose <= {path.name for path in images.values()}:
        images = {own: path for own, path in images.items() if own in named or path.name in loose}
    return {own: existing(path) for own, path in images.items()}
