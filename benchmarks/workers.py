"""The same passes on threads and on worker processes."""

import dskv
from benchmarks.harness import Table, best_time
from benchmarks.inputs import shuffled
from benchmarks.snns import NEIGHBOURS
from dskv.data.simulation import simulate_challenge


def run(folder):
    sides = [folder / f"{name}.zarr" for name in ("enroll", "test")]
    for side, path in zip(shuffled(4_000, 10, 256, separation=7.0), sides, strict=True):
        dskv.save_embeddings(side, path)
    task = simulate_challenge()
    snns = dskv.train(task.dev, scorer="snns", neighbors=NEIGHBOURS)
    jobs = {
        "cosine to metrics, 40,000 x 40,000 x 256": lambda: dskv.Backend().score(*sides).evaluate(),
        "challenge SNNS to metrics": lambda: snns.score(
            task.enroll, task.test, enroll_map=task.enrolment
        ).evaluate(),
    }
    return [compare(title, job) for title, job in jobs.items()]


def compare(title, job):
    table = Table(f"Worker processes: {title}")
    with dskv.cluster(threads=2):
        threads = table.time("two threads", best_time(job, 2))
    times = {}
    for workers in (1, 2):
        with dskv.cluster("local", workers=workers):
            times[workers] = table.time(f"{workers} x one-thread worker, start-up aside", best_time(job, 2))
    table.target("two workers, times two threads", times[2] / threads, at_most=1.25)
    table.target("two workers, times as fast as one", times[1] / times[2], at_least=1.8)
    return table
