"""The most that an import takes. Each is checked before the work that it guards."""

from voxelsight.schemas.errors import InputError

GIB = 2**30
TRIALS = 200_000
VOXELS = 2_000_000
VALUES = 5_000_000_000  # trials times voxels
MEMBERS = 500_000  # files in archives
UNPACKED_BYTES = 200 * GIB
EXPANSION = 2_000  # an array's bytes over its file's; zeros deflate about 1,000 to 1
IN_MEMORY_BYTES = 4 * GIB  # of an array that cannot be read in pieces
TEXT_BYTES = GIB // 4
IMAGE_BYTES = GIB // 4
PIXELS = 80_000_000  # of one image


def check(name: str, amount: float, limit: float, unit: str) -> None:
    """Refuse the file `name` if it has more of `unit` than the limit."""
    if amount > limit:
        raise InputError(
            f"{name} has {amount:,.0f} {unit}, and the limit is {limit:,.0f}.\n"
            "Split it, or leave out what is not needed."
        )
