"""The back end: one chain from embeddings to scores, and the ways to change it without training."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias, TypeVar, get_args

import numpy as np

from dskv.backend.backend_scores import BackendScores
from dskv.backend.calibration import Calibration, LinearMap
from dskv.backend.enrolment import EnrolledModels, models_of
from dskv.backend.model_store import load_model, save_model
from dskv.backend.normalisation import ADAPTIVE, DEFAULT_TOP, Normalisation
from dskv.backend.parts import EnrollRule, describe, require_dim
from dskv.backend.preparing import transformed
from dskv.backend.scorers.base import Scorer
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.plda import Plda, without_calibration
from dskv.backend.scorers.snns import Snns
from dskv.backend.settings import EnrolmentOptions, NormalisationOptions, TrialOptions
from dskv.backend.transforms import Chain
from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.overlap import Seen, seen_in
from dskv.errors import InputError, command, option, require_choice
from dskv.inputs.conversion import as_embeddings, is_path
from dskv.inputs.datasets import embeddings_dataset
from dskv.inputs.types import EmbeddingsLike, EnrolmentLike, LabelTable, OutputPath
from dskv.io.file_identity import same_file
from dskv.io.locations import PathLike
from dskv.options import Option, takes_options
from dskv.scoring.pairing import with_rule_of
from dskv.scoring.scores import Scores, narrowed, source_of

if TYPE_CHECKING:
    import xarray

    from dskv.backend.gallery import Gallery
    from dskv.backend.verifying import Verification

SomeScorer = TypeVar("SomeScorer", bound=Scorer)
logger = logging.getLogger("dskv")


@dataclass(frozen=True, eq=False, repr=False)
class Backend:
    """A chain from embeddings to scores: steps, scorer, enrolment, normalisation, calibration, threshold.

    `Backend()` is plain cosine scoring. Others come from `dskv.train`, `dskv.load`, `dskv.import_kaldi` and
    `dskv.import_wespeaker`. A back end never changes: its `with_` methods return a new one.

    Attributes
    ----------
    dim
        The dimension of the vectors that it takes, or None for any.
    chain
        The fitted steps, in the order in which they apply.
    scorer
        What scores a pair of vectors after the steps.
    enroll_rule
        What a model of several vectors is: "mean", "raw-mean" or "mean-score".
    ignore_counts
        Whether PLDA scores a mean as one vector.
    normalisation
        The score normalisation with its cohort, or None.
    history
        The record of its training.
    seen
        Hashes of the data that shaped it, by which it warns of trials that share some.
    calibration
        The `scale` and `offset` that turn the normalised scores into log likelihood ratios, or None.
    threshold
        The lowest final score that accepts a trial, or None.

    Examples
    --------
    >>> import dskv
    >>> scores = dskv.Backend().score([[1.0, 0.0]], [[2.0, 0.0], [0.0, 3.0]])
    >>> scores.to_numpy().tolist()
    [[1.0, 0.0]]
    """

    kind: ClassVar[str] = "system"
    dim: int | None = None
    chain: Chain = ()
    scorer: Scorer = field(default_factory=Cosine)
    enroll_rule: EnrollRule = "mean"
    ignore_counts: bool = False
    normalisation: Normalisation | None = None
    history: dict[str, Any] = field(default_factory=dict)
    seen: tuple[Seen, ...] = field(default=(), compare=False)
    calibration: Calibration | None = field(default=None, metadata={"since_format": 3})
    threshold: float | None = field(default=None, metadata={"since_format": 3})

    def __post_init__(self) -> None:
        require_choice(self.enroll_rule, get_args(EnrollRule), "enrolment rule")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise InputError(f"a threshold must be a finite number, not {self.threshold}")

    def __str__(self) -> str:
        described = describe(self)
        parts = [described[name] for name in ("steps", "scorer", "normalisation")]
        parts += [f"{name} {described[name]}" for name in ("calibration", "threshold") if name in described]
        return ", then ".join(filter(None, parts))

    def __repr__(self) -> str:
        return f"<dskv.Backend: {self}>"

    @property
    def is_llr(self) -> bool:
        """Whether its scores are log likelihood ratios."""
        return self.calibration is not None or (self.scorer.is_llr and self.normalisation is None)

    def facts(self) -> dict[str, Any]:
        """Describe the back end, as the command `info` does.

        Returns
        -------
        Its dimension, a line of text for each of its parts, any threshold, and the record of its training.
        """
        threshold = {} if self.threshold is None else {"threshold": self.threshold}
        return {"dim": self.dim, **describe(self), **threshold, **self.history}

    @takes_options
    def score(
        self,
        enroll: EmbeddingsLike,
        test: EmbeddingsLike | None = None,
        *,
        trial_options: TrialOptions,
        num_utts: LabelTable | None = None,
        rewrite_ids: Rewrites = None,
    ) -> Scores:
        """Score every model against every test, or the trials of a list.

        Parameters
        ----------
        enroll
            The enrolment vectors.
        test
            The test vectors. Without them, and without a way to make models, each pair of the enrolment
            vectors is scored once.
        num_utts
            If each enrolment vector is already a speaker's mean, this tells PLDA how many vectors were
            averaged, as Kaldi's num_utts.ark does.

            A mapping also serves.
        rewrite_ids
            Rewrites the ids of every file that this call reads, as for `dskv.read_embeddings`.

        Returns
        -------
        The scores, which are computed only when they are used.

        Examples
        --------
        >>> import dskv
        >>> len(dskv.Backend().score(dskv.simulate(speakers=5, per_speaker=2, dim=8)))
        45
        """
        with rewriting(rewrite_ids):
            enrolled = as_embeddings(enroll, "the enrolment set")
            tests = None
            if test is not None:
                tests = enrolled if is_same_input(test, enroll) else as_embeddings(test, "the test set")
            models = models_of(enrolled, trial_options.enrolment(enrolled), num_utts, tests is not None)
            scores = Scores(BackendScores(self, models, tests), trial_options.trial_list())
        return narrowed(scores, trial_options.pairs)

    def verify(self, enrolment: EmbeddingsLike, test: EmbeddingsLike) -> "Verification":
        """Score one trial at once, in this thread. The score is the one that `score` gives, bit for bit.

        Parameters
        ----------
        enrolment
            One vector, or several of one speaker, which make one model by the `enroll_rule`.
        test
            One vector.

        Returns
        -------
        The score, and the decision if the back end has a threshold.

        Examples
        --------
        >>> import dskv
        >>> dskv.Backend().with_threshold(0.5).verify([[1, 1], [1, -1]], [2, 0])
        Verification(score=1.0, accepted=True, threshold=0.5)
        """
        from dskv.backend.verifying import verify

        return verify(self, enrolment, test)

    def enroll(
        self,
        embeddings: EmbeddingsLike | None = None,
        *,
        enroll_map: EnrolmentLike | None = None,
        enroll_speakers: bool = False,
        num_utts: LabelTable | None = None,
    ) -> "Gallery":
        """Prepare some models once, to identify one test at a time among them.

        Parameters
        ----------
        embeddings
            The enrolment vectors. By default each is a model. Without any, the gallery starts empty.
        enroll_map, enroll_speakers, num_utts
            As for `Backend.score`.

        Returns
        -------
        The gallery, which holds a copy of the vectors in memory.

        Examples
        --------
        >>> import dskv
        >>> dskv.Backend().enroll(dskv.simulate(20, 5, 8), enroll_speakers=True)
        <dskv.Gallery: 20 models, cosine>
        """
        from dskv.backend.gallery import Gallery

        gallery = Gallery(self)
        if embeddings is not None:
            gallery.add(embeddings, enroll_map=enroll_map, enroll_speakers=enroll_speakers, num_utts=num_utts)
        elif enroll_map is not None or enroll_speakers or num_utts is not None:
            raise InputError("models cannot be made without the enrolment embeddings")
        return gallery

    @takes_options
    def sweep(
        self,
        enroll: EmbeddingsLike,
        test: EmbeddingsLike | None = None,
        *,
        neighbors: Sequence[int],
        trial_options: TrialOptions,
        num_utts: LabelTable | None = None,
        rewrite_ids: Rewrites = None,
    ) -> dict[int, Scores]:
        """Score by SNNS with several numbers of neighbours, from one pass over the similarities.

        Parameters
        ----------
        enroll, test, num_utts, rewrite_ids
            As for `Backend.score`.
        neighbors
            The numbers of neighbours.

        Returns
        -------
        The scores for each number.
        """
        scores = self.score(
            enroll, test, trial_options=trial_options, num_utts=num_utts, rewrite_ids=rewrite_ids
        )
        return sweep(scores, neighbors)

    def transform(self, embeddings: EmbeddingsLike) -> "xarray.Dataset":
        """Apply the steps to some vectors.

        Parameters
        ----------
        embeddings
            The vectors.

        Returns
        -------
        xarray.Dataset
            The new `vector(segment, dim)`, in memory and in the same order, with the ids and the metadata.
            `.vector.values` is the bare matrix.

        Examples
        --------
        >>> import dskv
        >>> data = dskv.simulate(20, 5, 8)
        >>> reduced = dskv.train(data, "lda:4").transform(data)
        >>> reduced.vector.shape, reduced.speaker.equals(data.speaker)
        ((100, 4), True)
        """
        vectors = as_embeddings(embeddings, "the set of vectors")
        require_dim(self, vectors)
        return embeddings_dataset(vectors, transformed(self, vectors).vectors)

    @takes_options
    def with_norm(self, normalisation: NormalisationOptions) -> "Backend":
        """Add, change or drop the score normalisation.

        Returns
        -------
        The new back end. If its scores differ, it has no calibration and no threshold.

        Examples
        --------
        >>> import dskv
        >>> normalised = dskv.Backend().with_norm("as", dskv.simulate(50, 2, 8), top=20)
        >>> print(normalised)
        cosine, then as-norm (top 20 of 100 cohort vectors)
        >>> print(normalised.with_norm("z"))
        cosine, then z-norm (100 cohort vectors)
        >>> print(normalised.with_norm("none"))
        cosine
        """
        if normalisation.cohort is not None:
            return _with_new_cohort(self, normalisation)
        chosen = _with_own_cohort(self.normalisation, normalisation)
        if chosen is self.normalisation:
            return self
        return uncalibrated(replace(self, normalisation=chosen), "another normalisation")

    @takes_options
    def with_options(self, *, enrolment: EnrolmentOptions, neighbors: int | None = None) -> "Backend":
        """Change the settings that need no training. Those that are not given stay as they are.

        Parameters
        ----------
        neighbors
            For SNNS: the number of neighbours.

        Returns
        -------
        The new back end. If a setting differs, it has no calibration and no threshold.
        """
        changes: dict[str, Any] = {}
        if enrolment.enroll_rule not in (None, self.enroll_rule):
            changes["enroll_rule"] = enrolment.enroll_rule
        ignore_counts = enrolment.ignores_counts()
        if ignore_counts not in (None, self.ignore_counts):
            changes["ignore_counts"] = ignore_counts
        if ignore_counts is False and not self.scorer.uses_counts:
            asked = enrolment.true_counts_option()
            logger.warning(
                "%s has no effect: the scorer %s does not use the number of enrolment vectors",
                asked,
                self.scorer,
            )
        if enrolment.plda_norm is not None:
            plda = _scorer_for("plda_norm", self, Plda)
            if enrolment.plda_norm != plda.length_norm:
                plda = without_calibration(plda, "another length norm")
                changes["scorer"] = replace(plda, length_norm=enrolment.plda_norm)
        if neighbors is not None:
            snns = _scorer_for("neighbors", self, Snns)
            if neighbors != snns.neighbors:
                changes["scorer"] = replace(snns, neighbors=neighbors)
        return uncalibrated(replace(self, **changes), "another setting") if changes else self

    def with_calibration(self, calibration: LinearMap | PathLike | None) -> "Backend":
        """Make the scores log likelihood ratios, by a calibration that applies after everything else.

        Parameters
        ----------
        calibration
            What `dskv.calibrate` returns for this back end's scores, without quality measures, or the path
            where that was saved. If the back end is calibrated already, it applies to the calibrated scores.
            None removes the calibration.

        Returns
        -------
        The new back end. If its scores differ, it has no threshold.

        Examples
        --------
        >>> import dskv
        >>> cosine, dev = dskv.Backend(), dskv.simulate(40, 5, 20)
        >>> calibrated = cosine.with_calibration(dskv.calibrate(cosine.score(dev)))
        >>> cosine.is_llr, calibrated.is_llr
        (False, True)
        """
        chosen = None
        if calibration is not None:
            chosen = Calibration.of(load_model(calibration) if is_path(calibration) else calibration)
            if self.calibration is not None:
                chosen = self.calibration.then(chosen)
        if chosen is self.calibration:
            return self
        return replace(
            uncalibrated(replace(self, calibration=None), "another calibration"), calibration=chosen
        )

    @takes_options
    def with_threshold(self, threshold: float | None) -> "Backend":
        """Set the threshold for decisions, which is saved with the back end and with its scores.

        Parameters
        ----------
        threshold
            The lowest score that accepts a trial, after any normalisation and calibration. None removes it.

        Returns
        -------
        The new back end, with the same scores.

        Examples
        --------
        >>> import dskv
        >>> print(dskv.Backend().with_threshold(0.35))
        cosine, then threshold 0.35
        """
        return replace(self, threshold=None if threshold is None else float(threshold))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the back end to a store, which `dskv.load` opens.

        Parameters
        ----------
        path
            Where to write the result, with a name that ends in .zarr.
        overwrite
            Replace an existing store.
        """
        save_model(self, path, overwrite)

    @takes_options
    def export_kaldi(
        self,
        mean: Annotated[OutputPath, Option(metavar="FILE")],
        transform: Annotated[OutputPath, Option(metavar="FILE")],
        plda: Annotated[OutputPath, Option(metavar="FILE")],
        *,
        text: bool = False,
        overwrite: bool = False,
    ) -> str:
        """Write a generative PLDA back end as Kaldi's three model files.

        The files cannot hold a calibration or a threshold, and dskv warns if the back end has one.

        Parameters
        ----------
        mean
            Where to write the mean.
        transform
            Where to write the transform.
        plda
            Where to write the PLDA.
        text
            Write the files as text, not in Kaldi's binary form.
        overwrite
            Replace existing files.

        Returns
        -------
        The shell commands that give this back end's scores with Kaldi, calibration included.
        """
        from dskv.backend.exporting import export_kaldi

        return export_kaldi(self, {"mean": mean, "transform": transform, "plda": plda}, text, overwrite)


