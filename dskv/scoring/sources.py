"""Where scores come from: the `Source` base class, and the sources whose scores exist already."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, spans
from dskv.data.call_sides import as_spelled_in
from dskv.data.embeddings import Embeddings, float_type
from dskv.data.ids import locate, matches, unknown_id_hint
from dskv.data.overlap import Seen
from dskv.data.trials import TrialGrid, TrialList, Trials, trials_from_store
from dskv.engine import outputs, parallel
from dskv.engine.lists import listed_scores
from dskv.engine.places import RelayedArray
from dskv.engine.routes import Origin, Route, choose_route, combined
from dskv.engine.tiles import Cells, Kernel, Matrix, Side, block_spans
from dskv.engine.workdir import Scratch
from dskv.errors import InputError, option
from dskv.io.locations import remove_tree
from dskv.io.output.atomic import writing
from dskv.io.stores.store import Store, StoredArray

# A grid is put in another order this many rows or columns at a time.
BAND = 512
# The entry of `ScoreInfo.system` that holds the pair rule.
PAIRS = "pairs"


@dataclass(frozen=True)
class ScoreInfo:
    """What is known about a source's scores.

    Attributes
    ----------
    origin
        Names the scores in messages.
    is_llr
        Whether they are log likelihood ratios, or None if nobody knows.
    is_symmetric
        Whether a trial keeps its score when its two sides are swapped.
    system
        How they were made, for reports and stores.
    threshold
        The only threshold at which they are calibrated, if they were trained for one.
    decision_threshold
        The lowest score that accepts a trial, if the model that makes them holds one.
    left_out_models, left_out_segments
        Ids that have no scores because a selection removed them.
    is_negated
        Whether this process changed their sign.
    seen
        Records of the data behind the model that makes them.
    warnings
        The warnings that a store has kept.
    self_trials
        The trials that test a segment against itself, for a source that knows them but has no embeddings.
    side_tables
        The ids and the metadata of the models, and of the tests, if those came with the scores.
    """

    origin: str
    is_llr: bool | None = None
    is_symmetric: bool = False
    system: dict[str, Any] = field(default_factory=dict)
    threshold: float | None = None
    decision_threshold: float | None = None
    left_out_models: pl.Series | None = None
    left_out_segments: pl.Series | None = None
    is_negated: bool = False
    seen: tuple[Seen, ...] = ()
    warnings: tuple[str, ...] = ()
    self_trials: TrialList | None = None
    side_tables: tuple[pl.DataFrame | None, pl.DataFrame | None] = (None, None)


@dataclass(frozen=True)
class ScoredEmbeddings:
    """The embeddings that a source compares.

    Row `members[i]` of `enrolled` belongs to the model `model_ids[owners[i]]`, and `owners` ascends. Unless
    the models come from an enrolment map (`is_grouped`), each row is one model. `model_tables` hold
    metadata about the models of such a map, with their ids in the first column.
    """

    model_ids: pl.Series
    model_origin: str
    enrolled: Embeddings
    members: np.ndarray
    owners: np.ndarray
    is_grouped: bool
    tests: Embeddings
    model_tables: Sequence[pl.DataFrame] = ()


class Source(ABC):
    """Gives the scores of trials: by computing them, by reading them, or by combining other sources."""

    info: ScoreInfo
    # All the trials that it has scores for.
    trials: Trials
    # The systems that it combines, if it is a combination.
    parts: Sequence["NamedScores"] = ()

    @abstractmethod
    def at(self, trials: TrialList) -> np.ndarray:
        """Return the score of each listed trial, found by id. A trial without one is an error."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """Return the tiles of `trials`, which must be a grid."""

    def matrix_on(self, grid: TrialGrid) -> Matrix:
        """Return the tiles with their rows and columns in the order of `grid`, which has the same ids.

        By default the scores are copied to the work folder. A source that computes them can do better.
        """
        if grid.triangle and not self.info.is_symmetric:
            raise InputError(
                f"{self.info.origin} has each pair once, in another order than the first system, and its "
                f"scores depend on which side is the model; {how_to_share_trials()}"
            )
        return _reordered(self, *places_in(grid, self.trials), grid)

    def route(self, trials: Trials) -> Route:
        """Return how it will get the scores of `trials`: by `at` for a list, or else as tiles.

        A source must follow the route that it returns, since that is what a dry run reports.
        """
        if self.parts:
            parts = [part.source.route(trials) for part in self.parts]
            return combined(parts, shape_of(trials), listed_count(trials))
        if isinstance(trials, TrialGrid):
            route = choose_route(self._origin(), shape_of(trials))
            return replace(route, is_reordered=not has_same_order(trials, self.trials))
        return choose_route(self._origin(), shape_of(self.trials), len(trials))

    def sampled(self, rows: np.ndarray, columns: np.ndarray) -> "Source":
        """Return a source of only these models and tests. One that has `embeddings` must be able to."""
        raise NotImplementedError

    def _origin(self) -> Origin:
        """Where the scores come from, for a source that keeps the default `route`."""
        return "memory"

    @property
    def embeddings(self) -> ScoredEmbeddings | None:
        """The embeddings that this source compares itself, if it does."""
        return None

    def described_as(self, info: ScoreInfo, trials: Trials | None = None) -> "Source":
        """Return a copy with another `info`, and with any `trials` that a pair rule has narrowed."""
        changed = copy.copy(self)
        # Some sources are frozen, and others are not dataclasses.
        object.__setattr__(changed, "info", info)
        if trials is not None:
            object.__setattr__(changed, "trials", trials)
        return changed

    def with_parts(self) -> Iterator["Source"]:
        """Yield this source and then all that it is made from, the first system first."""
        yield self
        for part in self.parts:
            yield from part.source.with_parts()


@dataclass(frozen=True)
class NamedScores:
    """One of several systems, and the trials of it that are wanted."""

    name: str
    source: Source
    trials: Trials


def how_to_share_trials() -> str:
    """Return the advice for systems whose trials differ."""
    return (
        f"score the same trials in every system, or name the shared ones with {option('key')} "
        f"({option('trials')} when applying a fusion)"
    )


def shape_of(trials: Trials) -> tuple[int, int]:
    """Return the numbers of models and of segments."""
    return len(trials.models), len(trials.segments)


def listed_count(trials: Trials) -> int | None:
    """Return the number of trials in a list, or None for a grid."""
    return len(trials) if isinstance(trials, TrialList) else None


def has_same_order(wanted: Trials, own: Trials) -> bool:
    """Return whether the wanted models and segments come in the order of the own ones."""
    if wanted.models is own.models and wanted.segments is own.segments:
        return True
    return all(np.array_equal(places, np.arange(len(places))) for places in places_in(wanted, own))


def places_in(wanted: Trials, own: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Return the place of each wanted model, and of each wanted segment, among the own ones."""
    return locate(wanted.models, own.models), locate(wanted.segments, own.segments)


