"""Whether scores could be log likelihood ratios, and whether they are the right way round."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from dskv.errors import command
from dskv.reports.result import Result, metric_infos

# A handful of ratios can have one sign, or all be small, by chance.
FEWEST_TRIALS = 64
# Cosines may overshoot by rounding.
UNIT = 1.001
# Scores whose Cllr is this close to their minCllr are calibrated, whatever their range.
CALIBRATED_WITHIN = 0.02
# Scores in [-1, 1] have a Cllr of at least log2(1 + 1/e), and those of one sign at least 0.5.
LEAST_SUSPECT_CLLR = 0.45
# Even an overconfident PLDA does not put odds of e**100 where misses and false alarms balance.
LARGEST_EER_THRESHOLD = 100
# A countermeasure cannot tell speakers apart, so its EER against non-targets is above this.
NEAR_CHANCE_EER = 0.3
logger = logging.getLogger("dskv")


def why_not_ratios(lowest: float, highest: float) -> str | None:
    """Return what in a range of scores shows that they are not likelihood ratios, or None."""
    if lowest >= -UNIT and highest <= UNIT:
        return f"they all lie between {0 if lowest >= 0 else -1} and 1"
    if lowest >= 0 or highest <= 0:
        return f"none is {'below' if lowest >= 0 else 'above'} 0"
    return None


def is_reversed(result: Result) -> bool:
    """Return whether the EER is over 55%, and over 50% by at least two standard errors of chance."""
    if result.n_spoof and (result.spf_eer or 0) < 0.45:  # A countermeasure need not tell speakers apart.
        return False
    return _is_over_chance(result.eer, result.n_target, result.n_nontarget) or _prefers_spoofs(result)


def _is_over_chance(eer: float, n_target: int, n_other: int) -> bool:
    standard_error = math.sqrt(1 / n_target + 1 / n_other) / 4
    return eer > 0.55 and eer >= 0.5 + 2 * standard_error


def _prefers_spoofs(result: Result) -> bool:
    """Whether it is a reversed countermeasure. A working speaker verifier may well score spoofs highest."""
    if not result.n_spoof or result.spf_eer is None or not NEAR_CHANCE_EER < result.eer < result.spf_eer:
        return False
    return _is_over_chance(result.spf_eer, result.n_target, result.n_spoof)


def _rivals(result: Result) -> str:
    """The trials that outscore the targets of a reversed result."""
    return "spoofs" if result.is_countermeasure or _prefers_spoofs(result) else "non-targets"


def with_ratio_status(
    result: Result, is_llr: bool | None, score_range: Callable[[], tuple[float, float]]
) -> Result:
    """Record whether the scores are likelihood ratios, and drop the actual costs if they plainly are not.

    `is_llr` is what is known or declared. `score_range` gives the lowest and the highest score; it costs a
    pass, so it is called only when the target scores leave a doubt.
    """
    if is_llr is None and (reason := _evidence_against_ratios(result, score_range)):
        return replace(_with_llr(result, False), why_not_llr=reason)
    return _with_llr(result, is_llr)


def _with_llr(result: Result, is_llr: bool | None) -> Result:
    """The result and its parts with `is_llr` set. If it is False, metrics that need ratios are dropped."""
    conditions = {
        name: replace(condition, result=_with_llr(condition.result, is_llr))
        if condition.result
        else condition
        for name, condition in result.conditions.items()
    }
    equalised = _with_llr(result.equalised, is_llr) if result.equalised else None
    tracks = {name: _with_llr(track, is_llr) for name, track in result.tracks.items()}
    result = replace(result, is_llr=is_llr, conditions=conditions, equalised=equalised, tracks=tracks)
    if is_llr is not False:
        return result
    infos = metric_infos(result)
    intervals = result.intervals
    if intervals:
        bounds = {key: None if infos[key].needs_llr else pair for key, pair in intervals.bounds.items()}
        intervals = replace(intervals, bounds=bounds)
    return replace(
        result,
        metrics={key: None if infos[key].needs_llr else value for key, value in result.metrics.items()},
        actual_rates=(),
        thresholds={**result.thresholds, "act_dcf": None},
        intervals=intervals,
    )


def _evidence_against_ratios(result: Result, score_range: Callable[[], tuple[float, float]]) -> str | None:
    if result.cllr is None or result.n_target + result.n_nontarget < FEWEST_TRIALS:
        return None
    if result.cllr < max(LEAST_SUSPECT_CLLR, result.min_cllr + CALIBRATED_WITHIN):
        return None
    if is_reversed(result):
        return f"targets score lower than {_rivals(result)}"
    # The first step of an abridged curve may start below every score.
    targets = result.curve.thresholds
    lowest = targets[0] if result.curve.ends is None else targets[:2][-1]
    if why_not_ratios(lowest, targets[-1]) and (reason := why_not_ratios(*score_range())):
        return reason
    threshold = result.thresholds["eer"]
    if LARGEST_EER_THRESHOLD < abs(threshold) < math.inf and result.cllr > 1:
        return f"the EER threshold is {threshold:.4g}, far from 0"
    return None


def warn_if_reversed(result: Result, origin: str, remedy: str) -> Result:
    """Return the result. If it is reversed, add a warning with the scores' `origin` and a `remedy`."""
    if not is_reversed(result):
        return result
    equalised = replace(result.equalised, is_reversed=True) if result.equalised else None
    result = replace(result, is_reversed=True, equalised=equalised)
    name, eer = ("SPF-EER", result.spf_eer) if _prefers_spoofs(result) else ("EER", result.eer)
    finding = f"The {name} of {origin} is {eer:.1%}, so targets score lower than {_rivals(result)}."
    return _warned(result, f"{finding} {remedy}")


def unranked_off_threshold(result: Result, threshold: float | None) -> Result:
    """Stop treating scores as ratios if they are calibrated only at a `threshold` other than the cost's."""
    if threshold is None or result.is_llr is False or abs(threshold - result.cost.threshold) <= 1e-6:
        return result
    warning = (
        f"These scores are right only at the threshold {threshold:.4g}, but this cost's is "
        f"{result.cost.threshold:.4g}, so actDCF is misleading: evaluate at the cost given to "
        f"{command('adapt')}, or calibrate."
    )
    return _warned(_with_llr(result, None), warning)


def _warned(result: Result, warning: str) -> Result:
    logger.warning("%s", warning)
    return replace(result, warnings=(*result.warnings, warning))
