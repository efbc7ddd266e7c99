"""`find-speakers` and the default `adapt` on many vectors, against one pass over all pairs."""

import dskv
from benchmarks.harness import DSKV, Table, best_time, product_floor, whole

DIM = 192


def run(folder, count=200_000):
    dskv.adapt(dskv.simulate(500, 10, DIM, separation=25))
    floor = product_floor(count, count, DIM) / 2
    table = Table(f"Finding speakers: {count:,} x {DIM}")
    table.time("floor: one pass over all pairs", floor)
    for each in (20, 4):
        data, found = dskv.simulate(count // each, each, DIM, separation=25), []
        seconds = best_time(lambda: found.append(dskv.find_speakers(data)), 1, warm=False)  # noqa: B023
        table.time(f"find_speakers, {each} vectors a speaker", seconds)
        table.note(f"pairwise F {found[0].accuracy['pairwise_f']:.3f}")
        table.target("times the floor", seconds / floor, at_most=3)
    seconds = table.time("adapt, 4 vectors a speaker", best_time(lambda: dskv.adapt(data), 1, warm=False))
    table.target("times the floor", seconds / floor, at_most=3)
    return [table]


def million(folder, count=1_000_000):
    dskv.save_embeddings(dskv.simulate(count // 20, 20, DIM, separation=25), folder / "vectors.zarr")
    table = Table(f"Finding speakers, whole commands: {count:,} x {DIM}, 20 vectors a speaker")
    for name, output in (("find-speakers", "utt2spk"), ("adapt", "model.zarr")):
        seconds, gigabytes = whole([*DSKV, name, "vectors.zarr", "-o", output], folder, repeats=1)
        table.time(f"dskv {name}", seconds, gigabytes)
        table.target("GB", gigabytes, at_most=4)
    return [table]
