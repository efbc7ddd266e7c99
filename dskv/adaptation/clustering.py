"""Nearest neighbours on the engine's search, and linked groups. Memory is linear in the vectors."""

import numpy as np

from dskv.backend.prepared import PairKernel, Prepared
from dskv.data.arrays import Rows
from dskv.engine import parallel
from dskv.engine.tiles import Matrix, Side, block_spans
from dskv.scoring.search import Best, best_in_matrix


def as_side(entries: Prepared) -> Side:
    """Return vectors that this process holds as one side of a matrix."""
    shared = parallel.share(entries.vectors), parallel.hold((entries.terms, entries.extras))
    blocks = parallel.persist(_block, block_spans(len(entries)), shared=shared, label="prepare")
    return Side(blocks, len(entries))


def _block(run: slice, vectors: Rows, rest: tuple[np.ndarray | None, dict[str, np.ndarray]]) -> Prepared:
    terms, extras = rest
    extras = {name: values[run] for name, values in extras.items()}
    return Prepared(vectors[run], None if terms is None else terms[run], extras)


def nearest_others(points: Prepared, count: int) -> Best:
    """Return the `count` others that score highest with each point. Of equals, the first comes first."""
    side = as_side(points)
    return best_in_matrix(Matrix(PairKernel(), side, side), count, triangle=True)


def nearest_among(candidates: np.ndarray, points: np.ndarray, count: int) -> Best:
    """Return the `count` candidates whose products with each point are highest, best first."""
    matrix = Matrix(PairKernel(), as_side(Prepared(candidates)), as_side(Prepared(points)))
    return best_in_matrix(matrix, count, triangle=False)


def nearest_points(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each float32 point's `count` nearest others and their squared distances, nearest first."""
    squares = np.einsum("ij,ij->i", points, points, dtype=np.float64)
    best = nearest_others(Prepared(points, (-squares / 2).astype(np.float32)), count)
    return best.rows, -2 * best.scores


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the groups of `count` points that links from `first` to `second` join, by first appearance."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]
