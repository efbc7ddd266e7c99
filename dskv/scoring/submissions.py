"""Checking submissions against a trial list, which needs no labels."""

import os
from dataclasses import replace

import numpy as np
import polars as pl

from dskv.data.id_rewriting import Rewrites, rewriting, rewritten_trials
from dskv.data.trials import TrialGrid, TrialList
from dskv.errors import InputError
from dskv.inputs.conversion import as_trials
from dskv.inputs.types import TrialsLike
from dskv.io import trial_reading
from dskv.io.files import shown
from dskv.io.stores.store import is_store
from dskv.io.table_sources import described
from dskv.io.trial_layouts import SUBMISSION
from dskv.options import takes_options
from dskv.reports.submissions import SubmissionChecks, Verdict
from dskv.scoring import given_scores
from dskv.scoring.scores import Scores, read_scores
from dskv.scoring.systems import Systems, by_name

# A grid with this many more trials than the list is refused without being read.
MOST_EXTRA_IN_A_GRID = 1 << 24


@takes_options
def check_submissions(
    submissions: Systems, trials: TrialsLike, *, rewrite_ids: Rewrites = None
) -> SubmissionChecks:
    """Check that each submission has one finite score for each listed trial, and nothing else.

    Each gets its own verdict, so a bad one never stops the others. Only a faulty trial list is an error.

    Parameters
    ----------
    submissions
        A score file or store for each submission.

        It is a list, or a mapping from names. `Scores` also serve, as does anything with ids that
        `dskv.scores` takes.
    trials
        The trials that every submission must score, in any order. Labels are not needed.
    rewrite_ids
        A regular expression and its replacement, or several such pairs, to apply to the ids.

    Returns
    -------
    SubmissionChecks
        `passed` says whether all of them did, and `verdicts` has each one's. It prints as a table.

    Examples
    --------
    >>> listed = [("ann", "a1"), ("ann", "b1")]
    >>> full = {("ann", "a1"): 2.5, ("ann", "b1"): -1.0}
    >>> checks = check_submissions({"full": full, "short": {("ann", "a1"): 2.5}}, listed)
    >>> checks.failed, checks.verdicts["short"].n_missing
    (['short'], 1)
    """
    named = {str(name): each for name, each in by_name(submissions).items()}
    if not named:
        raise InputError("there is no submission: give a list, or a mapping from names, of score files")
    with rewriting(rewrite_ids):
        wanted = replace(as_trials(trials), classes=None)
        # A trial is known by one of its places in the list, so that the list's own repeats count as one.
        own_places = wanted.places_of(wanted) if wanted.count_repeats() else np.arange(len(wanted))
        times_listed = np.bincount(own_places, minlength=len(wanted))
        verdicts = {name: _verdict(each, wanted, times_listed) for name, each in named.items()}
    return SubmissionChecks(verdicts, len(wanted))


def _verdict(submission: object, wanted: TrialList, times_listed: np.ndarray) -> Verdict:
    try:
        values, trials = _read(submission, wanted)
        if trials is None:
            return _of_wrong_length(values, wanted)
        return _compared(values, trials, wanted, times_listed)
    except (InputError, OSError) as error:
        # Any further lines show the file's first rows.
        return Verdict((str(error).partition("\n")[0],))
    except (Exception, pl.exceptions.PanicException) as error:
        # Nobody chooses what a submission holds, so even an unforeseen failure is that one's verdict.
        return Verdict((f"it cannot be read ({type(error).__name__}: {error})",))


def _read(submission: object, wanted: TrialList) -> tuple[np.ndarray, TrialList | None]:
    """The scores and their trials. Scores without ids take the list's, or have none if they do not fit it."""
    if isinstance(submission, str | os.PathLike) and not is_store(submission):
        file = described(submission)
        is_sorted = file.format == SUBMISSION
        table = trial_reading.read_scores(file, format="bare" if is_sorted else None, keep_nan=True)
        if table.trials is not None:
            return table.values, rewritten_trials(table.trials, str(submission))
        if len(table.values) != len(wanted):
            return table.values, None
        if is_sorted:
            return table.values, wanted.take(trial_reading.submission_order(wanted))
        return table.values, trial_reading.in_line_order(table, wanted, file.format == "bare").trials
    if isinstance(submission, str | os.PathLike):
        return _listed(read_scores(submission), wanted)
    return _listed(given_scores.scores(submission), wanted)


