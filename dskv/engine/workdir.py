"""The work folder, which holds all that dskv keeps on disk besides its outputs.

Saved work is named by a fingerprint of what it was made from, and outlives the process if the user chose
the folder. `Scratch` is room for what is only too large for memory, and goes when the job ends.
"""

import atexit
import math
import uuid
import weakref
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dskv.data.arrays import Rows
from dskv.data.contents import Contents
from dskv.engine.codec import from_bytes, to_bytes
from dskv.engine.places import Folder, RelayedArray, sees, where_seen
from dskv.engine.settings import active_client, setting
from dskv.errors import InputError
from dskv.io.locations import is_url, located, names_in, reaching, remove_files, temporary_folder
from dskv.io.output.atomic import atomic_output, writing
from dskv.io.output.staging import scratch_in
from dskv.io.replacements import Location
from dskv.io.stores.store import StoredArray, StoreWriter, has_record, open_store, write_in_place, write_store

Value = TypeVar("Value")
# Intermediate arrays up to this size in all stay in memory, unless they must reach other processes.
MEMORY_BYTES = 512 << 20


@dataclass(frozen=True)
class WorkDir:
    """A local folder or a URL that keeps arrays and other values by name. Tasks may use it if it `is_seen`.

    A name must change with all that its value depends on, so end it with a `fingerprint`.
    """

    path: Location

    @classmethod
    def chosen(cls) -> "WorkDir | None":
        """Return the work folder that the user named, or None if there is none."""
        name = setting("work_dir")
        if name is None:
            return None
        name = str(name).removeprefix("file://")
        if is_url(name):
            return cls(located(name))
        try:
            Path(name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{name}: cannot use it as the work folder: {error.strerror}") from None
        return cls(Path(name).resolve())

    @classmethod
    def current(cls) -> "WorkDir":
        """Return the chosen work folder, or else a temporary one that goes when this process ends."""
        return cls.chosen() or cls(temporary_folder())

    def is_seen(self) -> bool:
        """Return whether this process can use the folder. A worker may have another at that path, or none."""
        return sees(Folder(str(self.path)))

    def array(self, name: str, make: Callable[[], Rows]) -> StoredArray:
        """Return a reference to the array `name`, which `make` supplies the first time."""
        path = str(self.path / f"{name}.zarr")
        if not has_record(path):
            values = make()
            dims = tuple(f"axis_{axis}" for axis in range(len(values.shape)))
            contents = Contents("work", {"values": (dims, values)})
            try:
                if is_url(path):
                    # Objects are written whole, and any other writer of this name writes the same ones.
                    write_in_place(path, contents)
                else:
                    write_store(path, contents, overwrite=False)
            except (InputError, OSError):
                if not has_record(path):  # Otherwise another task stored the same values first.
                    raise
        return open_store(path, "work").array("values")

    def remembered(self, name: str, make: Callable[[], Value]) -> Value:
        """Return the value `name`, which `make` supplies the first time."""
        value = self.load(name)
        if value is None:
            value = make()
            self.save(name, value)
        return value

    def save(self, name: str, value: object) -> None:
        """Keep a value that `codec` can write, in place of any earlier one."""
        with atomic_output(str(self._file(name)), overwrite=True, is_work=True) as staging:
            staging.write_bytes(to_bytes(value))

    def load(self, name: str) -> Any:
        """Return a saved value, or None if it is absent or damaged, so that the work is done again."""
        try:
            return from_bytes(self._file(name).read_bytes())
        except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def has_any(self, prefix: str) -> bool:
        """Return whether the name of anything here starts with `prefix`."""
        return any(name.startswith(prefix) for name in names_in(self.path))

    def remove(self, name: str) -> None:
        """Remove a saved value, if it is there."""
        remove_files([self._file(name)])

    def _file(self, name: str) -> Location:
        return self.path / f"{name}.npz"


class Scratch:
    """Room for the arrays that one pass leaves for the next, cleared when its maker lets go of it.

    It is a folder inside the work folder, named after `purpose`. If the arrays' `size` in bytes is known to
    be small, and the tasks are threads, they stay in memory. A task on a worker gets a copy that clears
    nothing, and that goes through the client if the worker does not see the folder. If the process is killed,
    the next job that needs scratch space removes the folder.
    """

    def __init__(self, purpose: str, size: float = math.inf) -> None:
        self.workdir: WorkDir | None = None
        if size > MEMORY_BYTES or active_client() is not None:
            parent = WorkDir.current().path
            stack = ExitStack()
            with writing(str(parent / purpose), is_work=True), reaching(str(parent)):
                self.workdir = WorkDir(stack.enter_context(scratch_in(parent, purpose)))
            weakref.finalize(self, stack.close)

    def put(self, values: Rows) -> Rows:
        """Keep an array, and return something that reads like it and is cheap to pass between tasks."""
        return values if self.workdir is None else self.store(values)

    def store(self, values: Rows) -> StoredArray:
        """Write an array to the folder."""
        folder = self._folder()
        return RelayedArray.of(where_seen(Folder(str(folder.path)), _stored, folder, values))

    def is_seen(self) -> bool:
        """Return whether this process reaches the folder by itself."""
        return self._folder().is_seen()

    def writer(self) -> StoreWriter:
        """Return a new store, for arrays that tasks fill a part at a time."""
        return StoreWriter(str(self._folder().path / f"{uuid.uuid4().hex}.zarr"))

    def keep(self, owner: object = None) -> None:
        """Keep the arrays for as long as `owner` lives or, without one, until this process ends."""
        # The callbacks do nothing. They only hold a reference to this object until they run.
        if owner is None:
            atexit.register(id, self)
        else:
            weakref.finalize(owner, id, self)

    def _folder(self) -> WorkDir:
        assert self.workdir is not None, "scratch space of a known, small size has no folder"
        return self.workdir


def _stored(folder: WorkDir, values: Rows) -> StoredArray:
    return folder.array(uuid.uuid4().hex, lambda: values)
