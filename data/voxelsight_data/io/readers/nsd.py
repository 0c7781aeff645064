"""The Natural Scenes Dataset: its betas, its design and its images."""

import re

import numpy as np

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io.arrays import Container, Lazy
from voxelsight_data.io.images import ImageArrays, Stack
from voxelsight_data.io.recording import Recording, TrialBlock, from_arrays
from voxelsight_data.io.table import Table

SESSION = re.compile(r"betas_session(\d+)")
SHARED_IMAGES = 1000


def scale_of(name: str, betas: Lazy) -> float:
    """What to multiply a file's values by: NSD stores its betas as integers, times 300."""
    return 1 / 300 if SESSION.search(name) and betas.data.dtype.kind == "i" else 1


def read_betas(file: Container, options: ImportOptions) -> Recording | None:
    """One session's (x, y, z, trials), from MATLAB or HDF5. None for any other file."""
    name = file.source.name
    if not (SESSION.search(name) and "betas" in file and len(file["betas"].shape) == 4):
        return None
    betas = Lazy(file["betas"].data, reverse=file.source.kind == "hdf5")
    return from_arrays(name, [betas], 3, scale=scale_of(name, betas))


def read_stimuli(file: Container, options: ImportOptions) -> ImageArrays | None:
    """`imgBrick`, (stimuli, height, width, 3). None for any other file."""
    if "imgBrick" not in file:
        return None
    return ImageArrays(file.source.name, [Stack(Lazy(file["imgBrick"].data))], (0, 255))


def read_design(file: Container, options: ImportOptions, blocks: list[TrialBlock]) -> Table:
    """The trials of the sessions whose betas were given."""
    name, images, order = (
        file.source.name,
        file["subjectim"].whole(),
        file["masterordering"].whole().ravel().astype(int),
    )
    number = re.fullmatch(r"[a-zA-Z-]*0*([1-9]\d?)", options.subject or "")
    if not number or int(number[1]) > len(images):
        raise InputError(f"{name} holds subjects 1 to {len(images)}.\nChoose one with `subject`.")
    if all(sessions := [SESSION.search(block.name) for block in blocks]):
        starts = [
            (int(found[1]) - 1) * block.trials
            for found, block in zip(sessions, blocks, strict=True)
            if found
        ]
        order = np.concatenate(
            [
                order[start : start + block.trials]
                for start, block in zip(starts, blocks, strict=True)
            ]
        )
    columns = {
        "stimulus": [str(int(image)) for image in images[int(number[1]) - 1, order - 1]],
        "split": ["test" if place <= SHARED_IMAGES else "train" for place in order],
    }
    return Table(name, columns, count_from=1)
