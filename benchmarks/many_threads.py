"""Run one command on one thread, and work out from its tasks how long it would take on many.

`python -m benchmarks.many_threads WARM_UP_FOLDER FOLDER WORD...` writes the `Pass`es to `passes.json`. The
command runs first in the other folder, on small files of the same names, so that imports and the loading
of kernels are left out. Times are the process's CPU time, which other work on the machine hardly changes.
"""

import contextlib
import heapq
import json
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest import mock

THREADS = 64
# A task runs under a function of this name and its step's, which is how a profile tells them apart.
IN_TASK = "task:"


@dataclass
class Pass:
    """One graph: the seconds of its tasks, of scheduling them, and from first to last on many threads."""

    label: str
    tasks: int
    work: float
    scheduling: float
    packed: float


def packed(seconds, needs, threads=THREADS):
    """When the last task ends, if a free thread takes a task as soon as all that it `needs` have ended."""
    free, ends = [0.0] * threads, {}
    for key, duration in seconds.items():
        ready = max((ends[other] for other in needs[key]), default=0.0)
        if needs[key]:  # A merge holds up no thread while it waits: the last of its inputs frees one.
            ends[key] = ready + duration
            heapq.heappush(free, heapq.heappop(free) + duration)
        else:
            ends[key] = heapq.heappop(free) + duration
            heapq.heappush(free, ends[key])
    return max(ends.values(), default=0.0)


def timed(label, function, seconds, key_of):
    """`function`, which now adds the time of each call to `seconds`."""

    def task(*arguments):
        start = time.process_time()
        try:
            return function(*arguments)
        finally:
            seconds[key_of(*arguments)] = time.process_time() - start

    task.__code__ = task.__code__.replace(co_name=IN_TASK + label, co_qualname=IN_TASK + label)
    return task


@contextlib.contextmanager
def recorded_passes():
    """Record each graph, and each product that threads share, with tasks as many threads would get them."""
    import dask.local
    import dask.threaded

    passes = []
    run_graph = dask.threaded.get

    def get(graph, keys, **options):
        label, seconds = next(iter(graph), ["nothing"])[0], {}
        execute = timed(label, dask.local.execute_task, seconds, lambda key, *_: key)
        start = time.process_time()
        with mock.patch("dask.local.execute_task", execute):
            results = run_graph(graph, keys, **options)
        work = sum(seconds.values())
        scheduling = time.process_time() - start - work
        needs = {key: graph[key].dependencies for key in seconds}
        passes.append(Pass(label, len(seconds), work, scheduling, packed(seconds, needs)))
        return results

    class ProductPool(Executor):
        def map(self, function, strips):
            seconds = {}
            results = list(map(timed("product", function, seconds, id), strips))
            work, length = sum(seconds.values()), packed(seconds, defaultdict(tuple))
            passes.append(Pass("product", len(seconds), work, 0.0, length))
            return results

    with (
        mock.patch("dask.threaded.get", get),
        mock.patch("dskv.engine.products.thread_pool", lambda size: ProductPool()),
        mock.patch("dskv.engine.reducing.total_threads", lambda: THREADS),
        mock.patch("dskv.engine.routes.total_threads", lambda: THREADS),
    ):
        yield passes


def main(warm_up, folder, *words):
    from dskv.cli import main as dskv

    words = [*words, "--threads", "1", "--quiet"]
    os.chdir(warm_up)
    if dskv(words):
        return 1
    os.chdir(folder)
    with recorded_passes() as passes:
        start, wall = time.process_time(), time.perf_counter()
        status = dskv(words)
        seconds, wall = time.process_time() - start, time.perf_counter() - wall
    record = {"seconds": seconds, "wall": wall, "passes": [asdict(each) for each in passes]}
    Path("passes.json").write_text(json.dumps(record))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
