"""Outputs that appear whole or not at all, however the job ends and whoever else is writing."""

import glob
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dskv.data.locations import PathLike, is_url, located, reaching, remove_tree
from dskv.errors import InputError

GROUP_FILE, LOCK_FILE = "zarr.json", "dskv.lock"
# A staging folder that has had no lock for this long is what a stray writer left.
SECONDS_TO_LOCK = 60


def check_output(path: PathLike, overwrite: bool) -> None:
    """Refuse a destination that cannot or must not be written. Call it before long work."""
    # URLs are written as on an object store, with no rename, so a kill would leave half a file.
    if str(path).startswith(("file://", "local://")):
        raise InputError(f"{path}: to write on this machine, give a plain path, not a URL")
    target = located(path)
    with reaching(path):
        if not (target.parents[-1] if is_url(path) else target.parent).is_dir():
            parent = "bucket" if is_url(path) else "folder"
            raise InputError(f"{path}: its {parent} does not exist; create it first")
        if not target.exists():
            return
        if not (target.is_file() or (target / GROUP_FILE).is_file()):
            raise InputError(f"{path} exists and is neither a plain file nor a store: choose another name")
    if not overwrite:
        raise InputError(f"{path} exists: pass --overwrite (overwrite=True in Python) to replace it")


def check_space(path: PathLike, size: float, remedy: str) -> None:
    """Refuse an output of about `size` bytes that its disk cannot hold."""
    free = size if is_url(path) else shutil.disk_usage(Path(path).resolve().parent).free
    if size > free:
        free += _abandoned_bytes(Path(path).resolve())
    if size > free:
        raise InputError(
            f"{path} would take {size / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} GB free: {remedy}"
        )


def _abandoned_bytes(target: Path) -> int:
    """What killed jobs wrote towards `target`. The next job either resumes it or removes it."""
    total = 0
    for staging in _stagings(target):
        with ExitStack() as held, suppress(OSError):
            if _locked(staging / LOCK_FILE, held):
                total += sum(file.stat().st_size for file in staging.rglob("*"))
    return total


@contextmanager
def atomic_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden local path to write one file to. It becomes `path` only on success."""
    check_output(path, overwrite)
    if not is_url(path):
        with _staged_beside(path, overwrite, None, False) as written:
            yield written
        return
    target = located(path)
    with tempfile.TemporaryDirectory(prefix="dskv-") as folder:
        yield Path(folder, target.name)
        check_output(path, overwrite)
        with reaching(path):
            target.fs.put_file(
                f"{folder}/{target.name}", target.path, mode="overwrite" if overwrite else "create"
            )


@contextmanager
def atomic_store(
    path: PathLike, overwrite: bool, job: str | None = None, keep: bool = False
) -> Iterator[str]:
    """The same for a store, at a location that workers can write to.

    `job` is a hash of all that decides its contents. What a killed run of the same job left is offered
    again; `keep` leaves it after an interrupt too.
    """
    check_output(path, overwrite)
    stage: Any = _staged_at_url if is_url(path) else _staged_beside
    with stage(path, overwrite, job, keep) as written:
        yield str(written)


@contextmanager
def _staged_beside(path: PathLike, overwrite: bool, job: str | None, keep: bool) -> Iterator[Path]:
    target = Path(path).resolve()
    with ExitStack() as locks:
        try:
            staging = _claim(target, job, locks)
        except OSError as error:
            raise InputError(f"{path}: cannot write in {target.parent}: {error.strerror}") from None
        written, interrupted = staging / target.name, False
        try:
            yield written
            # Another job may have taken the name meanwhile.
            check_output(path, overwrite)
            if not (staging / LOCK_FILE).exists():
                raise InputError(f"{path}: its unfinished files were deleted while it was being written")
            if target.exists() and (target.is_dir() or written.is_dir()):
                target.rename(staging / f"{target.name}.replaced")
            if overwrite or written.is_dir() or not _link(written, target):
                written.replace(target)
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            _settle_replaced(staging, target)
            if not (interrupted and keep):
                remove_tree(staging)


def _settle_replaced(staging: Path, target: Path) -> None:
    """Put the old output back if no new one took its name. Else rename it, as deleting may stop halfway."""
    if (old := staging / f"{target.name}.replaced").exists():
        old.rename(staging / secrets.token_hex(16) if target.exists() else target)


def _link(written: Path, target: Path) -> bool:
    """Publish a file without replacing one that has just appeared. False where links are unsupported."""
    try:
        target.hardlink_to(written)
    except FileExistsError:
        raise InputError(f"{target} was written by another job meanwhile") from None
    except OSError:
        return False
    return True


def _stagings(target: Path) -> Iterator[Path]:
    return target.parent.glob(f".{glob.escape(target.name)}.{'?' * 32}.partial")


def _claim(target: Path, job: str | None, locks: ExitStack) -> Path:
    """A staging folder locked by this process. Those of dead jobs are removed, unless one is `job`'s."""
    wanted = target.with_name(f".{target.name}.{job or secrets.token_hex(16)}.partial")
    for staging in _stagings(target):
        with ExitStack() as held, suppress(OSError):
            if not (staging / LOCK_FILE).exists():
                if time.time() - staging.stat().st_mtime > SECONDS_TO_LOCK:
                    remove_tree(staging)
            elif _locked(staging / LOCK_FILE, held):
                # A job killed between its two renames holds the only copy of the old output.
                _settle_replaced(staging, target)
                if staging != wanted:
                    remove_tree(staging)
    if job is not None and wanted.exists():
        if (wanted / LOCK_FILE).exists() and _locked(wanted / LOCK_FILE, locks):
            return wanted
        return _claim(target, None, locks)
    wanted.mkdir()
    # Locked before it has its name, so that no other job can take this one for dead.
    (fresh := wanted / f"{LOCK_FILE}.new").touch()
    _locked(fresh, locks)
    fresh.rename(wanted / LOCK_FILE)
    return wanted


