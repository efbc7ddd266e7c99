"""The sums that every generative fit needs, from one distributed pass."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dskv.data.arrays import Rows, spans
from dskv.data.embeddings import Embeddings, checked, naming_faults
from dskv.engine import graph
from dskv.engine.graph import Call
from dskv.engine.vectors import REDUCTION_ROWS, GroupSums, rows_from
from dskv.errors import InputError
from dskv.scoring.transforms import Chain, Projection, Shift, apply_chain

# A variance this far below the largest, or below the squared mean, is the rounding of float32 inputs.
NULL_VARIANCE, NULL_BESIDE_MEAN = 1e-11, 1e-14
MANY_SUMS = 1 << 22


@dataclass(frozen=True)
class Statistics:
    """`scatter` is about the mean, and `speaker_means` are measured from it.

    `magnitude` is the squared length that the vectors' rounding errors are relative to.
    """

    origin: str
    count: int
    mean: np.ndarray
    scatter: np.ndarray | None
    magnitude: float
    speaker_counts: np.ndarray | None = None
    speaker_means: np.ndarray | None = None

    def covariance(self) -> np.ndarray:
        assert self.scatter is not None
        return self.scatter / self.count

    def speakers(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.speaker_counts is not None and self.speaker_means is not None
        return self.speaker_counts, self.speaker_means

    @cached_property
    def between(self) -> np.ndarray:
        """The covariance of the speakers' means, each counted once a vector."""
        counts, means = self.speakers()
        strips = (means[run] * np.sqrt(counts[run, None]) for run in spans(len(means), REDUCTION_ROWS))
        return sum((strip.T @ strip for strip in strips), np.zeros(1)) / self.count

    def whitening(self, covariance: np.ndarray) -> np.ndarray:
        """Rows that give `covariance` unit variance, widest direction first, without its null space."""
        variances, rows, _ = self._directions(covariance)
        return rows / np.sqrt(variances)[:, None]

    def within_whitening(self, purpose: str) -> np.ndarray:
        """Orthogonal rows that whiten the within-speaker covariance, over all that the vectors span.

        With few vectors, speakers differ in directions where none of them was seen to vary. Those get the
        mean variance of the others, since zero would make them infinitely trustworthy.
        """
        if self.speakers()[0].max() < 2:
            raise InputError(
                f"{self.origin}: every speaker has one vector, and {purpose} needs some with more"
            )
        variances, rows, unseen = self._directions(self.covariance() - self.between)
        if not len(rows):
            raise InputError(
                f"{self.origin}: each speaker's vectors are all equal, so {purpose} cannot be fitted"
            )
        added = self._directions(unseen @ self.covariance() @ unseen.T)[1] @ unseen
        return np.vstack([rows / np.sqrt(variances)[:, None], added / np.sqrt(variances.mean())])

    def _directions(self, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The variances above rounding, falling; their directions; the other directions."""
        variances, directions = np.linalg.eigh(covariance)
        largest = variances.max(initial=np.diag(self.covariance()).max())
        kept = variances > max(NULL_VARIANCE * largest, NULL_BESIDE_MEAN * self.magnitude)
        return variances[kept][::-1], directions.T[kept][::-1], directions.T[~kept]

    def after(self, transform: Shift | Projection) -> "Statistics":
        """The statistics of the transformed vectors, without another pass."""
        mean = self.mean - transform.mean
        if isinstance(transform, Shift):
            return replace(self, mean=mean)
        matrix = transform.matrix
        means = None if self.speaker_means is None else self.speaker_means @ matrix.T
        scatter = matrix @ self.covariance() @ matrix.T * self.count
        return replace(self, mean=matrix @ mean, scatter=scatter, speaker_means=means, magnitude=0.0)


def gather_statistics(
    embeddings: Embeddings, chain: Chain, speakers: np.ndarray | None = None, scatter: bool = True
) -> Statistics:
    """`speakers` numbers each vector's speaker from 0, with no gaps."""
    rows = REDUCTION_ROWS
    if speakers is not None and int(speakers.max()) * embeddings.dim > MANY_SUMS:
        # Each level of merges copies the speakers' sums, so there must be few levels.
        rows *= math.ceil(min(2 * int(speakers.max()), len(embeddings) / graph.FAN_IN) / rows)
    vectors, wanted = graph.share(embeddings.vectors), graph.hold((chain, speakers, scatter))
    with naming_faults(embeddings.ids, embeddings.origin):
        calls = [Call(_sum_run, vectors, run, wanted) for run in spans(len(embeddings), rows)]
        total = graph.reduce(calls, _Sums.merge, "gather statistics", resumable=True)
    result = Statistics(
        embeddings.origin, total.count, total.mean, total.scatter, float(total.mean @ total.mean)
    )
    if speakers is None:
        return result
    # With many speakers this is the job's largest array, so it is changed in place.
    counts, means = np.bincount(speakers), np.require(total.speakers.sums, requirements="W")
    means /= counts[:, None]
    means -= total.mean
    return replace(result, speaker_counts=counts, speaker_means=means)


@dataclass(frozen=True)
class _Sums:
    """Each part's scatter is about its own mean, so a large offset costs no precision."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray | None
    speakers: GroupSums | None = None

    @classmethod
    def of(cls, vectors: np.ndarray, with_scatter: bool) -> "_Sums":
        mean = vectors.mean(axis=0, dtype=np.float64)
        if not with_scatter:
            return cls(len(vectors), mean, None)
        centred = vectors - mean
        return cls(len(vectors), mean, centred.T @ centred)

    @staticmethod
    def merge(parts: list["_Sums"]) -> "_Sums":
        if len(parts) == 1:
            return parts[0]
        counts, means = np.array([part.count for part in parts]), np.array([part.mean for part in parts])
        mean = counts @ means / counts.sum()
        scatters = [part.scatter for part in parts if part.scatter is not None]
        speakers = [part.speakers for part in parts if part.speakers is not None]
        scatter = sum(scatters, (means - mean).T * counts @ (means - mean)) if scatters else None
        return _Sums(int(counts.sum()), mean, scatter, GroupSums.merge(speakers) if speakers else None)


def _sum_run(vectors: Rows, run: slice, wanted: tuple[Chain, np.ndarray | None, bool]) -> _Sums:
    chain, speakers, with_scatter = wanted
    parts, by_speaker = list[_Sums](), None
    for start in range(run.start, run.stop, REDUCTION_ROWS):
        graph.checkpoint()
        strip = slice(start, min(start + REDUCTION_ROWS, run.stop))
        with rows_from(start):
            values = apply_chain(chain, checked(vectors[strip]))
        parts = [_Sums.merge([*parts, _Sums.of(values, with_scatter)])]
        if speakers is not None:
            if by_speaker is None:
                present = np.unique(speakers[run])
                by_speaker = GroupSums(present, np.zeros((len(present), values.shape[1])))
            own = GroupSums.of(values, speakers[strip])
            by_speaker.sums[np.searchsorted(by_speaker.groups, own.groups)] += own.sums
    return replace(parts[0], speakers=by_speaker)
