"""Cosine, adaptive S-norm and metrics at the size of VoxCeleb1-E."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import dskv
from benchmarks.harness import DSKV, Table, best_time, product_floor, whole

VECTORS, TRIALS, COHORT, PER_SPEAKER = 145_160, 579_818, 5_994, 40


def run(folder):
    vectors = dskv.simulate(VECTORS // PER_SPEAKER, PER_SPEAKER, 256, separation=10)
    cohort = dskv.simulate(COHORT, 1, 256, seed=1, separation=10)
    random = np.random.default_rng(0)
    first, is_target = np.arange(TRIALS) % VECTORS, random.random(TRIALS) < 0.5
    mate = (
        first // PER_SPEAKER * PER_SPEAKER + (first + random.integers(1, PER_SPEAKER, TRIALS)) % PER_SPEAKER
    )
    second = np.where(is_target, mate, random.integers(0, VECTORS, TRIALS))
    is_target, ids = first // PER_SPEAKER == second // PER_SPEAKER, pl.Series(vectors.segment.values.tolist())
    key = pl.DataFrame({"label": is_target.astype(int), "first": ids[first], "second": ids[second]})
    key.write_csv(folder / "key", separator=" ", include_header=False)
    dskv.save_embeddings(vectors, folder / "vox.npy")
    dskv.save_embeddings(cohort, folder / "cohort.npy")
    trials = dskv.read_trials(folder / "key")

    def ours():
        return dskv.Backend().with_norm("as", cohort, top=300).score(vectors, trials=trials).evaluate()

    table = Table(f"Cosine, AS-norm and metrics: {TRIALS:,} trials, {VECTORS:,} x 256, cohort {COHORT:,}")
    seconds = table.time("dskv", best_time(ours))
    floor = table.time("floor", product_floor(VECTORS, COHORT, 256))
    command = whole(
        [*DSKV, "evaluate", "vox.npy", "--trials", "key", "--norm", "as", "--cohort", "cohort.npy"], folder
    )
    table.time("dskv, whole", *command)
    plain = table.time(
        "plain NumPy, whole", *whole([sys.executable, Path(__file__).with_name("plain_asnorm.py")], folder)
    )
    table.target("times the floor", seconds / floor, at_most=1.6)
    table.target("times as fast as plain NumPy, whole", plain / command[0], at_least=2)
    table.target("GB, whole", command[1], at_most=1)
    return [table]
