"""The option `pairs`: a rule, in the language of `where`, that says which pairs are trials.

A rule reads `same.X`, `model.X`, `test.X` and a listed trial's own columns. As in SQL, a missing value makes
a comparison unknown, and a pair for which the whole rule is unknown is an error. So each part of a rule
compiles to two tests: one for the pairs where it holds, and one for those where it fails.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from dskv.caching import cached_property
from dskv.data.column_names import column_meant
from dskv.data.contents import Contents, column_values
from dskv.data.metadata_values import MIXED, joined_values, mixed_entries
from dskv.data.pair_tests import (
    AllOf,
    AnyOf,
    Computed,
    Equal,
    ModelIs,
    Not,
    PairTest,
    TestIs,
    TrialIs,
    blocks_of,
    count_pairs,
    distinct_rows,
)
from dskv.data.selection import other_spellings, parse_condition, typed_condition
from dskv.errors import InputError, option, suggestion

SIDES = ("model", "test")
OTHER_SIDE = {"model": "test", "test": "model", "same": "same"}
# The ids, under the name that `where` gives them.
ID_COLUMN = "segment"
TEXT_OR_REFERENCE = re.compile(
    r"""'[^']*'|"(same|model|test)\.([^"]+)"|"[^"]*"|"""
    r"""(?<![\w.])(same|model|test)\.(\w+|"[^"]+")|\b(select)\b""",
    re.IGNORECASE,
)
MOST_REFERENCES = 200
# A stored grid under a rule has gaps, which earlier versions would take for damage.
RULE_FORMAT = 3


@dataclass(frozen=True)
class WrittenRule:
    """A rule's text and the metadata that it reads, from which it can be compiled again."""

    text: str
    models: pl.DataFrame
    tests: pl.DataFrame


@dataclass(frozen=True, eq=False)
class PairRule:
    """The pairs of one grid that are trials.

    Attributes
    ----------
    test
        Says which pairs pass, by `passes(rows, columns)` and `block(rows, columns)`.
    shape
        The numbers of models and of tests.
    triangle
        Whether the grid is all pairs of one set. The test is then symmetric, and ignores the diagonal.
    written
        The rules that a pair must pass. There are several if scores under a rule were narrowed again.
    """

    test: PairTest
    shape: tuple[int, int]
    triangle: bool
    written: tuple[WrittenRule, ...]
    _sharing: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list, init=False, repr=False)

    @property
    def text(self) -> str:
        """The rule in words."""
        return all_rules([each.text for each in self.written])

    @cached_property
    def n_pairs(self) -> int:
        """The number of trials."""
        return count_pairs(self.test, self.shape, self.triangle)

    def n_pairs_sharing(self, model_codes: np.ndarray, test_codes: np.ndarray) -> int:
        """Return the number of trials whose two sides have the same code, such as the same speaker."""
        for models, tests, count in self._sharing:
            if np.array_equal(models, model_codes) and np.array_equal(tests, test_codes):
                return count
        count = count_pairs(AllOf((Equal(model_codes, test_codes), self.test)), self.shape, self.triangle)
        self._sharing.append((model_codes, test_codes, count))
        return count

    def add_to(self, contents: Contents) -> None:
        """Put in a store's contents all that `stored_rule` needs."""
        records = []
        for number, written in enumerate(self.written):
            record: dict[str, object] = {"text": written.text}
            for dim, table in (("model", written.models), ("segment", written.tests)):
                record[dim] = [[column.name, _stored_type(column)] for column in table]
                for place, column in enumerate(table):
                    # Whole numbers and Booleans have no NaN for their gaps, so they go as text.
                    if _stored_type(column):
                        column = column.cast(pl.Int64).cast(pl.String)
                    contents.variables[f"pairs_{number}_{dim}_{place}"] = (dim,), column_values(column)
            records.append(record)
        contents.attrs["pair_rules"] = records
        contents.least_format = RULE_FORMAT

    def narrowed(self, other: "PairRule") -> "PairRule":
        """Return the rule that passes the pairs that both pass."""
        return PairRule(
            AllOf((self.test, other.test)), self.shape, self.triangle, self.written + other.written
        )


def stored_rule(
    records: list[dict[str, Any]],
    read_column: Callable[[str], pl.Series],
    models: pl.Series,
    segments: pl.Series,
    triangle: bool,
) -> PairRule:
    """Return the rule of a grid with these ids, from the records and columns that `PairRule.add_to` made."""
    rules = []
    for number, record in enumerate(records):
        tables = []
        for dim in ("model", "segment"):
            columns = []
            for place, (name, kind) in enumerate(record[dim]):
                column = read_column(f"pairs_{number}_{dim}_{place}").rename(name)
                if kind:
                    column = column.cast(pl.Int64).cast(pl.Boolean if kind == "boolean" else pl.Int64)
                columns.append(column)
            tables.append(pl.DataFrame(columns))
        rules.append(compile_rule(record["text"], models, tables[0], segments, tables[1], triangle))
    return functools.reduce(PairRule.narrowed, rules)


