"""Which column of a trial or score file means what."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from dskv.data.locations import PathLike
from dskv.errors import InputError, require_choice
from dskv.formats.cells import ZERO_PADDED, any_numbers, is_number, plain
from dskv.formats.files import shown
from dskv.formats.tables import Table, open_table
from dskv.formats.text import SPACES


@dataclass(frozen=True)
class Layout:
    """The roles of a line's fields. A writer uses the first form that it has the values for."""

    trials: tuple[str, ...]
    scores: tuple[str, ...]
    labels: tuple[str, str] = ("nontarget", "target")


_KEY = ("model segment label", "model segment")
_VOX = Layout(("label model segment",), ("score model segment",), ("0", "1"))
LINE_LAYOUTS = {
    "kaldi": Layout(_KEY, ("model segment score",)),
    "voxceleb": _VOX,
    "voxsrc": _VOX,
    "wespeaker": Layout(_KEY, ("model segment score label", "model segment score label _ _ _ _")),
    "speechbrain": Layout(_VOX.trials, ("model segment label score",), _VOX.labels),
    "3d-speaker": Layout(_KEY, ("model segment label score",)),
    "espnet": Layout(("pair label",), ("pair score label",), _VOX.labels),
    "dca-plda": Layout(_KEY, ("model segment score",), ("imp", "tgt")),
    "compute-eer": Layout((), ("score label",)),
}
TABLE_SEPARATORS = {"csv": ",", "tsv": "\t", "parquet": None, "nist": "\t", "bob": ","}
HDF5_IDS = {
    "sidekit-hdf5": ("modelset", "segset"),
    "hyperion-hdf5": ("ID/row_ids", "ID/column_ids"),
    "dca-plda-hdf5": ("enroll_ids", "test_ids"),
}
SUBMISSION = "ivector-challenge"
FORMATS = (*LINE_LAYOUTS, *TABLE_SEPARATORS, *HDF5_IDS, SUBMISSION)

LABELS = {
    **dict.fromkeys(["target", "tgt", "tar", "true", "yes", "same", "genuine", "1", "1.0", "+1"], True),
    **dict.fromkeys(["nontarget", "non-target", "non_target", "non", "imp", "impostor", "imposter"], False),
    **dict.fromkeys(["false", "no", "different", "0", "0.0", "-1", "-1.0"], False),
}
_UNLIKELY_ID = r"(?i)^([-+]?\d*[.,]\d+(e[-+]?\d+)?|(non)?target)$|\*"


def _with_id(stems: str) -> list[str]:
    return [stem + ending for stem in stems.split() for ending in ("", "id")]


HEADER_NAMES = {
    "model": _with_id("model enrol enroll enrolment enrollment utt1 file1 targetspeakermodel"),
    "segment": _with_id("segment test testsegment probe utt2 file2 testivector"),
    "score": ["score", "scores", "llr"],
    "label": ["label", "labels", "targettype", "target", "istarget", "key"],
}
# bob names a sample in several ways at once, so here the first one present wins.
_BOB_NAMES = {
    "model": ["bioreftemplateid", "biorefreferenceid"],
    "segment": ["probetemplateid", "probereferenceid", "probekey"],
    "model_speaker": ["biorefsubjectid"],
    "segment_speaker": ["probesubjectid"],
    "score": ["score"],
}


@dataclass(frozen=True)
class Reading:
    """A table, the column of each role, and the columns that are trial conditions."""

    table: Table
    roles: dict[str, str]
    conditions: list[str] = field(default_factory=list)


def interpret(path: PathLike, scored: bool, format: str | None, columns: Mapping[str, str] | None) -> Reading:
    """Work out how to read a score file or, if not `scored`, a trial list."""
    columns = dict(columns or {})
    for role in columns:
        require_choice(role, HEADER_NAMES, "column role")
    spellings = {**HEADER_NAMES, **{role: [plain(name)] for role, name in columns.items()}}

    def is_header(cells: list[str]) -> bool:
        present = set(map(plain, cells))
        known = sum(bool(present & {*names}) for names in [*spellings.values(), *_BOB_NAMES.values()])
        return known - ("score" in present) >= 2 and not any(map(is_number, cells))

    table = open_table(path).with_header(is_header)
    if table.header is not None:
        return _by_header(table, scored, spellings, columns)
    if columns or format in TABLE_SEPARATORS:
        line, cells = table.sample[0]
        raise InputError(
            f"{path}, line {line}: {shown(' '.join(cells))} is not a header with the expected names; "
            "check --columns and --format"
        )
    return Reading(table, _by_position(table, scored, format))


