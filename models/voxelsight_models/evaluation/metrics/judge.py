"""The network behind judged identification. Nothing is trained, selected or ranked with it."""

import hashlib
from collections import OrderedDict
from functools import lru_cache

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from voxelsight_models.evaluation.metrics import Embed, Family, two_way, unit
from voxelsight_models.pictures import resize
from voxelsight_models.pretrained import weights
from voxelsight_models.pretrained.backbones import Normalise
from voxelsight_models.training.compute import Compute

RESOLUTION = 112
HEADLINE_BLOCK, LAST_BLOCK = 5, 11
REMEMBERED = 1500  # pictures, at 192 KiB each


class Judge(nn.Module):
    """DINOv2 ViT-S/14, for pictures (n, 3, 112, 112) in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.net = weights.load("dinov2")
        grid = [RESOLUTION // 14] * 2
        self.net.pos_embed = nn.Parameter(resample_abs_pos_embed(self.net.pos_embed, grid))
        self.net.patch_embed.set_input_size((RESOLUTION, RESOLUTION))

    def forward(self, pictures: Tensor, blocks: list[int]) -> list[Tensor]:
        """The normalised patch tokens of each of `blocks`, counted from 0, as (n, values)."""
        found = self.net.forward_intermediates(
            self.normalise(pictures),
            blocks,
            norm=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return [tokens.flatten(1) for tokens in found]


@lru_cache(1)
def _judge(compute: Compute) -> tuple[Judge, OrderedDict[bytes, dict[int, Tensor]]]:
    """The network, and the features of the last pictures that it saw, by hash and by block."""
    return compute.freeze(Judge()), OrderedDict()


def load(compute: Compute, blocks: tuple[int, ...] = (HEADLINE_BLOCK, LAST_BLOCK)) -> Embed:
    """A function from pictures to the `unit` features (n, values) of each of `blocks`.

    Stimuli, baselines and controls come up again and again, so no recent picture is judged twice.
    """
    judge, seen = _judge(compute)

    def embed(pictures: Tensor) -> list[Tensor]:
        pictures = resize(pictures, RESOLUTION)
        hashes = [hashlib.sha256(own).digest() for own in pictures.cpu().contiguous().numpy()]
        new = {key: row for row, key in enumerate(hashes) if blocks[-1] not in seen.get(key, {})}
        if new:
            wanted = [block for block in (HEADLINE_BLOCK, LAST_BLOCK) if block <= blocks[-1]]
            found = [unit(own.float()) for own in judge(pictures[list(new.values())], wanted)]
            for key, *features in zip(new, *found, strict=True):
                seen[key] = dict(zip(wanted, map(torch.clone, features), strict=True))
        for key in hashes:
            seen.move_to_end(key)
        result = [torch.stack([seen[key][block] for key in hashes]) for block in blocks]
        while len(seen) > REMEMBERED:
            seen.popitem(last=False)
        return result

    return embed


TOKENS = "correlation of DINOv2 ViT-S/14's normalised patch tokens at 112 px"
FAMILY = Family(
    "dinov2",
    load,
    [
        two_way("judged_two_way", "Judged two-way", f"{TOKENS}, block 6"),
        two_way("judged_two_way_last", "Judged two-way, last block", f"{TOKENS}, block 12", 1),
    ],
)
