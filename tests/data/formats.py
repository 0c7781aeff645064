"""One small dataset in every format. Each writer returns the arguments of `Lab.load`."""

import tarfile

import bdpy
import h5py
import hdf5storage
import nibabel
import numpy as np
import openpyxl
import scipy.io

from tests.data.conftest import IMAGES, NAMES, RESPONSES, SPLIT, STIMULUS, encoded, write_zip

SHOWN = IMAGES[STIMULUS]
FLAT = SHOWN.transpose(0, 2, 1).reshape(14, 64)  # column by column
INSIDE = np.arange(60).reshape(3, 4, 5) % 5 < 2
VOLUMES = np.zeros((3, 4, 5, 14), np.float32)
VOLUMES[INSIDE] = RESPONSES.T
AFFINE = np.diag([2.0, 2, 3, 1])
V1 = np.arange(24) < 10
HORIKAWA_IDS = np.array([float(f"{n[1:9]}.{int(n[10:]):06}") for n in NAMES])
WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


def beside(lab, files, **more):
    return {"files": files, "images": lab.images(), "trials": lab.table(), **more}


def nifti(lab, name, values, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(values, affine), lab.folder / name)
    return lab.folder / name


def mask(lab):
    return nifti(lab, "mask.nii.gz", np.where(INSIDE, 1, -1).astype(np.int16))


def mat(lab, name, **arrays):
    scipy.io.savemat(lab.folder / name, arrays)
    return lab.folder / name


def mat73(lab, name, **arrays):
    hdf5storage.savemat(str(lab.folder / name), arrays, store_python_metadata=False)
    return lab.folder / name


def hdf5(lab, name, **arrays):
    with h5py.File(lab.folder / name, "w") as file:
        file.update(arrays)
    return lab.folder / name


@writer
def our_npz(lab):
    return {
        "files": lab.npz(
            "d.npz", responses=RESPONSES, images=IMAGES, stimulus=STIMULUS, split=SPLIT, roi_V1=V1
        )
    }


@writer
def npz_with_names(lab):
    names = [f"{NAMES[s]}.png" for s in STIMULUS]
    return {
        "files": lab.npz("d.npz", responses=RESPONSES, stimulus=names, split=SPLIT),
        "images": lab.images(),
    }


@writer
def npy(lab):
    return beside(lab, lab.npy("d.npy", RESPONSES))


@writer
def npy_turned(lab):
    return beside(lab, lab.npy("d.npy", np.ascontiguousarray(RESPONSES.T)))


@writer
def npy_fortran(lab):
    return beside(lab, lab.npy("d.npy", np.asfortranarray(RESPONSES.astype(">f8"))))


@writer
def npy_in_parts(lab):
    return beside(lab, [lab.npy("part10.npy", RESPONSES[9:]), lab.npy("part2.npy", RESPONSES[:9])])


@writer
def matlab5(lab):
    return beside(lab, mat(lab, "d.mat", data={"activity": RESPONSES, "tr": 2.0}))


@writer
def matlab73(lab):
    cells = {
        "stimulus": np.array([NAMES[s] for s in STIMULUS], object),
        "split": np.array(SPLIT, object),
    }
    return {"files": mat73(lab, "d.mat", responses=RESPONSES, **cells), "images": lab.images()}


@writer
def named_hdf5(lab):
    return beside(
        lab, hdf5(lab, "d.h5", first=RESPONSES[:, :5], second=RESPONSES), responses_array="second"
    )


@writer
def csv_matrix(lab):
    rows = [";".join(f"{v:.7f}".replace(".", ",") for v in row) for row in RESPONSES]
    return beside(
        lab, lab.text("d.csv", "\r\n".join([";".join(f"v{i}" for i in range(24)), *rows]))
    )


@writer
def xlsx_with_trials(lab):
    book = openpyxl.Workbook()
    book.active.append(["Stimulus", "Split", *(f"v{i}" for i in range(24))])
    for stimulus, split, row in zip(STIMULUS, SPLIT, RESPONSES.tolist(), strict=True):
        book.active.append([NAMES[stimulus], split, *row])
    book.save(lab.folder / "d.xlsx")
    return {"files": lab.folder / "d.xlsx", "images": lab.images()}


