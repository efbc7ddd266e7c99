"""Running a function or a reduction over a list of items, on threads or on the active cluster.

Each item is one task. `tiles` and `vectors` build on this module, for passes over a matrix of scores and
over runs of rows.

An item or a shared argument may be a `Future` or a list of them; the task receives the values. Pass a large
value as `hold(value)` and a large matrix as `share(matrix)`, so that it is not packed anew for each step.

Workers may share no disk or memory with the caller. So a task opens no path and writes into none of the
caller's arrays: it uses what it is passed, such as a `StoredArray` or a `Scratch`, and returns its result.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from dskv.data.arrays import Rows
from dskv.engine import graph, sharing
from dskv.engine.graph import Call
from dskv.engine.reducing import reduce_in_waves
from dskv.engine.settings import active_client
from dskv.engine.watching import worker_addresses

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


def hold(value: Value) -> Future[Value]:
    """Make a value available to many tasks. On a cluster, each worker that needs it gets one copy."""
    return value if active_client() is None else graph.persist([Call(_itself, value)], "load")[0]


def share(matrix: Rows) -> Rows:
    """Return a matrix that tasks can read slices of rows from, wherever they run.

    Workers read a store or a file in place if they see it. Otherwise each worker gets the whole matrix, so
    prefer `share_runs`.
    """
    client = active_client()
    if client is None:
        return matrix
    if not worker_addresses(client):  # An adaptive cluster starts no worker until it has a task.
        graph.compute([Call(_itself, None)], "start workers")
    return sharing.shared(client, matrix)


def share_runs(matrix: Rows, runs: Iterable[slice]) -> list[Rows]:
    """Do as `share` does, for tasks that each read only within one of the runs. Rows keep their numbers."""
    whole = share(matrix)
    return [sharing.only(whole, run) for run in runs]


def _itself(value: Value) -> Value:
    return value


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
