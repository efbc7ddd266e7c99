"""The pass that gathers scores: those of whole classes, a random sample, or the targets in some buckets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dskv.data.key import NONTARGET, TARGET
from dskv.engine import parallel
from dskv.engine.tiles import group_by, scattered
from dskv.metrics.buckets import Buckets
from dskv.metrics.score_ranks import Tally
from dskv.metrics.streams import Piece, TilePiece
from dskv.metrics.sums import add_to_sums, zero_sums

# Many small arrays are slow to send from a worker.
FEW_ARRAYS = 8
# Past this many, the scores from some buckets are replaced by their distinct values.
MOST_REPEATED = 1 << 22
# A task holds about this many targets at most, before it drops those of the closed buckets.
MOST_UNSIFTED = 1 << 20


@dataclass(frozen=True)
class Distinct:
    """Distinct scores in ascending order, and how many trials lie below each, with the total at the end."""

    scores: np.ndarray
    below: np.ndarray

    @classmethod
    def of(cls, ascending: np.ndarray) -> "Distinct":
        """Return the distinct values of sorted scores."""
        is_new = np.ones(len(ascending) + 1, bool)
        np.not_equal(ascending[1:], ascending[:-1], out=is_new[1:-1])
        starts = np.flatnonzero(is_new)
        has_ties = len(starts) <= len(ascending)
        return cls(ascending.take(starts[:-1]) if has_ties else ascending, starts)

    @classmethod
    def pooled(cls, parts: Sequence["Distinct"], *weights: np.ndarray) -> list["Distinct"]:
        """Return the parts as one, and the same again for each array that has a weight for every part."""
        scores = np.concatenate([part.scores for part in parts])
        order = np.argsort(scores, kind="stable")  # It merges the runs that are already sorted.
        merged = cls.of(scores.take(order))
        counts = np.concatenate([np.diff(part.below) for part in parts])
        sizes = [len(part.scores) for part in parts]
        weighted = [counts, *(counts * np.repeat(each, sizes) for each in weights)]
        return [
            cls(merged.scores, np.append(0, np.cumsum(each.take(order)))[merged.below]) for each in weighted
        ]


@dataclass(frozen=True)
class Collected:
    """What the pass found of one class. Those of two tasks add.

    Attributes
    ----------
    sums
        The running sums, by condition.
    scores, conditions
        The scores that were kept, in parts. With several conditions, each one's condition.
    counted
        If only some buckets' scores are kept, the number of the others by condition and bucket.
    distinct
        Further scores that were kept from those buckets, for each condition.
    """

    sums: np.ndarray
    scores: list[np.ndarray] = field(default_factory=list)
    conditions: list[np.ndarray] = field(default_factory=list)
    counted: Tally | None = None
    distinct: tuple[Distinct, ...] = ()

    def __add__(self, other: "Collected") -> "Collected":
        distinct = self.distinct or other.distinct
        if self.distinct and other.distinct:
            distinct = _together(self.distinct, other.distinct)
        counted = self.counted + other.counted if self.counted and other.counted else None
        scores, conditions = self.scores + other.scores, self.conditions + other.conditions
        both = Collected(self.sums + other.sums, scores, conditions, counted, distinct)
        if counted and sum(map(len, scores)) > MOST_REPEATED:
            return Collected(both.sums, counted=counted, distinct=both.by_condition())
        return both

    def sorted(self) -> np.ndarray:
        """Return `scores` in ascending order. The parts are emptied, so that their memory is freed."""
        scores = _joined(self.scores)
        scores.sort()
        return scores

    def by_condition(self) -> tuple[Distinct, ...]:
        """Return each condition's distinct scores. The parts are emptied."""
        n_conditions = self.sums.shape[1]
        own: tuple[Distinct, ...]
        if not self.scores:
            return self.distinct or (Distinct.of(np.empty(0, np.float32)),) * n_conditions
        if n_conditions == 1:
            own = (Distinct.of(self.sorted()),)
        else:
            places, groups = group_by(_joined(self.conditions), n_conditions)
            scores = scattered(_joined(self.scores), places)
            own = tuple(Distinct.of(np.sort(scores[group])) for group in groups)
        return _together(own, self.distinct) if self.distinct else own

    def within(self, buckets: Buckets, is_open: np.ndarray) -> "Collected":
        """Return only the scores in the open buckets, with the others counted."""
        counted = Tally(self.sums.shape[1] * buckets.count)
        if not self.scores:
            return replace(self, counted=counted)
        scores = np.concatenate(self.scores)
        found = buckets.find(scores)
        is_kept = is_open.take(found)
        kept_conditions = []
        if self.conditions:
            conditions = np.concatenate(self.conditions)
            found += conditions * np.uint32(buckets.count)
            kept_conditions.append(conditions[is_kept])
        return Collected(self.sums, [scores[is_kept]], kept_conditions, counted.including(found[~is_kept]))


