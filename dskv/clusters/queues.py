"""Workers as jobs of a batch system. dask-jobqueue writes, submits and cancels each job."""

import asyncio
import importlib
import math
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.config
from distributed import Client

from dskv.clusters import hosting
from dskv.clusters.joining import await_workers, counted, last_line
from dskv.clusters.resources import resource_directives, resource_options
from dskv.clusters.schema import Queue
from dskv.engine.progress import tell
from dskv.engine.watching import WorkerSource, watch_workers
from dskv.errors import InputError
from dskv.scopes import scope, scoped_settings

if TYPE_CHECKING:
    from dask_jobqueue.core import Job

JOB_CLASSES = {
    "slurm": "SLURMJob",
    "pbs": "PBSJob",
    "sge": "SGEJob",
    "lsf": "LSFJob",
    "htcondor": "HTCondorJob",
    "oar": "OARJob",
    "moab": "MoabJob",
}
JOB_NAME = "dskv-worker"
# Shares of the wall time. A job's successor is submitted early, so that retiring workers have someone to
# hand their results to: otherwise jobs that began together would end together, and take everything along.
SUCCESSION, LIFETIME, STAGGER = 0.7, 0.9, 0.04
WATCH_SECONDS, LOST_SECONDS, RETRY_SECONDS = 0.5, 20.0, 60.0
FIRST_QUERY_SECONDS, LAST_QUERY_SECONDS = 1.0, 30.0
# Once work has begun, this many rounds of jobs must fail in a row before dskv gives up.
FAILED_ROUNDS = 3


def start(spec: Queue, work_dir: str, stack: ExitStack) -> Client:
    """Start a scheduler here and keep jobs of workers submitted, until `stack` closes."""
    hosting.require_package("dask_jobqueue")
    submit = shlex.split(_job_class(spec.kind).submit_command)[0]
    hosting.require_program(submit, f"run dskv on a machine that can submit {spec.kind} jobs")
    private = hosting.private_folder(spec, work_dir)
    logs = Path(spec.log_dir or private / "logs")
    client, invitation = hosting.host_scheduler(spec, spec.threads or 1, private, stack)
    # Jobs may still be leaving their notes while the folder is removed.
    notes = tempfile.TemporaryDirectory(prefix="ended-", dir=private, ignore_cleanup_errors=True)
    ended = Path(stack.enter_context(notes))

    def make(name: str) -> "Job":
        return make_job(spec, invitation, logs, ended / name)

    make("trial")  # Faulty options are refused here, not in the keeper's thread.

    def connected() -> set[str]:
        workers = list(client.cluster.scheduler.workers.values())
        return {str(worker.name).partition("-")[0] for worker in workers}

    keeper = Keeper(spec, make, connected, logs, ended)
    keeper.start()
    stack.callback(keeper.stop)
    source = WorkerSource(keeper.status, spec.timeout, is_ours=True)
    await_workers(client, spec.min_workers, source)
    keeper.begin_work()
    watch_workers(client, source)
    return client


