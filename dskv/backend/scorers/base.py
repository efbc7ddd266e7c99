"""What a scorer is, and how it is trained. docs/reference/extending.md shows how to add one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import polars as pl

from dskv.backend.prepared import PairKernel, Prepared, TrialValues, values_at
from dskv.backend.steps import Step, fit_steps
from dskv.backend.training_data import StatisticsLevel, TrainingData
from dskv.backend.transforms import Chain
from dskv.data.arrays import Rows, SelectedRows
from dskv.data.embeddings import Embeddings
from dskv.data.ids import matches
from dskv.errors import InputError
from dskv.io.locations import PathLike
from dskv.options import Options
from dskv.registry import Registry

# Text files keep about seven digits, so "the same values" allows for that rounding.
SAME_VECTOR_TOLERANCE = 1e-5
Vectors = TypeVar("Vectors", bound=Rows)


@dataclass(frozen=True)
class Batch:
    """Some vectors of one side of the trials, after the model's transforms.

    Attributes
    ----------
    vectors
        One row for each vector, in float32 or float64. A model of several vectors is their mean.
    counts
        For a scorer that `uses_counts`, the number of enrolment vectors that each row is the mean of. It is
        None for tests, and whenever each row counts as one vector.
    background_rows
        For a scorer with a background, the row of it that has each vector's id, or -1.
    """

    vectors: np.ndarray
    counts: np.ndarray | None = None
    background_rows: np.ndarray | None = None


@dataclass(frozen=True)
class ReferenceSet(Generic[Vectors]):
    """A background or a cohort, after the model's transforms. A very large one stays in its store."""

    kind: ClassVar[str] = "reference-set"
    ids: pl.Series
    vectors: Vectors = field(metadata={"lazy": True})

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, ids: pl.Series) -> np.ndarray:
        """Return the row that has each id, or -1."""
        return matches(ids, self.ids).clip(min=-1)

    def own_rows(self, vectors: np.ndarray, same_id_rows: np.ndarray | None) -> np.ndarray:
        """Return the row that is each vector itself, with the same id and the same values, or -1."""
        own = np.full(len(vectors), -1, np.int32)
        if same_id_rows is not None:
            named = np.flatnonzero(same_id_rows >= 0)
            candidates = SelectedRows(self.vectors, same_id_rows[named])[:]
            gaps = np.linalg.norm(vectors[named] - candidates, axis=1)
            same = named[gaps <= SAME_VECTOR_TOLERANCE * np.linalg.norm(vectors[named], axis=1)]
            own[same] = same_id_rows[same]
        return own


class EngineHooks:
    """What the engine asks of a scorer. The defaults suit any scorer that is built on dot products.

    Some of dskv's own scorers override these for speed. They are internal, and may change between releases.
    """

    def kernel(self) -> PairKernel:
        """Return what scores tiles and lists of prepared vectors."""
        return PairKernel()

    @property
    def score_type(self) -> type:
        """The type of its kernel's scores."""
        return np.float32

    @property
    def least_batch(self) -> int:
        """How many vectors `prepare` should get at once, if each call has a large fixed cost."""
        return 1

    def prepared_bytes(self, dim: int) -> int:
        """Return about how much memory a prepared vector takes, for input of `dim` dimensions."""
        return 4 * dim

    def reference(self) -> ReferenceSet | None:
        """Return its background, in which a vector must not find itself."""
        return None

    def for_counts(self, counts: np.ndarray) -> Self:
        """Return the scorer for models that have these distinct `counts` of enrolment vectors."""
        return self

    def ready(self, cache: PathLike | None) -> Self:
        """Return the scorer with whatever `prepare` needs. It is called once a job, where the tasks run.

        `cache` is a folder for what later jobs can reuse, if the user has chosen one.
        """
        return self


