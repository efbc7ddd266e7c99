"""Loops over the frames and components of a Gaussian mixture."""

import numpy as np

from dskv.kernels.compile import kernel

# Smaller densities are raised to this share of the largest, because denormal numbers are slow.
LEAST_LOG_DENSITY = np.float32(-40)
# A frame adds nothing to the covariance of a component that has less of it than this.
LEAST_POSTERIOR = np.float32(0.02)


@kernel()
def powers(frames: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Rows [1, z, z^2] for z = frame - centre. A Gaussian's log density is linear in them."""
    count, dim = frames.shape
    out = np.empty((count, 2 * dim + 1), np.float32)
    for frame in range(count):
        out[frame, 0] = 1
        values, first, second = frames[frame], out[frame, 1 : dim + 1], out[frame, dim + 1 :]
        for at in range(dim):
            value = values[at] - centre[at]
            first[at], second[at] = value, value * value
    return out


@kernel(reorder=True)
def subtract_peaks(log_densities: np.ndarray) -> np.ndarray:
    """Lower each row in place by its largest value, which is returned."""
    peaks = np.empty(len(log_densities), np.float32)
    for frame in range(len(log_densities)):
        row = log_densities[frame]
        peak = row[0]
        for at in range(len(row)):
            peak = row[at] if row[at] > peak else peak
        for at in range(len(row)):
            value = row[at] - peak
            row[at] = value if value > LEAST_LOG_DENSITY else LEAST_LOG_DENSITY
        peaks[frame] = peak
    return peaks


@kernel(reorder=True)
def divide_by_totals(rows: np.ndarray, densities: np.ndarray) -> np.ndarray:
    """Divide each of `rows` in place by the sum of that row of `densities`, which is returned."""
    totals = np.empty(len(rows), np.float32)
    for frame in range(len(rows)):
        row, values, total = rows[frame], densities[frame], np.float32(0)
        for at in range(len(values)):
            total += values[at]
        totals[frame], scale = total, np.float32(1) / total
        for at in range(len(row)):
            row[at] *= scale
    return totals


@kernel(reorder=True)
def add_scatter(
    rows: np.ndarray,
    densities: np.ndarray,
    means: np.ndarray,
    scales: np.ndarray,
    counts: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Add each frame's posterior, and that times the outer product of its scaled offset, to a component.

    `rows` are `powers`. Only the lower triangles of `scatter` are filled.
    """
    dim = means.shape[1]
    offset = np.empty(dim)
    for frame in range(len(rows)):
        values, total = densities[frame], np.float32(0)
        for component in range(len(values)):
            total += values[component]
        for component in range(len(values)):
            if values[component] > LEAST_POSTERIOR * total:
                posterior = values[component] / total
                counts[component] += posterior
                for at in range(dim):
                    offset[at] = (rows[frame, at + 1] - means[component, at]) * scales[component, at]
                for row in range(dim):
                    target, factor = scatter[component, row], posterior * offset[row]
                    for column in range(row + 1):
                        target[column] += factor * offset[column]


@kernel()
def best_components(log_densities: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` largest entries, largest first: their places and their values."""
    places = np.zeros((len(log_densities), count), np.int32)
    values = np.full((len(log_densities), count), -np.inf, np.float32)
    for frame in range(len(log_densities)):
        row, best, where = log_densities[frame], values[frame], places[frame]
        for component in range(len(row)):
            if row[component] > best[count - 1]:
                at = count - 1
                while at and best[at - 1] < row[component]:
                    best[at], where[at] = best[at - 1], where[at - 1]
                    at -= 1
                best[at], where[at] = row[component], component
    return places, values


@kernel(reorder=True)
def mean_log_ratios(
    frames: np.ndarray, components: np.ndarray, log_shares: np.ndarray, models: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """For each chosen model m, the mean over frames of log sum_k exp(log_shares[k] + m[c] . frame).

    Here c is `components[k]`, one of the few that the frame is scored on.
    """
    means, terms = np.empty(len(chosen)), np.empty(components.shape[1], np.float32)
    for place in range(len(chosen)):
        model, total = models[chosen[place]], 0.0
        for frame in range(len(frames)):
            values, peak, mass = frames[frame], np.float32(-1e30), np.float32(0)
            for rank in range(len(terms)):
                slopes, term = model[components[frame, rank]], log_shares[frame, rank]
                for at in range(len(values)):
                    term += slopes[at] * values[at]
                terms[rank], peak = term, max(peak, term)
            for rank in range(len(terms)):
                mass += np.exp(terms[rank] - peak)
            total += peak + np.log(mass)
        means[place] = total / len(frames)
    return means
