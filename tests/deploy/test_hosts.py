"""Jobs on hosts that share nothing give the bits that threads give, whatever happens to the workers.

The hosts start once, and each test leaves two workers running. Its body runs in the client's process.
"""

import functools
import gc
import shutil
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import dask
import nbclient
import nbformat
import numpy as np
import psutil
import pytest
import zarr

import dskv
from dskv.engine import kept_chunks, relay, remote, sharing
from dskv.metrics import counting
from tests.deploy.hosts import NETWORK, WORKERS, NoNamespaces, ip, running_hosts
from tests.deploy.support import ROOT, until

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def on_client(tmp_path_factory):
    try:
        with running_hosts(tmp_path_factory.mktemp("hosts")) as run:
            yield run
    except NoNamespaces as error:
        pytest.skip(f"cannot make network and mount namespaces, which takes root and iproute2: {error}")


def synthetic(seed, speakers=150):
    return dskv.simulate(speakers, 6, 32, seed=seed)


def checksum(array):
    return zlib.crc32(np.ascontiguousarray(array).data)


@functools.cache
def plda():
    with dask.config.set(scheduler="threads"):
        return dskv.train(synthetic(0), scorer="plda", shrinkage=0)


def values(scores):
    return scores.to_numpy().tobytes()


def on_probe(backend):
    return values(backend.score(synthetic(20, speakers=5)))


def unlabelled():
    return dskv.simulate(60, 10, 32, seed=10, separation=15, shift=2).drop_vars("speaker")


def adapted():
    backend = dskv.adapt(plda(), unlabelled())
    assert backend.history["adapted"]
    return backend


JOBS = {
    "scoring": lambda: values(plda().score(synthetic(1), synthetic(2))),
    "evaluation": lambda: plda().score(synthetic(3)).evaluate(ci=True, draws=100).to_dict(),
    "SNNS": lambda: values(dskv.train(synthetic(4), scorer="snns", neighbors=50).score(synthetic(5))),
    "search": lambda: plda().score(synthetic(6), synthetic(7)).top_k(3).to_xarray().to_dict(),
    "training": lambda: on_probe(dskv.train(synthetic(8), "center,whiten", scorer="plda", shrinkage=0)),
    "DT-PLDA": lambda: on_probe(dskv.train_dt(plda(), synthetic(9), iterations=2)),
    "adaptation": lambda: on_probe(adapted()),
}


@functools.cache
def on_threads():
    return {name: repr(job()) for name, job in JOBS.items()}


@contextmanager
def counting_chunks():
    """Count how often the client reads each chunk for a worker, both by its name and by its values."""
    sent = Counter()
    read = sharing._read

    def count(name, rows):
        chunk = read(name, rows)
        sent.update([(name, rows.start), checksum(chunk)])
        return chunk

    with mock.patch.object(sharing, "_read", count):
        yield sent


def bytes_moved():
    counters = psutil.net_io_counters(pernic=True)["eth0"]
    return np.array([counters.bytes_sent, counters.bytes_recv])


def check_jobs(hosts, disturb):
    """Run all the jobs at once. When each has put its first input on the workers, call `disturb`.

    Return the most times that any chunk left the client.
    """
    expected = on_threads()
    run_on_cluster, waited = remote.run_on_cluster, set()

    def run_and_wait(packer, *arguments):
        results = run_on_cluster(packer, *arguments)
        if packer.unsent and threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            barrier.wait(120)
        return results

    with (
        hosts.connect(workers=2) as client,
        counting_chunks() as sent,
        mock.patch.object(remote, "run_on_cluster", run_and_wait),
        ThreadPoolExecutor(len(JOBS)) as pool,
    ):
        barrier = threading.Barrier(len(JOBS), disturb)
        running = {name: pool.submit(job) for name, job in JOBS.items()}
        different = [name for name, job in running.items() if repr(job.result()) != expected[name]]
        assert not different, different
        until(lambda: len(client.nthreads()) == 2)
    # A job's own arrays count by name, since it may make equal ones twice. Each input is one chunk.
    inputs = [*map(synthetic, range(1, 10)), unlabelled()]
    times = [sent[checksum(data.vector.values)] for data in inputs]
    assert len(waited) == len(JOBS) and min(times) >= 1, times
    return max(*times, *(count for key, count in sent.items() if isinstance(key, tuple)))


