"""Where work runs. Every setting is also a Dask configuration key under `dskv`."""

import math
import sys
from pathlib import Path
from typing import Any

from dskv.data.arrays import Rows
from dskv.data.locations import is_url, located, temporary_folder
from dskv.errors import InputError

BACKGROUND_BYTES = 1 << 30
RESIDENT_BYTES_A_THREAD = 64 << 20
# Against fewer vectors than this, writing and reading a side would take longer than scoring it.
WORTH_SPILLING_FOR = 8192


def setting(name: str, default: Any = None) -> Any:
    import dask.config

    value = dask.config.get(f"dskv.{name}", None)
    return default if value is None else value


def active_client() -> Any:
    """The current `distributed.Client`, or None for threads."""
    if "distributed" not in sys.modules or setting("ignore_client"):
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def thread_count() -> int:
    from dask.system import CPU_COUNT

    return int(setting("threads", CPU_COUNT))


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


def resident_bytes() -> int:
    """How much of one side's prepared vectors the workers keep in memory, between them."""
    return setting("resident_bytes_a_thread", RESIDENT_BYTES_A_THREAD) * max(2, total_threads())


def should_spill(size: int, other_side: int) -> bool:
    """Whether a side of so many bytes waits in the work folder, when it meets so many vectors."""
    if size <= resident_bytes():
        return False
    if other_side >= WORTH_SPILLING_FOR or setting("resident_bytes_a_thread") is not None or active_client():
        return True
    from distributed.system import MEMORY_LIMIT

    return size > MEMORY_LIMIT / 4


def chosen_work_folder() -> Any:
    """The folder or URL that the user named, whose contents outlive this process, or None."""
    name = setting("work_dir")
    if name is None:
        return None
    name = str(name).removeprefix("file://")
    if is_url(name):
        return located(name)
    try:
        Path(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{name}: cannot use it as the work folder: {error.strerror}") from None
    return Path(name).resolve()


def work_folder() -> Any:
    return chosen_work_folder() or temporary_folder()
