"""Steps, which are transforms before they are fitted. docs/reference/extending.md shows how to add one."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol

import numpy as np

from dskv.backend.sklearn_steps import Transformer, fit_transformer
from dskv.backend.training_data import StatisticsLevel, TrainingData, advance, announce, steady_statistics
from dskv.backend.transforms import Chain, Projection, Rescale, Shift, Transform
from dskv.errors import InputError
from dskv.options import Option, Options, method_from_text
from dskv.registry import Registry


@dataclass(frozen=True)
class Step(Options):
    """The base of what `steps=` names: a frozen dataclass whose fields are the step's options.

    In text, the values of its first fields follow its name, as in "lda:150".

    Attributes
    ----------
    name
        What users call it.
    statistics_level
        The level of `TrainingData.statistics` that `fit` asks for, if any. Saying so here lets it share one
        pass over the data with its neighbours.
    """

    name: ClassVar[str]
    statistics_level: ClassVar[StatisticsLevel | None] = None

    def fit(self, data: TrainingData) -> Transform:
        """Fit the step.

        Parameters
        ----------
        data
            The training vectors, after the earlier steps.

        Returns
        -------
        The fitted transform.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Center(Step):
    """Subtract the mean of the training vectors. In text it is "center"."""

    name: ClassVar[str] = "center"
    statistics_level: ClassVar[StatisticsLevel] = "mean"

    def fit(self, data: TrainingData) -> Shift:
        return Shift(data.statistics("mean").mean)


@dataclass(frozen=True)
class Whiten(Step):
    """Centre the vectors, and give them unit variance in every direction. In text it is "whiten[:DIMS]".

    Parameters
    ----------
    dims
        Keep only this many directions, those of the largest variance. By default it keeps all in which the
        training vectors vary.
    """

    name: ClassVar[str] = "whiten"
    statistics_level: ClassVar[StatisticsLevel] = "covariance"
    dims: Annotated[int | None, Option(least=1)] = None

    def fit(self, data: TrainingData) -> Projection:
        statistics = data.statistics("covariance")
        # Only the directions of least variance are unsteady.
        if self.dims is None or 2 * self.dims > len(statistics.mean):
            statistics = steady_statistics(data, "covariance", self.name)
        rows = statistics.whitening()
        _require_dims(self, len(rows), "the vectors span", data)
        return Projection(self.name, statistics.mean, rows[: self.dims])


@dataclass(frozen=True)
class Lda(Step):
    """Linear discriminant analysis. In text it is "lda:DIMS".

    It centres the vectors, keeps the directions that best separate speakers, and gives those unit
    within-speaker variance.

    Parameters
    ----------
    dims
        How many directions to keep. It must be less than the number of training speakers.
    """

    name: ClassVar[str] = "lda"
    statistics_level: ClassVar[StatisticsLevel] = "speakers"
    dims: Annotated[int, Option(least=1)]

    def fit(self, data: TrainingData) -> Projection:
        statistics = steady_statistics(data, "speakers", self.name)
        rows = statistics.within_whitening("LDA")
        speakers = len(statistics.speakers()[0])
        _require_dims(self, speakers - 1, f"the means of {speakers:,} speakers span", data)
        _require_dims(self, len(rows), "the vectors span", data)
        _, directions = np.linalg.eigh(rows @ statistics.between @ rows.T)
        kept = directions.T[::-1][: min(self.dims, speakers - 1)]
        return Projection(self.name, statistics.mean, kept @ rows)


@dataclass(frozen=True)
class Wccn(Step):
    """Within-class covariance normalisation. In text it is "wccn".

    It gives the pooled within-speaker covariance unit variance in every direction, and does not centre.
    """

    name: ClassVar[str] = "wccn"
    statistics_level: ClassVar[StatisticsLevel] = "speakers"

    def fit(self, data: TrainingData) -> Projection:
        statistics = steady_statistics(data, "speakers", self.name)
        return Projection(self.name, np.zeros_like(statistics.mean), statistics.within_whitening("WCCN"))


@dataclass(frozen=True)
class LengthNorm(Step):
    """Scale each vector to length 1. In text it is "length-norm".

    Parameters
    ----------
    sqrt_dim
        Scale it to the square root of its dimension instead, as Kaldi does.
    """

    name: ClassVar[str] = "length-norm"
    sqrt_dim: bool = False

    def fit(self, data: TrainingData) -> Rescale:
        return Rescale(math.sqrt(data.dim) if self.sqrt_dim else 1.0)


@dataclass(frozen=True)
class _ScikitLearnStep(Step):
    name: ClassVar[str] = "scikit-learn"
    transformer: Transformer

    def fit(self, data: TrainingData) -> Transform:
        return fit_transformer(self.transformer, data)


def _require_dims(step: Whiten | Lda, available: int, reason: str, data: TrainingData) -> None:
    origin = data.origin
    if not available:
        raise InputError(f"{origin}: cannot fit {step.name}, because {reason} no dimension at all")
    if step.dims is not None and step.dims > available and not data.is_fold:
        raise InputError(
            f"{origin}: cannot fit {step.name}:{step.dims}, because {reason} {available} dimensions; "
            f"ask for 1 to {available}"
        )


TRANSFORMS: Registry[Step] = Registry(
    "step",
    "dskv.transforms",
    Step,
    {step.name: f"{__name__}:{step.__name__}" for step in (Center, Whiten, Lda, Wccn, LengthNorm)},
)
Steps = str | Step | Transformer | Sequence[str | Step | Transformer]


def parse_steps(steps: Steps | None) -> list[Step]:
    """Return the steps that some text, a step, a transformer or a list of those stands for.

    >>> parse_steps("center, lda:150")
    [Center(), Lda(dims=150)]
    """
    if steps is None:
        return []
    if isinstance(steps, str):
        texts = [text for text in steps.split(",") if text.strip() not in ("", "none")]
        return [method_from_text(TRANSFORMS, text) for text in texts]
    if isinstance(steps, Step):
        return [steps]
    if isinstance(steps, type):
        raise InputError(f"the step {steps.__name__} is a class: give an instance, as {steps.__name__}()")
    if isinstance(steps, Transformer):
        return [_ScikitLearnStep(steps)]
    if isinstance(steps, Iterable):
        return [step for part in steps for step in parse_steps(part)]
    raise InputError(
        f"a step must be a name, a dskv.Step or a scikit-learn transformer, not {type(steps).__name__}"
    )


class Trainable(Protocol):
    """What a step and a scorer's trainer have in common."""

    name: ClassVar[str]
    statistics_level: ClassVar[StatisticsLevel | None]


def fit_steps(data: TrainingData, steps: Sequence[Step], scorer: Trainable) -> Chain:
    """Fit the steps in order, and leave `data` as the scorer after them should see it.

    Affine steps carry the statistics along, so one pass serves everything up to the next length norm.
    """
    users: list[Trainable] = [*steps, scorer]
    chain = []
    for place, step in enumerate(steps):
        _announce(data, users[place:])
        chain.append(step.fit(data))
        advance(data, chain[-1])
    _announce(data, [scorer])
    return tuple(chain)


def _announce(data: TrainingData, users: Sequence[Trainable]) -> None:
    sharing = itertools.takewhile(lambda user: user.statistics_level is not None, users)
    requests = [(user.statistics_level, user.name) for user in sharing if user.statistics_level is not None]
    announce(data, users[0].name, requests)
