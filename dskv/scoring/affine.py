"""Scores that are scaled and shifted: negated distances, or a back end's calibrated scores."""

from dataclasses import dataclass, replace

import numpy as np

from dskv.data.trials import TrialGrid, TrialList
from dskv.engine import parallel
from dskv.engine.tiles import Block, Kernel, Matrix
from dskv.scoring.joining import matrix_on
from dskv.scoring.screening import ProductForm, product_form
from dskv.scoring.sources import NamedScores, ScoreInfo, Source


class AffineScores(Source):
    """The source whose scores are `scale * score + offset`. `info` describes the new scores."""

    def __init__(self, source: Source, scale: float, offset: float, info: ScoreInfo) -> None:
        self.parts = (NamedScores(source.info.origin, source, source.trials),)
        self.trials = source.trials
        self.info = info
        self._source = source
        self._scale, self._offset = float(scale), float(offset)

    def at(self, trials: TrialList) -> np.ndarray:
        """Return the score of each listed trial."""
        return _affine(self._source.at(trials), self._scale, self._offset)

    def matrix(self) -> Matrix:
        """Return the tiles of the grid."""
        return affine_matrix(self._source.matrix(), self._scale, self._offset)

    def matrix_on(self, grid: TrialGrid) -> Matrix:
        """Return the tiles with their rows and columns in the order of `grid`."""
        return affine_matrix(matrix_on(self._source, grid), self._scale, self._offset)


def affine_matrix(matrix: Matrix, scale: float, offset: float) -> Matrix:
    """Return a matrix with the same blocks, whose scores are `scale * score + offset`."""
    kernel = parallel.persist_one(AffineKernel, matrix.kernel, scale, offset, matrix.dtype)
    return replace(matrix, kernel=kernel)


@dataclass(frozen=True)
class AffineKernel:
    """Scales and shifts the scores of a `kernel`, whose type is `dtype`."""

    kernel: Kernel
    scale: float
    offset: float
    dtype: type

    @property
    def pair_cost(self) -> float:
        return self.kernel.pair_cost

    def dense(self, rows: Block, columns: Block) -> np.ndarray:
        return self._mapped(self.kernel.dense(rows, columns))

    def pairs(
        self, rows: Block, columns: Block, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        return self._mapped(self.kernel.pairs(rows, columns, row_index, column_index))

    def product_form(self, block: Block, is_model: bool) -> ProductForm | None:
        form = product_form(self.kernel, block, is_model) if self.scale > 0 else None
        return None if form is None else form.then(self.scale, self.offset)

    def _mapped(self, scores: np.ndarray) -> np.ndarray:
        return _affine(scores, self.scale, self.offset).astype(self.dtype, copy=False)


def _affine(scores: np.ndarray, scale: float, offset: float) -> np.ndarray:
    """Work in the precision of the scores, as a fusion of one system does, so that both agree bit for bit."""
    mapped = scores * scale
    mapped += offset
    return mapped
