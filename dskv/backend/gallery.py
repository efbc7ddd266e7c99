"""A gallery: models that are prepared once, and then searched one test at a time.

Its contents never change in place. A change builds new contents, which share most of their parts with the
old, and puts them in place in one step. So a search takes no lock, and sees all of a change or none of it.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl

from dskv import kernels
from dskv.backend.backend_scores import distinct_counts
from dskv.backend.enrolment import EnrolledModels, GroupedBlock, expand, models_of
from dskv.backend.model_store import load_model, save_model
from dskv.backend.near_parallel import sample_runs
from dskv.backend.parts import BackendParts, describe, require_dim
from dskv.backend.prepared import Prepared, join_prepared
from dskv.backend.preparing import STRIP_ROWS
from dskv.backend.ready import Enrolled, ReadyBackend, Vectors, as_set, made_ready
from dskv.backend.settings import TrialOptions
from dskv.backend.verifying import Verification, decided
from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.data.ids import are_row_numbers, as_text
from dskv.engine import parallel
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.types import EmbeddingsLike, EnrolmentLike, LabelTable
from dskv.io.locations import PathLike
from dskv.options import Option, takes_options
from dskv.options.declaring import plain_scalar
from dskv.scoring.screening import product_form

# A change copies a part, and a search spends some Python on each.
PART_MODELS = 1 << 15
# A smaller part is scored whole in the time that a screen takes to start.
LEAST_SCREENED = 2048
# The first floor comes from the exact scores of so many models, or of so many for each of the k.
FIRST_MODELS, FIRST_MODELS_A_MATCH = 512, 16
SAMPLE_TESTS = 128
ORIGIN = "the gallery"

ModelBlock = Prepared | GroupedBlock


@dataclass(frozen=True)
class Identification:
    """What `Gallery.identify` found for one test. In an `if`, it is true when somebody was identified.

    Attributes
    ----------
    model
        The id of the best model. It is None, for nobody, if that model's score is under the threshold or the
        gallery is empty.
    models, scores
        The ids of the best models and their scores, best first, whether or not they reach the threshold.
    threshold
        The back end's threshold, or None.
    """

    model: str | None
    models: list[str]
    scores: list[float]
    threshold: float | None

    def __bool__(self) -> bool:
        return self.model is not None


class Gallery:
    """Enrolled models, prepared once, to be searched one test at a time. `Backend.enroll` makes one.

    Its scores are those that `Backend.score` gives for the same models. Any number of threads may search it
    and change it at once. `len` counts the models, `in` looks for an id, and a loop gives the ids.

    Parameters
    ----------
    backend
        What scores the trials. A new gallery is empty.

    Examples
    --------
    >>> import dskv
    >>> gallery = dskv.Backend().with_threshold(0.5).enroll({"ann": [1, 0, 0], "bob": [0, 1, 0]})
    >>> gallery.identify([0, 2, 0], k=2)
    Identification(model='bob', models=['bob', 'ann'], scores=[1.0, 0.0], threshold=0.5)
    >>> gallery.identify([0, 0, 1]).model is None
    True
    >>> gallery.add([0, 0, 3], model="cy")
    >>> gallery.identify([0, 0, 1]).model
    'cy'
    """

    def __init__(self, backend: BackendParts) -> None:
        if not hasattr(backend, "scorer"):
            raise InputError(
                f"a gallery needs a back end, not {type(backend).__name__}: dskv.load opens a saved one"
            )
        self._backend = backend
        self._contents = _Contents(())
        self._changing = threading.Lock()

    @property
    def backend(self) -> Any:
        """The `Backend` that scores the trials."""
        return self._backend

    @property
    def ids(self) -> list[str]:
        """The ids of the models, in the order in which they were added."""
        return [name for part in self._contents.parts for name in part.enrolled.ids.to_list()]

    def __len__(self) -> int:
        return sum(len(part) for part in self._contents.parts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, model: object) -> bool:
        return self._contents.find(str(model)) is not None

    def __repr__(self) -> str:
        return f"<dskv.Gallery: {len(self):,} model{'' if len(self) == 1 else 's'}, {self._backend}>"

    def __reduce__(self) -> tuple:
        return _restored, (self._record(),)

    @takes_options
    def identify(self, test: EmbeddingsLike, k: Annotated[int, Option(least=1)] = 1) -> Identification:
        """Find a test's best models, exactly. Equal scores go to the model that was added first.

        Parameters
        ----------
        test
            One vector.
        k
            The number of models to list. A smaller gallery lists all that it has.

        Returns
        -------
        Who it is, or nobody, with the best models and their scores.
        """
        contents, threshold = self._contents, self._backend.threshold
        models, scores = contents.best(Vectors.of_test(test, self._backend, contents.dim), k)
        is_somebody = bool(models) and (threshold is None or scores[0] >= threshold)
        return Identification(models[0] if is_somebody else None, models, scores, threshold)

    def verify(self, model: str, test: EmbeddingsLike) -> Verification:
        """Score a test against the one model that it claims to be.

        Parameters
        ----------
        model
            The id of an enrolled model.
        test
            One vector.

        Returns
        -------
        The score, and the decision if the back end has a threshold.
        """
        if isinstance(model, list | tuple) or getattr(model, "ndim", 0) > 0:
            raise InputError("Gallery.verify takes the id of a model first, and then the test's vector")
        contents = self._contents
        found = contents.find(str(model))
        if found is None:
            raise InputError(f"{ORIGIN} has no model {str(model)!r}")
        number, row = found
        tests = Vectors.of_test(test, self._backend, contents.dim)
        part = contents.parts[number].precise if contents.needs_precision(tests) else contents.parts[number]
        return decided(part.scores(part.ready.tests(tests), np.array([row])), self._backend.threshold)

    def add(
        self,
        embeddings: EmbeddingsLike,
        *,
        model: str | None = None,
        enroll_map: EnrolmentLike | None = None,
        enroll_speakers: bool = False,
        num_utts: LabelTable | None = None,
        replace: bool = False,
    ) -> None:
        """Enrol more models. If there is an error, the gallery stays as it was.

        Parameters
        ----------
        embeddings
            The enrolment vectors. By default each is a model, under its own id. Only an empty gallery takes
            vectors without ids, under their row numbers.
        model
            Make one model of all the vectors, under this id. A single vector will then do.
        enroll_map, enroll_speakers, num_utts
            As for `Backend.score`.
        replace
            Let a new model take the place of one that has its id. Otherwise that is an error.
        """
        grouping = TrialOptions(enroll_map=enroll_map, enroll_speakers=enroll_speakers)
        new, are_groups, origin = _read_models(self._backend, embeddings, model, grouping, num_utts)
        with self._changing:
            contents = self._contents
            if contents.dim not in (None, dim := new.vectors.shape[1]):
                raise InputError(f"{origin} has {dim} dimensions but {ORIGIN} has {contents.dim}")
            if contents.parts and model is None and not are_groups and _has_no_ids(embeddings, new):
                raise InputError(
                    f"{origin} has no ids, so each vector would be a model under its row number: pass "
                    f"{option('model')} to enrol them as one speaker, or a dict from ids to vectors"
                )
            held = contents.held_among(new.ids)
            if len(held) and not replace:
                raise InputError(
                    f"{ORIGIN} already has a model {held[0]!r}: give the new one another id, "
                    f"or pass {option('replace', True)}"
                )
            parts = _without(contents.parts, held)
            self._contents = _settled(self._backend, parts, are_groups or contents.are_groups, new, origin)

    def remove(self, models: str | Iterable[str]) -> None:
        """Remove models, with their vectors. If one is not there, none is removed.

        Parameters
        ----------
        models
            An id, or several.
        """
        given: Any = plain_scalar(models)
        is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        ids = as_text(list(given) if is_several else [given], "the models to remove")
        with self._changing:
            contents = self._contents
            absent = ids.filter(~_is_among(ids, contents.held_among(ids)))
            if len(absent):
                raise InputError(f"{ORIGIN} has no model {absent[0]!r}")
            self._contents = _settled(self._backend, _without(contents.parts, ids), contents.are_groups)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the back end and the enrolment vectors to a store, which `dskv.load` opens.

        Parameters
        ----------
        path
            Where to write the result, with a name that ends in .zarr.
        overwrite
            Replace an existing store.
        """
        save_model(self._record(), path, overwrite, store_kind="gallery")

    def _record(self) -> "GalleryRecord":
        contents = self._contents
        enrolled = Enrolled.joined([part.enrolled for part in contents.parts]) if contents.parts else None
        return GalleryRecord(self._backend, enrolled, contents.are_groups)


