"""Per-vector work: one call for each run of rows of a matrix."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dskv.data.arrays import Rows, spans
from dskv.data.embeddings import checked
from dskv.engine import graph
from dskv.engine.graph import Call
from dskv.errors import VectorFault

REDUCTION_ROWS = 4096
# Indexing copies what it adds to, and a copy this small stays in the cache.
MERGED_AT_ONCE = 256


def row_calls(
    vectors: Rows, runs: Sequence[slice], function: Callable[..., Any], *arguments: Any
) -> list[Call]:
    """`function(checked vectors, run, *arguments)` for each run. Run them inside `naming_faults`."""
    shared = graph.share(vectors)
    return [Call(_on_rows, shared, run, function, *arguments) for run in runs]


@contextmanager
def rows_from(start: int) -> Iterator[None]:
    """Rows that a `VectorFault` names inside the block are counted from `start`."""
    try:
        yield
    except VectorFault as fault:
        raise VectorFault(start + fault.row, fault.cause) from None


def _on_rows(vectors: Rows, run: slice, function: Callable[..., Any], *arguments: Any) -> Any:
    values = vectors[run]
    with rows_from(run.start):
        return function(checked(values), run, *arguments)


@dataclass(frozen=True)
class GroupSums:
    """The float64 sum of the vectors of each group that has any, by rising group number."""

    groups: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, groups: np.ndarray) -> "GroupSums":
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
        present = np.unique(np.concatenate([part.groups for part in parts]))
        sums = np.zeros((len(present), parts[0].sums.shape[1]))
        for part in parts:
            rows = np.searchsorted(present, part.groups)
            for strip in spans(len(rows), MERGED_AT_ONCE):
                sums[rows[strip]] += part.sums[strip]
        return GroupSums(present, sums)
