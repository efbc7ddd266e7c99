"""Training the universal background model: growth by splitting, then EM over all frames."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dskv.data.arrays import spans
from dskv.data.overlap import Seen, Segments
from dskv.engine import parallel
from dskv.engine.parallel import Future
from dskv.engine.workdir import MEMORY_BYTES
from dskv.errors import InputError, option
from dskv.frontend.mixture import Mixture
from dskv.frontend.models import Ubm
from dskv.frontend.speech import MANY_TASKS, Features, frame_runs, over_segments

GROWTH_FRAMES_A_COMPONENT, FEWEST_GROWTH_FRAMES, GROWTH_ITERATIONS = 200, 100_000, 3
FEWEST_FRAMES_A_COMPONENT = 10
# Each half of a Gaussian has its mean this many standard deviations from the middle.
SPLIT_OFFSET = np.sqrt(2 / np.pi)
VARIANCE_FLOOR, LEAST_VARIANCE = 0.01, 1e-20
LEAST_COUNT = 1e-3
logger = logging.getLogger("dskv")


def fit_ubm(features: Features, components: int, iterations: int) -> Ubm:
    """Grow a mixture by splitting on a sample of the frames, and then run EM over all of them."""
    total = int(features.lengths.sum())
    if total < FEWEST_FRAMES_A_COMPONENT * components:
        raise InputError(
            f"{features.index.origin} has {total:,} frames of speech, too few for {components:,} components "
            f"at {FEWEST_FRAMES_A_COMPONENT} each: add speech or lower {option('components')}"
        )
    stride = max(1, total // max(FEWEST_GROWTH_FRAMES, GROWTH_FRAMES_A_COMPONENT * components))
    sample = _held_frames(features, stride)
    ubm = _single_gaussian(sample)
    if ubm.variances.min() < LEAST_VARIANCE:
        raise InputError(f"{features.index.origin}: feature {ubm.variances.argmin()} never varies; remove it")
    spread = ubm.variances[0]
    while len(ubm.weights) < components:
        ubm = _split(ubm, components, spread)
        for _ in range(GROWTH_ITERATIONS if len(ubm.weights) < components else 0):
            mixture = Mixture.of(ubm)
            ubm, _ = _improve(ubm, mixture, _sum_frames(sample, mixture), spread)

    if stride > 1:
        sample = _held_frames(features, 1) if 4 * total * features.dim <= MEMORY_BYTES else []
    runs = frame_runs(features.lengths, tasks=MANY_TASKS)
    history = []
    for iteration in range(iterations):
        mixture = Mixture.of(ubm)
        if sample:
            totals = _sum_frames(sample, mixture)
        else:
            held = parallel.hold(mixture)
            totals = over_segments(parallel.total, features, runs, _sum_segments, held, label="train UBM")
        ubm, log_likelihood = _improve(ubm, mixture, totals, spread)
        history.append(log_likelihood)
        logger.info(
            "UBM iteration %d of %d: log likelihood %.4f a frame", iteration + 1, iterations, history[-1]
        )
    record = {"segments": len(features.index), "frames": total, "log_likelihood": history}
    seen = Seen.of("training", Segments.without_vectors(features.index))
    return replace(ubm, settings=features.settings, history=record, seen=(seen,))


def _held_frames(features: Features, stride: int) -> list[Future[np.ndarray]]:
    """One frame in every `stride`."""
    runs = frame_runs(features.lengths, tasks=MANY_TASKS)
    parts = over_segments(parallel.persist, features, runs, _joined, stride, label="read features")
    wanted = len(frame_runs(features.lengths / stride, tasks=MANY_TASKS))
    if len(parts) < 2 * wanted:
        return parts
    groups = spans(len(parts), len(parts) // wanted)
    return parallel.persist(np.concatenate, [parts[group] for group in groups], label="read features")


def _joined(segments: Iterator[np.ndarray], stride: int = 1) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate(list(segments))[::stride])


def _moments(frames: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    return len(frames), frames.mean(axis=0, dtype=np.float64), frames.var(axis=0, dtype=np.float64)


def _single_gaussian(runs: list[Future[np.ndarray]]) -> Ubm:
    moments = parallel.map(_moments, runs, label="train UBM")
    counts, means, variances = map(np.array, zip(*moments, strict=True))
    mean = counts @ means / counts.sum()
    return Ubm(np.ones(1), mean[None], (counts @ (variances + (means - mean) ** 2) / counts.sum())[None])


def _split(ubm: Ubm, most: int, spread: np.ndarray) -> Ubm:
    """Double the components: halve the heaviest, again and again, across its relatively widest dimension."""
    count = len(ubm.weights)
    wanted = min(2 * len(ubm.weights), most)
    rows = np.arange(wanted) % count
    weights, means, variances = ubm.weights[rows], ubm.means[rows], ubm.variances[rows]
    for new in range(count, wanted):
        old = int(weights[:new].argmax())
        dim = (variances[old] / spread).argmax()
        offset = SPLIT_OFFSET * np.sqrt(variances[old, dim])
        weights[old] /= 2
        variances[old, dim] = max(variances[old, dim] - offset**2, VARIANCE_FLOOR * spread[dim])
        weights[new], means[new], variances[new] = weights[old], means[old], variances[old]
        means[[old, new], dim] += -offset, offset
    return Ubm(weights, means, variances)


def _sum_frames(runs: list[Future[np.ndarray]], mixture: Mixture) -> tuple[np.ndarray, float]:
    return parallel.total(_sum_run, runs, shared=(parallel.hold(mixture),), label="train UBM")


def _sum_run(frames: np.ndarray, mixture: Mixture) -> tuple[np.ndarray, float]:
    return mixture.sums(frames, 2)


def _sum_segments(segments: Iterator[np.ndarray], mixture: Mixture) -> tuple[np.ndarray, float]:
    return _sum_run(_joined(segments), mixture)


def _improve(
    ubm: Ubm, mixture: Mixture, totals: tuple[np.ndarray, float], spread: np.ndarray
) -> tuple[Ubm, float]:
    """One step of EM, and the log likelihood a frame before it. A component with no frames stays put."""
    sums, log_likelihood = totals
    counts = sums[:, :1]
    first, second = np.hsplit(sums[:, 1:] / counts, 2)
    is_used = counts > LEAST_COUNT
    means = np.where(is_used, first + mixture.centre, ubm.means)
    variances = np.where(is_used, np.maximum(second - first**2, VARIANCE_FLOOR * spread), ubm.variances)
    return Ubm(counts[:, 0] / counts.sum(), means, variances), float(log_likelihood / counts.sum())
