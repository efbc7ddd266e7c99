"""Timing, and the table that puts dskv, its peers and the floor side by side."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

DSKV = [str(Path(sys.executable).with_name("dskv"))]
# A child's peak memory starts at its parent's, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_time(function, repeats=3, warm=True):
    """The least wall time of a call in this process, in seconds."""
    if warm:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def whole(command, folder, repeats=2):
    """The least seconds of a command from start to exit, and the peak GB of its largest process."""
    runs = []
    for _ in range(repeats):
        words = [sys.executable, "-c", MEASURE, *map(str, command)]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(words[3:])} failed:\n{done.stderr[-2000:]}")
        runs.append([float(value) for value in done.stdout.split()])
    return min(seconds for seconds, _ in runs), max(peak for _, peak in runs) * 1024 / 1e9


def product_floor(rows, columns, dim):
    """Seconds for NumPy's bare float32 product of that shape on all cores, scaled up from its best rate."""
    random = np.random.default_rng(0)
    left, right = (random.standard_normal((min(size, 8192), dim), np.float32) for size in (rows, columns))
    out = np.empty((len(left), len(right)), np.float32)
    return best_time(lambda: np.matmul(left, right.T, out=out), 5) * rows * columns / out.size


def kaldi_folder():
    """Kaldi's programs, put on the PATH, or None."""
    folder = os.environ.get("DSKV_KALDI_BIN")
    if folder:
        os.environ["PATH"] += os.pathsep + str(Path(folder).resolve())
    return folder


@dataclass
class Table:
    """One job's measurements and targets."""

    title: str
    lines: list = field(default_factory=list)
    missed: int = 0

    def time(self, name, seconds, gigabytes=None):
        self.lines.append(f"  {name:<46}{seconds:9.3f} s" + (f"{gigabytes:8.2f} GB" if gigabytes else ""))
        return seconds

    def note(self, text):
        self.lines.append(f"  {text}")

    def target(self, name, value, at_least=None, at_most=None):
        met = value >= at_least if at_most is None else value <= at_most
        self.missed += not met
        wanted = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
        self.lines.append(f"  {name:<46}{value:9.2f}    {'met' if met else 'MISSED'} ({wanted})")

    def __str__(self):
        return "\n".join([self.title, *self.lines, ""])
