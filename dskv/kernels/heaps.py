"""The best k entries of each column of a matrix that arrives tile by tile."""

import numpy as np

from dskv.kernels.compile import kernel


@kernel()
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@kernel()
def push_tile(tile: np.ndarray, first_row: int, scores: np.ndarray, rows: np.ndarray) -> None:
    """Offer `tile[i, j]`, of row `first_row + i`, to heap j, whose root is its worst. NaN is no trial."""
    size = scores.shape[1]
    worst = scores[:, 0].copy()
    for offset in range(len(tile)):
        row = first_row + offset
        for column in range(tile.shape[1]):
            score = tile[offset, column]
            if not score >= worst[column] or _is_worse(score, row, scores[column, 0], rows[column, 0]):
                continue
            place = 0
            while 2 * place + 1 < size:
                child = 2 * place + 1
                if child + 1 < size and _is_worse(
                    scores[column, child + 1],
                    rows[column, child + 1],
                    scores[column, child],
                    rows[column, child],
                ):
                    child += 1
                if _is_worse(score, row, scores[column, child], rows[column, child]):
                    break
                scores[column, place], rows[column, place] = scores[column, child], rows[column, child]
                place = child
            scores[column, place], rows[column, place] = score, row
            worst[column] = scores[column, 0]
