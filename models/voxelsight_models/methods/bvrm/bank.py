"""The candidate bank: each candidate's code and predicted response, in chunks on disk.

Candidates do not depend on what was measured, so they are generated and encoded once, and any
number of trials are ranked against them with matrix products.
"""

import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.schemas.errors import InputError, VoxelsightError
from voxelsight.schemas.options import BankOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import BankSummary
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.encoding.noise import distances
from voxelsight_models.methods.hsgan.generator import HsGanGenerator
from voxelsight_models.model import Model
from voxelsight_models.priors import Prior, PriorSources
from voxelsight_models.priors.library import LibraryPrior
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.storage import Workspace
from voxelsight_models.training_data import TrainingData

CHUNK = 8192  # candidates in a file
CHUNK_FILES = "chunk-*.safetensors"


def chunk_codes(prior: Prior, count: int, seed: int) -> Iterator[Tensor]:
    """Each chunk has its own seed, so a resumed bank draws what an unbroken one would."""
    for start in range(0, count, CHUNK):
        generator = torch.Generator().manual_seed(hash((seed, start)))
        yield prior.sample(range(start, min(start + CHUNK, count)), generator)


@torch.no_grad()
def build_bank(
    prior: Prior, encoder: EncodingModel, count: int, folder: Path, monitor: Monitor, seed: int
) -> None:
    """Write the chunks of `count` candidates that `folder` does not hold yet."""
    compute, done = encoder.compute, 0
    for index, codes in enumerate(chunk_codes(prior, count, seed)):
        file = folder / f"chunk-{index:06}.safetensors"
        if not file.exists():
            predicted = []
            for part in codes.to(compute.device).split(compute.batch(encoder.options.input_size)):
                predicted.append(encoder(encoder.appearance(prior.render(part))).half())
                monitor.progress((done + len(predicted) * len(part)) / count, "encoding candidates")
            save_file({"codes": codes.contiguous(), "predicted": torch.cat(predicted).cpu()}, file)
            monitor.on_save(file)
        done += len(codes)


def chunk_files(folder: Path) -> list[Path]:
    """In order. A system may have cleared a temporary folder, and no bank is empty."""
    if not (files := sorted(folder.glob(CHUNK_FILES))):
        raise VoxelsightError(f"The candidates in {folder} are gone.\nLoad or fit the model again.")
    return files


