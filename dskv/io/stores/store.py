"""Zarr stores that are versioned, checksummed, and refused when incomplete or damaged."""

import json
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from dskv.data.arrays import Rows, row_runs
from dskv.data.contents import Contents, as_column
from dskv.data.streaming import map_ahead
from dskv.errors import InputError, command
from dskv.io.file_identity import changed_since_opened
from dskv.io.locations import PathLike, is_url, located, names_in, reaching, readable
from dskv.io.output.atomic import atomic_store
from dskv.io.replacements import GROUP_FILE, ZARR_2_GROUP_FILE
from dskv.version import __version__

# Format 2 adds fields to models, each with a default that serves a model of format 1. No other kind changed.
# Format 3 adds a back end's calibration and threshold, and a grid's pair rule. Only a store that holds one of
# them has that format.
# It also adds `is_spoof` to lists of trials and of scores, which have that format only if they hold spoofs.
# Format 4 adds the kind `gallery`, which is a back end with its enrolment vectors. No other kind changed.
FORMAT_VERSION = 1
MODEL_FORMAT_VERSION = 2
KNOWN_FORMAT_VERSIONS = (1, 2, 3, 4)
CHUNK_BYTES = 2 << 20
# Parallel file systems and object stores want few, large files, so a large array packs its chunks in shards.
SHARD_FROM_BYTES = 256 << 20
CHUNKS_A_SHARD = 16
Selection: TypeAlias = EllipsisType | slice | int | tuple[slice | int, ...]
_RECORD_FIELDS = {"kind": str, "made_by": dict, "attrs": dict, "arrays": dict}
# Set by the command, so that each store records what made it.
command_line: ContextVar[str | None] = ContextVar("command_line", default=None)


def names_store(path: PathLike) -> bool:
    """Whether an output of this name should be a store."""
    return str(path).rstrip("/").lower().endswith(".zarr")


def is_store(path: PathLike) -> bool:
    """Whether an input is meant as a store. Any other folder may hold files of embeddings."""
    with reaching(path):
        if names_store(path):
            return True
        group_files = (readable(path) / name for name in (GROUP_FILE, ZARR_2_GROUP_FILE))
        return _is_folder(path) and any(file.exists() for file in group_files)


def _is_folder(path: PathLike) -> bool:
    with reaching(path):
        return readable(path).is_dir()


def has_record(path: PathLike) -> bool:
    """Whether a store was completed there."""
    with reaching(path):
        group = located(path) / GROUP_FILE
        return group.exists() and b"dskv_checksum" in group.read_bytes()


@dataclass(frozen=True)
class StoredArray:
    """A reference to one array of a store. It is small enough to travel in a task.

    `version` is the checksum of the record that was opened, which reads the same on any machine. A store
    that is being written has none.
    """

    location: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    version: int | str | None = field(default=None, repr=False)

    def __getitem__(self, selection: Selection) -> np.ndarray:
        from dskv.io.stores.zarr_arrays import open_array

        with self._unchanged(), damage_reported(self.location, f"the array {self.name!r}"):
            array = open_array(self.location, self.name)
            if (array.shape, array.dtype, array.chunks) != (self.shape, self.dtype, self.chunks):
                raise ValueError("its shape or type is not the recorded one")
            return np.asarray(array[selection])

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.version is not None and self._present_version() != self.version:
                raise changed_since_opened(self.location) from None

    def _present_version(self) -> int | str | None:
        return _stored_checksum(self.location)

    def __setitem__(self, selection: Selection, values: np.ndarray) -> None:
        """Write whole chunks only: two tasks that share a chunk would lose values."""
        from dskv.io.stores.zarr_arrays import open_array

        with reaching(self.location):
            open_array(self.location, self.name, writable=True)[selection] = values


