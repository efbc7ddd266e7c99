"""Replacements that take more than one step, and what to read while one is unfinished.

A store, or an output of several files, cannot be replaced in one step. So the new output is first written
whole in a hidden folder, and a note beside each destination lists the moves that are about to be made.
Until the first destination changes, readers get the old output. From then on they follow the note to
whatever has not been moved yet, and so get the new one.
"""

import hashlib
import json
import os
import posixpath
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from upath import UPath

Location: TypeAlias = "Path | UPath"
GROUP_FILE = "zarr.json"
ZARR_2_GROUP_FILE = ".zgroup"
STAGING_ID = "[0-9a-f]{32}"
# The versions of a destination that holds nothing, and of a folder that lacks its Zarr group file.
ABSENT = "absent"
INCOMPLETE = "incomplete"
# File systems allow 255 bytes, and a staging folder's name adds 42.
LONGEST_STEM_BYTES = 213


@dataclass(frozen=True)
class Move:
    """A finished output on its way from its staging folder to `target`, whose version was `replaces`."""

    target: Location
    staging_id: str
    replaces: str

    @property
    def source(self) -> Location:
        """Where the finished output waits."""
        return staging_folder(self.target, self.staging_id) / self.target.name

    def is_due(self) -> bool:
        """Whether it is yet to be made. One is dropped if something else has since written the target."""
        found = version(self.target)
        is_free = found in (self.replaces, ABSENT) or (found == INCOMPLETE and self._is_half_copied())
        return is_free and version(self.source) not in (ABSENT, INCOMPLETE)

    def _is_half_copied(self) -> bool:
        """A rename leaves no half of a folder, and a group of Zarr 2 is another program's."""
        return not isinstance(self.target, Path) and not (self.target / ZARR_2_GROUP_FILE).exists()


def hidden_stem(target: Location) -> str:
    """How the names of the hidden files and folders beside `target` start."""
    name = os.fsencode(target.name)
    return f".{target.name if len(name) <= LONGEST_STEM_BYTES else hashlib.sha256(name).hexdigest()}"


def staging_folder(target: Location, staging_id: str) -> Location:
    """The hidden folder in which one job writes towards `target`."""
    return target.with_name(f"{hidden_stem(target)}.{staging_id}.partial")


def note_file(target: Location) -> Location:
    """The note that stands beside `target` while it is being replaced."""
    return target.with_name(f"{hidden_stem(target)}.pending")


def version(target: Location) -> str:
    """Text that changes whenever the file or store at `target` is replaced."""
    if target.is_file():
        if isinstance(target, Path):
            status = target.stat()
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        return object_version(target)
    try:
        return hashlib.sha256((target / GROUP_FILE).read_bytes()).hexdigest()
    except FileNotFoundError:
        return INCOMPLETE if target.exists() else ABSENT


def is_on_azure(location: Location) -> bool:
    """Whether `location` is a URL of Azure's Blob Storage."""
    return not isinstance(location, Path) and location.protocol in ("abfs", "abfss", "az")


def object_version(file: "UPath") -> str:
    """Text that changes whenever the object at a URL is replaced."""
    # `ukey` hashes all that is known of an object, which on Azure includes when it was last read.
    return file.fs.info(file.path)["etag"] if is_on_azure(file) else file.fs.ukey(file.path)


def relative_name(path: Location, folder: Location) -> str:
    """The name of `path` as seen from `folder`, with forward slashes on any system."""
    if not isinstance(path, Path):
        return posixpath.relpath(str(path), str(folder))
    try:
        return Path(os.path.relpath(path, str(folder))).as_posix()
    except ValueError:  # On Windows, no relative name leads to another drive.
        return path.absolute().as_posix()


def write_notes(moves: list[Move]) -> None:
    """Announce `moves` beside each of their targets."""
    for move in moves:
        # Relative names hold wherever the folder is mounted.
        entries = [
            [relative_name(each.target, move.target.parent), each.staging_id, each.replaces] for each in moves
        ]
        note = note_file(move.target)
        draft = move.source.with_name(note.name) if isinstance(note, Path) else note
        draft.write_bytes(json.dumps(entries).encode())
        if isinstance(draft, Path):
            draft.replace(str(note))


def read_note(target: Location) -> list[Move]:
    """The moves that the note beside `target` lists, or none if there is no sound note."""
    try:
        note = note_file(target)
        if isinstance(note, Path) and _is_from_a_stranger(note):
            return []
        moves = [
            Move((target.parent / name).resolve(), staging_id, replaces)
            for name, staging_id, replaces in json.loads(note.read_bytes())
        ]
        return moves if all(re.fullmatch(STAGING_ID, move.staging_id) for move in moves) else []
    except (FileNotFoundError, PermissionError, ValueError, TypeError):
        return []
    except OSError:
        if isinstance(target, Path):  # No file can have the note's name.
            return []
        raise


def _is_from_a_stranger(note: Path) -> bool:
    """In a folder such as /tmp, others may add files but not replace ours, so their notes do not count."""
    owner = note.stat().st_uid
    # Windows has no such folders, and no `getuid`.
    return bool(note.parent.stat().st_mode & stat.S_ISVTX) and owner != os.getuid()


def has_begun(moves: list[Move]) -> bool:
    """Whether all of `moves` were announced and a target has changed, so that there is no way back."""
    is_announced = all(read_note(move.target) == moves for move in moves)
    return is_announced and any(version(move.target) != move.replaces for move in moves)


def current(location: Location) -> Location:
    """Where to read `location`: itself, unless its replacement was cut short or is under way."""
    if isinstance(location, Path):
        # This runs for each of what may be a million files, so the usual case takes two system calls.
        if location.name and not (os.path.lexists(str(note_file(location))) or os.path.islink(location)):  # noqa: PTH114
            return location
    elif location.protocol in ("http", "https"):
        return location
    target = Path(os.path.realpath(location)) if isinstance(location, Path) else location.resolve()
    moves = read_note(target)
    for move in moves:
        if move.target == target and has_begun(moves) and move.is_due():
            return move.source
    return location
