"""HS-GAN's two training stages."""

import torch
from torch import Tensor

from voxelsight.schemas.options import DecoderOptions, GeneratorOptions
from voxelsight_data.dataset import Array
from voxelsight_models.methods.hsgan.losses import ImageLoss, feature_loss
from voxelsight_models.methods.hsgan.networks import Autoencoder, Decoder
from voxelsight_models.pretrained.backbones import resnet, semantic_network
from voxelsight_models.regression import fit_linear
from voxelsight_models.training.compute import Compute
from voxelsight_models.training.optimiser_step import Losses, Training

SAMPLES = 8


def semantic_features(
    images: Array | Tensor, options: GeneratorOptions, compute: Compute
) -> Tensor:
    """Figure 3b: (images, features), of which there are none without a semantic encoder."""
    if options.semantic == "none":
        return torch.empty(len(images), 0, device=compute.device)
    return compute.map(semantic_network(options.semantic, compute).semantic, images, options.size)


@torch.no_grad()
def cached_feature_maps(
    images: Tensor, options: GeneratorOptions, compute: Compute
) -> list[Tensor]:
    """The backbone's maps (images, height, width, channels) of all, or none if too large."""
    backbone = resnet(options.backbone, compute)
    sample = backbone(compute.pictures(images[:1]))
    if not (
        compute.fast
        and compute.fits(len(images) * sum(feature_map.nbytes for feature_map in sample))
    ):
        return []
    feature_maps = [
        feature_map.new_empty(len(images), *feature_map.shape[2:], feature_map.shape[1])
        for feature_map in sample
    ]
    start = 0
    for pictures in compute.batches(images, options.size):
        for whole, part in zip(feature_maps, backbone(pictures), strict=True):
            whole[start : start + len(part)] = part.permute(0, 2, 3, 1)
        start += len(pictures)
    return feature_maps


def encode(model: Autoencoder, images: Array | Tensor, compute: Compute) -> Tensor:
    """Latents (images, values) of a trained model."""
    options, backbone = model.options, resnet(model.options.backbone, compute)
    semantic = iter(semantic_features(images, options, compute).split(compute.batch(options.size)))
    with compute.autocast():
        return compute.map(
            lambda p: model.encoder(backbone(p), next(semantic)), images, options.size
        )


def generator_training(model: Autoencoder, images: Tensor, compute: Compute) -> Training:
    """Stage 1, on `images` (images, size, size, 3) uint8 alone."""
    options = model.options
    image_loss = ImageLoss(model, compute)
    images = compute.hold(images)

    def losses(batch: Tensor, semantic: Tensor, *cached: Tensor) -> Losses:
        real = compute.pictures(batch)
        feature_maps = [
            feature_map.permute(0, 3, 1, 2) for feature_map in cached
        ] or image_loss.backbone(real)
        made = model.generator(model.encoder(feature_maps, semantic))
        terms = image_loss(made, real, feature_maps)
        if options.adversarial_weight:
            # Neither loss reaches the other's network, so one backward pass serves both.
            terms["discriminator"] = image_loss.discriminator_loss(made, real)
            terms["loss"] = terms["loss"] + terms["discriminator"]
        return terms

    data = [
        images,
        semantic_features(images, options, compute),
        *cached_feature_maps(images, options, compute),
    ]

    def sample() -> tuple[Tensor, Tensor]:
        real = compute.pictures(images[:SAMPLES])
        return real, model.generator(model.encoder(image_loss.backbone(real), data[1][:SAMPLES]))

    return Training("generator", model, losses, data, options, betas=(0.8, 0.99), sample=sample)


def decoder_training(
    decoder: Decoder,
    model: Autoencoder,
    train: tuple[Tensor, Tensor],
    validation: tuple[Tensor, Tensor],
    options: DecoderOptions,
    compute: Compute,
) -> Training:
    """Stage 2 (equation 10), on pairs of responses (trials, voxels) and uint8 images."""
    image_loss = ImageLoss(model, compute)

    def losses(responses: Tensor, latents: Tensor, batch: Tensor, *cached: Tensor) -> Losses:
        decoded = decoder(responses)
        terms = {"feature": feature_loss(decoded, latents, options.mse_share)}
        total = options.feature_weight * terms["feature"]
        if options.image_weight:
            feature_maps = [feature_map.permute(0, 3, 1, 2) for feature_map in cached]
            terms["image"] = image_loss(
                model.generator(decoded), compute.pictures(batch), feature_maps
            )["loss"]
            total = total + options.image_weight * terms["image"]
        return {"loss": total, **terms}

    def tensors(responses: Tensor, images: Tensor) -> list[Tensor]:
        return [compute.hold(responses), encode(model, images, compute), compute.hold(images)]

    data, held = tensors(*train), [part.to(compute.device) for part in tensors(*validation)]
    if options.image_weight and model.options.perceptual == "backbone":
        data += cached_feature_maps(train[1], model.options, compute)

    def validate() -> Tensor:
        batches = zip(*(part.split(options.batch) for part in held), strict=True)
        return torch.stack([losses(*b)["loss"] * len(b[0]) for b in batches]).sum() / len(held[0])

    def sample() -> tuple[Tensor, Tensor]:
        return compute.pictures(held[2][:SAMPLES]), model.generator(decoder(held[0][:SAMPLES]))

    return Training(
        "decoder",
        decoder,
        losses,
        data,
        options,
        options.weight_decay,
        validate=validate,
        sample=sample,
    )


@torch.no_grad()
def fit_ridge_decoder(decoder: Decoder, responses: Tensor, latents: Tensor) -> None:
    """Table III's ablation: each branch is a ridge regression."""
    start = 0
    for name, branch in decoder.branches.items():
        assert isinstance(branch, torch.nn.Linear)
        targets = latents[:, start : start + branch.out_features]
        weight, bias = fit_linear(decoder.inputs(name, responses), targets)
        branch.load_state_dict({"weight": weight.T, "bias": bias})
        start += branch.out_features
