"""Trial lists, keys and score files, read a batch at a time."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np
import polars as pl

from dskv.data.call_sides import SIDE, split_calls
from dskv.data.ids import Numbering, factorize
from dskv.data.key import CLASS_NAMES, CLASS_TYPE, NONTARGET, SPOOF, TARGET, classes_of, with_spoofs
from dskv.data.streaming import GrowingArray
from dskv.data.trials import ScoreList, TrialList
from dskv.errors import InputError, option, require_choice, table_option
from dskv.io.files import container, shown, suffix
from dskv.io.locations import PathLike
from dskv.io.table_sources import Columns, TableFile, TableFrame, TableSource
from dskv.io.tables.cells import typed
from dskv.io.tables.reading import Table, first_true, spell_columns
from dskv.io.tables.roles import Reading, note_unused, resolve
from dskv.io.tables.trial_roles import SCORES, TRIALS, has_labels
from dskv.io.text import LINE
from dskv.io.trial_layouts import (
    BONA_FIDE,
    HDF5_IDS,
    INPUT_FORMATS,
    LABELS,
    NO_MODEL,
    RARE_LABELS,
    SPOOF_WORD,
    SUBMISSION,
)

# A countermeasure's label for its targets. It has a code of its own until the whole file has been read.
_BONA_FIDE = len(CLASS_NAMES)
_CLASSES = {word: TARGET if is_target else NONTARGET for word, is_target in (LABELS | RARE_LABELS).items()}
_CLASSES |= {SPOOF_WORD: SPOOF, BONA_FIDE: _BONA_FIDE}
SPOOF_TREATMENTS = ("keep", "nontarget")
logger = logging.getLogger("dskv")


def read_trials(
    source: TableSource, *, format: str | None = None, columns: Columns | None = None
) -> TrialList:
    """A trial list or key. `columns` maps roles to header names or positions."""
    trials = _read(source, format, columns, scored=False).trials
    assert trials is not None
    return trials


def read_scores(
    source: TableSource,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    trials: TrialList | None = None,
    keep_nan: bool = False,
) -> ScoreList:
    """A score file, with its ids and labels where it has them. Scores without ids take those of `trials`.

    A NaN is an error, unless the caller is to count them and asks to `keep_nan`.
    """
    format = _chosen_format(source, format)
    if format == SUBMISSION and trials is not None:
        return read_submission(source, trials)
    scores = _read(source, format, columns, scored=True, keep_nan=keep_nan)
    if trials is not None and (scores.trials is None or scores.trials.is_anonymous):
        return in_line_order(scores, trials, is_certain=format == "bare")
    return scores


def read_score_pair(targets: TableSource, nontargets: TableSource) -> ScoreList:
    """The scores of target trials and those of non-target trials, from a file each."""
    parts = [read_scores(source) for source in (targets, nontargets)]
    for part, code in zip(parts, (TARGET, NONTARGET), strict=True):
        if part.classes is not None and (part.classes != code).any():
            raise InputError(
                f"{part.origin} is given as the {'target' if code == TARGET else 'non-target'} scores, "
                "but its labels disagree. Give the target scores first. A file that has both kinds needs "
                "no second"
            )
    first, second = parts
    values = np.concatenate([first.values, second.values])
    labels = classes_of(np.arange(len(values)) < len(first.values))
    origin = f"{first.origin} and {second.origin}"
    if first.trials is None or second.trials is None:
        return ScoreList(values, None, labels, origin)
    lists = [first.trials, second.trials]
    is_one_id = any(part.models.to_list() == [NO_MODEL] for part in lists if len(part.models) == 1)
    names = pl.concat([part.segments for part in lists])
    if is_one_id and names.n_unique() < len(values):
        logger.info(
            "%s: the ids are not used, because they repeat, so they cannot identify the trials", origin
        )
        return ScoreList(values, None, labels, origin)
    models, segments = Numbering(), Numbering()
    rows = np.concatenate([models.places(models.coded(part.models))[part.rows] for part in lists])
    columns = np.concatenate([segments.places(segments.coded(part.segments))[part.columns] for part in lists])
    conditions = pl.DataFrame()
    if first.trials.conditions.columns == second.trials.conditions.columns:
        conditions = pl.concat([part.conditions for part in lists], how="vertical_relaxed")
    trials = TrialList(models.distinct(), segments.distinct(), rows, columns, labels, conditions, origin)
    return ScoreList(values, trials, labels, origin)


def in_line_order(scores: ScoreList, trials: TrialList, is_certain: bool = False) -> ScoreList:
    """Scores that have no ids, with those of a list: score n belongs to trial n.

    Unless the user has said so, which `is_certain` records, a file that may be sorted as the i-vector
    challenge asks is refused.
    """
    _require_one_score_each(scores, trials)
    may_be_sorted = scores.origin.endswith(".bz2") and scores.classes is None and not is_certain
    if may_be_sorted and not _is_sorted(trials):
        raise InputError(
            f"{scores.origin} has no ids, and is packed like an i-vector challenge submission. If it is "
            f"sorted by model id and then test id, pass {option('format', SUBMISSION)}. If its line n scores "
            f"line n of {trials.origin}, pass {option('format', 'bare')}"
        )
    if suffix(trials.origin) in (".h5", ".hdf5"):
        raise InputError(
            f"{scores.origin} has no ids, and the matrix in {trials.origin} has no order of lines. "
            "Pass the list that the scores were made for"
        )
    if scores.classes is not None and trials.classes is not None:
        differs = scores.classes != trials.classes
        if differs.any():
            raise InputError(
                f"{scores.origin} has no ids, and is not in the order of {trials.origin}: their labels "
                f"differ at {trials.describe(int(differs.argmax()))}. The scores have labels of their own, "
                "so you can leave out the key"
            )
    logger.info(
        "%s has no ids, so its line n is taken as the score of line n of %s", scores.origin, trials.origin
    )
    labels = scores.classes if trials.classes is None else trials.classes
    return replace(scores, trials=replace(trials, classes=labels), classes=labels)


def _require_one_score_each(scores: ScoreList, trials: TrialList) -> None:
    if len(scores.values) == len(trials):
        return
    advice = "Scores without ids need the list that they were made for"
    if len(scores.values) == len(trials) + 1 and scores.values[0] == 0:
        advice += f". If the first line is pandas' header 0, pass {table_option(scores.origin, 'header=yes')}"
    raise InputError(
        f"{scores.origin} has {len(scores.values):,} scores, but {trials.origin} has {len(trials):,} "
        f"trials. {advice}"
    )


def _is_sorted(trials: TrialList) -> bool:
    return np.array_equal(submission_order(trials), np.arange(len(trials)))


def read_submission(source: TableSource, trials: TrialList) -> ScoreList:
    """An i-vector challenge submission: bare scores, sorted by model id and then test id."""
    scores = _read_table(resolve(source, SCORES, format="bare"), scored=True)
    if scores.trials is not None or scores.classes is not None:
        raise InputError(
            f"{source}: a challenge submission has one score a line; leave out {option('format')}"
        )
    _require_one_score_each(scores, trials)
    values = np.empty_like(scores.values)
    values[submission_order(trials)] = scores.values
    return ScoreList(values, trials, trials.classes, scores.origin)


def submission_order(trials: TrialList) -> np.ndarray:
    """The trials' places, sorted by model id and then test id, as text."""
    models, segments = (ids.rank("ordinal").to_numpy() for ids in (trials.models, trials.segments))
    codes = models[trials.rows].astype(np.int64) * len(segments) + segments[trials.columns]
    return np.argsort(codes, kind="stable")


