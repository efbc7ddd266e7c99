"""The one error that bad input raises."""

import math
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """Input that dskv refuses. The message names the file, the place, the cause and a remedy."""


def flag(name: str) -> str:
    """An option as the command spells it, which is how messages name it."""
    return f"--{name.replace('_', '-')}"


def require_choice(value: str, choices: Iterable[str], what: str) -> str:
    """Return `value`, or refuse it with the list of what is allowed."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"unknown {what} {value!r}: use one of {', '.join(allowed)}")
    return value


def require_within(name: str, value: Any, least: float, most: float = math.inf) -> None:
    """Refuse an option outside its range. A whole-number lower bound asks for a whole number."""
    whole = isinstance(least, int)
    if (
        not isinstance(value, numbers.Integral if whole else numbers.Real)
        or not least <= float(value) <= most
    ):
        bounds = f"of at least {least:,}" if most == math.inf else f"from {least:,.10g} to {most:,.10g}"
        raise InputError(f"{flag(name)} must be a {'whole ' * whole}number {bounds}, not {value!r}")


class VectorFault(Exception):
    """A task found something wrong with a row. Tasks carry no ids, so the caller names the vector."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause
