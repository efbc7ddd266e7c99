"""The public functions that make a new back end from an old one and in-domain vectors."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

from dskv.adaptation.base import ADAPTATIONS, Adaptation
from dskv.adaptation.covariances import interpolated
from dskv.adaptation.discriminative import (
    DEFAULT_COST,
    FEWEST_SPEAKERS,
    Form,
    Weight,
    has_few_speakers,
    train_discriminative,
    training_threshold,
)
from dskv.adaptation.methods.default import DefaultAdaptation
from dskv.adaptation.near_copies import merge_near_copies
from dskv.adaptation.widening import generative_part
from dskv.backend.backend import Backend, BackendLike, as_backend, having_seen, uncalibrated
from dskv.backend.parts import require_dim
from dskv.data.embeddings import Embeddings
from dskv.engine.resuming import tidied_on_success
from dskv.errors import InputError
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.types import EmbeddingsLike
from dskv.metrics.costs import CostOptions
from dskv.options import Option, takes_options
from dskv.scoring.pairing import PairOptions
from dskv.threads import one_blas_thread

StartingModel: TypeAlias = Annotated[BackendLike, Option(flags=("--model",))]
DEFAULT_METHOD = DefaultAdaptation()
# How the history's entries for one training or adaptation begin. The next one replaces them.
REPLACED_ENTRIES = (
    "dt_",
    "adapt",
    "matching_pairs",
    "rounds",
    "stopped_by",
    "operating_point",
    "clusters",
    "training",
    "held_out",
    "shrinkage",
)
logger = logging.getLogger("dskv")


@takes_options
@tidied_on_success()
def adapt(
    backend: StartingModel | None = None,
    embeddings: EmbeddingsLike | None = None,
    method: Annotated[Adaptation, Option(methods=ADAPTATIONS)] = DEFAULT_METHOD,
    *,
    selection: SelectionOptions,
) -> Backend:
    """Make a back end for the domain of some vectors, from any back end or from none.

    The default method needs no labels. It guesses the speakers and trains a regularised, calibrated PLDA on
    them. A back end that gives likelihood ratios stays as it is unless a clear gain is expected.

    Parameters
    ----------
    backend
        The back end to adapt. Without one, adaptation starts from cosine scoring.

        If only one argument is given by position, it is `embeddings`.
    embeddings
        The in-domain vectors.
    method
        The adaptation method. The one named default takes any back end, and is used unless you choose
        another. The others that come with dskv need a PLDA: dt is discriminative training, and only
        supervised needs labels. A method that takes a detection cost aims at sre08 by default.

        A `dskv.Adaptation` also serves.

    Returns
    -------
    The new back end. Its `history["adapted"]` says whether it changed, and `history["adaptation"]` why.

    Examples
    --------
    >>> import dskv
    >>> unlabelled = dskv.simulate(60, 10, 40, separation=30)["vector"].values
    >>> dskv.adapt(unlabelled).is_llr
    True
    >>> plda = dskv.train(dskv.simulate(200, 5, 20, separation=15), scorer="plda")
    >>> dskv.adapt(plda, dskv.simulate(60, 10, 20, seed=1, separation=15, shift=2)).history["adapted"]
    True
    """
    if embeddings is None:
        if backend is None or isinstance(backend, Backend):
            raise InputError("adaptation needs the in-domain vectors")
        backend, embeddings = None, backend
    start = Backend() if backend is None else as_backend(backend)
    data = selection.open(embeddings, "the in-domain set")
    require_dim(start, data)
    # A model's last bits are in the names of its saved passes, so they must not depend on the cores.
    with one_blas_thread():
        distinct = _without_near_copies(start, data) if method.guesses_speakers else data
        if type(method) is DefaultAdaptation:
            result = method.adapt(start, distinct, given=data)
        else:
            result = method.adapt(start, distinct)

    summary = result.summary
    if len(distinct) < len(data):
        summary += f" Merging near copies left {len(distinct):,} of {len(data):,} vectors."
    is_adapted = result.backend is not None
    if not is_adapted:
        summary = f"The model is unchanged. {summary}"
    logger.log(logging.INFO if is_adapted else logging.WARNING, "%s", f"{summary} {result.advice}".rstrip())
    entries = {"adaptation": f"{method.name} on {data.origin}: {summary}", "adapted": is_adapted}
    entries |= result.history
    if result.backend is None:
        return replace(start, history=start.history | entries)
    adapted = result.backend
    # A calibration or a threshold that the method did not set itself is for the old scores.
    if adapted.calibration is start.calibration and adapted.threshold == start.threshold:
        adapted = uncalibrated(adapted, "adaptation")
    return having_seen(_with_history(adapted, entries), "adaptation", data)


@takes_options
@tidied_on_success()
def train_dt(
    backend: StartingModel,
    embeddings: EmbeddingsLike,
    params: Form = "four",
    *,
    loss: Literal["logistic", "hinge"] = "logistic",
    pull: Weight | None = None,
    iterations: Annotated[int | None, Option(least=0, most=10_000)] = None,
    pairing: PairOptions,
    cost: CostOptions,
    selection: SelectionOptions,
) -> Backend:
    """Train a PLDA back end discriminatively, on the pairs of some labelled vectors: all, or those of a rule.

    The classes are weighted by the effective prior of the cost, which is sre08 unless another is given.

    Parameters
    ----------
    backend
        The PLDA model to start from.
    embeddings
        The labelled vectors. Speakers that the model has not seen work best.
    params
        What to train: four (a scale for each term of the score) or full (every parameter).
    loss
        The loss of a pair: logistic, or hinge, which gives margins and not likelihood ratios.
    pull
        The weight of the L2 regularisation towards the starting model. When all parameters are trained, dskv
        chooses it on held-out speakers by default. With four, it is 0.0001, or 0.01 if there are fewer than
        10 speakers.
    iterations
        The largest number of training steps, which is 50 by default. When all parameters are trained, dskv
        stops once held-out speakers no longer gain, unless both this and `pull` are given.

    Returns
    -------
    The new back end. Its `history` has the loss after each step.

    Examples
    --------
    >>> import dskv
    >>> plda = dskv.train(dskv.simulate(100, 5, 10), scorer="plda")
    >>> dskv.train_dt(plda, dskv.simulate(40, 5, 10, seed=1, shift=1)).history["dt_pairs"]
    19900
    """
    chosen_cost = cost.chosen(DEFAULT_COST)
    start = as_backend(backend)
    data = selection.open(embeddings, "the training set")
    require_dim(start, data)
    _, speakers = data.speaker_codes("discriminative training")
    with one_blas_thread():
        scorer, entries = train_discriminative(
            start,
            data,
            speakers,
            training_threshold(chosen_cost),
            params,
            loss == "hinge",
            pull,
            iterations,
            pairing.pairs,
        )
    if pull is None and has_few_speakers(speakers):
        logger.warning(
            "%s has under %d speakers with several vectors, so training stays close to the old model, and "
            "the result is unreliable: add more speakers",
            data.origin,
            FEWEST_SPEAKERS,
        )
    summary = f"{params} parameters, {loss} loss, {chosen_cost}, on {data.origin}"
    if pairing.pairs is not None:
        summary += f", pairs with {pairing.pairs}"
    trained = uncalibrated(replace(start, scorer=scorer), "discriminative training")
    return having_seen(_with_history(trained, {"dt_training": summary} | entries), "training", data)


@takes_options
@one_blas_thread()
def interpolate(
    first: BackendLike,
    second: BackendLike,
    weight: Annotated[float, Option(least=0, most=1)] = 0.5,
) -> Backend:
    """Average the means and covariances of two PLDA back ends.

    Their steps must be the same, apart from the mean that they subtract first. All other settings are the
    first's.

    Parameters
    ----------
    first
        A PLDA model.
    second
        A second PLDA model, with the same fitted steps as the first.
    weight
        The weight of the second model, from 0 to 1.

    Returns
    -------
    The averaged back end.
    """
    own, other = as_backend(first), as_backend(second)
    seen = (*own.seen, *(each for each in other.seen if each.role != "cohort"))
    averaged = uncalibrated(replace(interpolated(own, other, weight), seen=seen), "interpolation")
    return _with_history(
        averaged, {"adaptation": f"interpolation, with weight {weight:g} on the second model"}
    )


def _without_near_copies(backend: Backend, data: Embeddings) -> Embeddings:
    plda = generative_part(backend)
    return merge_near_copies(data, None if plda is None else plda.psi)


def _with_history(backend: Backend, entries: Mapping[str, object]) -> Backend:
    """Add entries to the history, in which each earlier training or adaptation keeps one line."""
    old = backend.history
    history = {name: value for name, value in old.items() if not name.startswith(REPLACED_ENTRIES)}
    if earlier := [old[name] for name in ("training", "adaptation", "dt_training") if name in old]:
        history["earlier"] = [*history.get("earlier", []), *earlier]
    return replace(backend, history={**history, **entries})
