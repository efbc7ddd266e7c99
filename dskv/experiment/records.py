"""Measurements kept in the work folder."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dskv.engine.records import from_bytes, to_bytes
from dskv.engine.settings import work_folder
from dskv.engine.sharing import stored


def remembered(name: str, make: Callable[[], Any]) -> Any:
    """The value kept under `name`, which `make` supplies the first time."""
    return from_bytes(
        stored(work_folder(), name, lambda: np.frombuffer(to_bytes(make()), np.uint8))[...].data
    )
