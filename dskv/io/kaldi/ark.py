"""Kaldi's ark files of vectors.

Binary records of one type, which is what extractors write, are indexed and then read in place. Text with a
vector on each line is parsed as a table. Anything else (compressed, gzip, mixed types, and whatever is at
fault) is decoded a record at a time.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from dskv.data.arrays import Rows
from dskv.data.embeddings import Embeddings
from dskv.data.streaming import GrowingArray, map_ahead
from dskv.errors import InputError
from dskv.io.decoded_vectors import spool
from dskv.io.file_identity import OpenedFile
from dskv.io.files import container, open_input, shown
from dskv.io.kaldi.objects import BINARY, MAX_TOKEN_BYTES, ObjectReader, binary_header, text_rows
from dskv.io.locations import PathLike
from dskv.io.mapped_vectors import MappedRows
from dskv.io.text import batch_runs, blocks, line_bytes, parse_block

Record = tuple[str, np.ndarray]


def read_ark(path: PathLike) -> tuple[pl.Series, Rows]:
    """Return an ark's keys and its vectors, which stay on disk if they are plain binary records."""
    opened = OpenedFile.of(path)
    _, first = next(_records(path))
    if container(path) is None:
        keys, offsets, end = _index(path, record_header(first), first.nbytes)
        # Reading the record where the index stopped reports truncation and mixed dimensions at once.
        if next(_records(path, end, first), None) is None:
            return keys, MappedRows.in_file(opened, offsets, first.size, first.dtype)
    text = (block for _, block in blocks(path, comments=False))
    return parsed_lines(text, first.size) or decoded(_records(path))


def next_vector(reader: ObjectReader, source: PathLike, key: str, like: np.ndarray | None) -> np.ndarray:
    """The next object, which must be a vector of the size of `like`, or a matrix of one such row."""
    reader.place = f"{source}, entry {shown(key)}"
    array = reader.array(reader.starts_binary())
    if array.ndim == 2 and len(array) != 1:
        raise reader.fault(
            f"this is a {len(array)} x {array.shape[1]} matrix; dskv needs one vector for each id"
        )
    if not array.size:
        raise reader.fault("the vector is empty; extract it again or leave it out")
    if like is not None and array.size != like.size:
        raise reader.fault(
            f"it has {array.size} dimensions where the first has {like.size}; use vectors of one extractor"
        )
    return array


def record_header(vector: np.ndarray) -> bytes:
    """What lies between a key's space and the values, in a binary record."""
    return BINARY + binary_header(vector.shape, vector.dtype)


def _records(path: PathLike, start: int = 0, like: np.ndarray | None = None) -> Iterator[Record]:
    with open_input(path) as stream:
        stream.seek(start)
        reader = ObjectReader(stream, str(path))
        while key := reader.token():
            try:
                name = key.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InputError(
                    f"{path}: the key {shown(key)} is not UTF-8 text; check that this is a whole Kaldi ark"
                ) from None
            like = next_vector(reader, path, name, like)
            yield name, like
    if like is None:
        raise InputError(f"{path} holds no vectors: check the step that wrote it")


def _index(path: PathLike, header: bytes, size: int) -> tuple[pl.Series, np.ndarray, int]:
    """The keys and data offsets of the leading records that have this header, and where those end."""
    # The second branch swallows whatever follows the last whole record, so that nothing is skipped.
    record = re.compile(rb"(\S{1,%d}+) %s.{%d}|.+" % (MAX_TOKEN_BYTES, re.escape(header), size), re.DOTALL)
    keys = [pl.Series("id", [], pl.String)]
    end = 0
    buffer = memoryview(bytearray(max(1 << 20, 4 * size)))
    stride = 1 + len(header) + size
    with open_input(path) as stream:
        while found := [key for key in record.findall(buffer[: stream.readinto(buffer)]) if key]:
            keys.append(pl.Series("id", found, pl.Binary).cast(pl.String))
            end += sum(map(len, found)) + len(found) * stride
            stream.seek(end)
    ids = pl.concat(keys, rechunk=True)
    return ids, np.cumsum(ids.str.len_bytes().to_numpy().astype(np.int64) + stride) - size, end


