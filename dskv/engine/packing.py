"""Turning a call's arguments into those of a Dask task on a cluster, and back again on the worker.

Any argument may hold large arrays or stores, however deep. Each array is taken out and sent once, in chunks,
and each store is made one that any worker can reach. The bytes that remain never reach a file.
"""

import io
import pickle
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dskv.engine import sharing
from dskv.engine.kept_chunks import Claim
from dskv.engine.places import RelayedArray
from dskv.engine.sharing import INLINE_BYTES, Chunks, Input, RowsInPlace, SharedRows
from dskv.engine.workdir import Scratch
from dskv.io.stores.store import StoredArray

if TYPE_CHECKING:
    from dask.task_spec import Task
    from distributed import Client, Future

# The matrices that the client must keep, so that Dask can compute each of these futures again.
_needed_by: "weakref.WeakKeyDictionary[Future, dict[int, object]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Packed:
    """A value, as its bytes and the `parts` that were taken out of it. A task receives the value itself."""

    frozen: bytes
    parts: Sequence[Any]


class Spilled(Packed):
    """A task's result whose arrays wait in scratch space."""


def spill(value: Any, scratch: Scratch) -> Any:
    """Move the arrays of a task's result out of memory. Dask does that for a worker that has no way to."""
    if not scratch.is_seen():
        return value
    return Spilled(*_freeze(value, lambda part: scratch.store(part) if _is_large(part) else None))


def unpacked(argument: Any) -> Any:
    """Return the value that a task should receive for one of its arguments."""
    if type(argument) is list:
        return [unpacked(part) for part in argument]
    if type(argument) is np.ndarray:
        return sharing.aligned(argument)
    if not isinstance(argument, Packed):
        return argument
    parts = [part[...] if isinstance(argument, Spilled) else unpacked(part) for part in argument.parts]
    return _Thawer(argument.frozen, parts).load()


class _Thawer(pickle.Unpickler):
    """It is not a local class, which would keep the `parts` in memory until the next garbage collection."""

    def __init__(self, frozen: bytes, parts: list[Any]) -> None:
        super().__init__(io.BytesIO(frozen))
        self.parts = parts

    def persistent_load(self, place: int) -> Any:
        return self.parts[place]