def _bdata(rows, named, imagined=()):
    data = bdpy.BData()
    data.add(RESPONSES[rows].astype(float), "VoxelData")
    types = np.where(STIMULUS[rows] < 10, 1.0, 2.0)
    types[list(imagined)] = 3
    data.add(types, "DataType")
    data.add(
        STIMULUS[rows] + 1.0 if named else HORIKAWA_IDS[STIMULUS[rows]],
        "stimulus_name" if named else "stimulus_id",
    )
    data.add_metadata("ROI_V1", V1.astype(float), where="VoxelData")
    if named:
        data.add_vmap("stimulus_name", {i + 1: name for i, name in enumerate(NAMES)})
    return data


@writer
def horikawa(lab, imagined=()):
    _bdata(slice(None), named=False, imagined=imagined).save(str(lab.folder / "Subject1.h5"))
    return {"files": lab.folder / "Subject1.h5", "images": lab.images()}


@writer
def horikawa_older_mat(lab):
    data = _bdata(slice(None), named=False)
    meta = {"key": np.array(data.metadata.key, object), "value": data.metadata.value}
    return {
        "files": mat(lab, "Subject1.mat", dataSet=data.dataset, metaData=meta),
        "images": lab.images(),
    }


@writer
def shen(lab):
    files = [lab.folder / "training.h5", lab.folder / "test.h5"]
    for file, rows in zip(files, (slice(10), slice(10, None)), strict=True):
        _bdata(rows, named=True).save(str(file))
    return {"files": files, "images": lab.images()}


@writer
def vim1(lab):
    columns = np.column_stack([RESPONSES, np.r_[np.nan, np.ones(13)]]).T
    arrays = {
        "dataTrnS2": columns[:, :10],
        "dataValS2": columns[:, 10:],
        "roiS2": np.r_[np.where(V1, 1.0, 7), 0][:, None],
    }
    arrays |= {name.replace("S2", "S1"): -array for name, array in arrays.items()}
    stimuli = mat(
        lab, "Stimuli.mat", stimTrn=SHOWN[:10] / 255 - 0.5355, stimVal=SHOWN[10:] / 255 - 0.5355
    )
    return {"files": [mat73(lab, "EstimatedResponses.mat", **arrays), stimuli], "subject": "S2"}


@writer
def neuromatch(lab):
    arrays = {
        "responses": RESPONSES[:10],
        "responses_test": RESPONSES[10:],
        "stimuli": SHOWN[:10] / 255,
        "stimuli_test": SHOWN[10:] / 255,
    }
    return {
        "files": lab.npz(
            "kay_images.npz", roi=np.where(V1, 1, 2), roi_names=["Other", "V1", "V2"], **arrays
        )
    }


@writer
def van_gerven(lab):
    arrays = {
        "fmriTrn": RESPONSES[:10],
        "fmriTest": RESPONSES[10:],
        "stimTrn": FLAT[:10],
        "stimTest": FLAT[10:],
    }
    return {
        "files": mat(
            lab, "digits.mat", labelTrn=np.arange(10) % 2, labelTest=np.arange(4) % 2, **arrays
        )
    }


def _split_alone(lab):
    return lab.text("split.csv", "\n".join(["split", *SPLIT]))


@writer
def van_gerven_with_prior(lab):
    return {
        "files": mat(lab, "69.mat", Y=RESPONSES, X=FLAT, prior=FLAT[:3]),
        "trials": _split_alone(lab),
    }


@writer
def miyawaki(lab):
    return {"files": mat(lab, "figure.mat", R2=RESPONSES.T, I2=FLAT.T), "trials": _split_alone(lab)}


def _nsd(lab, save):
    betas = np.rint(VOLUMES * 300).astype(np.int16)
    ordering = np.where(STIMULUS < 10, 1001 + STIMULUS, STIMULUS - 9)
    subjectim = np.ones((8, 1010))
    subjectim[1, ordering - 1] = STIMULUS + 1
    return {
        "files": [save(f"betas_session0{i + 1}", betas[..., 7 * i : 7 * i + 7]) for i in range(2)],
        "trials": mat(
            lab,
            "nsd_expdesign.mat",
            subjectim=subjectim,
            masterordering=np.r_[ordering, ordering][None],
        ),
        "images": hdf5(lab, "nsd_stimuli.hdf5", imgBrick=IMAGES[..., None].repeat(3, 3)),
        "mask": mask(lab),
        "subject": "subj02",
    }


