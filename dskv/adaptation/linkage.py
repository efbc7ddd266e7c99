"""The tree of average linkage, from the engine's nearest neighbours. Memory is linear in the vectors."""

from dataclasses import dataclass

import numpy as np

from dskv import kernels
from dskv.adaptation.clustering import nearest_others
from dskv.backend.prepared import Prepared
from dskv.caching import cached_property
from dskv.engine.stopping import check_cancelled

NEIGHBOURS = 16
# The search and the merging round a score differently, by at most this share of its terms.
ROUNDING = 2e-6
# A pass over more than FEW_CLUSTERS must merge this share of them, or the next one is less strict.
LEAST_PROGRESS = 0.1
FEW_CLUSTERS = 1000


@dataclass(frozen=True)
class Tree:
    """A tree of merges. Its n leaves are the nodes 0 to n - 1, and the merges follow from the best down.

    Attributes
    ----------
    children
        The two nodes of each merge.
    heights
        For each node, the mean score between its two children. A leaf has infinity.
    neighbours
        Each leaf's nearest others, best first.
    """

    children: np.ndarray
    heights: np.ndarray
    neighbours: np.ndarray

    @property
    def leaves(self) -> int:
        """The number of leaves."""
        return len(self.children) + 1

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent. The root is its own."""
        parents = np.full(len(self.heights), len(self.heights) - 1)
        parents[self.children] = np.arange(self.leaves, len(parents))[:, None]
        return parents

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return, for each node, the sum of its own value and of all those under it."""
        return kernels.subtree_totals(self.parents, values.astype(np.float64))

    def tops(self, is_whole: np.ndarray) -> np.ndarray:
        """Return each leaf's cluster, as the highest node over it that `is_whole`."""
        return kernels.highest_marked(self.parents, is_whole)[: self.leaves]

    def sampled_pairs(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` seeded leaves under the first child of each merge, and as many under the second."""
        sizes = self.totals(np.arange(len(self.heights)) < self.leaves).astype(np.int64)
        # With the leaves in the order of a dendrogram, a node's start is the sum of the steps up to the root.
        starts, above = np.zeros_like(sizes), self.parents
        starts[self.children[:, 1]] = sizes[self.children[:, 0]]
        for _ in range(len(sizes).bit_length()):
            starts, above = starts + starts[above], above[above]
        order, random = np.argsort(starts[: self.leaves]), np.random.default_rng(0)
        first, second = (
            order[starts[side, None] + random.integers(sizes[side, None], size=(len(side), count))]
            for side in self.children.T
        )
        return first, second

    def level(self, clusters: int) -> np.ndarray:
        """Return which nodes are whole when merging stops at so many clusters."""
        return np.arange(len(self.heights)) < 2 * self.leaves - clusters

    def best_level(self, gains: np.ndarray) -> np.ndarray:
        """Return the level, of two clusters or more, whose clusters' gains have the highest sum."""
        changes = gains[self.leaves :] - gains[self.children].sum(axis=1)
        return self.level(self.leaves - int(np.argmax(np.cumsum(np.r_[0, changes[:-1]]))))


def average_linkage(points: Prepared) -> Tree:
    """Return the tree that merging the two clusters with the highest mean score, again and again, makes.

    There must be two vectors or more. A score is the product of two float32 vectors plus their terms. One
    search lists each vector's neighbours, which settle most merges. The clusters that are left are searched
    again, as their means.
    """
    count = len(points)
    means = points.vectors
    terms = np.zeros(count, np.float32) if points.terms is None else points.terms.copy()
    slack = ROUNDING * float(np.einsum("ij,ij->i", means, means).max() + 2 * np.abs(terms).max())
    sizes, nodes = np.ones(count), np.arange(count)
    children, heights = np.empty((count - 1, 2), np.int64), np.full(2 * count - 1, np.inf)
    done, is_stalled = 0, False
    while len(nodes) > 1:
        check_cancelled()
        clusters = Prepared(means, None if points.terms is None else terms)
        found = nearest_others(clusters, min(NEIGHBOURS, len(nodes) - 1))
        bounds = found.scores[:, -1].astype(np.float64) - slack
        if is_stalled:
            # A huge cluster that is every vector's nearest could take only its own few neighbours in a pass.
            bounds = np.minimum(bounds, np.median(found.scores[:, 0]) - slack)
        if means is points.vectors:
            # The copy waits until the largest search has freed its memory.
            means, neighbours = means.copy(), found.rows
        lists = np.array(found.rows, np.int32, order="C")
        done = kernels.merge_neighbours(means, terms, sizes, lists, bounds, nodes, children, heights, done)
        is_left = nodes >= 0
        share_left = float(is_left.mean())
        is_stalled = share_left == 1 or (share_left > 1 - LEAST_PROGRESS and len(nodes) > FEW_CLUSTERS)
        if share_left == 1:  # Only rounding can keep the best pair from merging.
            slack = 2 * slack + ROUNDING
        means, terms, sizes, nodes = means[is_left], terms[is_left], sizes[is_left], nodes[is_left]
    order = np.argsort(-heights, kind="stable")
    return Tree(np.argsort(order)[children[order[count:] - count]], heights[order], neighbours)
