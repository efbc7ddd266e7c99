"""The error that bad input raises, and the spelling of options in messages.

A message never spells an option itself. It calls `option`, which spells it as the user would type it in
the front end that they used: a flag in a command, a keyword in Python, and a key in an experiment file.
"""

import difflib
import json
import math
import numbers
import shlex
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal

from dskv.scopes import scope, scoped_settings

OptionValue = str | float | bool | tuple[str, ...]


class InputError(ValueError):
    """Input that dskv refuses. The message names the file, the place, the cause and a remedy."""


class VectorFault(Exception):
    """A task found something wrong with a row. Tasks carry no ids, so the caller names the vector."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause


@dataclass(frozen=True)
class FrontEnd:
    """What the user is using.

    `spellings` has the flags or keys that do not follow from an option's name. `inherited` has the options
    that belong to another front end, such as the `overwrite` of the command that runs an experiment file.
    """

    kind: Literal["command", "python", "experiment"] = "python"
    spellings: Mapping[str, str] = field(default_factory=dict)
    inherited: Mapping[str, "FrontEnd"] = field(default_factory=dict)


def speaking_as(front_end: FrontEnd) -> AbstractContextManager[None]:
    """Have the messages inside a `with` block spell their options for this front end."""
    return scope(front_end=front_end)


def current_front_end() -> FrontEnd:
    """Return the front end that this thread's messages speak for. By default it is Python."""
    return scoped_settings().get("front_end") or FrontEnd()


def flag_of(name: str) -> str:
    """Return the flag that follows from an option's name."""
    return f"--{name.replace('_', '-')}"


def option(name: str, *values: OptionValue) -> str:
    """Spell an option, with any value, as its user would type it. Several values repeat the option.

    >>> for kind in ("command", "python", "experiment"):
    ...     with speaking_as(FrontEnd(kind)):
    ...         print(option("enroll_map"), option("scorer", "plda"), option("ci", False), sep=", ")
    --enroll-map, --scorer plda, --no-ci
    `enroll_map`, scorer="plda", ci=False
    `enroll_map`, `scorer = "plda"`, `ci = false`
    """
    front_end = current_front_end()
    front_end = front_end.inherited.get(name, front_end)
    if front_end.kind == "command":
        flag = front_end.spellings.get(name, flag_of(name))
        return " ".join(_with_flag(flag, value) for value in values) or flag
    name = front_end.spellings.get(name, name)
    value = values[0] if len(values) == 1 else values
    text = json.dumps(value, ensure_ascii=False, default=float)
    if not values:
        return f"`{name}`"
    if front_end.kind == "experiment":
        return f"`{name} = {text}`"
    return f"{name}={value if isinstance(value, bool) else text}"


def _with_flag(flag: str, value: OptionValue) -> str:
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-", 1)
    words = value if isinstance(value, tuple) else [str(value)]
    return shlex.join([flag, *words])


def command(name: str, function: str | None = None) -> str:
    """Spell a job as its user would call it. `function` is its name in Python, if that differs.

    >>> command("train-ubm"), command("apply", "Fusion.apply")
    ('dskv.train_ubm', 'dskv.Fusion.apply')
    """
    if current_front_end().kind == "python":
        return f"dskv.{function or name.replace('-', '_')}"
    return f"dskv {name}"


def table_option(path: object, pairs: str) -> str:
    """Spell `ROLE=COLUMN` pairs for a file, as its user would type them."""
    kind = current_front_end().kind
    quoted = json.dumps(str(path), ensure_ascii=False)
    if kind == "command":
        return option("columns", f"{path}:{pairs}")
    if kind == "python":
        return f"dskv.table({quoted}, columns={json.dumps(pairs)})"
    from pathlib import Path

    if "://" not in str(path):  # The file's own paths are relative to its folder, not to this process's.
        quoted = json.dumps(str(Path(str(path)).absolute()), ensure_ascii=False)
    return f"{{ path = {quoted}, columns = {json.dumps(pairs)} }}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " (did you mean X?)" if a known word is close to this one, and otherwise nothing."""
    close = difflib.get_close_matches(word, list(known), 1, 0.7)
    return f" (did you mean {close[0]}?)" if close else ""


def remedy(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: the one that was probably meant, or all of them."""
    allowed = list(known)
    return suggestion(word, allowed) or (
        f"; use one of {', '.join(allowed)}" if allowed else "; there is none"
    )


def require_choice(value: str, choices: Iterable[str], what: str) -> str:
    """Return `value`, or refuse it with the list of what is allowed."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"unknown {what} {value!r}: use one of {', '.join(allowed)}")
    return value


def require_within(name: str, value: object, least: float, most: float = math.inf) -> None:
    """Refuse an option outside its range. A whole-number lower bound asks for a whole number.

    A range that is fixed belongs in the option's declaration. This is for one that depends on the data.
    """
    is_whole = isinstance(least, int)
    is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real)
    if not (is_number and least <= float(value) <= most):  # type: ignore[arg-type]
        kind = "whole number" if is_whole else "number"
        bounds = f"of at least {least:,}" if most == math.inf else f"from {least:,.10g} to {most:,.10g}"
        raise InputError(f"{option(name)} must be a {kind} {bounds}, not {value!r}")
