"""A source together with the trials that are wanted of it.

The scores of a list are held in memory, while those of a grid exist only a tile at a time. `ScoredList` and
`ScoredGrid` hide that difference from evaluation, search and saving.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from dskv.data.arrays import spans
from dskv.data.call_sides import as_spelled_in
from dskv.data.contents import Contents
from dskv.data.ids import locate, with_left_out
from dskv.data.key import NO_TRIAL, TARGET, has_spoofs
from dskv.data.trials import ScoreList, TrialGrid, TrialList, Trials, under_rule
from dskv.engine import outputs
from dskv.engine.fingerprints import fingerprint
from dskv.engine.tiles import Matrix
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_trials
from dskv.io.locations import PathLike
from dskv.io.stores.store import write_store
from dskv.metrics.streams import KeyedArrays, KeyedMatrix, KeyedScores
from dskv.scoring.coordinates import SIDES, grid_coordinates, list_coordinates, llr_attrs
from dskv.scoring.keys import KeyLike, is_trial_list, with_labels
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.self_trials import self_trial_cells
from dskv.scoring.sources import ListedSource, Source, joined_by_test

if TYPE_CHECKING:
    import xarray

logger = logging.getLogger("dskv")


class ScoredTrials(ABC):
    """Some or all of the trials of a source. Nothing is computed until it is asked for."""

    source: Source
    trials: Trials

    @staticmethod
    def of(source: Source, trials: Trials | None = None) -> "ScoredTrials":
        """Return the scores of `trials`, less those that a selection removed, or else of all the source's."""
        if trials is None:
            trials = source.trials
        elif isinstance(trials, TrialList):
            trials = selected_trials(trials, [source])
        if not len(trials):
            raise InputError(f"{source.info.origin} has one vector, so there is no pair to score")
        return ScoredList(source, trials) if isinstance(trials, TrialList) else ScoredGrid(source, trials)

    def select(self, trials: TrialList) -> "ScoredTrials":
        """Return the scores of a list of trials, found by id. Scores that have no ids are taken in order."""
        source = self.source
        if isinstance(source, ListedSource) and source.trials.is_anonymous and not trials.is_anonymous:
            from dskv.io.trial_reading import in_line_order

            own = ScoreList(source.values, None, source.trials.classes, source.info.origin)
            trials = in_line_order(own, trials).trials or trials
            source = replace(source, trials=trials)
        elif has_spoofs(trials.classes):
            source = joined_by_test(source, trials)
        return ScoredTrials.of(source, trials)

    def with_key(self, key: KeyLike | None) -> "ScoredTrials":
        """Return the scores of a key's trials or, if the key is only an array of labels, these with those."""
        if key is None:
            return self
        if is_trial_list(key):
            return self._with_listed_key(as_trials(key))
        keyed = with_labels(self.trials, self.to_numpy(), key)
        return self._with_classes(keyed.read_classes())

    def _with_listed_key(self, key: TrialList) -> "ScoredTrials":
        return self.select(key)

    def _with_classes(self, classes: np.ndarray) -> "ScoredList":
        return ScoredList(self.source, replace(self.trials.as_list(), classes=classes))

    @abstractmethod
    def to_numpy(self) -> np.ndarray:
        """Return one score for each listed trial, or a matrix with NaN where there is no trial."""

    @abstractmethod
    def to_xarray(self) -> "xarray.DataArray":
        """Return the scores with their ids and all that describes their trials, backed by Dask."""

    @abstractmethod
    def score_range(self) -> tuple[float, float]:
        """Return the lowest score and the highest. For a grid this takes a pass."""

    @abstractmethod
    def keyed(self, resolved: ResolvedTrials) -> KeyedScores:
        """Return the scores with the key of these same trials, ready for counting errors."""

    @abstractmethod
    def batches(self, resolved: ResolvedTrials, with_classes: bool) -> Iterator[ScoreList]:
        """Yield the scores a few trials at a time, for a file that has room for their classes or has none."""

    @abstractmethod
    def write_store(self, contents: Contents, path: PathLike, overwrite: bool) -> None:
        """Write a store of `contents`, which describe the trials, and of the scores."""