def _is_file(source: TableSource) -> TypeGuard[PathLike]:
    return not isinstance(source, TableFrame | pl.DataFrame)


def _chosen_format(source: TableSource, format: str | None) -> str | None:
    format = format or (source.format if isinstance(source, TableFile) else None)
    return None if format is None else require_choice(format, INPUT_FORMATS, "format")


def _read(
    source: TableSource, format: str | None, columns: Columns | None, *, scored: bool, keep_nan: bool = False
) -> ScoreList:
    format = _chosen_format(source, format)
    if format == SUBMISSION:
        raise InputError(
            f"{source}: a challenge submission has no ids, so it is read with a key: pass {option('key')}"
        )
    if _is_file(source) and (container(source) == "hdf5" or format in HDF5_IDS):
        from dskv.io.trial_matrices import read_matrices

        return read_matrices(source, scored, keep_nan)
    return _read_table(resolve(source, SCORES if scored else TRIALS, columns, format), scored, keep_nan)


def _read_table(reading: Reading, scored: bool, keep_nan: bool = False) -> ScoreList:
    table = reading.table
    origin = str(table.path)
    has_ids = "pair" in reading.roles or "segment" in reading.roles
    numberings = {side: Numbering(table.expected_rows()) for side in ("model", "segment") if has_ids}
    extras = _conditions(reading, has_ids)
    # Conditions have few values, so they wait as codes.
    condition_coder = Numbering()

    def converted(frame: pl.DataFrame) -> tuple[dict[str, pl.Series], dict[str, np.ndarray], pl.DataFrame]:
        ids = _ids(reading, frame) if has_ids else {}
        values = {}
        if scored:
            values["score"] = _scores(table, frame, reading.column("score"), keep_nan)
        if has_labels(reading):
            values["class"] = _classes(reading, frame)
            for name in _spoof_flags(reading):
                _mark_spoofs(values["class"], table, frame, name)
        kept = [frame[column].alias(name) for name, column in extras.items()]
        return (
            {side: numberings[side].coded(column) for side, column in ids.items()},
            values,
            pl.DataFrame([condition_coder.coded(one) if one.dtype == pl.String else one for one in kept]),
        )

    gathered: dict[str, GrowingArray] = defaultdict(partial(GrowingArray, table.expected_rows()))
    condition_parts = []
    for ids, values, conditions in table.map_batches(converted, reading.roles["score"] if scored else []):
        for side, column in ids.items():
            gathered[side].append(numberings[side].places(column))
        for name, array in values.items():
            gathered[name].append(array)
        condition_parts.append(conditions)
    trials = None
    if has_ids:
        conditions = pl.concat(condition_parts).cast({pl.Categorical: pl.String})
        if table.separator:
            conditions = pl.DataFrame([typed(column) for column in conditions])
        models, segments = (numbering.distinct() for numbering in numberings.values())
        rows, columns = gathered["model"].values, gathered["segment"].values
        if SIDE in conditions.columns:
            segments, columns = split_calls(segments, columns, conditions[SIDE])
        trials = TrialList(models, segments, rows, columns, None, conditions, origin)
        if reading.layout == "bob" and "model_speaker" not in reading.roles:
            trials = _with_numbered_models(trials)
        has_one_id = "model" not in reading.roles and "pair" not in reading.roles
        if scored and has_one_id and has_labels(reading) and len(segments) < len(trials):
            note_unused(
                table, reading.roles["segment"], "its values repeat, so they cannot identify the trials"
            )
            trials = None
    elif extras:  # The scores of ASVspoof 2019's verifier have no ids, but they name the attack.
        conditions = pl.concat(condition_parts).cast({pl.Categorical: pl.String})
        trials = replace(TrialList.anonymous(len(conditions), None, origin), conditions=conditions)
    if scored and _looks_like_a_key(reading, gathered["score"].values):
        logger.warning("%s: every score is 0 or 1, so this may be a key and not a score file", origin)
    score_name = reading.column("score") if scored and table.header else None
    scores = ScoreList(gathered["score"].values, trials, None, origin, score_name)
    return _labelled(scores, gathered["class"].values, reading) if "class" in gathered else scores


