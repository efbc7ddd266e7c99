"""Kaldi's ark and scp files of vectors.

Binary records of one type, which is what extractors write, are indexed and then read in place.
Anything else (text, compressed, gzip, mixed types) is decoded once, a record at a time.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from dskv.data.arrays import Rows
from dskv.data.ids import factorize
from dskv.data.locations import is_url, located
from dskv.data.output import PathLike
from dskv.data.paths import OpenedFile
from dskv.errors import InputError
from dskv.formats.files import container, open_input, reading, shown
from dskv.formats.kaldi import BINARY, MAX_TOKEN_BYTES, ObjectReader, binary_header
from dskv.formats.spool import spool
from dskv.formats.text import blocks, split_lines

WINDOW_BYTES = 16 << 20


@dataclass(frozen=True)
class ArkRows:
    """Row i is `dim` values at `offsets[i]` in `arks[files[i]]`."""

    arks: list[OpenedFile]
    files: np.ndarray
    offsets: np.ndarray
    dim: int
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.offsets), self.dim)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.gather(rows)

    def gather(self, rows: slice | np.ndarray) -> np.ndarray:
        files, offsets, size = self.files[rows], self.offsets[rows], self.dim * self.dtype.itemsize
        result = np.empty((len(offsets), size), np.uint8)
        # Mapped pages count as the process's memory, so only one window of one file is mapped at a time.
        windows = files.astype(np.int64) << 32 | offsets // WINDOW_BYTES
        order = np.argsort(windows, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1) if len(order) else ():
            ark, starts = self.arks[files[group[0]]], offsets[group]
            low, high = int(starts.min()), int(starts.max()) + size
            with ark.unchanged() as path, reading(path, "an ark"):
                window = np.memmap(path, np.uint8, "r", low, high - low)
            # Small steps keep the intermediate copy in the cache.
            records, step = sliding_window_view(window, size), max(1, (1 << 18) // size)
            for at in range(0, len(group), step):
                result[group[at : at + step]] = records[starts[at : at + step] - low]
        return result.view(self.dtype)


def _vector(reader: ObjectReader, path: PathLike, key: str, like: np.ndarray | None) -> np.ndarray:
    """The next object, which must be a vector of the size of `like`, or a matrix of one such row."""
    reader.place = f"{path}, entry {shown(key)}"
    array = reader.array(reader.starts_binary())
    if array.ndim == 2 and len(array) != 1:
        raise reader.fault(f"this is a {len(array)} x {array.shape[1]} matrix; dskv needs one vector a key")
    if not array.size:
        raise reader.fault("the vector is empty; extract it again or leave it out")
    if like is not None and array.size != like.size:
        raise reader.fault(
            f"it has {array.size} dimensions where the first has {like.size}; use vectors of one extractor"
        )
    return array


def _header(vector: np.ndarray) -> bytes:
    return BINARY + binary_header(vector.shape, vector.dtype)


def _decoded(records: Iterable[tuple[str, np.ndarray]]) -> tuple[pl.Series, Rows]:
    keys = []

    def batches() -> Iterator[np.ndarray]:
        names: list[str] = []
        vectors: list[np.ndarray] = []
        for key, vector in records:
            if len(vectors) * vector.size > 1 << 20:
                keys.append(pl.Series("id", names))
                yield np.vstack(vectors)
                names, vectors = [], []
            names.append(key)
            vectors.append(vector)
        keys.append(pl.Series("id", names))
        yield np.vstack(vectors)

    rows = spool(batches())
    return pl.concat(keys), rows


def _ark_records(path: PathLike, start: int = 0, like: np.ndarray | None = None) -> Iterator[tuple]:
    with open_input(path) as stream:
        stream.seek(start)
        reader = ObjectReader(stream, str(path))
        while key := reader.token():
            like = _vector(reader, path, key.decode(errors="replace"), like)
            try:
                yield key.decode("utf-8-sig"), like
            except UnicodeDecodeError:
                raise reader.fault("the key is not UTF-8 text; rename it") from None
    if like is None:
        raise InputError(f"{path} holds no vectors: check the step that wrote it")


def read_ark(path: PathLike) -> tuple[pl.Series, Rows]:
    opened = OpenedFile.of(path)
    _, first = next(_ark_records(path))
    if container(path) is None:
        keys, offsets, end = _index(path, _header(first), first.nbytes)
        # Reading the record where the index stopped reports truncation and mixed dimensions at once.
        if next(_ark_records(path, end, first), None) is None:
            files = np.zeros(len(offsets), np.int32)
            return keys, ArkRows([opened], files, offsets, first.size, first.dtype)
    return _decoded(_ark_records(path))


def _index(path: PathLike, header: bytes, size: int) -> tuple[pl.Series, np.ndarray, int]:
    """The keys and data offsets of the leading records that have this header, and where those end."""
    # The second branch swallows whatever follows the last whole record, so that nothing is skipped.
    record = re.compile(rb"(\S{1,%d}+) %s.{%d}|.+" % (MAX_TOKEN_BYTES, re.escape(header), size), re.DOTALL)
    keys, end = [pl.Series("id", [], pl.String)], 0
    buffer = memoryview(bytearray(max(1 << 20, 4 * size)))
    stride = 1 + len(header) + size
    with open_input(path) as stream:
        while found := [key for key in record.findall(buffer[: stream.readinto(buffer)]) if key]:
            keys.append(pl.Series("id", found, pl.Binary).cast(pl.String))
            end += sum(map(len, found)) + len(found) * stride
            stream.seek(end)
    ids = pl.concat(keys, rechunk=True)
    return ids, np.cumsum(ids.str.len_bytes().to_numpy().astype(np.int64) + stride) - size, end


def read_scp(path: PathLike) -> tuple[pl.Series, Rows]:
    entries = _entries(path)
    names, files = factorize(entries["file"])
    arks = list(map(OpenedFile.of, _locate(names, path)))
    paths = [ark.path for ark in arks]
    ids, offsets = entries["id"].rechunk(), entries["offset"].to_numpy()

    def records(rows: Iterable[int], like: np.ndarray | None = None) -> Iterator[tuple[str, np.ndarray]]:
        with ExitStack() as stack:
            current = None
            for row in rows:
                if files[row] != current:
                    stack.close()
                    current = files[row]
                    stream = stack.enter_context(open_input(paths[current]))
                stream.seek(offsets[row])
                place = f"{path} ({names[int(files[row])]}:{offsets[row]})"
                like = _vector(ObjectReader(stream, place), place, ids[row], like)
                yield ids[row], like

    _, first = next(records([0]))
    header = np.frombuffer(_header(first), np.uint8)
    with reading(path, "an scp file"):
        sizes = np.array([ark.stat().st_size for ark in paths])
    usual = offsets + len(header) + first.nbytes <= sizes[files]
    headers = ArkRows(arks, files[usual], offsets[usual], len(header), header.dtype)
    usual[usual.copy()] = (headers[:] == header).all(axis=1)
    if usual.all():
        return ids, ArkRows(arks, files, offsets + len(header), first.size, first.dtype)
    # Reading the first unusual entry reports truncation and mixed dimensions at once.
    next(records([int(usual.argmin())], first))
    return _decoded(records(range(len(ids))))


def arks_of(scp: PathLike) -> list[Any]:
    """The files that an scp points to."""
    return _locate(_entries(scp)["file"].unique(maintain_order=True), scp)


def _entries(path: PathLike) -> pl.DataFrame:
    """Columns id, file and offset."""
    parts = []
    for first, block in blocks(path, 4 << 20):
        lines = split_lines(block.replace(b"\t", b" "), first)
        fields = pl.col("text").str.splitn(" ", 2).struct.rename_fields(["id", "target"])
        lines = lines.with_columns(fields.struct.unnest())
        lines = lines.with_columns(pl.col("target").str.strip_chars_start(" "))
        target = pl.col("target")
        for faulty, cause in (
            (target.is_null(), "expected an id and then a place such as xvector.ark:12"),
            (target.str.ends_with("|"), "this is a shell command, which dskv never runs; write an ark first"),
            (target.str.ends_with("]"), "ranges are not supported; write an ark with copy-vector first"),
        ):
            for line, text, *_ in lines.filter(faulty).head(1).rows():
                raise InputError(f"{path}, line {line:,}: {shown(text)}: {cause}")
        stem = target.str.strip_chars_end("0123456789")
        offset = target.str.strip_prefix(stem).cast(pl.Int64, strict=False)
        has_offset = stem.str.ends_with(":") & (offset < 1 << 55)
        file = pl.when(has_offset).then(stem.str.strip_suffix(":")).otherwise(target)
        entries = lines.lazy().select("id", file=file, offset=pl.when(has_offset).then(offset).otherwise(0))
        parts.append(entries.collect())
    if not sum(map(len, parts)):
        raise InputError(f"{path} names no vectors: check the step that wrote it")
    return pl.concat(parts)


def _locate(names: pl.Series, scp: PathLike) -> list[Any]:
    """Relative names are from the recipe's root: the scp's folder or one above it, else the working folder.

    The nearest wins, since another experiment may well have arks of the same names.
    """
    file = located(scp)
    roots = list(dict.fromkeys([*file.absolute().parents, *file.resolve().parents, Path.cwd()]))
    paths = []
    for name in names:
        with reading(f"{scp}: {shown(name)}", "a path"):
            # A file may point to a URL only beside itself, so that reading one never calls another host.
            beside = is_url(scp) and name.startswith(str(file.parents[-1]))
            places = [located(name)] if beside else [] if is_url(name) else (root / name for root in roots)
            found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise InputError(
                f"{scp} points to {name}, which is not there: run from the recipe's root, correct the paths, "
                "or pass the ark itself"
            )
        paths.append(found)
    return paths
