"""Ways out for a whole matrix: into a store, as bands of rows, or as a Dask array."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dskv.data.arrays import spans
from dskv.data.contents import Contents
from dskv.engine import graph, parallel
from dskv.engine.fingerprints import fingerprint
from dskv.engine.graph import Call
from dskv.engine.parallel import Future
from dskv.engine.progress import Progress
from dskv.engine.resuming import fingerprint_of_calls
from dskv.engine.settings import active_client, total_threads
from dskv.engine.tiles import TILE_SHAPE, Block, Cells, Kernel, Matrix, Side, Tile, block_spans, run_pass
from dskv.engine.workdir import WorkDir
from dskv.errors import InputError
from dskv.io.locations import PathLike, located
from dskv.io.stores.store import SHARD_FROM_BYTES, StoredArray, create_store

if TYPE_CHECKING:
    from dask.array import Array

BAND_TRIALS = 1 << 22
# The longest side of a shard, or of a Dask array's chunk.
LARGEST_PIECE = 4096
# How many scores come back from a cluster at once, unless its threads need more in order to stay busy.
GATHERED_TRIALS = 1 << 25
logger = logging.getLogger("dskv")


def chunk_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Return the shape of a stored grid's chunks, which are exactly the usual tiles."""
    return _at_most_a_block(shape, TILE_SHAPE)


def shard_shape(shape: tuple[int, int]) -> tuple[int, int] | None:
    """Return the shape of a stored grid's shards, or None if each chunk is a file of its own."""
    shards = _at_most_a_block(shape, (LARGEST_PIECE, LARGEST_PIECE))
    is_large = 4 * shape[0] * shape[1] > SHARD_FROM_BYTES
    return shards if is_large and not np.mod(shards, chunk_shape(shape)).any() else None


def _at_most_a_block(shape: tuple[int, int], limits: tuple[int, int]) -> tuple[int, int]:
    height, width = (min(block_spans(size)[0].stop, limit) for size, limit in zip(shape, limits, strict=True))
    return height, width


def save_matrix(matrix: Matrix, triangle: bool, contents: Contents, path: PathLike, overwrite: bool) -> None:
    """Write a store of `contents` and the matrix. After a kill, the same job keeps its whole tiles."""
    job = fingerprint(_fingerprint_of(matrix), contents)
    with create_store(path, contents, overwrite, job, keep=WorkDir.chosen() is not None) as store:
        is_resumed = (located(store.location) / "score").exists()
        if is_resumed:
            logger.info("resuming %s from the scores that were finished", path)
        chunks, shards = chunk_shape(matrix.shape), shard_shape(matrix.shape)
        array = store.create("score", ("model", "segment"), matrix.shape, matrix.dtype, chunks, shards)
        tile_shape = shards or chunks
        # A reader takes a missing chunk for damage, so emptied tiles are written too.
        writer = _Store(array, is_resumed)
        run_pass(matrix, writer, "store scores", triangle, tile_shape, resumable=False, with_emptied=True)


def visit_matrix(matrix: Matrix, triangle: bool) -> None:
    """Make every tile and keep nothing, which checks a stored matrix."""
    run_pass(matrix, _Store(None), "verify", triangle, resumable=False)


@dataclass(frozen=True)
class _Store:
    """Writes tiles to an array. Each is a whole chunk or shard, so a file has one writer."""

    array: StoredArray | np.ndarray | None
    is_resumed: bool = False

    def map(self, tiles: Iterator[Tile]) -> None:
        for tile in tiles:
            if not (self.is_resumed and self._is_whole(tile)):
                if self.array is None:
                    tile.dense()
                else:
                    self.array[tile.rows, tile.columns] = _scores_of(tile, self.array.dtype)

    def _is_whole(self, tile: Tile) -> bool:
        try:
            return self.array is not None and self.array[tile.rows, tile.columns].shape == tile.shape
        except InputError:
            return False

    @staticmethod
    def merge(results: list[None]) -> None:
        return None


