"""The roles in tables about segments: speaker labels, metadata and enrolment maps."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl

from dskv.data.column_names import ID_NAMES, SPEAKER_NAMES
from dskv.errors import InputError, option
from dskv.io.tables.cells import plain_name, typed
from dskv.io.tables.reading import Table
from dskv.io.tables.roles import Reading, Roles, TableKind, by_name, preview, title, unclear
from dskv.io.tables.trial_roles import HEADER_NAMES, with_id
from dskv.io.text import SPACES

# In metadata these stay as they are, because a utt2spk given beside it may name the same speakers otherwise.
_LABEL_FILE_SPEAKER_NAMES = ["clientid", "label", "speakername", "spkname"]
_METADATA_NAMES = [
    "gender",
    "sex",
    "age",
    "duration",
    "language",
    "session",
    "nationality",
    "accent",
    "reader",
]
_KALDI_NAMES = {"spk": "speaker", "dur": "duration"}
_TEMPLATE_NAMES = ["templateid", "referenceid"]
SEGMENT_LIST_NAMES = [
    "modelivectorids",
    "segments",
    "segmentids",
    "utts",
    "utterances",
    "files",
    "enrollfileids",
]
_NUMBERED_SEGMENT = (
    r"((?:enrol+(?:ment)?)?(?:enrol+(?:ment)?|segment|utt|utterance|file|wav|audio|path)(?:id)?)\d+"
)
_VOXCELEB_NAMES = ["voxceleb1id", "voxceleb2id"]
# Only the first columns of a wide table are considered for a role.
_CONSIDERED_COLUMNS = 50


def is_unique(table: Table, name: str) -> bool:
    """Whether no value repeats at the head of a column."""
    column = table.head[name]
    return not column.dtype.is_nested() and column.n_unique() == len(column)


def is_filled(table: Table, name: str) -> bool:
    """Whether most cells at the head of a column have one value each."""
    column = table.head[name]
    return not column.dtype.is_nested() and 2 * column.null_count() <= len(column)


def is_measurement(table: Table, name: str) -> bool:
    """Whether a column holds fractions, as durations do."""
    return typed(table.head[name].cast(pl.String)).dtype.is_float()


def _holds_words(table: Table, name: str) -> bool:
    """Whether each cell is one word, as an id is, and neither an age nor a person's name."""
    column = typed(table.head[name].cast(pl.String))
    return column.dtype == pl.String and not column.str.contains(" ", literal=True).any()


def with_speaker(reading: Reading, spellings: list[str]) -> Reading:
    """Give the speaker's role to the free column that has the earliest of these names."""
    for spelling in spellings:
        reading = by_name(reading, "speaker", [spelling])
    return reading


def with_named_id(reading: Reading) -> Reading:
    """Take a filled column with the name of an id. Prefer one without repeats, and then the first column."""
    if "id" in reading.roles:
        return reading
    table = reading.table
    free = set(reading.free())
    found = [name for name in table.find(ID_NAMES) if name in free and is_filled(table, name)]
    if len(found) > 1:
        found.sort(key=lambda name: (not is_unique(table, name), name != table.names[0]))
    return reading.adding({"id": found[:1]}) if found else reading


def possible_ids(reading: Reading) -> list[str]:
    """The columns without a role that could name each row. An index that pandas wrote comes last."""
    table = reading.table
    kept = set(reading.extras(METADATA).values())
    free = sorted(reading.free()[:_CONSIDERED_COLUMNS], key=lambda name: name not in kept)
    return [
        name
        for name in free
        if is_filled(table, name) and is_unique(table, name) and not is_measurement(table, name)
    ]


def _complete_labels(named: Reading, format: str | None) -> Reading:
    table = named.table
    reading = with_named_id(with_speaker(named, SPEAKER_NAMES + _LABEL_FILE_SPEAKER_NAMES))
    if "speaker" not in named.roles and reading.roles.get("speaker") == ["label"]:
        _require_label_of_speakers(reading)
    if {"id", "speaker"} <= reading.roles.keys():
        return reading
    if table.width < 2:
        raise InputError(f"{table.path} has one column, but needs an id and a speaker.\n{preview(table)}")
    if table.header is None and not named.roles and _is_spk2utt(table):
        spk2utt = {"speaker": table.names[:1], "id": table.names[1:]}
        cause = "it looks like a spk2utt, with several ids after each speaker"
        raise unclear(replace(named, open_ended=True), cause, [spk2utt])
    free = reading.free()
    if "speaker" in reading.roles and free:
        return reading.adding({"id": (_text_first(table, possible_ids(reading)) or free)[:1]})
    if "id" in reading.roles and len(free) == 1:
        return reading.adding({"speaker": free})
    if len(free) == 2 and not reading.roles:
        first, second = free
        # VoxCeleb's training lists have the speaker first. Only ids are never repeated.
        is_reversed = not is_unique(table, first) and is_unique(table, second)
        return reading.adding(
            {"id": [second], "speaker": [first]} if is_reversed else {"id": [first], "speaker": [second]}
        )
    ids = reading.roles.get("id") or _text_first(table, possible_ids(reading))[:1] or free[:1]
    others = [name for name in free[:_CONSIDERED_COLUMNS] if name not in ids and is_filled(table, name)]
    speakers = [name for name in others if not is_unique(table, name)] or others
    choices = [{"id": ids, "speaker": [name]} for name in speakers]
    raise unclear(reading, "dskv cannot tell which column is the speaker", choices)


