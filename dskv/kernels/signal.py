"""Loops over the frames of a recording."""

import numpy as np

from dskv.kernels.compile import kernel


@kernel(reorder=True)
def windowed_frames(
    samples: np.ndarray, window: np.ndarray, shift: int, size: int, emphasis: float
) -> tuple[np.ndarray, np.ndarray]:
    """Frames without their mean, pre-emphasised, windowed and padded to `size`; and their raw energies."""
    length, factor = len(window), np.float32(emphasis)
    count = (len(samples) - length) // shift + 1
    frames, energies = np.zeros((count, size), np.float32), np.empty(count, np.float32)
    centred = np.empty(length + 1, np.float32)
    for frame in range(count):
        raw, out = samples[frame * shift : frame * shift + length], frames[frame]
        total = energy = 0.0
        for at in range(length):
            total += raw[at]
        mean = np.float32(total / length)
        for at in range(length):
            centred[at + 1] = raw[at] - mean
            energy += centred[at + 1] * centred[at + 1]
        centred[0], energies[frame] = centred[1], energy
        for at in range(length):
            out[at] = (centred[at + 1] - factor * centred[at]) * window[at]
    return frames, energies


@kernel()
def linear_prediction_cepstra(correlations: np.ndarray) -> np.ndarray:
    """Cepstra 1 to p of the all-pole model of each row's autocorrelations 0 to p, by Levinson's recursion."""
    order = correlations.shape[1] - 1
    cepstra, taps, before = np.empty((len(correlations), order)), np.zeros(order), np.zeros(order)
    for frame in range(len(correlations)):
        lags, out = correlations[frame], cepstra[frame]
        error = lags[0]
        for step in range(order):
            residual = lags[step + 1]
            for tap in range(step):
                residual -= taps[tap] * lags[step - tap]
                before[tap] = taps[tap]
            taps[step] = reflection = residual / error
            for tap in range(step):
                taps[tap] -= reflection * before[step - 1 - tap]
            error *= max(1 - reflection * reflection, 1e-5)
        for step in range(order):
            total = 0.0
            for earlier in range(step):
                total += (earlier + 1) * out[earlier] * taps[step - 1 - earlier]
            out[step] = taps[step] + total / (step + 1)
    return cepstra


@kernel()
def window_ranks(frames: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """For each value, twice the number below it in its column's window, plus the number equal to it."""
    ranks, column = np.empty(frames.shape, np.int32), np.empty(len(frames), frames.dtype)
    for dim in range(frames.shape[1]):
        for frame in range(len(frames)):
            column[frame] = frames[frame, dim]
        for frame in range(len(frames)):
            value, window, rank = column[frame], column[starts[frame] : starts[frame] + width], np.int32(0)
            for at in range(width):
                rank = np.int32(rank + np.int32(window[at] < value) + np.int32(window[at] <= value))
            ranks[frame, dim] = rank
    return ranks
