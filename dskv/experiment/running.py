"""Running an experiment: models, then measurements, then tables and reports."""

import functools
import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, cast

from dskv.clusters.choosing import cluster
from dskv.combining.switching import SwitchedScores
from dskv.data.id_rewriting import rewriting
from dskv.engine.fingerprints import fingerprint
from dskv.engine.workdir import WorkDir
from dskv.experiment import kinds, schema
from dskv.experiment.messages import naming, place
from dskv.experiment.outputs import Outputs, file_name
from dskv.experiment.reading import read_experiment, speaking_of_keys
from dskv.experiment.systems import Systems
from dskv.inputs.labels import LabelOptions
from dskv.io.locations import PathLike
from dskv.io.replacements import relative_name
from dskv.io.tables.writing import write_table
from dskv.metrics.definitions import MetricSettings
from dskv.options import Option, takes_options
from dskv.reports.analysis import Analysis
from dskv.reports.comparison import TABLE_FORMATS, SystemComparison, system_table
from dskv.reports.layout import laid_out, page_of_tables, without_intervals
from dskv.reports.ranking import Ranking, ranking_of
from dskv.reports.result import operating_point_tables
from dskv.reports.table import Table
from dskv.scoring.evaluation import Evaluation
from dskv.scoring.scores import Scores, evaluation_of, metric_settings

# An analysis, and remarks on its intervals.
Measured = tuple[Analysis, list[str]]
logger = logging.getLogger("dskv")