@dataclass(frozen=True)
class Collect:
    """The pass. It gives a `Collected` for each class, and the number of trials by (class, condition).

    Attributes
    ----------
    shares
        For the code of each class that is wanted, the share of its trials to take. A list gives all.
    bayes_thresholds, n_conditions
        What the running sums are for. A class that is sampled gets none.
    class_sizes
        If the trials of each condition are to be counted, the size of each class.
    opened
        If only the targets in some buckets are to be kept, the buckets and whether each is one of those.
    """

    shares: dict[int, float]
    bayes_thresholds: tuple[float, ...]
    n_conditions: int
    class_sizes: tuple[int, ...] = ()
    opened: tuple[Buckets, np.ndarray] | None = None
    merge = staticmethod(parallel.added)

    def map(self, pieces: Iterator[Piece]) -> tuple[dict[int, Collected], np.ndarray]:
        """Return what one task's pieces hold."""
        found = {code: Collected(zero_sums(self.bayes_thresholds, self.n_conditions)) for code in self.shares}
        sizes = np.zeros((len(self.class_sizes), self.n_conditions), np.int64)
        sifted: list[Collected] = []
        for piece in pieces:
            for code, collected in found.items():
                if self.shares[code] < 1:
                    assert isinstance(piece, TilePiece)
                    scores, conditions = piece.sample(code, self.shares[code])
                elif len(scores := piece.scores(code)):
                    conditions = piece.conditions(code)
                    add_to_sums(collected.sums, scores, code, conditions, self.bayes_thresholds)
                if len(scores):
                    collected.scores.append(scores)
                    if conditions is not None:
                        collected.conditions.append(conditions)
            if self.class_sizes:
                sizes += self._cell_sizes(piece)
            if self.opened is not None and sum(map(len, found[TARGET].scores)) > MOST_UNSIFTED:
                sifted = [parallel.added([*sifted, found[TARGET].within(*self.opened)])]
                found[TARGET] = Collected(zero_sums(self.bayes_thresholds, self.n_conditions))
        if self.opened is not None:
            return {TARGET: parallel.added([*sifted, found[TARGET].within(*self.opened)])}, sizes
        for collected in found.values():
            for parts in (collected.scores, collected.conditions):
                if len(parts) > FEW_ARRAYS:
                    parts.append(_joined(parts))
        return found, sizes

    def _cell_sizes(self, piece: Piece) -> np.ndarray:
        """The piece's trials by (class, condition). The non-targets are what the other classes leave."""
        sizes = np.zeros((len(self.class_sizes), self.n_conditions), np.int64)
        for code, size in enumerate(self.class_sizes):
            if size and code != NONTARGET:
                conditions = piece.conditions(code)
                assert conditions is not None
                sizes[code] = np.bincount(conditions, minlength=self.n_conditions)
        sizes[NONTARGET] = piece.condition_sizes(self.n_conditions) - sizes.sum(axis=0)
        return sizes


def _together(one: tuple[Distinct, ...], other: tuple[Distinct, ...]) -> tuple[Distinct, ...]:
    return tuple(Distinct.pooled(pair)[0] for pair in zip(one, other, strict=True))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The parts as one array. The list is emptied, so that their memory is freed."""
    joined = np.concatenate(parts)
    parts.clear()
    return joined
