"""Outputs that appear whole or not at all, however the job ends and whoever else is writing."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dskv.data.arrays import READ_BYTES
from dskv.errors import InputError, option
from dskv.io.locations import MORE_TEMPORARY_ROOM, PathLike, is_url, located, names_in, reaching
from dskv.io.output.publishing import finish_replacement, locked, make_moves, remove_notes, signals_held
from dskv.io.output.staging import Staging, abandoned_bytes, remove_if_abandoned, staging_for
from dskv.io.replacements import GROUP_FILE, Location, Move, version, write_notes

if TYPE_CHECKING:
    from upath import UPath

# Set by the command, so that it can say after an interrupt what it had changed.
written_outputs: ContextVar[list[str] | None] = ContextVar("written_outputs", default=None)
# What file managers and NFS leave in a folder unasked.
_LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|\.nfs\w+|Thumbs\.db|desktop\.ini")
logger = logging.getLogger("dskv")


class WriteError(InputError, OSError):
    """An output or a work file that the system would not take, as on a full disk."""


@dataclass
class _Output:
    """A finished output, and the name by which the user knows it."""

    path: PathLike
    overwrite: bool
    staging: Staging
    is_work: bool


@dataclass
class _Upload:
    """A finished local file that is meant for a URL."""

    path: PathLike
    overwrite: bool
    local: Path


@dataclass
class _Group:
    """Outputs that take their names together, and the staging folders that are open until then."""

    stack: ExitStack
    outputs: list[_Output] = field(default_factory=list)
    uploads: list[_Upload] = field(default_factory=list)


_group: ContextVar[_Group | None] = ContextVar("group", default=None)


def check_output(path: PathLike, overwrite: bool, is_work: bool = False) -> None:
    """Refuse a destination that cannot or must not be written. Call it before long work.

    If a killed job was half-way through replacing it, that is completed first.

    Parameters
    ----------
    path
        The output's name or URL.
    overwrite
        Whether an existing file or dskv store may be replaced.
    is_work
        Whether it lies in the work folder, which errors then name.
    """
    # URLs are written as on an object store, with no rename, so a kill would leave half a file.
    if str(path).startswith(("file://", "local://")):
        raise InputError(f"{path}: to write on this machine, give a plain path, not a URL")
    target = located(path)
    with writing(path, is_work), reaching(path):
        if not is_url(path):
            _require_writable_folder(target, path)
        elif not target.parents[-1].is_dir():
            raise InputError(f"{path}: its bucket does not exist; create it first")
        for move in finish_replacement(target.resolve()):
            remove_if_abandoned(move.target, move.staging_id, take_over=True)
        if not target.is_file():
            if not target.exists():
                return
            _require_own_store(target, path)
    if not overwrite:
        raise InputError(f"{path} exists: pass {option('overwrite', True)} to replace it")


def _require_writable_folder(target: Path, path: PathLike) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        target.stat()  # This reports a loop of links, or a name that is too long.
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{path} is a device or a pipe, which dskv cannot write to: give a file's name")
    folder = target.resolve().parent
    if not (target.parent.is_dir() and folder.is_dir()):
        raise InputError(f"{path}: its folder does not exist; create it first")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"you may not write in {folder}")


def _require_own_store(target: Location, path: PathLike) -> None:
    """A folder is replaced only if dskv wrote everything in it."""
    names = names_in(target)
    group = (target / GROUP_FILE).read_bytes() if GROUP_FILE in names else b""
    if b'"dskv_checksum"' not in group:
        raise InputError(
            f"{path} exists and is neither a plain file nor a dskv store, so it is never replaced: choose "
            "another name, or move it away"
        )
    try:
        arrays = {name.partition("/")[0] for name in json.loads(group)["attributes"]["dskv"]["arrays"]}
    except (ValueError, KeyError, TypeError, AttributeError):
        return  # Writing it again is how a damaged store is mended.
    others = sorted(name for name in set(names) - {GROUP_FILE, *arrays} if not _LITTER.fullmatch(name))
    if others:
        raise InputError(
            f"{path} holds {others[0]!r}, which dskv did not put there: move that out, or choose another name"
        )


def check_space(path: PathLike, size: float, remedy: str) -> None:
    """Refuse an output of about `size` bytes that its disk cannot hold."""
    if is_url(path):
        return
    free = shutil.disk_usage(Path(path).resolve().parent).free
    if size > free:
        free += abandoned_bytes(Path(path).resolve())
    if size > free:
        unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB")
        raise InputError(
            f"{path} would take {size / unit:,.1f} {name}, but its disk has {free / unit:,.1f} {name} free: "
            f"{remedy}"
        )


def writing(path: PathLike, is_work: bool = False) -> AbstractContextManager[None]:
    """Report a full disk, or any other failure to write `path` in the block, as one clear error."""
    if is_work:
        remedy = f"choose another place with {option('work_dir')}"
        return _write_faults(f"cannot keep work files in {located(path).parent}", remedy)
    return _write_faults(f"{path}: cannot write it")


@contextmanager
def _write_faults(message: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = _system_fault(error)
        if cause is None:
            raise
        raise WriteError(f"{message} ({cause}): {remedy}" if remedy else f"{message} ({cause})") from None


def _system_fault(error: Exception) -> str | None:
    """The system's own words for why a call failed, or None if `error` is of another kind."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    # polars gives the number only in its message.
    if number := re.search(r"\(os error (\d+)\)", str(error)):
        return os.strerror(int(number[1]))
    return str(error) if isinstance(error, OSError) else None


