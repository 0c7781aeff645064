"""One module for each kind of file that labs bring."""

from typing import Any

from voxelsight.catalogue import resolve
from voxelsight.catalogue.formats import FORMATS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import IMAGE_ENDINGS, ImportOptions
from voxelsight_data.archives import Member, Scratch
from voxelsight_data.arrays import CONTAINERS, Container, open_container
from voxelsight_data.pictures import ImageFiles, Pictures
from voxelsight_data.readers import named, spreadsheet
from voxelsight_data.recording import Recording
from voxelsight_data.sources import Source, reading


def _by_layout(file: Container, options: ImportOptions, stimuli: bool) -> Any:
    layouts = [entry for entry in FORMATS if not entry.signatures and entry.stimuli == stimuli]
    return next(filter(None, (resolve(entry.reader)(file, options) for entry in layouts)), None)


def read_file(
    source: Source, beside: list[Source], options: ImportOptions, scratch: Scratch
) -> Recording | Pictures:
    """A file's responses, or its images if it is a data set's file of stimuli."""
    with reading(source.name):
        for entry in FORMATS:
            if source.kind in entry.signatures:
                found: Recording | Pictures = resolve(entry.reader)(source, beside, scratch)
                return found
        if source.kind == "image":
            raise InputError(
                f"{source.name} is an image, not responses.\nGive the stimuli with --images."
            )
        if source.kind not in CONTAINERS:
            return spreadsheet.read(source)
        file = open_container(source, scratch)
        if options.responses_array:
            return named.read(file, options)
        return (
            _by_layout(file, options, False)
            or _by_layout(file, options, True)
            or named.read(file, options)
        )


def read_pictures(sources: list[Source], options: ImportOptions, scratch: Scratch) -> Pictures:
    label = ", ".join(source.name for source in sources[:3])
    if len(sources) == 1 and sources[0].kind in CONTAINERS:
        with reading(label):
            file = open_container(sources[0], scratch)
            return _by_layout(file, options, True) or named.read_images(file, options)
    members = []
    for source in sources:
        if source.kind == "image":
            members.append(Member(source.name, source.path.stat().st_size, source.path))
        elif source.kind in ("zip", "tar"):
            prefix = f"{source.name}/" if len(sources) > 1 else ""
            members += [
                Member(prefix + m.name, m.size, m.location)
                for m in scratch.members(source)
                if m.name.lower().endswith(IMAGE_ENDINGS)
            ]
        else:
            raise InputError(
                f"{source.name} is neither an image nor an archive of images, or it is damaged.\n"
                "Give a folder, zip or tar of images, or one file with an array of them."
            )
    if not members:
        raise InputError(
            f"{label} holds no images.\nWe read files that end in {', '.join(IMAGE_ENDINGS)}."
        )
    return ImageFiles(label, members)
