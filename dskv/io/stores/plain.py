"""Embeddings in a Zarr store that xarray wrote, or has added to. Such a store has no record to check."""

import json
import logging
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dskv.data.contents import metadata_column
from dskv.data.embeddings import Embeddings
from dskv.data.ids import as_text, row_numbers
from dskv.errors import InputError, command
from dskv.io.locations import PathLike, located, names_in, reaching, readable
from dskv.io.replacements import GROUP_FILE, ZARR_2_GROUP_FILE, Location, object_version
from dskv.io.stores.store import (
    Selection,
    StoredArray,
    damage_reported,
    has_sound_record,
    store_location,
)

if TYPE_CHECKING:
    import xarray

# The attributes by which xarray packs numbers into a smaller type, and marks gaps among them.
PACKING = ("scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")
# Tasks read a few thousand rows at a time, and each decodes the whole of the chunks that hold them.
MOST_CHUNK_ROWS = 1 << 15
logger = logging.getLogger("dskv")


def is_plain_store(path: PathLike) -> bool:
    """Whether a store is one of embeddings that another program wrote or added to.

    Anything else, such as a store that dskv left unfinished or that is damaged, is for `open_store` to judge.
    """
    folder = readable(path)
    # A description that is absent or malformed fails here in many ways, and `open_store` reports it.
    with reaching(path), suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        if not (folder / GROUP_FILE).exists():
            return (folder / ZARR_2_GROUP_FILE).exists() and (folder / "vector").exists()
        group = _description(folder)
        attributes = group.get("attributes", {})
        if "dskv" not in attributes and "dskv_checksum" not in attributes:
            return _is_from_xarray(folder, group)
        # xarray copies the record along with the data, so it may describe another store.
        if has_sound_record(attributes) and attributes["dskv"]["kind"] == "embeddings":
            return _has_outgrown(folder, attributes["dskv"]["arrays"])
    return False


def _description(folder: Location) -> dict[str, Any]:
    return json.loads((folder / GROUP_FILE).read_bytes())


def _array_names(folder: Location, known: Container[str] = ()) -> list[str]:
    return [name for name in names_in(folder) if name not in known and (folder / name / GROUP_FILE).exists()]


def _has_outgrown(folder: Location, recorded: dict[str, Any]) -> bool:
    """Whether a store is no longer the one of its record. xarray gives attributes to any floats it writes."""
    if _description(folder / "vector").get("attributes"):
        return True
    if _description(folder / "segment")["shape"] != recorded["segment"]["shape"]:
        return True
    return bool(_array_names(folder, {GROUP_FILE, *recorded}))


def _is_from_xarray(folder: Location, group: dict[str, Any]) -> bool:
    """Whether a store without a record shows another program's work. Appending removes the record."""
    if not _is_as_dskv_writes(_description(folder / "vector")):
        return True
    if group.get("attributes") or group.get("consolidated_metadata"):
        return True
    ids = _description(folder / "segment")
    if ids["shape"] != ids["chunk_grid"]["configuration"]["chunk_shape"]:
        return True
    return not all(_is_as_dskv_writes(_description(folder / name)) for name in _array_names(folder))


def _is_as_dskv_writes(array: dict[str, Any]) -> bool:
    last = array["codecs"][-1]
    return not array.get("attributes") and last["name"] in ("crc32c", "sharding_indexed")


@dataclass(frozen=True)
class PlainVectors(StoredArray):
    """A reference to the vectors of a plain store. Its shape and type are those of what it returns.

    `packing` has the attributes that turn the stored numbers into values.
    """

    is_transposed: bool = False
    packing: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, selection: Selection) -> np.ndarray:
        from dskv.io.stores.zarr_arrays import read_plain_array

        with self._unchanged(), damage_reported(self.location, f"the array {self.name!r}"):
            if self.is_transposed:
                both = selection if isinstance(selection, tuple) else (selection, slice(None))
                values = read_plain_array(self.location, self.name, both[::-1]).T
            else:
                values = read_plain_array(self.location, self.name, selection)
        if self.packing:
            import xarray

            packed = xarray.Dataset({"flat": ("place", values.ravel(), dict(self.packing))})
            values = xarray.decode_cf(packed)["flat"].values.reshape(values.shape)
        return np.ascontiguousarray(values, self.dtype)

    def _present_version(self) -> str:
        return _version(self.location)