def busy_and_free(hosts):
    """The hosts that run a worker, and those that could."""
    with hosts.connect(workers=2) as client:
        busy = sorted(worker["name"] for worker in client.scheduler_info()["workers"].values())
    return busy, [name for name in WORKERS if name not in busy]


def isolation(hosts):
    (hosts.private / "mine").touch()
    with hosts.connect(workers=2) as client:
        assert all(address.startswith(f"tls://{NETWORK}.") for address in client.nthreads())
        assert not any(client.run((hosts.private / "mine").exists).values())
    for name in ("bridge", "client", "scheduler", "first"):
        routes = ip("-n", f"{hosts.prefix}-{name}", "route").splitlines()
        assert all(route.startswith(f"{NETWORK}.0/24 dev eth0") for route in routes)


def test_the_hosts_share_no_disk_and_have_no_way_out(on_client):
    on_client(isolation)


def undisturbed(hosts):
    assert check_jobs(hosts, disturb=None) == 1
    for name in busy_and_free(hosts)[0]:
        assert [path.name for path in hosts.disk_of(name, hosts.private).iterdir()] == ["dask-scratch-space"]


def test_every_job_gives_the_bits_of_threads_and_sends_each_input_once(on_client):
    on_client(undisturbed)


def stores(hosts, is_shared):
    folder = (hosts.shared if is_shared else hosts.private) / "stores"
    folder.mkdir()
    data = dskv.simulate(400, 6, 1024)
    size = data.vector.nbytes
    dskv.save_embeddings(data, folder / "v.zarr")
    dskv.save_embeddings(data, folder / "v.ark")
    scores = dskv.Backend().score(data)
    expected, result = scores.to_numpy(), scores.evaluate()
    if not is_shared:  # Each worker has other vectors under the same names.
        for name in ("other.ark", "other.zarr"):
            dskv.save_embeddings(data.assign(vector=data.vector.roll(segment=1)), folder / name)
        for name in busy_and_free(hosts)[0]:
            theirs = hosts.disk_of(name, folder)
            theirs.mkdir()
            shutil.copy(folder / "other.ark", theirs / "v.ark")
            shutil.copytree(folder / "other.zarr", theirs / "v.zarr")
        shutil.rmtree(folder / "other.zarr")
        (folder / "other.ark").unlink()

    for name in ("v.ark", "v.zarr"):
        with hosts.connect(workers=2), dskv.cluster(work_dir=folder / "work"):
            before = bytes_moved()
            vectors = dskv.read_embeddings(folder / name)
            dskv.Backend().score(vectors).save(folder / "s.zarr", overwrite=True)
            dskv.train(vectors, "center")
            sent, received = (bytes_moved() - before) / size
            assert max(sent, received) < 0.2 if is_shared else 1 < sent < 1.2, (name, sent, received)
        np.testing.assert_array_equal(dskv.read_scores(folder / "s.zarr").to_numpy(), expected)

    spilling = {"dskv.resident_bytes_a_thread": 0}
    with hosts.connect(workers=2), dskv.cluster(work_dir=folder / "work"), dask.config.set(spilling):
        assert dskv.read_scores(folder / "s.zarr").evaluate() == result
        assert dskv.Backend().score(folder / "v.zarr").evaluate() == result
    assert sorted(path.name for path in folder.iterdir()) == ["s.zarr", "v.ark", "v.zarr", "work"]
    until(lambda: gc.collect() >= 0 and not list((folder / "work").iterdir()), 5)
    if not is_shared:
        for name in busy_and_free(hosts)[0]:
            assert sorted(path.name for path in hosts.disk_of(name, folder).iterdir()) == ["v.ark", "v.zarr"]


@pytest.mark.parametrize("is_shared", [True, False])
def test_workers_use_the_files_that_they_see_and_no_other_of_the_same_name(on_client, is_shared):
    on_client(stores, is_shared)


def scratch_space(hosts):
    data = synthetic(12)
    turned = data.isel(segment=slice(None, None, -1))
    dskv.Backend().score(data, data).save(hosts.private / "cosine.zarr")
    plda().score(turned, turned).save(hosts.private / "turned.zarr")
    random = np.random.default_rng(0)
    pairs = np.divmod(random.choice(900 * 900, 20_000, replace=False), 900)
    trials = dskv.trials(*(data.segment.values[side] for side in pairs))

    def jobs():
        stored = [dskv.read_scores(hosts.private / name) for name in ("cosine.zarr", "turned.zarr")]
        with dask.config.set({"dskv.background_bytes": 0}):
            snns = dskv.train(synthetic(13), "center", scorer="snns", neighbors=10)
            return [
                values(snns.score(data)),
                values(dskv.fuse(stored, weights=[1, 2]).apply(stored)),
                values(plda().score(data, trials=trials)),
            ]

    expected = jobs()
    with hosts.connect(workers=2), dskv.cluster(work_dir=hosts.private / "work"):
        assert jobs() == expected
    for name in busy_and_free(hosts)[0]:
        assert not hosts.disk_of(name, hosts.private / "work").exists()


