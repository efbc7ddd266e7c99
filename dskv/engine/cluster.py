"""Starting or joining a `distributed` cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dskv.data.output import PathLike
from dskv.errors import InputError

LOOPBACK = "127.0.0.1"
logger = logging.getLogger("dskv")


@contextmanager
def cluster(
    where: str | None = None,
    *,
    workers: int | None = None,
    threads: int | None = None,
    work_dir: PathLike | None = None,
    progress: bool | None = None,
) -> Iterator[Any]:
    """Choose where the work inside the block runs, and yield the `distributed.Client`, if any.

    `where` is None for Dask's threads (or a client that is already active), `"local"` for worker
    processes on this machine, or a scheduler's address. `work_dir` is where workers find inputs that only
    this process has, and where neighbour sets are kept for later runs.
    """
    import dask.config

    for name, count in (("workers", workers), ("threads", threads)):
        if count is not None and count < 1:
            raise InputError(f"--{name} must be at least 1, not {count}")
    if workers is not None and where != "local":
        raise InputError("--workers goes with --cluster local; --threads limits the default threads")
    chosen = {"threads": threads, "work_dir": work_dir, "progress": progress}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({f"dskv.{k}": v for k, v in chosen.items() if v is not None}))
        yield None if where is None else _connect(where, workers, threads, stack)


def _connect(where: str, workers: int | None, threads: int | None, stack: ExitStack) -> Any:
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    if where == "local":
        local = LocalCluster(
            n_workers=workers or max(1, CPU_COUNT // (threads or 1)),
            threads_per_worker=threads or 1,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
            memory_limit=0,
        )
        client = stack.enter_context(Client(stack.enter_context(local)))
        logger.info("dashboard: %s", client.dashboard_link)
        return client
    if not where.startswith(("tcp://", "tls://")):
        raise InputError(f"unknown cluster {where!r}: use local, tcp://HOST:PORT or tls://HOST:PORT")
    try:
        return stack.enter_context(Client(where))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot join the cluster at {where}: {error}") from None
