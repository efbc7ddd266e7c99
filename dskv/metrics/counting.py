"""Exact error counts by class and condition, for any number of trials and of targets.

The ROC turns only at target scores. So a first pass collects those, and a second counts the trials of every
other class below and at each of them. If those trials are few, the first pass collects them too.

On a very large grid, the first pass keeps the targets of only the open buckets of a histogram, which are
those in which a metric may lie, and counts the rest by bucket. That gives an abridged curve. A sample chooses
the buckets, and if the counts show that it misled, the two passes run again with more of them open.

Each class is counted in several pools of trials: all of them, each condition, and NIST's equalised pool, in
which every condition has the same total weight. A plain evaluation is the case of one condition.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from dskv.data.key import NONTARGET, SPOOF, TARGET
from dskv.engine import parallel
from dskv.errors import InputError
from dskv.metrics import abridging
from dskv.metrics.abridging import Estimate, ExactPoints, Intervals
from dskv.metrics.buckets import Buckets
from dskv.metrics.collecting import Collect, Collected, Distinct
from dskv.metrics.counts import Counts, Sums
from dskv.metrics.curve import Curve
from dskv.metrics.indexed_scores import Layout
from dskv.metrics.score_ranks import Ranker, Sieve, Tally, rank_sorted
from dskv.metrics.streams import KeyedMatrix, KeyedScores, Piece
from dskv.metrics.sums import add_to_sums, finished_sums, zero_sums
from dskv.scopes import scoped_settings

# Up to this many non-targets, or this many for each target, sorting them all is the quickest way.
FEW_NONTARGETS, FEW_FOR_EACH_TARGET = 1 << 21, 8
# Up to this many trials every metric is exact. Past it, minCllr and the hull's EER have a bound.
MOST_EXACT_TRIALS = 10**9
# A grid's counts keep about this many target scores at most, unless the complete curve is wanted.
MOST_KEPT = 1 << 23
# The limits on a histogram's entries, over all conditions, for a complete curve and for an abridged one.
COMPLETE_ENTRIES, ABRIDGED_ENTRIES = 1 << 20, 1 << 22
# A complete curve's histogram has up to this many buckets, and up to one for so many trials.
COMPLETE_BUCKETS, TRIALS_A_BUCKET = 1 << 18, 128
# A sample takes one trial in so many, within these limits, and a quarter as many targets.
TRIALS_A_SAMPLED, SMALLEST_SAMPLE, LARGEST_SAMPLE = 2000, 1 << 19, 1 << 23
# Up to this many targets are taken whole with the sample, which saves their pass.
FEW_TARGETS = 1 << 21
# A sample's curve has at most this many steps.
SAMPLE_STEPS = 1 << 15
# A complete curve takes these bytes for each distinct target score. A smaller total surely fits the memory.
STEP_BYTES, SURELY_FITS = 90, 1e9
# A pass that scores few cells takes larger tiles and tasks, because each costs some Python.
SPARSE_SIDES, SPARSE_COST = (4096, 2048, 1024), 1 / 4
# But a tile's targets are listed, so even in a set that is sorted by speaker it must have no more than these.
MOST_TILE_TARGETS = 1 << 20
# Each task has a histogram to set up and merge, so an abridged curve's tasks are larger too.
ABRIDGED_COST = 1 / 2
# So are its tiles, or the Python between two of them would keep fifty threads waiting for the GIL.
ABRIDGED_TILE_SHAPE = 1024, 2048

Value = TypeVar("Value")


@dataclass(frozen=True)
class CountTable:
    """The counts of the targets against each other class, in each pool of trials.

    Attributes
    ----------
    sizes
        The number of trials by (class, condition).
    overall, equalised
        The counts by the code of the other class. The curves of one pool share their thresholds.
    conditions
        The same for each condition. A class is absent unless the condition has both it and targets.
    ridden
        What a `Rider` found, if it could ride.
    """

    sizes: np.ndarray
    overall: dict[int, Counts]
    equalised: dict[int, Counts]
    conditions: list[dict[int, Counts]]
    ridden: Any = None


# From a sample's estimate of the curve, it makes a reduction to share the pass over all trials. Its results
# must add.
Rider = Callable[[Curve], parallel.Reduction[Piece, Any]]


def count_errors(scores: KeyedScores, bayes_thresholds: tuple[float, ...] = ()) -> Counts:
    """The counts of all the targets against all the non-targets."""
    return count_table(scores, bayes_thresholds).overall[NONTARGET]


def count_table(
    scores: KeyedScores,
    bayes_thresholds: tuple[float, ...] = (),
    layout: Layout | None = None,
    n_conditions: int = 1,
    wanted: ExactPoints | None = None,
    rider: Rider | None = None,
) -> CountTable:
    """Count every class in each of the conditions that `layout` gives.

    Without `bayes_thresholds`, the sums that need likelihood ratios are skipped. If only some points are
    `wanted`, a very large grid's curves are abridged. Only those have a sample, and so can take a `rider`.
    They must have one condition, because the sample may miss a small one.
    """
    class_sizes = require_both_classes(scores)
    counter = _Counter(scores, class_sizes, bayes_thresholds, layout, n_conditions)
    if wanted is None or not isinstance(scores, KeyedMatrix) or not is_abridged(class_sizes):
        return counter.complete().table(bayes_thresholds)
    in_large_tasks = replace(scores, tile_shape=ABRIDGED_TILE_SHAPE, cost=ABRIDGED_COST)
    counted = replace(counter, scores=in_large_tasks).abridged(wanted, rider if n_conditions == 1 else None)
    recount = cache(lambda: replace(counter, scores=scores.renewed(), bayes_thresholds=()).complete())
    return counted.table(bayes_thresholds, recount)


def sample_size(n_trials: int) -> int:
    """The number of non-targets in the sample of a grid with an abridged curve."""
    return min(max(n_trials // TRIALS_A_SAMPLED, SMALLEST_SAMPLE), LARGEST_SAMPLE)


def is_abridged(class_sizes: Sequence[int]) -> bool:
    """Whether a grid whose classes have these sizes is large enough for an abridged curve."""
    class_sizes = _of_whole_grid(class_sizes)
    return sum(class_sizes) > MOST_EXACT_TRIALS or class_sizes[TARGET] > MOST_KEPT


def _of_whole_grid(class_sizes: Sequence[int]) -> Sequence[int]:
    """A dry run times parts of a grid, which must be counted in the way that the whole grid will be."""
    return scoped_settings().get("whole_class_sizes") or class_sizes


def require_both_classes(scores: KeyedScores) -> tuple[int, ...]:
    """The size of each class, provided that there are targets and non-targets."""
    sizes = scores.class_sizes()
    n_target, n_nontarget = sizes[TARGET], sizes[NONTARGET]
    if not n_target or not n_nontarget:
        raise InputError(
            f"{scores.origin} has {n_target:,} target and {n_nontarget:,} non-target trials; "
            "error rates need both kinds"
        )
    return sizes


def equalising_weights(sizes: np.ndarray) -> np.ndarray:
    """The weight of one class's trials in each condition. Those that have any get equal shares of it."""
    share = sizes.sum() / np.count_nonzero(sizes)
    return np.divide(share, sizes, out=np.zeros(len(sizes)), where=sizes > 0)


