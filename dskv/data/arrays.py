"""Matrices that are read a run of rows at a time, wherever they live."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np

from dskv.errors import InputError

if TYPE_CHECKING:
    import torch

READ_BYTES = 32 << 20
# Wanted rows that lie further apart than this are read separately.
GAP_BYTES = 4 << 20
# The median absolute deviation of a standard normal variable.
NORMAL_MAD = 0.6745


class Rows(Protocol):
    """What dskv needs of a matrix. NumPy arrays, memory maps, stores and ark files all qualify."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. The first counts the rows."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""

    def __getitem__(self, rows: slice, /) -> Any: ...


def as_array(values: object, what: str) -> np.ndarray:
    """Any array, tensor or nested list as a NumPy array. `what` names it in errors.

    A tensor may be on any device and need gradients. Floats that NumPy lacks, such as bfloat16, become
    float32. Masked values are an error, since `np.asarray` would drop the mask.
    """
    if is_tensor(values):
        return _from_tensor(values, what)
    if _holds_tensors(values):
        values = [as_array(part, what) for part in values]
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        raise InputError(f"{what}: {np.ma.count_masked(values):,} values are masked; leave those entries out")
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(
            f"{what}: the rows differ in length; give them all the same, and concatenate any batches"
        ) from None
    # JAX and TensorFlow give such arrays.
    return array.astype(np.float32) if array.dtype.kind == "V" and "float" in array.dtype.name else array


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    """Whether it is a PyTorch tensor. PyTorch is never imported here: whoever has a tensor has loaded it."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _holds_tensors(values: object) -> TypeGuard[Sequence[object]]:
    if "torch" not in sys.modules or not isinstance(values, list | tuple):
        return False
    one_of_each_type = dict(zip(map(type, values), values, strict=True)).values()
    return any(
        is_tensor(part) or (isinstance(part, list | tuple) and any(map(is_tensor, part[:1])))
        for part in one_of_each_type
    )


def _from_tensor(tensor: "torch.Tensor", what: str) -> np.ndarray:
    try:
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.detach().float()
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{what}: this tensor is no plain array of numbers ({error})") from None


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of at most `step`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def places_in_runs(lengths: np.ndarray) -> np.ndarray:
    """Return each item's place in its own run, for consecutive runs of these lengths.

    >>> places_in_runs(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def robust_deviation(values: np.ndarray) -> float:
    """Return the standard deviation of most of the values, from medians, so that outliers do not move it."""
    return float(np.median(np.abs(values - np.median(values))) / NORMAL_MAD)


def row_runs(array: Rows, multiple: int = 1) -> Iterator[slice]:
    """Yield slices of rows that cover `array`, each small enough to hold in memory.

    All but the last have a multiple of `multiple` rows.
    """
    row_bytes = max(1, int(np.prod(array.shape[1:])) * array.dtype.itemsize)
    yield from spans(array.shape[0], max(1, READ_BYTES // row_bytes // multiple) * multiple)


@dataclass(frozen=True)
class SelectedRows:
    """Some rows of a matrix, in any order, read on demand."""

    source: Rows
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The source's shape, with the number of selected rows."""
        return (len(self.rows), *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        """The source's type."""
        return self.source.dtype

    def __getitem__(self, part: slice) -> np.ndarray:
        return self.gather(part)

    def gather(self, part: slice | np.ndarray) -> np.ndarray:
        """Read the selected rows that `part` indexes."""
        wanted = self.rows[part]
        if isinstance(self.source, np.ndarray):
            return self.source[wanted]
        if hasattr(self.source, "gather"):  # It reads scattered rows without those between them.
            return self.source.gather(wanted)
        result = np.empty((len(wanted), *self.shape[1:]), self.dtype)
        order = np.argsort(wanted, kind="stable")
        ascending = wanted[order]
        most_gap = GAP_BYTES // max(1, result[:1].nbytes)
        starts = np.searchsorted(ascending, [run.start for run in row_runs(self.source)])
        cuts = np.unique(np.r_[starts, np.flatnonzero(np.diff(ascending) > most_gap) + 1, len(wanted)])
        for first, last in itertools.pairwise(cuts.astype(np.intp)):
            inside = ascending[first:last]
            values = np.asarray(self.source[int(inside[0]) : int(inside[-1]) + 1])
            result[order[first:last]] = values[inside - inside[0]]
        return result
