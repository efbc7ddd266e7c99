"""`find_speakers`: labels for unlabelled vectors."""

import logging
import math
from dataclasses import replace
from typing import Annotated

import numpy as np

from dskv.adaptation.clustering import components, nearest_others
from dskv.adaptation.directions import Directions, directions_of
from dskv.adaptation.found_speakers import FoundSpeakers
from dskv.adaptation.linkage import Tree, average_linkage
from dskv.adaptation.one_voice import MOST_SESSION_SILHOUETTE, SESSION_SILHOUETTE, are_all_alike, evened
from dskv.adaptation.pseudo_speakers import cluster_sums, confidences, guess_speakers
from dskv.backend.backend import Backend, BackendLike, as_backend
from dskv.backend.parts import require_dim
from dskv.backend.prepared import Prepared, join_prepared
from dskv.backend.scorers.base import Batch
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.plda import Plda
from dskv.backend.transforms import apply_chain, squared_lengths
from dskv.data.arrays import row_runs
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.data.ids import factorize
from dskv.data.trials import TrialList
from dskv.errors import InputError, option
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.types import EmbeddingsLike
from dskv.metrics.partitions import partition_accuracy
from dskv.options import Option, takes_options
from dskv.threads import one_blas_thread

# Where scores do not average as vectors do, a merge's mean score is taken over so many of its pairs.
SAMPLED_PAIRS = 16
logger = logging.getLogger("dskv")


@takes_options
def find_speakers(
    embeddings: EmbeddingsLike,
    model: BackendLike | None = None,
    *,
    speakers: Annotated[int | None, Option(least=1)] = None,
    threshold: float | None = None,
    selection: SelectionOptions,
) -> FoundSpeakers:
    """Group vectors by speaker, without labels and with no count or threshold to give.

    Speaker labels that are given take no part in the grouping. They measure it, by pairwise and BCubed F.

    Parameters
    ----------
    embeddings
        The vectors.
    model
        A back end whose steps or PLDA tell the speakers apart better than the cosine does.
    speakers
        The number of speakers, if it is known. With a threshold too, it is the fewest to merge down to.
    threshold
        Merge clusters as long as the mean score between them reaches this. The score is the model's, or
        without one the plain cosine.

    Returns
    -------
    Each segment's speaker and confidence, with the accuracy if there were true labels.

    Examples
    --------
    >>> import dskv
    >>> found = dskv.find_speakers(dskv.simulate(50, 3, 100, separation=40))
    >>> found.n_speakers, found.accuracy["pairwise_f"]
    (50, 1.0)
    """
    backend = replace(Backend() if model is None else as_backend(model), seen=())
    data = selection.open(embeddings, "the set of vectors")
    require_dim(backend, data)
    if speakers is not None and speakers > len(data):
        raise InputError(
            f"{data.origin}: {option('speakers', speakers)} is more than the number of vectors, {len(data):,}"
        )
    with one_blas_thread():
        directions = directions_of(backend, data, evened(data))
        if len(data) == 1:
            labels, confidence = np.zeros(1, np.intp), np.ones(1)
        elif threshold is None:
            labels, confidence = _by_silhouette(backend, data, directions, speakers)
        else:
            tree, scores = _scored_tree(backend, data, directions)
            labels = _numbered(tree.tops((scores >= threshold) & tree.level(speakers or 1)))
            confidence = confidences(directions, labels, tree.neighbours)
    return FoundSpeakers(data.ids, labels, confidence.round(4), _accuracy(data, labels))


