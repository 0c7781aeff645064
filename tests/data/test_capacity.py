"""Synthetic data that cannot fit in memory is refused with the figure."""

import pytest

from voxelsight import InputError
from voxelsight_data import capacity


@pytest.mark.parametrize(
    ("kind", "options", "figure"),
    [
        ("draw-images", {"count": 100_000, "size": 256}, "36.6"),
        ("simulate", {"train_stimuli": 50_000}, "10.7"),
    ],
)
def test_too_many_pictures_are_refused_before_any_is_drawn(
    direct, monkeypatch, kind, options, figure
):
    monkeypatch.setattr(capacity, "host_memory", lambda: 8 * 2**30)
    with pytest.raises(InputError, match=f"at least {figure} GiB of memory, and the machine has 8"):
        direct.step(kind, options)
