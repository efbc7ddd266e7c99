"""10^10 trials to exact metrics."""

import dskv
from benchmarks.harness import DSKV, Table, best_time, product_floor, whole
from benchmarks.inputs import shuffled


def run(folder):
    enroll, test = shuffled(10_000, 10, 256, separation=7.0)
    for name, side in (("enroll", enroll), ("test", test)):
        dskv.save_embeddings(side, folder / f"{name}.zarr")
    dskv.Backend().score(enroll.isel(segment=slice(9000)), test).evaluate()
    results = []
    table = Table("Cosine to metrics: 100,000 x 100,000 x 256, in random order")
    seconds = best_time(lambda: results.append(dskv.Backend().score(enroll, test).evaluate()), 1, warm=False)
    table.note(f"{results[0].n_target:,} targets, EER {results[0].eer:.2%}")
    table.time("dskv", seconds)
    floor = table.time("floor", product_floor(100_000, 100_000, 256))
    command = whole([*DSKV, "evaluate", "enroll.zarr", "test.zarr"], folder, repeats=1)
    table.time("dskv, whole, all threads in one process", *command)
    table.target("times the floor", seconds / floor, at_most=1.3)
    table.target("GB, whole", command[1], at_most=1.5)
    return [table]
