"""The sums that every generative fit needs, from one distributed pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dskv.backend.factors import Standardised, left_inverse, square_root
from dskv.backend.transforms import Chain, Projection, Rescale, Shift, squared_lengths
from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.engine import parallel
from dskv.engine.vectors import REDUCTION_ROWS, GroupSums, Strip, reduce_rows
from dskv.errors import InputError

# Rounding gives a number less variance than this share of its square.
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 1e-14, 1e-24
# Vectors with less variance than this share of their squares, in every dimension, never were float32.
BEYOND_FLOAT32 = 1e-10
# A dimension counts as at least this share of the median one's deviation.
NARROWEST_DIMENSION = 1e-3
# From this many numbers in the speakers' sums, copying them costs more than larger tasks do.
MANY_SUMS = 1 << 22


@dataclass(frozen=True)
class Statistics:
    """Sums over some vectors, in float64. `TrainingData.statistics` returns one.

    Attributes
    ----------
    origin
        What messages call the vectors.
    count
        The number of vectors.
    mean
        Their mean.
    scatter
        The sum of their outer products about the mean. It is None if only the mean was asked for.
    rounding
        The variance that the input's rounding errors alone could give each dimension.
    speaker_counts, speaker_means
        What `speakers` returns. They are None unless speakers were asked for.
    """

    origin: str
    count: int
    mean: np.ndarray
    scatter: np.ndarray | None
    rounding: np.ndarray
    speaker_counts: np.ndarray | None = None
    speaker_means: np.ndarray | None = None

    def covariance(self) -> np.ndarray:
        """Return the covariance of the vectors, which is their scatter over their number."""
        if self.scatter is None:
            raise ValueError('these statistics hold only the mean: ask for the level "covariance"')
        return self.scatter / self.count

    def speakers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each speaker's number of vectors, and their mean less the `mean` of all vectors."""
        if self.speaker_counts is None or self.speaker_means is None:
            raise ValueError('these statistics know no speakers: ask for the level "speakers"')
        return self.speaker_counts, self.speaker_means

    @cached_property
    def between(self) -> np.ndarray:
        """The between-speaker covariance: that of the speakers' means, weighted by their counts."""
        counts, means = self.speakers()
        strips = (means[run] * np.sqrt(counts[run, None]) for run in spans(len(means), REDUCTION_ROWS))
        return sum((strip.T @ strip for strip in strips), np.zeros(1)) / self.count

    def square_root(self) -> np.ndarray:
        """Return a square root of the covariance, with a column for each direction in which it is not 0."""
        return square_root(self.covariance(), self.rounding)

    def whitening(self) -> np.ndarray:
        """Return rows that whiten the vectors, largest variance first, and ignore their null space."""
        root = self.square_root()
        return np.linalg.svd(root, full_matrices=False).Vh @ left_inverse(root)

    def within_whitening(self, purpose: str) -> np.ndarray:
        """Return rows that whiten the within-speaker covariance, over all that the vectors span.

        With few vectors, speakers differ in directions where none of them was seen to vary. Those get the
        mean variance of the others, since zero would make them infinitely trustworthy.

        Parameters
        ----------
        purpose
            What is being fitted, such as "LDA", for the error if the vectors do not allow it.
        """
        if self.speakers()[0].max() < 2:
            raise InputError(
                f"{self.origin}: every speaker has one vector, and {purpose} needs some with more"
            )
        space = Standardised(np.diag(self.covariance()), self.rounding)
        total = space.covariance(self.covariance())
        variances, seen, unseen = space.directions(total - space.covariance(self.between))
        if not len(variances):
            raise InputError(
                f"{self.origin}: each speaker's vectors are all equal to one another, so {purpose} cannot be "
                "fitted"
            )
        root = seen * np.sqrt(variances)
        _, added, _ = space.directions(total, within=unseen)
        if added.size:
            root = np.hstack([root, _of_mean_variance(added, root, space.deviations)])
        return left_inverse(space.restored(root))

    def after(self, transform: Shift | Projection) -> "Statistics":
        """Return the statistics of the transformed vectors, without another pass.

        Parameters
        ----------
        transform
            An affine transform.
        """
        mean = self.mean - transform.mean
        if isinstance(transform, Shift):
            return replace(self, mean=mean)
        matrix = transform.matrix
        means = None if self.speaker_means is None else self.speaker_means @ matrix.T
        scatter = None if self.scatter is None else matrix @ self.covariance() @ matrix.T * self.count
        mean = matrix @ mean if transform.offset is None else matrix @ mean + transform.offset
        rounding = matrix**2 @ self.rounding
        return replace(self, mean=mean, scatter=scatter, speaker_means=means, rounding=rounding)


