"""Vectors in NumPy's .npy and .npz files. Nothing is ever unpickled."""

import io
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, row_runs
from dskv.data.contents import column_values
from dskv.data.embeddings import Embeddings, float_type
from dskv.data.ids import row_numbers
from dskv.data.named_arrays import embeddings_from_arrays
from dskv.data.streaming import map_ahead
from dskv.errors import InputError
from dskv.io.containers.pickles import pickle_refusal
from dskv.io.decoded_vectors import spool
from dskv.io.file_identity import OpenedFile
from dskv.io.files import Allowance, reading, shown
from dskv.io.locations import PathLike, is_url, local_copy, located
from dskv.io.mapped_vectors import MappedRows
from dskv.io.tables.writing import require_unused_names
from dskv.io.text import batch_runs, blocks, split_lines

KEPT_MAPPED_BYTES = 256 << 20
SMALL_FILE_BYTES = 1 << 16
_FAULTS = (SyntaxError, TypeError, OverflowError, MemoryError, tokenize.TokenError)
_PICKLED = "holds pickled objects"
_ZIP_FAULTS = (zipfile.BadZipFile, KeyError, RuntimeError)


def mapped_array(path: PathLike) -> np.ndarray:
    """The array in a .npy file, mapped and not yet read."""
    with reading(path, "a NumPy array of numbers", *_FAULTS):
        with local_copy(path).open("rb") as stream:
            if _holds_objects(stream.read(64)):
                raise pickle_refusal(path, "numpy", "numpy.load({}, allow_pickle=True).tolist()", _PICKLED)
        array = np.load(local_copy(path), mmap_mode="r", allow_pickle=False)
        if not isinstance(array, np.ndarray):
            array.close()
            raise ValueError("it is an .npz file under another name")
    # Networks often give n x 1 x d.
    return array[:, 0] if array.ndim == 3 and array.shape[1] == 1 else array


def _holds_objects(header: bytes) -> bool:
    return b"'|O'" in header


class SmallArrays:
    """Loads many .npy files. `np.load` spends most of its time on the header, which they share."""

    def __init__(self) -> None:
        self._header = b""
        self._last = np.empty(0)

    def load(self, path: PathLike) -> np.ndarray:
        """The array in a file. A large one is mapped, not read."""
        try:
            with open(local_copy(path) if is_url(path) else path, "rb", buffering=0) as file:  # noqa: PTH123
                content = file.read(SMALL_FILE_BYTES)
        except OSError:
            return mapped_array(path)
        start = len(self._header)
        last = self._last
        if start and len(content) == start + last.nbytes and content.startswith(self._header):
            return np.frombuffer(content, last.dtype, offset=start).reshape(last.shape)
        if not content.startswith(b"\x93NUMPY"):
            cause = "is not a .npy file, whatever its name" if content else "is empty"
            raise InputError(f"{path} {cause}: check the step that wrote it")
        if len(content) == SMALL_FILE_BYTES or _holds_objects(content[:64]):
            return mapped_array(path)
        stream = io.BytesIO(content)
        with reading(path, "a NumPy array of numbers", *_FAULTS):
            array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):
            raise InputError(f"{path} has more data after its first array: give each array a file")
        if array.flags.c_contiguous and array.nbytes:
            self._header = content[: -array.nbytes]
            self._last = array
        return array


def ids_path(path: PathLike) -> Path:
    """Where the ids of a matrix are kept, one a line."""
    return located(path).with_suffix(".ids")


def ids_beside(path: PathLike) -> pl.Series | None:
    """The ids at `ids_path`, if there is such a file."""
    return _read_ids(ids_path(path)) if ids_path(path).exists() else None


