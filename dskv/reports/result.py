"""The result of one evaluation, and its forms as JSON, text and HTML.

A metric is named by its key, which is the same in `Result.metrics`, in the intervals and in JSON.
"""

import html
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import polars as pl

from dskv.errors import option
from dskv.io.locations import PathLike
from dskv.metrics.costs import Cost
from dskv.metrics.curve import Curve, Points
from dskv.metrics.definitions import PRIMARY_COST, STANDARD_INFO, TABLED, MetricInfo, MissAtFa, prior_infos
from dskv.metrics.intervals import Bounds, Intervals
from dskv.metrics.thresholds import threshold_text
from dskv.reports.resolution import (
    LARGEST_RATE_STEP,
    ROUGH_NOTE,
    Resolution,
    false_alarm_caveat,
    nontargets_needed,
)
from dskv.reports.table import Cell, Number, Table, flat_frame, interval_text, pandas_frame

if TYPE_CHECKING:
    import pandas

    from dskv.reports.operating_points import OperatingPoint

# What tables call all of the trials, and the pool in which every condition weighs the same.
ALL = "all"
EQUALISED = "Equalised"
# The name, the value and a remark.
Line = tuple[str, str, str]


class Thresholds(TypedDict):
    """The threshold of each metric. A DCF at several priors has a list."""

    eer: float
    min_dcf: float | list[float]
    act_dcf: float | list[float] | None
    miss_at_fa: dict[float, float]


@dataclass(frozen=True)
class Condition:
    """Some of the trials of an evaluation.

    Attributes
    ----------
    n_target, n_nontarget
        The numbers of target and non-target trials.
    result
        Their `Result`, or None if either number is 0.
    operating_points
        Their errors at each of the thresholds of the whole evaluation.
    n_spoof
        The number of spoofed trials, if the key has three classes.
    """

    n_target: int
    n_nontarget: int
    result: "Result | None"
    operating_points: "tuple[OperatingPoint, ...]" = ()
    n_spoof: int = 0


