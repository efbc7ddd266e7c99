"""Putting a calibration and a threshold into a back end, so that one store scores, calibrates and decides."""

import logging
import math
from dataclasses import replace
from typing import Annotated

from dskv.backend.backend import Backend, BackendLike, as_backend
from dskv.backend.parts import describe
from dskv.combining.fusion import FusionOptions, fuse
from dskv.errors import InputError, option
from dskv.metrics.thresholds import ThresholdRule, parse_threshold, threshold_text
from dskv.options import Option, takes_options
from dskv.scoring.keys import KeyLike, listed_key
from dskv.scoring.plausibility import UNIT
from dskv.scoring.scores import Scores, scored_trials, source_of
from dskv.scoring.systems import System, open_systems

logger = logging.getLogger("dskv")


@takes_options
def calibrate_model(
    model: BackendLike,
    scores: System | None = None,
    key: KeyLike | None = None,
    *,
    threshold: Annotated[float | str | None, Option(metavar="T")] = None,
    options: FusionOptions,
) -> Backend:
    """Calibrate a back end on its own scores, give it a threshold for decisions, or do both.

    Parameters
    ----------
    model
        The back end that made the scores. The result is then this model with the calibration in it.
    scores
        The model's `Scores` or score file, best of speakers that it was not trained on. Without them, only
        the threshold is set.
    key
        The training trials and their labels. By default they are the scores' own.
    threshold
        The lowest calibrated score that accepts a trial, which the model then keeps. It is a number, or
        bayes for the cost's Bayes threshold, or is chosen on the training trials by fa=RATE, miss=RATE, eer
        or dcf.

    Returns
    -------
    The new back end.

    Examples
    --------
    >>> import dskv
    >>> cosine = dskv.Backend()
    >>> model = dskv.calibrate_model(cosine, cosine.score(dskv.simulate(40, 5, 20)), threshold="bayes")
    >>> model.is_llr, round(model.threshold, 2)
    (True, 4.6)
    """
    backend = as_backend(model)
    rule = _rule(threshold, options)
    if scores is None:
        if key is not None or options != FusionOptions(cost=options.cost):
            raise InputError("a key or a training option was given, but no scores to calibrate on")
        return _with_threshold_alone(backend, rule)
    if options.quality:
        raise InputError(f"a model cannot hold a calibration with {option('quality')}: leave one of them out")

    listed = listed_key(key)
    key = key if listed is None else listed
    systems = open_systems([scores], trials=listed)
    _require_own_scores(backend, *systems.values())
    calibration = fuse(systems, key, options=options)
    calibrated = backend.with_calibration(calibration)
    if rule is None or not rule.chooses:
        return calibrated.with_threshold(None if rule is None else rule.value)

    # These are the training trials on purpose, so a warning that the calibration has seen them would mislead.
    training_scores = replace(calibration, seen=()).apply(systems, trials=listed)
    result = training_scores.evaluate(
        key,
        threshold=str(rule),
        cost=options.cost.chosen(),
        pairs=options.pairing.pairs,
        utt2spk=options.utt2spk,
        from_id=options.from_id,
        metadata=options.metadata,
    )
    point = result.operating_points[0]
    assert point.p_miss is not None and point.p_fa is not None  # Calibration needed both classes.
    if not math.isfinite(point.threshold):
        raise InputError(
            f"{option('threshold', str(rule))} makes the same decision for every training trial: ask for "
            "another threshold, or use more trials"
        )
    logger.info(
        "On the training trials, the threshold %s misses %.3g%% of the targets and accepts %.3g%% of the "
        "non-targets.",
        threshold_text(point.threshold),
        100 * point.p_miss,
        100 * point.p_fa,
    )
    return calibrated.with_threshold(point.threshold)


def _rule(threshold: float | str | None, options: FusionOptions) -> ThresholdRule | None:
    if threshold is None:
        return None
    rule = parse_threshold(threshold)
    if rule.kind == "bayes":
        return ThresholdRule("bayes", options.cost.chosen().threshold)
    if rule.kind == "model":
        raise InputError(f"{option('threshold', 'model')} names no new threshold: give a number or a rule")
    return rule


def _with_threshold_alone(backend: Backend, rule: ThresholdRule | None) -> Backend:
    if rule is None:
        raise InputError(f"give the model's scores to calibrate on, or {option('threshold')}, or both")
    if rule.chooses:
        raise InputError(f"{option('threshold', str(rule))} is chosen on trials: give the model's scores")
    if rule.kind == "bayes" and not backend.is_llr:
        raise InputError(
            f"{option('threshold', 'bayes')} is for log likelihood ratios, which this model does not give: "
            "give its scores too, so that it is calibrated first"
        )
    return backend.with_threshold(rule.value)


def _require_own_scores(backend: Backend, scores: Scores) -> None:
    """Refuse scores that record another model. Those from a text file record none, so their range is used."""
    info, own = source_of(scores).info, describe(backend)
    if "scorer" not in info.system:
        _warn_of_another_range(backend, scores)
        return
    for part in ("steps", "scorer", "enroll_rule", "normalisation", "calibration"):
        if info.system.get(part) != own.get(part):
            raise InputError(
                f"the scores of {info.origin} are not this model's: their {part} is "
                f"{info.system.get(part) or 'none'}, and the model's is {own.get(part) or 'none'}"
            )


def _warn_of_another_range(backend: Backend, scores: Scores) -> None:
    """Warn of cosines that are said to come from another kind of model, and of the reverse."""
    lowest, highest = scored_trials(scores).score_range()
    could_be_cosines = lowest >= -UNIT and highest <= UNIT
    if backend.is_llr or backend.normalisation is not None:
        is_suspect = could_be_cosines
    else:
        is_suspect = describe(backend)["scorer"] == "cosine" and not could_be_cosines
    if is_suspect:
        logger.warning(
            "The scores of %s run from %.3g to %.3g, which is unlike those of this model. If it did not "
            "make them, the calibration is wrong: score the trials with the model first.",
            source_of(scores).info.origin,
            lowest,
            highest,
        )