def parsed_lines(text: Iterable[bytes], dim: int) -> tuple[pl.Series, Rows] | None:
    """Return the keys and vectors in blocks of lines such as `key  [ 1 2 ]`, or None if any line differs."""

    def parse(block: bytes) -> tuple[pl.Series, np.ndarray]:
        start = 3 if re.match(rb"\S+  ", block) else 2
        frame = parse_block(block, 0, start + dim + 1, " ", None, range(start, start + dim))
        _, keys, *gap, opening = frame[:, : start + 1]
        values = frame[:, start + 1 : -1]
        closing = frame[:, -1]
        is_plain = opening.eq_missing("[") & closing.eq_missing("]") & keys.str.contains(r"^\S+$")
        if not is_plain.all(ignore_nulls=False) or any(column.count() for column in gap):
            raise ValueError("a line is not a key and a vector")
        if values.null_count().to_numpy().any():
            raise ValueError("a value is missing")
        return keys.rename("id"), values.to_numpy(order="c")

    with suppress(ValueError, pl.exceptions.PolarsError):
        return _spooled(map_ahead(parse, text))
    return None


def decoded(records: Iterable[Record]) -> tuple[pl.Series, Rows]:
    """Return the keys and the matrix of some records, which may be too many to hold in memory."""

    def batches() -> Iterator[tuple[pl.Series, np.ndarray]]:
        keys: list[str] = []
        vectors: list[np.ndarray] = []
        for key, vector in records:
            if len(vectors) * vector.size > 1 << 20:
                yield pl.Series("id", keys), np.vstack(vectors)
                keys, vectors = [], []
            keys.append(key)
            vectors.append(vector)
        yield pl.Series("id", keys), np.vstack(vectors)

    return _spooled(batches())


def _spooled(batches: Iterable[tuple[pl.Series, np.ndarray]]) -> tuple[pl.Series, Rows]:
    keys, rows = spool(batches)
    return pl.concat(keys, rechunk=True), rows


def write_ark(embeddings: Embeddings, stream: BinaryIO, text: bool) -> np.ndarray:
    """Write the records, and return the offset of each one's vector."""
    encode = _text_records if text else _binary_records
    sizes = GrowingArray()
    for content, record_sizes in map_ahead(
        lambda run: encode(embeddings.ids[run], embeddings.read(run)), batch_runs(embeddings.vectors)
    ):
        stream.write(content)
        sizes.append(record_sizes)
    return np.cumsum(sizes.values) - sizes.values + _sizes(embeddings.ids) + 1


def _sizes(texts: pl.Series) -> np.ndarray:
    return texts.str.len_bytes().to_numpy().astype(np.int64)


def _text_records(keys: pl.Series, values: np.ndarray) -> tuple[memoryview, np.ndarray]:
    lines = keys + "  [ " + text_rows(values) + " ]"
    return line_bytes(lines), _sizes(lines) + 1


def _binary_records(keys: pl.Series, values: np.ndarray) -> tuple[memoryview, np.ndarray]:
    header = b" " + record_header(values[0])
    size = values[0].nbytes
    labels = keys.cast(pl.Binary) + pl.Series([header])
    label_sizes = _sizes(keys) + len(header)
    label_bytes = np.frombuffer(b"".join(labels.to_list()), np.uint8)
    content = np.empty(len(label_bytes) + values.nbytes, np.uint8)
    # Each record is its label and then its values, so a label follows this many bytes of values.
    before = np.arange(len(keys)) * size
    content[np.arange(len(label_bytes)) + np.repeat(before, label_sizes)] = label_bytes
    starts = np.cumsum(label_sizes) + before
    sliding_window_view(content, size, writeable=True)[starts] = values.view(np.uint8)
    return content.data, label_sizes + size
