"""Running calls as Dask graphs, on threads or on the active cluster. `parallel` is the way in.

A result that is kept where the tasks run can be passed to a later `Call` in place of its value. On threads
it is the value itself; on a cluster it is a future that Dask can recompute.
"""

import functools
import itertools
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dskv.engine import in_use, relay
from dskv.engine.admission import require_version
from dskv.engine.allocator import recycling_tiles
from dskv.engine.fingerprints import fingerprint
from dskv.engine.packing import Packer, unpacked
from dskv.engine.progress import Progress
from dskv.engine.settings import active_client, thread_count
from dskv.engine.stopping import is_in_task, stop, stoppable
from dskv.errors import FrontEnd, current_front_end, speaking_as
from dskv.scopes import thread_pool
from dskv.threads import one_blas_thread
from dskv.version import __version__

if TYPE_CHECKING:
    from dask.task_spec import Task

# How many results one merge takes. The last bits of every sum depend on it.
FAN_IN = 4


class Call:
    """`function(*arguments)`, not yet run. An argument may be a kept result, or a list of them."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


def compute(calls: Sequence[Call], label: str, *, here: bool = False) -> list[Any]:
    """Return the result of each call. `here` keeps to this process's threads."""
    graph = _Graph(label, here)
    with Progress(label, len(calls)) as progress:
        return graph.run(graph.add(calls), progress)


def persist(calls: Sequence[Call], label: str) -> list[Any]:
    """Run the calls, and leave their results where later calls will run."""
    graph = _Graph(label)
    with Progress(label, len(calls)) as progress:
        return graph.run(graph.add(calls), progress, keep=True)


def persist_joined(groups: Sequence[Sequence[Call]], join: Callable[[list], Any], label: str) -> list[Any]:
    """Do as `persist` does, but `join` the results of each group as soon as its calls have run."""
    graph = _Graph(label)
    parts = iter(graph.add([call for group in groups for call in group]))
    keys = [graph.combine("join", join, list(itertools.islice(parts, len(group)))) for group in groups]
    with Progress(label, sum(map(len, groups))) as progress:
        return graph.run(keys, progress, keep=True)


def merged(calls: Sequence[Call], merge: Callable[[list[Any]], Any], label: str, progress: Progress) -> Any:
    """Return the calls' results merged, by one graph that holds a tree of merges over them."""
    graph = _Graph(label)
    level = graph.add(calls)
    while len(level) > 1:
        groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
        level = [graph.combine("merge", merge, group) if len(group) > 1 else group[0] for group in groups]
    return graph.run(level, progress)[0]


def lazy_tasks(calls: Mapping[tuple, Call], label: str, contents: str) -> tuple[str, dict[Any, Any]]:
    """Return the name and the graph of a Dask collection, whose calls are given by their chunks' indices.

    The name follows from the fingerprint `contents`, and on a cluster from the client and the keys of the
    futures that the calls take. A scheduler must never meet one key with two different tasks.
    """
    graph = _Graph(label, token="lazy")
    taken = set()
    if graph.packer is not None:
        taken = {str(key) for call in calls.values() for key in graph.task((), call).dependencies}
    name = f"{label}-{fingerprint(contents, graph.context.client_id, sorted(taken))}"
    tasks = _Tasks({(name, *index): graph.task((name, *index), call) for index, call in calls.items()})
    if graph.packer is not None:
        tasks.update(graph.packer.tasks)
        client = graph.packer.client
        in_use.keep(client, graph.packer.needed, tasks, older=in_use.future_keys(client))
    return name, tasks


class _Tasks(dict):
    """A graph that can have weak references."""


@dataclass(frozen=True)
class _Context:
    """What a task must know of its caller. `token` stops it, and `client_id` is None on threads."""

    version: str
    token: str
    front_end: FrontEnd
    client_id: str | None

    def __reduce__(self) -> tuple:
        client_id = self.client_id
        # A lazy array that was made on threads is being sent to a cluster.
        if client_id is None and (client := active_client()) is not None:
            relay.serve(client)
            client_id = client.id
        return _Context, (self.version, self.token, self.front_end, client_id)


