"""Unsupervised discriminative PLDA (Wang and Koshinaka, 2017).

Each round labels every pair by its score, and lowers `N E + b D`: E is the prior-weighted logistic loss
of those labels, and D rewards accepting pairs whose cosine is high. E takes the scores without the
threshold's shift, as the paper prints it. That makes the number of targets fall each round, which is both
how the method works and how it fails, so that number is watched.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np

from dskv.adaptation.base import AdaptationResult
from dskv.adaptation.discriminative import Form, PairwiseAdaptation, Weight, full_l2, training_threshold
from dskv.adaptation.objectives import FourScales, FullForm
from dskv.adaptation.pairs import Loss, Pairs, TrainingSpace
from dskv.backend.backend import Backend
from dskv.backend.optimisers import l2_regularised, lbfgs
from dskv.backend.scorers.discriminative import DiscriminativePlda
from dskv.data.embeddings import Embeddings
from dskv.errors import InputError, option
from dskv.options import Option

STEPS_PER_ROUND = 5
# Training has collapsed if the mean vector matches fewer others than this, or a round keeps under this share
# of the matching pairs.
FEWEST_MATCHES = 1.0
LEAST_KEPT = 0.1
# It has run away if the matching pairs have grown by this factor since the start.
MOST_GROWTH = 1.5
logger = logging.getLogger("dskv")

Fault: TypeAlias = Literal["collapse", "runaway"]


@dataclass(frozen=True, kw_only=True)
class UnsupervisedDt(PairwiseAdaptation):
    """Train discriminatively on the labels that the model's own scores give, and keep the last sound round.

    Parameters
    ----------
    params
        What to train: four (a scale for each term of the score) or full (every parameter).
    cosine_weight
        The weight of the cosine regulariser, which Wang and Koshinaka call b.
    rounds
        The number of rounds of labelling and training.
    pull
        The weight of the L2 regularisation towards the starting model, when `params` is full.
    """

    name: ClassVar[str] = "dt"
    params: Form = "four"
    cosine_weight: Weight = 1000.0
    rounds: Annotated[int, Option(least=1, most=1000)] = 5
    pull: Weight = 1.0

    def adapt(self, backend: Backend, embeddings: Embeddings) -> AdaptationResult:
        """Return the DT-PLDA of the last sound round, if there was one."""
        if self.params == "four" and "pull" in self.given():
            raise InputError(f"{option('pull')} goes with {option('params', 'full')}")
        cost = self.chosen_cost
        threshold = training_threshold(cost)
        space = TrainingSpace.of(backend, embeddings)
        if len(embeddings) < 2:
            return AdaptationResult(None, "There are no pairs of vectors.")
        form, matches, fault = self._train(space, embeddings, threshold)
        # A fault at the start leaves one count, and a fault in a round leaves that round's too.
        sound_rounds = len(matches) - 1 if fault is None else max(len(matches) - 2, 0)
        summary = _summary(matches, sound_rounds, fault, math.comb(len(embeddings), 2))
        history = {"matching_pairs": matches, "rounds": sound_rounds, "stopped_by": fault}
        if not sound_rounds:
            return AdaptationResult(None, summary, history)
        logger.warning(
            "this model's scores are right at one operating point only (%s): evaluate it at that cost", cost
        )
        adapted = replace(backend, scorer=space.scorer(form, DiscriminativePlda, threshold))
        return AdaptationResult(adapted, summary, history | {"operating_point": str(cost)})

    def _train(
        self, space: TrainingSpace, embeddings: Embeddings, threshold: float
    ) -> tuple[np.ndarray, list[int], Fault | None]:
        """Return the last sound flat form, the matching pairs before and after each round, and any fault."""
        total = math.comb(len(embeddings), 2)
        if self.cosine_weight > total / 10:
            logger.warning(
                "%s is close to the number of pairs (%d), and at that size this method makes the model worse",
                option("cosine_weight"),
                total,
            )
        pairs = Pairs(space, embeddings, None)
        model: FourScales | FullForm
        if self.params == "four":
            model = FourScales(pairs, space.four_terms())
            start = np.ones(4)
            l2_weights = np.zeros(4)
        else:
            model = FullForm(pairs)
            start = space.start.flat()
            l2_weights = full_l2(self.pull, len(start))

        parameters = start
        matches = [model.matches(start, threshold)]
        fault = _fault(matches, len(embeddings), total)
        while fault is None and len(matches) <= self.rounds:
            loss = paper_loss(threshold, matches[-1], total, self.cosine_weight)
            objective = l2_regularised(
                partial(model.gradient, loss=loss, teacher=parameters), start, l2_weights
            )
            trained = lbfgs(objective, parameters, STEPS_PER_ROUND)
            matches.append(model.matches(trained, threshold))
            logger.info("round %d: %s of %s pairs match", len(matches) - 1, f"{matches[-1]:,}", f"{total:,}")
            fault = _fault(matches, len(embeddings), total)
            if fault is None:
                parameters = trained
        return model.form(parameters), matches, fault


def paper_loss(threshold: float, targets: int, total: int, cosine_weight: float) -> Loss:
    """Return the paper's objective, divided by the number of pairs."""
    prior = 1 / (1 + math.exp(threshold))
    others = total - targets
    weight = cosine_weight / total
    both = 1 / targets + 1 / others
    return Loss(0.0, prior / targets, (1 - prior) / others, threshold, weight * both, weight / others)


def _fault(matches: list[int], count: int, total: int) -> Fault | None:
    previous = matches[-2] if len(matches) > 1 else matches[-1]
    if 2 * matches[-1] < FEWEST_MATCHES * count or matches[-1] < LEAST_KEPT * previous:
        return "collapse"
    if matches[-1] > MOST_GROWTH * matches[0] or matches[-1] == total:
        return "runaway"
    return None


def _summary(matches: list[int], sound_rounds: int, fault: Fault | None, total: int) -> str:
    sentences = []
    if sound_rounds:
        sentences.append(
            f"The matching pairs went from {matches[0]:,} to {matches[sound_rounds]:,} "
            f"by round {sound_rounds}."
        )
    if fault is not None:
        when = f"in round {len(matches) - 1}" if len(matches) > 1 else "at the start"
        sentences.append(f"Training stopped on a {fault} {when}: {matches[-1]:,} of {total:,} pairs match.")
    return " ".join(sentences)
