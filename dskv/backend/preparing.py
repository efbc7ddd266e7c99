"""From embeddings to a matrix: the per-vector work of a back end, done once for each side."""

import functools
import operator
import weakref
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dskv.backend.enrolment import EnrolledModels, GroupedBlock, MeanScoreKernel
from dskv.backend.normalisation import CrossNormalisedKernel, Normalisation, NormalisedKernel
from dskv.backend.parts import BackendParts
from dskv.backend.prepared import Prepared, join_prepared
from dskv.backend.scorers.base import Batch, ReferenceSet, Scorer
from dskv.backend.thin import LookUpKernel, ScoreAtOnce
from dskv.backend.training_data import transformed_vectors
from dskv.backend.transforms import Chain, apply_chain
from dskv.data.arrays import Rows, SelectedRows, spans
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.engine import parallel
from dskv.engine.packing import Spilled, spill
from dskv.engine.parallel import Future
from dskv.engine.routes import MODELS, TESTS, Route, VectorSizes, choose_route
from dskv.engine.settings import active_client, is_too_large
from dskv.engine.stopping import check_cancelled
from dskv.engine.tiles import Matrix, Side, block_spans, pieces_of
from dskv.engine.vectors import persist_blocks, rows_from
from dskv.engine.workdir import Scratch, WorkDir
from dskv.errors import InputError

STRIP_ROWS = 1024
# Fewer vectors, with no background or cohort to meet, take less time to prepare than a task to schedule.
QUICK_ROWS = 4096
_ready_scorers: dict[int, tuple[tuple, Future]] = {}


def vector_sizes(
    backend: BackendParts,
    models: Embeddings | EnrolledModels,
    tests: Embeddings,
    distinct_counts: np.ndarray | None,
) -> VectorSizes:
    """Return what the planner must know in order to choose a route for `build_matrix`."""
    normalisation = backend.normalisation
    shared_bytes = 0
    for members in (backend.scorer.reference(), None if normalisation is None else normalisation.cohort):
        if members is not None and isinstance(members.vectors, np.ndarray):
            shared_bytes += members.vectors.nbytes + 4 * members.vectors.size  # As given, and as prepared.
    is_symmetric = distinct_counts is None and (normalisation is None or normalisation.is_symmetric)
    return VectorSizes(
        input_bytes=4 * tests.dim,
        prepared_bytes=backend.scorer.prepared_bytes(tests.dim),
        shared_bytes=shared_bytes,
        is_one_set=models is tests and is_symmetric,
        are_models_groups=isinstance(models, EnrolledModels) and backend.enroll_rule == "mean-score",
        are_pairs_costly=normalisation is not None and normalisation.method == "as-cross",
    )


def build_matrix(
    backend: BackendParts,
    models: Embeddings | EnrolledModels,
    tests: Embeddings,
    distinct_counts: np.ndarray | None,
    route: Route | None = None,
) -> Matrix:
    """Prepare both sides as the `route` says, which by default is the one for their whole grid.

    `distinct_counts` lists the enrolment counts that the scorer must know, or is None to take all as 1.
    """
    if route is None:
        sizes = vector_sizes(backend, models, tests, distinct_counts)
        route = choose_route("embeddings", (len(models.ids), len(tests)), vectors=sizes)
    return replace(_prepared_matrix(backend, models, tests, distinct_counts, route), cost=route.cost)


