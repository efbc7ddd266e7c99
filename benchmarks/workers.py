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

    def cosine():
        return dskv.Backend().score(*sides).evaluate()

    jobs = {
        "cosine to metrics, 40,000 x 40,000 x 256": cosine,
        "challenge SNNS to metrics": lambda: snns.score(
            task.enroll, task.test, enroll_map=task.enrolment
        ).evaluate(),
    }
    yield from (compare(title, job) for title, job in jobs.items())
    for side, path in zip(shuffled(10_000, 10, 256, separation=7.0), sides, strict=True):
        dskv.save_embeddings(side, path, overwrite=True)
    small = dskv.simulate(500, 10, 256)
    yield compare("cosine to metrics, 10^10 trials", cosine, lambda: dskv.Backend().score(small).evaluate())


def compare(title, job, warm_up=None):
    """A long job runs once, after `warm_up` has loaded its kernels."""

    def seconds():
        (warm_up or job)()
        return best_time(job, 1 if warm_up else 3, warm=False)

    table = Table(f"Worker processes: {title}")
    with dskv.cluster(threads=2):
        threads = table.time("two threads", seconds())
    times = {}
    for workers in (1, 2):
        with dskv.cluster("local", workers=workers):
            times[workers] = table.time(f"{workers} x one-thread worker, start-up aside", seconds())
    table.target("two workers, times two threads", times[2] / threads, at_most=1.25)
    table.target("two workers, times as fast as one", times[1] / times[2], at_least=1.8)
    return table
