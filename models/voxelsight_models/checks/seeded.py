"""Networks with seeded weights, to try code whose published weights are not at hand."""

from typing import Any

import torch

from voxelsight_models.pretrained import weights
from voxelsight_models.priors.biggan import CLASSES, package_pass, sample_codes


def _calibrate(biggan: Any) -> None:
    """A fresh BigGAN outputs NaN. Give it what training would: norms, statistics and attention."""

    def set_statistics(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        norm.running_means[:] = inputs[0].mean((0, 2, 3))
        norm.running_vars[:] = inputs[0].var((0, 2, 3))

    hooks = []
    for module in biggan.modules():
        if hasattr(module, "weight_orig"):
            matrix = module.weight_orig.flatten(1)
            for _ in range(10):
                module.weight_v.copy_(
                    torch.nn.functional.normalize(module.weight_u @ matrix, dim=0)
                )
                module.weight_u.copy_(
                    torch.nn.functional.normalize(matrix @ module.weight_v, dim=0)
                )
        if hasattr(module, "running_means"):
            hooks.append(module.register_forward_pre_hook(set_statistics))
        if hasattr(module, "gamma"):
            module.gamma.fill_(0.5)
    biggan.generator.bn.weight.uniform_(0.5, 1.5)
    biggan.generator.bn.bias.normal_(0, 0.1)
    package_pass(biggan, sample_codes(16, range(CLASSES), torch.Generator().manual_seed(1)))
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def seeded_network(name: str) -> Any:
    """The architecture of the weights `name`: frozen, on the CPU, and the same each time."""
    torch.manual_seed(0)
    network = weights.sources()[name].build().eval()
    if name == "biggan":
        _calibrate(network)
    if norms := [m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)]:
        for norm in norms:  # without real statistics, a deep network's output fades to nothing
            norm.train().momentum = 1.0
        network(torch.randn(2, 3, 299, 299))
    return network.eval().requires_grad_(False)
