"""Passes over scores that have a key, a piece at a time: runs of a list, or tiles of a grid."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol

import numpy as np

from dskv import kernels
from dskv.caching import cached_property
from dskv.data.arrays import Rows, spans
from dskv.data.embeddings import float_type
from dskv.data.key import CLASS_NAMES, CLASS_TYPE, NONTARGET, SPOOF, TARGET, GridKey, has_spoofs
from dskv.engine import parallel
from dskv.engine.parallel import Reduction, Result
from dskv.engine.stopping import check_cancelled
from dskv.engine.tiles import Matrix, Tile, run_pass
from dskv.errors import InputError
from dskv.metrics.indexed_scores import GridLayout, IndexedScores, Layout, ListLayout

PIECE_TRIALS = 1 << 18
SMALLEST_TASK, LARGEST_TASK, FEWEST_TASKS = 1 << 20, 1 << 28, 8
# Up to this share of other classes, masking them takes less time than gathering the non-targets.
MOST_MASKED = 1 / 16
# A list of this many trials repays loading the compiled code that gathers a class.
LONG_LIST = 1 << 25
# Comparing a column's speaker with this many rows' takes less time than sorting it.
FEW_ROWS = 128
# In a grid of up to this many cells, NumPy finds the targets in less time than numba takes to load.
FEW_CELLS = 5_000_000


class Piece(Protocol):
    """Some of the trials, which are read one class at a time.

    The non-targets are usually nearly all of a piece. They may then stay where they are, with a NaN score
    for each entry that is no trial of their class. No real score is NaN. Other classes are always gathered.
    """

    def scores(self, class_code: int) -> np.ndarray:
        """The scores of one class, in a flat array that the caller may keep but not change."""

    def conditions(self, class_code: int) -> np.ndarray | None:
        """The condition of each of those scores, or None if the pass has no layout."""

    def indexed(self, class_code: int) -> IndexedScores:
        """The same scores with their rows, columns and conditions. The pass must have a layout."""

    def condition_sizes(self, n_conditions: int) -> np.ndarray:
        """The number of trials, of any class, in each condition. The pass must have a layout."""


class KeyedScores(Protocol):
    """Scores with a class for each, over which passes can run."""

    @property
    def origin(self) -> str:
        """What messages call the key."""

    def class_sizes(self) -> tuple[int, ...]:
        """The number of trials of each class, by class code."""

    def run(self, reduction: Reduction[Piece, Result], label: str, layout: Layout | None = None) -> Result:
        """Reduce all the pieces. With a `layout`, they know their trials' rows, columns and conditions."""


