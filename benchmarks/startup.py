"""Small jobs, which are mostly start-up."""

import sys

import numpy as np

from benchmarks.harness import DSKV, Table, whole


def run(folder):
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 50_000)
    pairs = [
        f"e{first}.wav t{place}.wav" for place, first in enumerate(random.integers(0, 9_000, len(labels)))
    ]
    for name, values in (
        ("key", labels),
        ("scores", np.round(3 * labels + random.standard_normal(len(labels)), 5)),
    ):
        (folder / name).write_text(
            "".join(f"{value} {pair}\n" for value, pair in zip(values, pairs, strict=True))
        )
    table = Table("Start-up")
    numpy = table.time(
        "python -c 'import numpy'", whole([sys.executable, "-c", "import numpy"], folder, 7)[0]
    )
    helped = table.time("dskv --help", whole([*DSKV, "--help"], folder, 7)[0])
    measured = table.time(
        "dskv metrics, 50,000 trials", whole([*DSKV, "metrics", "scores", "--key", "key"], folder, 7)[0]
    )
    table.target("--help, times NumPy's import", helped / numpy, at_most=3)
    table.target("metrics, times NumPy's import", measured / numpy, at_most=10)
    return [table]
