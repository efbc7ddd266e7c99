"""The calibration that a back end applies to its scores."""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from dskv.data.overlap import Seen
from dskv.errors import InputError, command


@runtime_checkable
class LinearMap(Protocol):
    """What a back end reads of a `dskv.Fusion`, where these attributes are described."""

    @property
    def weights(self) -> np.ndarray: ...

    @property
    def offset(self) -> float: ...

    @property
    def prior(self) -> float | None: ...

    @property
    def negated(self) -> tuple[str, ...]: ...

    @property
    def seen(self) -> tuple[Seen, ...]: ...


@dataclass(frozen=True, eq=False)
class Calibration:
    """The increasing map `scale * score + offset`, from a back end's scores to log likelihood ratios.

    `prior` is the effective target prior that it was trained for, and `seen` records its training data.
    """

    kind: ClassVar[str] = "calibration"
    scale: float
    offset: float
    prior: float
    seen: tuple[Seen, ...] = ()

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and math.isfinite(self.offset)):
            raise InputError(
                "a back end's calibration must be finite, and must keep higher scores higher, but this one "
                f"is {self}"
            )

    def __str__(self) -> str:
        return f"{self.scale:.6g} x score {'-' if self.offset < 0 else '+'} {abs(self.offset):.6g}"

    @classmethod
    def of(cls, trained: object) -> "Calibration":
        """Return the calibration that `dskv.calibrate` trained, or refuse what a back end cannot hold."""
        if not isinstance(trained, LinearMap):
            raise InputError(f"expected a calibration from {command('calibrate')}, not {trained!r}")
        if len(trained.weights) != 1:
            raise InputError(
                "a back end can hold only a calibration of one system, with no quality measures, but this is "
                f"{trained}"
            )
        if trained.prior is None:
            raise InputError(f"fixed weights are not a calibration: train one with {command('calibrate')}")
        if trained.negated:
            raise InputError(
                "this calibration was trained on negated scores, so it does not fit a back end's own scores"
            )
        return cls(float(trained.weights[0]), float(trained.offset), trained.prior, trained.seen)

    def then(self, later: "Calibration") -> "Calibration":
        """Return the one map that applies this calibration and then a `later` one."""
        offset = later.scale * self.offset + later.offset
        return Calibration(later.scale * self.scale, offset, later.prior, self.seen + later.seen)
