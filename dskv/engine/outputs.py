"""Ways out for a whole matrix: into a store, as bands of rows, or as a Dask array."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dskv.data.arrays import spans
from dskv.data.store import StoredArray
from dskv.engine import graph
from dskv.engine.graph import Call
from dskv.engine.progress import Progress
from dskv.engine.settings import active_client
from dskv.engine.tiles import TILE_SHAPE, Block, Kernel, Matrix, Tile, block_spans, run_pass

BAND_TRIALS = 1 << 22
DASK_CHUNK_SIDE = 4096


def chunk_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Chunks that are exactly the tiles, so that each has one writer."""
    height, width = (
        min(block_spans(size)[0].stop, most) for size, most in zip(shape, TILE_SHAPE, strict=True)
    )
    return height, width


def store_matrix(matrix: Matrix, array: StoredArray | np.ndarray, triangle: bool) -> None:
    run_pass(matrix, _Store(array), "store scores", triangle)


def visit_matrix(matrix: Matrix, triangle: bool) -> None:
    """Make every tile and keep nothing, which checks a stored matrix."""
    run_pass(matrix, _Store(None), "verify", triangle)


@dataclass(frozen=True)
class _Store:
    array: StoredArray | np.ndarray | None

    def map(self, tiles: Iterator[Tile]) -> None:
        for tile in tiles:
            scores = tile.dense()
            if self.array is not None:
                self.array[tile.rows, tile.columns] = scores

    @staticmethod
    def merge(results: list[None]) -> None:
        return None


def dense_matrix(matrix: Matrix, triangle: bool, dtype: Any) -> np.ndarray:
    """The whole matrix in memory, with NaN where there is no trial."""
    if active_client() is not None:
        return lazy_matrix(matrix, triangle, dtype).compute()
    result = np.full(matrix.shape, np.nan, dtype) if triangle else np.empty(matrix.shape, dtype)
    store_matrix(matrix, result, triangle)
    return result


def row_bands(matrix: Matrix, triangle: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """Full-width runs of rows, top to bottom, for outputs that must be written in order."""
    row_spans, column_spans = map(block_spans, matrix.shape)
    height = max(1, BAND_TRIALS // matrix.shape[1])
    with Progress("score", matrix.shape[0]) as progress:
        for block, span in zip(matrix.rows.blocks, row_spans, strict=True):
            for part in spans(span.stop - span.start, height):
                rows = slice(span.start + part.start, span.start + part.stop)
                calls = [
                    Call(
                        _dense_part,
                        matrix.kernel,
                        block,
                        other,
                        (part, slice(None)),
                        (rows, columns),
                        triangle,
                    )
                    for other, columns in zip(matrix.columns.blocks, column_spans, strict=True)
                ]
                yield rows, np.hstack(graph.compute(calls, "score band"))
                progress.advance(part.stop - part.start)


def lazy_matrix(matrix: Matrix, triangle: bool, dtype: Any) -> Any:
    """A Dask array whose chunks are scored when it is computed."""
    import dask.array
    from dask.task_spec import Task

    def pieces(blocks: Sequence[Any], length: int) -> list[tuple[Any, slice, slice]]:
        return [
            (block, part, slice(span.start + part.start, span.start + part.stop))
            for block, span in zip(blocks, block_spans(length), strict=True)
            for part in spans(span.stop - span.start, DASK_CHUNK_SIDE)
        ]

    name, tasks = f"scores-{uuid.uuid4().hex}", {}
    rows, columns = (pieces(side.blocks, side.length) for side in (matrix.rows, matrix.columns))
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            blocks, parts, places = zip(row, column, strict=True)
            tasks[name, i, j] = Task(
                (name, i, j), _dense_part, matrix.kernel, *blocks, parts, places, triangle
            )
    chunks = tuple(tuple(part.stop - part.start for _, part, _ in side) for side in (rows, columns))
    return dask.array.Array(tasks, name, chunks, meta=np.empty((0, 0), dtype))


def _dense_part(
    kernel: Kernel, rows: Block, columns: Block, parts: tuple, places: tuple, triangle: bool
) -> np.ndarray:
    return Tile(kernel, rows[parts[0]], columns[parts[1]], places[0], places[1], triangle).dense()
