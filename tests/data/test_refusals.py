import pickle
import re
import struct
import tarfile
import zlib

import h5py
import nibabel
import numpy as np
import pytest

from tests.data import formats
from tests.data.conftest import IMAGES, NAMES, RESPONSES, encoded, write_zip
from voxelsight import InputError
from voxelsight_data.io import limits


def refused(lab, message, **arguments):
    with pytest.raises(InputError, match=re.compile(message, re.DOTALL)):
        lab.load(**arguments)


def test_mismatched_counts(lab):
    refused(
        lab,
        "d.npy has 13 rows and 24 columns, but the trials in trials.csv number 14",
        **formats.beside(lab, lab.npy("d.npy", RESPONSES[1:])),
    )


def test_a_square_matrix_needs_its_orientation(lab):
    arguments = formats.beside(lab, lab.npy("d.npy", RESPONSES[:, :14].T))
    refused(lab, "`rows=trials` or `rows=voxels`.$", **arguments)
    np.testing.assert_array_equal(lab.load(**arguments, rows="voxels").responses, RESPONSES[:, :14])


def test_several_subjects_or_arrays_are_listed(lab):
    refused(lab, "S1, S2.*`subject`", **formats.vim1(lab) | {"subject": None})
    refused(
        lab,
        r"first \(14, 5\), second \(14, 24\).*`responses_array`",
        **formats.named_hdf5(lab) | {"responses_array": None},
    )


def test_an_id_that_matches_two_files(lab):
    members = {
        f"{folder}/{name}.png": encoded(i)
        for folder in "ab"
        for name, i in zip(NAMES, IMAGES, strict=True)
    }
    refused(
        lab,
        "matches both a/.* and b/",
        **formats.npy(lab) | {"images": write_zip(lab.folder / "two.zip", members)},
    )


def test_numbers_that_could_start_anywhere(lab):
    table = lab.text("t.csv", "stimulus\n" + "1\n2\n3\n4\n5\n6\n7\n" * 2)
    refused(
        lab,
        "`count_from`",
        files=lab.npy("d.npy", RESPONSES),
        images=lab.npy("i.npy", IMAGES),
        trials=table,
    )


def test_a_table_that_contradicts_the_file(lab):
    lines = lab.table().read_text().splitlines()
    table = lab.text("other.csv", "\n".join([lines[0], lines[2], lines[1], *lines[3:]]))
    refused(lab, "Line 2 of other.csv .* disagree", **formats.horikawa(lab), trials=table)


def test_a_mask_from_another_space(lab):
    moved = formats.nifti(
        lab, "moved.nii", formats.INSIDE.astype(np.int16), np.diag([-2.0, 2, 3, 1])
    )
    refused(lab, "different affines", **formats.nifti_series(lab) | {"mask": moved})


def test_a_corrupt_image_is_named(lab):
    members = {
        f"{name}.png": encoded(i)[: 60 if name == NAMES[4] else None]
        for name, i in zip(NAMES, IMAGES, strict=True)
    }
    refused(
        lab,
        f"{NAMES[4]}.png in cut.zip cannot be read",
        **formats.npy(lab) | {"images": write_zip(lab.folder / "cut.zip", members)},
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_pickles_are_never_opened(lab):
    trap = Trap(str(lab.folder / "opened"))
    (lab.folder / "d.pkl").write_bytes(pickle.dumps(trap))
    refused(lab, "pickle", files=lab.folder / "d.pkl")
    refused(lab, "pickled.*numpy.savez", files=lab.npy("TYPED.npy", {"betasmd": trap}))
    refused(lab, "pickled", files=lab.npz("d.npz", responses=RESPONSES, split=np.array([trap])))
    assert not (lab.folder / "opened").exists()


def test_archive_paths_and_links_that_leave(lab):
    refused(
        lab,
        "leaves the archive",
        **formats.npy(lab) | {"images": write_zip(lab.folder / "up.zip", {"../a.png": b""})},
    )
    with tarfile.open(lab.folder / "link.tar", "w") as archive:
        link = tarfile.TarInfo("a.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(lab.table())
        archive.addfile(link)
    refused(lab, "a link", **formats.npy(lab) | {"images": lab.folder / "link.tar"})


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_references_to_other_files(lab, kind):
    other = str(formats.hdf5(lab, "other.h5", responses=RESPONSES))
    with h5py.File(lab.folder / "d.h5", "w") as file:
        if kind == "link":
            file["responses"] = h5py.ExternalLink(other, "responses")
        elif kind == "storage":
            file.create_dataset("responses", (14, 24), "f4", external=[(other, 0, 14 * 24 * 4)])
        else:
            layout = h5py.VirtualLayout((14, 24), "f4")
            layout[:] = h5py.VirtualSource(other, "responses", (14, 24))
            file.create_virtual_dataset("responses", layout)
    refused(lab, "refers to other files", **formats.beside(lab, lab.folder / "d.h5"))


def test_gifti_references_to_other_files(lab):
    arguments = formats.gifti(lab)
    file = arguments["files"][0]
    file.write_text(
        file.read_text().replace('ExternalFileName=""', f'ExternalFileName="{lab.table()}"')
    )
    refused(lab, "refers to other files", **arguments)


def test_sizes_past_the_limits(lab, monkeypatch):
    with h5py.File(lab.folder / "huge.h5", "w") as file:
        file.create_dataset("responses", (10**5, 10**6), "f4", chunks=(100, 100))
    refused(lab, "the limit is", files=lab.folder / "huge.h5")

    small = encoded(IMAGES[0])
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + small[24:29]
    bomb = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    refused(
        lab,
        "pixels",
        **formats.npy(lab)
        | {"images": write_zip(lab.folder / "b.zip", {f"{n}.png": bomb for n in NAMES})},
    )

    monkeypatch.setattr(limits, "MEMBERS", 5)
    refused(lab, "6 files, and the limit is 5", **formats.npy(lab))


def test_a_cifti_mask_of_other_brain_points(lab):
    points = nibabel.cifti2.BrainModelAxis.from_mask(np.ones(24), "cortex_right")
    mask = nibabel.Cifti2Image(np.ones((1, 24)), (nibabel.cifti2.ScalarAxis(["mask"]), points))
    nibabel.save(mask, lab.folder / "mask.dscalar.nii")
    with pytest.raises(InputError, match="hold different brain points"):
        lab.load(**formats.cifti(lab), mask=lab.folder / "mask.dscalar.nii")


def test_a_gifti_file_of_some_vertices(lab):
    nodes = nibabel.gifti.GiftiDataArray(np.arange(24, dtype=np.int32), "node index")
    rows = [nibabel.gifti.GiftiDataArray(row) for row in RESPONSES[1:]]
    nibabel.save(nibabel.GiftiImage(darrays=[nodes, *rows]), lab.folder / "sparse.gii")
    with pytest.raises(InputError, match="lists only some vertices"):
        lab.load(**formats.beside(lab, lab.folder / "sparse.gii"))
