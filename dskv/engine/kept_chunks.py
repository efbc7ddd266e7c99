"""Keeping on the workers the chunks of a store that they cannot read, so that each leaves the client once.

Which chunks a task reads is known only when it runs. So it asks the client where they are. The client puts
any that are not on the cluster on the worker that asks, and the task takes the rest from other workers.
Dask holds them, and spills them, for as long as the caller's program keeps the store open.
"""

import itertools
import threading
import uuid
import weakref
from collections import defaultdict
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dskv.engine import relay
from dskv.engine.fingerprints import fingerprint
from dskv.io.stores.store import Selection, StoredArray

if TYPE_CHECKING:
    from distributed import Client, Future

# The share of the workers' memory that one client's chunks may take. Any more are sent for each use.
MEMORY_SHARE = 0.25
# The memory that a worker without a limit is taken to have.
USUAL_MEMORY = 4 << 30
# The start and the stop of a part of an array, along each axis.
Box = tuple[tuple[int, int], ...]


@dataclass(eq=False)
class _Kept:
    """The `chunks` of an array whose files have the fingerprint `contents`, as the graphs `checked` saw."""

    client_id: str
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    contents: str = ""
    checked: set[str] = field(default_factory=set)
    chunks: "dict[Box, Future]" = field(default_factory=dict)
    size: int = 0
    sending: dict[Box, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))
    lock: threading.Lock = field(default_factory=threading.Lock)


# In a client's process. The first keeps each entry until its array has gone.
_by_array: dict[tuple[str, int], _Kept] = {}
_by_name: "weakref.WeakValueDictionary[str, _Kept]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Claim:
    """What lets the tasks of the graph `token` use the chunks that are kept under `name`."""

    name: str
    token: str

    @classmethod
    def of(cls, client: "Client", array: StoredArray, token: str) -> "Claim":
        """Keep the chunks that workers ask for, for as long as this `array` lives."""
        key = client.id, id(array)
        kept = _by_array.setdefault(key, new := _Kept(client.id))
        if kept is new:
            _by_name[kept.name] = kept
            weakref.finalize(array, _by_array.pop, key, None)
        return cls(kept.name, token)

    def read(self, array: StoredArray, selection: Selection) -> np.ndarray | None:
        """On a worker, return `array[selection]`, or None if its chunks cannot be had from the cluster."""
        from distributed import sync
        from distributed.utils_comm import gather_from_workers

        caller, wanted = relay.home(), _box(selection, array.shape)
        if caller is None or wanted is None:
            return None
        worker, boxes = caller.worker, _chunks_under(wanted, array)
        memory = worker.memory_manager.memory_limit or USUAL_MEMORY
        holders = relay.ask(_holders, self, array, boxes, worker.address, memory)
        if holders is None:
            return None
        # Not by a client of its own, since a worker may have no key with which to connect as one.
        gathered: Any = sync(worker.loop, gather_from_workers, holders, worker.rpc, who=worker.address)
        found = gathered[0]
        if len(found) < len(boxes):  # A worker was lost just now.
            return None
        values = np.empty([stop - start for start, stop in wanted], array.dtype)
        for box, key in zip(boxes, holders, strict=True):
            values[_overlap(wanted, box)] = found[key][_overlap(box, wanted)]
        return values


def _box(selection: Selection, shape: tuple[int, ...]) -> Box | None:
    """The part that a selection takes, or None unless that is a block with something in it."""
    given = () if selection is ... else selection if isinstance(selection, tuple) else (selection,)
    box = []
    for part, size in zip([*given, *[slice(None)] * len(shape)], shape, strict=False):
        if not isinstance(part, slice):
            return None
        start, stop, step = part.indices(size)
        if step != 1 or start >= stop:
            return None
        box.append((start, stop))
    return tuple(box)


def _chunks_under(wanted: Box, array: StoredArray) -> list[Box]:
    axes = [
        [(first, min(first + step, size)) for first in range(start // step * step, stop, step)]
        for (start, stop), step, size in zip(wanted, array.chunks, array.shape, strict=True)
    ]
    return list(itertools.product(*axes))


def _overlap(own: Box, other: Box) -> tuple[slice, ...]:
    """The part of one box that lies in another, counted from its own corner."""
    return tuple(
        slice(max(low - start, 0), min(high, stop) - start)
        for (start, stop), (low, high) in zip(own, other, strict=True)
    )


def _holders(
    claim: Claim, array: StoredArray, boxes: list[Box], worker: str, memory: int
) -> dict[str, list[str]] | None:
    """In the client, return each chunk's key and its workers, or None if they are not to keep them."""
    kept = _by_name.get(claim.name)
    if kept is None:
        return None
    client = relay.client_named(kept.client_id)
    with kept.lock:
        if claim.token not in kept.checked:
            if (contents := fingerprint(array)) != kept.contents:
                kept.contents, kept.chunks, kept.size = contents, {}, 0
            kept.checked.add(claim.token)
        turns = [kept.sending[box] for box in boxes]
    room = MEMORY_SHARE * memory * len(client.nthreads())
    holders = {}
    for box, turn in zip(boxes, turns, strict=True):
        with turn:
            chunk = kept.chunks.get(box)
            if chunk is not None and (workers := _workers_with(client, chunk)):
                holders[str(chunk.key)] = workers
                continue
            used = sum(each.size for each in list(_by_array.values()) if each.client_id == client.id)
            if chunk is None and used >= room:
                return None
            key, values = f"stored-input-{uuid.uuid4().hex}", array[tuple(slice(*ends) for ends in box)]
            try:
                kept.chunks[box] = client.scatter({key: values}, [worker], direct=False, timeout=1)[key]
            except OSError:  # The worker has paused or gone.
                return None
            with kept.lock:
                kept.size += values.nbytes if chunk is None else 0
            holders[key] = [worker]
    return holders


def _workers_with(client: "Client", chunk: "Future") -> list[str]:
    try:
        return list(client.who_has([chunk]).get(chunk.key, ()))
    except CancelledError:  # Dask cancels scattered data when it loses the last copy.
        return []