def make_job(spec: Queue, invitation: hosting.Invitation, logs: Path, note: Path) -> "Job":
    """Return dask-jobqueue's job. It has the name of the file `note`, which it makes as it ends.

    That file is how dskv learns of a failed job from a batch system that it cannot ask.
    """
    if not re.fullmatch(r"[\w/.,:+=@-]+", str(logs)):
        raise InputError(
            f"a job's header cannot name the folder {str(logs)!r}: set log_dir to a path without spaces or "
            "special characters"
        )
    job_class = _job_class(spec.kind)
    lifetime = ["--lifetime", f"{LIFETIME * spec.walltime:.0f}s"]
    lifetime += ["--lifetime-stagger", f"{STAGGER * spec.walltime:.0f}s"]
    leave_note = f"touch {shlex.quote(str(note))} 2>/dev/null"
    settings: dict[str, Any] = {
        "job_name": JOB_NAME,
        "cores": spec.cores,
        "processes": spec.processes,
        "memory": spec.memory,
        "python": spec.python,
        "log_directory": str(logs),
        "job_script_prologue": [f"trap {shlex.quote(leave_note)} EXIT", *invitation.setup],
        "worker_extra_args": [*lifetime, *invitation.options],
    }
    minutes, seconds = divmod(spec.walltime, 60)
    if spec.kind != "htcondor":
        # A user's lines replace those in Dask's configuration, but dskv's own must not.
        own = spec.directives or dask.config.get(f"jobqueue.{spec.kind}.job-extra-directives", None) or []
        directives = [*resource_directives(spec, own), *own]
        named = {
            "walltime": f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}",
            "queue": spec.queue,
            "account" if spec.kind in ("slurm", "pbs", "moab") else "project": spec.account,
            "job_extra_directives": directives or None,
        }
        settings |= {key: value for key, value in named.items() if value is not None}
    if spec.kind == "lsf":
        settings["walltime"] = "{:02}:{:02}".format(*divmod(minutes + bool(seconds), 60))
    clashes = spec.options.keys() & {*settings, "interface", "protocol", "security"}
    if clashes:
        raise InputError(f"options: dskv sets {min(clashes)} from the file's other keys; remove it")
    options = spec.options | resource_options(spec)
    try:
        return job_class(invitation.address, name=note.name, **settings, **options)
    except (TypeError, ValueError, KeyError, OSError) as error:
        raise InputError(f"options: dask-jobqueue cannot make a {spec.kind} job ({error})") from None


def _job_class(kind: str) -> "type[Job]":
    # Importing dask-jobqueue makes Ctrl-C exit with status 0, as though the work had been done.
    before = signal.getsignal(signal.SIGINT)
    module = importlib.import_module(f"dask_jobqueue.{kind}")
    if signal.getsignal(signal.SIGINT) is not before:
        signal.signal(signal.SIGINT, before)
    return getattr(module, JOB_CLASSES[kind])


@dataclass
class _Submitted:
    job: "Job"
    state: str = "submitted"
    last_seen: float | None = None
    successor_due: float = math.inf


