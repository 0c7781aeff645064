"""NIfTI, GIFTI and CIFTI, through nibabel."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import nibabel
import numpy as np

from voxelsight.schemas.errors import InputError
from voxelsight_data import limits
from voxelsight_data.archives import Scratch
from voxelsight_data.arrays import Lazy
from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.readers.nsd import scale_of
from voxelsight_data.recording import Recording, from_arrays
from voxelsight_data.sources import Source

KINDS = ("nifti", "gifti")


@dataclass(frozen=True)
class Maps:
    values: Lazy  # (x, y, z, maps) or (vertices, maps)
    affine: Array | None = None
    labels: dict[int, str] = field(default_factory=dict)
    layout: str = ""  # which of a CIFTI file's brain points these are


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
        else {".gii" if source.kind == "gifti" else ".nii": source}
    )
    paths = [stem.with_suffix(ending + ".gz" * file.zipped) for ending, file in files.items()]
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
    limits.check(source.name, math.prod(image.shape), limits.EXPANSION * size, "values")
    # Without an open handle, each piece of a gzipped series would be unpacked from its start.
    return (
        nibabel.load(paths[0], mmap=False, keep_file_open=True)
        if source.zipped and len(image.shape) == 4
        else image
    )


def read_maps(source: Source, beside: list[Source], scratch: Scratch) -> Maps:
    image = _load(source, beside, scratch)
    if isinstance(image, nibabel.GiftiImage):
        if image.get_arrays_from_intent("node index"):
            raise InputError(
                f"{source.name} lists only some vertices.\nSave it with a value for every vertex."
            )
        values = np.column_stack([array.data for array in image.darrays])
        return Maps(Lazy(values), labels=image.labeltable.get_labels_as_dict())
    if isinstance(image, nibabel.Cifti2Image):
        maps, points = image.header.get_axis(0), image.header.get_axis(1)
        labels = (
            {code: name for code, (name, _) in maps.label[0].items()}
            if hasattr(maps, "label")
            else {}
        )
        structures = np.frombuffer(" ".join(points.name).encode(), np.uint8)
        places = [points.vertex, points.voxel.ravel()] if hasattr(points, "vertex") else []
        layout = pixel_hash(np.concatenate([structures, *places]))[:6]
        return Maps(Lazy(image.dataobj, reverse=True), labels=labels, layout=layout)
    volume, series = image.shape[:3], image.shape[3:]  # AFNI writes (x, y, z, 1, maps)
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
    return Maps(Lazy(data), None if is_surface else image.affine)


def read(source: Source, beside: list[Source], scratch: Scratch) -> Recording:
    maps = read_maps(source, beside, scratch)
    axis = len(maps.values.shape) - 1
    recording = from_arrays(
        source.name, [maps.values], axis, maps.affine, scale_of(source.name, maps.values)
    )
    return replace(
        recording,
        raw=True,
        layout=maps.layout,
        space=f"{recording.space} at {maps.layout}" if maps.layout else recording.space,
    )
