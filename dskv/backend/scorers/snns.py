"""Shared nearest neighbour similarity (Asha et al., Interspeech 2014).

The score is the share of two vectors' m nearest background vectors that they have in common. Each
vector's set is found once and kept as bits, so a trial is one popcount. Against a huge background the
sets are lists of rows instead, found a part of the background at a time.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

import numpy as np

from dskv import kernels
from dskv.backend.prepared import PairKernel, Prepared, column_layout
from dskv.backend.scorers.base import Batch, ReferenceSet, Scorer, ScorerTrainer
from dskv.backend.training_data import TrainingData, background_vectors, may_hold_zeros
from dskv.backend.transforms import lengths
from dskv.data.arrays import row_runs
from dskv.data.embeddings import naming_faults
from dskv.engine.fingerprints import fingerprint
from dskv.engine.workdir import WorkDir
from dskv.errors import InputError, VectorFault, command, option, require_choice
from dskv.io.locations import PathLike, located
from dskv.options import Option

if TYPE_CHECKING:
    from dskv.backend.scorers.neighbours import NeighbourSearch, SplitSearch

Measure = Literal["cosine", "euclidean"]
# From this many background vectors, a set of under this share of them is quicker as a list.
LISTS_FROM, LISTS_UNDER_SHARE = 1 << 17, 1 / 256
# Larger lists take more room than bits, soon more than the background, so it is then read whole.
STORED_LISTS_UNDER_SHARE = 1 / 32
STORED_BATCH, STORED_BATCH_NEIGHBOURS = 1 << 13, 1 << 22


@dataclass(frozen=True)
class SnnsTrainer(ScorerTrainer):
    """Shared nearest neighbour similarity. The training vectors become its background.

    Parameters
    ----------
    neighbors
        How many nearest background vectors are found for each side of a trial. The background is the training
        set, and a quarter of its size is a good start.
    measure
        The measure by which a vector's nearest neighbours are found.
    """

    name: ClassVar[str] = "snns"
    neighbors: Annotated[int, Option(least=1, metavar="M")]
    measure: Annotated[Measure, Option(may_be_empty=True)] = "cosine"

    def __post_init__(self) -> None:
        if np.ndim(self.neighbors):
            raise InputError(
                f"a model takes one value of {option('neighbors')}; to compare several, use "
                f"{command('evaluate', 'sweep')}"
            )
        super().__post_init__()

    def fit(self, data: TrainingData) -> tuple["Snns", dict[str, object]]:
        _check_neighbors((self.neighbors,), len(data))
        vectors = background_vectors(data)
        # A vector at the mean has no cosine, and this is the last place that can name it.
        if self.measure == "cosine" and may_hold_zeros(data):
            for run in row_runs(vectors):
                with naming_faults(data.ids[run], data.origin):
                    lengths(vectors[run])
        return Snns(ReferenceSet(data.ids, vectors), self.neighbors, self.measure), {}


@dataclass(frozen=True)
class Snns(Scorer):
    """An SNNS scorer.

    Attributes
    ----------
    background
        The vectors among which neighbours are found.
    neighbors, measure
        As for `SnnsTrainer`.
    sweep
        Other numbers of neighbours, whose sets are worth keeping while the similarities are at hand.
    search, cache
        What `ready` adds: the background laid out for searching, and a work folder with the background's key.
    """

    kind: ClassVar[str] = "snns"
    background: ReferenceSet
    neighbors: int
    measure: str = "cosine"
    sweep: tuple[int, ...] = field(default=(), metadata={"stored": False})
    search: "NeighbourSearch | SplitSearch | None" = field(default=None, metadata={"stored": False})
    cache: tuple[WorkDir, str] | None = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        require_choice(self.measure, get_args(Measure), "SNNS measure")
        _check_neighbors(self.sizes, len(self.background))

    @property
    def sizes(self) -> tuple[int, ...]:
        """Its own number of neighbours, and then the others of the sweep."""
        return tuple(dict.fromkeys((self.neighbors, *self.sweep)))

    @property
    def is_stored(self) -> bool:
        """Whether the background stays in its store, being too large for memory."""
        return not isinstance(self.background.vectors, np.ndarray)

    @property
    def uses_lists(self) -> bool:
        """Whether a set is a list of background rows, not a bit for each of them."""
        count = len(self.background)
        largest = max(self.sizes)
        if self.is_stored:
            return largest < STORED_LISTS_UNDER_SHARE * count
        return count >= LISTS_FROM and largest < LISTS_UNDER_SHARE * count

    @property
    def least_batch(self) -> int:
        """A background that stays in its store is read again for each batch."""
        is_read_again = self.is_stored and self.uses_lists
        return min(STORED_BATCH, STORED_BATCH_NEIGHBOURS // max(self.sizes)) if is_read_again else 1

    def prepared_bytes(self, dim: int) -> int:
        return 4 * self.neighbors if self.uses_lists else len(self.background) // 8

    def reference(self) -> ReferenceSet:
        return self.background

    def kernel(self) -> PairKernel:
        return _ListKernel(self.neighbors) if self.uses_lists else _ShareKernel(self.neighbors)

    def ready(self, cache: PathLike | None) -> "Snns":
        from dskv.backend.scorers.neighbours import NeighbourSearch, SplitSearch

        vectors = self.background.vectors
        search_class = SplitSearch if self.uses_lists else NeighbourSearch
        search = search_class.over(vectors, self.measure)
        if cache is None:
            return replace(self, search=search)
        key = fingerprint(self.measure, self.uses_lists, vectors, by_content=True)
        return replace(self, search=search, cache=(WorkDir(located(cache)), key))

    def prepare(self, batch: Batch) -> Prepared:
        own = self.background.own_rows(batch.vectors, batch.background_rows)
        largest = max(self.sizes)
        if largest == len(self.background) and own.max() >= 0:
            cause = f"is in the background but cannot be its own neighbour: use under {largest:,} neighbours"
            raise VectorFault(int(np.argmax(own >= 0)), cause)
        return Prepared(self._sets(batch.vectors, own))

    def _sets(self, queries: np.ndarray, own: np.ndarray) -> np.ndarray:
        """With a work folder that this worker sees, sets are reused, and kept for each size of the sweep."""
        search, sizes = self.search, self.sizes
        assert search is not None
        if self.cache is None or not self.cache[0].is_seen():
            return search.sets(queries, own, sizes[:1])[0]
        workdir, background_key = self.cache
        stem = f"neighbours-{fingerprint(background_key, queries, own)}"

        def find() -> np.ndarray:
            first, *others = search.sets(queries, own, sizes)
            for size, sets in zip(sizes[1:], others, strict=True):
                workdir.array(f"{stem}-{size}", sets.view)
            return first

        return workdir.array(f"{stem}-{sizes[0]}", find)[...]

    def __str__(self) -> str:
        return f"snns ({self.neighbors:,} {self.measure} neighbours among {len(self.background):,})"


def _check_neighbors(sizes: tuple[int, ...], background: int) -> None:
    for size in sizes:
        if not 1 <= size <= background:
            raise InputError(
                f"{option('neighbors', size)} is not between 1 and the size of the background, "
                f"{background:,} vectors"
            )


@dataclass(frozen=True)
class _ShareKernel(PairKernel):
    """For sets of bits, whose product is the size of their intersection."""

    neighbors: int

    @property
    def pair_cost(self) -> float:
        return 8.0

    def finish(self, products: np.ndarray) -> np.ndarray:
        return np.divide(products, np.float32(self.neighbors), out=products)


class _ListKernel(_ShareKernel):
    """For sets that are sorted lists of background rows."""

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        overlaps = kernels.dense_overlaps(rows.vectors, column_layout(columns, kernels.inverted))
        return self.finish(overlaps)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        overlaps = kernels.listed_overlaps(rows.vectors, columns.vectors, row_index, column_index)
        return self.finish(overlaps)
