"""The roles in tables of trials and of scores: from the header's names, or from a known layout."""

import itertools
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from dskv.data.call_sides import SIDE
from dskv.errors import InputError, option
from dskv.io.files import shown
from dskv.io.tables.cells import ZERO_PADDED, any_numbers, plain_name, unwrapped
from dskv.io.tables.reading import Table, open_table
from dskv.io.tables.roles import Reading, Roles, TableKind, by_name, preview, title, unclear
from dskv.io.text import SPACES
from dskv.io.trial_layouts import (
    BONA_FIDE,
    LABEL_WORDS,
    LINE_LAYOUTS,
    NO_MODEL,
    RARE_LABELS,
    READ_ONLY_LAYOUTS,
    SPOOF_WORD,
    TABLE_SEPARATORS,
    UNNAMED_SCORE_FORMS,
)

ROLES = ("model", "segment", "score", "label", "pair", "model_speaker", "segment_speaker")
_FRACTION = r"^[-+]?\d*[.,]\d+([eE][-+]?\d+)?$"
_UNLIKELY_ID = rf"{_FRACTION}|(?i:^((non)?target|{SPOOF_WORD}|{BONA_FIDE}|-)$)|\*|^tensor\("


def with_id(stems: str) -> list[str]:
    """Each of some plain names, with and without `id` after it."""
    return [stem + ending for stem in stems.split() for ending in ("", "id")]


HEADER_NAMES = {
    "model": with_id("model enrol enroll enrolment enrollment utt1 file1 targetspeakermodel"),
    "segment": with_id("segment test testsegment probe utt2 file2 testivector"),
    "score": ["score", "scores", "llr"],
    "label": ["label", "labels", "targettype", "target", "istarget", "key"],
}
_PAIRED_STEMS = ("audio", "wav", "path", "id", "utterance", "segment")
_FILE_WORDS = ("utt", "file", "path", "wav", "audio")
_TRUTH_NAMES = ["groundtruth", "truelabel", "truth", "ytrue", "gt"]
# These count only where no column has one of the names above. An earlier group comes before a later one.
_SECOND_NAMES = {
    "model": [
        [f"{stem}1" for stem in _PAIRED_STEMS]
        + [side + word for side in ("enrol", "enroll", "enrollment", "ref") for word in _FILE_WORDS]
        + with_id("reference"),
        with_id("spk speaker"),
    ],
    "segment": [
        [f"{stem}2" for stem in _PAIRED_STEMS]
        + [side + word for side in ("test", "com") for word in _FILE_WORDS]
        + with_id("evaluationfile"),
        with_id("utt filename"),
    ],
    "score": [
        ["similarity", "cosine", "cosinesimilarity", "cosinescore", "cosinesim", "cossim", "yscore"],
        ["sasvscore"],
        ["asvscore", "cmscore"],
    ],
    "label": [["asvlabel", "trialtype", "same", "issame", "samespeaker", *_TRUTH_NAMES], ["cmlabel"]],
}
# bob names a sample in several ways at once, so here the first one present wins.
_BOB_NAMES = {
    "model": ["bioreftemplateid", "biorefreferenceid"],
    "segment": ["probetemplateid", "probereferenceid", "probekey"],
    "model_speaker": ["biorefsubjectid"],
    "segment_speaker": ["probesubjectid"],
}


def _complete(scored: bool, named: Reading, format: str | None) -> Reading:
    table = named.table
    if table.header is not None:
        reading = _from_header(scored, named)
        # Beside scores, a column of such words and an unknown name may be the system's decisions.
        return (
            reading
            if scored
            else _with_label_words(reading, ["target", "nontarget", "non-target", SPOOF_WORD])
        )
    if scored and not named.roles and _has_decimal_commas(table):
        return _complete(scored, Reading(open_table(table.path, SPACES), {}), format)
    if format in TABLE_SEPARATORS and format not in READ_ONLY_LAYOUTS and not named.roles:
        line, cells = table.sample[0]
        cause = f"{option('format', format)} expects a header, but line {line} is {shown(' '.join(cells))}"
        raise unclear(named, cause, _suggestions(scored, named))
    if not _has_both_ids(named) or (scored and "score" not in named.roles):
        found = _from_layouts(scored, named, format)
        if found is not None:
            return found
    if not _is_enough(scored, named):
        what = "scores" if scored else "trials"
        raise unclear(named, f"its lines are not {what} in any known layout", _suggestions(scored, named))
    # A column of 0 and 1 could be anything.
    words = [word for word in [*LABEL_WORDS, *RARE_LABELS] if word[0].isalpha() and word != BONA_FIDE]
    return _with_label_words(named, words)


