import json

import nibabel
import numpy as np
import pytest
import torch

from tests.conftest import SMALL_SUBJECT, TINY
from tests.models.conftest import opened, pictures, read_report, reconstruct
from voxelsight import VoxelsightError
from voxelsight.schemas.errors import Stopped
from voxelsight.schemas.groups import GROUPS
from voxelsight.schemas.options import CategoryOptions, EncoderOptions
from voxelsight.schemas.steps import Monitor
from voxelsight_data.dataset import Dataset
from voxelsight_models.encoding import ridge
from voxelsight_models.encoding.appearance import Appearance
from voxelsight_models.encoding.noise import Whitening
from voxelsight_models.methods.bvrm import bank
from voxelsight_models.methods.bvrm.categories import fit_categories
from voxelsight_models.training.compute import best_compute


@pytest.fixture
def searched(direct, subject, monkeypatch):
    monkeypatch.setattr(bank, "CHUNK", 64)
    made = reconstruct(
        direct, subject, [], "bvrm", TINY | {"evaluator": "mse", "bank.candidates": 208}
    )
    method = opened(direct.made[made.summary.model])
    return method.prior, method.encoder, method.scaling


class Scattered:
    """A prior whose pictures differ widely, so that no two candidates tie."""

    resolution, free = 32, 48

    def sample(self, rows, generator):
        return torch.rand(len(rows), 48, generator=generator).half()

    def render(self, codes):
        return torch.nn.functional.interpolate(codes.float().view(-1, 3, 4, 4), 32)


def test_the_bank_gives_the_best_ten_of_the_papers_loop(searched, subject, tmp_path):
    (_, encoder, scaling), prior, compute = searched, Scattered(), best_compute()
    responses = scaling.apply(Dataset.open(subject.path), range(80, 84))
    bank.build_bank(prior, encoder, 256, tmp_path, Monitor(), seed=3)
    scores, codes = bank.rank(
        *encoder.noise.measure(responses, torch.ones(4)),
        bank.read_bank(tmp_path, compute.device),
        10,
    )
    assert len(list(tmp_path.iterdir())) == 4
    for trial, response in enumerate(responses.to(compute.device)):
        candidates = torch.cat(list(bank.chunk_codes(prior, 256, seed=3))).to(compute.device)
        predicted = torch.cat(
            [encoder(encoder.appearance(prior.render(batch))) for batch in candidates.split(64)]
        )
        best = (predicted - response[encoder.noise.voxels]).square().mean(1).topk(10, largest=False)
        assert torch.equal(codes[trial], candidates[best.indices])
        torch.testing.assert_close(scores[trial], best.values, atol=1e-3, rtol=1e-3)


def test_a_stopped_bank_resumes_to_the_same_files(searched, tmp_path):
    prior, encoder, _ = searched
    whole, resumed, saved = tmp_path / "whole", tmp_path / "resumed", []
    for folder in (whole, resumed):
        folder.mkdir()

    def build(folder, **monitor):
        bank.build_bank(prior, encoder, 208, folder, Monitor(**monitor), 0)

    build(whole)
    with pytest.raises(Stopped):
        build(resumed, stopping=lambda: len(saved) == 2, on_save=saved.append)
    build(resumed, on_save=saved.append)
    assert len(saved) == 4
    assert all(file.read_bytes() == (resumed / file.name).read_bytes() for file in whole.iterdir())


def test_of_very_many_stimuli_only_enough_are_held_out_and_columns_are_capped(
    direct, subject, monkeypatch
):
    options = {"backbone": "resnet18", "input_size": 32}
    every = direct.step("fit-encoder", options, dataset=[subject]).summary
    monkeypatch.setattr(ridge, "ENOUGH_HELD_OUT", 40)
    monkeypatch.setattr(ridge, "MAX_COLUMNS", 60)
    some = direct.step("fit-encoder", options, seed=1, dataset=[subject]).summary
    assert 0 < abs(some.median_r - every.median_r) < 0.1


def test_whitening_removes_shared_noise():
    torch.manual_seed(0)
    residuals = torch.randn(4000, 2) @ torch.randn(2, 60) + torch.randn(4000, 60)
    whiten = Whitening.fit(residuals[:2000])
    white = whiten(residuals[2000:] / whiten.spread)
    assert torch.linalg.eigvalsh(residuals.T.corrcoef()).max() > 15
    assert torch.linalg.eigvalsh(white.T.corrcoef()).max() < 3


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 0.999},
        {"shuffle": True},
        {"shuffle": True, "evaluator": "mse", "select_on": "training"},
    ],
)
def test_an_encoder_that_explains_too_little_stops(direct, subject, shapes, options):
    with pytest.raises(VoxelsightError, match="explains too little"):
        reconstruct(direct, subject, [shapes], "bvrm", TINY | options)


