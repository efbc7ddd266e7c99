"""The check that an adaptation method keeps the rules on which dskv relies."""

import json
from dataclasses import dataclass

import numpy as np

from dskv.adaptation.adapting import adapt
from dskv.adaptation.base import ADAPTATIONS, Adaptation, AdaptationResult
from dskv.backend.backend import Backend, BackendLike, as_backend
from dskv.backend.training import train
from dskv.caching import cached_property
from dskv.conformance.checking import (
    as_on_a_worker,
    named,
    require,
    require_same,
    run_checks,
    saved_and_loaded,
)
from dskv.data.embeddings import Embeddings
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.reading import simulate
from dskv.inputs.types import EmbeddingsLike

SCORED_VECTORS = 60


def check_adaptation(
    method: str | Adaptation, backend: BackendLike | None = None, embeddings: EmbeddingsLike | None = None
) -> None:
    """Check that an adaptation method works everywhere that dskv's own do. Call it from your package's tests.

    It adapts a back end, and checks that the method leaves its inputs alone and is repeatable, that the new
    back end gives finite scores and survives saving and the trip to a worker, and that a single vector gives
    a result or a `dskv.InputError`. It cannot tell whether the method helps.

    Parameters
    ----------
    method
        The method: its name, or an instance.
    backend
        The back end to adapt. By default it is a PLDA for simulated vectors of 24 dimensions.
    embeddings
        In-domain vectors on which the method does adapt `backend`. By default it simulates 480, with speaker
        labels, from a shifted domain.

    Raises
    ------
    AssertionError
        With a line for each rule that the method breaks.

    Examples
    --------
    >>> import dskv
    >>> dskv.check_adaptation("coral+")
    """
    if (backend is None) != (embeddings is None):
        raise InputError(f"give both {option('backend')} and {option('embeddings')}, or neither")
    if backend is None or embeddings is None:
        backend = train(simulate(300, 6, 24, separation=14), "center,whiten,length-norm", "plda")
        embeddings = simulate(60, 8, 24, seed=1, separation=14, shift=1.5)
    instance = ADAPTATIONS[method]() if isinstance(method, str) else method
    case = _Case(instance, as_backend(backend), as_embeddings(embeddings, "the in-domain vectors"))
    what = f"The adaptation method {method!r}"
    run_checks(what, case, [_returns_a_result])
    run_checks(what, case, [_scores, _repeats, _saves, _reaches_workers, _takes_one_vector])


@dataclass(frozen=True)
class _Case:
    method: Adaptation
    start: Backend
    data: Embeddings

    @cached_property
    def adapted(self) -> Backend:
        return adapt(self.start, self.data, self.method)

    @cached_property
    def expected(self) -> np.ndarray:
        return self.scores_of(self.adapted)

    @cached_property
    def scored_vectors(self) -> np.ndarray:
        return self.data.read(slice(0, min(SCORED_VECTORS, len(self.data)))).copy()

    def scores_of(self, backend: Backend) -> np.ndarray:
        return backend.score(
            named(self.scored_vectors, "model"), named(self.scored_vectors, "test")
        ).to_numpy()


def _returns_a_result(case: _Case) -> None:
    """`adapt` must return a dskv.AdaptationResult with a new back end, and leave its inputs as they are."""
    every_row = slice(0, len(case.data))
    vectors = case.data.read(every_row).copy()
    scores = case.scores_of(case.start)
    history = dict(case.start.history)
    result = case.method.adapt(case.start, case.data)
    require(isinstance(result, AdaptationResult), f"It returned a {type(result).__name__}.")
    require(result.backend is not None, "It kept the old back end: give the check inputs that it adapts.")
    require(isinstance(result.backend, Backend), f"Its back end is a {type(result.backend).__name__}.")
    require(isinstance(result.summary, str) and result.summary != "", "It has no summary.")
    require(np.array_equal(case.data.read(every_row), vectors), "It changed the vectors.")
    is_unchanged = np.array_equal(case.scores_of(case.start), scores) and case.start.history == history
    require(is_unchanged, "It changed the old back end: make a new one, with dataclasses.replace.")


def _scores(case: _Case) -> None:
    """The new back end must give finite scores."""
    require(np.isfinite(case.expected).all(), "Some scores are NaN or infinite.")


def _repeats(case: _Case) -> None:
    """Adapting twice must give the same back end."""
    again = case.scores_of(adapt(case.start, case.data, case.method))
    require_same(again, case.expected, hint="Seed any random numbers.")


def _saves(case: _Case) -> None:
    """A saved model must load, with the same scores and a history that JSON can hold."""
    loaded = saved_and_loaded(case.adapted)
    require_same(case.scores_of(loaded), case.expected)
    json.dumps(loaded.history, allow_nan=False)


def _reaches_workers(case: _Case) -> None:
    """The new back end must survive pickling, by which it reaches worker processes."""
    require_same(case.scores_of(as_on_a_worker(case.adapted)), case.expected)


def _takes_one_vector(case: _Case) -> None:
    """Given too little data, the method must keep the old back end, raise dskv.InputError, or still work."""
    try:
        scores = case.scores_of(adapt(case.start, case.data.take(np.arange(1)), case.method))
    except InputError:
        return
    require(np.isfinite(scores).all(), "With one vector, some scores are NaN or infinite.")
