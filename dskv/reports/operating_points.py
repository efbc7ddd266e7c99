"""What a threshold does: its error rates on all of the trials and in each condition, and their tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dskv.metrics.intervals import Bounds
from dskv.metrics.thresholds import threshold_text
from dskv.reports.resolution import FEWEST_ERRORS
from dskv.reports.table import Cell, Number, Table

MISS, FALSE_ALARM = "miss", "fa"
MOST_NOTES = 6


@dataclass(frozen=True)
class ErrorRate:
    """One kind of error at one threshold, in one set of trials.

    Attributes
    ----------
    n_errors, n_trials
        The numbers of wrong decisions and of all the trials of the class.
    bounds
        With `ci`, the rate's confidence interval, unless too few speakers have such trials.
    ratio
        In a condition, its rate divided by that of all the trials. It is None if either does not exist, or
        if there is no such error at all.
    ratio_bounds
        With `ci`, the ratio's confidence interval.
    few_speakers
        If a few speakers cause a large share of the errors, a phrase that names them.
    is_surely_worse
        With `ci`, whether the ratio is above 1 beyond chance, allowing for the number of conditions.
    """

    n_errors: int
    n_trials: int
    bounds: Bounds | None = None
    ratio: float | None = None
    ratio_bounds: Bounds | None = None
    few_speakers: str | None = None
    is_surely_worse: bool = False

    @property
    def rate(self) -> float | None:
        """The share of the trials that are errors, or None if there are no trials."""
        return self.n_errors / self.n_trials if self.n_trials else None

    @property
    def is_rough(self) -> bool:
        """Whether the rate rests on fewer than 30 errors."""
        return self.n_trials > 0 and self.n_errors < FEWEST_ERRORS


@dataclass(frozen=True, repr=False)
class OperatingPoint:
    """The errors that one threshold makes. A trial is accepted when its score is at least the threshold.

    It prints as tables, and renders in Jupyter.

    Attributes
    ----------
    asked
        How the threshold was asked for, such as "fa=0.001" or "2.5".
    threshold
        The threshold itself.
    is_chosen
        Whether it was chosen on these trials, so that it flatters them.
    errors
        The `ErrorRate` of "miss" and of "fa", with counts and intervals. Any other class of trials has one
        too, as in "fa_spoof".
    conditions
        With `by`, each condition's `OperatingPoint` at the same threshold, by its name.
    chosen_on
        In an experiment, the name of the development trials on which the threshold was chosen.

    Examples
    --------
    >>> import dskv
    >>> scores, key = [3, 6, 8, 9, 0, 1, 2, 4, 5, 7, 7.5], [1] * 4 + [0] * 7
    >>> result = dskv.evaluate(scores, key, threshold=[7, "fa=0.3"])
    >>> [(point.threshold, point.p_miss, point.n_fa) for point in result.operating_points]
    [(7.0, 0.5, 2), (6.0, 0.25, 2)]
    """

    asked: str
    threshold: float
    is_chosen: bool
    errors: dict[str, ErrorRate]
    conditions: dict[str, "OperatingPoint"] = field(default_factory=dict)
    chosen_on: str | None = None

    @property
    def p_miss(self) -> float | None:
        """The share of the targets that are rejected, or None in a condition without any."""
        return self.errors[MISS].rate

    @property
    def p_fa(self) -> float | None:
        """The share of the non-targets that are accepted, or None in a condition without any."""
        return self.errors[FALSE_ALARM].rate

    @property
    def n_miss(self) -> int:
        """The number of targets that are rejected."""
        return self.errors[MISS].n_errors

    @property
    def n_fa(self) -> int:
        """The number of non-targets that are accepted."""
        return self.errors[FALSE_ALARM].n_errors

    def to_dict(self) -> dict[str, Any]:
        """Return the threshold, rates and counts by their keys in JSON, without the conditions."""
        errors = self.errors.items()
        values: dict[str, Any] = {"threshold": self.threshold}
        values |= {f"p_{kind}": each.rate for kind, each in errors}
        values |= {f"n_{kind}": each.n_errors for kind, each in errors}
        values["asked"] = self.asked
        if self.chosen_on:
            values["chosen_on"] = self.chosen_on
        if any(each.ratio is not None for _, each in errors):
            values |= {f"{kind}_ratio": each.ratio for kind, each in errors}
        if any(each.bounds for _, each in errors):
            bounds = {f"p_{kind}": each.bounds for kind, each in errors}
            bounds |= {f"{kind}_ratio": each.ratio_bounds for kind, each in errors}
            values["intervals"] = {key: pair for key, pair in bounds.items() if key in values}
        if any(each.ratio_bounds for _, each in errors):
            values["surely_worse"] = [f"p_{kind}" for kind, each in errors if each.is_surely_worse]
        values["rough"] = [f"p_{kind}" for kind, each in errors if each.is_rough]
        values["few_speakers"] = {
            f"p_{kind}": each.few_speakers for kind, each in errors if each.few_speakers
        }
        return values

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, threshold_tables({"": [self]})))

    def _repr_html_(self) -> str:
        return "\n".join(table._repr_html_() for table in threshold_tables({"": [self]}))


def error_names(kind: str) -> tuple[str, str]:
    """Return what to call a kind of error in the plural, and the heading of its rate."""
    if kind == MISS:
        return "misses", "Pmiss"
    if kind == FALSE_ALARM:
        return "false alarms", "Pfa"
    name = kind.removeprefix(f"{FALSE_ALARM}_")
    return f"{name} false alarms", f"Pfa, {name}"


def percent_style(rate: float | None) -> str:
    """Return the format that shows a rate, in percent, to three digits."""
    return f".{max(2, 2 - math.floor(math.log10(100 * rate))) if rate else 2}f"


def flat_cells(point: OperatingPoint) -> dict[str, Number]:
    """Return a point's unrounded values for a table for programs, by names such as `p_miss@fa=0.001`."""
    cells = {"threshold": Number(point.threshold)}
    for kind, each in point.errors.items():
        cells[f"p_{kind}"] = Number(each.rate, bounds=each.bounds)
        cells[f"n_{kind}"] = Number(each.n_errors)
        cells[f"{kind}_ratio"] = Number(each.ratio, bounds=each.ratio_bounds)
    return {f"{name}@{point.asked}": cell for name, cell in cells.items()}


