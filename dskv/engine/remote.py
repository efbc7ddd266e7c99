"""Running a graph on a `distributed` cluster."""

import time
import weakref
from contextlib import suppress
from typing import Any

from dskv.data.locations import is_url
from dskv.engine.progress import Progress
from dskv.engine.stopping import stop
from dskv.errors import InputError
from dskv.version import __version__

POLL_SECONDS, STOP_SECONDS = 0.5, 10.0
_checked: "weakref.WeakKeyDictionary[Any, set]" = weakref.WeakKeyDictionary()


def run_on_cluster(client: Any, graph: dict, keys: list, progress: Progress, keep: bool) -> list[Any]:
    """Return the futures of `keys` if `keep`, else their values."""
    from distributed import KilledWorker, wait

    if not keys:
        return []
    check_workers(client)
    futures, before = client.get(graph, keys, sync=False), progress.done
    name, token, _ = next(iter(graph))
    calls = sum(key[0] == name for key in graph)
    try:
        pending = futures
        while pending:
            try:
                wait(pending, timeout=POLL_SECONDS)
            except TimeoutError:
                progress.advance(before + calls - _unfinished(client, name, token) - progress.done)
            for future in pending:
                if future.status in ("error", "cancelled"):
                    future.result()
            pending = [future for future in pending if future.status != "finished"]
        progress.advance(before + calls - progress.done)
        return futures if keep else client.gather(futures)
    except BaseException as error:
        _cancel(client, futures, token)
        if isinstance(error, KilledWorker):
            raise OSError(f"workers keep dying in {name}: give them more memory or fewer threads") from None
        raise


def _cancel(client: Any, futures: list, token: str) -> None:
    """Wait for the running calls too: they may be writing where the caller is about to tidy up."""
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(Exception):  # The cluster itself may be what failed.
        client.cancel(futures)
        while any(client.run(stop, token, on_error="ignore").values()) and time.monotonic() < deadline:
            time.sleep(0.02)


def check_workers(client: Any, location: str | None = None) -> None:
    """Refuse a worker that has another dskv, or that cannot see the store at `location`."""

    # Nested, so that it travels whole and runs where dskv is absent.
    def probe(location: str | None) -> tuple[str | None, bool]:
        try:
            from dskv import __version__
        except ImportError:
            return None, False
        try:
            from dskv.data.locations import located

            return __version__, location is None or located(location).exists()
        except Exception:
            return __version__, False

    checked = _checked.setdefault(client, set())
    # One store stands for the others in its folder.
    place = location and location.rpartition("/")[0]
    workers = [worker for worker in client.nthreads() if (worker, place) not in checked]
    answers = client.run(probe, location, workers=workers, on_error="ignore") if workers else {}
    for worker, (version, is_visible) in answers.items():
        if version != __version__:
            theirs = f"dskv {version}" if version else "no dskv"
            raise InputError(
                f"the worker {worker} has {theirs} but this process has {__version__}: "
                "install the same on all"
            )
        if not is_visible:
            remedy = (
                "give the workers the same endpoint and credentials"
                if is_url(str(location))
                else "keep stores and --work-dir where every worker mounts them at the same path"
            )
            raise InputError(f"the worker {worker} cannot see {location}: {remedy}")
        checked.add((worker, place))


def _unfinished(client: Any, name: str, token: str) -> int:
    """How many of a graph's calls have yet to run. Holding futures to learn this would pin their results."""

    def count(dask_scheduler: Any, prefix: tuple[str, str]) -> int:
        waiting = ("waiting", "queued", "processing", "no-worker")
        return sum(task.state in waiting and key[:2] == prefix for key, task in dask_scheduler.tasks.items())

    return client.run_on_scheduler(count, prefix=(name, token))
