"""GAN-BVRM's last parts put together: decode a category, rank its bank, keep the best."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import BankOptions, RankerOptions
from voxelsight.schemas.steps import Artifact, Monitor, StepContext, Summary
from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.methods.bvrm.bank import rank, read_bank
from voxelsight_models.methods.refinement import refine
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.priors import Prior
from voxelsight_models.reconstruction import Reconstruction, Targets
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.scaling import Scaling
from voxelsight_models.steps.bank import open_prior
from voxelsight_models.steps.categories import decode_categories
from voxelsight_models.steps.inputs import expects, same_voxels
from voxelsight_models.storage import save_model
from voxelsight_models.training.compute import best_compute, in_even_batches

SPARE = 8  # candidates ranked beyond those kept, in case some are copies of the stimulus


def make(context: StepContext[RankerOptions]) -> Summary:
    banks, decoders = context.all("banks"), context.all("categories")
    encoder = banks[0].dependency("encoder")
    served = [bank.options["category"] for bank in banks]
    if len({(bank.dependency("encoder").key, bank.summary["prior"]) for bank in banks}) > 1 or len(
        set(served)
    ) < len(served):
        raise InputError(
            "A ranker's banks need one encoder, one prior, and a category each of their own."
        )
    if None not in served and not (
        decoders and set(decoders[0].summary["categories"]) <= set(served)
    ):
        raise InputError(
            "Banks for categories need a category decoder, and a bank for each category that it "
            "knows."
        )
    same_voxels(encoder, *decoders).save(context.out)
    save_model(context.out, {})
    return expects(encoder) | {
        "candidates": sum(bank.summary["candidates"] for bank in banks),
        "by_category": None not in served,
    }


def describe(options: RankerOptions, summary: Summary) -> Description:
    searched = (
        "those of the decoded category"
        if summary["by_category"]
        else "all of them, whatever the category"
    )
    refined = (
        f", and the best was refined by {options.refine_steps} gradient steps if it had been "
        "generated"
    )
    return Description(
        f"For GAN-BVRM (Qiao et al., 2020), {summary['candidates']:,} candidates were encoded; "
        f"each response, multiplied by {options.contrast:g}, ranked "
        f"{searched}{refined * bool(options.refine_steps)}.",
        unlike_the_paper("ranker", options),
    )


class Ranker:
    def __init__(self, model: Artifact) -> None:
        self.model, self.options = model, RankerOptions(**model.options)
        self.scaling, self.compute = Scaling.load(model.path), best_compute()
        self.banks = {bank.options["category"]: bank for bank in model.dependencies["banks"]}
        first = model.dependency("banks")
        self.encoder = load_encoder(first.dependency("encoder").path, self.compute)
        self.prior: Prior = open_prior(BankOptions(**first.options), first.dependencies)[1]

    def _show(self, codes: Tensor) -> Tensor:
        return to_uint8(
            resize(self.encoder.appearance(self.prior.render(codes)), self.options.size)
        )

    def _refined(
        self, codes: Tensor, measured: Tensor, precision: Tensor, monitor: Monitor
    ) -> Tensor:
        def moved(moves: Tensor) -> Tensor:
            return codes.float() + torch.nn.functional.pad(
                moves, (0, codes.shape[1] - self.prior.free)
            )

        def misfit(_: Tensor, shifted: Tensor) -> Tensor:
            return (precision * (self.encoder(shifted) - measured).square()).sum(1)

        still = measured.new_zeros(len(codes), self.prior.free)
        # With a whitened misfit, a penalty of 1 is the prior's own: codes are standard normal.
        moves = refine(
            lambda m: self.encoder.appearance(self.prior.render(moved(m))),
            misfit,
            still,
            self.options.refine_steps,
            0.1,
            1.0,
            monitor,
        )
        return self._show(moved(moves))

    def _best(self, codes: Tensor, stimulus: Array | None) -> tuple[list[int], int]:
        """The places of the first candidates that do not copy the thumbnail `stimulus`.

        Also how many copies were passed over to reach them.
        """
        duplicates: set[int] = set()
        if stimulus is not None and not self.prior.free:
            thumbnails = make_thumbnails(to_uint8(self.prior.render(codes)).numpy())
            duplicates = {place for place, _ in find_duplicates(thumbnails, stimulus[None])}
        places = [place for place in range(len(codes)) if place not in duplicates]
        if not places:
            raise InputError(
                "All of a trial's best candidates are copies of its stimulus.\n"
                "Train on this dataset, which leaves them out."
            )
        kept = np.resize(places, self.options.keep).tolist()  # a tiny bank repeats itself
        reached = kept[-1] if len(places) >= self.options.keep else len(codes)
        return kept, sum(place < reached for place in duplicates)

    def _rank(
        self, measured: Tensor, precision: Tensor, categories: list[str], monitor: Monitor
    ) -> list[tuple[Tensor, Tensor]]:
        """For each trial, the scores and codes of the best candidates in its category's bank."""
        searched = [category if category in self.banks else None for category in categories]
        ranked: dict[int, tuple[Tensor, Tensor]] = {}
        for name in dict.fromkeys(searched):
            monitor.progress(len(ranked) / len(searched) / 2, "ranking candidates")
            rows = [row for row, own in enumerate(searched) if own == name]
            chunks = read_bank(self.banks[name].path, self.compute.device)
            stretched = self.options.contrast * measured[rows]
            scores, codes = rank(stretched, precision[rows], chunks, self.options.keep + SPARE)
            ranked |= {row: (scores[i], codes[i]) for i, row in enumerate(rows)}
        return [ranked[row] for row in range(len(searched))]

    def __call__(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        count = len(targets.responses) * self.options.keep
        require_memory(
            f"Keeping {count:,} candidates",
            2 * count * self.options.size**2 * 3,  # as a list, and then stacked
            "Lower `ranker.keep` or `ranker.size`.",
        )
        measured, precision = self.encoder.evaluator.measure(targets.responses, targets.repeats)
        details: dict[str, list[Any]] = {"scores": [], "copies_skipped": []}
        for decoder in self.model.dependencies.get("categories", []):
            details["decoded_category"] = decode_categories(decoder.path, targets.responses)
        categories = details.get("decoded_category", [""] * len(measured))
        ranked, candidates = self._rank(measured, precision, categories, monitor), []
        for row, (scores, codes) in enumerate(ranked):
            monitor.progress(0.5 + row / len(ranked) / 2, "drawing the best candidates")
            kept, skipped = self._best(codes, targets.thumbnails.get(row))
            candidates.append(self._show(codes[kept]))
            details["scores"].append(scores[kept].tolist())
            details["copies_skipped"].append(skipped)
        best = torch.stack([pictures[0] for pictures in candidates])
        if self.options.refine_steps and self.prior.free:
            first = torch.stack([codes[0] for _, codes in ranked])
            refined, size = (
                partial(self._refined, monitor=monitor),
                self.compute.batch(self.prior.side) // 4,
            )
            best = torch.cat([*in_even_batches(refined, size or 1, first, measured, precision)])
        return Reconstruction(best, torch.stack(candidates), details)

    def ceiling(self, images: Array) -> None:
        return None
