"""Scores as a data frame."""

import polars as pl

from dskv.data.key import class_flags
from dskv.errors import InputError
from dskv.inputs.datasets import condition_name
from dskv.scoring.coordinates import side_columns
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.scored_trials import ScoredTrials

# What polars takes for a cell of text. Other cells are smaller.
CELL_BYTES = 16


def score_frame(scores: ScoredTrials) -> pl.DataFrame:
    """Return a row for each trial, with its ids, its score, its labels and all that describes it."""
    resolved = ResolvedTrials(scores.source, scores.trials)
    of_models, of_tests = side_columns(resolved)
    _require_memory(len(scores.trials), 3 + scores.trials.conditions.width + len(of_models) + len(of_tests))
    frames = []
    for batch in scores.batches(resolved, with_classes=True):
        trials = batch.trials
        assert trials is not None
        columns = {
            "model": trials.models.gather(trials.rows),
            "segment": trials.segments.gather(trials.columns),
            "score": batch.values,
            **class_flags(batch.classes),
            **{condition_name(column.name): column for column in trials.conditions},
        }
        for side, places in ((of_models, trials.rows), (of_tests, trials.columns)):
            columns |= {column.name: column.gather(places) for column in side if column.name not in columns}
        frames.append(pl.DataFrame(columns))
    if not frames:
        raise InputError("every trial tests a segment against itself, so there is none to list")
    return pl.concat(frames)


def _require_memory(rows: int, columns: int) -> None:
    import psutil

    size, free = rows * columns * CELL_BYTES, psutil.virtual_memory().available
    if size > free:
        raise InputError(
            f"a frame of {rows:,} trials would take about {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of "
            "memory is free: use to_xarray, which is lazy, or save the scores as .parquet"
        )
