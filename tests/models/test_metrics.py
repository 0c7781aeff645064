from dataclasses import replace

import lpips
import numpy as np
import pytest
import timm
import torch
from scipy import stats
from skimage.color import rgb2gray
from skimage.metrics import mean_squared_error, structural_similarity
from sklearn.metrics import mutual_info_score
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

from benchmarks.seeded import add_seeded
from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight.schemas.steps import Monitor
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_models.evaluation.metrics import clip, judge, pixels
from voxelsight_models.evaluation.scoring import Pairing, PictureSet, score
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.training.compute import Compute

RNG = np.random.default_rng(0)
TRUE = draw_stimuli(3, 128, RNG)[0]
MADE = (0.6 * TRUE + RNG.integers(0, 100, TRUE.shape)).astype(np.uint8)
CPU = Compute(torch.device("cpu"))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def asked_for(name):
    return resolve(f"{METRICS[name]}:FAMILY")


def scored(family):
    made = PictureSet(MADE, {"own": Pairing(np.arange(3), np.arange(3))})
    return score([made], TRUE, [family], CPU, Monitor())["own"]


def their_ssim(a, b):
    return structural_similarity(
        rgb2gray(a),
        rgb2gray(b),
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        data_range=1,
    )


def levels(image):
    return np.rint(rgb2gray(image) * 255).astype(int).ravel()


def their_histogram_similarity(a, b):
    first, second = (np.bincount(levels(image), minlength=256) for image in (a, b))
    return np.mean(
        [1 - abs(s - m) / max(s, m) for s, m in zip(first, second, strict=True) if s or m]
    )


def at_425(image):
    return resize(CPU.pictures(image[None]), 425)[0].permute(1, 2, 0).double().numpy()


REFERENCES = {
    "mse": lambda a, b: mean_squared_error(a / 255, b / 255),
    "pixel_correlation": lambda a, b: stats.pearsonr(a.ravel() / 255, b.ravel() / 255)[0],
    "ssim": their_ssim,
    "histogram_similarity": their_histogram_similarity,
    "mutual_information": lambda a, b: mutual_info_score(levels(a) // 8, levels(b) // 8),
    "pixcorr_425": lambda a, b: stats.pearsonr(at_425(a).ravel(), at_425(b).ravel())[0],
    "ssim_425": lambda a, b: their_ssim(at_425(a), at_425(b)),
}


def test_pairings_that_share_pictures_get_their_own_values_across_batches():
    pairings = {
        "own": Pairing(np.arange(3), np.arange(3)),
        "last only": Pairing(np.array([2, 2]), np.array([0, 1])),
    }
    family = replace(pixels.family(128, 128), batch=2)
    found = score([PictureSet(MADE, pairings)], TRUE, [family], CPU, Monitor())
    for name, pairs in pairings.items():
        expected = list(map(their_ssim, MADE[pairs.pictures], TRUE[pairs.stimuli]))
        np.testing.assert_allclose(found[name]["ssim"], expected, atol=2e-4)
        two_way = found[name]["ssim_two_way"][range(len(expected)), pairs.stimuli]
        np.testing.assert_allclose(two_way, expected, atol=2e-4)


def test_pixel_metrics_equal_their_references():
    found = scored(pixels.family(128, 128))
    for name, reference in REFERENCES.items():
        np.testing.assert_allclose(
            found[name], list(map(reference, MADE, TRUE)), atol=2e-4, err_msg=name
        )
    np.testing.assert_allclose(
        found["ssim_two_way"], [[their_ssim(a, b) for b in TRUE] for a in MADE], atol=1e-5
    )


def test_lpips_equals_the_package(monkeypatch):
    add_seeded("alexnet")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # for the package's own old file
    package = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    for ours, theirs in zip(
        weights.load("alexnet").features.parameters(), package.net.parameters(), strict=True
    ):
        theirs.data = ours.data
    expected = package(2 * CPU.pictures(MADE) - 1, 2 * CPU.pictures(TRUE) - 1).detach().flatten()
    np.testing.assert_allclose(scored(asked_for("lpips"))["lpips"], expected, rtol=1e-3)


def correlations(first, second):
    return np.corrcoef(first.flatten(1), second.flatten(1))[:3, 3:]


@pytest.mark.parametrize(
    ("name", "metric", "layer", "side"),
    [
        ("alexnet", "alexnet2", "features.4", 256),
        ("alexnet", "alexnet5", "features.11", 256),
        ("inception", "inception", "avgpool", 342),
        ("efficientnet", "efficientnet", "avgpool", 255),
        ("swav", "swav", "avgpool", 224),
    ],
)
def test_network_metrics_read_mindeyes_layers(name, metric, layer, side):
    add_seeded(name)
    network = create_feature_extractor(weights.load(name), [layer]).eval()
    expected = correlations(
        *(
            network(normalize(CPU.pictures(images, side), *IMAGENET))[layer]
            for images in (MADE, TRUE)
        )
    )
    found = scored(asked_for(name))[metric]
    np.testing.assert_allclose(
        found, expected if found.ndim == 2 else 1 - expected.diagonal(), atol=1e-3
    )


def test_clip_uses_timms_preprocessing_and_its_embedding(monkeypatch):
    network = timm.create_model(clip.MODEL, depth=1).eval()  # the whole one takes a gigabyte
    monkeypatch.setattr(weights, "load", lambda _: network)
    config = network.pretrained_cfg
    assert config["hf_hub_id"] == weights.sources()["clip"].address
    embeddings = [
        network(normalize(CPU.pictures(images, 224), config["mean"], config["std"])).detach()
        for images in (MADE, TRUE)
    ]
    assert embeddings[0].shape == (3, 768)
    np.testing.assert_allclose(
        scored(asked_for("clip"))["clip"], correlations(*embeddings), atol=1e-4
    )


def test_the_judge_is_timms_sixth_block_at_112_pixels():
    network = timm.create_model(
        "vit_small_patch14_dinov2.lvd142m",
        pretrained=True,
        img_size=112,
        pretrained_cfg_overlay={"file": str(weights.path("dinov2"))},
    ).eval()
    tokens = [
        network.get_intermediate_layers(normalize(CPU.pictures(i, 112), *IMAGENET), [5], norm=True)[
            0
        ].detach()
        for i in (MADE, TRUE)
    ]
    np.testing.assert_allclose(
        scored(judge.FAMILY)["judged_two_way"], correlations(*tokens), atol=1e-4
    )


@torch.no_grad()
def test_the_judge_looks_at_a_picture_once_and_forgets_the_oldest(monkeypatch):
    def counted(network, pictures, blocks):
        looked_at.append(len(pictures))
        return forward(network, pictures, blocks)

    looked_at, forward = [], judge.Judge.forward
    monkeypatch.setattr(judge.Judge, "forward", counted)
    monkeypatch.setattr(judge, "REMEMBERED", 3)
    pictures = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(1))
    embed, headline = judge.load(CPU), judge.load(CPU, (judge.HEADLINE_BLOCK,))
    (early,) = headline(pictures[:1])
    first = embed(pictures[[0, 1, 0, 2]])  # the last block of the first is still missing
    again = embed(pictures[[2, 3, 1]])
    embed(pictures[:1])
    assert looked_at == [1, 3, 1, 1]
    torch.testing.assert_close(first[0][[0]], early, atol=1e-5, rtol=0)
    assert torch.equal(again[1][[0, 2]], first[1][[3, 1]])
    assert not torch.allclose(again[1][1], again[1][0], atol=1e-3)
