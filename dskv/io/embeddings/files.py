"""Embeddings to and from files, by the kind of file."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import polars as pl

from dskv.data.embeddings import Embeddings
from dskv.data.ids import are_row_numbers
from dskv.errors import InputError, option
from dskv.io.containers.hdf5 import holds_trials
from dskv.io.containers.pickles import pickle_file_refusal
from dskv.io.embeddings.array_files import (
    ARRAY_SUFFIXES,
    PICKLE_SUFFIXES,
    array_format,
    probe_together,
    read_array_file,
)
from dskv.io.embeddings.file_sets import (
    DATA_KINDS,
    FILES_TRIED,
    is_file_set,
    kind_of,
    list_files,
    vector_files,
    without_suffix,
)
from dskv.io.embeddings.numpy_files import ids_path, read_npy, write_npy, write_npz
from dskv.io.embeddings.recording_files import (
    BARE_KINDS,
    bare_vector,
    read_column_files,
    read_recording_files,
)
from dskv.io.embeddings.shards import joined_shards, with_partition_columns
from dskv.io.embeddings.vector_tables import read_vector_table, write_vector_table
from dskv.io.file_identity import same_file
from dskv.io.files import (
    container,
    listed,
    open_input,
    open_output,
    require_uncompressed,
    suffix,
)
from dskv.io.kaldi.ark import read_ark, write_ark
from dskv.io.kaldi.scp import open_scp, read_scp_arks, report_moved, require_listed_ids, write_scp
from dskv.io.locations import PathLike, located
from dskv.io.output.atomic import check_output, together
from dskv.io.stores.plain import is_plain_store, read_plain_store
from dskv.io.stores.store import is_store, open_store
from dskv.io.table_sources import described
from dskv.io.tables.reading import TABLE_SUFFIXES
from dskv.io.tables.row_files import is_row_file
from dskv.io.tables.writing import require_writable
from dskv.io.text import SPACES, line_bytes

# The formats that are written as well as read.
SUFFIXES = (".ark", ".scp", ".npy", ".npz", *TABLE_SUFFIXES)
_READ_SUFFIXES = tuple(dict.fromkeys((*SUFFIXES, *ARRAY_SUFFIXES, ".jsonl", ".arrow", ".feather")))
logger = logging.getLogger("dskv")


def read_embeddings(path: PathLike) -> Embeddings:
    """The vectors of a store, a file, a folder of files, or the files that a pattern matches.

    Large stores, arks and .npy files stay on disk until rows are asked for.
    """
    if (kaldi := re.fullmatch(r"(?:ark|scp)(?:,\w+)*:(?!//)(.+)", str(path))) and not located(path).exists():
        raise InputError(f"{path}: dskv takes a plain path, with no ark: or scp: before it, as in {kaldi[1]}")
    return _read_file_set(path) if is_file_set(path) else _read_file(path)


def embeddings_format(path: PathLike) -> str | None:
    """What holds the embeddings at a path, in words such as "a Kaldi ark", without reading them.

    None means that the name and the first bytes do not tell: the columns of a table or a text do.
    """
    if is_file_set(path):
        return "a folder of files" if located(path).is_dir() else "the files that a pattern matches"
    if is_store(path):
        return "a plain Zarr store" if is_plain_store(path) else None
    if container(path) == "npy":
        return "NumPy's npy"
    if container(path) == "pickle":
        return "a pickle"
    if container(path) == "hdf5" and holds_trials(path):
        return None
    return array_format(path) or {".ark": "a Kaldi ark", ".scp": "a Kaldi scp"}.get(suffix(path))


def source_files(path: PathLike) -> list[PathLike]:
    """The files that reading the embeddings of this name may open, as far as they can be found."""
    files: list[PathLike] = [path]
    with suppress(InputError):  # Reading the embeddings reports it.
        if is_file_set(path):
            members = list_files(path)
            indexes = [file for file in members.paths if kind_of(file) == ".scp"]
            files += {*indexes, *vector_files(members, _holds_vectors)[0].paths}
    for file in list(files):
        if kind_of(str(file)) == ".scp":
            with suppress(InputError):
                files += open_scp(file).paths
        elif kind_of(str(file)) in (".npy", *ARRAY_SUFFIXES):
            files.append(without_suffix(str(file)) + ".ids")
    return files


def _read_file(path: PathLike, recording: str | None = None) -> Embeddings:
    """One file. If it has no ids, and `recording` is given, it is that recording's."""
    if is_store(path):
        if is_plain_store(path):
            return read_plain_store(path)
        return Embeddings.from_store(open_store(path, "embeddings"))
    kind = container(path)
    ending = suffix(path)
    if kind == "npy":
        return read_npy(path)
    if format := array_format(path):
        return read_array_file(path, format, recording)
    if kind == "pickle" or ending in PICKLE_SUFFIXES:
        raise pickle_file_refusal(path)
    if kind == "parquet" or is_row_file(path) or _is_text_table(path):
        table = read_vector_table(path)
        is_recording = recording is not None and len(table) == 1 and are_row_numbers(table.ids)
        return replace(table, ids=pl.Series("id", [recording])) if is_recording else table
    if ending == ".scp":
        return _read_scp(path)
    if ending in (".ark", ".txt"):
        return Embeddings(*read_ark(path), origin=str(path))
    if ending in _READ_SUFFIXES:
        raise InputError(f"{path} is not a plain {ending} file: unpack it, or check which file it is")
    raise InputError(
        f"{path}: embeddings must be a dskv store, a folder of files, or one of {', '.join(_READ_SUFFIXES)}"
    )