def _with_label_words(reading: Reading, words: list[str]) -> Reading:
    """Where there are no labels yet, take the one free column that holds only these words."""
    if has_labels(reading):
        return reading
    rows = reading.table.first_rows
    found = [name for name in reading.free() if rows[name].str.to_lowercase().is_in(words).sum() == len(rows)]
    return reading.adding({"label": found}) if len(found) == 1 and len(rows) else reading


def _has_decimal_commas(table: Table) -> bool:
    """Whether lines such as `0,531` are one score each, and not two columns."""
    lines = [cells for _, cells in table.sample]
    is_number = table.separator == "," and all(
        re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells)) for cells in lines
    )
    return is_number and not all(cells[-1] in LABEL_WORDS for cells in lines)


def _has_both_ids(reading: Reading) -> bool:
    return "pair" in reading.roles or {"model", "segment"} <= reading.roles.keys()


def has_labels(reading: Reading) -> bool:
    """Whether there is a column of labels, or there are speakers to compare."""
    roles = reading.roles
    return "label" in roles or ("segment_speaker" in roles and ("model_speaker" in roles or "model" in roles))


def _is_enough(scored: bool, reading: Reading) -> bool:
    """Scores need no ids, since a key can give them theirs. A key can name a trial by one id."""
    roles = reading.roles
    if "model" in roles and not _has_both_ids(reading):
        return False
    if scored:
        return "score" in roles
    return _has_both_ids(reading) or (
        "segment" in roles and (has_labels(reading) or reading.table.width == 1)
    )


def _from_header(scored: bool, named: Reading) -> Reading:
    table = named.table
    reading = named
    if table.find(_BOB_NAMES["model_speaker"]) and table.find(_BOB_NAMES["segment_speaker"]):
        free = named.free()
        found = {
            role: [name for name in table.find(names) if name in free] for role, names in _BOB_NAMES.items()
        }
        reading = Reading(table, {role: names[:1] for role, names in found.items() if names} | named.roles)
        reading = replace(by_name(reading, "score", ["score"]), layout="bob")
    else:
        for role, names in HEADER_NAMES.items():
            if role == "label":
                names = _label_names(table)
            reading = by_name(reading, role, names)
        for role, groups in _SECOND_NAMES.items():
            for names in groups:
                if role == "score" and not scored:
                    continue
                if role != "label" or all(_are_labels(table.first_rows[name]) for name in table.find(names)):
                    reading = by_name(reading, role, names)
        _require_one_model(reading, named)
    if _has_both_ids(reading) and _is_enough(scored, reading):
        return reading
    # An id that was merely guessed may have its partner among the columns with unknown names.
    has_loose_ids = bool(reading.extras(SCORES)) and "segment" not in named.roles
    if table.find(["cmscore", "cmlabel"]):  # A countermeasure's trial has only one.
        has_loose_ids = False
    if scored and "score" in reading.roles and has_labels(reading) and "model" not in named.roles:
        dropped = ("model", "segment") if has_loose_ids or "model" in reading.roles else ()
        return replace(reading, roles={r: names for r, names in reading.roles.items() if r not in dropped})
    if _is_enough(scored, reading) and not has_loose_ids:
        return reading
    needed = ["score", "model", "segment"] if scored else ["model", "segment"]
    lacking = next(role for role in needed if role not in reading.roles)
    raise unclear(
        reading, f"its header has no {lacking} column that dskv knows", _suggestions(scored, reading)
    )