def _listed(scores: Scores, wanted: TrialList) -> tuple[np.ndarray, TrialList | None]:
    trials = scores.trials
    if isinstance(trials, TrialGrid):
        if len(trials) > len(wanted) + MOST_EXTRA_IN_A_GRID:
            raise InputError(f"it is a grid of {len(trials):,} trials, and the list has only {len(wanted):,}")
        listed = trials.as_list()
        return scores.to_numpy()[listed.rows, listed.columns], listed
    if trials.is_anonymous:
        return scores.to_numpy(), wanted if len(trials) == len(wanted) else None
    return scores.to_numpy(), trials


def _of_wrong_length(values: np.ndarray, wanted: TrialList) -> Verdict:
    surplus = len(values) - len(wanted)
    problems = [f"it has no ids, and {len(values):,} scores for {len(wanted):,} trials"]
    if len(non_finite := np.flatnonzero(~np.isfinite(values))):
        problems.append(f"{_count(non_finite, 'score')} not finite; see score {non_finite[0] + 1:,}")
    return Verdict(tuple(problems), len(values), max(-surplus, 0), max(surplus, 0), 0, len(non_finite))


def _compared(values: np.ndarray, trials: TrialList, wanted: TrialList, times_listed: np.ndarray) -> Verdict:
    places = wanted.places_of(trials)
    extra = np.flatnonzero(places < 0)
    times_scored = np.bincount(places[places >= 0], minlength=len(wanted))
    missing = np.flatnonzero((times_listed > 0) & (times_scored == 0))
    repeated = _repeated(values, places, times_scored, times_listed)
    non_finite = np.flatnonzero(~np.isfinite(values))
    faults = (
        (missing, wanted, "trial", "missing", "the list's"),
        (extra, trials, "trial", "not in the list", "its"),
        (repeated, trials, "trial", "repeated", "its"),
        (non_finite, trials, "score", "not finite", "its"),
    )
    problems = [
        f"{_count(found, noun)} {fault}; see {whose} {_described(listed, int(found[0]))}"
        for found, listed, noun, fault, whose in faults
        if len(found)
    ]
    if len(missing) and len(extra) and (wanted.places_of(trials.take(extra).swapped()) >= 0).all():
        problems.append("its extra trials are listed ones with the model and the test swapped")
    return Verdict(tuple(problems), len(values), len(missing), len(extra), len(repeated), len(non_finite))


def _repeated(
    values: np.ndarray, places: np.ndarray, times_scored: np.ndarray, times_listed: np.ndarray
) -> np.ndarray:
    """The lines that repeat a listed trial more often than the list does, or with another score."""
    lines = np.flatnonzero((places >= 0) & (times_scored[places] > 1))
    frame = pl.DataFrame(
        {"place": places[lines], "score": values[lines], "most": times_listed[places[lines]]}
    )
    is_too_often = pl.int_range(pl.len()).over("place") >= pl.col("most")
    is_another_score = pl.col("score") != pl.col("score").first().over("place")
    return lines[frame.select(is_too_often | is_another_score).to_series().to_numpy()]


def _described(trials: TrialList, place: int) -> str:
    """A trial by its number and its ids, which are cut short if they are long."""
    model, segment = trials.models[int(trials.rows[place])], trials.segments[int(trials.columns[place])]
    return f"trial {place + 1:,} ({shown(model)} {shown(segment)})"


def _count(found: np.ndarray, noun: str) -> str:
    return f"1 {noun} is" if len(found) == 1 else f"{len(found):,} {noun}s are"
