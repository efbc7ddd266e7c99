"""Connecting to a scheduler, and waiting for its workers where the user can see it."""

import logging
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import dask.config
from distributed import Client, Scheduler, Security

from dskv.engine.progress import Reminder
from dskv.engine.settings import thread_client
from dskv.engine.watching import STATUS_SECONDS, WorkerSource, reaching_scheduler, worker_addresses
from dskv.errors import InputError

LOOPBACK = "127.0.0.1"
PRIVATE_DASHBOARD = f"{LOOPBACK}:0"
POLL_SECONDS, STOP_SECONDS = 0.1, 10.0


class JoinedClient(Client):
    """A client of a running scheduler, whose dashboard may have a token, as the Helm chart's does."""

    # Set where the dashboard is reached through a forwarded port.
    dashboard_origin: str | None = None

    @property
    def dashboard_link(self) -> str:
        """The dashboard's address, with its token."""

        # Nested, so that it travels whole and runs where dskv is absent.
        def find_token(dask_scheduler: Scheduler) -> str | None:
            return getattr(dask_scheduler.http_server.request_callback, "token", None)

        link = f"{self.dashboard_origin}/status" if self.dashboard_origin else super().dashboard_link
        token = self.run_on_scheduler(find_token) if self.status == "running" else None
        return f"{link.removesuffix('/status')}/{token}/status" if token else link


def join(address: str, stack: ExitStack, security: Security | None = None) -> JoinedClient:
    """Return a client of the scheduler at `address`, which closes with `stack`.

    Without `security`, a tls:// address takes its certificates from Dask's configuration.
    """
    if address.startswith("tls://") and not (security or dask.config.get("distributed.comm.tls.client.cert")):
        raise InputError(
            f"{address} needs a client certificate: name its files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"
        )

    # Dask logs tracebacks while it tries to reach a lost scheduler, which dskv reports in one line.
    def is_connected(record: logging.LogRecord) -> bool:
        return client.status == "running"

    dask_logger = logging.getLogger("distributed.client")
    stack.callback(dask_logger.removeFilter, is_connected)
    try:
        client = stack.enter_context(thread_client(lambda: JoinedClient(address, security=security)))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot join the cluster at {address}: {error}") from None
    dask_logger.addFilter(is_connected)
    return client


def describe_dashboard(client: Client, stack: ExitStack, folder: Path | None = None) -> str:
    """Return a message that leads to the dashboard of `client`.

    The link holds the dashboard's token, so only a terminal is shown it. Other users can often read a job's
    log or a saved notebook, and those are given the name of a private file in `folder`, which ends with
    `stack`.
    """
    if sys.stderr.isatty():
        return f"dashboard: {client.dashboard_link}"
    private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dskv-", dir=folder)))
    (private / "dashboard").write_text(f"{client.dashboard_link}\n")
    return f"the dashboard's link is in {private / 'dashboard'}"


def await_workers(client: Client, count: int, source: WorkerSource) -> None:
    """Wait until `client` has `count` workers, and report what `source` says of them meanwhile."""
    began = asked = time.monotonic()
    remind = Reminder()
    with reaching_scheduler(client):
        while (joined := len(worker_addresses(client))) < count:
            if time.monotonic() - asked > STATUS_SECONDS:
                state = source.status()
                asked = time.monotonic()
                if source.timeout is not None and asked - began > source.timeout:
                    raise InputError(
                        f"only {joined} of {count} workers joined in {source.timeout} s ({state}); ask for "
                        "fewer or smaller workers, or raise the timeout"
                    )
                remind(f"waiting for workers, {joined} of {count} joined: {state}")
            time.sleep(POLL_SECONDS)


def start_program(command: list[str], stack: ExitStack, log: IO[str]) -> subprocess.Popen[str]:
    """Start a process that writes to `log` and ends with `stack`.

    It has its own session, so that after Ctrl-C things are tidied up in order.
    """
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, text=True, start_new_session=True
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
    """Return how many times each state occurs, in words.

    >>> counted(["running", "pending", "running"])
    '1 pending, 2 running'
    """
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))


def last_line(output: str) -> str:
    """Return the line of a program's output that usually holds its complaint."""
    return output.strip().rpartition("\n")[2][:300] or "no output"