@dataclass(frozen=True)
class ListedSource(Source):
    """Scores in memory, one for each trial of a list."""

    values: np.ndarray
    trials: TrialList
    info: ScoreInfo

    def matrix(self) -> Matrix:
        raise TypeError("a list of scores has no tiles")

    def at(self, trials: TrialList) -> np.ndarray:
        own = self.trials
        if own.has_same_trials(trials):
            return self.values
        places = own.places_of(trials)
        if self.info.is_symmetric and len(absent := np.flatnonzero(places < 0)):
            places[absent] = own.places_of(trials.take(absent).swapped())
        _require_scored(places >= 0, trials, own, self.info)
        return self.values[places]


def joined_by_test(source: Source, trials: TrialList) -> Source:
    """Return a countermeasure's scores on some trials, each of which takes the score of its test segment.

    Such scores have one line for each segment. They have no models or a countermeasure's labels, or else the
    trials have no models. Any other source is returned as it is.
    """
    if not isinstance(source, ListedSource) or source.trials.is_anonymous:
        return source
    own = source.trials
    ignores_models = own.has_one_id or own.is_countermeasure_key or trials.has_one_id
    if len(own) != len(own.segments) or not ignores_models:
        return source
    listed = replace(source, trials=own.without_models())
    return replace(source, values=listed.at(trials.without_models()), trials=trials)


@dataclass(frozen=True)
class StoredGrid(Source):
    """A matrix of scores in a store."""

    array: StoredArray
    trials: TrialGrid
    info: ScoreInfo

    def matrix(self) -> Matrix:
        return _indexed_matrix(_StoredKernel(self.array, self.trials.triangle, self.trials.cells), self.array)

    def at(self, trials: TrialList) -> np.ndarray:
        rows, columns = _scored_cells(trials, self.trials, self.info)
        return listed_scores(self.matrix(), rows, columns, self.route(trials))

    def _origin(self) -> Origin:
        return "a store"