def _prepared_matrix(
    backend: BackendParts,
    models: Embeddings | EnrolledModels,
    tests: Embeddings,
    distinct_counts: np.ndarray | None,
    route: Route,
) -> Matrix:
    assert route.vectors is not None
    preparer = Preparer(backend, distinct_counts)
    kernel = preparer.kernel()
    dtype = backend.scorer.score_type
    spill_models, spill_tests = route.spilled
    if route.vectors.is_one_set:
        side = preparer.side(tests, is_model=False, is_spilled=spill_tests)
        return Matrix(kernel, side, side, dtype)
    if route.many == MODELS:
        few = preparer.side(tests, is_model=False, is_spilled=spill_tests)
        scoring = parallel.persist_one(ScoreAtOnce, kernel, few.blocks[0], True)
        many = preparer.side(models, is_model=True, is_spilled=spill_models, scoring=scoring)
        return Matrix(LookUpKernel(True), many, _numbered(few), dtype)
    if isinstance(models, EnrolledModels) and route.vectors.are_models_groups:
        kernel = parallel.persist_one(MeanScoreKernel, kernel)
        rows = preparer.grouped_side(models)
    else:
        rows = preparer.side(models, is_model=True, is_spilled=spill_models)
    if route.many == TESTS:
        scoring = parallel.persist_one(ScoreAtOnce, kernel, rows.blocks[0], False)
        many = preparer.side(tests, is_model=False, is_spilled=spill_tests, scoring=scoring)
        return Matrix(LookUpKernel(False), _numbered(rows), many, dtype)
    return Matrix(kernel, rows, preparer.side(tests, is_model=False, is_spilled=spill_tests), dtype)


def among_themselves(backend: BackendParts, models: Embeddings | EnrolledModels) -> Matrix:
    """Return each model against each, by a symmetric back end that takes a model for one vector."""
    vectors = models.embeddings if isinstance(models, EnrolledModels) else models
    sizes = replace(vector_sizes(backend, models, vectors, None), is_one_set=True)
    route = choose_route("embeddings", (len(models.ids), len(models.ids)), vectors=sizes)
    preparer = Preparer(backend, None)
    side = preparer.side(models, is_model=True, is_spilled=any(route.spilled))
    return Matrix(preparer.kernel(), side, side, backend.scorer.score_type, cost=route.cost)


def transformed(backend: BackendParts, side: Embeddings | EnrolledModels) -> ReferenceSet:
    """Return the vectors, or the models' means, after the back end's steps and in memory."""
    inputs = _SideVectors.of(backend, side)
    vectors = transformed_vectors(inputs.vectors, inputs.chain, inputs.ids, inputs.origin)
    return ReferenceSet(inputs.identities, vectors)


def _numbered(few: Side) -> Side:
    """The short side of a thin grid, with only its vectors' numbers in its block.

    It keeps any spilled files, from which a lost block of scores is made again.
    """
    return replace(few, blocks=[np.arange(few.length)])


@dataclass(frozen=True)
class _SideVectors:
    """The vectors of one side, and the steps that they have yet to pass.

    `identities` are the ids under which they could be in a background or a cohort. `counts` is the number of
    vectors that each is the mean of, if they are means.
    """

    ids: pl.Series
    identities: pl.Series
    vectors: Rows
    chain: Chain
    origin: str
    counts: np.ndarray | None = None

    @classmethod
    def of(cls, backend: BackendParts, side: Embeddings | EnrolledModels) -> "_SideVectors":
        """A set's vectors as they are, or one mean for each model."""
        if isinstance(side, Embeddings):
            return cls(side.ids, side.ids, side.vectors, backend.chain, side.origin)
        before, after = ((), backend.chain) if backend.enroll_rule == "raw-mean" else (backend.chain, ())
        origin = f"the means of {side.origin}"
        return cls(side.ids, side.identities(), side.means(before), after, origin, side.utterances)

    def rows_in(self, members: ReferenceSet | None) -> np.ndarray | None:
        """The row of a background or cohort that has each vector's id, or -1."""
        return None if members is None else members.rows_of(self.identities)


@dataclass(frozen=True)
class _TaskInputs:
    """What the tasks of one side need besides its vectors. Each array has an entry for each vector."""

    chain: Chain
    counts: np.ndarray | None
    background_rows: np.ndarray | None
    cohort_rows: np.ndarray | None