def _by_header(table: Table, scored: bool, spellings: dict, columns: dict[str, str]) -> Reading:
    is_bob = table.find(_BOB_NAMES["model_speaker"]) and table.find(_BOB_NAMES["segment_speaker"])
    roles = {}
    if is_bob:
        roles = {role: found[0] for role, names in _BOB_NAMES.items() if (found := table.find(names))}
    listing = f"its columns are {shown(', '.join(table.names))}"
    named = table.find(map(plain, columns.values()))
    for role, names in spellings.items():
        if is_bob and role not in columns:
            continue
        found = [name for name in table.find(names) if role in columns or name not in named]
        if len(found) > 1:
            raise InputError(
                f"{table.path}: {found[0]!r} and {found[1]!r} could each be the {role}; "
                f"choose with --columns {role}=NAME"
            )
        if found:
            roles[role] = found[0]
        elif role in columns:
            raise InputError(f"{table.path} has no column {columns[role]!r}: {listing}")
    has_key = "label" in roles or is_bob
    without_ids = scored and has_key and not ("model" in roles and "segment" in roles)
    for role in ["score"] * scored + ["model", "segment"] * (not without_ids):
        if role not in roles:
            raise InputError(f"{table.path} has no {role} column ({listing}): pass --columns {role}=NAME")
    given = [name for name, cell in zip(table.names, table.header or [], strict=True) if cell]
    return Reading(table, roles, [name for name in given if name not in roles.values()])


def _by_position(table: Table, scored: bool, format: str | None) -> dict[str, str]:
    forms: dict[str, str] = {}
    for name, layout in LINE_LAYOUTS.items():
        if format in (None, name):
            # Scores with ids and labels serve as a key.
            keys = [form for form in layout.scores if "segment" in form and "label" in form]
            for form in layout.scores if scored else (*layout.trials, *keys):
                forms.setdefault(form, name)
    fitting = {
        form: dict(zip(form.split(), table.names, strict=True))
        for form in forms
        if len(form.split()) == table.width
    }
    rows = [cells for _, cells in table.sample if len(cells) == table.width]
    frame = pl.DataFrame(rows, schema=dict.fromkeys(table.names, pl.String), orient="row")
    fitting = _best(fitting, frame)
    if not fitting:
        line, cells = table.sample[0]
        if scored and table.width == 1:
            remedy = f"for bare scores in the challenge's order, pass --format {SUBMISSION} and --key"
        else:
            expected = ", ".join(f"'{form}'" for form in forms if "_" not in form) or "another --format"
            remedy = f"expected {expected} (a label is target, nontarget, 1 or 0), or a header and --columns"
        kind = "score" if scored else "trial"
        raise InputError(f"{table.path}, line {line}: {shown(' '.join(cells))} is not a {kind}; {remedy}")
    if len(fitting) > 1:
        for frame in table.batches():
            fitting = _best(fitting, frame) or fitting
            if len(fitting) == 1:
                break
        else:
            choices = " or ".join(f"--format {forms[form]} ({form})" for form in fitting)
            raise InputError(f"{table.path} can be read in more than one way: pass {choices}")
    return next(iter(fitting.values()))


def _best(candidates: dict[str, dict[str, str]], frame: pl.DataFrame) -> dict[str, dict[str, str]]:
    """The forms that fit best. Not every row has to, so that a stray line is later reported as such."""
    merits = {form: _merit(roles, frame) for form, roles in candidates.items()}
    top = max(merits.values(), default=(False, False, 0))
    return {form: roles for form, roles in candidates.items() if merits[form] == top and top[0]}


def _merit(roles: dict[str, str], frame: pl.DataFrame) -> tuple[bool, bool, int]:
    """Whether any row fits, whether the ids look like ids (`7` may, `0.73` hardly), and how many fit."""
    fits, likely_ids = pl.repeat(True, len(frame), eager=True), True
    for role, name in roles.items():
        column = frame[name]
        if role == "label":
            fits &= column.str.to_lowercase().is_in(list(LABELS))
        elif role == "score":
            fits &= any_numbers(column).is_not_null() & ~column.str.contains(ZERO_PADDED)
        elif role == "pair":
            fits &= column.str.count_matches("*", literal=True) == 1
        elif role != "_":
            likely_ids &= not column.str.contains(_UNLIKELY_ID).any()
    return fits.any(), likely_ids, int(fits.sum())


def separator_of(format: str) -> str | None:
    return TABLE_SEPARATORS.get(format, SPACES)
