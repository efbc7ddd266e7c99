"""The same jobs on hosts that share a folder with the client, and on hosts that share nothing.

The hosts are network and mount namespaces on this machine, so this needs root. They talk over TLS.
"""

import uuid

import dskv
from benchmarks.harness import Table, best_time
from benchmarks.inputs import shuffled
from benchmarks.snns import NEIGHBOURS
from dskv.data.simulation import simulate_challenge
from tests.deploy.hosts import running_hosts


def run(folder, scale=1.0):
    with running_hosts(folder) as on_client:
        yield on_client(snns, scale, seconds=3600)
        yield on_client(cosine, scale, seconds=3600)


def small(folder):
    """A fifth of each side, to try the set-up."""
    return run(folder, scale=0.2)


def snns(hosts, scale):
    task = simulate_challenge(scale=scale)
    neighbors = round(NEIGHBOURS * scale)

    def job(dev, enroll, test):
        backend = dskv.train(dev, scorer="snns", neighbors=neighbors)
        return backend.score(enroll, test, enroll_map=task.enrolment).evaluate()

    title = f"SNNS to metrics, m = {neighbors:,} of {len(task.dev):,}"
    return compare(hosts, title, job, [task.dev, task.enroll, task.test], repeats=3)


def cosine(hosts, scale):
    sides = shuffled(round(10_000 * scale), 10, 256, separation=7.0)
    count = sides[0].sizes["segment"]

    def job(enroll, test):
        return dskv.Backend().score(enroll, test).evaluate()

    # Past 10^9 trials, so that the workers load the same kernels as the whole job needs.
    compare(hosts, "warm-up", job, [side.isel(segment=slice(35_000)) for side in sides], repeats=1)
    return compare(hosts, f"cosine to metrics, {count:,} x {count:,} x 256", job, sides, repeats=1)


def compare(hosts, title, job, inputs, repeats):
    """Each run has a new client and a new work folder, so that it finds nothing from the one before."""
    table = Table(f"Two one-thread hosts: {title}")
    folders = {"a shared folder": hosts.shared, "nothing shared": hosts.private}
    times, results = {name: [] for name in folders}, []
    for _ in range(repeats):
        for name, folder in folders.items():
            paths = [folder / f"{number}.zarr" for number in range(len(inputs))]
            for embeddings, path in zip(inputs, paths, strict=True):
                dskv.save_embeddings(embeddings, path, overwrite=True)
            with hosts.connect(workers=2), dskv.cluster(work_dir=folder / uuid.uuid4().hex):
                times[name].append(best_time(lambda paths=paths: results.append(job(*paths)), 1, warm=False))
    assert all(result == results[0] for result in results)
    shared, private = (table.time(f"stores and work folder, {name}", min(times[name])) for name in folders)
    table.target("nothing shared, times a shared folder", private / shared, at_most=1.3)
    return table
