"""What the mean and the covariance of unlabelled vectors can do for a PLDA, with no guess of speakers."""

import math

import numpy as np

from dskv.adaptation.covariances import Covariances, excess
from dskv.backend.backend import Backend
from dskv.backend.scorers.discriminative import DiscriminativePlda
from dskv.backend.scorers.plda import Plda, diagonalise
from dskv.backend.statistics import Statistics

# A widened model adds this share of its diagonal to W, and moves psi this far towards its mean.
RIDGE = 0.05
PSI_SHRINKAGE = 0.3


def generative_part(backend: Backend) -> Plda | None:
    """Return the back end's PLDA, or the one from which its DT-PLDA was trained, or None."""
    scorer = backend.scorer
    if isinstance(scorer, DiscriminativePlda):
        return scorer.space
    return scorer if isinstance(scorer, Plda) else None


def weighted_transform(plda: Plda) -> np.ndarray:
    """Return the PLDA's transform, scaled so that a dot product weighs each dimension as its score does."""
    return plda.transform * np.sqrt(plda.psi / (1 + 2 * plda.psi))[:, None]


def widened(model: Covariances, data: Statistics, between_share: float) -> Plda:
    """Return the model at the data's mean, with the variance that it lacks shared between B and W.

    This is Kaldi's adaptation, but it leaves out what sampling noise explains, and it is shrunk because the
    model may have overfitted.
    """
    variances = np.diag(model.within)
    # A dimension that has been nearly constant so far must not dominate the scores. One that is narrow in
    # the data too may only be in other units.
    usual = np.median(variances[variances > 0])
    floors = np.where(variances > 0, np.minimum(usual, np.diag(data.covariance())), usual)
    within = model.within + RIDGE * np.diag(np.maximum(variances, floors))
    noise_edge = (1 + math.sqrt(len(data.mean) / data.count)) ** 2
    extra = excess(data.covariance(), model.between + within, noise_edge)
    between = model.between + between_share * extra
    transform, psi, _ = diagonalise(within + (1 - between_share) * extra, between)
    return Plda(data.mean, transform, psi + PSI_SHRINKAGE * (psi.mean() - psi))


def speaker_spread(model: Covariances, data: Statistics) -> float:
    """Return the share of the model's B that the data shows in a typical direction where speakers differ.

    A few speakers spread along a few directions only, which leaves the median at zero. The directions where
    speakers differ least give the scale.
    """
    plda = model.plda("none")
    ratios = []
    for rows in np.array_split(np.arange(len(plda.psi)), 2):
        seen = np.linalg.eigvalsh(plda.transform[rows] @ data.covariance() @ plda.transform[rows].T)
        ratios.append((np.median(seen), 1 + np.median(plda.psi[rows])))
    seen, expected = np.divide(ratios[0], np.maximum(ratios[1], np.finfo(np.float32).tiny))
    return float((seen - 1) / max(expected - 1, 0.1))
