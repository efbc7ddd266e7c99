"""Every trial whose score reaches a threshold, exactly. The threshold is the floor of the screen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.data.key import TARGET
from dskv.data.trials import TrialList
from dskv.engine.lists import listed_scores
from dskv.engine.routes import Route
from dskv.engine.tiles import Matrix, Tile, run_pass
from dskv.errors import InputError
from dskv.reports.tabular import Tabular
from dskv.scoring.overlap import warn_of_overlap
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.screening import SCREENED_COST, Entries, Screen, is_worth_screening

MAX_HITS = 50_000_000
# A sample shows at once whether a threshold lets far too many pairs through.
SAMPLE_PAIRS, CELLS_A_SAMPLE = 1 << 18, 1 << 16


@dataclass(frozen=True)
class Hits(Tabular):
    """Every trial whose score reaches a threshold, highest first, as `Scores.above` finds them.

    `len` counts them. Equal scores are in the order of their models, and then of their tests.

    Attributes
    ----------
    segments, models
        The ids of all the tests and of all the models.
    rows, columns, scores
        Each hit's place among `models`, its place among `segments`, and its score.
    threshold
        The lowest score that was asked for.
    is_target
        Whether each hit is a target, or None without a key.

    Examples
    --------
    >>> import dskv
    >>> dskv.scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"]).above(1)
    <dskv.Hits: 2 trials with a score of at least 1>
    """

    segments: pl.Series
    models: pl.Series
    rows: np.ndarray
    columns: np.ndarray
    scores: np.ndarray
    threshold: float
    is_target: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __str__(self) -> str:
        return (
            f"{len(self):,} trial{'' if len(self) == 1 else 's'} with a score of at least {self.threshold:g}"
        )

    def __repr__(self) -> str:
        return f"<dskv.Hits: {self}>"

    def to_polars(self) -> pl.DataFrame:
        """Give the hits as a table.

        Returns
        -------
        polars.DataFrame
            A row for each hit: `model`, `segment` and `score`, with `is_target` if there is a key.
        """
        columns = {
            "model": self.models.gather(self.rows),
            "segment": self.segments.gather(self.columns),
            "score": self.scores,
        }
        if self.is_target is not None:
            columns["is_target"] = self.is_target
        return pl.DataFrame(columns)


def search_above(scores: ScoredTrials, threshold: float) -> Hits:
    """Find every trial whose score reaches `threshold`, and which are targets if there is a key."""
    if threshold is None or not math.isfinite(threshold):
        raise InputError(f"a threshold must be a finite number, not {threshold}")
    warn_of_overlap(scores.source, scores.trials)
    resolved = ResolvedTrials(scores.source, scores.trials)
    trials, is_target = resolved.trials, None
    if isinstance(trials, TrialList):
        values = scores.to_numpy()
        chosen = np.flatnonzero(values >= np.float64(threshold))
        chosen = chosen[np.lexsort((trials.columns[chosen], trials.rows[chosen]))]
        rows, columns, values = trials.rows[chosen], trials.columns[chosen], values[chosen]
        if trials.classes is not None:
            is_target = trials.classes[chosen] == TARGET
    else:
        matrix = scores.source.matrix().under(trials.cells)
        rows, columns, values = above_in_matrix(matrix, threshold, trials.triangle)
        if trials.has_key:
            is_target = resolved.grid_key.row_speakers[rows] == resolved.grid_key.column_speakers[columns]
    order = np.argsort(-values, kind="stable")
    is_target = None if is_target is None else is_target[order]
    return Hits(
        trials.segments, trials.models, rows[order], columns[order], values[order], threshold, is_target
    )


def above_in_matrix(matrix: Matrix, threshold: float, triangle: bool, limit: int = MAX_HITS) -> Entries:
    """Find the trials that reach `threshold`, by row and then column. More than `limit` is an error."""
    screens = is_worth_screening(matrix)
    reduction = _Above(float(threshold), limit, screens)
    if math.prod(matrix.shape) > limit:
        reduction.require_room(_least_hits(matrix, threshold, triangle))
    _, parts = run_pass(matrix, reduction, "search", triangle, cost=SCREENED_COST if screens else 1)
    none = Entries(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, matrix.dtype))
    rows, columns, scores = map(np.concatenate, zip(none, *parts, strict=True))
    order = np.argsort(rows.astype(np.int64) * matrix.shape[1] + columns)
    return Entries(rows[order], columns[order], scores[order])


def _least_hits(matrix: Matrix, threshold: float, triangle: bool) -> float:
    """A number that the hits are all but sure to exceed, from the scores of random pairs."""
    cells = math.prod(matrix.shape)
    count = min(SAMPLE_PAIRS, math.ceil(cells / CELLS_A_SAMPLE))
    random = np.random.default_rng(0)
    rows, columns = (random.integers(length, size=count, dtype=np.int32) for length in matrix.shape)
    is_hit = listed_scores(matrix, rows, columns, Route("embeddings", matrix.shape)) >= np.float64(threshold)
    if triangle:
        is_hit &= rows < columns
    if matrix.cells is not None:
        is_hit &= matrix.cells.passes(rows, columns)
    # The root of such a count has a standard deviation of a half.
    return max(math.sqrt(is_hit.sum()) - 3, 0) ** 2 * cells / count


@dataclass(frozen=True)
class _Above:
    """The entries that reach the threshold. Each result carries the reduction, for its limit."""

    threshold: float
    limit: int
    screens: bool

    def require_room(self, count: float) -> None:
        if count > self.limit:
            raise InputError(
                f"more than {self.limit:,} trials have a score of at least {self.threshold:g}, which is "
                "too many to hold in memory: raise the threshold, or search for each test's best models"
            )

    def map(self, tiles: Iterator[Tile]) -> "tuple[_Above, list[tuple[np.ndarray, ...]]]":
        screen, parts, count = Screen(), [], 0
        threshold = np.float64(self.threshold)  # In float32 it would be rounded, and might pass a score.
        for tile in tiles:
            entries = screen.entries(tile, self.threshold) if self.screens else None
            if entries is None:
                dense = tile.dense()
                cells = np.flatnonzero(dense >= threshold)
                rows, columns = np.divmod(cells, tile.shape[1])
                scores = dense.take(cells)
            else:
                rows, columns, scores = (values[entries.scores >= threshold] for values in entries)
            count += len(scores)
            self.require_room(count)
            if len(scores):
                rows, columns = rows + tile.rows.start, columns + tile.columns.start
                parts.append((rows.astype(np.int32), columns.astype(np.int32), scores))
        return self, [tuple(map(np.concatenate, zip(*parts, strict=True)))] if parts else []

    @staticmethod
    def merge(results: "list[tuple[_Above, list]]") -> "tuple[_Above, list[tuple[np.ndarray, ...]]]":
        reduction = results[0][0]
        parts = [part for _, found in results for part in found]
        reduction.require_room(sum(len(scores) for *_, scores in parts))
        return reduction, parts
