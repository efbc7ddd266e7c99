"""Keeping work from a worker that has another dskv.

The workers that are present are asked before a job starts. One that joins later checks itself before each
task.
"""

import weakref
from typing import TYPE_CHECKING

from dskv.engine.progress import tell
from dskv.engine.watching import owns_workers, reaching_scheduler, worker_addresses
from dskv.errors import InputError
from dskv.version import __version__

if TYPE_CHECKING:
    from distributed import Client

# The workers that were checked.
_checked: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()


class UnfitWorker(Exception):
    """A worker with another `version` of dskv refused a task before doing any of it."""

    def __init__(self, worker: str, version: str) -> None:
        super().__init__(worker, version)
        self.worker, self.version = worker, version

    def __str__(self) -> str:
        return _complaint(self.worker, self.version)


def check_workers(client: "Client") -> None:
    """Refuse a worker of `client` that has another dskv, or none."""

    # Nested, so that it travels whole and runs where dskv is absent.
    def probe() -> str | None:
        try:
            from dskv.version import __version__
        except ImportError:
            return None
        try:
            import dskv.engine.relay  # noqa: F401
        except ImportError:
            return f"{__version__} (another build)"
        return __version__

    checked = _checked.setdefault(client, set())
    with reaching_scheduler(client):
        present = worker_addresses(client)
        workers = [worker for worker in present if worker not in checked]
        answers = client.run(probe, workers=workers, on_error="ignore") if workers else {}
        unfit = {}
        for worker, version in answers.items():
            if version == __version__:
                checked.add(worker)
            else:
                unfit[worker] = _complaint(worker, version)
        if unfit:
            _dismiss(client, unfit, has_others=len(present) > len(unfit))


def require_version(version: str) -> None:
    """On a worker, raise `UnfitWorker` unless it has dskv `version`."""
    if version != __version__:
        from distributed import get_worker

        raise UnfitWorker(get_worker().address, __version__)


def handle_refusal(client: "Client", refusal: UnfitWorker) -> None:
    """Make it worth trying a refused task again, or raise `InputError`."""
    present = worker_addresses(client)
    if refusal.worker in present:
        _dismiss(client, {refusal.worker: str(refusal)}, has_others=len(present) > 1)


def _dismiss(client: "Client", complaints: dict[str, str], has_others: bool) -> None:
    """Go on without these workers. Those of someone else's cluster are not dskv's to stop."""
    if not (has_others and owns_workers(client)):
        raise InputError(next(iter(complaints.values())))
    for complaint in complaints.values():
        tell(f"{complaint}. The job goes on without that worker")
    client.retire_workers(list(complaints), close_workers=True)


def _complaint(worker: str, version: str | None) -> str:
    theirs = f"dskv {version}" if version else "no dskv"
    return (
        f"the worker {worker} has {theirs} but this process has {__version__}: install the same version "
        "everywhere"
    )
