"""The candidate bank: each candidate's code and predicted response, in chunks on disk.

Candidates do not depend on what was measured, so they are generated and encoded once, and any
number of trials are ranked against them with matrix products.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.schemas.errors import InputError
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


def read_bank(folder: Path, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Codes (candidates, values) and predicted responses (candidates, components), by chunk."""
    for file in sorted(folder.glob(CHUNK_FILES)):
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
    _temporary: Sequence[Workspace] = ()  # folders that go when it goes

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
            self.image_sets = data.pool.image_sets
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
            self._temporary = [Workspace()]
            self.folder = self._temporary[0].path
        seed = hash((self.seed, *self.options.classes))
        build_bank(self.prior, self.encoder, count, self.folder, monitor, seed)
        return BankSummary(prior=self.prior_name, candidates=count, copies_left_out=duplicates)

    def search(self, measured: Tensor, precision: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        """`rank` all of its candidates, for responses (trials, components)."""
        return rank(measured, precision, read_bank(self.folder, self.compute.device), keep)

    def write(self, folder: Path) -> None:
        for file in self.folder.glob(CHUNK_FILES):
            shutil.copyfile(file, folder / file.name)

    def read(self, folder: Path) -> None:
        self.folder = folder

    def keep_files(self, workspace: Workspace) -> None:
        """It reads its files at each search, so it copies any that the user might replace."""
        self._temporary = [*self._temporary, workspace]

        def own(folder: Path) -> Path:
            if any(folder.is_relative_to(temporary.path) for temporary in self._temporary):
                return folder
            copy = Path(mkdtemp(dir=workspace.path), "copy")
            return shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("parts"))

        self.folder, self.image_sets = own(self.folder), [*map(own, self.image_sets)]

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
