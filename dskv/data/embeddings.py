"""A set of vectors with ids and per-segment metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, SelectedRows
from dskv.data.contents import Contents, StoredContents, column_values
from dskv.data.ids import factorize, how_to_give_speakers, locate, require_unique
from dskv.errors import InputError, VectorFault

MAX_DIM = 16_384
# Squares of values in this range stay normal, finite float32 numbers when summed.
SMALLEST_NORM = 1e-15
LARGEST_NORM = 1e15
# A store keeps metadata beside arrays of these names.
RESERVED_NAMES = ("vector", "segment", "dim")


@dataclass(frozen=True)
class Embeddings:
    """A set of vectors, one for each segment, with their ids and metadata.

    Attributes
    ----------
    ids
        The unique id of each segment.
    vectors
        Row i is the vector of `ids[i]`. It may still be on disk, so its values are checked only by `read`.
    metadata
        Row i describes `ids[i]`. The column `speaker`, if there is one, holds the labels.
    origin
        What messages call the set.
    left_out, left_out_speakers
        The ids that a selection removed, and their speakers. A trial list may still name them.
    """

    ids: pl.Series
    vectors: Rows
    metadata: pl.DataFrame = field(default_factory=pl.DataFrame)
    origin: str = "the set of vectors"
    left_out: pl.Series | None = None
    left_out_speakers: pl.Series | None = None

    def __post_init__(self) -> None:
        shape = self.vectors.shape
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"{self.origin}: expected one vector in each row, but the shape is {shape}")
        if self.vectors.dtype.kind not in "fiu":
            raise InputError(f"{self.origin}: vectors must be real numbers, not {self.vectors.dtype}")
        if shape[1] > MAX_DIM:
            raise InputError(f"{self.origin}: {shape[1]:,} dimensions is over the limit of {MAX_DIM:,}")
        if len(self.ids) != shape[0]:
            raise InputError(f"{self.origin}: {shape[0]:,} vectors but {len(self.ids):,} ids")
        for name in self.metadata.columns:
            if name in RESERVED_NAMES or "/" in name or not name.strip(".") or name == "zarr.json":
                raise InputError(f"{self.origin}: a metadata column cannot be named {name!r}; rename it")
        require_unique(self.ids, self.origin)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def dim(self) -> int:
        """The dimension of the vectors."""
        return self.vectors.shape[1]

    @property
    def has_speakers(self) -> bool:
        """Whether the metadata has a column of speakers."""
        return "speaker" in self.metadata.columns

    def speakers(self, purpose: str) -> pl.Series:
        """Return every vector's speaker. If one has none, the error says that `purpose` needs it."""
        if not self.has_speakers:
            raise InputError(
                f"{self.origin} has no speaker labels, which {purpose} needs: {how_to_give_speakers()}"
            )
        labels = self.metadata["speaker"]
        if labels.has_nulls():
            raise InputError(
                f"{self.origin}: {self.ids.filter(labels.is_null())[0]!r} has no speaker label "
                f"({labels.null_count():,} of {len(self):,} have none), which {purpose} needs"
            )
        return labels

    def speaker_codes(self, purpose: str) -> tuple[pl.Series, np.ndarray]:
        """Return the distinct speakers, and each vector's index among them."""
        return factorize(self.speakers(purpose))

    def take(self, rows: np.ndarray) -> "Embeddings":
        """Return these rows as a set. No vector is read."""
        metadata = self.metadata[rows] if self.metadata.width else self.metadata
        return replace(
            self, ids=self.ids.gather(rows), vectors=SelectedRows(self.vectors, rows), metadata=metadata
        )

    def selected(self, rows: np.ndarray) -> "Embeddings":
        """Return the rows that the user chose, as a set that remembers the other ids in `left_out`."""
        is_dropped = np.ones(len(self), bool)
        is_dropped[rows] = False
        dropped = self.ids.filter(is_dropped)
        left_out = dropped if self.left_out is None else pl.concat([self.left_out, dropped])
        speakers = self.left_out_speakers
        if self.has_speakers:
            more = self.metadata["speaker"].filter(is_dropped).drop_nulls()
            speakers = more if speakers is None else pl.concat([speakers, more])
            speakers = speakers.unique(maintain_order=True)
        return replace(
            self.take(rows), left_out=left_out if len(left_out) else None, left_out_speakers=speakers
        )

    def with_metadata(self, table: pl.DataFrame, by_speaker: bool = False, source: str = "") -> "Embeddings":
        """Return the set with the columns of a table, whose first column holds unique ids.

        Those are ids of segments or, with `by_speaker`, of speakers. A segment that the table lacks keeps
        what it had, and if it lacks them all, the result is this same object. `source` names the table in
        errors.
        """
        ids = self.metadata["speaker"].fill_null("") if by_speaker else self.ids
        rows = locate(ids, table.to_series(0), source)
        if (rows < 0).all():
            return self
        index = pl.Series(rows).replace(-1, None)
        columns = {column.name: column for column in self.metadata}
        for column in table.get_columns()[1:]:
            added = column.gather(index)
            columns[column.name] = added.fill_null(columns[column.name]) if column.name in columns else added
        return replace(self, metadata=pl.DataFrame(columns))

    def read(self, rows: slice) -> np.ndarray:
        """Read some vectors, and refuse any that is NaN, infinite or zero."""
        with naming_faults(self.ids[rows], self.origin):
            return checked(self.vectors[rows])

    def contents(self) -> Contents:
        """Return the arrays that make up the set's store, and its xarray form."""
        columns = {column.name: (("segment",), column_values(column)) for column in self.metadata}
        return Contents(
            "embeddings",
            {
                "segment": (("segment",), column_values(self.ids)),
                "vector": (("segment", "dim"), CheckedVectors(self)),
                **columns,
            },
        )

    @classmethod
    def from_store(cls, store: StoredContents) -> "Embeddings":
        """Return the set that `contents` described. Its vectors are read on demand."""
        metadata = pl.DataFrame([store.column(name) for name in store.names if name not in RESERVED_NAMES])
        return cls(store.ids("segment"), store.array("vector"), metadata, store.origin)


def float_type(dtype: np.dtype) -> np.dtype:
    """The smallest of float32 and float64 that holds `dtype` exactly."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def checked(vectors: np.ndarray) -> np.ndarray:
    """The vectors as float32 or float64, unless one is NaN, infinite or zero."""
    values = np.ascontiguousarray(vectors, float_type(vectors.dtype))
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", values, values))
    usable = (norms >= SMALLEST_NORM) & (norms <= LARGEST_NORM)
    if not usable.all():
        row = int(np.argmin(usable))
        if not np.isfinite(values[row]).all():
            cause = "holds NaN or infinity"
        elif values[row].any():
            cause = f"has a length outside {SMALLEST_NORM:g} to {LARGEST_NORM:g}"
        else:
            cause = "is all zeros"
        raise VectorFault(row, f"{cause}; extract it again or leave it out")
    return values


@contextmanager
def naming_faults(ids: pl.Series, origin: str) -> Iterator[None]:
    """Turn a `VectorFault` into the error that the user sees."""
    try:
        yield
    except VectorFault as fault:
        raise InputError(f"{origin}: the vector {ids[fault.row]!r} {fault.cause}") from None


@dataclass(frozen=True)
class CheckedVectors:
    """A set's vectors as a matrix that checks whatever is read from it."""

    embeddings: Embeddings

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of vectors, and the dimension."""
        return self.embeddings.vectors.shape

    @property
    def dtype(self) -> np.dtype:
        """The type in which the vectors are read."""
        return float_type(self.embeddings.vectors.dtype)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.embeddings.read(rows)
