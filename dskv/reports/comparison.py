"""Several systems on the same trials, and how each differs from a baseline."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from dskv.errors import InputError, option
from dskv.io.locations import PathLike
from dskv.io.output.atomic import atomic_output
from dskv.metrics.costs import Cost
from dskv.metrics.definitions import PRIMARY_COST, RESAMPLED, prior_infos
from dskv.metrics.intervals import SMALLEST_P_VALUE, Difference
from dskv.reports.operating_points import flat_cells
from dskv.reports.result import (
    ALL,
    Result,
    as_number,
    can_rank,
    classes_text,
    condition_table,
    for_json,
    heading,
    interval_method,
    metric_cell,
    metric_infos,
    metrics_with_values,
    operating_point_tables,
    point_cells,
    pools,
    rough_metrics,
    rough_notes,
    track_table,
    unrounded_cells,
)
from dskv.reports.table import Cell, Number, Table, flat_frame, pandas_frame

if TYPE_CHECKING:
    import pandas

# The method that writes each kind of file. Comparisons and single tables both have them.
TABLE_FORMATS = {".md": "to_markdown", ".tex": "to_latex", ".csv": "to_csv"}
# By system, and then by the key of a metric.
Differences = dict[str, dict[str, Difference]]


@dataclass(frozen=True, repr=False)
class SystemComparison:
    """The results of several systems on the same trials, as `dskv.compare` returns them.

    It prints as tables, and renders in Jupyter.

    Attributes
    ----------
    results
        Each system's `Result`, by its name.
    baseline
        The name of the system that the others are tested against.
    remarks
        Sentences that go under the first table, such as why there are no intervals.
    """

    results: dict[str, Result]
    baseline: str
    remarks: tuple[str, ...] = ()

    @property
    def differences(self) -> Differences:
        """Each other system minus the baseline, by the system's name and then by the metric's key.

        A difference has a `value`, paired `bounds`, a `p_value` and `is_significant`. That of a metric which
        needs likelihood ratios has no bounds unless both systems' scores are known to be such ratios.
        """
        baseline = self.results[self.baseline]
        return {name: _paired(result, baseline) for name, result in self._others().items()}

    @property
    def equalised_differences(self) -> Differences:
        """The same as `differences`, for the equalised conditions. It is empty without `by`."""
        baseline = self.results[self.baseline].equalised
        if baseline is None:
            return {}
        return {name: _paired(result.equalised, baseline) for name, result in self._others().items()}

    def to_markdown(self) -> str:
        """Return the tables as Markdown."""
        return "\n".join(table.to_markdown() for table in comparison_tables(self))

    def to_latex(self) -> str:
        """Return the tables as LaTeX, which needs the booktabs package."""
        return "\n".join(table.to_latex() for table in comparison_tables(self))

    def to_csv(self) -> str:
        """Return the table of `to_polars` as CSV text."""
        return _flat_table(self).to_csv()

    def to_polars(self) -> pl.DataFrame:
        """Return a row for each system on all trials and in each condition. Rates are unrounded fractions."""
        return flat_frame(_flat_table(self))

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `to_polars` as a pandas frame."""
        return pandas_frame(self.to_polars())

    def to_dict(self) -> dict[str, Any]:
        """Return `systems`, `baseline`, `differences` and `equalised_differences` as values for JSON."""

        def plain(differences: Differences) -> dict[str, dict[str, object]]:
            return {name: {key: vars(own[key]) for key in own} for name, own in differences.items()}

        return for_json(
            {
                "systems": {name: result.to_dict() for name, result in self.results.items()},
                "baseline": self.baseline,
                "differences": plain(self.differences),
                "equalised_differences": plain(self.equalised_differences),
            }
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the tables to a file.

        Parameters
        ----------
        path
            A `.md`, `.tex` or `.csv` file.
        overwrite
            Replace an existing file.
        """
        save_tables(self, path, overwrite)

    def __repr__(self) -> str:
        return comparison_text(self)

    def _repr_html_(self) -> str:
        return "\n".join(table._repr_html_() for table in comparison_tables(self))

    def _others(self) -> dict[str, Result]:
        return {name: result for name, result in self.results.items() if name != self.baseline}


def _compared_metrics(result: Result) -> list[str]:
    return [*RESAMPLED, *prior_infos(result.cost), PRIMARY_COST, *result.added]


def _paired(system: Result | None, baseline: Result | None) -> dict[str, Difference]:
    if system is None or baseline is None:
        return {}
    differences = {}
    for key in _compared_metrics(baseline):
        own, other = system.metrics.get(key), baseline.metrics.get(key)
        if own is None or other is None:
            continue
        gap = own - other if own != other else 0.0  # Both may be infinite.
        if can_rank(system, key) and can_rank(baseline, key):
            differences[key] = Difference.paired(gap, key, system.intervals, baseline.intervals)
        else:
            differences[key] = Difference(gap)
    return differences


def require_suffix(path: PathLike, allowed: Collection[str]) -> str:
    """Return the ending of a file's name, or refuse one that is not allowed."""
    if (ending := Path(path).suffix.lower()) not in allowed:
        raise InputError(f"{path}: the name must end in one of {', '.join(allowed)}")
    return ending


def save_tables(tables: object, path: PathLike, overwrite: bool) -> None:
    """Write anything that has the methods of `TABLE_FORMATS`, in the format that the file's name asks for."""
    text = getattr(tables, TABLE_FORMATS[require_suffix(path, TABLE_FORMATS)])()
    with atomic_output(path, overwrite) as staging:
        staging.write_text(text, encoding="utf-8")


def comparison_text(comparison: SystemComparison, first_column: str = "System") -> str:
    """Return the tables of a comparison as plain text. `first_column` heads the systems' names."""
    tables = comparison_tables(comparison, first_column)
    if len(comparison.results) == 1:
        # The warnings were logged. With several systems they are repeated, to say whose they are.
        tables = [replace(table, warnings=[]) for table in tables]
    return "\n\n".join(map(repr, tables))


def comparison_tables(comparison: SystemComparison, first_column: str = "System") -> list[Table]:
    """Return the tables of systems, differences, tracks, conditions and thresholds, where there are any."""
    baseline = comparison.results[comparison.baseline]
    tables = [system_table(comparison, first_column)]
    if baseline.intervals:
        tables.append(_difference_table(comparison, "Differences", comparison.differences, first_column))
    if baseline.tracks:
        tables.append(track_table(comparison.results))
    if baseline.conditions:
        tables.append(condition_table(comparison.results))
    if baseline.intervals:
        differences = comparison.equalised_differences
        tables.append(_difference_table(comparison, "Equalised differences", differences, first_column))
    tables += operating_point_tables(comparison.results)
    return [table for table in tables if table.rows]


def system_table(comparison: SystemComparison, first_column: str = "System") -> Table:
    """Return a table with a line for each system and a column for each metric."""
    results = comparison.results
    baseline = comparison.results[comparison.baseline]
    keys = metrics_with_values(list(results.values()))
    cells = [ranked_cells(list(results.values()), key) for key in keys]
    rows: list[list[Cell]] = [list(row) for row in zip(results, *cells, strict=True)]
    notes = [f"{trials_note(baseline)}."]
    if baseline.intervals and baseline.intervals.eer:
        notes.append(f"{interval_method(baseline.intervals)}.")
    elif baseline.intervals:
        notes.append("There are no intervals, because too few speakers have target trials.")
    if baseline.primary_note and not baseline.tracks:
        notes.append(baseline.primary_note)
    notes += [*comparison.remarks, *ratio_notes(results), *rough_notes(rows)]
    columns = [first_column, *(heading(baseline, key) for key in keys)]
    return Table("Systems", columns, rows, notes, result_warnings(results))


def _difference_table(
    comparison: SystemComparison, title: str, differences: Differences, first_column: str
) -> Table:
    baseline = comparison.results[comparison.baseline]
    rows: list[list[Cell]] = []
    for system, own in differences.items():
        for key, difference in own.items():
            if not (can_rank(baseline, key) and can_rank(comparison.results[system], key)):
                continue
            info = metric_infos(baseline)[key]
            number = as_number(info, difference.value, difference.bounds)
            number = replace(number, style=f"+{number.style}", is_bold=difference.is_significant)
            p_value = Number(difference.p_value, ".3f")
            rows.append([system, heading(baseline, key), number, p_value, _verdict(difference, info.sign)])
    note = (
        f"A difference is the system's figure minus that of the baseline, {comparison.baseline}. The p-value "
        f"is from a two-sided paired bootstrap, and is never below {SMALLEST_P_VALUE:g}."
    )
    return Table(title, [first_column, "Metric", "Difference", "p", "Verdict"], rows, [note])


def _verdict(difference: Difference, sign: int) -> str:
    if difference.bounds is None:
        return ""
    if not difference.is_significant:
        return "not settled"
    return "better" if sign * difference.bounds[1] < 0 else "worse"


def _flat_table(comparison: SystemComparison) -> Table:
    """One table for programs, with a row for each system and pool of trials."""
    baseline = comparison.results[comparison.baseline]
    compared = [key for key in _compared_metrics(baseline) if key in baseline.metrics]
    baseline_pools = pools(baseline)
    columns = ["system", "condition", *unrounded_cells(baseline_pools[ALL], baseline)]
    columns += [f"{key}_{part}" for key in compared for part in ("difference", "p_value")]
    points = [point for result in comparison.results.values() for point in result.operating_points]
    point_columns = list(dict.fromkeys(name for point in points for name in flat_cells(point)))
    columns += [*point_columns, "cost", "rough", "notes"]
    rows: list[list[Cell]] = []
    for system, whole in comparison.results.items():
        notes = " ".join([*whole.warnings, *ratio_notes({system: whole})])
        for name, pool in pools(whole).items():
            result = pool.result
            row: list[Cell] = [system, name, *unrounded_cells(pool, baseline).values()]
            is_baseline = system == comparison.baseline
            differences = {} if is_baseline else _paired(result, baseline_pools[name].result)
            for key in compared:
                if difference := differences.get(key):
                    row += [Number(difference.value, bounds=difference.bounds), Number(difference.p_value)]
                else:
                    row += [Number(None), Number(None)]
            cells = point_cells(pool)
            row += [cells.get(column, Number(None)) for column in point_columns]
            rough = " ".join(rough_metrics(result)) if result else ""
            rows.append([*row, cost_note(whole.cost), rough, notes if name == ALL else ""])
    return Table("", columns, rows)


def ranked_cells(results: Sequence[Result | None], key: str) -> list[Number]:
    """Return a table's column of one metric. The best is bold, if several systems can be ranked by it.

    Beside other systems, a metric that needs likelihood ratios is in parentheses if the scores may be none.
    """
    cells = [metric_cell(result, key) for result in results]
    losses = {}
    for place, result in enumerate(results):
        if result is None:
            continue
        info = metric_infos(result)[key]
        value = result.metrics.get(key)
        if value is not None and can_rank(result, key):
            losses[place] = info.sign * value
        elif info.needs_llr and len(results) > 1:
            cells[place] = replace(cells[place], bounds=None, has_proviso=True)
    if len(losses) < 2:
        return cells
    lowest = min(losses.values())
    return [replace(cell, is_bold=losses.get(place) == lowest) for place, cell in enumerate(cells)]


def cost_note(cost: Cost) -> str:
    """Return the cost's parameters, for the foot of a table."""
    if len(cost.p_targets) > 1:
        return f"{cost}; a mean DCF is the mean of its values at these priors"
    return str(cost)


def trials_note(result: Result) -> str:
    """Return the numbers of trials and the cost's parameters, for the foot of a table."""
    others, _, last = classes_text(result).rpartition(", ")
    return f"{others} and {last} trials; {cost_note(result.cost)}"


def ratio_notes(results: Mapping[str, Result]) -> list[str]:
    """Return sentences that say which of the named systems have no actDCF and Cllr, or are not ranked."""
    names_by_reason: dict[str, list[str]] = {}
    for name, result in results.items():
        if result.why_not_llr and not result.is_reversed:
            names_by_reason.setdefault(result.why_not_llr, []).append(name)
    notes = [
        f"The scores of {', '.join(names)} are not likelihood ratios, as {reason}, "
        "so they have no actDCF or Cllr."
        for reason, names in names_by_reason.items()
    ]
    if len(results) > 1 and (turned := [name for name, each in results.items() if each.is_reversed]):
        notes.append(f"The scores of {', '.join(turned)} are the wrong way round, so they are not compared.")
    if undeclared := [name for name, each in results.items() if each.is_llr is None]:
        notes.append(
            f"The actDCF and Cllr of {', '.join(undeclared)} are valid only if the scores are log likelihood "
            f"ratios, and are not compared unless {option('llr', True)} declares that."
        )
    return notes


def result_warnings(results: Mapping[str, Result]) -> list[str]:
    """Return each distinct warning, after the names of its systems unless they all have it."""
    systems: dict[str, list[str]] = {}
    for name, result in results.items():
        for warning in result.warnings:
            systems.setdefault(warning, []).append(name)
    return [
        warning if len(names) == len(results) else f"{', '.join(names)}: {warning}"
        for warning, names in systems.items()
    ]
