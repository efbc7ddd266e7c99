"""Running a graph on a `distributed` cluster."""

from typing import Any

from dskv.engine.progress import Progress

POLL_SECONDS = 0.5


def run_on_cluster(client: Any, graph: dict, keys: list, progress: Progress, keep: bool) -> list[Any]:
    """Return the futures of `keys` if `keep`, else their values."""
    from distributed import wait

    futures = client.get(graph, keys, sync=False)
    try:
        pending = futures
        while pending:
            try:
                wait(pending, timeout=POLL_SECONDS)
            except TimeoutError:
                progress.advance(_finished(client, graph) - progress.done)
            for future in pending:
                if future.status in ("error", "cancelled"):
                    future.result()
            pending = [future for future in pending if future.status != "finished"]
        return futures if keep else client.gather(futures)
    except BaseException:
        client.cancel(futures)
        raise


def _finished(client: Any, graph: dict) -> int:
    """How many of the graph's tasks have run. Holding futures to learn this would pin their results."""

    def count_waiting(dask_scheduler: Any, token: str) -> int:
        waiting = ("waiting", "queued", "processing", "no-worker")
        return sum(
            task.state in waiting and key[1:2] == (token,) for key, task in dask_scheduler.tasks.items()
        )

    return len(graph) - client.run_on_scheduler(count_waiting, token=next(iter(graph))[1])
