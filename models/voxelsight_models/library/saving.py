"""Saving a model with its parts, as the folder that an export unpacks to."""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from voxelsight.planning.catalogue.steps import STEPS
from voxelsight.schemas.data_options import ImageSetOptions
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import (
    CHECKSUMS,
    ExportedModel,
    part_folder,
    seal_export,
)
from voxelsight.schemas.summaries.data import ImageSetSummary
from voxelsight_data.dataset import ImageSet
from voxelsight_data.io.archives import CLUTTER
from voxelsight_models.model import AnyModel


def _files(folder: Path) -> list[str]:
    """Without those that file managers and notebooks leave."""
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    return sorted(name for name in names if not CLUTTER.search(name))


def _checksums(folder: Path) -> dict[str, str]:
    found = {}
    for name in _files(folder):
        with (folder / name).open("rb") as file:
            found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _key(*content: object) -> str:
    """No job made it, so it is known by what it holds."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_images(source: Path, folder: Path) -> ExportedModel:
    shutil.copytree(source, folder)
    images = ImageSet.open(folder).images
    summary = ImageSetSummary(images=len(images), image_size=images.shape[1])
    return ExportedModel(
        kind="import-images",
        name="extra images",
        key=_key(_checksums(folder)),
        seed=0,
        options=ImageSetOptions().model_dump(),
        summary=summary.as_stored(),
        parts={},
    )


def _write(model: AnyModel, folder: Path) -> ExportedModel:
    """Write the model in `folder`, and its parts below that."""
    step = STEPS[model.kind]
    folder.mkdir(parents=True, exist_ok=True)
    model.store(folder)
    own_files = _checksums(folder)
    parts = {
        slot: [_write(part, folder / part_folder(slot, i)) for i, part in enumerate(models)]
        for slot, models in model.dependencies.items()
    }
    if model.image_sets:
        parts["images"] = [
            _write_images(source, folder / part_folder("images", i))
            for i, source in enumerate(model.image_sets)
        ]
    options = model.options.model_dump(mode="json")
    keys = {slot: [part.key for part in own] for slot, own in parts.items()}
    return ExportedModel(
        kind=model.kind,
        name=model.name,
        key=_key(model.kind, options, own_files, keys),
        seed=model.seed,
        options=options,
        summary=model.summary.as_stored() | {"format": step.format},
        parts=parts,
    )


def _earlier_model(folder: Path) -> list[str]:
    """The files of the model that `folder` holds. It must hold nothing else."""
    present, listed = _files(folder), [CHECKSUMS]
    if (folder / CHECKSUMS).exists():
        listed += json.loads((folder / CHECKSUMS).read_bytes())
    if others := [name for name in present if name not in listed]:
        raise InputError(
            f"{folder} holds {others[0]}, which is no part of a saved model.\n"
            "Save into a new or empty folder."
        )
    return present


def save(model: AnyModel, folder: Path) -> None:
    """An earlier model in `folder` is replaced, once the new one is whole."""
    if folder.is_file():
        raise InputError(f"{folder} is a file.\nSave into a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier_model(folder)
    with TemporaryDirectory(dir=folder, prefix=".saving-") as temporary:
        staged = Path(temporary)
        seal_export(staged, _write(model, staged))
        for name in earlier:
            (folder / name).unlink()
        for name in _files(staged):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)
