"""AFNI's buckets, whose headers name each sub-brick."""

import re
from dataclasses import replace
from typing import Any

from voxelsight_data.io.recording import TrialBlock
from voxelsight_data.prepare.account import Account

AFNI_EXTENSION = 4


def brick_labels(header: Any) -> tuple[str, ...]:
    """Each volume's name, from a NIfTI header. Empty unless AFNI wrote it."""
    for extension in getattr(header, "extensions", []):
        if extension.get_code() == AFNI_EXTENSION and (
            found := re.search(rb'atr_name="BRICK_LABS"[^>]*>([^<]*)<', extension.content)
        ):
            pieces = re.findall(r'"([^"]*)"', found[1].decode(errors="replace"))
            return tuple("".join(pieces).rstrip("~").split("~"))
    return ()


def coefficients(block: TrialBlock, account: Account) -> list[TrialBlock]:
    """Of a bucket that has statistics and baselines too, only the events' coefficients."""
    wanted = [bool(re.fullmatch(r"(?!Run#\d+Pol#).*#\d+_Coef", label)) for label in block.labels]
    if all(wanted) or not any(wanted):
        return [block]
    left = [label for label, keep in zip(block.labels, wanted, strict=True) if not keep]
    account.leave("sub-brick", left, block.name)

    def single(place: int) -> TrialBlock:
        label = block.labels[place]
        return replace(
            block, trials=1, labels=(label,), read=lambda *_: block.read(place, place + 1)
        )

    return [single(place) for place, keep in enumerate(wanted) if keep]
