"""What `--dry-run` estimates of a command's time and memory, against what the command then takes.

`python -m benchmarks.estimates [--threads N,...] [JOB ...]` runs some of the jobs. Each runs only once, so
its kernels must have been compiled before, as by an earlier run.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import dskv
from benchmarks import projection, shapes
from benchmarks.harness import DSKV, Table, whole
from dskv.data.simulation import simulate_embeddings

THREADS = 2, 16
WORST_RATIO = 1.5


def of_shape(make):
    def job(folder):
        made = make(folder, 1)
        return made.title, made.command

    return job


def all_pairs(per_speaker):
    def job(folder):
        vectors = simulate_embeddings(60_000 // per_speaker, per_speaker, 192, separation=15)
        dskv.save_embeddings(vectors, folder / "all.zarr")
        return f"all pairs of 60,000 x 192, {30_000 * (per_speaker - 1):,} targets", "evaluate all.zarr"

    return job


def text(folder):
    shapes.labelled_sides(folder, 1_300, 9_600, 600, 1_000)
    return "1,300 x 9,600 x 600 to text", "score enroll.npy test.npy -o scores.txt"


JOBS = {make.__name__.replace("_", "-"): of_shape(make) for make in shapes.SHAPES} | {
    "few-targets": all_pairs(10),
    "many-targets": all_pairs(1_500),
    "text": text,
    "store": lambda folder: projection.score(folder, 0.3),
    "snns": lambda folder: projection.snns(folder, 0.045),
    "as-norm": lambda folder: projection.as_norm(folder, 0.2),
    "search": lambda folder: projection.search(folder, 0.13),
}


def run(folder, names=JOBS, threads=THREADS):
    for name in names:
        with tempfile.TemporaryDirectory(dir=folder) as inside:
            title, words = JOBS[name](Path(inside))
            table = Table(f"Estimates, {name}: {title}")
            for count in threads:
                compare(table, [*DSKV, *words.split(), "--threads", str(count)], inside)
        yield table


def compare(table, command, folder):
    if "-o" in command:
        command = [*command, "--overwrite"]
    seconds, gigabytes = whole(command, folder, repeats=1)
    planned, planned_gigabytes = estimate(command, folder)
    table.note(
        f"--threads {command[command.index('--threads') + 1]}: estimated {planned:.1f} s and "
        f"{planned_gigabytes:.2f} GB, measured {seconds:.1f} s and {gigabytes:.2f} GB"
    )
    for name, ratio in (("time", planned / seconds), ("memory", planned_gigabytes / gigabytes)):
        table.target(f"  {name}, the larger times the smaller", max(ratio, 1 / ratio), at_most=WORST_RATIO)


def estimate(command, folder):
    """The seconds and the gigabytes that a dry run prints."""
    printed = subprocess.run([*command, "--dry-run"], cwd=folder, capture_output=True, text=True)
    if printed.returncode:
        raise SystemExit(f"{' '.join(command)} --dry-run failed:\n{printed.stderr[-2000:]}")
    found = (
        re.search(rf"{row} +about ([\d,.]+)", printed.stdout)[1] for row in ("Time", "Memory per worker")
    )
    return [float(number.replace(",", "")) for number in found]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimates")
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--threads", type=lambda text: list(map(int, text.split(","))), default=THREADS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="dskv-benchmark-") as folder:
        for table in run(Path(folder), arguments.names or JOBS, arguments.threads):
            print(table, flush=True)


if __name__ == "__main__":
    main()
