"""How well clusters agree with the true speakers."""

import numpy as np


def partition_accuracy(speakers: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """Return the pairwise and BCubed precision, recall and F, given two numberings of the segments from 0.

    Pairwise figures count pairs of segments, so large speakers weigh most. With no pairs to get wrong, they
    are 1. BCubed figures are means over the segments.
    """
    speaker_sizes, cluster_sizes = np.bincount(speakers)[speakers], np.bincount(clusters)[clusters]
    cells = speakers.astype(np.int64) * (int(clusters.max()) + 1) + clusters
    _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    shared = counts[places]

    def right_pairs(sizes: np.ndarray) -> float:
        pairs = int((sizes - 1).sum())
        return int((shared - 1).sum()) / pairs if pairs else 1.0

    both = {
        "pairwise": (right_pairs(cluster_sizes), right_pairs(speaker_sizes)),
        "bcubed": (float(np.mean(shared / cluster_sizes)), float(np.mean(shared / speaker_sizes))),
    }
    accuracy = {}
    for name, (precision, recall) in both.items():
        accuracy[f"{name}_precision"], accuracy[f"{name}_recall"] = precision, recall
        accuracy[f"{name}_f"] = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return accuracy
