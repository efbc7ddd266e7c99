"""Vectors in the form that the pair kernel wants, and the kernel itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

import numpy as np

from dskv import kernels
from dskv.engine.allocator import empty_tile
from dskv.scoring.screening import ProductForm

# Values of one side's vectors, by name, shaped to broadcast against the products of some trials.
TrialValues = Mapping[str, np.ndarray]
Layout = TypeVar("Layout")


@dataclass
class Prepared:
    """What `Scorer.prepare` makes of some vectors, with one row or one value for each.

    The product of a trial is `vectors[i] . vectors[j] + terms[i] + terms[j]`.

    Attributes
    ----------
    vectors
        A float32 or float64 matrix. Products are made in its type, and float32 is twice as fast.
    terms
        A number to add to each of a vector's products, in the same type as `vectors`, or None.
    extras
        Any other values of each vector that `Scorer.finish` needs, by name.
    cohort_statistics
        What score normalisation keeps for each vector. dskv fills it in.
    """

    vectors: np.ndarray
    terms: np.ndarray | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    cohort_statistics: dict[str, np.ndarray] = field(default_factory=dict)
    _layout: object = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The kernels do not check their bounds.
        for values in (self.terms, *self.extras.values()):
            if values is not None and np.shape(values)[:1] != (len(self),):
                raise ValueError(f"{len(self)} vectors need one value each, not the shape {np.shape(values)}")

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: slice | np.ndarray) -> "Prepared":
        terms = None if self.terms is None else self.terms[rows]
        return Prepared(
            self.vectors[rows], terms, values_at(self.extras, rows), values_at(self.cohort_statistics, rows)
        )

    def __sizeof__(self) -> int:
        """Dask places tasks by the size of what they need."""
        arrays = self.vectors, *self.extras.values(), *self.cohort_statistics.values()
        return sum(array.nbytes for array in arrays)


def column_layout(prepared: Prepared, arrange: Callable[[np.ndarray], Layout]) -> Layout:
    """Return the vectors as `arrange` lays them out for the columns of a tile. It is called only once."""
    if prepared._layout is None:
        prepared._layout = arrange(prepared.vectors)
    return cast(Layout, prepared._layout)


def join_prepared(parts: Sequence[Prepared]) -> Prepared:
    """Return the rows of all of the parts, in order."""
    if len(parts) == 1:
        return parts[0]
    terms = [part.terms for part in parts if part.terms is not None]
    return Prepared(
        np.concatenate([part.vectors for part in parts]),
        np.concatenate(terms) if terms else None,
        _joined([part.extras for part in parts]),
        _joined([part.cohort_statistics for part in parts]),
    )


def values_at(values: TrialValues, index: slice | np.ndarray | tuple) -> dict[str, np.ndarray]:
    """Return each of the named arrays at this index."""
    return {name: array[index] for name, array in values.items()}


def _joined(parts: Sequence[TrialValues]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class PairKernel:
    """Dot products, or for bit vectors the sizes of intersections, followed by an element-wise finish."""

    @property
    def pair_cost(self) -> float:
        """How many trials of a tile take as long as one trial of a list."""
        return 20.0

    def finish(self, products: np.ndarray) -> np.ndarray:
        """Turn products into scores."""
        return products.astype(np.float32, copy=False)

    def product_form(self, side: Prepared, is_model: bool) -> ProductForm | None:
        """Say how the scores rise with the dot product. A subclass scores in its own way, so it must say."""
        return ProductForm(side.vectors, side.terms) if type(self) is PairKernel else None

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        """Score every row against every column."""
        panels = column_layout(columns, kernels.pack)
        dtype = rows.vectors.dtype if rows.vectors.dtype.kind == "f" else np.dtype(np.float32)
        tile = empty_tile((len(rows), len(columns)), dtype)
        products = kernels.dense_products(rows.vectors, panels, rows.terms, columns.terms, tile)
        return self.finish(products)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        """Score row `row_index[k]` against column `column_index[k]`, for each k."""
        products = kernels.listed_products(
            rows.vectors, columns.vectors, row_index, column_index, rows.terms, columns.terms
        )
        return self.finish(products)
