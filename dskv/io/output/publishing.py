"""Moving finished outputs to their names, so that a kill at any point leaves the old ones or the new."""

import logging
import random
import secrets
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from dskv.errors import InputError
from dskv.io.locations import REQUESTS_AT_ONCE, files_below, remove_files
from dskv.io.output.leases import leased
from dskv.io.replacements import (
    GROUP_FILE,
    Location,
    Move,
    has_begun,
    is_on_azure,
    note_file,
    read_note,
    staging_folder,
)

# In place of a staging id, this names the folder whose lease is the right to change a target.
LOCK_ID = "lock"
LONGEST_WAIT_SECONDS = 600.0
POLL_SECONDS = 0.2
logger = logging.getLogger("dskv")
_locks: ContextVar[dict[str, Location]] = ContextVar("locks")


@contextmanager
def locked(targets: list[Location]) -> Iterator[None]:
    """Wait until no other job is moving outputs to `targets`, and keep others from it during the block."""
    held = dict(_locks.get({}))
    with ExitStack() as stack:
        for target in sorted(targets, key=str):
            if str(target) not in held:
                held[str(target)] = stack.enter_context(_lock(target))
        token = _locks.set(held)
        stack.callback(_locks.reset, token)
        yield


@contextmanager
def _lock(target: Location) -> Iterator[Location]:
    start = time.monotonic()
    has_said = False
    while (waited := time.monotonic() - start) < LONGEST_WAIT_SECONDS:
        with leased(staging_folder(target, LOCK_ID), take_over=True) as lease:
            if lease is not None:
                yield lease
                return
        if waited > 2 and not has_said:
            logger.info("waiting for another job that is putting %s in place", target)
            has_said = True
        time.sleep(random.uniform(0, min(2, 0.05 + waited)))
    raise InputError(f"{target}: another job is still putting it in place; run this again when that ends")


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the end of a short block, so that its outcome is always known."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    try:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:
                    before = signal.signal(number, lambda number, _: arrived.append(number))
                    stack.callback(signal.signal, number, before)
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


def finish_replacement(target: Location) -> list[Move]:
    """Complete a replacement of `target` that was cut short, or call it off if it changed nothing.

    Returns
    -------
    The moves of the replacement that was completed, if any.
    """
    while moves := read_note(target):
        with locked([target, *(move.target for move in moves)]):
            if read_note(target) == moves:
                begun = moves if has_begun(moves) else []
                make_moves([move for move in begun if move.is_due()])
                remove_notes(moves)
                remove_files([note_file(target)])
                return begun
    return []


def make_moves(moves: list[Move]) -> None:
    """Put each output in its target's place. The caller holds the locks and has written the notes."""
    with signals_held():
        for move in moves:
            if isinstance(move.target, Path):
                _rename(Path(str(move.source)), move.target)
    for move in moves:
        if not isinstance(move.target, Path):
            _copy(move.source, move.target)


def remove_notes(moves: list[Move]) -> None:
    """Remove the notes that announce `moves`, and no others."""
    remove_files([note_file(move.target) for move in moves if read_note(move.target) == moves])


def _rename(source: Path, target: Path) -> None:
    if target.exists() and (target.is_dir() or source.is_dir()):
        target.rename(source.with_name(secrets.token_hex(16)))
    source.replace(target)


def _copy(source: Location, target: Location) -> None:
    """An object store cannot rename. With its group file gone until the end, no reader takes it for whole."""
    if source.is_file():
        old = files_below(target)
        parts = []
        last = (source, target)
    else:
        old = [target] if target.is_file() else files_below(target)
        names = [str(file).removeprefix(f"{source}/") for file in files_below(source)]
        parts = [(source / name, target / name) for name in names if name != GROUP_FILE]
        last = (source / GROUP_FILE, target / GROUP_FILE)
    if target / GROUP_FILE in old:
        with _step(target):
            remove_files([target / GROUP_FILE])
    stale = list(set(old) - {target / GROUP_FILE} - {copy for _, copy in parts})
    for start in range(0, len(stale), REQUESTS_AT_ONCE):
        with _step(target):
            remove_files(stale[start : start + REQUESTS_AT_ONCE])
    for start in range(0, len(parts), REQUESTS_AT_ONCE):
        with _step(target), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda pair: _copy_object(*pair), parts[start : start + REQUESTS_AT_ONCE]))
    with _step(target):
        if is_on_azure(target):
            _upload_copy(*last)
        else:
            _copy_object(*last)


@contextmanager
def _step(target: Location) -> Iterator[None]:
    """A few requests of a long copy. A job that was suspended may have lost its lock between two steps."""
    if not _locks.get()[str(target)].exists():
        raise InputError(f"{target}: another job took over putting it in place")
    with signals_held():
        yield


def _copy_object(source: Location, target: Location) -> None:
    assert not isinstance(source, Path) and not isinstance(target, Path)
    source.fs.cp_file(source.path, target.path)
    if is_on_azure(target):
        # adlfs only starts the copy. The new object is empty until Azure has finished it.
        size = source.stat().st_size
        end = time.monotonic() + LONGEST_WAIT_SECONDS
        while target.stat().st_size != size:
            if time.monotonic() > end:
                raise TimeoutError(f"Azure has not finished the copy to {target}")
            time.sleep(POLL_SECONDS)


def _upload_copy(source: Location, target: Location) -> None:
    """Copy by way of this machine. An upload appears whole, where Azure's own copy is empty at first."""
    assert not isinstance(source, Path) and not isinstance(target, Path)
    with tempfile.TemporaryDirectory(prefix="dskv-") as folder:
        local = str(Path(folder, "copy"))
        source.fs.get_file(source.path, local)
        target.fs.put_file(local, target.path)
