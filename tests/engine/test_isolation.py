"""One thread's settings stay its own, thread limits hold, and a forked child works."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask
import numpy as np
import polars as pl
import pytest
from polars.exceptions import InvalidOperationError
from threadpoolctl import threadpool_info, threadpool_limits

import dskv
from dskv.data.streaming import map_ahead
from dskv.engine import graph
from dskv.engine.graph import Call
from dskv.engine.settings import active_client, setting
from dskv.engine.workdir import Scratch
from dskv.threads import one_blas_thread

# Python 3.12 warns of every fork in a process that has threads.
forks = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
DATA = dskv.simulate(40, 5, 8)
VECTORS = np.random.default_rng(0).standard_normal((3000, 8))
FRAME = pl.DataFrame(
    {"name": ["b", "a"], "kind": pl.Series(["y", None], dtype=pl.Categorical), "size": [None, 2]}
)
DOUBLED = pl.col("size") * 2


def blas_threads():
    return {each["filepath"]: each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_blocks_in_two_threads_do_not_see_each_other_and_leave_nothing_behind():
    def seen():
        return setting("threads"), setting("work_dir")

    before = blas_threads()
    first, second = dskv.cluster(threads=1, work_dir="first"), dskv.cluster(threads=3)
    with ThreadPoolExecutor(1) as other:
        first.start()
        assert other.submit(seen).result() == (None, None)
        other.submit(second.start).result()
        assert (seen(), other.submit(seen).result()) == ((1, "first"), (3, None))
        assert set(blas_threads().values()) == {1}
        first.close()
        assert (seen(), other.submit(seen).result()) == ((None, None), (3, None))
        second.close()
        assert other.submit(seen).result() == (None, None)
    assert blas_threads() == before


def test_blas_is_limited_from_whichever_thread_asks():
    def limits():
        with one_blas_thread():
            return set(blas_threads().values())

    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        assert limits() == other.submit(limits).result() == {1}


def test_the_threads_that_dskv_starts_have_their_callers_settings():
    with dskv.cluster(threads=2, work_dir="mine"):
        assert graph.compute([Call(setting, "work_dir")], "ask") == ["mine"]
        assert list(map_ahead(setting, ["work_dir"])) == ["mine"]


def test_a_model_fitted_with_shared_products_is_the_same_on_any_number_of_threads(monkeypatch):
    def scores(threads):
        with dskv.cluster(threads=threads):
            return (
                dskv.train(dskv.simulate(30, 4, 8, seed=1), scorer="plda", shrinkage=0).score(DATA).to_numpy()
            )

    whole = scores(1)
    monkeypatch.setattr("dskv.engine.products.WORTH_THREADS", 0)
    monkeypatch.setattr("dskv.engine.products.STRIP_ROWS", 3)
    np.testing.assert_array_equal(scores(1), scores(3))
    np.testing.assert_allclose(scores(3), whole, atol=1e-4)


def test_another_thread_uses_a_cluster_only_when_given_its_client(_two_processes):
    def joined(client):
        with dskv.cluster(client):
            return active_client(), setting("work_dir")

    address, scheduler = _two_processes.scheduler_address, dask.config.get("scheduler", None)
    with ThreadPoolExecutor(1) as other, ExitStack() as later:
        with dskv.cluster(address, work_dir="shared") as client:
            assert other.submit(active_client).result() is None
            assert other.submit(joined, client).result() == (client, "shared")
            own = other.submit(later.enter_context, dskv.cluster(address)).result()
            assert active_client() is client
        assert (active_client(), other.submit(active_client).result()) == (None, own)
    assert dask.config.get("scheduler", None) == scheduler


POOLS = """
import json, sys, threading
{run}
import polars
zarr = sum(thread.name.startswith(("zarr_pool", "asyncio")) for thread in threading.enumerate())
print(json.dumps([polars.thread_pool_size(), zarr]))
"""


@pytest.mark.parametrize(
    "run",
    [
        "from dskv.cli import main; main(['score', sys.argv[1], '-o', 's.txt', '--threads', '1', '-q'])",
        "import dskv, polars, zarr\nwith dskv.cluster(threads=1): dskv.read_embeddings(sys.argv[1]).load()",
    ],
    ids=["command", "python"],
)
def test_threads_limits_polars_and_zarr(run, tmp_path):
    dskv.save_embeddings(DATA, tmp_path / "v.zarr")
    command = [sys.executable, "-c", POOLS.format(run=run), "v.zarr"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path).splitlines()[-1]) == [1, 1]


def in_a_fork(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(60)


def score_arrays():
    scores = dskv.Backend().score(VECTORS[:50], dask.array.from_array(VECTORS, 1000)).to_numpy()
    return dskv.evaluate(scores.ravel(), np.arange(scores.size) % 3 == 0).eer


def train_and_evaluate(folder):
    """It uses the parent's vectors and ids, new ones, files of both kinds, and an error of polars."""
    model = dskv.train(dskv.simulate(30, 4, 8, seed=1), scorer="plda", shrinkage=0)
    dskv.save_embeddings(DATA, folder / "v.parquet", overwrite=True)
    model.score(folder / "v.parquet").save(folder / "scores.txt", overwrite=True)
    (folder / "bad.parquet").write_bytes(b"PAR1 cut short PAR1")
    with pytest.raises(dskv.InputError, match=r"bad\.parquet"):
        dskv.read_embeddings(folder / "bad.parquet")
    return model.score(DATA).evaluate().eer, (folder / "scores.txt").read_text()


