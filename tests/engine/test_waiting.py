"""A cluster that is slow, scaled to nothing or short of memory is not taken for one that cannot go on."""

import time
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster, Status

import dskv
from dskv.engine import graph, watching
from dskv.engine.graph import Call
from dskv.scoring import planning
from tests.deploy.support import LOOPBACK, until


@pytest.fixture
def in_process(monkeypatch):
    """A cluster without workers, and a watch that has little patience."""
    for name in ("STATUS_SECONDS", "PAUSED_SECONDS", "WORKER_WAIT_SECONDS"):
        monkeypatch.setattr(watching, name, 0.1)
    ports = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), f"{LOOPBACK}:0")
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://", "memory_limit": 0}
    with LocalCluster(n_workers=0, host=LOOPBACK, **options, **ports) as cluster:
        yield cluster


def test_an_adaptive_cluster_is_awaited_when_it_is_joined_by_address(in_process, caplog):
    adaptive = in_process.adapt(minimum=0, maximum=1, interval="20ms", wait_count=1)
    until(lambda: in_process.scheduler.counters["op"].components[0].get("adaptive_target"))
    with dskv.cluster(in_process.scheduler_address) as client:
        assert graph.compute([Call(time.sleep, 0.6)], "first") == [None]
        adaptive.maximum = 0  # The next worker is slow to come.
        client.retire_workers(list(client.nthreads()), close_workers=True)
        until(lambda: not client.nthreads())
        watch = watching.Watch(client, ("second",))
        for _ in range(2):
            assert watch.unfinished_calls() == 0
            time.sleep(0.2)
        assert "none yet" in caplog.text


def test_an_adaptive_cluster_that_has_no_worker_yet_gets_an_array(in_process):
    data = dskv.simulate(40, 5, 128)
    expected = dskv.Backend().score(data).evaluate()
    in_process.adapt(minimum=0, maximum=1, interval="20ms")
    until(lambda: in_process.scheduler.counters["op"].components[0].get("adaptive_target"))
    with Client(in_process):
        assert dskv.Backend().score(data).evaluate() == expected


def test_a_silent_worker_with_a_task_is_not_a_stall_beside_a_paused_one(in_process):
    in_process.scale(2)
    with Client(in_process) as client:
        client.wait_for_workers(2)
        paused, silent = in_process.workers.values()
        for change in (
            silent.periodic_callbacks["heartbeat"].stop,
            lambda: setattr(paused, "status", Status.paused),
        ):
            in_process.loop.add_callback(change)
        until(lambda: len(in_process.scheduler.running) == 1)
        assert graph.compute([Call(time.sleep, 1.2)], "long") == [None]


def test_only_local_workers_that_get_a_task_share_the_memory(in_process, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1e9)
    in_process.scale(2)
    with Client(in_process) as client:
        client.wait_for_workers(2)
        limits = [planning._memory_limit(SimpleNamespace(tasks=tasks)) for tasks in (1, 2, 50)]
    assert limits == [1e9, 5e8, 5e8]
