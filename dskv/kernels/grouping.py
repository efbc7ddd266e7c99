"""A counting sort."""

import numpy as np

from dskv.kernels.compile import kernel


@kernel()
def sorted_places(keys: np.ndarray, ends: np.ndarray, places: np.ndarray) -> None:
    """Each entry's place once the keys are in stable order. `ends`, zero at first, gets each key's end."""
    for key in keys:
        ends[key] += 1
    start = 0
    for key in range(len(ends)):
        start, ends[key] = start + ends[key], start
    for entry in range(len(keys)):
        places[entry] = ends[keys[entry]]
        ends[keys[entry]] += 1
