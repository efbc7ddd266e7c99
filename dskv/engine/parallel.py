"""Running a function or a reduction over a list of items, on threads or on the active cluster.

Each item is one task. `tiles` and `vectors` build on this module, for passes over a matrix of scores and
over runs of rows.

An item or a shared argument may be a `Future` or a list of them; the task receives the values. Pass a large
value as `hold(value)` and a large matrix as `share(matrix)`, so that it travels once and not with each task.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from dskv.data.arrays import Rows
from dskv.engine import graph, sharing
from dskv.engine.graph import Call
from dskv.engine.reducing import reduce_in_waves
from dskv.engine.settings import active_client, thread_count
from dskv.scopes import thread_pool

if TYPE_CHECKING:
    from dask.array import Array

# How many results one merge takes.
FAN_IN = graph.FAN_IN

Value = TypeVar("Value")
Value_co = TypeVar("Value_co", covariant=True)
Item_contra = TypeVar("Item_contra", contravariant=True)
Result = TypeVar("Result")


class Future(Protocol[Value_co]):
    """A value that stays where the tasks run, and that only a task may look into.

    On threads it is the value itself. On a cluster it is a Dask future, which is recomputed if it is lost.
    """


class Reduction(Protocol[Item_contra, Result]):
    """A summary of many items: each task maps its items to a result, and the results are merged.

    Results are merged in a tree that depends only on their number, so the last bits of a sum depend on
    neither timing nor the number of workers.
    """

    def map(self, items: Iterator[Item_contra], /) -> Result:
        """Return a small summary of one task's items."""

    @property
    def merge(self) -> Callable[[list[Result]], Result]:
        """The function that merges the results of neighbouring tasks, given in order.

        Make it a static method, such as `merge = staticmethod(added)`. A bound method would carry the whole
        reduction into each merging task.
        """


def added(results: list[Any]) -> Any:
    """Merge results that add: numbers, arrays, lists, and tuples or dictionaries of those."""
    first = results[0]
    if isinstance(first, tuple):
        return tuple(added(list(parts)) for parts in zip(*results, strict=True))
    if isinstance(first, dict):
        keys = dict.fromkeys(itertools.chain(*results))
        return {key: added([result[key] for result in results if key in result]) for key in keys}
    return sum(results[1:], first)


def map(
    function: Callable[..., Result],
    *items: Iterable[object],
    shared: Sequence[object] = (),
    label: str,
    here: bool = False,
) -> list[Result]:
    """Return `function(item, *shared)` for each item.

    As with Python's `map`, several lists of items give the function one argument each. `label` names the
    step in progress reports. `here` keeps to this process's threads, for work that costs less than moving it.
    """
    return graph.compute(_calls(function, items, shared), label, here=here)


def persist(
    function: Callable[..., Result], *items: Iterable[object], shared: Sequence[object] = (), label: str
) -> list[Future[Result]]:
    """Do as `map` does, but leave the results where later tasks will run."""
    return graph.persist(_calls(function, items, shared), label)


def persist_one(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Compute `function(*arguments)` where later tasks will run, and leave it there."""
    return graph.persist([Call(function, *arguments)], "set up")[0]


def reduce(
    reduction: Reduction[Any, Result],
    *items: Iterable[object],
    read: Callable[..., Iterator[Any]] | None = None,
    shared: Sequence[object] = (),
    label: str,
    resumable: bool = False,
    bundle: int = 1,
) -> Result:
    """Return the merged result of `reduction` over the items.

    Without `read`, each task gives the reduction its one item. With it, each task gives the reduction what
    `read(item, *shared)` yields, such as the tiles of a rectangle.

    With `resumable`, a long reduction saves its progress in the work folder that the user chose. The
    reduction and the arguments must then hold all that the result depends on.

    Where threads are few, up to `bundle` neighbouring tasks run as one, with the same result.
    """
    held = hold(reduction)
    calls = [
        Call(_map_items, held, read or _single, *arguments, *shared) for arguments in zip(*items, strict=True)
    ]
    return reduce_in_waves(calls, reduction.merge, label, resumable, bundle)


def total(
    function: Callable[..., Result], *items: Iterable[object], shared: Sequence[object] = (), label: str
) -> Result:
    """Return the sum of what `map` would return, which is the reduction whose merge is `added`."""
    return reduce_in_waves(_calls(function, items, shared), added, label, resumable=False)


def compute_array(array: "Array") -> np.ndarray:
    """Return the values of a Dask array, computed where this thread's work runs."""
    client = active_client()
    if client is not None:
        from dskv.engine.remote import compute_on_cluster

        return compute_on_cluster(client, array)
    with thread_pool(thread_count()) as pool:
        return array.compute(scheduler="threads", pool=pool)


def hold(value: Value) -> Future[Value]:
    """Make a value available to many tasks. On a cluster, its large arrays travel by the work folder."""
    if active_client() is None:
        return value
    return graph.persist([Call(sharing.thaw, sharing.freeze(value))], "load")[0]


def share(matrix: Rows) -> Rows:
    """Return a matrix that tasks can read rows from, wherever they run."""
    if active_client() is None:
        return matrix
    return sharing.reference(matrix)


def _calls(
    function: Callable[..., object], items: Sequence[Iterable[object]], shared: Sequence[object]
) -> list[Call]:
    return [Call(function, *arguments, *shared) for arguments in zip(*items, strict=True)]


def _map_items(
    reduction: Reduction[Any, Result], read: Callable[..., Iterator[Any]], *arguments: object
) -> Result:
    return reduction.map(read(*arguments))


def _single(item: Value) -> Iterator[Value]:
    yield item
