"""Which of the client's stores, files and folders a worker sees. It reaches the others through the client.

A path proves nothing, since another machine may have another file there. So a finished store must have the
version that the client opened, and a file its inode, size and time. A folder must show a file that the client
has only just made in it. Each worker decides for itself, so one that joins late may differ from the others.
"""

import functools
import logging
import operator
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dskv.data.arrays import Rows, SelectedRows
from dskv.engine import relay
from dskv.engine.kept_chunks import Claim
from dskv.engine.watching import reaching_scheduler, worker_addresses
from dskv.io.file_identity import OpenedFile
from dskv.io.locations import located, remove_files
from dskv.io.mapped_vectors import MappedRows
from dskv.io.stores.store import Selection, StoredArray

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
# Each task is told of all the files of a matrix, so one that has more than this many is sent instead.
MOST_FILES = 1024
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Folder:
    """A folder or a URL in which the client can write."""

    path: str


# A string is a path whose name is random, so that anything there is the same thing.
Place = StoredArray | OpenedFile | Folder | str


def sees(place: Place) -> bool:
    """Return whether this process finds there what the client does. The client's own process always does."""
    caller = relay.home()
    if isinstance(place, StoredArray):
        place = _place_of(place)
    return caller is None or _worker_sees(caller.client_id, caller.worker.address, place)


def where_seen(place: Place, function: Callable[..., Result], *arguments: object) -> Result:
    """Return `function(*arguments)`, computed here if this process sees `place`, or else by the client."""
    return function(*arguments) if sees(place) else relay.ask(function, *arguments)


def workers_see(client: "Client", places: Sequence[Place], workers: list[str] | None = None) -> bool:
    """Return whether these `workers` of `client`, or all that it has now, see all of the places."""
    witnesses = {
        place: located(place.path) / f".dskv-{secrets.token_hex(16)}"
        for place in places
        if isinstance(place, Folder)
    }
    try:
        for file in witnesses.values():
            file.write_bytes(b"")
        asked = [str(witnesses[place]) if isinstance(place, Folder) else place for place in places]
        with reaching_scheduler(client):
            workers = workers or worker_addresses(client)
            answers = client.run(_finds_all, asked, workers=workers, on_error="ignore")
    finally:
        remove_files(list(witnesses.values()))
    return bool(answers) and all(answers.values())


def places_of(matrix: Rows) -> list[Place]:
    """Return the places that a matrix is read from, or none if a worker could never read it by itself."""
    if isinstance(matrix, SelectedRows):
        return places_of(matrix.source)
    if isinstance(matrix, StoredArray):
        return [_place_of(matrix)]
    if isinstance(matrix, MappedRows) and len(matrix.files) <= MOST_FILES:
        return list(matrix.files)
    return []


def _place_of(array: StoredArray) -> Place:
    if isinstance(array, RelayedArray):
        return _place_of(array.array)
    # A store without a version is work, or is still being written.
    return Folder(str(located(array.location).parent)) if array.version is None else array


@dataclass(frozen=True)
class RelayedArray(StoredArray):
    """An array of a store, which a worker that does not see it reads and writes through the client.

    With a `claim`, the workers keep the chunks that they read.
    """

    array: StoredArray = field(kw_only=True, repr=False)
    claim: Claim | None = field(default=None, kw_only=True, repr=False, compare=False)

    @classmethod
    def of(cls, array: StoredArray) -> "RelayedArray":
        """Return the same array, for use on any worker."""
        if isinstance(array, RelayedArray):
            return array
        return cls(
            array.location, array.name, array.shape, array.dtype, array.chunks, array.version, array=array
        )

    def __getitem__(self, selection: Selection) -> np.ndarray:
        if self.claim is not None and not sees(self.array):
            values = self.claim.read(self.array, selection)
            if values is not None:
                return values
        return where_seen(self.array, operator.getitem, self.array, selection)

    def __setitem__(self, selection: Selection, values: np.ndarray) -> None:
        where_seen(self.array, operator.setitem, self.array, selection, values)


@functools.lru_cache(4 * MOST_FILES)
def _worker_sees(client_id: str, worker: str, place: Place) -> bool:
    return relay.ask(_shows_folder, client_id, worker, place) if isinstance(place, Folder) else _finds(place)


def _shows_folder(client_id: str, worker: str, folder: Folder) -> bool:
    try:
        is_seen = workers_see(relay.client_named(client_id), [folder], [worker])
    except OSError:  # The folder has gone or is read-only. The client says which when it is asked to use it.
        return False
    if not is_seen:
        logger.debug(
            "the worker %s cannot reach %s, so its data goes through this process", worker, folder.path
        )
    return is_seen


async def _finds_all(places: list[Any]) -> bool:
    import asyncio

    # In a thread, since a slow file system must not hold up the worker's event loop.
    return await asyncio.to_thread(all, map(_finds, places))


def _finds(place: StoredArray | OpenedFile | str) -> bool:
    try:
        if isinstance(place, OpenedFile):
            with place.unchanged():
                return True
        if isinstance(place, StoredArray):
            # Any read checks the store's version.
            return located(place.location).exists() and len(place[:0]) == 0
        return located(place).exists()
    except Exception:  # Each file system has errors of its own.
        return False
