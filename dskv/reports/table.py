"""A small table of results, as plain text, HTML, Markdown, LaTeX or CSV. Text in it always stays text."""

import csv
import html
import io
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from dskv.metrics.intervals import Bounds

if TYPE_CHECKING:
    import pandas

# With more columns than this, LaTeX sets each interval under its value and wraps long names.
WIDE_COLUMNS = 6
LONG_TEXT = 20
# With intervals in more columns than this, text and HTML also set each one under its value.
MANY_INTERVALS = 5
# With more columns than this, LaTeX takes a smaller type to fit a page.
MANY_COLUMNS = 9
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~#!@]|(?<=www)\.|:(?=//)")
_LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Number:
    """A value in a format `style`, with its interval. None is a value that does not apply.

    A rough value, which too few trials stand behind, is shown with a tilde. One that has a proviso, and so
    must not be compared with its neighbours, is shown in parentheses.
    """

    value: float | None
    style: str = ","
    bounds: Bounds | None = None
    is_bold: bool = False
    is_rough: bool = False
    has_proviso: bool = False

    @property
    def text(self) -> str:
        """The value as text, with its marks."""
        if self.value is None:
            return "n/a"
        digits = f"~{self.value:{self.style}}" if self.is_rough else format(self.value, self.style)
        return f"({digits})" if self.has_proviso else digits

    @property
    def interval(self) -> str:
        """The interval as text, or nothing."""
        return interval_text(self.bounds, self.style)


def interval_text(bounds: Bounds | None, style: str) -> str:
    """Return an interval in square brackets and in a format `style`, or nothing if there is none."""
    return f"[{bounds[0]:{style}}, {bounds[1]:{style}}]" if bounds else ""


Cell = str | Number


@dataclass(frozen=True, repr=False)
class Table:
    """A table of results. `notes` go under it, and `warnings` before them, where they stand out.

    `headings` may give each column's name in parts, the most general first. LaTeX and HTML then set a part
    that neighbours share once, over all of them. `row_groups` has the rows that start a new group.
    """

    title: str
    columns: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    headings: list[tuple[str, ...]] = field(default_factory=list)
    row_groups: list[int] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [[*map(printable, self.columns)]]
        if self._has_many_intervals():
            values = self._texts(printable, lambda n: n.text)
            intervals = self._texts(lambda _: "", lambda n: n.interval)
            lines += [line for pair in zip(values, intervals, strict=True) for line in pair if any(line)]
        else:
            lines += self._texts(printable, lambda n: f"{n.text} {n.interval}")
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        marks = self._by_kind("<", ">")
        lines = [[f"{c:{m}{w}}" for c, m, w in zip(line, marks, widths, strict=True)] for line in lines]
        rows = ("  ".join(line).rstrip() for line in lines)
        return "\n".join([self.title, *rows, *map(printable, self._footnotes())])

    def _repr_html_(self) -> str:
        def text(value: str) -> str:
            # Jupyter would typeset what lies between two dollar signs in one element.
            return html.escape(printable(value)).replace("$", "<span>$</span>")

        before_interval = "<br>" if self._has_many_intervals() else " "

        def number(cell: Number) -> str:
            digits = f"<b>{cell.text}</b>" if cell.is_bold else cell.text
            return digits + (f"{before_interval}<small>{cell.interval}</small>" if cell.bounds else "")

        def line(tag: str, cells: list[str], has_rule: bool = False) -> str:
            sides = zip(self._by_kind("left", "right"), cells, strict=True)
            row = "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in sides)
            return f'<tr style="border-top:1px solid #999">{row}</tr>' if has_rule else f"<tr>{row}</tr>"

        def group(name: str, width: int) -> str:
            style = ' style="text-align:center;border-bottom:1px solid #999"' if name else ""
            return f'<th colspan="{width}"{style}>{text(name)}</th>'

        head = "".join(f"<tr>{''.join(group(*each) for each in level)}</tr>" for level in self._groups())
        head += line("th", [*map(text, self._own_headings())])
        rows = enumerate(self._texts(text, number))
        body = "\n".join(line("td", cells, place in self.row_groups) for place, cells in rows)
        notes = "".join(f'<p class="warning"><b>Warning:</b> {text(each)}</p>' for each in self.warnings)
        notes += "".join(f'<p class="note">{text(note)}</p>' for note in self.notes)
        caption = f"<caption>{text(self.title)}</caption>"
        return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>{notes}"

    def to_markdown(self) -> str:
        """Return the table as Markdown."""

        def text(value: str) -> str:
            return _MARKDOWN.sub(r"\\\g<0>", printable(value))

        def number(cell: Number) -> str:
            digits = text(cell.text)
            return f"{f'**{digits}**' if cell.is_bold else digits} {cell.interval}"

        lines = [[*map(text, self.columns)], self._by_kind("---", "--:"), *self._texts(text, number)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join([f"**{text(self.title)}**", table, *map(text, self._footnotes())]) + "\n"

    def to_latex(self) -> str:
        """Return a LaTeX `table` that needs only the booktabs package."""

        def text(value: str) -> str:
            return "".join(_LATEX.get(mark, mark) for mark in printable(value))

        is_crowded = len(self.columns) > MANY_COLUMNS
        size, interval_size = (r"\scriptsize", r"\tiny") if is_crowded else (r"\small", r"\scriptsize")

        def heading(name: str) -> str:
            # The widest headings, such as Mean minDCF and minDCF(0.01), take two lines.
            parts = re.split(r"(?<=^Mean) |(?<=DCF)(?=\()", name)
            if not is_crowded or len(parts) == 1:
                return text(name)
            return r"\shortstack[r]{" + r"\\".join(map(text, parts)) + "}"

        def number(cell: Number) -> str:
            digits, interval = (part.replace("-", "$-$") for part in (cell.text, cell.interval))
            digits = digits.replace("~", r"$\sim$")
            digits = rf"\textbf{{{digits}}}" if cell.is_bold else digits
            if interval and len(self.columns) > WIDE_COLUMNS:
                stacked = rf"{digits}\\{{{interval_size} {interval}}}"
                return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{stacked}\end{{tabular}}"
            return digits + (rf" {{\scriptsize {interval}}}" if interval else "")

        alignments = self._by_kind("l", "r")
        indent = ""
        names = [row[0] for row in self.rows if isinstance(row[0], str)]
        if len(self.columns) > WIDE_COLUMNS and max(map(len, names), default=0) > LONG_TEXT:
            alignments[0] = r"p{0.2\textwidth}"
            indent = r"\raggedright "
        head, *body = (
            indent + " & ".join(line) + r" \\"
            for line in [map(heading, self._own_headings()), *self._texts(text, number)]
        )
        for place in self.row_groups:
            body[place] = "\\midrule\n" + body[place]
        groups = [_latex_groups(level, text) for level in self._groups()]
        gap = 2.5 if is_crowded else 4
        caption = text(" ".join([f"{self.title}.", *self._footnotes()]))
        lines = [
            r"\begin{table*}",
            rf"\centering{size}\setlength{{\tabcolsep}}{{{gap}pt}}",
            rf"\caption{{{caption}}}",
        ]
        lines += [rf"\begin{{tabular}}{{{''.join(alignments)}}}", r"\toprule", *groups, head, r"\midrule"]
        return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""])

    def to_csv(self) -> str:
        """Return CSV text of unrounded values, with each interval in two columns of its own."""
        bounded = [
            any(isinstance(cell, Number) and cell.bounds for cell in column)
            for column in zip(*self.rows, strict=True)
        ] or [False] * len(self.columns)
        stream = io.StringIO()
        writer = csv.writer(stream, lineterminator="\n")
        ends = [("", "_low", "_high") if wide else ("",) for wide in bounded]
        writer.writerow(name + end for name, each in zip(self.columns, ends, strict=True) for end in each)
        for row in self.rows:
            writer.writerow(
                v for cell, wide in zip(row, bounded, strict=True) for v in _csv_cells(cell, wide)
            )
        return stream.getvalue()

    def _own_headings(self) -> list[str]:
        return [parts[-1] for parts in self.headings] or self.columns

    def _groups(self) -> list[list[tuple[str, int]]]:
        """The lines above the columns' own headings. Each has the name and the width of its groups."""
        depth = max(map(len, self.headings), default=0)
        padded = [("",) * (depth - len(parts)) + parts for parts in self.headings]
        levels = []
        for level in range(1, depth):
            runs = itertools.groupby(parts[:level] for parts in padded)
            levels.append([(shared[-1], len(list(run))) for shared, run in runs])
        return levels

    def _has_many_intervals(self) -> bool:
        counts = (sum(isinstance(cell, Number) and bool(cell.bounds) for cell in row) for row in self.rows)
        return max(counts, default=0) > MANY_INTERVALS

    def _footnotes(self) -> list[str]:
        return [*(f"Warning: {warning}" for warning in self.warnings), *self.notes]

    def _texts(self, text: Callable[[str], str], number: Callable[[Number], str]) -> list[list[str]]:
        return [[text(c) if isinstance(c, str) else number(c).rstrip() for c in row] for row in self.rows]

    def _by_kind(self, for_text: str, for_numbers: str) -> list[str]:
        cells = self.rows[0] if self.rows else self.columns
        return [for_text if isinstance(cell, str) else for_numbers for cell in cells]