def _text_first(table: Table, names: list[str]) -> list[str]:
    """Columns that could be the id, with those of whole numbers last: they are rather an index or a count."""
    return sorted(names, key=lambda name: not _holds_words(table, name))


def _require_label_of_speakers(reading: Reading) -> None:
    """A `label` with one or two values, beside a column that looks more like speakers, may be a gender."""
    table = reading.table
    if table.head["label"].n_unique() > 2:
        return
    free = [
        name
        for name in reading.free()[:_CONSIDERED_COLUMNS]
        if is_filled(table, name) and not is_measurement(table, name)
    ]
    rivals = [name for name in free if 2 < table.head[name].n_unique() <= len(table.head) / 2]
    if rivals:
        cause = f"{title(table, rivals[0])} could be the speaker, and so could {title(table, 'label')}"
        raise unclear(reading, cause, [{"speaker": [name]} for name in [*rivals, "label"]])


def _is_spk2utt(table: Table) -> bool:
    lines = [cells for _, cells in table.sample]
    segments = [cell for cells in lines for cell in cells[1:]]
    return 2 * sum(len(cells) > 2 for cells in lines) >= len(lines) and len(set(segments)) == len(segments)


def _complete_metadata(named: Reading, format: str | None) -> Reading:
    table = named.table
    if table.width < 2:
        raise InputError(f"{table.path} has one column, but needs an id and a value.\n{preview(table)}")
    if table.header is None:
        return _metadata_without_header(named)
    reading = with_named_id(with_speaker(named, SPEAKER_NAMES))
    reading = by_name(reading, "id", _VOXCELEB_NAMES)
    if "id" in reading.roles:
        return reading
    ids = possible_ids(reading)
    speaker = reading.roles.get("speaker")
    kept = [name for name in table.names if name in reading.extras(METADATA).values() or [name] == speaker]
    if speaker and is_unique(table, speaker[0]) and not (kept[0] in ids and _holds_words(table, kept[0])):
        # Each row is a speaker, so the speaker is what the row describes.
        others = {role: names for role, names in reading.roles.items() if role != "speaker"}
        return replace(reading, roles=others | {"id": speaker})
    first = next((name for name in kept if name in reading.free()), None)
    if first is None:
        raise unclear(reading, "no column is left to be the id", [])
    if ids and kept[0] == first and first not in ids and is_filled(table, first):
        cause = f"{title(table, first)} repeats its values or holds fractions, so it is unlikely to be the id"
        raise unclear(reading, cause, [{"id": [name]} for name in [*ids[:3], first]])
    return reading.adding({"id": ids[:1] or [first]})


def _metadata_without_header(named: Reading) -> Reading:
    table = named.table
    reading = named
    if "id" not in named.roles:
        if not named.free():
            raise unclear(named, "no column is left to be the id", [])
        reading = named.adding({"id": named.free()[:1]})
    if table.width == 2 and reading.free():
        stem = Path(table.path).name.lower()
        match = re.search(r"(?:utt|reco|spk|seg)2([a-z_]+)", stem)
        name = match[1] if match else stem.strip(".").partition(".")[0]
        return reading.adding({_KALDI_NAMES.get(name, name if name != "id" else "id_"): reading.free()})
    if not named.roles:
        names = {f"name{place}": [name] for place, name in enumerate(table.names[1:6], 2)}
        cause = "it lacks a header, so its columns need names of your choice in place of name2 and so on"
        raise unclear(reading, cause, [names])
    return reading


def _complete_enrolment(named: Reading, format: str | None) -> Reading:
    table = named.table
    if table.header is None:
        return _enrolment_without_header(named)
    reading = by_name(by_name(named, "model", HEADER_NAMES["model"]), "model", _TEMPLATE_NAMES)
    for spelling in SPEAKER_NAMES:
        reading = by_name(reading, "model", [spelling])
    numbered = [name for name in reading.free() if re.fullmatch(_NUMBERED_SEGMENT, plain_name(name))]
    lists = [name for name in table.find(SEGMENT_LIST_NAMES) if name in reading.free()]
    if numbered:
        # In `file,file2,file3`, the first has no number.
        stem = plain_name(numbered[0]).rstrip("0123456789")
        numbered = [name for name in reading.free() if name in numbered or plain_name(name) == stem]
    if "segment" not in reading.roles and (lists or numbered):
        reading = reading.adding({"segment": lists[:1] or numbered})
    # A bare `id` beside a column such as `wav` may only count the rows, so it is tried last.
    for spelling in sorted(ID_NAMES, key=lambda name: name == "id"):
        if all(table.first_rows[name].count() or lists for name in table.find([spelling])):
            reading = by_name(reading, "segment", [spelling])
    free = reading.free()
    lacking = [role for role in ("model", "segment") if role not in reading.roles]
    if lacking:
        choices: list[Roles] = [{lacking[0]: [name]} for name in free]
        if len(lacking) == 2:
            choices = [{"model": [a], "segment": [b]} for a in free[:3] for b in free[:3] if a != b]
        if not choices:
            raise _bare_list(table)
        raise unclear(reading, f"the header has no {lacking[0]} column that dskv knows", choices)
    if "model" not in named.roles and plain_name(reading.column("model")) in SPEAKER_NAMES:
        rivals = [name for name in free if re.search("model|template|enrol|gallery|reference", name)]
        if rivals:
            cause = f"{title(table, rivals[0])} could be the model, and so could the speaker"
            raise unclear(reading, cause, [{"model": [name]} for name in [*rivals, reading.column("model")]])
    return _with_all_trailing_segments(reading, lists + numbered)