def _label_names(table: Table) -> list[str]:
    """The header names that may be the label's. Beside `true_label`, a `label` may be a system's decision."""
    holding_labels = [
        spelling
        for spelling in [*HEADER_NAMES["label"], *_TRUTH_NAMES]
        if any(_are_labels(table.first_rows[name]) for name in table.find([spelling]))
    ]
    # In `source,target,label` the target is an id.
    if set(holding_labels) & set(HEADER_NAMES["label"]):
        return holding_labels
    return HEADER_NAMES["label"]


def _require_one_model(reading: Reading, named: Reading) -> None:
    """In `model,audio1,audio2`, the model may be the network that gave the scores."""
    if "model" in named.roles or not {"model", "segment"} <= reading.roles.keys():
        return
    table = reading.table
    model = reading.column("model")
    segment = plain_name(reading.column("segment"))
    partners = [name for name in table.find([segment[:-1] + "1"]) if name in reading.free()]
    if segment.endswith("2") and partners:
        cause = f"{title(table, partners[0])} and {title(table, model)} could each be the model"
        raise unclear(reading, cause, [{"model": partners[:1]}, {"model": [model]}])


def _layout_readings(scored: bool, named: Reading, format: str | None) -> list[Reading]:
    """A reading for each known layout that has the table's width and agrees with the named roles."""
    layouts = {
        name: (layout.trials, layout.scores) for name, layout in (LINE_LAYOUTS | READ_ONLY_LAYOUTS).items()
    }
    forms: dict[str, str] = {}
    for name, (trial_forms, score_forms) in (layouts | {"": ((), UNNAMED_SCORE_FORMS)}).items():
        if format in (None, name):
            # Scores with ids and labels serve as a key.
            keys = [form for form in score_forms if "segment" in form and ("label" in form or name == "bob")]
            for form in score_forms if scored else (*trial_forms, *keys):
                forms.setdefault(form, name)
    readings = []
    names = named.table.names
    for form, layout in forms.items():
        fields = form.replace("target_correct", "label").split()
        if len(fields) == len(names):
            roles = {role: [name] for role, name in zip(fields, names, strict=True) if role != "_"}
            ignored = [name for role, name in zip(fields, names, strict=True) if role == "_"]
            if all(roles.get(role) == columns for role, columns in named.roles.items()):
                readings.append(Reading(named.table, roles, layout=layout or None, ignored=ignored))
    return readings


def _from_layouts(scored: bool, named: Reading, format: str | None) -> Reading | None:
    """The one known layout that the values fit, or None if none does."""
    table = named.table
    candidates = _layout_readings(scored, named, format)
    frame = table.first_rows
    if not scored:
        candidates = [reading for reading in candidates if _may_be_a_key(reading)]
    best = _best(candidates, frame)
    if not best and any(reading.layout == "bob" for reading in candidates):
        # bob's layout shows only in its target trials, and those may come late.
        best = next(filter(None, (_best(candidates, batch) for batch in table.batches())), [])
    if len(best) > 1:
        for batch in table.batches():
            best = _best(best, batch) or best
            if len(best) == 1:
                break
        # One id names a trial only if it differs from line to line.
        best = [reading for reading in best if "model" in reading.roles or _names_each_row(reading)] or best
        if len(best) > 1:
            choices = [reading.roles for reading in best]
            if not _fit_of(best[0], frame).has_likely_ids:
                choices = _suggestions(scored, named) or choices
            raise unclear(named, "it can be read in more than one way", choices)
    if not best:
        return None
    reading = best[0]
    if format is None:
        _require_likely_ids(scored, named, reading)
    return reading


def _require_likely_ids(scored: bool, named: Reading, reading: Reading) -> None:
    """Refuse a guessed layout under which most ids would be fractions or labels."""
    rows = named.table.first_rows
    for name in _id_columns(reading):
        unlikely = rows[name].filter(rows[name].str.contains(_UNLIKELY_ID))
        if 2 * len(unlikely) > len(rows) and [name] not in named.roles.values():
            cause = f"{title(named.table, name)} holds values such as {shown(unlikely[0])}"
            choices = _suggestions(scored, named) or [reading.roles]
            raise unclear(named, f"{cause}, which do not look like ids", choices)


