"""The variables of `[for_each]`, by which one table of an experiment file stands for several.

There is one rule. A table's name or title, an inline table's key or a list's item that holds `{variable}` is
repeated for each of the variable's values, and inside it `{variable}` is that value.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

from dskv.errors import InputError, suggestion
from dskv.experiment.messages import naming, place
from dskv.experiment.schema import NAMED_SECTIONS

MOST_ENTRIES = 1000
MOST_VALUES = 100_000
MAX_NESTING = 10
VARIABLE = re.compile(r"\{([A-Za-z_]\w*)(\.value)?\}")
# A path may hold this one outside any repeat, where it stands for the stream that is being read.
STREAM = "stream"
# The braces in these keys are the patterns' own.
PATTERN_KEYS = ("from_id",)


@dataclass(frozen=True)
class Choice:
    """One of a variable's values. `{variable}` gives its `name`, and `{variable.value}` its `value`."""

    name: str | float
    value: object


Chosen = Mapping[str, Choice]


def crossed(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of an experiment file with each repeat written out."""
    with naming("[for_each]"):
        declared = _declared(content.get("for_each", {}))
    streams = content.get("streams") or content.get("extractors")
    variables = dict(declared)
    if isinstance(streams, list | dict):
        variables[STREAM] = [Choice(name, name) for name in streams if isinstance(name, str)]
    if not variables:
        return content
    crossing = _Crossing(variables, is_strict=bool(declared))
    result = dict(content)
    for section in NAMED_SECTIONS:
        if isinstance(content.get(section), dict):
            result[section] = crossing.named_tables(section, content[section])
    if "report" in content:
        with naming("[report]"):
            result["report"] = crossing.filled(content["report"], {})
    if isinstance(content.get("tables"), list):
        result["tables"] = crossing.titled_tables(content["tables"])
    if unused := [name for name in declared if name not in crossing.used]:
        raise InputError(f"[for_each] nothing uses {unused[0]!r}: put {{{unused[0]}}} in a table's name")
    return result


def _declared(table: object) -> dict[str, list[Choice]]:
    if not isinstance(table, dict):
        raise InputError("must be a table of variables, as in top = [100, 300]")
    variables = {}
    for name, values in table.items():
        if name == STREAM:
            raise InputError(
                "stream is a variable already, and takes its values from the file's `streams`: choose "
                "another name"
            )
        if not VARIABLE.fullmatch(f"{{{name}}}") or "." in name:
            raise InputError(f"{name!r} cannot name a variable: use letters, digits and underscores")
        if isinstance(values, dict) and values:
            variables[name] = [Choice(*pair) for pair in values.items()]
        elif isinstance(values, list) and values and all(isinstance(v, str | int | float) for v in values):
            variables[name] = [Choice(value, value) for value in values]
        else:
            raise InputError(f"{name} needs a list of texts or numbers, or a table from names to values")
    return variables


@dataclass
class _Crossing:
    """With `is_strict`, braces may hold only known variables."""

    variables: dict[str, list[Choice]]
    is_strict: bool
    used: set[str] = field(default_factory=set)
    n_values: int = 0

    def named_tables(self, section: str, tables: dict[str, Any]) -> dict[str, Any]:
        """The tables of one section."""
        result: dict[str, Any] = {}
        for template, table in tables.items():
            with naming(place(section, template)):
                for chosen in self._combinations(template, {}):
                    _add(result, _text(template, chosen), self.filled(table, chosen))
                _require_few(result)
        return result

    def titled_tables(self, tables: list[Any]) -> list[object]:
        """The entries of `[[tables]]`, whose titles serve as their names."""
        result: list[object] = []
        for number, table in enumerate(tables):
            with naming(place("tables", number)):
                title = table.get("title") if isinstance(table, dict) else None
                result += [self.filled(table, chosen) for chosen in self._combinations(title, {})]
                _require_few(result)
        return result

    def filled(self, value: object, chosen: Chosen, depth: int = 0) -> object:
        """A copy of a value with the `chosen` variables put in, and its repeats over any others."""
        self.n_values += 1
        if self.n_values > MOST_VALUES or depth > MAX_NESTING:
            raise InputError(f"is over the limit of {MOST_VALUES:,} values, nested {MAX_NESTING} deep")
        if isinstance(value, list):
            return [
                self.filled(item, own, depth + 1)
                for item in value
                for own in self._combinations(item, chosen)
            ]
        if isinstance(value, dict):
            table: dict[str, Any] = {}
            for key, item in value.items():
                for own in self._combinations(key, chosen):
                    filled = item if key in PATTERN_KEYS else self.filled(item, own, depth + 1)
                    _add(table, _text(key, own), filled)
            return table
        if not isinstance(value, str):
            return value
        if loose := [name for name in self._open_variables(value, chosen) if name != STREAM]:
            raise InputError(f"{value!r} has {{{loose[0]}}}, so the table's name needs it too")
        whole = VARIABLE.fullmatch(value)
        if whole and whole[1] in chosen:  # It keeps its type, so that top = "{top}" is a number.
            return _value(whole, chosen)
        return _text(value, chosen)

    def _open_variables(self, value: object, chosen: Chosen) -> list[str]:
        """The variables that have no value yet in a text, or in a list of texts."""
        texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
        names = dict.fromkeys(name for text in texts for name, _ in VARIABLE.findall(text))
        unknown = [name for name in names if name not in self.variables]
        if unknown and self.is_strict:
            hint = suggestion(unknown[0], self.variables)
            raise InputError(f"[for_each] has no variable {unknown[0]!r}{hint}")
        return [name for name in names if name in self.variables and name not in chosen]

    def _combinations(self, value: object, chosen: Chosen) -> Iterator[Chosen]:
        """Each way to choose the open variables. The first of them changes slowest."""
        names = self._open_variables(value, chosen)
        self.used.update(names)
        count = math.prod(len(self.variables[name]) for name in names)
        if count > MOST_ENTRIES:
            raise InputError(f"{value!r} has {count:,} combinations, and the limit is {MOST_ENTRIES:,}")
        for choices in itertools.product(*(self.variables[name] for name in names)):
            yield {**chosen, **dict(zip(names, choices, strict=True))}


def _value(found: re.Match[str], chosen: Chosen) -> object:
    choice = chosen[found[1]]
    return choice.value if found[2] else choice.name


def _text(template: str, chosen: Chosen) -> str:
    return VARIABLE.sub(
        lambda found: str(_value(found, chosen)) if found[1] in chosen else found[0], template
    )


def _require_few(tables: Sized) -> None:
    if len(tables) > MOST_ENTRIES:
        raise InputError(f"makes more than the limit of {MOST_ENTRIES:,} tables")


def _add(table: dict[str, Any], name: str, value: object) -> None:
    if name in table:
        raise InputError(f"the name {name!r} is made twice")
    table[name] = value
