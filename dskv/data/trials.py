"""Trials, as a grid or as a list. Ids are resolved once, and a trial is then a row and a column.

`TrialGrid` and `TrialList` answer the same questions, so most code takes `Trials` and never asks which it
has. A grid has no labels or conditions for single trials, and a list has no speakers
and is never a triangle.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np
import polars as pl

from dskv.caching import cached_property
from dskv.data.arrays import Rows, spans
from dskv.data.call_sides import SIDE, as_spelled_in, sides_of_segments, with_sides
from dskv.data.contents import Contents, StoredContents, column_values
from dskv.data.ids import (
    are_row_numbers,
    factorize,
    how_to_give_speakers,
    locate,
    renumbered,
    resolve,
    row_numbers,
)
from dskv.data.key import (
    NONTARGET,
    TARGET,
    GridKey,
    class_flags,
    class_sizes,
    classes_of,
    has_spoofs,
    target_flags,
    with_spoofs,
)
from dskv.data.streaming import GrowingArray, map_ahead
from dskv.errors import InputError, option

if TYPE_CHECKING:
    from dskv.data.pair_rules import PairRule
    from dskv.data.pair_tests import PairTest

CONDITION_PREFIX = "condition_"
# The first store format that has spoofed trials.
SPOOF_FORMAT = 3
# A list that fills this much of its grid is searched through a table of every cell.
TABLE_FROM_SHARE = 1 / 8
RUN_TRIALS = 1 << 16


@dataclass(frozen=True)
class TrialGrid:
    """Every model against every segment or, with `triangle`, each unordered pair of one set once.

    The key is implicit: a trial is a target when its two speakers are the same. With a `rule`, only the
    pairs that pass it are trials.
    """

    models: pl.Series
    segments: pl.Series
    triangle: bool = False
    model_speakers: pl.Series | None = None
    segment_speakers: pl.Series | None = None
    rule: "PairRule | None" = None

    is_anonymous: ClassVar[bool] = False
    has_one_id: ClassVar[bool] = False
    is_countermeasure_key: ClassVar[bool] = False
    classes: ClassVar[None] = None
    sides: ClassVar[None] = None

    def __len__(self) -> int:
        if self.rule is not None:
            return self.rule.n_pairs
        n_cells = len(self.models) * len(self.segments)
        return (n_cells - len(self.models)) // 2 if self.triangle else n_cells

    @property
    def origin(self) -> str:
        """What messages call the key."""
        return under_rule("the key from the speaker labels", None if self.rule is None else self.rule.text)

    @property
    def cells(self) -> "PairTest | None":
        """The rule's test of the cells, or None if there is no rule."""
        return None if self.rule is None else self.rule.test

    @property
    def conditions(self) -> pl.DataFrame:
        """The columns that describe single trials, of which a grid has none."""
        return pl.DataFrame()

    @property
    def has_key(self) -> bool:
        """Whether every trial's class is known, as it is when every model and segment has a speaker."""
        return all(
            side is not None and not side.has_nulls() for side in (self.model_speakers, self.segment_speakers)
        )

    def require_key(self) -> None:
        """Refuse trials whose classes are not known, and say how to give them."""
        self.key()

    def summary(self) -> str:
        """Return the number and the shape of the trials, in words."""
        if self.rule is not None:
            among = f"{len(self.models):,} segments" if self.triangle else _shape(self)
            return f"{len(self):,} trials, the pairs of {among} with {self.rule.text}"
        if self.triangle:
            return f"{len(self):,} trials, all pairs of {len(self.models):,} segments"
        return f"{len(self):,} trials, {_shape(self)}"

    def key(self) -> GridKey:
        """Return the key that the speakers give. A model or segment without one is an error."""
        return GridKey(*self._speaker_codes, self.triangle, rule=self.rule)

    def class_sizes(self) -> tuple[int, ...]:
        """Return the number of trials of each class. There must be a key."""
        return self.key().class_sizes()

    def with_speakers(self, models: pl.Series, segments: pl.Series) -> "TrialGrid":
        """Return the same trials, with the key that these speakers of the models and segments give."""
        return replace(self, model_speakers=models, segment_speakers=segments)

    def count_repeats(self) -> int:
        """Return how many trials repeat an earlier one, which in a grid none does."""
        return 0

    def as_list(self) -> "TrialList":
        """Return every trial, row by row and without labels."""
        rows, columns = np.nonzero(self.is_trial())
        return TrialList(self.models, self.segments, rows.astype(np.int32), columns.astype(np.int32))

    def is_trial(self) -> np.ndarray:
        """Return a matrix that says which cells are trials."""
        shape = len(self.models), len(self.segments)
        passing = True if self.cells is None else self.cells.block(slice(0, shape[0]), slice(0, shape[1]))
        is_trial = np.broadcast_to(passing, shape)
        return np.triu(is_trial, 1) if self.triangle else is_trial

    @cached_property
    def _speaker_codes(self) -> tuple[np.ndarray, np.ndarray]:
        if self.model_speakers is None or self.segment_speakers is None:
            raise InputError(
                f"there is no key: pass {option('trials')} with labels. For a key from the speakers of both "
                f"sides, {how_to_give_speakers()}"
            )
        for ids, speakers in ((self.models, self.model_speakers), (self.segments, self.segment_speakers)):
            if speakers.has_nulls():
                raise InputError(
                    f"{ids.filter(speakers.is_null())[0]!r} has no single speaker label "
                    f"({speakers.null_count():,} have none), so there is no key: check {option('utt2spk')}"
                )
        _, codes = factorize(pl.concat([self.model_speakers.rename(""), self.segment_speakers.rename("")]))
        return codes[: len(self.models)], codes[len(self.models) :]

    def classes_by_speaker(self, trials: "TrialList") -> np.ndarray | None:
        """Return the classes that the speakers give to a list of some of these trials, if all are known."""
        if not self.has_key:
            return None
        rows, columns = trials.indices_in(self.models, self.segments, "the models", "the tests")
        # A list may name a pair of a triangle in either order.
        return GridKey(*self._speaker_codes, triangle=False).classes_at(rows, columns)

    def contents(self) -> Contents:
        """Return what a store keeps of the trials."""
        variables = _id_variables(self.models, self.segments)
        for side, speakers in (("model", self.model_speakers), ("segment", self.segment_speakers)):
            if speakers is not None:
                variables[f"{side}_speaker"] = ((side,), column_values(speakers))
        contents = Contents("trials", variables, {"layout": "triangle" if self.triangle else "grid"})
        if self.rule is not None:
            self.rule.add_to(contents)
        return contents


