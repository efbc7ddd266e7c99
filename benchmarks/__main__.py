"""`python -m benchmarks [JOB ...]` prints dskv, its peers and the floor side by side, on synthetic data."""

import argparse
import compileall
import importlib
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

JOBS = ("snns", "metrics", "scale", "plda", "asnorm", "dt", "workers", "startup")
JOBS += ("intervals", "pairs", "audio", "training", "shapes", "files", "search", "counting")
# A module's `run`, or another function of it.
ON_REQUEST = (
    "drawing",
    "coverage",
    "threshold_coverage",
    "limits",
    "shapes.large",
    "files.large",
    "files.tree",
    "spoofing",
    "ranking",
    "counting.voxceleb2",
    "counting.faces",
    "hosts",
    "hosts.small",
    "speakers",
    "speakers.million",
    "pair_kernel",
    "projection",
    "projection.others",
    "estimates",
)
# They pin OpenBLAS to an older kernel, which would halve the speed of the peers and the floor.
SLOW_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# These hold numba, OpenBLAS and NumPy's own loops to the instructions of a processor without AVX-512.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"{', '.join(JOBS)} (the default: all of these), or {', '.join(ON_REQUEST)}"
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=choices)
    parser.add_argument("--avx2", action="store_true", help="run dskv and its peers without AVX-512")
    arguments = parser.parse_args()
    jobs = arguments.jobs or JOBS
    if unknown := set(jobs) - {*JOBS, *ON_REQUEST}:
        parser.error(f"unknown job {unknown.pop()}")
    for name in SLOW_SETTINGS:
        os.environ.pop(name, None)
    if arguments.avx2:
        os.environ.update(AVX2_ONLY)
    for package in importlib.util.find_spec("dskv").submodule_search_locations:
        compileall.compile_dir(package, quiet=1)

    missed = 0
    for job in jobs:
        module, _, function = job.partition(".")
        run = getattr(importlib.import_module(f"benchmarks.{module}"), function or "run")
        with tempfile.TemporaryDirectory(prefix="dskv-benchmark-") as folder:
            for table in run(Path(folder)):
                print(table, flush=True)
                missed += table.missed
    print(f"{missed} targets missed, on {os.cpu_count()} cores{' with AVX2 only' if arguments.avx2 else ''}")


if __name__ == "__main__":
    sys.exit(main())