@dataclass(frozen=True)
class GivenGrid(Source):
    """A matrix of scores that the caller made, models by segments. It keeps its own precision."""

    values: Rows
    trials: TrialGrid
    info: ScoreInfo

    @property
    def dtype(self) -> np.dtype:
        return float_type(self.values.dtype)

    def matrix(self) -> Matrix:
        return _indexed_matrix(_GivenKernel(self.values), self.values)

    def at(self, trials: TrialList) -> np.ndarray:
        rows, columns = _scored_cells(trials, self.trials, self.info)
        if isinstance(self.values, np.ndarray):
            return self.values[rows, columns].astype(self.dtype, copy=False)
        return listed_scores(self.matrix(), rows, columns, self.route(trials))

    def _origin(self) -> Origin:
        return "memory" if isinstance(self.values, np.ndarray) else "a store"


@dataclass(frozen=True)
class _GivenKernel:
    """Reads where a computing kernel would multiply."""

    values: Rows
    pair_cost: float = np.inf

    def dense(self, rows: range, columns: range) -> np.ndarray:
        # A copy, because consumers write into their tiles.
        cells = self.values[rows.start : rows.stop, columns.start : columns.stop]  # type: ignore[index]
        return np.array(cells, float_type(self.values.dtype), order="C")

    def pairs(
        self, rows: range, columns: range, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        return self.dense(rows, columns)[row_index, column_index]


def _indexed_matrix(kernel: Kernel, scores: Rows) -> Matrix:
    """A matrix whose blocks are ranges of rows and of columns, for a kernel that reads `scores`."""
    rows, columns = (Side([range(s.start, s.stop) for s in block_spans(n)], n) for n in scores.shape)
    return Matrix(kernel, rows, columns, float_type(scores.dtype).type)


def _scored_cells(trials: TrialList, grid: TrialGrid, info: ScoreInfo) -> tuple[np.ndarray, np.ndarray]:
    """Each listed trial's row and column in a grid of scores. A trial that has none is an error."""
    rows = locate(trials.models, grid.models, info.origin)[trials.rows]
    segments = as_spelled_in(grid.segments, trials.segments, trials.sides)
    columns = locate(segments, grid.segments, info.origin)[trials.columns]
    if grid.triangle and info.is_symmetric:
        rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
    is_scored = (rows >= 0) & (columns > (rows if grid.triangle else -1))
    if grid.cells is not None:
        is_scored &= grid.cells.passes(rows, columns)
    _require_scored(is_scored, trials, grid, info)
    return rows, columns


@dataclass(frozen=True)
class _StoredKernel:
    """Reads where a computing kernel would multiply. A triangle has no chunks below its diagonal."""

    array: StoredArray
    triangle: bool
    cells: Cells | None
    pair_cost: float = np.inf

    def dense(self, rows: range, columns: range) -> np.ndarray:
        if not self.triangle or rows.stop <= columns.start:
            return self._read(rows, columns, on_diagonal=False)
        height, width = self.array.chunks
        scores = np.full((len(rows), len(columns)), np.nan, self.array.dtype)
        for top in range(rows.start // height * height, rows.stop, height):
            band = range(max(top, rows.start), min(top + height, rows.stop))
            stored = range(max(columns.start, (top + 1) // width * width), columns.stop)
            if len(stored) and band.start < columns.stop - 1:
                place = np.s_[
                    band.start - rows.start : band.stop - rows.start, stored.start - columns.start :
                ]
                scores[place] = self._read(band, stored, on_diagonal=True)
        return scores

    def pairs(
        self, rows: range, columns: range, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        return self.dense(rows, columns)[row_index, column_index]

    def _read(self, rows: range, columns: range, on_diagonal: bool) -> np.ndarray:
        block = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        scores = self.array[block]
        gaps = np.isnan(scores)
        if self.cells is not None:
            gaps &= self.cells.block(*block)
        if (np.triu(gaps, rows.start - columns.start + 1) if on_diagonal else gaps).any():
            raise InputError(f"{self.array.location} is damaged: a trial's score is NaN; write it again")
        return scores


def stored_source(store: Store) -> StoredGrid | ListedSource:
    """Open the scores of a store. A list is read into memory, and a grid stays on disk."""
    trials = trials_from_store(store)
    attrs = store.attrs
    info = ScoreInfo(
        store.origin,
        attrs["is_llr"],
        attrs["is_symmetric"],
        attrs["system"],
        attrs.get("threshold"),
        attrs.get("decision_threshold"),
        warnings=tuple(attrs.get("warnings", ())),
    )
    if isinstance(trials, TrialGrid):
        if "n_self_trials" in attrs:
            cells = store.load("self_trial") if attrs["n_self_trials"] else np.empty(0, np.int64)
            pairs = TrialList(trials.models, trials.segments, *np.divmod(cells, len(trials.segments)))
            info = replace(info, self_trials=pairs)
        return StoredGrid(RelayedArray.of(store.array("score")), trials, info)
    values = store.load("score")
    if np.isnan(values).any():
        raise InputError(
            f"{store.origin} is damaged: {trials.describe(int(np.isnan(values).argmax()))} is NaN"
        )
    return ListedSource(values, replace(trials, origin=store.origin), info)


def _require_scored(scored: np.ndarray, trials: TrialList, own: Trials, info: ScoreInfo) -> None:
    """Refuse the `trials` that are not `scored` among the `own` trials of the scores with this `info`."""
    if scored.all():
        return
    cause = "score the same list that you evaluate"
    for what, wanted, known in (
        ("test segment", as_spelled_in(own.segments, trials.segments, trials.sides), own.segments),
        ("model", trials.models, own.models),
    ):
        if len(unknown := wanted.filter(matches(wanted, known) < 0)):
            cause = f"it has no {what} {unknown[0]!r}, and {unknown_id_hint(wanted, known)}"
    if rule := info.system.get(PAIRS):
        cause += f". It was scored under {option('pairs', rule)}, so give that rule here too"
    if own.is_anonymous:
        cause = "those scores have no ids"
    raise InputError(
        f"{trials.origin}: {trials.describe(int(np.argmin(scored)))} has no score in {info.origin} "
        f"({len(scored) - np.count_nonzero(scored):,} of {len(scored):,} trials have none); {cause}"
    )


def _reordered(source: Source, rows: np.ndarray, columns: np.ndarray, grid: TrialGrid) -> Matrix:
    """Entry (i, j) is the stored entry (rows[i], columns[j]). A triangle must be symmetric.

    A reordered tile would draw on every chunk of a store. So the grid is copied to the work folder in two
    passes: bands of whole rows have their columns reordered, then bands of whole columns their rows.
    """
    scratch = Scratch("reordered")
    writer = scratch.writer()
    matrix = source.matrix()
    dims = "model", "segment"
    chunks = min(BAND, matrix.shape[0]), min(BAND, outputs.chunk_shape(matrix.shape)[1])
    with writing(writer.location, is_work=True):
        array, half = (
            writer.create(name, dims, matrix.shape, matrix.dtype, chunks) for name in ("score", "half")
        )
        shared = matrix.kernel, parallel.hold(columns), grid.triangle, half
        parallel.map(_reorder_columns, spans(len(rows), BAND), shared=shared, label="reorder tests")
        bands = spans(len(columns), chunks[1])
        parallel.map(_reorder_rows, bands, shared=(half, parallel.hold(rows), array), label="reorder models")
    remove_tree(f"{half.location}/{half.name}")
    scratch.keep()
    return StoredGrid(array, TrialGrid(grid.models, grid.segments, rule=grid.rule), source.info).matrix()


def _reorder_columns(band: slice, kernel: Kernel, order: np.ndarray, triangle: bool, to: StoredArray) -> None:
    rows = range(band.start, band.stop)
    scores = kernel.dense(rows, range(len(order)))
    if triangle:
        below = np.tri(len(rows), band.stop, band.start - 1, dtype=bool)
        np.copyto(scores[:, : band.stop], kernel.dense(range(band.stop), rows).T, where=below)
        np.fill_diagonal(scores[:, band], 0)
    to[band] = scores.take(order, axis=1)


def _reorder_rows(band: slice, half: StoredArray, order: np.ndarray, to: StoredArray) -> None:
    to[:, band] = half[:, band][order]
