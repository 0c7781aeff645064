"""Counts and lists as they stand in messages."""

from collections.abc import Iterable, Sequence


def counted(count: int, one: str, many: str = "") -> str:
    """`1 trial`, or `1,200 trials`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some(names: Sequence[str], most: int = 12) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(name[:80] for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def ranges(numbers: Iterable[int], total: int, most: int = 12) -> str:
    """`0-3, 7, 9-10`, as far as the first few stretches of `total` numbers go."""
    stretches: list[list[int]] = []
    for number in sorted(numbers):
        if stretches and number == stretches[-1][1] + 1:
            stretches[-1][1] = number
        else:
            stretches.append([number, number])
    shown = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in stretches[:most])
    more = total - sum(b - a + 1 for a, b in stretches[:most])
    return f"{shown} and {more:,} more" if more else shown
