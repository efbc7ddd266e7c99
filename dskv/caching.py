"""A cached property for which threads do not queue.

In Python 3.11, all objects of a class share one lock for each `functools.cached_property`. Tasks that each
work out such a property of their own tile would run one at a time. Later versions have no lock.
"""

import functools
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    def cached_property(method: Any) -> Any:
        """Work out a property once for each object. Threads that ask at the same time may each do so."""
        cached = functools.cached_property(method)
        cached.lock = nullcontext()
        return cached
