"""The sentences that open a report, for a reader who does not know the field's metrics."""

import math
from collections.abc import Mapping, Sequence

from dskv.errors import option
from dskv.metrics.intervals import Bounds
from dskv.metrics.thresholds import threshold_text
from dskv.reports.comparison import result_warnings
from dskv.reports.operating_points import (
    FALSE_ALARM,
    MISS,
    ErrorRate,
    OperatingPoint,
    easy_pairs_note,
    error_names,
)
from dskv.reports.ranking import Ranking
from dskv.reports.resolution import FEWEST_ERRORS
from dskv.reports.result import Result, bounds_of

MOST_THRESHOLDS = 2
THRESHOLD_DIGITS = 4
COST_MEANING = "The systems are ranked by the cost of their errors, so lower is better."
REASONS = {
    "eer": ", where both kinds of error are about equally common",
    "dcf": ", which has the lowest cost",
    "model": ", which is the model's own",
}
# A group is called the worst only if it has this many trials of the class.
FEWEST_TRIALS = 20


def opening(ranking: Ranking, name: str, points: Sequence[OperatingPoint]) -> dict[str, str]:
    """Return short paragraphs by their headings. They describe the named system at its operating `points`."""
    results = ranking.results
    result = results[name]
    if len(results) > 1:
        verdict = f"{ranking.summary} {COST_MEANING}" if ranking.places else ranking.summary
        paragraphs = {"Which system is best": f"{verdict} {_overall(name, result)}"}
    else:
        paragraphs = {"How good it is": _overall(name, result)}
    sentences = [_threshold_sentence(point, name) for point in points[:MOST_THRESHOLDS]]
    if not result.operating_points:
        sentences.insert(0, "No threshold was given, so this is an example.")
    if len(points) > MOST_THRESHOLDS:
        sentences.append(f"The tables have all {len(points)} thresholds, in full.")
    elif not all(_is_short(point.threshold) for point in points):
        sentences.append("To use a threshold, copy its full value from the tables.")
    paragraphs["What the threshold does"] = " ".join(sentences)
    paragraphs["For whom it does worst"] = _groups(points[0], is_only=len(points) == 1)
    if cautions := _cautions(results, points[:MOST_THRESHOLDS]):
        paragraphs["Take care"] = " ".join(cautions)
    if result.is_countermeasure:  # Its non-targets are spoofs.
        for heading in ("What the threshold does", "For whom it does worst"):
            text = paragraphs[heading].replace("impostor attempts", "spoof attempts")
            paragraphs[heading] = text.replace("Impostor attempts", "Spoof attempts")
    return paragraphs


def _overall(name: str, result: Result) -> str:
    rejected = f"{result.n_nontarget:,} {'spoof' if result.is_countermeasure else 'impostor'}"
    attempts, key = f"{result.n_target:,} genuine and {rejected}", "eer"
    if result.n_spoof:
        attempts, key = f"{result.n_target:,} genuine, {rejected} and {result.n_spoof:,} spoof", "sasv_eer"
    sentence = (
        f"On {attempts} attempts, {name} is wrong {_percent(result.metrics[key] or 0)} of the time when it "
        "is set to make both kinds of error equally often"
    )
    intervals, bounds = result.intervals, bounds_of(result, key)
    if intervals is None or bounds is None:
        return f"{sentence}."
    level = 100 * intervals.settings.level
    return f"{sentence}{_range(bounds)}. Such ranges hold with {level:g}% confidence."


def _threshold_sentence(point: OperatingPoint, name: str) -> str:
    how = REASONS.get(point.asked, "")
    kind, _, limit = point.asked.partition("=")
    if limit:
        how = f", chosen to keep {error_names(kind)[0]} within {100 * float(limit):.12g}%"
    if point.chosen_on:
        how += f" on {point.chosen_on}"
    outcomes = []
    for kind, each in point.errors.items():
        verb = "rejects" if kind == MISS else "accepts"
        share = _percent(each.rate) if each.rate else "none"
        outcomes.append(f"{verb} {share} of {_attempts(kind)}{_range(each.bounds)}")
    return f"At {_threshold_in_words(point.threshold)}{how}, {name} {' and '.join(outcomes)}."


def _is_short(threshold: float) -> bool:
    return float(f"{threshold:.{THRESHOLD_DIGITS}g}") == threshold


