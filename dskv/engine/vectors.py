"""Passes over the rows of a matrix of vectors, with one task for each run of rows.

The vectors are checked as they are read. Run a pass inside `naming_faults`, which turns the row of a bad
vector into its id.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic

import numpy as np

from dskv.data.arrays import Rows, spans
from dskv.data.embeddings import checked
from dskv.engine import graph, parallel, sharing
from dskv.engine.graph import Call
from dskv.engine.parallel import Future, Reduction, Result, Value
from dskv.engine.reducing import bundle_size
from dskv.engine.stopping import check_cancelled
from dskv.errors import VectorFault

REDUCTION_ROWS = 4096
# Indexing copies what it adds to, and a copy this small stays in the cache.
MERGED_AT_ONCE = 256
# A task holds all the vectors of its runs, so it takes no more than one part in this many of a matrix.
FEWEST_BUNDLES = 32


@dataclass(frozen=True)
class Strip:
    """Consecutive `vectors`, their `rows` in the whole matrix, and the task's `run` that holds them."""

    vectors: np.ndarray
    rows: slice
    run: slice


def map_rows(
    function: Callable[..., Result],
    vectors: Rows,
    runs: Sequence[slice],
    shared: Sequence[object] = (),
    *,
    label: str,
    here: bool = False,
) -> list[Result]:
    """Return `function(vectors[run], run, *shared)` for each run. `here` is that of `parallel.map`."""
    parts = [vectors] * len(runs) if here else parallel.share_runs(vectors, runs)
    return parallel.map(_on_run, runs, parts, shared=(function, *shared), label=label, here=here)


def persist_rows(
    function: Callable[..., Result],
    vectors: Rows,
    runs: Sequence[slice],
    shared: Sequence[object] = (),
    *,
    label: str,
) -> list[Future[Result]]:
    """Do as `map_rows` does, but leave the results where later tasks will run."""
    parts = parallel.share_runs(vectors, runs)
    return parallel.persist(_on_run, runs, parts, shared=(function, *shared), label=label)


def persist_blocks(
    function: Callable[..., Result],
    vectors: Rows,
    blocks: Sequence[Sequence[slice]],
    shared: Sequence[object] = (),
    *,
    join: Callable[[list[list[Result]]], Value],
    label: str,
) -> list[Future[Value]]:
    """Do as `persist_rows` does for the runs of each block, and `join` a block's results once all are in.

    Where threads are few, a task takes several runs. `join` gets the list of results of each task.
    """
    vectors = parallel.share(vectors)
    count = sum(map(len, blocks))
    bundle = bundle_size(count, most=count // FEWEST_BUNDLES)

    def call(runs: Sequence[slice]) -> Call:
        part = sharing.only(vectors, slice(runs[0].start, runs[-1].stop))
        return Call(_on_runs, tuple(runs), part, function, *shared)

    groups = [[call(runs[part]) for part in spans(len(runs), bundle)] for runs in blocks]
    return graph.persist_joined(groups, join, label)


def reduce_rows(
    reduction: Reduction[Strip, Result],
    vectors: Rows,
    runs: Sequence[slice],
    *,
    label: str,
    resumable: bool = False,
) -> Result:
    """Reduce the runs, each of which reaches the reduction in strips of at most `REDUCTION_ROWS` rows."""
    return parallel.reduce(
        _OverStrips(reduction),
        runs,
        parallel.share_runs(vectors, runs),
        read=_unread_run,
        label=label,
        resumable=resumable,
    )


@dataclass(frozen=True)
class _OverStrips(Generic[Result]):
    """Reads the strips for a reduction, so that it knows which strip a `VectorFault` is about."""

    reduction: Reduction[Strip, Result]

    def map(self, runs: Iterator[tuple[Rows, slice]]) -> Result:
        first_row = 0

        def strips() -> Iterator[Strip]:
            nonlocal first_row
            for vectors, run in runs:
                for first_row in range(run.start, run.stop, REDUCTION_ROWS):
                    check_cancelled()
                    rows = slice(first_row, min(first_row + REDUCTION_ROWS, run.stop))
                    yield Strip(checked(vectors[rows]), rows, run)

        try:
            return self.reduction.map(strips())
        except VectorFault as fault:
            raise VectorFault(first_row + fault.row, fault.cause) from None

    @property
    def merge(self) -> Callable[[list[Result]], Result]:
        return self.reduction.merge


def _unread_run(run: slice, vectors: Rows) -> Iterator[tuple[Rows, slice]]:
    yield vectors, run


@contextmanager
def rows_from(start: int) -> Iterator[None]:
    """Rows that a `VectorFault` names inside the block are counted from `start`."""
    try:
        yield
    except VectorFault as fault:
        raise VectorFault(start + fault.row, fault.cause) from None


def _on_run(run: slice, vectors: Rows, function: Callable[..., Result], *arguments: object) -> Result:
    return _on_runs([run], vectors, function, *arguments)[0]


def _on_runs(
    runs: Sequence[slice], vectors: Rows, function: Callable[..., Result], *arguments: object
) -> list[Result]:
    """The results of consecutive runs. They are read at once, since they may share the chunks of a file."""
    first = runs[0].start
    values = vectors[first : runs[-1].stop]
    results = []
    for run in runs:
        with rows_from(run.start):
            results.append(function(checked(values[run.start - first : run.stop - first]), run, *arguments))
    return results


@dataclass(frozen=True)
class GroupSums:
    """The float64 sum of the vectors of each group that has any, by rising group number."""

    groups: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, groups: np.ndarray) -> "GroupSums":
        """Sum the vectors by their numbers in `groups`."""
        order = np.argsort(groups, kind="stable")
        present, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        sums = np.empty((len(present), vectors.shape[1]))
        # Groups of one size sum together; `np.add.reduceat` takes several times as long.
        for count in np.unique(counts):
            chosen = np.flatnonzero(counts == count)
            members = order[starts[chosen, None] + np.arange(count)]
            sums[chosen] = vectors[members].sum(axis=1, dtype=np.float64)
        return cls(present, sums)

    @staticmethod
    def merge(parts: Sequence["GroupSums"]) -> "GroupSums":
        """Add the parts' sums, group by group."""
        present = np.unique(np.concatenate([part.groups for part in parts]))
        sums = np.zeros((len(present), parts[0].sums.shape[1]))
        for part in parts:
            rows = np.searchsorted(present, part.groups)
            for strip in spans(len(rows), MERGED_AT_ONCE):
                sums[rows[strip]] += part.sums[strip]
        return GroupSums(present, sums)