@dataclass(frozen=True)
class GalleryRecord:
    """What a store holds of a gallery. Prepared vectors depend on the release, so they are made again."""

    kind: ClassVar[str] = "gallery"
    backend: BackendParts = field(metadata={"since_format": 4})
    enrolled: Enrolled | None
    are_groups: bool

    def facts(self) -> dict[str, object]:
        """Describe the gallery, as the command `info` does."""
        count, vectors, dim = 0, 0, self.backend.dim
        if self.enrolled is not None:
            count, (vectors, dim) = len(self.enrolled), self.enrolled.vectors.shape
        threshold = {} if self.backend.threshold is None else {"threshold": self.backend.threshold}
        return {"models": count, "vectors": vectors, "dim": dim, **describe(self.backend), **threshold}


def load_gallery(path: PathLike) -> Gallery:
    """Return the gallery in a store."""
    return _restored(load_model(path, store_kind="gallery"))


def _restored(record: GalleryRecord) -> Gallery:
    gallery = Gallery(record.backend)
    gallery._contents = _settled(record.backend, [], record.are_groups, record.enrolled)
    return gallery


def _read_models(
    backend: BackendParts,
    value: object,
    model: str | None,
    grouping: TrialOptions,
    num_utts: LabelTable | None,
) -> tuple[Enrolled, bool, str]:
    """Return the models that a caller gave, whether they are scored as groups, and their name in messages."""
    role = "the enrolment"
    if model is not None:
        if grouping.enroll_map is not None or grouping.enroll_speakers or num_utts is not None:
            raise InputError(
                f"{option('model')} makes one model of all the vectors, so leave out the other options that "
                "group them into models"
            )
        members = Vectors.of(value, role, backend)
        one = Enrolled.as_one(as_text([model], "the model's id").rename("id"), members)
        return one, len(members.vectors) > 1, members.origin
    if as_set(value, role) is not value and not hasattr(value, "coords"):
        raise InputError(f"a single vector needs an id: pass {option('model')} to Gallery.add, or a dict")
    embeddings = as_embeddings(as_set(value, role), role)
    require_dim(backend, embeddings)
    models = models_of(embeddings, grouping.enrolment(embeddings), num_utts, has_tests=True)
    distinct_counts(backend, models)  # It refuses counts that would have no effect.
    return Enrolled.of(models, backend.enroll_rule), isinstance(models, EnrolledModels), embeddings.origin


