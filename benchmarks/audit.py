"""`python -m benchmarks.audit VECTORS METADATA` plants faults in a labelled set, and counts those found."""

import argparse
import math
from collections import defaultdict

import numpy as np

import dskv

PLANTED_SHARE = 0.01


def planted(speakers, random):
    """Return wrong labels, with the rows that got one and the speakers that were split and merged."""
    speakers = speakers.astype(object)
    names, counts = np.unique(speakers, return_counts=True)
    count = math.ceil(PLANTED_SHARE * len(names))
    split, merged, absorbed = random.choice(names[counts >= 4], (3, count), replace=False)
    untouched = np.setdiff1d(names, [split, merged, absorbed])
    rows = np.flatnonzero(np.isin(speakers, untouched))
    wrong = random.choice(rows, math.ceil(PLANTED_SHARE * len(speakers)), replace=False)
    for row in wrong:
        speakers[row] = random.choice(untouched[untouched != speakers[row]])
    for name in split:
        own = np.flatnonzero(speakers == name)
        speakers[own[len(own) // 2 :]] = f"{name}+"
    for name, other in zip(merged, absorbed, strict=True):
        speakers[speakers == other] = name
    return speakers, wrong, split, merged


def found_shares(data, draws):
    """Return the share of each kind of planted fault that the audit finds."""
    found = defaultdict(list)
    for seed in range(draws):
        speakers, wrong, split, merged = planted(data.speaker.values, np.random.default_rng(seed))
        table = dskv.audit(data.assign(speaker=("segment", speakers))).to_polars()
        segments = table.filter(finding="mislabelled")["segment"]
        pairs = table.filter(finding="same-person").select("speaker", "other_speaker").rows()
        found["wrong labels"] += [each in segments for each in data.segment.values[wrong]]
        found["split speakers"] += [{each, f"{each}+"} in map(set, pairs) for each in split]
        found["merged speakers"] += [each in table.filter(finding="two-people")["speaker"] for each in merged]
    return {kind: float(np.mean(each)) for kind, each in found.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("vectors")
    parser.add_argument("metadata")
    parser.add_argument("--draws", type=int, default=50)
    arguments = parser.parse_args()
    data = dskv.read_embeddings(arguments.vectors, metadata=arguments.metadata)
    print("Findings in the set as it is:", dskv.audit(data).counts)
    for kind, share in found_shares(data, arguments.draws).items():
        print(f"Found {share:.1%} of the planted {kind}.")


if __name__ == "__main__":
    main()
