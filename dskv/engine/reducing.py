"""Reductions of any length, a wave of tasks at a time.

Results merge in a tree that depends only on their number, so sums never depend on timing or on the
cluster. A wave is a whole branch of that tree. It bounds the graph that the scheduler holds, and what is
left after it is all that a killed job needs in order to resume.

Work is cut finely enough for hundreds of threads. Where there are few, one Dask task runs a bundle of calls,
which is a whole branch too. That saves scheduling them and loading their blocks, and changes no sum.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dskv.data.arrays import spans
from dskv.engine import graph
from dskv.engine.graph import FAN_IN, Call
from dskv.engine.progress import Progress
from dskv.engine.resuming import Checkpoint
from dskv.engine.settings import setting, total_threads
from dskv.engine.workdir import WorkDir

LARGEST_WAVE = FAN_IN**6
# Threads idle at the end of each wave, so one gives each of them at least this many tasks.
TASKS_A_THREAD = 8
logger = logging.getLogger("dskv")

Merge = Callable[[list[Any]], Any]


def bundle_size(calls: int, most: int) -> int:
    """Return how many of so many calls one task should run: a whole branch, of no more than `most`."""
    size = 1
    if most >= FAN_IN:
        most = min(most, calls // (TASKS_A_THREAD * total_threads()))
    while size * FAN_IN <= most:
        size *= FAN_IN
    return size


def reduce_in_waves(calls: Sequence[Call], merge: Merge, label: str, resumable: bool, bundle: int = 1) -> Any:
    """Return the merged result of the calls, of which one task may run up to `bundle`.

    If `resumable`, save progress in any chosen work folder.
    """
    workdir = WorkDir.chosen() if resumable else None
    bundle = bundle_size(len(calls), bundle)
    wanted = bundle * TASKS_A_THREAD * total_threads()
    # Small waves are worth their idle time only if progress is saved after each.
    wanted = max(wanted, bundle * LARGEST_WAVE) if workdir is None else setting("wave_tasks", wanted)
    # Each branch is its number of tasks and their merged result, the largest first.
    branches: list[tuple[int, Any]] = []
    checkpoint = None
    if workdir is not None and len(calls) > wanted:
        checkpoint = Checkpoint(workdir, label, calls)
        branches = checkpoint.load() or []
    done = sum(size for size, _ in branches)
    if done:
        logger.info("%s: resuming with %d of %d tasks done", label, min(done, len(calls)), len(calls))

    with Progress(label, math.ceil(len(calls) / bundle), done // bundle) as progress:
        while done < len(calls):
            # The next wave is the smallest branch that is large enough, of those that can start here.
            size = 1
            while size < wanted and done % (size * FAN_IN) == 0:
                size *= FAN_IN
            wave = calls[done : done + size]
            tasks = [_as_one(wave[part], merge) for part in spans(len(wave), bundle)]
            branches.append((size, graph.merged(tasks, merge, label, progress)))
            done += size
            while len(branches) >= FAN_IN and branches[-FAN_IN][0] == branches[-1][0]:
                _merge_smallest(branches, merge)
            if checkpoint is not None:
                checkpoint.save(branches, is_last=done >= len(calls))
    if checkpoint is not None:
        checkpoint.finish()
    while len(branches) > 1:
        _merge_smallest(branches, merge)
    return branches[0][1]


def _as_one(calls: Sequence[Call], merge: Merge) -> Call:
    """One call that runs a branch of calls and merges their results. What they share, it takes once."""
    if len(calls) == 1:
        return calls[0]
    values: dict[int, tuple[int, object]] = {}

    def place_of(value: object) -> Any:
        if type(value) is list:
            return [place_of(part) for part in value]
        return values.setdefault(id(value), (len(values), value))[0]

    places = [place_of([call.function, *call.arguments]) for call in calls]
    return Call(_Branch(places, merge), [value for _, value in values.values()])


@dataclass(frozen=True)
class _Branch:
    """Calls, each given by the `places` of its function and its arguments in one list of values."""

    places: list[list]
    merge: Merge

    def __call__(self, values: list[Any]) -> Any:
        if len(self.places) == 1:
            function, *arguments = _values_at(self.places[0], values)
            return function(*arguments)
        size = 1
        while size * FAN_IN < len(self.places):
            size *= FAN_IN
        parts = spans(len(self.places), size)
        return self.merge([_Branch(self.places[part], self.merge)(values) for part in parts])


def _values_at(places: list, values: list[Any]) -> list[Any]:
    return [_values_at(place, values) if type(place) is list else values[place] for place in places]


def _merge_smallest(branches: list[tuple[int, Any]], merge: Merge) -> None:
    """Replace the last branches, which are those of the smallest size, by their parent."""
    size = branches[-1][0]
    first = next(place for place, branch in enumerate(branches) if branch[0] == size)
    results = [result for _, result in branches[first:]]
    if len(results) > 1:
        results = graph.compute([Call(merge, results)], "merge", here=True)
    branches[first:] = [(size * FAN_IN, results[0])]
