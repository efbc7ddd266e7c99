"""What an experiment file may hold. Keys have the names of the Python functions' options."""

# ruff: noqa: RUF012 (pydantic copies its defaults)

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from dskv.errors import require_choice
from dskv.experiment.fields import Count, File, FileForEach, Location, Section, Seed, Several, one_of
from dskv.metrics.costs import Cost, choose_cost
from dskv.metrics.intervals import DRAWS, LEVEL
from dskv.scoring.normalisation import METHODS
from dskv.scoring.switching import MEASURES
from dskv.scoring.system import ENROLL_RULES
from dskv.training.fitting import SCORER_OPTIONS
from dskv.training.steps import parse_steps

MAX_SIMULATED_VALUES = 1 << 32


class Simulation(Section):
    speakers: Count = 100
    per_speaker: Count = 10
    dim: Annotated[int, Field(ge=1, le=4096)] = 100
    seed: Seed = 0
    world: Seed = 0
    separation: Annotated[float, Field(ge=0)] = 6.0
    tails: float | None = None
    shift: float = 0.0
    specialists: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> "Simulation":
        if self.speakers * self.per_speaker * self.dim > MAX_SIMULATED_VALUES:
            raise ValueError(f"speakers x per_speaker x dim is over the limit of {MAX_SIMULATED_VALUES:,}")
        return self


class Challenge(Section):
    part: Literal["dev", "enroll", "test"]
    scale: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    seed: Seed = 0


class Data(Section):
    path: FileForEach | None = None
    audio: File | None = None
    simulate: Simulation | None = None
    challenge: Challenge | None = None
    utt2spk: Several[File] = []
    metadata: Several[File] = []
    where: str | None = None
    sample: Count | None = None
    channel: Annotated[str | None, BeforeValidator(str)] = None
    skip_bad: bool = False

    @model_validator(mode="after")
    def _check(self) -> "Data":
        self.require_one("path", "audio", "simulate", "challenge")
        self.require_with("audio", "channel", "skip_bad")
        return self


class Extractor(Section):
    """`settings` holds the other feature settings."""

    model: File | None = None
    train: str | None = None
    features: Literal["mfcc", "plp", "mgd"] | None = None
    components: Count | None = None
    dim: Count | None = None
    iterations: Count | None = None
    ubm_iterations: Count | None = None
    seed: Seed = 0
    settings: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check(self) -> "Extractor":
        from dskv.api.speech import SETTING_NAMES

        self.require_one("model", "train")
        self.require_with("train", *self.given("model"))
        for name in self.settings:
            require_choice(name, SETTING_NAMES[1:], "feature setting")
        return self


class Trials(Section):
    enroll: str | None = None
    test: str | None = None
    enroll_map: File | None = None
    enroll_speakers: bool = False
    key: File | None = None
    format: str | None = None
    columns: dict[str, str] | None = None

    @model_validator(mode="after")
    def _check(self) -> "Trials":
        self.require_with("enroll", "test", "enroll_map", "enroll_speakers")
        self.require_with("key", "format", "columns")
        if self.enroll_map and self.enroll_speakers:
            raise ValueError("give enroll_map or enroll_speakers, not both")
        return self


class Costs(Section):
    name: str | None = None
    p_target: Several[float] | None = None
    c_miss: float | None = None
    c_fa: float | None = None

    @model_validator(mode="after")
    def _check(self) -> "Costs":
        self.chosen()
        return self

    def chosen(self) -> Cost:
        return choose_cost(self.name, self.p_target, self.c_miss, self.c_fa)