@dataclass(frozen=True)
class Store:
    """A complete store, open for reading.

    `origin` is its name in messages, and `location` is where it is read from. `record` is what was written
    when the store was completed: its kind, its attributes, its arrays and what made it.
    """

    origin: str
    location: str
    record: dict[str, Any]

    @property
    def kind(self) -> str:
        """What the store holds, such as embeddings, scores or a model."""
        return self.record["kind"]

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were saved beside the arrays."""
        return self.record["attrs"]

    @property
    def names(self) -> list[str]:
        """The names of the arrays."""
        return list(self.record["arrays"])

    def array(self, name: str) -> StoredArray:
        """Return an array that is read on demand."""
        # A work array is named by its contents, and several tasks may write it.
        version = None if self.kind == "work" else _checksum(self.record)
        with damage_reported(self.origin, f"the array {name!r}"):
            return _reference(self.location, name, self.record["arrays"][name], version)

    def load(self, name: str) -> np.ndarray:
        """Read an array whole."""
        return self.array(name)[...]

    def column(self, name: str) -> pl.Series:
        """Read an array whole, as the column of a table."""
        return as_column(name, self.load(name))

    def ids(self, name: str) -> pl.Series:
        """Read an array of ids. None is ever missing, so empty text stays as it is."""
        return self.column(name).fill_null("").rename("id")


def store_location(path: PathLike) -> str:
    """Where to read the store of this name, from any working folder."""
    return str(readable(path) if is_url(path) else readable(path).resolve())


def open_store(path: PathLike, *kinds: str) -> Store:
    """Open a store of one of these kinds, or of any kind if none is given."""
    from dskv.io.stores.zarr_arrays import read_attributes

    origin = str(path)
    location = store_location(origin)
    if not _is_folder(location):
        fault = "not a dskv store" if located(location).exists() else "no such store; check the path"
        if kinds == ("model",) and located(location).exists():
            importers = f"{command('import-kaldi')} and {command('import-wespeaker')}"
            fault += f"; {importers} make one from those tools' files"
        raise InputError(f"{origin}: {fault}")
    with damage_reported(origin, "its record"):
        attributes = read_attributes(location)
    record = attributes.get("dskv")
    if not isinstance(record, dict):
        raise InputError(
            f"{origin}: not a dskv store, or one that was never completed; write it again. Another program's "
            "store is read only as embeddings, and needs a variable vector(segment, dim)"
        )
    if record.get("format_version") not in KNOWN_FORMAT_VERSIONS:
        raise InputError(
            f"{origin}: store format {record.get('format_version')} is not one that dskv {__version__} "
            "reads; upgrade dskv"
        )
    if not has_sound_record(attributes):
        raise InputError(f"{origin} is damaged: its record does not match its checksum; write it again")
    if kinds and record["kind"] not in kinds:
        needed = " or ".join(map(repr, kinds))
        raise InputError(f"{origin} is a store of the kind {record['kind']!r}, where {needed} is needed")
    return Store(origin, location, record)


def has_sound_record(attributes: dict[str, Any]) -> bool:
    """Whether a group's attributes hold a whole record, of a known format, that matches its checksum."""
    record = attributes.get("dskv")
    if not isinstance(record, dict) or record.get("format_version") not in KNOWN_FORMAT_VERSIONS:
        return False
    is_whole = all(isinstance(record.get(name), kind) for name, kind in _RECORD_FIELDS.items())
    return is_whole and attributes.get("dskv_checksum") == _checksum(record)


