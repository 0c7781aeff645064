"""Random flipped bits and truncations, wherever bytes are kept. None may give a wrong result."""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from benchmarks.crowd import store_of
from benchmarks.endurance import cluster_settings
from benchmarks.servers import Service
from voxelsight import VoxelsightError
from voxelsight.http import downloads
from voxelsight.http.client import route
from voxelsight.schemas.resources import Job
from voxelsight_data.simulation.drawing import draw_stimuli
from voxelsight_store.blobs import verification

GENERATOR = {
    "size": 32,
    "latent": 8,
    "width": 8,
    "batch": 2,
    "semantic": "none",
    "perceptual_weight": 0,
    "steps": 4,
}


def spoil(file: Path, chance: random.Random) -> None:
    """Flip one bit, or cut the file short."""
    size = file.stat().st_size
    with file.open("r+b") as opened:
        place = opened.seek(chance.randrange(size))
        if chance.random() < 0.5:
            byte = opened.read(1)[0] ^ 1 << chance.randrange(8)
            opened.seek(place)
            opened.write(bytes([byte]))
        else:
            opened.truncate()


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _is_named(use: Callable[[], object]) -> bool:
    try:
        use()
    except VoxelsightError as error:
        assert "damaged" in str(error) or "is empty" in str(error), error
        return True
    return False


