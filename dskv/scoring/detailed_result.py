"""From keyed scores to a result with its conditions, intervals, NIST tracks and the details of a report.

The conditions come from the counter's own passes. The intervals, thresholds and details share one more, but
on a very large grid the intervals too can ride on the counter's.
"""

from dataclasses import dataclass, replace

from dskv.data.key import NONTARGET, SPOOF, TARGET, has_spoofs
from dskv.data.trial_metadata import TrialMetadata
from dskv.data.trials import TrialList, Trials
from dskv.metrics.conditions import By, partition
from dskv.metrics.counting import CountTable, count_table
from dskv.metrics.curve import Curve
from dskv.metrics.definitions import PRIMARY_COST, MetricSettings
from dskv.metrics.indexed_scores import Layout
from dskv.metrics.intervals import Bootstrap, Resampled, intervals_around
from dskv.metrics.nist import MOST_PARTITIONS, UnusableKeyError, split_into_tracks, tracks_of
from dskv.metrics.speakers import SpeakerCodes
from dskv.metrics.streams import KeyedArrays, KeyedScores
from dskv.metrics.thresholds import ThresholdRule
from dskv.reports.analysis import Analysis
from dskv.reports.nist import rules_note, unusable_key_note
from dskv.reports.result import Condition, Result, metric_infos, pools
from dskv.scoring.overall_result import for_spoofs, measure, summarise


def analyse(
    scores: KeyedScores,
    trials: Trials,
    metadata: TrialMetadata,
    settings: MetricSettings,
    is_llr: bool,
    by: By = None,
    bootstrap: Bootstrap | None = None,
    speakers: SpeakerCodes | None = None,
    with_details: bool = False,
) -> Analysis:
    """Measure the scores of some trials.

    Parameters
    ----------
    scores, trials, metadata
        The scores with their key, the trials that they belong to, and what is known of the models and tests.
    settings
        What to measure.
    is_llr
        False to skip the metrics that need likelihood ratios.
    by
        The columns that define the conditions, if any are wanted.
    bootstrap, speakers
        How to resample, and which speakers. There are intervals only if both are given. The errors at
        thresholds are traced to the speakers.
    with_details
        Whether to gather what a report shows beyond the metrics.
    """
    draws = _Draws(bootstrap, speakers) if bootstrap and speakers else None
    scores, settings = for_spoofs(scores, settings)
    attacks = None
    if by and isinstance(trials, TrialList) and has_spoofs(trials.classes):
        from dskv.metrics.attacks import attack_conditions

        attacks = attack_conditions(trials, metadata, by)
    if attacks is None:
        analysis = _analyse(scores, trials, metadata, settings, is_llr, by, draws, speakers, with_details)
    else:
        assert isinstance(scores, KeyedArrays)
        if draws:  # The whole and the attacks must see the same draws.
            draws = replace(draws, n_conditions=len(attacks.names))
        whole = _analyse(scores, trials, metadata, settings, is_llr, None, draws, speakers, with_details)
        thresholds = [point.threshold for point in whole.result.operating_points or whole.operating_points]
        fixed = replace(settings, thresholds=tuple(ThresholdRule("number", each) for each in thresholds))
        repeated = scores.take(attacks.places)
        partitioned = attacks.names, attacks.layout
        parts = _analyse(repeated, trials, metadata, fixed, is_llr, by, draws, speakers, False, partitioned)
        analysis = _with_attacks(whole, parts.result)
    return replace(analysis, result=_with_primary_cost(analysis.result, scores, trials, settings, draws))


@dataclass(frozen=True)
class _Draws:
    """How to resample. Speakers are grouped as for at least `n_conditions` conditions."""

    bootstrap: Bootstrap
    speakers: SpeakerCodes
    n_conditions: int = 1


def _with_attacks(whole: Analysis, parts: Result) -> Analysis:
    """Give the analysis of all trials the conditions of `parts`, whose totals repeat the bona fide trials."""
    from dskv.scoring.operating_points import with_operating_points

    result = whole.result
    points = []
    undivided = result.operating_points or whole.operating_points
    for point, divided in zip(undivided, parts.operating_points, strict=True):
        by_attack = {name: replace(point, errors=own.errors) for name, own in divided.conditions.items()}
        points.append(replace(point, conditions=by_attack))
    assert parts.equalised is not None
    equalised = replace(parts.equalised, n_target=result.n_target, n_nontarget=result.n_nontarget)
    conditions = {}
    for name, each in parts.conditions.items():
        own = replace(each.result, operating_points=()) if each.result else None
        conditions[name] = replace(each, result=own, operating_points=())
    result = replace(result, conditions=conditions, equalised=equalised)
    if result.operating_points:
        result = with_operating_points(result, (), points)
    return replace(whole, result=result, operating_points=tuple(points) if whole.operating_points else ())


def _with_primary_cost(
    result: Result, scores: KeyedScores, trials: Trials, settings: MetricSettings, draws: _Draws | None = None
) -> Result:
    """Return the result with NIST's tracks added, if its cost is the preset of an evaluation."""
    if not tracks_of(result.cost):
        return result
    try:
        found = split_into_tracks(trials, result.cost)
    except UnusableKeyError as error:
        return replace(result, primary_note=unusable_key_note(result.cost, error))
    if draws:
        # The tracks must see the same draws, or their mean would have no interval.
        draws = replace(draws, n_conditions=MOST_PARTITIONS)
    is_llr = result.act_dcf is not None
    tracks = {}
    for track in found:
        assert isinstance(scores, KeyedArrays)
        own = scores.take(track.places)
        own_settings = replace(settings, cost=track.cost, added={}, thresholds=())
        analysis = _analyse(own, track.trials, TrialMetadata(), own_settings, is_llr, track.columns, draws)
        tracks[track.name] = analysis.result.equalised or analysis.result
    result = replace(result, tracks=tracks, primary_note=rules_note(result.cost, found, len(trials)))
    if result.intervals is None or result.primary_cost is None:
        return result
    costs = [track.intervals.replicates["act_dcf"] for track in tracks.values() if track.intervals]
    replicates = result.intervals.replicates | {PRIMARY_COST: Resampled.mean(costs)}
    return _with_intervals(result, replicates, result.intervals.settings, result.intervals.resampled)