class ScoredList(ScoredTrials):
    """Listed trials. Their scores are computed once and kept."""

    trials: TrialList

    def __init__(self, source: Source, trials: TrialList, values: np.ndarray | None = None) -> None:
        self.source = source
        self.trials = trials
        self._values = values

    def _with_listed_key(self, key: TrialList) -> ScoredTrials:
        chosen = self.select(key)
        if len(chosen.trials) < len(self.trials):
            logger.info(
                "the key has %s of the %s scored trials", f"{len(chosen.trials):,}", f"{len(self.trials):,}"
            )
        return chosen

    def _with_classes(self, classes: np.ndarray) -> "ScoredList":
        return ScoredList(self.source, replace(self.trials, classes=classes), self._values)

    def to_numpy(self) -> np.ndarray:
        if self._values is None:
            self._values = self.source.at(self.trials).view()
            self._values.flags.writeable = False
        return self._values

    def to_xarray(self) -> "xarray.DataArray":
        import dask.array
        import xarray

        values = dask.array.from_array(self.to_numpy(), name=f"scores-{fingerprint(self.to_numpy())}")
        coordinates = list_coordinates(self.source, self.trials)
        return xarray.DataArray(values, coordinates, "trial", "score", llr_attrs(self.source.info))

    def score_range(self) -> tuple[float, float]:
        return self.to_numpy().min(), self.to_numpy().max()

    def keyed(self, resolved: ResolvedTrials) -> KeyedScores:
        classes = resolved.classes
        return KeyedArrays(self.to_numpy(), classes, self.trials.origin)

    def batches(self, resolved: ResolvedTrials, with_classes: bool) -> Iterator[ScoreList]:
        trials = resolved.trials.as_list()
        values = self.to_numpy()
        for part in spans(len(trials), outputs.BAND_TRIALS):
            batch = trials.take(part)
            yield ScoreList(values[part], batch, batch.classes)

    def write_store(self, contents: Contents, path: PathLike, overwrite: bool) -> None:
        contents.variables["score"] = (("trial",), self.to_numpy())
        write_store(path, contents, overwrite)


class ScoredGrid(ScoredTrials):
    """The whole of a source's grid. Each use of its scores is a pass over the tiles."""

    trials: TrialGrid

    def __init__(self, source: Source, trials: TrialGrid) -> None:
        self.source = source
        self.trials = trials

    def matrix(self) -> Matrix:
        """Return the tiles, which know the cells that a pair rule leaves out."""
        return self.source.matrix().under(self.trials.cells)

    def to_numpy(self) -> np.ndarray:
        return outputs.dense_matrix(self.matrix(), self.trials.triangle)

    def to_xarray(self) -> "xarray.DataArray":
        import xarray

        values = outputs.lazy_matrix(self.matrix(), self.trials.triangle)
        coordinates, attrs = grid_coordinates(self.source, self.trials)
        return xarray.DataArray(values, coordinates, SIDES, "score", attrs)

    def score_range(self) -> tuple[float, float]:
        lowest, highest = np.inf, -np.inf
        for _, band in outputs.row_bands(self.matrix(), self.trials.triangle):
            lowest = np.fmin.reduce(band, axis=None, initial=lowest)
            highest = np.fmax.reduce(band, axis=None, initial=highest)
        return lowest, highest

    def keyed(self, resolved: ResolvedTrials) -> KeyedScores:
        key = resolved.grid_key
        if len(key.left_out) and not key.class_sizes()[TARGET]:
            raise InputError(
                "every target trial tests a segment against itself, or a model made of it: "
                "enrol on some of each speaker's segments, and test on the others"
            )
        return KeyedMatrix(self.source.matrix(), key, self.trials.origin, renew=self.source.matrix)

    def batches(self, resolved: ResolvedTrials, with_classes: bool) -> Iterator[ScoreList]:
        grid = self.trials
        key = resolved.grid_key if with_classes and resolved.trials.has_key else None
        if key is None and (count := len(self_trial_cells(self.source, grid))):
            logger.warning(
                "%s of these scores test a segment against itself, or a model made of it: "
                "keep them out of a key",
                f"{count:,}",
            )
        for band, values in outputs.row_bands(self.matrix(), grid.triangle):
            rows, columns = (index.ravel() for index in np.indices(values.shape, np.int32))
            rows += band.start
            values = values.ravel()
            if grid.triangle or grid.rule is not None:
                kept = np.flatnonzero(~np.isnan(values))
                rows, columns, values = rows[kept], columns[kept], values[kept]
            classes = None if key is None else key.classes_at(rows, columns)
            trials = TrialList(grid.models, grid.segments, rows, columns, classes)
            if key is not None and len(key.left_out):
                kept = np.flatnonzero(classes != NO_TRIAL)
                trials, values = trials.take(kept), values[kept]
            if len(values):
                yield ScoreList(values, trials, trials.classes)

    def write_store(self, contents: Contents, path: PathLike, overwrite: bool) -> None:
        cells = self_trial_cells(self.source, self.trials)
        contents.attrs["n_self_trials"] = len(cells)
        if len(cells):
            contents.variables["self_trial"] = (("self_trial",), cells)
        outputs.save_matrix(self.matrix(), self.trials.triangle, contents, path, overwrite)


