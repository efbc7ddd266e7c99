"""Exact search, a gallery and one pair, beside faiss's flat index.

faiss runs in a process of its own, in the Python that DSKV_FAISS_PYTHON names or else in this one.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import dskv
from benchmarks.harness import Table, best_time, product_floor
from dskv.kernels.products import VECTOR_BYTES

MODELS, TESTS, DIM, K = 200_000, 5_000, 256, 10


def faiss_seconds(gallery, tests, folder):
    """What faiss_search.py prints, or None if faiss is not installed."""
    np.save(folder / "gallery.npy", gallery)
    np.save(folder / "tests.npy", tests)
    python = os.environ.get("DSKV_FAISS_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import faiss"], capture_output=True).returncode:
        return None
    # The OpenBLAS inside faiss takes a new processor for an old one, and is then four times too slow.
    kernel = {"OPENBLAS_CORETYPE": "SkylakeX"} if VECTOR_BYTES == 64 else {}
    command = [python, Path(__file__).with_name("faiss_search.py"), "gallery.npy", "tests.npy", str(K)]
    done = subprocess.run(command, cwd=folder, env=os.environ | kernel, capture_output=True, check=True)
    return json.loads(done.stdout)


def median_milliseconds(function, tests):
    times = []
    for test in tests:
        start = time.perf_counter()
        function(test)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def many_tests(backends, gallery, tests, faiss):
    table = Table(f"Exact top {K} of {MODELS:,} for {TESTS:,} tests, {DIM} dimensions")
    floor = table.time("the floor", product_floor(MODELS, TESTS, DIM))
    cosine = backends["cosine"]
    seconds = table.time("cosine", best_time(lambda: cosine.score(gallery, tests).top_k(K), 2))
    table.target("times the floor", seconds / floor, at_most=0.5)
    if faiss:
        table.target("times as fast as faiss", table.time("faiss", faiss["all"]) / seconds, at_least=2)
        agree = np.mean(cosine.score(gallery, tests).top_k(K).best.rows[:, 0] == faiss["best"])
        table.note(f"faiss finds the same best model for {agree:.2%} of the tests")
    else:
        table.note("faiss is not installed")
    for name in ("cosine", "PLDA"):
        scores = backends[name].score(gallery, tests)
        threshold = float(np.median(scores.top_k(K).best.scores[:, -1]))  # This prepares the vectors.
        for job, search in (
            (f"top {K}", partial(scores.top_k, K)),
            ("above", partial(scores.above, threshold)),
        ):
            table.note(
                f"{name}, once prepared, {job}: {best_time(search, 1, False) / floor:.2f} times the floor"
            )
    return table


def one_test(backends, gallery, tests, faiss):
    table = Table(f"One test against a gallery of {MODELS:,}")
    if faiss:
        table.note(f"faiss: {1000 * faiss['one']:.2f} ms")
    for name in ("cosine", "PLDA"):
        start = time.perf_counter()
        enrolled = backends[name].enroll(gallery)
        table.time(f"{name}, enrolling", time.perf_counter() - start)
        milliseconds = median_milliseconds(partial(enrolled.identify, k=K), tests[:50])
        table.note(f"{name}: {milliseconds:.2f} ms")
        if faiss:
            table.target("times as fast as faiss", 1000 * faiss["one"] / milliseconds, at_least=2)
    return table


def one_pair(backends, gallery, tests):
    table = Table("One pair from Python, in ms")
    for name, backend in backends.items():
        for size, enrolment in (("", gallery[0]), (", 3 enrolment vectors", gallery[:3])):
            milliseconds = median_milliseconds(partial(backend.verify, enrolment), tests[:500])
            table.target(name + size, milliseconds, at_most=0.2)
    return table


def run(folder):
    speakers = dskv.simulate((MODELS + TESTS) // 5, 5, DIM).vector.values
    vectors = np.random.default_rng(0).permutation(speakers)
    gallery, tests = vectors[:MODELS], vectors[MODELS:]
    dev = dskv.simulate(2000, 5, DIM, seed=1)
    backends = {
        "cosine": dskv.Backend(),
        "PLDA": dskv.train(dev, scorer="plda", shrinkage=0),
        "LDA, cosine": dskv.train(dev, steps="center,lda:200"),
        "LDA, PLDA": dskv.train(dev, scorer="plda", shrinkage=0, steps="center,lda:200,length-norm"),
    }
    faiss = faiss_seconds(gallery, tests, folder)
    yield many_tests(backends, gallery, tests, faiss)
    yield one_test(backends, gallery, tests, faiss)
    yield one_pair(backends, gallery, tests)
