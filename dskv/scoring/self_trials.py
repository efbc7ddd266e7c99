"""The trials of a grid that test a segment against itself, or against a model made of it.

They would be targets that no system can miss, so a key from speaker labels leaves them out.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from dskv.data.ids import are_row_numbers, matches
from dskv.data.key import TARGET, GridKey
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.scoring.sources import ScoredEmbeddings, Source

# A copy of a vector may have been rounded to text or to float16.
SAME_WITHIN = 1e-3
logger = logging.getLogger("dskv")


def speaker_key(source: Source, grid: TrialGrid) -> GridKey:
    """The key that the speaker labels give to a `grid` of the scores of `source`, less its self-trials."""
    key = grid.key()
    cells = self_trial_cells(source, grid)
    rows, columns = np.divmod(cells, len(grid.segments))
    return replace(key, left_out=cells[key.classes_at(rows, columns) == TARGET])


def self_trial_cells(source: Source, grid: TrialGrid) -> np.ndarray:
    """The places of a grid's self-trials, in ascending order, counting its cells row by row."""
    if grid.triangle:
        return np.empty(0, np.int64)
    for part in source.with_parts():
        pairs = part.info.self_trials if part.embeddings is None else _among_embeddings(part.embeddings)
        if pairs is None:
            continue
        if not len(pairs):
            return np.empty(0, np.int64)
        rows = matches(pairs.models, grid.models)[pairs.rows]
        return _cells(rows, matches(pairs.segments, grid.segments)[pairs.columns], grid)
    return same_id_cells(grid)


def same_id_cells(grid: TrialGrid) -> np.ndarray:
    """The places of a grid's self-trials, when only the ids can tell."""
    if are_row_numbers(grid.segments):  # Different sets have the same row numbers.
        return np.empty(0, np.int64)
    return _cells(np.arange(len(grid.models)), matches(grid.models, grid.segments), grid)


def without_self_trials(source: Source, trials: Trials) -> Trials:
    """A list that has every cell of its grid, less its self-trials. Any other trials are kept."""
    if not isinstance(trials, TrialList) or len(trials) != len(trials.models) * len(trials.segments):
        return trials
    cells = self_trial_cells(source, TrialGrid(trials.models, trials.segments))
    if not len(cells):
        return trials
    logger.warning("%s", left_out_note(len(cells)))
    return trials.take(np.flatnonzero(~np.isin(trials.pair_codes(), cells)))


def left_out_note(count: int) -> str:
    """The sentence that says how many self-trials are left out."""
    return f"{count:,} trials test a segment against itself, or a model made of it, and are left out."


def find_self_trials(
    models: pl.Series,
    owners: np.ndarray,
    members: np.ndarray,
    enrolled: pl.Series,
    tests: pl.Series,
    are_same: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> TrialList:
    """Pair each model with the tests that are among its own segments.

    The segment `enrolled[members[i]]` belongs to `models[owners[i]]`. Different sets may share ids, such as
    row numbers, so `are_same` is given the rows of the enrolled and the test segments whose ids match, and
    says which of those pairs hold the same data.
    """
    columns = matches(enrolled, tests)[members]
    shared = np.flatnonzero(columns >= 0)
    if len(shared):
        shared = shared[are_same(members[shared], columns[shared])]
    return TrialList(models, tests, owners[shared], columns[shared])


def _among_embeddings(embeddings: ScoredEmbeddings) -> TrialList:
    enrolled, tests = embeddings.enrolled, embeddings.tests

    def are_same(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        # The vectors may be on disk, so the first pair speaks for all.
        row, column = int(rows[0]), int(columns[0])
        own, tested = enrolled.vectors[row : row + 1], tests.vectors[column : column + 1]
        return np.full(len(rows), np.allclose(own, tested, rtol=0, atol=SAME_WITHIN * np.abs(tested).max()))

    return find_self_trials(
        embeddings.model_ids, embeddings.owners, embeddings.members, enrolled.ids, tests.ids, are_same
    )


def _cells(rows: np.ndarray, columns: np.ndarray, grid: TrialGrid) -> np.ndarray:
    is_present = (rows >= 0) & (columns >= 0)
    return np.unique(rows[is_present].astype(np.int64) * len(grid.segments) + columns[is_present])
