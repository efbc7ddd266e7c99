"""Telling when one speaker has all or many of the vectors, with no model.

The mean is then that speaker's voice, and once it is removed their sessions pass for speakers. So only the
cosines as they are can show it.
"""

import numpy as np

from dskv.adaptation.directions import directions_of
from dskv.adaptation.pseudo_speakers import ROUNDING, guess_speakers
from dskv.backend.backend import Backend
from dskv.backend.preparing import transformed
from dskv.backend.transforms import squared_lengths
from dskv.data.arrays import row_runs
from dskv.data.embeddings import Embeddings

# Up to so many vectors may be one speaker's, if three quarters of their cosines are over the second figure.
MOST_OF_ONE_SPEAKER = 1000
ONE_SPEAKER_COSINE = 0.35
# The silhouette of one speaker's recording sessions is often under the first, and seldom over the second.
SESSION_SILHOUETTE, MOST_SESSION_SILHOUETTE = 0.25, 0.4
# A speaker dominates with this share of the set, and with so many vectors.
CROWD_SHARE, SMALLEST_CROWD = 0.2, 10
# Their vectors have that many within this share of the distance at which the loneliest vectors have.
CROWD_DISTANCE, LONELIEST = 0.5, 0.97
# Any vector whose cosine with their mean is this share of the usual one is taken for theirs too.
MEMBER_COSINE = 0.6


def are_all_alike(backend: Backend, data: Embeddings) -> bool:
    """Whether the vectors match one another as one speaker's do. Those that share an offset do so too."""
    if len(data) > MOST_OF_ONE_SPEAKER:
        return False
    if backend.is_llr:
        judge, least = backend, 0.0
    else:
        # Vectors with no negative values have high cosines whoever speaks.
        is_signed = (transformed(backend, data).vectors < 0).any()
        judge, least = Backend(chain=backend.chain), ONE_SPEAKER_COSINE if is_signed else 1 - ROUNDING
    vectors = data.read(slice(0, len(data)))
    scores = judge.score(vectors, vectors).to_numpy()[np.triu_indices(len(data), 1)]
    return bool(np.quantile(scores, 0.25) > least)


def evened(data: Embeddings) -> Embeddings:
    """Return the set with only a few vectors of a speaker who dominates it. If none does, it is returned."""
    sample = data.take(np.random.default_rng(0).permutation(len(data))[:MOST_OF_ONE_SPEAKER])
    crowd = _crowd(sample)
    if crowd is None:
        return data
    runs = row_runs(data.vectors)
    is_member = np.concatenate([_unit(data.read(run)) @ crowd > 1 for run in runs])
    # A few stay, but never so many that they pull the mean again.
    staying = min(1 + np.count_nonzero(~is_member) // SMALLEST_CROWD, SMALLEST_CROWD)
    is_member[np.random.default_rng(0).permutation(np.flatnonzero(is_member))[:staying]] = False
    return data.take(np.flatnonzero(~is_member))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.maximum(squared_lengths(vectors), np.finfo(float).tiny))[:, None]


def _crowd(sample: Embeddings) -> np.ndarray | None:
    """Return a vector whose product is over 1 with the directions of a dominant speaker, if there is one."""
    size = max(int(CROWD_SHARE * len(sample)), SMALLEST_CROWD)
    vectors = _unit(sample.read(slice(0, len(sample))))
    if len(sample) <= size or vectors.min() >= 0:
        return None
    distances = 1 - vectors @ vectors.T
    reaches = np.partition(distances, size - 1)[:, size - 1]
    radius = CROWD_DISTANCE * np.quantile(reaches, LONELIEST)
    is_core = reaches < radius
    if is_core.sum() < size:
        return None
    voice = vectors[is_core].mean(axis=0)
    least = MEMBER_COSINE * np.median(vectors[is_core] @ voice)
    is_member = vectors @ voice > least
    if least <= 0 or is_member.sum() < size or is_member.all():
        return None
    # The others must be of several speakers, or the mean would only move to a second voice.
    others = vectors[~is_member]
    if np.median(others @ others.T) > ONE_SPEAKER_COSINE:
        return None
    members = sample.take(np.flatnonzero(is_member))
    if not are_all_alike(Backend(), members):
        return None
    if guess_speakers(directions_of(Backend(), members)).silhouette >= MOST_SESSION_SILHOUETTE:
        return None  # They are many speakers who share an offset.
    return voice / least
