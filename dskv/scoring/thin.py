"""A thin grid: a few vectors against very many.

Its scores take less memory than the many vectors would. So each of those is scored as soon as it is
prepared, and its row of scores stands in for it in every later pass.
"""

from dataclasses import dataclass

import numpy as np

from dskv.engine.settings import resident_bytes
from dskv.engine.tiles import SMALLEST_BLOCK, Block, Kernel
from dskv.scoring.prepared import Prepared


def is_thin(many: int, few: int, bytes_a_vector: int) -> bool:
    return few <= min(SMALLEST_BLOCK, bytes_a_vector // 8) < many and many * bytes_a_vector > resident_bytes()


def held_bytes(length: int, other_side: int, bytes_a_vector: int) -> int:
    """The size of a side once it is prepared."""
    return length * (4 * other_side if is_thin(length, other_side, bytes_a_vector) else bytes_a_vector)


@dataclass(frozen=True)
class ScoreAtOnce:
    """Turns some of the many vectors into their scores against all of the few."""

    kernel: Kernel
    few: Block
    many_are_models: bool

    def __call__(self, many: Prepared) -> Prepared:
        if self.many_are_models:
            return Prepared(self.kernel.dense(many, self.few))
        return Prepared(np.ascontiguousarray(self.kernel.dense(self.few, many).T))


@dataclass(frozen=True)
class LookUpKernel:
    """A block of the many holds their scores, and a block of the few holds their own numbers."""

    many_are_models: bool
    pair_cost: float = 0.0

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        if self.many_are_models:
            return rows.vectors.take(columns.vectors, axis=1)
        return columns.vectors.T.take(rows.vectors, axis=0)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        if self.many_are_models:
            return rows.vectors[row_index, columns.vectors[column_index]]
        return columns.vectors[column_index, rows.vectors[row_index]]
