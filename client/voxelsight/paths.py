"""Which of a user's files a path stands for, and the names that they go by."""

import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from voxelsight.schemas.data_options import ARCHIVE_ENDINGS, IMAGE_ENDINGS
from voxelsight.schemas.errors import InputError

# What a folder is searched for in each role. The first endings that match any file count.
WANTED: dict[str, tuple[str, list[tuple[str, ...]]]] = {
    "images": ("images, and no archives of them", [IMAGE_ENDINGS + ARCHIVE_ENDINGS]),
    "trials": ("tables", [("_events.tsv",), (".csv", ".tsv", ".xlsx"), (".txt",)]),
    "runs": ("runs", [("_bold.nii", "_bold.nii.gz"), (".nii", ".nii.gz", ".gii", ".mgz", ".mgh")]),
    "confounds": (
        "confounds",
        [
            ("-confounds_timeseries.tsv", "-confounds_regressors.tsv"),
            (".tsv", ".csv", ".txt", ".par"),
        ],
    ),
}


def as_list(data: Any) -> list[Any]:
    """None, one thing or several."""
    if data is None:
        return []
    return list(data) if isinstance(data, list | tuple) else [data]


def existing(path: str | os.PathLike[str]) -> Path:
    """The path, if there is something to read at it."""
    found = Path(path).expanduser()
    if found.is_symlink() and not found.exists():
        raise InputError(
            f"{found} is a link to a file that is not here.\nIf the folder is kept by DataLad or "
            "git-annex, fetch its content with: datalad get PATH"
        )
    if not found.exists():
        raise InputError(f"There is no file or folder {found}. Check the path.")
    return found


def is_bids_folder(path: object) -> bool:
    """Whether it is a BIDS folder of time series. One of estimated responses is not."""
    if not isinstance(path, str | os.PathLike):
        return False
    folder = Path(path).expanduser()
    runs = (
        f"{place}sub-*/{session}func/*_bold.*"
        for place in ("derivatives/fmriprep/", "")
        for session in ("", "ses-*/")
    )
    is_described = (folder / "dataset_description.json").exists()
    return (is_described or (folder / "derivatives/fmriprep").is_dir()) and any(
        any(folder.glob(pattern)) for pattern in runs
    )


def means_time_series(responses: Any, options: Mapping[str, Any]) -> bool:
    """Whether what was given as responses is runs, from which they must first be estimated."""
    asked = any(options.get(name) for name in ("derivatives", "confounds", "tr"))
    return asked or any(map(is_bids_folder, as_list(responses)))


def listed_files(folder: Path, role: str) -> list[Path]:
    """Only what the folder was given for leaves the machine: a BIDS folder also holds scans."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    what, choices = WANTED.get(role, ("files", [("",)]))
    for endings in choices:
        if chosen := [path for path in found if path.name.lower().endswith(endings)]:
            return sorted(chosen)
    raise InputError(f"The folder {folder} holds no {what}.")


def files_within(path: Path, role: str) -> dict[str, Path]:
    """A folder's files for that role, or both halves of a NIfTI pair. Empty for a plain file."""
    if path.is_dir():
        return {file.relative_to(path).as_posix(): file for file in listed_files(path, role)}
    if path.suffix not in (".hdr", ".img"):
        return {}
    halves = [path.with_suffix(".hdr"), path.with_suffix(".img")]
    return {half.name: half for half in halves} if all(map(Path.exists, halves)) else {}


def pack(files: Mapping[str, Path], target: Path) -> None:
    """Without times or compression, so that the same files always give the same bytes."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in files.items():
            info = zipfile.ZipInfo(name)
            info.file_size = existing(path).stat().st_size
            with path.open("rb") as source, archive.open(info, "w") as member:
                shutil.copyfileobj(source, member)


def with_folders(items: Sequence[Any]) -> list[tuple[Any, str]]:
    """Each item, with the folders that tell it from the others, such as `run1.feat/stats/`.

    The folders that all of them share stay on this machine. A NIfTI pair counts once.
    """
    paths = {
        place: Path(os.path.normpath(Path(item).expanduser().absolute()))
        for place, item in enumerate(items)
        if isinstance(item, str | os.PathLike)
    }
    levels = zip(*(path.parent.parts for path in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    headers = {path.with_suffix(".img") for path in paths.values() if path.suffix == ".hdr"}
    folders = {
        place: "".join(f"{part}/" for part in path.parent.parts[shared:])
        for place, path in paths.items()
    }
    return [
        (item, folders.get(place, ""))
        for place, item in enumerate(items)
        if paths.get(place) not in headers
    ]