def _threshold_in_words(threshold: float) -> str:
    """A long threshold is rounded, and says so."""
    if _is_short(threshold):
        return f"the threshold {threshold_text(threshold)}"
    # Scores that crowd next to 1, as probabilities do, need more digits to be told from it.
    digits = max(THRESHOLD_DIGITS, 1 - math.floor(math.log10(abs(abs(threshold) - 1))))
    return f"a threshold of about {threshold:.{digits}g}"


def _attempts(kind: str) -> str:
    """The attempts on which a kind of error can be made."""
    adjectives = {MISS: "genuine", FALSE_ALARM: "impostor"}
    return f"{adjectives.get(kind, kind.removeprefix(f'{FALSE_ALARM}_'))} attempts"


def _groups(point: OperatingPoint, is_only: bool) -> str:
    if not point.conditions:
        example = option("by", "gender").strip("`")  # A page would show an experiment key's backticks.
        return f"No groups were compared. To compare some, add an option such as {example}."
    sentences = []
    for kind in point.errors:
        rates = {name: own.errors[kind] for name, own in point.conditions.items()}
        rates = {name: each for name, each in rates.items() if each.n_trials >= FEWEST_TRIALS}
        if len(rates) > 1 and any(each.n_errors for each in rates.values()):
            sentences.append(_worst_group(kind, rates))
    if not sentences:
        return "The groups have too few trials or errors to compare."
    compared = [
        each for own in point.conditions.values() for each in own.errors.values() if each.ratio_bounds
    ]
    if compared and not any(each.is_surely_worse for each in compared):
        sentences.insert(0, "These trials do not show that any group does worse than the others.")
    return " ".join(sentences if is_only else ["This is at the first threshold.", *sentences])


def _worst_group(kind: str, rates: Mapping[str, ErrorRate]) -> str:
    worst_first = sorted(rates, key=lambda name: -(rates[name].rate or 0))
    worst, best = rates[worst_first[0]], rates[worst_first[-1]]
    action = f"{_attempts(kind).capitalize()} are {'rejected' if kind == MISS else 'accepted'}"
    if worst.rate == best.rate:
        return f"{action} equally often in every group."
    text = (
        f"{action} most often for {worst_first[0]}: {_percent(worst.rate or 0)}, against "
        f"{_percent(best.rate or 0)} for {worst_first[-1]}. That is {worst.ratio:.2f} times the overall rate"
    )
    if worst.ratio_bounds is None:
        return f"{text}, with no interval to show whether it is chance."
    text += " ({:.2f} to {:.2f}), which ".format(*worst.ratio_bounds)
    if worst.is_surely_worse:
        return f"{text}is unlikely to be chance."
    text += "may be chance among so many groups." if worst.ratio_bounds[0] > 1 else "may be chance."
    # A small group may have the highest rate by chance, and must not hide one that surely does badly.
    if settled := [name for name in worst_first if rates[name].is_surely_worse]:
        other = f"{settled[0]}, at {rates[settled[0]].ratio:.2f} times"
        return f"{text} The worst that is unlikely to be chance is {other}."
    return text


def _cautions(results: Mapping[str, Result], points: Sequence[OperatingPoint]) -> list[str]:
    cautions = []
    at = "At the first threshold, " if len(points) > 1 else "At this threshold, "
    for kind, each in points[0].errors.items():
        plural = error_names(kind)[0]
        if each.few_speakers:
            cautions.append(f"{at}{each.few_speakers} {plural}, so other speakers may give another rate.")
        elif each.is_rough:
            cautions.append(f"{at}there are fewer than {FEWEST_ERRORS} {plural}, so their rate is rough.")
    if note := easy_pairs_note(points[0]):
        cautions.append(note)
    if any(point.is_chosen for point in points):
        cautions.append("A threshold that was chosen on these trials may do worse on other data.")
    if warnings := result_warnings(results):
        cautions.append(f"Read the {'warnings' if warnings[1:] else 'warning'} under the first table.")
    return cautions


def _percent(rate: float) -> str:
    """A rate to two digits, or to more if it would otherwise seem to be 100%."""
    if rate in (0, 1):
        return f"{rate:.0%}"
    decimals = max(0, 1 - math.floor(math.log10(float(f"{100 * min(rate, 1 - rate):.2g}"))))
    return f"{rate:.{decimals}%}"


def _range(bounds: Bounds | None) -> str:
    return f" ({_percent(bounds[0])} to {_percent(bounds[1])})" if bounds else ""
