"""Guessing the speakers of unlabelled vectors, as a cut of Ward's tree.

Two criteria can place the cut. A PLDA's evidence finds speakers in weak vectors, and can tell that each has
only one. But it takes a recording session for a speaker if sessions differ more than the model expects. The
silhouette needs no model and keeps sessions together, but says little unless the clusters are distinct.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from dskv.adaptation.clustering import Merges, components, ward
from dskv.adaptation.covariances import Covariances
from dskv.adaptation.widening import generative_part, widened
from dskv.backend.backend import Backend
from dskv.backend.held_out import FEWEST_SPEAKERS
from dskv.backend.preparing import transformed
from dskv.backend.scorers.plda import Plda
from dskv.backend.statistics import Statistics, gather_statistics
from dskv.backend.transforms import project, squared_lengths
from dskv.data.arrays import row_runs, spans
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.engine.products import product
from dskv.engine.vectors import GroupSums

# The first guess of the mean size of a cluster, and how often it is estimated again.
FIRST_CLUSTER_SIZE = 4
SIZE_ESTIMATES = 3
# Clusters with a mean silhouette of this much are distinct. It is measured on about so many vectors.
DISTINCT_SILHOUETTE = 0.18
SILHOUETTE_VECTORS = 1000
# Up to three clusters are more often genders or channels than speakers, unless they have this silhouette.
STRONG_SILHOUETTE = 0.5
# Without a PLDA, the silhouette must beat that of vectors with no speakers by this factor.
LEAD_OVER_CHANCE = 1.3
# A back end is passed over if the bare vectors' silhouette is this many times the one in its own space,
# or if it is higher at all and the back end finds so many times as many clusters.
LEAD_OVER_MODEL = 1.25
SPLITTING = 1.5
# A second tree is built from at most this many vectors.
SECOND_TREE_VECTORS = 3000
# Clusters with fewer vectors than this on average are small.
SMALL_CLUSTER = 3


@dataclass(frozen=True)
class PseudoSpeakers:
    """A guess at the speakers of some vectors.

    Attributes
    ----------
    labels
        Each vector's cluster, numbered from 0 without gaps.
    groups
        Each vector's place in a coarser partition, which keeps a speaker with very many vectors whole.
    is_founded
        False if the vectors form no distinct clusters by cosine, and no PLDA finds large ones.
    is_bare
        True if the back end blurred the clusters, so they were found without it.
    """

    labels: np.ndarray
    groups: np.ndarray
    is_founded: bool = True
    is_bare: bool = False


def guess_speakers(backend: Backend, embeddings: Embeddings) -> PseudoSpeakers:
    """Cluster vectors by speaker, with any back end. Near copies should have been merged.

    A PLDA is first moved and widened to cover the vectors. Any other scorer gives way to centred cosine,
    after the back end's steps. A back end that overfits splits speakers, so it is passed over if the bare
    vectors form fewer and much more distinct clusters.
    """
    vectors = transformed(backend, embeddings).vectors
    if len(vectors) < 3:
        alone = np.arange(len(vectors))
        return PseudoSpeakers(alone, alone, is_founded=False)
    data = gather_statistics(Embeddings(embeddings.ids, vectors, origin=embeddings.origin), ())
    source = generative_part(backend)
    if source is None:
        guess, silhouette = _without_model(vectors, data)
        if not backend.chain:
            return guess
        if guess.labels.max() + 1 >= FEWEST_SPEAKERS:
            return _unless_blurred(guess, silhouette, embeddings)
        # A step that overfits can magnify one direction until it hides all others.
        bare, _ = _bare_guess(embeddings)
        return guess if bare is None else bare

    for run in row_runs(vectors):
        with naming_faults(embeddings.ids[run], embeddings.origin):
            source.points(vectors[run])
    plda = widened(Covariances.of(source), data, between_share=0.5)
    points = project(vectors - plda.mean, plda.transform)
    # The dot product of these weighs each dimension as the PLDA score does.
    directions = _unit(points * np.sqrt(plda.psi / (1 + 2 * plda.psi)))
    rounds = ward(directions)
    labels = _most_probable_cut(rounds, points, plda)
    distinct, silhouette = _most_distinct_cut(rounds, directions)
    own_silhouette = silhouette
    if silhouette < DISTINCT_SILHOUETTE and len(vectors) <= SECOND_TREE_VECTORS:
        # If the speakers are few, widening has taken their differences for noise.
        distinct, silhouette = _by_cosine(vectors - data.mean)
    if silhouette >= DISTINCT_SILHOUETTE and distinct.max() < labels.max():
        labels = distinct
    # An overfitted model takes chance neighbours for speakers, so small clusters need a second opinion.
    is_doubted = len(labels) < min(SMALL_CLUSTER * (labels.max() + 1), SECOND_TREE_VECTORS)
    is_founded = not is_doubted or _without_model(vectors, data)[0].is_founded
    guess = PseudoSpeakers(labels, _regrouped(points, labels, plda.psi), is_founded)
    return _unless_blurred(guess, own_silhouette, embeddings)


def _unless_blurred(guess: PseudoSpeakers, silhouette: float, embeddings: Embeddings) -> PseudoSpeakers:
    """Return a back end's guess, or that of the bare vectors if it is clearly better."""
    if silhouette >= STRONG_SILHOUETTE:
        return guess
    bare, bare_silhouette = _bare_guess(embeddings)
    if bare is None:
        return guess
    found, own = bare.labels.max() + 1, guess.labels.max() + 1
    lead = 1 if own >= SPLITTING * found else LEAD_OVER_MODEL
    return bare if found < own and bare_silhouette > lead * silhouette else guess


