"""Tables in the layout that the experiment file asks for."""

from dataclasses import replace

from dskv.errors import InputError
from dskv.experiment import schema
from dskv.metrics.result import SHOWN, Condition, Result
from dskv.metrics.table import Cell, Number, Table

ALL = "all"


def laid_out(layout: schema.Table, results: dict[str, dict[str, Result]]) -> Table:
    """`results` are by set of trials and by system. The best of each column is bold."""
    sets, rows = layout.trials or list(results), [[name] for name in layout.systems]
    columns, cells = ["System"], []
    notes: dict[str, None] = {}
    for on in sets:
        parts = [{ALL: results[on][name].whole, **results[on][name].parts()} for name in layout.systems]
        for condition in layout.conditions:
            if condition not in parts[0]:
                known = "; ".join(parts[0])
                raise InputError(f"conditions: {on} has no {condition!r}, only {known}; see `by` in [report]")
            where = [on] * (len(sets) > 1) + [condition] * (layout.conditions != [ALL])
            for figure in layout.figures:
                columns.append(", ".join([*where, SHOWN[figure][0]]))
                cells.append(_column([part[condition] for part in parts], figure))
            if lacks := parts[0][condition].lacks:
                notes[f"{', '.join(where)} has no {lacks} trials, so no error rates."] = None
        first = results[on][layout.systems[0]]
        if {"min_dcf", "act_dcf"} & set(layout.figures):
            notes[f"{first.cost}."] = None
        if first.intervals:
            notes[f"{first.intervals.method}."] = None
    lines: list[list[Cell]] = [[*row, *numbers] for row, *numbers in zip(rows, *cells, strict=True)]
    return Table(layout.title, columns, lines, list(notes))


def _column(parts: list[Condition], figure: str) -> list[Number]:
    numbers = [part.result.number(figure) if part.result else Number(None) for part in parts]
    values = [number.value for number in numbers if number.value is not None]
    return [replace(number, is_bold=len(values) > 1 and number.value == min(values)) for number in numbers]