class StoreWriter:
    """The arrays of a store that is being written."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.arrays: dict[str, Any] = {}

    def create(
        self,
        name: str,
        dims: tuple[str, ...],
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunks: tuple[int, ...],
        shards: tuple[int, ...] | None = None,
    ) -> StoredArray:
        """Add an array for tasks to fill. It keeps what a killed run of the same job wrote."""
        from dskv.io.stores.zarr_arrays import create_array

        dtype = "T" if np.dtype(dtype).kind in "OTU" else np.dtype(dtype).name
        with reaching(self.location):
            if not (located(self.location) / name / GROUP_FILE).exists():
                create_array(self.location, name, dims, shape, dtype, chunks, shards)
            elif name not in names_in(located(self.location)) and "/" not in name:
                # The usual disks of macOS and Windows take `Speaker` and `speaker` for one name.
                raise InputError(
                    f"on this disk, a store cannot tell {name!r} from a name that differs only in its "
                    "capitals; rename that column"
                )
        self.arrays[name] = {"shape": list(shape), "dtype": dtype, "chunks": list(chunks)}
        return _reference(self.location, name, self.arrays[name])

    def create_rows(
        self, name: str, dims: tuple[str, ...], shape: tuple[int, ...], dtype: DTypeLike
    ) -> tuple[StoredArray, int]:
        """Add an array to fill by rows. Return it, and the number of rows that one writer must own."""
        rest = [max(1, size) for size in shape[1:]]
        row_bytes = int(np.prod(rest)) * np.dtype(dtype).itemsize
        rows = min(1 << (max(1, CHUNK_BYTES // row_bytes).bit_length() - 1), max(1, shape[0]))
        shards = (rows * CHUNKS_A_SHARD, *rest) if shape[0] * row_bytes > SHARD_FROM_BYTES else None
        array = self.create(name, dims, shape, dtype, (rows, *rest), shards)
        return array, rows if shards is None else shards[0]

    def put(self, name: str, dims: tuple[str, ...], values: Rows) -> None:
        """Copy an array in, a run of rows at a time."""
        array, owned = self.create_rows(name, dims, values.shape, values.dtype)
        runs = ((run, np.asarray(values[run], array.dtype)) for run in row_runs(values, owned))

        def write(part: tuple[slice, np.ndarray]) -> None:
            run, rows = part
            array[run] = rows

        list(map_ahead(write, runs))


@contextmanager
def create_store(
    path: PathLike, contents: Contents, overwrite: bool, job: str | None = None, keep: bool = False
) -> Iterator[StoreWriter]:
    """Write `contents`, and let the caller add arrays. `job` and `keep` are those of `atomic_store`."""
    is_work = contents.kind == "work"
    with atomic_store(path, overwrite, job, keep, is_work) as staging, _writing(staging, contents) as writer:
        yield writer


def write_store(path: PathLike, contents: Contents, overwrite: bool) -> None:
    """Write a store, which appears whole or not at all."""
    with create_store(path, contents, overwrite):
        pass


def write_in_place(path: PathLike, contents: Contents) -> None:
    """Write a store straight to its name. It does not open until it is complete."""
    with _writing(str(path), contents):
        pass


@contextmanager
def _writing(location: str, contents: Contents) -> Iterator[StoreWriter]:
    """Write the contents, then whatever the block adds, and last the record that completes the store."""
    from dskv.io.stores.zarr_arrays import write_attributes

    if contents.kind == "embeddings":
        # With no record at all, the arrays could pass for a plain store's.
        with reaching(location):
            write_attributes(location, {"dskv": "unfinished"})
    writer = StoreWriter(location)
    for name, (dims, values) in contents.variables.items():
        writer.put(name, dims, values)
    yield writer
    if not is_url(location):
        # A writer that was killed leaves the temporary file of its chunk.
        for unfinished in Path(location).glob("*/c/**/*.partial"):
            unfinished.unlink(missing_ok=True)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    format_version = MODEL_FORMAT_VERSION if contents.kind == "model" else FORMAT_VERSION
    record = {
        "format_version": max(format_version, contents.least_format),
        "kind": contents.kind,
        "made_by": {"dskv": __version__, "created": created, "command": command_line.get()},
        "nonce": secrets.token_hex(8),  # Two stores written in one second must differ too.
        "attrs": contents.attrs,
        "arrays": writer.arrays,
    }
    with reaching(location):
        write_attributes(location, {"dskv": record, "dskv_checksum": _checksum(record)})


def _reference(location: str, name: str, entry: dict[str, Any], version: int | None = None) -> StoredArray:
    shape, chunks = (tuple(map(int, entry[sizes])) for sizes in ("shape", "chunks"))
    return StoredArray(location, name, shape, np.dtype(entry["dtype"]), chunks, version)


def _stored_checksum(location: str) -> int | None:
    with reaching(location):
        try:
            return json.loads((located(location) / GROUP_FILE).read_bytes())["attributes"]["dskv_checksum"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            return None


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


@contextmanager
def damage_reported(origin: str, part: str) -> Iterator[None]:
    """Report any error in the block as damage to a `part` of a store. Zarr may raise almost anything."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{origin} is incomplete or damaged: cannot read {part} ({cause})") from None
