"""Each test's best models, exactly. Equal scores go to the model that comes first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dskv.engine.tiles import Matrix, Tile, run_pass

NO_ROW = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Best:
    """Scores and model rows by test and rank. A test with too few trials has NaN and -1 at the end."""

    scores: np.ndarray
    rows: np.ndarray


def best_in_matrix(matrix: Matrix, k: int, triangle: bool) -> Best:
    """In a triangle every pair serves both of its vectors."""
    found = run_pass(matrix, _TopK(k, triangle), "search", triangle)
    scores, rows = _empty(matrix.shape[1], k)
    for (start, stop), heaps in found.items():
        part = slice(start, stop)
        scores[part], rows[part] = _best_of([(scores[part], rows[part]), heaps])
    return _finished(scores, rows)


def best_in_list(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, tests: int, k: int) -> Best:
    order = np.lexsort((rows, -values, columns))
    repeat = (np.diff(rows[order], prepend=-1) == 0) & (np.diff(columns[order], prepend=-1) == 0)
    order = order[~repeat]
    rank = np.arange(len(order)) - np.searchsorted(columns[order], np.arange(tests))[columns[order]]
    kept = order[rank < k]
    best_scores, best_rows = _empty(tests, k, values.dtype)
    places = columns[kept], rank[rank < k]
    best_scores[places], best_rows[places] = values[kept], rows[kept]
    return _finished(best_scores, best_rows)


@dataclass(frozen=True)
class _TopK:
    k: int
    both_ways: bool

    def map(self, tiles: Iterator[Tile]) -> dict:
        from dskv.kernels.heaps import push_tile

        heaps: dict = {}

        def push(scores: np.ndarray, rows: slice, columns: slice) -> None:
            key = columns.start, columns.stop
            if key not in heaps:
                heaps[key] = _empty(scores.shape[1], self.k)
            push_tile(scores, rows.start, *heaps[key])

        for tile in tiles:
            scores = tile.dense()
            push(scores, tile.rows, tile.columns)
            if self.both_ways:
                push(scores.T, tile.columns, tile.rows)
        return heaps

    @staticmethod
    def merge(results: list[dict]) -> dict:
        keys = dict.fromkeys(key for result in results for key in result)
        return {key: _best_of([result[key] for result in results if key in result]) for key in keys}


def _empty(tests: int, k: int, dtype: DTypeLike = np.float32) -> tuple[np.ndarray, np.ndarray]:
    return np.full((tests, k), -np.inf, dtype), np.full((tests, k), NO_ROW, np.int32)


def _best_of(candidates: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    if len(candidates) == 1:
        return candidates[0]
    scores, rows = (np.hstack(parts) for parts in zip(*candidates, strict=True))
    order = np.lexsort((rows, -scores))[:, : candidates[0][0].shape[1]]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)


def _finished(scores: np.ndarray, rows: np.ndarray) -> Best:
    return Best(np.where(rows == NO_ROW, np.nan, scores), np.where(rows == NO_ROW, -1, rows))
