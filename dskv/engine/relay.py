"""A task asking the client's process to do what its worker cannot, such as read a file that only it has.

The worker announces the request as a Dask event. The client fetches it, runs it and sends the answer, all
through the scheduler, which keeps none of it. The task waits meanwhile, so no more is ever in transit than
one request for each thread of the cluster. Since the task can ask again, Dask can run it again.
"""

import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from dskv.scopes import scope, scoped_settings

if TYPE_CHECKING:
    from distributed import Client, Worker

Answer = TypeVar("Answer")
# This bounds the memory that answering takes in the client and in the scheduler.
REQUESTS_AT_ONCE = 8
# How often each side checks that the other is still in the cluster.
CHECK_SECONDS = 5.0


@dataclass(frozen=True)
class Home:
    """The client that a task works for, and the worker that it runs on."""

    client_id: str
    worker: "Worker"


@dataclass
class _Request:
    function: Callable[..., Any]
    arguments: tuple
    is_answered: threading.Event = field(default_factory=threading.Event)
    answer: Any = None
    error: Exception | None = None


# In a worker's process: the requests that await an answer.
_waiting: dict[str, _Request] = {}
# In a client's process: the clients that answer requests, by their ids.
_serving: "weakref.WeakValueDictionary[str, Client]" = weakref.WeakValueDictionary()


def home() -> Home | None:
    """Return whom this thread works for, or None unless it runs a task on a worker."""
    return scoped_settings().get("home")


def working_for(client_id: str | None) -> AbstractContextManager:
    """On a worker, say whom to ask for what it lacks, and keep any nested step off the cluster."""
    if client_id is None:
        return nullcontext()
    from distributed import get_worker

    try:
        worker = get_worker()
    except ValueError:  # The caller computes a lazy array on its own threads.
        return nullcontext()
    return scope(home=Home(client_id, worker), client=None)


@contextmanager
def thread_freed() -> Iterator[None]:
    """Let the worker run another task in this one's place, since the answer may have to come from it."""
    from distributed import rejoin, secede

    if home() is None:
        yield
        return
    secede()
    try:
        yield
    finally:
        rejoin()


def client_named(client_id: str) -> "Client":
    """Return the client of a `Home`. Call it from a function that was passed to `ask`."""
    return _serving[client_id]


def ask(function: Callable[..., Answer], *arguments: object) -> Answer:
    """Return `function(*arguments)` as the client's process computes it, or raise what it raises there."""
    caller = home()
    if caller is None:
        return function(*arguments)
    ticket = uuid.uuid4().hex
    request = _waiting[ticket] = _Request(function, arguments)
    try:
        caller.worker.log_event(_topic(caller.client_id), [caller.worker.address, ticket])
        while not request.is_answered.wait(CHECK_SECONDS):
            if not _is_connected(caller):
                raise ConnectionError(
                    "a task needs data from the process that made it, which has left the cluster: "
                    "run the job again"
                )
    finally:
        del _waiting[ticket]
    if request.error is not None:
        raise request.error
    return request.answer


def serve(client: "Client") -> None:
    """Answer the requests of the tasks of `client` from now on, in the background."""
    if client.id in _serving:
        return
    import asyncio

    client_id = client.id
    _serving[client_id] = client
    turns = asyncio.Semaphore(REQUESTS_AT_ONCE)
    # Not the event loop's own pool, which a client that is closing would wait for.
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "dskv-answer")
    running: set[asyncio.Future] = set()  # The event loop keeps only weak references to them.

    async def answer(worker: str, ticket: str) -> None:
        async with turns:
            with suppress(Exception):  # The worker or the scheduler has gone, which the job notices itself.
                await _answer(_serving[client_id], worker, ticket, pool)

    def on_event(event: tuple[float, list[str]]) -> None:
        task = asyncio.ensure_future(answer(*event[1]))
        running.add(task)
        task.add_done_callback(running.discard)

    client.subscribe_topic(_topic(client_id), on_event)


def _topic(client_id: str) -> str:
    return f"dskv-{client_id}"


def _is_connected(caller: Home) -> bool:
    """Ask by the worker's own connection, since it may have no key with which to connect as a client."""
    from distributed import sync

    # The scheduler logs a client's coming and going under its id, and clears that log later.
    events = sync(caller.worker.loop, caller.worker.scheduler.events, topic=caller.client_id)
    actions = [
        event["action"] for _, event in events if event.get("action") in ("add-client", "remove-client")
    ]
    return bool(events) and actions[-1:] != ["remove-client"]


async def _answer(client: "Client", worker: str, ticket: str, pool: Executor) -> None:
    import asyncio

    def run() -> Any:
        with scope(client=client):
            return function(*arguments)

    try:
        function, arguments = await _run_on(client, worker, _request, ticket)
        answer = await asyncio.wrap_future(pool.submit(run))
        await _run_on(client, worker, _deliver, ticket, answer, None)
    except Exception as error:
        try:
            await _run_on(client, worker, _deliver, ticket, None, error)
        except Exception:  # Not every error can be sent, and the task would wait for ever.
            plain = RuntimeError(f"{type(error).__name__}: {error}")
            await _run_on(client, worker, _deliver, ticket, None, plain)


async def _run_on(client: "Client", worker: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Run a function on a worker, trying for as long as the scheduler counts that worker in."""
    import asyncio

    while True:
        attempt = asyncio.ensure_future(client.run(function, *arguments, workers=[worker]))
        while not (await asyncio.wait([attempt], timeout=CHECK_SECONDS))[0]:
            if worker not in await client.nthreads():
                attempt.cancel()
                raise ConnectionError(f"the worker {worker} has left the cluster")
        try:
            return attempt.result()[worker]
        except OSError:
            await asyncio.sleep(0.1)
            if worker not in await client.nthreads():
                raise


def _request(ticket: str) -> tuple[Callable[..., Any], tuple]:
    request = _waiting[ticket]
    return request.function, request.arguments


def _deliver(ticket: str, answer: object, error: Exception | None) -> None:
    if (request := _waiting.get(ticket)) is not None:
        request.answer, request.error = answer, error
        request.is_answered.set()
