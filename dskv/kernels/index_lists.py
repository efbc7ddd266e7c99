"""Neighbour sets as sorted lists of rows, for backgrounds so large that bits would be nearly all zero."""

import numpy as np

from dskv.kernels.compile import kernel


@kernel()
def dense_overlaps(sets: np.ndarray, members: np.ndarray, owners: np.ndarray, out: np.ndarray) -> None:
    """Add to `out[i, j]` what set i shares with column j. Column `owners[p]` has `members[p]`, ascending."""
    for row in range(len(sets)):
        place = 0
        for member in sets[row]:
            place += np.searchsorted(members[place:], member)
            while place < len(members) and members[place] == member:
                out[row, owners[place]] += 1
                place += 1


@kernel()
def listed_overlaps(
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