def read_npy(path: PathLike) -> Embeddings:
    """A matrix, under the ids beside it or else row numbers. It is read in place."""
    opened = OpenedFile.of(path)
    array = mapped_array(path)
    if array.dtype.names or (array.ndim > 2 and array.nbytes):
        with reading(path, "a NumPy array of numbers", *_FAULTS):
            return embeddings_from_arrays(
                np.asarray(array), str(path), ids_elsewhere=lambda: ids_beside(path)
            )
    if array.ndim == 1:
        raise InputError(
            f"{path} is one row of {len(array):,} numbers, where a set of vectors is needed. If each "
            "recording has a file, name their folder, or put a pattern in quotes"
        )
    count = len(array) if array.ndim == 2 and array.nbytes else 0
    ids = _read_ids(ids_path(path)) if count and ids_path(path).exists() else row_numbers(count)
    if len(ids) != count:
        raise InputError(
            f"{ids_path(path)} has {len(ids):,} ids, but {path} has {count:,} rows: give one id for each row"
        )
    # Mapped pages count as the process's memory, so a large file does not stay mapped.
    vectors: Rows = np.asarray(array)
    if count and array.nbytes > KEPT_MAPPED_BYTES and array.flags.c_contiguous:
        assert isinstance(array, np.memmap)
        offsets = array.offset + np.arange(count) * array[0].nbytes
        vectors = MappedRows.in_file(opened, offsets, array.shape[1], array.dtype)
    elif count and array.nbytes > KEPT_MAPPED_BYTES:
        _, vectors = spool((None, np.array(mapped_array(path)[run])) for run in row_runs(array))
    return Embeddings(ids, vectors, origin=str(path))


def _read_ids(path: PathLike) -> pl.Series:
    """The first word of each line."""
    parts = []
    for first, block in blocks(path):
        words = split_lines(block.replace(b"\t", b" "), first)["text"]
        if b" " in block or b"\t" in block:
            words = words.str.splitn(" ", 2).struct[0]
        if b'"' in block:
            words = words.str.replace(r'^"(.+)"$', "$1")
        parts.append(words)
    return pl.concat(parts or [pl.Series([], dtype=pl.String)], rechunk=True).rename("id")


@contextmanager
def opened_zip(path: PathLike, what: str) -> Iterator[zipfile.ZipFile]:
    """A zip archive that unpacks to no more than the limit. `what` is its format, for messages."""
    with reading(path, what, *_FAULTS, *_ZIP_FAULTS), zipfile.ZipFile(local_copy(path)) as archive:
        Allowance(path).spend(size=sum(member.file_size for member in archive.infolist()))
        yield archive


def load_npz(path: PathLike) -> dict[str, np.ndarray]:
    """Every array in the archive, by name."""
    arrays = {}
    with opened_zip(path, "NumPy arrays") as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in arrays:
                raise InputError(f"{path}: the name {shown(name)} appears twice; names must be unique")
            with archive.open(member) as stream:
                if _holds_objects(stream.read(64)):
                    load = "{{k: v.tolist() for k, v in numpy.load({}, allow_pickle=True).items()}}"
                    raise pickle_refusal(path, "numpy", load, f"{_PICKLED} in {shown(name)}")
                stream.seek(0)
                array = arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
            if array.size and not array.nbytes:
                raise ValueError(
                    f"{member.filename} is damaged: its header says that each value takes no bytes"
                )
    return arrays


def write_npy(embeddings: Embeddings, stream: IO[bytes]) -> None:
    """Write the vectors as one matrix, a batch at a time."""
    dtype = float_type(embeddings.vectors.dtype)
    shape = (len(embeddings), embeddings.dim)
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for values in map_ahead(embeddings.read, batch_runs(embeddings.vectors)):
        stream.write(values.reshape(-1).view(np.uint8).data)


def write_npz(embeddings: Embeddings, stream: IO[bytes], path: PathLike) -> None:
    """Write the arrays `vectors` and `ids`, and one for each column. `path` names the file in errors."""
    require_unused_names(["ids", "vectors", "speakers"], embeddings.metadata, path)
    names = {"speaker": "speakers"}
    columns = {names.get(column.name, column.name): column for column in embeddings.metadata}
    with zipfile.ZipFile(stream, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            write_npy(embeddings, member)
        for name, column in {**columns, "ids": embeddings.ids}.items():
            values = column_values(column)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values.astype(str) if values.dtype == object else values)
