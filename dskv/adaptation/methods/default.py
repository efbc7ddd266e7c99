"""The default adaptation: guess the speakers, and train the regularised, calibrated PLDA on them.

A PLDA that is given is the prior of the new one. Where the vectors form no clusters, a PLDA is only moved and
widened, and cosine scoring is only centred. A calibrated back end gives way only for a clear gain.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from dskv.adaptation.base import AdaptationResult
from dskv.adaptation.covariances import Covariances, centre_of, recentred
from dskv.adaptation.crowds import central_speaker
from dskv.adaptation.directions import directions_of
from dskv.adaptation.discriminative import PairwiseAdaptation, training_threshold
from dskv.adaptation.one_voice import CROWD_SHARE, MOST_SESSION_SILHOUETTE, are_all_alike, evened
from dskv.adaptation.pseudo_speakers import PseudoSpeakers, guess_speakers
from dskv.adaptation.widening import generative_part, speaker_spread, widened
from dskv.backend.backend import Backend
from dskv.backend.factors import square_root
from dskv.backend.held_out import FEWEST_SPEAKERS, has_sessions
from dskv.backend.preparing import transformed
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.plda import Plda
from dskv.backend.scorers.regularised_plda import FEW_DIMS, Prior, RegularisedFit, fit_regularised_plda
from dskv.backend.statistics import gather_statistics
from dskv.backend.transforms import Chain, Shift
from dskv.data.embeddings import Embeddings
from dskv.data.ids import row_numbers
from dskv.data.key import NONTARGET, TARGET
from dskv.errors import command, option
from dskv.metrics.sums import log_losses

# Clusters of two or more must hold this share of the vectors. Otherwise they are chance neighbours.
LEAST_CLUSTERED = 0.8
# A cluster under this share of the usual size is not trained on, unless it is among the so many largest.
FRAGMENT_SHARE = 1 / 3
KEPT_CLUSTERS = 30
# A cluster with more than CROWD_SHARE of the set is thinned to so many vectors, in at most so many rounds.
THINNED_SIZE = 10
MOST_THINNINGS = 3
# The old PLDA counts as this many speakers for each of its dimensions. Clusters have errors however many
# they are, so its weight never falls under this share either.
PRIOR_WEIGHT = 0.25
# Likelihood ratios give way only to ones whose estimated actDCF is lower by this much.
LEAST_GAIN = 0.05
# Ratios whose Cllr is higher by this much give way for any gain in actDCF.
GROSS_CLLR_GAIN = 0.5
# With fewer vectors than this the estimates are rough, and both of those gains grow in proportion.
ENOUGH_VECTORS = 750
# To be widened, a PLDA needs signs of many speakers. The data must show this share of its between-speaker
# variance. There must be so many clusters, trusted or not, or else a gain that few speakers cannot explain.
LEAST_SPREAD = 0.5
MANY_CLUSTERS = 50
WIDENING_GAIN = 0.3
GROSS_GAIN = 1.5
# A widened model's log likelihood ratios keep this share of their distance from the threshold.
TRUST = 0.75
# Estimates that need no more precision take this many vectors.
SAMPLE_VECTORS = 2000
logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class DefaultAdaptation(PairwiseAdaptation):
    """Cluster the vectors, and train a regularised PLDA on the clusters. It takes any back end."""

    name: ClassVar[str] = "default"

    def adapt(
        self, backend: Backend, embeddings: Embeddings, given: Embeddings | None = None
    ) -> AdaptationResult:
        """Return the in-domain back end, or the reason to keep the old one.

        `given` has the vectors before near copies were merged. Cosine scoring is centred on those.
        """
        threshold = training_threshold(self.chosen_cost)
        pool = _in_fixed_order(embeddings)
        fewest = 2 * FEWEST_SPEAKERS
        if len(pool) < fewest:
            reason = f"There are too few distinct vectors: {len(pool)} of the {fewest} needed."
            return AdaptationResult(None, reason)

        even = evened(pool)
        if len(even) < fewest:
            return AdaptationResult(None, "Nearly all of the vectors seem to be one speaker's.")
        kept, guess = _without_crowds(backend, even)
        centring = given if given is not None and len(kept) == len(pool) else kept
        result = _from_clusters(backend, kept, centring, guess, threshold)
        if result.backend is None and generative_part(backend) is None:
            result = _centred(backend, centring, guess, result.summary)
        elif result.backend is None:
            result = _without_clusters(backend, kept, guess, threshold, result.summary)
        summary = result.summary
        if len(kept) < len(pool):
            summary += f" {len(pool) - len(kept):,} vectors of very large clusters were set aside."
        if result.backend is not None and backend.normalisation is not None:
            summary += " The old score normalisation is dropped."
        advice = result.advice
        if result.backend is None and isinstance(backend.scorer, Plda):
            advice = f"To adapt regardless, use {option('method', 'kaldi')} and calibrate its scores."
        return replace(result, summary=summary, advice=advice)


def _in_fixed_order(embeddings: Embeddings) -> Embeddings:
    """Return the vectors in memory and sorted by their bytes, so that the input's order decides nothing."""
    vectors = embeddings.read(slice(0, len(embeddings)))
    order = np.argsort(vectors.view(f"V{vectors.shape[1] * vectors.itemsize}").ravel(), kind="stable")
    return replace(embeddings.take(order), vectors=vectors[order])


