"""Reading an experiment file, and refusing a faulty one before any work starts."""

import difflib
import graphlib
import itertools
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dskv.data.output import PathLike
from dskv.errors import InputError
from dskv.experiment import schema
from dskv.experiment.fields import STREAM, Section
from dskv.experiment.outputs import file_name
from dskv.experiment.schema import Experiment, inputs_of
from dskv.formats.files import open_input
from dskv.metrics.intervals import Bootstrap

MAX_FILE_BYTES, MAX_DEPTH = 1 << 20, 50
NAMED_SECTIONS = ("extractors", "data", "trials", "systems")
PATH_KEYS = ("path", "audio", "utt2spk", "metadata", "model", "enroll_map", "key", "scores")
BACK_ENDS = (schema.Trained, schema.Discriminative, schema.Adapted)
SECTIONS: dict[str, Any] = {
    "": [Experiment],
    "extractors": [schema.Extractor],
    "data": [schema.Data],
    "simulate": [schema.Simulation],
    "challenge": [schema.Challenge],
    "trials": [schema.Trials],
    "cost": [schema.Costs],
    "report": [schema.Report],
    "tables": [schema.Table],
    "systems": [*BACK_ENDS, schema.Fused, schema.Switched, schema.Given],
}
KEYS = {key for sections in SECTIONS.values() for section in sections for key in section.model_fields}


