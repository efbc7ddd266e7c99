"""Discriminatively trained PLDA: any symmetric quadratic function of a pair of vectors."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dskv.backend.prepared import PairKernel, Prepared
from dskv.backend.scorers.base import Batch, Scorer
from dskv.backend.scorers.plda import Plda
from dskv.backend.transforms import project
from dskv.errors import InputError
from dskv.scoring.screening import ProductForm


@dataclass(frozen=True)
class Quadratic:
    """The score `x'Py + y'Px + x'Qx + y'Qy + (x + y)'c + k` of two vectors x and y.

    P (`cross`) and Q (`square`) are symmetric, c is `linear`, and k is `constant`.
    """

    cross: np.ndarray
    square: np.ndarray
    linear: np.ndarray
    constant: float

    @classmethod
    def of(cls, scorer: "Plda | DiscriminativePlda") -> "Quadratic":
        """Return the scorer's function of its PLDA's points."""
        if isinstance(scorer, DiscriminativePlda):
            cross = scorer.axes.T * scorer.weights @ scorer.axes / 2
            return cls(cross, scorer.square, scorer.linear, scorer.constant)
        cross, square, _, constant = (term[0] for term in scorer.weights(scorer.psi, np.ones(1)))
        return cls(np.diag(cross / 2), np.diag(square), np.zeros(len(cross)), float(constant))

    def substitute(self, matrix: np.ndarray, shift: np.ndarray) -> "Quadratic":
        """Return the same scores as a function of v, where x = `matrix @ v + shift`."""
        slope = (self.cross + self.square) @ shift
        return Quadratic(
            matrix.T @ self.cross @ matrix,
            matrix.T @ self.square @ matrix,
            (self.linear + 2 * slope) @ matrix,
            float(self.constant + 2 * shift @ (slope + self.linear)),
        )

    def flat(self) -> np.ndarray:
        """Return the free parameters, k last, scaled so that dot products are those of whole matrices."""
        upper, scale = _upper_triangle(len(self.linear))
        return np.r_[self.cross[upper] * scale, self.square[upper] * scale, self.linear, self.constant]

    @classmethod
    def from_flat(cls, values: np.ndarray) -> "Quadratic":
        """Undo `flat`."""
        dim = math.isqrt(len(values)) - 1
        upper, scale = _upper_triangle(dim)
        matrices = np.empty((2, dim, dim))
        for matrix, entries in zip(matrices, values[: -dim - 1].reshape(2, -1), strict=True):
            matrix[upper] = matrix.T[upper] = entries / scale
        return cls(matrices[0], matrices[1], values[-dim - 1 : -1], float(values[-1]))


def _upper_triangle(dim: int) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the upper triangle, and a scale for its entries, as each off the diagonal counts twice."""
    upper = ~np.tri(dim, k=-1, dtype=bool)
    return upper, np.where(np.eye(dim, dtype=bool)[upper], 1.0, math.sqrt(2))


@dataclass(frozen=True)
class DiscriminativePlda(Scorer):
    """A discriminatively trained PLDA. It has no covariances, so an enrolment mean counts as one vector.

    Attributes
    ----------
    space
        The generative model in whose space the score is a `Quadratic`.
    axes, weights
        The eigenvectors, as rows, and the rising eigenvalues of that function's 2P.
    square, linear, constant
        The rest of that function.
    threshold
        If it was trained for one operating point, the only threshold at which its scores are right.
    """

    kind: ClassVar[str] = "dt-plda"
    is_llr: ClassVar[bool] = True
    space: Plda
    axes: np.ndarray
    weights: np.ndarray
    square: np.ndarray
    linear: np.ndarray
    constant: float
    threshold: float | None = None

    def __post_init__(self) -> None:
        parts = self.axes, self.weights, self.square, self.linear, self.constant
        if not all(np.isfinite(part).all() for part in parts):
            raise InputError("the discriminative PLDA model holds NaN or infinity")

    @classmethod
    def of(cls, space: Plda, form: Quadratic, threshold: float | None = None) -> "DiscriminativePlda":
        """Return the scorer that applies this function to the points of `space`."""
        weights, axes = np.linalg.eigh(form.cross + form.cross.T)
        return cls(space, axes.T.copy(), weights, form.square, form.linear, form.constant, threshold)

    def prepare(self, batch: Batch) -> Prepared:
        points = self.space.points(batch.vectors)
        dtype = self.space.product_type
        terms = np.einsum("ij,ij->i", project(points, self.square) + self.linear, points) + self.constant / 2
        vectors = project(points, self.axes) * np.sqrt(np.abs(self.weights))
        return Prepared(vectors.astype(dtype), terms.astype(dtype))

    def kernel(self) -> PairKernel:
        negative = int(np.count_nonzero(self.weights < 0))
        return _SignedKernel(negative) if negative else PairKernel()

    def __str__(self) -> str:
        point = "" if self.threshold is None else f", for the threshold {self.threshold:.4g} only"
        return f"{self.kind} ({len(self.weights)} dimensions{point})"


@dataclass(frozen=True)
class HingePlda(DiscriminativePlda):
    """The hinge loss gives margins, not likelihood ratios."""

    kind: ClassVar[str] = "hinge-dt-plda"
    is_llr: ClassVar[bool] = False


@dataclass(frozen=True)
class _SignedKernel(PairKernel):
    """Training can leave P indefinite. The first `negative` dimensions subtract from the product."""

    negative: int

    def product_form(self, side: Prepared, is_model: bool) -> ProductForm:
        return ProductForm((self._signed(side) if is_model else side).vectors, side.terms)

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        return super().dense(self._signed(rows), columns)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        if len(row_index) < len(rows):
            rows = rows[row_index]  # Only the rows in use are copied.
            row_index = np.arange(len(row_index))
        return super().pairs(self._signed(rows), columns, row_index, column_index)

    def _signed(self, rows: Prepared) -> Prepared:
        vectors = rows.vectors.copy()
        vectors[:, : self.negative] *= -1
        return Prepared(vectors, rows.terms)