@dataclass(frozen=True)
class KeyedArrays:
    """An array of scores, and one of the same shape with their class codes, or True for the targets.

    Either may be too large to hold, so their values are checked as they are read. Only the first `n_classes`
    codes are valid.
    """

    scores: Rows
    classes: Rows
    origin: str = "the key"
    n_classes: int = len(CLASS_NAMES)

    def has_spoofs(self) -> bool:
        """Whether any trial is spoofed."""
        return self.n_classes > SPOOF and has_spoofs(np.asarray(self.classes))

    def take(self, places: np.ndarray) -> "KeyedArrays":
        """The trials at these places of a list."""
        return replace(self, scores=np.asarray(self.scores)[places], classes=np.asarray(self.classes)[places])

    def read_classes(self) -> np.ndarray:
        """All the class codes, in a flat array."""
        return _read_classes(self.classes, slice(0, self.classes.shape[0]), self.n_classes)

    def class_sizes(self) -> tuple[int, ...]:
        """The number of trials of each class, by class code."""
        sizes = [0] * len(CLASS_NAMES)
        for run in self._runs(slice(0, self.scores.shape[0])):
            classes = _read_classes(self.classes, run, self.n_classes)
            for code in range(self.n_classes):
                if code != NONTARGET:
                    sizes[code] += int(np.count_nonzero(classes == code))
        sizes[NONTARGET] = math.prod(self.scores.shape) - sum(sizes)
        return tuple(sizes)

    def run(self, reduction: Reduction[Piece, Result], label: str, layout: Layout | None = None) -> Result:
        """Reduce all the runs of the arrays."""
        task_trials = min(max(math.prod(self.scores.shape) // FEWEST_TASKS, SMALLEST_TASK), LARGEST_TASK)
        parts = spans(self.scores.shape[0], self._rows_for(task_trials))
        arrays = parallel.share_runs(self.scores, parts), parallel.share_runs(self.classes, parts)
        held_layout = None if layout is None else parallel.hold(layout)
        shared = self.n_classes, held_layout
        tasks = map(self._runs, parts)
        return parallel.reduce(reduction, tasks, *arrays, read=_list_pieces, shared=shared, label=label)

    def _rows_for(self, n_trials: int) -> int:
        return max(1, n_trials // max(1, math.prod(self.scores.shape[1:])))

    def _runs(self, rows: slice) -> tuple[slice, ...]:
        # Reading from a store or a Dask array has a cost for each call, so those take larger pieces.
        step = self._rows_for(PIECE_TRIALS if isinstance(self.scores, np.ndarray) else 16 * PIECE_TRIALS)
        starts = range(rows.start, rows.stop, step)
        return tuple(slice(start, min(start + step, rows.stop)) for start in starts)


def _list_pieces(
    runs: tuple[slice, ...], scores: Rows, classes: Rows, n_classes: int, layout: ListLayout | None
) -> Iterator["ListPiece"]:
    for run in runs:
        check_cancelled()
        values = np.asarray(scores[run], float_type(scores.dtype)).ravel()
        yield ListPiece(
            values, _read_classes(classes, run, n_classes), run, layout, math.prod(scores.shape) >= LONG_LIST
        )


def _read_classes(classes: Rows, run: slice, n_classes: int) -> np.ndarray:
    labels = np.asarray(classes[run]).ravel()
    if labels.dtype.itemsize == 1 and labels.view(np.uint8).max(initial=0) < n_classes:
        return labels.view(CLASS_TYPE)
    is_valid = labels == 0
    for code in range(1, n_classes):
        is_valid |= labels == code
    if not is_valid.all():
        raise InputError(f"labels must be True and False, or 1 and 0, not {labels[~is_valid].tolist()[0]!r}")
    return labels.astype(CLASS_TYPE)


@dataclass(frozen=True)
class ListPiece(Piece):
    """The scores and classes of a `run` of a list."""

    values: np.ndarray
    classes: np.ndarray
    run: slice
    layout: ListLayout | None
    is_of_long_list: bool = False

    def scores(self, class_code: int) -> np.ndarray:
        if class_code == NONTARGET:
            is_other = self.classes != NONTARGET
            # With a layout, the rows, columns and conditions would have to be gathered too.
            if self.layout or np.count_nonzero(is_other) <= MOST_MASKED * len(is_other):
                masked = self.values.copy()
                self._require_numbers(masked)
                masked[np.flatnonzero(is_other)] = np.nan
                return masked
        if self.is_of_long_list and class_code != TARGET:
            gathered = np.empty_like(self.values)
            gathered = gathered[: kernels.gather_class(self.values, self.classes, class_code, gathered)]
        else:
            gathered = self.values.take(self._places(class_code))
        self._require_numbers(gathered)
        return gathered

    def conditions(self, class_code: int) -> np.ndarray | None:
        if self.layout is None:
            return None
        conditions = self.layout.conditions[self.run]
        return conditions.copy() if class_code == NONTARGET else conditions.take(self._places(class_code))

    def indexed(self, class_code: int) -> IndexedScores:
        assert self.layout is not None
        rows = self.layout.rows[self.run].astype(np.int32)
        columns = self.layout.columns[self.run].astype(np.int32)
        conditions = self.layout.conditions[self.run].copy()
        if class_code == NONTARGET:
            return IndexedScores(self.scores(NONTARGET), rows, columns, conditions)
        gathered = IndexedScores(self.values, rows, columns, conditions).take(self._places(class_code))
        self._require_numbers(gathered.scores)
        return gathered

    def condition_sizes(self, n_conditions: int) -> np.ndarray:
        assert self.layout is not None
        return np.bincount(self.layout.conditions[self.run], minlength=n_conditions)

    def _places(self, class_code: int) -> np.ndarray:
        return np.flatnonzero(self.classes == class_code)

    def _require_numbers(self, scores: np.ndarray) -> None:
        """Only the scores that are read are checked, so a pass for the targets does not touch the rest."""
        if np.isnan(scores.max(initial=0)):
            row_length = len(self.values) // (self.run.stop - self.run.start)
            index = self.run.start * row_length + np.isnan(self.values).argmax()
            raise InputError(f"the score at index {index:,} is NaN; every trial needs a score")


@dataclass(frozen=True)
class KeyedMatrix:
    """A grid of scores that are computed a tile at a time, with the key that its speakers give.

    `renew` makes the matrix again, for passes that may come after its cluster has closed. `tile_shape` and
    `cost` are those of `run_pass`.
    """

    matrix: Matrix
    key: GridKey
    origin: str = "the key from the speaker labels"
    renew: Callable[[], Matrix] | None = None
    tile_shape: tuple[int, int] | None = None
    cost: float = 1

    def class_sizes(self) -> tuple[int, ...]:
        """The number of trials of each class, by class code."""
        return self.key.class_sizes()

    def renewed(self) -> "KeyedMatrix":
        """The same scores, where this thread's work now runs."""
        return self if self.renew is None else replace(self, matrix=self.renew())

    def run(
        self, reduction: Reduction["TilePiece", Result], label: str, layout: Layout | None = None
    ) -> Result:
        """Reduce all the tiles that hold trials."""
        assert not isinstance(layout, ListLayout)
        matrix = self.matrix.under(self.key.cells)
        # The tiles carry the rule, so the tasks' key need not.
        over_tiles = _OverTiles(reduction, replace(self.key, rule=None), layout)
        return run_pass(matrix, over_tiles, label, self.key.triangle, self.tile_shape, cost=self.cost)


@dataclass(frozen=True)
class _OverTiles(Generic[Result]):
    """A reduction of pieces, as one of tiles."""

    reduction: Reduction["TilePiece", Result]
    key: GridKey
    layout: GridLayout | None

    def map(self, tiles: Iterator[Tile]) -> Result:
        return self.reduction.map(_tile_pieces(tiles, self.key, self.layout))

    @property
    def merge(self) -> Callable[[list[Result]], Result]:
        return self.reduction.merge


def _tile_pieces(tiles: Iterator[Tile], key: GridKey, layout: GridLayout | None) -> Iterator["TilePiece"]:
    """Find each tile's targets by a join on the speaker, which costs far less than comparing all pairs."""
    is_small = len(key.row_speakers) * len(key.column_speakers) <= FEW_CELLS
    sorted_span = None
    for tile in tiles:
        row_speakers = key.row_speakers[tile.rows]
        column_speakers = key.column_speakers[tile.columns]
        diagonal = tile.rows.start - tile.columns.start if key.triangle else -len(row_speakers)
        if is_small or len(key.row_speakers) <= FEW_ROWS:
            matches = np.flatnonzero(row_speakers[:, None] == column_speakers)
            rows, columns = np.divmod(matches, len(column_speakers))
            is_above = columns > rows + diagonal
            same_speaker = rows[is_above], columns[is_above]
        else:
            if tile.columns != sorted_span:  # Successive tiles mostly share their columns.
                sorted_span = tile.columns
                order = np.argsort(column_speakers, kind="stable")
                ascending = kernels.uniform(column_speakers[order], np.int32)
            row_speakers = kernels.uniform(row_speakers, np.int32)
            same_speaker = kernels.join_speakers(row_speakers, ascending, order, diagonal)
        yield TilePiece(tile, key, same_speaker, layout, is_small)


@dataclass(frozen=True)
class TilePiece(Piece):
    """A tile, with the rows and columns of the cells that have the `same_speaker` on both sides.

    Those are its targets, but for any that a rule or the key leaves out. Its other trials are non-targets.
    """

    tile: Tile
    key: GridKey
    same_speaker: tuple[np.ndarray, np.ndarray]
    layout: GridLayout | None
    is_of_small_grid: bool

    @cached_property
    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the targets."""
        return self._trials_among(*self.same_speaker)

    def scores(self, class_code: int) -> np.ndarray:
        if class_code == TARGET:
            return self._scores_at(*self.targets)
        assert class_code == NONTARGET
        return self._nontarget_scores

    @cached_property
    def _nontarget_scores(self) -> np.ndarray:
        scores = self.tile.dense()
        if self.is_of_small_grid:
            scores[self.same_speaker] = np.nan
        else:
            kernels.blank_cells(scores, *self.same_speaker)
        return scores.ravel()

    def sample(self, class_code: int, share: float) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores and the conditions of a random share of one class. Every run draws the same trials."""
        tile = self.tile
        random = np.random.default_rng([class_code, tile.rows.start, tile.columns.start])
        n_cells = len(self.same_speaker[0]) if class_code == TARGET else math.prod(tile.shape)
        places = np.sort(random.integers(max(n_cells, 1), size=random.poisson(share * n_cells)))
        if class_code == TARGET:
            rows, columns = (each[places] for each in self.same_speaker)
        else:
            rows, columns = np.divmod(places, tile.shape[1])
            is_nontarget = self.key.classes_at(*self._in_grid(rows, columns)) == NONTARGET
            rows, columns = rows[is_nontarget], columns[is_nontarget]
        rows, columns = self._trials_among(rows, columns)
        conditions = None if self.layout is None else self.layout.conditions_at(*self._in_grid(rows, columns))
        return self._scores_at(rows, columns), conditions

    def conditions(self, class_code: int) -> np.ndarray | None:
        if self.layout is None:
            return None
        if class_code == TARGET:
            return self.layout.conditions_at(*self._grid_places(TARGET))
        return self.layout.conditions_in(self.tile.rows, self.tile.columns).ravel()

    def indexed(self, class_code: int) -> IndexedScores:
        conditions = self.conditions(class_code)
        assert conditions is not None
        return IndexedScores(self.scores(class_code), *self._grid_places(class_code), conditions)

    def condition_sizes(self, n_conditions: int) -> np.ndarray:
        assert self.layout is not None
        tile, outside = self.tile, self.tile.outside()
        has_left_out = len(self.targets[0]) < len(self.same_speaker[0])
        if outside is None and not has_left_out:
            return self.layout.sizes_in(tile.rows, tile.columns, n_conditions)
        is_trial = np.ones(tile.shape, bool) if outside is None else ~outside
        is_trial[self.same_speaker] = False
        is_trial[self.targets] = True
        conditions = self.layout.conditions_in(tile.rows, tile.columns)
        return np.bincount(conditions[is_trial], minlength=n_conditions)

    def _grid_places(self, class_code: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column in the whole grid of each entry of `scores`."""
        rows = np.arange(self.tile.rows.start, self.tile.rows.stop, dtype=np.int32)
        columns = np.arange(self.tile.columns.start, self.tile.columns.stop, dtype=np.int32)
        if class_code == TARGET:
            return rows[self.targets[0]], columns[self.targets[1]]
        return np.repeat(rows, len(columns)), np.tile(columns, len(rows))

    def _in_grid(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows + self.tile.rows.start, columns + self.tile.columns.start

    def _trials_among(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells that neither the rule nor the key leaves out."""
        if self.tile.cells is not None and len(rows):
            passes = self.tile.cells.passes(*self._in_grid(rows, columns))
            rows, columns = rows[passes], columns[passes]
        if len(self.key.left_out):
            is_kept = ~self.key.is_left_out(*self._in_grid(rows, columns))
            rows, columns = rows[is_kept], columns[is_kept]
        return rows, columns

    def _scores_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.tile.at(rows, columns) if len(rows) else np.empty(0, np.float32)
