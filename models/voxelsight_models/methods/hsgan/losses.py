"""HS-GAN's losses, as means where the paper writes sums."""

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from voxelsight_models.methods.hsgan.networks import Autoencoder
from voxelsight_models.pretrained.backbones import Lpips, feature_distance, resnet
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.optimiser_step import Losses


class ImageLoss:
    """Equation 5, which both stages use."""

    def __init__(self, model: Autoencoder, compute: Compute) -> None:
        self.options, self.discriminator = model.options, model.discriminator
        self.backbone = resnet(self.options.backbone, compute)
        self.lpips = compute.freeze(Lpips()) if self.options.perceptual == "lpips" else None

    def __call__(self, made: Tensor, real: Tensor, real_maps: list[Tensor]) -> Losses:
        """`real_maps` are the backbone's feature maps of `real`, or empty if not at hand."""
        options = self.options
        terms = {"pixel": F.mse_loss(made, real)}  # equation 2
        if options.perceptual_weight and self.lpips:  # equation 3
            terms["perceptual"] = (self.lpips(made) - self.lpips(real)).square().sum(1).mean()
        elif options.perceptual_weight:
            terms["perceptual"] = feature_distance(
                self.backbone(made), real_maps or self.backbone(real)
            )
        if options.adversarial_weight:  # equation 4, which must not train the discriminator
            frozen = {name: value.detach() for name, value in self.discriminator.named_parameters()}
            terms["adversarial"] = F.softplus(
                -functional_call(self.discriminator, frozen, 2 * made - 1).float()
            ).mean()
        weighted = [getattr(options, f"{name}_weight") * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def discriminator_loss(self, made: Tensor, real: Tensor) -> Tensor:
        """Equation 6."""
        logits = self.discriminator(2 * torch.cat([real, made.detach()]) - 1).float()
        on_real, on_made = logits.chunk(2)
        return F.softplus(-on_real).mean() + F.softplus(on_made).mean()


def feature_loss(decoded: Tensor, true: Tensor, mse_share: float) -> Tensor:
    """Equations 7 to 9."""
    cosine = 1 - F.cosine_similarity(decoded, true).mean()
    return mse_share * F.mse_loss(decoded, true) + (1 - mse_share) * cosine
