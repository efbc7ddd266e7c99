"""Trial lists, keys and score files, read a batch at a time."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from dskv.data.ids import Numbering
from dskv.data.locations import PathLike
from dskv.data.streaming import Growing
from dskv.data.trials import ScoreList, TrialList
from dskv.errors import InputError, require_choice
from dskv.formats.cells import is_number, typed
from dskv.formats.files import container, shown
from dskv.formats.layouts import FORMATS, HDF5_IDS, LABELS, SUBMISSION, Reading, interpret
from dskv.formats.tables import Table, first_true, open_table
from dskv.formats.text import SPACES

_SIDES = ("model", "segment")


def read_trials(
    path: PathLike, *, format: str | None = None, columns: Mapping[str, str] | None = None
) -> TrialList:
    """A trial list or key. `columns` maps the roles model, segment and label to header names."""
    trials = _read(path, False, format, columns).trials
    assert trials is not None
    return trials


def read_scores(
    path: PathLike, *, format: str | None = None, columns: Mapping[str, str] | None = None
) -> ScoreList:
    """A score file, with its ids and labels where it has them."""
    return _read(path, True, format, columns)


def read_submission(path: PathLike, trials: TrialList) -> ScoreList:
    """An i-vector challenge submission: bare scores, sorted by model id and then test id."""
    table = open_table(path, SPACES)
    if table.width != 1:
        raise InputError(f"{path}: a challenge submission has one score a line; leave out --format")
    ordered = np.concatenate([*table.batches(lambda frame: _scores(table, frame, table.names[0]))])
    if len(ordered) != len(trials):
        raise InputError(
            f"{path} has {len(ordered):,} scores, but {trials.origin} has {len(trials):,} trials: "
            "a submission has no ids, so it needs the list that it was made for"
        )
    values = np.empty_like(ordered)
    values[submission_order(trials)] = ordered
    return ScoreList(values, trials, trials.is_target, str(path))


def submission_order(trials: TrialList) -> np.ndarray:
    """The trials' places, sorted by model id and then test id, as text."""
    models, segments = (ids.rank("ordinal").to_numpy() for ids in (trials.models, trials.segments))
    codes = models[trials.rows].astype(np.int64) * len(segments) + segments[trials.columns]
    return np.argsort(codes, kind="stable")


def _read(path: PathLike, scored: bool, format: str | None, columns: Mapping[str, str] | None) -> ScoreList:
    if format is not None:
        require_choice(format, FORMATS, "format")
    if format == SUBMISSION:
        raise InputError(f"{path}: a challenge submission has no ids, so it is read with a key: pass --key")
    if container(path) == "hdf5" or format in HDF5_IDS:
        from dskv.formats.hdf5 import read_matrices

        return read_matrices(path, scored)
    return _read_table(interpret(path, scored, format, columns), scored)


def _read_table(reading: Reading, scored: bool) -> ScoreList:
    table, roles, origin = reading.table, reading.roles, str(reading.table.path)
    has_ids = "pair" in roles or set(_SIDES) <= set(roles)
    numberings = {side: Numbering() for side in _SIDES if has_ids}
    # Conditions have few values, so they wait as codes.
    condition_coder = Numbering()

    def converted(frame: pl.DataFrame) -> tuple[dict[str, Any], pl.DataFrame]:
        batch: dict[str, Any] = {}
        if has_ids:
            batch |= {side: numberings[side].coded(ids) for side, ids in _ids(table, frame, roles).items()}
        if scored:
            batch["score"] = _scores(table, frame, roles["score"])
        if "label" in roles:
            batch["label"] = _labels(table, frame, roles["label"])
        elif "model_speaker" in roles:
            model, segment = (table.text(frame, roles[f"{side}_speaker"], "subject") for side in _SIDES)
            batch["label"] = (model == segment).to_numpy()
        kept = (frame[name] for name in reading.conditions if has_ids and not frame[name].dtype.is_nested())
        return batch, pl.DataFrame([condition_coder.coded(c) if c.dtype == pl.String else c for c in kept])

    gathered: dict[str, Growing] = defaultdict(partial(Growing, table.expected_rows()))
    condition_parts = []
    for batch, conditions in table.batches(converted, [roles["score"]] if scored else []):
        for role, column in batch.items():
            gathered[role].append(numberings[role].places(column) if role in numberings else column)
        condition_parts.append(conditions)
    values, is_target = gathered["score"].values, gathered["label"].values if "label" in gathered else None
    if not has_ids:
        return ScoreList(values, None, is_target, origin)
    conditions = pl.concat(condition_parts).cast({pl.Categorical: pl.String})
    if table.separator:
        conditions = pl.DataFrame([typed(column) for column in conditions])
    models, segments = (numberings[side].distinct() for side in _SIDES)
    rows, columns = (gathered[side].values for side in _SIDES)
    trials = TrialList(models, segments, rows, columns, is_target, conditions, origin)
    return ScoreList(values, trials, is_target, origin)


def _ids(table: Table, frame: pl.DataFrame, roles: dict[str, str]) -> dict[str, pl.Series]:
    if "pair" not in roles:
        return {side: table.text(frame, roles[side], side) for side in _SIDES}
    pairs = table.text(frame, roles["pair"], "pair")
    if not (whole := pairs.str.contains(r"^[^*]+\*[^*]+$")).all():
        row = first_true(~whole)
        raise table.fault(frame, row, f"{shown(pairs[row])} is not two ids joined by *; correct it")
    return dict(zip(_SIDES, pairs.str.split_exact("*", 1).struct.unnest(), strict=True))


def _labels(table: Table, frame: pl.DataFrame, name: str) -> np.ndarray:
    """A file spells its labels in very few ways, so each spelling is matched in turn."""
    words = table.text(frame, name, "label")
    is_target = is_known = pl.repeat(False, len(words), eager=True)
    while not is_known.all():
        row = is_known.arg_min() or 0
        if (word := words[row]).lower() not in LABELS:
            cause = f"the label {shown(word)} is unknown; use target and nontarget, or 1 and 0"
            raise table.fault(frame, row, cause + _header_hint(table, word))
        is_word = words == word
        is_known, is_target = is_known | is_word, is_target | is_word if LABELS[word.lower()] else is_target
    return is_target.to_numpy()


def _header_hint(table: Table, word: str) -> str:
    in_first_line = table.header is None and word in table.sample[0][1] and not is_number(word)
    return " (if the line is a header, name its columns with --columns)" * in_first_line


def _scores(table: Table, frame: pl.DataFrame, name: str) -> np.ndarray:
    values = table.numbers(frame, name, "score").to_numpy()
    if (missing := np.isnan(values)).any():
        raise table.fault(frame, int(missing.argmax()), "the score is NaN; score that trial again")
    return values
