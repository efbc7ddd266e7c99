import errno
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest

import dskv
from dskv.engine import parallel, reducing, tiles
from dskv.io.locations import located
from dskv.io.output.atomic import atomic_output, atomic_store
from dskv.scoring import planning
from dskv.scoring.scores import scored_trials, source_of
from tests.engine.test_parallel import Brackets

DATA = dskv.simulate(600, 5, 12)
OFTEN = {"dskv.wave_tasks": 1, "dskv.checkpoint_seconds": 0}


@pytest.mark.parametrize("count", [1, 2, 5, 16, 17, 23, 70])
def test_the_merge_tree_does_not_depend_on_the_waves(count, monkeypatch):
    monkeypatch.setattr(reducing, "TASKS_A_THREAD", 1)
    trees = set()
    for wave in (1, 4, 16, 4096):
        monkeypatch.setattr(reducing, "LARGEST_WAVE", wave)
        for bundle in (1, 4, 16):
            with dskv.cluster(threads=1):
                trees.add(parallel.reduce(Brackets(), range(count), label="test", bundle=bundle))
    (tree,) = trees
    assert tree.replace("(", "").replace(")", "") == " ".join(map(str, range(count)))


@pytest.fixture
def tiles_made(monkeypatch):
    """Counts dense tiles, and interrupts the job at the number in `stop_at`."""
    dense = tiles.Tile.dense

    class Counter:
        count, stop_at = 0, None

    def counted(tile, *arguments, **options):
        Counter.count += 1
        if Counter.count == Counter.stop_at:
            raise KeyboardInterrupt
        return dense(tile, *arguments, **options)

    monkeypatch.setattr(tiles.Tile, "dense", counted)
    return Counter


@pytest.mark.parametrize("job", ["evaluate", "save"])
@pytest.mark.parametrize("changed", [False, True])
def test_an_interrupted_job_resumes_unless_its_input_changed(job, changed, tiles_made, tmp_path):
    def run(data, name):
        scores, tiles_made.count = dskv.Backend().score(data), 0
        result = scores.evaluate().det().p_fa if job == "evaluate" else scores.save(tmp_path / name)
        return tiles_made.count, dskv.read_scores(tmp_path / name).to_numpy() if job == "save" else result

    later = DATA.copy(deep=True)
    later.vector[0, 0] += changed
    total, expected = run(later, "undisturbed.zarr")
    with dask.config.set(OFTEN), dskv.cluster(work_dir=tmp_path / "work", threads=1):
        tiles_made.stop_at = total * 3 // 4
        with pytest.raises(KeyboardInterrupt):
            run(DATA, "s.zarr")
        tiles_made.stop_at = None
        count, result = run(later, "s.zarr")
    assert count == total if changed else count < total // 2
    assert np.array_equal(result, expected, equal_nan=True)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("evaluate v.zarr", "evaluate relabelled.zarr"),
        ("evaluate v.zarr --metadata m.tsv --by a", "evaluate v.zarr --metadata m.tsv --by b"),
        ("evaluate v.zarr --ci --draws 100", "evaluate v.zarr --ci --draws 100 --seed 5 --p-target 0.3"),
        ("search v.zarr -k 2", "search v.zarr -k 3"),
    ],
)
def test_changed_labels_or_options_take_no_stale_work(first, second, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dskv.engine.resuming.Checkpoint.finish", lambda _: None)  # As if killed.
    data = dskv.simulate(240, 5, 4)
    dskv.save_embeddings(data, "v.zarr")
    dskv.save_embeddings(data.assign(speaker=("segment", np.roll(data.speaker, 1))), "relabelled.zarr")
    rows = (f"{name}\t{n // 5 % 2}\t{n // 10 % 2}\n" for n, name in enumerate(data.segment.values))
    Path("m.tsv").write_text("segment\ta\tb\n" + "".join(rows))
    with dask.config.set(OFTEN):
        earlier = cli.json(*first.split(), "--work-dir", "work")
        assert list(tmp_path.glob("work/resume-*"))
        assert cli.json(*second.split(), "--work-dir", "work") == cli.json(*second.split()) != earlier
        assert cli.json(*first.split(), "--work-dir", "work") == earlier


def test_a_rewritten_store_is_noticed_where_file_times_are_coarse(tmp_path):
    from dskv.engine.fingerprints import fingerprint
    from dskv.io.stores.store import open_store

    prints = set()
    for values in (np.eye(3), 2 * np.eye(3)):
        dskv.save_embeddings(values, tmp_path / "v.zarr", overwrite=True)
        for file in tmp_path.rglob("*"):
            os.utime(file, (0, 0))
        prints.add(fingerprint(open_store(tmp_path / "v.zarr").array("vector")))
    assert len(prints) == 2


def test_what_a_killed_job_wrote_counts_as_room_for_it(tiles_made, tmp_path, monkeypatch):
    scores = dskv.Backend().score(DATA)
    with dskv.cluster(work_dir=tmp_path / "work", threads=1):
        tiles_made.stop_at = 10
        with pytest.raises(KeyboardInterrupt):
            scores.save(tmp_path / "s.zarr")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(scores) * 2))
        with pytest.raises(dskv.InputError, match="MB free"):
            scores.save(tmp_path / "other.zarr")
        scores.save(tmp_path / "s.zarr")
    assert len(dskv.read_scores(tmp_path / "s.zarr")) == len(scores)


