"""dskv behaves as Dask's own collections do, and its tasks get their inputs from the client once."""

import gc
import io
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array
import numpy as np
import pytest
import xarray
from dask.diagnostics import Profiler, ProgressBar
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

import dskv
from dskv.data.arrays import spans
from dskv.engine import kept_chunks, lazy_rows, packing, parallel, relay, sharing, vectors
from dskv.engine.settings import active_client, thread_count
from dskv.io.stores.store import StoredArray

DATA = dskv.simulate(40, 5, 8)
MATRIX = np.random.default_rng(0).standard_normal((3000, 16)).astype(np.float32)


def threads_used():
    return set(parallel.map(lambda _: threading.current_thread().name, range(4), label="ask"))


def test_the_configured_scheduler_runs_the_tasks():
    graphs = []

    def own(tasks, keys, **options):
        graphs.append(tasks)
        return dask.get(tasks, keys, **options)

    for scheduler in ("synchronous", own):
        with dask.config.set(scheduler=scheduler):
            assert threads_used() == {threading.current_thread().name}
    assert ("ask", 0) in graphs[-1]
    with ThreadPoolExecutor(1, "mine") as pool, dask.config.set(scheduler=pool):
        assert parallel.map(lambda _: threads_used(), [0], label="nest")[0].isdisjoint(threads_used())
        assert threads_used() == {"mine_0"}
    with dask.config.set(num_workers=7):
        assert thread_count() == 7
    with dask.config.set(scheduler="processes"):
        assert all(name.startswith("dskv") for name in threads_used())


def test_the_configured_scheduler_decides_whether_a_client_is_used(_two_processes):
    with Client(_two_processes) as default, Client(_two_processes, set_as_default=False) as other:
        assert active_client() is default
        for scheduler, expected in (("threads", None), (other, other), (other.get, other)):
            with dask.config.set(scheduler=scheduler):
                assert active_client() is expected


def test_dasks_progress_bar_and_profiler_see_the_same_keys_in_every_run():
    def keys():
        with ProgressBar(out=text), Profiler() as profiler:
            dskv.Backend().score(DATA).evaluate()
        return sorted(task.key for task in profiler.results)

    text = io.StringIO()
    first = keys()
    assert first == keys() and ("prepare-tests", 0) in first
    assert "100% Completed" in text.getvalue()


def test_lazy_scores_are_named_by_their_contents():
    other = DATA.copy(deep=True)
    other.vector[0, 0] += 1
    names = [dskv.Backend().score(data).to_xarray().data.name for data in (DATA, DATA.copy(deep=True), other)]
    assert names[0] == names[1] != names[2]


def test_lazy_scores_on_a_cluster_keep_their_name(on_two_workers):
    expected = dskv.Backend().score(DATA, pairs="not same.speaker").to_numpy()
    with on_two_workers():
        scores = dskv.Backend().score(DATA, pairs="not same.speaker")
        first, second = scores.to_xarray(), scores.to_xarray()
        assert first.data.name == second.data.name
        np.testing.assert_array_equal(first, expected)


def test_a_dask_array_is_computed_only_when_it_is_needed_and_then_once():
    computed = []
    lazy = dask.array.from_array(MATRIX[:300], 100).map_blocks(
        lambda block: computed.append(len(block)) or block, meta=MATRIX[:0]
    )
    embeddings = dskv.embeddings(lazy)
    assert not computed
    scores = dskv.Backend().score(embeddings).to_numpy()
    assert computed == [100] * 3
    np.testing.assert_array_equal(scores, dskv.Backend().score(MATRIX[:300]).to_numpy())


@pytest.mark.parametrize("kept_bytes", [0, 1 << 30])
def test_a_dask_array_on_a_cluster_stays_there_but_for_a_sample(on_two_workers, monkeypatch, kept_bytes):
    monkeypatch.setattr("dskv.engine.lazy_rows.KEPT_BYTES", kept_bytes)
    fetched, computed = [], lazy_rows.computed
    monkeypatch.setattr(lazy_rows, "computed", lambda array: fetched.append(len(array)) or computed(array))
    expected = dskv.Backend().score(MATRIX[:20], MATRIX).to_numpy()
    with on_two_workers():
        lazy = dask.array.from_array(MATRIX, (700, 5)).persist() * 1
        np.testing.assert_array_equal(dskv.Backend().score(MATRIX[:20], lazy).to_numpy(), expected)
    assert sum(fetched) < len(MATRIX) / 4


