"""Commands that fuse, calibrate and switch."""

import logging
from argparse import Namespace
from typing import Any

from dskv.api import combining as api
from dskv.api.data import save_embeddings
from dskv.api.inputs import as_trials
from dskv.api.scores import Scores, read_scores
from dskv.api.systems import name_systems, system_names
from dskv.cli.measuring import print_json, require_distinct
from dskv.cli.scoring import chosen_scores
from dskv.data.locations import located
from dskv.data.output import check_output
from dskv.data.store import names_store
from dskv.errors import InputError
from dskv.formats.result_tables import write_table
from dskv.formats.writers import check_format
from dskv.metrics.costs import choose_cost

PER_SYSTEM = ("enroll", "test", "model", "train", "cohort")
QUALITY_SOURCES = ("metadata", "embeddings", "enroll_map")
COST_OPTIONS = ("cost", "p_target", "c_miss", "c_fa")
logger = logging.getLogger("dskv")


def fuse(arguments: Namespace) -> None:
    if arguments.vectors:
        return _concatenate(arguments)
    if arguments.length_norm:
        raise InputError("--length-norm goes with --vectors")
    if not (names_store(arguments.output) if arguments.output else arguments.scores):
        raise InputError("-o names the model, a .zarr store for dskv apply; --scores writes the new scores")
    require_distinct([arguments.output, arguments.scores])
    if arguments.scores:
        check_format(arguments.scores, None)
    costs = [getattr(arguments, name) for name in COST_OPTIONS]
    systems, sources = _systems(arguments), _quality_sources(arguments)
    fusion = api.fuse(
        systems,
        arguments.key and as_trials(arguments.key, arguments.key_format, arguments.key_columns),
        weights=arguments.weights,
        utt2spk=arguments.utt2spk,
        cost=choose_cost(*costs) if any(each is not None for each in costs) else None,
        quality=arguments.quality or (),
        cohort=arguments.cohort,
        top=arguments.top,
        **sources,
    )
    if arguments.scores:
        try:
            scores = fusion.apply(systems, **sources)
        except InputError as error:
            raise InputError(f"--scores takes every trial, with or without a key: {error}") from None
        _save(scores, arguments.scores, None, arguments.overwrite)
    if arguments.output:
        fusion.save(arguments.output, overwrite=arguments.overwrite)
        logger.info("wrote %s", arguments.output)
    if arguments.json:
        return print_json(fusion.model.facts())
    print(fusion.model)


def _concatenate(arguments: Namespace) -> None:
    for name in ("scores", "key", "utt2spk", "quality", "cohort", "top", *QUALITY_SOURCES, *COST_OPTIONS):
        if getattr(arguments, name) is not None:
            raise InputError(f"--{name.replace('_', '-')} is for fusing scores, not --vectors")
    if arguments.output is None:
        raise InputError("--vectors needs -o, for the concatenated embeddings")
    joined = api.joined_streams(arguments.inputs, arguments.weights, arguments.length_norm)
    save_embeddings(joined, arguments.output, overwrite=arguments.overwrite)
    logger.info("wrote %s vectors of %d dimensions to %s", f"{len(joined):,}", joined.dim, arguments.output)


def apply(arguments: Namespace) -> None:
    check_format(arguments.output, arguments.output_format)
    fusion = api.Fusion.load(arguments.model)
    scores = fusion.apply(_systems(arguments), trials=arguments.trials, **_quality_sources(arguments))
    _save(scores, arguments.output, arguments.output_format, arguments.overwrite)


def switch(arguments: Namespace) -> None:
    check_format(arguments.output, arguments.output_format)
    table = arguments.choices or str(located(arguments.output).with_suffix(".choices.tsv"))
    require_distinct([arguments.output, table])
    check_output(table, arguments.overwrite)
    if arguments.neighbors and len(arguments.neighbors) > 1:
        raise InputError("the systems share one --neighbors; for several, train each and pass --model")
    enroll = arguments.enroll.split(",")
    names = _one_each(arguments, "names", len(enroll)) if arguments.names else system_names(enroll)
    if len(enroll) < 2 or len(set(names)) < len(names):
        raise InputError("switching needs two or more systems with their own names, as in mfcc.scp,mgd.scp")
    paths = {option: _one_each(arguments, option, len(names)) for option in PER_SYSTEM}
    if arguments.trials:
        arguments.trials = as_trials(arguments.trials, arguments.format, arguments.columns)
    systems = {
        name: _normalised_system(name, vars(arguments) | {option: paths[option][place] for option in paths})
        for place, name in enumerate(names)
    }
    scores = api.switch(
        systems, arguments.choose_by, neighbors=arguments.choice_neighbors, standardise=arguments.standardise
    )
    _save(scores, arguments.output, arguments.output_format, arguments.overwrite)
    write_table(scores.choices, table, arguments.overwrite)
    logger.info("wrote %s: %s", table, scores.source.choices)


def _one_each(arguments: Namespace, option: str, count: int) -> list[Any]:
    text = getattr(arguments, option)
    values = [None] * count if text is None else text.split(",")
    if len(values) != count or "" in values:
        raise InputError(f"{option}: {text!r} must have {count} entries, one for each system, between commas")
    return values


def _normalised_system(name: str, given: dict[str, Any]) -> Scores:
    """T-norm is the default, against the training vectors unless a cohort is named."""
    if given["train"] and not given["cohort"] and given["norm"] != "none":
        given |= {"cohort": given["train"], "cohort_where": given["cohort_where"] or given["train_where"]}
    if given["cohort"]:
        given["norm"] = given["norm"] or "t"
    (scores,) = chosen_scores(Namespace(**given)).values()
    about = scores.source.about
    if not (about.is_llr or about.system["normalisation"] or given["norm"] == "none"):
        raise InputError(
            f"{name}: switched scores share one threshold, so they need T-norm: pass --cohort, or --norm none"
        )
    return scores


def _systems(arguments: Namespace) -> dict[str, Scores]:
    return {
        name: read_scores(path, format=arguments.format, columns=arguments.columns)
        for name, path in name_systems(arguments.inputs).items()
    }


def _quality_sources(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in QUALITY_SOURCES}


def _save(scores: Scores, path: str, format: str | None, overwrite: bool) -> None:
    scores.save(path, format=format, overwrite=overwrite)
    logger.info("wrote %s scores to %s", f"{len(scores):,}", path)
