"""Running a graph on a `distributed` cluster."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dskv.engine.admission import UnfitWorker, check_workers, handle_refusal
from dskv.engine.packing import Packer
from dskv.engine.progress import Progress
from dskv.engine.stopping import stop
from dskv.engine.watching import Watch, reaching_scheduler

if TYPE_CHECKING:
    import numpy as np
    from dask.array import Array
    from distributed import Client, Future

POLL_SECONDS, STOP_SECONDS = 0.5, 10.0


def run_on_cluster(packer: Packer, graph: dict, keys: list, progress: Progress, keep: bool) -> list[Any]:
    """Return the futures of `keys` if `keep`, else their values. `packer` packed the graph's arguments."""
    if not keys:
        return []
    client = packer.client
    check_workers(client)
    name, token, _ = next(iter(graph))
    total = progress.done + sum(key[0] == name for key in graph)

    def report(unfinished: int) -> None:
        progress.advance(total - unfinished - progress.done)

    with reaching_scheduler(client):
        futures, chunks = client.get(graph | packer.tasks, [keys, list(packer.unsent)], sync=False)
        try:
            results = _finish(client, futures, (name, token), report, keep)
        except BaseException:
            for chunk in chunks:  # Not cancelled, since another job may be waiting for the same ones.
                chunk.release()
            raise
    for (sent, number), chunk in zip(packer.unsent.values(), chunks, strict=True):
        sent.chunks[number] = chunk
    if keep:
        packer.keep_for(futures)
    report(0)
    return results


def compute_on_cluster(client: "Client", array: "Array") -> "np.ndarray":
    """Return the values of a Dask array, with the same care as for dskv's own graphs."""
    check_workers(client)
    with reaching_scheduler(client):
        return _finish(client, [client.compute(array)], (array.name,), lambda _: None, keep=False)[0]


def _finish(
    client: "Client",
    futures: "list[Future]",
    prefix: tuple[str, ...],
    report: Callable[[int], None],
    keep: bool,
) -> list[Any]:
    """Wait for the futures of a graph whose keys start with `prefix`, which ends with the graph's token."""
    from distributed import KilledWorker

    watch = Watch(client, prefix)
    try:
        while True:
            _wait(client, futures, watch, report)
            if keep:
                return futures
            values = _gathered(client, futures)
            if values is not None:
                return values
    except BaseException as error:
        _cancel(client, futures, prefix[-1])
        if isinstance(error, KilledWorker):
            limit = error.last_worker.memory_limit
            size = f" ({limit / 1e6:,.0f} MB each)" if limit else ""
            raise OSError(
                f"workers keep dying in the step {prefix[0]}, most likely because their memory{size} "
                "is too small: give each worker more memory or fewer threads"
            ) from None
        if isinstance(error, CancelledError) and client.status == "running":
            raise ConnectionError(
                "the cluster's scheduler dropped the job, as it does when it restarts: run the job again"
            ) from None
        raise


def _wait(client: "Client", futures: "list[Future]", watch: Watch, report: Callable[[int], None]) -> None:
    from distributed import wait

    # A finished future is pending again if the worker that held its result dies.
    while pending := [future for future in futures if future.status != "finished"]:
        try:
            wait(pending, timeout=POLL_SECONDS)
        except TimeoutError:
            report(watch.unfinished_calls())
        failed = [future for future in pending if future.status in ("error", "cancelled")]
        if failed:
            _retry_or_raise(client, failed)


def _retry_or_raise(client: "Client", failed: "list[Future]") -> None:
    try:
        failed[0].result(timeout=STOP_SECONDS)
    except UnfitWorker as refusal:
        handle_refusal(client, refusal)
        client.retry(failed)
    except TimeoutError:
        if failed[0].status == "error":  # Otherwise it is being tried again, along with one that it needs.
            raise
    except ImportError:
        check_workers(client)  # A worker that joined late may have no dskv, and this names it.
        raise


def _gathered(client: "Client", futures: "list[Future]") -> list[Any] | None:
    """The values, or None if a worker died with some of them. `client.gather` would wait for ever."""
    import asyncio

    async def gather() -> list[Any] | None:
        transfer = asyncio.ensure_future(client.gather(futures, asynchronous=True))
        while not (await asyncio.wait([transfer], timeout=POLL_SECONDS))[0]:
            if any(future.status in ("lost", "pending") for future in futures):
                transfer.cancel()
                return None
        return transfer.result()

    return client.sync(gather)


def _cancel(client: "Client", futures: "list[Future]", token: str) -> None:
    """Wait for the running calls too: they may be writing where the caller is about to tidy up."""
    if client.status != "running":
        return
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(Exception):  # The cluster itself may be what failed.
        client.cancel(futures)
        while any(client.run(stop, token, on_error="ignore").values()) and time.monotonic() < deadline:
            time.sleep(0.02)
