"""The unit vectors in which speakers are looked for, with any back end or none."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dskv.adaptation.clustering import nearest_among
from dskv.adaptation.covariances import Covariances
from dskv.adaptation.widening import generative_part, weighted_transform, widened
from dskv.backend.backend import Backend
from dskv.backend.scorers.plda import Plda
from dskv.backend.statistics import gather_statistics
from dskv.backend.training_data import transformed_vectors
from dskv.backend.transforms import Chain, Rescale, Transform, project, squared_lengths
from dskv.data.arrays import robust_deviation
from dskv.data.embeddings import Embeddings

SAMPLE_VECTORS = 500
# Whitening adds a typical variance to each direction's, and this many more for each dimension per vector.
SMALL_SET_RIDGE = 3
# A back end is passed over if nearest neighbours stand out this many times as far without it.
LEAD_OVER_MODEL = 1.15
LEAST_DEVIATION = 0.005


@dataclass(frozen=True)
class Directions:
    """Centred vectors of unit length, or zero for one that equals the mean.

    Attributes
    ----------
    vectors
        One float32 row for each vector.
    deviation
        The standard deviation of the cosine between two speakers.
    by_plda
        Whether they lie in the space of the back end's PLDA.
    is_bare
        True if the back end blurred the speakers, and so was not used.
    """

    vectors: np.ndarray
    deviation: float
    by_plda: bool = False
    is_bare: bool = False


def directions_of(backend: Backend, embeddings: Embeddings, typical: Embeddings | None = None) -> Directions:
    """Return the vectors in the space of the back end's PLDA, or else centred and partly whitened.

    A model that overfits magnifies noise and splits speakers, so it must not do worse than having none. The
    space is fitted to the `typical` vectors, which by default are all of them.
    """
    typical = embeddings if typical is None else typical
    source = generative_part(backend)
    if source is None:
        own = _whitened(backend.chain, embeddings, typical)
        if not backend.chain:
            return own
    else:
        own = _in_plda(backend.chain, source, embeddings, typical)
    bare = _whitened((), embeddings, typical)
    is_blurred = len(embeddings) > 2 and _contrast(bare) > LEAD_OVER_MODEL * _contrast(own)
    return replace(bare, is_bare=True) if is_blurred else own


def _whitened(chain: Chain, embeddings: Embeddings, typical: Embeddings) -> Directions:
    """Scale down the few widest directions, such as gender and age, which make many speakers alike."""
    chain = (*chain, Rescale())
    data = gather_statistics(typical, chain)
    variances, axes = np.linalg.eigh(data.covariance())
    variances = np.maximum(variances, np.finfo(np.float32).eps ** 2)
    ridge = (1 + SMALL_SET_RIDGE * len(variances) / data.count) * (variances @ variances) / variances.sum()
    return _projected(embeddings, typical, chain, data.mean, (axes / np.sqrt(variances + ridge)).T)


def covering(chain: Chain, source: Plda, embeddings: Embeddings) -> Plda:
    """Return the PLDA that follows the chain, moved and widened to cover the vectors."""
    data = gather_statistics(embeddings, (*chain, _Scorable(source)))
    return widened(Covariances.of(source), data, between_share=0.5)


def _in_plda(chain: Chain, source: Plda, embeddings: Embeddings, typical: Embeddings) -> Directions:
    plda = covering(chain, source, typical)
    return replace(_projected(embeddings, typical, chain, plda.mean, weighted_transform(plda)), by_plda=True)


def _projected(
    embeddings: Embeddings, typical: Embeddings, chain: Chain, mean: np.ndarray, matrix: np.ndarray
) -> Directions:
    chain = (*chain, _Direction(mean, matrix))
    vectors = transformed_vectors(embeddings.vectors, chain, embeddings.ids, embeddings.origin)
    sample = vectors
    if typical is not embeddings:
        sample = transformed_vectors(typical.vectors, chain, typical.ids, typical.origin)
    sample = sample[_sampled_rows(len(sample))]
    # Medians ignore the pairs that are of one speaker.
    cosines = (sample @ sample.T)[~np.eye(len(sample), dtype=bool)]
    deviation = robust_deviation(cosines) if len(cosines) else 0.0
    return Directions(vectors, max(deviation, LEAST_DEVIATION))


def _sampled_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:SAMPLE_VECTORS]


def _contrast(directions: Directions) -> float:
    """Return by how many deviations a vector's nearest neighbour stands out, on average."""
    vectors = directions.vectors
    # The best of all is the vector itself.
    nearest = nearest_among(vectors, vectors[_sampled_rows(len(vectors))], 2).scores[:, 1]
    return float(nearest.mean()) / directions.deviation


@dataclass(frozen=True)
class _Direction(Transform):
    """Projects, and scales to unit length."""

    kind: ClassVar[str] = "direction"
    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        points = project(vectors - self.mean, self.matrix)
        lengths = np.sqrt(np.maximum(squared_lengths(points), np.finfo(float).tiny))
        return (points / lengths[:, None]).astype(np.float32)


@dataclass(frozen=True)
class _Scorable(Transform):
    """Changes nothing, but refuses a vector that the PLDA could not score."""

    kind: ClassVar[str] = "scorable"
    plda: Plda

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        self.plda.points(vectors)
        return vectors