def _version(location: str) -> str:
    """Text that changes when xarray replaces the store or adds to it, as it then rewrites these files."""
    folder = located(location)
    versions = []
    with reaching(location):
        for name in (GROUP_FILE, f"vector/{GROUP_FILE}", ".zattrs", "vector/.zarray"):
            with suppress(FileNotFoundError, NotADirectoryError):
                file = folder / name
                versions.append(_times(file) if isinstance(file, Path) else object_version(file))
    return str(versions)


def _times(file: Path) -> tuple[int, int]:
    """Unlike its inode, a file's times are the same on every machine that mounts it.

    No copy keeps the second, and a worker's copy would lack any region that was written since.
    """
    status = file.stat()
    return status.st_mtime_ns, status.st_ctime_ns


def read_plain_store(path: PathLike) -> Embeddings:
    """Return the embeddings of a plain store. Its vectors are read on demand."""
    import xarray

    from dskv.io.stores.zarr_arrays import PlainStore

    origin, location = str(path), store_location(path)
    version = _version(location)
    store = PlainStore(location)
    with damage_reported(origin, "its variables"):
        # A consolidated list of the arrays may be older than they are.
        dataset = xarray.open_zarr(store, consolidated=False, chunks=None, decode_timedelta=False)
        vector = dataset["vector"]
        if vector.ndim != 2:
            dims = ", ".join(map(str, vector.dims))
            raise InputError(f"{origin} has vector({dims}), but embeddings need vector(segment, dim)")
        along = "segment" if "segment" in vector.dims else str(vector.dims[0])
        columns = {
            str(name): each.values for name, each in dataset.variables.items() if each.dims == (along,)
        }
    absent = {key.partition("/")[0] for key in store.absent_chunks}
    if along in columns:
        ids = as_text(columns.pop(along), f"{origin}: ids")
        if along in absent and (ids == "").any():
            raise InputError(f"{origin} is incomplete or damaged: a chunk of the array {along!r} is missing")
    else:
        ids = row_numbers(dataset.sizes[along])
    for name in sorted(absent & {along, *columns}):
        logger.warning(
            "%s: a chunk of %r is absent, so it reads as zeros or gaps. Zarr leaves out a chunk that holds "
            "nothing else, but this one may be lost; to_zarr(write_empty_chunks=True) keeps them all",
            origin,
            name,
        )
    metadata = pl.DataFrame([metadata_column(name, columns[name]) for name in sorted(columns)])
    vectors = _vectors(location, vector, along, version)
    if min(len(ids), vectors.chunks[0]) > MOST_CHUNK_ROWS:
        logger.warning(
            "%s has chunks of %s vectors, which are slow to read a few thousand at a time: write it from "
            "dataset.chunk(segment=4096), or convert it once with %s",
            origin,
            f"{vectors.chunks[0]:,}",
            command("import", "convert"),
        )
    return Embeddings(ids, vectors, metadata, origin)


def _vectors(location: str, vector: "xarray.DataArray", along: str, version: str) -> PlainVectors:
    order = 1 if vector.dims[0] == along else -1
    encoding = vector.encoding
    # NaN needs no decoding to be a gap.
    packing = [(name, encoding[name]) for name in PACKING if np.isfinite(encoding.get(name, np.nan)).any()]
    return PlainVectors(
        location,
        "vector",
        vector.shape[::order],
        vector.dtype.newbyteorder("="),
        tuple(encoding["chunks"])[::order],
        version,
        is_transposed=order < 0,
        packing=tuple(packing),
    )
