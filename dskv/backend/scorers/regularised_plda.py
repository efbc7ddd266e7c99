"""PLDA whose covariances are shrunk, and whose scores are calibrated, as held-out speakers advise.

The within-speaker covariance W moves towards a multiple of the identity, by a share a. The between-speaker
covariance is diagonalised against the result, and its variances psi move towards their mean, by a share b.
At a = b = 0 that is the textbook model. At a = b = 1 it is spherical PLDA, which with Kaldi's length norm
ranks single vectors as centred cosine does.
"""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dskv.backend.factors import NULL_VARIANCE, left_inverse, square_root
from dskv.backend.held_out import (
    FEWEST_SPEAKERS,
    FEWEST_TO_CHOOSE,
    Fold,
    HeldOutOutcome,
    HeldOutTrials,
    draw_folds,
    has_sessions,
)
from dskv.backend.scorers.plda import NULL_PSI, Plda, score_terms, train_plda
from dskv.backend.statistics import Statistics
from dskv.backend.steps import Center, LengthNorm, Step, fit_steps
from dskv.backend.training_data import Ridge, StatisticsLevel, TrainingData, allow_ridge, transformed_vectors
from dskv.backend.transforms import Chain, Projection, Rescale
from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.data.embeddings import Embeddings
from dskv.engine.products import product
from dskv.engine.stopping import check_cancelled
from dskv.engine.vectors import REDUCTION_ROWS
from dskv.errors import InputError, option
from dskv.threads import one_blas_thread

