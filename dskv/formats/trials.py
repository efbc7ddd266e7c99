"""Trial lists, keys and score files, read a batch at a time."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from dskv.data.ids import coded_text, numbered
from dskv.data.output import PathLike
from dskv.data.trials import ScoreList, TrialList
from dskv.errors import InputError, require_choice
from dskv.formats.files import container, shown
from dskv.formats.layouts import FORMATS, HDF5_IDS, LABELS, SUBMISSION, Reading, interpret
from dskv.formats.tables import Table, first_true, is_number, open_table, typed
from dskv.formats.text import SPACES

__all__ = ["FORMATS", "read_scores", "read_submission", "read_trials", "submission_order"]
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
    ordered = np.concatenate([_scores(table, frame, table.names[0]) for frame in table.batches()])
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
    coded: dict[str, pl.Categorical] = defaultdict(coded_text)
    scores, labels, id_parts, condition_parts = [], [], [], []
    for frame in table.batches():
        texts = _texts(table, frame, roles)
        texts = texts.select(pl.col(name).cast(coded[name]) for name in texts.columns)
        if scored:
            scores.append(_scores(table, frame, roles["score"]))
        if "label" in roles:
            labels.append(_labels(table, frame, texts["label"]))
        elif "model_speaker" in roles:
            model, segment = (table.text(frame, roles[f"{side}_speaker"], "subject") for side in _SIDES)
            labels.append((model == segment).to_numpy())
        if set(_SIDES) <= set(texts.columns):
            id_parts.append(texts.select(_SIDES))
            kept = pl.DataFrame(
                [frame[name] for name in reading.conditions if not frame[name].dtype.is_nested()]
            )
            condition_parts.append(kept.cast({pl.String: coded["condition"]}))
    is_target = np.concatenate(labels) if labels else None
    values = np.concatenate(scores) if scored else np.empty(0)
    if not id_parts:
        return ScoreList(values, None, is_target, origin)
    (models, rows), (segments, columns) = (numbered([part[side] for part in id_parts]) for side in _SIDES)
    trials = TrialList(models, segments, rows, columns, is_target, origin=origin)
    if condition_parts[0].width:
        conditions = pl.concat(condition_parts).cast({pl.Categorical: pl.String})
        if table.separator:
            conditions = pl.DataFrame([typed(column) for column in conditions])
        trials = replace(trials, conditions=conditions)
    return ScoreList(values, trials, is_target, origin)


def _texts(table: Table, frame: pl.DataFrame, roles: dict[str, str]) -> pl.DataFrame:
    """The model, segment and label columns that the file has."""
    texts = {role: table.text(frame, roles[role], role) for role in (*_SIDES, "label") if role in roles}
    if "pair" in roles:
        pairs = table.text(frame, roles["pair"], "pair")
        if not (whole := pairs.str.contains(r"^[^*]+\*[^*]+$")).all():
            row = first_true(~whole)
            raise table.fault(frame, row, f"{shown(pairs[row])} is not two ids joined by *; correct it")
        texts |= zip(_SIDES, pairs.str.split_exact("*", 1).struct.unnest(), strict=True)
    return pl.DataFrame(texts)


def _labels(table: Table, frame: pl.DataFrame, labels: pl.Series) -> np.ndarray:
    distinct = labels.unique(maintain_order=True)
    codes = distinct.to_physical().to_numpy()
    meanings = np.zeros(codes.max() + 1, bool)
    for code, word in zip(codes, distinct, strict=True):
        if word.lower() not in LABELS:
            cause = f"the label {shown(word)} is unknown; use target and nontarget, or 1 and 0"
            raise table.fault(
                frame, first_true(labels.to_physical() == code), cause + _header_hint(table, word)
            )
        meanings[code] = LABELS[word.lower()]
    return meanings.take(labels.to_physical().to_numpy())


def _header_hint(table: Table, word: str) -> str:
    in_first_line = table.header is None and word in table.sample[0][1] and not is_number(word)
    return " (if the line is a header, name its columns with --columns)" * in_first_line


def _scores(table: Table, frame: pl.DataFrame, name: str) -> np.ndarray:
    values = table.numbers(frame, name, "score").to_numpy()
    if (missing := np.isnan(values)).any():
        raise table.fault(frame, int(missing.argmax()), "the score is NaN; score that trial again")
    return values
