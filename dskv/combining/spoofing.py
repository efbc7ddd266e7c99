"""Fusion on a key with spoofs: speaker verifiers and countermeasures are calibrated apart, and then joined.

With llr_asv the log likelihood ratio of a target against a non-target, llr_cm that against a spoof, and r the
share of spoofs among the trials to reject, the log likelihood ratio against either is

    -log((1 - r) exp(-llr_asv) + r exp(-llr_cm))

So a trial is accepted only if both are high, which no weighted sum can demand (Wang et al., 2024).
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from dskv.combining.fused import FusedScores
from dskv.combining.logistic import Fit, fit_logistic
from dskv.combining.quality import Quality, QualitySources
from dskv.data.key import NONTARGET, SPOOF, TARGET, classes_of
from dskv.data.trials import TrialList
from dskv.errors import InputError, option
from dskv.inputs.conversion import is_path
from dskv.metrics.counting import count_errors
from dskv.metrics.streams import KeyedArrays
from dskv.options import Option, Options
from dskv.scoring.plausibility import NEAR_CHANCE_EER
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.scores import Scores
from dskv.scoring.systems import Names, Systems
from dskv.scoring.tandem import tandem_tables

# The shares of spoofs that training tries, from 0.0003 to 0.9997, and the most rejected trials that it uses.
SHARES = 1 / (1 + np.exp(-np.linspace(-8, 8, 65)))
MOST_SEARCHED = 1 << 18
logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class SpoofFusionOptions(Options):
    """Fusion with spoofing countermeasures.

    Parameters
    ----------
    spoof_fusion
        How speaker verifiers are joined with countermeasures. The non-linear fusion calibrates the two kinds
        apart, and accepts a trial only if both do. The linear one is a weighted sum.
    countermeasures
        The systems that detect spoofs, by name or by file. By default they are those that tell targets from
        spoofs, but hardly from non-targets.
    spoof_share
        In the non-linear fusion, the share of spoofs among the trials to reject. By default it is the one
        with the lowest SASV-EER on the training trials.
    """

    spoof_fusion: Literal["nonlinear", "linear"] = "nonlinear"
    countermeasures: Names = ()
    spoof_share: Annotated[float | None, Option(metavar="R")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spoof_share is not None and not 0 < self.spoof_share < 1:
            raise InputError(f"{option('spoof_share')} must lie between 0 and 1, not {self.spoof_share}")
        if self.spoof_fusion == "linear" and (self.countermeasures or self.spoof_share is not None):
            other = "countermeasures" if self.countermeasures else "spoof_share"
            raise InputError(f"{option(other)} does not go with {option('spoof_fusion', 'linear')}")


@dataclass(frozen=True)
class NonlinearFit:
    """What the non-linear fusion adds to a `Fit`, whose offset is then that of the speaker verifiers."""

    is_countermeasure: list[bool]
    offset: float
    share: float


class NonlinearScores(FusedScores):
    """The non-linear fusion of a weighted sum's two kinds of terms. It is always a list."""

    def __init__(self, linear: FusedScores, nonlinear: NonlinearFit) -> None:
        super().__init__(linear.parts, linear.quality, linear.weights, linear.offset, linear.info)
        self.trials = self.trials.as_list()
        self.nonlinear = nonlinear

    def at(self, trials: TrialList) -> np.ndarray:
        """Return the score of each listed trial."""
        return _joined(*self.both_ratios(trials), self.nonlinear.share)

    def both_ratios(self, trials: TrialList) -> tuple[np.ndarray, np.ndarray]:
        """Return the log likelihood ratios of a target against a non-target, and against a spoof."""
        llr_asv, llr_cm = np.full(len(trials), self.offset), np.full(len(trials), self.nonlinear.offset)
        features = zip(self.features_at(trials), self.weights, self.nonlinear.is_countermeasure, strict=True)
        for feature, weight, is_countermeasure in features:
            total = llr_cm if is_countermeasure else llr_asv
            total += weight * feature
        return llr_asv, llr_cm


def both_systems(systems: Systems) -> Systems:
    """Return the systems, or the two in a single table that has an `asv-score` and a `cm-score` column."""
    only = systems[0] if isinstance(systems, list | tuple) and len(systems) == 1 else systems
    return (tandem_tables(only) if is_path(only) else None) or systems


def verifiers_trials(systems: Mapping[str, Scores]) -> TrialList | None:
    """Return the trials of the first speaker verifier, if another system scores only the test segments."""
    with_models = [scores.trials for scores in systems.values() if not _ignores_models(scores)]
    has_ids = not any(scores.trials.is_anonymous for scores in systems.values())
    return with_models[0].as_list() if has_ids and 0 < len(with_models) < len(systems) else None