def _analyse(
    scores: KeyedScores,
    trials: Trials,
    metadata: TrialMetadata,
    settings: MetricSettings,
    is_llr: bool,
    by: By,
    draws: _Draws | None,
    speakers: SpeakerCodes | None = None,
    with_details: bool = False,
    partitioned: tuple[list[str], Layout] | None = None,
) -> Analysis:
    if not (by or draws or speakers or with_details):
        return Analysis(measure(scores, settings, is_llr))
    # A plain evaluation starts sooner without these.
    from dskv.metrics.details import DetailsPlan
    from dskv.metrics.resampling import PairPlan, Units, resample, threshold_grid
    from dskv.metrics.summary import Summarise
    from dskv.scoring.operating_points import NamedSpeakers, ThresholdMeasurer, with_operating_points

    names, layout = partitioned or partition(trials, metadata, by)
    units = None
    if draws:  # This may refuse, so it comes before any pass.
        n_conditions = max(len(names), draws.n_conditions)
        units = Units.of(draws.speakers, len(trials), n_conditions, draws.bootstrap.seed)
    bayes_thresholds = tuple(settings.cost.bayes_thresholds) if is_llr else ()
    pair_plan = details_plan = measurer = None

    def tally_pairs(curve: Curve) -> Summarise:
        nonlocal pair_plan
        assert units is not None
        pair_plan = PairPlan(units, 1, threshold_grid([curve], settings, bayes_thresholds), bayes_thresholds)
        return Summarise(pair_plan, None)

    rider = tally_pairs if units else None
    table = count_table(scores, bayes_thresholds, layout, len(names), settings.exact_points(), rider)
    result = summarise(table.overall[NONTARGET], settings)
    if by:
        result = _with_conditions(result, table, names, settings)
    rules = settings.thresholds or ((ThresholdRule("eer"),) if with_details else ())
    if not (units or rules):
        return Analysis(result)

    if units and not table.ridden:
        results = [pool.result for pool in pools(result).values() if pool.result]
        curves = [curve for each in results for curve in (each.curve, each.spoof_curve) if curve]
        grid = threshold_grid(curves, settings, bayes_thresholds)
        pair_plan = PairPlan(units, len(names), grid, bayes_thresholds, result.n_spoof > 0)
    if with_details:
        details_plan = DetailsPlan.of(trials, result.n_nontarget, result.thresholds["eer"], result.n_spoof)
    if rules:
        named = NamedSpeakers(speakers, trials, metadata) if speakers else None
        measurer = ThresholdMeasurer(rules, result, table, named, units, draws.bootstrap if draws else None)
    decision_plan = measurer.plan if measurer else None
    summary = table.ridden or {}
    if rules or not table.ridden:
        rest = Summarise(None if table.ridden else pair_plan, details_plan, decision_plan)
        summary = summary | scores.run(rest, "summarise", layout)

    if pair_plan and draws:
        replicates = resample(
            pair_plan,
            summary["targets"],
            summary["nontargets"],
            settings,
            draws.bootstrap,
            summary.get("spoofs"),
        )
        result = _with_all_intervals(result, names, replicates, draws.bootstrap, pair_plan.units.described)
    points = measurer.points(summary["decisions"], names if by else ()) if measurer else []
    if settings.thresholds:
        result = with_operating_points(result, rules, points)
    if not with_details:
        return Analysis(result)
    return Analysis(result, summary["details"].named(trials, metadata), tuple(points))


def _with_conditions(result: Result, table: CountTable, names: list[str], settings: MetricSettings) -> Result:
    conditions = {}
    for name, sizes, counts in zip(names, table.sizes.T.tolist(), table.conditions, strict=True):
        if any(sizes):
            own = summarise(counts[NONTARGET], settings) if NONTARGET in counts else None
            conditions[name] = Condition(sizes[TARGET], sizes[NONTARGET], own, n_spoof=sizes[SPOOF])
    return replace(result, conditions=conditions, equalised=summarise(table.equalised[NONTARGET], settings))


def _with_all_intervals(
    result: Result,
    names: list[str],
    replicates: list[dict[str, Resampled]],
    bootstrap: Bootstrap,
    resampled: str,
) -> Result:
    """The result with intervals for all trials, the equalised pool and each condition, in that order."""
    of_all, of_equalised, *of_conditions = replicates
    conditions = dict(result.conditions)
    for name, own in zip(names, of_conditions, strict=True):
        condition = conditions.get(name)
        if condition and condition.result:
            bounded = _with_intervals(condition.result, own, bootstrap, resampled)
            conditions[name] = replace(condition, result=bounded)
    equalised = None
    if result.equalised:
        equalised = _with_intervals(result.equalised, of_equalised, bootstrap, resampled)
    result = _with_intervals(result, of_all, bootstrap, resampled)
    return replace(result, equalised=equalised, conditions=conditions)


def _with_intervals(
    result: Result, replicates: dict[str, Resampled], bootstrap: Bootstrap, resampled: str
) -> Result:
    intervals = intervals_around(result.metrics, replicates, bootstrap, resampled, metric_infos(result))
    return replace(result, intervals=intervals)
