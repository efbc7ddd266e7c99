"""Comparing systems, and the report."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.errors import InputError, option, require_choice
from dskv.inputs.labels import LabelOptions
from dskv.inputs.types import OutputPath
from dskv.io.locations import PathLike
from dskv.io.output.atomic import check_output, together
from dskv.metrics.options import EvaluationOptions
from dskv.options import Option, Options, takes_options
from dskv.reports.analysis import Analysis
from dskv.reports.comparison import TABLE_FORMATS, SystemComparison, require_suffix
from dskv.scoring.evaluation import Evaluation
from dskv.scoring.keys import KeyLike, listed_key
from dskv.scoring.pairing import PairOptions
from dskv.scoring.scores import Scores, evaluation_of, metric_settings
from dskv.scoring.systems import SystemOptions, Systems
from dskv.scoring.tandem import as_countermeasures

if TYPE_CHECKING:
    from dskv.reports.page import Report
    from dskv.reports.ranking import Ranking


@dataclass(frozen=True, kw_only=True)
class MultiSystemOptions(Options):
    """The comparison.

    Parameters
    ----------
    table
        Write the tables to this .md, .tex or .csv file.
    overwrite
        Replace existing outputs.
    rewrite_ids
        A regular expression and its replacement, or several such pairs, to apply to the ids.
    """

    table: OutputPath | None = None
    overwrite: bool = False
    reading: SystemOptions
    pairing: PairOptions
    evaluation: EvaluationOptions
    labels: LabelOptions
    rewrite_ids: Rewrites = None


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(MultiSystemOptions):
    """The comparison.

    Parameters
    ----------
    baseline
        The name of the system that the others are tested against. By default it is the first.
    """

    baseline: str | None = None


@dataclass(frozen=True, kw_only=True)
class PlotFiles(Options):
    """Plots as separate .pdf, .png or .svg files.

    Parameters
    ----------
    det_plot
        Write the DET curves to this file.
    bayes_error_plot
        Write the plot of the normalised Bayes error to this file.
    distributions_plot
        Write the score distributions to this file.
    fairness_plot
        Write the plot of each condition's error rates, as ratios to the overall rates, to this file.
    """

    det_plot: OutputPath | None = None
    bayes_error_plot: OutputPath | None = None
    distributions_plot: OutputPath | None = None
    fairness_plot: Annotated[OutputPath | None, Option(needs=("by",))] = None

    def by_kind(self) -> dict[str, PathLike]:
        """Return the path of each plot that is wanted, by its name in `Report.save_plot`."""
        paths = {
            "det": self.det_plot,
            "bayes-error": self.bayes_error_plot,
            "distributions": self.distributions_plot,
            "fairness": self.fairness_plot,
        }
        return {kind: path for kind, path in paths.items() if path is not None}


@takes_options
def compare(systems: Systems, key: KeyLike | None = None, *, options: ComparisonOptions) -> SystemComparison:
    """Measure systems on the same trials and the same bootstrap draws, and test each against a baseline.

    Parameters
    ----------
    systems
        Each system's scores, as a text file, a table or a .zarr store.

        It is a list, or a mapping from names. `Scores` also serve, as does anything with ids that
        `dskv.scores` takes.
    key
        The trials and their labels. By default the labels are the scores' own, or come from the speakers.

        Labels in the shape of the first system's scores also serve.

    Returns
    -------
    SystemComparison
        Each system's result, and its differences from the baseline. It prints as tables.

    Examples
    --------
    >>> import dskv
    >>> dev, test = dskv.simulate(300, 8, 30), dskv.simulate(80, 6, 30, seed=1)
    >>> plda = dskv.train(dev, "center", "plda")
    >>> found = compare({"cosine": dskv.Backend().score(test), "plda": plda.score(test)})
    >>> found.differences["plda"]["eer"].is_significant
    True
    """
    _check_output(options.table, TABLE_FORMATS, options.overwrite)
    comparison, _ = _compare_with_baseline(_evaluation(systems, key, options), options, with_details=False)
    if options.table is not None:
        comparison.save(options.table, overwrite=options.overwrite)
    return comparison


@takes_options
def rank(
    systems: Systems,
    key: KeyLike | None = None,
    *,
    rank_by: Annotated[str | None, Option(metavar="METRIC")] = None,
    options: MultiSystemOptions,
) -> "Ranking":
    """Order systems by one metric, and mark those that the trials cannot tell apart.

    Every pair gets the paired test of `dskv.compare`. Holm's method then allows for the number of pairs, so
    that all of the verdicts hold together at the confidence `level`.

    Parameters
    ----------
    systems
        Each system's scores, as a text file, a table or a .zarr store.

        It is a list, or a mapping from names, as for `dskv.compare`.
    key
        The trials and their labels. By default the labels are the scores' own, if every system has them, or
        come from the speakers.
    rank_by
        The metric to rank by: eer, min_dcf, act_dcf, cllr, primary_cost, one prior's DCF as in min_dcf@0.01,
        or one that `metrics` adds. By default it is NIST's primary cost if there is one, and otherwise
        min_dcf.

    Returns
    -------
    Ranking
        Each system's place, the best first. It prints as a table.

    Examples
    --------
    >>> import dskv
    >>> dev, test = dskv.simulate(300, 8, 30), dskv.simulate(80, 6, 30, seed=1)
    >>> plda = dskv.train(dev, "center", "plda")
    >>> rank({"cosine": dskv.Backend().score(test), "plda": plda.score(test)}, rank_by="eer").best
    ['plda']
    """
    from dskv.reports.ranking import rankable, ranking_of

    _check_output(options.table, TABLE_FORMATS, options.overwrite)
    if rank_by is not None:
        _require_rankable(rank_by, rankable(options.evaluation.settings()))
    evaluation = _evaluation(systems, key, options, are_rivals=True)
    analyses, remarks = _analyse_each(evaluation, options, with_details=False)
    ranking = ranking_of({name: each.result for name, each in analyses.items()}, rank_by, remarks)
    if options.table is not None:
        ranking.save(options.table, overwrite=options.overwrite)
    return ranking


@takes_options
def report(
    systems: Systems,
    path: OutputPath | None = None,
    key: KeyLike | None = None,
    *,
    title: Annotated[str, Option(metavar="TEXT", may_be_empty=True)] = "Speaker verification report",
    plots: PlotFiles,
    options: ComparisonOptions,
) -> "Report":
    """Compare one or several systems, and make an HTML page of tables and plots that needs no other file.

    Parameters
    ----------
    systems
        Each system's scores, as a text file, a table or a .zarr store.

        It is a list, or a mapping from names, as for `dskv.compare`.
    path
        The .html file to write. Without it, the page is only returned.
    key
        The trials and their labels. By default the labels are the scores' own, or come from the speakers.
    title
        The page's heading.

    Returns
    -------
    Report
        It renders in Jupyter, draws the plots, and holds the `comparison`.

    Examples
    --------
    >>> import dskv
    >>> made = report({"cosine": dskv.Backend().score(dskv.simulate(20, 5, 8))}, ci=False)
    >>> made.results["cosine"].n_target
    200
    """
    from dskv.reports.page import PAGE_FORMATS, PLOT_FORMATS, Report

    overwrite = options.overwrite
    _check_output(path, PAGE_FORMATS, overwrite)
    _check_output(options.table, TABLE_FORMATS, overwrite)
    for plot_path in plots.by_kind().values():
        _check_output(plot_path, PLOT_FORMATS, overwrite)
    evaluation = _evaluation(systems, key, options)
    comparison, analyses = _compare_with_baseline(evaluation, options, with_details=True)
    made = Report(title, comparison, analyses, {name: evaluation.facts(name) for name in analyses})
    with together():
        if path is not None:
            made.save(path, overwrite=overwrite)
        for kind, plot_path in plots.by_kind().items():
            made.save_plot(kind, plot_path, overwrite=overwrite)
        if options.table is not None:
            comparison.save(options.table, overwrite=overwrite)
    return made


def _check_output(path: PathLike | None, formats: Collection[str], overwrite: bool) -> None:
    if path is not None:
        require_suffix(path, formats)
        check_output(path, overwrite)


def _require_rankable(metric: str, choices: Collection[str]) -> None:
    name, _, prior = metric.partition("@")
    if metric not in choices and prior and name in ("min_dcf", "act_dcf"):
        raise InputError(
            f"{option('rank_by', metric)} picks one prior from a cost with several, but this cost has no "
            f"such choice: pass {option('p_target', prior)} and {option('rank_by', name)}"
        )
    require_choice(metric, choices, "metric to rank by")


def _require_labels_of_all_or_none(systems: Mapping[str, Scores]) -> None:
    """Refuse to let one submission's labels, which may be its own decisions, be the key for the others."""
    labelled = [name for name, scores in systems.items() if scores.trials.classes is not None]
    if 0 < len(labelled) < len(systems):
        raise InputError(
            f"only {len(labelled):,} of the {len(systems):,} systems came with labels, such as "
            f"{labelled[0]!r}, and the others would be measured by those labels: pass {option('key')}"
        )


