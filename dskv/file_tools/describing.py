"""Saying what a store or a file holds, and how dskv reads it."""

from dataclasses import replace
from typing import Annotated, Literal

from dskv.data.arrays import row_runs
from dskv.data.embeddings import Embeddings
from dskv.data.key import NONTARGET, SPOOF, TARGET
from dskv.data.streaming import map_ahead
from dskv.data.trials import TrialGrid
from dskv.errors import command, option
from dskv.file_tools.kinds import TRIAL_KINDS, ConvertibleKind, DataPath, warn_of_unused_format
from dskv.inputs.conversion import as_embeddings, as_enrolment, as_trials
from dskv.io.embeddings.files import embeddings_format
from dskv.io.file_kinds import TABLE_KINDS, file_kind, is_table
from dskv.io.files import suffix
from dskv.io.kaldi import objects as kaldi
from dskv.io.labels import read_metadata, read_num_utts, read_utt2spk
from dskv.io.locations import PathLike
from dskv.io.stores.plain import is_plain_store
from dskv.io.stores.store import is_store, open_store
from dskv.io.tables.roles import Reading, columns_option, first_lines, preview, resolve, titles
from dskv.options import Option, takes_options
from dskv.reports.file_info import FileInfo

Facts = dict[str, object]
SEPARATOR_NAMES = {" ": "spaces", "\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}


@takes_options
def info(
    source: DataPath,
    *,
    kind: Annotated[ConvertibleKind | Literal["labels", "metadata"] | None, Option(metavar="KIND")] = None,
    verify: bool = False,
) -> FileInfo:
    """Say what a store or a file holds, and how dskv reads it.

    Parameters
    ----------
    source
        A .zarr store, which is dskv's own format, or another tool's file.

        `dskv.table` names the columns or the layout of a table.
    kind
        What the file holds: embeddings, trials, scores, enrolment, labels or metadata. By default dskv works
        that out.
    verify
        Read everything, and check every checksum.

    Returns
    -------
    FileInfo
        It prints as a list of facts, followed by the first rows of a table. Its `to_dict` gives the facts.
    """
    found = kind or file_kind(source)
    warn_of_unused_format(source, found)
    facts: Facts = {"kind": found, **_content_facts(source, found, verify)}
    if is_table(source, found):
        reading = resolve(source, TABLE_KINDS[found])
        return FileInfo(facts | _table_facts(reading, found), preview(reading.table))
    if is_store(source) and not is_plain_store(source):
        store = open_store(source)
        if found in TRIAL_KINDS:
            facts |= {"layout": store.attrs["layout"], **store.attrs.get("system", {})}
        facts |= {"format_version": store.record["format_version"], **store.record["made_by"]}
    elif found == "embeddings":
        facts["container"] = embeddings_format(source) or "a Kaldi ark"
    return FileInfo(facts)


def _content_facts(source: PathLike, kind: str, verify: bool) -> Facts:
    if kind == "embeddings":
        return _embedding_facts(as_embeddings(source, "the source"), verify)
    if kind in TRIAL_KINDS:
        return _trial_facts(source, kind, verify)
    if kind == "enrolment":
        enrolment = as_enrolment(source)
        return {"models": enrolment.models.n_unique(), "entries": len(enrolment.models)}
    if kind == "labels":
        labels = read_utt2spk(source)
        return {"segments": len(labels), "speakers": labels["speaker"].n_unique()}
    if kind == "metadata":
        metadata = read_num_utts(source) if suffix(source) == ".ark" else read_metadata(source)
        return {"rows": len(metadata), "columns": metadata.columns[1:]}
    if kind in ("model", "gallery"):
        from dskv.backend.model_store import load_model

        return load_model(source, kind).facts()
    if kind == "features":
        from dskv.frontend.speech import Features

        return {"contents": str(Features.from_store(open_store(source)))}
    return _other_file_facts(source, kind)


def _embedding_facts(embeddings: Embeddings, verify: bool) -> Facts:
    if verify:
        for _ in map_ahead(embeddings.read, row_runs(embeddings.vectors)):
            pass  # Reading a vector checks it.
    speakers = embeddings.metadata["speaker"].drop_nulls().n_unique() if embeddings.has_speakers else None
    return {
        "vectors": len(embeddings),
        "dim": embeddings.dim,
        "type": str(embeddings.vectors.dtype),
        "speakers": speakers,
        "metadata": embeddings.metadata.columns,
        "first_id": embeddings.ids[0],
    }


def _trial_facts(source: PathLike, kind: str, verify: bool) -> Facts:
    from dskv.scoring.scores import read_scores, source_of

    scores = read_scores(source) if kind == "scores" else None
    trials = as_trials(source) if scores is None else scores.trials
    facts: Facts = {"trials": len(trials), "models": len(trials.models), "segments": len(trials.segments)}
    if not isinstance(trials, TrialGrid):
        if trials.has_key:
            sizes = trials.class_sizes()
            facts |= {"targets": sizes[TARGET], "non_targets": sizes[NONTARGET]}
            if sizes[SPOOF]:
                facts["spoofs"] = sizes[SPOOF]
        return facts | {"has_key": trials.has_key, "conditions": trials.conditions.columns}
    if verify and scores is not None:
        from dskv.engine.outputs import visit_matrix

        visit_matrix(source_of(scores).matrix(), trials.triangle)
    return facts | {"has_key": trials.has_key}


def _other_file_facts(path: PathLike, kind: str) -> Facts:
    """The size of another tool's model, and the job that takes the file, where there is one."""
    import_kaldi = command("import-kaldi")
    if kind == "Kaldi PLDA":
        return {"dim": len(kaldi.read_plda(path)[0]), "read_by": f"{import_kaldi} {option('plda')}"}
    if kind == "Kaldi vector":
        return {"dim": len(kaldi.read_vector(path)), "read_by": f"{import_kaldi} {option('mean')}"}
    if kind == "Kaldi matrix":
        shape = list(kaldi.read_matrix(path).shape)
        return {"shape": shape, "read_by": f"{import_kaldi} {option('transform')}"}
    jobs = {
        "WeSpeaker PLDA": command("import-wespeaker"),
        "VBx transform": f"{import_kaldi} {option('transform')}",
        "experiment": command("run", "experiment.run"),
        "list of recordings": command("extract"),
    }
    return {"read_by": jobs[kind]} if kind in jobs else {}


def _table_facts(reading: Reading, kind: str) -> Facts:
    """How a table is read: its layout, the column of each role, and the option that says the same."""
    table = reading.table
    own_roles = {role: names for role, names in reading.roles.items() if role in TABLE_KINDS[kind].roles}
    lines = first_lines(table)
    return {
        "layout": reading.layout,
        "separator": SEPARATOR_NAMES.get(table.separator or ""),
        "header": f"line {table.header_line}" if table.header_line else table.header is not None,
        "roles": {role: titles(reading, names) for role, names in reading.roles.items()},
        "not_used": [titles(reading, [name]) for name in reading.ignored],
        "same_as": columns_option(replace(reading, roles=own_roles)),
        "first_rows": lines if table.header is None else lines[1:],
    }