def _looks_like_a_key(reading: Reading, scores: np.ndarray) -> bool:
    if reading.table.header is not None or has_labels(reading):
        return False
    is_binary = reading.table.first_rows[reading.column("score")].is_in(["0", "1"]).all()
    return is_binary and bool(np.isin(scores, (0, 1)).all())


def _with_numbered_models(trials: TrialList) -> TrialList:
    """bob's four columns name a model only by its speaker. Further ones become `101#2` and so on."""
    pairs = pl.DataFrame({"pair": trials.pair_codes(), "speaker": trials.models.gather(trials.rows)})
    number = pl.col("pair").cum_count().over("pair")
    names = pairs.select(pl.when(number > 1).then(pl.format("{}#{}", "speaker", number)).otherwise("speaker"))
    models, rows = factorize(names.to_series())
    return replace(trials, models=models, rows=rows)


def _conditions(reading: Reading, has_ids: bool) -> dict[str, str]:
    """The columns to keep as trial conditions, by the names that they get. The user hears of any others."""
    table = reading.table
    flags = _spoof_flags(reading)
    extras = {name: column for name, column in reading.extras(SCORES).items() if column not in flags}
    if not has_ids and reading.layout != "asvspoof":
        if reading.layout is None:
            note_unused(
                table, list(extras.values()), "dskv cannot tell which columns are the model and the segment"
            )
        return {}
    nested = [name for name in extras.values() if not table.separator and table.head[name].dtype.is_nested()]
    note_unused(table, nested, "a condition cannot be a list")
    return {name: column for name, column in extras.items() if column not in nested}


