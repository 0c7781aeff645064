"""Arrays, masks and pixels that can be laid out in more than one way."""

import struct
import zlib

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.data import formats
from tests.data.planted import (
    AFFINE,
    BRAIN,
    FRONT,
    IMAGES,
    NAMES,
    RESPONSES,
    RUNS,
    SHAPE,
    SPLIT,
    TRIALS,
    VOXELS,
    assert_right,
    volumes,
)
from voxelsight import InputError

V1 = FRONT[BRAIN]
CELLS = np.array(NAMES, object)
IN_MATLAB_ORDER = volumes(RESPONSES).T[:, BRAIN.T]


def assert_has_v1(dataset):
    found = dataset.responses[:, dataset.voxels.rois["V1"]]
    assert sorted(found[0]) == sorted(RESPONSES[0, V1])


@pytest.mark.parametrize("save", [formats.mat, formats.mat73])
def test_the_fields_of_a_struct(study, save):
    fields = {"betas": RESPONSES.T, "imageName": CELLS, "isTest": SPLIT == "test", "runs": RUNS}
    fields |= {"rois": {"V1": V1}, "snr": np.ones(VOXELS)}
    dataset = study.load(save(study, "s.mat", data=fields), study.photos())
    assert_right(dataset, split=True)
    assert_has_v1(dataset)
    assert study.summary["runs"] == 3
    assert [line.split()[-3] for line in study.summary["unused"]] == ["data/snr"]


def test_a_struct_for_each_trial(study):
    trials = np.array(
        list(zip(RESPONSES, NAMES, SPLIT, strict=True)),
        [(n, object) for n in ("betas", "file", "set")],
    )
    assert_right(study.load(formats.mat(study, "s.mat", trial=trials), study.photos()), split=True)


def test_a_group_takes_nothing_from_another_subjects(study):
    arrays = {"S1/betas": -RESPONSES, "S1/stimulus": CELLS[::-1], "S1/roi_V2": V1}
    arrays |= {"S2/betas": RESPONSES, "S2/info/stimulus": CELLS, "S2/roi": np.where(V1, 1, 2)}
    file = formats.hdf5(study, "s.h5", **arrays, roi_names=["V1", "FFA"])
    with pytest.raises(InputError, match="responses_array"):
        study.load(file, study.photos())
    dataset = study.load(file, study.photos(), subject="S2")
    assert_right(dataset)
    assert_has_v1(dataset)
    assert list(dataset.voxels.rois) == ["V1", "FFA"]


@pytest.mark.parametrize("names", ["train/{} test/{}", "{}_train {}_test", "{} {}Test"])
def test_arrays_for_training_and_for_testing(study, names):
    arrays = {
        name.format(kind): values[side == SPLIT]
        for name, side in zip(names.split(), ("train", "test"), strict=True)
        for kind, values in (("betas", RESPONSES), ("images", IMAGES))
    }
    assert_right(study.load(formats.hdf5(study, "s.h5", **arrays)), split=True)


def test_a_split_as_lists_of_trials(study):
    lists = {"trainIdx": np.arange(1.0, 41), "testIdx": np.arange(41.0, 49)}
    file = formats.mat(study, "s.mat", betas=RESPONSES, stim=np.moveaxis(IMAGES, 0, 2), **lists)
    assert_right(study.load(file), split=True)


def test_stim_may_hold_names_or_numbers_of_names(study):
    assert_right(
        study.load(formats.mat(study, "a.mat", betas=RESPONSES, stim=CELLS), study.photos())
    )
    numbered = {"stim": np.arange(TRIALS, 0, -1), "filenames": CELLS[::-1]}
    assert_right(
        study.load(formats.mat(study, "b.mat", betas=RESPONSES, **numbered), study.photos())
    )
    with pytest.raises(InputError, match="names stimuli, but no images"):
        study.load(study.folder / "a.mat")


def test_a_table_outranks_codes_beside_the_responses(study):
    assert_right(
        study.usual(formats.mat(study, "s.mat", betas=RESPONSES, stim=RUNS, run=[1, 2, 3]))
    )


def test_a_table_of_trials_as_arrays(study):
    assert_right(
        study.usual(trials=formats.mat(study, "t.mat", image=CELLS, phase=SPLIT)), split=True
    )


