"""Giving the workers of a cluster the rows of a matrix that the client has.

Workers read in place what they see. Anything else is sent in chunks, each the result of a task that asks the
client for it. So Dask passes a chunk on between workers, and fetches it again only if all its copies are
lost. The workers keep the chunks for as long as the caller's program keeps the matrix.
"""

import bisect
import hashlib
import itertools
import math
import threading
import uuid
import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dskv.data.arrays import Rows, SelectedRows, spans
from dskv.data.streaming import map_ahead
from dskv.engine import relay
from dskv.engine.fingerprints import fingerprint
from dskv.engine.places import Folder, Place, places_of, sees, workers_see
from dskv.engine.workdir import MEMORY_BYTES, Scratch, WorkDir
from dskv.errors import InputError
from dskv.io.stores.store import StoredArray

if TYPE_CHECKING:
    from dask.array import Array
    from distributed import Client, Future

# An array up to this size travels inside a task.
INLINE_BYTES = 64 << 10
CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class RowsAtClient:
    """A matrix as a task sees it, whose rows the client reads for it. They are those of the input `name`.

    With `needs_workers`, the client itself has the cluster compute some of them.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    needs_workers: bool
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with relay.thread_freed() if self.needs_workers else nullcontext():
            return relay.ask(_read, self.name, rows)


@dataclass(eq=False)
class Input:
    """Values that workers may ask the client for, through `reader`. `sources` are matrices that have them.

    `chunks` are the futures of the runs of rows that were sent, by their numbers. `copy` is set instead if
    the values were copied to a work folder that the workers see, and `lazy` if Dask computes them.
    """

    runs: list[slice]
    reader: RowsAtClient
    sources: "weakref.WeakValueDictionary[int, Any]" = field(default_factory=weakref.WeakValueDictionary)
    checksums: dict[str, bytes] = field(default_factory=dict)
    chunks: "dict[int, Future]" = field(default_factory=dict)
    copy: StoredArray | None = None
    lazy: "Array | None" = None

    @property
    def name(self) -> str:
        return self.reader.name


# In a client's process: the inputs by name, by client and contents, and by client and source. The last
# keeps an input until its sources have gone.
_by_name: "weakref.WeakValueDictionary[str, Input]" = weakref.WeakValueDictionary()
_by_contents: "weakref.WeakValueDictionary[tuple[str, str], Input]" = weakref.WeakValueDictionary()
_by_source: dict[tuple[str, int, str], Input] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class SharedRows:
    """A matrix as the client passes it to tasks. They receive something else that reads like it.

    With `places`, workers read `source` there. Without, a task gets the chunks of `input` that hold its
    `rows`, which by default are all.
    """

    source: Rows
    input: Input
    places: Sequence[Place] = ()
    rows: slice | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.source[rows]

    def chunk_numbers(self) -> range:
        """Return the numbers of the chunks that a task needs."""
        runs = self.input.runs
        if self.rows is None:
            return range(len(runs))
        first = bisect.bisect_right(runs, self.rows.start, key=lambda run: run.start) - 1
        last = bisect.bisect_left(runs, self.rows.stop, key=lambda run: run.start)
        return range(first, max(first + 1, last))


@dataclass(frozen=True)
class Chunks:
    """A matrix as a task sees it, of which it holds only the consecutive `parts` from the row `first` on."""

    shape: tuple[int, ...]
    dtype: np.dtype
    first: int
    parts: Sequence[np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.shape[0])
        pieces, top = [], self.first
        for part in self.parts:
            if top < stop and start < top + len(part):
                pieces.append(part[max(start - top, 0) : stop - top])
            top += len(part)
        assert start >= stop or (self.first <= start and stop <= top), "a task read beyond its own rows"
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [self.parts[0][:0]])
        return aligned(values[::step])


@dataclass(frozen=True)
class RowsInPlace:
    """A matrix in files, as a task sees it. A worker that does not see them reads `otherwise`."""

    source: Rows
    places: Sequence[Place]
    otherwise: RowsAtClient

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return (self.source if all(map(sees, self.places)) else self.otherwise)[rows]


def aligned(values: np.ndarray) -> np.ndarray:
    """Dask may deliver an array at any address, and NumPy sums one that is not aligned in another order."""
    return values if values.flags.aligned else values.copy(order="K")


def shared(client: "Client", matrix: Rows) -> Rows:
    """Return what to pass to the tasks of `client`, so that they can read rows of `matrix`."""
    if isinstance(matrix, SharedRows) or (isinstance(matrix, StoredArray) and matrix.version is None):
        return matrix  # Each worker finds its own way to scratch space.
    if _size(matrix) and (lazy := _dask_array(client, matrix)) is not None:
        return SharedRows(matrix, _lazy_input(client, matrix, lazy))
    if _size(matrix) <= INLINE_BYTES:
        return np.array(matrix[:])
    places = places_of(matrix)
    if places and workers_see(client, places):
        return SharedRows(matrix, _unsent_input(client, matrix), places)
    rows = sent(client, matrix)
    if _size(matrix) > MEMORY_BYTES and not rows.input.chunks and rows.input.copy is None:
        rows.input.copy = _copy_in_work_folder(client, matrix)
    return rows


def sent(client: "Client", matrix: Rows) -> SharedRows:
    """Return `matrix` as chunks for the workers of `client`, who may have them already."""
    if not isinstance(matrix, np.ndarray):
        return SharedRows(matrix, _input(client, matrix, fingerprint(matrix)))
    # The caller may change an array before any worker has asked for it, so its checksums are taken now.
    runs = _runs(matrix)
    checksums = list(map_ahead(lambda run: _checksum(matrix[run]), runs))
    found = _input(client, matrix, fingerprint(matrix.shape, matrix.dtype.str, checksums))
    found.checksums.update(zip(map(repr, runs), checksums, strict=True))
    return SharedRows(matrix, found)


def on_demand(client: "Client", matrix: Rows) -> Rows:
    """Return a matrix that any task of `client` can read, with no help from the graph that it is in."""
    relay.serve(client)
    reader, places = _unsent_input(client, matrix).reader, places_of(matrix)
    return RowsInPlace(matrix, places, reader) if places else reader


def only(matrix: Rows, rows: slice) -> Rows:
    """Return a shared matrix for a task that reads no more than these rows of it."""
    return replace(matrix, rows=rows) if isinstance(matrix, SharedRows) and not matrix.places else matrix


def _unsent_input(client: "Client", matrix: Rows) -> Input:
    return _input(client, matrix, f"in place {id(matrix)}")


def _input(client: "Client", matrix: Rows, contents: str) -> Input:
    # An array has one input, since a change to its values ends the one before. A file may have two: one that
    # is read in place and one that is sent.
    key = client.id, id(matrix), "" if isinstance(matrix, np.ndarray) else contents
    with _lock:
        found = _by_contents.get((client.id, contents))
        if found is None:
            found = Input(_runs(matrix), RowsAtClient(matrix.shape, matrix.dtype, _needs_workers(matrix)))
            _by_contents[client.id, contents] = _by_name[found.name] = found
        if key in _by_source:
            del _by_source[key].sources[id(matrix)]
        else:
            weakref.finalize(matrix, _by_source.pop, key, None)
        _by_source[key] = found
        found.sources[id(matrix)] = matrix
    return found


def _runs(matrix: Rows) -> list[slice]:
    return spans(matrix.shape[0], max(1, CHUNK_BYTES * matrix.shape[0] // max(1, _size(matrix))))


def _needs_workers(matrix: Rows) -> bool:
    """Whether it is a Dask array, or is put together from `parts` of which one is."""
    parts = [matrix.source] if isinstance(matrix, SelectedRows) else getattr(matrix, "parts", ())
    return hasattr(matrix, "on_cluster") or any(map(_needs_workers, parts))


def _dask_array(client: "Client", matrix: Rows) -> "Array | None":
    if isinstance(matrix, SelectedRows):
        source = _dask_array(client, matrix.source)
        return None if source is None else source[matrix.rows]
    return matrix.on_cluster(client) if hasattr(matrix, "on_cluster") else None


def _lazy_input(client: "Client", matrix: Rows, array: "Array") -> Input:
    import dask

    found = _input(client, matrix, array.name)
    if found.lazy is None:
        (found.lazy,) = dask.optimize(array.rechunk(dict.fromkeys(range(1, array.ndim), -1)))
        ends = itertools.accumulate(found.lazy.chunks[0], initial=0)
        found.runs = [slice(*run) for run in itertools.pairwise(ends)]
    return found


def _copy_in_work_folder(client: "Client", matrix: Rows) -> StoredArray | None:
    """Spare the workers' memory a large matrix, if they see the work folder."""
    scratch = Scratch("input")
    if not workers_see(client, [Folder(str(WorkDir.current().path))]):
        return None
    copy = scratch.store(matrix)
    scratch.keep(owner=copy)
    return copy


def _read(name: str, rows: slice) -> np.ndarray:
    with _lock:
        found = _by_name.get(name)
        sources = [] if found is None else list(found.sources.values())
    for source in reversed(sources):
        values = np.array(source[rows], order="C")
        checksum = _checksum(values)
        if found is not None and found.checksums.setdefault(repr(rows), checksum) == checksum:
            return values
    raise InputError(
        "the workers need an array, but the program has changed or deleted it since the job began: "
        "run the job again"
    )


def _checksum(values: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(values).data).digest()


def _size(matrix: Rows) -> int:
    return math.prod(matrix.shape) * matrix.dtype.itemsize