@dataclass(frozen=True, repr=False)
class Outcome:
    """What `run` made of an experiment. It prints as the command does, and renders in Jupyter.

    Attributes
    ----------
    folder
        The folder that holds the results.
    comparisons, reports
        The systems' comparison and the path of the HTML page, for each evaluated set of trials.
    tables
        The tables that the file lays out, or else one for each set of trials.
    done
        The work of this run, which is none when nothing has changed.
    rankings
        With `rank_by`, the ranking on each set of trials.
    """

    folder: Path
    comparisons: dict[str, SystemComparison]
    tables: list[Table]
    reports: dict[str, Path]
    done: list[str]
    rankings: dict[str, Ranking] = field(default_factory=dict)

    def __repr__(self) -> str:
        paths = "\n".join(f"Report: {path}" for path in self.reports.values())
        return "\n\n".join([*map(repr, self._shown_tables()), paths])

    def _repr_html_(self) -> str:
        return "\n".join(table._repr_html_() for table in self._shown_tables())

    def _shown_tables(self) -> list[Table]:
        """The tables, and then what any thresholds do on all the trials of each set."""
        tables = list(self.tables)
        for on, comparison in self.comparisons.items():
            if own := operating_point_tables(comparison.results):
                tables.append(replace(own[0], title=f"{own[0].title} on {on}"))
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Return the comparisons, the paths of the reports and the work done, as plain values for JSON."""
        values: dict[str, Any] = {
            "trials": {on: comparison.to_dict() for on, comparison in self.comparisons.items()},
            "reports": {on: str(path) for on, path in self.reports.items()},
            "done": self.done,
        }
        if self.rankings:
            values["rankings"] = {on: ranking.to_dict() for on, ranking in self.rankings.items()}
        return values


@takes_options
def run(
    path: PathLike,
    *,
    output: Annotated[PathLike | None, Option(flags=("-o", "--output"), metavar="FOLDER")] = None,
    overwrite: bool = False,
) -> Outcome:
    """Run an experiment file, doing only what has changed since its last run.

    Parameters
    ----------
    path
        The experiment, in TOML.
    output
        The folder for the results. By default it is the one that the file names, or NAME-results beside it.
    overwrite
        Also replace files in that folder that dskv did not write, or that were edited since.

    Returns
    -------
    The comparisons, tables and reports. It prints as the command does.
    """
    experiment = read_experiment(path)
    file = Path(path)
    folder = Path(output or experiment.output or file.with_name(f"{file.stem}-results"))
    outputs = Outputs(
        folder, overwrite, file, [file, *experiment.input_paths(), *_shards_in(folder, experiment)]
    )
    workdir = WorkDir.chosen() or WorkDir(outputs.folder / "work")
    with (
        cluster(work_dir=str(workdir.path)),
        speaking_of_keys(),
        naming(f"{path}:"),
        rewriting(experiment.rewrite_ids),
    ):
        outcome = _Run(experiment, outputs, file).outcome()
    if not outcome.done:
        logger.info("nothing has changed since the last run")
    return outcome


class _Run:
    """One run of an experiment. Throughout, `on` is the name of a set of trials."""

    def __init__(self, experiment: schema.Experiment, outputs: Outputs, file: Path) -> None:
        self.experiment = experiment
        self.outputs = outputs
        self.title = experiment.title or file.stem
        # A report shows these names, though no metric depends on them.
        paths = [relative_name(path, file.parent) for path in experiment.input_paths()]
        self.input_names = [*paths, *experiment.data, *experiment.stream_names]
        self.systems = Systems(experiment, outputs)
        self.options = experiment.evaluation_options()
        self._evaluation = functools.cache(self._new_evaluation)

    def outcome(self) -> Outcome:
        experiment, outputs = self.experiment, self.outputs
        for on in experiment.evaluated:
            outputs.require_free(self._file("report", on, ".html"))
        # Every input is opened before anything is trained, so that a faulty one is refused early.
        keys = {on: self._keys(on) for on in experiment.evaluated}
        for on, trials in experiment.trials.items():
            if trials.drawing is not None:
                self.systems.keep_drawn_list(on)
        for name, system in experiment.systems.items():
            self.systems.keep_model(name)
            if isinstance(system, kinds.Fused) and system.train in keys:
                logger.warning(
                    "%s is measured on %s, the trials that trained it, so its metrics are too good",
                    name,
                    system.train,
                )
        comparisons, reports = {}, {}
        for on, named in keys.items():
            measured = {name: self._measured(name, on, key) for name, key in named.items()}
            self._keep_scores(on)
            comparisons[on] = self._comparison(measured)
            self._keep_formats("comparison", comparisons[on], on)
            reports[on] = self._keep_report(measured, named, on)
        tables = self._keep_tables(comparisons)
        rankings = {}
        if experiment.report.rank_by:
            for on, comparison in comparisons.items():
                rankings[on] = self._keep_ranking(comparison, on)
                tables.append(replace(rankings[on].table(), title=f"Ranking on {on}"))
        self._keep_page_of_tables(tables)
        outputs.remove_stale()
        return Outcome(outputs.folder, comparisons, tables, reports, outputs.done, rankings)

    def _file(self, stem: str, on: str, ending: str) -> str:
        return f"{stem}-{file_name(on)}{ending}" if len(self.experiment.evaluated) > 1 else stem + ending

    def _title(self, on: str) -> str:
        return f"{self.title}: {on}" if len(self.experiment.evaluated) > 1 else self.title

    def _keys(self, on: str) -> dict[str, str]:
        settings = self.experiment.report.fingerprint("trials", "systems", "baseline", "rank_by")
        shared = self.options.settings().cost, settings, self.systems.labels_key(on)
        keys = {
            name: fingerprint(self.systems.scores_key(name, on), shared) for name in self.experiment.systems
        }
        development = self.experiment.report.threshold_trials
        if development is None or development == on:
            return keys
        return {name: fingerprint(keys[name], other) for name, other in self._keys(development).items()}

    def _settings(self, name: str, on: str) -> MetricSettings:
        """What to measure of a system, with the thresholds that it got on the development trials."""
        settings = metric_settings(self.options, self.experiment.report.given().get("pairs"))
        development = self.experiment.report.threshold_trials
        if development is None or development == on:
            return settings
        analysis, _ = self._measured(name, development, self._keys(development)[name])
        rules = [
            replace(rule, chosen_on=development, chosen=point.threshold) if rule.chooses else rule
            for rule, point in zip(settings.thresholds, analysis.result.operating_points, strict=True)
        ]
        return replace(settings, thresholds=tuple(rules))

    def _new_evaluation(self, on: str) -> Evaluation:
        scores = {name: self.systems.scores(name, on) for name in self.experiment.systems}
        labels = LabelOptions(**self.experiment.report.keywords(LabelOptions))
        with naming(place("trials", on)):
            return evaluation_of(scores, None, labels.read(), self.experiment.report.given().get("pairs"))

    def _measured(self, name: str, on: str, key: str) -> Measured:
        def measure() -> Measured:
            settings = self._settings(name, on)
            evaluation = self._evaluation(on)
            options = self.options
            bootstrap, remarks = evaluation.resampling(options.bootstrap(by_default=True), is_optional=True)
            with naming(place("systems", name)), self.outputs.doing(f"measured {name} on {on}"):
                analysis = evaluation.analyse(name, settings, options.by, bootstrap, True)
            return analysis, remarks

        # A saved analysis can be read only once the classes in it are imported.
        import dskv.metrics.details
        import dskv.reports.operating_points  # noqa: F401

        return WorkDir.current().remembered(f"measured-{key}", measure)

    def _comparison(self, measured: dict[str, Measured]) -> SystemComparison:
        report = self.experiment.report
        results = {name: analysis.result for name, (analysis, _) in measured.items()}
        baseline = report.baseline or next(iter(report.systems or results))
        return SystemComparison(results, baseline, tuple(measured[baseline][1]))

    def _keep_scores(self, on: str) -> None:
        ending = self.experiment.save_scores
        for name, system in self.experiment.systems.items():
            key = self.systems.scores_key(name, on)
            stem = file_name(name, on)
            scores = functools.partial(self.systems.scores, name, on)
            if ending:
                self.outputs.keep(f"scores/{stem}.{ending}", key, functools.partial(_write_scores, scores))
            if isinstance(system, kinds.Switched):
                self.outputs.keep(f"choices/{stem}.tsv", key, functools.partial(_write_choices, scores))

    def _keep_formats(self, stem: str, tables: SystemComparison | Ranking, on: str) -> None:
        texts = {ending: getattr(tables, method)() for ending, method in TABLE_FORMATS.items()}
        for ending, text in (texts | {".json": json.dumps(tables.to_dict(), indent=2) + "\n"}).items():
            self.outputs.keep_text(self._file(stem, on, ending), text)

    def _keep_ranking(self, comparison: SystemComparison, on: str) -> Ranking:
        report = self.experiment.report
        results = {name: comparison.results[name] for name in report.systems or comparison.results}
        with naming("[report]"):
            ranking = ranking_of(results, report.rank_by, comparison.remarks)
        self._keep_formats("ranking", ranking, on)
        return ranking

    def _keep_page_of_tables(self, tables: list[Table]) -> None:
        if self.experiment.tables:
            self.outputs.keep_text("tables/tables.html", page_of_tables(self.title, tables))

    def _keep_report(self, measured: dict[str, Measured], keys: dict[str, str], on: str) -> Path:
        shown = {name: measured[name] for name in self.experiment.report.systems or measured}
        comparison = self._comparison(shown)
        title = self._title(on)

        def write(path: Path) -> None:
            from dskv.reports.page import Report

            analyses = {name: analysis for name, (analysis, _) in shown.items()}
            facts = {name: self._evaluation(on).facts(name) for name in shown}
            Report(title, comparison, analyses, facts).save(path, overwrite=True)

        key = fingerprint(
            title, comparison.baseline, self.input_names, [(name, keys[name]) for name in shown]
        )
        return self.outputs.keep(self._file("report", on, ".html"), key, write)

    def _keep_tables(self, comparisons: dict[str, SystemComparison]) -> list[Table]:
        tables = []
        for number, layout in enumerate(self.experiment.tables):
            results = {}
            for on in layout.trials or comparisons:
                results[on] = {name: comparisons[on].results[name] for name in layout.rows}
                if not layout.intervals:
                    results[on] = {name: without_intervals(each) for name, each in results[on].items()}
            with naming(place("tables", number)):
                tables.append(
                    laid_out(layout.title, results, layout.conditions, layout.figures, layout.row_groups)
                )
            for ending, method in TABLE_FORMATS.items():
                self.outputs.keep_text(f"tables/table-{number + 1}{ending}", getattr(tables[-1], method)())
        return tables or [
            replace(system_table(each), title=self._title(on)) for on, each in comparisons.items()
        ]


def _shards_in(folder: Path, experiment: schema.Experiment) -> list[Path]:
    """The files in the output folder that a folder, pattern or scp of embeddings takes in."""
    from dskv.io.embeddings.files import source_files

    sets = [data for data in experiment.data.values() if data.path and folder.exists()]
    paths = {data.path_of(stream) for data in sets for stream in experiment.stream_names}
    files = (os.path.abspath(file) for path in paths for file in source_files(path))  # noqa: PTH100
    inside = os.path.abspath(folder) + os.sep  # noqa: PTH100
    return [Path(file) for file in files if file.startswith(inside)]


def _write_scores(scores: Callable[[], Scores], path: Path) -> None:
    scores().save(path, overwrite=True)


def _write_choices(scores: Callable[[], Scores], path: Path) -> None:
    write_table(cast(SwitchedScores, scores()).choices, path, overwrite=True)