@contextmanager
def together() -> Iterator[None]:
    """Make the outputs that are written in the block appear together at its end, or not at all."""
    with _grouped(is_work=False) as group:
        token = _group.set(group)
        try:
            yield
        finally:
            _group.reset(token)


@contextmanager
def atomic_output(path: PathLike, overwrite: bool, is_work: bool = False) -> Iterator[Path]:
    """Write one file, which takes its name only if the block succeeds.

    Parameters
    ----------
    path
        The file's final name or URL.
    overwrite
        Whether an existing file or dskv store may be replaced.
    is_work
        Whether it belongs to the work folder. Such a file appears at once, even inside `together`.

    Yields
    ------
    A hidden local path to write to.
    """
    if not is_url(path):
        with writing(path, is_work), _staged(path, overwrite, is_work=is_work) as output:
            yield Path(str(output))
        return
    check_output(path, overwrite)
    with _grouped(is_work) as group:
        with _write_faults(f"{path}: cannot prepare it in {tempfile.gettempdir()}", MORE_TEMPORARY_ROOM):
            folder = group.stack.enter_context(tempfile.TemporaryDirectory(prefix="dskv-"))
            local = Path(folder, located(path).name)
            yield local
        group.uploads.append(_Upload(path, overwrite, local))


@contextmanager
def atomic_store(
    path: PathLike, overwrite: bool, job: str | None = None, keep: bool = False, is_work: bool = False
) -> Iterator[str]:
    """Write a store, which takes its name only if the block succeeds.

    Parameters
    ----------
    path, overwrite, is_work
        As for `atomic_output`.
    job
        A hash of all that decides its contents. What a killed run of the same job left is offered again.
    keep
        Whether to leave the unfinished store after an interrupt too.

    Yields
    ------
    A hidden location beside `path`, which workers can write to.
    """
    with writing(path, is_work), _staged(path, overwrite, job, keep, is_work) as output:
        yield str(output)


@contextmanager
def _staged(
    path: PathLike, overwrite: bool, job: str | None = None, keep: bool = False, is_work: bool = False
) -> Iterator[Location]:
    check_output(path, overwrite, is_work)
    with _grouped(is_work) as group:
        with writing(path, is_work), reaching(path):
            staging = group.stack.enter_context(staging_for(located(path).resolve(), job, keep))
        yield staging.output
        group.outputs.append(_Output(path, overwrite, staging, is_work))


@contextmanager
def _grouped(is_work: bool) -> Iterator[_Group]:
    """Join the group that `together` has opened, or make one and publish its outputs at the end."""
    group = _group.get()
    if group is not None and not is_work:
        yield group
        return
    with ExitStack() as stack:
        group = _Group(stack)
        yield group
        for upload in group.uploads:
            with reaching(upload.path):
                _upload(upload, group, is_work)
        # One note cannot speak for two buckets, or for a bucket and a disk.
        by_root: dict[str, list[_Output]] = {}
        for output in group.outputs:
            by_root.setdefault(str(output.staging.target.parents[-1]), []).append(output)
        for outputs in by_root.values():
            with writing(outputs[0].path, is_work):
                _publish(outputs)


