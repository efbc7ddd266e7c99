"""Exact neighbour sets: a float32 product, then float64 for the few entries that rounding could move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dskv.data.arrays import Rows, spans
from dskv.engine.graph import checkpoint
from dskv.engine.vectors import rows_from
from dskv.scoring.transforms import lengths, squared_lengths

if TYPE_CHECKING:
    from dskv.kernels.products import Panels

STRIP_SIMILARITIES, SMALLEST_STRIP = 1 << 22, 96
PART_ROWS = 1 << 15
FLOAT32_ROUNDING = 2.0**-24


@dataclass(frozen=True)
class Strip:
    """Some queries in float64, and their float32 results against the background, each within its `errors`.

    An exact nearness n is `n * slope + intercept` on the scale of `rough`.
    """

    rows: slice
    queries: np.ndarray
    rough: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray


@dataclass(frozen=True)
class NeighbourSearch:
    """A background in memory.

    The float32 pass sees `(x - centre) / scale`, where no background vector is longer than 1. For the
    cosine `scale` is each vector's own length. For the distance, ranks are those of `q . b - |b|^2 / 2`.
    """

    background: np.ndarray
    lengths: np.ndarray
    panels: "Panels"
    terms: np.ndarray | None
    centre: np.ndarray | None
    scale: float

    @classmethod
    def over(cls, vectors: Rows, measure: str) -> "NeighbourSearch":
        from dskv.kernels.compile import uniform
        from dskv.kernels.products import pack_strips

        background = uniform(vectors[:])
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

        return cls(
            background,
            sizes,
            pack_strips(map(rough, strips), background.shape, np.float32),
            terms,
            centre,
            scale,
        )

    def sets(self, queries: np.ndarray, own: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
        """Bits by query and word, for each size. Background row `own[i]` is never a neighbour of query i."""
        from dskv.kernels.compile import uniform
        from dskv.kernels.selection import WORD_BITS, mark_neighbours

        sets = [np.empty((len(queries), -(-len(self.background) // WORD_BITS)), np.uint64) for _ in sizes]
        references = uniform(self.background), uniform(self.lengths)
        for strip in self.strips(queries, own):
            for size, bits in zip(sizes, sets, strict=True):
                mark_neighbours(strip.rough, strip.errors, strip.queries, *references, size, bits[strip.rows])
        return sets

    def strips(self, queries: np.ndarray, own: np.ndarray) -> Iterator[Strip]:
        from dskv.kernels.compile import uniform
        from dskv.kernels.products import dense_products

        count, dim = self.background.shape
        height = -(-len(queries) // -(-len(queries) // max(SMALLEST_STRIP, STRIP_SIMILARITIES // count)))
        buffer = np.empty((height, count), np.float32)
        for rows in spans(len(queries), height):
            checkpoint()
            exact = uniform(queries[rows], np.float64)
            if self.centre is None:
                with rows_from(rows.start):
                    slopes, intercepts = 1 / lengths(exact), np.zeros(len(exact))
                scaled, magnitudes = exact * slopes[:, None], np.ones(len(exact))
            else:
                scaled = (exact - self.centre) / self.scale
                slopes, intercepts = np.full(len(exact), 0.5 / self.scale**2), 0.5 * squared_lengths(scaled)
                magnitudes = np.sqrt(2 * intercepts) + 0.5
            rough = dense_products(scaled.astype(np.float32), self.panels, None, self.terms, buffer)
            themselves = np.flatnonzero((own[rows] >= 0) & (own[rows] < count))
            rough[themselves, own[rows][themselves]] = -2 * magnitudes[themselves]
            # One rounding for each term of the sum; the rest covers the inputs, the terms and the bounds.
            yield Strip(
                rows, exact, rough, 1.01 * (dim + 8) * FLOAT32_ROUNDING * magnitudes, slopes, intercepts
            )


@dataclass(frozen=True)
class SplitSearch:
    """A background taken a part at a time. One that is not in memory is read again for each batch."""

    background: Rows
    measure: str
    parts: list[NeighbourSearch] | None

    @classmethod
    def over(cls, vectors: Rows, measure: str) -> "SplitSearch":
        search = cls(vectors, measure, None)
        return cls(vectors, measure, list(search._parts())) if isinstance(vectors, np.ndarray) else search

    def sets(self, queries: np.ndarray, own: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
        """Ascending background rows by query, for each size."""
        from dskv.kernels.compile import uniform
        from dskv.kernels.selection import push_neighbours

        nearness = np.full((len(queries), max(sizes)), -np.inf)
        rows = np.zeros(nearness.shape, np.int32)
        for place, part in enumerate(self.parts or self._parts()):
            first, references = place * PART_ROWS, (uniform(part.background), uniform(part.lengths))
            for strip in part.strips(queries, own - first):
                heaps = nearness[strip.rows], rows[strip.rows]
                lowest = heaps[0][:, 0] * strip.slopes + strip.intercepts
                bounds = strip.errors, lowest, own[strip.rows]
                push_neighbours(strip.rough, *bounds, strip.queries, *references, first, *heaps)
        ranked = np.take_along_axis(rows, np.lexsort((rows, -nearness)), 1)
        return [np.sort(ranked[:, :size]) for size in sizes]

    def _parts(self) -> Iterator[NeighbourSearch]:
        for run in spans(self.background.shape[0], PART_ROWS):
            yield NeighbourSearch.over(self.background[run], self.measure)
