"""One trial, at once."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.backend.parts import BackendParts
from dskv.backend.ready import Enrolled, Vectors, made_ready
from dskv.errors import InputError

ONLY_PAIR = np.zeros(1, np.intp)
UNNAMED = pl.Series("id", ["the model"])


@dataclass(frozen=True)
class Verification:
    """The outcome of one trial, from `Backend.verify` or `Gallery.verify`.

    In an `if`, it is true when the trial is accepted. That is an error if there is no threshold.

    Attributes
    ----------
    score
        The score, after any normalisation and calibration.
    accepted
        Whether the score is at least the threshold, or None if there is none.
    threshold
        The back end's threshold, or None.
    """

    score: float
    accepted: bool | None
    threshold: float | None

    def __float__(self) -> float:
        return self.score

    def __bool__(self) -> bool:
        if self.accepted is None:
            raise InputError(
                "the back end has no threshold, so it neither accepts nor rejects: "
                "read the `score`, or give it one with Backend.with_threshold"
            )
        return self.accepted


def decided(scores: np.ndarray, threshold: float | None) -> Verification:
    """Return the outcome of the one trial that has these `scores`."""
    score = float(scores[0])
    return Verification(score, None if threshold is None else score >= threshold, threshold)


def verify(backend: BackendParts, enrolment: object, test: object) -> Verification:
    """Score one model, of one vector or of several, against one test."""
    members = Vectors.of(enrolment, "the enrolment", backend)
    tests = Vectors.of_test(test, backend, members.dim)
    count = len(members.vectors)
    ready = made_ready(backend, count > 1, [count])
    if ready.needs_precision(ready.directions(members.vectors), tests):
        ready = ready.precise
    model = ready.models(Enrolled.as_one(UNNAMED, members), members.origin)
    scores = ready.kernel.pairs(model, ready.tests(tests), ONLY_PAIR, ONLY_PAIR)
    return decided(scores, backend.threshold)