def test_a_job_killed_while_deleting_the_old_output_can_run_again(tmp_path, monkeypatch):
    scores, path = dskv.Backend().score(np.eye(3)), tmp_path / "s.zarr"
    scores.save(path)
    with monkeypatch.context() as killed:
        killed.setattr("dskv.io.output.staging.remove_tree", lambda _: None)
        scores.save(path, overwrite=True)
    scores.save(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and len(dskv.read_scores(path)) == 3


def test_a_local_file_is_not_named_by_a_url(cli, tmp_path):
    np.save(tmp_path / "v.npy", np.eye(3))
    assert "plain path" in cli.error("score", tmp_path / "v.npy", "-o", f"file://{tmp_path}/s.txt")


@pytest.fixture
def url():
    folder = f"memory://{uuid.uuid4().hex}"
    located(folder).mkdir(exist_ok=True)
    return folder


def test_a_job_at_a_url_resumes(url, tiles_made):
    scores = dskv.Backend().score(DATA)
    with dask.config.set(OFTEN), dskv.cluster(work_dir=f"{url}/work", threads=1):
        tiles_made.stop_at = 8
        with pytest.raises(KeyboardInterrupt):
            scores.save(f"{url}/s.zarr")
        scores.save(f"{url}/s.zarr")
        assert tiles_made.count == 12 + 1
        assert dskv.read_scores(f"{url}/s.zarr").evaluate() == scores.evaluate()
    assert not list(located(url).glob(".s.zarr.*"))


def test_a_failed_copy_to_a_url_keeps_the_finished_store(url, tiles_made, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("reset")

    scores = dskv.Backend().score(np.eye(3))
    with monkeypatch.context() as outage, pytest.raises(dskv.InputError, match="kept at") as caught:
        outage.setattr(type(located(url).fs), "cp_file", fail)
        scores.save(f"{url}/s.zarr")
    assert len(dskv.read_scores(str(caught.value).rpartition(" ")[2])) == 3
    made = tiles_made.count
    scores.save(f"{url}/s.zarr", overwrite=True)
    assert tiles_made.count == made and len(dskv.read_scores(f"{url}/s.zarr")) == 3


def test_a_failed_run_at_a_url_leaves_its_twin_alone(url):
    with atomic_store(f"{url}/s.zarr", False, "0" * 32) as staging:
        for name in ("zarr.json", "chunk"):
            (located(staging) / name).write_text(name)
        with pytest.raises(KeyboardInterrupt), atomic_store(f"{url}/s.zarr", False, "0" * 32):
            raise KeyboardInterrupt
    found = sorted(path.rpartition("/")[2] for path in located(url).fs.find(located(url).path))
    assert found == ["chunk", "zarr.json"]


def test_a_list_is_not_charged_to_the_workers(on_two_workers, monkeypatch):
    monkeypatch.setattr("dskv.scoring.planning.TRIAL_BYTES", 1e15)
    first, second = DATA.segment.values[:2]
    scores = dskv.Backend().score(DATA, trials=dskv.trials([first, first], [second, DATA.segment.values[-1]]))
    with pytest.raises(dskv.InputError, match="GB in each worker"):
        scores.evaluate()
    with on_two_workers():
        assert scores.evaluate().n_target == 1


def test_local_workers_are_held_to_the_machines_memory(monkeypatch):
    monkeypatch.setattr("dskv.scoring.planning.TARGET_BYTES", 1e15)
    with dskv.cluster("local", workers=1), pytest.raises(dskv.InputError, match="GB in each worker"):
        dskv.Backend().score(DATA).evaluate()


def test_training_resumes_and_notices_a_store_edited_in_place(tmp_path, monkeypatch, caplog):
    import zarr

    monkeypatch.setattr("dskv.backend.statistics.REDUCTION_ROWS", 500)
    dskv.save_embeddings(DATA, tmp_path / "dev.zarr")

    def resumes():
        caplog.clear()
        with dask.config.set(OFTEN), dskv.cluster(work_dir=tmp_path / "work"), caplog.at_level(logging.INFO):
            psi = dskv.train(tmp_path / "dev.zarr", scorer="plda", shrinkage=0).scorer.psi
        assert np.array_equal(psi, dskv.train(tmp_path / "dev.zarr", scorer="plda", shrinkage=0).scorer.psi)
        return "resuming" in caplog.text

    assert [resumes(), resumes()] == [False, True]
    for checkpoint in (tmp_path / "work").glob("resume-*"):
        checkpoint.write_bytes(checkpoint.read_bytes()[:-200])
    assert not resumes()
    zarr.open_array(tmp_path / "dev.zarr/vector")[0, 0] = 9
    assert not resumes()


def test_spilled_blocks_and_shards_change_nothing(on_two_workers, tmp_path, monkeypatch):
    backend = dskv.train(DATA, scorer="plda", shrinkage=0).with_norm("s", DATA.isel(segment=slice(99)))
    expected = backend.score(DATA)
    values, result = expected.to_numpy(), expected.evaluate()
    with dask.config.set({"dskv.resident_bytes_a_thread": 0}):
        assert source_of(backend.score(DATA)).matrix().rows.scratch is not None
        assert np.array_equal(backend.score(DATA).to_xarray(), values, equal_nan=True)
        with on_two_workers():
            assert backend.score(DATA).evaluate() == result
    monkeypatch.setattr("dskv.engine.outputs.SHARD_FROM_BYTES", 0)
    monkeypatch.setattr("dskv.engine.outputs.TILE_SHAPE", (64, 128))
    monkeypatch.setattr("dskv.io.stores.store.SHARD_FROM_BYTES", 0)
    monkeypatch.setattr("dskv.io.stores.store.CHUNK_BYTES", 4096)
    expected.save(tmp_path / "s.zarr")
    assert len([path for path in (tmp_path / "s.zarr/score/c").rglob("*") if path.is_file()]) == 3 * 4 // 2
    assert dskv.read_scores(tmp_path / "s.zarr").evaluate() == result
    (tmp_path / "s.zarr/score/c/0/1").unlink()
    with pytest.raises(dskv.InputError, match="damaged"):
        dskv.read_scores(tmp_path / "s.zarr").evaluate()


@pytest.mark.parametrize("name", ["out.zarr", "out.txt"])
def test_a_full_disk_keeps_the_old_output(name, tmp_path):
    np.save(tmp_path / "v.npy", DATA.vector.values)
    dskv.Backend().score(np.eye(3)).save(tmp_path / name)
    dskv.Backend().score(tmp_path / "v.npy").to_numpy()
    done = subprocess.run(
        [sys.executable, "-m", "dskv", "score", "v.npy", "-o", name, "--overwrite"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode
        and done.stderr == f"dskv: error: {name}: cannot write it ({os.strerror(errno.EFBIG)})\n"
    )
    assert len(dskv.read_scores(tmp_path / name)) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "v.npy"]


def test_the_second_of_two_writers_is_refused_and_damages_nothing(tmp_path):
    with pytest.raises(dskv.InputError, match="exists"), atomic_output(tmp_path / "out", False) as slow:
        slow.write_text("slow")
        with atomic_output(tmp_path / "out", False) as quick:
            quick.write_text("quick")
        assert slow.exists()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["quick"]


def test_two_runs_of_one_job_leave_one_whole_store(tmp_path):
    scores, failures = dskv.Backend().score(DATA), []

    def save():
        try:
            scores.save(tmp_path / "s.zarr", overwrite=True)
        except (dskv.InputError, OSError) as error:
            failures.append(error)

    threads = [threading.Thread(target=save) for _ in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(failures) < 2
    assert np.array_equal(dskv.read_scores(tmp_path / "s.zarr").to_numpy(), scores.to_numpy(), equal_nan=True)


def test_a_worker_with_another_version_is_refused(on_two_workers):
    def set_version(version):
        import dskv.version

        dskv.version.__version__ = version

    with on_two_workers() as client:
        client.run(set_version, "0.0.1")
        try:
            with pytest.raises(dskv.InputError, match=r"has dskv 0\.0\.1"):
                dskv.Backend().score(np.eye(3)).to_numpy()
        finally:
            client.run(set_version, dskv.__version__)


def test_a_dry_run_writes_nothing_and_an_impossible_job_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dskv.save_embeddings(DATA, "v.zarr")
    plan = cli.json("evaluate", "v.zarr", "--dry-run", "--cluster", "absent.yaml")
    assert plan["trials"] == 3000 * 2999 // 2 and plan["seconds"] > 0
    assert "Memory per worker" in cli("score", "v.zarr", "-o", "s.txt", "--dry-run").out
    assert not list(tmp_path.glob("*s.txt*"))
    scores = dskv.Backend().score(DATA.isel(segment=slice(300)))
    scores.save("s.txt")
    assert scores.plan("s.txt").output_bytes == pytest.approx((tmp_path / "s.txt").stat().st_size, rel=0.1)

    huge = np.ones((1_000_000, 2))
    np.save("huge.npy", huge)
    assert "GB free" in cli.error("score", "huge.npy", "huge.npy", "-o", "huge.txt")
    halves = dskv.Backend().score(dskv.embeddings(huge, speakers=np.arange(len(huge)) % 2))
    assert planning.plan_space(scored_trials(halves)).memory_per_worker < 3e9
    monkeypatch.setattr(planning, "SURELY_FITS", 0)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1e8)
    with pytest.raises(dskv.InputError, match="GB in each worker"):
        scores.evaluate()


def test_ctrl_c_on_a_local_cluster_is_prompt_and_clean(tmp_path):
    np.save(tmp_path / "v.npy", np.random.default_rng(0).standard_normal((40_000, 8)))
    command = [sys.executable, "-m", "dskv", "score", "v.npy", "-o", "o.zarr", "--cluster", "local", "-q"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        while not list(tmp_path.glob(".*partial/o.zarr/score/c")) and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)  # A terminal signals the workers too.
        errors = process.communicate(timeout=20)[1]
    assert (process.returncode, errors.count("\n")) == (130, 1), errors
    assert [path.name for path in tmp_path.iterdir()] == ["v.npy"]


def test_long_work_shows_a_bar_in_a_terminal_and_a_line_in_a_log(monkeypatch, capsys, caplog):
    import ipykernel  # noqa: F401 (importing it does not make this process a notebook)

    monkeypatch.setattr("dskv.engine.progress.LOG_EVERY_SECONDS", 0)
    monkeypatch.setattr("dskv.engine.progress.BAR_AFTER_SECONDS", 0)
    with caplog.at_level(logging.INFO), dskv.cluster(threads=1):
        parallel.map(int, range(4), label="count sheep")
    assert "count sheep: 50%" in caplog.text
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    parallel.map(int, range(4), label="count goats")
    assert "count goats" in capsys.readouterr().err


def test_one_process_can_start_a_second_cluster():
    script = "import dskv\nfor _ in range(2):\n    with dskv.cluster('local', workers=1): pass"
    subprocess.run([sys.executable, "-c", script], check=True)