def read_experiment(path: PathLike) -> Experiment:
    with open_input(path) as stream:
        raw = stream.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB for an experiment file")
    try:
        content = tomllib.loads(raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    with naming(f"{path}:"):
        for name in NAMED_SECTIONS:
            if isinstance(entries := content.get(name), dict):
                content[name] = _with_likes(name, entries)
        try:
            experiment = Experiment.model_validate(content, context=Path(path).parent)
        except ValidationError as error:
            raise InputError(_explained(error)) from None
        _check(experiment)
    return experiment


def input_paths(experiment: Experiment) -> Iterator[Path]:
    """Every file and store that the experiment names as an input."""
    entries = [each for name in NAMED_SECTIONS for each in getattr(experiment, name).values()]
    for entry, key in itertools.product([*entries, experiment.report], PATH_KEYS):
        value: Any = getattr(entry, key, None) or []
        paths = value.values() if isinstance(value, dict) else [value] if isinstance(value, str) else value
        yield from (Path(path.replace(STREAM, each)) for path in paths for each in experiment.stream_names)


def place(*parts: Any) -> str:
    """A table's name as the file would have it: [systems."MFCC cosine"]."""
    words = [str(part + 1) if isinstance(part, int) else part for part in parts]
    return "[" + ".".join(word if re.fullmatch(r"[\w-]+", word) else repr(word) for word in words) + "]"


class _Placed(InputError):
    """An error that already says which table it is about."""


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Say where an error comes from, and call the command's options by their keys."""

    def key(option: re.Match[str]) -> str:
        name = option[1].replace("-", "_")
        return f"`{name}`" if name in KEYS else option[0]

    try:
        yield
    except InputError as error:
        is_table = where.startswith("[")
        if is_table and isinstance(error, _Placed):
            raise
        kind = _Placed if is_table else InputError
        raise kind(f"{where} " + re.sub(r"(?<!\S)--([a-z2-]+)", key, str(error))) from None


def _with_likes(section: str, entries: dict[str, Any]) -> dict[str, Any]:
    """An entry with `like` starts from the keys of one above it. Inline tables merge key by key."""
    done: dict[str, Any] = {}
    for name, entry in entries.items():
        if isinstance(entry, dict) and "like" in entry:
            with naming(place(section, name)):
                _require_known("like", [str(entry["like"])], done, "entry above this one")
            base = done[str(entry.pop("like"))]
            for key, value in base.items() if isinstance(base, dict) else ():
                own = entry.setdefault(key, value)
                entry[key] = value | own if isinstance(own, dict) and isinstance(value, dict) else own
        done[name] = entry
    return done


def _explained(error: ValidationError) -> str:
    # A misspelt key is the likeliest cause of any other fault.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    parts = [part for part in fault["loc"] if part != ""]
    if parts[:1] == ["systems"]:
        del parts[2:3]  # The kind of system, which the file does not spell out.
    if fault["type"] == "value_error":
        return f"{place(*parts)} {fault['ctx']['error']}"
    key, where = parts[-1], f"{place(*parts[:-1])} " if len(parts) > 1 else ""
    if fault["type"] == "missing":
        return f"{where}needs the key {key!r}"
    if fault["type"] != "extra_forbidden":
        wanted = re.sub(r"valid dictionary.*", "table", fault["msg"].split(" ", 1)[1])
        return f"{place(*parts)} {wanted}, not {fault['input']!r}"
    section = parts[0] if parts[0] in NAMED_SECTIONS and len(parts) == 3 else parts[-2] if where else ""
    kinds = SECTIONS.get(str(section)) or SECTIONS[str(parts[0])]
    known = dict.fromkeys(name for kind in kinds for name in kind.model_fields)
    if key in known:
        return f"{where}the key {key!r} is for another kind of system"
    allowed = [*known, "like"] if section in NAMED_SECTIONS else known
    return f"{where}unknown key {key!r}{_suggestion(str(key), allowed)}"


def _suggestion(name: str, known: Collection[str]) -> str:
    for close in difflib.get_close_matches(name, known, 1):
        return f"; did you mean {close!r}?"
    return f"; use one of {', '.join(known)}" if known else "; there is none"


def _require_known(key: str, names: Iterable[str | None], known: Collection[str], what: str) -> None:
    for name in names:
        if name is not None and name not in known:
            raise InputError(
                f"{key}: no {what} is named {name!r}{_suggestion(name, list(filter(None, known)))}"
            )


def _check(experiment: Experiment) -> None:
    """What one table says of another."""
    data, trials, systems, streams = (
        experiment.data,
        experiment.trials,
        experiment.systems,
        experiment.stream_names,
    )
    for section, names in {"streams": streams, "data": data, "trials": trials, "systems": systems}.items():
        _require_distinct(section, list(names))
    for name, extractor in experiment.extractors.items():
        with naming(place("extractors", name)):
            _require_known("streams", [name], streams, "stream")
            _require_known("train", [extractor.train], [n for n in data if data[n].audio], "set of audio")
    for name, entry in data.items():
        with naming(place("data", name)):
            _check_streams(entry, experiment)
    for name, each in trials.items():
        with naming(place("trials", name)):
            _require_known("enroll", [each.enroll], data, "set of data")
            _require_known("test", [each.test], data, "set of data")
    for name, system in systems.items():
        with naming(place("systems", name)):
            _check_system(system, experiment)
    _require_no_circle({name: inputs_of(system) for name, system in systems.items()})
    with naming("[report]"):
        report = experiment.report
        _require_known("trials", report.trials, trials, "set of trials")
        _require_known("systems", report.systems, systems, "system")
        _require_known("baseline", [report.baseline], report.systems or systems, "system of the report")
        Bootstrap(report.level, report.draws, report.seed)
    for number, table in enumerate(experiment.tables):
        with naming(place("tables", number)):
            _require_known("systems", table.systems, systems, "system")
            _require_known("trials", table.trials, experiment.evaluated, "evaluated set of trials")


def _require_distinct(section: str, names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (stem := file_name(name).casefold()) in seen:
            raise InputError(f"{section}: {seen[stem]!r} and {name!r} would share a file name; rename one")
        seen[stem] = name


def _check_streams(data: schema.Data, experiment: Experiment) -> None:
    streams = experiment.stream_names
    if data.audio:
        if streams == [""]:
            raise InputError("audio needs an extractor: add a table such as [extractors.mfcc]")
        _require_known("audio", streams, experiment.extractors, "extractor")
    if data.challenge and len(streams) > 1:
        raise InputError("challenge has one stream; use simulate for several")
    if data.path is None:
        return
    _require_known("path", filter(None, data.path), streams, "stream")
    paths = [for_stream(data.path, stream) for stream in streams]
    if len(set(paths)) < len(paths):
        raise InputError(f"path: each stream needs its own file; put {STREAM} in the path, or give a table")
    for path in paths:
        if "://" not in path and not Path(path).exists():
            raise InputError(f"path: {path} does not exist; paths are relative to the experiment file")


def for_stream(paths: dict[str, str], stream: str) -> str:
    if (path := paths.get(stream, paths.get(""))) is None:
        raise InputError(f"path: there is none for the stream {stream!r}")
    return path.replace(STREAM, stream)


def _check_system(system: Section, experiment: Experiment) -> None:
    systems, inputs = experiment.systems, inputs_of(system)
    _require_known("its inputs", inputs, systems, "system")
    if len(set(inputs)) < len(inputs):
        raise InputError("it names one system twice")
    _require_known("cohort", [getattr(system, "cohort", None)], experiment.data, "set of data")
    if isinstance(system, schema.Fused):
        _require_known("train", [system.train], experiment.trials, "set of trials")
    elif isinstance(system, schema.Given):
        _require_known("scores", filter(None, system.scores), experiment.trials, "set of trials")
    elif isinstance(system, BACK_ENDS):
        _require_known("train", [system.train], experiment.data, "set of data")
        if not all(isinstance(systems[name], BACK_ENDS) for name in inputs):
            raise InputError(f"{inputs[0]!r} is not a back end, so it cannot be trained further")
    if isinstance(system, schema.Trained):
        _require_known("stream", system.stream, experiment.stream_names, "stream")
        if not system.stream and len(experiment.stream_names) > 1:
            raise InputError(f"needs the key 'stream': one or more of {', '.join(experiment.stream_names)}")


def _require_no_circle(inputs: dict[str, list[str]]) -> None:
    depths: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(inputs).static_order():
            depths[name] = 1 + max((depths[each] for each in inputs[name]), default=0)
    except graphlib.CycleError as error:
        raise InputError(
            f"systems are made from each other in a circle: {', '.join(error.args[1])}"
        ) from None
    if max(depths.values()) > MAX_DEPTH:
        raise InputError(f"systems are made from each other more than {MAX_DEPTH} deep")
