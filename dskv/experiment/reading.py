"""Reading an experiment file, and refusing a faulty one before any work starts."""

import graphlib
import io
import tomllib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dskv.errors import FrontEnd, InputError, current_front_end, speaking_as
from dskv.experiment import kinds, schema
from dskv.experiment.crossing import crossed
from dskv.experiment.messages import explained, naming, place, require_known
from dskv.experiment.outputs import file_name
from dskv.experiment.schema import NAMED_SECTIONS, Experiment
from dskv.experiment.sections import STREAM, existing
from dskv.io.files import open_input
from dskv.io.locations import PathLike
from dskv.metrics.definitions import STANDARD
from dskv.reports.ranking import rankable

MAX_FILE_BYTES, MAX_DEPTH = 1 << 20, 50
# These are not keys of the file, but options of whatever runs it.
RUN_OPTIONS = ("overwrite", "threads", "workers", "work_dir")


def speaking_of_keys() -> AbstractContextManager[None]:
    """Have the messages inside a `with` block spell options as an experiment file does."""
    inherited = dict.fromkeys(RUN_OPTIONS, current_front_end())
    return speaking_as(FrontEnd("experiment", {"trials": "key"}, inherited))


def read_experiment(path: PathLike) -> Experiment:
    """Read and check an experiment file."""
    with open_input(path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as file:
        try:
            text = file.read(MAX_FILE_BYTES + 1)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB for an experiment file")
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    with speaking_of_keys(), naming(f"{path}:"):
        content = crossed(content)
        for name in NAMED_SECTIONS:
            if isinstance(entries := content.get(name), dict):
                content[name] = _with_likes(name, entries)
        try:
            experiment = Experiment.model_validate(content, context=Path(path).parent)
        except ValidationError as error:
            raise InputError(explained(error)) from None
        _check(experiment)
    return experiment


def _with_likes(section: str, entries: dict[str, Any]) -> dict[str, Any]:
    """An entry with `like` starts from the keys of one above it. Inline tables merge key by key."""
    done: dict[str, Any] = {}
    for name, entry in entries.items():
        if isinstance(entry, dict) and "like" in entry:
            with naming(place(section, name)):
                require_known("like", [str(entry["like"])], done, "entry above this one")
            base = done[str(entry.pop("like"))]
            inherited = base if isinstance(base, dict) else {}
            for key, value in inherited.items():
                own = entry.setdefault(key, value)
                if isinstance(own, dict) and isinstance(value, dict):
                    entry[key] = value | own
        done[name] = entry
    return done


def _check(experiment: Experiment) -> None:
    """What one table says of another."""
    data, trials, systems = experiment.data, experiment.trials, experiment.systems
    streams = experiment.stream_names
    for section, names in {"streams": streams, "data": data, "trials": trials, "systems": systems}.items():
        _require_distinct(section, list(names))
    for name, extractor in experiment.extractors.items():
        with naming(place("extractors", name)):
            require_known("streams", [name], streams, "stream")
            require_known("train", [extractor.train], [n for n in data if data[n].audio], "set of audio")
    for name, entry in data.items():
        with naming(place("data", name)):
            _check_streams(entry, experiment)
    for name, each in trials.items():
        with naming(place("trials", name)):
            require_known("enroll", [each.enroll], data, "set of data")
            require_known("test", [each.test], data, "set of data")
    for name, system in systems.items():
        with naming(place("systems", name)):
            _check_system(system, experiment)
    _require_no_circle({name: system.inputs for name, system in systems.items()})
    with naming("[report]"):
        report = experiment.report
        require_known("trials", report.trials, trials, "set of trials")
        require_known("threshold_trials", [report.threshold_trials], trials, "set of trials")
        require_known("systems", report.systems, systems, "system")
        require_known("baseline", [report.baseline], report.systems or systems, "system of the report")
    tested = rankable(experiment.evaluation_options().settings())
    metrics = list(dict.fromkeys([*STANDARD, *tested]))
    with naming("[report]"):
        rules = experiment.evaluation_options().settings().thresholds
        if report.threshold_trials and not any(rule.chooses for rule in rules):
            raise InputError('threshold_trials needs a threshold to choose, such as threshold = "fa=0.001"')
        require_known("rank_by", [report.rank_by], tested, "metric")
    for number, table in enumerate(experiment.tables):
        with naming(place("tables", number)):
            require_known("systems", table.rows, systems, "system")
            if len(set(table.rows)) < len(table.rows):
                raise InputError("systems: it names one system twice")
            require_known("figures", table.figures, metrics, "metric")
            require_known("trials", table.trials, experiment.evaluated, "evaluated set of trials")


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
        require_known("audio", streams, experiment.extractors, "extractor")
    if data.challenge and len(streams) > 1:
        raise InputError("challenge data has only one stream; use simulate for several")
    if data.path is None:
        return
    require_known("path", filter(None, data.path), streams, "stream")
    paths = [data.path_of(stream) for stream in streams]
    if len(set(paths)) < len(paths):
        raise InputError(f"path: each stream needs its own file; put {STREAM} in the path, or give a table")
    for path in paths:
        existing(str(path))


def _check_system(system: kinds.System, experiment: Experiment) -> None:
    systems, inputs = experiment.systems, system.inputs
    require_known("its inputs", inputs, systems, "system")
    if len(set(inputs)) < len(inputs):
        raise InputError("it names one system twice")
    require_known("cohort", [getattr(system, "cohort", None)], experiment.data, "set of data")
    if isinstance(system, kinds.Fused):
        require_known("train", [system.train], experiment.trials, "set of trials")
    elif isinstance(system, kinds.Given):
        require_known("scores", filter(None, system.scores), experiment.trials, "set of trials")
    elif isinstance(system, kinds.BackEnd):
        require_known("train", [system.train], experiment.data, "set of data")
        if not all(isinstance(systems[name], kinds.BackEnd) for name in inputs):
            raise InputError(f"{inputs[0]!r} is not a back end, so it cannot be trained further")
    if isinstance(system, kinds.Trained):
        require_known("stream", system.stream, experiment.stream_names, "stream")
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
