"""Finding the few scores of a tile that reach a floor, without computing the others.

An 8-bit product with a proven bound drops the pairs that cannot reach their floor, and the tile's own kernel
scores the rest. So the scores are those of any other pass, bit for bit, whether or not a tile is screened.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dskv import kernels
from dskv.engine import parallel
from dskv.engine.tiles import Block, Kernel, Matrix, Tile

# A smaller search is over before the screen has loaded.
LEAST_SCREENED_PAIRS = 1 << 22
# With fewer models for each of the k, the floors stay so low that a screen passes too many pairs.
LEAST_MODELS_A_MATCH = 200
# Without VNNI a screen saves less. A search for the best then needs so many models for each of the k, and so
# many in all that it runs in stages. Short vectors gain nothing either, because they are padded.
MANY_MODELS_A_MATCH, MANY_MODELS, LEAST_DIMS = 1000, 12_288, 20
# A screened pair takes about this share of the time of a float32 product.
SCREENED_COST = 0.3
# Against fewer vectors than this, rounding a vector costs more than it saves.
NARROWEST_TILE = 256
# The pairs that pass may take this share of the time of the whole tile. Beyond it, the whole tile is quicker.
RECHECK_SHARE = 0.5
LONGEST_PAUSE = 16


@dataclass(frozen=True)
class ProductForm:
    """What one side brings to scores that rise with a dot product. A kernel's `product_form` returns it.

    A pair's product p is `vectors . vectors + terms + terms`, and its score is
    `p * (gains + gains) + offsets + offsets`, with `-sqrt(-2 p)` in place of p if it `is_distance`. Each of
    the test's `maps`, a positive scale and a shift, then applies in turn. No gain is negative.
    """

    vectors: np.ndarray
    terms: np.ndarray | None = None
    gains: np.ndarray | float = 0.5
    offsets: np.ndarray | float = 0.0
    is_distance: bool = False
    maps: tuple[tuple[np.ndarray | float, np.ndarray | float], ...] = ()

    def then(self, scale: np.ndarray | float, shift: np.ndarray | float) -> "ProductForm":
        """Return the form of `scale * score + shift`."""
        return replace(self, maps=(*self.maps, (scale, shift)))

    def cuts(self, floors: np.ndarray | float) -> np.ndarray:
        """Return what a pair must reach before the maps, if its score is to reach its floor after them."""
        cuts = np.asarray(floors, np.float64)
        for scale, shift in reversed(self.maps):
            slack = kernels.SLACK * (np.abs(cuts) + np.abs(shift)) + kernels.LEAST_SLACK
            cuts = (cuts - shift - slack) / scale
        return cuts

    def as_bytes(self, frame: "kernels.Frame", are_columns: bool) -> "kernels.Bytes":
        """Return the side in 8 bits, as the rows or as the columns of a screen."""
        return kernels.as_bytes(self.vectors, self.terms, self.gains, self.offsets, frame, are_columns)


class Entries(NamedTuple):
    """Some cells of a matrix, and their scores."""

    rows: np.ndarray
    columns: np.ndarray
    scores: np.ndarray


def product_form(kernel: Kernel, block: Block, is_model: bool) -> ProductForm | None:
    """Return the form of a block's scores, or None if they cannot be screened on this processor."""
    form: ProductForm | None = None
    if hasattr(kernel, "product_form"):
        form = kernel.product_form(block, is_model)
    return form if form is not None and kernels.can_screen(form.vectors.shape[1]) else None


def is_worth_screening(matrix: Matrix, k: int = 0) -> bool:
    """Whether a matrix can be screened, and gains by it. A search above a score has no `k`."""
    models = matrix.shape[0]
    if math.prod(matrix.shape) < LEAST_SCREENED_PAIRS or models < LEAST_MODELS_A_MATCH * k:
        return False
    shared = matrix.kernel, k == 0 or models >= max(MANY_MODELS_A_MATCH * k, MANY_MODELS)
    return parallel.map(_gains_here, matrix.columns.blocks[:1], shared=shared, label="set up")[0]


def _gains_here(tests: Block, kernel: Kernel, has_many_models: bool) -> bool:
    """A worker answers this, because its processor may differ from the caller's."""
    form = product_form(kernel, tests[:1], is_model=False)
    if form is None:
        return False
    return kernels.HAS_VNNI or (has_many_models and form.vectors.shape[1] >= LEAST_DIMS)


def most_rechecks(kernel: Kernel, pairs: int) -> int:
    """Return how many of a tile's `pairs` may pass a screen, if it is to save time."""
    return int(RECHECK_SHARE * pairs / kernel.pair_cost)


class Screen:
    """Screens the tiles of one task. After each tile that it cannot thin out, it pauses for longer."""

    def __init__(self) -> None:
        self._columns: tuple[slice, kernels.Frame, kernels.Bytes] | None = None
        self._pause = self._tiles_to_skip = 0

    def entries(
        self, tile: Tile, column_floors: np.ndarray | float, row_floors: np.ndarray | None = None
    ) -> Entries | None:
        """Return some of a tile's trials, with all that reach their column's floor or their row's.

        They are counted from the tile's corner. None means that the whole tile is the quicker way.
        """
        if min(tile.shape) < NARROWEST_TILE or not self._is_hopeful(tile, column_floors, row_floors):
            return None
        models = product_form(tile.kernel, tile.row_block, is_model=True)
        tests = product_form(tile.kernel, tile.column_block, is_model=False)
        if models is None or tests is None:
            return None
        if self._columns is None or self._columns[0] != tile.columns:
            frame = kernels.frame_of(models.vectors, tests.vectors)
            self._columns = tile.columns, frame, tests.as_bytes(frame, are_columns=True)
        _, frame, column_bytes = self._columns
        passed = kernels.screened(
            models.as_bytes(frame, are_columns=False),
            column_bytes,
            np.inf if row_floors is None else models.cuts(row_floors),
            tests.cuts(column_floors),
            tests.is_distance,
            most_rechecks(tile.kernel, tile.shape[0] * tile.shape[1]),
        )
        if passed is None:
            self._tiles_to_skip = self._pause
            self._pause = min(2 * self._pause + 1, LONGEST_PAUSE)
            return None
        self._pause = 0
        rows, columns = _trials_among(tile, *passed)
        return Entries(rows, columns, tile.kernel.pairs(tile.row_block, tile.column_block, rows, columns))

    def _is_hopeful(self, tile: Tile, *floors: np.ndarray | float | None) -> bool:
        if self._tiles_to_skip:
            self._tiles_to_skip -= 1
            return False
        # A vector that has no floor yet passes all of its pairs.
        share = sum(np.count_nonzero(side == -np.inf) / np.size(side) for side in floors if side is not None)
        return share * tile.kernel.pair_cost < RECHECK_SHARE


def _trials_among(tile: Tile, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if tile.triangle and tile.rows.stop > tile.columns.start:
        is_above = rows + tile.rows.start < columns + tile.columns.start
        rows, columns = rows[is_above], columns[is_above]
    if tile.cells is not None:
        passes = tile.cells.passes(rows + tile.rows.start, columns + tile.columns.start)
        rows, columns = rows[passes], columns[passes]
    return rows, columns
