"""Choosing segments by a condition on their metadata, and the language of `where` and `pairs`."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from dskv.data.column_names import column_meant
from dskv.data.embeddings import Embeddings
from dskv.data.ids import positions
from dskv.errors import InputError, option

MAX_CONDITION_LENGTH = 100_000
MOST_VALUES_SHOWN = 5
NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
QUOTED_OR_COMPARISON = re.compile(r"""'[^']*'|(\w+)\s*(==|!=|<>|<=|>=|=|<|>)\s*("[^"]*"|'[^']*'|[^\s'()]+)""")


def select(embeddings: Embeddings, condition: str) -> Embeddings:
    """The segments for which an SQL condition holds, such as `split = test and age >= 18`."""
    condition = typed_condition(condition, "where")
    table = pl.DataFrame([embeddings.ids.rename("segment"), *embeddings.metadata])
    spelled = table.with_columns(
        table[column].alias(word) for word, column in other_spellings(condition, table.columns).items()
    )
    try:
        expression = parse_condition(condition, spelled.to_dict(), embeddings.origin, "where")
        holds = spelled.select(expression).to_series()
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0].partition("; valid columns")[0]
        raise InputError(
            f"{embeddings.origin}: cannot apply {option('where', condition)}: {reason}. "
            f"Its columns are {', '.join(table.columns)}; {option('metadata')} adds more"
        ) from None
    if holds.dtype != pl.Boolean or len(holds) != len(table):
        raise InputError(
            f"{option('where', condition)} is not a condition on each segment, such as 'age >= 18'"
        )
    if holds.has_nulls():
        raise InputError(
            f"{embeddings.origin}: {embeddings.ids.filter(holds.is_null())[0]!r} lacks a value that "
            f"{option('where', condition)} needs; add 'and COLUMN is not null' to leave such segments out"
        )
    if not holds.any():
        found = "".join(
            f"; {_values_in(spelled[name])}" for name in dict.fromkeys(expression.meta.root_names())
        )
        raise InputError(f"{embeddings.origin}: {option('where', condition)} selects no segment{found}")
    return embeddings.selected(np.flatnonzero(holds.to_numpy()))


def _values_in(column: pl.Series) -> str:
    """What a column holds, for someone whose condition on it matched nothing."""
    values = column.drop_nulls().unique().sort()
    if len(values) <= MOST_VALUES_SHOWN:
        return f"{column.name} has {', '.join(map(repr, values)) or 'no values'}"
    return f"{column.name} runs from {values[0]!r} to {values[-1]!r}"


def others(embeddings: Embeddings, chosen: Embeddings, chosen_by: str) -> Embeddings:
    """The segments that the option `chosen_by` did not choose."""
    rows = np.flatnonzero(positions(embeddings.ids, chosen.ids) < 0)
    if not len(rows):
        raise InputError(
            f"{embeddings.origin}: {chosen_by} selects every segment, and leaves the other side none"
        )
    return embeddings.selected(rows)


def typed_condition(condition: str, option_name: str) -> str:
    """Return a condition as the user meant it, and refuse one that is too long."""
    if len(condition) > MAX_CONDITION_LENGTH:
        raise InputError(f"{option(option_name)} is over the limit of {MAX_CONDITION_LENGTH:,} characters")
    # In an ASCII locale, Python leaves the other bytes of a command line undecoded.
    return condition.encode(errors="surrogateescape").decode(errors="replace")


def other_spellings(condition: str, columns: Sequence[str]) -> dict[str, str]:
    """Return the column for each word of a condition that names one in another letter case.

    Headers are read in lower case, but users type them as their files have them.
    """
    words = {quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|(\w+)', condition)}
    meant = {word: column_meant(word, columns) for word in words}
    return {word: column for word, column in meant.items() if column != word}


def parse_condition(
    condition: str,
    columns: Mapping[str, pl.Series],
    origin: str,
    option_name: str,
    never_text: Collection[str] = (),
) -> pl.Expr:
    """Parse an SQL condition on some columns, which are given by the words that stand for them.

    Shells eat quotes, so what a text column is compared with counts as text without them, unless it is one
    of the words in `never_text`. A condition that cannot be parsed raises Polars' own error.
    """

    def quote(match: re.Match[str]) -> str:
        name, operator, value = match.groups()
        if name is None:
            return match.group()
        operator = operator.replace("==", "=")  # The parser gives `==` the wrong precedence.
        if name not in columns or columns[name].dtype != pl.String or value in never_text:
            return f"{name} {operator} {value}"
        if operator in ("<", "<=", ">", ">="):
            if NUMBER.fullmatch(value):
                texts = columns[name].drop_nulls()
                example = pl.concat([texts.filter(~texts.str.contains(f"^{NUMBER.pattern}$")), texts]).first()
                raise InputError(
                    f"{origin}: {option(option_name)} compares {texts.name!r} with the number {value}, "
                    f"but that column is text, such as {example!r}: correct it, or write '{value}' to "
                    "compare in alphabetical order"
                )
            if value.strip('"') in columns or condition.startswith("(", match.end()):
                return match.group()
        text = value[1:-1] if value[0] == "'" else value.strip('"').replace("'", "''")
        return f"\"{name}\" {operator} '{text}'"

    return pl.sql_expr(QUOTED_OR_COMPARISON.sub(quote, condition))
