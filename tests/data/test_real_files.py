import csv
import io
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import zscore

from tests.data.conftest import encoded, write_zip
from tests.stored.manual import blocks_of
from voxelsight import InputError
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.io.archives import Scratch
from voxelsight_data.io.arrays import open_container
from voxelsight_data.io.readers.imaging import read_maps
from voxelsight_data.io.sources import Source
from voxelsight_data.thumbnails import make_thumbnails


def distinct_images(lab, names):
    pictures = np.random.default_rng(0).integers(0, 256, (len(names), 4, 4)).astype(np.uint8)
    return write_zip(
        lab.folder / "i.zip",
        {name: encoded(p, "PNG") for name, p in zip(names, pictures, strict=True)},
    )


def test_miyawakis_figures_are_upright_and_repeat(lab, real_data):
    dataset = lab.load(real_data / "miyawaki/V1_mean_figure.mat")
    assert [lab.summary[key] for key in ("trials", "voxels", "stimuli", "repeats")] == [
        80,
        797,
        10,
        [8, 8],
    ]
    # The letter n is the one figure that is closed at the top and open at the bottom.
    figures = dataset.images[..., 0] > 0
    arches = [
        f
        for f in figures
        if f[f.any(1)][0, 4:6].all()
        and not f[f.any(1)][-1, 4:6].any()
        and f[f.any(1)][-1].sum() > 1
    ]
    assert arches


def test_horikawas_ids_pair_all_1250_names(lab, real_data):
    files = sorted((real_data / "formats/god_ids").glob("imageID_*.csv"))
    ids, names = zip(
        *(row for file in files for row in csv.reader(file.read_text().splitlines())), strict=True
    )
    data = lab.npz(
        "d.npz",
        responses=np.random.default_rng(0).normal(size=(1250, 3)),
        stimulus=np.array(ids, float),
    )
    trials = lab.load(data, distinct_images(lab, names)).trials
    assert [f"{trials.names[s]}.JPEG" for s in trials.stimulus] == list(names)


def test_horikawas_event_files(lab, real_data):
    files = sorted((real_data / "formats/bids_god").glob("*_events.tsv"))
    names = {
        f"{name}.JPEG"
        for file in files
        for name in pd.read_csv(file, sep="\t").stimulus_name.dropna()
    }
    lab.load(
        lab.npy("d.npy", np.random.default_rng(0).normal(size=(110, 3))),
        distinct_images(lab, sorted(names)),
        files,
    )
    assert (
        lab.summary["trials"],
        lab.summary["sessions"],
        lab.summary["dropped"]["catch_trials"],
    ) == (100, 2, 10)


def test_other_programs_files_open(tmp_path, real_data):
    def source(path):
        return Source(Path(path).name, real_data / "formats" / path)

    with Scratch(tmp_path) as scratch:
        assert open_container(source("matlab73/v73.mat"), scratch)["x"].shape == (1, 6)
        assert open_container(source("bdpy/array_jl_dense_v1.mat"), scratch)["a"].shape == (3, 4)
        assert read_maps(
            source("bdpy/epi0001.hdr"), [source("bdpy/epi0001.img")], scratch
        ).values.whole().shape == (64, 64, 50, 1)
        assert read_maps(source("surface/task.func.gii"), [], scratch).values.shape[0] == 642
        assert read_maps(source("surface/row_major.dconn.nii"), [], scratch).values.shape == (
            10,
            10,
        )
        assert (
            "pericalcarine"
            in read_maps(source("surface/rh.aparc.annot.gii"), [], scratch).labels.values()
        )


@pytest.mark.filterwarnings("ignore")
def test_raw_runs_are_refused_and_the_first_manuals_recipe_makes_them_importable(
    lab, real_data, monkeypatch
):
    labels = pd.read_csv(
        real_data / "haxby/attributes_literal.txt", sep=" ", names=["label", "run"]
    )
    bold = nibabel.load(real_data / "haxby/bold.nii.gz")
    for run, volumes in labels.groupby("run"):
        nibabel.save(
            bold.slicer[..., volumes.index[0] : volumes.index[-1] + 1],
            lab.folder / f"run-{run + 1:02}_bold.nii.gz",
        )
        blocks = (
            volumes.reset_index().reset_index().query("label != 'rest'").groupby("label").level_0
        )
        events = pd.DataFrame(
            {"onset": blocks.min() * 2.5, "duration": blocks.size() * 2.5}
        ).rename_axis("category")
        events.sort_values("onset").reset_index().to_csv(
            lab.folder / f"run-{run + 1:02}_events.tsv", sep="\t", index=False
        )
    (lab.folder / "mask.nii.gz").write_bytes((real_data / "haxby/mask.nii.gz").read_bytes())
    with pytest.raises(InputError, match=r"1,452 volumes.*\n.*voxelsight betas"):
        lab.load(real_data / "haxby/bold.nii.gz", trials=sorted(lab.folder.glob("*_events.tsv")))

    (recipe,) = blocks_of("docs/your-data.md", "python")
    monkeypatch.chdir(lab.folder)
    exec(recipe, {})
    dataset = lab.load(
        lab.folder / "betas.nii.gz",
        trials=lab.folder / "trials.csv",
        mask=lab.folder / "mask.nii.gz",
    )
    assert [lab.summary[key] for key in ("trials", "voxels", "runs", "categories")] == [
        96,
        530,
        12,
        8,
    ]
    patterns = (
        pd.DataFrame(dataset.responses).groupby(np.array(dataset.trials.run)).transform(zscore)
    )
    halves = [
        patterns[part].groupby(np.array(dataset.trials.category)[part]).mean()
        for part in (slice(48), slice(48, None))
    ]
    assert (np.corrcoef(*halves)[:8, 8:].argmax(1) == np.arange(8)).sum() >= 4


def test_copies_are_found_and_unrelated_skies_are_not(real_data):
    def photographs(path):
        with zipfile.ZipFile(real_data / path) as archive:
            return np.stack(
                [
                    Image.open(archive.open(name)).convert("RGB")
                    for name in sorted(archive.namelist())
                ]
            )

    stimuli = photographs("v4/images_201025.zip")
    assert find_duplicates(
        make_thumbnails(photographs("photos/images_190929.zip")), make_thumbnails(stimuli)
    ) == [(1127, 1075)]
    worn = [
        Image.open(io.BytesIO(encoded(Image.fromarray(i).resize((64, 64)), "JPEG", quality=40)))
        for i in stimuli[:200]
    ]
    assert find_duplicates(make_thumbnails(np.stack(worn)), make_thumbnails(stimuli[:200])) == [
        (i, i) for i in range(200)
    ]