@given(st.integers(1, 20), st.slices(20).filter(lambda rows: (rows.step or 1) > 0))
def test_chunks_read_like_their_matrix(size, rows):
    matrix = MATRIX[:20]
    chunks = sharing.Chunks(matrix.shape, matrix.dtype, 0, [matrix[run] for run in spans(20, size)])
    np.testing.assert_array_equal(chunks[rows], matrix[rows])


@given(st.slices(20), st.slices(16), st.integers(1, 20), st.integers(1, 16))
def test_the_kept_chunks_under_a_block_make_it_up(rows, columns, height, width):
    matrix = MATRIX[:20]
    expected, wanted = matrix[rows, columns], kept_chunks._box((rows, columns), matrix.shape)
    if wanted is None:
        assert not expected.size or {rows.step, columns.step} - {None, 1}
        return
    values = np.full_like(expected, np.nan)
    for box in kept_chunks._chunks_under(
        wanted, StoredArray("", "", matrix.shape, matrix.dtype, (height, width))
    ):
        chunk = matrix[tuple(slice(*ends) for ends in box)]
        values[kept_chunks._overlap(wanted, box)] = chunk[kept_chunks._overlap(box, wanted)]
    np.testing.assert_array_equal(values, expected)


def test_an_array_that_arrives_at_an_odd_address_has_the_same_sum():
    odd = np.frombuffer(b"-" + MATRIX.tobytes(), MATRIX.dtype, offset=1).reshape(MATRIX.shape)
    chunks = sharing.Chunks(odd.shape, odd.dtype, 0, [odd])
    assert packing.unpacked(odd).sum() == chunks[:].sum() == MATRIX.sum()


def test_workers_get_an_array_once_and_keep_it_as_long_as_the_program_does(on_two_workers, monkeypatch):
    def copied():
        parts = vectors.map_rows(lambda values, _: values, matrix, spans(3000, 700), label="copy")
        return np.concatenate(parts)

    def chunks_held():
        return sum(key[0] == "fetch-input" for key in client.who_has())

    sent, read = [], sharing._read
    monkeypatch.setattr(sharing, "_read", lambda name, rows: sent.append(rows.start) or read(name, rows))
    monkeypatch.setattr(sharing, "CHUNK_BYTES", MATRIX[:1000].nbytes)
    matrix = MATRIX.copy()
    with on_two_workers() as client:
        assert np.array_equal(copied(), matrix) and np.array_equal(copied(), matrix)
        whole = parallel.map(np.sum, [parallel.hold(matrix)], label="sum")
        assert (whole, sorted(sent), chunks_held()) == ([matrix.sum()], [0, 1000, 2000], 3)
        matrix[2999] = 7
        assert np.array_equal(copied(), matrix)
        matrix = None
        gc.collect()
        client.submit(abs, -1).result()  # The scheduler has then heard what was released before.
        assert chunks_held() == 0


def test_an_array_that_changed_is_not_sent_again_in_its_old_name(on_two_workers):
    matrix = MATRIX.copy()
    with on_two_workers() as client:
        reader = sharing.sent(client, matrix).input.reader
        matrix[0] = 0
        with pytest.raises(dskv.InputError, match="changed or deleted"):
            reader[0:3000]


def test_persisted_scores_keep_their_input_for_as_long_as_they_live(_two_processes):
    matrix = MATRIX.copy()
    reference = weakref.ref(matrix)
    with Client(_two_processes) as client:
        older = client.submit(abs, -1)
        persisted = dskv.scores(matrix).to_xarray().persist()
        del matrix
        gc.collect()
        np.testing.assert_array_equal(persisted, MATRIX)
        assert reference() is not None
        del persisted
        deadline = time.monotonic() + 10
        while reference() is not None:
            assert time.monotonic() < deadline
            gc.collect()
            time.sleep(0.05)
        assert older.result() == 1