NamedCost = Annotated[
    Costs, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


class Scoring(Section):
    """The settings of any back end that need no training."""

    enroll_rule: one_of(ENROLL_RULES) | None = None  # type: ignore[valid-type]
    ignore_counts: bool | None = None
    plda_norm: str | None = None
    norm: one_of(METHODS) | None = None  # type: ignore[valid-type]
    cohort: str | None = None
    top: Count | None = None
    cohort_means: bool = False

    @model_validator(mode="after")
    def _check_norm(self) -> "Scoring":
        self.require_with("cohort", "norm")
        self.require_with("norm", "cohort", "top", "cohort_means")
        return self


class Trained(Scoring):
    """Several streams are concatenated. With neither `train` nor `model`, it is plain cosine scoring."""

    stream: Several[str] = []
    train: str | None = None
    model: File | None = None
    steps: Several[str] | None = None
    scorer: one_of(SCORER_OPTIONS) = "cosine"  # type: ignore[valid-type]
    neighbors: Count | None = None
    measure: Literal["cosine", "euclidean"] | None = None
    rank: Count | None = None
    iterations: Count | None = None
    kaldi_conventions: bool = False

    @model_validator(mode="after")
    def _check(self) -> "Trained":
        if self.train and self.model:
            raise ValueError("give train or model, not both")
        self.require_with("train", "steps", "neighbors", "measure", "rank", "iterations", "kaldi_conventions")
        if self.scorer != "cosine":
            self.require_with("train", "scorer")
        parse_steps(self.steps and ",".join(self.steps))
        return self


class Discriminative(Scoring):
    train_dt: str
    train: str
    params: Literal["four", "full"] = "four"
    loss: Literal["logistic", "hinge"] = "logistic"
    pull: float | None = None
    iterations: Count | None = None
    cost: NamedCost | None = None


class Adapted(Scoring):
    adapt: str
    train: str
    method: str = "default"
    params: Literal["four", "full"] | None = None
    cosine_weight: float | None = None
    rounds: Count | None = None
    pull: float | None = None
    quantile: float | None = None
    speakers: Count | None = None
    within_share: float | None = None
    between_share: float | None = None
    weight: float | None = None
    keep_center: bool = False
    cost: NamedCost | None = None

    @model_validator(mode="after")
    def _check(self) -> "Adapted":
        from dskv.training.adapting import METHODS as ADAPTATIONS

        require_choice(self.method, ADAPTATIONS, "adaptation method")
        return self


class Fused(Section):
    """`train` names a set of trials, and `cohort` a set of data."""

    fuse: Annotated[list[str], Field(min_length=1)] | None = None
    calibrate: str | None = None
    weights: list[float] | None = None
    train: str | None = None
    cost: NamedCost | None = None
    quality: Several[str] = []
    cohort: str | None = None
    top: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> "Fused":
        self.require_one("fuse", "calibrate")
        self.require_one("weights", "train")
        self.require_with("train", "cost", "quality", "cohort", "top")
        if self.weights is not None and len(self.weights) != len(inputs_of(self)):
            raise ValueError(f"there are {len(self.weights)} weights for {len(inputs_of(self))} systems")
        return self


class Switched(Section):
    switch: Annotated[list[str], Field(min_length=2)]
    choose_by: one_of(MEASURES) = "euclidean"  # type: ignore[valid-type]
    neighbors: Count | None = None
    standardise: bool | None = None


class Given(Section):
    """Scores from another tool."""

    scores: FileForEach
    format: str | None = None
    columns: dict[str, str] | None = None


def _kind(system: Any) -> str:
    keys = ("train_dt", "adapt", "fuse", "calibrate", "switch", "scores")
    found = next((key for key in keys if isinstance(system, dict) and key in system), "train")
    return found.replace("calibrate", "fuse")


System = Annotated[
    Annotated[Trained, Tag("train")]
    | Annotated[Discriminative, Tag("train_dt")]
    | Annotated[Adapted, Tag("adapt")]
    | Annotated[Fused, Tag("fuse")]
    | Annotated[Switched, Tag("switch")]
    | Annotated[Given, Tag("scores")],
    Discriminator(_kind),
]


def inputs_of(system: Section) -> list[str]:
    """The systems that this one is made from."""
    keys = ("train_dt", "adapt", "calibrate", "fuse", "switch")
    found: Any = next((value for key in keys if (value := getattr(system, key, None)) is not None), [])
    return [found] if isinstance(found, str) else found


class Report(Section):
    trials: Several[str] = []
    systems: list[str] = []
    baseline: str | None = None
    by: Several[str] = []
    ci: bool = True
    level: float = LEVEL
    draws: int = DRAWS
    seed: Seed = 0
    utt2spk: Several[File] = []
    metadata: Several[File] = []


class Table(Section):
    """A row for each system, and a column for each set of trials, condition and figure."""

    title: str
    systems: Annotated[list[str], Field(min_length=1)]
    figures: Several[Literal["eer", "min_dcf", "act_dcf", "cllr", "min_cllr"]] = ["eer", "min_dcf"]
    trials: Several[str] = []
    conditions: Several[str] = ["all"]


class Experiment(Section):
    title: str | None = None
    output: Location | None = None
    save_scores: Literal["zarr", "parquet", "txt", "csv", "tsv"] | None = None
    cost: NamedCost | None = None
    streams: list[str] = []
    extractors: dict[str, Extractor] = {}
    data: dict[str, Data] = {}
    trials: Annotated[dict[str, Trials], Field(min_length=1)]
    systems: Annotated[dict[str, System], Field(min_length=1)]
    report: Report = Field(default_factory=Report)
    tables: list[Table] = []

    @property
    def stream_names(self) -> list[str]:
        """An experiment that names no stream has one, called ""."""
        return self.streams or list(self.extractors) or [""]

    @property
    def evaluated(self) -> list[str]:
        """The report's sets of trials: by default, those that no fusion trains on."""
        training = {system.train for system in self.systems.values() if isinstance(system, Fused)}
        return (
            self.report.trials or [name for name in self.trials if name not in training] or list(self.trials)
        )
