"""A back end made ready to score a few vectors at once, in this process and with no tasks.

It prepares vectors and scores pairs with the code of a batch, so the scores are a batch's, bit for bit.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from dskv.backend.enrolment import EnrolledModels, GroupedBlock, MeanScoreKernel, expand
from dskv.backend.keeping import kept
from dskv.backend.near_parallel import are_nearly_parallel, in_float64, may_need_precision, some_directions
from dskv.backend.parts import BackendParts, EnrollRule, require_dim, takes_counts
from dskv.backend.prepared import Prepared
from dskv.backend.preparing import Preparer, prepare_batch
from dskv.backend.scorers.base import Batch, ReferenceSet
from dskv.backend.transforms import apply_chain
from dskv.caching import cached_property
from dskv.data.arrays import as_array
from dskv.data.embeddings import MAX_DIM, CheckedVectors, Embeddings, checked, naming_faults
from dskv.data.ids import row_numbers
from dskv.engine.tiles import Kernel
from dskv.engine.vectors import GroupSums
from dskv.errors import InputError
from dskv.inputs.conversion import as_embeddings
from dskv.scopes import scope
from dskv.scoring.affine import AffineKernel

# Each number of enrolment vectors may need its own prepared cohort.
MOST_READY = 32


@dataclass(frozen=True)
class Vectors:
    """Checked vectors in memory, with their ids. `origin` is what messages call them."""

    ids: pl.Series
    vectors: np.ndarray
    origin: str

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]

    @classmethod
    def of(cls, value: object, role: str, backend: BackendParts) -> "Vectors":
        """Return what a caller gave: one vector, or a set in any form that `Backend.score` takes."""
        value = as_set(value, role)
        if isinstance(value, np.ndarray) and _is_small_matrix(value):  # It skips the slower, general reader.
            ids = _row_numbers(len(value))
            with naming_faults(ids, role):
                found = cls(ids, checked(value), role)
        else:
            embeddings = as_embeddings(value, role)
            found = cls(embeddings.ids, CheckedVectors(embeddings)[:], embeddings.origin)
        require_dim(backend, found)
        return found

    @classmethod
    def of_test(cls, value: object, backend: BackendParts, dim: int | None) -> "Vectors":
        """Return the one test vector that a caller gave, to be scored against models of dimension `dim`."""
        test = cls.of(value, "the test", backend)
        if len(test.vectors) != 1:
            raise InputError(
                f"{test.origin} has {len(test.vectors):,} vectors, where one is needed: "
                "Backend.score takes many at once"
            )
        if dim not in (None, test.dim):
            raise InputError(f"{test.origin} has {test.dim} dimensions but the enrolment has {dim}")
        return test


def as_set(value: Any, role: str) -> object:
    """Return a single vector as a set of one, and anything else as it is."""
    if "segment" in getattr(value, "coords", ()) and "segment" not in value.dims:
        return value.expand_dims("segment")
    is_flat_list = isinstance(value, list | tuple) and len(value) > 0 and np.isscalar(value[0])
    is_flat_array = getattr(value, "ndim", None) == 1 and str(getattr(value, "dtype", "")) != "object"
    return as_array(value, role)[None] if is_flat_list or is_flat_array else value


def _is_small_matrix(array: np.ndarray) -> bool:
    is_real = array.dtype.kind in "fiu" and not hasattr(array, "mask")
    return is_real and array.ndim == 2 and 0 < min(array.shape) <= max(array.shape) <= MAX_DIM


_row_numbers = functools.lru_cache(MOST_READY)(row_numbers)


@dataclass(frozen=True)
class Enrolled:
    """Models with their raw vectors. Model i has the rows from `starts[i]` up to `starts[i + 1]`.

    `segments` are the ids of the rows, which need not be unique. `utterances` is how many vectors each model
    stands for, which is more than its rows if it was given as a mean.
    """

    kind: ClassVar[str] = "enrolled"
    ids: pl.Series
    segments: pl.Series
    vectors: np.ndarray
    starts: np.ndarray
    utterances: np.ndarray

    def __len__(self) -> int:
        return len(self.utterances)

    @classmethod
    def of(cls, models: Embeddings | EnrolledModels, rule: EnrollRule) -> "Enrolled":
        """Read and check some models' vectors, in the order in which a batch adds them."""
        if isinstance(models, Embeddings):
            starts = np.arange(len(models) + 1)
            return cls(models.ids, models.ids, CheckedVectors(models)[:], starts, np.diff(starts))
        members = models.members
        if rule != "mean-score":
            members = members[np.lexsort((members, np.repeat(np.arange(len(models.ids)), models.counts)))]
        used, places = np.unique(members, return_inverse=True)
        vectors = CheckedVectors(models.embeddings.take(used))[:][places]
        segments = models.embeddings.ids.gather(members)
        return cls(models.ids, segments, vectors, models.starts, models.utterances)

    @classmethod
    def as_one(cls, name: pl.Series, members: Vectors) -> "Enrolled":
        """Return one model of all the vectors."""
        starts = np.array([0, len(members.vectors)])
        return cls(name, members.ids, members.vectors, starts, starts[1:])

    @classmethod
    def joined(cls, parts: Sequence["Enrolled"]) -> "Enrolled":
        """Return the models of all of the parts, in order."""
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        return cls(
            pl.concat([part.ids for part in parts], rechunk=True),
            pl.concat([part.segments for part in parts], rechunk=True),
            np.concatenate([part.vectors for part in parts]),
            np.append(0, np.cumsum(counts)),
            np.concatenate([part.utterances for part in parts]),
        )

    def take(self, models: np.ndarray | slice) -> "Enrolled":
        """Return a copy of the models at these places."""
        if isinstance(models, slice):
            models = np.arange(models.start, models.stop)
        rows, starts = expand(self.starts, models)
        return Enrolled(
            self.ids.gather(models),
            self.segments.gather(rows),
            self.vectors[rows],
            starts,
            self.utterances[models],
        )


