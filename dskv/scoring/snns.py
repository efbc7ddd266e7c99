"""Shared nearest neighbour similarity (Asha et al., Interspeech 2014).

The score is the share of two vectors' m nearest background vectors that they have in common. Each
vector's set is found once and kept as bits, so a trial is one popcount.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from dskv.data.arrays import content_hash, spans
from dskv.engine.graph import checkpoint
from dskv.engine.vectors import rows_from
from dskv.errors import InputError, VectorFault, require_choice
from dskv.scoring.prepared import PairKernel, Prepared
from dskv.scoring.scorers import Batch, ReferenceSet, Scorer
from dskv.scoring.transforms import lengths, squared_lengths

if TYPE_CHECKING:
    from dskv.kernels.products import Panels

MEASURES = ("cosine", "euclidean")
STRIP_SIMILARITIES, SMALLEST_STRIP = 1 << 22, 96
FLOAT32_ROUNDING = 2.0**-24


@dataclass(frozen=True)
class Snns(Scorer):
    """`sweep` lists other sizes whose sets are worth keeping while the similarities are at hand."""

    kind: ClassVar[str] = "snns"
    background: ReferenceSet
    neighbors: int
    measure: str = "cosine"
    sweep: tuple[int, ...] = field(default=(), metadata={"stored": False})
    search: "NeighbourSearch | None" = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        require_choice(self.measure, MEASURES, "SNNS measure")
        check_neighbors((self.neighbors, *self.sweep), len(self.background))

    def reference(self) -> ReferenceSet:
        return self.background

    def kernel(self) -> PairKernel:
        return _ShareKernel(self.neighbors)

    def ready(self, cache: Path | None) -> "Snns":
        return replace(self, search=NeighbourSearch.over(self.background.vectors, self.measure, cache))

    def prepare(self, batch: Batch) -> Prepared:
        assert self.search is not None
        own = self.background.own_rows(batch.vectors, batch.namesakes)
        sizes = list(dict.fromkeys((self.neighbors, *self.sweep)))
        if max(sizes) == len(self.background) and own.max() >= 0:
            cause = (
                f"is in the background but cannot be its own neighbour: use under {max(sizes):,} neighbours"
            )
            raise VectorFault(int(np.argmax(own >= 0)), cause)
        return Prepared(self.search.first_sets(batch.vectors, own, sizes))

    def __str__(self) -> str:
        return f"snns ({self.neighbors:,} {self.measure} neighbours among {len(self.background):,})"


def check_neighbors(sizes: tuple[int, ...], background: int) -> None:
    for size in sizes:
        if not 1 <= size <= background:
            raise InputError(
                f"--neighbors {size} is not between 1 and the size of the background, {background:,} vectors"
            )


@dataclass(frozen=True)
class _ShareKernel(PairKernel):
    neighbors: int

    @property
    def pair_cost(self) -> float:
        return 8.0

    def finish(self, products: np.ndarray) -> np.ndarray:
        return np.divide(products, np.float32(self.neighbors), out=products)


@dataclass(frozen=True)
class NeighbourSearch:
    """Exact neighbour sets: a float32 product, then float64 for the few entries that rounding could move.

    The float32 pass sees `(x - centre) / scale`, where no background vector is longer than 1. For the
    cosine `scale` is each vector's own length. For the distance, ranks are those of `q . b - |b|^2 / 2`.
    """

    background: np.ndarray
    lengths: np.ndarray
    panels: "Panels"
    terms: np.ndarray | None
    centre: np.ndarray | None
    scale: float
    cache: Path | None
    fingerprint: str

    @classmethod
    def over(cls, background: np.ndarray, measure: str, cache: Path | None) -> "NeighbourSearch":
        from dskv.kernels.products import pack_strips

        strips, sizes = spans(len(background), 256), np.zeros(len(background))
        terms, centre, scale = None, None, 1.0
        if measure == "euclidean":
            centre = background.mean(axis=0, dtype=np.float64)
            squares = np.concatenate([squared_lengths(background[strip] - centre) for strip in strips])
            scale = float(np.sqrt(squares.max())) or 1.0
            terms = (-0.5 * squares / scale**2).astype(np.float32)

        def rough(strip: slice) -> np.ndarray:
            if centre is not None:
                return (background[strip] - centre) / scale
            sizes[strip] = lengths(background[strip])
            return background[strip] * (1 / sizes[strip, None]).astype(background.dtype)

        panels = pack_strips(map(rough, strips), background.shape, np.float32)
        fingerprint = f"{measure}-{content_hash(background)}" if cache else ""
        return cls(background, sizes, panels, terms, centre, scale, cache, fingerprint)

    def first_sets(self, queries: np.ndarray, own: np.ndarray, sizes: list[int]) -> np.ndarray:
        """The sets of the first size. With a cache folder they are reused, and those of all sizes kept."""
        if self.cache is None:
            return self.sets(queries, own, sizes[:1])[0]
        from dskv.engine.sharing import stored

        folder, stem = self.cache, f"neighbours-{self.fingerprint}-{content_hash(queries, own)}"

        def search() -> np.ndarray:
            first, *others = self.sets(queries, own, sizes)
            for size, sets in zip(sizes[1:], others, strict=True):
                stored(folder, f"{stem}-{size}", sets.view)
            return first

        return stored(folder, f"{stem}-{sizes[0]}", search)[...]

    def sets(self, queries: np.ndarray, own: np.ndarray, sizes: list[int]) -> np.ndarray:
        """Bits by size, query and word. Background row `own[i]` is never a neighbour of query i."""
        from dskv.kernels.compile import uniform
        from dskv.kernels.products import dense_products
        from dskv.kernels.selection import WORD_BITS, mark_neighbours

        count, dim = self.background.shape
        sets = np.empty((len(sizes), len(queries), -(-count // WORD_BITS)), np.uint64)
        strips = -(-len(queries) // max(SMALLEST_STRIP, STRIP_SIMILARITIES // count))
        height = -(-len(queries) // strips)
        buffer = np.empty((height, count), np.float32)
        for strip in spans(len(queries), height):
            checkpoint()
            exact = np.asarray(queries[strip], np.float64)
            with rows_from(strip.start):
                scaled, magnitudes = self._scaled(exact)
            rough = dense_products(scaled.astype(np.float32), self.panels, None, self.terms, buffer)
            themselves = np.flatnonzero(own[strip] >= 0)
            rough[themselves, own[strip][themselves]] = -2 * magnitudes[themselves]
            # One rounding for each term of the sum; the rest covers the inputs, the terms and the bounds.
            errors = 1.01 * (dim + 8) * FLOAT32_ROUNDING * magnitudes
            for place, size in enumerate(sizes):
                references = uniform(exact), uniform(self.background), uniform(self.lengths)
                mark_neighbours(rough, errors, *references, size, sets[place, strip])
        return sets

    def _scaled(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The queries for the float32 pass, and a bound on the size of each one's results."""
        if self.centre is None:
            return queries / lengths(queries)[:, None], np.ones(len(queries))
        scaled = (queries - self.centre) / self.scale
        return scaled, np.sqrt(squared_lengths(scaled)) + 0.5
