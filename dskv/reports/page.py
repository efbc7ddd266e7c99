"""The report: one HTML page that needs no script, no network and no other file."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files

import jinja2
import polars as pl
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dskv.caching import cached_property
from dskv.errors import InputError, option, require_choice
from dskv.io.locations import PathLike
from dskv.io.output.atomic import atomic_output
from dskv.io.stores.store import command_line
from dskv.metrics.details import WORST
from dskv.reports import plots
from dskv.reports.analysis import Analysis
from dskv.reports.comparison import SystemComparison, comparison_tables, require_suffix
from dskv.reports.opening import opening
from dskv.reports.operating_points import OperatingPoint, threshold_tables
from dskv.reports.ranking import Ranking, ranking_of
from dskv.reports.result import Result, definitions, summary_lines, why_rough
from dskv.reports.table import Cell, Number, Table, printable
from dskv.version import __version__

PAGE_FORMATS = (".html", ".htm")
PLOT_FORMATS = (".pdf", ".png", ".svg")
PLOTS = ("det", "bayes-error", "distributions", "fairness")
# Sizes of plots, in inches.
SQUARE = (5.2, 4.6)
WIDE = (5.2, 3.0)
PLOTTED_CONDITIONS = 8
PLOTTED_THRESHOLDS = 3
# With more systems than this, each one's section is folded, as is a table with more rows than this.
OPEN_SYSTEMS, OPEN_ROWS = 4, 30
Draw = Callable[[Axes], Axes]


@dataclass(frozen=True, repr=False)
class Report:
    """The tables and plots of one or several systems, as `dskv.report` returns them.

    It prints as its tables, and renders in Jupyter as the whole page.

    Attributes
    ----------
    title
        The page's heading.
    comparison
        The systems' results and their differences, as `dskv.compare` returns them.
    """

    title: str
    comparison: SystemComparison
    _analyses: dict[str, Analysis]
    # How each system's scores were made.
    _facts: dict[str, dict[str, str]]

    @property
    def results(self) -> dict[str, Result]:
        """Each system's `Result`, by its name."""
        return self.comparison.results

    @property
    def summary(self) -> str:
        """The page's opening: which system is best, what the threshold does, and for whom it does worst."""
        return "\n".join(f"{heading}: {text}" for heading, text in self._opening().items())

    def __repr__(self) -> str:
        return repr(self.comparison)

    def _repr_html_(self) -> str:
        # Without the base, a link within the page would load the notebook's own address.
        page = html.escape(self.to_html().replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe sandbox="allow-downloads" srcdoc="{page}" width="100%" height="800"></iframe>'

    def plot_det(self, ax: Axes | None = None) -> Axes:
        """Draw every system's DET curve. Of more than seven, only the best have a colour and a name.

        Parameters
        ----------
        ax
            The matplotlib axis to draw on, which is also returned. By default it is that of a new figure.
        """
        leading = self._leading()
        ax = plots.plot_det(leading, ax)
        plots.draw_behind([result for name, result in self.results.items() if name not in leading], ax)
        return ax

    def plot_bayes_error(self, ax: Axes | None = None) -> Axes:
        """Draw the normalised Bayes error against the prior, of every system or of the best seven.

        Parameters
        ----------
        ax
            The matplotlib axis to draw on, which is also returned. By default it is that of a new figure.
        """
        return plots.plot_bayes_error(self._leading(), ax)

    def plot_distributions(self, system: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw the densities of one system's target and non-target scores, with its thresholds.

        Parameters
        ----------
        system
            The system's name. By default it is the first.
        ax
            The matplotlib axis to draw on, which is also returned. By default it is that of a new figure.
        """
        name = self._chosen(system)
        ax = plots.plot_distributions(self._analyses[name], ax)
        ax.set_title(plots.label(self._short_names[name]), parse_math=False, usetex=False, fontsize="medium")
        return ax

    def plot_fairness(self, system: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw one system's error rates in each condition, as ratios to those of all the trials.

        They are at the first threshold, or without any at that of the EER. The report must have `by`.

        Parameters
        ----------
        system
            The system's name. By default it is the first.
        ax
            The matplotlib axis to draw on, which is also returned. By default it is that of a new figure.
        """
        name = self._chosen(system)
        ax = plots.plot_fairness(self._first_point(name), ax)
        if len(self.results) > 1:
            ax.set_ylabel(
                plots.label(self._short_names[name]), parse_math=False, usetex=False, fontsize="small"
            )
        return ax

    def save_plot(self, kind: str, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one of the plots to a file.

        Parameters
        ----------
        kind
            One of "det", "bayes-error", "distributions" and "fairness".
        path
            A `.pdf`, `.png` or `.svg` file.
        overwrite
            Replace an existing file.
        """
        ending = require_suffix(path, PLOT_FORMATS)
        if require_choice(kind, PLOTS, "plot") == "distributions":
            figure = _figure([self._distributions(name) for name in self._analyses], WIDE)
        elif kind == "fairness":
            size = plots.fairness_size(self._first_point(self._chosen(None)))
            figure = _figure([partial(self.plot_fairness, name) for name in self._analyses], size)
        else:
            figure = _figure([self.plot_det if kind == "det" else self.plot_bayes_error], SQUARE)
        content = io.BytesIO()
        # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
        with rc_context({"pdf.fonttype": 42}):
            figure.savefig(content, format=ending[1:], dpi=200)
        # Left to write the file itself, matplotlib hides a full disk behind another error.
        with atomic_output(path, overwrite) as staging:
            staging.write_bytes(content.getbuffer())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the page to a file.

        Parameters
        ----------
        path
            An `.html` file.
        overwrite
            Replace an existing file.
        """
        require_suffix(path, PAGE_FORMATS)
        page = self.to_html()
        with atomic_output(path, overwrite) as staging:
            staging.write_text(page, encoding="utf-8", errors="backslashreplace")

    def to_html(self) -> str:
        """Return the page, which holds its own images."""
        comparison = self.comparison
        exports = {"md": comparison.to_markdown(), "tex": comparison.to_latex(), "csv": comparison.to_csv()}
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters |= {"table": lambda table: Markup(table._repr_html_()), "printable": printable}
        template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
        tables = comparison_tables(self._shown)
        if len(self.results) > 2:
            tables.insert(1, replace(self._ranking.table(), warnings=[]))
        best = self._ranked_names[0]
        examples = [] if self.results[best].operating_points else self._analyses[best].operating_points
        return template.render(
            title=self.title,
            opening=self._opening(),
            tables=[(table, place > 0 and len(table.rows) > OPEN_ROWS) for place, table in enumerate(tables)],
            leader=self._short_names[best] if len(self.results) > 1 else None,
            fairness=self._fairness_images(best),
            example_tables=threshold_tables({best: examples}),
            full_name=best if self._short_names[best] != best else None,
            n_leading=len(self._leading()),
            is_folded=len(self.results) > OPEN_SYSTEMS,
            exports={ending: _data_url("text/plain", text) for ending, text in exports.items()},
            det=_image(self.plot_det, SQUARE),
            bayes_error=_image(self.plot_bayes_error, SQUARE),
            systems=[self._system(name) for name in self._analyses],
            definitions=definitions(comparison.results[comparison.baseline]),
            version=__version__,
            command=command_line.get(),
        )

    @cached_property
    def _ranking(self) -> Ranking:
        return ranking_of(self._shown.results)

    @cached_property
    def _ranked_names(self) -> list[str]:
        """The systems' full names, from the best to those that cannot be ranked."""
        full_names = {short: name for name, short in self._short_names.items()}
        return [full_names[short] for short in dict.fromkeys([*self._ranking.places, *full_names])]

    @cached_property
    def _shown(self) -> SystemComparison:
        """The comparison with the names that the page shows."""
        short = self._short_names
        results = {short[name]: result for name, result in self.results.items()}
        return replace(self.comparison, results=results, baseline=short[self.comparison.baseline])

    @cached_property
    def _short_names(self) -> dict[str, str]:
        return dict(zip(self.results, plots.without_shared_ends(self.results), strict=True))

    def _opening(self) -> dict[str, str]:
        best = self._ranked_names[0]
        return opening(self._ranking, self._short_names[best], self._analyses[best].operating_points)

    def _leading(self) -> dict[str, Result]:
        """As many of the systems as a plot has colours: all in their own order, or else the best first."""
        if len(self.results) <= len(plots.COLOURS):
            return self.results
        return {name: self.results[name] for name in self._ranked_names[: len(plots.COLOURS)]}

    def _chosen(self, system: str | None) -> str:
        return (
            next(iter(self._analyses)) if system is None else require_choice(system, self._analyses, "system")
        )

    def _first_point(self, name: str) -> OperatingPoint:
        point = self._analyses[name].operating_points[0]
        if not point.conditions:
            raise InputError(f"a fairness plot compares conditions, so the report needs {option('by')}")
        return point

    def _fairness_images(self, name: str) -> list[str]:
        points = [point for point in self._analyses[name].operating_points if point.conditions]
        return [
            _image(partial(plots.plot_fairness, point), plots.fairness_size(point))
            for point in points[:PLOTTED_THRESHOLDS]
        ]

    def _distributions(self, name: str) -> Draw:
        return lambda ax: self.plot_distributions(name, ax)

    def _system(self, name: str) -> dict[str, object]:
        result, details = self._analyses[name].result, self._analyses[name].details
        assert details is not None
        parts = {label: part.result for label, part in result.conditions.items() if part.result}
        measurable = [label for label, each in parts.items() if not why_rough(each, "eer")]
        largest = sorted(measurable, key=lambda label: -parts[label].n_target)[:PLOTTED_CONDITIONS]
        plotted = {label: each for label, each in parts.items() if label in largest}
        lines: list[list[Cell]] = [list(line) for line in summary_lines(result)]
        facts: list[list[Cell]] = [list(fact) for fact in self._facts[name].items()]
        return {
            "name": name,
            "short_name": self._short_names[name],
            "metrics": Table("All metrics", ["Metric", "Value", "Remark"], lines),
            "facts": Table("How the scores were made", ["Item", "Value"], facts),
            "distributions": _image(self._distributions(name), SQUARE if plotted else WIDE),
            "sampled": len(details.sample) if len(details.sample) < result.n_nontarget else None,
            "conditions": _image(lambda ax: plots.plot_det(plotted, ax), SQUARE) if plotted else None,
            "left_out": len(parts) - len(plotted),
            "worst_trials": [
                _trial_table("Lowest target scores", details.worst_targets),
                _trial_table("Highest non-target scores", details.worst_nontargets),
            ],
            "worst_speakers": _speaker_table(details.speakers),
        }


def _trial_table(title: str, trials: pl.DataFrame) -> Table:
    rows: list[list[Cell]] = [[model, test, Number(score, ".5g")] for model, test, score in trials.rows()]
    return Table(title, ["Model", "Test", "Score"], rows)


def _speaker_table(speakers: pl.DataFrame) -> Table:
    noun = speakers.columns[0]
    rows: list[list[Cell]] = [
        [name, *map(Number, counts), Number(100 * share, ".1f")]
        for name, *counts, share in speakers.head(WORST).rows()
    ]
    columns = [noun.capitalize(), "Targets", "Misses", "Non-targets", "False alarms", "Share of errors (%)"]
    note = (
        f"At the EER threshold, among {len(speakers):,} {noun}s. The share of errors is the mean of two "
        "shares: that of the misses, and that of the false alarms."
    )
    return Table(f"Worst {noun}s", columns, rows, [note])


def _figure(panels: list[Draw], size: tuple[float, float]) -> Figure:
    figure = Figure((size[0], size[1] * len(panels)), layout="constrained")
    for draw, ax in zip(panels, figure.subplots(len(panels), squeeze=False).flat, strict=True):
        draw(ax)
    return figure


def _image(draw: Draw, size: tuple[float, float]) -> str:
    stream = io.StringIO()
    # The browser draws the text, with fonts for scripts that matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "dskv"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        _figure([draw], size).savefig(stream, format="svg", metadata={"Date": None})
    return _data_url("image/svg+xml", stream.getvalue())


def _data_url(media_type: str, text: str) -> str:
    encoded = base64.b64encode(text.encode(errors="backslashreplace")).decode()
    return f"data:{media_type};charset=utf-8;base64,{encoded}"