def _has_no_ids(value: object, models: Enrolled) -> bool:
    """Whether the models have only row numbers. The keys of a mapping are ids, even if they are numbers."""
    return not isinstance(value, Mapping) and are_row_numbers(models.ids)


@dataclass(frozen=True)
class _Part:
    """Some of a gallery's models, as they were given and as `ready` prepared them."""

    ready: ReadyBackend
    enrolled: Enrolled
    block: ModelBlock

    def __len__(self) -> int:
        return len(self.enrolled)

    @classmethod
    def of(cls, ready: ReadyBackend, enrolled: Enrolled, origin: str) -> "_Part":
        strips = spans(len(enrolled), max(STRIP_ROWS, ready.scorer.least_batch))
        if len(strips) == 1:
            return cls(ready, enrolled, ready.models(enrolled, origin))

        def prepare(strip: slice) -> ModelBlock:
            return ready.models(enrolled.take(strip), origin)

        return cls(
            ready, enrolled, _joined(parallel.map(prepare, strips, label="enrol", here=True), enrolled)
        )

    def then(self, later: "_Part") -> "_Part":
        enrolled = Enrolled.joined([self.enrolled, later.enrolled])
        return _Part(self.ready, enrolled, _joined([self.block, later.block], enrolled))

    def take(self, models: np.ndarray) -> "_Part":
        enrolled = self.enrolled.take(models)
        if isinstance(self.block, Prepared):
            return _Part(self.ready, enrolled, self.block[models])
        members, starts = expand(self.block.starts, models)
        return _Part(self.ready, enrolled, GroupedBlock(self.block.members[members], starts))

    @cached_property
    def precise(self) -> "_Part":
        return _Part.of(self.ready.precise, self.enrolled, ORIGIN)

    @cached_property
    def utterances(self) -> list[int]:
        return np.unique(self.enrolled.utterances).tolist()

    @cached_property
    def screen(self) -> "tuple[kernels.Frame, kernels.Bytes] | None":
        """The models in 8 bits. They are the screen's columns, since those are laid out once."""
        if len(self) < LEAST_SCREENED:
            return None
        models = product_form(self.ready.kernel, self.block, is_model=True)
        if models is None:
            return None
        # Its own vectors stand for the tests to come.
        rows = np.s_[:: len(self.enrolled.vectors) // SAMPLE_TESTS]
        sample = self.ready.tests(Vectors(self.enrolled.segments[rows], self.enrolled.vectors[rows], ORIGIN))
        frame = kernels.frame_of(sample.vectors, models.vectors)
        return frame, models.as_bytes(frame, are_columns=True)

    def candidates(self, test: Prepared, floor: float) -> np.ndarray:
        """Return the rows of some models, with all whose score against the test reaches the floor."""
        count = len(self)
        if self.screen is not None and (form := product_form(self.ready.kernel, test, is_model=False)):
            frame, models = self.screen
            query = form.as_bytes(frame, are_columns=False)
            passed = kernels.screened(query, models, form.cuts(floor), np.inf, form.is_distance, count)
            if passed is not None:
                return passed[1]
        return np.arange(count)

    def scores(self, test: Prepared, rows: np.ndarray) -> np.ndarray:
        return self.ready.kernel.pairs(self.block, test, rows, np.zeros(len(rows), np.intp))


@dataclass(frozen=True)
class _Contents:
    """A gallery at one moment. All of its parts are prepared alike."""

    parts: tuple[_Part, ...]

    @property
    def dim(self) -> int | None:
        return self.parts[0].enrolled.vectors.shape[1] if self.parts else None

    @property
    def are_groups(self) -> bool:
        return bool(self.parts) and self.parts[0].ready.are_groups

    def needs_precision(self, test: Vectors) -> bool:
        return self.parts[0].ready.needs_precision(self._directions, test)

    @cached_property
    def _directions(self) -> np.ndarray | None:
        """Those of the sample that a batch would take of the vectors."""
        starts = np.cumsum([0] + [len(part.enrolled.vectors) for part in self.parts]).tolist()
        sample = [
            part.enrolled.vectors[max(run.start - start, 0) : max(run.stop - start, 0)]
            for run in sample_runs(starts[-1])
            for part, start in zip(self.parts, starts, strict=False)
        ]
        return self.parts[0].ready.directions(np.concatenate(sample))

    def find(self, model: str) -> tuple[int, int] | None:
        """Return the number of a model's part, and its row there."""
        for number, part in enumerate(self.parts):
            if (row := part.enrolled.ids.index_of(model)) is not None:
                return number, row
        return None

    def held_among(self, ids: pl.Series) -> pl.Series:
        held = [part.enrolled.ids.filter(_is_among(part.enrolled.ids, ids)) for part in self.parts]
        return pl.concat(held) if held else ids.clear()

    def best(self, tests: Vectors, k: int) -> tuple[list[str], list[float]]:
        """Return the ids and the scores of a test's best models. Each part raises the floor for the next."""
        if not self.parts:
            return [], []
        parts = [part.precise for part in self.parts] if self.needs_precision(tests) else self.parts
        first = parts[0]
        test = first.ready.tests(tests)
        floor = -np.inf
        if first.screen is not None:
            count = min(len(first), max(FIRST_MODELS, FIRST_MODELS_A_MATCH * k))
            floor = _kth_best(first.scores(test, np.arange(count)), k)
        scores, places = np.empty(0), np.empty(0, np.intp)
        for number, part in enumerate(parts):
            rows = part.candidates(test, floor)
            scores = np.append(scores, part.scores(test, rows))
            places = np.append(places, number * PART_MODELS + rows)
            floor = _kth_best(scores, k)
            is_kept = scores >= floor
            scores, places = scores[is_kept], places[is_kept]
        order = np.argsort(-scores, kind="stable")[:k]
        found = (divmod(place, PART_MODELS) for place in places[order].tolist())
        return [self.parts[number].enrolled.ids[row] for number, row in found], scores[order].tolist()


def _kth_best(scores: np.ndarray, k: int) -> float:
    return float(np.partition(scores, -k)[-k]) if len(scores) >= k else -np.inf


def _is_among(ids: pl.Series, others: pl.Series) -> pl.Series:
    return ids.is_in(others.implode())


def _joined(blocks: Sequence[ModelBlock], enrolled: Enrolled) -> ModelBlock:
    """The block of the models of `enrolled`, from those of its runs."""
    members = join_prepared([block if isinstance(block, Prepared) else block.members for block in blocks])
    return members if isinstance(blocks[0], Prepared) else GroupedBlock(members, enrolled.starts)


def _without(parts: Sequence[_Part], ids: pl.Series) -> list[_Part]:
    left = []
    for part in parts:
        kept = np.flatnonzero(~_is_among(part.enrolled.ids, ids).to_numpy()) if len(ids) else None
        if kept is None or len(kept) == len(part):
            left.append(part)
        elif len(kept):
            left.append(part.take(kept))
    return left


def _settled(
    backend: BackendParts,
    parts: list[_Part],
    are_groups: bool,
    new: Enrolled | None = None,
    origin: str = ORIGIN,
) -> _Contents:
    """Return contents of these parts and then of the `new` models.

    All must be prepared alike. So the first group, or a change in PLDA's counts, prepares all again.
    """
    utterances = [count for part in parts for count in part.utterances]
    if new is not None:
        utterances += np.unique(new.utterances).tolist()
    ready = made_ready(backend, are_groups, utterances)
    parts = [
        part
        if (part.ready.are_groups, part.ready.counts) == (ready.are_groups, ready.counts)
        else _Part.of(ready, part.enrolled, ORIGIN)
        for part in parts
    ]
    if new is not None:
        parts += [_Part.of(ready, new.take(run), origin) for run in spans(len(new), PART_MODELS)]
    merged: list[_Part] = []
    for part in parts:
        # Neighbours of like size merge, so the parts stay few and a model is copied only a few times.
        while merged and len(merged[-1]) <= min(2 * len(part), PART_MODELS - len(part)):
            part = merged.pop().then(part)
        merged.append(part)
    for part in merged:
        _ = part.screen  # Now, so that no search waits for it.
    return _Contents(tuple(merged))
