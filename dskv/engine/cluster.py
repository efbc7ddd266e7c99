"""Choosing where work runs: on threads, or on a `distributed` cluster that is started or joined."""

import atexit
import importlib
import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from dskv.data.locations import PathLike
from dskv.engine.settings import setting
from dskv.errors import InputError, require_within

LOST_WORKERS_A_TASK = 10


def cluster(
    where: PathLike | None = None,
    *,
    workers: int | None = None,
    threads: int | None = None,
    work_dir: PathLike | None = None,
    progress: bool | None = None,
) -> "Cluster":
    """Choose where the work inside a `with` block runs. The block gets the `distributed.Client`, if any.

    `where` is None for Dask's threads (or a client that is already active), `"local"` for worker
    processes on this machine, a scheduler's address, or a cluster file. `work_dir` is where workers find
    inputs that only this process has, and where neighbour sets are kept for later runs.

    To span the cells of a notebook, call `start()` and `close()` in place of `with`.
    """
    for name, count in (("workers", workers), ("threads", threads)):
        if count is not None:
            require_within(name, count, 1)
    return Cluster(None if where is None else os.fspath(where), workers, threads, work_dir, progress)


@dataclass
class Cluster:
    where: str | None
    workers: int | None
    threads: int | None
    work_dir: PathLike | None
    progress: bool | None
    _stack: ExitStack = field(default_factory=ExitStack, init=False, repr=False)

    def start(self) -> Any:
        """Return the client, or None for threads, once there is a worker."""
        self.close()
        with ExitStack() as stack:
            _configure(stack, threads=self.threads, work_dir=self.work_dir, progress=self.progress)
            client = self._connect(stack)
            self._stack = stack.pop_all()
        atexit.register(self.close)
        return client

    def close(self) -> None:
        """Stop whatever `start` started, queued jobs included."""
        atexit.unregister(self.close)
        self._stack.close()

    def __enter__(self) -> Any:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, stack: ExitStack) -> Any:
        import dask.config

        where = self.where
        is_file = where is not None and where.lower().endswith((".yaml", ".yml"))
        if self.workers is not None and not (is_file or where == "local"):
            raise InputError("--workers goes with --cluster local; --threads limits the default threads")
        if where is None:
            return None
        from dskv.engine.launchers import joining

        # Its defaults must be loaded first, or undoing the setting below would remove them all.
        importlib.import_module("distributed")
        # It notes each closed connection with a traceback, which can come after a cluster has stopped.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        # Dask gives up on a task after three of its workers die, but pre-emption is no fault of the task.
        stack.enter_context(dask.config.set({"distributed.scheduler.allowed-failures": LOST_WORKERS_A_TASK}))
        if is_file:
            return self._launch(where, stack)
        if where == "local":
            return joining.start_local(self.workers, self.threads, stack)
        if not where.startswith(("tcp://", "tls://")):
            raise InputError(
                f"unknown cluster {where!r}: use local, tcp://HOST:PORT, tls://HOST:PORT or FILE.yaml"
            )
        client = joining.join(where, stack)
        joining.await_workers(client, 1, None, lambda: f"the scheduler at {where} has none")
        return client

    def _launch(self, path: str, stack: ExitStack) -> Any:
        from dskv.engine.launchers import joining, reading, schema

        spec = reading.read_cluster_file(path, workers=self.workers, threads=self.threads)
        _configure(stack, work_dir=self.work_dir or spec.work_dir)
        if isinstance(spec, schema.Local):
            return joining.start_local(spec.workers, spec.threads, stack, spec.dashboard)
        if (work_dir := setting("work_dir")) is None:
            raise InputError(
                f"{path}: workers on other machines need a folder that they all see: "
                "set work_dir in the file, or give --work-dir"
            )
        module = "queues" if spec.kind in schema.QUEUES else spec.kind
        try:
            return importlib.import_module(f"dskv.engine.launchers.{module}").start(
                spec, str(work_dir), stack
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _configure(stack: ExitStack, **settings: Any) -> None:
    import dask.config

    stack.enter_context(dask.config.set({f"dskv.{k}": v for k, v in settings.items() if v is not None}))
