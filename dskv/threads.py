"""Limiting the threads of the libraries that dskv calls. Each has one pool for the whole process."""

import functools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController

ARITHMETIC_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
POOL_VARIABLES = ("POLARS_MAX_THREADS", "ZARR_THREADING__MAX_WORKERS")

_lock = threading.RLock()
# Blocks in different threads end in any order, so each undoes only its own entry.
_pool_limits: list[int] = []
_blas_limits: list[int] = []
_variables_before: dict[str, str | None] = {}
_blas_before: dict[str, int] = {}


def worker_variables(threads: int) -> dict[str, str]:
    """Return the environment of a worker that runs `threads` tasks at once, each with one BLAS thread."""
    return dict.fromkeys(ARITHMETIC_VARIABLES, "1") | dict.fromkeys(POOL_VARIABLES, str(threads))


@contextmanager
def loading_with_threads(count: int | None) -> Iterator[None]:
    """Have each library start at most `count` threads, if it is first imported inside the block.

    It then keeps that limit, so this suits the command and not a caller's own process.
    """
    names = (*ARITHMETIC_VARIABLES, *POOL_VARIABLES)
    limits = dict.fromkeys(names, str(count)) if count is not None and count > 0 else {}
    before = {name: os.environ.get(name) for name in limits}
    set_variables(limits)
    try:
        yield
    finally:
        set_variables(before)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Keep BLAS, polars and Zarr to `count` threads each. dskv's numba kernels start no threads.

    polars and Zarr size their pools once, so they take the limit only if they start inside the block.
    """
    with _lock:
        _pool_limits.append(count)
        _apply_pool_limit()
    try:
        with limited_blas(count):
            yield
    finally:
        with _lock:
            _pool_limits.remove(count)
            _apply_pool_limit()


@contextmanager
def limited_blas(count: int) -> Iterator[None]:
    """Keep every loaded BLAS library to `count` threads, or to fewer while another block asks for fewer."""
    with _lock:
        _blas_limits.append(count)
        _apply_blas_limit()
    try:
        yield
    finally:
        with _lock:
            _blas_limits.remove(count)
            _apply_blas_limit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, so that the last bits of a block or function do not depend on the cores."""
    with limited_blas(1):
        yield


def set_variables(values: Mapping[str, str | None]) -> None:
    """Set the environment variables in `values`, and remove those whose value is None."""
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def reread_variables() -> None:
    """Have polars and Zarr size their pools from the environment, if they were imported before it was set."""
    if "polars" in sys.modules:
        sys.modules["polars"].Config.reload_env_vars()
    if "zarr" in sys.modules:
        count = os.environ.get("ZARR_THREADING__MAX_WORKERS")
        sys.modules["zarr"].config.set({"threading.max_workers": int(count) if count else None})


def _apply_pool_limit() -> None:
    if _pool_limits:
        for name in POOL_VARIABLES:
            _variables_before.setdefault(name, os.environ.get(name))
        set_variables(dict.fromkeys(POOL_VARIABLES, str(min(_pool_limits))))
    else:
        set_variables(_variables_before)
        _variables_before.clear()
    reread_variables()


def _apply_blas_limit() -> None:
    for library in _blas_libraries(len(sys.modules)):
        before = _blas_before.setdefault(library.filepath, library.num_threads)
        # threadpoolctl 3.8 lets only the first thread that sets OpenBLAS's limit change it, and says nothing.
        hand_over = getattr(library, "clear_controlling_thread", lambda force: None)
        hand_over(force=True)
        library.set_num_threads(min([before, *_blas_limits]))
        hand_over(force=False)
    if not _blas_limits:
        _blas_before.clear()


@functools.lru_cache(maxsize=1)
def _blas_libraries(modules: int) -> "list[LibController]":
    """Finding the libraries takes as long as a small pass, so look again only after new imports."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)  # The thread that held it is not in the child.
