"""The work folder: arrays stored under a hash of what they hold or of what made them."""

import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dskv.data.arrays import Rows, content_hash
from dskv.data.store import Contents, StoredArray, open_store, write_store
from dskv.engine.settings import active_client, work_folder
from dskv.errors import InputError

INLINE_BYTES = 64 << 10


def stored(folder: Path, name: str, make: Callable[[], Rows]) -> StoredArray:
    """The array kept under `name`, which `make` supplies the first time."""
    path = folder / f"{name}.zarr"
    if not path.exists():
        values = make()
        dims = tuple(f"axis_{axis}" for axis in range(len(values.shape)))
        try:
            write_store(path, Contents("work", {"values": (dims, values)}), overwrite=False)
        except (InputError, OSError):
            if not path.exists():  # Otherwise another task stored the same values first.
                raise
    return open_store(path, "work").array("values")


def reference(array: Rows) -> Rows:
    """Something small that gives workers the rows of `array`."""
    if isinstance(array, np.ndarray) and array.nbytes <= INLINE_BYTES:
        return np.array(array)
    if not isinstance(array, StoredArray):
        array = stored(work_folder(), content_hash(array), lambda: array)
    _require_visible(array.location)
    return array


def freeze(value: Any) -> bytes:
    """Serialise a value for a task graph, with its large arrays as references. It never reaches a file."""

    class Freezer(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            is_large = isinstance(part, np.ndarray) and part.nbytes > INLINE_BYTES
            return reference(part) if is_large and part.dtype.kind in "biuf" else None

    buffer = io.BytesIO()
    Freezer(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def thaw(frozen: bytes) -> Any:
    class Thawer(pickle.Unpickler):
        def persistent_load(self, array: StoredArray) -> np.ndarray:
            return array[...]

    return Thawer(io.BytesIO(frozen)).load()


def _require_visible(location: str) -> None:
    if "://" in location:
        return
    with suppress(StopIteration):
        blind = next(
            worker for worker, seen in active_client().run(Path(location).exists).items() if not seen
        )
        raise InputError(
            f"the worker {blind} cannot see {location}: keep stores and --work-dir on storage that "
            "every worker mounts at the same path"
        )
