"""Element-wise steps that NumPy would take in several passes."""

from typing import Any

import numpy as np

from dskv.kernels.compile import kernel

BY_MODEL, BY_TEST, IN_TURN, AVERAGED = range(4)
HALF = np.float32(0.5)


@kernel()
def divide_rows(vectors: np.ndarray, divisors: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to each row divided by its divisor."""
    for row in range(len(vectors)):
        divisor = divisors[row]
        for column in range(vectors.shape[1]):
            out[row, column] = vectors[row, column] / divisor


@kernel()
def _fill_row(values: np.ndarray, kept: np.ndarray, fill: Any, copy: np.ndarray) -> None:
    """It reads a `copy`, or else the compiler would use masked stores, which are slow on AMD's processors."""
    for column in range(len(values)):
        copy[column] = values[column]
    for column in range(len(values)):
        value = copy[column]
        values[column] = value if kept[column] else fill


@kernel()
def fill_unless(scores: np.ndarray, is_kept: np.ndarray, fill: Any) -> None:
    """Set the scores that are not kept to `fill`, without a branch, since any pattern is likely."""
    copy = np.empty(scores.shape[1], scores.dtype)
    for row in range(len(scores)):
        _fill_row(scores[row], is_kept[row], fill, copy)


@kernel()
def fill_mismatches(
    scores: np.ndarray, row_codes: np.ndarray, column_codes: np.ndarray, must_equal: np.ndarray, fill: Any
) -> None:
    """Set a score to `fill` unless, for each k, its two codes number k are equal just if `must_equal[k]`."""
    kept, copy = np.empty(scores.shape[1], np.uint32), np.empty(scores.shape[1], scores.dtype)
    for row in range(len(scores)):
        kept[:] = 1
        for k in range(len(must_equal)):
            code, codes, if_unequal = row_codes[k, row], column_codes[k], np.uint32(not must_equal[k])
            for column in range(len(kept)):
                kept[column] &= np.uint32(codes[column] == code) ^ if_unequal
        _fill_row(scores[row], kept, fill, copy)


@kernel()
def _standardised(
    score: Any, rule: int, model_mean: Any, model_weight: Any, test_mean: Any, test_weight: Any
) -> np.float32:
    by_model = (score - model_mean) * model_weight
    by_test = ((by_model if rule == IN_TURN else score) - test_mean) * test_weight
    if rule == AVERAGED:
        return (by_model + by_test) * HALF
    return by_model if rule == BY_MODEL else by_test


@kernel()
def standardise_tile(scores: np.ndarray, rule: int, models: tuple, tests: tuple) -> None:
    """In place. Each side is its vectors' means and their weights, which are one over the deviations."""
    means, weights = tests
    for row in range(len(scores)):
        values, mean, weight = scores[row], models[0][row], models[1][row]
        for column in range(len(values)):
            values[column] = _standardised(values[column], rule, mean, weight, means[column], weights[column])


@kernel()
def standardise_list(
    scores: np.ndarray, rule: int, models: tuple, tests: tuple, rows: np.ndarray, columns: np.ndarray
) -> None:
    """The same as `standardise_tile`, for listed trials."""
    for place in range(len(scores)):
        row, column = rows[place], columns[place]
        scores[place] = _standardised(
            scores[place], rule, models[0][row], models[1][row], tests[0][column], tests[1][column]
        )
