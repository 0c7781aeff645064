"""One module for each kind of file that labs bring."""

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import IMAGE_ENDINGS, ImportOptions
from voxelsight_data.arrays import CONTAINERS, open_container
from voxelsight_data.pictures import ImageFiles, Pictures
from voxelsight_data.readers import bdata, figures, imaging, kay, named, nsd, spreadsheet
from voxelsight_data.recording import Recording
from voxelsight_data.sources import Member, Scratch, Source, reading

# Each takes a file of named arrays, and gives None if the layout is not its own.
STIMULUS_LAYOUTS = (kay.read_vim1_stimuli, nsd.read_stimuli)
RESPONSE_LAYOUTS = (
    bdata.read,
    kay.read_vim1,
    kay.read_neuromatch,
    figures.read_van_gerven,
    figures.read_miyawaki,
    nsd.read_betas,
)


def read_file(
    source: Source, beside: list[Source], options: ImportOptions, scratch: Scratch
) -> Recording | Pictures:
    """A file's responses, or its images if it is a data set's file of stimuli."""
    with reading(source.name):
        if source.kind in imaging.KINDS:
            return imaging.read(source, beside, scratch)
        if source.kind == "image":
            raise InputError(
                f"{source.name} is an image, not responses.\nGive the stimuli with --images."
            )
        if source.kind not in CONTAINERS:
            return spreadsheet.read(source)
        file = open_container(source, scratch)
        for layout in () if options.responses_array else (*RESPONSE_LAYOUTS, *STIMULUS_LAYOUTS):
            if found := layout(file, options):
                return found
        return named.read(file, options)


def read_pictures(sources: list[Source], options: ImportOptions, scratch: Scratch) -> Pictures:
    label = ", ".join(source.name for source in sources[:3])
    if len(sources) == 1 and sources[0].kind in CONTAINERS:
        with reading(label):
            file = open_container(sources[0], scratch)
            found = (layout(file, options) for layout in STIMULUS_LAYOUTS)
            return next(filter(None, found), None) or named.read_images(file, options)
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
