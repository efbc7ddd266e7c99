"""Where to cut a tree of unit vectors so that its clusters are speakers.

The measure is the silhouette: how much nearer a vector is to its own cluster than to the next. It needs no
model of a speaker, and keeps one speaker's recording sessions together. Here the next cluster is the one that
the tree joins, so every cut is judged at once and no vector is read again.
"""

import numpy as np

from dskv import kernels
from dskv.adaptation.linkage import Tree

# Neighbours by chance have a silhouette too: about this many deviations of an impostor's cosine. That is what
# a vector scores by staying alone, unless its cluster has far more vectors than chance gathers.
CHANCE_SILHOUETTE = 1.4
CHANCE_SIZE = 6
# The halves of a cluster may be two speakers if their cosine is under this share of the way from a typical
# next speaker's to a typical speaker's own.
SIMILAR_SPEAKERS = 0.45


def cut_into_speakers(tree: Tree, deviation: float, copy_cosine: float) -> tuple[np.ndarray, float]:
    """Cut a tree of cosines, given the `deviation` of an impostor's. Copies count as one vector.

    Returns each vector's cluster, numbered from 0, and the mean silhouette, in which a lone vector has 0.
    """
    count = tree.leaves
    is_copy = tree.heights >= copy_cosine
    is_unit = is_copy & ~is_copy[tree.parents]
    sizes = np.maximum(tree.totals(is_unit), 1)
    pairs = np.r_[np.zeros(count), sizes[tree.children].prod(axis=1)] * ~is_copy
    cosines = np.minimum(tree.heights, copy_cosine)
    own = tree.totals(pairs * cosines) / np.maximum(tree.totals(pairs), 1)
    nearest = cosines[tree.parents]
    # Each cluster pays one deviation, or chance clumps among a speaker's weak vectors would do as well.
    gains = np.where(is_copy, 0, (sizes * (own - nearest) - deviation) / (1 - nearest))

    first_sizes = sizes[kernels.highest_marked(tree.parents, tree.best_level(gains) | is_copy)]
    alone = CHANCE_SILHOUETTE * deviation * np.minimum(1, CHANCE_SIZE / first_sizes)
    is_whole = tree.best_level(gains + alone * is_unit) | is_copy

    # One level cannot suit all voices: children's, say, are more alike than adults'.
    tops = tree.tops(is_whole)
    if len(joined := tops[~is_copy[tops]]):
        low, high = np.median(nearest[joined]), np.median(own[joined])
        is_close = tree.heights > low + SIMILAR_SPEAKERS * (high - low)
        tops = tree.tops(is_whole & (is_copy | is_close | kernels.beats_its_parts(tree.parents, gains)))
    silhouettes = np.where(is_copy, 0, (own - nearest) / (1 - nearest))[tops]
    return np.unique(tops, return_inverse=True)[1], float(silhouettes.mean())