class Keeper(threading.Thread):
    """Keeps `spec.jobs` jobs queued or running, and cancels them all at the end.

    `make` makes a job with a given name, and `connected` names the jobs that have a worker on the scheduler.
    Jobs log to the folder `logs`, and leave a file of their name in `ended` as they end.

    It is a thread so that Ctrl-C cannot land between submitting a job and noting its id.
    """

    def __init__(
        self,
        spec: Queue,
        make: Callable[[str], "Job"],
        connected: Callable[[], set[str]],
        logs: Path,
        ended: Path,
    ) -> None:
        super().__init__(name="dskv-keeper", daemon=True)
        self.spec = spec
        self.make = make
        self.connected = connected
        self.logs = logs
        self.ended = ended
        self.settings = scoped_settings()
        self.jobs: dict[str, _Submitted] = {}
        self.made = 0
        self.is_working = False
        self.problem: str | None = None
        self.failed_rounds = 0
        self.next_try = self.next_query = 0.0
        self.query_interval = FIRST_QUERY_SECONDS
        self.stopping = threading.Event()

    def stop(self) -> None:
        """Cancel every job, and wait until that is done."""
        self.stopping.set()
        self.join()

    def begin_work(self) -> None:
        """From here on, trouble is reported and tried again before it is raised."""
        self._note_connected()  # A job lost this instant must not pass for one that never started.
        self.is_working = True

    def status(self) -> str:
        """Return the states of the jobs, or raise `InputError` if no more will start."""
        if not self.is_alive():
            raise RuntimeError("the thread that submits jobs has failed")
        has_given_up = self.failed_rounds >= (FAILED_ROUNDS if self.is_working else 1)
        if has_given_up and not self.jobs:
            raise InputError(self.problem)
        return self._summary()

    def run(self) -> None:
        with scope(**self.settings):
            asyncio.run(self._keep())

    async def _keep(self) -> None:
        try:
            while not self.stopping.is_set():
                await self._drop_lost()
                await self._fill()
                self.stopping.wait(WATCH_SECONDS)
        finally:
            for each in self.jobs.values():
                await each.job.close()

    def _summary(self) -> str:
        states = counted(each.state for each in list(self.jobs.values()))
        return f"{self.spec.kind} jobs: {states or 'none'}"

    def _shortfall(self) -> int:
        return self.spec.jobs - sum(time.monotonic() < each.successor_due for each in self.jobs.values())

    async def _fill(self) -> None:
        while self._shortfall() > 0 and time.monotonic() > self.next_try:
            if self.stopping.is_set():
                return
            self.made += 1
            job = self.make(f"job{self.made}")
            try:
                await job.start()
            except (RuntimeError, ValueError, OSError) as error:
                cause = " ".join(str(error).rpartition("stderr:")[2].split())
                self._back_off(
                    f"{self.spec.kind} refused a job ({cause}); check the queue, account and sizes"
                )
            else:
                self.jobs[job.name] = _Submitted(job)
                self.query_interval = FIRST_QUERY_SECONDS
                self.next_query = 0.0

    def _note_connected(self) -> set[str]:
        now = time.monotonic()
        connected = self.connected()
        for each in filter(None, map(self.jobs.get, connected)):
            if each.last_seen is None:
                self.failed_rounds = 0
            each.state = "working"
            each.last_seen = now
            each.successor_due = min(each.successor_due, now + SUCCESSION * self.spec.walltime)
        return connected

    async def _drop_lost(self) -> None:
        states = self._query_slurm()
        connected = self._note_connected()
        now = time.monotonic()
        for name, each in list(self.jobs.items()):
            if name in connected:
                continue
            if states is not None and each.job.job_id in states:
                each.state = states[each.job.job_id]
            has_ended = states is not None and each.job.job_id not in states
            has_ended = has_ended or (self.ended / name).exists()
            # A worker that crashed is restarted within its job, so it gets a while to come back.
            if has_ended or (each.last_seen is not None and now - each.last_seen > LOST_SECONDS):
                if each.last_seen is None:
                    self._back_off(self._failure(each.job.job_id))
                elif now < each.successor_due:
                    tell(f"job {each.job.job_id} has ended; submitting another")
                await each.job.close()
                del self.jobs[name]

    def _back_off(self, problem: str) -> None:
        if time.monotonic() > self.next_try:  # Jobs that fail together are one round.
            self.failed_rounds += 1
        self.problem = problem
        self.next_try = time.monotonic() + RETRY_SECONDS
        if self.is_working or any(each.last_seen for each in self.jobs.values()):
            tell(f"{problem}; trying again in {RETRY_SECONDS:.0f} s")

    def _failure(self, job_id: str) -> str:
        if self.spec.kind != "slurm":
            return f"job {job_id} ended before its workers joined; see its log in {self.logs}"
        log = self.logs / f"{JOB_NAME}-{job_id}.err"
        if not log.exists():
            return f"job {job_id} ended without writing {log}; check that every node mounts that folder"
        cause = last_line(log.read_text(errors="replace"))
        return f"job {job_id} ended before its workers joined ({cause}); see {log}"

    def _query_slurm(self) -> dict[str, str] | None:
        """The state of each live job, or None when it is not known. Asks less often the longer it waits."""
        if self.spec.kind != "slurm" or time.monotonic() < self.next_query:
            return None
        if self.connected() >= self.jobs.keys():
            self.query_interval = FIRST_QUERY_SECONDS
            return None
        self.next_query = time.monotonic() + self.query_interval
        self.query_interval = min(1.3 * self.query_interval, LAST_QUERY_SECONDS)
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i|%T|%r"]
        try:
            listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout
        except (OSError, subprocess.SubprocessError):
            return None
        return {
            job_id: state.lower() + ("" if reason == "None" else f" ({reason})")
            for job_id, state, reason in re.findall(r"^(\d+)\|(\w+)\|(.*)$", listing, re.MULTILINE)
        }
