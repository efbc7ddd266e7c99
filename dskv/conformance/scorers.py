"""The check that a scorer keeps the rules on which dskv relies."""

from dataclasses import dataclass

import numpy as np
import xarray

from dskv.backend.backend import Backend
from dskv.backend.prepared import Prepared
from dskv.backend.scorers.base import SCORERS, Batch, Scorer, ScorerTrainer
from dskv.backend.steps import Steps
from dskv.backend.training import train
from dskv.caching import cached_property
from dskv.conformance.checking import (
    Sample,
    as_on_a_worker,
    named,
    require,
    require_same,
    run_checks,
    saved_and_loaded,
)
from dskv.errors import InputError
from dskv.inputs.types import EmbeddingsLike
from dskv.options import method_from_text
from dskv.trial_lists.making import trials

# For scores that are equal on paper but are reached by different float32 arithmetic.
TOLERANCE = 1e-4
COHORT_TOP = 20
EnrolmentMap = dict[str, list[str]]


def check_scorer(
    scorer: str | ScorerTrainer, embeddings: EmbeddingsLike | None = None, *, steps: Steps | None = None
) -> None:
    """Check that a scorer works everywhere that dskv's own do. Call it from your package's tests.

    It trains the scorer on a small set, and checks that training is repeatable, that targets score higher,
    that a trial has one score in any tile, list or batch, that the score is symmetric, that enrolment,
    normalisation and search agree with the plain scores, and that the scorer survives saving and the trip to
    a worker. It cannot tell whether the formula is the one that you meant: test that against a plain version.

    Parameters
    ----------
    scorer
        Its name, or an instance of its trainer with the options to check.
    embeddings
        At least 60 vectors with speaker labels. By default it simulates 240 of 24 dimensions.
    steps
        Any transforms that should come before the scorer, as for `dskv.train`.

    Raises
    ------
    AssertionError
        With a line for each rule that the scorer breaks.

    Examples
    --------
    >>> import dskv
    >>> dskv.check_scorer("plda", steps="center,length-norm")
    """
    trainer = method_from_text(SCORERS, scorer) if isinstance(scorer, str) else scorer
    if not isinstance(trainer, ScorerTrainer):
        raise InputError(f"give a scorer's name, or an instance of a dskv.ScorerTrainer, not {scorer!r}")
    case = _Case(trainer, steps, Sample.of(embeddings))
    what = f"The scorer {trainer.name!r}"
    # Each of the first three must pass before any later check can mean anything.
    for check in (_trains, _prepares, _scores):
        run_checks(what, case, [check])
    run_checks(
        what,
        case,
        [
            _repeats,
            _lists,
            _ignores_batch,
            _is_symmetric,
            _enrols,
            _normalises,
            _searches,
            _saves,
            _is_found_by_name,
            _reaches_workers,
        ],
    )


@dataclass(frozen=True)
class _Case:
    """The sample's vectors serve as both the models and the tests, under different ids."""

    trainer: ScorerTrainer
    steps: Steps | None
    sample: Sample

    @cached_property
    def backend(self) -> Backend:
        return train(self.sample.training, self.steps, self.trainer)

    @cached_property
    def models(self) -> xarray.Dataset:
        return named(self.sample.vectors, "model")

    @cached_property
    def tests(self) -> xarray.Dataset:
        return named(self.sample.vectors, "test")

    @cached_property
    def expected(self) -> np.ndarray:
        return self.grid(self.backend)

    def grid(self, backend: Backend, enroll_map: EnrolmentMap | None = None) -> np.ndarray:
        return backend.score(self.models, self.tests, enroll_map=enroll_map).to_numpy()

    def require_list_like_grid(self, backend: Backend, enroll_map: EnrolmentMap | None = None) -> None:
        """The list has one trial for each model, which is sparse enough to be scored pair by pair."""
        grid = self.grid(backend, enroll_map)
        models = self.models.segment.values if enroll_map is None else list(enroll_map)
        columns = np.random.default_rng(0).permutation(len(grid))
        listed = trials(models, self.tests.segment.values[columns])
        scores = backend.score(self.models, self.tests, enroll_map=enroll_map, trials=listed).to_numpy()
        hint = "`finish` must work element by element, and `terms` must have the type of `vectors`."
        require_same(scores, grid[np.arange(len(grid)), columns], hint=hint)


def _trains(case: _Case) -> None:
    """`fit` must return a dskv.Scorer and a dict for the history."""
    scorer = case.backend.scorer
    require(isinstance(scorer, Scorer), f"It returned a {type(scorer).__name__}.")