class _Graph:
    """The tasks of one step, which is named `label`.

    On threads a key is a name and a number, and the same in every run. A cluster outlives a graph and has
    other users, so there a key also holds a `token`: a run writes, and is cancelled, apart from any other.
    """

    def __init__(self, label: str, here: bool = False, token: str | None = None) -> None:
        self.name = label.replace(" ", "-")
        self.token = token or uuid.uuid4().hex
        self.client = None if here else active_client()
        self.tasks: dict[tuple, Task] = {}
        self.packer = None
        client_id = None if self.client is None else self.client.id
        self.context = _Context(__version__, self.token, current_front_end(), client_id)
        if self.client is not None:
            relay.serve(self.client)
            # Other graphs share the chunks of an input, so stopping this one leaves those alone.
            context = _Context(__version__, "input", current_front_end(), client_id)
            self.packer = Packer(self.client, lambda key, *call: _task(key, context, *call))

    def add(self, calls: Sequence[Call]) -> list[tuple]:
        """Add a task for each call, and return their keys."""
        keys = []
        for call in calls:
            keys.append(self._next_key(self.name))
            self.tasks[keys[-1]] = self.task(keys[-1], call)
        return keys

    def task(self, key: tuple, call: Call) -> "Task":
        """Return the Dask task for `call`."""
        from dask.task_spec import List

        if self.packer is not None:
            return _task(key, self.context, *map(self.packer.pack, (call.function, *call.arguments)))
        arguments = [List(*value) if type(value) is list and value else value for value in call.arguments]
        return _task(key, self.context, call.function, *arguments)

    def combine(self, verb: str, function: Callable[[list], Any], keys: Sequence[tuple]) -> tuple:
        """Add a task that gives `function` the results of these tasks, and return its key."""
        from dask.task_spec import List, Task, TaskRef

        key = self._next_key(f"{verb}-{self.name}")
        self.tasks[key] = Task(key, _combined, self.context.client_id, function, List(*map(TaskRef, keys)))
        return key

    def run(self, keys: list[tuple], progress: Progress, keep: bool = False) -> list[Any]:
        """Return the results of `keys`. With `keep`, they stay where the tasks run."""
        with one_blas_thread():
            if self.packer is None:
                return self._run_here(keys, progress)
            from dskv.engine.remote import run_on_cluster

            return run_on_cluster(self.packer, self.tasks, keys, progress, keep)

    def _next_key(self, name: str) -> tuple:
        return (name, len(self.tasks)) if self.client is None else (name, self.token, len(self.tasks))

    def _run_here(self, keys: list[tuple], progress: Progress) -> list[Any]:
        # Merges do not count as progress.
        def after_task(key: tuple, *_: object) -> None:
            progress.advance(int(key[0] == self.name))

        return list(get_here(self.tasks, keys, after_task, self.token))


def get_here(
    tasks: Mapping, keys: list, after_task: Callable[..., None] | None = None, token: str | None = None
) -> Any:
    """Compute `keys` in this process, with the scheduler and the callbacks that Dask is set to use.

    If one task fails, those that are running for `token` are stopped.
    """
    from dask.callbacks import local_callbacks

    with ExitStack() as stack:
        # Dask's cache takes equal keys for equal results, which those of two steps are not.
        cache = getattr(sys.modules.get("dask.cache"), "Cache", ())
        callbacks = [
            hooks
            for hooks in stack.enter_context(local_callbacks())
            if not any(isinstance(getattr(hook, "__self__", None), cache) for hook in hooks)
        ]
        # Of Dask's five callbacks, the fourth runs after each task.
        callbacks.append((None, None, None, after_task, None))
        pool = stack.enter_context(thread_pool(thread_count()))
        try:
            return _local_scheduler()(tasks, keys, pool=pool, callbacks=callbacks)
        except BaseException:
            if token is not None:
                stop(token)
            raise


def _local_scheduler() -> Callable[..., Any]:
    """The scheduler that Dask is set to use if it runs tasks in this process, or else the threaded one."""
    import dask.base
    import dask.config
    import dask.threaded

    chosen = dask.config.get("scheduler", None)
    if isinstance(chosen, str):
        is_local = chosen.lower() in ("sync", "synchronous", "single-threaded")
    elif isinstance(chosen, ThreadPoolExecutor):
        is_local = not is_in_task()  # A task that waited for the pool that it runs on might wait for ever.
    else:
        is_local = callable(chosen) and _runs_here(chosen)
    return dask.base.get_scheduler(scheduler=chosen) if is_local else dask.threaded.get


@functools.lru_cache(8)
def _runs_here(scheduler: Callable[..., Any]) -> bool:
    """Off a cluster, tasks share the caller's memory, so a scheduler with processes of its own cannot do."""
    from dask.task_spec import Task

    witness = object()
    return scheduler({"probe": Task("probe", lambda: witness)}, ["probe"])[0] is witness


def _task(key: tuple, context: _Context, *call: object) -> "Task":
    from dask.task_spec import Task

    # Marked so that the scheduler queues it for the next free worker. It would otherwise send every task
    # to where its blocks are, and leave the other workers idle. Dask has no public way to say so.
    return Task(key, _invoke, context, *call, _data_producer=True)


def _invoke(context: _Context, function: Any, *arguments: Any) -> Any:
    require_version(context.version)
    with (
        relay.working_for(context.client_id),
        stoppable(context.token),
        speaking_as(context.front_end),
        recycling_tiles(),
    ):
        return unpacked(function)(*map(unpacked, arguments))


def _combined(client_id: str | None, function: Callable[[list], Any], results: list) -> Any:
    with relay.working_for(client_id):
        return function(results)
