"""Keeping what a lazy array needs from the client for as long as Dask may still compute that array.

What `persist` and `Client.compute` return holds only futures, and the array itself may go at once. So its
inputs outlive it, until the futures that the caller made during its life have gone too.
"""

import weakref
from collections.abc import Set
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

# The names of the futures that hold inputs. They live as long as those inputs, so they must not keep them.
INPUT_NAMES = ("fetch-input", "stored-input", "kept-input")
CHECK_SECONDS = 0.5


def future_keys(client: "Client | None") -> frozenset:
    """Return the keys of the futures that a client has now."""
    return frozenset(() if client is None else client.futures)


def keep(client: "Client", inputs: object, owner: object, older: Set) -> None:
    """Keep `inputs` while `owner` lives, and then while its futures do. The `older` keys are not its own."""
    weakref.finalize(owner, _outlive, weakref.ref(client), inputs, older).atexit = False


def _outlive(reference: "weakref.ref[Client]", inputs: object, older: Set) -> None:
    from dask.utils import key_split

    client = reference()
    if client is not None and client.status == "running":
        keys = [key for key in future_keys(client) - older if not key_split(key).startswith(INPUT_NAMES)]
        if keys and (loop := client.loop) is not None:
            loop.add_callback(_hold, client, loop, inputs, keys)


def _hold(client: "Client", loop: Any, inputs: object, keys: list) -> None:
    """The client's event loop has the last reference to `inputs`, as an argument of the next check."""
    if client.status == "running" and any(key in client.futures for key in keys):
        loop.call_later(CHECK_SECONDS, _hold, client, loop, inputs, keys)