def require_right_places(systems: Mapping[str, Scores], is_countermeasure: Sequence[bool]) -> None:
    """Refuse `systems`, in the order of training, if a countermeasure and a verifier have changed places."""
    misplaced = {
        expected: name
        for (name, scores), expected in zip(systems.items(), is_countermeasure, strict=False)
        if _ignores_models(scores) != expected
    }
    if len(misplaced) == 2:
        raise InputError(
            f"{misplaced[False]} has a countermeasure's scores, but is in the place of a speaker verifier: "
            f"exchange it with {misplaced[True]}"
        )


def _ignores_models(scores: Scores) -> bool:
    return scores.trials.has_one_id or scores.trials.is_countermeasure_key


def fit_with_spoofs(
    fused: FusedScores,
    trials: TrialList,
    prior: float,
    names: Sequence[str],
    options: SpoofFusionOptions,
    countermeasures: Sequence[str],
) -> tuple[Fit, NonlinearFit | None]:
    """Fit the weights of `fused`'s features, which have these `names`, on a key with spoofs.

    Systems of only one kind get a weighted sum, trained against the class that they are meant to reject.
    """
    assert trials.classes is not None
    classes = trials.classes

    def fit(scores: FusedScores, own_names: Sequence[str], *rejected: int) -> Fit:
        places = np.flatnonzero(np.isin(classes, (TARGET, *rejected)))
        own = replace(trials.take(places), classes=classes_of(classes[places] == TARGET))
        return fit_logistic(scores, ResolvedTrials(scores, own), prior, own_names)

    if options.spoof_fusion == "linear" or trials.is_countermeasure_key:
        return fit(fused, names, NONTARGET, SPOOF), None
    is_countermeasure = [
        part.name in countermeasures if countermeasures else _detects_spoofs(part.source.at(trials), classes)
        for part in fused.parts
    ]
    if len(set(is_countermeasure)) == 1:
        kind = "a countermeasure" if is_countermeasure[0] else "a speaker verifier"
        left_out = "non-targets" if is_countermeasure[0] else "spoofs"
        if options.spoof_share is not None:
            raise InputError(f"{option('spoof_share')} needs two kinds of system, but each is {kind}")
        logger.info("each system is taken for %s, so training leaves out the %s", kind, left_out)
        return fit(fused, names, SPOOF if is_countermeasure[0] else NONTARGET), None

    # The quality measures, which come last, go with the speaker verifiers.
    is_countermeasure += [False] * (len(names) - len(fused.parts))
    weights = np.zeros(len(names))
    no_quality = Quality.found_in(QualitySources(), fused.parts[0].source, (), None)
    fits = {}
    for rejected, quality in ((NONTARGET, fused.quality), (SPOOF, no_quality)):
        places = [place for place, each in enumerate(is_countermeasure) if each == (rejected == SPOOF)]
        parts = [part for place, part in enumerate(fused.parts) if place in places]
        scores = FusedScores(parts, quality, weights[places], 0.0, fused.info)
        fits[rejected] = fit(scores, [names[place] for place in places], rejected)
        weights[places] = fits[rejected].weights

    linear = FusedScores(fused.parts, fused.quality, weights, fits[NONTARGET].offset, fused.info)
    nonlinear = NonlinearFit(is_countermeasure, fits[SPOOF].offset, options.spoof_share or 0.5)
    if options.spoof_share is None:
        nonlinear = replace(nonlinear, share=_best_share(NonlinearScores(linear, nonlinear), trials))
    return replace(fits[NONTARGET], weights=weights), nonlinear


def _joined(llr_asv: np.ndarray, llr_cm: np.ndarray, share: float) -> np.ndarray:
    return -np.logaddexp(np.log1p(-share) - llr_asv, np.log(share) - llr_cm)


def _detects_spoofs(scores: np.ndarray, classes: np.ndarray) -> bool:
    counts = count_errors(KeyedArrays(scores, classes))
    assert counts.spoofed is not None
    # Training finds the sign of the scores, so an EER of 99% is as good as one of 1%.
    sv_eer, spf_eer = (min(each.eer(), 1 - each.eer()) for each in (counts, counts.spoofed))
    return sv_eer > NEAR_CHANCE_EER and spf_eer < sv_eer


def _best_share(scores: NonlinearScores, trials: TrialList) -> float:
    """The share with the lowest SASV-EER. Among equals, it is the nearest to the key's own."""
    assert trials.classes is not None
    is_target = trials.classes == TARGET
    rejected = np.flatnonzero(~is_target)
    if len(rejected) > MOST_SEARCHED:
        rejected = np.random.default_rng(0).choice(rejected, MOST_SEARCHED, replace=False)
    places = np.concatenate([np.flatnonzero(is_target), rejected])
    ratios = scores.both_ratios(trials.take(places))
    sizes = trials.class_sizes()
    own_share = sizes[SPOOF] / (sizes[SPOOF] + sizes[NONTARGET])

    def merit(share: float) -> tuple[float, float]:
        eer = count_errors(KeyedArrays(_joined(*ratios, share), is_target[places])).eer()
        return eer, abs(share - own_share)

    return min(SHARES.tolist(), key=merit)
