"""The calls into zarr, which is slow to import and whose defaults hide damage."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.abc.codec import BytesBytesCodec
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from dskv.errors import InputError
from dskv.io.locations import is_url

# The files that describe groups and arrays, in Zarr's formats 3 and 2. Any other is a chunk.
_DESCRIPTIONS = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class _ChunksRequired(WrapperStore):
    """Zarr reads a missing chunk as its fill value. dskv writes every chunk, so a gap is damage."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        value = await self._store.get(key, prototype, byte_range)
        if value is None:
            raise FileNotFoundError(f"{key} is missing")
        return value


class PlainStore(WrapperStore):
    """Another program's store. Its vectors need every chunk, and `absent_chunks` notes those of the rest.

    Zarr leaves out a chunk that holds only the fill value, which metadata may, and no usable vector does.
    """

    def __init__(self, location: str) -> None:
        super().__init__(_store(location, writable=False))
        self.location = location
        self.absent_chunks: set[str] = set()

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._store.get(key, prototype, byte_range)
        if key.endswith(_DESCRIPTIONS):
            if value is not None:
                json.loads(value.to_bytes(), object_hook=self._refuse_pickle)
        elif value is None:
            if key.startswith("vector/"):
                raise FileNotFoundError(f"{key} is missing")
            self.absent_chunks.add(key)
        return value

    def _refuse_pickle(self, entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("id") == "pickle" or entry.get("name") == "numcodecs.pickle":
            raise InputError(
                f"{self.location} holds pickled data, which dskv never loads because it can run any code: "
                "write the store again with numbers and text only"
            )
        return entry


def read_plain_array(location: str, name: str, selection: Any) -> np.ndarray:
    """Read numbers from another program's store, in either of Zarr's formats. A missing chunk is an error."""
    array = zarr.open_array(PlainStore(location), path=name, mode="r")
    if array.shards is None:
        return np.asarray(array[selection])

    def filled_with(value: float) -> np.ndarray:
        metadata: Any = replace(array.metadata, fill_value=value)
        return np.asarray(zarr.Array(zarr.AsyncArray(metadata, array.store_path))[selection])

    # Zarr fills a gap inside a shard without a word, so a gap is whatever changes with the fill value.
    rare = np.inf if array.dtype.kind == "f" else np.iinfo(array.dtype).max if array.dtype.kind in "iu" else 1
    values = filled_with(rare)
    if (is_rare := values == rare).any() and (filled_with(0)[is_rare] == 0).any():
        raise FileNotFoundError("a chunk inside a shard is missing")
    return values


def _store(location: str, writable: bool) -> Store:
    if is_url(location):
        return FsspecStore.from_url(location, {"use_listings_cache": False}, read_only=not writable)
    return LocalStore(location, read_only=not writable)


def open_array(location: str, name: str, writable: bool = False) -> zarr.Array:
    """Open the array `name` of the store at `location`. Reading a chunk that is missing is an error."""
    if writable:
        array = zarr.open_array(_store(location, writable=True), path=name, mode="r+", zarr_format=3)
        return array.with_config({"write_empty_chunks": True})
    array = zarr.open_array(
        _ChunksRequired(_store(location, writable=False)), path=name, mode="r", zarr_format=3
    )
    is_big_endian = array.serializer and "big" in str(array.serializer.to_dict())
    if is_big_endian or [*map(type, array.compressors)] != [*map(type, _compressors(array.dtype))]:
        raise ValueError("it is not encoded as dskv writes it")
    return array


def _compressors(dtype: np.dtype) -> list[BytesBytesCodec]:
    # Floats and bit sets barely compress.
    return [Crc32cCodec()] if dtype.kind == "f" or dtype == np.uint64 else [ZstdCodec(level=1), Crc32cCodec()]


def create_array(
    location: str,
    name: str,
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    dtype: str,
    chunks: tuple[int, ...],
    shards: tuple[int, ...] | None,
) -> None:
    """Add an empty array to the store at `location`. The `dtype` "T" is text of any length."""
    zarr.create_array(
        _store(location, writable=True),
        name=name,
        shape=shape,
        dtype=str if dtype == "T" else dtype,
        chunks=chunks,
        shards=shards,
        dimension_names=dims,
        # NaN, so that other readers do not take a gap for a score of zero.
        fill_value=np.nan if np.dtype(dtype).kind == "f" else None,
        compressors=_compressors(np.dtype(dtype)),
    )


def read_attributes(location: str) -> dict[str, Any]:
    """The attributes of the group at `location`, which are none if there is no group."""
    try:
        return dict(zarr.open_group(_store(location, writable=False), mode="r", zarr_format=3).attrs)
    except zarr.errors.GroupNotFoundError:
        return {}


def write_attributes(location: str, attributes: dict[str, Any]) -> None:
    """Add `attributes` to the group at `location`."""
    zarr.open_group(_store(location, writable=True), mode="a", zarr_format=3).attrs.update(attributes)
