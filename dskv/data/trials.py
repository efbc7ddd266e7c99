"""Trial definitions. Ids are resolved once; a trial is a row and a column."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from dskv.data.ids import factorize, renumbered, resolve, row_numbers
from dskv.data.store import Contents, Store, column_values
from dskv.errors import InputError

CONDITION_PREFIX = "condition_"


@dataclass(frozen=True)
class TrialGrid:
    """Every model against every segment or, with `triangle`, each unordered pair of one set once.

    The key is implicit: a trial is a target when its two speakers are the same.
    """

    models: pl.Series
    segments: pl.Series
    triangle: bool = False
    model_speakers: pl.Series | None = None
    segment_speakers: pl.Series | None = None

    def __len__(self) -> int:
        rows, columns = len(self.models), len(self.segments)
        return rows * (rows - 1) // 2 if self.triangle else rows * columns

    def speaker_codes(self) -> tuple[np.ndarray, np.ndarray]:
        """One number a speaker, for the models and for the segments."""
        if self.model_speakers is None or self.segment_speakers is None:
            raise InputError("there is no key: pass --trials with labels, or --utt2spk for both sides")
        for ids, speakers in ((self.models, self.model_speakers), (self.segments, self.segment_speakers)):
            if speakers.has_nulls():
                raise InputError(
                    f"{ids.filter(speakers.is_null())[0]!r} has no single speaker label "
                    f"({speakers.null_count():,} have none), so there is no key: check --utt2spk"
                )
        _, codes = factorize(pl.concat([self.model_speakers.rename(""), self.segment_speakers.rename("")]))
        return codes[: len(self.models)], codes[len(self.models) :]

    def is_fully_labelled(self) -> bool:
        return all(
            side is not None and not side.has_nulls() for side in (self.model_speakers, self.segment_speakers)
        )

    def label(self, trials: "TrialList") -> "TrialList":
        """A list of some of these trials, with the key that the speaker labels give."""
        rows, columns = trials.indices_in(self.models, self.segments, "the models", "the tests")
        model_speakers, segment_speakers = self.speaker_codes()
        return replace(trials, is_target=model_speakers[rows] == segment_speakers[columns])

    def contents(self) -> Contents:
        variables = _id_variables(self.models, self.segments)
        for side, speakers in (("model", self.model_speakers), ("segment", self.segment_speakers)):
            if speakers is not None:
                variables[f"{side}_speaker"] = ((side,), column_values(speakers))
        return Contents("trials", variables, {"layout": "triangle" if self.triangle else "grid"})


@dataclass(frozen=True)
class TrialList:
    """Trial i is `models[rows[i]]` against `segments[columns[i]]`. The two id columns are unique.

    `conditions` has a row for each trial, or no columns. `origin` names the list in messages.
    """

    models: pl.Series
    segments: pl.Series
    rows: np.ndarray
    columns: np.ndarray
    is_target: np.ndarray | None = None
    conditions: pl.DataFrame = field(default_factory=pl.DataFrame)
    origin: str = "the trial list"

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def anonymous(cls, count: int, is_target: np.ndarray | None, origin: str) -> "TrialList":
        """The trials of a file that has no ids: one model against segments named by their places."""
        places = np.arange(count, dtype=np.int32)
        return cls(
            pl.Series("id", ["-"]),
            row_numbers(count),
            np.zeros_like(places),
            places,
            is_target,
            origin=origin,
        )

    def describe(self, trial: int) -> str:
        model, segment = self.models[int(self.rows[trial])], self.segments[int(self.columns[trial])]
        return f"trial {trial + 1:,} ({model} {segment})"

    def take(self, part: slice | np.ndarray) -> "TrialList":
        return replace(
            self,
            rows=self.rows[part],
            columns=self.columns[part],
            is_target=None if self.is_target is None else self.is_target[part],
            conditions=self.conditions[part] if self.conditions.width else self.conditions,
        )

    def pair_codes(self) -> np.ndarray:
        """One number for each distinct trial."""
        return self.rows.astype(np.int64) * len(self.segments) + self.columns

    def indices_in(
        self, models: pl.Series, segments: pl.Series, model_source: str, segment_source: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's row among other models and column among other segments."""
        rows = resolve(self.models, models, self.origin, "model", model_source)
        columns = resolve(self.segments, segments, self.origin, "test segment", segment_source)
        return renumbered(self.rows, rows), renumbered(self.columns, columns)

    def count_repeats(self, scores: np.ndarray | None = None) -> int:
        """How many trials repeat an earlier one. Repeats whose labels or scores differ are an error."""
        codes = self.pair_codes()
        if (codes[1:] > codes[:-1]).all():
            return 0
        ascending = np.sort(codes)
        repeats = int(np.count_nonzero(ascending[1:] == ascending[:-1]))
        if repeats:
            order = np.argsort(codes, kind="stable")
            places = np.flatnonzero(ascending[1:] == ascending[:-1])
            first, again = order[places], order[places + 1]
            for what, values in (("label", self.is_target), ("score", scores)):
                if values is not None and len(differ := np.flatnonzero(values[first] != values[again])):
                    raise InputError(
                        f"{self.origin}: {self.describe(int(again[differ[0]]))} repeats trial "
                        f"{first[differ[0]] + 1:,} with another {what}; keep one of them"
                    )
        return repeats

    def contents(self) -> Contents:
        variables = _id_variables(self.models, self.segments)
        variables["model_index"] = (("trial",), self.rows)
        variables["segment_index"] = (("trial",), self.columns)
        if self.is_target is not None:
            variables["is_target"] = (("trial",), self.is_target)
        for place, column in enumerate(self.conditions):
            variables[f"{CONDITION_PREFIX}{place}"] = (("trial",), column_values(column))
        return Contents("trials", variables, {"layout": "list", "conditions": self.conditions.columns})


Trials = TrialGrid | TrialList


@dataclass(frozen=True)
class ScoreList:
    """Scores in memory. `trials` is None for a file of scores and labels with no ids."""

    values: np.ndarray
    trials: TrialList | None
    is_target: np.ndarray | None = None
    origin: str = "the scores"


def trials_from_store(store: Store) -> Trials:
    """The trial definition of a trial store or a score store."""
    models, segments = store.column("model").rename("id"), store.column("segment").rename("id")
    if store.attrs.get("layout", "list") != "list":
        speakers = [f"{side}_speaker" for side in ("model", "segment")]
        labels = [store.column(name) if name in store.names else None for name in speakers]
        return TrialGrid(models, segments, store.attrs["layout"] == "triangle", *labels)
    names = store.attrs.get("conditions", [])
    return TrialList(
        models,
        segments,
        store.load("model_index"),
        store.load("segment_index"),
        store.load("is_target") if "is_target" in store.names else None,
        pl.DataFrame({name: store.column(f"{CONDITION_PREFIX}{place}") for place, name in enumerate(names)}),
        store.origin,
    )


def _id_variables(models: pl.Series, segments: pl.Series) -> dict:
    return {"model": (("model",), column_values(models)), "segment": (("segment",), column_values(segments))}
