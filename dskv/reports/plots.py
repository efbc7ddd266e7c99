"""Plots of results. Each draws on a matplotlib axis and returns it; none changes matplotlib's settings."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator
from scipy.special import expit, ndtri

from dskv.errors import InputError, option
from dskv.metrics.curve import Curve
from dskv.metrics.definitions import STANDARD_INFO
from dskv.reports.analysis import Analysis
from dskv.reports.operating_points import ErrorRate, OperatingPoint, error_names, percent_style
from dskv.reports.resolution import FEWEST_ERRORS
from dskv.reports.result import Result, can_rank
from dskv.reports.table import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart. Line styles survive a grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
GREY = "#555555"
DOTTED: dict[str, Any] = {"linewidth": 0.8, "linestyle": (0, (1, 2))}
AGAINST_SPOOFS: dict[str, Any] = {"linewidth": 3.5, "alpha": 0.35}
# In the order in which they get room on an axis.
DET_TICKS = (0.01, *(10.0**-power for power in range(3, 12)), 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.1, 0.02)
# Points of a DET curve that are closer than this, in standard deviations, look like one.
DET_RESOLUTION = 0.02
BINS = 80
LONGEST_NAME = 40
# The fairness plot widens to fit its groups' names, which may join several columns.
LONGEST_GROUP = 60
ELLIPSIS = "..."
MOST_GROUPS = 24
# The axis of ratios spans at least the first of these either side of 1, and at most the second.
NARROWEST_RATIO, WIDEST_RATIO = 2, 100
Results = Result | Mapping[str, Result]


def plot_det(results: Results, ax: Axes | None = None) -> Axes:
    """Draw DET curves, with the EER, minDCF and actDCF points, and the limits of Doddington's rule of 30.

    Parameters
    ----------
    results
        A `Result`, or a mapping from names to results, such as a comparison's `results`.
    ax
        The matplotlib axis to draw on. By default it is that of a new figure.

    Returns
    -------
    The axis.
    """
    named = _named(results)
    ax = _axis(ax)
    floors = [FEWEST_ERRORS / np.array([each.n_nontarget, each.n_target]) for each in named.values()]
    worst = max(max(each.eer, each.spf_eer or 0) for each in named.values())
    lowest = (np.min(floors, axis=0) / 10).clip(max=0.01)
    marks = [_operating_points(result) for result in named.values()]
    rates = np.array([(worst, worst), *(point[1:] for each in marks for point in each)])
    lowest = np.minimum(lowest, np.where(rates > 0, rates, 1).min(axis=0) / 2)
    highest = (rates.max(axis=0) + 0.1).clip(0.6, 0.99)
    reach = min(each.curve.miss_at(FEWEST_ERRORS / each.n_nontarget)[0] for each in named.values())
    highest[1] = max(highest[1], min(reach, 0.95))

    handles = []
    for index, (name, result) in enumerate(named.items()):
        style = _style(index)
        handles += ax.plot(*map(_probit, _thinned(result.curve)), label=name, linewidth=1.5, **style)
        if result.spoof_curve is not None:
            ax.plot(*map(_probit, _thinned(result.spoof_curve)), color=style["color"], **AGAINST_SPOOFS)
        for marker, p_fa, p_miss in marks[index]:
            ax.plot(_probit(p_fa), _probit(p_miss), **_marker(marker, style["color"]))
    if any(result.spoof_curve for result in named.values()):
        handles.append(Line2D([], [], label="against spoofs", color=GREY, **AGAINST_SPOOFS))
    kinds = {"o": "EER", "s": "minDCF", "^": "actDCF"}
    drawn = {marker for each in marks for marker, *_ in each}
    handles += [Line2D([], [], label=kinds[kind], **_marker(kind, GREY)) for kind in kinds if kind in drawn]
    # Systems share their trials and so their limits. Conditions each have their own.
    distinct = len({tuple(floor) for floor in floors}) > 1
    for index, floor in enumerate(floors if distinct else floors[:1]):
        colour = _style(index)["color"] if distinct else GREY
        ax.axvline(float(_probit(floor[0])), color=colour, **DOTTED)
        ax.axhline(float(_probit(floor[1])), color=colour, **DOTTED)
    handles.append(Line2D([], [], label=f"{FEWEST_ERRORS} errors", color=GREY, **DOTTED))

    # No curve is reliable beyond the outermost limits, so they fade there.
    veil: dict[str, Any] = {"color": "white", "alpha": 0.6, "linewidth": 0, "zorder": 2.4}
    least_p_fa, least_p_miss = _probit(np.min(floors, axis=0))
    ax.fill_between([_probit(0), least_p_fa], _probit(0), _probit(1), **veil)
    ax.fill_between([least_p_fa, _probit(1)], _probit(0), least_p_miss, **veil)

    for axis, low, high in zip((ax.xaxis, ax.yaxis), lowest, highest, strict=True):
        ticks = _ticks(low, high)
        axis.set_ticks(ndtri(ticks), [f"{100 * tick:g}" for tick in ticks])
    ax.set(xlim=ndtri([lowest[0], highest[0]]), ylim=ndtri([lowest[1], highest[1]]))
    return _finished(ax, "False-alarm rate (%)", "Miss rate (%)", handles)


def plot_bayes_error(results: Results, ax: Axes | None = None) -> Axes:
    """Draw the lowest normalised Bayes error against the prior, and the actual error of likelihood ratios.

    Parameters
    ----------
    results
        A `Result`, or a mapping from names to results, such as a comparison's `results`.
    ax
        The matplotlib axis to draw on. By default it is that of a new figure.

    Returns
    -------
    The axis.
    """
    named = _named(results)
    ax = _axis(ax)
    first = next(iter(named.values()))
    edge = max(8.0, *(abs(threshold) + 2 for threshold in first.cost.bayes_thresholds))
    log_odds = np.linspace(-edge, edge / 2, 301)
    prior = expit(log_odds)
    weights = np.array([prior, 1 - prior]) / np.minimum(prior, 1 - prior)
    # Side by side, actual curves would rank systems whose scores may be no ratios.
    actual = [
        name
        for name, result in named.items()
        if can_rank(result, "act_dcf") or (len(named) == 1 and result.act_dcf is not None)
    ]
    handles = []
    for index, (name, result) in enumerate(named.items()):
        hull = result.curve.hull()
        colour = _style(index)["color"]
        costs = weights.T @ [hull.p_miss, hull.p_fa]
        ax.plot(log_odds, costs.min(axis=1), color=colour, linestyle="--", linewidth=1.2)
        # To the left of this point, the best threshold makes fewer than 30 false alarms.
        enough = hull.p_fa[costs.argmin(axis=1)] * result.n_nontarget >= FEWEST_ERRORS
        if enough.any() and not enough[0]:
            place = enough.argmax()
            ax.plot(log_odds[place], costs[place].min(), **_marker("v", colour))
        if name in actual:
            ax.plot(*_actual_errors(result.curve, log_odds), color=colour, linewidth=1.5)
        handles.append(Line2D([], [], color=colour, linestyle="-" if name in actual else "--", label=name))
    for threshold in first.cost.bayes_thresholds:
        ax.axvline(-threshold, color=GREY, **DOTTED)
    ax.axhline(1, color=GREY, linewidth=0.8)
    if actual:
        legend = "actual" if named[actual[0]].is_llr else "actual, if likelihood ratios"
        handles.append(Line2D([], [], color=GREY, label=legend))
    handles.append(Line2D([], [], color=GREY, linestyle="--", label="minimum"))
    handles.append(Line2D([], [], label=f"{FEWEST_ERRORS} false alarms", **_marker("v", GREY)))
    ax.set(xlim=log_odds[[0, -1]], ylim=(0, 1.25))
    # The curves of several systems leave no corner free for the legend, so it goes above if it can.
    fits_above = 2 < len(named) < 12 and max(map(len, named)) <= LONGEST_NAME / 2
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2} if fits_above else {}
    return _finished(ax, "Prior log odds", "Normalised Bayes error", handles, **above)


def plot_distributions(analysis: Analysis, ax: Axes | None = None) -> Axes:
    """Draw the densities of one system's target and non-target scores, with its thresholds."""
    ax = _axis(ax)
    result = analysis.result
    curve = result.curve
    assert analysis.details is not None
    sample = analysis.details.sample
    accepted, rejected = ("bona fide", "spoof") if result.is_countermeasure else ("target", "non-target")
    classes = {
        accepted: (curve.thresholds, np.diff(curve.targets_below)),
        rejected: (sample, np.ones(len(sample))),
    }
    if (spoofs := analysis.details.spoof_sample) is not None:
        classes["spoof"] = spoofs, np.ones(len(spoofs))
    edges = _bin_edges(list(classes.values()))
    handles: list[Artist] = []
    for (name, (scores, counts)), colour in zip(classes.items(), COLOURS, strict=False):
        density = (
            np.histogram(scores.astype(np.float64), edges, weights=counts)[0] / counts.sum() / np.diff(edges)
        )
        handles.append(ax.stairs(density, edges, fill=True, alpha=0.5, color=colour, label=name))
    thresholds = [("eer", "-", result.thresholds["eer"]), ("min_dcf", "--", result.thresholds["min_dcf"])]
    if result.is_llr:
        thresholds.append(("act_dcf", ":", result.cost.bayes_thresholds))
    for key, line_style, values in thresholds:
        name = STANDARD_INFO[key].heading
        visible = [value for value in np.atleast_1d(values) if edges[0] <= value <= edges[-1]]
        lines = [ax.axvline(at, color=GREY, linewidth=1, linestyle=line_style, label=name) for at in visible]
        handles += lines[:1]
    visible = [each.threshold for each in result.operating_points if edges[0] <= each.threshold <= edges[-1]]
    handles += [ax.axvline(at, color=COLOURS[2], linewidth=1.5, label="threshold") for at in visible][:1]
    ax.set(xlim=edges[[0, -1]])
    return _finished(ax, "Score", "Density", handles)