@dataclass(frozen=True)
class _Counted:
    """What the passes found. The dictionaries are by class, and the lists by pool.

    The pools are all trials and then, if there are several conditions, the equalised pool and each condition.
    `hull_errors` has what `abridging.hull_errors` gives for each, if the curves are abridged.
    """

    sizes: np.ndarray
    curves: list[dict[int, Curve]]
    sums: dict[int, np.ndarray]
    hull_errors: Sequence[tuple[float, float]] = ()
    ridden: Any = None

    def table(
        self, bayes_thresholds: tuple[float, ...], recount: "Callable[[], _Counted] | None" = None
    ) -> CountTable:
        sums = {code: _sums_by_pool(each, self.sizes, code) for code, each in self.sums.items()}
        pools: list[dict[int, Counts]] = [{} for _ in self.curves]
        for place, (pool, curves) in enumerate(zip(pools, self.curves, strict=True)):
            for code, curve in curves.items():
                counts = Counts(curve, sums[TARGET][place], sums[code][place], bayes_thresholds)
                if recount and curve.ends is not None:
                    abridged = replace(curve, recount=partial(_recounted, recount, place, code))
                    counts = replace(counts, curve=abridged, hull_errors=self.hull_errors[place])
                pool[code] = counts
            if NONTARGET in pool and SPOOF in pool:
                pool[NONTARGET] = replace(pool[NONTARGET], spoofed=pool[SPOOF])
        if len(pools) == 1:
            return CountTable(self.sizes, pools[0], pools[0], pools, self.ridden)
        return CountTable(self.sizes, pools[0], pools[1], pools[2:])


