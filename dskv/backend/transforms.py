"""Fitted transforms. They work in float64, and a vector's result never depends on the rest of its batch."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dskv import kernels
from dskv.backend.keeping import kept
from dskv.errors import VectorFault


@dataclass(frozen=True)
class Transform:
    """The base of a fitted step: a frozen dataclass that is called on a matrix with one vector in each row.

    It returns a new matrix with as many rows. A row's result must not depend on the other rows, so multiply
    by a matrix with `dskv.project`, not with `@`. An affine step needs no class of its own: its `fit` returns
    a `dskv.Projection`.

    A field may be an array, a number, text, a tuple of those or a dict of JSON values. A saved model holds
    the fields by name.

    Attributes
    ----------
    kind
        Its name in a saved model. Use the `name` of its step, by which `dskv.load` finds its package.
    """

    kind: ClassVar[str]

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class Shift(Transform):
    """Subtracts a mean."""

    kind: ClassVar[str] = "shift"
    mean: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - self.mean

    def __str__(self) -> str:
        return "center"


@dataclass(frozen=True)
class Projection(Transform):
    """The affine transform `matrix @ (x - mean) + offset`.

    Parameters
    ----------
    name
        How it was fitted, for the model's description.
    mean
        What to subtract first.
    matrix
        One row for each output dimension.
    offset
        What to add last, if anything.
    """

    kind: ClassVar[str] = "projection"
    name: str
    mean: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray | None = None

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        projected = self._projector(vectors - self.mean)
        return projected if self.offset is None else projected + self.offset

    @property
    @kept
    def _projector(self) -> "Projector":
        return Projector(self.matrix)

    def __str__(self) -> str:
        return f"{self.name}:{len(self.matrix)}"


@dataclass(frozen=True)
class Rescale(Transform):
    """Gives every vector the same length."""

    kind: ClassVar[str] = "rescale"
    length: float = 1.0

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors / (lengths(vectors) / self.length)[:, None]

    def __str__(self) -> str:
        return "length-norm"


Chain = tuple[Transform, ...]


def apply_chain(chain: Chain, vectors: np.ndarray) -> np.ndarray:
    """Return the vectors after each of the transforms in turn."""
    for transform in chain:
        vectors = transform(vectors)
    return vectors


def project(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Compute `vectors @ matrix.T` so that each row's result depends on that row alone.

    With `@`, the last bits of a row depend on the number of rows and on the processor. A trial would then
    score differently in a list and in a grid, and equal vectors would not tie.

    Parameters
    ----------
    vectors
        One vector in each row.
    matrix
        One row for each output dimension.

    Returns
    -------
    The products, in float64.

    Examples
    --------
    >>> project(np.array([[1.0, 2.0]]), np.array([[1.0, 1.0], [0.0, 3.0]]))
    array([[3., 6.]])
    """
    return Projector(matrix)(vectors)


class Projector:
    """`project` by one matrix, which is laid out once. That takes longer than projecting a few vectors."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._columns = kernels.pack(np.asarray(matrix, np.float64))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return kernels.dense_products(np.asarray(vectors, np.float64), self._columns)


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the squared length of each row, in float64."""
    values = np.asarray(vectors, np.float64)
    return np.einsum("ij,ij->i", values, values)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the length of each row, for dividing by. A row of zeros is an error."""
    result = np.sqrt(squared_lengths(vectors))
    if not result.all():
        cause = (
            "becomes zero in the model's transforms (it equals their mean), so its length cannot be "
            "normalised"
        )
        raise VectorFault(int(np.argmin(result)), cause)
    return result