def _guess(backend: Backend, pool: Embeddings) -> PseudoSpeakers:
    """Cluster the vectors. If that fails, a speaker with very many of them may be the reason."""
    guess = guess_speakers(directions_of(backend, pool))
    source = generative_part(backend)
    if guess.is_distinct or source is None:
        return guess
    is_central = central_speaker(backend.chain, source, pool)
    if is_central.mean() <= CROWD_SHARE:
        return guess
    return replace(guess, labels=np.unique(np.where(is_central, -1, guess.labels), return_inverse=True)[1])


def _without_crowds(backend: Backend, pool: Embeddings) -> tuple[Embeddings, PseudoSpeakers]:
    """Guess the speakers, after setting aside most vectors of any who fills much of the set.

    Such a speaker pulls the mean, passes for many speakers, and makes a sound model seem to accept
    non-targets. If thinning does not settle, there are few speakers or weak vectors, and the set stays whole.
    """
    logger.info("clustering %s vectors", f"{len(pool):,}")
    whole = _guess(backend, pool)
    kept, guess = pool, whole
    for _ in range(MOST_THINNINGS):
        sizes = np.bincount(guess.labels)
        crowds = np.flatnonzero(sizes > max(CROWD_SHARE * len(kept), 4 * THINNED_SIZE))
        if not len(crowds) and guess.is_distinct:
            return kept, guess
        if not len(crowds) or len(sizes) - len(crowds) < FEWEST_SPEAKERS // 2:
            break
        stays = np.ones(len(kept), bool)
        for crowd in crowds:
            stays[np.flatnonzero(guess.labels == crowd)[THINNED_SIZE:]] = False
        kept = kept.take(np.flatnonzero(stays))
        guess = _guess(backend, kept)
    return pool, whole


def _doubt(guess: PseudoSpeakers) -> str | None:
    """Return why the clusters cannot stand for speakers, or None if they can."""
    if not guess.is_distinct:
        return "The vectors form no distinct clusters."
    sizes = np.bincount(guess.labels)
    alone = np.count_nonzero(sizes == 1) / len(guess.labels)
    if alone > 1 - LEAST_CLUSTERED:
        return f"Too many vectors ({alone:.0%}) seem to be their speaker's only one."
    found = np.count_nonzero(sizes > 1)
    if found < FEWEST_SPEAKERS:
        return f"Too few speakers can be told apart: {found} of the {FEWEST_SPEAKERS} needed."
    return None


