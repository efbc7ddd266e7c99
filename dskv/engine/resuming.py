"""A long reduction's progress, kept in the work folder under a fingerprint of all its inputs."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dskv.engine import graph
from dskv.engine.fingerprints import fingerprint
from dskv.engine.graph import Call
from dskv.engine.settings import setting
from dskv.engine.sharing import SharedRows
from dskv.engine.workdir import WorkDir

SAVE_EVERY_SECONDS = 2.0
_finished: list[tuple[WorkDir, str]] = []


class Checkpoint:
    """The saved state of the reduction over `calls`.

    Hashing the inputs takes a pass of its own, so it waits until there is something to save or to look for.
    """

    def __init__(self, workdir: WorkDir, label: str, calls: Sequence[Call]) -> None:
        self.workdir, self.calls = workdir, calls
        self.prefix = f"resume-{label.replace(' ', '-')}-"
        self.name: str | None = None
        self.saved_at = time.monotonic()

    def load(self) -> Any:
        """Return the last state that was saved for these inputs, or None."""
        if not self.workdir.has_any(self.prefix):
            return None
        return self.workdir.load(self._named())

    def save(self, state: object, is_last: bool) -> None:
        """Save the state, unless one was saved a moment ago."""
        is_due = time.monotonic() - self.saved_at >= setting("checkpoint_seconds", SAVE_EVERY_SECONDS)
        if is_due or (is_last and self.name is not None):
            self.workdir.save(self._named(), state)
            self.saved_at = time.monotonic()

    def finish(self) -> None:
        """Note that the reduction is done. Its file stays for now, since a later pass may yet be killed."""
        if self.name is not None:
            keep_until_success(self.workdir, self.name)

    def _named(self) -> str:
        if self.name is None:
            self.name = self.prefix + fingerprint_of_calls(self.calls)
        return self.name


def fingerprint_of_calls(calls: Sequence[Call]) -> str:
    """Return a fingerprint of the calls and their arguments, each of which is hashed once, where it is."""
    arguments = [[part for argument in call.arguments for part in _parts(argument)] for call in calls]
    distinct = {id(part): part for parts in arguments for part in parts}
    hashes: dict[int, str] = {}
    for here in (True, False):
        keys = [key for key, part in distinct.items() if _is_here(part) == here]
        if keys:
            found = graph.compute([Call(fingerprint, distinct[key]) for key in keys], "hash", here=here)
            hashes.update(zip(keys, found, strict=True))
    return fingerprint(
        [call.function for call in calls], [[hashes[id(part)] for part in parts] for parts in arguments]
    )


def keep_until_success(workdir: WorkDir, name: str) -> None:
    """Note a saved value that serves only to resume, so that `tidied_on_success` removes it."""
    _finished.append((workdir, name))


@contextmanager
def tidied_on_success() -> Iterator[None]:
    """Remove what the passes inside the block saved in order to resume, once all of it has succeeded."""
    earlier = len(_finished)
    yield
    while len(_finished) > earlier:
        workdir, name = _finished.pop()
        with suppress(OSError):
            workdir.remove(name)


def _parts(argument: object) -> list[object]:
    parts = argument if type(argument) is list else [argument]
    return [part.source if isinstance(part, SharedRows) else part for part in parts]


def _is_here(value: object) -> bool:
    return not isinstance(value, getattr(sys.modules.get("distributed"), "Future", ()))