def threshold_tables(points: Mapping[str, Sequence[OperatingPoint]]) -> list[Table]:
    """Return a table of the named systems' operating points, and one of the conditions at each threshold."""
    by_threshold: dict[str, dict[str, OperatingPoint]] = {}
    for system, own in points.items():
        for point in own:
            by_threshold.setdefault(point.asked, {})[system] = point
    if not by_threshold:
        return []
    has_names = len(points) > 1
    tables = [_pooled_table(by_threshold, has_names)]
    for systems in by_threshold.values():
        if next(iter(systems.values())).conditions:
            tables.append(_condition_table(systems, has_names))
    return tables


def _pooled_table(by_threshold: dict[str, dict[str, OperatingPoint]], has_names: bool) -> Table:
    rows: list[list[Cell]] = []
    labelled = {}
    for asked, systems in by_threshold.items():
        for system, point in systems.items():
            labels = [asked, system] if has_names else [asked]
            labelled[", ".join(labels)] = point
            rows.append([*labels, threshold_text(point.threshold), *_cells(point, point)])
    columns = ["Asked", "System"] if has_names else ["Asked"]
    notes = _notes(labelled)
    if any(point.is_chosen for point in labelled.values()):
        notes.append(
            "A threshold that was chosen on these trials may do worse on others. To check, give it as a "
            "number when you measure other trials."
        )
    for name in {point.chosen_on for point in labelled.values() if point.chosen_on}:
        notes.append(f"The thresholds were chosen on {name}, so the rates here may exceed their limits.")
    return Table("Operating points", [*columns, "Threshold", *_columns(point, False)], rows, notes)


def _condition_table(systems: dict[str, OperatingPoint], has_names: bool) -> Table:
    first = next(iter(systems.values()))
    rows: list[list[Cell]] = []
    labelled = {}
    for name in first.conditions:
        for system, pooled in systems.items():
            labels = [name, system] if has_names else [name]
            labelled[", ".join(labels)] = pooled.conditions[name]
            rows.append([*labels, *_cells(pooled.conditions[name], pooled)])
    title = f"By condition, at threshold {first.asked}"
    columns = ["Condition", "System"] if has_names else ["Condition"]
    meaning = "Ratio: the condition's rate over that of all the trials."
    if any(each.ratio_bounds for point in labelled.values() for each in point.errors.values()):
        meaning += (
            " The intervals are not corrected for their number, so among many groups a few may exclude 1 "
            "by chance."
        )
    notes = [meaning, *dict.fromkeys(filter(None, map(easy_pairs_note, systems.values()))), *_notes(labelled)]
    return Table(title, [*columns, *_columns(first, True)], rows, notes)


def easy_pairs_note(point: OperatingPoint) -> str | None:
    """Return a caution if conditions without targets, such as pairs of two genders, inflate the ratios."""
    rates = [own.errors[FALSE_ALARM] for own in point.conditions.values() if own.p_miss is None]
    n_trials, n_errors = sum(each.n_trials for each in rates), sum(each.n_errors for each in rates)
    overall = point.errors[FALSE_ALARM]
    if n_trials in (0, overall.n_trials) or n_errors * overall.n_trials >= overall.n_errors * n_trials:
        return None
    return (
        "The conditions without target trials are easier to reject than the others, so they raise the "
        "others' false-alarm ratios. For a fair test, leave them out with a pair rule."
    )


def _columns(point: OperatingPoint, with_ratios: bool) -> Iterator[str]:
    for kind in point.errors:
        plural, heading = error_names(kind)
        yield from (f"{heading} (%)", plural.capitalize())
        if with_ratios:
            yield f"{heading} ratio"


def _cells(point: OperatingPoint, pooled: OperatingPoint) -> Iterator[Number]:
    for kind, each in point.errors.items():
        bounds = (100 * each.bounds[0], 100 * each.bounds[1]) if each.bounds else None
        percent = None if each.rate is None else 100 * each.rate
        style = percent_style(pooled.errors[kind].rate or 3 / pooled.errors[kind].n_trials)
        yield Number(percent, style, bounds, is_rough=each.is_rough)
        yield Number(each.n_errors if each.n_trials else None)
        if point is not pooled:
            yield Number(each.ratio, ".2f", each.ratio_bounds, is_rough=each.is_rough)


def _notes(labelled: Mapping[str, OperatingPoint]) -> list[str]:
    """What a reader must know of some rows' rates."""
    rates = [(label, kind, each) for label, point in labelled.items() for kind, each in point.errors.items()]
    notes = [
        f"{label}: {each.few_speakers} {error_names(kind)[0]}."
        for label, kind, each in sorted(rates, key=lambda rate: -rate[2].n_errors)
        if each.few_speakers
    ]
    if len(notes) > MOST_NOTES + 1:
        notes[MOST_NOTES:] = [
            f"{len(notes) - MOST_NOTES:,} more rates depend on a few speakers. The JSON output names them."
        ]
    if any(each.is_rough for _, _, each in rates):
        notes.append(f"A rate marked ~ rests on fewer than {FEWEST_ERRORS} errors.")
    return notes