def _without_fragments(labels: np.ndarray) -> np.ndarray:
    """Return the rows that are not in clusters far smaller than usual, which hold known speakers' strays."""
    sizes = np.bincount(labels)
    usual = min(np.median(sizes[labels]), np.sort(sizes)[-KEPT_CLUSTERS:][0])
    return np.flatnonzero(sizes[labels] >= FRAGMENT_SHARE * usual)


def _from_clusters(
    backend: Backend, pool: Embeddings, centring: Embeddings, guess: PseudoSpeakers, threshold: float
) -> AdaptationResult:
    """Train on the clusters if they can be trusted, and weigh the result against the old back end."""
    if doubt := _doubt(guess):
        return AdaptationResult(None, doubt)
    rows = _without_fragments(guess.labels)
    found, labels = np.unique(guess.labels[rows], return_inverse=True)
    clusters = len(found)
    columns = pl.DataFrame({"speaker": labels.astype(str)})
    if has_sessions(pool):
        columns = columns.with_columns(pool.metadata["session"].gather(rows))
    labelled = Embeddings(row_numbers(len(rows)), pool.take(rows).vectors, columns, pool.origin)
    source = generative_part(backend)
    chain: Chain = ()
    if source is not None and not guess.is_bare:
        # The old steps were fitted to the old domain, and may drop what tells the new speakers apart.
        prior = _prior(backend, source, pool, clusters)
        fit = fit_regularised_plda(labelled, prior=prior, threshold=threshold)
    else:
        chain = () if guess.is_bare else backend.chain
        training = replace(labelled, vectors=transformed(backend, labelled).vectors) if chain else labelled
        centre = gather_statistics(centring, chain, scatter=False).mean
        fit = fit_regularised_plda(training, threshold=threshold, cosine_centre=centre)
    if fit.held_out is None:
        return AdaptationResult(
            None, f"The {clusters:,} clusters give too few target trials to calibrate on."
        )

    summary = f"Found about {clusters:,} speakers."
    if (left_out := guess.labels.max() + 1 - clusters) > clusters / 2:
        summary += f" Another {left_out:,} clusters are much smaller than those, and are not trained on."
    if source is None and guess.silhouette < MOST_SESSION_SILHOUETTE and are_all_alike(backend, pool):
        summary += " Their vectors are all alike, so check that they are not one speaker's sessions."
    if guess.is_bare:
        summary += " The old model cannot tell them apart well, so it is not used."
    adapted = _with_scorer(replace(backend, dim=pool.dim, chain=chain), fit.plda)
    if backend.is_llr:
        gain, cllr_gain = _held_out_gains(backend, labelled, fit, threshold)
        change = f"{'lowers' if gain >= 0 else 'raises'} actDCF by {abs(gain):.3f}"
        summary += f" On held-out ones, a new PLDA {change}, by a cautious estimate."
        caution = max(1, ENOUGH_VECTORS / len(pool))
        needed = caution * LEAST_GAIN
        if cllr_gain > caution * GROSS_CLLR_GAIN:
            summary += f" It also lowers Cllr by {cllr_gain:.2f}."
            needed = 0
        if gain <= needed:
            return AdaptationResult(None, f"{summary} Adaptation needs a gain of over {needed:.2g}.")
    summary += f" The new PLDA uses {fit.regularisation.describe(())}. It is calibrated on held-out clusters."
    return AdaptationResult(adapted, summary + fit.held_out.caveat(), {"clusters": clusters})


def _with_scorer(backend: Backend, scorer: Plda | Cosine) -> Backend:
    """Return the back end with another scorer, and without the cohort that was for the old one."""
    return replace(backend, scorer=scorer, normalisation=None)