def dense_matrix(matrix: Matrix, triangle: bool) -> np.ndarray:
    """Return the whole matrix in memory, with NaN where there is no trial."""
    if active_client() is not None:
        return _gathered_matrix(matrix, triangle)
    has_gaps = triangle or matrix.cells is not None
    result: np.ndarray = (
        np.full(matrix.shape, np.nan, matrix.dtype) if has_gaps else np.empty(matrix.shape, matrix.dtype)
    )
    run_pass(matrix, _Store(result), "score", triangle, resumable=False)
    return result


def _gathered_matrix(matrix: Matrix, triangle: bool) -> np.ndarray:
    """Fetch the matrix from a cluster a few pieces at a time, so that only this process holds it whole."""
    result: np.ndarray = np.empty(matrix.shape, matrix.dtype)
    places, calls = zip(*_pieces(matrix, triangle).values(), strict=True)
    at_once = max(total_threads(), GATHERED_TRIALS // result[places[0]].size)
    with Progress("score", len(calls)) as progress:
        for wave in spans(len(calls), at_once):
            for place, scores in zip(places[wave], graph.compute(calls[wave], "score"), strict=True):
                result[place] = scores
            progress.advance(wave.stop - wave.start)
    return result


def row_bands(matrix: Matrix, triangle: bool) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield full-width runs of rows, top to bottom, for outputs that must be written in order."""
    row_spans, column_spans = map(block_spans, matrix.shape)
    height = max(1, BAND_TRIALS // matrix.shape[1])
    cells = None if matrix.cells is None else parallel.hold(matrix.cells)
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
                        cells,
                        matrix.dtype,
                    )
                    for other, columns in zip(matrix.columns.blocks, column_spans, strict=True)
                ]
                yield rows, np.hstack(graph.compute(calls, "score band"))
                progress.advance(part.stop - part.start)


def lazy_matrix(matrix: Matrix, triangle: bool) -> "Array":
    """Return a Dask array whose chunks are scored when it is computed."""
    import dask.array

    for scratch in filter(None, (matrix.rows.scratch, matrix.columns.scratch)):
        scratch.keep()
    contents = fingerprint(_fingerprint_of(matrix), matrix.cells, triangle, matrix.dtype)
    calls = {index: call for index, (_, call) in _pieces(matrix, triangle).items()}
    name, tasks = graph.lazy_tasks(calls, "scores", contents)
    chunks = tuple(
        tuple(part.stop - part.start for _, part, _ in _pieces_of(side))
        for side in (matrix.rows, matrix.columns)
    )
    return dask.array.Array(tasks, name, chunks, meta=np.empty((0, 0), matrix.dtype))


def _fingerprint_of(matrix: Matrix) -> str:
    return fingerprint_of_calls([Call(fingerprint, matrix.kernel, matrix.rows.blocks, matrix.columns.blocks)])


def _pieces(matrix: Matrix, triangle: bool) -> dict[tuple[int, int], tuple[tuple[slice, slice], Call]]:
    """By its row and column among the pieces, each piece's place in the matrix and the call that makes it."""
    pieces: dict[tuple[int, int], tuple[Any, Call]] = {}
    rows, columns = _pieces_of(matrix.rows), _pieces_of(matrix.columns)
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        blocks, parts, places = zip(row, column, strict=True)
        call = Call(_dense_part, matrix.kernel, *blocks, parts, places, triangle, matrix.cells, matrix.dtype)
        pieces[i, j] = places, call
    return pieces


def _pieces_of(side: Side) -> list[tuple[Future[Block], slice, slice]]:
    """Each piece's block, its part of that block, and its place in the side."""
    return [
        (block, part, slice(span.start + part.start, span.start + part.stop))
        for block, span in zip(side.blocks, block_spans(side.length), strict=True)
        for part in spans(span.stop - span.start, LARGEST_PIECE)
    ]


def _dense_part(
    kernel: Kernel,
    rows: Block,
    columns: Block,
    parts: tuple[slice, slice],
    places: tuple[slice, slice],
    triangle: bool,
    cells: Cells | None,
    dtype: type,
) -> np.ndarray:
    return _scores_of(Tile(kernel, rows[parts[0]], columns[parts[1]], *places, triangle, cells), dtype)


def _scores_of(tile: Tile, dtype: type | np.dtype) -> np.ndarray:
    return np.full(tile.shape, np.nan, dtype) if tile.is_emptied() else tile.dense()
