"""Watch lists and identification: each test's best models, exactly.

Equal scores go to the model that comes first. Where scores rise with a dot product, `screening` spares most
pairs their exact score. That needs a floor, which for the best models is the k-th best score so far.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from dskv import kernels
from dskv.caching import cached_property
from dskv.data.arrays import places_in_runs, spans
from dskv.data.contents import column_values
from dskv.data.key import SPOOF, GridKey, has_spoofs
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.engine.tiles import TILE_SHAPE, Matrix, Tile, run_pass
from dskv.errors import InputError, option
from dskv.metrics.identification import IdentificationRates, identification_rates
from dskv.reports.tabular import Tabular
from dskv.scoring.overlap import warn_of_overlap
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.screening import SCREENED_COST, Screen, is_worth_screening

if TYPE_CHECKING:
    import xarray

MAX_MATCHES = 1_000_000_000
# A large search cuts the matrix into squares, and deals their diagonals out to up to so many hands.
SQUARE, MOST_HANDS, FEWEST_HANDS = max(TILE_SHAPE), 32, 6
# Without a screen, stages pay from this `k` on, until it is over this share of the models.
LEAST_STAGED_K, MOST_STAGED_SHARE = 100, 0.1
TALLEST_TASK = 64
RUN_PAIRS = 1 << 20
SQUARE_TILE = 512, 512
# For each run of tests, the keys of each test's best entries, in no order.
Found = dict[tuple[int, int], np.ndarray]
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Best:
    """Scores and model rows by test and rank. A test with too few trials has NaN and -1 at the end."""

    scores: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Matches(Tabular):
    """Each test's best models, best first, as `Scores.top_k` finds them.

    Attributes
    ----------
    segments, models
        The ids of the tests and of all the models.
    best
        Its `scores` and its `rows` among `models` are arrays of tests by ranks.
    is_right
        Whether each match is a target, or None without a key.
    is_enrolled
        Whether each test's speaker has a model, or None without a key.
    without_self
        If a test can match itself, or a model made of it, the matches without those. `rates` counts these.
    is_spoof
        Whether each test is a spoof, or None if none is. `rates` leaves those out.

    Examples
    --------
    >>> import dskv
    >>> dskv.Backend().score(dskv.simulate(20, 5, 8)).top_k(3)
    <dskv.Matches: the best 3 models of 100 tests>
    """

    segments: pl.Series
    models: pl.Series
    best: Best
    is_right: np.ndarray | None = None
    is_enrolled: np.ndarray | None = None
    without_self: "Matches | None" = None
    is_spoof: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<dskv.Matches: the best {self.best.rows.shape[1]} models of {len(self.segments):,} tests>"

    @cached_property
    def rates(self) -> IdentificationRates | None:
        """A dict of the top-k accuracy and the open-set error rates, or None without a key."""
        if self.without_self is not None:
            return self.without_self.rates
        if self.is_right is None or self.is_enrolled is None:
            return None
        # A pair rule may leave a test no model at all, and so nothing to get right or wrong.
        met = self.best.rows[:, 0] >= 0
        if self.is_spoof is not None:
            met &= ~self.is_spoof
        return identification_rates(self.best.scores[met, 0], self.is_right[met], self.is_enrolled[met])

    def to_xarray(self) -> "xarray.Dataset":
        """Give the matches as arrays of tests by ranks, which count from 1.

        Returns
        -------
        xarray.Dataset
            `model(segment, rank)` and `score(segment, rank)`, with `is_target` if there is a key. A test with
            too few trials has "" and NaN at its last ranks.
        """
        import xarray

        dims = ("segment", "rank")
        names = np.append(column_values(self.models), "")  # The row -1 of a missing match finds the "".
        variables = {"model": (dims, names[self.best.rows]), "score": (dims, self.best.scores)}
        if self.is_right is not None:
            variables["is_target"] = (dims, self.is_right)
        ranks = np.arange(self.best.rows.shape[1]) + 1
        return xarray.Dataset(variables, {"segment": column_values(self.segments), "rank": ranks})

    def to_polars(self) -> pl.DataFrame:
        """Give the matches as a table.

        Returns
        -------
        polars.DataFrame
            A row for each match: `segment`, `rank`, `model` and `score`, with `is_target` if there is a key.
        """
        tests, ranks = np.nonzero(self.best.rows >= 0)
        columns = {
            "segment": self.segments.gather(tests),
            "rank": ranks + 1,
            "model": self.models.gather(self.best.rows[tests, ranks]),
            "score": self.best.scores[tests, ranks],
        }
        if self.is_right is not None:
            columns["is_target"] = self.is_right[tests, ranks]
        return pl.DataFrame(columns)


def search(scores: ScoredTrials, k: int) -> Matches:
    """Find each test's `k` best models, and which of them are right if there is a key."""
    trials = scores.trials
    if k > _candidates(trials):
        raise InputError(
            f"{option('k', k)} is not between 1 and the number of models, {_candidates(trials):,}"
        )
    if k * len(trials.segments) > MAX_MATCHES:
        raise InputError(
            f"{option('k', k)} for {len(trials.segments):,} tests is over the limit of "
            f"{MAX_MATCHES:,} matches"
        )
    warn_of_overlap(scores.source, trials)
    resolved = ResolvedTrials(scores.source, trials)
    if isinstance(resolved.trials, TrialList):
        return _search_list(scores.to_numpy(), resolved.trials, k)
    return _search_grid(scores, resolved, k)