class Preparer:
    """Prepares the sides of one job, with the back end's scorer and cohort held where the tasks run."""

    def __init__(self, backend: BackendParts, distinct_counts: np.ndarray | None) -> None:
        self.backend = backend
        self.normalisation = backend.normalisation
        self.uses_counts = distinct_counts is not None
        scorer = backend.scorer if distinct_counts is None else backend.scorer.for_counts(distinct_counts)
        workdir = WorkDir.current() if getattr(scorer, "sweep", ()) else WorkDir.chosen()
        self.scorer = _held_ready(scorer, None if workdir is None else str(workdir.path))
        self.held_normalisation = parallel.hold(self.normalisation) if self.normalisation else None
        self.cohorts: dict[bool, Future] = {}

    def kernel(self) -> Future:
        """The scorer's kernel, inside that of any normalisation."""
        base = self.backend.scorer.kernel()
        if self.normalisation is None:
            return base
        if self.normalisation.method == "as-cross":
            return parallel.persist_one(
                CrossNormalisedKernel, base, self.cohort(as_models=True), self.cohort(as_models=False)
            )
        return NormalisedKernel(base, self.normalisation.method)

    def side(
        self,
        vectors: Embeddings | EnrolledModels,
        is_model: bool,
        is_spilled: bool,
        scoring: Future[ScoreAtOnce] | None = None,
    ) -> Side:
        """The prepared vectors or means. With `scoring`, their scores against the few stand in for them."""
        inputs = _SideVectors.of(self.backend, vectors)
        normalise = self.normalisation is not None and self.normalisation.needs(is_model)
        length = len(inputs.ids)
        scratch = Scratch("prepared") if is_spilled else None
        blocks = self._blocks(inputs, block_spans(length), is_model, normalise, scoring, scratch)
        return Side(blocks, length, scratch)

    def grouped_side(self, models: EnrolledModels) -> Side:
        """The models of the rule mean-score, with each of their vectors prepared on its own."""
        source = models.embeddings
        vectors: Rows = SelectedRows(source.vectors, models.members)
        is_scattered = not isinstance(source.vectors, np.ndarray) and (np.diff(models.members) < 0).any()
        if is_scattered and not is_too_large(vectors):
            vectors = vectors[:]  # In one pass, where each block would read most chunks of the file.
        ids = source.ids.gather(models.members)
        inputs = _SideVectors(ids, ids, vectors, self.backend.chain, source.origin)
        starts = [models.starts[span.start : span.stop + 1] for span in block_spans(len(models.ids))]
        runs = [slice(int(part[0]), int(part[-1])) for part in starts]
        normalise = self.normalisation is not None and self.normalisation.needs(is_model=True)
        blocks = self._blocks(inputs, runs, is_model=True, normalise=normalise)
        grouped = parallel.persist(GroupedBlock, blocks, [part - part[0] for part in starts], label="group")
        return Side(grouped, len(models.ids))

    def _blocks(
        self,
        inputs: _SideVectors,
        runs: list[slice],
        is_model: bool,
        normalise: bool,
        scoring: Future[ScoreAtOnce] | None = None,
        spill_to: Scratch | None = None,
    ) -> list[Future]:
        counts = None
        if self.uses_counts and is_model:
            counts = np.ones(len(inputs.ids), int) if inputs.counts is None else inputs.counts
        background = self.backend.scorer.reference()
        cohort = self.normalisation.cohort if self.normalisation and normalise else None
        task_inputs = _TaskInputs(inputs.chain, counts, inputs.rows_in(background), inputs.rows_in(cohort))
        prepared_cohort = None if cohort is None else self.cohort(as_models=not is_model)
        arguments = parallel.hold(task_inputs), self.scorer, self.held_normalisation, prepared_cohort, scoring
        least_rows = self.backend.scorer.least_batch
        if background is None and cohort is None:
            least_rows = max(least_rows, QUICK_ROWS)
        pieces = [pieces_of(run, len(inputs.ids), least_rows) for run in runs]
        with naming_faults(inputs.ids, inputs.origin):
            return persist_blocks(
                _prepare,
                inputs.vectors,
                pieces,
                arguments,
                join=functools.partial(_joined_block, spill_to=spill_to),
                label="prepare models" if is_model else "prepare tests",
            )

    def cohort(self, as_models: bool) -> Future:
        """The prepared cohort. One serves both sides, unless counts or ZT-norm make models differ."""
        assert self.normalisation is not None
        is_normalised = as_models and self.normalisation.method == "zt"
        as_models = is_normalised or (as_models and self.uses_counts)
        if as_models not in self.cohorts:
            cohort = self.normalisation.cohort
            inputs = _SideVectors(cohort.ids, cohort.ids, cohort.vectors, (), "the cohort")
            blocks = self._blocks(inputs, block_spans(len(cohort)), as_models, is_normalised)
            self.cohorts[as_models] = parallel.persist_one(join_prepared, blocks)
        return self.cohorts[as_models]


