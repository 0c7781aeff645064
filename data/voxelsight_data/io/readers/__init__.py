"""One module for each kind of file that labs bring."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.formats import FORMATS
from voxelsight.schemas.data_options import IMAGE_ENDINGS, ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io.archives import Member, Scratch
from voxelsight_data.io.arrays import CONTAINERS, Container, open_container
from voxelsight_data.io.images import ImageFiles, Pictures
from voxelsight_data.io.readers import named, spreadsheet
from voxelsight_data.io.recording import Recording
from voxelsight_data.io.sources import Source, reading
from voxelsight_data.prepare.ordering import order_files


def _by_layout(file: Container, options: ImportOptions, stimuli: bool) -> Any:
    layouts = [entry for entry in FORMATS if not entry.signatures and entry.stimuli == stimuli]
    return next(filter(None, (resolve(entry.reader)(file, options) for entry in layouts)), None)


def read_file(
    source: Source,
    beside: list[Source],
    wants_images: bool,
    options: ImportOptions,
    scratch: Scratch,
) -> Sequence[Recording | Pictures]:
    """A file's responses, or its images if it is a data set's file of stimuli."""
    with reading(source.name):
        for entry in FORMATS:
            if source.kind in entry.signatures:
                return [resolve(entry.reader)(source, beside, scratch)]
        if source.kind == "image":
            raise InputError(
                f"{source.name} is an image, not responses.\nGive the stimuli as `images`."
            )
        if source.kind not in CONTAINERS:
            return [spreadsheet.read(source, options, scratch.account)]
        file = open_container(source, scratch)
        if not options.responses_array and (
            found := _by_layout(file, options, False) or _by_layout(file, options, True)
        ):
            file.leave_the_rest(scratch.account)
            return [found]
        return named.read(replace(file, used=set()), wants_images, options, scratch.account)


def _image_members(source: Source, prefix: str, scratch: Scratch) -> list[Member]:
    if source.kind == "image":
        return [Member(source.name, source.path.stat().st_size, source.path)]
    if source.kind not in ("zip", "tar"):
        raise InputError(
            f"{source.name} is neither an image nor an archive of images, or it is damaged.\n"
            "Give folders, zips or tars of images, or else files with arrays of them."
        )
    members = scratch.members(source)
    others = [m.name for m in members if not m.name.lower().endswith(IMAGE_ENDINGS)]
    scratch.account.leave("file", others, source.name)
    return [
        replace(member, name=prefix + member.name)
        for member in members
        if member.name.lower().endswith(IMAGE_ENDINGS)
    ]


def read_pictures(
    sources: list[Source], options: ImportOptions, scratch: Scratch, counts: set[int] | None = None
) -> Pictures:
    """`counts` are the numbers of images that the trials would suit."""
    label = ", ".join(source.name for source in sources[:3])
    if options.file_order != "given":
        sources = [sources[p] for p in order_files([source.name for source in sources])[1]]
    if all(source.kind in CONTAINERS for source in sources):
        with reading(label):
            files = [open_container(source, scratch) for source in sources]
            found: Pictures | None = (
                _by_layout(files[0], options, True) if len(files) == 1 else None
            )
            return found or named.read_images(files, options, counts or set(), scratch.account)
    members = [
        member
        for source in sources
        for member in _image_members(source, f"{source.name}/" if len(sources) > 1 else "", scratch)
    ]
    if not members:
        raise InputError(
            f"{label} holds no images.\nWe read files that end in {', '.join(IMAGE_ENDINGS)}."
        )
    return ImageFiles(label, members)
