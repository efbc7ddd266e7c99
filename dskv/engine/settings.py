"""Where work runs. A setting comes from this thread's `dskv.cluster`, or else from Dask's `dskv.*` keys."""

import math
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from dskv.data.arrays import Rows
from dskv.scopes import scoped_settings

if TYPE_CHECKING:
    from distributed import Client

SomeClient = TypeVar("SomeClient", bound="Client")
BACKGROUND_BYTES = 1 << 30

# Dask has one default client for the whole process. This maps each client of a `dskv.cluster` to the default
# that it displaced, which is still the one for other threads.
_displaced: "weakref.WeakKeyDictionary[Client, Client | None]" = weakref.WeakKeyDictionary()
# Clients from before a fork. Their connections are the parent's, and their event loops do not run here.
_disowned: "weakref.WeakSet[Client]" = weakref.WeakSet()


def setting(name: str, default: Any = None) -> Any:
    """Return the setting `name`, or `default` if it has no value."""
    import dask.config

    scoped = scoped_settings()
    value = scoped[name] if name in scoped else dask.config.get(f"dskv.{name}", None)
    return default if value is None else value


def active_client() -> "Client | None":
    """Return the `distributed.Client` that this thread's work runs on, or None for threads."""
    scoped = scoped_settings()
    client = scoped["client"] if "client" in scoped else _users_client()
    if client is None or client in _disowned:
        return None
    require_scheduler(client)
    return client


def require_scheduler(client: "Client") -> None:
    """Raise `ConnectionError` if `client` has lost its scheduler."""
    if client.status != "running":
        raise ConnectionError(
            "the connection to the cluster's scheduler was lost: "
            "check that the scheduler is running and can be reached, then run the job again"
        ) from None


@contextmanager
def thread_client(connect: Callable[[], SomeClient]) -> Iterator[SomeClient]:
    """Open the client that `connect` makes, without making it the one that dskv uses in other threads."""
    import dask.config

    displaced = _users_client()
    client = connect()
    _displaced[client] = displaced
    try:
        yield client
    finally:
        client.close()
        # Dask leaves this set if two clients close in the order in which they opened.
        if _default_client() is None and dask.config.get("scheduler", None) == "dask.distributed":
            dask.config.config.pop("scheduler", None)


def disown_clients() -> None:
    """In a forked child, leave the parent's clusters to the parent, and run on threads."""
    clients = [client for client in (*_displaced, *_displaced.values(), _default_client()) if client]
    _disowned.update(clients)
    if any(client.status == "running" for client in clients):
        sys.modules["dask.config"].set(scheduler="threads")


def _default_client() -> "Client | None":
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _users_client() -> "Client | None":
    """The client that Dask is set to use, if the user made it."""
    if "distributed" not in sys.modules:
        return None
    chosen = sys.modules["dask.config"].get("scheduler", None)
    chosen = getattr(chosen, "__self__", chosen)  # A client's `get` stands for that client.
    if isinstance(chosen, sys.modules["distributed"].Client):
        return chosen
    client = _default_client() if chosen in (None, "dask.distributed", "distributed") else None
    if client is not None and client in _displaced:
        client = _displaced[client]
    return None if client is None or client.status == "closed" else client


def thread_count() -> int:
    """Return how many threads this process may keep busy."""
    import dask.config
    from dask.system import CPU_COUNT

    return int(setting("threads", dask.config.get("num_workers", None) or CPU_COUNT))


def total_threads() -> int:
    """How many tasks can run at once, here or on the cluster."""
    client = active_client()
    return thread_count() if client is None else max(1, sum(client.nthreads().values()))


def is_too_large(matrix: Rows) -> bool:
    """Whether a background is over what each worker should hold whole. Threads share one copy."""
    size = math.prod(matrix.shape) * matrix.dtype.itemsize
    if size <= setting("background_bytes", BACKGROUND_BYTES):
        return False
    if setting("background_bytes") is not None or active_client():
        return True
    from distributed.system import MEMORY_LIMIT

    return size > MEMORY_LIMIT / 8