BackendLike: TypeAlias = Annotated[Backend | PathLike, Option(reads="model")]


def sweep(scores: Scores, neighbors: Sequence[int]) -> dict[int, Scores]:
    """Score the same trials by SNNS with several numbers of neighbours, from one pass over the similarities.

    Parameters
    ----------
    scores
        The scores of an SNNS back end, from `dskv.score` or `Backend.score`.
    neighbors
        The numbers of neighbours.

    Returns
    -------
    The scores for each number.

    Examples
    --------
    >>> import dskv
    >>> dev, test = dskv.simulate(50, 4, 10), dskv.simulate(10, 3, 10, seed=1)
    >>> list(dskv.sweep(dskv.score(test, train=dev, scorer="snns", neighbors=20), [20, 50]))
    [20, 50]
    """
    source = source_of(scores)
    if not (isinstance(source, BackendScores) and isinstance(source.backend, Backend)):
        raise InputError(f"a sweep needs the scores of a back end, but {source.info.origin} has no vectors")
    sizes = tuple(map(int, np.ravel(neighbors)))
    swept = {}
    for size in sizes:
        backend = source.backend.with_options(neighbors=size)
        snns = replace(_scorer_for("neighbors", backend, Snns), sweep=sizes)
        backend = replace(backend, scorer=snns)
        swept[size] = Scores(with_rule_of(source, source.scored_by(backend)), scores.trials)
    return swept


