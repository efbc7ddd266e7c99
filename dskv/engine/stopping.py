"""Ending a graph's running calls promptly, after Ctrl-C or after one of them has failed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_stopped: set[str] = set()
# The graph that each busy thread is working for.
_running: dict[int, str] = {}


class Stopped(Exception):
    """Ends a call whose result nobody wants any more."""


@contextmanager
def stoppable(token: str) -> Iterator[None]:
    """Mark the block as work for the graph `token`, so that `stop` can end it."""
    thread = threading.get_ident()
    outer = _running.get(thread)
    _running[thread] = token
    try:
        check_cancelled()
        yield
    finally:
        if outer is None:
            del _running[thread]
        else:
            _running[thread] = outer


def is_in_task() -> bool:
    """Return whether this thread is running one of dskv's calls."""
    return threading.get_ident() in _running


def check_cancelled() -> None:
    """Raise `Stopped` if this task's result is no longer wanted. A long task should call it often."""
    if _running.get(threading.get_ident()) in _stopped:
        raise Stopped


def stop(token: str) -> bool:
    """Stop a graph's calls in this process. Returns whether any is still running."""
    _stopped.add(token)
    return token in list(_running.values())
