"""Finding the scenes of a film: stretches of time over which the stimulus changes only a little."""

import math

import numpy as np
from PIL import Image
from scipy import sparse

from voxelsight.schemas.selection import NO_IMAGE, Trials
from voxelsight_data.dataset import Array

CELLS = 8  # across the grid on which images are compared
MIN_STIMULI = 20


def _layouts(images: Array) -> Array:
    """(images, values): each one's colours on a coarse grid."""
    small = [
        Image.fromarray(image).resize((CELLS, CELLS), Image.Resampling.BOX) for image in images
    ]
    return np.array(small, np.float32).reshape(len(images), -1)


def find_scenes(images: Array, trials: Trials) -> list[int] | None:
    """The scene of each stimulus, or None if neighbours in time are about as unlike as any two.

    A scene ends where the image changes by half as much as from one random stimulus to another,
    or once it holds a tenth of the stimuli.
    """
    if len(images) < MIN_STIMULI:
        return None
    shown = np.array([trials.stimulus[row] for row in trials.in_time_order()])
    shown = shown[shown != NO_IMAGE]
    steps = np.stack([shown[:-1], shown[1:]])[:, shown[:-1] != shown[1:]]
    layouts = _layouts(images)
    change = np.square(layouts[steps[0]] - layouts[steps[1]]).sum(1)
    usual = np.median(np.square(layouts - np.random.default_rng(0).permutation(layouts)).sum(1))
    continues = change < usual / 2
    if continues.mean() < 0.5:
        return None

    links = sparse.coo_array((np.ones(continues.sum()), steps[:, continues]), (len(images),) * 2)
    stretches = sparse.csgraph.connected_components(links, directed=False)[1]
    members: dict[int, list[int]] = {}
    for stimulus in dict.fromkeys(shown.tolist()):
        members.setdefault(stretches[stimulus], []).append(stimulus)
    scenes = np.zeros(len(images), int)
    for stimuli in members.values():
        for scene in np.array_split(stimuli, math.ceil(10 * len(stimuli) / len(images))):
            scenes[scene] = scenes.max() + 1
    return [int(scene) for scene in scenes]