def test_volumes_with_the_trials_first(study):
    assert_right(study.usual(study.matrix(responses=np.moveaxis(volumes(RESPONSES), 3, 0))))


def test_matlabs_masked_columns_need_their_order_only_for_regions(study):
    file = formats.mat(study, "b.mat", betas=IN_MATLAB_ORDER)
    places = {"mask": study.nifti("mask.nii", BRAIN), "rois": {"V1": study.nifti("v1.nii", FRONT)}}
    study.usual(file, mask=places["mask"])
    with pytest.raises(InputError, match="`voxel_order=matlab` or `voxel_order=numpy`"):
        study.usual(file, **places)
    dataset = study.usual(file, **places, voxel_order="matlab")
    assert_has_v1(dataset)
    new = study.load(file, mask=places["mask"], space=dataset.voxels.space, new_trials=True)
    assert (new.voxels.space, new.voxels.ids) == (dataset.voxels.space, dataset.voxels.ids)


@pytest.mark.parametrize("order", "CF")
def test_smooth_responses_show_their_order(study, order):
    smooth = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(7, 9, 11, TRIALS)), 1, axes=(0, 1, 2)
    )
    inside = np.random.default_rng(1).random((7, 9, 11)) < 0.7
    columns = smooth.reshape(-1, TRIALS, order=order)[inside.ravel(order)]
    mask = study.nifti("mask.nii", inside)
    dataset = study.usual(formats.mat(study, "b.mat", betas=columns), mask=mask, rois={"V1": mask})
    np.testing.assert_allclose(
        dataset.responses.T, smooth.reshape(-1, TRIALS)[dataset.voxels.ids], atol=1e-6
    )


@pytest.mark.parametrize("order", "CF")
def test_a_whole_flattened_volume_with_a_mask(study, order):
    flat = volumes(RESPONSES).reshape(-1, 1, 1, TRIALS, order=order)
    places = {"mask": study.nifti("mask.nii", BRAIN), "rois": {"V1": study.nifti("v1.nii", FRONT)}}
    dataset = study.usual(formats.mat73(study, "TYPED.mat", modelmd=flat), **places)
    np.testing.assert_array_equal(dataset.responses[:, np.argsort(dataset.voxels.ids)], RESPONSES)
    assert_has_v1(dataset)


