"""Whether test images reached training, or the pictures themselves."""

from voxelsight_data.dataset import Array
from voxelsight_data.duplicates import find_duplicates
from voxelsight_data.thumbnails import make_thumbnails


def count_seen_in_training(thumbnails: Array, train: list[int], test: list[int]) -> int:
    """How many of the stimuli `test` are among `train`, or have duplicates there.

    Both list distinct rows of `thumbnails` (stimuli, resolution, resolution).
    """
    pairs = find_duplicates(thumbnails[train], thumbnails[test])
    duplicated = {test[place] for _, place in pairs}
    return len(duplicated | (set(train) & set(test)))


def count_duplicates_of_own_stimuli(pictures: Array, thumbnails: Array, truth: Array) -> int:
    """How many of `pictures` (targets, size, size, 3) are duplicates of their own stimulus.

    `truth` (targets,) gives each one's row of `thumbnails`, which are those of the test stimuli.
    """
    pairs = find_duplicates(make_thumbnails(pictures), thumbnails)
    return sum(int(truth[picture]) == stimulus for picture, stimulus in pairs)
