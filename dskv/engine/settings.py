"""Where work runs. Every setting is also a Dask configuration key under `dskv`."""

import atexit
import functools
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from dskv.errors import InputError


def setting(name: str, default: Any = None) -> Any:
    import dask.config

    value = dask.config.get(f"dskv.{name}", None)
    return default if value is None else value


def active_client() -> Any:
    """The current `distributed.Client`, or None for threads."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def thread_count() -> int:
    from dask.system import CPU_COUNT

    return int(setting("threads", CPU_COUNT))


def chosen_work_folder() -> Path | None:
    """The folder that the user named, whose contents outlive this process."""
    name = setting("work_dir")
    if name is None:
        return None
    try:
        Path(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{name}: cannot use it as the work folder: {error.strerror}") from None
    return Path(name).resolve()


def work_folder() -> Path:
    return chosen_work_folder() or _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="dskv-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