def _evaluation(
    systems: Systems, key: KeyLike | None, options: MultiSystemOptions, are_rivals: bool = False
) -> Evaluation:
    with rewriting(options.rewrite_ids):
        trials = listed_key(key)
        if options.evaluation.asv_scores is not None:
            systems = as_countermeasures(systems)
        opened = options.reading.open(systems, trials)
        if are_rivals and key is None:
            _require_labels_of_all_or_none(opened)
        return evaluation_of(
            opened, key if trials is None else trials, options.labels.read(), options.pairing.pairs
        )


def _compare_with_baseline(
    evaluation: Evaluation, options: ComparisonOptions, with_details: bool
) -> tuple[SystemComparison, dict[str, Analysis]]:
    names = list(evaluation.systems)
    baseline = names[0] if options.baseline is None else require_choice(options.baseline, names, "baseline")
    analyses, remarks = _analyse_each(evaluation, options, with_details)
    results = {name: analysis.result for name, analysis in analyses.items()}
    return SystemComparison(results, baseline, tuple(remarks)), analyses


def _analyse_each(
    evaluation: Evaluation, options: MultiSystemOptions, with_details: bool
) -> tuple[dict[str, Analysis], list[str]]:
    """Each system's analysis on the same draws, and remarks on the intervals."""
    names = list(evaluation.systems)
    asked = options.evaluation
    wanted = asked.bootstrap(by_default=True)
    bootstrap, remarks = evaluation.resampling(wanted, is_optional=not asked.requires_intervals())
    with rewriting(options.rewrite_ids):
        settings = metric_settings(asked, options.pairing.pairs)
    analyses = {name: evaluation.analyse(name, settings, asked.by, bootstrap, with_details) for name in names}
    return analyses, remarks
