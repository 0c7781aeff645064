"""Taking in an exported model, as a step."""

import json
import shutil

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.model_export import CHECKSUMS, EXPORT_FORMAT, MANIFEST, find_damage
from voxelsight.schemas.options import Options
from voxelsight.schemas.resources import ExportedModel
from voxelsight.schemas.steps import StepContext, Summary
from voxelsight_data.io.archives import scratch_beside
from voxelsight_data.io.sources import Source, reading


def import_model(context: StepContext[Options]) -> Summary:
    source = Source(context.one("file").name, context.one("file").path)
    with scratch_beside(context.out) as scratch:
        members = (
            {member.name: member for member in scratch.members(source)}
            if source.kind == "tar"
            else {}
        )
        if MANIFEST not in members:
            raise InputError(
                f"{source.name} is not an exported model, or is a damaged one.\n"
                "Make one with `voxelsight models export`."
            )
        with reading(source.name):
            if damage := find_damage({name: member.open for name, member in members.items()}):
                raise InputError(f"{source.name} is damaged: {damage}.\nCopy or export it again.")
            members.pop(CHECKSUMS, None)
            with members.pop(MANIFEST).open() as file:
                content = json.load(file)
            if content.pop("format") > EXPORT_FORMAT:
                raise InputError(
                    f"{source.name} was made by a newer Voxelsight. Upgrade to use it."
                )
            manifest = ExportedModel.model_validate(content)
        for name, member in members.items():
            if not name.endswith((".safetensors", ".json", ".npy", ".png")):
                raise InputError(f"{source.name} holds {name}. No model has such a file.")
            (context.out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch.extract(member).path, context.out / name)
    return manifest.model_dump()
