"""From files and options to scores in one call: choose or train a back end, select the sides, and score."""

import logging
from dataclasses import dataclass
from typing import Annotated

from dskv.backend.backend import Backend, BackendLike, as_backend, is_same_input, with_settings
from dskv.backend.backend_scores import BackendScores
from dskv.backend.enrolment import models_of
from dskv.backend.scorers.base import UntrainedScorer
from dskv.backend.settings import EnrolmentOptions, NormalisationOptions, TrialOptions
from dskv.backend.training import TrainingOptions, fit_backend, training_and_cohort
from dskv.data.embeddings import Embeddings
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.selection import others, select
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.labels import LabelOptions, Labels
from dskv.inputs.types import Condition, EmbeddingsLike, LabelTable
from dskv.options import Option, takes_options
from dskv.scoring.scores import Scores, narrowed

logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class SideSelectionOptions(LabelOptions):
    """Labels and metadata.

    Parameters
    ----------
    where
        Keep only the enrolment and test segments that meet a condition, as in "split = test and age >= 18".
    enroll_where
        Enrol only the segments that meet a condition. With one set and no `trials`, the other segments are
        the tests.
    test_where
        Test only the segments that meet a condition. With one set and no `trials`, the other segments are
        enrolled.
    train_where
        Train only on the segments that meet a condition.
    cohort_where
        Keep only the cohort's segments that meet a condition.
    """

    where: Condition | None = None
    enroll_where: Condition | None = None
    test_where: Condition | None = None
    train_where: Annotated[Condition | None, Option(needs=("train",))] = None
    cohort_where: Condition | None = None


@takes_options
def score(
    enroll: EmbeddingsLike,
    test: EmbeddingsLike | None = None,
    *,
    model: Annotated[BackendLike | None, Option(may_be_empty=True)] = None,
    train: Annotated[EmbeddingsLike | None, Option(excludes=("model",))] = None,
    trial_options: TrialOptions,
    num_utts: Annotated[LabelTable | None, Option(excludes=("enroll_map", "enroll_speakers"))] = None,
    selection: SideSelectionOptions,
    training: TrainingOptions,
    neighbors: Annotated[int | None, Option(least=1, metavar="M")] = None,
    enrolment: EnrolmentOptions,
    normalisation: NormalisationOptions,
    rewrite_ids: Rewrites = None,
) -> Scores:
    """Score trials with a saved back end, with one that is trained on the spot, or by plain cosine.

    The commands `score`, `evaluate` and `search` are this call, followed by `Scores.save`, `Scores.evaluate`
    or `Scores.top_k`. Options of enrolment and normalisation override those that `model` holds.

    Parameters
    ----------
    enroll
        The enrolment vectors.
    test
        The test vectors. Without them, each pair of the enrolment vectors is scored once.
    model
        A trained back end, such as a PLDA. With neither this nor `train`, the scores are plain cosines.
    train
        Train a back end on these vectors first, as `steps` and `scorer` describe, and score with it.
    num_utts
        If each enrolment vector is already a speaker's mean, this tells PLDA how many vectors were averaged,
        as Kaldi's num_utts.ark does.
    neighbors
        For snns: how many nearest background vectors are found for each side of a trial. It replaces the
        number that a trained model holds.
    rewrite_ids
        Rewrites the ids of every file that this call reads, as for `dskv.read_embeddings`.

    Returns
    -------
    The scores, which are computed only when they are used.

    Examples
    --------
    >>> import dskv
    >>> dev, test = dskv.simulate(200, 8, 20), dskv.simulate(50, 4, 20, seed=1)
    >>> scores = dskv.score(test, train=dev, steps="center,length-norm", scorer="plda", norm="s")
    >>> scores.evaluate().n_target
    300
    """
    _check_training(training, normalisation, train is not None)
    _check_counts(enrolment, trial_options, num_utts is not None)
    with rewriting(rewrite_ids):
        trials = trial_options.trial_list()
        labels = selection.read()
        enrolled, tests = _sides(enroll, test, labels, selection, trials is not None)
        enroll_map = trial_options.enrolment(enrolled)
        model_tables = () if enroll_map is None else labels.tables_about(enroll_map.models.unique())
        dev, normalisation = training_and_cohort(
            train, normalisation, labels, selection.train_where, selection.cohort_where
        )
        models = models_of(enrolled, enroll_map, num_utts, tests is not None)
    backend = _chosen_backend(model, dev, training).with_options(neighbors=neighbors)
    backend = with_settings(backend, enrolment, normalisation)
    scores = Scores(BackendScores(backend, models, tests, model_tables), trials)
    return narrowed(scores, trial_options.pairs)


def _check_training(
    training: TrainingOptions, normalisation: NormalisationOptions, has_vectors: bool
) -> None:
    scorer = training.scorer
    if scorer.needs_training and not has_vectors:
        raise InputError(
            f"{option('scorer', scorer.name)} needs {option('train')}, with the vectors to fit on"
        )
    is_cohort = normalisation.is_wanted and normalisation.cohort is None
    if has_vectors and not (training.steps or scorer.needs_training or is_cohort):
        logger.warning(
            "%s has no effect without %s (center subtracts the mean) or a trained %s",
            *map(option, ("train", "steps", "scorer")),
        )


def _check_counts(enrolment: EnrolmentOptions, trial_options: TrialOptions, has_num_utts: bool) -> None:
    has_counts = has_num_utts or trial_options.enroll_speakers or trial_options.enroll_map is not None
    if enrolment.ignores_counts() is False and not has_counts:
        raise InputError(
            f"{enrolment.true_counts_option()} needs to know how many vectors each model has: pass "
            f"{option('enroll_map')}, {option('enroll_speakers')} or {option('num_utts')}"
        )


def _sides(
    enroll: EmbeddingsLike,
    test: EmbeddingsLike | None,
    labels: Labels,
    selection: SideSelectionOptions,
    has_list: bool,
) -> tuple[Embeddings, Embeddings | None]:
    """The enrolment vectors and the tests, which are None for all pairs of one set."""
    first = second = labels.apply(as_embeddings(enroll, "the enrolment set"), selection.where)
    if test is not None and not is_same_input(test, enroll):
        second = labels.apply(as_embeddings(test, "the test set"), selection.where)
    enroll_where, test_where = selection.enroll_where, selection.test_where
    enrolled = select(first, enroll_where) if enroll_where else first
    tests = select(second, test_where) if test_where else second
    if test is None and not (enroll_where or test_where):
        return enrolled, None
    if test is None and not has_list:
        if not test_where:
            return enrolled, others(first, enrolled, option("enroll_where"))
        if not enroll_where:
            return others(first, tests, option("test_where")), tests
    return enrolled, tests


def _chosen_backend(model: BackendLike | None, dev: Embeddings | None, training: TrainingOptions) -> Backend:
    if model is not None:
        return as_backend(model)
    if dev is not None:
        return fit_backend(dev, training)
    assert isinstance(training.scorer, UntrainedScorer)
    return Backend(scorer=training.scorer)