def as_backend(model: BackendLike) -> Backend:
    """Return a back end, or the one at a path. Any other kind of model is an error."""
    if isinstance(model, Backend):
        return model
    if not is_path(model):
        raise InputError(
            f"expected a back end that scores embeddings, or its path, not {type(model).__name__}"
        )
    opened = load_model(model)
    if isinstance(opened, Backend):
        return opened
    use = f"{command('extract')} or {command('score-gmm')}, on audio"
    if opened.kind == "fusion":
        use = f"{command('apply', 'Fusion.apply')}, on scores"
    raise InputError(
        f"{model} holds a model of the kind {opened.kind!r}, which does not score embeddings: use {use}"
    )


def with_settings(
    backend: Backend, enrolment: EnrolmentOptions, normalisation: NormalisationOptions
) -> Backend:
    """Apply both groups of options. Enrolment comes first, because its rule makes the cohort's means."""
    return backend.with_options(enrolment=enrolment).with_norm(normalisation=normalisation)


def uncalibrated(backend: Backend, change: str) -> Backend:
    """Return the back end without the calibration and threshold that a `change` of its scores outdates."""
    held = [name for name in ("calibration", "threshold") if getattr(backend, name) is not None]
    if not held:
        return backend
    logger.warning("dropped the model's %s, because %s changes its scores", " and ".join(held), change)
    return replace(backend, calibration=None, threshold=None)