def _stored_type(column: pl.Series) -> str | None:
    """The type to restore to a column that a store cannot hold as it is."""
    if column.has_nulls() and (column.dtype == pl.Boolean or column.dtype.is_integer()):
        return "boolean" if column.dtype == pl.Boolean else "integer"
    return None


def all_rules(texts: list[str]) -> str:
    """Return the text of the rule that requires all of these."""
    texts = list(dict.fromkeys(texts))
    return texts[0] if len(texts) == 1 else " and ".join(f"({text})" for text in texts)


def compile_rule(
    text: str,
    model_ids: pl.Series,
    models: pl.DataFrame,
    test_ids: pl.Series,
    tests: pl.DataFrame,
    triangle: bool = False,
) -> PairRule:
    """Compile a rule for a grid.

    Parameters
    ----------
    text
        The rule, such as `same.gender and not same.session`.
    model_ids, models, test_ids, tests
        Each side's ids, and its metadata with a row for each id or else no columns.
    triangle
        Whether the grid is all pairs of one set. Such a pair has no order, so it passes if the rule holds
        with either of its segments as the model.

    Examples
    --------
    >>> ids, table = pl.Series(["a", "b", "c"]), pl.DataFrame({"session": [1, 1, 2]})
    >>> rule = compile_rule("not same.session", ids, table, ids, table, triangle=True)
    >>> rule.n_pairs, rule.test.passes(np.array([0, 0]), np.array([1, 2])).tolist()
    (2, [False, True])
    """
    compiler = _Compiler(text, {"model": model_ids, "test": test_ids}, {"model": models, "test": tests})
    truth = compiler.compile(either_order=triangle)
    shape = len(model_ids), len(test_ids)
    if compiler.has_gaps and (count := count_pairs(truth.unknown, shape, triangle)):
        raise compiler.lacks_value(*_first_pair(truth.unknown, shape, triangle), count)
    return PairRule(truth.holds, shape, triangle, (compiler.written(),))


def listed_passing(
    text: str,
    model_ids: pl.Series,
    models: pl.DataFrame,
    test_ids: pl.Series,
    tests: pl.DataFrame,
    rows: np.ndarray,
    columns: np.ndarray,
    conditions: pl.DataFrame,
) -> np.ndarray:
    """Return whether each trial of a list passes a rule, which may also read the list's `conditions`."""
    compiler = _Compiler(
        text,
        {"model": model_ids, "test": test_ids},
        {"model": models, "test": tests},
        conditions,
        {"model": rows, "test": columns},
    )
    truth = compiler.compile(either_order=False)
    if compiler.has_gaps and len(unknown := np.flatnonzero(truth.unknown.passes(rows, columns))):
        raise compiler.lacks_value(rows[unknown[0]], columns[unknown[0]], len(unknown), int(unknown[0]))
    return truth.holds.passes(rows, columns)


def _first_pair(test: PairTest, shape: tuple[int, int], triangle: bool) -> tuple[int, int]:
    for rows, columns in blocks_of(shape, triangle):
        if test.block(rows, columns) is not False:
            row_places, column_places = np.ogrid[rows, columns]
            found = test.passes(row_places, column_places) & ((row_places < column_places) | (not triangle))
            if found.any():
                row, column = np.argwhere(found)[0]
                return rows.start + row, columns.start + column
    raise AssertionError("no pair passes")


@dataclass(frozen=True)
class _Truth:
    """Where a condition holds and where it fails. For any other pair it is unknown."""

    holds: PairTest
    fails: PairTest

    @property
    def unknown(self) -> PairTest:
        return Not(AnyOf((self.holds, self.fails)))

    def negated(self) -> "_Truth":
        return _Truth(self.fails, self.holds)


def _all_of(parts: list[_Truth]) -> _Truth:
    if len(parts) == 1:
        return parts[0]
    return _Truth(AllOf(tuple(part.holds for part in parts)), AnyOf(tuple(part.fails for part in parts)))


def _any_of(parts: list[_Truth]) -> _Truth:
    return _all_of([part.negated() for part in parts]).negated()


