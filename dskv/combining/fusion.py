"""Fusion of systems' scores. Calibration is fusion of one system."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl

from dskv.backend.backend import Backend
from dskv.backend.model_store import load_model, save_model
from dskv.combining.fused import FusedScores, checked_weights
from dskv.combining.logistic import fit_logistic
from dskv.combining.quality import Quality, QualityOptions, QualitySources
from dskv.combining.spoofing import (
    NonlinearFit,
    NonlinearScores,
    SpoofFusionOptions,
    both_systems,
    fit_with_spoofs,
    require_right_places,
    verifiers_trials,
)
from dskv.data.ids import locate
from dskv.data.key import SPOOF, has_spoofs
from dskv.data.overlap import Seen
from dskv.data.trials import TrialList
from dskv.errors import InputError, command, option
from dskv.inputs.conversion import as_trials
from dskv.inputs.labels import Labels
from dskv.inputs.types import LabelTables, TrialsLike
from dskv.io.locations import PathLike
from dskv.metrics.costs import COUNTERMEASURE_COST, Cost, CostOptions
from dskv.options import Option, takes_options
from dskv.scoring.joining import described
from dskv.scoring.keys import KeyLike, listed_key
from dskv.scoring.overlap import seen_in_trials
from dskv.scoring.pairing import PairOptions, narrowed_trials
from dskv.scoring.reading_as import negated
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.scored_trials import selected_trials
from dskv.scoring.scores import Scores, scored_trials, source_of
from dskv.scoring.self_trials import without_self_trials
from dskv.scoring.sources import PAIRS, NamedScores, ScoreInfo, joined_by_test
from dskv.scoring.systems import SignOptions, System, Systems, chosen_systems, name_systems, open_systems

# The least effective prior of either class that training accepts.
LEAST_PRIOR = 1e-12
TRAINING_OPTIONS = ("key", "pairs", "utt2spk", "from_id", "cost", "p_target", "c_miss", "c_fa", "quality")
logger = logging.getLogger("dskv")


@dataclass(frozen=True, eq=False, repr=False)
class Fusion:
    """A weighted sum of systems' scores, plus an offset. With one system it is a calibration.

    Against spoofs it may be two such sums, one of speaker verifiers and one of countermeasures, which are
    joined as `-log((1 - spoof_share) exp(-llr_asv) + spoof_share exp(-llr_cm))`.

    `dskv.fuse` and `dskv.calibrate` make one, and `dskv.load` opens a saved one.

    Attributes
    ----------
    systems
        The names of the systems, in the order of training.
    weights
        A weight for each system, and then two for each quality measure: one for the lower of the values on
        a trial's two sides, and one for the higher. So a symmetric score stays symmetric.
    offset
        The constant that is added.
    prior
        The effective prior of a target in training, or None if the weights were fixed.
    quality
        The names of the quality measures.
    cohort
        The back end that holds the cohort of the quality measure "cohort-mean", if that is used.
    history
        The numbers of training trials, and the loss on them.
    negated
        The systems whose scores change sign before they are weighted.
    seen
        A record of the training trials' speakers and segments, to warn of trials that share them.
    countermeasures, spoof_offset, spoof_share
        In a non-linear fusion, the systems of the second sum, its offset, and the share of spoofs among the
        trials to reject. Otherwise they are None.

    Examples
    --------
    >>> import dskv
    >>> streams = [dskv.Backend().score(dskv.simulate(40, 5, 20, stream=each)) for each in (0, 1)]
    >>> dskv.fuse(streams, weights=[0.8, 0.2])
    <dskv.Fusion: 0.8 x system1 + 0.2 x system2>
    """

    kind: ClassVar[str] = "fusion"
    systems: tuple[str, ...]
    weights: np.ndarray
    offset: float = 0.0
    prior: float | None = None
    quality: tuple[str, ...] = ()
    cohort: Backend | None = None
    history: dict[str, Any] = field(default_factory=dict)
    negated: tuple[str, ...] = ()
    seen: tuple[Seen, ...] = ()
    countermeasures: tuple[str, ...] | None = field(default=None, metadata={"since_format": 3})
    spoof_offset: float | None = field(default=None, metadata={"since_format": 3})
    spoof_share: float | None = field(default=None, metadata={"since_format": 3})

    def __str__(self) -> str:
        terms = list(zip(self.weights, _feature_names(self), strict=True))
        nonlinear = _nonlinear(self)
        if nonlinear is None:
            return _sum_text(terms, self.offset)
        kinds = list(zip(terms, nonlinear.is_countermeasure, strict=True))
        llr_asv = _sum_text([term for term, is_countermeasure in kinds if not is_countermeasure], self.offset)
        llr_cm = _sum_text([term for term, is_countermeasure in kinds if is_countermeasure], nonlinear.offset)
        return f"-log({1 - nonlinear.share:.4g} exp(-({llr_asv})) + {nonlinear.share:.4g} exp(-({llr_cm})))"

    def __repr__(self) -> str:
        return f"<dskv.Fusion: {self}>"

    def facts(self) -> dict[str, Any]:
        """Describe the fusion in plain values, as the command line prints it.

        Returns
        -------
        Its formula, the name and weight of each term, the offset, the prior and the record of its training.
        """
        nonlinear: dict[str, Any] = {}
        if self.countermeasures is not None:
            nonlinear = {
                "countermeasures": list(self.countermeasures),
                "spoof_offset": self.spoof_offset,
                "spoof_share": self.spoof_share,
            }
        return {
            "fusion": str(self),
            "features": _feature_names(self),
            "weights": self.weights.tolist(),
            "offset": self.offset,
            "prior": self.prior,
            **nonlinear,
            **self.history,
        }

    @takes_options
    def apply(
        self,
        systems: Systems,
        *,
        trials: TrialsLike | None = None,
        pairing: PairOptions,
        sign: SignOptions,
        sources: QualitySources,
    ) -> Scores:
        """Fuse or calibrate the same systems' scores on other trials.

        Systems that were negated in training are negated here too, without `negate`.

        Parameters
        ----------
        systems
            Each system's `Scores` or score file, in the order of training or in a mapping with the same
            names.
        trials
            Fuse only these trials. Otherwise every system must have the same ones.

        Returns
        -------
        The new scores. Those of a grid are computed only when they are used.
        """
        listed = None if trials is None else as_trials(trials)
        if len(self.systems) == 2:
            systems = both_systems(systems)
        opened = open_systems(systems, negate=sign.negated, trials=listed)
        parts = _in_training_order(self, _on_trials(opened, listed))
        if (nonlinear := _nonlinear(self)) is not None:
            require_right_places(
                {part.name: opened[part.name] for part in parts}, nonlinear.is_countermeasure
            )
        for place, name in enumerate(self.systems):
            if name in self.negated and not parts[place].source.info.is_negated:
                parts[place] = replace(parts[place], source=negated(parts[place].source))
        if pairing.pairs is None:
            return Scores(_fused(self, parts, sources))
        scores = Scores(_fused(self, parts, _for_quality(self, sources)))
        return scores.select(pairs=pairing.pairs, metadata=sources.metadata)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fusion to a store.

        Parameters
        ----------
        path
            The store, whose name ends in .zarr.
        overwrite
            Whether to replace an existing store.
        """
        save_model(self, path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Fusion":
        """Open a saved fusion or calibration. Unlike `dskv.load`, it refuses any other kind of model.

        Parameters
        ----------
        path
            The store.

        Returns
        -------
        The fusion.
        """
        model = load_model(path)
        if not isinstance(model, Fusion):
            raise InputError(
                f"{path} holds a model of the kind {model.kind!r}, "
                f"not one from {command('fuse')} or {command('calibrate')}"
            )
        return model


@dataclass(frozen=True, kw_only=True)
class FusionOptions(QualityOptions):
    """Training and quality measures.

    Parameters
    ----------
    weights
        Fixed weights, one for each system, in place of training. If the scores are distances, also give
        `negate`.
    utt2spk
        A file that gives each segment's speaker. Without a key, the speakers label the trials.

        A mapping, a Series or a DataFrame also serves.
    from_id
        A pattern that takes the speaker from the ids, as in '{speaker}/{session}/*'.
    """

    weights: Annotated[Sequence[float] | None, Option(excludes=TRAINING_OPTIONS, metavar="W,...")] = None
    utt2spk: LabelTables | None = None
    from_id: Annotated[str | Sequence[str] | None, Option(metavar="PATTERN")] = None
    pairing: PairOptions = field(default_factory=PairOptions)
    cost: CostOptions = field(default_factory=CostOptions)
    sign: SignOptions = field(default_factory=SignOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metadata is not None and not self.quality and self.pairing.pairs is None:
            raise InputError(f"{option('metadata')} needs {option('quality')} or {option('pairs')}")


@takes_options
def fuse(
    systems: Systems, key: KeyLike | None = None, *, options: FusionOptions, spoofing: SpoofFusionOptions
) -> Fusion:
    """Train a weight for each system by logistic regression, or fix the weights.

    The classes are weighted by the cost's effective prior, and the fused score is a log likelihood ratio.
    On a key with spoofs, a speaker verifier and a countermeasure get the non-linear fusion.

    Parameters
    ----------
    systems
        Each system's `Scores` or score file, in a list or in a mapping from names. A countermeasure may have
        one score for each test segment. One table with `asv-score` and `cm-score` columns is two systems.
    key
        The training trials and their labels. By default they are the scores' own.

        It may also be labels in the shape of the first system's `to_numpy()`.

    Returns
    -------
    The fusion, whose `apply` gives the fused scores.

    Examples
    --------
    >>> import dskv
    >>> streams = [dskv.Backend().score(dskv.simulate(40, 5, 20, stream=each)) for each in (0, 1)]
    >>> fused = dskv.fuse(streams).apply(streams).evaluate()
    >>> fused.eer < min(stream.evaluate().eer for stream in streams)
    True
    """
    listed = listed_key(key)
    key = key if listed is None else listed
    opened = open_systems(both_systems(systems), trials=listed)
    to_negate = tuple(chosen_systems(opened, options.sign.negated, "negate"))
    opened = {name: scores.read_as(negate=name in to_negate) for name, scores in opened.items()}
    if options.weights is not None:
        _require_no_spoof_options(spoofing, f"does not go with {option('weights')}")
        weights = checked_weights(options.weights, len(opened))
        return Fusion(tuple(opened), np.array(weights), negated=to_negate)
    return replace(_trained(opened, key, options, spoofing), negated=to_negate)


@takes_options
def calibrate(scores: System, key: KeyLike | None = None, *, options: FusionOptions) -> Fusion:
    """Train the scale and offset that turn one system's scores into log likelihood ratios.

    It is `dskv.fuse` for one system.

    Parameters
    ----------
    scores
        The system's `Scores` or score file.
    key
        The training trials and their labels. By default they are the scores' own.

        It may also be labels in the shape of `scores.to_numpy()`.

    Returns
    -------
    The calibration, whose `apply` gives the calibrated scores.

    Examples
    --------
    >>> import dskv
    >>> dev, test = (dskv.Backend().score(dskv.simulate(40, 5, 20, seed=seed)) for seed in (0, 1))
    >>> dskv.calibrate(dev).apply(test).evaluate().cllr < 1
    True
    """
    return fuse(name_systems([scores]), key, options=options)


def _trained(
    systems: Mapping[str, Scores], key: KeyLike | None, options: FusionOptions, spoofing: SpoofFusionOptions
) -> Fusion:
    if key is not None and not isinstance(key, TrialList):  # It holds only labels.
        key = scored_trials(next(iter(systems.values()))).with_key(key).trials
    parts = _on_trials(systems, key)
    is_countermeasure = any(part.trials.is_countermeasure_key for part in parts)
    prior = _effective_prior(options.cost.chosen(COUNTERMEASURE_COST if is_countermeasure else None))
    measures = options.measures()
    no_weights = np.zeros(len(parts) + 2 * len(measures))
    cohort = options.cohort_backend(options.utt2spk, options.from_id)
    untrained = Fusion(tuple(systems), no_weights, 0.0, prior, measures, cohort)
    fused = _fused(untrained, parts, _for_quality(untrained, options))
    resolved = _training_trials(fused, options)
    trials = resolved.trials
    names = _feature_names(untrained)
    if is_countermeasure or not has_spoofs(trials.classes):
        _require_no_spoof_options(spoofing, "needs a key with targets, non-targets and spoofs")
    if has_spoofs(trials.classes):
        named = chosen_systems(systems, spoofing.countermeasures, "countermeasures")
        fit, nonlinear = fit_with_spoofs(fused, trials.as_list(), prior, names, spoofing, named)
    else:
        fit = fit_logistic(fused, resolved, prior, names)
        nonlinear = None
    history = {"n_target": fit.n_target, "n_nontarget": fit.n_nontarget, "training_loss": fit.loss}
    if nonlinear is not None:
        history["n_spoof"] = trials.class_sizes()[SPOOF]
        untrained = replace(
            untrained,
            countermeasures=tuple(compress(systems, nonlinear.is_countermeasure)),
            spoof_offset=nonlinear.offset,
            spoof_share=nonlinear.share,
        )
    pairs = options.pairing.pairs if resolved.trials.rule is None else resolved.trials.rule.text
    return replace(
        untrained,
        weights=fit.weights,
        offset=fit.offset,
        history=history if pairs is None else history | {PAIRS: pairs},
        seen=(seen_in_trials("calibration", fused, resolved.trials, resolved.speakers),),
    )


def _require_no_spoof_options(spoofing: SpoofFusionOptions, reason: str) -> None:
    if given := spoofing.given():
        raise InputError(f"{option(next(iter(given)))} {reason}")


def _effective_prior(cost: Cost) -> float:
    if not abs(cost.threshold) <= -math.log(LEAST_PRIOR):
        raise InputError(
            f"the cost weighs one class under {LEAST_PRIOR:g} of the other, which is too little to train on: "
            f"check {option('p_target')}, {option('c_miss')} and {option('c_fa')}"
        )
    return 1 / (1 + math.exp(cost.threshold))


def _training_trials(fused: FusedScores, options: FusionOptions) -> ResolvedTrials:
    """Return the trials to train on, with their key."""
    trials, pairs = fused.trials, options.pairing.pairs
    # Without a rule the metadata is the quality measures' alone, and may name only a model's segments.
    labels = Labels(options.utt2spk, None if pairs is None else options.metadata, options.from_id)
    tables = labels.tables_for(trials, fused.parts[0].source.info.origin)
    if options.cohort_means:  # A table of speakers may be the cohort's alone.
        sides = pl.concat([trials.models, trials.segments])
        tables = [
            (path, table)
            for path, table in tables
            if "speaker" not in table.columns or (locate(sides, table.to_series()) >= 0).any()
        ]
    if all(part.trials.classes is None for part in fused.parts):
        trials = without_self_trials(fused, trials)
    if pairs is not None:
        trials = narrowed_trials(trials, pairs, [fused], tables)
    resolved = ResolvedTrials(fused, trials, tables)
    resolved.trials.require_key()
    return resolved


def _for_quality(fusion: Fusion, sources: QualitySources) -> QualitySources:
    """Return the sources of the quality measures, less any metadata that only a pair rule reads."""
    if fusion.quality:
        return sources
    return QualitySources(embeddings=sources.embeddings, enroll_map=sources.enroll_map)


def _on_trials(systems: Mapping[str, Scores], trials: TrialsLike | None) -> list[NamedScores]:
    """Return the systems with these trials, or with their own."""
    if trials is None:
        trials = verifiers_trials(systems)
    if trials is None:
        return [NamedScores(name, source_of(scores), scores.trials) for name, scores in systems.items()]
    wanted = selected_trials(as_trials(trials), [source_of(scores) for scores in systems.values()])
    # `select` gives the trials' ids to scores that have none.
    return [
        NamedScores(name, joined_by_test(source_of(scores.select(wanted)), wanted), wanted)
        for name, scores in systems.items()
    ]


def _in_training_order(fusion: Fusion, parts: list[NamedScores]) -> list[NamedScores]:
    """Order the systems by name if they have the names of training. Otherwise their places decide."""
    expected = ", ".join(fusion.systems)
    if len(parts) != len(fusion.systems):
        raise InputError(
            f"the model takes the scores of {len(fusion.systems)} systems ({expected}), not {len(parts)}"
        )
    names = [part.name for part in parts]
    if sorted(names) == sorted(fusion.systems):
        return sorted(parts, key=lambda part: fusion.systems.index(part.name))
    if len(parts) > 1:
        pairs = list(zip(names, fusion.systems, strict=True))
        for name, trained_name in pairs:
            if name != trained_name and name in fusion.systems:
                raise InputError(
                    f"{name} is in the place of {trained_name}: give the systems in the order of training "
                    f"({expected})"
                )
        logger.info("weighing %s", ", ".join(f"{name} as {trained_name}" for name, trained_name in pairs))
    return parts


def _fused(fusion: Fusion, parts: Sequence[NamedScores], sources: QualitySources) -> FusedScores:
    infos = [part.source.info for part in parts]
    is_llr: bool | None
    nonlinear = _nonlinear(fusion)
    if nonlinear is not None:
        # It is a ratio against non-targets and spoofs together, but actDCF and Cllr count only the first.
        is_llr = None
    elif fusion.prior is not None:
        is_llr = True
    elif any(info.is_llr is False for info in infos):
        is_llr = False
    else:
        # A fixed blend of likelihood ratios is often read as one, so the metrics that need them are kept.
        is_llr = None
    info = ScoreInfo(
        " + ".join(part.name for part in parts),
        is_llr,
        all(info.is_symmetric for info in infos),
        {"fusion" if len(parts) > 1 else "calibration": str(fusion), **described(parts)},
        seen=fusion.seen + (fusion.cohort.seen if fusion.cohort else ()),
    )
    quality = Quality.found_in(sources, parts[0].source, fusion.quality, fusion.cohort)
    linear = FusedScores(parts, quality, fusion.weights, fusion.offset, info)
    return linear if nonlinear is None else NonlinearScores(linear, nonlinear)


def _nonlinear(fusion: Fusion) -> NonlinearFit | None:
    if fusion.countermeasures is None or fusion.spoof_offset is None or fusion.spoof_share is None:
        return None
    of_systems = [name in fusion.countermeasures for name in fusion.systems]
    of_quality = [False] * (2 * len(fusion.quality))
    return NonlinearFit(of_systems + of_quality, fusion.spoof_offset, fusion.spoof_share)


def _sum_text(weighted: Sequence[tuple[float, str]], offset: float) -> str:
    terms = [f"{weight:.6g} x {name}" for weight, name in weighted]
    if offset:
        terms.append(f"{offset:.6g}")
    return " + ".join(terms).replace("+ -", "- ")


def _feature_names(fusion: Fusion) -> list[str]:
    """Return the name of what each weight multiplies."""
    systems = [f"negated {name}" if name in fusion.negated else name for name in fusion.systems]
    return [*systems, *(f"{end}({measure})" for measure in fusion.quality for end in ("min", "max"))]