def _may_be_a_key(reading: Reading) -> bool:
    """In a key, whole numbers are no scores: they are ids, or labels after the word `bonafide`."""
    rows = reading.table.first_rows
    if "score" not in reading.roles or rows[reading.column("score")].str.contains(_FRACTION).any():
        return True
    is_marked = (
        "label" in reading.roles and rows[reading.column("label")].is_in([BONA_FIDE, SPOOF_WORD]).all()
    )
    return "model" in reading.roles and not is_marked


def _names_each_row(reading: Reading) -> bool:
    rows = reading.table.head
    return "segment" in reading.roles and 1 < len(rows) == rows[reading.column("segment")].n_unique()


def _id_columns(reading: Reading) -> list[str]:
    roles = ["model", "segment", "model_speaker", "segment_speaker"]
    if "model" in reading.roles and reading.table.first_rows[reading.column("model")].eq(NO_MODEL).all():
        roles.remove("model")  # dskv itself writes this model for scores that have no ids.
    return [reading.column(role) for role in roles if role in reading.roles]


class _Fit(NamedTuple):
    """How well a layout fits. Not every row has to, so that a stray line is later reported as such."""

    fits_any_row: bool
    has_likely_ids: bool
    fitting_rows: int


def _best(candidates: list[Reading], frame: pl.DataFrame) -> list[Reading]:
    """The readings that fit these rows best, or none if none fits any row."""
    fits = [_fit_of(reading, frame) for reading in candidates]
    top = max(fits, default=_Fit(False, False, 0))
    return [one for one, fit in zip(candidates, fits, strict=True) if fit == top and top.fits_any_row]


def _fit_of(reading: Reading, frame: pl.DataFrame) -> _Fit:
    columns = {role: frame[reading.column(role)] for role in reading.roles}
    fits = pl.repeat(True, len(frame), eager=True)
    if reading.layout == "reddots":
        for role in list(columns)[2:]:
            fits &= columns[role].str.to_lowercase().is_in(["y", "n"])
    elif "label" in columns:
        fits &= columns["label"].str.to_lowercase().is_in(LABEL_WORDS)
    if "score" in columns:
        fits &= _is_score(columns["score"])
    if reading.layout is None and reading.ignored:
        fits &= frame[reading.ignored[0]].str.contains(r"^\w+=.*\)$")
    if SIDE in columns:
        is_even = all(len(cells) == reading.table.width for _, cells in reading.table.sample)
        fits &= is_even and columns[SIDE].str.to_lowercase().is_in(["a", "b"]).all()
        fits &= not _are_labels(columns["model"])
    if "pair" in columns:
        fits &= columns["pair"].str.count_matches("*", literal=True) == 1
    if "codec" in columns:
        fits &= columns["attack"].str.contains(rf"^(A\d+|-|{BONA_FIDE})$") | ("vocoder" in columns)
    if "gender" in columns:
        fits &= columns["gender"].str.to_lowercase().is_in(["f", "m"])
    if "room" in columns:
        fits &= columns["room"].str.contains(r"^[Rr]\d$")
    if "attack" in columns:
        is_genuine = columns["attack"].str.to_lowercase().is_in([BONA_FIDE, "-"])
        fits &= is_genuine != (columns["label"].str.to_lowercase() == SPOOF_WORD)
    if "environment" in columns:
        fits &= columns["label"].str.to_lowercase().is_in([SPOOF_WORD, BONA_FIDE])
        fits &= columns["environment"].str.contains("^(-|[a-c]{3})$")
    if "segment_speaker" in columns:
        fits &= _has_bob_speakers(columns)
    has_likely_ids = not any(frame[name].str.contains(_UNLIKELY_ID).any() for name in _id_columns(reading))
    if "segment" in columns and "model" not in columns:
        has_likely_ids &= not columns["segment"].is_in(LABEL_WORDS).all()
        if list(columns).index("segment") == 1:
            # In `0 17 0.5`, the ids are more likely row numbers.
            has_likely_ids &= not _are_numbers(columns["segment"])
    return _Fit(fits.any(), has_likely_ids, int(fits.sum()))


