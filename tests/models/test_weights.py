import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from voxelsight import InputError
from voxelsight_models.pretrained import weights

STATE = {"weight": torch.ones(1, 1), "bias": torch.zeros(1)}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Adds a source called `line`, whose published file is the one given."""
    monkeypatch.setenv("VOXELSIGHT_WEIGHTS", str(tmp_path / "kept"))
    monkeypatch.setenv("VOXELSIGHT_OFFLINE", "0")

    def add(file, **fields):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        source = weights.Publication(
            file.as_uri(), lambda: torch.nn.Linear(1, 1), sha256=digest[:8]
        )
        monkeypatch.setitem(weights.sources(), "line", replace(source, **fields))

    return add


def test_a_file_that_is_not_the_published_one_is_neither_pulled_nor_added(publish, tmp_path):
    file = tmp_path / "line.pth"
    torch.save(STATE, file)
    publish(file)
    shutil.copy(file, tmp_path / "true.pth")
    torch.save(STATE | {"bias": torch.ones(1)}, file)
    with pytest.raises(weights.MissingWeights, match=r"SHA-256 starts \w+, and the maker's \w+"):
        weights.pull("line")
    with pytest.raises(InputError, match="does not hold the line weights: its SHA-256"):
        weights.add("line", file)
    assert not weights.path("line").exists()
    shutil.copy(tmp_path / "true.pth", file)
    assert weights.load("line").bias.item() == 0


def test_the_hub_is_asked_for_the_pinned_revision_and_again_if_its_cache_is_damaged(
    publish, tmp_path, monkeypatch
):
    def download(repository, name, revision, force_download=False):
        asked.append(revision)
        return tmp_path / ("true.safetensors" if force_download else "damaged.safetensors")

    asked = []
    save_file(STATE, tmp_path / "true.safetensors")
    save_file(STATE | {"bias": torch.ones(1)}, tmp_path / "damaged.safetensors")
    publish(tmp_path / "true.safetensors", address="maker/line", revision="abc123")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert weights.load("line").bias.item() == 0
    assert asked == ["abc123", "abc123"]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("efficientnet", "efficientnet_b1"),
        ("inception", "inception_v3"),
        ("alexnet", "alexnet"),
        ("vgg19", "vgg19"),
    ],
)
def test_torchvisions_weights_are_its_defaults_with_the_hash_that_it_checks(name, model):
    url, source = torchvision.models.get_model_weights(model).DEFAULT.url, weights.sources()[name]
    assert source.address == url
    assert source.sha256 == torch.hub.HASH_REGEX.search(Path(url).name)[1]


def test_a_cached_efficientnet_v1_is_not_taken_for_v2(tmp_path, monkeypatch):
    monkeypatch.setenv("VOXELSIGHT_WEIGHTS", str(tmp_path))
    cached = tmp_path / "efficientnet.safetensors"  # where release 0.1 kept V1
    save_file(weights.sources()["efficientnet"].build().state_dict(), cached)
    with pytest.raises(weights.MissingWeights, match="efficientnet_b1-c27df63c"):
        weights.load("efficientnet")
    with pytest.raises(InputError, match="and the maker's c27df63c"):
        weights.add("efficientnet", cached)


def test_weights_are_added_strictly_and_without_running_pickles(tmp_path):
    torch.save({"conv1.weight": torch.zeros(1)}, tmp_path / "partial.pth")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pth")
    for file, cause in (("partial.pth", "Missing key"), ("pickled.pth", "Weights only")):
        with pytest.raises(InputError, match=f"does not hold the resnet18 weights.*{cause}"):
            weights.add("resnet18", tmp_path / file)


def test_checkpoints_from_before_the_zip_format_load_if_they_hold_only_tensors(publish, tmp_path):
    file = tmp_path / "line.pth"
    torch.save(torch.nn.Linear(1, 1), file, _use_new_zipfile_serialization=False)
    publish(file)
    with pytest.raises(InputError, match="Linear, and not only tensors"):
        weights.add("line", file)
    state = torch.nn.Linear(1, 1).state_dict(keep_vars=True)
    torch.save(state, file, _use_new_zipfile_serialization=False)
    publish(file)
    assert weights.load("line").weight.item() == state["weight"].item()