def _prior(backend: Backend, source: Plda, pool: Embeddings, clusters: int) -> Prior:
    """Return the old PLDA's covariances, carried back through its steps by a linear regression."""
    model = Covariances.of(source)
    weight = PRIOR_WEIGHT * max(len(source.psi) / (PRIOR_WEIGHT * len(source.psi) + clusters), 1)
    if not backend.chain:
        return Prior(model.within, model.between, weight)
    random = np.random.default_rng(0)
    rows = np.resize(random.permutation(len(pool)), max(SAMPLE_VECTORS, 4 * pool.dim))
    probes = pool.read(slice(0, len(pool)))[rows].astype(np.float64)
    # A little noise determines the regression even if there are fewer vectors than dimensions.
    probes += 0.2 * probes.std(axis=0) * random.standard_normal(probes.shape)
    outputs = transformed(backend, Embeddings(row_numbers(len(probes)), probes)).vectors.astype(np.float64)
    back = np.linalg.lstsq(outputs - outputs.mean(axis=0), probes - probes.mean(axis=0), rcond=1e-6)[0]
    return Prior(back.T @ model.within @ back, back.T @ model.between @ back, weight)


def _held_out_gains(
    backend: Backend, labelled: Embeddings, fit: RegularisedFit, threshold: float
) -> tuple[float, float]:
    """Estimate how much lower the fit's actDCF and Cllr are than the back end's, on its held-out trials."""
    assert fit.ratios is not None
    blocks = [
        (labelled.take(fold.held_out[run]), places) for fold in fit.folds for run, places in fold.blocks
    ]
    scores = np.concatenate([_scores(backend, block, block).take(places) for block, places in blocks])
    is_target = np.concatenate([fold.is_target for fold in fit.folds])
    ratios = np.stack([scores, fit.ratios])
    accepted = ratios >= threshold
    misses, false_alarms = 1 - accepted[:, is_target].mean(axis=1), accepted[:, ~is_target].mean(axis=1)
    old_cllr, new_cllr = (_cllr(each, is_target) for each in ratios)
    return _cautious_gain(misses, false_alarms, threshold), old_cllr - new_cllr


def _cllr(ratios: np.ndarray, is_target: np.ndarray) -> float:
    nats = log_losses(ratios[is_target], TARGET).mean() + log_losses(ratios[~is_target], NONTARGET).mean()
    return float(nats) / math.log(4)


def _scores(backend: Backend, models: Embeddings, tests: Embeddings) -> np.ndarray:
    """Score each model against each test. Bare arrays have no ids to clash with those the model has seen."""
    sides = (side.read(slice(0, len(side))) for side in (models, tests))
    return replace(backend, seen=()).score(*sides).to_numpy()


def _cautious_gain(misses: ArrayLike, false_alarms: ArrayLike, threshold: float) -> float:
    """Return the fall in actDCF from the old error rates to the new, which guessed targets would flatter.

    Clusters that mix speakers make a sound model seem to miss targets, and the new one miss many too. So a
    fall in misses counts only as far as it exceeds those that remain. Clusters that split a speaker hide the
    targets that the new model would miss, so a rise counts twice.
    """
    old, new = np.asarray(misses)
    fall = max(old - 2 * new, 0) if new < old else 2 * (old - new)
    odds = math.exp(threshold)
    return float(fall - odds * np.diff(false_alarms)[0]) / min(odds, 1)


def _centred(backend: Backend, pool: Embeddings, guess: PseudoSpeakers, reason: str) -> AdaptationResult:
    """Centre plain cosine scoring on the vectors, unless they seem to be of few speakers."""
    is_few = guess.is_distinct and guess.labels.max() + 1 < FEWEST_SPEAKERS
    if is_few or backend.is_llr or backend.normalisation or not isinstance(backend.scorer, Cosine):
        return AdaptationResult(None, reason)
    if are_all_alike(backend, pool):
        return AdaptationResult(
            None,
            f"{reason} They are not centred either, because they are all alike and may be one speaker's.",
            advice=f"If they are many speakers', use {command('train')} with {option('steps', 'center')}.",
        )
    data = gather_statistics(pool, backend.chain)
    if data.mean @ data.mean < np.trace(data.covariance()) / FEWEST_SPEAKERS:
        return AdaptationResult(
            None,
            f"{reason} The vectors are not centred either, because their mean is as close to zero as that "
            "of a few speakers would be by chance.",
        )
    centred = replace(backend, dim=pool.dim, chain=(*backend.chain, Shift(data.mean)))
    summary = f"{reason} So the vectors are only centred, and the cosines are not calibrated."
    return AdaptationResult(centred, summary, advice=f"With labelled trials, use {command('calibrate')}.")


