"""The baseline of Wang and Koshinaka (2017): cosine mean shift, then DT-PLDA on its clusters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np

from dskv.adaptation.base import AdaptationResult
from dskv.adaptation.clustering import as_side
from dskv.adaptation.discriminative import PairwiseAdaptation, train_discriminative, training_threshold
from dskv.adaptation.pairs import require_plda
from dskv.backend.backend import Backend
from dskv.backend.prepared import PairKernel, Prepared
from dskv.backend.preparing import transformed
from dskv.backend.scorers.base import Batch
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.transforms import squared_lengths
from dskv.data.arrays import spans
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.data.key import PLAIN_CLASSES, GridKey
from dskv.engine import parallel
from dskv.engine.tiles import Matrix, Side, Tile, run_pass
from dskv.errors import InputError, option
from dskv.options import Option
from dskv.scoring.search import best_in_matrix

QUANTILE = 0.003
MOST_NEIGHBOURS = 500
MOST_SHIFTS = 50
# Vectors with a higher mean squared cosine than this lie along one line.
ALONG_ONE_LINE = 0.9


@dataclass(frozen=True, kw_only=True)
class MeanShift(PairwiseAdaptation):
    """Cluster the vectors by mean shift, and train the PLDA's four scales with the clusters as speakers.

    Parameters
    ----------
    quantile
        The size of the clustering window, as the share of all vectors that it holds on average.
    speakers
        Choose the window that finds about this many speakers, in place of `quantile`.
    """

    name: ClassVar[str] = "mean-shift"
    quantile: Annotated[float, Option(least=0, most=1)] = QUANTILE
    speakers: Annotated[int | None, Option(least=2, excludes=("quantile",))] = None

    def adapt(self, backend: Backend, embeddings: Embeddings) -> AdaptationResult:
        """Return a DT-PLDA, unless the clusters give no target pairs or no non-target pairs."""
        require_plda(backend)
        count = len(embeddings)
        if self.speakers is not None and self.speakers > count:
            raise InputError(
                f"{option('speakers')} is {self.speakers:,}, "
                f"but {embeddings.origin} has only {count:,} vectors"
            )
        if count < 3:
            return AdaptationResult(None, f"There are too few vectors to cluster: {count}.")
        with naming_faults(embeddings.ids, embeddings.origin):
            vectors = transformed(backend, embeddings).vectors
            labels = mean_shift(vectors, self.quantile, self.speakers)
        history = {"clusters": int(labels.max()) + 1}
        summary = f"Mean shift found {history['clusters']:,} clusters among {count:,} vectors."
        if not all(GridKey(labels, labels, True).class_sizes()[:PLAIN_CLASSES]):
            return AdaptationResult(None, summary, history)
        scorer, training = train_discriminative(
            backend, embeddings, labels, training_threshold(self.chosen_cost)
        )
        return AdaptationResult(replace(backend, scorer=scorer), summary, history | training)


def mean_shift(vectors: np.ndarray, quantile: float = QUANTILE, clusters: int | None = None) -> np.ndarray:
    """Return each vector's cluster, by mean shift on the sphere with a flat window.

    The window reaches as far as the `quantile` of a vector's neighbours does on average or, given a number
    of `clusters`, as far as comes closest to that number.
    """
    units = _distinct_directions(vectors)
    most = int(quantile * len(units)) - 1 if clusters is None else 4 * len(units) // clusters
    neighbours = max(1, min(most, len(units) - 1, MOST_NEIGHBOURS))
    side = as_side(Prepared(units))
    nearest = best_in_matrix(Matrix(PairKernel(), side, side), neighbours, triangle=True)
    # The mean cosine with a vector's first neighbour, with its second, and so on.
    reaches = nearest.scores.mean(axis=0, dtype=np.float64)
    if clusters is None:
        return _shifted(units, side, reaches[-1])
    low, high = 0, len(reaches) - 1
    tried = []
    while low <= high:
        middle = (low + high) // 2
        tried.append(_shifted(units, side, reaches[middle]))
        if tried[-1].max() >= clusters:
            low = middle + 1
        else:
            high = middle - 1
    return min(tried, key=lambda labels: abs(labels.max() + 1 - clusters))


def _distinct_directions(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors, standardised first if an offset or a wide dimension would decide the cosines."""
    units = Cosine().prepare(Batch(vectors)).vectors
    mean_squared_cosine = np.square(units.T @ units / len(units)).sum()
    deviations = vectors.std(axis=0, dtype=np.float64)
    varies = np.ptp(vectors, axis=0) > 0
    if mean_squared_cosine <= ALONG_ONE_LINE or not varies.any():
        return units
    centred = vectors[:, varies] - vectors[:, varies].mean(axis=0, dtype=np.float64)
    return Cosine().prepare(Batch(centred / deviations[varies])).vectors


def _shifted(units: np.ndarray, side: Side, reach: float) -> np.ndarray:
    """Return each vector's cluster, for a window of the cosines from `reach` up."""
    modes = units.copy()
    support = np.zeros(len(units))
    moving = np.arange(len(units))
    for _ in range(MOST_SHIFTS):
        matrix = Matrix(PairKernel(), as_side(Prepared(modes[moving])), side)
        found = run_pass(matrix, _WindowSums(float(reach)), "mean shift")
        sums = np.vstack([found[start] for start in sorted(found)])
        support[moving] = sums[:, -1]
        has_direction = sums[:, :-1].any(axis=1)
        moving, sums = moving[has_direction], sums[has_direction]
        moved = Cosine().prepare(Batch(sums[:, :-1])).vectors
        has_moved = squared_lengths(moved - modes[moving]) > 1e-6 * (1 - reach)
        modes[moving] = moved
        moving = moving[has_moved]
        if not len(moving):
            break
    kept = as_side(Prepared(_strongest_modes(modes, support, reach)))
    nearest = best_in_matrix(Matrix(PairKernel(), kept, side), 1, triangle=False).rows
    return np.unique(nearest[:, 0], return_inverse=True)[1]


def _strongest_modes(modes: np.ndarray, support: np.ndarray, reach: float) -> np.ndarray:
    """Leave out each mode that lies within the window of a better supported one."""
    kept = modes[:0]
    order = np.argsort(-support, kind="stable")
    for run in spans(len(modes), 1024):
        block = modes[order[run]]
        block = block[(block @ kept.T < reach).all(axis=1)]
        is_near = block @ block.T >= reach
        stays = np.ones(len(block), bool)
        for place in range(len(block)):
            if stays[place]:
                stays[place + 1 :] &= ~is_near[place, place + 1 :]
        kept = np.vstack([kept, block[stays]])
    return kept


@dataclass(frozen=True)
class _WindowSums:
    """For each run of modes, the sum of the vectors in each one's window, and their number."""

    reach: float
    merge = staticmethod(parallel.added)

    def map(self, tiles: Iterator[Tile]) -> dict[int, np.ndarray]:
        sums: dict[int, np.ndarray] = {}
        for tile in tiles:
            inside = (tile.dense() >= self.reach).astype(np.float32)
            part = np.column_stack([inside @ tile.column_block.vectors, inside.sum(axis=1)])
            sums[tile.rows.start] = sums.get(tile.rows.start, np.zeros(1)) + part
        return sums
