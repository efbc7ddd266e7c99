"""Telling a live job's folder from a dead job's, on any file system or object store.

`flock` cannot do that. It is local to a node on GPFS and on some Lustre mounts, object stores have none,
and NFS will not remove a folder while its lock file is open. So a job marks its folder with a lease: an
empty file that is named after its process and touched every few seconds. On the same machine the process
itself is looked up. From another, only the time of the last touch tells.
"""

import functools
import getpass
import hashlib
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dskv.io.locations import names_in, remove_files, remove_if_empty
from dskv.io.replacements import Location

LEASE_PREFIX = "dskv.lock"
TOUCH_EVERY_SECONDS = 3.0
# A job that is silent for this long has stopped, so another may carry on its work.
STOPPED_AFTER_SECONDS = 30.0
# It may only be suspended, so its work is not deleted until much later.
DEAD_AFTER_SECONDS = 24 * 3600.0
CLOCKS_DIFFER_BY_SECONDS = 900.0
logger = logging.getLogger("dskv")
# The names of the leases that this process holds.
_held: set[str] = set()


@contextmanager
def leased(folder: Location, take_over: bool = False) -> Iterator["Location | None"]:
    """Have `folder` to oneself for the length of the block. It is created, and removed if it is left empty.

    Parameters
    ----------
    folder
        A local folder or a prefix on an object store.
    take_over
        Whether to take it from a job on another machine that has stopped but is not known to be dead.
        Finding that out can take `STOPPED_AFTER_SECONDS`.

    Yields
    ------
    The lease file, which exists for as long as nobody takes the folder over, or None if it is in use.
    """
    earlier = _leases(folder)
    is_given_up = _has_stopped if take_over else _is_dead
    if not all(map(is_given_up, earlier)):
        yield None
        return
    process = os.getpid()
    lease = folder / f"{LEASE_PREFIX}.{_machine()}.{process}.{_started(process)}.{secrets.token_hex(8)}"
    _held.add(lease.name)
    try:
        # Each of two rivals writes before it looks, so at least one sees the other and gives way.
        if _create(lease) and set(_leases(folder)) <= {lease, *earlier}:
            remove_files(earlier)
            with _kept_fresh(lease):
                yield lease
        else:
            yield None
    finally:
        _held.discard(lease.name)
        if os.getpid() == process:  # A forked child leaves its parent's lease alone.
            with suppress(Exception):  # The storage itself may be what failed.
                remove_files([lease])
                remove_if_empty(folder)


def is_idle(folder: Location) -> bool:
    """Whether no job appears to be working in `folder` now. This is a guess, never a reason to delete it."""
    return all(_is_dead(lease, STOPPED_AFTER_SECONDS) for lease in _leases(folder))


def _leases(folder: Location) -> list[Location]:
    return [folder / name for name in names_in(folder) if name.startswith(LEASE_PREFIX)]


def _create(lease: Location) -> bool:
    if isinstance(lease, Path):
        with suppress(FileExistsError):
            lease.parent.mkdir()
        try:
            lease.touch()
        except FileNotFoundError:  # A rival has just removed the folder.
            return False
    else:
        lease.write_bytes(b"")
    return True


@contextmanager
def _kept_fresh(lease: Location) -> Iterator[None]:
    done = threading.Event()

    def touch_until_done() -> None:
        while not done.wait(TOUCH_EVERY_SECONDS):
            with suppress(Exception):  # The job's own writes report any fault in the storage.
                if isinstance(lease, Path):
                    os.utime(lease)
                elif lease.exists():
                    lease.write_bytes(b"")

    thread = threading.Thread(target=touch_until_done, name="dskv-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        if thread is not threading.current_thread():  # Garbage may be collected in any thread.
            thread.join()


@functools.cache
def _machine() -> str:
    """Equal for two processes only if each can look the other up. A container counts as a machine."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()  # Windows has no `getuid`.
    identity = [socket.gethostname(), str(user)]
    with suppress(OSError):  # Only Linux has these.
        identity.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        identity.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(" ".join(identity).encode()).hexdigest()[:16]


def _started(process: int) -> int:
    """The tick at which a process started, which tells it from a later one of its id. 0 if not known."""
    try:
        return int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[19])
    except OSError:
        return 0


def _local_process(lease: Location) -> tuple[int, int] | None:
    """The id of the lease's process and when it started, if that is on this machine."""
    match = re.fullmatch(rf"{LEASE_PREFIX}\.{_machine()}\.(\d+)\.(\d+)\.\w+", lease.name)
    return (int(match[1]), int(match[2])) if match else None


def _is_dead(lease: Location, silent_for: float = DEAD_AFTER_SECONDS) -> bool:
    local = _local_process(lease)
    if local is None:
        return time.time() - _touched_at(lease) > silent_for
    process, started = local
    if process == os.getpid():
        return lease.name not in _held
    if started and _started(process) not in (0, started):
        return True
    import psutil

    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _has_stopped(lease: Location) -> bool:
    """Watch the lease of another machine, since that machine's clock may not agree with ours."""
    if _is_dead(lease, CLOCKS_DIFFER_BY_SECONDS):
        return True
    if _local_process(lease) is not None:
        return False
    touched_at = _touched_at(lease)
    if _is_touched_within(lease, touched_at, 2 * TOUCH_EVERY_SECONDS):
        return False
    logger.info(
        "waiting up to %.0f s to be sure that an earlier job, on another machine or in another container, "
        "has stopped",
        STOPPED_AFTER_SECONDS,
    )
    return not _is_touched_within(lease, touched_at, STOPPED_AFTER_SECONDS - 2 * TOUCH_EVERY_SECONDS)


def _is_touched_within(lease: Location, touched_at: float, seconds: float) -> bool:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(TOUCH_EVERY_SECONDS / 20)
        if _touched_at(lease) != touched_at:
            return True
    return False


def _touched_at(lease: Location) -> float:
    """The time of the last touch, or 0 if the lease has been given up."""
    try:
        if isinstance(lease, Path):
            lease.read_bytes()  # Opening it makes NFS ask the server, not its cache.
        return lease.stat().st_mtime
    except FileNotFoundError:
        return 0