class Packer:
    """Packs the arguments of one graph for `client`.

    Attributes
    ----------
    tasks
        Those that the graph needs besides its own. `as_task(key, function, *arguments)` makes them.
    unsent
        The chunks that those tasks fetch from the client: by key, each one's input and number.
    needed
        The matrices that workers may ask for while the graph's results live.
    """

    def __init__(self, client: "Client", as_task: "Callable[..., Task]") -> None:
        self.client, self.as_task = client, as_task
        self.tasks: dict[Any, Any] = {}
        self.unsent: dict[tuple, tuple[Input, int]] = {}
        self.needed: dict[int, object] = {}
        self._token = uuid.uuid4().hex
        # Each value is kept beside its packed form, so that no other can take its id.
        self._packed: dict[int, tuple[object, object]] = {}

    def pack(self, value: object) -> object:
        """Return the argument of a Dask task that `unpacked` turns back into `value`."""
        if value is None or type(value) in (bool, int, float, slice, range):
            return value
        if id(value) not in self._packed:
            self._packed[id(value)] = value, self._pack(value)
        return self._packed[id(value)][1]

    def keep_for(self, futures: "Sequence[Future]") -> None:
        """Keep what the graph needs for as long as any of these results of it lives."""
        _needed_by.update(dict.fromkeys(futures, self.needed))

    def _pack(self, value: object) -> object:
        from dask.task_spec import List, Task
        from distributed import Future

        if isinstance(value, Future):
            self.needed.update(_needed_by.get(value, {}))
            return value
        if type(value) is list and value:
            return List(*map(self.pack, value))
        if isinstance(value, SharedRows):
            return self._rows(value)
        if isinstance(value, StoredArray):
            return replace(RelayedArray.of(value), claim=Claim.of(self.client, value, self._token))
        if _is_large(value):
            return self._whole(value)  # type: ignore[arg-type]
        if _has_futures(value):
            self.needed[id(value)] = value
            return self.pack(sharing.on_demand(self.client, value))  # type: ignore[arg-type]

        def taken_out(part: object) -> object:
            is_input = isinstance(part, SharedRows | StoredArray) or _is_large(part) or _has_futures(part)
            return self.pack(part) if is_input else None

        frozen, parts = _freeze(value, taken_out)
        return Task(None, Packed, frozen, List(*parts)) if parts else Packed(frozen, ())

    def _rows(self, matrix: SharedRows) -> object:
        from dask.task_spec import List, Task

        self.needed[id(matrix.source)] = matrix.source
        if matrix.input.copy is not None:
            return RelayedArray.of(matrix.input.copy)
        if matrix.places:
            return self.pack(RowsInPlace(matrix.source, matrix.places, matrix.input.reader))
        numbers = matrix.chunk_numbers()
        chunks = List(*(self._chunk(matrix.input, number) for number in numbers))
        return Task(None, Chunks, matrix.shape, matrix.dtype, matrix.input.runs[numbers[0]].start, chunks)

    def _whole(self, array: np.ndarray) -> object:
        """A worker holds one copy of the array, which all its tasks share."""
        from dask.task_spec import List, Task, TaskRef

        self.needed[id(array)] = array
        sent = sharing.sent(self.client, array).input
        chunks = [self._chunk(sent, number) for number in range(len(sent.runs))]
        # The last bits of a product depend on the layout of its factors.
        order = "F" if np.isfortran(array) else "C"
        if len(chunks) == 1 and order == "C":
            return chunks[0]
        key = ("join-input", sent.name, order)
        self.tasks[key] = Task(key, _joined, List(*chunks), order)
        return TaskRef(key)

    def _chunk(self, sent: Input, number: int) -> object:
        from dask.task_spec import TaskRef

        future = sent.chunks.get(number)
        if future is not None and future.status not in ("error", "cancelled"):
            return future
        if sent.lazy is None:
            key: tuple = ("fetch-input", sent.name, number)
            if key not in self.tasks:
                self.tasks[key] = self.as_task(key, sent.reader.__getitem__, sent.runs[number])
                self.unsent[key] = sent, number
        else:
            key = (sent.lazy.name, number, *[0] * (sent.lazy.ndim - 1))
            if key not in self.tasks:
                self.tasks.update(sent.lazy.__dask_graph__())
        return TaskRef(key)


def _joined(chunks: list[np.ndarray], order: Any) -> np.ndarray:
    return np.asarray(np.concatenate(chunks), order=order)


def _is_large(value: Any) -> bool:
    is_array = type(value) in (np.ndarray, np.memmap)
    return is_array and value.nbytes > INLINE_BYTES and value.dtype.kind in "biuf"


def _has_futures(value: Any) -> bool:
    """Whether it is a Dask array that a task cannot compute by itself, since its parts lie on the cluster."""
    if not hasattr(type(value), "on_cluster"):
        return False
    from distributed import futures_of

    # `futures_of` does not look among a task's arguments.
    graph = dict(value.dask_array.__dask_graph__())
    needed = (key for task in graph.values() for key in getattr(task, "dependencies", ()))
    return bool(futures_of(graph)) or any(key not in graph for key in needed)


def _freeze(value: object, taken_out: Callable[[Any], object]) -> tuple[bytes, list[Any]]:
    """Serialise a value, less the parts for which `taken_out` has a stand-in. Return those too."""
    import cloudpickle  # It can send the classes and functions that a notebook defines.

    parts: list[Any] = []

    class Freezer(cloudpickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            stand_in = taken_out(part)
            if stand_in is None:
                return None
            parts.append(stand_in)
            return len(parts) - 1

    buffer = io.BytesIO()
    Freezer(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue(), parts
