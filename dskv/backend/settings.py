"""The options that say which trials to score, and those that change a back end without training it."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from dskv.backend.normalisation import NormName
from dskv.backend.parts import EnrollRule
from dskv.backend.scorers.plda import PldaNorm
from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.trials import TrialList
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_enrolment, as_trials
from dskv.inputs.types import EmbeddingsLike, EnrolmentLike, TrialsLike
from dskv.options import Option, Options
from dskv.scoring.pairing import PairOptions


@dataclass(frozen=True, kw_only=True)
class TrialOptions(PairOptions):
    """Trials.

    Parameters
    ----------
    trials
        A trial list, or a key, which is a list with target and non-target labels. Without one, every model is
        scored against every test.
    enroll_map
        The segments that make up each enrolled model, as a spk2utt file or a table of models and segments.

        A mapping from each model to its segments also serves.
    enroll_speakers
        Enrol one model for each speaker, from all of that speaker's enrolment segments.
    """

    trials: TrialsLike | None = None
    enroll_map: EnrolmentLike | None = None
    enroll_speakers: Annotated[bool, Option(excludes=("enroll_map",))] = False

    def trial_list(self) -> TrialList | None:
        """Return the listed trials, or None for all trials."""
        return None if self.trials is None else as_trials(self.trials)

    def enrolment(self, enroll: Embeddings) -> Enrolment | None:
        """Return the segments of each model, or None if each segment of `enroll` is a model."""
        if self.enroll_speakers:
            return Enrolment.of_speakers(enroll, option("enroll_speakers"))
        return None if self.enroll_map is None else as_enrolment(self.enroll_map)


@dataclass(frozen=True, kw_only=True)
class EnrolmentOptions(Options):
    """Enrolment.

    Parameters
    ----------
    enroll_rule
        How a model with several enrolment vectors is scored: mean averages them after the steps, raw-mean
        averages them before the steps, and mean-score averages their scores. A new back end uses mean.
    counts
        How PLDA treats the mean of several enrolment vectors. With true, it allows for how many were
        averaged, as a new back end does. With one, it treats the mean as a single vector.
    ignore_counts
        Have PLDA treat the mean of several enrolment vectors as a single vector. It is the same as setting
        `counts` to one.
    plda_norm
        The length normalisation inside PLDA: kaldi scales a vector to the length that the model expects,
        simple scales it to the square root of the dimension, and none leaves it as it is.
    """

    enroll_rule: Annotated[EnrollRule | None, Option(metavar="RULE")] = None
    counts: Annotated[Literal["true", "one"] | None, Option(metavar="{true,one}")] = None
    ignore_counts: Annotated[bool | None, Option(excludes=("counts",))] = None
    plda_norm: Annotated[PldaNorm | None, Option(metavar="MODE")] = None

    def ignores_counts(self) -> bool | None:
        """Return what `counts` or `ignore_counts` asks for, or None if neither is given."""
        return self.ignore_counts if self.counts is None else self.counts == "one"

    def true_counts_option(self) -> str:
        """Spell the request for true counts, in the form that the user gave it."""
        return option("ignore_counts", False) if self.counts is None else option("counts", "true")


@dataclass(frozen=True)
class NormalisationOptions(Options):
    """Score normalisation.

    Parameters
    ----------
    norm
        The score normalisation: z, t, zt or s for Z-, T-, ZT- or S-norm, and as or as-cross for the two forms
        of adaptive S-norm. Give none to turn off the one that a trained model holds.
    cohort
        The impostor vectors that scores are normalised against. By default they are the training vectors, or
        else the model's own cohort.
    top
        How many of the highest cohort scores adaptive S-norm uses. It is 300, unless a trained model holds
        another number.
    cohort_means
        Use each cohort speaker's mean vector in place of their separate vectors.
    """

    norm: NormName | Literal["none"] | None = None
    cohort: Annotated[EmbeddingsLike | None, Option(needs=("norm",), may_be_empty=True)] = None
    _: KW_ONLY
    top: Annotated[int | None, Option(least=1, metavar="K")] = None
    cohort_means: Annotated[bool, Option(needs=("norm",))] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm == "none" and (self.cohort is not None or self.cohort_means):
            unused = option("cohort_means" if self.cohort is None else "cohort")
            raise InputError(f"{unused} needs {option('norm')} with one of z, t, zt, s, as or as-cross")

    @property
    def is_wanted(self) -> bool:
        """Whether a normalisation is asked for by name."""
        return self.norm not in (None, "none")