class ReadyBackend:
    """A back end with its background laid out and its cohort prepared. Threads may share it.

    With `are_groups`, models are scored as those of an enrolment map are. `counts` then lists the numbers of
    vectors that the scorer must know, if it takes them.
    """

    def __init__(self, backend: BackendParts, are_groups: bool, counts: tuple[int, ...] | None) -> None:
        self.backend, self.are_groups, self.counts = backend, are_groups, counts
        normalisation = backend.normalisation
        # With no cluster, what the preparer holds for its tasks are plain values.
        with scope(client=None, work_dir=None):
            preparer = Preparer(backend, None if counts is None else np.array(counts))
            self.scorer: Any = preparer.scorer
            kernel: Any = preparer.kernel()
            self._cohorts: dict[bool, Any] = {
                is_model: preparer.cohort(as_models=not is_model)
                for is_model in (True, False)
                if normalisation is not None and normalisation.needs(is_model)
            }
        self._keeps_members = are_groups and backend.enroll_rule == "mean-score"
        if self._keeps_members:
            kernel = MeanScoreKernel(kernel)
        if (calibration := backend.calibration) is not None:
            kernel = AffineKernel(kernel, calibration.scale, calibration.offset, backend.scorer.score_type)
        self.kernel: Kernel = kernel

    @cached_property
    def precise(self) -> "ReadyBackend":
        """The same with a float64 cosine, for nearly parallel vectors."""
        return ReadyBackend(in_float64(self.backend), self.are_groups, self.counts)

    def directions(self, vectors: np.ndarray) -> np.ndarray | None:
        """Return what `needs_precision` must know of some enrolment vectors."""
        return some_directions(vectors, self.backend.chain) if may_need_precision(self.backend) else None

    def needs_precision(self, directions: np.ndarray | None, test: Vectors) -> bool:
        """Whether a batch of those models and this test would be scored by the `precise` back end."""
        return directions is not None and are_nearly_parallel(directions, self.directions(test.vectors))

    def models(self, enrolled: Enrolled, origin: str) -> Prepared | GroupedBlock:
        """Prepare some models."""
        chain, is_raw = self.backend.chain, self.are_groups and self.backend.enroll_rule == "raw-mean"
        with naming_faults(enrolled.segments, origin):
            points = enrolled.vectors if is_raw else apply_chain(chain, enrolled.vectors)
            if not self.are_groups:
                return self._prepared(points, enrolled.segments, is_model=True)
            if self._keeps_members:
                return GroupedBlock(self._prepared(points, enrolled.segments, is_model=True), enrolled.starts)
        rows = enrolled.starts[1:] - enrolled.starts[:-1]
        identities = enrolled.ids
        if self._cohorts or self.scorer.reference() is not None:
            identities = enrolled.segments.gather(enrolled.starts[:-1]).zip_with(
                pl.Series(rows == 1), identities
            )
        with naming_faults(enrolled.ids, f"the means of {origin}"):
            means = checked(_sums(points, rows) / rows[:, None])
            counts = None if self.counts is None else enrolled.utterances
            return self._prepared(apply_chain(chain, means) if is_raw else means, identities, True, counts)

    def tests(self, tests: Vectors) -> Prepared:
        """Prepare some tests."""
        with naming_faults(tests.ids, tests.origin):
            return self._prepared(apply_chain(self.backend.chain, tests.vectors), tests.ids, is_model=False)

    def _prepared(
        self, points: np.ndarray, ids: pl.Series, is_model: bool, counts: np.ndarray | None = None
    ) -> Prepared:
        normalisation, cohort = self.backend.normalisation, self._cohorts.get(is_model)
        batch = Batch(points, counts, _rows_in(self.scorer.reference(), ids))
        cohort_rows = None if cohort is None or normalisation is None else _rows_in(normalisation.cohort, ids)
        return prepare_batch(batch, self.scorer, normalisation, cohort, cohort_rows)


def _sums(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sum of each run of so many `rows`."""
    if len(rows) == 1:
        return points[None].sum(axis=1, dtype=np.float64)
    return GroupSums.of(points, np.repeat(np.arange(len(rows)), rows)).sums


def _rows_in(members: ReferenceSet | None, ids: pl.Series) -> np.ndarray | None:
    return None if members is None else members.rows_of(ids)


@kept
def _maker(backend: BackendParts) -> Callable[..., ReadyBackend]:
    return functools.lru_cache(MOST_READY)(functools.partial(ReadyBackend, replace(backend)))


def made_ready(backend: BackendParts, are_groups: bool, utterances: Iterable[int]) -> ReadyBackend:
    """Return the back end ready for models of so many `utterances`. It is kept as long as the back end is."""
    counts = tuple(sorted({1, *utterances})) if are_groups and takes_counts(backend) else None
    return _maker(backend)(are_groups, counts)
