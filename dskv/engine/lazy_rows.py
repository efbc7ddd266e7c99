"""A caller's Dask array as a matrix, and a matrix in a Dask array. Neither is read until rows are needed."""

import threading
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from dskv.data.arrays import Rows
from dskv.engine import graph, in_use, relay, sharing
from dskv.engine.settings import active_client

if TYPE_CHECKING:
    from dask.array import Array
    from distributed import Client

KEPT_BYTES = 1 << 30


class DaskRows:
    """The rows of `dask_array`. On a cluster, tasks that it is shared with take its chunks where they lie.

    An array of up to `KEPT_BYTES` is computed once, when it is first read, and kept here or on the workers. A
    larger one is computed again for each pass.
    """

    def __init__(self, dask_array: "Array") -> None:
        self.dask_array = dask_array
        self.shape: tuple[int, ...] = dask_array.shape
        self.dtype: np.dtype = dask_array.dtype
        self._values: np.ndarray | None = None
        self._persisted: tuple[Client, Array] | None = None
        self._loading = threading.Lock()

    def __reduce__(self) -> tuple:
        return DaskRows, (self.dask_array,)

    def on_cluster(self, client: "Client") -> "Array":
        """Return the array for the tasks of `client` to take their rows from."""
        if self.dask_array.nbytes > KEPT_BYTES:
            return self.dask_array
        if self._persisted is None or self._persisted[0] is not client:
            # Under a name of its own, since a store that is rewritten and opened again may get its old name.
            array = self.dask_array
            kept = array.map_blocks(
                _itself, name=f"kept-input-{uuid.uuid4().hex}", meta=np.empty((0,) * array.ndim, array.dtype)
            )
            self._persisted = client, client.persist(kept)
        return self._persisted[1]

    def __getitem__(self, rows: slice | tuple[slice, slice]) -> np.ndarray:
        if (client := active_client()) is not None:
            return computed(self.on_cluster(client)[rows])
        if self.dask_array.nbytes > KEPT_BYTES or relay.home() is not None:
            # This runs inside a task, which must not start a pool of its own.
            return self.dask_array[rows].compute(scheduler="sync")
        with self._loading:
            if self._values is None:
                self._values = computed(self.dask_array)
        return self._values[rows]


def _itself(chunk: np.ndarray) -> np.ndarray:
    return chunk


@dataclass(frozen=True)
class RowsInGraph:
    """A matrix for a Dask graph that the caller runs. A worker that cannot read it asks the client.

    The graph may be older than the client, so the way to the client is settled when it is sent.
    """

    source: Rows
    client_id: str | None = None
    older: frozenset = field(default=frozenset(), repr=False, compare=False)

    @classmethod
    def of(cls, source: Rows) -> "RowsInGraph":
        """Return `source` for a new graph, to which no future that exists now belongs."""
        return cls(source, older=in_use.future_keys(active_client()))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __reduce__(self) -> tuple:
        if self.client_id is None and (client := active_client()) is not None:
            in_use.keep(client, self.source, self, self.older)
            return RowsInGraph, (sharing.on_demand(client, self.source), client.id)
        return RowsInGraph, (self.source, self.client_id)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with relay.working_for(self.client_id):
            return self.source[rows]


def computed(array: "Array") -> np.ndarray:
    """Return the values of a Dask array, computed where this thread's work runs."""
    client = active_client()
    if client is None:
        return array.compute(scheduler=lambda tasks, keys, **_: graph.get_here(tasks, keys))
    from dskv.engine.remote import compute_on_cluster

    return compute_on_cluster(client, array)
