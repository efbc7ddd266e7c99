"""The options of an evaluation, which everything that measures scores shares."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from dskv.errors import InputError, current_front_end, option
from dskv.inputs.types import ScoresLike, TrialsLike
from dskv.metrics.costs import COUNTERMEASURE_COST, CostOptions, as_numbers
from dskv.metrics.definitions import FALSE_ALARM_RATES, RESAMPLED, Metric, MetricSettings, keyed_metric
from dskv.metrics.intervals import Bootstrap
from dskv.metrics.thresholds import parse_thresholds
from dskv.options import Option, Options

BOOTSTRAP_OPTIONS = ("level", "draws", "seed")
logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """Metrics, conditions and intervals.

    Parameters
    ----------
    fa_rates
        The false-alarm rates, as fractions, at which to give the miss rate.
    metrics
        More metrics, each as NAME or NAME:VALUE, such as miss_at_fa:0.01 or one that another package adds.
        They appear in every table, with the same intervals and tests as the others.

        An instance of a `dskv.Metric` also serves.
    threshold
        Give both error rates at this threshold, on all trials and in every condition. Give a number, bayes
        for the cost's Bayes threshold, or model for the one that the model holds, which is the default if
        there is one. To choose it on these trials, give fa=RATE, miss=RATE, eer or dcf. There may be several.
    asv_scores
        To get a spoofing countermeasure's tandem detection cost (t-DCF), give the scores of the speaker
        verifier that it protects. They must cover targets, non-targets and spoofs.

        `Scores` also serve.
    asv_key
        The key of `asv_scores`, if they have no labels of their own.
    by
        Also give the metrics for each condition, and with all conditions weighted equally. Name a column of
        the key or of the metadata. For example, gender groups the trials by both sides' genders, model.gender
        by one side's, and same.gender by whether they match, while test.duration:3:10 cuts the tests at 3 and
        10.
    ci
        Whether to give confidence intervals, from a bootstrap over the speakers. Comparisons and reports have
        them by default. Giving `level`, `draws` or `seed` also turns them on.

        A number, such as 0.9, asks for intervals at that level.
    level
        The confidence level of the intervals.
    draws
        The number of bootstrap draws.
    seed
        The random seed of the bootstrap.
    """

    costs: CostOptions = field(default_factory=CostOptions)
    fa_rates: Annotated[float | Sequence[float], Option(least=0, most=1, metavar="R,...")] = FALSE_ALARM_RATES
    metrics: Annotated[str | Metric | Sequence[str | Metric], Option(metavar="NAME,...")] = ()
    threshold: Annotated[float | str | Sequence[float | str] | None, Option(metavar="RULE,...")] = None
    asv_scores: ScoresLike | None = None
    asv_key: Annotated[TrialsLike | None, Option(needs=("asv_scores",))] = None
    by: Annotated[str | Sequence[str] | None, Option(metavar="COLUMN,...")] = None
    ci: bool | float | None = None
    level: Annotated[float, Option(metavar="P")] = Bootstrap.level
    draws: Annotated[int, Option(least=100, most=100_000)] = Bootstrap.draws
    seed: Annotated[int, Option(least=0)] = Bootstrap.seed

    def __post_init__(self) -> None:
        super().__post_init__()
        # Faults are refused now, before any scores are read or computed.
        self.settings()
        self._level()
        if current_front_end().kind == "command":
            self.bootstrap()

    def settings(self) -> MetricSettings:
        """Return what to measure, apart from the t-DCF, for which `asv_scores` must be read."""
        asked = self.metrics.split(",") if isinstance(self.metrics, str) else self.metrics
        if not isinstance(asked, Iterable):
            asked = [asked]
        keyed = [keyed_metric(each) for each in asked if each]
        added = {key: metric for key, metric in keyed if key not in RESAMPLED}
        fa_rates = as_numbers(self.fa_rates, "fa_rates")
        thresholds = parse_thresholds(self.threshold)
        return MetricSettings(
            self.costs.chosen(), fa_rates, added, thresholds, self.costs.chosen(COUNTERMEASURE_COST)
        )

    def bootstrap(self, by_default: bool = False) -> Bootstrap | None:
        """Return how to make the intervals, or None if there are to be none.

        `by_default` says whether there are intervals when no option speaks of them.
        """
        given = self._bootstrap_options()
        if self.ci is False and given:
            conflict = (
                f"{option(given[0])} does not go with {option('ci', False)}: it leaves out the intervals"
            )
            if current_front_end().kind == "command":
                raise InputError(conflict)
            # A program or an experiment file may keep its settings while it turns the intervals off.
            logger.warning("%s", conflict)
        is_wanted = bool(given or by_default) if self.ci is None else self.ci
        return Bootstrap(self._level(), self.draws, self.seed) if is_wanted else None

    def needing_ids(self) -> list[str]:
        """Return the names of the given options that work only on trials with ids."""
        names = ["by"] if self.by else []
        if self.ci:
            names.append("ci")
        elif self.ci is None:
            # A program may spell out the defaults whatever it measures.
            names += [name for name in BOOTSTRAP_OPTIONS if getattr(self, name) != getattr(Bootstrap, name)]
        return names

    def requires_intervals(self) -> bool:
        """Return whether too few speakers for intervals are an error, and not only worth a remark.

        A program or an experiment file may keep one `seed` and `draws` for sets of any size.
        """
        if self.ci is None:
            return current_front_end().kind == "command" and bool(self._bootstrap_options())
        return bool(self.ci)

    def _bootstrap_options(self) -> list[str]:
        return [name for name in self.given() if name in BOOTSTRAP_OPTIONS]

    def _level(self) -> float:
        level = self.level
        if not isinstance(self.ci, bool | np.bool_ | None):
            if level != self.ci and "level" in self.given():
                raise InputError(f"{option('ci', self.ci)} is a level, so leave out {option('level')}")
            level = self.ci
        if not 0.5 <= level < 1:
            raise InputError(
                f"the confidence level must be at least 0.5 and below 1, such as 0.95, not {level}"
            )
        return level
