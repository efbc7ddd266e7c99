"""A back end as a source of scores."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.backend.enrolment import EnrolledModels
from dskv.backend.near_parallel import with_enough_precision
from dskv.backend.parts import BackendParts, describe, require_dim, seen_in_use, takes_counts
from dskv.backend.preparing import build_matrix, vector_sizes
from dskv.caching import cached_property
from dskv.data.embeddings import Embeddings
from dskv.data.ids import renumbered, with_left_out
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.engine.lists import listed_scores
from dskv.engine.routes import Route, choose_route, through_prepared
from dskv.engine.settings import active_client
from dskv.engine.tiles import Matrix
from dskv.errors import InputError, option
from dskv.scoring.affine import affine_matrix
from dskv.scoring.sources import ScoredEmbeddings, ScoreInfo, Source, places_in, shape_of


class BackendScores(Source):
    """A back end applied to models and tests. With no tests, the models are compared with each other.

    `model_tables` hold metadata about the models of an enrolment map, with their ids in the first column.
    """

    def __init__(
        self,
        backend: BackendParts,
        models: Embeddings | EnrolledModels,
        tests: Embeddings | None,
        model_tables: tuple[pl.DataFrame, ...] = (),
    ) -> None:
        enroll = models.embeddings if isinstance(models, EnrolledModels) else models
        self.backend = backend
        self.models = models
        self.tests = enroll if tests is None else tests
        self._model_tables = model_tables
        for side in (enroll, self.tests):
            require_dim(backend, side)
        if enroll.dim != self.tests.dim:
            raise InputError(
                f"{enroll.origin} has {enroll.dim} dimensions but {self.tests.origin} has {self.tests.dim}"
            )
        self.trials: TrialGrid = _grid(models, self.tests, is_one_set=tests is None)
        self.distinct_counts = distinct_counts(backend, models)
        # A calibration holds at every threshold, even over a scorer that was trained for one.
        is_own_llr = backend.is_llr and backend.calibration is None
        self.info = ScoreInfo(
            self.tests.origin,
            is_llr=backend.is_llr,
            is_symmetric=backend.normalisation is None or backend.normalisation.is_symmetric,
            system=describe(backend),
            threshold=getattr(backend.scorer, "threshold", None) if is_own_llr else None,
            decision_threshold=backend.threshold,
            left_out_models=models.left_out,
            left_out_segments=self.tests.left_out,
            seen=seen_in_use(backend),
        )
        self._prepared: _PreparedGrid | None = None
        self._listed: _LocatedList | None = None

    def scored_by(self, other: BackendParts) -> "BackendScores":
        """Return the scores of the same models and tests by another back end."""
        tests = None if self.trials.triangle else self.tests
        return BackendScores(other, self.models, tests, self._model_tables)

    @cached_property
    def precise_backend(self) -> BackendParts:
        """The back end to run. Its precision is chosen on the whole sets, so a list agrees with the grid."""
        return with_enough_precision(self.backend, self.models, self.tests)

    def matrix(self) -> Matrix:
        """Return the tiles of the grid. The vectors are prepared once for each cluster that asks."""
        client = active_client()
        if self._prepared is None or self._prepared.client is not client:
            route = self.route(self.trials)
            self._prepared = _PreparedGrid(client, route, self._matrix_of(self.models, self.tests, route))
        return self._prepared.matrix

    def route(self, trials: Trials) -> Route:
        """Return the route for the grid or for a list. Once the grid is prepared, lists use its vectors."""
        sizes = vector_sizes(self.backend, self.models, self.tests, self.distinct_counts)
        if isinstance(trials, TrialList) and self._prepared is None:
            return choose_route("embeddings", self._located(trials).shape, len(trials), sizes)
        if self._prepared is not None and self._prepared.client is active_client():
            grid = self._prepared.route
        else:
            grid = choose_route("embeddings", shape_of(self.trials), vectors=sizes)
        return through_prepared(grid, len(trials)) if isinstance(trials, TrialList) else grid

    def sampled(self, rows: np.ndarray, columns: np.ndarray) -> "BackendScores":
        tests = None if self.trials.triangle else self.tests.take(columns)
        return BackendScores(self.precise_backend, self.models.take(rows), tests)

    def _matrix_of(self, models: Embeddings | EnrolledModels, tests: Embeddings, route: Route) -> Matrix:
        matrix = build_matrix(self.precise_backend, models, tests, self.distinct_counts, route)
        calibration = self.backend.calibration
        return matrix if calibration is None else affine_matrix(matrix, calibration.scale, calibration.offset)

    def matrix_on(self, grid: TrialGrid) -> Matrix:
        rows, columns = places_in(grid, self.trials)
        tests = None if grid.triangle else self.tests.take(columns)
        return BackendScores(self.precise_backend, self.models.take(rows), tests).matrix()

    @cached_property
    def embeddings(self) -> ScoredEmbeddings:
        models = self.models
        rows = np.arange(len(models.ids))
        if isinstance(models, EnrolledModels):
            owners = np.repeat(rows, models.counts)
            return ScoredEmbeddings(
                models.ids,
                models.origin,
                models.embeddings,
                models.members,
                owners,
                True,
                self.tests,
                self._model_tables,
            )
        return ScoredEmbeddings(models.ids, models.origin, models, rows, rows, False, self.tests)

    def at(self, trials: TrialList) -> np.ndarray:
        route = self.route(trials)
        located = self._located(trials)
        rows, columns = located.cells or self._cells(trials)
        located.cells = None  # They are as large as the list, so only the shape is kept for later plans.
        if self._prepared is not None:
            return listed_scores(self.matrix(), rows, columns, route)
        models, tests = self.models, self.tests
        if located.shape != shape_of(self.trials):  # Prepare only the vectors that the list names.
            tests = tests.take(np.flatnonzero(located.used_columns))
            models = tests if self.models is self.tests else models.take(np.flatnonzero(located.used_rows))
        matrix = self._matrix_of(models, tests, route)
        rows = renumbered(rows, _places_among_used(located.used_rows))
        columns = renumbered(columns, _places_among_used(located.used_columns))
        return listed_scores(matrix, rows, columns, route)

    def _located(self, trials: TrialList) -> "_LocatedList":
        """The last list is remembered, so that planning it and then scoring it find its ids only once."""
        located = self._listed
        if located is None or not located.is_of(trials):
            rows, columns = self._cells(trials)
            used_rows, used_columns = _used(rows, len(self.models.ids)), _used(columns, len(self.tests))
            if self.models is self.tests:
                used_rows = used_columns = used_rows | used_columns
            located = self._listed = _LocatedList(trials, used_rows, used_columns, (rows, columns))
        return located

    def _cells(self, trials: TrialList) -> tuple[np.ndarray, np.ndarray]:
        models, tests = self.models, self.tests
        known = with_left_out(models.ids, models.left_out), with_left_out(tests.ids, tests.left_out)
        rows, columns = trials.indices_in(*known, models.origin, tests.origin)
        if rows.max() >= len(models.ids) or columns.max() >= len(tests):
            trial = int(np.argmax((rows >= len(models.ids)) | (columns >= len(tests))))
            raise InputError(f"{trials.origin}: a side of {trials.describe(trial)} is not selected")
        return rows, columns


@dataclass(frozen=True)
class _PreparedGrid:
    """The whole grid, as it was prepared for one cluster, or for threads if `client` is None."""

    client: object
    route: Route
    matrix: Matrix


@dataclass
class _LocatedList:
    """Which of the grid's models and tests a list uses, and until it is scored, each trial's cell."""

    trials: TrialList
    used_rows: np.ndarray
    used_columns: np.ndarray
    cells: tuple[np.ndarray, np.ndarray] | None

    @property
    def shape(self) -> tuple[int, int]:
        return int(np.count_nonzero(self.used_rows)), int(np.count_nonzero(self.used_columns))

    def is_of(self, trials: TrialList) -> bool:
        """Whether this is the same list, perhaps with another key."""
        names = "models", "segments", "rows", "columns", "sides"
        return all(getattr(trials, name) is getattr(self.trials, name) for name in names)


def _grid(models: Embeddings | EnrolledModels, tests: Embeddings, is_one_set: bool) -> TrialGrid:
    test_speakers = tests.metadata.get_column("speaker", default=None)
    if isinstance(models, EnrolledModels):
        return TrialGrid(models.ids, tests.ids, False, models.speakers(test_speakers), test_speakers)
    model_speakers = models.metadata.get_column("speaker", default=None)
    return TrialGrid(models.ids, tests.ids, is_one_set, model_speakers, test_speakers)


def distinct_counts(backend: BackendParts, models: Embeddings | EnrolledModels) -> np.ndarray | None:
    """The numbers of enrolment vectors that the scorer must know, or None if it takes each model for one."""
    if not isinstance(models, EnrolledModels):
        return None
    if takes_counts(backend):
        return np.union1d(models.utterances, [1])
    if models.num_utts is not None:
        raise InputError(
            f"{option('num_utts')} would have no effect: it needs a PLDA model, {option('counts', 'true')}, "
            f"and an {option('enroll_rule')} other than mean-score"
        )
    return None


def _used(indices: np.ndarray, length: int) -> np.ndarray:
    used = np.zeros(length, bool)
    used[indices] = True
    return used


def _places_among_used(used: np.ndarray) -> np.ndarray:
    return np.cumsum(used, dtype=np.int32) - 1