def test_lazy_scores_do_not_follow_an_array_that_was_once_equal_to_theirs(on_two_workers):
    matrix, twin = MATRIX.copy(), MATRIX.copy()
    with on_two_workers():
        lazy = [dskv.scores(values).to_xarray() for values in (matrix, twin)]
        twin += 1
        np.testing.assert_array_equal(lazy[0], MATRIX)


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_a_store_that_was_rewritten_is_read_again_under_the_same_dask_name(on_two_workers, tmp_path):
    def scored():
        lazy = dask.array.from_zarr(tmp_path / "vector", name="the-same")
        return dskv.Backend().score(DATA, lazy)

    DATA.to_zarr(tmp_path, mode="w")
    expected = dskv.Backend().score(DATA, -DATA.vector.values).to_numpy()
    with on_two_workers():
        first = scored()
        np.testing.assert_array_equal(first.to_numpy(), -expected)
        xarray.Dataset({"vector": -DATA.vector.variable}).to_zarr(tmp_path, mode="r+")
        np.testing.assert_array_equal(scored().to_numpy(), expected)


def test_joined_dask_arrays_do_not_wait_for_the_threads_that_wait_for_them(_two_processes, monkeypatch):
    monkeypatch.setattr(sharing, "CHUNK_BYTES", MATRIX[:1000].nbytes)
    expected = dskv.concatenate([MATRIX, MATRIX]).vector.values
    with Client(_two_processes) as client:
        lazy = dask.array.from_array(MATRIX, 1000).persist()
        joined = dskv.concatenate([lazy, lazy])
        np.testing.assert_array_equal(client.compute(joined.vector.data).result(60), expected)
        scores = dskv.Backend().score(expected[:5], joined).to_numpy()
    np.testing.assert_array_equal(scores, dskv.Backend().score(expected[:5], expected).to_numpy())


def test_large_lazy_scores_on_a_cluster_go_back_into_scores(on_two_workers, monkeypatch):
    monkeypatch.setattr("dskv.inputs.datasets.LOAD_BYTES", 0)
    monkeypatch.setattr("dskv.engine.lazy_rows.KEPT_BYTES", 0)
    expected = dskv.Backend().score(DATA).to_numpy() * 2
    with on_two_workers():
        doubled = dskv.scores(dskv.Backend().score(DATA).to_xarray() * 2)
        np.testing.assert_array_equal(doubled.to_numpy(), expected)


def test_an_error_that_cannot_be_sent_still_reaches_the_task(on_two_workers):
    def fail():
        raise ValueError("no such luck", threading.Lock())

    with on_two_workers(), pytest.raises(RuntimeError, match="no such luck"):
        parallel.map(relay.ask, [fail], label="ask")


def test_two_clients_share_no_task_of_lazy_scores(_two_processes):
    names = []
    for _ in range(2):
        with Client(_two_processes):
            names.append(dskv.scores(MATRIX[:9]).to_xarray().data.name)
    assert names[0] != names[1]


def test_a_large_array_goes_by_a_work_folder_that_the_workers_see(on_two_workers, monkeypatch, tmp_path):
    monkeypatch.setattr(sharing, "MEMORY_BYTES", 0)
    monkeypatch.setattr(sharing, "_read", None)
    matrix = MATRIX.copy()
    with on_two_workers(), dskv.cluster(work_dir=tmp_path):
        (part,) = vectors.map_rows(lambda values, _: values, matrix, [slice(5, 50)], label="copy")
    assert np.array_equal(part, matrix[5:50]) and list(tmp_path.iterdir())
    del matrix
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_finished_adaptation_leaves_nothing_in_the_work_folder(tmp_path):
    plda = dskv.train(DATA, scorer="plda", shrinkage=0)
    with dskv.cluster(work_dir=tmp_path):
        dskv.adapt(plda, dskv.simulate(30, 5, 8, seed=1), "dt", rounds=1)
    assert not list(tmp_path.iterdir())