def _locked(file: Path, stack: ExitStack) -> bool:
    """Try for a lock that the system releases when its holder dies. Some file systems have none."""
    try:
        import fcntl

        fcntl.flock(stack.enter_context(file.open("r+")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (OSError, ImportError):
        return False
    return True


@contextmanager
def _staged_at_url(path: PathLike, overwrite: bool, job: str | None, keep: bool) -> Iterator[Any]:
    """An object store cannot rename, so the finished store is copied into place, its record last."""
    target = located(path)
    staging, lock = (
        target.with_name(f"{target.name}.{end}")
        for end in (f"{job or secrets.token_hex(16)}.partial", "lock")
    )
    # Runs of one job share its prefix. Each leaves a mark, which goes if anyone removes the prefix.
    mark = staging / f"{LOCK_FILE}.{secrets.token_hex(16)}"
    busy = InputError(f"{path}: another job is putting it in place; if none is, delete {lock}")
    is_kept = False
    try:
        with reaching(path):
            mark.write_bytes(b"")
            if lock.exists():
                is_kept = job is not None
                raise busy
        yield staging
        with reaching(path), ExitStack() as held:
            try:
                lock.fs.pipe_file(lock.path, b"", mode="create")
            except FileExistsError:
                is_kept = job is not None
                raise busy from None
            held.callback(lock.unlink)
            check_output(path, overwrite)
            if not mark.exists():
                raise InputError(f"{path}: another run of the same job finished first")
            is_kept = True  # From here on it may be the only whole store.
            with reaching(path, f"; the finished store is kept at {staging}"):
                _copy_store(staging, target)
            remove_tree(staging)
    except BaseException as error:
        with suppress(Exception):  # The server itself may be what failed.
            mark.unlink(missing_ok=True)
            is_kept = is_kept or (keep and isinstance(error, KeyboardInterrupt))
            if not (is_kept or any(staging.glob(f"{LOCK_FILE}.*"))):
                remove_tree(staging)
        raise


def _copy_store(source: Any, target: Any) -> None:
    files = source.fs
    # Until the last write, the target is a group with no record: incomplete, and open to --overwrite.
    (target / GROUP_FILE).write_text('{"zarr_format": 3, "node_type": "group"}')
    if stale := set(files.find(target.path)) - {(target / GROUP_FILE).path}:
        files.rm(list(stale))
    skipped = (source / GROUP_FILE).path, f"{(source / LOCK_FILE).path}."
    parts = [part for part in files.find(source.path) if not part.startswith(skipped)]
    files.copy(parts, [target.path + part.removeprefix(source.path) for part in parts], on_error="raise")
    (target / GROUP_FILE).write_bytes((source / GROUP_FILE).read_bytes())