def test_a_stored_background_a_reordered_grid_and_a_list_need_no_shared_folder(on_client):
    on_client(scratch_space)


def stored_inputs(hosts):
    path = hosts.private / "grid.zarr"
    dskv.Backend().score(synthetic(21, 500), synthetic(22, 500)).save(path)
    grid, size = dskv.read_scores(path), 4 * 3000 * 3000
    expected = grid.to_numpy()
    with dask.config.set({"dskv.background_bytes": 0}):
        snns = dskv.train(dskv.simulate(1000, 6, 512), "center", scorer="snns", neighbors=10)
    queries = dskv.simulate(5, 2, 512, seed=1)
    shares = values(snns.score(queries))

    def times_sent(job, size):
        before = bytes_moved()
        job()
        return (bytes_moved() - before)[0] / size

    def read_grid():
        np.testing.assert_array_equal(grid.to_numpy(), expected)

    def search():
        assert values(snns.score(queries)) == shares

    (lost, _), (late, _) = busy_and_free(hosts)
    with hosts.connect(workers=2) as client:
        for job, its_size in ((read_grid, size), (search, snns.scorer.background.vectors[:].nbytes)):
            first, second = times_sent(job, its_size), times_sent(job, its_size)
            assert 1 < first < 1.2 and second < 0.1, (job.__name__, first, second)
        zarr.open_array(path / "score")[0, 0] = expected[0, 0] = 7
        read_grid()
        hosts.kill(lost)
        until(lambda: len(client.nthreads()) == 1)
        assert times_sent(read_grid, size) < 1.1
        hosts.start_worker(late)
        grid = snns = None
        until(
            lambda: gc.collect() >= 0 and not any("stored-input" in str(key) for key in client.who_has()), 10
        )
        with mock.patch.object(kept_chunks, "MEMORY_SHARE", 0):
            grid = dskv.read_scores(path)
            assert times_sent(read_grid, size) > 1 and times_sent(read_grid, size) > 1
        until(lambda: len(client.nthreads()) == 2)


def test_a_stored_grid_and_a_stored_background_leave_the_client_once_unless_they_change(on_client):
    on_client(stored_inputs)


def selections(hosts):
    for name in ("chosen.zarr", "chosen.ark"):
        dskv.save_embeddings(synthetic(14), hosts.private / name)
    synthetic(14).to_zarr(hosts.private / "plain.zarr", consolidated=False)
    opened = [
        dskv.read_embeddings(hosts.private / name) for name in ("chosen.zarr", "chosen.ark", "plain.zarr")
    ]

    def jobs():
        chosen = [data.isel(segment=slice(100, None, 2)) for data in (*opened, dskv.concatenate(opened))]
        return [(values(dskv.Backend().score(data)), data.vector.max().compute().item()) for data in chosen]

    expected = jobs()
    dskv.Backend().score(opened[0]).save(hosts.private / "early.zarr")
    early = dskv.read_scores(hosts.private / "early.zarr").to_xarray()
    scores = early.values
    with hosts.connect(workers=2):
        assert jobs() == expected
        np.testing.assert_array_equal(early, scores)
        persisted = dskv.read_embeddings(hosts.private / "chosen.zarr").persist()
        gc.collect()
        np.testing.assert_array_equal(persisted.vector, synthetic(14).vector)


def test_a_selection_from_a_file_that_only_the_client_has_is_read_through_it(on_client):
    on_client(selections)


def large_routes(hosts):
    models, tests = synthetic(15, speakers=400), synthetic(16, speakers=400)

    def jobs():
        scores = dskv.Backend().score(models, tests)
        with mock.patch.object(counting, "MOST_EXACT_TRIALS", 0):
            abridged = dskv.Backend().score(models).evaluate().to_dict()
        return {
            "abridged curve": abridged,
            "screened search": scores.top_k(3).to_polars().rows(),
            "above": scores.above(0.6).to_polars().rows(),
            "speakers": dskv.find_speakers(unlabelled()).to_polars().rows(),
            "audit": dskv.audit(synthetic(17), synthetic(18)).to_dict(),
        }

    expected = jobs()
    with hosts.connect(workers=2):
        found = jobs()
    different = [name for name in expected if repr(found[name]) != repr(expected[name])]
    assert not different, different


