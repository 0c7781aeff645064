"""van Gerven 2010 and Miyawaki 2008: small figures, flattened column by column."""

from dataclasses import replace

from voxelsight.schemas.data_options import ImportOptions
from voxelsight_data.io.arrays import Container
from voxelsight_data.io.images import ImageArrays, Stack
from voxelsight_data.io.recording import Recording, from_arrays, train_then_test


def _read(
    file: Container, options: ImportOptions, responses: list[str], images: list[str], axis: int
) -> Recording | None:
    if not all(name in file for name in responses + images):
        return None
    stacks = [Stack(file[name], axis, options.pixel_order != "rows") for name in images]
    recording = from_arrays(file.source.name, [file[name] for name in responses], axis)
    return replace(recording, pictures=ImageArrays(file.source.name, stacks))


def read_van_gerven(file: Container, options: ImportOptions) -> Recording | None:
    """The letters, with their split, or the sixes and nines. None for any other file."""
    if recording := _read(file, options, ["fmriTrn", "fmriTest"], ["stimTrn", "stimTest"], 0):
        labels = (
            {"category": file["labelTrn"].texts() + file["labelTest"].texts()}
            if "labelTrn" in file
            else {}
        )
        return replace(
            recording,
            table=train_then_test(
                recording.name, recording.blocks[0].trials, recording.blocks[1].trials, **labels
            ),
        )
    # X and Y alone could be anybody's, and either way round.
    is_digits = "X" in file and ("prior" in file or file["X"].shape[1:] == (784,))
    return _read(file, options, ["Y"], ["X"], 0) if is_digits else None


def read_miyawaki(file: Container, options: ImportOptions) -> Recording | None:
    """`R2` (voxels, trials) with `I2` (pixels, trials). None for any other file."""
    return _read(file, options, ["R2"], ["I2"], 1)