def _latex_groups(groups: list[tuple[str, int]], escaped: Callable[[str], str]) -> str:
    """A line of headings that span columns, with a rule under each."""
    cells, rules, start = [], [], 1
    for name, width in groups:
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(name)}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return " & ".join(cells) + " \\\\\n" + " ".join(rules)


def printable(text: str) -> str:
    """Return text with control characters as escapes, so that it cannot break a line or drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], text)


def _csv_cells(cell: Cell, with_bounds: bool) -> list[float | str | None]:
    if isinstance(cell, str):
        # An apostrophe keeps a spreadsheet from running the text as a formula.
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
        return [f"'{printable(cell)}" if is_formula else printable(cell)]
    return [cell.value, *(cell.bounds or (None, None))] if with_bounds else [cell.value]


def flat_frame(table: Table) -> pl.DataFrame:
    """Return a table's unrounded values as a frame, with two more columns for any that has intervals."""
    columns: dict[str, list[float | str | None]] = {}
    for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        columns[name] = [cell.value if isinstance(cell, Number) else cell or None for cell in cells]
        intervals = [cell.bounds if isinstance(cell, Number) else None for cell in cells]
        if any(intervals):
            columns[f"{name}_low"] = [bounds[0] if bounds else None for bounds in intervals]
            columns[f"{name}_high"] = [bounds[1] if bounds else None for bounds in intervals]
    # These may be empty in every row.
    texts: dict[str, type[pl.DataType]] = {name: pl.String for name in columns if name in ("rough", "notes")}
    return pl.DataFrame(columns, schema_overrides=texts, strict=False)


def pandas_frame(frame: pl.DataFrame) -> "pandas.DataFrame":
    """Return a frame as pandas'. polars' own conversion needs pyarrow, which dskv does not."""
    import pandas

    return pandas.DataFrame({column.name: column.to_numpy() for column in frame})
