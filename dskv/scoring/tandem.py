"""A speaker verifier and a countermeasure that work together."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar, cast

from dskv.errors import InputError, option
from dskv.inputs.conversion import is_path
from dskv.io.locations import PathLike
from dskv.io.stores.store import is_store
from dskv.io.table_sources import described
from dskv.metrics.definitions import MetricSettings
from dskv.scoring.pairing import narrowed_scores
from dskv.scoring.scored_trials import ScoredTrials

# A verifier whose EER is above this has its scores the wrong way round.
REVERSED_EER = 0.55
Given = TypeVar("Given")
logger = logging.getLogger("dskv")


def tandem_tables(path: PathLike) -> dict[str, PathLike]:
    """Return a table with an `asv-score` and a `cm-score` column as the two systems `asv` and `cm`.

    Any other file gives none, and nor does one whose score column the user has named.
    """
    from dskv.io.files import container
    from dskv.io.tables.cells import plain_name
    from dskv.io.tables.reading import open_table

    if is_store(path) or "score" in described(path).columns or container(path) == "hdf5":
        return {}
    table = open_table(path)
    header = table.sample[0][1] if table.separator else table.names
    names = {plain_name(name): name for name in header}
    if not {"asvscore", "cmscore"} <= names.keys():
        return {}
    return {system: described(path, {"score": names[f"{system}score"]}) for system in ("asv", "cm")}


def as_countermeasures(systems: Given) -> Given:
    """Return a system, or a list or mapping of them, with each table of both kinds read by its `cm-score`."""

    def chosen(system: object) -> object:
        return tandem_tables(system).get("cm", system) if is_path(system) else system

    if isinstance(systems, Mapping):
        return cast(Given, {name: chosen(system) for name, system in systems.items()})
    return cast(Given, list(map(chosen, systems)) if isinstance(systems, list | tuple) else chosen(systems))


def with_verifier(settings: MetricSettings, verifier: ScoredTrials, pairs: str | None) -> MetricSettings:
    """Return the settings with the t-DCF of a countermeasure in front of this verifier.

    The rule `pairs` chooses the verifier's trials as it does the countermeasure's, where it can.
    """
    from dskv.metrics.spoofing import tandem_metrics, verifier_errors

    if not _has_three_classes(verifier):
        raise InputError(
            f"{option('asv_scores')}: the t-DCF needs a speaker verifier's scores of targets, non-targets "
            f"and spoofs, but {verifier.trials.origin} does not label all three: pass {option('asv_key')}"
        )
    if pairs is not None:
        verifier = _under_rule(verifier, pairs)
    assert verifier.trials.classes is not None
    asv = verifier_errors(verifier.to_numpy(), verifier.trials.classes)
    if (eer := min(asv["p_miss"], asv["p_fa"])) > REVERSED_EER:
        raise InputError(
            f"{option('asv_scores')}: the EER of {verifier.source.info.origin} is {eer:.1%}, so its targets "
            "score lower than its non-targets. Change the sign of its scores, or check its labels"
        )
    return replace(settings, added=tandem_metrics(asv) | dict(settings.added), asv=asv)


def _has_three_classes(scores: ScoredTrials) -> bool:
    return scores.trials.classes is not None and all(scores.trials.class_sizes())


def _under_rule(verifier: ScoredTrials, pairs: str) -> ScoredTrials:
    """The verifier's trials that pass a rule. Its key need not have the countermeasure's columns."""
    try:
        narrowed = narrowed_scores({"asv": verifier}, pairs)["asv"]
    except InputError:
        narrowed = None
    if narrowed is not None and _has_three_classes(narrowed):
        return narrowed
    logger.warning(
        "%s does not keep all three classes of trial in %s, so the t-DCF uses the verifier's error rates on "
        "all its trials",
        option("pairs", pairs),
        verifier.trials.origin,
    )
    return verifier