def _prepares(case: _Case) -> None:
    """`prepare` must return a dskv.Prepared with one row for each vector, and keep its input."""
    vectors = case.backend.transform(case.models).vector.values
    batch = Batch(vectors.copy())
    scorer = case.backend.scorer.ready(None)
    prepared = scorer.prepare(batch)
    require(isinstance(prepared, Prepared), f"It returned a {type(prepared).__name__}.")
    shape, dtype = prepared.vectors.shape, prepared.vectors.dtype
    require(len(shape) == 2 and shape[0] == len(vectors), f"{len(vectors)} vectors gave the shape {shape}.")
    if type(scorer).kernel is Scorer.kernel:
        require(dtype in (np.float32, np.float64), f"Its `vectors` are {dtype}, not float32 or float64.")
    if prepared.terms is not None:
        require(prepared.terms.dtype == dtype, f"Its `terms` are {prepared.terms.dtype}, not {dtype}.")
    require(np.array_equal(batch.vectors, vectors), "It changed its input.")


def _scores(case: _Case) -> None:
    """Scores must be finite, and on average higher for targets than for non-targets."""
    require(np.isfinite(case.expected).all(), "Some are NaN or infinite.")
    is_target = case.sample.speakers[:, None] == case.sample.speakers
    targets = case.expected[is_target & ~np.eye(len(is_target), dtype=bool)].mean()
    nontargets = case.expected[~is_target].mean()
    require(targets > nontargets, f"The means are {targets:.3g} and {nontargets:.3g}. Negate a distance.")


def _repeats(case: _Case) -> None:
    """Training twice must give the same scores."""
    again = train(case.sample.training, case.steps, case.trainer)
    require_same(case.grid(again), case.expected, hint="Seed any random numbers.")


def _lists(case: _Case) -> None:
    """A trial must have the same score in a list as in a tile."""
    case.require_list_like_grid(case.backend)


def _ignores_batch(case: _Case) -> None:
    """A trial's score must not depend on the other vectors in its batch."""
    hint = "If only the last bits differ, multiply with dskv.project, not with @."
    for rows in (np.s_[:1], np.s_[7:20], np.s_[::-1]):
        scores = case.backend.score(case.models.isel(segment=rows), case.tests.isel(segment=rows))
        require_same(scores.to_numpy(), case.expected[rows, rows], hint=hint)


def _is_symmetric(case: _Case) -> None:
    """Swapping the two sides of a trial must not change its score."""
    require_same(case.expected.T, case.expected, TOLERANCE)


def _enrols(case: _Case) -> None:
    """Models of several vectors must score under every enrolment rule, and a model of one as that vector."""
    ids = case.models.segment.values.tolist()
    members = [np.arange(row - row % 3, row + 1) for row in range(len(ids))]
    enroll_map = {f"of-{rows[-1]}": [ids[row] for row in rows] for rows in members}
    for rule in ("mean", "raw-mean", "mean-score"):
        backend = case.backend.with_options(enroll_rule=rule)
        scores = case.grid(backend, enroll_map)
        require(np.isfinite(scores).all(), f"With the rule {rule}, some scores are NaN or infinite.")
        require_same(scores[::3], case.expected[::3], TOLERANCE, f"The rule is {rule}.")
        case.require_list_like_grid(backend, enroll_map)


def _normalises(case: _Case) -> None:
    """Normalised scores must follow from the plain scores against the cohort."""
    cohort = named(case.sample.vectors[::2], "cohort")
    plain = case.backend.score(case.models, cohort).to_numpy().astype(np.float64)
    for norm, top in (("s", None), ("as", COHORT_TOP)):
        kept = np.sort(plain)[:, ::-1][:, :top]
        one_side = (case.expected - kept.mean(axis=1)[:, None]) / kept.std(axis=1)[:, None]
        backend = case.backend.with_norm(norm, cohort, top=top)
        require_same(case.grid(backend), (one_side + one_side.T) / 2, TOLERANCE, f"The norm is {norm}.")
        case.require_list_like_grid(backend)


def _searches(case: _Case) -> None:
    """A search must find each test's highest scores."""
    matches = case.backend.score(case.models, case.tests).top_k(3).to_xarray()
    require_same(matches.score.values, np.sort(case.expected.T)[:, :-4:-1])


def _saves(case: _Case) -> None:
    """A saved model must load, and score as before."""
    require_same(case.grid(saved_and_loaded(case.backend)), case.expected)


def _is_found_by_name(case: _Case) -> None:
    """Its `kind` must be its trainer's `name`, by which a new process finds the package to load it with."""
    scorer = case.backend.scorer
    if not type(scorer).__module__.startswith("dskv."):
        require(scorer.kind == case.trainer.name, f"They are {scorer.kind!r} and {case.trainer.name!r}.")


def _reaches_workers(case: _Case) -> None:
    """The scorer must survive pickling, by which it reaches worker processes."""
    require_same(case.grid(as_on_a_worker(case.backend)), case.expected)
