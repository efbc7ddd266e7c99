"""The best k entries of each column of a matrix that arrives tile by tile."""

import numpy as np

from dskv.kernels.compile import kernel

NO_ROW = np.iinfo(np.int32).max


@kernel()
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return score < other_score or (score == other_score and row > other_row)


@kernel()
def offer(scores: np.ndarray, rows: np.ndarray, score: float, row: int) -> None:
    """Put an entry in place of a heap's root, which is its worst, unless it is worse still."""
    if _is_worse(score, row, scores[0], rows[0]):
        return
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores) and _is_worse(
            scores[child + 1], rows[child + 1], scores[child], rows[child]
        ):
            child += 1
        if _is_worse(score, row, scores[child], rows[child]):
            break
        scores[place], rows[place] = scores[child], rows[child]
        place = child
    scores[place], rows[place] = score, row


@kernel()
def push_tile(tile: np.ndarray, first_row: int, scores: np.ndarray, rows: np.ndarray) -> None:
    """Offer `tile[i, j]`, of row `first_row + i`, to heap j. NaN is no trial."""
    worst = scores[:, 0].copy()
    for offset in range(len(tile)):
        for column in range(tile.shape[1]):
            if tile[offset, column] >= worst[column]:
                offer(scores[column], rows[column], tile[offset, column], first_row + offset)
                worst[column] = scores[column, 0]