def _is_text_table(path: PathLike) -> bool:
    """Other text than CSV and TSV is a table if it is described as one, or has numbers with no brackets."""
    ending = suffix(path)
    if ending in (".csv", ".tsv") or (described(path).columns and ending not in (".ark", ".scp")):
        return True
    if ending != ".txt":
        return False
    with open_input(path) as stream:
        start = stream.read(1 << 16)
    return (
        b"[" not in start
        and b"\0" not in start
        and bool(re.search(rb"(?:[ \t,;]-?\d+\.\d[\de+-]*){6}", start))
    )


def _read_scp(path: PathLike) -> Embeddings:
    scp = open_scp(path)
    report_moved(scp)
    kind = kind_of(scp.paths[0])
    if scp.offsets.any() or kind in (".ark", ".vec") or kind not in (*DATA_KINDS, *PICKLE_SUFFIXES):
        return Embeddings(scp.ids, read_scp_arks(scp), origin=str(path))
    paths = [scp.paths[number] for number in scp.numbers.tolist()]
    probe_together(paths)
    if singles := read_recording_files(scp.ids, paths, str(path)):
        return singles

    def recordings() -> Iterator[Embeddings]:
        for name, file in zip(scp.ids, paths, strict=True):
            found = _read_file(file, name) if kind_of(file) != ".scp" else None
            if found is None or len(found) != 1:
                raise InputError(f"{path}: {name!r} points to {file}, which is not one recording's vector")
            yield replace(found, ids=pl.Series("id", [name]))

    return joined_shards(recordings(), str(path))


def _read_file_set(path: PathLike) -> Embeddings:
    files, left_out = vector_files(list_files(path), _holds_vectors)
    if left_out:
        logger.warning("%s: left out %s; a quoted pattern can choose other files", path, listed(left_out))
    if columns := read_column_files(files):
        return columns
    paths = files.paths
    ids = pl.Series("id", list(map(without_suffix, files.names)))
    probe_together(paths)
    # A matrix with its ids beside it is a shard, not one recording's crops.
    has_ids = any(ids_path(file).exists() for file in paths[:FILES_TRIED])
    if not has_ids and (singles := read_recording_files(ids, paths, str(path))):
        return singles
    sources = (replace(described(path), path=file) for file in paths)
    shards = map(with_partition_columns, map(_read_file, sources, ids), files.names)
    embeddings = joined_shards(shards, str(path), files.is_one_table)
    for index in files.indexes:
        require_listed_ids(files.path(index), embeddings.ids, str(path))
    logger.info("%s: read %s vectors from %s", path, f"{len(embeddings):,}", listed(files.names))
    return embeddings


def _holds_vectors(path: str) -> bool:
    with suppress(InputError):
        if kind_of(path) in BARE_KINDS and (vector := bare_vector(path)) is not None:
            return vector.size > 1
        return _read_file(path, "").dim > 1
    return False


def write_embeddings(
    embeddings: Embeddings, path: PathLike, *, overwrite: bool = False, text: bool = False
) -> None:
    """Write in the format of the suffix. `text` is for arks. An scp gets an ark beside it, an npy its ids."""
    ending = suffix(path)
    if ending not in SUFFIXES:
        raise InputError(f"{path}: embeddings are written as .zarr or one of {', '.join(SUFFIXES)}")
    if text and ending not in (".ark", ".scp"):
        raise InputError(f"{path}: {option('text')} applies to .ark and .scp only")
    if ending in TABLE_SUFFIXES:
        write_vector_table(embeddings, path, overwrite)
        return
    if ending != ".ark":
        require_uncompressed(path)
    if ending != ".npz":
        require_writable(embeddings.ids, SPACES, path)
    check_output(path, overwrite)
    with together():
        if ending == ".scp":
            _write_scp_and_ark(embeddings, path, text, overwrite)
        elif ending == ".npy":
            with open_output(ids_path(path), overwrite) as stream:
                stream.write(line_bytes(embeddings.ids))
            with open_output(path, overwrite) as stream:
                write_npy(embeddings, stream)
        elif ending == ".ark":
            with open_output(path, overwrite) as stream:
                write_ark(embeddings, stream, text)
        else:
            with open_output(path, overwrite) as stream:
                write_npz(embeddings, stream, path)


def _write_scp_and_ark(embeddings: Embeddings, path: PathLike, text: bool, overwrite: bool) -> None:
    ark = located(path).absolute().with_suffix(".ark")
    if ark.exists() and any(same_file(ark, file) for file in source_files(embeddings.origin)):
        raise InputError(
            f"{path} keeps its vectors in {ark.name}, which {embeddings.origin} is read from: "
            "give the output another name"
        )
    with open_output(ark, overwrite) as stream:
        offsets = write_ark(embeddings, stream, text)
    with open_output(path, overwrite) as stream:
        write_scp(embeddings.ids, ark, offsets, stream)