@dataclass(frozen=True)
class TrialList:
    """Trial i is `models[rows[i]]` against `segments[columns[i]]`. The two id columns are unique.

    `classes` has each trial's class (see `dskv.data.key`), or is None if the list has no labels.
    `conditions` has a row for each trial, or no columns. `origin` names the list in messages.
    """

    models: pl.Series
    segments: pl.Series
    rows: np.ndarray
    columns: np.ndarray
    classes: np.ndarray | None = None
    conditions: pl.DataFrame = field(default_factory=pl.DataFrame)
    origin: str = "the trial list"

    triangle: ClassVar[bool] = False
    model_speakers: ClassVar[None] = None
    segment_speakers: ClassVar[None] = None
    rule: ClassVar[None] = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_target(self) -> np.ndarray | None:
        """The labels as the Boolean that stores, files and Datasets hold."""
        return target_flags(self.classes)

    @classmethod
    def anonymous(cls, count: int, classes: np.ndarray | None, origin: str) -> "TrialList":
        """The trials of a file that has no ids: one model against segments named by their places."""
        places = np.arange(count, dtype=np.int32)
        return cls(
            pl.Series("id", ["-"]),
            row_numbers(count),
            np.zeros_like(places),
            places,
            classes,
            origin=origin,
        )

    @property
    def is_anonymous(self) -> bool:
        """Whether the ids are only those that `anonymous` makes up."""
        return self.has_one_id and len(self.segments) == len(self) and are_row_numbers(self.segments)

    @property
    def has_one_id(self) -> bool:
        """Whether the test segment alone names a trial, so that the only model is a dash."""
        return len(self.models) == 1 and self.models[0] == "-"

    @property
    def is_countermeasure_key(self) -> bool:
        """Whether there are spoofs and no non-targets."""
        return has_spoofs(self.classes) and not self.class_sizes()[NONTARGET]

    def without_models(self) -> "TrialList":
        """Return the same trials, named by their test segments alone."""
        return replace(self, models=pl.Series("id", ["-"]), rows=np.zeros_like(self.rows))

    @property
    def has_key(self) -> bool:
        """Whether every trial's class is known."""
        return self.classes is not None

    def require_key(self) -> None:
        """Refuse trials whose classes are not known, and say how to give them."""
        if not self.has_key:
            raise InputError(
                f"{self.origin} has no target and non-target labels: "
                f"pass a key ({option('key')}, or {option('trials')} when scoring), "
                f"or {how_to_give_speakers()}"
            )

    def summary(self) -> str:
        """Return the number and the shape of the trials, in words."""
        return f"{len(self):,} trials, listed among {_shape(self)}"

    def class_sizes(self) -> tuple[int, ...]:
        """Return the number of trials of each class. There must be a key."""
        assert self.classes is not None
        return class_sizes(self.classes)

    def with_speakers(self, models: pl.Series, segments: pl.Series) -> "TrialList":
        """Return the same trials, with the key that these speakers give unless the list has its own."""
        if self.has_key:
            return self
        key = TrialGrid(self.models, self.segments, False, models, segments).key()
        return replace(self, classes=key.classes_at(self.rows, self.columns))

    def classes_by_speaker(self, trials: "TrialList") -> None:
        """Return None, because a list knows no speakers from which to label other trials."""
        return None

    def as_list(self) -> "TrialList":
        """Return the list itself."""
        return self

    def targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the columns of the target trials. There must be a key."""
        assert self.classes is not None
        places = np.flatnonzero(self.classes == TARGET)
        return self.rows[places], self.columns[places]

    def describe(self, trial: int) -> str:
        """Name the trial at this place, for a message."""
        model, segment = self.models[int(self.rows[trial])], self.segments[int(self.columns[trial])]
        return f"trial {trial + 1:,} ({model} {segment})"

    def take(self, part: slice | np.ndarray) -> "TrialList":
        """Return the trials at these places, among the same ids."""
        return replace(
            self,
            rows=self.rows[part],
            columns=self.columns[part],
            classes=None if self.classes is None else self.classes[part],
            conditions=self.conditions[part] if self.conditions.width else self.conditions,
        )

    def without_ids(self, models: np.ndarray, segments: np.ndarray) -> "TrialList":
        """The same trials, less the ids that these two masks mark. No trial may use a marked id."""
        return replace(
            self,
            models=self.models.filter(~models),
            segments=self.segments.filter(~segments),
            rows=renumbered(self.rows, np.cumsum(~models, dtype=np.int32) - 1),
            columns=renumbered(self.columns, np.cumsum(~segments, dtype=np.int32) - 1),
        )

    def without_unused_ids(self) -> "TrialList":
        """The same trials, less the ids that none of them uses."""
        models = np.bincount(self.rows, minlength=len(self.models)) == 0
        segments = np.bincount(self.columns, minlength=len(self.segments)) == 0
        return self.without_ids(models, segments) if models.any() or segments.any() else self

    def pair_codes(self) -> np.ndarray:
        """One number for each distinct trial."""
        return self._codes(self.rows, self.columns)

    def _codes(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        is_small = len(self.models) * len(self.segments) < 1 << 31
        codes: np.ndarray = rows.astype(np.int32 if is_small else np.int64)
        codes *= len(self.segments)
        codes += columns
        return codes

    def has_same_trials(self, other: "TrialList") -> bool:
        """A quick test that two lists are alike line for line. `places_of` settles any other case."""
        indices = (self.rows, other.rows), (self.columns, other.columns)
        return (
            self.models.equals(other.models)
            and self.segments.equals(other.segments)
            and all(own is theirs or np.array_equal(own, theirs) for own, theirs in indices)
            and (self.sides is None or other.sides is None or self.sides.equals(other.sides))
        )

    @cached_property
    def sides(self) -> pl.Series | None:
        """Which side of its call each segment is, if the list has NIST's `side` column."""
        if SIDE not in self.conditions.columns:
            return None
        return sides_of_segments(len(self.segments), self.columns, self.conditions[SIDE])

    def swapped(self) -> "TrialList":
        """Each trial with its model as the test, and its test as the model."""
        return TrialList(
            self.segments, self.models, self.columns, self.rows, self.classes, origin=self.origin
        )

    def places_of(self, wanted: "TrialList") -> np.ndarray:
        """Where each wanted trial is in this list, by id, or -1."""
        rows = locate(wanted.models, self.models, self.origin)
        if wanted.sides is not None and self.sides is not None:
            asked = with_sides(wanted.segments, wanted.sides)
            held = with_sides(self.segments, self.sides)
        else:
            asked = as_spelled_in(self.segments, wanted.segments, wanted.sides)
            held = as_spelled_in(wanted.segments, self.segments, self.sides)
        columns = locate(asked, held, self.origin)

        def codes(run: slice) -> np.ndarray:
            own_rows, own_columns = rows.take(wanted.rows[run]), columns.take(wanted.columns[run])
            return np.where((own_rows < 0) | (own_columns < 0), -1, self._codes(own_rows, own_columns))

        cells = len(self.models) * len(self.segments)
        if len(self) < cells * TABLE_FROM_SHARE:
            return _search(codes(slice(None)), self.pair_codes(), cells)
        # In runs, so that nothing but the table and the result is as long as a list.
        table = np.full(cells + 1, -1, np.int32)
        places = GrowingArray(len(wanted))
        for run in spans(len(self), RUN_TRIALS):
            table[self._codes(self.rows[run], self.columns[run])] = np.arange(run.start, run.stop)
        for found in map_ahead(lambda run: table.take(codes(run)), spans(len(wanted), RUN_TRIALS)):
            places.append(found)
        return places.values

    def indices_in(
        self, models: pl.Series, segments: pl.Series, model_source: str, segment_source: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's row among other models and column among other segments."""
        hint = f"; if models are made of these segments, pass {option('enroll_map')}"
        if len(models) and are_row_numbers(models):
            hint = "; the ids there are only row numbers, so give the vectors the ids that the trials use"
        rows = resolve(self.models, models, self.origin, "model", model_source, hint)
        own = as_spelled_in(segments, self.segments, self.sides)
        columns = resolve(own, segments, self.origin, "test segment", segment_source)
        return renumbered(self.rows, rows), renumbered(self.columns, columns)

    def count_repeats(self, scores: np.ndarray | None = None) -> int:
        """How many trials repeat an earlier one. Repeats whose labels or scores differ are an error."""
        earlier, again = self._repeats
        for what, values in (("label", self.classes), ("score", scores)):
            if values is not None and len(differ := np.flatnonzero(values[earlier] != values[again])):
                raise InputError(
                    f"{self.origin}: {self.describe(int(again[differ[0]]))} repeats trial "
                    f"{earlier[differ[0]] + 1:,} with another {what}. A trial has one {what}, so check "
                    "that the right columns are read as its model and its segment"
                )
        return len(again)

    @cached_property
    def _repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """For each trial that repeats an earlier one, the earlier one's place and its own."""
        none = np.empty(0, np.intp)
        runs = (slice(run.start, run.stop + 1) for run in spans(len(self), RUN_TRIALS))
        if all((np.diff(self._codes(self.rows[run], self.columns[run])) > 0).all() for run in runs):
            return none, none
        ascending = self.pair_codes()
        ascending.sort()
        if not len(repeated := ascending[1:][ascending[1:] == ascending[:-1]]):
            return none, none
        codes = self.pair_codes()
        places = np.flatnonzero(pl.Series(codes).is_in(pl.Series(repeated).implode()))
        places = places[np.argsort(codes[places], kind="stable")]
        is_again = codes[places[1:]] == codes[places[:-1]]
        return places[:-1][is_again], places[1:][is_again]

    def contents(self) -> Contents:
        """Return what a store keeps of the trials."""
        variables = _id_variables(self.models, self.segments)
        variables["model_index"] = (("trial",), self.rows)
        variables["segment_index"] = (("trial",), self.columns)
        for name, flags in class_flags(self.classes).items():
            variables[name] = (("trial",), flags)
        for place, column in enumerate(self.conditions):
            variables[f"{CONDITION_PREFIX}{place}"] = (("trial",), column_values(column))
        attrs = {"layout": "list", "conditions": self.conditions.columns}
        # An earlier release would take the spoofs for non-targets, so it must refuse the store.
        return Contents("trials", variables, attrs, SPOOF_FORMAT if "is_spoof" in variables else 0)


Trials: TypeAlias = TrialGrid | TrialList


def under_rule(origin: str, text: str | None) -> str:
    """Return what messages call some trials once a pair rule has chosen among them."""
    return origin if text is None else f"{origin} under {option('pairs', text)}"


def _shape(trials: Trials) -> str:
    return f"{len(trials.models):,} models x {len(trials.segments):,} segments"


def _search(wanted: np.ndarray, held: np.ndarray, cells: int) -> np.ndarray:
    """A place of each wanted code among the held ones, or -1. Once sorted, both are read in order."""
    (wanted, wanted_places), (held, held_places) = map_ahead(partial(_sorted, cells), (wanted, held))
    found = np.searchsorted(held, wanted).clip(max=len(held) - 1)
    places = np.empty(len(wanted), np.int32)
    places[wanted_places] = np.where(held[found] == wanted, held_places[found], -1)
    return places


def _sorted(cells: int, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes below `cells` in ascending order, and where each one was."""
    bits = len(codes).bit_length()
    if cells << bits >= 1 << 63:
        order = np.argsort(codes)
        return codes[order], order
    # A plain sort, with each place in the low bits, is many times quicker than argsort.
    packed = np.left_shift(codes, bits, dtype=np.int64)
    packed |= np.arange(len(codes), dtype=np.int32)
    packed.sort()
    places = packed.astype(np.int32) & ((1 << bits) - 1)
    return np.right_shift(packed, bits, out=packed), places


@dataclass(frozen=True)
class ScoreList:
    """Scores in memory. `trials` is None for a file with no ids.

    `classes` are the labels, if there are any. `score_name` is what the file's header calls the scores, in
    lower case.
    """

    values: np.ndarray
    trials: TrialList | None
    classes: np.ndarray | None = None
    origin: str = "the scores"
    score_name: str | None = None

    @property
    def is_target(self) -> np.ndarray | None:
        """The labels as the Boolean that stores, files and Datasets hold."""
        return target_flags(self.classes)


def trials_from_store(store: StoredContents) -> Trials:
    """The trial definition of a trial store or a score store."""
    models, segments = store.ids("model"), store.ids("segment")
    if store.attrs.get("layout", "list") != "list":
        model_speakers, segment_speakers = (
            store.column(name) if name in store.names else None
            for name in ("model_speaker", "segment_speaker")
        )
        is_triangle = store.attrs["layout"] == "triangle"
        grid = TrialGrid(models, segments, is_triangle, model_speakers, segment_speakers)
        if "pair_rules" not in store.attrs:
            return grid
        from dskv.data.pair_rules import stored_rule

        rule = stored_rule(store.attrs["pair_rules"], store.column, models, segments, grid.triangle)
        return replace(grid, rule=rule)
    names = store.attrs.get("conditions", [])
    classes = classes_of(store.load("is_target")) if "is_target" in store.names else None
    if classes is not None and "is_spoof" in store.names:
        classes = with_spoofs(classes, store.load("is_spoof"))
    return TrialList(
        models,
        segments,
        store.load("model_index"),
        store.load("segment_index"),
        classes,
        pl.DataFrame({name: store.column(f"{CONDITION_PREFIX}{place}") for place, name in enumerate(names)}),
        store.origin,
    )


def _id_variables(models: pl.Series, segments: pl.Series) -> dict[str, tuple[tuple[str, ...], Rows]]:
    return {"model": (("model",), column_values(models)), "segment": (("segment",), column_values(segments))}
