"""Memory and reads grow no faster than the job needs."""

import tracemalloc

import numpy as np
import pytest

import dskv
from dskv.backend import near_parallel
from dskv.data import arrays
from dskv.io import decoded_vectors, mapped_vectors
from dskv.io.embeddings import numpy_files
from dskv.io.stores import store
from dskv.metrics import counting


def peak_bytes(job):
    """Of a second run, since the first imports and compiles."""
    with dskv.cluster(threads=1):
        job()
        tracemalloc.start()
        try:
            job()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("name", ["v.scp", "v.ark", "v.npy"])
def test_import_streams(name, tmp_path, monkeypatch):
    vectors = np.random.default_rng(0).standard_normal((4096, 2048), np.float32)
    dskv.save_embeddings(vectors, tmp_path / name)
    monkeypatch.setattr(arrays, "READ_BYTES", 1 << 20)
    monkeypatch.setattr(store, "CHUNK_BYTES", 1 << 20)
    monkeypatch.setattr(numpy_files, "KEPT_MAPPED_BYTES", 0)
    monkeypatch.setattr(decoded_vectors, "MEMORY_BYTES", 0)
    peak = peak_bytes(lambda: dskv.save_embeddings(tmp_path / name, tmp_path / "v.zarr", overwrite=True))
    assert peak < vectors.nbytes / 3
    assert np.array_equal(dskv.read_embeddings(tmp_path / "v.zarr").vector, vectors)


def test_the_eer_of_196_models_by_17777_tests(monkeypatch):
    """Comparing every score with every threshold would take terabytes."""
    monkeypatch.setattr(counting, "TRIALS_A_BUCKET", 1)  # Or the smaller job would take a smaller histogram.
    random = np.random.default_rng(0)
    is_target = random.integers(196, size=17_777) == np.arange(196)[:, None]
    scores = random.standard_normal(is_target.shape, np.float32) + 2 * is_target.astype(np.float32)

    def peak(copies):
        repeated = np.tile(scores, (copies, 1)), np.pad(is_target, ((0, (copies - 1) * 196), (0, 0)))
        return peak_bytes(lambda: dskv.evaluate(*repeated))

    # Once the tiles are full, the same targets among four times as many trials take no more.
    assert peak(12) < 1.2 * peak(3) < 40e6
    # Two unit normals whose means are 2 apart cross at Phi(-1).
    assert dskv.evaluate(scores, is_target).eer == pytest.approx(0.1587, abs=0.005)


@pytest.mark.parametrize("norm", ["s", "as"])
def test_normalisation_never_holds_all_cohort_scores(norm):
    tests, cohort = (np.random.default_rng(n).standard_normal((n, 8), np.float32) for n in (16_000, 2_000))
    backend = dskv.Backend().with_norm(norm, cohort)
    assert peak_bytes(lambda: backend.score(tests[:5], tests).to_numpy()) < len(tests) * len(cohort) * 4 / 4


@pytest.mark.parametrize("name", ["v.ark", "v.zarr"])
def test_mean_score_reads_scattered_vectors_once(name, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    vectors, read = random.standard_normal((12_000, 4), np.float32), []
    dskv.save_embeddings(vectors, tmp_path / name)
    models = dict(enumerate(random.permutation(len(vectors)).reshape(-1, 2).tolist()))
    backend = dskv.Backend().with_options(enroll_rule="mean-score")
    scores = backend.score(tmp_path / name, vectors[:3], enroll_map=models)
    for kind, method in ((mapped_vectors.MappedRows, "gather"), (store.StoredArray, "__getitem__")):
        original = getattr(kind, method)

        def counted(self, rows, original=original):
            read.append(len(values := original(self, rows)))
            return values

        monkeypatch.setattr(kind, method, counted)
    with dskv.cluster(work_dir=tmp_path):
        values = scores.to_numpy()
    # A fixed sample decides whether the cosines need float64.
    assert sum(read) == len(vectors) + near_parallel.SAMPLE_RUNS * near_parallel.RUN_ROWS
    assert np.array_equal(values, backend.score(vectors, vectors[:3], enroll_map=models).to_numpy())
