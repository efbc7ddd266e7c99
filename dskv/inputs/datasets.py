"""To and from xarray and dask.array, which load only when a caller brings or asks for them."""

import uuid
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dskv.data.arrays import READ_BYTES, Rows, as_array
from dskv.data.contents import Contents, column_values, metadata_column
from dskv.data.embeddings import CheckedVectors, Embeddings
from dskv.data.ids import as_text, positions, row_numbers
from dskv.data.key import class_flags
from dskv.data.trials import CONDITION_PREFIX, TrialList
from dskv.errors import InputError

if TYPE_CHECKING:
    import xarray

    from dskv.engine.lazy_rows import RowsInGraph

LOAD_BYTES = 1 << 30
TRIAL_NAMES = ("model", "segment", "is_target", "is_spoof", "trial")
# The matrix behind each Dask array made here. Any operation on such an array gives it a new name.
_sources: "weakref.WeakValueDictionary[str, RowsInGraph]" = weakref.WeakValueDictionary()


def to_dataset(contents: Contents) -> "xarray.Dataset":
    """Return an object's contents as a Dataset. Vectors that are on disk become a Dask array."""
    import xarray

    variables = {name: (dims, _values(array)) for name, (dims, array) in contents.variables.items()}
    return xarray.Dataset(variables, attrs=contents.attrs)


def embeddings_dataset(embeddings: Embeddings, vectors: np.ndarray | None = None) -> "xarray.Dataset":
    """Return the Dataset that users get. Its encoding remembers the origin, and what a selection left out.

    `vectors` take the place of the set's own.
    """
    contents = embeddings.contents()
    if vectors is not None:
        contents.variables["vector"] = (("segment", "dim"), vectors)
    dataset = to_dataset(contents)
    dataset["vector"].encoding["source"] = embeddings.origin
    if embeddings.left_out is not None:
        dataset["vector"].encoding["left_out"] = embeddings.left_out
        dataset["vector"].encoding["left_out_speakers"] = embeddings.left_out_speakers
    return dataset


def trials_dataset(trials: TrialList) -> "xarray.Dataset":
    """Return trials as a Dataset. Each carries its own ids, so that no xarray operation can part them."""
    import xarray

    columns = trial_columns(trials)
    # `fastpath` skips a search of the text for dates.
    return xarray.Dataset({name: xarray.Variable("trial", v, fastpath=True) for name, v in columns.items()})


def trial_columns(trials: TrialList) -> dict[str, np.ndarray]:
    """Return each trial's ids, labels and conditions, by their names in a Dataset."""
    return {
        "model": column_values(trials.models)[trials.rows],
        "segment": column_values(trials.segments)[trials.columns],
        **class_flags(trials.classes),
        **{condition_name(column.name): column_values(column) for column in trials.conditions},
    }


def condition_name(name: str) -> str:
    """Return what a Dataset or a frame calls a condition, which must not hide the ids, labels or scores."""
    return CONDITION_PREFIX + name if name in (*TRIAL_NAMES, "score") else name


def _values(array: Rows) -> Rows:
    if not isinstance(array, CheckedVectors):
        return array
    if type(array.embeddings.vectors) is np.ndarray:
        return array[:]
    if hasattr(array.embeddings.vectors, "dask_array"):
        return array.embeddings.vectors.dask_array.astype(array.dtype)
    import dask.array

    from dskv.engine.lazy_rows import RowsInGraph

    vectors = RowsInGraph.of(array.embeddings.vectors)
    array = CheckedVectors(replace(array.embeddings, vectors=vectors))
    name = f"vectors-{uuid.uuid4().hex}"
    rows = max(1, READ_BYTES // (array.shape[1] * array.dtype.itemsize))
    _sources[name] = vectors
    meta = np.empty((0, 0), array.dtype)
    return dask.array.from_array(array, (rows, -1), name=name, getitem=_read_chunk, meta=meta)


def _read_chunk(array: CheckedVectors, index: tuple[slice, slice]) -> np.ndarray:
    return array[index[0]][:, index[1]]


def embeddings_from_dataset(dataset: "xarray.Dataset | xarray.DataArray", origin: str) -> Embeddings:
    """Return the embeddings in a Dataset with `vector(segment, dim)`, or in such a DataArray."""
    import xarray

    if isinstance(dataset, xarray.DataArray):
        dataset = dataset.to_dataset(name="vector")
    if "vector" in dataset and dataset["vector"].ndim > 2:
        dataset = dataset.squeeze([dim for dim in dataset["vector"].dims[1:] if dataset.sizes[dim] == 1])
    if "vector" not in dataset or dataset["vector"].ndim != 2:
        raise InputError(f"{origin}: a Dataset of embeddings needs a variable vector(segment, dim)")
    vector = dataset["vector"]
    if "segment" in vector.dims:
        vector = vector.transpose("segment", ...)
    along = vector.dims[0]
    origin = vector.encoding.get("source", origin)
    ids = (
        as_text(dataset[along].values, f"{origin}: ids")
        if along in dataset.coords
        else row_numbers(len(vector))
    )
    columns = [
        metadata_column(str(name), variable.values)
        for name, variable in dataset.variables.items()
        if variable.dims == (along,) and name != along
    ]
    left_out = vector.encoding.get("left_out")
    if left_out is not None:  # Joining Datasets can bring some of them back.
        left_out = left_out.filter(positions(left_out, ids) < 0)
    vectors = as_rows(vector.data, origin, is_lazy=True)
    left_out_speakers = vector.encoding.get("left_out_speakers")
    return Embeddings(ids, vectors, pl.DataFrame(columns), origin, left_out, left_out_speakers)


def as_rows(values: Any, what: str, is_lazy: bool = False) -> Rows:
    """Any array as something to read rows from. A Dask array stays lazy if it is large.

    With `is_lazy`, so does a matrix of any size.
    """
    if not hasattr(values, "dask"):
        return as_array(values, what)
    if (source := _sources.get(values.name)) is not None:
        return source.source
    from dskv.engine.lazy_rows import DaskRows, computed

    if not np.isfinite(values.size):
        values = values.compute_chunk_sizes()
    if values.nbytes > LOAD_BYTES or (is_lazy and values.ndim == 2):
        return DaskRows(values)
    return as_array(computed(values), what)
