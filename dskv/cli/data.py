"""Commands that convert and describe data."""

import logging
from argparse import Namespace
from typing import Any

from dskv.api.data import save_embeddings
from dskv.api.inputs import Labels, as_embeddings, as_enrolment, as_trials
from dskv.api.scores import read_scores
from dskv.cli.measuring import print_json
from dskv.data.arrays import row_runs
from dskv.data.embeddings import CheckedVectors, Embeddings
from dskv.data.store import Store, is_store, names_store, open_store, write_store
from dskv.data.trials import TrialGrid
from dskv.errors import InputError
from dskv.formats.labels import write_enrolment, write_utt2spk
from dskv.formats.writers import write_trials

logger = logging.getLogger("dskv")


def convert(arguments: Namespace) -> None:
    source, output, overwrite = arguments.input, arguments.output, arguments.overwrite
    kind = arguments.kind or (open_store(source).kind if is_store(source) else "embeddings")
    if kind == "model":
        raise InputError(f"{source} is a model: dskv export-kaldi writes a PLDA model as Kaldi's files")
    if kind in ("features", "work"):
        raise InputError(f"{source} holds {kind}, which only dskv reads and has no other format")
    if kind != "embeddings" and (
        arguments.utt2spk or arguments.metadata or arguments.where or arguments.write_utt2spk
    ):
        raise InputError(f"{source} holds {kind}, but the label and selection options are for embeddings")
    if kind == "embeddings":
        _convert_embeddings(arguments)
    elif kind == "scores":
        scores = read_scores(source, format=arguments.format, columns=arguments.columns)
        scores.save(output, format=arguments.output_format, overwrite=overwrite)
    else:
        data: Any = (
            as_trials(source, arguments.format, arguments.columns)
            if kind == "trials"
            else as_enrolment(source)
        )
        if names_store(output):
            write_store(output, data.contents(), overwrite)
        elif kind == "trials":
            write_trials([data], output, format=arguments.output_format, overwrite=overwrite)
        else:
            write_enrolment(data, output, overwrite=overwrite)
    logger.info("wrote %s", output)


def _convert_embeddings(arguments: Namespace) -> None:
    labels = Labels(arguments.utt2spk, arguments.metadata)
    embeddings = labels.apply(as_embeddings(arguments.input, "input"), arguments.where)
    labels.require_used()
    if arguments.utt2spk or arguments.write_utt2spk:
        embeddings.speakers("--write-utt2spk" if arguments.write_utt2spk else "a labelled store")
    save_embeddings(embeddings, arguments.output, text=arguments.text, overwrite=arguments.overwrite)
    if arguments.write_utt2spk:
        write_utt2spk(embeddings, arguments.write_utt2spk, overwrite=arguments.overwrite)


def info(arguments: Namespace) -> None:
    if is_store(arguments.input):
        facts = _store_facts(open_store(arguments.input), arguments.verify)
    else:
        facts = _embedding_facts(as_embeddings(arguments.input, "input"), arguments.verify)
    if arguments.json:
        return print_json(facts)
    for name, value in facts.items():
        if value not in (None, "", []):
            text = (
                f"{value:,}"
                if type(value) is int
                else ", ".join(map(str, value))
                if type(value) is list
                else value
            )
            print(f"{name.replace('_', ' '):<16}{text}")


def _embedding_facts(embeddings: Embeddings, verify: bool) -> dict[str, Any]:
    for run in row_runs(embeddings.vectors) if verify else ():
        CheckedVectors(embeddings)[run]
    speakers = embeddings.metadata["speaker"].drop_nulls().n_unique() if embeddings.has_speakers else None
    return {
        "kind": "embeddings",
        "vectors": len(embeddings),
        "dim": embeddings.dim,
        "type": str(embeddings.vectors.dtype),
        "speakers": speakers,
        "metadata": embeddings.metadata.columns,
        "first_id": embeddings.ids[0],
    }


def _store_facts(store: Store, verify: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"kind": store.kind}
    if store.kind == "embeddings":
        facts = _embedding_facts(Embeddings.from_store(store), verify)
    elif store.kind == "model":
        from dskv.scoring.model_store import load_model

        facts |= load_model(store.origin).facts()
    elif store.kind == "features":
        from dskv.frontend.speech import Features

        facts["contents"] = str(Features.from_store(store))
    elif store.kind == "enrolment":
        enrolment = as_enrolment(store.origin)
        facts |= {"models": enrolment.models.n_unique(), "entries": len(enrolment.models)}
    elif store.kind in ("trials", "scores"):
        scores = read_scores(store.origin) if store.kind == "scores" else None
        trials = as_trials(store.origin) if scores is None else scores.trials
        has_key = (
            trials.is_fully_labelled() if isinstance(trials, TrialGrid) else trials.is_target is not None
        )
        facts |= {"trials": len(trials), "models": len(trials.models), "segments": len(trials.segments)}
        facts |= {"layout": store.attrs["layout"], "has_key": has_key, **store.attrs.get("system", {})}
        if verify and scores is not None and isinstance(trials, TrialGrid):
            from dskv.engine.outputs import visit_matrix

            visit_matrix(scores.source.matrix(), trials.triangle)
    return facts | {"format_version": store.record["format_version"], **store.record["made_by"]}