def _candidates(trials: Trials) -> int:
    """The number of models that a test meets. In a triangle it does not meet itself."""
    return len(trials.models) - 1 if trials.triangle else len(trials.models)


def _search_list(values: np.ndarray, trials: TrialList, k: int) -> Matches:
    n_tests = len(trials.segments)
    best = best_in_list(values, trials.rows, trials.columns, n_tests, k)
    if not trials.has_key:
        return Matches(trials.segments, trials.models, best)
    tests = np.arange(n_tests)
    rows, columns = trials.targets()
    found = best.rows.astype(np.int64) * n_tests + tests[:, None]
    is_right = np.isin(found, rows.astype(np.int64) * n_tests + columns)
    is_spoof = None
    if has_spoofs(trials.classes):
        is_spoof = np.isin(tests, trials.columns[trials.classes == SPOOF])
        logger.info("the rates of the search leave out %s spoofed tests", f"{is_spoof.sum():,}")
    return Matches(trials.segments, trials.models, best, is_right, np.isin(tests, columns), is_spoof=is_spoof)


def _search_grid(scores: ScoredTrials, resolved: ResolvedTrials, k: int) -> Matches:
    grid = resolved.trials
    if grid.triangle and not scores.source.info.is_symmetric:
        raise InputError(
            f"a search within one set needs a symmetric score: use {option('norm', 's')} or "
            f"{option('norm', 'as')}, or name two sets"
        )
    assert isinstance(grid, TrialGrid)
    matrix = scores.source.matrix().under(grid.cells)
    if not grid.has_key:
        return Matches(grid.segments, grid.models, best_in_matrix(matrix, k, grid.triangle))
    key = resolved.grid_key
    models, tests = key.row_speakers, key.column_speakers
    n_left_out = np.bincount(key.left_out % len(tests), minlength=len(tests))
    # Find enough that `k` remain once the self-trials are set aside.
    best = best_in_matrix(matrix, min(k + int(n_left_out.max()), _candidates(grid)), grid.triangle)
    is_enrolled = _own_models(key) > n_left_out

    def labelled(best: Best, without_self: Matches | None = None) -> Matches:
        is_right = (models[best.rows] == tests[:, None]) & (best.rows >= 0)
        return Matches(grid.segments, grid.models, best, is_right, is_enrolled, without_self)

    if not len(key.left_out):
        return labelled(best)
    return labelled(Best(best.scores[:, :k], best.rows[:, :k]), labelled(_without_self_trials(best, key, k)))


