"""Worker processes on this machine. They speak TLS too, because other users can reach loopback."""

import copy
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Security, Status

from dskv.clusters.hosting import start_scheduler
from dskv.clusters.joining import LOOPBACK, PRIVATE_DASHBOARD, describe_dashboard
from dskv.clusters.preload import PRELOAD
from dskv.engine.watching import WorkerSource, watch_workers
from dskv.errors import InputError
from dskv.io.output.publishing import signals_held
from dskv.threads import set_variables, worker_variables

RESTART_SECONDS = 120
logger = logging.getLogger("dskv")


def start_local(
    workers: int | None, threads: int | None, stack: ExitStack, dashboard: str = PRIVATE_DASHBOARD
) -> Client:
    """Start a scheduler and its workers on loopback, until `stack` closes.

    Parameters
    ----------
    workers
        The number of processes. By default there are enough to use every core.
    threads
        The threads of each worker, by default one.
    stack
        Takes what must be stopped.
    dashboard
        The dashboard's `HOST:PORT`.

    Returns
    -------
    The client. The key stays in memory, and reaches the workers through pipes.
    """
    threads = threads or 1
    security = Security.temporary()
    # The scheduler shares the cores with the workers, so the sampling profiler is felt.
    configuration = dask.config.merge(
        copy.deepcopy(dask.config.config), {"distributed": {"worker": {"profile": {"enabled": False}}}}
    )
    nanny = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": security,
        "nthreads": threads,
        "memory_limit": 0,
        "dashboard_address": PRIVATE_DASHBOARD,
        "preload": [PRELOAD, *dask.config.get("distributed.worker.preload")],
        "env": worker_variables(threads),
        "config": configuration,
        "silence_logs": logging.CRITICAL,
    }
    # A nanny sets these in this process, where they would limit its later programs too.
    inherited = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    stack.callback(set_variables, {name: os.environ.get(name) for name in inherited})
    with signals_held(), _children_ignoring_interrupts():
        client = start_scheduler(
            security,
            dashboard,
            stack,
            nanny=nanny,
            count=workers or max(1, CPU_COUNT // threads),
            host=LOOPBACK,
        )
    # Between passes it would drop a worker's copy of a background, which the next pass fetches again.
    client.amm.stop()
    nannies = client.cluster.workers

    def status() -> str:
        if all(each.status in (Status.closed, Status.failed) for each in list(nannies.values())):
            raise InputError("they have stopped and could not be restarted")
        return "they are being restarted"

    watch_workers(client, WorkerSource(status, RESTART_SECONDS, is_ours=True))
    logger.info("%s", describe_dashboard(client, stack))
    return client


@contextmanager
def _children_ignoring_interrupts() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too. Started in here, they never see it, and stop in order."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