class Lab:
    """A subject, its ridge model and its pictures, with the right answers known.

    Each `in_...` method spoils one file, has it used, and says what became of that.
    """

    def __init__(self, service: Service, folder: Path, seed: int) -> None:
        self.service, self.client, self.folder = service, service.client, folder
        self.chance, self.objects = random.Random(seed), service.home / "objects/default"
        rng = np.random.default_rng(seed)
        images = draw_stimuli(40, 32, rng)[0]
        responses = images.reshape(40, -1) @ rng.normal(size=(32 * 32 * 3, 60))
        self.subject = folder / "subject.npz"
        split = ["train"] * 34 + ["test"] * 6
        np.savez(self.subject, responses=responses, images=images, split=split)
        self.right = self.analyse()
        self.client.export_model(self.model, folder / "whole.tar")
        self.weights, self.checkpoint = self._train_once()

    def _reconstruct(self, model: Job) -> Job:
        inputs = {"dataset": self.dataset, "model": model}
        return self.client.submit("reconstruct", inputs, {"controls": False}, preset="quick")

    def analyse(self) -> bytes:
        """The same requests each time, from the file to the pictures."""
        self.dataset = self.client.dataset(self.subject)
        inputs = {"dataset": self.dataset}
        self.model = self.client.submit("fit-ridge", inputs, {"size": 32}, preset="quick")
        self.result = self.client.wait(self._reconstruct(self.model))
        return self.client.read(self.result, "reconstructions.npy")

    def _check(self) -> None:
        assert self.analyse() == self.right, "a wrong result"

    def _reconstruct_anew(self) -> None:
        self.client.delete(self.result)
        self._check()

    def _train(self) -> Job:
        images = self.client.submit("draw-images", options={"count": 8, "size": 32})
        return self.client.submit("train-generator", {"images": images}, GENERATOR, preset="quick")

    def _take_weights(self, job: Job) -> bytes:
        weights = self.client.read(self.client.wait(job), "weights.safetensors")
        self.client.delete(job)
        return weights

    def _train_once(self) -> tuple[bytes, tuple[Path, bytes]]:
        """An unbroken training's weights, and one of its checkpoints with its path."""
        while True:
            job = self._train()
            checkpoint = None
            while not (checkpoint or (self.objects / "outputs" / job.id).exists()):
                time.sleep(0.005)
                with suppress(FileNotFoundError):
                    for path in self.objects.glob("checkpoints/*/*[0-9a-f]"):
                        if "#" not in path.name:  # as it has while it is written
                            checkpoint = path, path.read_bytes()
            weights = self._take_weights(job)
            if checkpoint:
                return weights, checkpoint

    def _doctor(self) -> None:
        with store_of(self.service) as store:
            for problem in verification.verify(store).problems:
                raise VoxelsightError(problem)

    def in_an_upload(self) -> str:
        self.client.delete(self.dataset, cascade=True)
        file = self.client.upload(self.subject)
        spoil(self.objects / "files" / file, self.chance)

        def download() -> None:
            downloads.read(self.client.connection, route("files", file, "/content"))

        assert _is_named(self.chance.choice([self._check, download, self._doctor]))
        self._check()
        return "named, and uploaded again"

    def in_an_output(self) -> str:
        job = self.chance.choice([self.dataset, self.model, self.result])
        spoil(self.chance.choice(_files(self.objects / "outputs" / job.id)), self.chance)

        def fetch_on_a_worker() -> None:
            for cache in self.service.home.glob("workers/*/cache"):
                shutil.rmtree(cache)
            self._reconstruct_anew()

        uses = [lambda: self.client.download(job, self.folder / "out")]
        if job is not self.result:
            uses += [fetch_on_a_worker] * 2
        if job is self.model:
            uses.append(lambda: self.client.export_model(job, self.folder / "cut.tar"))
        assert _is_named(self.chance.choice(uses))
        self._check()
        assert job.id not in (self.dataset.id, self.model.id, self.result.id)
        # What was fitted to a damaged dataset stays, so only now is the new one sure to be used.
        self._reconstruct_anew()
        return "named, and made again"

    def in_a_cache(self) -> str:
        job = self.chance.choice([self.dataset, self.model])
        self._reconstruct_anew()
        (folder,) = self.service.home.glob(f"workers/*/cache/{job.id}")
        whole = (file := self.chance.choice(_files(folder))).read_bytes()
        spoil(file, self.chance)
        self._reconstruct_anew()
        assert file.read_bytes() == whole
        return "repaired"

    def in_a_checkpoint(self) -> str:
        path, content = self.checkpoint
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        spoil(path, self.chance)
        job = self.client.wait(self._train())
        assert any("damaged" in event.data.get("text", "") for event in self.client.events(job))
        assert self._take_weights(job) == self.weights, "wrong weights"
        return "named, and its work done again"

    def in_an_export(self) -> str:
        spoil(
            Path(shutil.copy(self.folder / "whole.tar", self.folder / "spoiled.tar")), self.chance
        )

        def use() -> None:
            model = self.client.import_model(self.folder / "spoiled.tar")
            pictures = self.client.wait(self._reconstruct(model))
            assert self.client.read(pictures, "reconstructions.npy") == self.right, "a wrong result"

        return "named" if _is_named(use) else "harmless, in the tar's padding"


def withstand(folder: Path, count: int, cluster: bool, seed: int = 0) -> Counter[tuple[str, str]]:
    """Raises unless each of `count` injuries is repaired or named. Returns how often each was."""
    with ExitStack() as stack:
        settings, _, _ = cluster_settings(stack, cluster)
        service = stack.enter_context(Service(folder / "home", 0, checkpoint_seconds=0, **settings))
        service.add_worker()
        lab = Lab(service, folder, seed)
        places = [
            lab.in_an_upload,
            lab.in_an_output,
            lab.in_a_cache,
            lab.in_a_checkpoint,
            lab.in_an_export,
        ]
        chosen = (places[number % len(places)] for number in range(count))
        return Counter((place.__name__.replace("_", " "), place()) for place in chosen)


def flips(folder: Path) -> None:
    for seed, (name, cluster) in enumerate((("SQLite", False), ("PostgreSQL and Redis", True))):
        (own := folder / str(cluster)).mkdir()
        outcomes = withstand(own, 200, cluster, seed)
        print(f"{name}: {outcomes.total()} flips and truncations gave no wrong result")
        for (place, outcome), count in outcomes.items():
            print(f"  {count} {place}: {outcome}", flush=True)
