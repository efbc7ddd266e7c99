"""What the code that computes scores needs of a back end."""

from dataclasses import Field
from typing import Any, ClassVar, Literal, Protocol

from dskv.backend.calibration import Calibration
from dskv.backend.normalisation import Normalisation
from dskv.backend.scorers.base import Scorer
from dskv.backend.transforms import Chain
from dskv.data.overlap import Seen
from dskv.errors import InputError

EnrollRule = Literal["mean", "raw-mean", "mean-score"]


class BackendParts(Protocol):
    """The fields of `dskv.Backend`, for the modules that its methods call. They are described there."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def dim(self) -> int | None: ...

    @property
    def chain(self) -> Chain: ...

    @property
    def scorer(self) -> Scorer: ...

    @property
    def enroll_rule(self) -> EnrollRule: ...

    @property
    def ignore_counts(self) -> bool: ...

    @property
    def normalisation(self) -> Normalisation | None: ...

    @property
    def seen(self) -> tuple[Seen, ...]: ...

    @property
    def calibration(self) -> Calibration | None: ...

    @property
    def threshold(self) -> float | None: ...

    @property
    def is_llr(self) -> bool: ...


class SomeVectors(Protocol):
    """What messages need of a set of vectors."""

    @property
    def dim(self) -> int: ...

    @property
    def origin(self) -> str: ...


def takes_counts(backend: BackendParts) -> bool:
    """Whether the scorer is told how many vectors each model is the mean of."""
    return backend.scorer.uses_counts and not backend.ignore_counts and backend.enroll_rule != "mean-score"


def require_dim(backend: BackendParts, embeddings: SomeVectors) -> None:
    """Refuse vectors of another dimension than the back end takes."""
    if backend.dim is not None and embeddings.dim != backend.dim:
        raise InputError(
            f"{embeddings.origin} has {embeddings.dim} dimensions but the model takes {backend.dim}: "
            "use vectors from the extractor that the model was made for"
        )


def seen_in_use(backend: BackendParts) -> tuple[Seen, ...]:
    """Return the records of the data behind the scores. A cohort counts only while it normalises them."""
    used = tuple(each for each in backend.seen if each.role != "cohort" or backend.normalisation is not None)
    return used if backend.calibration is None else used + backend.calibration.seen


def describe(backend: BackendParts) -> dict[str, str | None]:
    """Return a line of text for each part, as results and stores of scores record it."""
    counts = ", counts ignored" if backend.ignore_counts else ""
    described = {
        "steps": ",".join(map(str, backend.chain)),
        "scorer": str(backend.scorer),
        "enroll_rule": backend.enroll_rule + counts,
        "normalisation": None if backend.normalisation is None else str(backend.normalisation),
    }
    if backend.calibration is not None:
        described["calibration"] = str(backend.calibration)
    if backend.threshold is not None:
        described["threshold"] = f"{backend.threshold:.6g}"
    return described
