"""Where one pass leaves arrays for the next: memory while they are few, else Zarr in the work folder."""

import uuid
from collections.abc import Sequence

import numpy as np

from dskv.data.arrays import Rows
from dskv.engine.settings import active_client
from dskv.engine.sharing import Scratch, stored

MEMORY_BYTES = 512 << 20


class Shelf:
    """Room for about `size` bytes, cleared when the process that made it lets go of it.

    A task gets a copy, which only puts. What it puts is a small reference wherever it must travel.
    """

    def __init__(self, size: float) -> None:
        self.scratch = Scratch("frontend") if size > MEMORY_BYTES or active_client() is not None else None

    def put(self, values: np.ndarray) -> Rows:
        if self.scratch is None:
            return values
        return stored(self.scratch.folder, uuid.uuid4().hex, lambda: values)


class Joined:
    """Matrices on a shelf, read as one."""

    def __init__(self, parts: Sequence[Rows], shelf: Shelf) -> None:
        self.parts, self.shelf = parts, shelf
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape, self.dtype = (int(self.starts[-1]), *parts[0].shape[1:]), parts[0].dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        first, last = np.searchsorted(self.starts, [start, stop - 1], "right") - 1
        pieces = [
            self.parts[part][max(start - int(self.starts[part]), 0) : stop - int(self.starts[part])]
            for part in range(first, last + 1)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
