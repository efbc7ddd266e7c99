"""The one error that bad input raises."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that dskv refuses. The message names the file, the place, the cause and a remedy."""


def require_choice(value: str, choices: Iterable[str], what: str) -> str:
    """Return `value`, or refuse it with the list of what is allowed."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"unknown {what} {value!r}: use one of {', '.join(allowed)}")
    return value


class VectorFault(Exception):
    """A task found something wrong with a row. Tasks carry no ids, so the caller names the vector."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause
