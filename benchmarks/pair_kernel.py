"""What one pair costs on one core, in a tile and in a list. Run it with `--avx2` too."""

import numpy as np

from benchmarks.harness import Table, best_time
from dskv import kernels

ROWS, LISTED = 512, 100_000


def run(folder):
    random = np.random.default_rng(0)
    table = Table("The pair kernel, on one core")
    for name, vectors in (
        ("256 dimensions", random.standard_normal((2048, 256), np.float32)),
        ("SNNS sets of 36,608 bits", random.integers(0, 2**64, (2048, 572), np.uint64)),
    ):
        dense, listed = nanoseconds(vectors, random.integers(len(vectors), size=(2, LISTED)))
        table.note(f"{name}: {dense:.1f} ns in a tile; {listed:.0f} ns, or {listed / dense:.0f}x, in a list")
    return [table]


def nanoseconds(vectors, places):
    panels = kernels.pack(vectors)
    dense = best_time(lambda: kernels.dense_products(vectors[:ROWS], panels))
    listed = best_time(lambda: kernels.listed_products(vectors, vectors, *places))
    return 1e9 * dense / (ROWS * len(vectors)), 1e9 * listed / LISTED
