"""Embeddings to and from files, by the kind of file."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import spans
from dskv.data.embeddings import Embeddings, float_type
from dskv.data.locations import located
from dskv.data.output import PathLike
from dskv.data.paths import same_file
from dskv.data.store import column_values, is_store, open_store
from dskv.errors import InputError
from dskv.formats.ark import arks_of, read_ark, read_scp
from dskv.formats.files import container, open_output, require_uncompressed, suffix
from dskv.formats.kaldi import BINARY, binary_header, text_rows
from dskv.formats.layouts import separator_of
from dskv.formats.numpy_files import ids_path, read_npy, read_npz
from dskv.formats.table_output import require_writable, write_frames
from dskv.formats.tables import TABLE_SUFFIXES
from dskv.formats.text import SPACES
from dskv.formats.vector_tables import read_vector_table

SUFFIXES = (".ark", ".scp", ".npy", ".npz", *TABLE_SUFFIXES)


def read_embeddings(path: PathLike) -> Embeddings:
    """The vectors of a store or a file. Large ones stay on disk until rows are asked for."""
    if (kaldi := re.fullmatch(r"(?:ark|scp)(?:,\w+)*:(?!//)(.+)", str(path))) and not located(path).exists():
        raise InputError(f"{path}: dskv takes a plain path, with no ark: or scp: before it, as in {kaldi[1]}")
    if is_store(path):
        return Embeddings.from_store(open_store(path, "embeddings"))
    kind, ending = container(path), suffix(path)
    if kind == "npy":
        return read_npy(path)
    if kind == "zip" and ending == ".npz":
        return read_npz(path)
    if kind == "parquet" or ending in (".csv", ".tsv"):
        return read_vector_table(path)
    if ending in (".ark", ".scp", ".txt"):
        ids, vectors = (read_scp if ending == ".scp" else read_ark)(path)
        return Embeddings(ids, vectors, origin=str(path))
    if ending in SUFFIXES:
        raise InputError(f"{path} is not a plain {ending} file: unpack it, or check which file it is")
    raise InputError(f"{path}: embeddings must be a dskv store or one of {', '.join(SUFFIXES)}")


def source_files(path: PathLike) -> list[PathLike]:
    """The files that hold the embeddings of this name."""
    if suffix(path) == ".scp" and located(path).is_file():
        return [path, *arks_of(path)]
    return [path, ids_path(path)] if suffix(path) == ".npy" else [path]


def write_embeddings(
    embeddings: Embeddings, path: PathLike, *, overwrite: bool = False, text: bool = False
) -> None:
    """Write in the format of the suffix. `text` is for arks. An scp gets an ark beside it, an npy its ids."""
    ending = suffix(path)
    if ending not in SUFFIXES:
        raise InputError(f"{path}: embeddings are written as .zarr or one of {', '.join(SUFFIXES)}")
    if text and ending not in (".ark", ".scp"):
        raise InputError(f"{path}: --text applies to .ark and .scp only")
    if ending in TABLE_SUFFIXES:
        separator = separator_of(ending[1:])
        return write_frames(_frames(embeddings, separator, path), path, separator, True, overwrite)
    if ending != ".ark":
        require_uncompressed(path)
    if ending != ".npz":
        require_writable(embeddings.ids, SPACES, path)
    with ExitStack() as outputs:
        stream = outputs.enter_context(open_output(path, overwrite))
        if ending == ".ark":
            _write_ark(embeddings, stream, text)
        elif ending == ".scp":
            ark = located(path).absolute().with_suffix(".ark")
            if ark.exists() and any(same_file(ark, file) for file in source_files(embeddings.origin)):
                raise InputError(
                    f"{path} keeps its vectors in {ark.name}, which {embeddings.origin} is read from: "
                    "give the output another name"
                )
            offsets = _write_ark(embeddings, outputs.enter_context(open_output(ark, overwrite)), text)
            for run in _runs(embeddings):
                stream.write(
                    _lines(embeddings.ids[run] + f" {ark}:" + pl.Series(offsets[run]).cast(pl.String))
                )
        elif ending == ".npy":
            outputs.enter_context(open_output(ids_path(path), overwrite)).write(_lines(embeddings.ids))
            _write_npy(embeddings, stream)
        else:
            _require_free({"ids", "vectors", "speakers"}, embeddings, path)
            _write_npz(embeddings, stream)


def _require_free(names: set[str], embeddings: Embeddings, path: PathLike) -> None:
    for name in names.intersection(embeddings.metadata.columns):
        raise InputError(f"{path}: this format needs the name {name!r} itself; rename that metadata column")


def _lines(texts: pl.Series) -> bytes:
    return texts.str.join("\n").item().encode() + b"\n"


def _runs(embeddings: Embeddings) -> list[slice]:
    """Runs of rows that are small even as text."""
    return spans(len(embeddings), max(1, (1 << 21) // embeddings.dim))


def _write_ark(embeddings: Embeddings, stream: Any, text: bool) -> np.ndarray:
    """Write the records, and return the offset of each one's vector."""
    key_sizes, record_sizes = embeddings.ids.str.len_bytes().to_numpy().astype(np.int64) + 1, []
    for run in _runs(embeddings):
        values, keys = embeddings.read(run), embeddings.ids[run]
        if text:
            lines = keys + "  [ " + text_rows(values) + " ]"
            record_sizes.append(lines.str.len_bytes().to_numpy().astype(np.int64) + 1)
            stream.write(_lines(lines))
        else:
            header = b" " + BINARY + binary_header(values.shape[1:], values.dtype)
            record_sizes.append(key_sizes[run] + len(header) - 1 + values[0].nbytes)
            records = zip(keys.cast(pl.Binary), values, strict=True)
            stream.write(b"".join([part for key, row in records for part in (key, header, row.data)]))
    sizes = np.concatenate(record_sizes)
    return np.cumsum(sizes) - sizes + key_sizes


def _write_npy(embeddings: Embeddings, stream: Any) -> None:
    dtype, shape = float_type(embeddings.vectors.dtype), (len(embeddings), embeddings.dim)
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for run in _runs(embeddings):
        stream.write(embeddings.read(run).reshape(-1).view(np.uint8).data)


def _write_npz(embeddings: Embeddings, stream: Any) -> None:
    names = {"speaker": "speakers"}
    columns = {names.get(column.name, column.name): column for column in embeddings.metadata}
    with zipfile.ZipFile(stream, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            _write_npy(embeddings, member)
        for name, column in {**columns, "ids": embeddings.ids}.items():
            values = column_values(column)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values.astype(str) if values.dtype == object else values)


def _frames(embeddings: Embeddings, separator: str | None, path: PathLike) -> Iterator[pl.DataFrame]:
    """Columns id, the metadata and the vector: one list in Parquet, `x0`, `x1` and so on in text."""
    labels = [embeddings.ids.rename("id"), *embeddings.metadata]
    dimensions = [f"x{place}" for place in range(embeddings.dim)]
    _require_free({"id", *(dimensions if separator else [])}, embeddings, path)
    for column in labels:
        if column.dtype == pl.String:
            require_writable(column, separator, path)
    for run in _runs(embeddings):
        values = embeddings.read(run)
        vectors = (
            pl.DataFrame(values, dimensions, orient="row") if separator else [pl.Series("vector", values)]
        )
        yield pl.DataFrame([*(column[run] for column in labels), *vectors])