def _by_silhouette(
    backend: Backend, data: Embeddings, directions: Directions, speakers: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the confidences, with this many speakers or with as many as there seem to be."""
    if directions.is_bare:
        logger.warning(
            "the model cannot tell the speakers of %s apart well, so they are found without it", data.origin
        )
    guess = guess_speakers(directions)
    labels = guess.labels
    if speakers is not None and speakers > labels.max() + 1:
        labels = guess.tree.tops(guess.tree.level(speakers))
    elif speakers is not None:
        labels = _merged_down(directions.vectors, labels, speakers)
    elif guess.silhouette < SESSION_SILHOUETTE and are_all_alike(backend, data):
        labels = np.zeros_like(labels)
        logger.warning(
            "%s: the vectors are all alike and form no distinct clusters, so they are taken for one "
            "speaker's. If they only share an offset, give a model that centres them, or the number of "
            "speakers (%s)",
            data.origin,
            option("speakers"),
        )
    elif guess.silhouette < MOST_SESSION_SILHOUETTE and are_all_alike(backend, data):
        logger.warning(
            "%s: the vectors are all alike, so their clusters may be one speaker's recording sessions. If "
            "you know the number of speakers, give it (%s)",
            data.origin,
            option("speakers"),
        )
    elif not guess.is_distinct:
        logger.warning(
            "%s: the clusters are not distinct (their silhouette is %.2f). Either most speakers have one "
            "segment, or the vectors are too weak for the labels to be trusted. A PLDA model may help, "
            "and so may the number of speakers (%s)",
            data.origin,
            guess.silhouette,
            option("speakers"),
        )
    labels = _numbered(labels)
    return labels, confidences(directions, labels, guess.tree.neighbours)


def _numbered(clusters: np.ndarray) -> np.ndarray:
    """Number clusters from 0 by first appearance."""
    _, firsts, places = np.unique(clusters, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]


def _merged_down(vectors: np.ndarray, labels: np.ndarray, speakers: int) -> np.ndarray:
    """Merge clusters by Ward's criterion, which places stray vectors before it joins two whole speakers."""
    while (spare := int(labels.max()) + 1 - speakers) > 0:
        sizes = np.bincount(labels)
        means = cluster_sums(vectors, labels) / sizes[:, None].astype(np.float32)
        nearest = nearest_others(Prepared(means), 1).rows[:, 0]
        costs = squared_lengths(means - means[nearest]) / (1 / sizes + 1 / sizes[nearest])
        cheapest = np.argsort(costs, kind="stable")[: math.ceil(spare / 2)]
        labels = components(len(sizes), cheapest, nearest[cheapest])[labels]
    return labels


def _scored_tree(backend: Backend, data: Embeddings, directions: Directions) -> tuple[Tree, np.ndarray]:
    """Return a tree, and for each node the back end's mean score between its two children."""
    scorer = backend.scorer
    if backend.normalisation is None and type(scorer) in (Cosine, Plda):
        tree = average_linkage(_prepared(backend, data))
        if backend.calibration is None:
            return tree, tree.heights
        return tree, backend.calibration.scale * tree.heights + backend.calibration.offset
    tree = average_linkage(Prepared(directions.vectors))
    first, second = tree.sampled_pairs(SAMPLED_PAIRS)
    pairs, places = np.unique(first * len(data) + second, return_inverse=True)
    rows, columns = (side.astype(np.int32) for side in np.divmod(pairs, len(data)))
    scores = backend.score(data, data, trials=TrialList(data.ids, data.ids, rows, columns)).to_numpy()
    return tree, np.r_[tree.heights[: len(data)], scores[places].reshape(first.shape).mean(axis=1)]


def _prepared(backend: Backend, data: Embeddings) -> Prepared:
    """Return float32 vectors and terms whose products are the scores, before any calibration."""
    parts = []
    for run in row_runs(data.vectors):
        vectors = data.read(run)
        with naming_faults(data.ids[run], data.origin):
            part = backend.scorer.prepare(Batch(apply_chain(backend.chain, vectors)))
        terms = None if part.terms is None else part.terms.astype(np.float32)
        parts.append(Prepared(part.vectors.astype(np.float32, copy=False), terms))
    return join_prepared(parts)


def _accuracy(data: Embeddings, labels: np.ndarray) -> dict[str, float] | None:
    """Measure the labels on those segments that have a true speaker."""
    if not data.has_speakers or not data.metadata["speaker"].count():
        return None
    truth = data.metadata["speaker"]
    names, codes = factorize(truth.drop_nulls())
    counts = {"n_true_speakers": len(names), "n_labelled": len(codes)}
    return partition_accuracy(codes, labels[truth.is_not_null().to_numpy()]) | counts