@writer
def nsd_nifti(lab):
    return _nsd(lab, lambda name, betas: nifti(lab, f"{name}.nii.gz", betas))


@writer
def nsd_hdf5(lab):
    return _nsd(lab, lambda name, betas: hdf5(lab, f"{name}.hdf5", betas=betas.T))


@writer
def algonauts(lab):
    masks = lab.folder / "parts"
    masks.mkdir()
    np.save(masks / "mapping_prf-visualrois.npy", {1: "V1v"})
    np.save(masks / "lh.prf-visualrois_challenge_space.npy", np.ones(10, int))
    np.save(masks / "rh.prf-visualrois_challenge_space.npy", np.full(14, 7))
    return {
        "files": [
            lab.npy("rh_training_fmri.npy", RESPONSES[:, 10:]),
            lab.npy("lh_training_fmri.npy", RESPONSES[:, :10]),
        ],
        "images": write_zip(
            lab.folder / "i.zip",
            {f"train-{i + 1:04}_nsd-{99 - i:05}.png": encoded(s) for i, s in enumerate(SHOWN)},
        ),
        "rois": {
            "all": write_zip(
                lab.folder / "roi_masks.zip", {p.name: p.read_bytes() for p in masks.iterdir()}
            )
        },
        "trials": _split_alone(lab),
    }


@writer
def glmsingle_hdf5(lab):
    return beside(lab, hdf5(lab, "TYPED.hdf5", betasmd=VOLUMES, R2=VOLUMES[..., 0]), mask=mask(lab))


@writer
def glmsingle_matlab(lab):
    return beside(
        lab, mat73(lab, "TYPED.mat", modelmd=RESPONSES.T[:, None, None], R2run=RESPONSES.T[:, :3])
    )


@writer
def nifti_series(lab):
    return beside(lab, nifti(lab, "betas.nii.gz", VOLUMES), mask=mask(lab))


@writer
def nifti_per_trial(lab):
    files = sorted(nifti(lab, f"beta_{i + 1}.nii", VOLUMES[..., i]) for i in range(14))
    return beside(lab, files, mask=mask(lab))


@writer
def nifti_pair_in_a_tar(lab):
    nibabel.save(nibabel.Nifti1Pair(VOLUMES, AFFINE), lab.folder / "betas.hdr")
    with tarfile.open(lab.folder / "betas.tar.gz", "w:gz") as archive:
        for name in ("betas.hdr", "betas.img"):
            archive.add(lab.folder / name, name)
    return beside(lab, lab.folder / "betas.tar.gz", mask=mask(lab))


@writer
def big_endian_analyze(lab):
    header = nibabel.AnalyzeHeader(endianness=">")
    nibabel.save(nibabel.AnalyzeImage(VOLUMES, None, header), lab.folder / "betas.hdr")
    files = [lab.folder / "betas.hdr", lab.folder / "betas.img"]
    return beside(lab, files, mask=lab.npy("mask.npy", INSIDE))


@writer
def afni_bucket(lab):
    return beside(lab, nifti(lab, "stats.nii", VOLUMES[:, :, :, None]), mask=mask(lab))


@writer
def freesurfer_surfaces(lab):
    halves = zip("lr", np.hsplit(RESPONSES, [10]), strict=True)
    return beside(lab, [nifti(lab, f"{s}h.betas.nii", v.T[:, None, None]) for s, v in halves])


@writer
def gifti(lab):
    files = [lab.folder / f"sub-01_hemi-{side}_betas.func.gii" for side in "LR"]
    for file, half in zip(files, np.hsplit(RESPONSES, 2), strict=True):
        nibabel.save(
            nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(row) for row in half]), file
        )
    return beside(lab, files)


@writer
def cifti(lab):
    axes = (
        nibabel.cifti2.ScalarAxis([str(i) for i in range(14)]),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(24), "cortex_left"),
    )
    nibabel.save(nibabel.Cifti2Image(RESPONSES, axes), lab.folder / "betas.dscalar.nii")
    return beside(lab, lab.folder / "betas.dscalar.nii")
