"""Scoring by Euclidean distance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dskv import kernels
from dskv.backend.prepared import PairKernel, Prepared, TrialValues
from dskv.backend.scorers.base import Batch, FinishingKernel, UntrainedScorer
from dskv.scoring.screening import ProductForm


@dataclass(frozen=True)
class Euclidean(UntrainedScorer):
    """Minus the distance between two vectors.

    The product of a trial is `e . t - |e|^2 / 2 - |t|^2 / 2`, which is minus half of the squared distance.
    It is made in float64, because in float32 its parts would cancel for vectors far from the origin.
    """

    name: ClassVar[str] = "euclidean"

    def prepare(self, batch: Batch) -> Prepared:
        vectors = np.asarray(batch.vectors, np.float64)
        rows = np.arange(len(vectors))
        # The pair kernel makes the squares too, so that a vector's distance to itself is exactly zero.
        return Prepared(vectors, -0.5 * kernels.listed_products(vectors, vectors, rows, rows))

    def finish(self, products: np.ndarray, models: TrialValues, tests: TrialValues) -> np.ndarray:
        squares = np.multiply(products, -2.0, out=np.empty(products.shape, np.float32))
        distances = np.sqrt(np.maximum(squares, 0.0, out=squares), out=squares)
        return np.subtract(0.0, distances, out=distances)  # Negation would give -0.0.

    def prepared_bytes(self, dim: int) -> int:
        return 8 * dim

    def kernel(self) -> PairKernel:
        return _DistanceKernel(self)


class _DistanceKernel(FinishingKernel):
    def product_form(self, side: Prepared, is_model: bool) -> ProductForm:
        return ProductForm(side.vectors, side.terms, is_distance=True)