def _has_bob_speakers(columns: dict[str, pl.Series]) -> bool:
    """The claimed speaker is sometimes the true one, and each segment has one true speaker."""
    segments, speakers = columns["segment"], columns["segment_speaker"]
    claimed = columns.get("model_speaker", columns["model"])
    has_one_speaker = pl.DataFrame([segments, speakers]).n_unique() == segments.n_unique()
    return (claimed == speakers).any() and has_one_speaker and not _are_labels(segments)


def _is_score(column: pl.Series) -> pl.Series:
    return any_numbers(unwrapped(column)).is_not_null() & ~column.str.contains(ZERO_PADDED)


def _are_numbers(column: pl.Series) -> bool:
    return 2 * _is_score(column).sum() > len(column)


def _are_labels(column: pl.Series) -> bool:
    return column.str.to_lowercase().is_in([*LABEL_WORDS, *RARE_LABELS]).sum() > 0.9 * len(column)


def _are_attacks(column: pl.Series) -> bool:
    """ASVspoof writes `bonafide` where no attack is."""
    return (column == BONA_FIDE).any() and not (column == SPOOF_WORD).any()


def _suggestions(scored: bool, reading: Reading) -> list[Roles]:
    """The ways to fill the missing roles that the values allow, the likeliest first."""
    table = reading.table
    roles = reading.roles
    # Sorted lists may start with many rows of one model, or of one class.
    rows = table.head if table.separator else table.first_rows
    free = [name for name in reading.extras(SCORES).values() if name in reading.free()][:20]
    free = [name for name in free if rows[name].count()]
    labels = [name for name in free if _are_labels(rows[name]) and not _are_attacks(rows[name])]
    numbers = [name for name in free if name not in labels and _are_numbers(rows[name])]
    fractions = [name for name in numbers if not rows[name].str.contains(r"^[-+]?\d+$").all()]
    ids = [name for name in free if name not in labels and name not in fractions]
    ids = [name for name in ids if not rows[name].str.contains(f"=|^({BONA_FIDE}|-)$").any()]
    choices: dict[str, list[str]] = {}
    if scored and "score" not in roles:
        if len(rows) == 1 and len(fractions) == len(free) > 5:
            raise InputError(f"{table.path} has all its numbers on one line, but dskv reads one score a line")
        choices["score"] = fractions or numbers or [name for name in labels if _are_numbers(rows[name])]
        if not choices["score"]:
            cause = "has no score column: none of its other columns holds numbers"
            raise InputError(f"{reading.table.path} {cause}.\n{preview(reading.table)}")
        labels = [name for name in labels if name not in choices["score"]]
    if labels and "label" not in roles:
        choices["label"] = labels
    lacking = [role for role in ("model", "segment") if role not in roles and "pair" not in roles]
    # A column of few values is rather a condition, and whole numbers beside two texts are rather an index.
    for unlikely in ([name for name in ids if rows[name].n_unique() <= 2], numbers):
        likely = [name for name in ids if name not in unlikely]
        ids = likely if len(likely) >= len(lacking) else ids
    found = []
    for picked in itertools.product(*choices.values()):
        left = [name for name in ids if name not in picked][:3]
        sides = lacking[-len(left) :] if left else []
        orders = list(itertools.combinations(left, len(sides)))
        if len(left) == len(sides) == 2 and free.index(left[1]) - free.index(left[0]) > 1:
            orders.append((left[1], left[0]))
        for order in orders:
            chosen = {role: [name] for role, name in zip([*sides, *choices], [*order, *picked], strict=True)}
            if chosen and _is_enough(scored, reading.adding(chosen)):
                found.append(chosen)
    return found


_KNOWN_NAMES = frozenset(
    name
    for names in [*HEADER_NAMES.values(), *_BOB_NAMES.values(), *itertools.chain(*_SECOND_NAMES.values())]
    for name in names
)
TRIALS = TableKind("a trial list", ROLES, partial(_complete, False), _KNOWN_NAMES)
SCORES = TableKind("a score file", ROLES, partial(_complete, True), _KNOWN_NAMES)
