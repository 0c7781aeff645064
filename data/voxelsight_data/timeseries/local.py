"""From a BIDS folder or a list of runs to responses, in this process and with no service."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from voxelsight.bids.gathering import Gathered, PathLike, gather, named_files, stimuli_shown
from voxelsight.paths import as_list, existing, files_within, pack
from voxelsight.planning.presets import validate
from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions, split_options
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.data import EstimateSummary
from voxelsight_data.dataset import Dataset
from voxelsight_data.io.archives import Scratch, scratch_beside
from voxelsight_data.io.sources import Source
from voxelsight_data.prepare.contents import Uploads
from voxelsight_data.prepare.estimates import TRIALS_FILE
from voxelsight_data.prepare.importing import import_dataset
from voxelsight_data.timeseries.from_files import estimate_from_files
from voxelsight_data.timeseries.run_sources import RunUploads

Paths = PathLike | Sequence[PathLike] | None


def _sources(files: list[tuple[str, Path]]) -> list[Source]:
    return [Source(name, path) for name, path in files]


def _packed(name: str, files: Mapping[str, Path], scratch: Scratch) -> Source:
    pack(files, archive := scratch.new_path())
    return Source(f"{name}.zip", archive)


def _source(given: PathLike, role: str, scratch: Scratch) -> Source:
    """A file as it is, and a folder as an archive, just as the service would get them."""
    path = existing(given)
    within = files_within(path, role)
    return _packed(path.resolve().stem, within, scratch) if within else Source(path.name, path)


def _estimate(
    gathered: Gathered,
    trials: Paths,
    confounds: Paths,
    mask: PathLike | None,
    options: EstimateOptions,
    folder: Path,
) -> EstimateSummary:
    with scratch_beside(folder) as scratch:
        uploads = RunUploads(
            files=_sources(gathered.files),
            trials=_sources(named_files(as_list(trials), "trials")),
            confounds=_sources(named_files(as_list(confounds), "confounds")),
            mask=_source(mask, "mask", scratch) if mask else None,
        )
        summary = estimate_from_files(uploads, options, folder, scratch, Monitor())
    for warning in summary.warnings:
        warnings.warn(warning, stacklevel=3)
    return summary


def write_betas(
    runs: Paths,
    out: PathLike,
    trials: Paths = None,
    mask: PathLike | None = None,
    confounds: Paths = None,
    derivatives: PathLike | None = None,
    **options: Any,
) -> EstimateSummary:
    """Write what `voxelsight betas` writes, into `out`, which must be a new or empty folder.

    `runs` is a BIDS folder or the runs' files. `options` are those of `estimate-responses`.
    """
    settings, folder = validate(EstimateOptions, options), Path(out).expanduser().resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one.")
    gathered = gather(as_list(runs), derivatives, settings)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=".betas-") as temporary:
        (unfinished := Path(temporary, "out")).mkdir()
        summary = _estimate(gathered, trials, confounds, mask, settings, unfinished)
        folder.mkdir(exist_ok=True)
        for path in list(unfinished.iterdir()):
            path.rename(folder / path.name)
    return summary


def load_runs(
    runs: Paths,
    images: Paths = None,
    trials: Paths = None,
    mask: PathLike | None = None,
    rois: Mapping[str, PathLike] | None = None,
    confounds: Paths = None,
    derivatives: PathLike | None = None,
    **options: Any,
) -> Dataset:
    """The dataset that `voxelsight run` would train on, in memory.

    `options` are those of `estimate-responses` and `import-estimate`, such as `subject`.
    """
    for_estimate, for_import = split_options(options)
    settings, reading = validate(EstimateOptions, for_estimate), validate(ImportOptions, for_import)
    gathered = gather(as_list(runs), derivatives, settings)
    with TemporaryDirectory() as temporary, scratch_beside(Path(temporary, "any")) as scratch:
        estimate, folder = Path(temporary, "estimate"), Path(temporary, "dataset")
        estimate.mkdir()
        folder.mkdir()
        pictures = [_source(path, "images", scratch) for path in as_list(images)]
        if not pictures and (stimuli := stimuli_shown(gathered, settings)):
            pictures = [_packed("stimuli", stimuli, scratch)]
        regions = [(name, _source(path, "rois", scratch)) for name, path in (rois or {}).items()]
        summary = _estimate(gathered, trials, confounds, mask, settings, estimate)
        uploads = Uploads(
            files=[Source(name, estimate / name) for name in summary.betas],
            images=pictures,
            trials=[Source(TRIALS_FILE, estimate / TRIALS_FILE)],
            mask=_source(mask, "mask", scratch) if mask else None,
            rois=regions,
        )
        import_dataset(uploads, reading, folder, scratch, Monitor())
        stored = Dataset.open(folder)
        return replace(stored, responses=np.array(stored.responses), images=np.array(stored.images))
