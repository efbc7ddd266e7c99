"""The options of generative PLDA, and the choice between the regularised and the textbook estimator."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from dskv.backend.scorers.base import Scorer, ScorerTrainer
from dskv.backend.scorers.plda import ITERATIONS, Plda, train_plda
from dskv.backend.steps import LengthNorm, Step
from dskv.backend.training_data import StatisticsLevel, TrainingData
from dskv.backend.transforms import Chain
from dskv.data.embeddings import Embeddings
from dskv.errors import InputError, option
from dskv.options import Option

logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class PldaTrainer(ScorerTrainer):
    """Generative PLDA, by default regularised and calibrated on held-out speakers.

    Parameters
    ----------
    rank
        The rank of the speaker subspace. By default it is full.
    iterations
        The number of EM iterations. By default the covariances are estimated directly, with no EM, unless
        `shrinkage` is 0, which takes 10.
    kaldi_conventions
        Train and score as Kaldi's recipes do, with no shrinkage and no calibration.

        A length norm then scales to the square root of the dimension, EM starts and updates as Kaldi's does,
        vectors are rescaled in the PLDA's own space, and a model's vectors are averaged before the steps.
    shrinkage
        How far the covariances move towards spherical ones, from 0 to 1. By default dskv chooses it on
        speakers that it holds out. With 0 you get the textbook maximum-likelihood model, which is not
        calibrated.
    """

    name: ClassVar[str] = "plda"
    statistics_level: ClassVar[StatisticsLevel] = "speakers"
    rank: Annotated[int | None, Option(least=1)] = None
    iterations: Annotated[int | None, Option(least=0)] = None
    kaldi_conventions: bool = False
    shrinkage: Annotated[float | None, Option(least=0, most=1)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kaldi_conventions and self.shrinkage:
            raise InputError(
                f"{option('shrinkage', self.shrinkage)} does not go with {option('kaldi_conventions')}, "
                "because Kaldi's PLDA has no shrinkage"
            )

    def fit_with_steps(
        self, embeddings: Embeddings, steps: Sequence[Step]
    ) -> tuple[Chain, Scorer, Mapping[str, object]]:
        """Fit the regularised model, which fits the steps in each fold, or else leave the job to `fit`."""
        if self.kaldi_conventions or self.shrinkage == 0:
            return super().fit_with_steps(embeddings, steps)
        from dskv.backend.scorers.regularised_plda import fit_regularised_plda

        fitted = fit_regularised_plda(
            embeddings, steps or None, shrinkage=self.shrinkage, rank=self.rank, iterations=self.iterations
        )
        logger.log(logging.WARNING if fitted.held_out is None else logging.INFO, "%s", fitted.summary)
        return fitted.chain, fitted.plda, fitted.history()

    def fit(self, data: TrainingData) -> tuple[Plda, dict[str, object]]:
        """Train the textbook model, by expectation-maximisation."""
        statistics = data.statistics("speakers")
        iterations = ITERATIONS if self.iterations is None else self.iterations
        plda, likelihoods = train_plda(statistics, self.rank, iterations, self.kaldi_conventions)
        if self.kaldi_conventions:
            plda = replace(plda, length_norm="kaldi")
        return plda, {"speakers": len(statistics.speakers()[0]), "log_likelihood": likelihoods}

    def adjust_steps(self, steps: Sequence[Step]) -> Sequence[Step]:
        if not self.kaldi_conventions:
            return steps
        return [LengthNorm(sqrt_dim=True) if isinstance(step, LengthNorm) else step for step in steps]

    @property
    def default_enroll_rule(self) -> Literal["mean", "raw-mean"]:
        return "raw-mean" if self.kaldi_conventions else "mean"
