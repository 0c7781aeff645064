"""GAN-BVRM as a method: decode the category, rank that category's candidates, keep the best."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import RankerOptions
from voxelsight.schemas.steps import Monitor
from voxelsight.schemas.summaries.models import RankerSummary
from voxelsight_data.capacity import require_memory
from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import make_thumbnails
from voxelsight_models.encoding.model import EncodingModel
from voxelsight_models.methods.bvrm.bank import CandidateBank
from voxelsight_models.methods.bvrm.categories import CategoryDecoder
from voxelsight_models.methods.method import Method
from voxelsight_models.methods.refinement import refine
from voxelsight_models.model import common_scaling
from voxelsight_models.pictures import resize, to_uint8
from voxelsight_models.priors import Prior
from voxelsight_models.reconstruction import Details, Reconstruction, Targets
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.training.compute import in_even_batches
from voxelsight_models.training_data import TrainingData

SPARE = 8  # candidates ranked beyond those kept, in case some are duplicates of the stimulus
STEP_SIZE = 0.1  # of refinement
PENALTY = 1.0  # with a whitened misfit this is the prior's own, since codes are standard normal


class GanBvrm(Method[RankerOptions, RankerSummary]):
    """GAN-BVRM (Qiao et al. 2020): the candidate whose predicted response is nearest the measured.

    Its options are those of `ranker`, `bank`, `encoder` and `categories`, and of `generator` if
    that is its prior. Give `encoder=` or `generator=` a fitted one to share it.
    """

    kind = "make-ranker"

    @property
    def banks(self) -> dict[str | None, CandidateBank]:
        """By the category that each serves, or None for any."""
        banks = [bank for bank in self.dependencies["banks"] if isinstance(bank, CandidateBank)]
        return {bank.options.category: bank for bank in banks}

    @property
    def encoder(self) -> EncodingModel:
        return next(iter(self.banks.values())).encoder

    @property
    def prior(self) -> Prior:
        return next(iter(self.banks.values())).prior

    @property
    def category_decoder(self) -> CategoryDecoder | None:
        if "categories" not in self.dependencies:
            return None
        return self.dependency("categories", CategoryDecoder)

    def learn(self, data: TrainingData, monitor: Monitor) -> RankerSummary:
        """Its parts did the learning. This checks that they belong together."""
        banks, decoder = self.banks, self.category_decoder
        sources = {(bank.encoder, bank.summary.prior) for bank in banks.values()}
        if len(sources) > 1 or len(banks) < len(self.dependencies["banks"]):
            raise InputError(
                "A ranker's banks need one encoder, one prior, and a category each of their own."
            )
        by_category = None not in banks
        if by_category and not (decoder and banks.keys() >= set(decoder.summary.categories)):
            raise InputError(
                "Banks for categories need a category decoder, and a bank for each category that "
                "it knows."
            )
        self.own_scaling = common_scaling(self.encoder, *self.dependencies.get("categories", []))
        return RankerSummary(
            space=self.scaling.space,
            session_scaled=self.scaling.session_scaled,
            candidates=sum(bank.summary.candidates for bank in banks.values()),
            by_category=by_category,
        )

    def draw(self, targets: Targets, monitor: Monitor) -> Reconstruction:
        return self.draw_avoiding(targets, make_thumbnails([]), monitor)

    def draw_avoiding(self, targets: Targets, stimuli: Array, monitor: Monitor) -> Reconstruction:
        """Decode each target's category, rank that bank, and render its best candidates."""
        count = len(targets.responses)
        self._require_memory(count * self.options.keep)
        details: Details = {"scores": [], "copies_skipped": []}
        categories = [""] * count
        if self.category_decoder:
            categories = self.category_decoder.decode(targets.responses)
            details["decoded_category"] = [*categories]
        measured, precision = self.encoder.noise.measure(targets.responses, targets.repeats)
        ranked = self._rank(measured, precision, categories, monitor)

        candidates, best_codes = [], []
        for target, (scores, codes) in enumerate(ranked):
            monitor.progress(0.5 + target / count / 2, "drawing the best candidates")
            kept, skipped = self._without_duplicates(codes, stimuli[target : target + 1])
            candidates.append(self._show(codes[kept]))
            best_codes.append(codes[kept[0]])
            details["scores"].append(scores[kept].tolist())
            details["copies_skipped"].append(skipped)
        pictures = torch.stack([own[0] for own in candidates])
        if self.options.refine_steps and self.prior.free:
            size = max(1, self.compute.batch(self.prior.resolution) // 4)
            refined = partial(self._refine, monitor=monitor)
            batches = in_even_batches(refined, size, torch.stack(best_codes), measured, precision)
            pictures = torch.cat([*batches])
        return Reconstruction(pictures, torch.stack(candidates), details)

    def _rank(
        self, measured: Tensor, precision: Tensor, categories: list[str], monitor: Monitor
    ) -> list[tuple[Tensor, Tensor]]:
        """For each target, the scores and codes of the best candidates in its category's bank."""
        banks = self.banks
        searched = [category if category in banks else None for category in categories]
        ranked: dict[int, tuple[Tensor, Tensor]] = {}
        for name in dict.fromkeys(searched):
            monitor.progress(len(ranked) / len(searched) / 2, "ranking candidates")
            rows = [row for row, own in enumerate(searched) if own == name]
            stretched = self.options.contrast * measured[rows]
            keep = self.options.keep + SPARE
            scores, codes = banks[name].search(stretched, precision[rows], keep)
            ranked |= {row: (scores[i], codes[i]) for i, row in enumerate(rows)}
        return [ranked[row] for row in range(len(searched))]

    def _without_duplicates(self, codes: Tensor, stimulus: Array) -> tuple[list[int], int]:
        """The places of the first candidates that do not duplicate the stimulus.

        Also how many duplicates were passed over. `stimulus` holds its thumbnail, or is empty.
        """
        duplicates: set[int] = set()
        if len(stimulus) and not self.prior.free:
            thumbnails = make_thumbnails(to_uint8(self.prior.render(codes)).numpy())
            duplicates = {place for place, _ in find_duplicates(thumbnails, stimulus)}
        places = [place for place in range(len(codes)) if place not in duplicates]
        if not places:
            raise InputError(
                "All of a trial's best candidates are copies of its stimulus.\n"
                "Train on this dataset, which leaves them out."
            )
        kept = np.resize(places, self.options.keep).tolist()  # a tiny bank repeats itself
        reached = kept[-1] if len(places) >= self.options.keep else len(codes)
        return kept, sum(place < reached for place in duplicates)

    def _refine(
        self, codes: Tensor, measured: Tensor, precision: Tensor, monitor: Monitor
    ) -> Tensor:
        """The pictures of `codes` (targets, values), after steps toward the measured responses."""
        encoder, prior = self.encoder, self.prior

        def moved(moves: Tensor) -> Tensor:
            return codes.float() + F.pad(moves, (0, codes.shape[1] - prior.free))

        def render(moves: Tensor) -> Tensor:
            return encoder.appearance(prior.render(moved(moves)))

        def misfit(_: Tensor, shifted: Tensor) -> Tensor:
            return (precision * (encoder(shifted) - measured).square()).sum(1)

        still = measured.new_zeros(len(codes), prior.free)
        steps = self.options.refine_steps
        return self._show(moved(refine(render, misfit, still, steps, STEP_SIZE, PENALTY, monitor)))

    def _show(self, codes: Tensor) -> Tensor:
        """(n, size, size, 3) uint8, looking as the stimuli did."""
        pictures = self.encoder.appearance(self.prior.render(codes))
        return to_uint8(resize(pictures, self.options.size))

    def _require_memory(self, candidates: int) -> None:
        needed = 2 * candidates * self.options.size**2 * 3  # as a list, and then stacked
        what = f"Keeping {candidates:,} candidates"
        require_memory(what, needed, "Lower `ranker.keep` or `ranker.size`.")

    @staticmethod
    def describe(options: RankerOptions, summary: RankerSummary) -> Description:
        searched = "all of them, whatever the category"
        if summary.by_category:
            searched = "those of the decoded category"
        if options.refine_steps:
            searched += (
                f", and the best was refined by {options.refine_steps} gradient steps if it had "
                "been generated"
            )
        return Description(
            f"For GAN-BVRM (Qiao et al., 2020), {summary.candidates:,} candidates were encoded; "
            f"each response, multiplied by {options.contrast:g}, ranked {searched}.",
            unlike_the_paper("ranker", options),
        )
