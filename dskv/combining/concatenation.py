"""Early fusion: each segment's vectors from several streams, end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from dskv.backend.transforms import Rescale
from dskv.combining.fused import checked_weights
from dskv.data.arrays import Rows
from dskv.data.embeddings import Embeddings, float_type
from dskv.data.ids import resolve
from dskv.errors import InputError
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.types import EmbeddingsLike
from dskv.options import Option, takes_options

if TYPE_CHECKING:
    import xarray


@takes_options
def concatenate(
    streams: Sequence[EmbeddingsLike],
    *,
    weights: Annotated[Sequence[float] | None, Option(metavar="W,...")] = None,
    length_norm: bool = False,
) -> "xarray.Dataset":
    """Join each segment's vectors from several streams end to end.

    Parameters
    ----------
    streams
        Two or more sets of vectors of the same segments, in any order.
    weights
        A factor for each stream's vectors.
    length_norm
        Scale each stream's vectors to unit length, before any weights.

    Returns
    -------
    The joined vectors, in the order of the first stream, with the metadata of all streams. Where several
    have a column of one name, the earliest stream's is kept.

    Examples
    --------
    >>> import dskv
    >>> dskv.concatenate([dskv.simulate(4, 2, 20), dskv.simulate(4, 2, 10, stream=1)])["vector"].shape
    (8, 30)
    """
    from dskv.inputs.datasets import embeddings_dataset

    return embeddings_dataset(joined_streams(streams, weights, length_norm))


def joined_streams(
    streams: Sequence[EmbeddingsLike], weights: Sequence[float] | None, length_norm: bool
) -> Embeddings:
    """Return what `concatenate` does, in the form that the rest of dskv takes."""
    if not isinstance(streams, list | tuple) or len(streams) < 2:
        raise InputError("concatenation needs a list of at least two sets of vectors")
    opened = [as_embeddings(stream, f"stream {place}") for place, stream in enumerate(streams, 1)]
    scales = [1.0] * len(opened) if weights is None else checked_weights(weights, len(opened))
    return _joined_by_id(opened, scales, length_norm)


def _joined_by_id(streams: Sequence[Embeddings], weights: Sequence[float], length_norm: bool) -> Embeddings:
    first = streams[0]
    aligned = []
    for stream in streams:
        resolve(stream.ids, first.ids, stream.origin, "segment", first.origin)
        rows = resolve(first.ids, stream.ids, first.origin, "segment", stream.origin)
        aligned.append(stream if stream.ids.equals(first.ids) else stream.take(rows))
    columns = {column.name: column for stream in reversed(aligned) for column in stream.metadata}
    vectors = _EndToEnd(
        [replace(stream, metadata=pl.DataFrame()) for stream in aligned], weights, length_norm
    )
    origin = " + ".join(stream.origin for stream in streams)
    return Embeddings(
        first.ids, vectors, pl.DataFrame(columns), origin, first.left_out, first.left_out_speakers
    )


@dataclass(frozen=True)
class _EndToEnd:
    """The joined rows, which are read only when they are asked for."""

    streams: Sequence[Embeddings]
    weights: Sequence[float]
    length_norm: bool

    @property
    def parts(self) -> list[Rows]:
        return [stream.vectors for stream in self.streams]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.streams[0]), sum(stream.dim for stream in self.streams)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(float_type(stream.vectors.dtype) for stream in self.streams))

    def __getitem__(self, rows: slice) -> np.ndarray:
        parts = [
            Rescale(weight)(stream.read(rows)) if self.length_norm else stream.read(rows) * weight
            for stream, weight in zip(self.streams, self.weights, strict=True)
        ]
        return np.hstack(parts, dtype=self.dtype)
