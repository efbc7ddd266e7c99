"""Vectors in NumPy's .npy and .npz files. Nothing is ever unpickled."""

import tokenize
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from dskv.data.embeddings import Embeddings
from dskv.data.ids import as_text, row_numbers
from dskv.data.locations import local_copy, located
from dskv.data.output import PathLike
from dskv.data.paths import OpenedFile
from dskv.errors import InputError
from dskv.formats.files import reading, shown
from dskv.formats.labels import ID_NAMES, SPEAKER_NAMES
from dskv.formats.tables import plain
from dskv.formats.text import blocks, split_words

KEPT_MAPPED_BYTES = 256 << 20
MAX_NPZ_BYTES = 16 << 30
_FAULTS = (SyntaxError, TypeError, OverflowError, MemoryError, tokenize.TokenError)
_ZIP_FAULTS = (zipfile.BadZipFile, KeyError, RuntimeError)


def _as_rows(array: np.ndarray) -> np.ndarray:
    """Networks often give n x 1 x d."""
    return array[:, 0] if array.ndim == 3 and array.shape[1] == 1 else array


def _mapped(path: PathLike) -> np.ndarray:
    with reading(path, "a NumPy array of numbers", *_FAULTS):
        return _as_rows(np.load(local_copy(path), mmap_mode="r", allow_pickle=False))


@dataclass(frozen=True)
class _RemappedRows:
    """A large file, mapped afresh for each read, since mapped pages count as the process's memory."""

    file: OpenedFile
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        with self.file.unchanged() as path:
            return np.array(_mapped(path)[rows])


def ids_path(path: PathLike) -> Path:
    return located(path).with_suffix(".ids")


def read_npy(path: PathLike) -> Embeddings:
    opened, array = OpenedFile.of(path), _mapped(path)
    count = len(array) if array.ndim == 2 and array.size else 0
    if count and ids_path(path).exists():
        parts = [split_words(block, first)["words"].list.first() for first, block in blocks(ids_path(path))]
        if (found := sum(map(len, parts))) != count:
            raise InputError(
                f"{ids_path(path)} has {found:,} ids, but {path} has {count:,} rows: give one id a row"
            )
        ids = pl.concat(parts).rename("id")
    else:
        ids = row_numbers(count)
    if array.nbytes > KEPT_MAPPED_BYTES:
        return Embeddings(ids, _RemappedRows(opened, array.shape, array.dtype), origin=str(path))
    return Embeddings(ids, np.asarray(array), origin=str(path))


def read_npz(path: PathLike) -> Embeddings:
    """One matrix, with ids and other columns beside it if there are any, or one vector a key."""
    with (
        reading(path, "NumPy arrays", *_FAULTS, *_ZIP_FAULTS),
        zipfile.ZipFile(local_copy(path)) as archive,
    ):
        if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
            raise InputError(
                f"{path} unpacks to over the limit of {MAX_NPZ_BYTES >> 30} GB: use .npy or .ark"
            )
        arrays = {}
        for member in archive.infolist():
            with archive.open(member) as stream:
                if b"'|O'" in stream.read(64):
                    raise InputError(
                        f"{path}: {shown(member.filename)} holds pickled objects, which dskv never loads; "
                        "save it again after .astype(str) or .astype(float)"
                    )
                stream.seek(0)
                array = np.lib.format.read_array(stream, allow_pickle=False)
            arrays[member.filename.removesuffix(".npy")] = _as_rows(array)
        matrices = [name for name, array in arrays.items() if array.ndim == 2]
        if len(matrices) == 1 and (len(arrays[matrices[0]]) > 1 or _named(arrays, ID_NAMES)):
            return _from_matrix(arrays.pop(matrices[0]), arrays, path)
    size = next((array.size for array in arrays.values()), 0)
    for name, array in arrays.items():
        if array.shape not in ((size,), (1, size)) or array.dtype.kind not in "fiu":
            raise InputError(
                f"{path}: {shown(name)} is {array.dtype} of shape {array.shape}; store one matrix with an "
                "array `ids`, or one vector of the same size under each id"
            )
    vectors = np.array([array.ravel() for array in arrays.values()])
    return Embeddings(pl.Series("id", list(arrays), pl.String), vectors, origin=str(path))


def _named(arrays: dict[str, np.ndarray], spellings: list[str]) -> str | None:
    found = (name for word in spellings for name in arrays if plain(name) in (word, word + "s"))
    return next(found, None)


def _from_matrix(matrix: np.ndarray, others: dict[str, np.ndarray], path: PathLike) -> Embeddings:
    def text(name: str) -> pl.Series:
        return as_text(others.pop(name).astype(str), f"{path}: {name!r}")

    name = _named(others, [*ID_NAMES, "name"])
    ids = text(name) if name else row_numbers(len(matrix) if matrix.size else 0)
    columns = {}
    if name := _named(others, [*SPEAKER_NAMES, "label"]):
        columns["speaker"] = text(name).replace("", None)
        if len(columns["speaker"]) != len(matrix):
            raise InputError(f"{path}: {len(columns['speaker']):,} speakers for {len(matrix):,} vectors")
    for name, array in list(others.items()):
        if array.shape == matrix.shape[:1] and array.dtype.kind in "fiubSU":
            is_text = array.dtype.kind in "SU"
            values = text(name).replace("", None) if is_text else pl.Series(array, nan_to_null=True)
            columns.setdefault(name.lower(), values)
    return Embeddings(ids, matrix, pl.DataFrame(columns), str(path))