@dataclass(frozen=True, repr=False)
class Result:
    """The exact metrics of one system on one set of trials. Rates are fractions.

    It prints as a table, and renders in Jupyter.

    Attributes
    ----------
    n_target, n_nontarget
        The numbers of target and non-target trials.
    metrics
        Every metric's value by its key: the standard ones, which are also attributes, and those that
        `metrics=` added. A metric that needs likelihood ratios is None for other scores. With several
        priors, each one's DCFs are here too, under keys such as `min_dcf@0.01`.
    miss_at_fa
        For each of `fa_rates`, the lowest miss rate whose false-alarm rate is at most that.
    thresholds
        The thresholds of `eer`, `min_dcf`, `act_dcf` and `miss_at_fa`, under those keys.
    cost
        The detection cost.
    curve
        The exact ROC. `det` gives its corners. That of a very large grid is abridged away from the metrics.
    error_bounds
        For a grid of over 10^9 trials, the most by which `eer_rocch` and `min_cllr` may be off, under those
        keys. Each bound is proven, and under 1e-6. A metric that is not here is exact.
    min_dcfs
        The minDCF at each of the cost's priors.
    actual_rates
        Pmiss and Pfa at each prior's Bayes threshold, unless the scores are not likelihood ratios.
    added
        The heading and the other properties of each added metric, by its key.
    operating_points
        An `OperatingPoint` for each `threshold`, in the order asked: its `threshold`, `p_miss`, `p_fa`,
        `n_miss` and `n_fa`. Each condition has the same list, at the same thresholds.
    intervals
        With `ci`, the confidence intervals. `intervals.eer` is a pair (low, high), as are `min_dcf`,
        `act_dcf`, `cllr` and `primary_cost`. `intervals.bounds` has them all by key, with the added ones.
    conditions
        With `by`, each condition by its name. It has `n_target`, `n_nontarget` and, unless one of those is
        0, a `result`.
    equalised
        With `by`, the result when every condition weighs the same within each class.
    resolution
        In an equalised result, the share of its class's weight that the heaviest trial has.
    tracks
        With a NIST preset and NIST's key, the equalised result of each part that the evaluation scores.
    primary_note
        With a NIST preset, the rules that gave `primary_cost`, or what the key lacks for it.
    n_spoof, spoof_curve
        With a key of three classes, the number of spoofs and the ROC of the targets against them. The
        standard metrics leave the spoofs out.
    spoofing_thresholds
        The thresholds of `spf_eer`, `sasv_eer`, `min_a_dcf` and `min_t_dcf`, where the result has them.
    is_countermeasure
        Whether the targets are bona fide trials, and the non-targets are spoofs.
    asv
        With `asv_scores`, the speaker verifier's `threshold`, `p_miss`, `p_fa` and `p_fa_spoof`.
    n_repeated
        The number of trials that repeat an earlier one.
    system
        How the scores were made.
    is_llr
        True if the scores are known or declared to be log likelihood ratios, False if they are not, and None
        if nobody has said.
    why_not_llr
        What in the scores themselves showed that they are not likelihood ratios.
    is_reversed
        Whether targets score lower than non-targets. Such a system is not ranked against others.
    warnings
        Why the metrics may mislead. Each warning was also logged.

    Examples
    --------
    >>> import dskv
    >>> result = dskv.evaluate([3, 1, 2, 0], [1, 1, 0, 0], metrics="miss_at_fa:0.5")
    >>> result.eer, result.metrics["miss_at_fa:0.5"], result.thresholds["min_dcf"]
    (0.5, 0.0, 3.0)
    """

    n_target: int
    n_nontarget: int
    metrics: dict[str, float | None]
    miss_at_fa: dict[float, float]
    thresholds: Thresholds
    cost: Cost
    curve: Curve = field(compare=False)
    min_dcfs: tuple[float, ...] = ()
    actual_rates: tuple[tuple[float, float], ...] = ()
    added: dict[str, MetricInfo] = field(default_factory=dict)
    operating_points: "tuple[OperatingPoint, ...]" = ()
    intervals: Intervals | None = None
    conditions: dict[str, Condition] = field(default_factory=dict)
    equalised: "Result | None" = None
    resolution: Resolution | None = field(default=None, compare=False)
    tracks: dict[str, "Result"] = field(default_factory=dict)
    primary_note: str | None = field(default=None, compare=False)
    n_spoof: int = 0
    spoof_curve: Curve | None = field(default=None, compare=False)
    spoofing_thresholds: dict[str, float] = field(default_factory=dict)
    is_countermeasure: bool = False
    asv: dict[str, float] | None = None
    n_repeated: int = 0
    system: dict[str, Any] = field(default_factory=dict, compare=False)
    is_llr: bool | None = field(default=None, compare=False)
    why_not_llr: str | None = field(default=None, compare=False)
    is_reversed: bool = field(default=False, compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    error_bounds: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.equalised and self.conditions:
            sizes = [(each.n_target, each.n_nontarget) for each in self.conditions.values()]
            equalised = replace(self.equalised, resolution=Resolution.equalised(sizes))
            object.__setattr__(self, "equalised", equalised)
        if self.tracks:
            costs = [track.act_dcf for track in self.tracks.values() if track.act_dcf is not None]
            primary_cost = sum(costs) / len(costs) if costs else None
            object.__setattr__(self, "metrics", self.metrics | {PRIMARY_COST: primary_cost})

    @property
    def eer(self) -> float:
        """The equal error rate: where the line between neighbouring ROC points meets Pmiss = Pfa."""
        return self._value("eer")

    @property
    def eer_rocch(self) -> float:
        """The equal error rate of the ROC's convex hull."""
        return self._value("eer_rocch")

    @property
    def min_dcf(self) -> float:
        """The lowest normalised detection cost. With several priors, it is the mean of each one's lowest."""
        return self._value("min_dcf")

    @property
    def act_dcf(self) -> float | None:
        """The normalised cost at the Bayes threshold, or None if the scores are not likelihood ratios."""
        return self.metrics["act_dcf"]

    @property
    def cllr(self) -> float | None:
        """The logarithmic cost in bits, or None if the scores are not likelihood ratios."""
        return self.metrics["cllr"]

    @property
    def min_cllr(self) -> float:
        """The Cllr after the best monotonic calibration."""
        return self._value("min_cllr")

    @property
    def primary_cost(self) -> float | None:
        """The cost that NIST ranks by. It needs a NIST preset, NIST's key and likelihood ratios."""
        return self.metrics.get(PRIMARY_COST)

    @property
    def sv_eer(self) -> float | None:
        """With spoofs in the key, the EER of targets against non-targets."""
        return self.metrics.get("sv_eer")

    @property
    def spf_eer(self) -> float | None:
        """With spoofs in the key, the EER of targets against spoofs."""
        return self.metrics.get("spf_eer")

    @property
    def sasv_eer(self) -> float | None:
        """With spoofs in the key, the EER of targets against non-targets and spoofs together."""
        return self.metrics.get("sasv_eer")

    @property
    def min_a_dcf(self) -> float | None:
        """With spoofs in the key, the lowest normalised a-DCF at ASVspoof 5's costs."""
        return self.metrics.get("min_a_dcf")

    @property
    def min_t_dcf(self) -> float | None:
        """With `asv_scores`, a countermeasure's lowest normalised t-DCF in the form of ASVspoof 2021."""
        return self.metrics.get("min_t_dcf")

    @property
    def costs(self) -> list[dict[str, float | None]]:
        """Each prior's `p_target`, `min_dcf` and `act_dcf`. The result's own DCFs are the means of these."""
        costs = []
        for place, prior in enumerate(self.cost.p_targets):
            actual = self.cost.dcf(prior, *self.actual_rates[place]) if self.actual_rates else None
            costs.append({"p_target": prior, "min_dcf": self.min_dcfs[place], "act_dcf": actual})
        return costs

    def det(self) -> Points:
        """Return every corner of the DET curve, as the arrays `threshold`, `p_miss` and `p_fa`.

        If the curve is abridged, this scores the trials again, in memory that grows with the targets.

        >>> import dskv
        >>> dskv.evaluate([3, 1, 2, 0], [1, 1, 0, 0]).det().p_fa
        array([1. , 0.5, 0.5, 0. , 0. ])
        """
        curve = self.curve.complete()
        if curve.ends is not None:
            logging.getLogger("dskv").warning(
                "This result was saved without its scores, so its DET curve has exact points but not every "
                "corner. For all of them, evaluate the scores again."
            )
        return curve.points()

    def save_det(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the corners of the DET curve as a table.

        Parameters
        ----------
        path
            A `.csv` or `.parquet` file. Any other name gets text with tabs.
        overwrite
            Replace an existing file.
        """
        from dskv.io.tables.writing import write_table

        write_table(pl.DataFrame(vars(self.det())), path, overwrite)

    def to_polars(self) -> pl.DataFrame:
        """Return the metrics as a frame, with a row for all trials, each condition and the equalised result.

        Returns
        -------
        polars.DataFrame
            The `condition`, the size of each class, the metrics, and the errors at any thresholds. Rates are
            unrounded fractions. An interval is two more columns, such as `eer_low` and `eer_high`, and
            `rough` names the metrics that too few trials stand behind.

        Examples
        --------
        >>> import dskv
        >>> result = dskv.evaluate([3, 1, 2, 0], [1, 1, 0, 0])
        >>> result.to_polars().select("condition", "n_target", "eer").rows()
        [('all', 2, 0.5)]
        """
        rows = [
            {
                "condition": name,
                **unrounded_cells(pool, self),
                **point_cells(pool),
                "rough": " ".join(rough_metrics(pool.result)) if pool.result else "",
            }
            for name, pool in pools(self).items()
        ]
        columns = list(rows[0])
        return flat_frame(Table("", columns, [[row.get(name, "") for name in columns] for row in rows]))

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `to_polars` as a pandas frame."""
        return pandas_frame(self.to_polars())

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values for JSON. An infinite value is the text "inf" or "-inf"."""
        values = _measured_values(self)
        if self.equalised:
            values["equalised"] = _measured_values(self.equalised)
            values["conditions"] = {
                name: _condition_values(condition, self) for name, condition in self.conditions.items()
            }
        if self.primary_note:
            values |= {PRIMARY_COST: self.primary_cost, "primary_note": self.primary_note}
            values["tracks"] = {
                name: _measured_values(track) | {"p_target": one_or_list(track.cost.p_targets)}
                for name, track in self.tracks.items()
            }
        cost = self.cost
        values |= {"p_target": one_or_list(cost.p_targets), "c_miss": cost.c_miss, "c_fa": cost.c_fa}
        if self.is_countermeasure:
            values |= {"is_countermeasure": True, "asv": self.asv}
        values |= {"is_llr": self.is_llr, "why_not_llr": self.why_not_llr, "warnings": self.warnings}
        values |= {"cost": cost.name, "system": self.system, "definitions": definitions(self)}
        return for_json(values)

    def __repr__(self) -> str:
        lines = summary_lines(self)
        name_width = max(len(name) for name, _, _ in lines)
        value_width = max(len(value) for _, value, _ in lines)
        texts = (f"{name:<{name_width}}  {value:>{value_width}}  {remark}" for name, value, remark in lines)
        return "\n\n".join(["\n".join(texts), *map(repr, _further_tables(self))])

    def _repr_html_(self) -> str:
        row = '<tr><th style="text-align:left">{}</th><td>{}</td><td style="text-align:left">{}</td></tr>'
        rows = "".join(row.format(*map(html.escape, line)) for line in summary_lines(self))
        warnings = "".join(f"<p><b>Warning:</b> {html.escape(warning)}</p>" for warning in self.warnings)
        tables = "".join(table._repr_html_() for table in _further_tables(self))
        return f"<table>{rows}</table>{warnings}{tables}"

    def _value(self, key: str) -> float:
        value = self.metrics[key]
        assert value is not None
        return value


# What a result says of one metric


def metric_infos(result: Result) -> dict[str, MetricInfo]:
    """Return the heading and the other properties of every metric that a result may have, by key."""
    by_prior = prior_infos(result.cost)
    infos: dict[str, MetricInfo] = {}
    for key, info in STANDARD_INFO.items():
        # Each prior's DCF comes just before their mean.
        infos |= {own: by_prior[own] for own in by_prior if own.startswith(f"{key}@")}
        infos[key] = info
    return infos | result.added


def tabled_metrics(result: Result) -> list[str]:
    """Return the keys of the metrics that get a column in tables. Some may have no value."""
    usual = [key for key, info in metric_infos(result).items() if key in TABLED or info.prior]
    return list(dict.fromkeys([*usual, *result.added]))


def metrics_with_values(results: Sequence[Result]) -> list[str]:
    """Return those of the tabled metrics for which any of the results has a value."""
    keys = tabled_metrics(results[0])
    return [key for key in keys if any(result.metrics.get(key) is not None for result in results)]


def can_rank(result: Result, key: str) -> bool:
    """Return whether a system may be ranked against others by a metric."""
    if result.is_reversed or result.metrics.get(key) is None:
        return False
    return result.is_llr is True or not metric_infos(result)[key].needs_llr


def why_rough(result: Result, key: str) -> str | None:
    """Return why one trial has too much say in a metric, or None if none has."""
    if result.metrics.get(key) is None:
        return None
    if key == PRIMARY_COST:
        return next(filter(None, (why_rough(track, "act_dcf") for track in result.tracks.values())), None)
    resolution = result.resolution or Resolution(1 / result.n_target, 1 / result.n_nontarget)
    if key in result.spoofing_thresholds and 0 < result.n_spoof < 1 / LARGEST_RATE_STEP:
        return f"one spoofed trial has {1 / result.n_spoof:.0%} of its class's weight"
    return resolution.why_rough(metric_infos(result)[key], result.cost)


def rough_metrics(result: Result) -> list[str]:
    """Return the keys of the metrics in which one trial has too much say."""
    return [key for key in tabled_metrics(result) if why_rough(result, key)]


def bounds_of(result: Result, key: str) -> Bounds | None:
    """Return a metric's interval, if it has one."""
    return result.intervals.bounds.get(key) if result.intervals else None


def pools(result: Result) -> dict[str, Condition]:
    """Return all of the trials, then each condition, and then the equalised conditions, by name."""
    found = {ALL: _whole(result), **result.conditions}
    if equalised := result.equalised:
        found[EQUALISED] = _whole(equalised)
    return found


def _whole(result: Result) -> Condition:
    return Condition(result.n_target, result.n_nontarget, result, n_spoof=result.n_spoof)


def unrounded_cells(pool: Condition, whole: Result) -> dict[str, Cell]:
    """Return the sizes and the metrics of some of a result's trials, by their keys, for programs to read."""
    sizes = ["n_target", "n_nontarget", "n_spoof"] if whole.n_spoof else ["n_target", "n_nontarget"]
    cells: dict[str, Cell] = {size: Number(getattr(pool, size)) for size in sizes}
    result = pool.result
    for key in tabled_metrics(whole):
        if key in whole.metrics:
            cells[key] = (
                Number(result.metrics.get(key), bounds=bounds_of(result, key)) if result else Number(None)
            )
    return cells


def point_cells(pool: Condition) -> dict[str, Cell]:
    """Return the errors of some trials at each threshold, for programs to read."""
    from dskv.reports.operating_points import flat_cells

    points = (pool.result or pool).operating_points
    return {column: cell for point in points for column, cell in flat_cells(point).items()}


def class_counts(result: Result, pool: Result | Condition) -> dict[str, int]:
    """Return the size of each class in some of a result's trials, by the heading of its column."""
    if result.is_countermeasure:
        return {"Bona fide": pool.n_target, "Spoofs": pool.n_nontarget}
    counts = {"Targets": pool.n_target, "Non-targets": pool.n_nontarget}
    return counts | {"Spoofs": pool.n_spoof} if result.n_spoof else counts


def classes_text(result: Result) -> str:
    """Return the size of each class, as in "40 target, 360 non-target"."""
    counts = class_counts(result, result).items()
    return ", ".join(f"{count:,} {name.lower().removesuffix('s')}" for name, count in counts)


def missing_class(condition: Condition) -> str | None:
    """Return the class of trials that a condition lacks, if it lacks one."""
    if condition.result:
        return None
    return "non-target" if condition.n_target else "target"


def _effective_nontargets(result: Result) -> int:
    return round(1 / result.resolution.nontarget) if result.resolution else result.n_nontarget


def _is_resolved(result: Result, p_fa: float) -> bool:
    """Whether there are enough non-targets to tell this false-alarm rate from zero."""
    return _effective_nontargets(result) >= nontargets_needed(p_fa)


# JSON


def definitions(result: Result) -> dict[str, str]:
    """Return a phrase that defines each metric, by key."""
    return {
        "threshold": "a trial is accepted when its score is at least the threshold",
        **{key: info.definition for key, info in metric_infos(result).items()},
        MissAtFa.name: MissAtFa.definition,
    }


def _measured_values(result: Result) -> dict[str, Any]:
    given_elsewhere = {PRIMARY_COST, *prior_infos(result.cost)}
    values: dict[str, Any] = {
        "n_target": result.n_target,
        "n_nontarget": result.n_nontarget,
        **_spoof_count(result),
        "n_repeated": result.n_repeated,
        **{key: value for key, value in result.metrics.items() if key not in given_elsewhere},
        "miss_at_fa": result.miss_at_fa,
        "thresholds": {**result.thresholds, **result.spoofing_thresholds},
        "costs": result.costs,
        "rough": rough_metrics(result),
        "unresolved_fa_rates": [rate for rate in result.miss_at_fa if not _is_resolved(result, rate)],
    }
    if result.error_bounds:
        values["error_bounds"] = result.error_bounds
    if intervals := result.intervals:
        values["intervals"] = intervals.bounds | vars(intervals.settings) | {"resampled": intervals.resampled}
    return values | _point_values(result)


def _spoof_count(pool: Result | Condition) -> dict[str, int]:
    return {"n_spoof": pool.n_spoof} if pool.n_spoof else {}


def _point_values(pool: Result | Condition) -> dict[str, Any]:
    points = [point.to_dict() for point in pool.operating_points]
    return {"operating_points": points} if points else {}


def _condition_values(condition: Condition, whole: Result) -> dict[str, Any]:
    if condition.result:
        return _measured_values(condition.result)
    given_elsewhere = {PRIMARY_COST, *prior_infos(whole.cost)}
    return {
        "n_target": condition.n_target,
        "n_nontarget": condition.n_nontarget,
        **_spoof_count(condition),
        **{key: None for key in tabled_metrics(whole) if key not in given_elsewhere},
        "costs": [{"p_target": prior, "min_dcf": None, "act_dcf": None} for prior in whole.cost.p_targets],
        "note": f"no {missing_class(condition)} trials, so no error rates",
        **_point_values(condition),
    }


def one_or_list(values: Sequence[float]) -> float | list[float]:
    """Return the value of a cost's only prior as it is, and those of several priors as a list."""
    return values[0] if len(values) == 1 else list(values)


def for_json(value: Any) -> Any:
    """Return nested values with text for keys, lists for tuples, and text for the infinities."""
    if isinstance(value, dict):
        return {str(key): for_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(part) for part in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


# The summary


def system_line(result: Result) -> str:
    """Return a line that says how the scores were made."""
    return "; ".join(f"{name.replace('_', ' ')}: {text}" for name, text in result.system.items() if text)


def summary_lines(result: Result) -> list[Line]:
    """Return the name, the value and a remark for each line of a printed result."""
    thresholds = result.thresholds
    classes = classes_text(result)
    if result.n_repeated:
        classes += f"; {result.n_repeated:,} repeat an earlier trial"
    proviso = "" if result.is_llr else "; valid only if the scores are log likelihood ratios"
    remarks = {
        "eer": f"interpolated ROC; {_thresholds_text(thresholds['eer'])}",
        "eer_rocch": "convex hull of the ROC",
        "min_dcf": f"normalised; {result.cost}; {_thresholds_text(thresholds['min_dcf'])}",
        "act_dcf": f"Bayes {_thresholds_text(thresholds['act_dcf'] or 0.0, is_bayes=True)}",
        "cllr": "bits",
        "min_cllr": "bits; after the best monotonic calibration",
    }
    for key, info in prior_infos(result.cost).items():
        own = result.cost.bayes_thresholds if info.needs_llr else np.atleast_1d(thresholds["min_dcf"])
        remarks[key] = _thresholds_text(own[result.cost.p_targets.index(info.prior)], is_bayes=info.needs_llr)
    for key, bound in result.error_bounds.items():
        remarks[key] += f"; within {_rounded_up(bound)} of the exact value"
    for key, threshold in result.spoofing_thresholds.items():
        remarks[key] = f"{result.added[key].definition}; {_thresholds_text(threshold)}"
    lines = [("Trials", f"{sum(class_counts(result, result).values()):,}", classes)]
    infos = {key: info for key, info in metric_infos(result).items() if key != PRIMARY_COST}
    # One line stands for all of the metrics that scores of the wrong kind cannot have.
    ruled_out = [key for key, info in infos.items() if info.needs_llr and not result.actual_rates]
    for key, info in infos.items():
        if key not in ruled_out:
            remark = remarks.get(key, info.definition)
            lines.append(_metric_line(result, key, remark + proviso if info.needs_llr else remark))
        elif key == ruled_out[0]:
            names = [infos[each].heading for each in ruled_out if infos[each].prior is None]
            lines.append((", ".join(names), "n/a", _not_ratios(result)))
    if asv := result.asv:
        rates = f"{asv['p_miss']:.3%} missed, {asv['p_fa']:.3%} of non-targets and {asv['p_fa_spoof']:.3%}"
        lines.append(("ASV", "", f"{rates} of spoofs accepted; EER {_thresholds_text(asv['threshold'])}"))
    lines += [_miss_line(result, rate) for rate in result.miss_at_fa]
    if result.primary_cost is not None:
        lines.append(_metric_line(result, PRIMARY_COST, "NIST's; see below"))
    elif result.primary_note:
        reason = "it needs likelihood ratios" if result.tracks else result.primary_note
        lines.append((STANDARD_INFO[PRIMARY_COST].heading, "n/a", reason))
    if result.intervals:
        lines.append(("Intervals", "[low, high]", interval_method(result.intervals)))
    return lines


def _metric_line(result: Result, key: str, remark: str) -> Line:
    info, value = metric_infos(result)[key], result.metrics[key]
    style = ".3%" if info.is_rate else ".4f"
    remarks = [interval_text(bounds_of(result, key), style)]
    if len(result.costs) > 1 and key in result.costs[0]:
        remarks.append("mean of " + " and ".join(format(each[key], style) for each in result.costs))
    if key in tabled_metrics(result) and (reason := why_rough(result, key)):
        remarks.append(f"rough: {reason}")
    text = "n/a" if value is None else format(value, style)
    return _name(result, key), text, "; ".join(filter(None, [*remarks, remark]))


def _rounded_up(bound: float) -> str:
    return f"{Context(2, ROUND_CEILING).create_decimal(bound):.1e}"


def _miss_line(result: Result, rate: float) -> Line:
    name = f"Miss at {100 * rate:g}% FA"
    if not _is_resolved(result, rate):
        return name, "n/a", f"needs at least {nontargets_needed(rate):,} non-target trials"
    caveat = false_alarm_caveat(rate, _effective_nontargets(result))
    threshold = _thresholds_text(result.thresholds["miss_at_fa"][rate])
    return name, f"{result.miss_at_fa[rate]:.3%}", f"{caveat}; {threshold}" if caveat else threshold


def _not_ratios(result: Result) -> str:
    text = "these scores are not likelihood ratios"
    if result.why_not_llr:
        text += f", as {result.why_not_llr}; {option('llr', True)} overrules this"
    return text


def _thresholds_text(thresholds: float | list[float], is_bayes: bool = False) -> str:
    """A Bayes threshold is no trial's score, so no tie depends on its last digits."""
    as_text = "{:.6g}".format if is_bayes else threshold_text
    texts = dict.fromkeys(map(as_text, np.atleast_1d(thresholds)))
    noun = "thresholds" if len(texts) > 1 else "threshold"
    return f"{noun} {' and '.join(texts)}"


def interval_method(intervals: Intervals) -> str:
    """Return a phrase that says how some intervals were made."""
    level, draws = intervals.settings.level, intervals.settings.draws
    return f"{100 * level:g}% intervals from {draws:,} bootstrap draws of {intervals.resampled}"


# Tables with a column for each metric


def _name(result: Result, key: str) -> str:
    info = metric_infos(result)[key]
    return f"Mean {info.heading}" if info.is_dcf and len(info.priors(result.cost)) > 1 else info.heading


def heading(result: Result, key: str) -> str:
    """Return the heading of a metric's column. A DCF at several priors is their mean, and says so."""
    return f"{_name(result, key)} (%)" if metric_infos(result)[key].is_rate else _name(result, key)


def as_number(info: MetricInfo, value: float | None, bounds: Bounds | None) -> Number:
    """Return a cell with a value and an interval in a metric's unit."""
    if value is None:
        return Number(None)
    if not info.is_rate:
        return Number(value, ".3f", bounds)
    return Number(value * 100, ".2f", (bounds[0] * 100, bounds[1] * 100) if bounds else None)


def metric_cell(result: Result | None, key: str) -> Number:
    """Return the cell of a metric, with its interval, and marked if it is rough."""
    if result is None:
        return Number(None)
    number = as_number(metric_infos(result)[key], result.metrics.get(key), bounds_of(result, key))
    return replace(number, is_rough=why_rough(result, key) is not None)


def rough_notes(rows: Iterable[Sequence[Cell]]) -> list[str]:
    """Return the meaning of the tilde, if any of a table's cells has one."""
    is_marked = any(isinstance(cell, Number) and cell.is_rough for row in rows for cell in row)
    return [ROUGH_NOTE] if is_marked else []


def _further_tables(result: Result) -> list[Table]:
    tables = [track_table({"": result})] if result.tracks else []
    if result.conditions:
        tables.append(condition_table({"": result}))
    return tables + operating_point_tables({"": result})


def operating_point_tables(results: Mapping[str, Result]) -> list[Table]:
    """Return the tables of the named systems' errors at their thresholds, if they have any."""
    if not any(result.operating_points for result in results.values()):
        return []
    from dskv.reports.operating_points import threshold_tables

    return threshold_tables({name: result.operating_points for name, result in results.items()})


def track_table(results: Mapping[str, Result]) -> Table:
    """Return what NIST's scorer prints: a line for each track and system. The systems share their trials."""
    first = next(iter(results.values()))
    tracks = [track for result in results.values() for track in result.tracks.values()]
    keys = [key for key in metrics_with_values(tracks) if key in ("eer", "min_dcf", "act_dcf")]
    rows: list[list[Cell]] = []
    for name in first.tracks:
        for system, result in results.items():
            track = result.tracks[name]
            labels = [name, system] if len(results) > 1 else [name]
            priors = " and ".join(f"{prior:g}" for prior in track.cost.p_targets)
            sizes = Number(track.n_target), Number(track.n_nontarget)
            rows.append([*labels, priors, *sizes, *(metric_cell(track, key) for key in keys)])
    columns = ["Track", "System"] if len(results) > 1 else ["Track"]
    columns += ["P_target", "Targets", "Non-targets", *(heading(first, key) for key in keys)]
    notes = [str(first.primary_note), "With two priors, a DCF is the mean of its values at each."]
    return Table("NIST's tracks", columns, rows, [*notes, *rough_notes(rows)])


def condition_table(results: Mapping[str, Result]) -> Table:
    """Return a table with a line for each condition and system. The systems share their trials."""
    first = next(iter(results.values()))
    keys = [key for key in metrics_with_values(list(results.values())) if key != PRIMARY_COST]
    pools_by_system = {system: pools(result) for system, result in results.items()}
    conditions = {name: pool for name, pool in pools(first).items() if name != ALL}
    rows: list[list[Cell]] = []
    for name, condition in conditions.items():
        sizes = [Number(count) for count in class_counts(first, condition).values()]
        # A condition that lacks a class has one line for all of the systems.
        for system in results if condition.result else [""]:
            result = pools_by_system[system][name].result if condition.result else None
            labels = [name, system] if len(results) > 1 else [name]
            rows.append([*labels, *sizes, *(metric_cell(result, key) for key in keys)])
    columns = ["Condition", "System"] if len(results) > 1 else ["Condition"]
    columns += [*class_counts(first, first), *(heading(first, key) for key in keys)]
    notes = [*_condition_notes(conditions), *rough_notes(rows)]
    if first.equalised and (reason := why_rough(first.equalised, "eer")):
        notes.append(f"In the equalised figures {reason}: merge the small conditions, or leave them out.")
    return Table("By condition", columns, rows, notes)


def _condition_notes(conditions: Mapping[str, Condition]) -> list[str]:
    notes = [f"{EQUALISED}: every condition weighs the same within each class."]
    for kind in ("target", "non-target"):
        if names := [name for name, condition in conditions.items() if missing_class(condition) == kind]:
            which = f"{len(names):,} conditions have" if len(names) > 3 else f"{'; '.join(names)}:"
            notes.append(
                f"{which} no {kind} trials, so no EER or DCF. Those trials still count in the totals."
            )
    results = [condition.result for condition in conditions.values() if condition.result]
    if any(result.intervals and not result.intervals.eer for result in results):
        notes.append("A condition without intervals has too few speakers for them.")
    return notes