def _recounted(recount: Callable[[], _Counted], pool: int, class_code: int) -> Curve:
    return recount().curves[pool][class_code]


@dataclass(frozen=True)
class _Counter:
    """The passes over some scores."""

    scores: KeyedScores
    class_sizes: tuple[int, ...]
    bayes_thresholds: tuple[float, ...]
    layout: Layout | None
    n_conditions: int

    @property
    def others(self) -> tuple[int, ...]:
        return tuple(code for code, size in enumerate(self.class_sizes) if size and code != TARGET)

    def complete(self) -> _Counted:
        """Count at every distinct target score."""
        n_trials, n_target = sum(self.class_sizes), self.class_sizes[TARGET]
        are_few = n_trials - n_target <= max(FEW_NONTARGETS, FEW_FOR_EACH_TARGET * n_target)
        if self.n_conditions == 1 and are_few:
            return self._by_sorting()
        if isinstance(self.scores, KeyedMatrix):  # Joining the tasks' scores takes a second copy.
            self._require_room(2 * n_target * np.dtype(self.scores.matrix.dtype).itemsize)
        found, sizes = self._collect({TARGET: 1}, "collect targets")
        return self._rank(found[TARGET], sizes)

    def abridged(self, wanted: ExactPoints, rider: Rider | None) -> _Counted:
        """Count at the target scores near the wanted points, and at the edges of buckets elsewhere."""
        n_trials, n_target = sum(self.class_sizes), self.class_sizes[TARGET]
        n_sampled = sample_size(n_trials)
        shares = {
            TARGET: 1 if n_target <= FEW_TARGETS else n_sampled / 4 / n_target,
            NONTARGET: min(n_sampled / self.class_sizes[NONTARGET], 0.5),
        }
        sample, sizes = self._collect(shares, "sample trials")
        targets = sample[TARGET]
        most_buckets = ABRIDGED_ENTRIES // self.n_conditions
        estimates, range_shares, sampled_targets = _forecast(sample, shares[TARGET] == 1)
        riding = rider(_scaled(estimates[0].curve, self.class_sizes)) if rider and estimates else None
        if range_shares.sum() > most_buckets and shares[TARGET] == 1:
            # No histogram that fits would do, and the targets are few.
            return self._rank(targets, sizes, riding=riding)

        buckets = Buckets.of(range_shares * min(1, most_buckets / max(range_shares.sum(), 1)))
        buckets = buckets.evened(np.concatenate([sampled_targets, *sample[NONTARGET].scores]), most_buckets)
        is_open = buckets.covering(*_all_intervals([each.likely_intervals(wanted) for each in estimates]))
        expected = np.bincount(buckets.find(sampled_targets), minlength=buckets.count) / shares[TARGET]
        if _most_kept(buckets, is_open, expected) > MOST_KEPT:
            is_open[:] = False  # The counts will narrow them down.
        before_refining, ridden = math.inf, None
        is_bounded = sum(_of_whole_grid(self.class_sizes)) > MOST_EXACT_TRIALS
        while True:
            if shares[TARGET] == 1:
                kept = targets.within(buckets, is_open)
            else:
                kept = self._collect({TARGET: 1}, "collect targets", (buckets, is_open))[0][TARGET]
            counted = self._rank(kept, sizes, buckets, riding)
            if riding:  # One round is enough for it.
                riding, ridden = None, counted.ridden
            tolerance = abridging.TOLERANCE if is_bounded else 0.0
            checks = _in_threads(partial(_check, wanted=wanted, tolerance=tolerance), counted.curves, "check")
            is_needed = buckets.covering(*_all_intervals([intervals for _, intervals in checks]))
            if not is_needed.any():
                return replace(counted, hull_errors=[errors for errors, _ in checks], ridden=ridden)
            overall = counted.curves[0][NONTARGET]
            held = np.bincount(
                buckets.find(overall.thresholds), np.diff(overall.targets_below), buckets.count
            )
            n_needed = _most_kept(buckets, is_needed, held)
            # Finer buckets are worth another round only for as long as they help.
            if MOST_KEPT < n_needed < before_refining / 2:
                buckets, before_refining = abridging.refined(buckets, is_needed, held, most_buckets), n_needed
                is_open = np.zeros(buckets.count, bool)
            else:
                is_open = is_open | is_needed

    def _require_room(self, n_bytes: int) -> None:
        """A job's plan allows only for an abridged curve, so a complete one in its place is checked here."""
        if n_bytes < SURELY_FITS or not isinstance(self.scores, KeyedMatrix):
            return
        from distributed.system import MEMORY_LIMIT

        if n_bytes > MEMORY_LIMIT:
            raise InputError(
                f"the complete ROC of {self.class_sizes[TARGET]:,} targets needs over {n_bytes / 1e9:,.1f} "
                f"GB, and this machine has {MEMORY_LIMIT / 1e9:,.1f} GB: leave out the DET table and any "
                "metric that is not dskv's own, or use fewer trials"
            )

    def _by_sorting(self) -> _Counted:
        """One pass, which needs no compiled code unless the targets are very many."""
        codes = (TARGET, *self.others)
        found, _ = self.scores.run(
            Collect(dict.fromkeys(codes, 1), self.bayes_thresholds, 1), "collect scores"
        )
        ascending = _in_threads(Collected.sorted, list(found.values()), "sort")
        targets = Distinct.of(ascending.pop(0))
        # The NaNs, which are no trials, sort last.
        curves = {
            code: Curve(
                targets.scores, targets.below, *rank_sorted(values[: self.class_sizes[code]], targets.scores)
            )
            for code, values in zip(self.others, ascending, strict=True)
        }
        sums = {code: each.sums for code, each in found.items()}
        return _Counted(np.array(self.class_sizes)[:, None], [curves], sums)

    def _collect(
        self, shares: dict[int, float], label: str, opened: tuple[Buckets, np.ndarray] | None = None
    ) -> tuple[dict[int, Collected], np.ndarray]:
        """A pass that scores few non-targets. Unless some buckets are `opened`, it finds the sizes too."""
        layout = self.layout if self.n_conditions > 1 else None
        finds_sizes = layout is not None and opened is None
        class_sizes = self.class_sizes if finds_sizes else ()
        collect = Collect(shares, self.bayes_thresholds, self.n_conditions, class_sizes, opened)
        scores = self.scores
        if isinstance(scores, KeyedMatrix):
            scores = replace(scores, tile_shape=self._sparse_tile_shape(scores), cost=SPARSE_COST)
        found, sizes = scores.run(collect, label, layout)
        return found, sizes if finds_sizes else np.array(self.class_sizes)[:, None]

    def _sparse_tile_shape(self, scores: KeyedMatrix) -> tuple[int, int]:
        targets_a_vector = (1 + scores.key.triangle) * self.class_sizes[TARGET] / max(scores.matrix.shape)
        has_masks = self.n_conditions > 1 or scores.key.rule is not None  # They have an entry a cell.
        sides = SPARSE_SIDES[1:] if has_masks else SPARSE_SIDES
        side = next((side for side in sides if side * targets_a_vector <= MOST_TILE_TARGETS), sides[-1])
        return side, side

    def _rank(
        self,
        targets: Collected,
        sizes: np.ndarray,
        buckets: Buckets | None = None,
        riding: parallel.Reduction[Piece, Any] | None = None,
    ) -> _Counted:
        """The pass that sieves the other classes. `buckets` are those by which any targets were counted."""
        kept = _distinct_by_pool(targets.by_condition(), sizes[TARGET])
        thresholds = kept[0].scores
        if buckets is None:
            self._require_room(STEP_BYTES * len(thresholds))
            most = min(COMPLETE_BUCKETS, COMPLETE_ENTRIES // self.n_conditions)
            buckets = Buckets.around(thresholds, min(most, sum(self.class_sizes) // TRIALS_A_BUCKET))
            buckets = buckets.evened(thresholds, 2 * most)
        elif isinstance(self.scores, KeyedMatrix) and not len(thresholds):  # No target has shown their type.
            thresholds = np.empty(0, self.scores.matrix.dtype)
        own = [pool.scores.astype(thresholds.dtype, copy=False) for pool in kept[-self.n_conditions :]]
        sieve = Sieve.of(buckets, thresholds, own)
        rank = _Rank(self.others, sieve, sizes, self.bayes_thresholds, riding)
        layout = self.layout if riding or self.n_conditions > 1 else None
        found, ridden = self.scores.run(rank, "count errors", layout)

        counted: Sequence[np.ndarray | None] = [None] * len(kept)
        if targets.counted is not None:
            counted = _by_pool(targets.counted.array().reshape(self.n_conditions, -1), sizes[TARGET])
        curves: list[dict[int, Curve]] = [{} for _ in kept]
        for code, (_, histogram, tallies) in found.items():
            pools = zip(
                kept, counted, _by_pool(histogram, sizes[code]), sieve.gaps_by_pool(tallies), strict=True
            )
            for own_curves, curve in zip(
                curves, _in_threads(lambda pool: _curve(sieve, *pool), list(pools), "curves"), strict=True
            ):
                if len(curve.thresholds) and curve.n_nontarget:
                    own_curves[code] = curve
        sums = {TARGET: targets.sums} | {code: each[0] for code, each in found.items()}
        return _Counted(sizes, curves, sums, ridden=ridden)


def _in_threads(function: Callable[..., Value], items: Sequence[object], label: str) -> list[Value]:
    """The function of each item, on this process's threads. No item is copied, as a task's own might be."""
    if len(items) == 1:
        return [function(items[0])]
    return parallel.map(lambda place: function(items[place]), range(len(items)), label=label, here=True)


def _distinct_by_pool(by_condition: Sequence[Distinct], sizes: np.ndarray) -> list[Distinct]:
    if len(by_condition) == 1:
        return list(by_condition)
    return [*Distinct.pooled(by_condition, equalising_weights(sizes)), *by_condition]


def _by_pool(by_condition: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """A histogram by (condition, bucket), as one for each pool."""
    if len(by_condition) == 1:
        return list(by_condition)
    equalised = np.einsum("c,cb->b", equalising_weights(sizes), by_condition)
    return [by_condition.sum(axis=0, dtype=np.int64), equalised, *by_condition]


def _curve(
    sieve: Sieve, kept: Distinct, counted: np.ndarray | None, histogram: np.ndarray, gaps: np.ndarray
) -> Curve:
    """A pool's curve, from its targets that were `kept` or `counted` by bucket, and its non-targets."""
    count_type = np.promote_types(histogram.dtype, np.int64)
    buckets = sieve.buckets.find(kept.scores)
    only_counted = np.cumsum(histogram * (1 - sieve.marks), dtype=count_type)
    set_aside = np.cumsum(gaps[:-1], dtype=count_type)
    before = only_counted.take(buckets)
    below, at_most = set_aside[:-1:2] + before, set_aside[1::2] + before
    total = (set_aside[-1] + only_counted[-1]).item()
    if counted is None or not counted.any():
        return Curve(kept.scores, kept.below, below, at_most, total)

    closed = np.flatnonzero(counted)
    lowest, highest = sieve.buckets.limits(closed, sieve.pooled.thresholds.dtype)
    passed = np.cumsum(histogram, dtype=count_type)
    passed[np.searchsorted(passed, passed[-1]) :] = total  # With weights, the two totals may round apart.
    is_closed = np.zeros(len(closed) + len(buckets), bool)
    is_closed[np.searchsorted(buckets, closed.astype(buckets.dtype)) + np.arange(len(closed))] = True
    closed_steps, kept_steps = np.flatnonzero(is_closed), np.flatnonzero(~is_closed)

    def merged(of_closed: np.ndarray, of_kept: np.ndarray) -> np.ndarray:
        steps = np.empty(len(is_closed), np.result_type(of_closed, of_kept))
        steps[closed_steps], steps[kept_steps] = of_closed, of_kept
        return steps

    return Curve(
        merged(lowest, kept.scores),
        np.append(0, np.cumsum(merged(counted[closed], np.diff(kept.below)))),
        merged(passed[closed - 1], below),
        merged(passed[closed], at_most),
        total,
        merged(highest, kept.scores),
    )


def _forecast(
    sample: dict[int, Collected], has_all_targets: bool
) -> tuple[list[Estimate], np.ndarray, np.ndarray]:
    """What a sample says: the curve of each pool that it has, and each range's buckets. Also its targets."""

    def by_pool(found: Collected) -> tuple[list[Distinct], np.ndarray, np.ndarray]:
        scores = np.sort(np.concatenate(found.scores or [np.empty(0, np.float32)]))
        if not found.conditions:
            return [Distinct.of(scores)] if len(scores) else [], 1 / np.array([max(len(scores), 1)]), scores
        own = replace(found, scores=list(found.scores), conditions=list(found.conditions)).by_condition()
        sizes = np.array([each.below[-1] for each in own])
        heaviest = [sizes.sum(), np.count_nonzero(sizes) * sizes[sizes > 0].min(), *sizes.clip(1)]
        return _distinct_by_pool(own, sizes), 1 / np.array(heaviest), scores

    targets, nontargets = _in_threads(by_pool, [sample[TARGET], sample[NONTARGET]], "sort")
    estimates = [
        Estimate(_sample_curve(own, others), 0.0 if has_all_targets else step, other_step)
        for own, step, others, other_step in zip(*targets[:2], *nontargets[:2], strict=False)
        if len(own.scores) and len(others.scores)
    ]
    shares = abridging.planned_shares([each.curve for each in estimates], [targets[2], nontargets[2]])
    return estimates, shares, targets[2]


def _sample_curve(targets: Distinct, nontargets: Distinct) -> Curve:
    """The curve at evenly spaced target scores."""
    places = np.arange(0, len(targets.scores), math.ceil(len(targets.scores) / SAMPLE_STEPS))
    below, at_most, _ = rank_sorted(nontargets.scores, targets.scores[places])
    targets_below = np.append(targets.below[places], targets.below[-1])
    ranks = nontargets.below[below], nontargets.below[at_most], nontargets.below[-1].item()
    return Curve(targets.scores[places], targets_below, *ranks)


def _scaled(curve: Curve, class_sizes: Sequence[int]) -> Curve:
    """A sample's curve, with counts that estimate those of all the trials."""
    scale = class_sizes[NONTARGET] / curve.n_nontarget
    nontargets = scale * curve.nontargets_below, scale * curve.nontargets_at_most, scale * curve.n_nontarget
    return Curve(curve.thresholds, class_sizes[TARGET] / curve.n_target * curve.targets_below, *nontargets)


def _check(
    curves: dict[int, Curve], wanted: ExactPoints, tolerance: float
) -> tuple[tuple[float, float], Intervals]:
    """The errors of a pool's hull, and the buckets that must still be opened for it."""
    curve = curves.get(NONTARGET)
    if curve is None or curve.ends is None:
        return (0.0, 0.0), _all_intervals([])
    errors = abridging.hull_errors(curve) if tolerance else (0.0, 0.0)
    return errors, abridging.unsettled_intervals(curve, wanted, with_hull=max(errors) >= tolerance)


def _all_intervals(parts: list[Intervals]) -> Intervals:
    lows, highs = (
        np.concatenate([np.empty(0, np.float32), *(part[end] for part in parts)]) for end in (0, 1)
    )
    return lows, highs


def _most_kept(buckets: Buckets, is_open: np.ndarray, n_targets: np.ndarray) -> float:
    """The distinct target scores in the open buckets, each of which has only so many float32 numbers."""
    return float(np.minimum(n_targets, np.diff(buckets.first_keys()))[is_open].sum())


def _sums_by_pool(sums: np.ndarray, all_sizes: np.ndarray, class_code: int) -> list[Sums]:
    sizes = all_sizes[class_code]
    own = [finished_sums(column, size, class_code) for column, size in zip(sums.T, sizes, strict=True)]
    if len(sizes) == 1:
        return own
    overall, equalised = (
        finished_sums(sums @ weights, sizes @ weights, class_code)
        for weights in (np.ones(len(sizes)), equalising_weights(sizes))
    )
    return [overall, equalised, *own]


# One class's running sums, its histogram by (condition, bucket), and the tallies of the scores set aside.
_Ranked = tuple[np.ndarray, np.ndarray, tuple[Tally, ...]]


@dataclass(frozen=True)
class _Rank:
    """The second pass, over each of the `classes`. It also gives the result of any `riding` reduction."""

    classes: tuple[int, ...]
    sieve: Sieve
    sizes: np.ndarray
    bayes_thresholds: tuple[float, ...]
    riding: parallel.Reduction[Piece, Any] | None = None

    def map(self, pieces: Iterator[Piece]) -> tuple[dict[int, _Ranked], Any]:
        n_conditions = self.sieve.n_conditions
        rankers = {code: Ranker(self.sieve, equalising_weights(self.sizes[code])) for code in self.classes}
        sums = {code: zero_sums(self.bayes_thresholds, n_conditions) for code in self.classes}

        def count(piece: Piece, code: int) -> None:
            scores, conditions = piece.scores(code), piece.conditions(code) if n_conditions > 1 else None
            add_to_sums(sums[code], scores, code, conditions, self.bayes_thresholds, compiled=True)
            rankers[code].add(scores, conditions)

        def passing() -> Iterator[Piece]:
            for piece in pieces:
                yield piece  # The rider drops the last piece first, so this one's scores take its memory.
                for code in self.classes:
                    count(piece, code)

        ridden = None
        if self.riding:
            ridden = self.riding.map(passing())
        else:
            deque(passing(), maxlen=0)
        return {code: (sums[code], *rankers[code].finish()) for code in self.classes}, ridden

    @staticmethod
    def merge(results: list[tuple[dict[int, _Ranked], Any]]) -> tuple[dict[int, _Ranked], Any]:
        by_class, ridden = zip(*results, strict=True)
        merged = {}
        for code in by_class[0]:
            sums, histograms, tallies = zip(*(each[code] for each in by_class), strict=True)
            # The counts of several tasks may need 64 bits.
            histogram = histograms[0].astype(np.int64)
            for each in histograms[1:]:
                histogram += each
            merged[code] = parallel.added(list(sums)), histogram, parallel.added(list(tallies))
        return merged, None if ridden[0] is None else parallel.added(list(ridden))
