"""Other names for `find_duplicates` and `make_thumbnails`."""

from voxelsight_data.duplicates import find_duplicates as find_copies
from voxelsight_data.thumbnails import make_thumbnails as fingerprints

__all__ = ["find_copies", "fingerprints"]
