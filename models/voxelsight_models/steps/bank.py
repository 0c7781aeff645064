"""Building a candidate bank, as a step."""

from collections.abc import Callable

import torch
from torch import Tensor

from voxelsight.schemas.errors import InputError
from voxelsight.schemas.options import BankOptions
from voxelsight.schemas.work import Input, Summary, Work
from voxelsight_data.copies import fingerprints
from voxelsight_data.dataset import ImageSet
from voxelsight_models.bvrm.bank import build_bank
from voxelsight_models.compute import best_compute
from voxelsight_models.encoding.encoder import load_encoder
from voxelsight_models.hsgan.stored import load_generator
from voxelsight_models.priors import Prior
from voxelsight_models.priors.biggan import BigGanPrior
from voxelsight_models.priors.generator import GeneratorPrior
from voxelsight_models.priors.library import LibraryPrior
from voxelsight_models.steps.inputs import dataset_of, extra_images, refuse_seen, stimuli_of

Parts = dict[str, list[Input]]
PRIORS: dict[str, Callable[[BankOptions, Parts], Prior]] = {
    "biggan": lambda options, _: BigGanPrior(best_compute(), options.classes),
    "generator": lambda _, parts: GeneratorPrior(
        load_generator(parts["generator"][0].path, best_compute())
    ),
    "images": lambda _, parts: LibraryPrior(
        [ImageSet.open(s.path).images for s in parts["images"]], best_compute()
    ),
}


def open_prior(options: BankOptions, parts: Parts) -> tuple[str, Prior]:
    name = (
        options.prior if options.prior != "auto" else "images" if "images" in parts else "generator"
    )
    if name in ("images", "generator") and name not in parts:
        raise InputError(f"A bank with the prior `{name}` needs the input `{name}`.")
    return name, PRIORS[name](options, parts)


def build(work: Work[BankOptions]) -> Summary:
    compute, dataset = best_compute(), dataset_of(work)
    name, prior = open_prior(work.options, work.inputs)
    count, copied = work.options.candidates, list[str]()
    if isinstance(prior, LibraryPrior):
        sets, copied = extra_images(work)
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
    for generator in work.all("generator"):
        refuse_seen(generator, fingerprints(dataset.images[stimuli_of(work, dataset, "test")]))
    seed = hash((work.seed, *work.options.classes))
    build_bank(
        prior,
        load_encoder(work.one("encoder").path, compute),
        count,
        work.out,
        compute,
        work.monitor,
        seed,
    )
    return {"prior": name, "candidates": count, "copies_left_out": copied}
