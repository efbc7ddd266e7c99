"""Choosing where work runs: on threads, or on a `distributed` cluster that is started or joined."""

import atexit
import logging
import os
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING, Annotated, Union

from dskv.engine.settings import require_scheduler, setting
from dskv.errors import InputError, current_front_end, option
from dskv.io.locations import PathLike
from dskv.options import Option, takes_options
from dskv.scopes import scope, scoped_settings
from dskv.threads import limited_threads

if TYPE_CHECKING:
    from distributed import Client

# The settings that each running cluster was started with, for other threads that join it.
_started_with: "weakref.WeakKeyDictionary[Client, dict[str, object]]" = weakref.WeakKeyDictionary()


@takes_options
def cluster(
    where: Annotated[Union[PathLike, "Client", None], Option(flags=("--cluster",), metavar="WHERE")] = None,
    *,
    workers: Annotated[int | None, Option(least=1)] = None,
    threads: Annotated[int | None, Option(least=1)] = None,
    work_dir: Annotated[PathLike | None, Option(metavar="FOLDER", may_be_empty=True)] = None,
    progress: bool | None = None,
) -> "Cluster":
    """Choose where the calling thread's work runs inside a `with` block. Other threads are not affected.

    To span the cells of a notebook, call `start()` and `close()` in place of `with`.

    Parameters
    ----------
    where
        The Dask cluster to run on: "local" for worker processes on this machine, a scheduler's address such
        as tls://HOST:PORT, or a cluster file. Without it, work runs on threads.

        A `distributed.Client` that is active, or that is passed here, is used and left open.
    workers
        The number of worker processes of a local cluster. By default there are enough to use every core.
    threads
        The number of threads in this process, and in each worker that dskv starts.
    work_dir
        A folder or URL for work in progress. It holds data that is too large for memory, and the checkpoints
        and SNNS neighbours that a later run can reuse. Workers that can reach it use it directly.
    progress
        Whether to show progress bars and messages about waiting.

    Returns
    -------
    Cluster
        A context manager that gives the `distributed.Client`, or None for threads.

    Examples
    --------
    >>> import dskv
    >>> with dskv.cluster(threads=1):
    ...     dskv.Backend().score(dskv.simulate(10, 4, 8)).to_numpy().shape
    (40, 40)
    """
    if isinstance(where, os.PathLike):
        where = os.fspath(where)
    elif where is not None and not isinstance(where, str):
        from distributed import Client

        if not isinstance(where, Client):
            raise InputError(
                f"unknown cluster {where!r}: use 'local', an address, a cluster file or a client"
            )
    return Cluster(where, workers, threads, work_dir, progress)


@dataclass
class Cluster:
    """A place for work to run, as `dskv.cluster` returns it. Nothing starts until `with` or `start()`.

    Attributes
    ----------
    where, workers, threads, work_dir, progress
        The arguments of `dskv.cluster`.
    """

    where: "str | Client | None"
    workers: int | None
    threads: int | None
    work_dir: PathLike | None
    progress: bool | None
    _stack: ExitStack = field(default_factory=ExitStack, init=False, repr=False)
    _client: "Client | None" = field(default=None, init=False, repr=False)
    _process: int | None = field(default=None, init=False, repr=False)

    def start(self) -> "Client | None":
        """Start or join the cluster, and run the calling thread's work on it until `close`.

        Returns
        -------
        distributed.Client or None
            The client once the cluster can take work, or None for threads.
        """
        self.close()
        with ExitStack() as stack:
            if self.where is not None and not isinstance(self.where, str):
                _configure(stack, **_started_with.get(self.where, {}))
            _configure(stack, threads=self.threads, work_dir=self.work_dir, progress=self.progress)
            if self.threads is not None:
                stack.enter_context(limited_threads(self.threads))
            client = self._connect(stack)
            if client is not None:
                settings = {name: value for name, value in scoped_settings().items() if name != "client"}
                _started_with.setdefault(client, settings)
                _configure(stack, client=client)
            self._stack = stack.pop_all()
            self._client = client
            self._process = os.getpid()
        atexit.register(self.close)
        return client

    def close(self) -> None:
        """Stop whatever `start` started, queued jobs included."""
        atexit.unregister(self.close)
        if self._client is None or self._process == os.getpid():  # A forked child must not stop the parent's.
            self._stack.close()
            self._client = None

    def __enter__(self) -> "Client | None":
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            # Any request to the scheduler may be the first to find it gone, each with an error of its own.
            if self._client is not None and isinstance(error, OSError):
                require_scheduler(self._client)
        finally:
            self.close()

    def _connect(self, stack: ExitStack) -> "Client | None":
        where = self.where
        is_file = isinstance(where, str) and where.lower().endswith((".yaml", ".yml"))
        if self.workers is not None and not (is_file or where == "local"):
            raise InputError(
                f"{option('workers')} goes with {_local_cluster()}; "
                f"{option('threads')} limits the default threads"
            )
        if not isinstance(where, str):
            return where
        from dskv.clusters import joining, local
        from dskv.engine.watching import WorkerSource, is_adaptive

        # It notes each closed connection with a traceback, which can come after a cluster has stopped.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        if is_file:
            return self._launch(where, stack)
        if where == "local":
            return local.start_local(self.workers, self.threads, stack)
        if not where.startswith(("tcp://", "tls://")):
            raise InputError(
                f"unknown cluster {where!r}: use local, tcp://HOST:PORT, tls://HOST:PORT or FILE.yaml"
            )
        client = joining.join(where, stack)
        if not is_adaptive(client):  # Such a cluster may start no worker until it has a task.
            joining.await_workers(client, 1, WorkerSource(lambda: f"the scheduler at {where} has none", None))
        return client

    def _launch(self, path: str, stack: ExitStack) -> "Client":
        from dskv.clusters import allocation, kubernetes, local, queues, reading, schema

        spec = reading.read_cluster_file(path, workers=self.workers, threads=self.threads)
        _configure(stack, work_dir=self.work_dir or spec.work_dir)
        if isinstance(spec, schema.Local):
            return local.start_local(spec.workers, spec.threads, stack, spec.dashboard)
        work_dir = setting("work_dir")
        if work_dir is None and not isinstance(spec, schema.Kubernetes):
            raise InputError(
                f"{path}: workers on other machines need a folder that they all see: "
                f"set work_dir in the file, or give {option('work_dir')}"
            )
        try:
            if isinstance(spec, schema.Queue):
                return queues.start(spec, str(work_dir), stack)
            if isinstance(spec, schema.Allocation):
                return allocation.start(spec, str(work_dir), stack)
            assert isinstance(spec, schema.Kubernetes)
            return kubernetes.start(spec, stack)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _local_cluster() -> str:
    """Spell a local cluster for the user. `option("where")` would name the option that selects segments."""
    return 'dskv.cluster("local")' if current_front_end().kind == "python" else option("cluster", "local")


def _configure(stack: ExitStack, **settings: object) -> None:
    stack.enter_context(scope(**{name: value for name, value in settings.items() if value is not None}))
