"""SNNS at the size of the i-vector challenge, and other searches for neighbours."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import dskv
from benchmarks.harness import DSKV, Table, best_time, product_floor, whole
from benchmarks.inputs import CHALLENGE_FILES, challenge, unit

NEIGHBOURS = 10_000


def plain_numpy(background, models, tests):
    """Float32 blocks on every core: a product, a partition, and a product of indicators."""
    background = unit(background)

    def indicators(block):
        similarities = unit(block) @ background.T
        least = np.partition(similarities, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS, None]
        return (similarities >= least).astype(np.float32)

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        enrolled = np.vstack(list(pool.map(indicators, np.array_split(models, 2))))
        blocks = pool.map(lambda block: enrolled @ indicators(block).T, np.array_split(tests, 20))
        return np.hstack(list(blocks)) / NEIGHBOURS


def at_challenge_size(folder):
    task = challenge(folder)
    background, tests = task.dev.vectors, task.test.vectors[:]
    models = task.enroll.vectors[:].reshape(-1, 5, task.dev.dim).mean(axis=1)

    def ours():
        return dskv.train(background, scorer="snns", neighbors=NEIGHBOURS).score(models, tests).to_numpy()

    table = Table(
        f"SNNS: {len(models) * len(tests):,} trials, m = {NEIGHBOURS:,} of {len(background):,} x 600"
    )
    seconds = table.time("dskv, vectors to scores", best_time(ours, 4))
    plain = table.time(
        "plain NumPy", best_time(lambda: plain_numpy(background, models, tests), 4, warm=False)
    )
    floor = table.time("floor", product_floor(len(models) + len(tests), *background.shape))
    assert np.abs(ours() - plain_numpy(background, models, tests)).max() < 5 / NEIGHBOURS
    labels = ["--utt2spk", "enroll.utt2spk", "--utt2spk", "test.utt2spk"]
    model = ["--train", "dev.scp", "--steps", "center,whiten,length-norm", "--scorer", "snns"]
    command = whole([*DSKV, "evaluate", *CHALLENGE_FILES, *labels, *model, "--neighbors", NEIGHBOURS], folder)
    table.time("dskv, whole: files, whitening, metrics", *command)
    table.target("times as fast as plain NumPy", plain / seconds, at_least=5)
    table.target("times the floor", seconds / floor, at_most=1.5)
    table.target("GB, whole", command[1], at_most=1.5)
    return table


def other_shapes():
    vectors = np.random.default_rng(0).standard_normal((1_002_000, 256), np.float32)
    background, models, tests = np.split(vectors, [1_000_000, 1_000_500])
    gallery, probes = background[:100_000], background[-10_000:]

    def small_sets():
        return dskv.train(background, scorer="snns", neighbors=50).score(models, tests).to_numpy()

    table = Table("Neighbours in other shapes, 256 dimensions")
    for name, job, rows, columns in (
        ("SNNS of 2,000, m = 50 of a million", small_sets, len(models) + len(tests), len(background)),
        ("best 10 of 100,000, for 10,000", partial(best, gallery, probes, 10), len(gallery), len(probes)),
        ("best 1,000 of those", partial(best, gallery, probes, 1000), len(gallery), len(probes)),
    ):
        seconds = table.time(name, best_time(job, 2, warm=False))
        table.target("times the floor", seconds / product_floor(rows, columns, 256), at_most=3)
    return table


def best(gallery, probes, k):
    return dskv.Backend().score(gallery, probes).top_k(k)


def run(folder):
    return [at_challenge_size(folder), other_shapes()]