def read_bank(folder: Path, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Codes (candidates, values) and predicted responses (candidates, components), by chunk."""
    for file in chunk_files(folder):
        chunk = load_file(file)
        yield chunk["codes"].to(device), chunk["predicted"].to(device).float()


def rank(
    measured: Tensor, precision: Tensor, chunks: Iterable[tuple[Tensor, Tensor]], keep: int
) -> tuple[Tensor, Tensor]:
    """Scores (trials, keep) and codes (trials, keep, values) of each trial's best, best first."""
    scores: list[Tensor] = []
    best: list[Tensor] = []
    for codes, predicted in chunks:
        top = distances(measured, precision, predicted).topk(min(keep, len(codes)), largest=False)
        merged = torch.cat([*scores, top.values], 1)
        order = merged.argsort(dim=1, stable=True)[:, :keep]
        scores = [merged.gather(1, order)]
        best = [torch.cat([*best, codes[top.indices]], 1).take_along_dim(order[..., None], 1)]
    return scores[0], best[0]


class CandidateBank(Model[BankOptions, BankSummary]):
    """One prior's candidates, for one category or for all, as one encoding model predicts them."""

    kind = "build-bank"
    folder: Path  # of its chunks
    _workspace: Workspace | None = None  # outside the service, where its files are

    @property
    def encoder(self) -> EncodingModel:
        return self.dependency("encoder", EncodingModel)

    @property
    def prior_name(self) -> str:
        return self.options.chosen_prior(bool(self.image_sets))

    @cached_property
    def prior(self) -> Prior:
        """What draws its candidates."""
        entry, generator = PRIORS[self.prior_name], None
        if "generator" in self.dependencies:
            generator = self.dependency("generator", HsGanGenerator)
        given = {"images": self.image_sets, "generator": generator}
        if entry.takes and not given[entry.takes]:
            raise InputError(
                f"A bank with the prior `{self.prior_name}` needs the input `{entry.takes}`."
            )
        sources = PriorSources(self.options, self.compute, self.image_sets, generator)
        return resolve(f"{entry.module}:open_prior")(sources)

    def learn(self, data: TrainingData, monitor: Monitor) -> BankSummary:
        """Draw the candidates, and predict the response to each."""
        if PRIORS[self.options.chosen_prior(bool(data.pool.image_sets))].takes == "images":
            self.image_sets = list(data.pool.image_sets)
        count, duplicates = self.options.candidates, list[str]()
        if isinstance(self.prior, LibraryPrior):
            sets, duplicates = data.pool.extra_images(monitor)
            count = self.prior.allow([rows for _, rows in sets])
            if not count:
                raise InputError(
                    "Every image to search is a copy of a stimulus.\n"
                    "Give extra images that are not the stimuli."
                )
        for generator in self.dependencies.get("generator", []):
            generator.refuse_seen(data.pool.test_thumbnails)
        if monitor.checkpoints:
            self.folder = monitor.checkpoints
        else:
            self.folder = self._new_folder()
        seed = hash((self.seed, *self.options.classes))
        build_bank(self.prior, self.encoder, count, self.folder, monitor, seed)
        return BankSummary(prior=self.prior_name, candidates=count, copies_left_out=duplicates)

    def _new_folder(self) -> Path:
        """For its chunks, in a workspace that goes when it goes."""
        self._workspace = Workspace()
        (folder := self._workspace.path / "chunks").mkdir()
        return folder

    def search(self, measured: Tensor, precision: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        """`rank` all of its candidates, for responses (trials, components)."""
        return rank(measured, precision, read_bank(self.folder, self.compute.device), keep)

    def write(self, folder: Path) -> None:
        for file in chunk_files(self.folder):
            shutil.copyfile(file, folder / file.name)

    def read(self, folder: Path) -> None:
        self.folder = folder

    def keep_files(self) -> None:
        """It reads its chunks and its images at each search."""
        if not self._workspace:
            self.write(folder := self._new_folder())
            self.folder = folder
        for place, source in enumerate(self.image_sets):
            if (own := self.folder.parent / f"images-{place}") != source:
                self.image_sets[place] = shutil.copytree(source, own)
                vars(self).pop("prior", None)  # which has the old files open

    def __getstate__(self) -> tuple[dict[str, Any], dict[Path, bytes]]:
        """With its files, since a pickle or a copy outlives this one's temporary folder."""
        assert self._workspace
        root = self._workspace.path
        files = [file for file in root.rglob("*") if file.is_file()]
        state = vars(self) | {
            "folder": self.folder.relative_to(root),
            "image_sets": [folder.relative_to(root) for folder in self.image_sets],
        }
        state = {name: own for name, own in state.items() if name not in ("prior", "_workspace")}
        return state, {file.relative_to(root): file.read_bytes() for file in files}

    def __setstate__(self, state: tuple[dict[str, Any], dict[Path, bytes]]) -> None:
        attributes, files = state
        vars(self).update(attributes)
        self._workspace = Workspace()
        root = self._workspace.path
        self.folder = root / self.folder
        self.image_sets = [root / folder for folder in self.image_sets]
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)

    @staticmethod
    def describe(options: BankOptions, summary: BankSummary) -> Description:
        prior, ignored = PRIORS[summary.prior], ["category", "classes"]
        if prior.takes == "images":  # which are searched whole
            ignored.append("candidates")
        departures = unlike_the_paper("bank", options, *ignored)
        if summary.prior == "biggan":
            departures.append(
                "The BigGAN is BigGAN-deep-128, not plain BigGAN-128. Trials of one category share "
                "their candidates."
            )
        return Description(f"Candidates came from {prior.label}.", departures)