def _held_ready(scorer: Scorer, cache: str | None) -> Future:
    """Laying a background out takes longer than a small job, so it is kept as long as its scorer is."""
    if scorer.reference() is None:
        return _ready(scorer, cache)
    key = id(scorer)
    setting = active_client(), cache
    if key not in _ready_scorers:
        weakref.finalize(scorer, _ready_scorers.pop, key, None)
    if key not in _ready_scorers or _ready_scorers[key][0] != setting:
        _ready_scorers[key] = setting, _ready(scorer, cache)
    return _ready_scorers[key][1]


def _ready(scorer: Scorer, cache: str | None) -> Future:
    return parallel.persist_one(operator.methodcaller("ready", cache), parallel.hold(scorer))


def _prepare(
    vectors: np.ndarray,
    run: slice,
    inputs: _TaskInputs,
    scorer: Scorer,
    normalisation: Normalisation | None,
    cohort: Prepared | None,
    scoring: ScoreAtOnce | None,
) -> list[Prepared | np.ndarray]:
    """Prepare the vectors of one task, a strip at a time. `run` says which of the side's they are."""
    parts: list[Prepared | np.ndarray] = []
    for strip in spans(len(vectors), max(STRIP_ROWS, scorer.least_batch)):
        check_cancelled()
        counts, background_rows, cohort_rows = (
            None if values is None else values[run][strip]
            for values in (inputs.counts, inputs.background_rows, inputs.cohort_rows)
        )
        with rows_from(strip.start):
            batch = Batch(apply_chain(inputs.chain, vectors[strip]), counts, background_rows)
            prepared = prepare_batch(batch, scorer, normalisation, cohort, cohort_rows)
        parts.append(scoring(prepared) if scoring else prepared)
    return parts


def prepare_batch(
    batch: Batch,
    scorer: Scorer,
    normalisation: Normalisation | None,
    cohort: Prepared | None,
    cohort_rows: np.ndarray | None,
) -> Prepared:
    """Prepare vectors that have passed the steps, with their statistics if there is a prepared `cohort`."""
    prepared = _checked(scorer.prepare(batch), scorer, len(batch.vectors))
    if normalisation is None or cohort is None:
        return prepared
    own = normalisation.cohort.own_rows(batch.vectors, cohort_rows)
    statistics = normalisation.statistics(scorer.kernel(), prepared, cohort, own)
    return replace(prepared, cohort_statistics=statistics)


def _checked(prepared: object, scorer: Scorer, count: int) -> Prepared:
    """What a scorer's `prepare` gave for `count` vectors. The kernels do not check their bounds."""
    if not isinstance(prepared, Prepared):
        raise InputError(
            f"the `prepare` of the scorer {scorer} must return a dskv.Prepared, not {type(prepared).__name__}"
        )
    shape = np.shape(prepared.vectors)
    if len(shape) != 2 or shape[0] != count:
        raise InputError(
            f"the `prepare` of the scorer {scorer} must return a matrix with a row for each vector, "
            f"but {count:,} vectors gave the shape {shape}"
        )
    # The usual kernel would read whole numbers as sets of bits.
    if type(scorer).kernel is Scorer.kernel and prepared.vectors.dtype not in (np.float32, np.float64):
        raise InputError(
            f"the `prepare` of the scorer {scorer} must return vectors in float32 or float64, "
            f"not {prepared.vectors.dtype}"
        )
    return prepared


def _joined_block(tasks: list[list[list]], spill_to: Scratch | None) -> Prepared | np.ndarray | Spilled:
    """Join a block's prepared vectors or, in a thin grid, its rows of scores."""
    parts = [part for pieces in tasks for piece in pieces for part in piece]
    block = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else join_prepared(parts)
    return block if spill_to is None else spill(block, spill_to)
