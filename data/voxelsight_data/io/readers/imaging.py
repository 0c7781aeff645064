"""NIfTI, GIFTI, CIFTI and FreeSurfer's formats, through nibabel."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import nibabel
import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.io import limits
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.arrays import Lazy, text
from voxelsight_data.io.readers import afni, spm
from voxelsight_data.io.readers.nsd import scale_of
from voxelsight_data.io.recording import Recording, from_arrays
from voxelsight_data.io.sources import Source

freesurfer: Any = nibabel.freesurfer  # it has no annotations
KINDS = ("nifti", "gifti", "mgh", "annot")
FRAMES = {0: "", 1: "scanner", 2: "aligned"}  # by a NIfTI header's code; the others are templates
RECORD_KEY = "voxelsight-estimate"  # what an `EstimateRecord` goes by in a header


@dataclass(frozen=True)
class Maps:
    """The volumes or surface maps of one file, which are read on demand."""

    values: Lazy  # (x, y, z, maps) or (vertices, maps)
    affine: Array | None = None
    labels: dict[int, str] = field(default_factory=dict)
    layout: str = ""  # which of a CIFTI file's brain points these are
    frame: str = ""  # as `Grid` has it
    names: tuple[str, ...] = ()  # of each map, where the file gives them
    header: Any = None  # nibabel's, or a GIFTI file's metadata


def is_second_half(source: Source) -> bool:
    """The .img of a NIfTI pair, which is read with its .hdr."""
    return bool(re.search(r"\.img(\.gz)?$", source.name))


def _load(source: Source, beside: list[Source], scratch: Scratch) -> Any:
    """nibabel goes by endings, so link the file under the one that its content calls for."""
    stem = scratch.new_path()
    paired = [
        s
        for s in beside
        if is_second_half(s) and s.name.partition(".img")[0] == source.name.partition(".hdr")[0]
    ]
    if ".hdr" in source.name and not paired:
        raise InputError(
            f"{source.name} is only a header.\n"
            "Give its .img file with it, or save the two as one .nii."
        )
    files = (
        {".hdr": source, ".img": paired[0]}
        if paired
        else {{"gifti": ".gii", "mgh": ".mgh"}.get(source.kind, ".nii"): source}
    )
    endings = [f"{ending}.gz" if file.zipped else ending for ending, file in files.items()]
    paths = [stem.with_suffix(ending.replace(".mgh.gz", ".mgz")) for ending in endings]
    for path, file in zip(paths, files.values(), strict=True):
        path.symlink_to(file.path.resolve())
    if source.kind == "gifti":
        limits.check(source.name, source.path.stat().st_size, limits.IN_MEMORY_BYTES // 4, "bytes")
        if source.zipped:
            raise InputError(f"{source.name} is a gzipped GIFTI file.\nUnzip it first.")
        # nibabel follows external files as it parses, and expat would expand entities first.
        if re.search(
            rb"(?i)ExternalFileName\s*=\s*(\"[^\"]|'[^'])|<!ENTITY|<!ATTLIST",
            source.path.read_bytes(),
        ):
            raise InputError(
                f"{source.name} refers to other files, which is refused.\n"
                "Save it with its data inside."
            )
        return nibabel.load(paths[0])
    image: Any = nibabel.load(paths[0], mmap=False)
    size = sum(file.path.stat().st_size for file in files.values())
    limits.check(source.name, math.prod(map(int, image.shape)), limits.EXPANSION * size, "values")
    # Without an open handle, each piece of a gzipped series would be unpacked from its start.
    return (
        nibabel.load(paths[0], mmap=False, keep_file_open=True)
        if source.zipped and len(image.shape) == 4
        else image
    )


def _annotation(source: Source) -> Maps:
    """A FreeSurfer atlas of a hemisphere's vertices. Its codes are rows of its colour table."""
    vertices = int(np.fromfile(source.path, ">i4", 1)[0])
    limits.check(source.name, vertices, source.path.stat().st_size / 8, "vertices")
    codes, _, names = freesurfer.read_annot(source.path)
    return Maps(Lazy(codes[:, None]), labels=dict(enumerate(map(text, names))))


def read_vertices(source: Source) -> Array:
    """Those that a FreeSurfer .label file lists."""
    return np.array(freesurfer.read_label(source.path), ndmin=1)