def _upload(upload: _Upload, group: _Group, is_work: bool) -> None:
    """A lone object appears whole, so it goes straight to its name. Any other goes to a staging folder."""
    target = located(upload.path).resolve()
    if len(group.uploads) + len(group.outputs) == 1 and not target.is_dir():
        check_output(upload.path, upload.overwrite)
        with signals_held():
            if upload.overwrite:
                target.fs.put_file(str(upload.local), target.path)
            else:
                _create_object(upload.local, target)
            _record(upload.path, is_work)
    else:
        staging = group.stack.enter_context(staging_for(target, None, keep=False))
        target.fs.put_file(str(upload.local), located(str(staging.output)).path)
        group.outputs.append(_Output(upload.path, upload.overwrite, staging, is_work))


def _create_object(local: Path, target: "UPath") -> None:
    """Upload a file without replacing one that has just appeared."""
    try:
        target.fs.put_file(str(local), target.path, mode="create")
    except OSError:
        if not target.is_file():
            raise
        # If the answer to an upload is lost, it is sent again, and then finds its own object in the way.
        with local.open("rb") as ours, target.open("rb") as found:
            while (block := ours.read(READ_BYTES)) == found.read(READ_BYTES):
                if not block:
                    return
        raise InputError(f"{target} was written by another job meanwhile") from None


def _publish(outputs: list[_Output]) -> None:
    first = outputs[0]
    if len(outputs) == 1 and not is_url(first.path):
        source, target = Path(str(first.staging.output)), Path(str(first.staging.target))
        if not first.overwrite or (source.is_file() and not target.is_dir()):
            _require_publishable(first)
            with signals_held():
                if first.overwrite or source.is_dir() or not _link(source, target):
                    source.replace(target)
                _record(first.path, first.is_work)
            return
    with reaching(first.path), locked([output.staging.target for output in outputs]):
        for output in outputs:
            _require_publishable(output)
        _publish_in_steps(outputs)


def _require_publishable(output: _Output) -> None:
    # Another job may have taken the name meanwhile.
    check_output(output.path, output.overwrite)
    if not output.staging.lease.exists():
        raise InputError(
            f"{output.path}: its unfinished files were deleted, or taken over by another run, while it was "
            "being written; run this again"
        )


def _link(written: Path, target: Path) -> bool:
    """Publish a file without replacing one that has just appeared. False where links are unsupported."""
    try:
        target.hardlink_to(written)
    except FileExistsError:
        raise InputError(f"{target} was written by another job meanwhile") from None
    except OSError:
        return False
    return True


def _publish_in_steps(outputs: list[_Output]) -> None:
    path = outputs[0].path
    moves = [Move(each.staging.target, each.staging.id, version(each.staging.target)) for each in outputs]
    is_kept = True
    has_changed = True
    try:
        with signals_held():
            write_notes(moves)
        make_moves(moves)
        remove_notes(moves)
        is_kept = False
    except BaseException as error:
        # A request that failed may yet be carried out, so after one the finished output is always kept.
        is_interrupt = isinstance(error, KeyboardInterrupt)
        with suppress(Exception):
            has_changed = any(version(move.target) != move.replaces for move in moves)
            due = [move for move in moves if has_changed and move.is_due()]
            if due and is_interrupt:
                # Other programs do not follow the notes, so they would find nothing there.
                logger.warning("finishing the copy to %s first; interrupt again to stop at once", path)
                make_moves(due)
            if is_interrupt or not (due or is_url(path)):
                remove_notes(moves)
                is_kept = False
        if is_kept and isinstance(error, Exception):
            cause = _system_fault(error) or str(error).partition("\n")[0]
            raise InputError(
                f"{path}: cannot put it in place ({cause}); run this again. Until then, the finished output "
                f"is kept at {moves[0].source}"
            ) from None
        raise
    finally:
        for output in outputs:
            output.staging.is_kept = is_kept
            if has_changed:
                _record(output.path, output.is_work)


def _record(path: PathLike, is_work: bool) -> None:
    if not is_work and (written := written_outputs.get()) is not None:
        written.append(str(path))
