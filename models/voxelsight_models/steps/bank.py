"""Building a candidate bank, as a step."""

import torch
from torch import Tensor

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.priors import PRIORS
from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import BankOptions
from voxelsight.schemas.steps import StepContext, Summary
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.methods.bvrm.bank import build_bank
from voxelsight_models.priors import Parts, Prior
from voxelsight_models.priors.library import LibraryPrior
from voxelsight_models.report.wording import Description, unlike_the_paper
from voxelsight_models.steps.inputs import (
    extra_images,
    refuse_seen,
    thumbnails_of_tests,
)
from voxelsight_models.training.compute import best_compute


def open_prior(options: BankOptions, parts: Parts) -> tuple[str, Prior]:
    name = options.chosen_prior("images" in parts)
    if (takes := PRIORS[name].takes) and takes not in parts:
        raise InputError(f"A bank with the prior `{name}` needs the input `{takes}`.")
    return name, resolve(f"{PRIORS[name].module}:open_prior")(options, parts)


def build(context: StepContext[BankOptions]) -> Summary:
    compute = best_compute()
    name, prior = open_prior(context.options, context.inputs)
    count, copied = context.options.candidates, list[str]()
    if isinstance(prior, LibraryPrior):
        sets, copied = extra_images(context)
        codes: list[Tensor] = [
            torch.cartesian_prod(torch.tensor([i]), torch.from_numpy(rows))
            for i, (_, rows) in enumerate(sets)
        ]
        prior.allowed, count = torch.cat(codes), sum(map(len, codes))
        if not count:
            raise InputError(
                "Every image to search is a copy of a stimulus.\n"
                "Give extra images that are not the stimuli."
            )
    for generator in context.all("generator"):
        refuse_seen(generator, thumbnails_of_tests(context))
    seed = hash((context.seed, *context.options.classes))
    build_bank(
        prior,
        load_encoder(context.one("encoder").path, compute),
        count,
        context.out,
        compute,
        context.monitor,
        seed,
    )
    return {"prior": name, "candidates": count, "copies_left_out": copied}


def describe(options: BankOptions, summary: Summary) -> Description:
    prior = PRIORS[summary["prior"]]
    searched_whole = ["candidates"] * (prior.takes == "images")
    departures = unlike_the_paper("bank", options, "category", "classes", *searched_whole)
    if summary["prior"] == "biggan":
        departures.append(
            "The BigGAN is BigGAN-deep-128, not plain BigGAN-128. Trials of one category share "
            "their candidates."
        )
    return Description(f"Candidates came from {prior.label}.", departures)