def use_polars():
    with pytest.raises(InvalidOperationError):
        FRAME["name"].cast(pl.Int8)
    frame = pl.concat([FRAME, pl.read_csv(b"name,kind,size\nc,x,3\n", schema=FRAME.schema)])
    return frame.sort("name").with_columns(DOUBLED).rows()


def fork_again():
    rows = use_polars()
    if (child := os.fork()) == 0:
        signal.alarm(50)
        try:
            os._exit(use_polars() != rows)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1]


@forks
def test_a_forked_child_gives_its_parents_results(_two_processes, tmp_path):
    import dask.array  # noqa: F401

    expected = score_arrays(), train_and_evaluate(tmp_path)
    with dskv.cluster(_two_processes.scheduler_address) as client:
        assert (in_a_fork(score_arrays), in_a_fork(train_and_evaluate, tmp_path)) == expected
        assert client.submit(abs, -1).result() == 1


@forks
def test_a_programs_own_polars_works_in_a_child_and_a_grandchild():
    expected = [("a", None, 4), ("b", "y", None), ("c", "x", 6)]
    assert use_polars() == in_a_fork(use_polars) == expected
    assert in_a_fork(fork_again) == 0


@forks
def test_a_child_that_cannot_load_polars_again_gets_an_error(monkeypatch, tmp_path):
    use_polars()
    (tmp_path / "unloadable").touch()
    with (tmp_path / "unloadable").open() as file:
        monkeypatch.setattr("dskv.polars_runtime._spare", file.fileno())
        with pytest.raises(dskv.InputError, match=r'forked .*get_context\("spawn"\)'):
            in_a_fork(train_and_evaluate, tmp_path)


@forks
def test_a_forked_child_leaves_its_parents_scratch_folder_alone():
    held = [Scratch("test")]
    child = multiprocessing.get_context("fork").Process(target=held.clear)
    child.start()
    child.join(60)
    assert (child.exitcode, held[0].workdir.path.exists()) == (0, True)


def test_a_forked_child_that_exits_leaves_its_parents_temporary_folder_alone():
    program = """
import os, sys
from dskv.io.locations import temporary_folder
folder = temporary_folder()
if os.fork() == 0:
    sys.exit()
os.wait()
print(folder.exists(), folder)
"""
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    was_kept, folder = output.strip().split(maxsplit=1)
    assert was_kept == "True"
    assert not Path(folder).exists()
