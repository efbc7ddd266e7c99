"""Training a back end."""

from dataclasses import dataclass, replace
from typing import Annotated

from dskv.backend.backend import Backend, having_seen, is_same_input, with_settings
from dskv.backend.scorers.base import SCORERS, ScorerTrainer
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.settings import EnrolmentOptions, NormalisationOptions
from dskv.backend.steps import Steps, parse_steps
from dskv.data.embeddings import Embeddings
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.selection import select
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.labels import Labels, SelectionOptions
from dskv.inputs.types import Condition, EmbeddingsLike
from dskv.options import Option, Options, takes_options
from dskv.threads import one_blas_thread

DEFAULT_SCORER = Cosine()


@dataclass(frozen=True)
class TrainingOptions(Options):
    """Training.

    Parameters
    ----------
    steps
        The transforms to apply before scoring, in order, as in center,lda:150,length-norm. The steps are
        center, whiten[:DIMS], lda:DIMS, wccn and length-norm.

        A list may also hold instances of `dskv.Step`, such as `dskv.Lda(150)`, and scikit-learn transformers.
    scorer
        How a trial is scored, where snns means shared nearest neighbour similarity.
    """

    steps: Annotated[Steps | None, Option(metavar="STEP,...", needs=("train",), may_be_empty=True)] = None
    scorer: Annotated[ScorerTrainer, Option(methods=SCORERS, excludes=("model",), may_be_empty=True)] = (
        DEFAULT_SCORER
    )


@dataclass(frozen=True, kw_only=True)
class TrainingSelectionOptions(SelectionOptions):
    """Labels and metadata.

    Parameters
    ----------
    where
        Keep only the training segments that meet a condition, as in "split = train and age >= 18".
    cohort_where
        Keep only the cohort's segments that meet a condition.
    """

    cohort_where: Condition | None = None


@takes_options
def train(
    embeddings: EmbeddingsLike,
    training: TrainingOptions,
    *,
    selection: TrainingSelectionOptions,
    enrolment: EnrolmentOptions,
    normalisation: NormalisationOptions,
    rewrite_ids: Rewrites = None,
) -> Backend:
    """Fit transforms and a scorer. The back end also keeps the options of enrolment and normalisation.

    Parameters
    ----------
    embeddings
        The training vectors.
    rewrite_ids
        Rewrites the ids of every file that this call reads, as for `dskv.read_embeddings`.

    Returns
    -------
    The trained back end.

    Examples
    --------
    >>> import dskv
    >>> backend = dskv.train(dskv.simulate(200, 8, 20), "center,length-norm", "plda")
    >>> backend.score(dskv.simulate(50, 4, 20, seed=1)).evaluate().n_target
    300
    """
    with rewriting(rewrite_ids):
        vectors, normalisation = training_and_cohort(
            embeddings, normalisation, selection.read(), selection.where, selection.cohort_where
        )
    if vectors is None:
        raise InputError("training needs vectors, not None")
    return with_settings(fit_backend(vectors, training), enrolment, normalisation)


@one_blas_thread()
def fit_backend(embeddings: Embeddings, training: TrainingOptions) -> Backend:
    """Fit each step on the output of those before it, and then the scorer."""
    trainer = training.scorer
    steps = trainer.adjust_steps(parse_steps(training.steps))
    chain, scorer, record = trainer.fit_with_steps(embeddings, steps)
    history = {"data": embeddings.origin, "vectors": len(embeddings), **record}
    backend = Backend(embeddings.dim, chain, scorer, trainer.default_enroll_rule, history=history)
    return having_seen(backend, "training", embeddings) if chain or trainer.needs_training else backend


def training_and_cohort(
    train: EmbeddingsLike | None,
    normalisation: NormalisationOptions,
    labels: Labels,
    train_where: str | None,
    cohort_where: str | None,
) -> tuple[Embeddings | None, NormalisationOptions]:
    """Return the training vectors, and the options of normalisation with the cohort's vectors in them.

    The cohort is the training set unless another is named. This is the last use of `labels`, so a table that
    has described no vectors by then is an error.
    """
    named = normalisation.cohort
    has_cohort = normalisation.is_wanted and (named is not None or train is not None)
    if (normalisation.cohort_means or cohort_where) and not has_cohort:
        raise InputError(
            f"{option('cohort_means')} and {option('cohort_where')} need {option('norm')}, "
            f"with {option('cohort')} or training vectors"
        )
    training = None if train is None else labels.apply(as_embeddings(train, "the training set"))
    cohort = training
    if named is not None and not is_same_input(named, train):
        cohort = labels.apply(as_embeddings(named, "the cohort"))
    labels.require_used()
    if named is None:
        cohort_where = cohort_where or train_where
    if has_cohort:
        normalisation = replace(normalisation, cohort=_selected(cohort, cohort_where))
    return _selected(training, train_where), normalisation


def _selected(embeddings: Embeddings | None, where: str | None) -> Embeddings | None:
    return select(embeddings, where) if embeddings is not None and where else embeddings
