"""What the front end stores: feature settings, a background model and an i-vector extractor."""

import logging
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from dskv.backend.model_store import save_model
from dskv.data.overlap import Seen
from dskv.errors import InputError, option, require_within
from dskv.io.locations import PathLike
from dskv.options import Option, Options

WIDE_BAND = 16_000
# Settings that do something only when another has one of these values.
APPLIES_WITH = {
    "mgd_alpha": ("features", ["mgd"]),
    "mgd_gamma": ("features", ["mgd"]),
    "mgd_lifter": ("features", ["mgd"]),
    "bands": ("features", ["mfcc", "plp"]),
    "norm_frames": ("feature_norm", ["sliding-mean", "gaussian"]),
}
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class FeatureSettings(Options):
    """Features.

    Parameters
    ----------
    features
        The kind of feature: mfcc, plp, or mgd for modified group delay.
    sample_rate
        The rate in Hz to resample to. By default it is the lowest rate in the training audio, but at least
        8000 and at most 16000.
    frame_ms
        The length of a frame, in milliseconds.
    shift_ms
        The time from one frame to the next, in milliseconds.
    cepstra
        The number of coefficients besides the energy.
    energy
        Whether to keep the log energy, as is done by default.
    bands
        The number of mel bands, for mfcc and plp.
    low_hz
        The lowest frequency, in Hz.
    high_hz
        The highest frequency, in Hz. By default it is half the sample rate.
    deltas
        The highest order of deltas, which is 0, 1 or 2.
    vad_db
        A frame is speech if it is within this many decibels of the loud frames. With 0, all frames are.
    feature_norm
        How a recording's frames are normalised: cmvn, mean, sliding-mean, gaussian or none.
    norm_frames
        The window of sliding-mean and gaussian, in frames.
    mgd_alpha
        For mgd, the power to which the result is raised.
    mgd_gamma
        For mgd, the power to which the smoothed spectrum is raised.
    mgd_lifter
        For mgd, the number of cepstra that smooth the spectrum.
    """

    kind: ClassVar[str] = "feature-settings"
    features: Literal["mfcc", "plp", "mgd"] = "mfcc"
    _: KW_ONLY
    sample_rate: Annotated[int | None, Option(least=8000, most=48_000)] = None
    frame_ms: Annotated[float, Option(least=10, most=100)] = 25.0
    shift_ms: Annotated[float, Option(least=1, most=100)] = 10.0
    cepstra: int = 19
    energy: bool = True
    bands: Annotated[int, Option(least=4, most=128)] = 30
    low_hz: float = 20.0
    high_hz: float | None = None
    deltas: Annotated[int, Option(least=0, most=2)] = 2
    vad_db: Annotated[float, Option(least=0, most=200)] = 40.0
    feature_norm: Literal["cmvn", "mean", "sliding-mean", "gaussian", "none"] = "cmvn"
    norm_frames: Annotated[int, Option(least=3, most=10_001)] = 301
    mgd_alpha: Annotated[float, Option(least=0.01, most=1)] = 0.4
    mgd_gamma: Annotated[float, Option(least=0.01, most=1)] = 0.9
    mgd_lifter: Annotated[int, Option(least=1, most=60)] = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within("cepstra", self.cepstra, 1, 60 if self.features == "mgd" else self.bands - 1)
        if self.sample_rate is not None:
            require_within("high_hz", self.top_hz, 200.0, self.rate / 2)
            require_within("low_hz", self.low_hz, 0.0, self.top_hz - 100)

    def require_met_by(
        self, made_with: "FeatureSettings | None", origin: str, *, whole: bool = False
    ) -> None:
        """Refuse features or a model made with other settings than those given or, with `whole`, than all."""
        for name, value in (vars(self) if whole else self.given()).items():
            own = getattr(made_with, name, None)
            if own != value:
                raise InputError(
                    f"{origin} was made with {name} = {own}, where {value} is needed: "
                    "start again from the audio"
                )

    def warn_of_unused(self) -> None:
        """Warn of each setting that was given, but that does nothing for this kind of feature."""
        for name in self.given():
            if name in APPLIES_WITH:
                other, values = APPLIES_WITH[name]
                if getattr(self, other) not in values:
                    needed = " or ".join(option(other, value) for value in values)
                    logger.warning("%s has no effect without %s", option(name), needed)

    def __str__(self) -> str:
        return f"{self.dim}-dimensional {self.features.upper()} at {self.rate:,} Hz"

    @property
    def rate(self) -> int:
        return self.sample_rate or WIDE_BAND

    @property
    def top_hz(self) -> float:
        return self.rate / 2 if self.high_hz is None else self.high_hz

    @property
    def frame_samples(self) -> int:
        return int(self.rate * self.frame_ms / 1000)

    @property
    def shift_samples(self) -> int:
        return int(self.rate * self.shift_ms / 1000)

    @property
    def fft_size(self) -> int:
        return 1 << (self.frame_samples - 1).bit_length()

    @property
    def dim(self) -> int:
        return (self.cepstra + bool(self.energy)) * (self.deltas + 1)


class _Saved:
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as a store, which `dskv.load` opens.

        Parameters
        ----------
        path
            Where to write the result, with a name that ends in .zarr.
        overwrite
            Replace an existing store.
        """
        save_model(self, path, overwrite)

    def __repr__(self) -> str:
        return f"<dskv {self}>"


@dataclass(frozen=True, repr=False, eq=False)
class Ubm(_Saved):
    """A mixture of Gaussians with diagonal covariances. Features made elsewhere have no `settings`."""

    kind: ClassVar[str] = "ubm"
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    settings: FeatureSettings | None = None
    history: dict[str, Any] = field(default_factory=dict)
    seen: tuple[Seen, ...] = ()

    def __str__(self) -> str:
        features = self.settings or f"{self.means.shape[1]}-dimensional features"
        return f"UBM of {len(self.weights):,} components on {features}"

    def facts(self) -> dict[str, Any]:
        settings = asdict(self.settings) if self.settings else {}
        return {"model": str(self), "components": len(self.weights), **settings, "history": self.history}


@dataclass(frozen=True, repr=False, eq=False)
class Extractor(_Saved):
    """An i-vector extractor: a UBM and a total-variability matrix.

    In a segment with i-vector w, take component c's frames in standard deviations from its mean. After
    `whitening[c]` they have the mean `matrix[c] @ w` and unit covariance.
    """

    kind: ClassVar[str] = "extractor"
    ubm: Ubm
    whitening: np.ndarray
    matrix: np.ndarray
    history: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"extractor of {self.dim}-dimensional i-vectors, with a {self.ubm}"

    @property
    def dim(self) -> int:
        return self.matrix.shape[2]

    def facts(self) -> dict[str, Any]:
        history = {"ubm": self.ubm.history, **self.history}
        return self.ubm.facts() | {"model": str(self), "dim": self.dim, "history": history}