def _with_all_trailing_segments(reading: Reading, segment_columns: list[str]) -> Reading:
    """In SdSV's lists, a line has as many segments after its model as that model has."""
    table = reading.table
    last = reading.roles["segment"][-1]
    is_at_end = table.names[table.names.index(last) + 1 :] in ([], ["..."])
    if table.separator == SPACES and last in segment_columns and is_at_end:
        first = table.names.index(reading.column("segment"))
        return replace(reading.adding({"segment": table.names[first:]}), open_ended=True)
    return reading


def _bare_list(table: Table) -> InputError:
    return InputError(
        f"{table.path} is a bare list of segments, with no model before them, so it is no enrolment map. "
        f"To make one model of each speaker's segments, pass {option('enroll_speakers', True)} with "
        f"{option('utt2spk')}; to enrol each segment alone, leave the map out.\n{preview(table)}"
    )


def _enrolment_without_header(named: Reading) -> Reading:
    table = named.table
    lines = [cells for _, cells in table.sample]
    if max(map(len, lines)) < 2:
        raise _bare_list(table)
    if "segment" in named.roles:
        if "model" not in named.roles and not named.free():
            raise unclear(named, "no column is left to be the model", [])
        return named if "model" in named.roles else named.adding({"model": named.free()[:1]})
    if named.roles.get("model", table.names[:1]) != table.names[:1] or named.roles.keys() - {"model"}:
        models = named.roles.get("model") or named.free()[:1]
        choices = [{"model": models, "segment": [name]} for name in named.free() if name not in models]
        if len(choices) != 1:
            raise unclear(named, "dskv cannot tell which column is the segment", choices)
        return named.adding(choices[0])
    sides = ("a", "b", "A", "B")
    if all(len(cells) == 3 and cells[1] not in sides and cells[2] in sides for cells in lines):
        roles = {role: [name] for role, name in zip(ENROLMENT.roles, table.names, strict=True)}
        return Reading(table, roles, layout="nist-plain")
    if table.width < 2:
        # Most lines lack a segment. The reader names the first that does.
        table = replace(table, sample=[line for line in table.sample if len(line[1]) > 1])
    kaldi = Reading(table, {"model": table.names[:1], "segment": table.names[1:]}, open_ended=True)
    if not named.roles and all(len(cells) == 2 for cells in lines):
        firsts, seconds = (table.head[name] for name in table.names)
        if firsts.is_unique().all() and 2 * seconds.n_unique() <= len(seconds):
            as_utt2spk = {"segment": table.names[:1], "model": table.names[1:]}
            cause = "it looks like a utt2spk, with each segment before its model"
            raise unclear(named, cause, [as_utt2spk, kaldi.roles])
    if not named.roles and len(lines) > 3 and all(len(cells) == table.width > 2 for cells in lines):
        second_words, last_words = ({cells[place] for cells in lines} for place in (1, -1))
        if 2 * len(second_words) <= len(lines) == len(last_words):
            without = {"model": table.names[:1], "segment": table.names[2:]}
            cause = "column 2 repeats its values, and may be a phrase or a gender and not a segment"
            raise unclear(replace(named, open_ended=True), cause, [without, kaldi.roles])
    return kaldi


_SEGMENT_NAMES = frozenset([*ID_NAMES, *SPEAKER_NAMES])
SPEAKER_LABELS = TableKind(
    "speaker labels", ("id", "speaker"), _complete_labels, _SEGMENT_NAMES | {*_LABEL_FILE_SPEAKER_NAMES}, "id"
)
METADATA = TableKind(
    "metadata",
    ("id", "speaker"),
    _complete_metadata,
    _SEGMENT_NAMES | {*_METADATA_NAMES},
    usually_headed=True,
)
ENROLMENT = TableKind(
    "an enrolment map",
    ("model", "segment", "side"),
    _complete_enrolment,
    _SEGMENT_NAMES
    | {*HEADER_NAMES["model"], *_TEMPLATE_NAMES, *SEGMENT_LIST_NAMES, *with_id("phrase"), "enrollfileid1"},
    "segment",
)