def _labelled(scores: ScoreList, classes: np.ndarray, reading: Reading) -> ScoreList:
    """The scores with their labels. Spoofs are a class of their own, unless the user says otherwise."""
    treatment = require_choice(reading.spoofed or "keep", SPOOF_TREATMENTS, "value of spoofed")
    classes = classes.view(CLASS_TYPE)
    if classes.max() == _BONA_FIDE:
        if classes.min() < SPOOF:
            raise InputError(
                f"{scores.origin} has the label {BONA_FIDE} beside target and nontarget. A countermeasure's "
                f"labels are {BONA_FIDE} and spoof, and a speaker verifier's target, nontarget and spoof"
            )
        logger.info("%s has a countermeasure's labels: bona fide trials are the targets", scores.origin)
        classes[classes == _BONA_FIDE] = TARGET
    if treatment == "nontarget":
        classes = classes_of(classes == TARGET)
    elif scores.trials is not None:
        classes = _with_marked_spoofs(classes, scores.trials.conditions)
    trials = None if scores.trials is None else replace(scores.trials, classes=classes)
    return replace(scores, trials=trials, classes=classes)


def _spoof_flags(reading: Reading) -> list[str]:
    """The column `is_spoof` beside the labels, which a table that was made of a Dataset has."""
    found = reading.table.find(["isspoof"]) if has_labels(reading) else []
    return [name for name in found if name in reading.free()]


def _mark_spoofs(classes: np.ndarray, table: Table, frame: pl.DataFrame, name: str) -> None:
    """Change a batch's classes in place, so that the trials that the column `name` flags are spoofs."""
    words = table.text(frame, name, "value of is_spoof")
    flags = words.str.to_lowercase().replace_strict(LABELS, default=None, return_dtype=pl.Boolean)
    if flags.has_nulls():
        row = first_true(flags.is_null())
        raise table.fault(frame, row, f"is_spoof must be True or False, or 1 or 0, not {shown(words[row])}")
    is_spoof = flags.to_numpy()
    if (is_both := is_spoof & np.isin(classes, (TARGET, _BONA_FIDE))).any():
        raise table.fault(frame, int(is_both.argmax()), "is_spoof marks a target, but a trial cannot be both")
    classes[is_spoof] = SPOOF


def _with_marked_spoofs(classes: np.ndarray, conditions: pl.DataFrame) -> np.ndarray:
    """A table may label spoofs as non-targets, and mark them in another column."""
    for column in conditions.select(pl.col(pl.String)):
        is_marked = column.eq_missing(SPOOF_WORD)
        if is_marked.any():
            classes = with_spoofs(classes, is_marked.to_numpy() & (classes == NONTARGET))
    return classes


def _ids(reading: Reading, frame: pl.DataFrame) -> dict[str, pl.Series]:
    table = reading.table
    if "pair" in reading.roles:
        pairs = table.text(frame, reading.column("pair"), "pair")
        is_whole = pairs.str.contains(r"^[^*]+\*[^*]+$")
        if not is_whole.all():
            row = first_true(~is_whole)
            raise table.fault(frame, row, f"{shown(pairs[row])} is not two ids joined by *")
        models, segments = pairs.str.split_exact("*", 1).struct.unnest()
        return {"model": models, "segment": segments}
    if "model" in reading.roles:
        models = table.text(frame, reading.column("model"), "model")
    else:
        models = pl.repeat(NO_MODEL, len(frame), eager=True)
    return {"model": models, "segment": table.text(frame, reading.column("segment"), "segment")}


def _classes(reading: Reading, frame: pl.DataFrame) -> np.ndarray:
    """Each trial's class. A file spells its labels in very few ways, so each spelling is matched in turn."""
    table = reading.table
    roles = reading.roles
    if "label" not in roles:
        claimed_role = "model_speaker" if "model_speaker" in roles else "model"
        claimed = table.text(frame, reading.column(claimed_role), "speaker")
        actual = table.text(frame, reading.column("segment_speaker"), "speaker")
        return (claimed == actual).to_numpy().astype(np.uint8)
    words = table.text(frame, reading.column("label"), "label")
    classes = np.zeros(len(words), np.uint8)
    is_known = pl.repeat(False, len(words), eager=True)
    while not is_known.all():
        row = is_known.arg_min() or 0
        word = words[row]
        if word.lower() not in _CLASSES:
            cause = f"the label {shown(word)} is unknown; labels are target and nontarget, or 1 and 0"
            if table.header is None and frame[LINE][row] == table.sample[0][0]:
                cause += f". If this line is a header, pass {spell_columns(table, 'header=yes')}"
            raise table.fault(frame, row, cause)
        is_word = words == word
        is_known |= is_word
        if number := _CLASSES[word.lower()]:
            classes += is_word.to_numpy().view(np.uint8) * np.uint8(number)
    return classes


def _scores(table: Table, frame: pl.DataFrame, name: str, keep_nan: bool) -> np.ndarray:
    values = table.numbers(frame, name, "score").to_numpy()
    if not keep_nan and (missing := np.isnan(values)).any():
        raise table.fault(frame, int(missing.argmax()), "the score is NaN; score that trial again")
    return values