@dataclass(frozen=True)
class Scorer(EngineHooks):
    """The base of a trained scorer: a frozen dataclass whose fields are the model's parameters.

    A score is made in three stages. `prepare` does the work that depends on one vector. dskv then computes
    `model.vector . test.vector + model.term + test.term` for each trial, and `finish` turns that product
    into the score. Normalisation and all-pairs scoring swap the two sides freely, so a score must not depend
    on which prepared vector comes first.

    A field may be an array, a number, text, a tuple of those or a dict of JSON values. A saved model holds
    the fields by name.

    Attributes
    ----------
    kind
        Its name in a saved model. Use the `name` of its trainer, by which `dskv.load` finds its package.
    is_llr
        Whether its scores are log likelihood ratios.
    uses_counts
        Whether `prepare` wants to know how many vectors each model is the mean of.
    """

    kind: ClassVar[str]
    is_llr: ClassVar[bool] = False
    uses_counts: ClassVar[bool] = False

    def prepare(self, batch: Batch) -> Prepared:
        """Do the work that depends on one vector alone.

        Parameters
        ----------
        batch
            Some models or some tests. A row's result must not depend on the other rows, so multiply by a
            matrix with `dskv.project`, not with `@`.

        Returns
        -------
        One prepared row for each row of the batch.
        """
        raise NotImplementedError

    def finish(self, products: np.ndarray, models: TrialValues, tests: TrialValues) -> np.ndarray:
        """Turn products into scores, element by element. By default the products are the scores.

        Parameters
        ----------
        products
            Each trial's dot product plus both terms: a matrix for a tile, and a vector for a list. It may
            be overwritten.
        models, tests
            The `extras` that `prepare` gave for each side, by name, shaped to broadcast against `products`.

        Returns
        -------
        The scores, in the shape of `products`. dskv rounds them to float32.
        """
        return products

    def kernel(self) -> PairKernel:
        """Return the engine's kernel for this scorer. It is internal."""
        if type(self).finish is Scorer.finish:
            return PairKernel()
        return FinishingKernel(self)

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class FinishingKernel(PairKernel):
    """Hands the products, and the `extras` of their two sides, to a scorer's own `finish`."""

    scorer: Scorer

    def finish(self, products: np.ndarray) -> np.ndarray:
        return products

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        models = values_at(rows.extras, np.s_[:, None])
        tests = values_at(columns.extras, np.s_[None, :])
        return self._scores(super().dense(rows, columns), models, tests)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        models = values_at(rows.extras, row_index)
        tests = values_at(columns.extras, column_index)
        return self._scores(super().pairs(rows, columns, row_index, column_index), models, tests)

    def _scores(self, products: np.ndarray, models: TrialValues, tests: TrialValues) -> np.ndarray:
        finished = self.scorer.finish(products, models, tests)
        scores: np.ndarray = np.ascontiguousarray(finished, self.scorer.score_type)
        if scores.shape != products.shape:
            raise InputError(
                f"the scorer {self.scorer} gave {scores.shape} scores for {products.shape} trials"
            )
        if not (np.isfinite(scores.min(initial=0)) and np.isfinite(scores.max(initial=0))):
            raise InputError(f"the scorer {self.scorer} gave a score that is NaN or infinite")
        return scores


@dataclass(frozen=True)
class ScorerTrainer(Options):
    """The base of what `scorer=` names: a frozen dataclass whose fields are the options of training.

    Attributes
    ----------
    name
        What users call it.
    statistics_level
        The level of `TrainingData.statistics` that `fit` asks for, if any. Saying so here lets it share one
        pass over the data with the steps before it.
    needs_training
        Whether it learns from the data. See `UntrainedScorer`.
    """

    name: ClassVar[str]
    statistics_level: ClassVar[StatisticsLevel | None] = None
    needs_training: ClassVar[bool] = True

    def fit(self, data: TrainingData) -> tuple[Scorer, Mapping[str, object]]:
        """Train the scorer.

        Parameters
        ----------
        data
            The training vectors, after the steps.

        Returns
        -------
        The scorer, and JSON values to add to the model's `history`.
        """
        raise NotImplementedError

    def fit_with_steps(
        self, embeddings: Embeddings, steps: Sequence[Step]
    ) -> tuple[Chain, Scorer, Mapping[str, object]]:
        """Fit the steps and then call `fit`. A trainer that holds speakers out overrides this to refit both.

        Parameters
        ----------
        embeddings
            The training vectors.
        steps
            What `adjust_steps` returned.

        Returns
        -------
        The fitted steps, and what `fit` returns.
        """
        data = TrainingData(embeddings)
        chain = fit_steps(data, steps, self)
        scorer, history = self.fit(data)
        return chain, scorer, history

    def adjust_steps(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Change the steps that come before the scorer. By default they stay as they are.

        Parameters
        ----------
        steps
            The steps that the user asked for.

        Returns
        -------
        The steps to fit.
        """
        return steps

    @property
    def default_enroll_rule(self) -> Literal["mean", "raw-mean", "mean-score"]:
        """The enrolment rule of the trained model, unless the user chooses another."""
        return "mean"


@dataclass(frozen=True)
class UntrainedScorer(Scorer, ScorerTrainer):
    """The base of a scorer that learns nothing from data, as cosine does. One class is all that it takes.

    It has a `name` and a `prepare`, and any fields are its options. Its `kind` is its name.
    """

    needs_training: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.kind = cls.name

    def fit(self, data: TrainingData) -> tuple[Scorer, Mapping[str, object]]:
        """Return the scorer itself, and an empty history.

        Parameters
        ----------
        data
            It is not used.

        Returns
        -------
        The scorer, and an empty dict.
        """
        return self, {}


SCORERS: Registry[ScorerTrainer] = Registry(
    "scorer",
    "dskv.scorers",
    ScorerTrainer,
    {
        "cosine": "dskv.backend.scorers.cosine:Cosine",
        "euclidean": "dskv.backend.scorers.euclidean:Euclidean",
        "snns": "dskv.backend.scorers.snns:SnnsTrainer",
        "plda": "dskv.backend.scorers.plda_trainer:PldaTrainer",
    },
)
