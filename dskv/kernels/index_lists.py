"""Neighbour sets as sorted lists of rows, for backgrounds so large that bits would be nearly all zero."""

from typing import NamedTuple

import numpy as np

from dskv.kernels.compile import kernel, uniform


class Inverted(NamedTuple):
    """Every member of some sets in ascending order, and the set that holds each."""

    members: np.ndarray
    owners: np.ndarray
    sets: int


def inverted(sets: np.ndarray) -> Inverted:
    """Lay out the column side of `dense_overlaps`."""
    entries = np.sort(sets.astype(np.int64) << 32 | np.arange(len(sets))[:, None], axis=None)
    return Inverted((entries >> 32).astype(np.int32), entries.astype(np.int32), len(sets))


def dense_overlaps(rows: np.ndarray, columns: Inverted) -> np.ndarray:
    """How many members each row's set shares with each column's."""
    out = np.zeros((len(rows), columns.sets), np.float32)
    _dense(uniform(rows), columns.members, columns.owners, out)
    return out


def listed_overlaps(
    rows: np.ndarray, columns: np.ndarray, row_index: np.ndarray, column_index: np.ndarray
) -> np.ndarray:
    """The entries of `dense_overlaps` at the given places."""
    out = np.empty(len(row_index), np.float32)
    _listed(uniform(rows), uniform(columns), uniform(row_index, np.intp), uniform(column_index, np.intp), out)
    return out


@kernel()
def _dense(sets: np.ndarray, members: np.ndarray, owners: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(sets)):
        place = 0
        for member in sets[row]:
            place += np.searchsorted(members[place:], member)
            while place < len(members) and members[place] == member:
                out[row, owners[place]] += 1
                place += 1


@kernel()
def _listed(
    rows: np.ndarray, columns: np.ndarray, row_index: np.ndarray, column_index: np.ndarray, out: np.ndarray
) -> None:
    size = rows.shape[1]
    for pair in range(len(out)):
        first, second = rows[row_index[pair]], columns[column_index[pair]]
        left = right = shared = 0
        while left < size and right < size:
            one, other = first[left], second[right]
            shared += one == other
            left += one <= other
            right += one >= other
        out[pair] = shared
