"""The option `pairs`, which narrows scores to the trials that pass a rule."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dskv.data.trials import TrialGrid, Trials, under_rule
from dskv.errors import InputError, option
from dskv.inputs.labels import NamedTable
from dskv.inputs.types import PairCondition
from dskv.options import Options
from dskv.scoring.resolved_trials import describe_trials
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.sources import PAIRS, Source

logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class PairOptions(Options):
    """Trials.

    Parameters
    ----------
    pairs
        Only the pairs that pass this rule are trials, as in "same.gender and not same.session". For a column
        X of the metadata, model.X and test.X are its values on the two sides, and same.X says that they are
        equal. A rule may also name a key's own columns.
    """

    pairs: PairCondition | None = None


def narrowed_scores(
    systems: Mapping[str, ScoredTrials], rule: str | None, tables: Sequence[NamedTable] = ()
) -> dict[str, ScoredTrials]:
    """Return each system's scores of the trials that pass a rule, if there is one.

    The rule reads the user's `tables` and all that the systems know. Shared trials stay shared.
    """
    if rule is None:
        return dict(systems)
    sources = [scores.source for scores in systems.values()]
    by_identity: dict[int, Trials] = {}
    narrowed = {}
    for name, scores in systems.items():
        if id(scores.trials) not in by_identity:
            by_identity[id(scores.trials)] = narrowed_trials(scores.trials, rule, sources, tables)
        trials = by_identity[id(scores.trials)]
        narrowed[name] = ScoredTrials.of(_with_rule(scores.source, trials, rule), trials)
    return narrowed


def narrowed_trials(
    trials: Trials, rule: str, sources: Sequence[Source], tables: Sequence[NamedTable]
) -> Trials:
    """Return the trials that pass a rule, which reads the user's `tables` and all that the sources know."""
    from dskv.data.pair_rules import compile_rule, listed_passing

    # Scores that were made under this rule need not have its columns any more.
    if trials.rule is not None and rule.strip() in (each.text for each in trials.rule.written):
        return trials
    is_own = any(each.trials is trials and each.info.system.get(PAIRS) == rule.strip() for each in sources)
    if is_own:
        return trials
    metadata = describe_trials(trials, sources, tables)
    sides = trials.models, metadata.models, trials.segments, metadata.tests
    narrowed: Trials
    if isinstance(trials, TrialGrid):
        compiled = compile_rule(rule, *sides, trials.triangle)
        narrowed = replace(trials, rule=compiled if trials.rule is None else trials.rule.narrowed(compiled))
    else:
        passes = listed_passing(rule, *sides, trials.rows, trials.columns, trials.conditions)
        narrowed = trials.take(np.flatnonzero(passes)).without_unused_ids()
        narrowed = replace(narrowed, origin=under_rule(trials.origin, rule))
    if not len(narrowed):
        raise InputError(f"{option('pairs', rule)} leaves none of the {len(trials):,} trials")
    logger.info("%s keeps %s of %s trials", option("pairs", rule), f"{len(narrowed):,}", f"{len(trials):,}")
    return narrowed


def with_rule_of(ruled: Source, other: Source) -> Source:
    """Return another source of the same models and tests, under any rule that the first one remembers."""
    rule = ruled.info.system.get(PAIRS)
    return other if rule is None else _with_rule(other, ruled.trials, rule)


def _with_rule(source: Source, trials: Trials, rule: str) -> Source:
    """The same source with the rule in its record, for results and stores. A grid keeps to the rule."""
    from dskv.data.pair_rules import all_rules

    if trials.rule is None:
        earlier = source.info.system.get(PAIRS)
        text = all_rules([earlier, rule.strip()] if earlier else [rule.strip()])
    else:
        text = trials.rule.text
    info = replace(source.info, system=source.info.system | {PAIRS: text})
    return source.described_as(info, None if trials.rule is None else trials)
