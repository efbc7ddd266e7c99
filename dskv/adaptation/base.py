"""The base class of adaptation methods, and their registry."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from dskv.backend.backend import Backend
from dskv.data.embeddings import Embeddings
from dskv.options import Options
from dskv.registry import Registry


@dataclass(frozen=True)
class AdaptationResult:
    """What an adaptation method returns.

    Parameters
    ----------
    backend
        The adapted back end, or None to keep the old one.
    summary
        A sentence or two on what the method did, or on why it kept the old back end. It is logged, and kept
        in the back end's `history["adaptation"]`.
    history
        More entries for the back end's `history`. Their values must be plain enough for JSON.
    advice
        A sentence on what else the user could try. It is logged after the summary, but is not kept.
    """

    backend: Backend | None
    summary: str
    history: Mapping[str, object] = field(default_factory=dict)
    advice: str = ""


@dataclass(frozen=True)
class Adaptation(Options, ABC):
    """The base class of the methods of `dskv.adapt`.

    A method is a frozen dataclass whose fields are its options. Make it known with `dskv.register`, or with
    an entry point in the group "dskv.adaptations", and test it with `dskv.check_adaptation`.

    Attributes
    ----------
    name
        The name by which users choose it.
    guesses_speakers
        Whether it guesses which vectors share a speaker. Near copies of one segment would pass for a speaker,
        so `dskv.adapt` then merges them first.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import dskv
    >>> @dataclass(frozen=True)
    ... class InDomainCohort(dskv.Adaptation):
    ...     name = "cohort"
    ...     top: int = 50
    ...     def adapt(self, backend, embeddings):
    ...         normalised = backend.with_norm("as", embeddings, top=self.top)
    ...         return dskv.AdaptationResult(normalised, f"The cohort has {len(embeddings)} vectors.")
    >>> adapted = dskv.adapt(dskv.Backend(), dskv.simulate(30, 4, 20), InDomainCohort(top=20))
    >>> adapted.history["adaptation"].partition(": ")[2]
    'The cohort has 120 vectors.'
    """

    name: ClassVar[str]
    guesses_speakers: ClassVar[bool] = False

    @abstractmethod
    def adapt(self, backend: Backend, embeddings: Embeddings) -> AdaptationResult:
        """Adapt a back end to the domain of some vectors, and change neither of them.

        The same input must give the same result. Raise `dskv.InputError` for a back end or a set of vectors
        that the method cannot take.

        Parameters
        ----------
        backend
            The back end to start from.
        embeddings
            The in-domain vectors, which have the back end's dimension. Every function of dskv that takes
            vectors takes them, and `backend.transform(embeddings)` gives them after the steps.

        Returns
        -------
        The new back end, or None to keep the old one, with a summary of what happened.
        """


ADAPTATIONS: Registry[Adaptation] = Registry(
    "adaptation method",
    "dskv.adaptations",
    Adaptation,
    {
        "default": "dskv.adaptation.methods.default:DefaultAdaptation",
        "dt": "dskv.adaptation.methods.dt:UnsupervisedDt",
        "mean-shift": "dskv.adaptation.methods.mean_shift:MeanShift",
        "kaldi": "dskv.adaptation.methods.kaldi:KaldiAdaptation",
        "coral": "dskv.adaptation.methods.coral:Coral",
        "coral+": "dskv.adaptation.methods.coral:CoralPlus",
        "supervised": "dskv.adaptation.methods.supervised:Supervised",
    },
)
