"""0.1 z-scored sessions at import. What it stored must give the pictures that it gave."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.direct import Direct
from benchmarks.sessions import simulated
from tests.stored.test_releases import RELEASES, run_release

MAKE = """
import json, sys
from pathlib import Path
from benchmarks.direct import Direct

folder = Path(sys.argv[1])
direct, made = Direct(folder / "old"), {}
for name, scaled in (("z-scored", True), ("raw", False)):
    options = {"zscore_sessions": scaled}
    dataset = direct.step("import-dataset", options, files=[folder / "train.npz"])
    model = direct.step("fit-ridge", {"size": 32}, dataset=[dataset])
    new = direct.step("import-dataset", options | {"new_trials": True}, files=[folder / "new.npz"])
    pictures = direct.step("reconstruct", dataset=[new], model=[model])
    made[name] = [str(part.path) for part in (dataset, model, new, pictures)]
(folder / "made.json").write_text(json.dumps(made))
"""


def pictures(folder):
    return np.load(Path(folder, "reconstructions.npy")).astype(int)


def test_stored_datasets_and_models_give_the_same_pictures(tmp_path):
    train, others = simulated(0, voxels=60, train=100)
    offsets = np.random.default_rng(0).normal(size=(3, 60))
    for name, shown, session in (
        ("train", train, np.arange(100) // 50),
        ("new", others[:20], 1 + np.arange(20) // 10),
    ):
        arrays = vars(shown.shifted(offsets[session])) | {"session": session}
        arrays |= {"split": ["train"] * 100} if name == "train" else {}
        np.savez(tmp_path / f"{name}.npz", **arrays)
    run_release(RELEASES["0.1.0"], tmp_path, "-c", MAKE, tmp_path)

    direct = Direct(tmp_path / "today")
    dataset = direct.step("import-dataset", files=[tmp_path / "train.npz"])
    model = direct.step("fit-ridge", {"size": 32}, dataset=[dataset])
    new = direct.step("import-dataset", {"new_trials": True}, files=[tmp_path / "new.npz"])

    def stored(like, path):
        direct.made[path] = replace(like, id=path, key=path, path=Path(path))
        return direct.made[path]

    def reconstructed(dataset, model):
        return pictures(direct.step("reconstruct", dataset=[dataset], model=[model]).path)

    made = json.loads((tmp_path / "made.json").read_text())
    for _, old_model, old_new, expected in made.values():
        for trials in (stored(new, old_new), new):
            again = reconstructed(trials, stored(model, old_model))
            assert np.abs(again - pictures(expected)).max() <= 1
    old_dataset, _, old_new, expected = made["z-scored"]
    retrained = direct.step("fit-ridge", {"size": 32}, dataset=[stored(dataset, old_dataset)])
    assert np.abs(reconstructed(stored(new, old_new), retrained) - pictures(expected)).mean() < 1
