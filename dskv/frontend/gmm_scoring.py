"""GMM-UBM scores, in one kind of feature or switched between several."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import polars as pl

from dskv.backend.enrolment import EnrolledModels
from dskv.combining.switching import SwitchedScores, SwitchedSource
from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.overlap import Seen, Segments
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.errors import InputError, option
from dskv.frontend.gmm_ubm import AdaptedModels, GmmScores, Stream
from dskv.frontend.models import Ubm
from dskv.frontend.speech import Audio, Features, Speech
from dskv.frontend.speech_inputs import AudioLike, AudioOptions, ModelLike, as_ubm
from dskv.inputs.conversion import as_enrolment, as_trials
from dskv.inputs.types import Condition, EnrolmentLike, TrialsLike
from dskv.options import Option, takes_options
from dskv.scoring.pairing import PairOptions, narrowed_scores
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.scores import Scores
from dskv.scoring.self_trials import find_self_trials
from dskv.scoring.sources import NamedScores, ScoreInfo, Source

DEFAULT_KL_WEIGHT, FEWEST_IN_COHORT = 0.5, 3
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class _BestSeparated:
    """Each model takes the stream with the largest weighted sum of its divergence and its information.

    `divergences` and `information` are by stream and model, and `weight` is that of the divergence.
    """

    models: pl.Series
    streams: list[str]
    divergences: np.ndarray
    information: np.ndarray
    weight: float

    def chosen(self) -> np.ndarray:
        sums = self.weight * self.divergences + (1 - self.weight) * np.nan_to_num(self.information)
        return np.argmax(sums, axis=0)

    def table(self) -> pl.DataFrame:
        columns = {"model": self.models, "stream": pl.Series(self.streams).gather(self.chosen())}
        for name, divergence, shared in zip(self.streams, self.divergences, self.information, strict=True):
            columns |= {f"{name}_divergence": pl.Series(divergence), f"{name}_information": pl.Series(shared)}
        return pl.DataFrame(columns).fill_nan(None)


@takes_options
def score_gmm(
    enroll: AudioLike,
    test: AudioLike | None = None,
    *,
    model: ModelLike | Sequence[ModelLike],
    enroll_map: EnrolmentLike | None = None,
    enroll_speakers: Annotated[bool, Option(excludes=("enroll_map",))] = False,
    trials: TrialsLike | None = None,
    pairing: PairOptions,
    relevance: Annotated[float, Option(least=1e-3, most=1e6)] = 16.0,
    top_components: Annotated[int, Option(least=1, most=8192)] = 5,
    cohort: Annotated[AudioLike | None, Option(may_be_empty=True)] = None,
    kl_weight: Annotated[float | None, Option(least=0, most=1)] = None,
    enroll_where: Condition | None = None,
    test_where: Condition | None = None,
    cohort_where: Annotated[Condition | None, Option(needs=("cohort",))] = None,
    reading: AudioOptions,
) -> Scores:
    """Score audio by GMM-UBM: a test's mean log likelihood ratio, between a MAP-adapted model and the UBM.

    Parameters
    ----------
    enroll
        The enrolment audio: a folder of WAV, FLAC or SPHERE files, a wav.scp, or a store of features.

        It may be anything that `compute_features` takes or returns.
    test
        The test audio. By default each pair of the enrolment recordings is scored once.
    model
        A UBM or an extractor. Given several, each enrolled model switches to the one that suits it best.
    enroll_map
        The recordings of each model, as a spk2utt or a table.
    enroll_speakers
        Enrol one model for each speaker, from all of that speaker's enrolment recordings.
    trials
        A trial list or key. By default all trials are scored.
    relevance
        The relevance factor of MAP adaptation.
    top_components
        The number of Gaussians that are scored for each frame.
    cohort
        Audio for T-norm, with one model for each recording.
    kl_weight
        When switching, each model takes the feature stream with the largest weighted sum of two measures.
        This is the weight of the KL divergence, 0.5 by default, and mutual information has the rest.
    enroll_where, test_where, cohort_where
        Use only the recordings of this set (enrolment, test or cohort) that meet a condition.

    Returns
    -------
    The scores. With several models they also have `choices`, a table of each model's measures and stream.
    """
    given = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    ubms = [as_ubm(each) for each in given]
    weight = DEFAULT_KL_WEIGHT if kl_weight is None else kl_weight
    if not ubms:
        raise InputError(f"{option('model')} must name at least one model")
    if kl_weight is not None and len(ubms) == 1:
        raise InputError(f"{option('kl_weight')} is for switching: give {option('model')} two or more models")
    listed = None if trials is None else as_trials(trials)
    enrolment = None if enroll_map is None else as_enrolment(enroll_map)
    reader = reading.reader()
    # `where` chooses what is evaluated, as it does for embeddings, and leaves the cohort alone.
    everything = replace(reader, where=None)
    is_one_set = test is None and not (enroll_where or test_where)
    test = enroll if test is None else test
    is_grouped = enroll_speakers or enrolment is not None

    streams, grids, information = [], [], []
    seen = [each for ubm in ubms for each in ubm.seen]
    for ubm in ubms:
        speech = reader.for_model(enroll, ubm, "the enrolment audio", enroll_where)
        tests = speech if is_one_set else reader.for_model(test, ubm, "the test audio", test_where)
        others = None if cohort is None else everything.for_model(cohort, ubm, "the cohort", cohort_where)
        reader.require_used(speech, tests, others)
        features = speech.features()
        if others is not None:
            seen.append(Seen.of("cohort", Segments.without_vectors(others.index)))
        if enroll_speakers:
            enrolment = Enrolment.of_speakers(features.index, option("enroll_speakers", True))
        groups = _groups(features.index, enrolment)
        if len(ubms) > 1:
            information.append(_information(speech, groups, weight))
        tests = features if is_one_set else tests.features()
        models = AdaptedModels.adapt(features, groups, ubm, relevance)
        top = min(top_components, len(ubm.weights))
        streams.append(Stream(ubm, top, models, tests, _cohort(others, ubm, relevance)))
        speakers = groups.speakers(_speakers(tests.index)) if is_grouped else _speakers(features.index)
        triangle = is_one_set and not is_grouped
        grids.append(TrialGrid(groups.ids, tests.index.ids, triangle, speakers, _speakers(tests.index)))

    grid = grids[0]
    names = _names(ubms)
    if not all(grid.models.equals(each.models) and grid.segments.equals(each.segments) for each in grids):
        raise InputError(
            "the models skip different recordings as unusable: remove those recordings from the audio"
        )
    system = {
        "scorer": f"gmm-ubm on {' or '.join(names)}, relevance {relevance:g}, top {top_components}",
        "normalisation": None if cohort is None else "t-norm",
    }
    # A mean over frames is no calibrated likelihood ratio of the trial.
    info = ScoreInfo(streams[0].tests.index.origin, False, False, system, seen=tuple(seen))
    left_out_models = groups.left_out if is_grouped else features.index.left_out
    info = replace(
        info,
        left_out_models=left_out_models,
        left_out_segments=tests.index.left_out,
        self_trials=_self_trials(groups, features, streams[-1].tests),
    )
    # A model of several recordings has only its speaker.
    described = [tests.index] if is_grouped else [features.index, tests.index]
    if len(ubms) == 1:
        return Scores(*_under_rule(GmmScores(streams[0], grid, info), listed, pairing.pairs, described))
    if cohort is None:
        remedy = f"{option('cohort')} normalises them"
        logger.warning("the streams' scores share a threshold but not a scale; %s", remedy)
    # A divergence grows with the number of features, so each is scaled to the streams' mean number.
    sizes = np.array([ubm.means.shape[1] for ubm in ubms])
    divergences = (
        np.array([stream.models.divergences for stream in streams]) * (sizes.mean() / sizes)[:, None]
    )
    choices = _BestSeparated(grid.models, names, divergences, np.array(information), weight)
    parts = []
    for place, (name, stream) in enumerate(zip(names, streams, strict=True)):
        is_taken = choices.chosen() == place
        logger.info("%s of %s models take %s", f"{is_taken.sum():,}", f"{len(is_taken):,}", name)
        parts.append(NamedScores(name, GmmScores(stream, grid, replace(info, seen=()), is_taken), grid))
    return SwitchedScores(
        *_under_rule(SwitchedSource(parts, choices, info), listed, pairing.pairs, described)
    )


def _under_rule(
    source: Source, listed: TrialList | None, pairs: str | None, described: list[Embeddings]
) -> tuple[Source, Trials | None]:
    """The source and the trials that pass any rule on the metadata of the `described` recordings."""
    if pairs is None:
        return source, listed
    tables = [(each.origin, pl.DataFrame([each.ids.rename(""), *each.metadata])) for each in described]
    scores = narrowed_scores({"": ScoredTrials.of(source, listed)}, pairs, tables)[""]
    return scores.source, scores.trials


def _self_trials(groups: EnrolledModels, enrolled: Features, tests: Features) -> TrialList:
    """Each model with the tests that have the id and the length of one of its own recordings."""
    return find_self_trials(
        groups.ids,
        np.repeat(np.arange(len(groups.ids)), groups.counts),
        groups.members,
        enrolled.index.ids,
        tests.index.ids,
        lambda rows, columns: enrolled.lengths[rows] == tests.lengths[columns],
    )


def _speakers(index: Embeddings) -> pl.Series | None:
    return index.metadata.get_column("speaker", default=None)


def _groups(index: Embeddings, enrolment: Enrolment | None) -> EnrolledModels:
    return EnrolledModels.of(index, enrolment or Enrolment(index.ids, index.ids, index.origin))


def _cohort(speech: Speech | None, ubm: Ubm, relevance: float) -> tuple[Features, AdaptedModels] | None:
    if speech is None:
        return None
    features = speech.features()
    if len(features.index) < FEWEST_IN_COHORT:
        raise InputError(f"{features.index.origin}: a cohort needs at least {FEWEST_IN_COHORT} recordings")
    return features, AdaptedModels.adapt(features, _groups(features.index, None), ubm, relevance)


def _information(speech: Speech, groups: EnrolledModels, weight: float) -> np.ndarray:
    """Each model's spectral information, or NaN if that has no weight in the choice."""
    if weight == 1:
        return np.full(len(groups.ids), np.nan)
    if not isinstance(speech, Audio):
        raise InputError(
            f"{speech.index.origin} holds no spectra, which switching needs: give the audio itself, or pass "
            f"{option('kl_weight', 1)}"
        )
    from dskv.frontend.information import spectral_information

    return spectral_information(speech, groups)


def _names(ubms: Sequence[Ubm]) -> list[str]:
    names = [ubm.settings.features if ubm.settings else "features" for ubm in ubms]
    return names if len(set(names)) == len(names) else [f"{name}{n}" for n, name in enumerate(names, 1)]
