"""Sorting test stimuli into groups that can be taken for independent of each other.

Frames of one shot look alike, and slow noise makes their pictures alike too. If that one picture
happens to suit that one shot, it is a single coincidence, however many frames there are.

`likeness` is (stimuli, stimuli), as `centred_likeness` gives it. `adjacency` is (stimuli, stimuli)
too, and counts how often two were shown one after the other.
"""

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from voxelsight_data.dataset import Array

LOOK_ALIKE = 0.5  # unrelated photographs seldom reach this likeness
CLEAR, FAINT = 3.0, 1.0  # serial dependence, in standard deviations of a random order's


def group_means(values: Array, groups: Array) -> Array:
    """(groups, ...): the means along the first axis, for `groups` that count from 0."""
    members = sparse.csr_array((1 / np.bincount(groups)[groups], (groups, range(len(groups)))))
    return np.asarray(members @ values)


def block_means(matrix: Array, groups: Array) -> Array:
    """(groups, groups): the mean of each block of a matrix (stimuli, stimuli)."""
    return group_means(group_means(matrix, groups).T, groups).T


def centred_likeness(products: Array) -> Array:
    """The correlations of the stimuli's departures from their mean, from their dot products."""
    centred = products - products.mean(0) - products.mean(1, keepdims=True) + products.mean()
    lengths = np.sqrt(centred.diagonal().clip(1e-12))
    return np.asarray(centred / np.outer(lengths, lengths))


def look_alikes(likeness: Array) -> Array:
    """Groups (stimuli,) whose members are much alike on average, whenever they were shown."""
    if len(likeness) < 2:
        return np.zeros(len(likeness), int)
    distances = squareform(1 - likeness, checks=False).clip(0)
    tree = hierarchy.linkage(distances, "average")
    return np.asarray(hierarchy.fcluster(tree, 1 - LOOK_ALIKE, "distance") - 1)


def serial_dependence(likeness: Array, adjacency: Array, among: Array | None = None) -> float:
    """How much more alike neighbours in time are than other pairs, as a z-score (Mantel's).

    `among` is (stimuli, stimuli), the pairs to consider.
    """
    pairs = np.triu(np.ones_like(likeness, bool) if among is None else among, 1)
    alike, adjacent = likeness[pairs], adjacency[pairs]
    if len(alike) < 3 or not np.ptp(alike) or not np.ptp(adjacent):
        return 0.0
    return float(np.corrcoef(alike, adjacent)[0, 1] * np.sqrt(len(alike)))


def _joined(groups: Array, first: Array, second: Array) -> Array:
    """`groups` (stimuli,), after each of the groups `first` is joined to that of `second`."""
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (groups.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][groups])


def independent_groups(likeness: Array, adjacency: Array) -> Array:
    """Groups (stimuli,) of look-alikes, which grow along time until neighbours are not alike."""
    groups = look_alikes(likeness)
    if serial_dependence(likeness, adjacency) < CLEAR:
        return groups
    while True:
        alike, adjacent = block_means(likeness, groups), block_means(adjacency, groups)
        sizes = np.bincount(groups)
        adjacent *= np.outer(sizes, sizes)
        if serial_dependence(alike, adjacent) < FAINT:
            return groups
        first, second = np.nonzero(np.triu(adjacent, 1))
        strength = (alike * adjacent)[first, second]
        strongest = np.argsort(-strength)[: 1 + len(sizes) // 20]
        groups = _joined(groups, first[strongest], second[strongest])


def with_blocks(groups: Array, same_category: Array, adjacency: Array) -> Array:
    """`groups` (stimuli,), joined over each block of one category if categories came in blocks."""
    if serial_dependence(same_category.astype(float), adjacency) < CLEAR:
        return groups
    first, second = np.nonzero(same_category & (adjacency > 0))
    return _joined(groups, groups[first], groups[second])