def _own_models(key: GridKey) -> np.ndarray:
    """How many models of its own speaker each test meets, with those that are made of it."""
    models, tests = key.row_speakers, key.column_speakers
    counts = np.bincount(models, minlength=tests.max() + 1)[tests]
    if key.cells is None:
        return counts - 1 if key.triangle else counts
    order = np.argsort(models, kind="stable")
    firsts = np.searchsorted(models[order], tests)
    passing = np.zeros(len(tests), np.int64)
    for run in spans(len(tests), max(1, RUN_PAIRS // max(1, int(counts.max())))):
        own = counts[run]
        places = np.repeat(np.arange(len(own)), own)
        rows = order[firsts[run][places] + places_in_runs(own)]
        columns = places + run.start
        passes = key.cells.passes(rows, columns) & ((rows != columns) | (not key.triangle))
        passing[run] = np.bincount(places[passes], minlength=len(own))
    return passing


def _without_self_trials(best: Best, key: GridKey, k: int) -> Best:
    """The first `k` of each test's best models that the key does not leave out."""
    is_left_out = key.is_left_out(best.rows, np.arange(len(best.rows))[:, None])
    order = np.argsort(is_left_out, axis=1, kind="stable")[:, :k]
    scores, rows = np.where(is_left_out, np.nan, best.scores), np.where(is_left_out, -1, best.rows)
    return Best(np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1))


def best_in_matrix(matrix: Matrix, k: int, triangle: bool) -> Best:
    """Find each column's `k` best rows. In a triangle every pair serves both of its vectors."""
    if matrix.dtype is not np.float32:
        return _best_by_sorting(matrix, k, triangle)
    keys = np.full((matrix.shape[1], k), kernels.NO_ENTRY)
    floors = np.full(matrix.shape[1], -np.inf, np.float32)
    screens = is_worth_screening(matrix, k)
    needs_floors = screens or LEAST_STAGED_K <= k <= MOST_STAGED_SHARE * matrix.shape[0]
    for stage in _stages(matrix.shape[0]) if needs_floors else [_Stage(0, 1, 1)]:
        reduction = _TopK(k, triangle, floors, stage, screens)
        aspect = 1 if stage.first else task_aspect(k, triangle)
        cost = stage.share * (SCREENED_COST if screens else 1)
        _, found = run_pass(matrix, reduction, "search", triangle, stage.tile_shape, aspect=aspect, cost=cost)
        while found:
            (start, stop), part = found.popitem()
            keys[start:stop] = _best_of([keys[start:stop], part], k)
        floors = np.fmax(kernels.scores_and_rows(keys.min(axis=1))[0], -np.inf)
    keys.sort()
    return Best(*kernels.scores_and_rows(keys[:, ::-1]))


@dataclass(frozen=True)
class _Stage:
    """The tiles of one pass: those of the hands from `first` up to `stop`, of so many `hands`."""

    first: int
    stop: int
    hands: int

    @property
    def share(self) -> float:
        return (self.stop - self.first) / self.hands

    @property
    def tile_shape(self) -> tuple[int, int] | None:
        """Once there are floors, a tile's scores are seldom made, so a whole square only saves Python."""
        if self.hands == 1:
            return None
        return SQUARE if self.first else SQUARE // 4, SQUARE

    def holds(self, tile: Tile) -> bool:
        diagonal = tile.columns.start // SQUARE - tile.rows.start // SQUARE
        return self.first <= diagonal % self.hands < self.stop


def _stages(models: int) -> list[_Stage]:
    """Passes over ever more of the matrix. Each starts from the floors that all earlier tasks have found.

    A task that began with no floors would recheck more pairs than it could screen or, with a large `k`,
    keep most of its scores only to drop them later. Diagonals give every vector its share of each pass,
    and in a sorted set the first holds its own speaker, for a high floor.
    """
    hands = min(models // SQUARE, MOST_HANDS)
    if hands < FEWEST_HANDS:
        return [_Stage(0, 1, 1)]
    middle = round(math.sqrt(hands))
    return [_Stage(0, 1, hands), _Stage(1, middle, hands), _Stage(middle, hands, hands)]


def task_aspect(k: int, triangle: bool) -> int:
    """Return how many times more models than tests a task of the search should have."""
    # Each task finds its tests' best afresh, so a large k wants tasks of many models and few tests.
    return 1 if triangle else min(k, TALLEST_TASK)


def best_in_list(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, tests: int, k: int) -> Best:
    """Find the `k` best rows of each of this many `tests`, among listed trials and their scores."""
    trials = pl.LazyFrame({"test": columns, "score": values, "row": rows})
    ranked = (
        trials.filter(pl.col("score").rank("dense", descending=True).over("test") <= k)
        .unique(["test", "row"])
        .sort("test", "score", "row", descending=[False, True, False])
        .with_columns(rank=pl.int_range(pl.len()).over("test"))
        .filter(pl.col("rank") < k)
        .collect()
    )
    best = Best(np.full((tests, k), np.nan, values.dtype), np.full((tests, k), -1, np.int32))
    places = ranked["test"].to_numpy(), ranked["rank"].to_numpy()
    best.scores[places], best.rows[places] = ranked["score"].to_numpy(), ranked["row"].to_numpy()
    return best


@dataclass(frozen=True)
class _TopK:
    """The best of each test in the tiles of a `stage`. No score under a test's floor is wanted."""

    k: int
    both_ways: bool
    floors: np.ndarray
    stage: _Stage
    screens: bool

    def map(self, tiles: Iterator[Tile]) -> tuple[int, Found]:
        pools: dict[tuple[int, int], kernels.Pools] = {}
        screen = Screen()

        def pools_of(tests: slice) -> kernels.Pools:
            if (run := (tests.start, tests.stop)) not in pools:
                pools[run] = kernels.Pools.empty(self.floors[tests], self.k)
            return pools[run]

        for tile in filter(self.stage.holds, tiles):
            by_column = pools_of(tile.columns)
            by_row = pools_of(tile.rows) if self.both_ways else None
            row_floors = None if by_row is None else by_row.least
            entries = screen.entries(tile, by_column.least, row_floors) if self.screens else None
            if entries is None:
                scores = kernels.uniform(tile.dense(), np.float32)
                kernels.push_tile(scores, tile.rows.start, by_column, False)
                if by_row is not None:
                    kernels.push_tile(scores, tile.columns.start, by_row, True)
            else:
                rows, columns, scores = entries
                kernels.push_listed(scores, tile.rows.start, rows, columns, by_column)
                if by_row is not None:
                    kernels.push_listed(scores, tile.columns.start, columns, rows, by_row)
        return self.k, {run: _best_of([pool.filled()], self.k) for run, pool in pools.items()}

    @staticmethod
    def merge(results: list[tuple[int, Found]]) -> tuple[int, Found]:
        k = results[0][0]
        runs = {run for _, found in results for run in found}
        return k, {run: _best_of([found[run] for _, found in results if run in found], k) for run in runs}


def _best_by_sorting(matrix: Matrix, k: int, triangle: bool) -> Best:
    """The slower way, for scores too wide to share one integer key with their row."""
    best = Best(np.full((matrix.shape[1], k), np.nan), np.full((matrix.shape[1], k), -1, np.int32))
    for start, part in run_pass(matrix, _SortedTopK(k, triangle), "search", triangle, SQUARE_TILE).items():
        tests = slice(start, start + len(part.rows))
        best.scores[tests], best.rows[tests] = part.scores, np.where(np.isnan(part.scores), -1, part.rows)
    return best


@dataclass(frozen=True)
class _SortedTopK:
    """The best of each run of tests, by the run's start. Square tiles give both sides the same runs."""

    k: int
    both_ways: bool

    def map(self, tiles: Iterator[Tile]) -> dict[int, Best]:
        found: dict[int, Best] = {}
        for tile in tiles:
            scores = tile.dense()
            views = [(scores.T, tile.columns, tile.rows)]
            if self.both_ways:
                views.append((scores, tile.rows, tile.columns))
            for values, tests, models in views:
                none = Best(np.full((len(values), self.k), np.nan), np.full((len(values), self.k), -1))
                rows = np.broadcast_to(np.arange(models.start, models.stop), values.shape)
                found[tests.start] = _sorted_best([found.get(tests.start, none), Best(values, rows)])
        return found

    @staticmethod
    def merge(results: list[dict[int, Best]]) -> dict[int, Best]:
        starts = {start for result in results for start in result}
        return {start: _sorted_best([each[start] for each in results if start in each]) for start in starts}


def _sorted_best(candidates: list[Best]) -> Best:
    """As many of the best as the first candidate has. NaN sorts last."""
    scores = np.hstack([each.scores for each in candidates])
    rows = np.hstack([each.rows for each in candidates])
    order = np.lexsort((rows, -scores))[:, : candidates[0].rows.shape[1]]
    return Best(np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1))


def _best_of(candidates: list[np.ndarray], k: int) -> np.ndarray:
    keys = candidates[0] if len(candidates) == 1 else np.hstack(candidates)
    if keys.shape[1] > k:
        keys.partition(-k)
    return np.ascontiguousarray(keys[:, -k:])