def _operands(expression: pl.Expr, operator: str) -> list[pl.Expr]:
    """The two operands if the expression applies this operator, such as `__and__`, and otherwise none."""
    operands = expression.meta.pop()[::-1]
    is_applied = len(operands) == 2 and expression.meta.eq(getattr(operands[0], operator)(operands[1]))
    return operands if is_applied else []


def _chained(expression: pl.Expr, operator: str) -> list[pl.Expr]:
    """The terms of a chain such as `a and b and c`."""
    terms = []
    waiting = [expression]
    while waiting:
        term = waiting.pop()
        if operands := _operands(term, operator):
            waiting += operands[::-1]
        else:
            terms.append(term)
    return terms


@dataclass
class _Compiler:
    """Turns one rule into tests.

    The parser sees a plain word for each reference such as `model.age`. `references` has the prefix and the
    column of each word, and `values` the values of each word that belongs to one side or to the key.
    """

    text: str
    ids: dict[str, pl.Series]
    tables: dict[str, pl.DataFrame]
    key: pl.DataFrame = field(default_factory=pl.DataFrame)
    listed: dict[str, np.ndarray] = field(default_factory=dict)
    references: dict[str, tuple[str, str]] = field(default_factory=dict)
    values: dict[str, pl.Series] = field(default_factory=dict)
    equalities: dict[tuple[str, str], tuple[Equal, PairTest]] = field(default_factory=dict)
    has_gaps: bool = False

    def compile(self, either_order: bool) -> _Truth:
        self.text = typed_condition(self.text, "pairs").strip()
        try:
            terms = _chained(self._parse(swapped=False), "__and__")
            swapped = _chained(self._parse(swapped=True), "__and__") if either_order else terms
            # Terms that both orders share stay outside the choice between the orders.
            shared = [term for term in terms if any(term.meta.eq(other) for other in swapped)]
            parts = [self._truth(term) for term in shared]
            if len(shared) < len(terms):
                orders = [
                    _all_of([self._truth(term) for term in order if not any(map(term.meta.eq, shared))])
                    for order in (terms, swapped)
                ]
                parts.append(_any_of(orders))
            return _all_of(parts)
        except pl.exceptions.PolarsError as error:
            reason = re.sub(r"\w+", lambda word: self._name(word.group()), str(error).splitlines()[0])
            raise InputError(f"cannot apply {option('pairs', self.text)}: {reason}") from None

    def written(self) -> WrittenRule:
        """The rule, with only the columns that it reads."""
        tables = []
        for side in SIDES:
            used = {column for prefix, column in self.references.values() if prefix == side}
            tables.append(
                self.tables[side].select(name for name in self.tables[side].columns if name in used)
            )
        return WrittenRule(self.text, *tables)

    def lacks_value(self, row: int, column: int, count: int, trial: int | None = None) -> InputError:
        """The error for `count` pairs that the rule cannot decide, of which this is one."""
        places = {"model": int(row), "test": int(column), "key": trial}
        pair = f"{self.ids['model'][int(row)]!r} against {self.ids['test'][int(column)]!r}"
        cause, name = "a value that it needs is missing", "COLUMN"
        for word, (prefix, own) in self.references.items():
            place = places.get(prefix)
            if place is None or self.values[word][place] not in (None, MIXED):
                continue
            owner = "that trial" if prefix == "key" else repr(self.ids[prefix][place])
            cause = f"{owner} has no {own!r}"
            if self.values[word][place] == MIXED:
                cause = f"the segments of {owner} differ in {own!r}"
            name = f"same.{own}" if ("same", own) in self.references.values() else self._name(word)
            break
        return InputError(
            f"{option('pairs', self.text)} cannot decide {count:,} pairs, such as {pair}: {cause}. "
            f"Give the value in {option('metadata')}, or add 'and {name} is not null' to leave such pairs out"
        )

    def _parse(self, swapped: bool) -> pl.Expr:
        def replaced(match: re.Match[str]) -> str:
            if match[5]:
                raise InputError(f"{option('pairs', self.text)} cannot hold a query: put 'select' in quotes")
            prefix, column = (match[1] or match[3] or "").lower(), match[2] or match[4]
            if not prefix:
                return match.group()
            return self._word(OTHER_SIDE[prefix] if swapped else prefix, column.strip('"'))

        condition = TEXT_OR_REFERENCE.sub(replaced, self.text)
        if len(TEXT_OR_REFERENCE.findall(re.sub("'[^']*'", "", self.text))) > MOST_REFERENCES:
            raise InputError(
                f"{option('pairs')} names columns more than {MOST_REFERENCES} times, which is the limit: "
                "list several values as in model.room in ('a', 'b')"
            )
        never_text = set(self.references)
        spellings = {name: name for name in self.key.columns} | other_spellings(condition, self.key.columns)
        columns = self.values | {word: self.key[name] for word, name in spellings.items()}
        expression = parse_condition(condition, columns, "the trials", "pairs", never_text)
        for word in expression.meta.root_names():
            if word in spellings:
                self.references[word] = "key", spellings[word]
                self.values[word] = _with_nulls(columns[word])
            elif word not in self.references:
                raise self._unknown_column(word, is_bare=True)
        return expression

    def _word(self, prefix: str, name: str) -> str:
        """The word that stands for a reference such as `model.age`."""
        column = column_meant(name, self._side_columns())
        if column not in self._side_columns():
            raise self._unknown_column(name, is_bare=False)
        for word, reference in self.references.items():
            if reference == (prefix, column):
                return word
        if prefix == "same":
            for side in SIDES:
                self._word(side, column)
        elif column not in (*self.tables[prefix].columns, ID_COLUMN):
            raise InputError(
                f"{option('pairs', self.text)}: the {prefix}s have no {column!r}; "
                f"use {OTHER_SIDE[prefix]}.{column}, or name them in {option('metadata')}"
            )
        word = f"dskv_reference_{len(self.references)}"
        self.references[word] = prefix, column
        if prefix != "same":
            values = self.tables[prefix].get_column(column, default=self.ids[prefix])
            self.values[word] = _with_nulls(values).rename(f"{prefix}.{column}")
        return word

    def _name(self, word: str) -> str:
        """What the user wrote for a word."""
        prefix, column = self.references.get(word, ("key", word))
        return column if prefix == "key" else f"{prefix}.{column}"

    def _side_columns(self) -> list[str]:
        return list(dict.fromkeys([ID_COLUMN, *self.tables["model"].columns, *self.tables["test"].columns]))

    def _unknown_column(self, name: str, is_bare: bool) -> InputError:
        known = self._side_columns()
        if is_bare and (column := column_meant(name, known)) in known:
            return InputError(
                f"{option('pairs', self.text)}: {column!r} describes segments, so say which side's is meant: "
                f"model.{column}, test.{column} or same.{column}"
            )
        if not is_bare and (column := column_meant(name, self.key.columns)) in self.key.columns:
            return InputError(
                f"{option('pairs', self.text)}: {column!r} is a column of the key, so name it without a side"
            )
        guess = suggestion(name.lower(), [*known, *self.key.columns])
        return InputError(
            f"{option('pairs', self.text)}: there is no column {name!r}{guess}. "
            f"Key columns: {', '.join(self.key.columns) or 'none'}. "
            f"Segment metadata, for same.X, model.X and test.X: {', '.join(known)}; "
            f"{option('metadata')} adds more"
        )

    def _truth(self, expression: pl.Expr) -> _Truth:
        words = list(dict.fromkeys(expression.meta.root_names()))
        prefixes = {self.references[word][0] for word in words}
        if "same" not in prefixes and len(prefixes) <= 1:
            return self._of_one_side(expression, words, prefixes.pop() if prefixes else "model")
        for operator, combine in (("__and__", _all_of), ("__or__", _any_of)):
            if len(terms := _chained(expression, operator)) > 1:
                return combine([self._truth(term) for term in terms])
        if expression.meta.is_column():
            return self._equality(*self._compared_words(words[0]))
        if len(operands := expression.meta.pop()) == 1:
            (operand,) = operands
            if expression.meta.eq(operand.cast(pl.Boolean)) and self._is_condition(operand):
                return self._truth(operand)
            if expression.meta.eq(~operand):
                return self._truth(operand).negated()
            if operand.meta.is_column():
                _, is_known = self._equal_codes(*self._compared_words(words[0]))
                if expression.meta.eq(operand.is_not_null()):
                    return _Truth(is_known, Not(is_known))
                if expression.meta.eq(operand.is_null()):
                    return _Truth(Not(is_known), is_known)
        operands = _operands(expression, "__eq__")
        if prefixes == set(SIDES) and operands and all(each.meta.is_column() for each in operands):
            return self._equality(*sorted(words, key=self.references.__getitem__))
        return self._of_both_sides(expression, words)

    def _compared_words(self, word: str) -> tuple[str, str]:
        """The words of the two columns that `same.X` compares."""
        column = self.references[word][1]
        return self._word("model", column), self._word("test", column)

    def _schema(self) -> pl.Schema:
        types = {word: values.dtype for word, values in self.values.items()}
        return pl.Schema(dict.fromkeys(self.references, pl.Boolean()) | types)

    def _is_condition(self, expression: pl.Expr) -> bool:
        return pl.DataFrame(schema=self._schema()).select(expression).to_series().dtype == pl.Boolean

    def _not_a_condition(self) -> InputError:
        return InputError(
            f"{option('pairs', self.text)} is not a condition on each pair, such as 'not same.session'"
        )

    def _of_one_side(self, expression: pl.Expr, words: list[str], prefix: str) -> _Truth:
        table = pl.DataFrame({word: self.values[word] for word in words} or {"id": self.ids[prefix]})
        holds = table.with_columns(expression.alias("holds"))["holds"]
        if holds.dtype != pl.Boolean:
            raise self._not_a_condition()
        kinds: dict[str, type[ModelIs | TestIs | TrialIs]] = {
            "model": ModelIs,
            "test": TestIs,
            "key": TrialIs,
        }
        return self._of_flags(holds, kinds[prefix])

    def _of_flags(self, holds: pl.Series, kind: type[ModelIs | TestIs | TrialIs]) -> _Truth:
        self.has_gaps |= holds.has_nulls()
        return _Truth(kind(holds.fill_null(False).to_numpy()), kind((~holds).fill_null(False).to_numpy()))

    def _equality(self, model_word: str, test_word: str) -> _Truth:
        equal, is_known = self._equal_codes(model_word, test_word)
        return _Truth(equal, AllOf((is_known, Not(equal))))

    def _equal_codes(self, model_word: str, test_word: str) -> tuple[Equal, PairTest]:
        """The test that two columns are equal, and the test that both have a value."""
        if (model_word, test_word) not in self.equalities:
            values = joined_values([self.values[model_word], self.values[test_word]])
            is_known = values.is_not_null().to_numpy() & ~mixed_entries(values)
            # Numbered in order of appearance, the codes of a sorted set rise, so that whole blocks differ.
            numbered = values.to_frame("value").with_row_index("place")
            codes = (
                numbered.select(pl.col("place").first().over("value").rank("dense")).to_series().to_numpy()
            )
            codes = codes.astype(np.min_scalar_type(-int(codes.max()) - 1))
            models, tests = slice(len(self.ids["model"])), slice(len(self.ids["model"]), None)
            equal = Equal(np.where(is_known, codes, -1)[models], np.where(is_known, codes, -2)[tests])
            known = () if is_known.all() else (ModelIs(is_known[models]), TestIs(is_known[tests]))
            self.has_gaps |= bool(known)
            self.equalities[model_word, test_word] = equal, AllOf(known)
        return self.equalities[model_word, test_word]

    def _of_both_sides(self, expression: pl.Expr, words: list[str]) -> _Truth:
        """Any other condition. A `same.X` inside it becomes a comparison of two columns of codes."""
        # A mean over the pairs, say, would differ from one block to the next.
        if not (self._is_condition(expression) and expression.meta.is_row_separable(schema=self._schema())):
            raise self._not_a_condition()
        columns: dict[str, dict[str, pl.Series]] = {"model": {}, "test": {}, "key": {}}
        comparisons = {}
        for word in words:
            prefix = self.references[word][0]
            if prefix == "same":
                equal, _ = self._equal_codes(*self._compared_words(word))
                for side, codes in zip(SIDES, (equal.model_codes, equal.test_codes), strict=True):
                    columns[side][f"{side} {word}"] = pl.Series(codes).replace([-1, -2], None)
                comparisons[word] = pl.col(f"model {word}") == pl.col(f"test {word}")
            else:
                columns[prefix][word] = self.values[word]
                self.has_gaps |= self.values[word].has_nulls()
        if self.listed:
            pairs = {
                word: each.gather(self.listed[side]) for side in SIDES for word, each in columns[side].items()
            }
            table = pl.DataFrame(pairs | columns["key"]).with_columns(**comparisons)
            return self._of_flags(table.select(expression).to_series(), TrialIs)
        models, tests = (pl.DataFrame(columns[side]) for side in SIDES)
        (model_rows, model_kinds), (test_rows, test_kinds) = distinct_rows(models), distinct_rows(tests)
        sides = models[model_rows], model_kinds, tests[test_rows], test_kinds
        holds = Computed(expression, comparisons, *sides).tabulated()
        if any(column.has_nulls() for column in (*models, *tests)):
            return _Truth(holds, Computed(~expression, comparisons, *sides).tabulated())
        return _Truth(holds, Not(holds))


def _with_nulls(values: pl.Series) -> pl.Series:
    """NaN is a missing value too."""
    return values.fill_nan(None) if values.dtype.is_float() else values
