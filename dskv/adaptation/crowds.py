"""Finding a speaker who has so many of the vectors that the mean is that speaker's voice.

Centred, such vectors point in all directions, and the clustering scatters them. A PLDA still sees that they
vary only as much as one speaker's do.
"""

import numpy as np
from scipy.special import expit, logit

from dskv.adaptation.directions import covering
from dskv.backend.scorers.plda import Plda
from dskv.backend.training_data import transformed_vectors
from dskv.backend.transforms import Chain, Projection, apply_chain
from dskv.data.arrays import row_runs
from dskv.data.embeddings import Embeddings

SAMPLE_VECTORS = 2000
ITERATIONS = 20


def central_speaker(chain: Chain, source: Plda, embeddings: Embeddings) -> np.ndarray:
    """Return which vectors are of one speaker near the mean, by EM for a mixture of that speaker and all."""
    sample = embeddings.take(np.random.default_rng(0).permutation(len(embeddings))[:SAMPLE_VECTORS])
    plda = covering(chain, source, sample)
    chain = (*chain, Projection("plda", plda.mean, plda.transform))
    points = transformed_vectors(sample.vectors, chain, sample.ids, sample.origin)
    voice, others, share = np.zeros(len(plda.psi)), np.zeros(len(plda.psi)), 0.5

    def log_odds(points: np.ndarray) -> np.ndarray:
        as_anyone = np.square(points - others) @ (1 / (1 + plda.psi)) + np.log1p(plda.psi).sum()
        return (as_anyone - np.square(points - voice).sum(axis=1)) / 2 + logit(share)

    for _ in range(ITERATIONS):
        chances = expit(log_odds(points))
        # One imaginary vector at the mean keeps each side from becoming empty.
        voice, others = (weights @ points / (weights.sum() + 1) for weights in (chances, 1 - chances))
        share = (chances.sum() + 1) / (len(points) + 2)
    runs = row_runs(embeddings.vectors)
    return np.concatenate([log_odds(apply_chain(chain, embeddings.read(run))) > 0 for run in runs])