def _bare_guess(embeddings: Embeddings) -> tuple[PseudoSpeakers | None, float]:
    """Return the clusters of the vectors before any step, if they could be speakers, and their silhouette."""
    vectors = embeddings.read(slice(0, len(embeddings)))
    guess, silhouette = _without_model(vectors, gather_statistics(embeddings, ()))
    # A few clusters may be the channels that the back end rightly ignores.
    if not guess.is_founded or guess.labels.max() + 1 < FEWEST_SPEAKERS:
        return None, silhouette
    return replace(guess, is_bare=True), silhouette


def _without_model(vectors: np.ndarray, data: Statistics) -> tuple[PseudoSpeakers, float]:
    labels, silhouette = _by_cosine(vectors - data.mean)
    _, by_chance = _by_cosine(_shuffled(vectors, data))
    needed = max(DISTINCT_SILHOUETTE, min(LEAD_OVER_CHANCE * by_chance, STRONG_SILHOUETTE))
    return PseudoSpeakers(labels, labels, silhouette >= needed), silhouette


def _by_cosine(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    directions = _unit(vectors)
    return _most_distinct_cut(ward(directions), directions)


def _shuffled(vectors: np.ndarray, data: Statistics) -> np.ndarray:
    """Return centred vectors with the same covariance and no clusters: each principal axis is shuffled."""
    random = np.random.default_rng(0)
    sample = vectors[random.permutation(len(vectors))[:SECOND_TREE_VECTORS]]
    axes = np.linalg.eigh(data.covariance()).eigenvectors
    return random.permuted(product(sample - data.mean, axes), axis=0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(np.maximum(squared_lengths(vectors), np.finfo(float).tiny))
    return (vectors / sizes[:, None]).astype(np.float32)


def _most_distinct_cut(rounds: list[Merges], directions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the level cut of the tree that has the highest mean silhouette, and that silhouette."""
    count = len(directions)
    first, second = _by_height(rounds, directions)

    def labels_of(clusters: int) -> np.ndarray:
        return components(count, first[: count - clusters], second[: count - clusters])

    # Each search is on a finer grid of cluster counts, between the neighbours of the last one's best.
    found: dict[int, float] = {}
    fewest, most = 2, count - 1
    for steps in (2 * count.bit_length(), 9, 9):
        for clusters in set(np.geomspace(fewest, most, steps).round().astype(int).tolist()) - found.keys():
            silhouette = mean_silhouette(directions, labels_of(clusters))
            found[clusters] = silhouette if clusters > 3 or silhouette >= STRONG_SILHOUETTE else 0.0
        tried = sorted(found)
        best = max(tried, key=found.__getitem__)
        place = tried.index(best)
        fewest, most = tried[max(place - 1, 0)], tried[min(place + 1, len(tried) - 1)]
    return labels_of(best), found[best]


def _by_height(rounds: list[Merges], points: np.ndarray) -> Merges:
    """Return all merges, in the order of the rise in the sum of squares that each causes."""
    centres, sizes = points.copy(), np.ones(len(points), np.float32)
    heights = []
    for first, second in rounds:
        gaps = centres[second] - centres[first]
        shares = sizes[second] / (sizes[first] + sizes[second])
        heights.append(squared_lengths(gaps) * sizes[first] * shares)
        centres[first] += gaps * shares[:, None]
        sizes[first] += sizes[second]
    order = np.argsort(np.concatenate(heights), kind="stable")
    first, second = (np.concatenate(side)[order] for side in zip(*rounds, strict=True))
    return first, second


def mean_silhouette(directions: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean silhouette of unit vectors by cosine distance. A vector that is alone counts as 0."""
    sizes = np.bincount(labels)
    means = (GroupSums.of(directions, labels).sums / sizes[:, None]).astype(np.float32)
    sample = np.arange(0, len(labels), max(len(labels) // SILHOUETTE_VECTORS, 1))
    total = 0.0
    for run in spans(len(sample), 128):
        clusters = labels[sample[run]]
        size, own = sizes[clusters], (np.arange(len(clusters)), clusters)
        cosines = product(directions[sample[run]], means.T)
        inside = (1 - cosines[own]) * size / np.maximum(size - 1, 1)
        cosines[own] = -np.inf
        outside = 1 - cosines.max(axis=1)
        wider = np.maximum(np.maximum(inside, outside), np.finfo(np.float32).eps)
        total += float(((outside - inside) / wider)[size > 1].sum())
    return total / len(sample)


def _most_probable_cut(rounds: list[Merges], points: np.ndarray, plda: Plda) -> np.ndarray:
    """Return the union of two cuts, which split speakers for different reasons.

    The first keeps the data's own scale, and splits them if the within-speaker variance has grown. The second
    rescales to the model and trusts half of the between-speaker variance, and splits them if there are few.
    Equal lengths tame heavy tails in both.
    """
    psi = plda.psi
    squares = np.maximum(np.einsum("ij,ij,j->i", points, points, 1 / (1 + psi)), np.finfo(float).tiny)
    points = points / np.sqrt(squares)[:, None]
    cuts = _cut(rounds, points, squares.mean(), psi, 1.0), _cut(rounds, points, len(psi), psi, 0.5)
    # Nodes nest, and a parent has the higher number.
    return np.unique(np.maximum(*cuts), return_inverse=True)[1]


def _regrouped(points: np.ndarray, labels: np.ndarray, psi: np.ndarray) -> np.ndarray:
    """Join clusters by their distance. A speaker at the mean has no direction, so the tree scatters it."""
    sizes, sums = np.bincount(labels), GroupSums.of(points, labels).sums
    rounds = ward(sums / sizes[:, None] * np.sqrt(psi / (1 + 2 * psi)), sizes)
    return np.unique(_cut(rounds, sums, 1.0, psi, 1.0, sizes), return_inverse=True)[1][labels]


def _cut(
    rounds: list[Merges],
    points: np.ndarray,
    squared_length: float,
    psi: np.ndarray,
    trust: float,
    counts: np.ndarray | int = 1,
) -> np.ndarray:
    """Return the most probable partition into subtrees, of points that are scaled to `squared_length`.

    The share `1 - trust` of the between-speaker variance counts as noise. Cluster sizes have a geometric
    prior, whose mean is estimated from the partition. A point is the sum of `counts` vectors.
    """
    count = len(points)
    noise = 1 + (1 - trust) * psi
    psi = trust * psi / noise
    sums = points * np.sqrt(squared_length / noise)
    sizes = np.ones(count) * counts
    total = sizes.sum()

    def evidence_of(clusters: np.ndarray) -> Iterator[np.ndarray]:
        for run in spans(len(clusters), 4096):
            size = sizes[clusters[run]]
            spread = 1 + size[:, None] * psi
            fit = (psi * sums[clusters[run]] ** 2 / spread - np.log(spread)).sum(axis=1)
            yield fit / 2 + gammaln(size + 1)

    # The vectors are nodes 0 to count - 1, and each merge makes the next node.
    node = np.arange(count)
    made = count
    levels = []
    evidence = list(evidence_of(node))
    for first, second in rounds:
        sums[first] += sums[second]
        sizes[first] += sizes[second]
        evidence.extend(evidence_of(first))
        levels.append((np.arange(made, made + len(first)), node[first], node[second]))
        node[first] = levels[-1][0]
        made += len(first)

    clusters = total / FIRST_CLUSTER_SIZE
    for _ in range(SIZE_ESTIMATES):
        whole = np.concatenate(evidence) + np.log(clusters**2 / max(total - clusters, 1))
        # Upwards, find each subtree's best evidence. Downwards, give each node the cluster that holds it.
        best = whole.copy()
        owner = np.arange(made)
        for parents, left, right in levels:
            best[parents] = np.maximum(whole[parents], best[left] + best[right])
        for parents, left, right in reversed(levels):
            joined = (owner[parents] != parents) | (whole[parents] == best[parents])
            owner[left[joined]] = owner[right[joined]] = owner[parents[joined]]
        clusters = len(np.unique(owner[:count]))
    return owner[:count]
