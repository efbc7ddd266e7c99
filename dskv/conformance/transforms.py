"""The check that a step keeps the rules on which dskv relies."""

from dataclasses import dataclass

import numpy as np

from dskv.backend.backend import Backend
from dskv.backend.sklearn_steps import FittedTransformer, Transformer
from dskv.backend.steps import Step, parse_steps
from dskv.backend.training import train
from dskv.backend.transforms import Transform, apply_chain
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
from dskv.inputs.types import EmbeddingsLike

# scikit-learn multiplies with BLAS, whose last bits depend on the batch, and its users cannot change that.
SCIKIT_LEARN_TOLERANCE = 1e-12


def check_transform(step: str | Step | Transformer, embeddings: EmbeddingsLike | None = None) -> None:
    """Check that a step works everywhere that dskv's own do. Call it from your package's tests.

    It fits the step on a small set, and checks that fitting is repeatable, that the result is finite and
    leaves its input alone, that a vector's result does not depend on its batch, that a scorer trains after
    it, and that it survives saving and the trip to a worker. A scikit-learn transformer that is not affine
    need not save.

    Parameters
    ----------
    step
        The step: its name with any values, as in "lda:5", an instance, or a scikit-learn transformer.
    embeddings
        At least 60 vectors with speaker labels. By default it simulates 240 of 24 dimensions.

    Raises
    ------
    AssertionError
        With a line for each rule that the step breaks.

    Examples
    --------
    >>> import dskv
    >>> dskv.check_transform(dskv.Lda(5))
    """
    case = _Case(parse_steps(step), Sample.of(embeddings))
    what = f"The step {step!r}"
    run_checks(what, case, [_fits])
    run_checks(what, case, [_gives_vectors])
    run_checks(what, case, [_repeats, _ignores_batch, _feeds_a_scorer, _saves, _reaches_workers])


@dataclass(frozen=True)
class _Case:
    steps: list[Step]
    sample: Sample

    @cached_property
    def backend(self) -> Backend:
        return train(self.sample.training, self.steps)

    @cached_property
    def expected(self) -> np.ndarray:
        return self.output_of(self.backend)

    @property
    def is_scikit_learn(self) -> bool:
        return any(isinstance(transform, FittedTransformer) for transform in self.backend.chain)

    def output_of(self, backend: Backend, rows: slice = np.s_[:]) -> np.ndarray:
        return apply_chain(backend.chain, self.sample.vectors[rows].copy())


def _fits(case: _Case) -> None:
    """`fit` must return a dskv.Transform."""
    for transform in case.backend.chain:
        require(isinstance(transform, Transform), f"It returned a {type(transform).__name__}.")


def _gives_vectors(case: _Case) -> None:
    """The transform must return a finite float matrix with one row for each vector, and keep its input."""
    vectors = case.sample.vectors.copy()
    result = apply_chain(case.backend.chain, vectors)
    require(isinstance(result, np.ndarray), f"It returned a {type(result).__name__}.")
    require(result.ndim == 2 and len(result) == len(vectors), f"{len(vectors)} vectors gave {result.shape}.")
    require(result.dtype in (np.float32, np.float64), f"Its result is {result.dtype}.")
    require(np.isfinite(result).all(), "Its result holds NaN or infinity.")
    require(np.array_equal(vectors, case.sample.vectors), "It changed its input.")


def _repeats(case: _Case) -> None:
    """Fitting twice must give the same transform."""
    again = case.output_of(train(case.sample.training, case.steps))
    require_same(again, case.expected, hint="Seed any random numbers.")


def _ignores_batch(case: _Case) -> None:
    """A vector's result must not depend on the other vectors in its batch."""
    tolerance = SCIKIT_LEARN_TOLERANCE if case.is_scikit_learn else 0.0
    hint = "If only the last bits differ, multiply with dskv.project, not with @."
    for rows in (np.s_[:1], np.s_[7:20], np.s_[::-1]):
        require_same(case.output_of(case.backend, rows), case.expected[rows], tolerance, hint)


def _feeds_a_scorer(case: _Case) -> None:
    """PLDA must train after the step, and give finite scores."""
    backend = train(case.sample.training, case.steps, "plda")
    scores = backend.score(named(case.sample.vectors, "model"), named(case.sample.vectors, "test"))
    require(np.isfinite(scores.to_numpy()).all(), "Some scores are NaN or infinite.")


def _saves(case: _Case) -> None:
    """A saved model must load, and transform as before."""
    if not case.is_scikit_learn:
        require_same(case.output_of(saved_and_loaded(case.backend)), case.expected)


def _reaches_workers(case: _Case) -> None:
    """The transform must survive pickling, by which it reaches worker processes."""
    require_same(case.output_of(as_on_a_worker(case.backend)), case.expected)
