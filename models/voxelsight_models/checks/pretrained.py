"""BigGAN's variants, and whichever published weights are on this machine."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from voxelsight.planning.catalogue import resolve
from voxelsight.planning.catalogue.metrics import METRICS
from voxelsight_models.checks.comparing import Skipped, drawn_images, relative_gap
from voxelsight_models.checks.seeded import seeded_network
from voxelsight_models.checks.timing import per_second
from voxelsight_models.evaluation.metrics import judge, unit
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.backbones import resnet, semantic_network
from voxelsight_models.priors import biggan
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.fallbacks import Disagreement, describe

CLASSIFIED = 32  # of BigGAN's pictures
# Of them, that must have their class among a ResNet's five likeliest. Chance is 1 in 200.
LEAST_RECOGNISED = 1 / 3


@torch.no_grad()
def check_biggan(compute: Compute) -> str:
    """Each variant that this device may use, against the package."""
    published = weights.path("biggan").exists()
    package = weights.load("biggan") if published else seeded_network("biggan")
    checked = biggan.CheckedBigGan(package, compute)
    count = compute.batch(biggan.RESOLUTION) if compute.cuda else biggan.CHECKED
    codes = biggan.sample_codes(count, range(biggan.CLASSES), torch.Generator()).to(compute.device)
    lines, holds = [f"on {'published' if published else 'seeded'} weights"], True
    for variant in biggan.variants(compute):
        try:
            network, error = checked.build(variant)
            speed = per_second(partial(network, codes), count, compute)
            lines.append(f"{variant.name} is within {error:.0e} of the package; {speed} images/s")
        except Exception as failure:  # the other variants say where the fault lies
            lines.append(f"{variant.name} fails: {describe(failure)}")
            holds = False
    if not holds:
        raise Disagreement("\n".join(lines))
    speed = per_second(partial(checked.by_the_package, codes), count, compute)
    return "\n".join([*lines, f"the package makes {speed} images/s"])


def _check_classes(compute: Compute) -> str:
    prior = biggan.BigGanPrior(compute)
    codes = prior.sample(range(CLASSIFIED), torch.Generator().manual_seed(0)).to(compute.device)
    likeliest = resnet("resnet18", compute).classify(prior.render(codes)).topk(5).indices
    recognised = int((likeliest == codes[:, biggan.NOISE :].long()).any(1).sum())
    text = (
        f"{recognised} of {CLASSIFIED} pictures have their class among ResNet-18's likeliest five"
    )
    if recognised < LEAST_RECOGNISED * CLASSIFIED:
        raise Disagreement(f"only {text}; remove {weights.path('biggan')} and pull it again")
    return text


def _embedding(name: str, compute: Compute) -> Callable[[Tensor], Tensor]:
    """The deepest features that jobs take from the network `name`."""
    families = judge.FAMILY, *(resolve(f"{module}:FAMILY") for module in METRICS.values())
    if family := {family.network: family for family in families}.get(name):
        embed = family.load(compute)
        return lambda pictures: embed(pictures)[-1]
    if name in ("resnet18", "resnet50", "vgg19"):
        return semantic_network(name, compute).semantic
    weights.load(name)
    raise Skipped("they load, and no check knows what to ask of them")


@torch.no_grad()
def check_weights(name: str, compute: Compute) -> str:
    """A published network on the device, against the same on the CPU."""
    if not weights.path(name).exists():
        raise Skipped("not downloaded")
    if name == "biggan":
        return _check_classes(compute)
    exact, host = Compute(compute.device), Compute(torch.device("cpu"))
    images, embed = drawn_images(4, 128), _embedding(name, exact)
    pictures = exact.pictures(images)
    features = embed(pictures)
    nearest = (unit(embed(0.95 * pictures + 0.025)) @ unit(features).T).argmax(1)
    if nearest.tolist() != list(range(len(images))):
        raise Disagreement(
            f"it cannot tell four pictures apart; remove {weights.path(name)} and pull it again"
        )
    if not compute.cuda:
        return "it tells pictures apart"
    gap = relative_gap("its output", features, _embedding(name, host)(host.pictures(images)), 2e-3)
    return f"it tells pictures apart, within {gap:.0e} of the CPU"