def selected_trials(trials: TrialList, sources: Iterable[Source]) -> TrialList:
    """Return the trials whose two sides a selection, such as `where`, kept in every source.

    They must also pass the pair rule of any source that is a grid. A warning counts the others. An id that
    was never there is kept, to be refused where it is looked up.
    """
    parts = [each for outer in sources for each in outer.with_parts()]
    for source in parts:
        if isinstance(source.trials, TrialGrid) and source.trials.rule is not None:
            trials = _passing_rule(trials, source.trials)
    models, segments = np.zeros(len(trials.models), bool), np.zeros(len(trials.segments), bool)
    for source in parts:
        info, own = source.info, source.trials
        models |= _is_left_out(trials.models, own.models, info.left_out_models)
        segments |= _is_left_out(trials.segments, own.segments, info.left_out_segments, trials.sides)
    if not (models.any() or segments.any()):
        return trials
    is_left_out = models[trials.rows] | segments[trials.columns]
    if is_left_out.all():
        raise InputError(f"{trials.origin}: no trial has both of its sides among the selected segments")
    kept = trials.take(np.flatnonzero(~is_left_out))
    logger.warning(
        "%s: left out %s of %s trials, whose two sides are not both selected",
        trials.origin,
        f"{len(trials) - len(kept):,}",
        f"{len(trials):,}",
    )
    return kept.without_ids(models, segments)


def _passing_rule(trials: TrialList, grid: TrialGrid) -> TrialList:
    assert grid.rule is not None
    rows = locate(trials.models, grid.models)[trials.rows]
    segments = as_spelled_in(grid.segments, trials.segments, trials.sides)
    columns = locate(segments, grid.segments)[trials.columns]
    is_kept = grid.rule.test.passes(rows, columns) | (rows < 0) | (columns < 0)
    if is_kept.all():
        return trials
    rule = option("pairs", grid.rule.text)
    if not is_kept.any():
        raise InputError(f"{trials.origin}: no trial passes {rule}, under which the scores were made")
    logger.warning(
        "%s: left out %s of %s trials, which do not pass the scores' rule %s",
        trials.origin,
        f"{len(trials) - np.count_nonzero(is_kept):,}",
        f"{len(trials):,}",
        rule,
    )
    return replace(trials.take(np.flatnonzero(is_kept)), origin=under_rule(trials.origin, grid.rule.text))


def _is_left_out(
    ids: pl.Series, kept: pl.Series, left_out: pl.Series | None, sides: pl.Series | None = None
) -> np.ndarray:
    if left_out is None:
        return np.zeros(len(ids), bool)
    known = with_left_out(kept, left_out)
    return locate(as_spelled_in(known, ids, sides), known) >= len(kept)
