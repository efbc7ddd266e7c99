"""Running calls as Dask graphs, on threads or on the active cluster.

A `Held` value stays where the tasks run and is passed to a `Call` in place of the value. On threads it
is the value itself; on a cluster it is a future that Dask can recompute.
"""

import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from dskv.data.arrays import Rows
from dskv.engine.progress import Progress
from dskv.engine.settings import active_client, thread_count

Held = Any
FAN_IN = 4
_pool_thread = threading.local()


class Call:
    """`function(*arguments)`, not yet run. An argument may be a `Held` value or a list of them."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


def compute(calls: Sequence[Call], label: str, *, here: bool = False) -> list[Any]:
    """The result of each call. `here` keeps to this process, for work that costs less than moving it."""
    graph = _graph(calls, label)
    return _run(graph, list(graph), label, here=here)


def persist(calls: Sequence[Call], label: str) -> list[Held]:
    """Run the calls, and leave their results where later calls will run."""
    graph = _graph(calls, label)
    return _run(graph, list(graph), label, keep=True)


def reduce(calls: Sequence[Call], merge: Callable[[list[Any]], Any], label: str) -> Any:
    """Merge the results in a tree that depends only on their number, so sums never depend on timing."""
    from dask.task_spec import List, Task, TaskRef

    graph = _graph(calls, label)
    level = list(graph)
    name, token, _ = level[0]
    while len(level) > 1:
        groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
        level = [(f"merge-{name}", token, len(graph) + place) for place in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            graph[key] = Task(key, merge, List(*map(TaskRef, group)))
    return _run(graph, level, label)[0]


def hold(value: Any) -> Held:
    """Make a value that many calls need available to them. Its large arrays travel by the work folder."""
    if active_client() is None:
        return value
    from dskv.engine.sharing import freeze, thaw

    return persist([Call(thaw, freeze(value))], "load")[0]


def share(array: Rows) -> Rows:
    """A matrix that calls can read rows from, wherever they run."""
    if active_client() is None:
        return array
    from dskv.engine.sharing import reference

    return reference(array)


def checkpoint() -> None:
    """Long calls pass here often, so that Ctrl-C or another call's error ends them promptly."""
    stop = getattr(_pool_thread, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError


def _graph(calls: Sequence[Call], label: str) -> dict[tuple[str, str, int], Any]:
    from dask.task_spec import List, Task

    name, token = label.replace(" ", "-"), uuid.uuid4().hex
    graph = {}
    for place, call in enumerate(calls):
        arguments = [List(*value) if type(value) is list and value else value for value in call.arguments]
        graph[name, token, place] = Task((name, token, place), call.function, *arguments)
    return graph


def _run(graph: dict, keys: list, label: str, keep: bool = False, here: bool = False) -> list[Any]:
    from threadpoolctl import threadpool_limits

    client = None if here else active_client()
    # Dask supplies the threads. One BLAS thread also keeps the last bits the same as in a worker process.
    with threadpool_limits(1, "blas"), Progress(label, len(graph)) as progress:
        if client is None:
            return _run_on_threads(graph, keys, progress)
        from dskv.engine.remote import run_on_cluster

        return run_on_cluster(client, graph, keys, progress, keep)


def _run_on_threads(graph: dict, keys: list, progress: Progress) -> list[Any]:
    from dask.threaded import get

    stop = threading.Event()
    callbacks = [(None, None, None, lambda *_: progress.advance(), None)]
    with ThreadPoolExecutor(thread_count(), "dskv", setattr, (_pool_thread, "stop", stop)) as pool:
        try:
            return list(get(graph, keys, pool=pool, callbacks=callbacks))
        finally:
            stop.set()