def _frame(image: Any) -> str:
    if isinstance(image, nibabel.MGHImage):
        return "aligned"
    if "sform_code" not in image.header:
        return ""
    return FRAMES.get(int(image.header["sform_code"] or image.header["qform_code"]), "template")


def _gifti_maps(source: Source, image: Any) -> Maps:
    if image.get_arrays_from_intent("node index"):
        raise InputError(
            f"{source.name} lists only some vertices.\nSave it with a value for every vertex."
        )
    names = tuple(array.meta.get("Name", "") for array in image.darrays)
    values = np.column_stack([array.data for array in image.darrays])
    return Maps(
        Lazy(values),
        labels=image.labeltable.get_labels_as_dict(),
        names=names,
        header=image.meta,
    )


def _cifti_maps(image: Any) -> Maps:
    maps, points = image.header.get_axis(0), image.header.get_axis(1)
    labels = (
        {code: name for code, (name, _) in maps.label[0].items()} if hasattr(maps, "label") else {}
    )
    names = tuple(map(str, getattr(maps, "name", ())))
    structures = np.frombuffer(" ".join(points.name).encode(), np.uint8)
    places = [points.vertex, points.voxel.ravel()] if hasattr(points, "vertex") else []
    layout = pixel_hash(np.concatenate([structures, *places]))[:6]
    return Maps(
        Lazy(image.dataobj, reverse=True),
        labels=labels,
        layout=layout,
        names=names,
        header=image.header,
    )


def _volume_maps(source: Source, image: Any) -> Maps:
    sizes = tuple(map(int, image.shape))
    volume, series = sizes[:3], sizes[3:]  # AFNI writes (x, y, z, 1, maps)
    if (
        len(volume) < 3
        or sum(n > 1 for n in series) > 1
        or image.get_data_dtype().kind not in "biuf"
    ):
        raise InputError(
            f"{source.name} has the shape {image.shape} and the type {image.get_data_dtype()}.\n"
            "Give 3-D or 4-D images of real numbers."
        )
    is_surface = volume[1:] == (1, 1)  # as FreeSurfer writes them, with a meaningless affine
    shape = (*volume[: 1 if is_surface else 3], math.prod(series))
    data = image.dataobj if shape == image.shape else image.dataobj.reshape(shape)
    description = "" if source.kind == "mgh" else text(image.header["descrip"].item())
    names = (description,) if spm.DERIVED.match(description) else afni.brick_labels(image.header)
    return Maps(
        Lazy(data),
        None if is_surface else image.affine,
        frame=_frame(image),
        names=names,
        header=image.header,
    )


def read_maps(source: Source, beside: list[Source], scratch: Scratch) -> Maps:
    """`beside` are the other files, among which a NIfTI pair has its second half."""
    if source.kind == "annot":
        return _annotation(source)
    image = _load(source, beside, scratch)
    if isinstance(image, nibabel.GiftiImage):
        return _gifti_maps(source, image)
    if isinstance(image, nibabel.Cifti2Image):
        return _cifti_maps(image)
    return _volume_maps(source, image)


def _estimate_record(header: Any) -> str | None:
    if isinstance(header, nibabel.Cifti2Header):
        header = header.matrix.metadata
    if isinstance(header, Mapping):
        return header.get(RECORD_KEY)
    for extension in getattr(header, "extensions", []):
        if extension.content.startswith(RECORD_KEY.encode()):
            return str(extension.content.decode().removeprefix(RECORD_KEY))
    return None


def as_recording(name: str, maps: Maps) -> Recording:
    """With each map as a trial."""
    axis = len(maps.values.shape) - 1
    names = maps.names if len(maps.names) == maps.values.shape[axis] else ()
    recording = from_arrays(name, [maps.values], axis, maps.affine, scale_of(name, maps.values))
    return replace(
        recording,
        blocks=[replace(recording.blocks[0], labels=names)],
        grid=recording.grid and replace(recording.grid, frame=maps.frame),
        raw=True,
        layout=maps.layout,
        space=f"{recording.space} at {maps.layout}" if maps.layout else recording.space,
    )


def read(source: Source, beside: list[Source], scratch: Scratch) -> Recording:
    """The file's maps as trials."""
    maps = read_maps(source, beside, scratch)
    if record := _estimate_record(maps.header):
        scratch.account.estimate_records.append(record)
    recording = as_recording(source.name, maps)
    return replace(recording, blocks=afni.coefficients(recording.blocks[0], scratch.account))
