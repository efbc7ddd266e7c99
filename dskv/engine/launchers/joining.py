"""Connecting to a scheduler, and waiting for its workers where the user can see it."""

import logging
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

from dskv.engine.settings import setting
from dskv.errors import InputError

LOOPBACK = "127.0.0.1"
PRIVATE_DASHBOARD = f"{LOOPBACK}:0"
POLL_SECONDS, STATUS_SECONDS, REPEAT_SECONDS, STOP_SECONDS = 0.1, 2.0, 60.0, 10.0
logger = logging.getLogger("dskv")


def tell(message: str) -> None:
    """Logged as a warning, because a script or a notebook shows nothing lower unless it is set up to."""
    if setting("progress", True):
        logger.warning("%s", message)


class Reminder:
    """Tells a message when it changes, and now and then while it does not."""

    def __init__(self) -> None:
        self.message, self.told = "", 0.0

    def __call__(self, message: str) -> None:
        if message != self.message or time.monotonic() - self.told > REPEAT_SECONDS:
            self.message, self.told = message, time.monotonic()
            tell(message)


def start_local(
    workers: int | None, threads: int | None, stack: ExitStack, dashboard: str = PRIVATE_DASHBOARD
) -> Any:
    import dask.config
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    # The scheduler shares the cores with the workers, so its sampling profiler is felt.
    stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
    # Between passes it would drop a worker's copy of a background, which the next pass fetches again.
    stack.enter_context(dask.config.set({"distributed.scheduler.active-memory-manager.start": False}))
    with _interrupts_deferred():
        local = LocalCluster(
            n_workers=workers or max(1, CPU_COUNT // (threads or 1)),
            threads_per_worker=threads or 1,
            host=LOOPBACK,
            dashboard_address=dashboard,
            worker_dashboard_address=PRIVATE_DASHBOARD,
            silence_logs=logging.CRITICAL,
            memory_limit=0,
        )
        client = stack.enter_context(Client(stack.enter_context(local)))
    logger.info("dashboard: %s", client.dashboard_link)
    return client


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too. Started in here, they never see it, and stop in order."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if received:
        raise KeyboardInterrupt


def join(address: str, stack: ExitStack, security: Any = None) -> Any:
    """Without `security`, a tls:// address takes its certificates from Dask's configuration."""
    import dask.config
    from distributed import Client

    if address.startswith("tls://") and not (security or dask.config.get("distributed.comm.tls.client.cert")):
        raise InputError(
            f"{address} needs a client certificate: name its files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"
        )
    try:
        return stack.enter_context(Client(address, security=security))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot join the cluster at {address}: {error}") from None


def await_workers(client: Any, count: int, timeout: float | None, status: Callable[[], str]) -> None:
    """`status` says what is holding the workers up, and raises if they will never come."""
    began = asked = time.monotonic()
    remind = Reminder()
    while (joined := len(client.nthreads())) < count:
        if time.monotonic() - asked > STATUS_SECONDS:
            state, asked = status(), time.monotonic()
            if timeout is not None and asked - began > timeout:
                raise InputError(
                    f"only {joined} of {count} workers joined in {timeout} s ({state}); "
                    "ask for less, or raise the timeout"
                )
            remind(f"waiting for workers, {joined} of {count} joined: {state}")
        time.sleep(POLL_SECONDS)


def start_program(command: list[str], stack: ExitStack, **streams: Any) -> subprocess.Popen[str]:
    """A process that ends with `stack`. It has its own session, so that Ctrl-C tidies up in order."""
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, text=True, start_new_session=True, **streams
    )
    stack.enter_context(process)

    @stack.callback
    def stop() -> None:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()

    return process


def counted(states: Iterable[str]) -> str:
    """
    >>> counted(["running", "pending", "running"])
    '1 pending, 2 running'
    """
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))


def last_line(output: str) -> str:
    """The line of a program's output that usually holds its complaint."""
    return output.strip().rpartition("\n")[2][:300] or "no output"
