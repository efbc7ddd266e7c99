"""Errors in the file's own terms: which table and which key they are about."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from dskv.errors import InputError, remedy
from dskv.experiment.kinds import KINDS
from dskv.experiment.schema import NAMED_SECTIONS
from dskv.experiment.sections import UnknownKeyError


def place(*parts: str | int) -> str:
    """Return a table's name as the file would have it, such as [systems."MFCC cosine"]."""
    words = [str(part + 1) if isinstance(part, int) else part for part in parts]
    return "[" + ".".join(word if re.fullmatch(r"[\w-]+", word) else repr(word) for word in words) + "]"


class _TableError(InputError):
    """An error that already says which table it is about."""


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Put a file or a table first in the errors of a `with` block. Only the innermost table is named."""
    try:
        yield
    except InputError as error:
        if not where.startswith("["):
            raise InputError(f"{where} {error}") from None
        if isinstance(error, _TableError):
            raise
        raise _TableError(f"{where} {error}") from None


def explained(error: ValidationError) -> str:
    """Return the most telling of pydantic's complaints, as a message."""
    # A misspelt key is the likeliest cause of any other fault.
    fault = min(
        error.errors(), key=lambda each: not isinstance(each.get("ctx", {}).get("error"), UnknownKeyError)
    )
    parts = [part for part in fault["loc"] if part != ""]
    if parts[:1] == ["systems"]:
        del parts[2:3]  # The kind of system, which the file does not spell out.
    if fault["type"] == "missing":
        return _within(parts[:-1], f"needs the key {parts[-1]!r}")
    if fault["type"] != "value_error":
        wanted = re.sub(r"valid dictionary.*", "table", fault["msg"].split(" ", 1)[1])
        return _within(parts, f"{wanted}, not {fault['input']!r}")
    cause = fault["ctx"]["error"]
    if not isinstance(cause, UnknownKeyError):
        return _within(parts, str(cause))
    known = cause.known
    if len(parts) == 2 and parts[0] == "systems":
        known = list(dict.fromkeys([*known, *(key for kind in KINDS for key in kind.known_keys())]))
        if cause.key in known:
            return _within(parts, f"the key {cause.key!r} is for another kind of system")
    if len(parts) == 2 and parts[0] in NAMED_SECTIONS:
        known = [*known, "like"]
    return _within(parts, f"unknown key {cause.key!r}{remedy(cause.key, known)}")


def _within(table: list[str | int], message: str) -> str:
    return f"{place(*table)} {message}" if table else message


def require_known(key: str, names: Iterable[str | None], known: Collection[str], what: str) -> None:
    """Refuse a `key` that names a table which the file lacks. `what` is the kind of table."""
    for name in names:
        if name is not None and name not in known:
            raise InputError(f"{key}: no {what} is named {name!r}{remedy(name, filter(None, known))}")
