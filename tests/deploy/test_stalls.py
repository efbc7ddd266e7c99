"""A cluster that cannot finish ends the command with one message, and a faulty worker is left out."""

import logging
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import dskv
from dskv.engine import graph
from dskv.engine.graph import Call
from dskv.scopes import thread_pool
from tests.deploy import support
from tests.deploy.support import LOOPBACK, background, until

pytestmark = pytest.mark.deploy
HTTP = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


class Plain:
    """A scheduler and workers of the user's own, as processes."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.count = folder, stack, 0
        (port,) = support.free_ports(1)
        self.address = f"tcp://{LOOPBACK}:{port}"
        self.scheduler = self.start("-m", "distributed.cli.dask_scheduler", "--host", self.address, *HTTP)

    def start(self, *words, **options):
        self.count += 1
        log = self.folder / f"{self.count}.log"
        return self.stack.enter_context(background(log, sys.executable, *words, **options))

    def worker(self, *words, **options):
        own = ["--host", LOOPBACK, "--nthreads", 1, "--no-nanny", *HTTP, *words]
        return self.start("-m", "distributed.cli.dask_worker", self.address, *own, **options)

    def command(self):
        """Start dskv, and return once its long pass is running."""
        np.save(self.folder / "v.npy", np.random.default_rng(0).standard_normal((150_000, 64)))
        variables = os.environ | {"DASK_DSKV__WORKER_WAIT_SECONDS": "5"}
        words = ["search", "v.npy", "-o", "found.tsv", "--cluster", self.address]
        process = self.start("-m", "dskv", *words, cwd=self.folder, env=variables)
        with Client(self.address, timeout=60) as client:
            until(
                lambda: any("search" in key[0] for keys in client.processing().values() for key in keys), 120
            )
        return process, self.folder / f"{self.count}.log"


@pytest.fixture
def plain(tmp_path):
    with ExitStack() as stack:
        yield Plain(tmp_path, stack)


def test_a_lost_scheduler_is_one_error(plain):
    plain.worker()
    process, log = plain.command()
    plain.scheduler.kill()
    assert process.wait(60) == 1
    (line,) = log.read_text().splitlines()
    assert line.startswith("dskv: error: the connection to the cluster's scheduler was lost")


def test_the_loss_of_every_worker_is_reported_and_then_an_error(plain):
    worker = plain.worker()
    process, log = plain.command()
    worker.kill()
    assert process.wait(60) == 1
    waiting, error = log.read_text().splitlines()
    assert waiting == "dskv: waiting for a worker: the scheduler has none left"
    assert error.startswith("dskv: error: every worker is gone, and none has joined in 5 s")


def test_workers_that_stay_paused_end_the_job(plain, monkeypatch, caplog):
    monkeypatch.setattr("dskv.engine.watching.PAUSED_SECONDS", 5)
    plain.worker("--memory-limit", "20MB")
    with dskv.cluster(plain.address), pytest.raises(OSError, match=r"1 of 1 workers have paused .*20 MB"):
        graph.compute([Call(time.sleep, 0.2)] * 20, "sleep")
    assert "nearly full" in caplog.text


def test_a_local_worker_that_is_killed_comes_back(tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return "done"

    with dskv.cluster("local", workers=1):
        assert graph.compute([Call(die_once)], "die") == ["done"]


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_late_worker_with_another_dskv_takes_no_task(is_ours, tmp_path, monkeypatch, caplog):
    def work():
        while not (tmp_path / "joined").exists():
            time.sleep(0.05)
        time.sleep(0.2)
        return Path.cwd()

    (tmp_path / "late").mkdir()
    (tmp_path / "older.py").write_text("import dskv.version\ndskv.version.__version__ = '0.0.1'\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dskv.engine.admission.owns_workers", lambda _: is_ours)
    monkeypatch.setattr("dskv.engine.remote.STOP_SECONDS", 3)  # Its running task does not stop by itself.
    with caplog.at_level(logging.WARNING), ExitStack() as stack:
        plain = Plain(tmp_path, stack)
        plain.worker()
        client = stack.enter_context(dskv.cluster(plain.address))
        result = stack.enter_context(thread_pool(1)).submit(graph.compute, [Call(work)] * 20, "work")
        stack.callback((tmp_path / "joined").touch)
        until(lambda: any(client.processing().values()))
        plain.worker("--preload", tmp_path / "older.py", cwd=tmp_path / "late")
        until(lambda: result.done() or "has dskv 0.0.1" in caplog.text)
        (tmp_path / "joined").touch()
        if is_ours:
            assert result.result(60) == [tmp_path] * 20
            assert "The job goes on without that worker" in caplog.text
        else:
            with pytest.raises(dskv.InputError, match=r"has dskv 0\.0\.1"):
                result.result(60)