def having_seen(backend: Backend, role: str, embeddings: Embeddings) -> Backend:
    """Return the back end with a record of data that served it in this `role`. A cohort replaces the last."""
    earlier = backend.seen
    if role == "cohort":
        earlier = tuple(each for each in earlier if each.role != "cohort")
    return replace(backend, seen=(*earlier, seen_in(role, embeddings)))


def is_same_input(first: object, second: object) -> bool:
    """Whether two arguments are one object or name one file, which is then read only once."""
    return first is second or (is_path(first) and is_path(second) and same_file(first, second))


def _scorer_for(name: str, backend: Backend, kind: type[SomeScorer]) -> SomeScorer:
    """The back end's scorer, if it is of the `kind` that has the option of this `name`."""
    if not isinstance(backend.scorer, kind):
        raise InputError(f"{option(name)} is for {kind.kind} models, but the scorer is {backend.scorer}")
    return backend.scorer


def _with_new_cohort(backend: Backend, options: NormalisationOptions) -> Backend:
    assert options.norm is not None and options.norm != "none"
    cohort = as_embeddings(options.cohort, "the cohort")
    require_dim(backend, cohort)
    members: Embeddings | EnrolledModels = cohort
    if options.cohort_means:
        speakers = cohort.speakers(option("cohort_means"))
        members = EnrolledModels.of(cohort, Enrolment(speakers, cohort.ids, cohort.origin))
    top = DEFAULT_TOP if options.top is None and options.norm in ADAPTIVE else options.top
    normalisation = Normalisation(options.norm, transformed(backend, members), top)
    normalised = having_seen(replace(backend, dim=cohort.dim, normalisation=normalisation), "cohort", cohort)
    return uncalibrated(normalised, "another normalisation")


def _with_own_cohort(held: Normalisation | None, options: NormalisationOptions) -> Normalisation | None:
    """The normalisation that options with no cohort make of the `held` one. If they change nothing, it."""
    if options.norm == "none":
        return None
    if options.cohort_means:
        raise InputError(f"{option('cohort_means')} needs the cohort's vectors: pass {option('cohort')}")
    if options.norm is None and options.top is None:
        return held
    if held is None:
        raise InputError(
            f"{option('norm')} and {option('top')} need {option('cohort')}, "
            f"{option('norm')} with training vectors, or a model that holds a cohort"
        )
    method, top = options.norm or held.method, options.top
    if top is None and method in ADAPTIVE:
        top = held.top or DEFAULT_TOP
    return held if (method, top) == (held.method, held.top) else replace(held, method=method, top=top)