def _without_clusters(
    backend: Backend, pool: Embeddings, guess: PseudoSpeakers, threshold: float, reason: str
) -> AdaptationResult:
    """Adapt a PLDA to the mean and the covariance alone, if those seem to come from many speakers."""
    source = generative_part(backend)
    assert source is not None
    moved = _with_scorer(backend, source)
    if centre_of(moved.chain) is not None:
        moved = recentred(moved, gather_statistics(pool, (), scatter=False).mean)
    model, data = Covariances.of(source), gather_statistics(pool, moved.chain)
    dim = len(data.mean)
    if dim < FEW_DIMS or len(pool) < 2 * dim or speaker_spread(model, data) < LEAST_SPREAD:
        return AdaptationResult(None, reason)
    # Nothing checks these ratios, so they are drawn towards the threshold, which changes no decision there.
    offset = TRUST * source.offset + (1 - TRUST) * threshold
    plda = widened(model, data, between_share=0.25)
    plda = replace(plda, length_norm=source.length_norm, scale=TRUST * source.scale, offset=offset)
    sizes = np.bincount(guess.labels)
    is_many = len(sizes) >= MANY_CLUSTERS and sizes.max() <= CROWD_SHARE * len(pool)
    gain = _gain_without_labels(
        backend, Backend(chain=moved.chain, scorer=plda), pool, threshold, 0.5 if is_many else 0.25
    )
    if gain <= (WIDENING_GAIN if is_many else GROSS_GAIN):
        return AdaptationResult(None, reason)
    summary = (
        f"{reason} So no clusters are used, and only the old PLDA's mean and variances are adjusted. "
        f"That lowers actDCF by an estimated {gain:.3f}, but no held-out speakers have checked its "
        "calibration."
    )
    return AdaptationResult(_with_scorer(moved, plda), summary)


def _gain_without_labels(
    old: Backend, new: Backend, pool: Embeddings, threshold: float, quantile: float
) -> float:
    """Estimate how much lower the actDCF is with the new back end, which has a PLDA, than with the old.

    Nearly all pairs of many speakers are non-targets, so the share that is accepted gives the false alarms.
    It is a `quantile` of each vector's share: a shift raises them all, and a speaker with many vectors only
    their own. The misses are counted on target pairs that are drawn from the new PLDA.
    """
    random = np.random.default_rng(0)
    sample = random.permutation(len(pool))[:SAMPLE_VECTORS]
    sides = [pool.take(rows) for rows in np.array_split(sample, 2)]
    assert isinstance(new.scorer, Plda)
    model = Covariances.of(new.scorer)

    def drawn(covariance: np.ndarray) -> np.ndarray:
        root = square_root(covariance)
        return random.standard_normal((SAMPLE_VECTORS // 2, root.shape[1])) @ root.T

    voices = model.mean + drawn(model.between)
    targets = voices + drawn(model.within), voices + drawn(model.within)
    misses, false_alarms = [], []
    for each in (old, new):
        false_alarms.append(np.quantile((_scores(each, *sides) >= threshold).mean(axis=1), quantile))
        matches = replace(each, dim=None, chain=(), seen=()).score(*targets).to_numpy().diagonal()
        misses.append(np.mean(matches < threshold))
    # These targets suit the new PLDA by design, so they cannot show that it misses fewer.
    return _cautious_gain([min(misses), misses[1]], false_alarms, threshold)