def plot_fairness(result: Result | OperatingPoint, ax: Axes | None = None) -> Axes:
    """Draw each condition's error rates at one shared threshold, as ratios to those of all the trials.

    A line is a ratio's interval, and a hollow mark rests on fewer than 30 errors. The rates themselves stand
    on the right. Of more than 24 conditions, those with the highest ratios are drawn.

    Parameters
    ----------
    result
        A `Result` that was measured with `by` and `threshold`, whose first threshold is drawn, or any one of
        its `operating_points`.
    ax
        The matplotlib axis to draw on. By default it is that of a new figure.

    Returns
    -------
    The axis.
    """
    point = next(iter(result.operating_points), None) if isinstance(result, Result) else result
    if not isinstance(point, OperatingPoint) or not point.conditions:
        raise InputError(
            f"a fairness plot takes one result, measured with {option('by')} and {option('threshold')}"
        )
    groups = _worst_groups(point)
    ax = _axis(ax, fairness_size(point))
    rates = [each for own in groups.values() for each in own.errors.values() if each.ratio]
    ends = np.array([end for each in rates for end in (each.ratio, *(each.ratio_bounds or ())) if end] + [1])
    low = max(min(ends.min() / 1.15, 1 / NARROWEST_RATIO), 1 / WIDEST_RATIO)
    high = min(max(ends.max() * 1.15, NARROWEST_RATIO), WIDEST_RATIO)
    handles = []
    for index, (kind, pooled) in enumerate(point.errors.items()):
        style = _marker("osD"[index % 3], COLOURS[index])
        offset = (index - (len(point.errors) - 1) / 2) * 0.8 / len(point.errors)
        for row, own in enumerate(groups.values()):
            _draw_ratio(ax, own.errors[kind], row + offset, (low, high), style)
        handles.append(Line2D([], [], label=f"{error_names(kind)[0]} ({_percent(pooled)} overall)", **style))
    for row in range(1, len(groups), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f3f4", linewidth=0, zorder=0)
    ax.axvline(1, color=GREY, linewidth=1)
    ax.set_xscale("log")
    steps = (1, 2, 5) if high / low < 200 else (1,)
    ticks = [tick for power in range(-2, 3) for step in steps if low <= (tick := step * 10.0**power) <= high]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    names = labels(groups, LONGEST_GROUP)
    ax.set_yticks(range(len(groups)), names, parse_math=False, usetex=False, fontsize="small")
    ax.set(xlim=(low, high), ylim=(len(groups) - 0.5, -0.5))
    x_label = f"Ratio to the overall rate, at the threshold {point.threshold:.4g}"
    if len(groups) < len(point.conditions):
        x_label += f"\n(the {len(groups)} highest of {len(point.conditions):,} conditions)"
    _finished(ax, x_label, "", handles, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    ax.grid(False, axis="y")
    return ax


def fairness_size(point: OperatingPoint) -> tuple[float, float]:
    """Return the size in inches that leaves room for the conditions of `plot_fairness`."""
    groups = _worst_groups(point)
    width = 4.6 + 0.07 * max(map(len, labels(groups, LONGEST_GROUP)))
    return width, 1.4 + 0.18 * len(point.errors) * max(4, len(groups))


def _worst_groups(point: OperatingPoint) -> dict[str, OperatingPoint]:
    def highest_ratio(name: str) -> float:
        return max(each.ratio or 0 for each in point.conditions[name].errors.values())

    kept = sorted(point.conditions, key=highest_ratio, reverse=True)[:MOST_GROUPS]
    return {name: own for name, own in point.conditions.items() if name in kept}


def _draw_ratio(
    ax: Axes, rate: ErrorRate, y: float, limits: tuple[float, float], style: dict[str, Any]
) -> None:
    if rate.rate is None:
        return
    colour = style["color"]
    ax.text(
        1.02,
        y,
        _percent(rate),
        color=colour,
        fontsize="small",
        va="center",
        transform=ax.get_yaxis_transform(),
    )
    if rate.ratio is None:
        return
    if rate.ratio_bounds:
        ax.plot(np.clip(rate.ratio_bounds, *limits), [y, y], color=colour, linewidth=1.5)
    x = float(np.clip(rate.ratio, *limits))
    if x != rate.ratio:
        style = style | {"marker": "<" if rate.ratio < x else ">"}
    if rate.is_rough:
        style = style | {"markerfacecolor": "white", "markeredgecolor": colour, "markersize": 6}
    ax.plot(x, y, clip_on=False, **style)


def _percent(rate: ErrorRate) -> str:
    return f"{100 * (rate.rate or 0):{percent_style(rate.rate)}}%"


def draw_behind(results: Collection[Result], ax: Axes) -> None:
    """Add unnamed grey curves to a DET plot, for systems that are too many to tell apart."""
    for result in results:
        ax.plot(*map(_probit, _thinned(result.curve)), color="#c4c4c4", linewidth=0.7, zorder=1.8)


def without_shared_ends(names: Collection[str]) -> list[str]:
    """Return some names, and if any is long, without the start and the end that they all share.

    >>> without_shared_ends([f"experiments/voxceleb2/resnet34/lr{lr}/scores/vox1-o.txt" for lr in (0.1, 0.2)])
    ['...lr0.1...', '...lr0.2...']
    """
    texts = list(names)
    if len(texts) < 2 or max(map(len, texts)) <= LONGEST_NAME:
        return texts

    def shared_length(parts: list[str]) -> int:
        shared = os.path.commonprefix(parts)  # noqa: RUF071 (these are names, not paths)
        # Only whole words are dropped, so that what is left can still be read.
        length = len(re.sub(r"(?:[^\W_]|\.)+$", "", shared))
        return length if length > len(ELLIPSIS) else 0

    start = shared_length(texts)
    # A bare number or value says little without the word before it.
    if start and re.match(r"=|.\d", texts[0][start - 1 :]):
        start = shared_length([texts[0][: start - 1]])
    if start:
        texts = [ELLIPSIS + text[start:] for text in texts]
    if end := shared_length([text[::-1] for text in texts]):
        texts = [text[:-end] + ELLIPSIS for text in texts]
    return texts


def labels(names: Collection[str], longest: int = LONGEST_NAME) -> list[str]:
    """Return some names as a legend shows them: short, and still distinct."""
    texts = [label(text, longest) for text in without_shared_ends(names)]
    repeats = Counter(texts)
    return [f"{text} ({place})" if repeats[text] > 1 else text for place, text in enumerate(texts, 1)]


def label(name: str, longest: int = LONGEST_NAME) -> str:
    """Return a name as a legend shows it, without the middle of a long one."""
    text = printable(name)
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}...{text[3 - longest // 2 :]}"


def _bin_edges(classes: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Over all but the outliers. Bins hold equally many values of scores that come in steps, as SNNS's do."""
    finite = [
        (scores[kept], counts[kept]) for scores, counts in classes if (kept := np.isfinite(scores)).any()
    ]
    ends = [
        np.quantile(scores, [0.0005, 0.9995], weights=counts, method="inverted_cdf")
        for scores, counts in finite
    ]
    low, high = (float(np.min(ends)), float(np.max(ends))) if ends else (0.0, 0.0)
    if high - low <= 1e-12 * abs(high):
        return np.linspace(-0.5, 0.5, BINS) * max(1, abs(high)) + high
    gaps = np.diff(np.unique(np.concatenate([scores for scores, _ in finite]).clip(low, high)))
    step = float(gaps.min())
    width = (high - low) / BINS
    if step > width / 50:
        width = np.ceil(width / step) * step
    return low - min(step, width) / 2 + width * np.arange(-1, (high - low) / width + 3)


def _actual_errors(curve: Curve, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The error rates are known exactly at target scores, and above them if no non-target is."""
    places = np.unique(np.searchsorted(curve.thresholds, -log_odds).clip(max=len(curve.thresholds) - 1))
    points = [curve.at(place) for place in places]
    if curve.nontargets_at_most[-1] == curve.n_nontarget:
        points += [(threshold, 1.0, 0.0) for threshold in -log_odds[::-1] if threshold > points[-1][0]]
    thresholds, p_miss, p_fa = np.array(points).T
    odds = np.exp(-thresholds.clip(-50, 50))
    return np.log(odds), (odds * p_miss + p_fa) / np.minimum(odds, 1)


def _operating_points(result: Result) -> list[tuple[str, float, float]]:
    """The marker, Pfa and Pmiss of each. Rates of 0 and 1 have no place on the axes."""
    curve = result.curve
    points = [("o", result.eer, result.eer)]
    for threshold in np.atleast_1d(result.thresholds["min_dcf"]):
        _, p_miss, p_fa = curve.at(int(np.searchsorted(curve.thresholds, threshold)))
        points.append(("s", p_fa, p_miss))
    if can_rank(result, "act_dcf"):
        points += [("^", p_fa, p_miss) for p_miss, p_fa in result.actual_rates]
    return [point for point in points if min(point[1:]) > 0 and max(point[1:]) < 1]


def _thinned(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Pfa and Pmiss at the corners, without those too close together to see."""
    points = curve.points()
    travelled = _probit(points.p_miss) - _probit(points.p_fa)
    cells = np.floor(travelled / DET_RESOLUTION)
    moves = cells[1:] != cells[:-1]
    kept = np.append(True, moves) | np.append(moves, True)
    return points.p_fa[kept], points.p_miss[kept]


def _probit(rates: float | np.ndarray) -> np.ndarray:
    return ndtri(np.clip(rates, 1e-15, 1 - 1e-15))


def _ticks(low: float, high: float) -> list[float]:
    """The roundest rates that leave room for each other's labels."""
    gap = (ndtri(high) - ndtri(low)) / 12
    kept: list[float] = []
    for tick in (tick for tick in DET_TICKS if low <= tick <= high):
        room = gap * max(1, len(f"{100 * tick:g}") / 3.5)
        if all(abs(ndtri(tick) - ndtri(other)) >= room for other in kept):
            kept.append(tick)
    return sorted(kept)


def _named(results: Results) -> dict[str, Result]:
    named = dict(results) if isinstance(results, Mapping) else {"scores": results}
    if not named or not all(isinstance(result, Result) for result in named.values()):
        raise InputError(
            "a plot takes a Result or a mapping from names to Results: pass scores.evaluate(), "
            "or a comparison's .results"
        )
    return dict(zip(labels([str(name) for name in named]), named.values(), strict=True))


def _axis(ax: Axes | None, size: tuple[float, float] = (5.2, 4.6)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def _marker(marker: str, colour: str) -> dict[str, Any]:
    return {
        "marker": marker,
        "color": colour,
        "linestyle": "",
        "markersize": 7,
        "markeredgecolor": "white",
        "zorder": 3,
    }


def _finished(ax: Axes, x_label: str, y_label: str, handles: Sequence[Artist], **placing: Any) -> Axes:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.grid(color="#e4e4e4", linewidth=0.6)
    ax.set_axisbelow(True)
    names = [str(handle.get_label()) for handle in handles]
    legend = ax.legend(handles, names, fontsize="small", framealpha=0.9, **placing)
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    return ax
