"""Embeddings, enrolment maps and trials as xarray Datasets."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dskv.api.datasets import as_rows, embeddings_dataset, to_dataset
from dskv.api.inputs import Labels, Paths, as_embeddings, as_enrolment, as_trials, trial_list
from dskv.data.embeddings import Embeddings
from dskv.data.ids import as_text, row_numbers
from dskv.data.output import PathLike
from dskv.data.simulation import simulate_embeddings
from dskv.data.store import as_column, names_store, write_store
from dskv.errors import InputError

if TYPE_CHECKING:
    import xarray


def read_embeddings(
    path: PathLike, *, utt2spk: Paths = None, metadata: Paths = None, where: str | None = None
) -> "xarray.Dataset":
    """`vector(segment, dim)`, and `speaker(segment)` and other metadata. Large files are read on demand."""
    labels = Labels(utt2spk, metadata)
    result = labels.apply(as_embeddings(path, "the embeddings"), where)
    labels.require_used()
    return embeddings_dataset(result)


def embeddings(vectors: Any, ids: Any = None, speakers: Any = None, **metadata: Any) -> "xarray.Dataset":
    """The same Dataset from a matrix in memory. Without `ids`, vectors are named by their row numbers.

    >>> embeddings([[1.0, 0.0], [0.6, 0.8]], ids=["a", "b"], duration=[2.5, 3.0]).sizes["segment"]
    2
    """
    rows = as_rows(vectors)
    count = rows.shape[0] if rows.shape else 0
    columns = [as_column(name, np.asarray(values)) for name, values in metadata.items()]
    if speakers is not None:
        columns.insert(0, as_text(speakers, "speakers").rename("speaker"))
    for column in columns:
        if len(column) != count:
            raise InputError(f"there are {count:,} vectors but {len(column):,} values of {column.name}")
    names = row_numbers(count) if ids is None else as_text(ids, "ids")
    return embeddings_dataset(Embeddings(names, rows, pl.DataFrame(columns)))


def save_embeddings(embeddings: Any, path: PathLike, *, text: bool = False, overwrite: bool = False) -> None:
    """Write a `.zarr` store, or an `.ark`, `.scp`, `.npy`, `.npz`, `.parquet`, `.csv` or `.tsv` file."""
    data = as_embeddings(embeddings, "the embeddings")
    if names_store(path):
        return write_store(path, data.contents(), overwrite)
    from dskv.formats.vectors import write_embeddings

    write_embeddings(data, path, text=text, overwrite=overwrite)


def read_trials(
    path: PathLike, *, format: str | None = None, columns: Mapping[str, str] | None = None
) -> "xarray.Dataset":
    """`model_index(trial)` and `segment_index(trial)` into the ids, with `is_target(trial)` for a key."""
    return to_dataset(as_trials(path, format, columns).contents())


def trials(models: Any, segments: Any, is_target: Any = None) -> "xarray.Dataset":
    """The same Dataset from one model id and one segment id for each trial."""
    return to_dataset(trial_list(models, segments, is_target).contents())


def read_enroll_map(path: PathLike) -> "xarray.Dataset":
    """`model(entry)` and `segment(entry)`."""
    return to_dataset(as_enrolment(path).contents())


def simulate(
    speakers: int = 100,
    per_speaker: int | Sequence[int] = 10,
    dim: int = 100,
    *,
    seed: int = 0,
    world: int = 0,
    separation: float = 6.0,
    tails: float | None = None,
    shift: float = 0.0,
    stream: int = 0,
    specialists: int | None = None,
) -> "xarray.Dataset":
    """Labelled synthetic embeddings.

    `world` fixes the model and `seed` draws speakers from it, so sets with one world and different seeds
    are training and test data. `separation` is the norm of the between-speaker variances where the
    within-speaker ones are 1. `tails` gives the within-speaker noise Student's t with that many degrees
    of freedom. `shift` (1 is large) moves the mean and adds five directions of noise. Each `stream` is an
    independent feature stream of the same segments; with `specialists=n`, speaker i is informative only
    in stream `i % n`.
    """
    options = seed, world, separation, tails, shift, stream, specialists
    return embeddings_dataset(simulate_embeddings(speakers, per_speaker, dim, *options))
