"""Counting how many scores lie below each of many thresholds."""

import numpy as np

from dskv.kernels.compile import kernel
from dskv.kernels.losses import LARGEST_MARGIN, ZERO, exp_decay, log1p

STRIP = 1024


@kernel()
def bucket_indices(values: np.ndarray, low: float, scale: float, last: int, out: np.ndarray) -> None:
    """A bucket for each value that never falls as the value rises. NaN gets the last."""
    for place in range(len(values)):
        position = (np.float64(values[place]) - low) * scale
        position = position if position < last else last
        out[place] = np.int32(position if position > 0.0 else 0.0)


@kernel()
def sift(values: np.ndarray, low: float, scale: float, table: np.ndarray, kept: np.ndarray) -> int:
    """Count values by bucket, and copy to `kept` those whose bucket is marked. Returns how many.

    An entry of `table` is twice its count plus its mark, so a value costs one cache access and no branch.
    """
    buckets = np.empty(STRIP, np.uint32)
    count = np.uint64(0)
    for start in range(0, len(values), STRIP):
        strip = values[start : start + STRIP]
        bucket_indices(strip, low, scale, len(table) - 1, buckets)
        for place in range(len(strip)):
            entry = table[buckets[place]]
            table[buckets[place]] = entry + 2
            kept[count] = strip[place]
            count += np.uint64(entry & 1)
    return int(count)


@kernel()
def sift_groups(
    values: np.ndarray, groups: np.ndarray, low: float, scale: float, table: np.ndarray, kept: np.ndarray
) -> int:
    """The same with a column of `table` for each group. What is kept is the values' places."""
    buckets = np.empty(STRIP, np.uint32)
    count = np.uint64(0)
    for start in range(0, len(values), STRIP):
        strip, own = values[start : start + STRIP], groups[start : start + STRIP]
        bucket_indices(strip, low, scale, len(table) - 1, buckets)
        for place in range(len(strip)):
            entry = table[buckets[place], own[place]]
            table[buckets[place], own[place]] = entry + 2
            kept[count] = start + place
            count += np.uint64(entry & 1)
    return int(count)


@kernel()
def false_alarm_loss(values: np.ndarray, thresholds: np.ndarray, accepted: np.ndarray) -> float:
    """The sum of log(1 + exp(value)) of float32 values. Adds how many reach each threshold to `accepted`."""
    losses, terms = np.zeros(STRIP), np.empty(STRIP, np.float32)
    for start in range(0, len(values), STRIP):
        strip = values[start : start + STRIP]
        # Short loops, because one long chain of operations would leave the processor waiting.
        for place in range(len(strip)):
            terms[place] = exp_decay(
                abs(strip[place]) if abs(strip[place]) < LARGEST_MARGIN else LARGEST_MARGIN
            )
        for place in range(len(strip)):
            terms[place] = log1p(terms[place]) + (strip[place] if strip[place] > ZERO else ZERO)
        for place in range(len(strip)):
            losses[place] += terms[place]
        for index in range(len(thresholds)):
            count, threshold = 0, thresholds[index]
            for place in range(len(strip)):
                count += strip[place] >= threshold
            accepted[index] += count
    total = 0.0
    for loss in losses:
        total += loss
    return total


@kernel()
def add_ranks(ascending: np.ndarray, thresholds: np.ndarray, below: np.ndarray, at_most: np.ndarray) -> None:
    """Add how many of the sorted values are below, and how many are at most, each sorted threshold."""
    place, total = np.uint64(0), np.uint64(len(ascending))
    for index in range(len(thresholds)):
        threshold = thresholds[index]
        # Four comparisons without a branch cover most gaps, whose lengths no predictor can guess.
        while place + np.uint64(4) <= total:
            step = np.uint64(0)
            for offset in range(4):
                step += np.uint64(ascending[place + np.uint64(offset)] < threshold)
            place += step
            if step < 4:
                break
        while place < total and ascending[place] < threshold:
            place += np.uint64(1)
        below[index] += np.int64(place)
        while place < total and ascending[place] == threshold:
            place += np.uint64(1)
        at_most[index] += np.int64(place)
