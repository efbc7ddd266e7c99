"""The public functions that read or make embeddings, enrolment maps and trials, and that describe tables."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, Union, cast

import numpy as np
import polars as pl

from dskv.data.arrays import as_array
from dskv.data.contents import as_column
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.ids import are_row_numbers, as_text, require_unique, resolve
from dskv.data.simulation import Simulation, simulate_embeddings
from dskv.errors import InputError, option
from dskv.inputs.aligning import axes_of, in_one_order, is_default, is_pandas, is_xarray
from dskv.inputs.conversion import as_embeddings, as_enrolment, as_trials, is_path
from dskv.inputs.datasets import embeddings_dataset, to_dataset, trials_dataset
from dskv.inputs.frames import as_table, has_no_ids, is_frame, speaker_table
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.types import (
    EmbeddingsLike,
    EnrolmentLike,
    Frame,
    LabelTable,
    LabelTables,
    OutputPath,
    TrialsLike,
)
from dskv.io.locations import PathLike
from dskv.io.stores.store import names_store, write_store
from dskv.io.table_sources import Columns, TableFile, TableFrame, described, parse_columns
from dskv.options import takes_options

if TYPE_CHECKING:
    import pandas
    import xarray
    from numpy.typing import ArrayLike

# A value for each vector, in their order or by their ids.
Column: TypeAlias = Union["ArrayLike", Mapping[str, object]]
logger = logging.getLogger("dskv")


@takes_options
def read_embeddings(
    path: EmbeddingsLike, *, selection: SelectionOptions, rewrite_ids: Rewrites = None
) -> "xarray.Dataset":
    """Open a set of embeddings, with their speakers and any other metadata.

    Parameters
    ----------
    path
        A store, a file, a folder or a pattern of files, or what `dskv.table` returns.
    rewrite_ids
        A regular expression and its replacement, or a list of such pairs, for the ids of the files that this
        call reads. `dskv.rewrite_ids` does the same for any call.

    Returns
    -------
    xarray.Dataset
        `vector(segment, dim)`, and `speaker(segment)` and any other metadata. The vectors of a large file
        are read on demand, through Dask.
    """
    with rewriting(rewrite_ids):
        return embeddings_dataset(selection.open(path, "the set of vectors"))


def embeddings(
    vectors: EmbeddingsLike,
    ids: "ArrayLike | None" = None,
    speakers: Column | LabelTable | None = None,
    *,
    metadata: LabelTables | None = None,
    from_id: str | Sequence[str] | None = None,
    **columns: Column,
) -> "xarray.Dataset":
    """Make a set of embeddings from values in memory.

    Parameters
    ----------
    vectors
        An n x d or n x 1 x d array or tensor, a list of vectors, a mapping from ids to vectors, a DataArray,
        or a DataFrame with the columns that a file would have.
    ids
        One for each vector. The default is the vectors' own ids, or else their row numbers.
    speakers
        One for each vector, a mapping or Series from ids to speakers, or a table or file of both.
    metadata
        A DataFrame or a file with more columns, found by id or by speaker.
    from_id
        A pattern such as `"{speaker}/{session}/*"`, which takes columns from the ids.
    **columns
        More columns by name, each with a value for each vector, or a mapping or Series from the ids.

    Returns
    -------
    xarray.Dataset
        The same form as `read_embeddings` returns.

    Examples
    --------
    >>> embeddings([[1.0, 0.0], [0.6, 0.8]], ids=["a", "b"], duration=[2.5, 3.0]).sizes["segment"]
    2
    >>> embeddings({"a": [1.0, 0.0], "b": [0.6, 0.8]}, speakers={"b": "bob", "a": "ann"}).speaker.item(0)
    'ann'
    """
    given = as_embeddings(vectors, "the set of vectors")
    rows = _row_index(vectors)
    names = given.ids
    if ids is not None:
        names = _ids_in_order(ids, rows, given.ids)
        if speakers is None:
            require_unique(names, given.origin, ". If these are the speakers, pass them as `speakers`")
        if rows is None:
            rows = _row_index(ids)

    utt2spk = None
    if is_frame(speakers) or is_path(speakers):
        utt2spk = cast(LabelTable, speakers)
    elif speakers is not None:
        columns = {"speakers": cast(Column, speakers)} | columns
    if is_pandas(metadata) and metadata.ndim == 2 and len(metadata) == len(given) and has_no_ids(metadata):
        columns = {str(name).lower(): values for name, values in metadata.items()} | columns
        metadata = None

    has_ids = ids is not None or not is_default(rows) or not are_row_numbers(names)
    table = {column.name: column for column in given.metadata}
    for name, values in in_one_order(columns, rows, names.to_numpy() if has_ids else None).items():
        column = _metadata_column(name, values, names)
        if len(column) != len(given):
            raise InputError(f"there are {len(given):,} vectors but {len(column):,} values of {column.name}")
        table[column.name] = column
    labels = SelectionOptions(utt2spk=utt2spk, metadata=metadata, from_id=from_id)
    unlabelled = replace(given, ids=names, metadata=pl.DataFrame(table))
    return embeddings_dataset(labels.open(unlabelled, "the set of vectors"))


def _row_index(values: object) -> "pandas.Index | None":
    """The labels of the rows of a pandas or xarray value."""
    if is_xarray(values) and "segment" in values.dims:
        values = values.transpose("segment", ...)
    return next(iter(axes_of(values)), None)


def _ids_in_order(ids: "ArrayLike", rows: "pandas.Index | None", own_ids: pl.Series) -> pl.Series:
    """The ids that the caller gave, in the order of the vectors, whose own index is `rows`."""
    names = as_text(in_one_order({"ids": ids}, rows)["ids"], "ids")
    has_own_ids = not (is_default(rows) and are_row_numbers(own_ids))
    if has_own_ids and not names.equals(own_ids) and names.sort().equals(own_ids.sort()):
        raise InputError(
            "`ids` has the labels that the vectors already carry, but in another order: leave `ids` out"
        )
    return names


def _metadata_column(name: str, values: object, ids: pl.Series) -> pl.Series:
    if isinstance(values, Mapping):
        values = _looked_up(values, ids, name)
    if name == "speakers":
        return as_text(values, name).rename("speaker")
    return as_column(name, np.atleast_1d(as_array(values, name)))


def _looked_up(values: Mapping[object, object], ids: pl.Series, name: str) -> list[object]:
    """The value of each id. Speakers may also be a mapping from each speaker to its ids."""
    found: list[object]
    if name == "speakers":
        table = speaker_table(values, name).frame
        keys = table["id"]
        found = table["speaker"].to_list()
    else:
        keys = as_text(values.keys(), name)
        found = list(values.values())
    if not len(keys):
        raise InputError(f"{name} is empty")
    require_unique(keys, name)
    return [found[row] for row in resolve(ids, keys, "the embeddings", "id", name).tolist()]


@takes_options
def save_embeddings(
    embeddings: EmbeddingsLike, path: OutputPath, *, text: bool = False, overwrite: bool = False
) -> None:
    """Write a set of embeddings in the format that the name of the output chooses.

    Parameters
    ----------
    embeddings
        A Dataset of embeddings, or anything else that `read_embeddings` or `embeddings` takes.
    path
        A .zarr store, or an .ark, .scp, .npy, .npz, .parquet, .csv or .tsv file. It appears whole or not at
        all.
    text
        Write an ark as text.
    overwrite
        Replace an existing output.
    """
    data = as_embeddings(embeddings, "the set of vectors")
    if names_store(path):
        if text:
            logger.warning(
                "%s has no effect: it is for an .ark or .scp, and %s names a store", option("text"), path
            )
        write_store(path, data.contents(), overwrite)
    else:
        from dskv.io.embeddings.files import write_embeddings

        write_embeddings(data, path, text=text, overwrite=overwrite)


@takes_options
def read_trials(
    path: TrialsLike,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    rewrite_ids: Rewrites = None,
) -> "xarray.Dataset":
    """Read a trial list or a key.

    Parameters
    ----------
    path
        A store, a file, or what `dskv.table` returns.
    format
        The layout of the file, if it can be read in two ways, such as kaldi, voxceleb or nist.
    columns
        The column of each role, as for `dskv.table`.
    rewrite_ids
        A regular expression and its replacement, or a list of such pairs, for the ids of the files that this
        call reads. `dskv.rewrite_ids` does the same for any call.

    Returns
    -------
    xarray.Dataset
        `model(trial)` and `segment(trial)`, with `is_target(trial)` for a key, and any conditions under their
        own names. It may be sorted, filtered and concatenated.
    """
    with rewriting(rewrite_ids):
        return trials_dataset(as_trials(path, format, columns))


@takes_options
def read_enroll_map(path: EnrolmentLike, *, rewrite_ids: Rewrites = None) -> "xarray.Dataset":
    """Read an enrolment map, which says which segments enrol each model.

    Parameters
    ----------
    path
        A store, a file such as Kaldi's spk2utt, or what `dskv.table` returns.
    rewrite_ids
        A regular expression and its replacement, or a list of such pairs, for the ids of the files that this
        call reads. `dskv.rewrite_ids` does the same for any call.

    Returns
    -------
    xarray.Dataset
        `model(entry)` and `segment(entry)`, with one entry for each enrolment segment of each model.
    """
    with rewriting(rewrite_ids):
        return to_dataset(as_enrolment(path).contents())


@takes_options
def simulate(simulation: Simulation) -> "xarray.Dataset":
    """Draw labelled synthetic embeddings from a random PLDA model.

    Returns
    -------
    xarray.Dataset
        The same form as `read_embeddings` returns.

    Examples
    --------
    >>> test = simulate(speakers=40, per_speaker=5, dim=16, seed=1)
    >>> test.vector.shape, test.speaker.item(0)
    ((200, 16), 's1-00')
    """
    return embeddings_dataset(simulate_embeddings(simulation=simulation))


@takes_options
def table(
    source: PathLike | Frame,
    columns: Columns | None = None,
    *,
    format: str | None = None,
    header: bool | None = None,
) -> TableFile | TableFrame:
    """Say which column of a table has which role. Pass the result wherever the path or the frame would go.

    Parameters
    ----------
    source
        A file of vectors, labels, metadata, enrolment, trials or scores, or a DataFrame of the same.
    columns
        The column of each role: a header name, a position counted from 1, or a range such as `"3-8"` or
        `"3-"`. Give a mapping, or text such as `"id=name,speaker=3"`.

        The roles are `id`, `speaker`, `vector`, `model`, `segment`, `side`, `score` and `label`.
        Any other name renames a column of metadata or conditions.
    format
        The layout of trials or scores, such as `"voxceleb"`.
    header
        Whether a text file has a header. By default dskv works that out.

    Returns
    -------
    TableFile or TableFrame
        The source with this description. Nothing is read until it is used.

    Examples
    --------
    >>> table("emb.csv", {"id": "name", "speaker": 3}).columns
    {'id': 'name', 'speaker': '3'}
    """
    if is_path(source):
        return described(source, columns, format, header)
    if format is not None or header is not None:
        raise InputError("`format` and `header` describe a file. For a DataFrame, give only `columns`")
    if not is_frame(source):
        raise InputError(f"dskv.table takes a path or a DataFrame, not {type(source).__name__}")
    return replace(as_table(source, "the table"), columns=parse_columns(columns))
