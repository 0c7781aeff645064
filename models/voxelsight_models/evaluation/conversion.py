"""A user's arrays of pictures and stimuli, read as an import reads images: square, RGB, 8 bits."""

from collections.abc import Iterator

import numpy as np

from voxelsight_data.dataset import Array, pixel_hash
from voxelsight_data.io import depths
from voxelsight_models.library.images import LARGEST, Images, as_images, reader_of
from voxelsight_models.pictures import to_uint8
from voxelsight_models.training.compute import Compute

SMALLEST = 32  # of a method's pictures; SSIM's window needs room
USUAL_SPANS = ((0, 1), (0, 255))


class GivenImages:
    """An argument (images, height, width[, channels]) of any type of number."""

    def __init__(self, values: Images, name: str) -> None:
        self.array = as_images(values, name)
        self.name, self.shape = f"`{name}`", self.array.shape
        self.reader = reader_of(self.array, name)
        self.resolution = min(*self.reader.size(0), LARGEST)

    def __len__(self) -> int:
        return len(self.array)

    def read(self, resolution: int) -> Iterator[Array]:
        """Each image as (resolution, resolution, 3) uint8, cropped about its centre."""
        for batch in self.reader.read(list(range(len(self))), resolution, "crop"):
            yield from batch

    def remarks(self) -> list[str]:
        """On what was taken for black and white, unless that is plain."""
        if self.reader.span in USUAL_SPANS:
            return []
        black, white = self.reader.span
        return [f"{self.name} was read with {black:,g} as black and {white:,g} as white."]

    def as_pictures_of(self, stimuli: "GivenImages", compute: Compute) -> Array:
        """(pictures, size, size, 3) uint8, at their own resolution where scoring allows it."""
        if self.array.dtype.kind == "f":
            self.reader.span = self._span_of_estimates(stimuli.reader.span)
        pictures = np.stack(list(self.read(self.resolution)))
        if self.resolution < SMALLEST:
            return to_uint8(compute.pictures(pictures, SMALLEST)).numpy()
        return pictures

    def _span_of_estimates(self, stimuli: depths.Span) -> depths.Span:
        """Black and white, of floats that a regression may have shrunk or let overshoot.

        So their extremes say little. The stimuli's scale, or else a usual one, is theirs if it
        holds most of their values and they fill more than a few of its levels.
        """
        sample = self.array[:: 1 + len(self) // 200]
        darkest, low, high, brightest = np.quantile(sample, [0, 0.1, 0.9, 1]).tolist()
        slack = (high - low) / 4
        for black, white in (stimuli, *USUAL_SPANS, self.reader.span):
            holds_most = black - slack <= low and high <= white + slack
            if holds_most and brightest - black > (white - black) / 50:
                return black, white
        return (darkest, brightest) if darkest < brightest else stimuli


def distinct_images(
    given: list[GivenImages], resolution: int, first: list[int]
) -> tuple[Array, list[int]]:
    """The distinct images (stimuli, resolution, resolution, 3), and each given image's row there.

    Those at the places `first` among the given ones come first, in that order.
    """
    hashes, by_hash = [], dict[str, Array]()
    for argument in given:
        for image in argument.read(resolution):
            hashes.append(pixel_hash(image))
            by_hash.setdefault(hashes[-1], image)
    in_order = dict.fromkeys([*(hashes[place] for place in first), *hashes])
    row_of = {digest: row for row, digest in enumerate(in_order)}
    return np.stack([by_hash[digest] for digest in in_order]), [row_of[own] for own in hashes]
