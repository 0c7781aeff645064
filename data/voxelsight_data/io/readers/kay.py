"""vim-1 (Kay et al. 2008): the original MATLAB files, and Neuromatch's .npz."""

import re
from dataclasses import replace

from voxelsight.schemas.data_options import ImportOptions
from voxelsight.schemas.errors import InputError
from voxelsight_data.io.arrays import Container
from voxelsight_data.io.images import ImageArrays, Stack
from voxelsight_data.io.recording import Recording, coded_regions, from_arrays, train_then_test

REGIONS = dict(enumerate(["V1", "V2", "V3", "V3A", "V3B", "V4", "LatOcc"], 1))
BLACK_AND_WHITE = (-0.5355, 0.4645)


def read_vim1(file: Container, options: ImportOptions) -> Recording | None:
    """One subject's training and test responses, with regions. None for any other file."""
    subjects = [found[1] for name in file.arrays if (found := re.fullmatch(r"dataTrn(S\d+)", name))]
    if not subjects:
        return None
    name = file.source.name
    chosen = [
        s for s in subjects if options.subject is None or options.subject.upper() in (s, s[1:])
    ]
    if len(chosen) != 1:
        raise InputError(
            f"{name} holds the subjects {', '.join(subjects)}.\nChoose one with `subject`."
        )
    (subject,) = chosen
    train, test, codes = file[f"dataTrn{subject}"], file[f"dataVal{subject}"], file[f"roi{subject}"]
    axis = int(train.shape[0] == test.shape[0] == codes.whole().size)
    recording = from_arrays(name, [train, test], axis)
    return replace(
        recording,
        space=f"{recording.space} of subject {subject}",
        rois=coded_regions(codes.whole().ravel(), REGIONS),
        table=train_then_test(name, train.shape[axis], test.shape[axis]),
    )


def read_vim1_stimuli(file: Container, options: ImportOptions) -> ImageArrays | None:
    """The training stimuli and then the test stimuli. None for any other file."""
    if not ("stimTrn" in file and "stimVal" in file):
        return None
    return ImageArrays(
        file.source.name, [Stack(file["stimTrn"]), Stack(file["stimVal"])], BLACK_AND_WHITE
    )


def read_neuromatch(file: Container, options: ImportOptions) -> Recording | None:
    """Responses, regions and stimuli, which it keeps together. None for any other file."""
    if not all(name in file for name in ("responses_test", "stimuli_test")):
        return None
    name, train, test = file.source.name, file["responses"], file["responses_test"]
    names = {
        code: region for code, region in enumerate(file["roi_names"].texts()) if region != "Other"
    }
    return replace(
        from_arrays(name, [train, test]),
        rois=coded_regions(file["roi"].whole().ravel(), names),
        table=train_then_test(name, train.shape[0], test.shape[0]),
        pictures=ImageArrays(name, [Stack(file["stimuli"]), Stack(file["stimuli_test"])]),
    )
