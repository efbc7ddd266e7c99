"""Each command's projected speed-up on 64 threads, from a run on one.

The projected time is the time outside tasks, plus for each pass the longer of two: its tasks packed onto
the threads, and the time for which they and their scheduler hold the GIL. Starting Python is left out, and
reading tables counts as serial although polars shares it among threads. It knows nothing of memory bandwidth.

The job `projection` runs the main commands, each for just over 20 core-seconds, and `projection.others` runs
the rest. `python -m benchmarks.projection [--scale SHARE] [COMMAND ...]` runs any, or a share of their work.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl

import dskv
from benchmarks.audio import synthetic_frames
from benchmarks.harness import Table
from benchmarks.many_threads import IN_TASK, THREADS, Pass
from benchmarks.shapes import LABELLED, labelled_sides, save, write
from dskv.data.simulation import simulate_embeddings
from dskv.frontend.ivectors import compute_features

LONG_JOB_SECONDS, WANTED_SPEED_UP = 20, 40
SAMPLES_A_SECOND = 250
WARM_UP_SCALE = 0.002
SHOWN_STEPS = 3


def evaluate(folder, scale):
    count = round(130_000 * scale**0.5)
    dskv.save_embeddings(simulate_embeddings(count // 40, 40, 192, separation=10), folder / "all.zarr")
    return f"all pairs of {count:,} x 192", "evaluate all.zarr"


def score(folder, scale):
    count = round(25_000 * scale**0.5)
    labelled_sides(folder, count, count, 512, count // 10)
    return f"{count:,} x {count:,} x 512 to a store", "score enroll.npy test.npy -o scores.zarr"


def snns(folder, scale):
    models, tests = round(8_000 * scale**0.5), round(64_000 * scale**0.5)
    labelled_sides(folder, models, tests, 600, models // 5)
    save(folder, "background", 36_572, 600, 5_000, seed=2)
    dskv.train(folder / "background.npy", scorer="snns", neighbors=10_000).save(folder / "snns.zarr")
    return f"{models:,} x {tests:,}, m = 10,000 of 36,572 x 600", f"evaluate {LABELLED} --model snns.zarr"


def as_norm(folder, scale):
    count = round(140_000 * scale**0.5)
    ids, who = save(folder, "all", count, 256, count // 40)
    save(folder, "cohort", round(50_000 * scale**0.5), 256, 5_000, seed=2)
    first, second = np.random.default_rng(0).integers(count, size=(2, 4 * count))
    labels = pl.Series(["nontarget", "target"]).gather((who[first] % 2 == who[second] % 2).astype(np.uint8))
    write(folder / "key.txt", ids.gather(first), ids.gather(second), labels)
    return (
        f"{len(first):,} trials of {count:,} x 256, cohort {round(50_000 * scale**0.5):,}",
        "evaluate all.npy --trials key.txt --norm as --cohort cohort.npy",
    )


def search(folder, scale):
    gallery, tests = round(450_000 * scale**0.5), round(70_000 * scale**0.5)
    save(folder, "enroll", gallery, 192, gallery // 10)
    save(folder, "test", tests, 192, gallery // 10, seed=1)
    return f"best 10 of {gallery:,} x 192 for {tests:,}", "search enroll.npy test.npy -k 10 -o best.parquet"


def train(folder, scale):
    speakers = max(200, round(2_500 * scale))
    dskv.save_embeddings(simulate_embeddings(speakers, 150, 512, separation=10), folder / "dev.zarr")
    return (
        f"PLDA on {150 * speakers:,} x 512",
        "train dev.zarr --steps center,lda:150,length-norm --scorer plda -o model.zarr",
    )


def _other_domain(folder, count):
    model = dskv.train(simulate_embeddings(500, 8, 192, separation=15), "whiten,length-norm", "plda")
    model.save(folder / "plda.zarr")
    vectors = simulate_embeddings(count // 10, 10, 192, seed=1, separation=15, shift=1)
    dskv.save_embeddings(vectors, folder / "dev.zarr")
    return f"{len(vectors):,} x 192"


def train_dt(folder, scale):
    return _other_domain(
        folder, round(50_000 * scale**0.5)
    ), "train-dt dev.zarr --model plda.zarr -o new.zarr"


def adapt(folder, scale):
    return _other_domain(folder, round(150_000 * scale**0.5)), "adapt dev.zarr --model plda.zarr -o new.zarr"


def fuse(folder, scale):
    count = round(16_000 * scale**0.5)
    for name, dim in (("a", 16), ("b", 24)):
        sides = labelled_sides(folder, count, count, dim, count // 10)
        dskv.Backend().score(*sides()).save(folder / f"{name}.zarr")
    return f"two stores of {count:,} x {count:,}", "fuse a.zarr b.zarr -o fusion.zarr"


def _features(folder, segments):
    compute_features(synthetic_frames(max(segments, 40), 500)).save(folder / "features.zarr")
    return f"{max(segments, 40):,} segments of 500 frames x 60"


def train_ubm(folder, scale):
    title = _features(folder, round(2_000 * scale))
    return title, "train-ubm features.zarr --components 1024 --iterations 8 -o ubm.zarr"


def train_extractor(folder, scale):
    title = _features(folder, round(4_000 * scale))
    dskv.train_ubm(synthetic_frames(40, 500), components=512, iterations=1).save(folder / "ubm.zarr")
    return title, "train-extractor features.zarr --ubm ubm.zarr --dim 200 --iterations 4 -o extractor.zarr"


def extract(folder, scale):
    title = _features(folder, round(6_000 * scale))
    frames = synthetic_frames(40, 500)
    ubm = dskv.train_ubm(frames, components=1024, iterations=1)
    dskv.train_extractor(frames, ubm=ubm, dim=300, iterations=1).save(folder / "extractor.zarr")
    return title, "extract features.zarr --model extractor.zarr -o ivectors.zarr"


SCORING = evaluate, score, snns, as_norm, search
TRAINING = train, train_dt, adapt, fuse
AUDIO = train_ubm, train_extractor, extract
COMMANDS = {make.__name__.replace("_", "-"): make for make in SCORING + TRAINING + AUDIO}
MAIN = "evaluate", "search", "snns", "train"


def others(folder):
    return run(folder, [name for name in COMMANDS if name not in MAIN])


def run(folder, names=MAIN, scale=1.0):
    for name in names:
        with (
            tempfile.TemporaryDirectory(dir=folder) as small,
            tempfile.TemporaryDirectory(dir=folder) as full,
        ):
            COMMANDS[name](Path(small), WARM_UP_SCALE)
            title, words = COMMANDS[name](Path(full), scale)
            table = Table(f"Projection to {THREADS} threads, {name}: {title}")
            project(table, *profile(Path(small), Path(full), words.split()), name in MAIN and scale >= 1)
        yield table


def profile(warm_up, folder, words):
    """The command's CPU seconds, its passes, and the seconds for which each step's tasks held the GIL."""
    command = [sys.executable, "-m", "benchmarks.many_threads", warm_up, folder, *words]
    samples = folder / "samples.txt"
    if spy := shutil.which("py-spy"):
        options = f"record --gil --nonblocking --format raw --rate {SAMPLES_A_SECOND} --output"
        command = [spy, *options.split(), samples, "--", *command]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if not (folder / "passes.json").exists():
        raise SystemExit(f"dskv {' '.join(words)} failed:\n{done.stderr[-2000:]}")
    record = json.loads((folder / "passes.json").read_text())
    held = None
    if spy:
        held = Counter()
        for label, count in re.findall(rf"{IN_TASK}(\S+) .*;.* (\d+)$", samples.read_text(), re.MULTILINE):
            held[label] += int(count) / SAMPLES_A_SECOND * record["seconds"] / record["wall"]
    return record["seconds"], [Pass(**each) for each in record["passes"]], held


def project(table, seconds, passes, held, is_main=False):
    """Fill the table. A main job keeps its target on a machine that is quick enough to make it short."""
    steps = defaultdict(list)
    for each in passes:
        steps[each.label].append(each)
    outside = seconds - sum(each.work + each.scheduling for each in passes)
    lines = {}
    for label, step in steps.items():
        work = sum(each.work for each in step)
        share = min(held[label] / work, 1) if held and work else 0
        length = sum(max(each.packed, share * each.work + each.scheduling) for each in step)
        tasks = f"{len(step)} x {sum(each.tasks for each in step) / len(step):,.0f} tasks"
        lines[f"{label}: {tasks}, {work:.1f} s" + ("" if held is None else f", GIL {share:.1%}")] = length
    projected = outside + sum(lines.values())

    one_thread = table.time("one thread", outside + sum(each.work for each in passes))
    table.time(f"projected on {THREADS} threads", projected)
    table.time("  outside tasks", outside)
    for line, length in Counter(lines).most_common(SHOWN_STEPS):
        table.time(f"  {line}", length)
    if held is None:
        table.note("The GIL's share was left out, so this is too hopeful: pip install py-spy")
    if is_main or one_thread > LONG_JOB_SECONDS:
        table.target("projected speed-up", one_thread / projected, at_least=WANTED_SPEED_UP)
    else:
        table.note(f"projected speed-up {one_thread / projected:.1f}; a job this short has no target")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.projection")
    parser.add_argument("names", nargs="*", metavar="COMMAND", help=", ".join(COMMANDS))
    parser.add_argument("--scale", type=float, default=1.0, metavar="SHARE")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(COMMANDS):
        parser.error(f"unknown command {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="dskv-benchmark-") as folder:
        for table in run(Path(folder), arguments.names or MAIN, arguments.scale):
            print(table, flush=True)


if __name__ == "__main__":
    main()
