"""Sending runs to the server, and having their responses estimated and imported."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from voxelsight.bids.gathering import Gathered, gather, named_files, stimuli_shown
from voxelsight.http.uploads import Data
from voxelsight.paths import as_list, pack, with_folders
from voxelsight.planning.presets import validate
from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.estimate_options import EstimateOptions, split_options
from voxelsight.schemas.resources import Job

BETAS = ("betas.nii.gz", "betas.dscalar.nii", "betas*.func.gii")


class Service(Protocol):
    """What is needed of `Client`."""

    def upload(self, data: Data, role: str = ..., folder: str = ...) -> str: ...

    def submit(self, kind: str, inputs: Any = ..., options: Any = ..., **more: Any) -> Job: ...

    def wait(self, ref: Job) -> Job: ...


def _are_paths(items: list[Data]) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in items)


def _send(service: Service, files: list[tuple[str, Path]]) -> list[str]:
    return [service.upload(path, folder=name.removesuffix(path.name)) for name, path in files]


def _send_given(service: Service, data: Data, role: str) -> list[str]:
    return [service.upload(item, role, folder) for item, folder in with_folders(as_list(data))]


def _send_tables(service: Service, data: Data, role: str) -> list[str]:
    tables = as_list(data)
    if _are_paths(tables):
        return _send(service, named_files(tables, role))
    return [service.upload(table, role, f"{place}/") for place, table in enumerate(tables, 1)]


def _gather(runs: Data, derivatives: Data, options: EstimateOptions) -> Gathered:
    if not _are_paths(as_list(runs)):
        raise InputError(
            "Give runs as files, or as a BIDS folder. For arrays, use `estimate_responses` in "
            "voxelsight_data.timeseries."
        )
    return gather(as_list(runs), derivatives, options)


def _estimate(
    service: Service,
    gathered: Gathered,
    trials: Data,
    confounds: Data,
    mask: Data,
    options: EstimateOptions,
    name: str | None,
) -> Job:
    inputs = {
        "trials": _send_tables(service, trials, "trials"),
        "confounds": _send_tables(service, confounds, "confounds"),
        "mask": _send_given(service, mask, "mask"),
        "files": _send(service, gathered.files),
    }
    settings = options.model_dump(exclude_defaults=True)
    return service.wait(service.submit("estimate-responses", inputs, settings, name=name))


def estimate(
    service: Service,
    runs: Data,
    trials: Data,
    mask: Data,
    name: str | None,
    options: Mapping[str, Any],
) -> Job:
    """As `Client.betas`."""
    given = dict(options)
    derivatives, confounds = given.pop("derivatives", None), given.pop("confounds", None)
    settings = validate(EstimateOptions, given)
    gathered = _gather(runs, derivatives, settings)
    return _estimate(service, gathered, trials, confounds, mask, settings, name or gathered.name)


def saved_estimate(responses: Data) -> tuple[list[Path], Path] | None:
    """The betas and their table, if `responses` is a folder that `betas` wrote."""
    given = as_list(responses)
    if len(given) != 1 or not _are_paths(given):
        return None
    folder = Path(given[0]).expanduser()
    if not ((folder / "trials.tsv").is_file() and (folder / "quality/delays.png").is_file()):
        return None
    betas = [path for name in BETAS for path in sorted(folder.glob(name))]
    return (betas, folder / "trials.tsv") if betas else None


def _send_stimuli(service: Service, stimuli: dict[str, Path]) -> list[str]:
    with TemporaryDirectory() as folder:
        pack(stimuli, archive := Path(folder, "stimuli.zip"))
        return [service.upload(archive)]


def import_runs(
    service: Service,
    runs: Data,
    images: Data,
    trials: Data,
    mask: Data,
    rois: Mapping[str, Data],
    name: str | None,
    options: Mapping[str, Any],
) -> Job:
    """As `Client.dataset`, for runs."""
    given = dict(options)
    derivatives, confounds = given.pop("derivatives", None), given.pop("confounds", None)
    for_estimate, for_import = split_options(given | {"roi_names": list(rois)})
    settings = validate(EstimateOptions, for_estimate)
    validate(ImportOptions, for_import)
    gathered = _gather(runs, derivatives, settings)
    stimuli = stimuli_shown(gathered, settings) if images is None else {}
    inputs: dict[str, Any] = {
        "images": _send_given(service, images, "images"),
        "mask": _send_given(service, mask, "mask"),
        "rois": _send_given(service, list(rois.values()), "rois"),
    }
    if stimuli:
        inputs["images"] = _send_stimuli(service, stimuli)
    inputs["estimate"] = _estimate(
        service, gathered, trials, confounds, mask, settings, gathered.name
    )
    return service.wait(
        service.submit("import-estimate", inputs, for_import, name=name or gathered.name)
    )