def regridded(values, how):
    if how == "finer":  # with a margin, too
        finer = np.pad(np.kron(values, np.ones((3, 3, 3))), 2)
        return finer, AFFINE @ nibabel.affines.from_matvec(np.eye(3) / 3, [-1, -1, -1])
    turned = nibabel.Nifti1Image(values, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    return turned.get_fdata(), turned.affine


@pytest.mark.parametrize("ending", ["nii.gz", "mgz", "mgh"])
@pytest.mark.parametrize("how", ["finer", "turned"])
def test_a_mask_and_an_atlas_on_another_grid(study, how, ending):
    atlas, affine = regridded(np.where(FRONT, 17.0, 4.0) * BRAIN, how)
    file = study.path(f"atlas.{ending}")
    nibabel.save(nibabel.Nifti1Image(atlas.astype(np.float32), affine), file)
    everywhere = volumes(RESPONSES) + ~BRAIN[..., None] * np.arange(TRIALS)
    dataset = study.usual(study.nifti("b.nii", everywhere), mask=file, rois={"V1:17": file})
    assert_right(dataset)
    assert_has_v1(dataset)
    assert "nearest neighbour" in study.summary["notes"][0]


def test_an_atlas_of_another_space_is_not_resampled(study):
    atlas = study.nifti("space-MNI_atlas.nii", *regridded(BRAIN * 1.0, "finer"))
    with pytest.raises(InputError, match="different spaces"):
        study.usual(study.nifti("space-T1w_betas.nii", volumes(RESPONSES)), mask=atlas)


@pytest.mark.parametrize("name", ["V1:2", "areas"])
def test_an_interpolated_atlas_is_refused_and_probabilities_are_not(study, name):
    codes = np.broadcast_to(np.where(np.arange(6) < 3, 2.0, 5.0)[:, None], SHAPE)
    blurred = ndimage.shift(codes, (0, 0.4, 0), order=1, mode="nearest")
    betas = study.nifti("b.nii", volumes(RESPONSES))
    with pytest.raises(InputError, match=r"a.nii is an atlas.*\n.*nearest"):
        study.usual(betas, rois={name: study.nifti("a.nii", blurred)})
    assert_has_v1(study.usual(betas, rois={"V1": study.nifti("p.nii", FRONT * blurred / 7)}))


def test_freesurfers_annotations_and_labels(study):
    files = [
        study.matrix(f"{s}h.npy", v) for s, v in zip("lr", np.hsplit(RESPONSES, [15]), strict=True)
    ]
    colours = np.array([[1, 1, 1, 0], [9, 0, 0, 0], [0, 9, 0, 0]])
    codes = np.resize([0, 1, 2, -1], VOXELS - 15)
    nibabel.freesurfer.write_annot(
        study.path("rh.a.annot"), codes, colours, ["unknown", "V1", "V2"]
    )
    label = study.text("lh.FFA.label", "#!ascii label\n2\n3 0 0 0 0\n5 0 0 0 0\n")
    rois = study.usual(files, rois={"a": study.folder / "rh.a.annot", "FFA": label}).voxels.rois
    assert rois == {"V1": [*range(16, VOXELS, 4)], "V2": [*range(17, VOXELS, 4)], "FFA": [3, 5]}


def test_regions_of_one_name_in_folders(study):
    study.nifti("rois/V1/mask.nii", FRONT)
    study.nifti("rois/V2/mask.nii", BRAIN & ~FRONT)
    assert_has_v1(
        study.usual(study.nifti("b.nii", volumes(RESPONSES)), rois={"all": study.folder / "rois"})
    )


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("margin", [2, 16], ids=["oblong", "as wide as there are images"])
@pytest.mark.parametrize("ending", ["mat", "npy"])
def test_a_stack_of_oblong_images(study, ending, margin, axis):
    stack = np.moveaxis(np.pad(IMAGES, ((0, 0), (0, 0), (margin, margin)), "edge"), 0, axis)
    file = formats.mat(study, "i.mat", x=stack) if ending == "mat" else study.matrix("i.npy", stack)
    assert_right(study.usual(images=file, trials=None))


def test_a_stack_that_nothing_explains(study):
    file = formats.mat(study, "i.mat", x=np.random.default_rng(0).random((TRIALS, 9, TRIALS)))
    with pytest.raises(InputError, match="`image_axis=first` or `image_axis=last`"):
        study.usual(images=file, trials=None)
    assert study.usual(images=file, trials=None, image_axis="last").images.shape[:2] == (TRIALS, 9)


def deep_colour_png(values):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    lines = b"".join(b"\0" + line.repeat(3).astype(">u2").tobytes() for line in values)
    header = struct.pack(">IIBBBBB", *values.shape, 16, 2, 0, 0, 0)
    parts = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("kind", ["tif", "png", "colour", "array"])
def test_images_that_use_some_of_their_sixteen_bits(study, kind, bits):
    deep = np.rint(IMAGES * ((2**bits - 1) / 255)).astype(np.uint16)
    for row, image in enumerate(deep):
        if kind == "colour":
            study.path(f"deep/{row}.png").write_bytes(deep_colour_png(image))
        elif kind != "array":
            Image.fromarray(image).save(study.path(f"deep/{row}.{kind}"))
    images = study.matrix("deep.npy", deep) if kind == "array" else study.folder / "deep"
    assert_right(study.usual(images=images, trials=None))


def test_dark_images_stay_dark_if_their_depth_is_given(study):
    images = study.photos(images=IMAGES.astype(np.uint16) * 4)
    assert study.usual(images=images, bit_depth=12).images.max() == round(IMAGES.max() / 4.015)


@pytest.mark.parametrize(
    "titles",
    [
        [f"voxel_{i}" for i in range(VOXELS)],
        [f"V{i + 1}" for i in range(VOXELS)],
        [str(i) for i in range(VOXELS)],
        [f"{'V1' if inside else 'PPA'}_{i:03}" for i, inside in enumerate(V1)],
    ],
    ids=lambda titles: titles[1],
)
def test_labels_and_behaviour_are_not_voxels(study, titles):
    numbers = np.arange(TRIALS)
    before = {"": numbers, "subject": ["s1"] * TRIALS, "image": NAMES, "valence": numbers / 7}
    after = {"RT (ms)": numbers * 9.5, "motion1": numbers / 3, "motion2": numbers / 4}
    file = study.csv("b.csv", **before, **dict(zip(titles, RESPONSES.T, strict=True)), **after)
    dataset = study.load(file, study.photos())
    assert_right(dataset)
    assert study.summary["unused"] == [
        "6 columns of b.csv: column 1, subject, valence, RT (ms), motion1, motion2"
    ]
    if "_0" in titles[1]:
        assert_has_v1(dataset)


def test_parcels_with_names_of_their_own_are_voxels(study):
    titles = [f"{a}{b}gyrus" for a in "abcdefgh" for b in "abcdefgh"][:VOXELS]
    parcels = dict(zip(titles, RESPONSES.T, strict=True))
    assert_right(study.usual(study.csv("b.csv", trial=range(TRIALS), rt=RUNS / 3, **parcels)))


def test_a_bare_matrix_with_its_runs_before_it_and_its_sums_below(study):
    rows = np.column_stack([np.arange(TRIALS), RUNS, RESPONSES])
    np.savetxt(study.path("b.txt"), np.vstack([rows, rows.sum(0)]))
    assert_right(study.usual(study.folder / "b.txt"))


def test_a_column_for_each_image(study):
    file = study.csv("b.csv", x=range(VOXELS), **dict(zip(NAMES, RESPONSES, strict=True)))
    assert_right(study.load(file, study.photos()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_table_in_any_usual_encoding(study, encoding):
    names = [f"bébé à {name}" for name in NAMES]
    trials = study.csv(delimiter="\t", encoding=encoding, Image=names)
    assert_right(study.usual(images=study.photos(names), trials=trials))


def test_labels_at_the_edges_of_an_array(study):
    assert_right(
        study.usual(study.matrix(responses=np.column_stack([RUNS, RESPONSES, SPLIT == "test"])))
    )
    assert study.summary["dropped_voxels"] == {"label_columns": [0, VOXELS + 1]}


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_responses_with_thousands_set_apart_under_a_row_of_units(study, marks):
    values = (1000 * RESPONSES[:, :4].astype(float)).round(2)
    spelling = str.maketrans(",.", marks)
    columns = {
        f"v{i}": ["(a.u.)", *(f"{v:,.2f}".translate(spelling) for v in own)]
        for i, own in enumerate(values.T)
    }
    np.testing.assert_allclose(study.usual(study.csv("b.csv", **columns)).responses, values, 1e-6)


def test_commas_that_could_be_either(study):
    counts = {f"v{i}": [f"{90 * row + i:,}" for row in range(TRIALS)] for i in range(4)}
    with pytest.raises(InputError, match="thousands or decimals"):
        study.usual(study.csv("b.csv", **counts))


def test_numbered_voxels_that_were_sorted_as_text(study):
    columns = {f"voxel_{i}": values for i, values in enumerate(RESPONSES.T)}
    assert_right(
        study.usual(study.csv("b.csv", phase=SPLIT, **dict(sorted(columns.items())))), split=True
    )


@pytest.mark.parametrize("save", [formats.mat, formats.mat73])
def test_a_cell_of_images_and_a_region_as_a_list_of_columns(study, save):
    cells = np.empty(TRIALS, object)
    cells[:] = list(IMAGES)
    file = save(study, "s.mat", betas=RESPONSES, images=cells, roi={"V1": np.flatnonzero(V1) + 1})
    dataset = study.load(file)
    assert_right(dataset)
    assert_has_v1(dataset)


def test_one_name_stands_for_its_training_and_its_test_array(study):
    arrays = {
        "X_train": RESPONSES[:40],
        "X_test": RESPONSES[40:],
        "y_train": IMAGES[:40],
        "y_test": IMAGES[40:],
    }
    dataset = study.load(study.npz("d.npz", **arrays), responses_array="X", images_array="y")
    assert_right(dataset, split=True)
