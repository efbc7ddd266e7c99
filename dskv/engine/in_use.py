"""Keeping what a lazy array needs from the client for as long as Dask may still compute that array.

What `persist` and `Client.compute` return holds only futures, and the array itself may go at once. So its
inputs outlive it, until the futures that the caller made during its life have gone too.
"""

import weakref
from collections.abc import Set
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

# The names of the futures that hold inputs. They live as long as those inputs, so they must not keep them.
INPUT_NAMES = ("fetch-input", "stored-input", "kept-input")
# For each client, the inputs of arrays that have gone, each with the keys of the futures that may need them.
_outliving: "weakref.WeakKeyDictionary[Client, dict[int, tuple[object, Set]]]" = weakref.WeakKeyDictionary()


def future_keys(client: "Client | None") -> frozenset:
    """Return the keys of the futures that a client has now."""
    return frozenset(() if client is None else client.futures)


def keep(client: "Client", inputs: object, owner: object, older: Set) -> None:
    """Keep `inputs` while `owner` lives, and then while its futures do. The `older` keys are not its own."""
    weakref.finalize(owner, _outlive, weakref.ref(client), inputs, older).atexit = False


def release(client: "Client") -> None:
    """Let go of the inputs that no future of `client` can need any more."""
    waiting = _outliving.get(client, {})
    for place, (_, keys) in list(waiting.items()):
        if not any(key in client.futures for key in keys):
            waiting.pop(place, None)


def _outlive(reference: "weakref.ref[Client]", inputs: object, older: Set) -> None:
    from dask.utils import key_split

    client = reference()
    keys = {key for key in future_keys(client) - older if not key_split(key).startswith(INPUT_NAMES)}
    if client is not None and keys:
        entry = inputs, keys
        _outliving.setdefault(client, {})[id(entry)] = entry
