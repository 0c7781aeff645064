"""Taking in an exported model: a folder, or a tar or zip of one."""

import json
import shutil
from pathlib import Path
from tempfile import mkdtemp

from voxelsight.planning.artifacts import exported_artifact
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import (
    CHECKSUMS,
    EXPORT_FORMAT,
    MANIFEST,
    ExportedModel,
    ManifestSummary,
    find_damage,
)
from voxelsight.schemas.options import Options
from voxelsight.schemas.steps import Artifact, StepContext
from voxelsight_data.io.archives import CLUTTER, Member, scratch_beside
from voxelsight_data.io.sources import Source, reading

MODEL_ENDINGS = (".safetensors", ".json", ".npy", ".png")


def _not_an_export(name: str) -> InputError:
    return InputError(
        f"{name} is not an exported model, or is a damaged one.\n"
        "Make one with `voxelsight models export`, or with a model's `save`."
    )


def _in_folder(folder: Path) -> dict[str, Member]:
    if not (folder / MANIFEST).is_file():
        raise _not_an_export(str(folder))
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: Member(name, path.stat().st_size, path)
        for name, path in files.items()
        if path.is_file() and not CLUTTER.search(name)
    }


def _beside_manifest(name: str, members: list[Member]) -> dict[str, Member]:
    """By their paths from the manifest's folder, since zipping a folder puts its name in front."""
    manifests = [member.name for member in members if member.name.rpartition("/")[2] == MANIFEST]
    if not manifests:
        raise _not_an_export(name)
    if len(manifests) > 1:
        raise InputError(f"{name} holds {len(manifests)} models.\nPack each one by itself.")
    root = manifests[0].removesuffix(MANIFEST)
    return {
        member.name.removeprefix(root): member for member in members if member.name.startswith(root)
    }


def _checked_manifest(name: str, members: dict[str, Member]) -> ExportedModel:
    """Of the export called `name`, once it has proved whole and of a format that we know."""
    with reading(name):
        if damage := find_damage({path: member.open for path, member in members.items()}):
            raise InputError(f"{name} is damaged: {damage}.\nCopy or export it again.")
        with members[MANIFEST].open() as file:
            content = json.load(file)
        if content.pop("format") > EXPORT_FORMAT:
            raise InputError(f"{name} was made by a newer Voxelsight. Upgrade to use it.")
        manifest = ExportedModel.model_validate(content)
    for path in members:
        if not path.endswith(MODEL_ENDINGS):
            raise InputError(f"{name} holds {path}. No model has such a file.")
    return manifest


def _unpack(archive: Source, out: Path) -> ExportedModel:
    """Check an export, and put the model's files in `out`."""
    if archive.kind not in ("tar", "zip"):
        raise _not_an_export(archive.name)
    with scratch_beside(out) as scratch:
        members = _beside_manifest(archive.name, scratch.members(archive))
        manifest = _checked_manifest(archive.name, members)
        for path in members.keys() - {MANIFEST, CHECKSUMS}:
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch.extract(members[path]).path, out / path)
    return manifest


def open_export(path: Path, scratch_folder: Path) -> Artifact:
    """The model in an export, with its dependencies. A damaged or newer one is refused.

    A folder is read where it lies. An archive is unpacked under `scratch_folder`, which has to last
    for as long as the model's files are read.
    """
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    if path.is_dir():
        folder, manifest = path, _checked_manifest(str(path), _in_folder(path))
    else:
        folder = Path(mkdtemp(dir=scratch_folder), "model")
        folder.mkdir()
        manifest = _unpack(Source(str(path), path), folder)
    return exported_artifact(manifest, folder, str(path))


def import_model(context: StepContext[Options]) -> ManifestSummary:
    """The step: its output is the export's files, without the manifest and the checksums."""
    file = context.one("file")
    return ManifestSummary(**dict(_unpack(Source(file.name, file.path), context.out)))
