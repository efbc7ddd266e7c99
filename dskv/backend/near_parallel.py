"""Cosine scoring of vectors that all point nearly the same way, as uncentred ones with a large offset do.

Their cosines lie so close to 1 that float32 has too few values to tell them apart. A few vectors from all
over each side show whether a job has such pairs, and only then does it pay for float64.
"""

from dataclasses import dataclass, replace

import numpy as np

from dskv.backend.enrolment import EnrolledModels
from dskv.backend.parts import BackendParts
from dskv.backend.prepared import PairKernel, Prepared
from dskv.backend.scorers.base import Batch
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.transforms import Chain, apply_chain, lengths
from dskv.data.arrays import Rows
from dskv.data.embeddings import Embeddings
from dskv.errors import VectorFault

# Below this, float32's error in a cosine is under about a hundredth of the spread of such scores.
NEARLY_PARALLEL = 0.999
# A set can join several domains, so even a small share of nearly parallel pairs counts.
LEAST_SHARE = 0.01
# The sample is a few runs of rows, because each run costs a store one chunk.
SAMPLE_RUNS, RUN_ROWS = 8, 8


def with_enough_precision(
    backend: BackendParts, models: Embeddings | EnrolledModels, tests: Embeddings
) -> BackendParts:
    """Return the back end, with a float64 cosine for its own if some of these pairs are nearly parallel."""
    if not may_need_precision(backend):
        return backend
    if isinstance(models, EnrolledModels):
        models = models.embeddings
    first = some_directions(models.vectors, backend.chain)
    second = first if tests is models else some_directions(tests.vectors, backend.chain)
    return in_float64(backend) if are_nearly_parallel(first, second) else backend


def may_need_precision(backend: BackendParts) -> bool:
    """Whether the back end's precision depends on the vectors."""
    return type(backend.scorer) is Cosine


def in_float64(backend: BackendParts) -> BackendParts:
    """Return a cosine back end with a float64 cosine for its own."""
    return replace(backend, scorer=Float64Cosine(for_normalising=backend.normalisation is not None))


def are_nearly_parallel(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Whether too many pairs are, between two results of `some_directions`."""
    if first is None or second is None:
        return False
    is_parallel = np.einsum("ik,jk->ij", first, second) > NEARLY_PARALLEL
    if not is_parallel.any():
        return False
    # A vector is parallel to its own copy in any set.
    is_distinct = (first[:, None] != second).any(axis=2)
    return bool(np.count_nonzero(is_parallel & is_distinct) > LEAST_SHARE * np.count_nonzero(is_distinct))


def sample_runs(count: int) -> list[slice]:
    """Return the rows that stand for a set of `count` vectors."""
    if count <= SAMPLE_RUNS * RUN_ROWS:
        return [slice(0, count)]
    starts = np.linspace(0, count - RUN_ROWS, SAMPLE_RUNS, dtype=int).tolist()
    return [slice(start, start + RUN_ROWS) for start in starts]


def some_directions(vectors: Rows, chain: Chain) -> np.ndarray | None:
    """Return the unit vectors of a sample of a set, after the chain, or None if the sample has a fault."""
    sample = np.concatenate([vectors[run] for run in sample_runs(vectors.shape[0])], dtype=np.float64)
    is_usable = np.isfinite(sample).all(axis=1) & sample.any(axis=1)
    if not is_usable.any():
        return None
    try:
        with np.errstate(all="ignore"):
            sample = apply_chain(chain, sample[is_usable])
            return sample / lengths(sample)[:, None]
    except VectorFault:  # Scoring names the vector, if a trial needs it.
        return None


@dataclass(frozen=True)
class Float64Cosine(Cosine):
    """The cosine in float64 or, `for_normalising`, the cosine less 1 in float32.

    Normalisation ignores a constant, and near 0 float32 has digits to spare.
    """

    for_normalising: bool = False

    @property
    def score_type(self) -> type:
        return np.float32 if self.for_normalising else np.float64

    def prepare(self, batch: Batch) -> Prepared:
        return Prepared(batch.vectors / lengths(batch.vectors)[:, None])

    def prepared_bytes(self, dim: int) -> int:
        return 8 * dim

    def kernel(self) -> PairKernel:
        return _LessOneKernel() if self.for_normalising else _Float64Kernel()


class _Float64Kernel(PairKernel):
    def finish(self, products: np.ndarray) -> np.ndarray:
        return products


class _LessOneKernel(PairKernel):
    def finish(self, products: np.ndarray) -> np.ndarray:
        return (products - 1).astype(np.float32)
