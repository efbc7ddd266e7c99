"""Scoring several streams of vectors alike, with scores on one scale, ready for switching."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, TypeAlias, TypeVar

from dskv.backend.backend import BackendLike
from dskv.backend.settings import EnrolmentOptions, NormalisationOptions, TrialOptions
from dskv.backend.train_and_score import SideSelectionOptions, score
from dskv.backend.training import TrainingOptions
from dskv.combining.switching import is_on_common_scale
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.errors import InputError, option
from dskv.inputs.types import EmbeddingsLike, LabelTable
from dskv.options import Option, takes_options
from dskv.scoring.scores import Scores, source_of
from dskv.scoring.systems import system_names

Value = TypeVar("Value")
Streams: TypeAlias = Annotated[Sequence[EmbeddingsLike], Option(metavar="EMBEDDINGS,...")]


@dataclass(frozen=True)
class StreamNormalisation(NormalisationOptions):
    """Score normalisation.

    Parameters
    ----------
    norm
        The normalisation: z, t, zt, s, as (adaptive S-norm), as-cross, or none. With `cohort` or `train`, it
        is t unless another is given.
    cohort
        Each system's cohort. By default it is the training vectors, or else the model's own cohort.
    """

    cohort: Annotated[Streams | None, Option(may_be_empty=True)] = None
    _: KW_ONLY
    cohort_means: bool = False

    def of_system(self, place: int, has_training: bool) -> NormalisationOptions:
        """Return one system's options, with T-norm by default if there are vectors for a cohort."""
        norm = self.norm
        if norm is None and (has_training or self.cohort is not None):
            norm = "t"
        return NormalisationOptions(
            norm, _entry(self.cohort, place), top=self.top, cohort_means=self.cohort_means
        )


@takes_options
def score_streams(
    enroll: Streams,
    test: Streams | None = None,
    *,
    names: Annotated[Sequence[str] | None, Option(metavar="NAME,...")] = None,
    model: Annotated[Sequence[BackendLike] | None, Option(metavar="STORE,...", may_be_empty=True)] = None,
    train: Annotated[Streams | None, Option(excludes=("model",))] = None,
    trial_options: TrialOptions,
    num_utts: Annotated[LabelTable | None, Option(excludes=("enroll_map", "enroll_speakers"))] = None,
    selection: SideSelectionOptions,
    training: TrainingOptions,
    neighbors: Annotated[int | None, Option(least=1, metavar="M")] = None,
    enrolment: EnrolmentOptions,
    normalisation: StreamNormalisation,
    rewrite_ids: Rewrites = None,
) -> dict[str, Scores]:
    """Score the same trials in several streams of vectors, so that the scores can share one threshold.

    It is `dskv.score` for each stream, with T-norm by default. A system that would be neither normalised nor
    calibrated is refused, unless `norm` is "none". The command `switch` is this call followed by
    `dskv.switch`.

    Parameters
    ----------
    enroll
        Each system's enrolment vectors.
    test
        Each system's test vectors. Without them, each pair of the enrolment vectors is scored once.
    names
        The systems' names. By default they are those of the enrolment files.
    model
        Each system's trained model. One that normalises or gives likelihood ratios is used as it is.
    train
        Train each system's back end on these vectors first, as `steps` and `scorer` describe.
    num_utts
        If each enrolment vector is already a speaker's mean, this tells PLDA how many vectors were averaged,
        as Kaldi's num_utts.ark does.
    neighbors
        For snns: how many nearest background vectors are found for each side of a trial.
    rewrite_ids
        Rewrites the ids of every file that this call reads, as for `dskv.read_embeddings`.

    Returns
    -------
    Each system's scores, by its name.

    Examples
    --------
    >>> import dskv
    >>> dev = [dskv.simulate(50, 4, 20, seed=1, stream=stream) for stream in (0, 1)]
    >>> test = [dskv.simulate(10, 2, 20, stream=stream) for stream in (0, 1)]
    >>> systems = dskv.score_streams(test, names=["mfcc", "mgd"], train=dev, steps="center")
    >>> dskv.switch(systems).choices.columns
    ['model', 'system', 'margin', 'sum_mfcc', 'sum_mgd']
    """
    if not isinstance(enroll, list | tuple) or len(enroll) < 2:
        raise InputError("switching needs two or more systems, such as mfcc.scp and mgd.scp")
    lists = {"names": names, "test": test, "model": model, "train": train, "cohort": normalisation.cohort}
    for name, values in lists.items():
        if values is not None and not (isinstance(values, list | tuple) and len(values) == len(enroll)):
            raise InputError(f"{option(name)} must have {len(enroll)} entries, one for each system")
    names = system_names(enroll) if names is None else names
    if len(set(names)) < len(names):
        raise InputError(f"each system needs its own name, but {option('names')} has {', '.join(names)}")

    systems = {}
    with rewriting(rewrite_ids):
        trial_options = replace(trial_options, trials=trial_options.trial_list())
        for place, name in enumerate(names):
            systems[name] = score(
                enroll[place],
                _entry(test, place),
                model=_entry(model, place),
                train=_entry(train, place),
                trial_options=trial_options,
                num_utts=num_utts,
                selection=selection,
                training=training,
                neighbors=neighbors,
                enrolment=enrolment,
                normalisation=normalisation.of_system(place, train is not None),
            )
            if normalisation.norm != "none" and not is_on_common_scale(source_of(systems[name]).info):
                raise InputError(
                    f"{name}: switched scores share one threshold, so they need T-norm: "
                    f"pass {option('cohort')}, or {option('norm', 'none')}"
                )
    return systems


def _entry(values: Sequence[Value] | None, place: int) -> Value | None:
    return None if values is None else values[place]
