"""The pairwise F of `find_speakers` on real embeddings, whole and in seeded subsets.

    python -m benchmarks.real_speakers DATA_FOLDER

The folder holds `ecapa`, `speechocean762` and `librispeech`. If the package infomap is installed, a second
figure is the best that it reaches on the graph of 50 nearest neighbours, with the true labels choosing the
threshold and whether to centre.
"""

import importlib.util
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import dskv
from benchmarks.harm import speaker_numbers
from benchmarks.inputs import unit
from dskv.metrics.partitions import partition_accuracy

SETS = {
    "ECAPA, VoxCeleb1-O": ("ecapa/vox1o", "ecapa/vox1o", None),
    "ECAPA, LibriSpeech": ("ecapa/libri", "ecapa/libri", None),
    "CAM++, speechocean762": ("speechocean762/campplus", "speechocean762/utts", "split = test"),
    "d-vectors, speechocean762": ("speechocean762/dvector", "speechocean762/utts", "split = test"),
    "i-vectors, speechocean762": ("speechocean762/ivector_mfcc", "speechocean762/utts", "split = test"),
    "d-vectors, LibriSpeech": ("librispeech/dvector", "librispeech/utts", None),
}
# Each speaker keeps at most one of these numbers of vectors.
SHAPES = {
    "Whole": [10_000],
    "2 to 4 a speaker": [2, 3, 4],
    "2 a speaker": [2],
    "1 to 60 a speaker": [1, 1, 2, 3, 4, 8, 60],
    "1, or 3 for a quarter": [1, 1, 1, 3],
}
NEIGHBOURS = 50


def subsets(speakers: np.ndarray, counts: list[int]) -> Iterator[np.ndarray]:
    """The rows of three draws, or of one if nothing is left out."""
    for seed in (1, 2, 3) if counts != SHAPES["Whole"] else (1,):
        random = np.random.default_rng(seed)
        rows = random.permutation(len(speakers))
        turns = pl.DataFrame({"speaker": speakers[rows]}).select(pl.int_range(pl.len()).over("speaker"))
        yield rows[turns.to_numpy()[:, 0] < random.choice(counts, speakers.max() + 1)[speakers[rows]]]


def infomap_fs(vectors: np.ndarray, speakers: np.ndarray) -> Iterator[float]:
    """Pairwise F at thresholds that drop various shares of the true links."""
    import infomap

    for points in (unit(vectors), unit(vectors - vectors.mean(axis=0))):
        cosines = points @ points.T - 2 * np.eye(len(points), dtype=np.float32)
        count = min(NEIGHBOURS, len(points) - 1)
        nearest = np.argpartition(-cosines, count - 1)[:, :count]
        weights = np.take_along_axis(cosines, nearest, axis=1)
        shares = [0.001, 0.01, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6]
        for threshold in np.quantile(weights[speakers[nearest] == speakers[:, None]], shares):
            rows, ranks = np.nonzero(weights >= max(threshold, 1e-3))
            graph = infomap.Infomap("--two-level --directed --silent --seed 1")
            graph.add_links(np.c_[rows, nearest[rows, ranks], weights[rows, ranks]])
            modules = graph.run().modules()
            labels = len(points) + 1 + np.arange(len(points))
            labels[list(modules)] = list(modules.values())
            yield partition_accuracy(speakers, labels)["pairwise_f"]


def main() -> None:
    logging.getLogger("dskv").setLevel(logging.ERROR)
    folder = Path(sys.argv[1])
    print("| Vectors |", *(f"{shape} |" for shape in SHAPES))
    for name, (file, table, where) in SETS.items():
        data = dskv.read_embeddings(folder / f"{file}.npy", metadata=folder / f"{table}.tsv", where=where)
        vectors, speakers = data["vector"].values.astype(np.float32), speaker_numbers(data)
        cells = []
        for counts in SHAPES.values():
            draws = [(vectors[rows], speakers[rows]) for rows in subsets(speakers, counts)]
            ours = [
                partition_accuracy(truth, dskv.find_speakers(x).labels)["pairwise_f"] for x, truth in draws
            ]
            cell = f"{np.mean(ours):.3f}"
            if importlib.util.find_spec("infomap"):
                cell += f" / {np.mean([max(infomap_fs(*draw)) for draw in draws]):.3f}"
            cells.append(f"{cell} |")
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()