def test_etecrm_learns_the_early_areas(direct):
    subject = direct.step("simulate", SMALL_SUBJECT | {"train_stimuli": 300})
    options = {"model": "etecrm", "evaluator": "mse", "input_size": 32, "steps": 60, "batch": 32}
    summary = direct.step("fit-encoder", options, dataset=[subject]).summary
    assert list(summary.regions) == ["V1", "V2", "V3"]
    assert summary.median_r > 0.3


def test_appearance_is_found_from_the_stimuli():
    colour = torch.rand(50, 3, 64, 64)
    shown = Appearance(True, 0.95, (0.53,) * 3)(colour)
    found, plain = (
        Appearance.find((p.permute(0, 2, 3, 1) * 255).byte().numpy(), EncoderOptions())
        for p in (shown, colour)
    )
    assert found.grey
    assert found.aperture == pytest.approx(0.95, abs=0.01)
    assert (found(colour) - shown).abs().mean() < 0.005
    assert torch.equal(plain(colour), colour)


def test_the_report_has_the_best_ten_and_the_category(report):
    found = read_report(report)["methods"]["bvrm"]
    assert all(
        len(t["scores"]) == 10 and t["scores"] == sorted(t["scores"]) for t in found["targets"]
    )
    assert found["candidates"]["best"]["mse"]["mean"] == pytest.approx(
        found["metrics"]["mse"]["mean"]
    )
    assert found["category_accuracy"] == np.mean(
        [t["category"] == t["decoded_category"] for t in found["targets"]]
    )
    assert found["encoder_identification"] > 0.5


def test_a_classifier_can_label_the_stimuli(direct, subject):
    halves = {"living": list(range(398)), "made": list(range(398, 1000, 4))}
    options = {"source": "classifier", "classifier": "resnet18", "classes": halves, "steps": 2}
    labels = json.loads(
        (direct.step("fit-categories", options, dataset=[subject]).path / "labels.json").read_text()
    )
    assert len(labels) == 80
    assert set(labels.values()) == set(halves)


def test_our_map_gives_each_class_to_one_group():
    assert len(GROUPS) == 10
    assert sorted(number for classes in GROUPS.values() for number in classes) == list(range(1000))


def test_refining_brings_the_best_candidate_nearer_to_the_response(direct, subject):
    def distances(steps):
        made = reconstruct(direct, subject, [], "bvrm", TINY | {"refine_steps": steps})
        encoder = opened(direct.made[made.summary.model]).encoder
        compute, dataset, scaling = best_compute(), Dataset.open(subject.path), encoder.scaling
        targets = json.loads((made.path / "targets.json").read_text())
        means = torch.stack([scaling.apply(dataset, t["rows"]).mean(0) for t in targets])
        measured, precision = encoder.noise.measure(means, torch.full((12,), 3.0))
        predicted = encoder(compute.pictures(pictures(made)))
        return (precision * (measured - predicted).square()).mean(1)

    assert (distances(20) < distances(0)).sum() >= 11


def test_categories_are_decoded_from_haxbys_held_out_runs(real_data):
    labels, runs = np.loadtxt(real_data / "haxby/attributes_literal.txt", str).T
    volumes = (
        nibabel.load(real_data / "haxby/bold.nii.gz")
        .get_fdata()[nibabel.load(real_data / "haxby/mask.nii.gz").get_fdata() > 0]
        .T
    )
    for run in set(runs):
        volumes[runs == run] = (volumes[runs == run] - volumes[runs == run].mean(0)) / volumes[
            runs == run
        ].std(0)
    shown = labels != "rest"
    responses, truth = (
        torch.tensor(volumes[shown]).float(),
        torch.tensor(np.unique(labels[shown], return_inverse=True)[1]),
    )
    right = []
    for fold in range(4):
        held = torch.tensor(runs[shown].astype(int) % 4 == fold)
        model, _ = fit_categories(
            responses[~held], truth[~held], [list(range(530))], CategoryOptions(), Monitor(), 0
        )
        right.append(model(responses[held]).argmax(1) == truth[held])
    accuracy = float(torch.cat(right).float().mean())
    print(f"accuracy {accuracy:.3f}")
    assert accuracy > 0.55
