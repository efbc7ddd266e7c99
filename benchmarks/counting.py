"""All pairs to metrics: with few and many targets, with options, and at the largest shapes."""

import json
import math
import os

import numpy as np

import dskv
from benchmarks.harness import DSKV, Table, best_time, product_floor, whole

VECTORS, DIM = 60_000, 192
# Each speaker's vectors, which give 0.3, 5 and 45 million targets, and the target against the floor.
PER_SPEAKER = {11: 1.3, 168: 1.5, 1500: 2}
OPTIONS = {
    "--pairs": ({"pairs": "same.gender and not same.session"}, 1.2),
    "--by": ({"by": "gender"}, 1.5),
    "--ci": ({"ci": True}, 1.5),
}
FACE_PAIRS = 1_600_000**2 / 2


def run(folder):
    for per_speaker, target in PER_SPEAKER.items():
        yield many_targets(folder, per_speaker, target)
    yield with_options()


def voices(sizes, dim, is_shuffled=True):
    """Synthetic vectors of speakers who have these numbers of them. Their cosine EER is about 2%."""
    random = np.random.default_rng(0)
    speakers = np.repeat(np.arange(len(sizes)), sizes)
    places = random.permutation(len(speakers)) if is_shuffled else np.arange(len(speakers))
    likeness = 4 / math.sqrt(dim)
    means = random.standard_normal((len(sizes), dim), np.float32) * math.sqrt(likeness / (1 - likeness))
    vectors = random.standard_normal((len(places), dim), np.float32)
    vectors += means[speakers[places]]
    speakers = speakers[places]
    return dskv.embeddings(
        vectors, speaker=speakers.astype(str), gender=np.array(["f", "m"])[speakers % 2], session=places // 4
    )


def many_targets(folder, per_speaker, target):
    data = voices(np.full(VECTORS // per_speaker, per_speaker), DIM)
    count = data.sizes["segment"]
    dskv.save_embeddings(data, folder / "all.zarr", overwrite=True)
    results = []
    seconds = best_time(lambda: results.append(dskv.Backend().score(data).evaluate()), 2, warm=False)
    table = Table(f"Counting: all pairs of {count:,} x {DIM}, in random order")
    table.note(f"{results[0].n_target:,} targets, EER {results[0].eer:.2%}")
    table.time("dskv", seconds)
    floor = table.time("floor", product_floor(count, count // 2, DIM))
    command = whole([*DSKV, "evaluate", "all.zarr"], folder, repeats=1)
    table.time("dskv, whole", *command)
    table.target("times the floor", seconds / floor, at_most=target)
    table.target("GB, whole", command[1], at_most=1)
    return table


def with_options():
    data = voices(np.full(VECTORS // 20, 20), DIM)

    def seconds(**options):
        return best_time(lambda: dskv.Backend().score(data).evaluate(**options), 2, warm=False)

    table = Table(f"Counting with options: all pairs of {VECTORS:,} x {DIM}, in random order")
    plain = table.time("no option", seconds())
    for name, (options, target) in OPTIONS.items():
        table.target("times the plain job", table.time(name, seconds(**options)) / plain, at_most=target)
    return table


def voxceleb2(folder, scale=1):
    """1,092,009 vectors of 5,994 speakers, who have 20 to 500 each. It takes about half a core-hour."""
    count, n_speakers = round(1_092_009 * scale), round(5_994 * scale)
    sizes = 20 + 480 * np.linspace(0, 1, n_speakers) ** 1.96
    sizes = np.diff(np.round(np.append(0, np.cumsum(sizes)) * count / sizes.sum())).astype(int)
    table, seconds, gigabytes, floor = largest("VoxCeleb2's shape", folder, sizes, DIM)
    table.target("times the floor", seconds / floor, at_most=1.5)
    table.target("GB, whole", gigabytes, at_most=2 + 0.05 * (os.cpu_count() - 1))
    return [table]


def faces(folder, scale=1):
    """A tenth of the pairs of 1.6 million vectors of 512 dimensions and 242,000 identities."""
    share = scale / math.sqrt(10)
    sizes = 1 + np.random.default_rng(0).poisson(1_600_000 / 242_000 - 1, round(242_000 * share))
    rates = ",".join(f"1e-{power}" for power in range(3, 10))
    table, seconds, _, floor = largest("A face benchmark's shape", folder, sizes, 512, "--fa-rates", rates)
    table.note(f"{seconds / floor:.2f} times the floor")
    table.time("projected to 1.6 million vectors", seconds * FACE_PAIRS / (sizes.sum() ** 2 / 2))
    return [table]


def largest(title, folder, sizes, dim, *options):
    """One run of the whole command. Returns the table, the seconds, the gigabytes and the floor's seconds."""
    count = int(sizes.sum())
    dskv.save_embeddings(voices(sizes, dim, is_shuffled=False), folder / "all.zarr")
    table = Table(f"{title}: all pairs of {count:,} x {dim}, sorted by speaker")
    command = ["sh", "-c", 'exec "$@" > result.json', "sh", *DSKV, "evaluate", "all.zarr", "--json", *options]
    seconds, gigabytes = whole(command, folder, repeats=1)
    result = json.loads((folder / "result.json").read_text())
    table.note(
        f"{result['n_target']:,} targets, {result['n_nontarget']:,} non-targets, EER {result['eer']:.2%}"
    )
    table.note(
        "miss rates: " + ", ".join(f"{miss:.2%} at {rate}" for rate, miss in result["miss_at_fa"].items())
    )
    table.note(f"error bounds: {result.get('error_bounds', 'none')}")
    table.time("dskv, whole", seconds, gigabytes)
    return table, seconds, gigabytes, table.time("floor", product_floor(count, count // 2, dim))
