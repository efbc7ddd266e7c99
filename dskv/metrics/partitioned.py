"""Exact error counts for every condition, for all trials and for NIST's equalised pool, in the same passes.

As in `counting`, the targets are collected first. Each non-target is then placed twice: among its own
condition's target scores, and among all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dskv.engine.tiles import group_by, unsort
from dskv.kernels import tallies
from dskv.metrics.counting import Counts, Sums, bucket_range, require_both_classes, softplus
from dskv.metrics.curve import Curve
from dskv.metrics.placed import Layout, Placed, tally
from dskv.metrics.streams import KeyedScores

MOST_BUCKETS, BUCKETS_FOR_EACH_THRESHOLD = 1 << 20, 16


@dataclass(frozen=True)
class Partitioned:
    """`sizes` is (class, condition), targets first. A condition that lacks a class has no counts."""

    sizes: np.ndarray
    overall: Counts
    equalised: Counts
    conditions: list[Counts | None]


def equalising_weights(sizes: np.ndarray) -> np.ndarray:
    """A trial's weight by class and condition: all conditions that have a class get equal shares of it."""
    shares = sizes.sum(axis=1, keepdims=True) / np.count_nonzero(sizes, axis=1, keepdims=True)
    return np.divide(shares, sizes, out=np.zeros(sizes.shape), where=sizes > 0)


def count_by_condition(
    scores: KeyedScores, layout: Layout, count: int, bayes_thresholds: tuple[float, ...]
) -> Partitioned:
    require_both_classes(scores)
    parts, trials = scores.run(_Targets(layout, count), "collect targets")
    values, conditions = map(np.concatenate, zip(*parts, strict=True))
    target_sizes = np.bincount(conditions, minlength=count)
    sizes = np.array([target_sizes, trials - target_sizes])
    weights = equalising_weights(sizes)

    places, groups = group_by(conditions, count)
    by_condition = unsort(values, places)
    own = [np.unique(by_condition[group], return_counts=True) for group in groups]
    thresholds, places, repeats = np.unique(values, return_inverse=True, return_counts=True)
    lookups = _Lookup.of([thresholds]), _Lookup.of([distinct for distinct, _ in own])
    plan = _Place(*lookups, weights[1], np.array(bayes_thresholds))
    found: _Found = tally(scores, layout, {"found": plan}, "count errors")["found"]

    def sums(factors: np.ndarray) -> tuple[Sums, Sums]:
        targets, nontargets = found.decisions[0] @ factors[0], found.decisions[1] @ factors[1]
        misses = np.maximum(sizes[0] @ factors[0] - targets[1:], 0)
        return Sums(misses, float(targets[0])), Sums(nontargets[1:], float(nontargets[0]))

    each: list[Counts | None] = []
    ends = 2 * np.cumsum([len(distinct) + 1 for distinct, _ in own])
    for index, ((distinct, counts), gaps) in enumerate(zip(own, np.split(found.own, ends[:-1]), strict=True)):
        (target_loss, *hits), (loss, *false_alarms) = found.decisions[:, :, index].tolist()
        classes = Sums(sizes[0, index] - np.array(hits), target_loss), Sums(np.array(false_alarms), loss)
        each.append(Counts(_curve(distinct, counts, gaps), *classes) if sizes[:, index].all() else None)
    overall = _curve(thresholds, repeats, found.pooled[:, 0].astype(np.int64))
    equalised = _curve(thresholds, np.bincount(places, weights[0][conditions]), found.pooled[:, 1])
    return Partitioned(
        sizes, Counts(overall, *sums(np.ones(sizes.shape))), Counts(equalised, *sums(weights)), each
    )


def _curve(thresholds: np.ndarray, targets: np.ndarray, gaps: np.ndarray) -> Curve:
    passed = np.cumsum(gaps[:-1])
    below, at_most = passed[:-1:2].copy(), passed[1::2].copy()
    return Curve(thresholds, np.append(0, np.cumsum(targets)), below, at_most, passed[-1].item())


@dataclass(frozen=True)
class _Targets:
    """Gathers the targets' scores and conditions, and counts each condition's trials."""

    layout: Layout
    count: int

    def map(self, pieces: Iterator[Any]) -> tuple[list, np.ndarray]:
        parts, sizes = [], np.zeros(self.count, np.int64)
        for piece in pieces:
            targets = self.layout.targets(piece)
            parts += [(targets.scores, targets.conditions)] if len(targets.scores) else []
            sizes += self.layout.sizes(piece, self.count)
        return parts, sizes

    @staticmethod
    def merge(results: list[tuple[list, np.ndarray]]) -> tuple[list, np.ndarray]:
        return [part for parts, _ in results for part in parts], np.sum([sizes for _, sizes in results], 0)


@dataclass(frozen=True)
class _Lookup:
    """Runs of thresholds, and for each run where its buckets of values start."""

    thresholds: np.ndarray
    starts: np.ndarray
    ranges: np.ndarray

    @classmethod
    def of(cls, runs: list[np.ndarray]) -> "_Lookup":
        buckets = min(MOST_BUCKETS // len(runs), BUCKETS_FOR_EACH_THRESHOLD * max(map(len, runs)))
        starts, ranges = np.zeros((len(runs), buckets + 1), np.uint32), np.zeros((len(runs), 2))
        offset = 0
        for index, run in enumerate(runs):
            low, high = bucket_range(run) if len(run) else (0.0, 1.0)
            ranges[index], starts[index] = (low, buckets / (high - low)), offset
            tallies.bucket_starts(run, *ranges[index], starts[index])
            offset += len(run) + 1
        return cls(np.concatenate([np.append(run, run.dtype.type("nan")) for run in runs]), starts, ranges)

    def gaps(self, scores: np.ndarray, runs: np.ndarray) -> np.ndarray:
        gaps = np.empty(len(scores), np.uint32)
        tallies.find_gaps(scores, runs, self.thresholds, self.starts, self.ranges, gaps)
        return gaps


@dataclass(frozen=True)
class _Place:
    pooled: _Lookup
    own: _Lookup
    weights: np.ndarray
    bayes_thresholds: np.ndarray

    def start(self) -> "_Placing":
        decisions = np.zeros((2, 1 + len(self.bayes_thresholds), len(self.weights)))
        pooled = np.zeros((2 * len(self.pooled.thresholds), 2))
        return _Placing(self, _Found(pooled, np.zeros(2 * len(self.own.thresholds), np.int64), decisions))


@dataclass(frozen=True)
class _Found:
    """Non-targets in each gap between thresholds, and each class's `add_decisions` sums."""

    pooled: np.ndarray
    own: np.ndarray
    decisions: np.ndarray

    def __add__(self, other: "_Found") -> "_Found":
        return _Found(self.pooled + other.pooled, self.own + other.own, self.decisions + other.decisions)


@dataclass(frozen=True)
class _Placing:
    plan: _Place
    found: _Found

    def add(self, targets: Placed, nontargets: Placed) -> None:
        plan, scores, conditions = self.plan, nontargets.scores, nontargets.conditions
        pooled = plan.pooled.gaps(scores, np.zeros_like(conditions))
        tallies.add_weighted(pooled, conditions, plan.weights, self.found.pooled)
        tallies.add_counts(plan.own.gaps(scores, conditions), self.found.own)
        if len(plan.bayes_thresholds):
            losses = softplus(-targets.scores), softplus(scores)
            for each, loss, sums in zip((targets, nontargets), losses, self.found.decisions, strict=True):
                tallies.add_decisions(each.scores, loss, each.conditions, plan.bayes_thresholds, sums)

    def finish(self) -> _Found:
        return self.found
