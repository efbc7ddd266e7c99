"""One or several systems on the same trials, with what is known of the speakers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dskv.api.inputs import Labels, Paths, as_trials
from dskv.api.scores import Scores, is_trial_list
from dskv.api.sides import describe_sides
from dskv.data.ids import locate
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.errors import InputError
from dskv.metrics.analysis import Analysis, analyse
from dskv.metrics.conditions import By, Sides
from dskv.metrics.costs import Cost
from dskv.metrics.intervals import Bootstrap
from dskv.scoring.sources import ListedSource

logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Study:
    systems: dict[str, Scores]
    sides: dict[str, Sides]

    @classmethod
    def of(cls, systems: Mapping[str, Scores], key: Any, utt2spk: Paths, metadata: Paths) -> "Study":
        labels = Labels(utt2spk, metadata)
        key = as_trials(key) if key is not None and is_trial_list(key) else key
        if isinstance(key, TrialList):
            chosen = {name: scores.under(key) for name, scores in systems.items()}
        else:
            first = next(iter(systems))
            chosen = _on_the_same_trials({**systems, first: systems[first].under(key)})
        sources, sides = [scores.source for scores in chosen.values()], {}
        described: dict[int, tuple[Sides, Trials]] = {}
        for name, scores in list(chosen.items()):
            if id(scores.trials) not in described:
                found = describe_sides(scores.trials, sources, labels)
                described[id(scores.trials)] = found, _keyed_by_speakers(scores.trials, found)
            sides[name], trials = described[id(scores.trials)]
            chosen[name] = scores.on(trials)
        return cls(chosen, sides)

    @property
    def has_test_speakers(self) -> bool:
        return "speaker" in next(iter(self.sides.values())).tests

    def count_units(self) -> int:
        """How many speakers or models a bootstrap would resample."""
        name = next(iter(self.systems))
        return self.sides[name].owners(self.systems[name].trials)[1].n_unique()

    def analyse(
        self,
        name: str,
        cost: Cost,
        fa_rates: Sequence[float],
        by: By,
        bootstrap: Bootstrap | None,
        with_details: bool = False,
    ) -> Analysis:
        scores, sides = self.systems[name], self.sides[name]
        is_llr = scores.source.about.is_llr is not False
        done = analyse(
            scores.keyed(), scores.trials, sides, cost, is_llr, fa_rates, by, bootstrap, with_details
        )
        if bootstrap and not self.has_test_speakers and name == next(iter(self.systems)):
            logger.warning(
                "the tests have no speaker labels, so only models were resampled and the intervals may be "
                "too narrow: pass --utt2spk"
            )
        return replace(done, result=scores.described(done.result))


def _keyed_by_speakers(trials: Trials, sides: Sides) -> Trials:
    """Trials that have no key get the one that the speaker labels give."""
    speakers = [side.get_column("speaker", default=None) for side in (sides.models, sides.tests)]
    if speakers[0] is None or speakers[1] is None:
        return trials
    if isinstance(trials, TrialGrid):
        return replace(trials, model_speakers=speakers[0], segment_speakers=speakers[1])
    grid = TrialGrid(trials.models, trials.segments, False, speakers[0], speakers[1])
    return grid.label(trials) if trials.is_target is None else trials


def _on_the_same_trials(systems: dict[str, Scores]) -> dict[str, Scores]:
    """Lists are joined by id to one of them. Grids stay as they are, in whatever order."""
    lists = {name: s.trials for name, s in systems.items() if isinstance(s.trials, TrialList)}
    labelled = (name for name, trials in lists.items() if trials.is_target is not None)
    leader = next(labelled, next(iter(lists or systems)))
    wanted, joined = systems[leader].trials, {}
    for name, scores in systems.items():
        try:
            joined[name] = scores if name == leader else _joined(scores, wanted)
        except InputError as error:
            raise InputError(
                f"the systems {leader!r} and {name!r} have different trials: {error}. "
                "To compare them on the trials of one key, pass --key"
            ) from None
    return joined


def _joined(scores: Scores, wanted: Trials) -> Scores:
    own = scores.trials
    if len(own) != len(wanted):
        raise InputError(f"{len(wanted):,} and {len(own):,} of them")
    if isinstance(wanted, TrialGrid):
        assert isinstance(own, TrialGrid)
        for ids, others in ((wanted.models, own.models), (wanted.segments, own.segments)):
            for absent in ids.filter(locate(ids, others) < 0).head(1):
                raise InputError(f"only the first has {absent!r}")
        if wanted.segment_speakers is not None and own.segment_speakers is not None:
            speakers = own.segment_speakers.gather(locate(wanted.segments, own.segments))
            for segment in wanted.segments.filter(wanted.segment_speakers != speakers).head(1):
                raise InputError(f"they give {segment!r} different speakers")
        return scores
    if isinstance(own, TrialList):
        # Join the places, not the scores: a computing source could score any trial at all.
        places = ListedSource(np.arange(len(own)), own, scores.source.about).at(wanted)
        if own.is_target is not None and wanted.is_target is not None:
            for trial in np.flatnonzero(own.is_target[places] != wanted.is_target)[:1]:
                raise InputError(f"{wanted.describe(int(trial))} is a target in only one of them")
        if own.count_repeats() != wanted.count_repeats():
            raise InputError("they repeat different numbers of trials")
    return scores.select(wanted)
