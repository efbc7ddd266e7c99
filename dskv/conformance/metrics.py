"""The conformance check for metrics."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.caching import cached_property
from dskv.conformance.checking import require, run_checks
from dskv.metrics.costs import Cost
from dskv.metrics.counts import Counts
from dskv.metrics.definitions import Metric, MetricInfo, keyed_metric
from dskv.reports.result import pools
from dskv.scoring.evaluate_given import evaluate

N_SPEAKERS = 30
TESTS_FOR_EACH_SPEAKER = 10
# With so few trials, a low prior would leave every DCF near 1.
COST = Cost((0.2, 0.1))
ROUNDING = 1e-9


def check_metric(metric: Metric | str) -> None:
    """Check that a metric behaves as dskv's tables, intervals and comparisons assume.

    It measures small sets of synthetic scores, and takes about a second. It cannot tell whether the formula
    is the one that you meant, so test that too, against something independent.

    Parameters
    ----------
    metric
        An instance of a `dskv.Metric`, or a text such as "miss_at_fa:0.01" that names one.

    Raises
    ------
    AssertionError
        With a line for each rule that the metric breaks.

    Examples
    --------
    >>> check_metric("miss_at_fa:0.05")
    """
    case = _Case(*keyed_metric(metric))
    what = f"The metric {case.key!r}"
    run_checks(what, case, [_is_declared])
    run_checks(what, case, [_stays_in_range])
    run_checks(what, case, [_prefers_good_scores, _ignores_weight, _declares_ratios, _resamples, _vectorises])


@dataclass(frozen=True)
class _Case:
    key: str
    metric: Metric

    def value(self, scores: np.ndarray, repeats: int = 1, llr: bool = True) -> float:
        """The metric of some scores of the check's trials."""
        labels = np.tile(self.good["label"].to_numpy(), repeats)
        result = evaluate(np.tile(scores, repeats), labels, cost=COST, llr=llr, metrics=[self.metric])
        value = result.metrics[self.key]
        return math.nan if value is None else value

    @cached_property
    def good(self) -> pl.DataFrame:
        trials = _trials(separation=3)
        if not self.metric.needs_spoofs:
            return trials
        others = np.where(np.arange(len(trials)) % 3, "nontarget", "spoof")
        return trials.with_columns(label=np.where(trials["label"], "target", others))

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        good = self.good["score"].to_numpy()
        return {
            "good": good,
            "poor": _trials(separation=1)["score"].to_numpy() + 3,
            "rounded": good.round(),
            "perfect": np.where(_trials(separation=3)["label"], 30.0, -30.0),
            "equal": np.zeros(len(good)),
        }

    @cached_property
    def draws(self) -> list[tuple[float | None, np.ndarray, np.ndarray]]:
        """For each pool of trials: the exact value, its draws, and its draws without vectorisation."""
        metrics = [self.metric, _OneDrawAtATime(self.metric)]
        result = evaluate(self.good, cost=COST, llr=True, metrics=metrics, by="room", draws=100)
        looped_key = list(result.added)[-1]
        found = []
        for pool in pools(result).values():
            assert pool.result is not None and pool.result.intervals is not None
            replicates = pool.result.intervals.replicates
            found.append(
                (pool.result.metrics[self.key], replicates[self.key].draws, replicates[looped_key].draws)
            )
        return found


def _is_declared(case: _Case) -> None:
    """It has a name, a heading, a definition and a range."""
    metric = case.metric
    for attribute in ("name", "heading", "definition"):
        text = getattr(metric, attribute, None)
        require(isinstance(text, str) and text != "", f"Its `{attribute}` must be a text.")
    is_plain = metric.name.islower() and metric.name.replace("-", "_").isidentifier()
    require(is_plain, "Its `name` must have only lower-case letters, digits, hyphens and underscores.")
    info = MetricInfo.of(metric)
    require(math.isfinite(info.best) and info.best != info.worst, "`best` must be finite, and not `worst`.")
    require(0 <= metric.highest_fa() <= 1, "`highest_fa` must return a fraction.")


def _stays_in_range(case: _Case) -> None:
    """Its value lies between `best` and `worst`."""
    lowest, highest = sorted((case.metric.best, case.metric.worst))
    for name, scores in case.scores.items():
        value = case.value(scores)
        require(lowest - ROUNDING <= value <= highest + ROUNDING, f"For {name} scores it is {value}.")


def _prefers_good_scores(case: _Case) -> None:
    """It is nearer to `best` for a good system than for a poor one."""
    good, poor = (case.value(case.scores[name]) for name in ("good", "poor"))
    require(abs(good - case.metric.best) < abs(poor - case.metric.best), f"It gave them {good} and {poor}.")


def _ignores_weight(case: _Case) -> None:
    """It stays the same when every trial is repeated, because draws and equalised conditions have weights."""
    once, twice = (case.value(case.scores["good"], repeats) for repeats in (1, 2))
    require(_is_close(once, twice), f"It went from {once} to {twice}.")


def _declares_ratios(case: _Case) -> None:
    """It sets `needs_llr` if it depends on the scores being likelihood ratios."""
    if not case.metric.needs_llr:
        with_ratios, without = (case.value(case.scores["good"], llr=llr) for llr in (True, False))
        require(_is_close(with_ratios, without), f"It is {with_ratios} for ratios, and otherwise {without}.")


def _resamples(case: _Case) -> None:
    """Its values in bootstrap draws are finite, and lie around the exact one."""
    for value, draws, _ in case.draws:
        is_near = value is not None and abs(draws.mean() - value) <= 3 * draws.std() + ROUNDING
        require(is_near, f"The exact value is {value}, and the mean of the draws is {draws.mean()}.")


def _vectorises(case: _Case) -> None:
    """If it is vectorised, a batch of draws gets the values that each draw gets alone."""
    for _, draws, looped in case.draws:
        is_same = np.allclose(draws, looped, atol=ROUNDING, equal_nan=True)
        require(is_same, f"They differ by up to {np.abs(draws - looped).max():.3g}.")


@dataclass(frozen=True)
class _OneDrawAtATime(Metric):
    """Another metric, without its vectorisation."""

    name = "one_draw_at_a_time"
    heading = "One draw at a time"

    metric: object

    def measure(self, counts: Counts, cost: Cost) -> float | np.ndarray:
        assert isinstance(self.metric, Metric)
        return self.metric.measure(counts, cost)


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=ROUNDING)


def _trials(separation: float) -> pl.DataFrame:
    """Calibrated Gaussian scores of every model against every test, in two rooms."""
    n_tests = N_SPEAKERS * TESTS_FOR_EACH_SPEAKER
    models, tests = np.divmod(np.arange(N_SPEAKERS * n_tests), n_tests)
    is_target = models == tests // TESTS_FOR_EACH_SPEAKER
    noise = np.random.default_rng(0).normal(size=len(models))
    return pl.DataFrame(
        {
            "model": np.char.add("speaker", models.astype(str)),
            "segment": np.char.add("test", tests.astype(str)),
            "score": separation * (noise + separation * (is_target - 0.5)),
            "label": is_target,
            "room": np.where(tests % 2, "a", "b"),
        }
    )