def test_an_abridged_count_a_screened_search_clustering_and_an_audit_give_the_bits_of_threads(on_client):
    on_client(large_routes)


def audio(hosts):
    import soundfile

    random = np.random.default_rng(0)
    for number in range(4):
        loudness = np.repeat(random.uniform(0.001, 0.3, 20), 1600)
        soundfile.write(
            hosts.private / f"{number}.wav", loudness * random.uniform(-1, 1, len(loudness)), 8000
        )
    files = {path.stem: path for path in sorted(hosts.private.glob("*.wav"))}

    def job():
        features = dskv.compute_features(files)
        extractor = dskv.train_extractor(features, components=2, dim=2, iterations=1)
        return dskv.extract(files, extractor).vector.values

    expected = job()
    with hosts.connect(workers=2):
        np.testing.assert_array_equal(job(), expected)


def test_audio_that_only_the_client_has_gives_the_same_ivectors(on_client):
    on_client(audio)


def abandoned(hosts):
    asked, may_answer = threading.Event(), threading.Event()

    def impatient():
        relay.CHECK_SECONDS = 0.2

    def stuck(name, rows):
        asked.set()
        may_answer.wait(60)

    with mock.patch.object(sharing, "_read", stuck), hosts.connect(workers=2) as client:
        client.run(impatient)
        running = client.compute(dskv.scores(np.ones((300, 300))).to_xarray().data)
        assert asked.wait(60)
        time.sleep(1)  # A client that is only slow is waited for.
        assert not running.done()
    with hosts.connect(workers=2) as client:
        for worker in client.nthreads():
            assert client.submit(abs, -1, workers=[worker], pure=False).result(30) == 1
    may_answer.set()


def test_a_task_stops_waiting_for_a_client_that_has_left(on_client):
    on_client(abandoned)


def notebook(hosts):
    cells = nbformat.read(ROOT / "notebooks" / "1-quick-start.ipynb", as_version=4)
    connect = f"from distributed import Client\nclient = Client({hosts.address!r})"
    count = "client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)"
    first, last = (nbformat.v4.new_code_cell(text) for text in (f"{connect}\n{count}", count))
    cells.cells = [first, *cells.cells, last]
    nbclient.execute(cells, cwd=hosts.private, timeout=120)
    outputs = [output for cell in cells.cells for output in cell.get("outputs", [])]
    assert any("EER" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert not [output for output in outputs if "Warning" in str(output)]
    before, after = (int(cell.outputs[-1]["data"]["text/plain"]) for cell in (first, last))
    assert after > before + 20


def test_the_quick_start_needs_nothing_but_a_client(on_client):
    on_client(notebook)


def partitioned(hosts):
    (lost, _), (late, _) = busy_and_free(hosts)

    def disturb():
        hosts.plug(lost, is_in=False)
        hosts.start_worker(late)

    try:
        assert check_jobs(hosts, disturb) <= 2
    finally:
        hosts.kill(lost)
        hosts.plug(lost, is_in=True)


def test_jobs_survive_a_partition(on_client):
    on_client(partitioned)


def killed_and_late(hosts):
    busy, free = busy_and_free(hosts)

    def disturb():
        for lost, late in zip(busy, free, strict=True):
            hosts.kill(lost)
            hosts.start_worker(late, sees_shared=False)

    # The first workers read this store in place. The late ones see neither it nor the output.
    dskv.save_embeddings(synthetic(11), hosts.shared / "v.zarr")
    scores = dskv.Backend().score(hosts.shared / "v.zarr")
    expected = dskv.Backend().score(synthetic(11)).to_numpy()
    on_threads()
    with hosts.connect(workers=2):
        scores.to_numpy()
        assert check_jobs(hosts, disturb) == 2
        scores.save(hosts.shared / "s.zarr")
    np.testing.assert_array_equal(dskv.read_scores(hosts.shared / "s.zarr").to_numpy(), expected)


def test_jobs_survive_the_death_of_every_worker_and_take_on_late_ones(on_client):
    on_client(killed_and_late)