# The values that a and b may take. Both lists rise, and have the same length.
WITHIN_SHARES = (1e-6, 0.002, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
BETWEEN_SHARES = (0.0, 0.03, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9, 1.0)
# Where the folds cannot tell, more shrinkage wins. Each unit by which a and b fall short of these shares must
# lower the held-out Cllr by PENALTY over the number of training speakers.
SAFE_WITHIN, SAFE_BETWEEN = 0.85, 0.9
PENALTY = 0.4
# With fewer dimensions than this there is less to overfit, and the penalty falls in proportion.
FULL_PENALTY_DIMS = 100
# The leads below are in standard errors of the difference between two models' held-out losses.
LEAST_LEAD = 0.5
CLEAR_LEAD = 2.0
# Standardising is tried only if some dimension has this many times the variance of another. It magnifies
# dimensions that were rarely active so far, so it needs a clear lead.
UNEVEN_VARIANCES = 10.0
# With no folds to ask, dimensions are standardised if in effect under this share of them hold the variance.
FEW_THAT_COUNT = 0.25
# Without a length norm, a calibration fails on vectors that are longer or shorter than those of training,
# which the folds cannot see. So dropping it takes this lead, unless the speakers are many and so varied, or
# the dimensions so few that the length is much of what a vector says.
LEAD_TO_DROP_NORM = 4.0
MANY_SPEAKERS = 1000
FEW_DIMS = 16
# These steps, in place of Kaldi's length norm, are tried if the share a is under NEARLY_SPHERICAL.
SPHERE_STEPS = (Center(), LengthNorm())
NEARLY_SPHERICAL = 0.3
# A small set shows only some of the conditions to come, so its log likelihood ratios are made smaller, by
# DAMPING_SPEAKERS over the number of speakers or by MOST_DAMPING. On matched data it costs about 0.002 bits.
DAMPING_SPEAKERS = 15
MOST_DAMPING = 0.1
# An EER that rests on fewer missed targets than this is said to be unsure.
FEWEST_MISSES = 10
# A calibration on fewer speakers than this is said to be rough. It errs either way, by the luck of who they
# are, so more damping would not mend it.
ENOUGH_TO_CALIBRATE = 30


@dataclass(frozen=True)
class Regularisation:
    """The choices that make one model from the training covariances.

    Attributes
    ----------
    within, between
        The shares a and b.
    length_norm
        Whether vectors get Kaldi's length norm in the model's space.
    standardise
        Whether each dimension is first scaled to unit variance, so that shrinking ignores its units.
    """

    within: float
    between: float
    length_norm: bool = True
    standardise: bool = False

    def describe(self, chain: Chain) -> str:
        """Return the choices in words, after the steps that come before the model."""
        parts = [f"the steps {','.join(map(str, chain))}" if chain else "centring"]
        if self.standardise:
            parts.append("standardised dimensions")
        if self.length_norm:
            parts.append("Kaldi's length norm")
        return (
            f"{', '.join(parts)}, and shrinkage of {self.within:g} within speakers "
            f"and {self.between:g} between them"
        )


SPHERICAL = Regularisation(1.0, 1.0)


@dataclass(frozen=True)
class Prior:
    """Covariances from another domain, in the space after the steps, and their weight against the data's."""

    within: np.ndarray
    between: np.ndarray
    weight: float


@dataclass(frozen=True)
class HeldOut:
    """What the chosen model did on held-out speakers: its EER and Cllr, and the EER of the spherical one."""

    speakers: int
    targets: int
    nontargets: int
    eer: float
    cllr: float
    spherical_eer: float

    def caveat(self) -> str:
        """Return a sentence to append if the speakers are too few to rely on, or else nothing."""
        if self.speakers >= ENOUGH_TO_CALIBRATE:
            return ""
        return (
            f" With fewer than {ENOUGH_TO_CALIBRATE} speakers the calibration is rough: on new speakers, "
            "Cllr may exceed minCllr by 0.1 or more."
        )


@dataclass(frozen=True)
class RegularisedFit:
    """What `fit_regularised_plda` returns.

    Attributes
    ----------
    chain, plda
        The fitted steps, and the scorer that follows them. Its `scale` and `offset` are the calibration.
    regularisation
        What was chosen.
    held_out
        The held-out estimates. It is None if there are none, and the scores are then not calibrated.
    speakers
        The number of training speakers.
    summary
        What was chosen and what to expect, in words.
    folds, ratios
        The held-out trials and their calibrated scores, against which to judge another model.
    """

    chain: Chain
    plda: Plda
    regularisation: Regularisation
    held_out: HeldOut | None
    speakers: int
    summary: str
    folds: Sequence[Fold] = ()
    ratios: np.ndarray | None = None

    def history(self) -> dict[str, object]:
        """Return the entries for the model's history."""
        entries = {
            "speakers": self.speakers,
            "training": self.summary,
            "shrinkage": vars(self.regularisation),
        }
        return entries if self.held_out is None else entries | {"held_out": vars(self.held_out)}


@one_blas_thread()
def fit_regularised_plda(
    embeddings: Embeddings,
    steps: Sequence[Step] | None = (),
    *,
    shrinkage: float | None = None,
    rank: int | None = None,
    iterations: int | None = None,
    prior: Prior | None = None,
    threshold: float = 0.0,
    cosine_centre: np.ndarray | None = None,
) -> RegularisedFit:
    """Fit the steps and a regularised, calibrated PLDA to vectors that have a `speaker` column.

    The steps are fitted again inside each fold. If they are None, the folds choose between none and
    `SPHERE_STEPS`. Pairs from one `session`, if there is such a column, are not held-out targets. A given
    `shrinkage` fixes both shares. With `iterations`, the covariances are estimated by EM, not by moments.
    They are averaged with those of a `prior` before they are shrunk. The calibration is best at the Bayes
    `threshold`. With a `cosine_centre` and no steps, the model ranks single vectors exactly as the cosine
    about that point does, unless another has a clear lead.
    """
    speakers = embeddings.speakers("PLDA").n_unique()
    ridge = Ridge(len(embeddings), speakers)
    chain, moments = _estimate(TrainingData(embeddings), steps or (), iterations, prior, ridge)
    steadied = " and ".join(sorted(ridge.steps))
    note = (
        " There are few vectors for so many dimensions, so a small multiple of the identity (a ridge) was "
        f"added to {steadied}."
        if steadied
        else ""
    )
    if rank is not None and rank > moments.dim:
        raise InputError(
            f"{embeddings.origin}: cannot train with {option('rank', rank)}, "
            f"because the vectors have {moments.dim} dimensions"
        )
    may_normalise = not _reduces_after_length_norm(chain)

    share = shrinkage or 1.0
    standardise = not steps and moments.has_mixed_units
    fallback = Regularisation(share, share, may_normalise and moments.dim >= FEW_DIMS, standardise)

    def uncalibrated(reason: str, chosen: Regularisation = fallback) -> RegularisedFit:
        if chosen != fallback:
            model = f"has {chosen.describe(chain)}"
        else:
            model = "is spherical" if share == 1 else f"is shrunk by {share:g}"
            if standardise:
                model += " in standardised dimensions"
        summary = f"The PLDA {model}, and its scores are not calibrated, because {reason}.{note}"
        plda = replace(moments.plda(chosen, rank), ranks_only=True)
        return RegularisedFit(chain, plda, chosen, None, speakers, summary)

    several = "two or more sessions" if has_sessions(embeddings) else "two or more different vectors"
    too_few = (
        f"calibration needs at least {FEWEST_SPEAKERS} speakers with {several} each, so that some can be "
        "held out"
    )
    folds = draw_folds(embeddings, "PLDA", FEWEST_TO_CHOOSE)
    if not folds:
        return uncalibrated(too_few)
    penalty = PENALTY / speakers * min(1, embeddings.dim / FULL_PENALTY_DIMS)
    trials = HeldOutTrials(folds, threshold)

    def search_after(steps: Sequence[Step]) -> _Search:
        models = [_FoldModel(embeddings, fold, steps, rank, iterations, prior, ridge) for fold in folds]
        return _Search(models, trials, shrinkage, penalty, is_paired=prior is not None)

    try:
        search = search_after(steps or ())
    except InputError as error:
        return uncalibrated(f"it cannot be fitted with some of the speakers held out ({error})")
    is_length_unreliable = speakers < MANY_SPEAKERS and moments.dim >= FEW_DIMS
    has_length_norm = any(isinstance(step, Rescale) for step in chain)
    lead = LEAD_TO_DROP_NORM if is_length_unreliable and not has_length_norm else LEAST_LEAD
    chosen = search.choose(may_normalise, not steps and moments.is_uneven, lead)
    outcome, spherical = search.outcome(chosen), search.outcome(SPHERICAL)
    if trials.target_speakers < FEWEST_SPEAKERS:
        is_better = outcome.scale > 0 and outcome.lead_over(search.outcome(fallback)) > CLEAR_LEAD
        return uncalibrated(too_few, chosen if is_better else fallback)
    if cosine_centre is not None and outcome.lead_over(spherical) <= CLEAR_LEAD:
        for model in search.models:
            model.use_plain_mean()
        chosen, moments.mean = SPHERICAL, cosine_centre
        outcome = spherical = trials.judge(search.scores(SPHERICAL))
    scores = search.scores(chosen)

    # Near the spherical model, the two kinds of length norm are the same thing.
    if steps is None and is_length_unreliable and chosen.length_norm and chosen.within < NEARLY_SPHERICAL:
        del search
        with contextlib.suppress(InputError):  # A vector that equals the mean has no length norm.
            search = search_after(SPHERE_STEPS)
            other = search.best(length_norm=False, standardise=False)
            if search.outcome(other).lead_over(outcome) > CLEAR_LEAD:
                chain, moments = _estimate(TrainingData(embeddings), SPHERE_STEPS, iterations, prior, ridge)
                chosen, outcome, scores = other, search.outcome(other), search.scores(other)
    if outcome.scale <= 0:
        return uncalibrated("it tells held-out speakers apart no better than chance")

    plda = _calibrated(moments.plda(chosen, rank), outcome, speakers, trials.threshold)
    held_out = HeldOut(
        trials.speakers, trials.targets, trials.nontargets, outcome.eer, outcome.cllr, spherical.eer
    )
    across = ", with targets from different sessions" if has_sessions(embeddings) else ""
    expected = f"expect an EER of {outcome.eer:.2%} and a Cllr of {outcome.cllr:.3f}"
    if outcome.eer * trials.targets < FEWEST_MISSES:
        expected += f", though {trials.targets:,} target pairs hold too few errors to be sure of that"
    summary = (
        f"The PLDA uses {chosen.describe(chain)}. It is calibrated on {trials.speakers:,} held-out "
        f"speakers{across}. On others like them, {expected}.{held_out.caveat()}{note}"
    )
    ratios = outcome.scale * scores + outcome.offset
    return RegularisedFit(chain, plda, chosen, held_out, speakers, summary, folds, ratios)


def _estimate(
    data: TrainingData, steps: Sequence[Step], iterations: int | None, prior: Prior | None, ridge: Ridge
) -> tuple[Chain, "_Moments"]:
    allow_ridge(data, ridge)
    chain = fit_steps(data, steps, _NeedsSpeakers())
    return chain, _Moments.of(data.statistics("speakers"), iterations).with_prior(prior)


def _calibrated(plda: Plda, outcome: HeldOutOutcome, speakers: int, threshold: float) -> Plda:
    """The model with the calibration that was fitted to the folds' standardised scores."""
    centre, spread = _nontarget_moments(plda.psi)
    scale = outcome.scale / spread
    kept_share = 1 - min(MOST_DAMPING, DAMPING_SPEAKERS / speakers)
    # Damping draws the ratios towards the threshold, so it changes no decision there.
    offset = kept_share * (outcome.offset - scale * centre) + (1 - kept_share) * threshold
    return replace(plda, scale=kept_share * scale, offset=offset)


def _reduces_after_length_norm(chain: Chain) -> bool:
    """Whether the steps drop dimensions after a length norm. Kaldi's files could then not hold a second."""
    later = itertools.dropwhile(lambda step: not isinstance(step, Rescale), chain)
    return any(isinstance(step, Projection) and len(step.matrix) < len(step.mean) for step in later)


class _NeedsSpeakers:
    """Stands for the scorer after the steps, so that they share a pass with it."""

    name: ClassVar[str] = "plda"
    statistics_level: ClassVar[StatisticsLevel | None] = "speakers"


class _Moments:
    """A mean and two covariances, from which a model with any regularisation follows.

    The covariance of the speakers' means is `rows.T @ rows`. It includes `noise` times the within-speaker
    covariance, since each mean is of a few vectors. `variances` are those of the dimensions.
    """

    def __init__(
        self, mean: np.ndarray, within: np.ndarray, rows: np.ndarray, noise: float, variances: np.ndarray
    ) -> None:
        self.mean, self.within, self.rows = mean, within, rows
        self.noise, self.variances = noise, variances
        self.dim = len(mean)
        self.is_uneven = variances.max() > UNEVEN_VARIANCES * variances.min()
        self.has_mixed_units = variances.sum() ** 2 < FEW_THAT_COUNT * self.dim * (variances @ variances)

    @classmethod
    def of(cls, statistics: Statistics, iterations: int | None) -> "_Moments":
        counts, offsets = statistics.speakers()
        origin, total = statistics.origin, statistics.covariance()
        if len(counts) < 2:
            raise InputError(f"{origin} has one speaker, and PLDA needs at least two")
        if counts.max() < 2:
            raise InputError(f"{origin}: every speaker has one vector, and PLDA needs some with more")
        within = (total - statistics.between) * statistics.count / (statistics.count - len(counts))
        variances = np.diag(total)
        least = np.maximum(statistics.rounding, NULL_VARIANCE * variances)
        if (np.diag(within) <= least).all():
            raise InputError(
                f"{origin}: each speaker's vectors are all equal to one another, so PLDA cannot be fitted"
            )
        if (np.diag(statistics.between) <= least).all():
            raise InputError(f"{origin}: all speakers have the same mean, so PLDA cannot tell them apart")
        varies = variances > statistics.rounding
        variances = np.where(varies, variances, variances[varies].mean())

        # A speaker's mean weighs by its precision, as it would in a spherical model.
        ratio = np.trace(statistics.between) / np.trace(within) - len(counts) / statistics.count
        weights = 1 / (max(ratio, 0) + 1 / counts)
        weights /= weights.sum()
        centre = weights @ offsets
        roots = np.sqrt(weights / (1 - weights @ weights))[:, None]
        strips = ((offsets[run] - centre) * roots[run] for run in spans(len(counts), REDUCTION_ROWS))
        if len(counts) <= len(centre):
            rows = np.vstack(list(strips))
        else:
            # Standardised, so that a narrow dimension is not lost in the rounding of a wide one.
            deviations = np.sqrt(variances)
            between = sum(strip.T @ strip for strip in strips) / deviations / deviations[:, None]
            spreads, directions = np.linalg.eigh(between)
            rows = (directions * np.sqrt(np.maximum(spreads, 0))).T * deviations
        mean = statistics.mean + centre
        noise = float(weights @ (1 / counts))
        # The mean of a few speakers is mostly their own voices. James and Stein's factor removes that part.
        error = weights @ weights * np.square(rows).sum(axis=0) / variances
        signal = np.square(mean) @ (varies / variances)
        if len(mean) > 2 and signal > 0:
            factor = max(0.0, 1 - error.sum() * (1 - 2 / len(mean)) / signal)
            mean = np.where(varies, factor * mean, mean)

        if iterations is not None:
            fitted, _ = train_plda(statistics, iterations=iterations)
            root = left_inverse(fitted.transform.T)
            within, rows, noise = root.T @ root, root * np.sqrt(fitted.psi)[:, None], 0.0
        return cls(mean, within, rows, noise, variances)

    def with_prior(self, prior: Prior | None) -> "_Moments":
        if prior is None:
            return self
        own = 1 - prior.weight
        within = own * self.within + prior.weight * prior.within
        means = own * product(self.rows.T, self.rows)
        means += prior.weight * (prior.between + self.noise * prior.within)
        return _Moments(self.mean, within, square_root(means).T, self.noise, self.variances)

    @cached_property
    def _plain_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._axes(np.ones(self.dim))

    @cached_property
    def _standardised_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._axes(self.variances**-0.5)

    def _axes(self, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The axes of the scaled W as columns, its variances along them, and `rows` on those axes."""
        variances, directions = np.linalg.eigh(self.within * scales * scales[:, None])
        axes = directions * scales[:, None]
        return axes, np.maximum(variances, 0), product(self.rows, axes)

    def axes(self, standardise: bool) -> np.ndarray:
        """Columns on which W is diagonal, however much it is shrunk."""
        return (self._standardised_axes if standardise else self._plain_axes)[0]

    def diagonalised(self, within_share: float, standardise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Columns that go from the `axes` to the model's space, and the falling variances of the means."""
        _, variances, rows = self._standardised_axes if standardise else self._plain_axes
        scales = ((1 - within_share) * variances + within_share * variances.mean()) ** -0.5
        rows = rows * scales
        if 2 * len(rows) < self.dim:
            _, singular, directions = np.linalg.svd(rows)
            return directions.T * scales[:, None], np.pad(singular**2, (0, self.dim - len(rows)))
        spreads, directions = np.linalg.eigh(product(rows.T, rows))
        return directions[:, ::-1] * scales[:, None], np.maximum(spreads[::-1], 0)

    def psi(self, spreads: np.ndarray, between_share: float, rank: int | None) -> np.ndarray:
        """The between-speaker variances, given those of the speakers' means."""
        shrunk = (1 - between_share) * spreads + between_share * spreads.mean()
        # Means that differ no more than noise explains still leave a model, if a weak one.
        psi = shrunk - min(self.noise, 0.9 * shrunk[0])
        psi[psi < NULL_PSI * psi[0]] = 0.0
        if rank is not None:
            psi[rank:] = 0.0
        return psi

    def plda(self, chosen: Regularisation, rank: int | None) -> Plda:
        columns, spreads = self.diagonalised(chosen.within, chosen.standardise)
        transform = np.ascontiguousarray(product(self.axes(chosen.standardise), columns).T)
        psi = self.psi(spreads, chosen.between, rank)
        return Plda(self.mean, transform, psi, "kaldi" if chosen.length_norm else "none")


def _nontarget_moments(psi: np.ndarray) -> tuple[float, float]:
    """The mean of a model's non-target scores, and the deviation of their cross term, if the model is true.

    A model that overfits has too large a psi and so too large scores, and each fold's differs in that from
    the others and from the final one. Scores that are standardised by these two numbers share a calibration.
    """
    cross, square, _, constant = (term[0] for term in score_terms(psi, np.ones(1)))
    return float(2 * square @ (1 + psi) + constant), float(np.linalg.norm(cross * (1 + psi)))


class _FoldModel:
    """The steps and covariances that are fitted without one fold's speakers, and their scores on those."""

    def __init__(
        self,
        embeddings: Embeddings,
        fold: Fold,
        steps: Sequence[Step],
        rank: int | None,
        iterations: int | None,
        prior: Prior | None,
        ridge: Ridge,
    ) -> None:
        data = TrainingData(embeddings.take(fold.training), is_fold=True)
        chain, self.moments = _estimate(data, steps, iterations, prior, ridge)
        held_out = embeddings.take(fold.held_out)
        vectors = transformed_vectors(held_out.vectors, chain, held_out.ids, held_out.origin)
        self.vectors = vectors - self.moments.mean
        self.plain_mean = data.statistics("speakers").mean
        self.fold, self.rank = fold, rank
        self._on_axes: dict[bool, np.ndarray] = {}
        self._spaces: dict[tuple[float, bool], tuple[np.ndarray, np.ndarray]] = {}

    def use_plain_mean(self) -> None:
        """Centre on the mean of the training vectors, in place of the estimate for all speakers."""
        self.vectors = self.vectors + (self.moments.mean - self.plain_mean)
        self._on_axes, self._spaces = {}, {}

    def scores(self, chosen: Regularisation) -> np.ndarray:
        """The standardised scores of the fold's trials."""
        check_cancelled()
        points, spreads = self._space(chosen.within, chosen.standardise)
        psi = self.moments.psi(spreads, chosen.between, self.rank)
        cross, square, _, constant = (term[0] for term in score_terms(psi, np.ones(1)))
        centre, spread = _nontarget_moments(psi)
        sizes, terms = (
            np.stack([1 / (1 + psi) / len(psi), square / spread]).astype(np.float32) @ (points**2).T
        )
        vectors = points * np.sqrt(cross / spread).astype(np.float32)
        if chosen.length_norm:
            sizes = np.maximum(sizes, np.finfo(np.float32).tiny)
            vectors /= np.sqrt(sizes)[:, None]
            terms /= sizes
        return self.fold.scores(vectors, terms + np.float32((constant - centre) / spread / 2))

    def _space(self, within_share: float, standardise: bool) -> tuple[np.ndarray, np.ndarray]:
        if standardise not in self._on_axes:
            self._on_axes[standardise] = product(self.vectors, self.moments.axes(standardise))
        if (within_share, standardise) not in self._spaces:
            columns, spreads = self.moments.diagonalised(within_share, standardise)
            points = product(self._on_axes[standardise], columns).astype(np.float32)
            self._spaces[within_share, standardise] = points, spreads
        return self._spaces[within_share, standardise]


class _Search:
    """The search for the regularisation whose calibrated held-out scores have the lowest Cllr.

    If it `is_paired`, the two shares rise together. That suits covariances that a prior has steadied already.
    """

    def __init__(
        self,
        models: list[_FoldModel],
        trials: HeldOutTrials,
        shrinkage: float | None,
        penalty: float,
        is_paired: bool,
    ) -> None:
        self.models, self.trials = models, trials
        self.penalty, self.is_paired = penalty, is_paired
        self.within_shares = WITHIN_SHARES if shrinkage is None else (shrinkage,)
        self.between_shares = BETWEEN_SHARES if shrinkage is None else (shrinkage,)
        self.outcomes: dict[Regularisation, HeldOutOutcome] = {}

    def scores(self, candidate: Regularisation) -> np.ndarray:
        return np.concatenate([model.scores(candidate) for model in self.models])

    def outcome(self, candidate: Regularisation) -> HeldOutOutcome:
        if candidate not in self.outcomes:
            self.outcomes[candidate] = self.trials.judge(self.scores(candidate))
        return self.outcomes[candidate]

    def choose(self, may_normalise: bool, may_standardise: bool, lead_to_drop_norm: float) -> Regularisation:
        """The best shares with a length norm and no standardising, unless another form has a clear lead."""
        best = self.best(length_norm=may_normalise, standardise=False)
        if may_standardise:
            best = self._better(best, self.best(length_norm=True, standardise=True), CLEAR_LEAD)
        for standardise in (False, True) if may_standardise else (False,):
            lead = max(lead_to_drop_norm if best.length_norm else 0, CLEAR_LEAD if standardise else 0)
            best = self._better(best, self.best(length_norm=False, standardise=standardise), lead)
        return best

    def _better(self, usual: Regularisation, other: Regularisation, lead: float) -> Regularisation:
        return other if self.outcome(other).lead_over(self.outcome(usual)) > lead else usual

    def best(self, length_norm: bool, standardise: bool) -> Regularisation:
        """Start from the best of a few equal shares, and move over the grid until no neighbour is better."""
        shares = zip(self.within_shares, self.between_shares, strict=True)
        paired = [Regularisation(*each, length_norm, standardise) for each in shares]
        if self.is_paired:
            return min(paired, key=self._loss)
        best = min(paired[::-3], key=self._loss)
        while True:
            withins = _with_neighbours(best.within, self.within_shares)
            betweens = _with_neighbours(best.between, self.between_shares)
            near = [replace(best, within=a, between=b) for a, b in itertools.product(withins, betweens)]
            nearest = min(near, key=self._loss)
            if not self._loss(nearest) < self._loss(best):
                return best
            best = nearest

    def _loss(self, candidate: Regularisation) -> float:
        shortfall = max(SAFE_WITHIN - candidate.within, 0) + max(SAFE_BETWEEN - candidate.between, 0)
        return self.outcome(candidate).loss + self.penalty * shortfall


def _with_neighbours(share: float, shares: tuple[float, ...]) -> tuple[float, ...]:
    place = shares.index(share)
    return shares[max(place - 1, 0) : place + 2]