def _of_mean_variance(added: np.ndarray, root: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Columns that extend a standardised square root to the `added` directions, with its mean variance.

    A wide dimension is measured in its own deviation, or it would decide that mean. A narrow one is
    measured in the median deviation, because it may only be rarely active, as after a ReLU.
    """
    sizes = np.clip(deviations / np.median(deviations), NARROWEST_DIMENSION, 1.0)[:, None]
    rank = root.shape[1]
    orthonormal = np.linalg.qr(sizes * np.hstack([root, added])).Q
    return orthonormal[:, rank:] * np.sqrt(np.square(sizes * root).sum() / rank) / sizes


def gather_statistics(
    embeddings: Embeddings, chain: Chain, speakers: np.ndarray | None = None, scatter: bool = True
) -> Statistics:
    """Return the statistics of the vectors after the chain, from one pass.

    `speakers` numbers each vector's speaker from 0, with no gaps. Without `scatter`, it finds only means.
    """
    rows = REDUCTION_ROWS
    if speakers is not None and int(speakers.max()) * embeddings.dim > MANY_SUMS:
        # Each level of merges copies the speakers' sums, so there must be few levels.
        rows *= math.ceil(min(2 * int(speakers.max()), len(embeddings) / parallel.FAN_IN) / rows)
    reduction = _Gather(chain, speakers, scatter)
    runs = spans(len(embeddings), rows)
    with naming_faults(embeddings.ids, embeddings.origin):
        total = reduce_rows(reduction, embeddings.vectors, runs, label="gather statistics", resumable=True)
    rounding = total.rounding(may_be_float64=embeddings.vectors.dtype.itemsize > 4)
    result = Statistics(embeddings.origin, total.count, total.mean, total.scatter, rounding)
    if speakers is None:
        return result
    # With many speakers this is the job's largest array, so it is changed in place.
    assert total.speakers is not None
    counts = np.bincount(speakers)
    means = np.require(total.speakers.sums, requirements="W")
    means /= counts[:, None]
    means -= total.mean
    return replace(result, speaker_counts=counts, speaker_means=means)


@dataclass(frozen=True)
class _Sums:
    """Each part's scatter is about its own mean, so a large offset costs no precision.

    `squares` sums, for each dimension, the squares that its rounding errors are relative to. It is left at
    zero without a scatter.
    """

    count: int
    mean: np.ndarray
    scatter: np.ndarray | None
    squares: np.ndarray
    speakers: GroupSums | None = None

    @classmethod
    def of(cls, vectors: np.ndarray, squares: np.ndarray | None) -> "_Sums":
        mean = vectors.mean(axis=0, dtype=np.float64)
        if squares is None:
            return cls(len(vectors), mean, None, np.zeros_like(mean))
        centred = vectors - mean
        return cls(len(vectors), mean, centred.T @ centred, squares)

    def rounding(self, may_be_float64: bool) -> np.ndarray:
        """The variance that rounding could give each dimension. Most float64 input once was float32."""
        is_tight = self.scatter is not None and (np.diag(self.scatter) <= BEYOND_FLOAT32 * self.squares).all()
        precision = FLOAT64_ROUNDING if may_be_float64 and is_tight else FLOAT32_ROUNDING
        return precision * self.squares / self.count

    @staticmethod
    def merge(parts: list["_Sums"]) -> "_Sums":
        if len(parts) == 1:
            return parts[0]
        counts = np.array([part.count for part in parts])
        means = np.array([part.mean for part in parts])
        mean = counts @ means / counts.sum()
        scatters = [part.scatter for part in parts if part.scatter is not None]
        speakers = [part.speakers for part in parts if part.speakers is not None]
        scatter = sum(scatters, (means - mean).T * counts @ (means - mean)) if scatters else None
        squares = parallel.added([part.squares for part in parts])
        by_speaker = GroupSums.merge(speakers) if speakers else None
        return _Sums(int(counts.sum()), mean, scatter, squares, by_speaker)


def _through_chain(chain: Chain, vectors: np.ndarray, measure: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The transformed vectors and, with `measure`, the input's summed squares as the chain scales them.

    Centring hides how large the numbers were when they were rounded, so their size is carried along.
    """
    squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64) if measure else None
    for transform in chain:
        before = vectors
        vectors = transform(before)
        if squares is None or isinstance(transform, Shift):
            continue
        if isinstance(transform, Projection):
            squares = transform.matrix**2 @ squares
        elif isinstance(transform, Rescale):
            squares = squares * transform.length**2 / np.median(squared_lengths(before))
        else:  # Nothing is known of how another function scales the input.
            squares = np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64)
    return vectors, squares


@dataclass(frozen=True)
class _Gather:
    """The reduction that sums vectors after a chain, and by speaker if it has their `speakers`."""

    chain: Chain
    speakers: np.ndarray | None
    with_scatter: bool
    merge = staticmethod(_Sums.merge)

    def map(self, strips: Iterator[Strip]) -> _Sums:
        parts: list[_Sums] = []
        by_speaker = None
        for strip in strips:
            values, squares = _through_chain(self.chain, strip.vectors, self.with_scatter)
            parts = [_Sums.merge([*parts, _Sums.of(values, squares)])]
            if self.speakers is not None:
                if by_speaker is None:
                    present = np.unique(self.speakers[strip.run])
                    by_speaker = GroupSums(present, np.zeros((len(present), values.shape[1])))
                own = GroupSums.of(values, self.speakers[strip.rows])
                by_speaker.sums[np.searchsorted(by_speaker.groups, own.groups)] += own.sums
        return replace(parts[0], speakers=by_speaker)
