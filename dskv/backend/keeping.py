"""Values that are worked out once for a model, and kept outside it.

A `cached_property` would keep them inside, where they would travel to workers with the model and
change its fingerprint.
"""

import functools
import weakref
from collections.abc import Callable
from typing import TypeVar

Owner = TypeVar("Owner")
Value = TypeVar("Value")


def kept(function: Callable[[Owner], Value]) -> Callable[[Owner], Value]:
    """Remember the result for as long as its argument lives. The result must not refer to the argument."""
    values: dict[int, Value] = {}

    @functools.wraps(function)
    def remembered(owner: Owner) -> Value:
        key = id(owner)
        if key not in values:
            values[key] = function(owner)
            weakref.finalize(owner, values.pop, key, None).atexit = False
        return values[key]

    return remembered
