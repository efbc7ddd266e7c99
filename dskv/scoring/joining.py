"""Several systems on the same trials, joined by id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dskv.data.ids import locate
from dskv.data.key import CLASS_TYPE
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.engine import parallel
from dskv.engine.tiles import Kernel, Matrix, Side, block_spans
from dskv.errors import InputError, option
from dskv.scoring.sources import (
    ListedSource,
    NamedScores,
    ScoreInfo,
    Source,
    has_same_order,
    how_to_share_trials,
    places_in,
)


def described(parts: Sequence[NamedScores]) -> dict[str, str]:
    """How each system's scores were made, for the record of their combination."""
    return {f"system {place}": _summary(part) for place, part in enumerate(parts, 1)}


def _summary(part: NamedScores) -> str:
    how = "; ".join(str(value) for value in part.source.info.system.values() if value)
    return f"{part.name} ({how})" if how else part.name


def common_trials(parts: Sequence[NamedScores]) -> Trials:
    """The trials that all the systems have, with any labels that one has. Different trials are an error."""
    grids = []
    for part in parts:
        if isinstance(part.trials, TrialList):
            return _common_list(part, part.trials, parts)
        grids.append(part.trials)
    return _common_grid(grids, parts)


def _common_grid(grids: Sequence[TrialGrid], parts: Sequence[NamedScores]) -> TrialGrid:
    trials = grids[0]
    for part in parts[1:]:
        _require_same_ids(parts[0], part)
        if part.trials.triangle != trials.triangle:
            raise _different(parts[0], part, "one has each pair once and the other a whole grid")
        if not _have_same_rule(trials, part.trials):
            rules = " and ".join(
                "none" if each.rule is None else repr(each.rule.text) for each in (trials, part.trials)
            )
            raise _different(
                parts[0], part, f"their pair rules are {rules}, which {option('pairs')} can narrow"
            )
    labelled = [(part.name, grid) for part, grid in zip(parts, grids, strict=True) if grid.has_key]
    if not labelled:
        return trials
    first_name, first = labelled[0]
    models, segments = _speakers_in(trials, first)
    for name, grid in labelled[1:]:
        own_models, own_segments = _speakers_in(trials, grid)
        disputed = pl.concat(
            [trials.models.filter(own_models != models), trials.segments.filter(own_segments != segments)]
        )
        if len(disputed):
            raise InputError(f"{first_name} and {name} give {disputed[0]!r} different speakers: pass one key")
    return trials.with_speakers(models, segments)


def _have_same_rule(first: TrialGrid, other: Trials) -> bool:
    """Whether the rules of two grids with the same ids leave the same pairs."""
    if len(first) != len(other):
        return False
    if first.rule is None or other.rule is None or first.rule is other.rule:
        return True
    if has_same_order(first, other):
        return first.rule.narrowed(other.rule).n_pairs == len(first)
    return {each.text for each in first.rule.written} == {each.text for each in other.rule.written}


def _speakers_in(wanted: TrialGrid, labelled: TrialGrid) -> tuple[pl.Series, pl.Series]:
    """The speakers that a grid with a key gives to the wanted models and segments."""
    assert labelled.model_speakers is not None and labelled.segment_speakers is not None
    rows, columns = places_in(wanted, labelled)
    return labelled.model_speakers.gather(rows), labelled.segment_speakers.gather(columns)


def _different(first: NamedScores, other: NamedScores, how: str) -> InputError:
    return InputError(f"{first.name} and {other.name} have different trials: {how}; {how_to_share_trials()}")


def _require_same_ids(first: NamedScores, other: NamedScores) -> None:
    for has, lacks in ((first, other), (other, first)):
        for what, wanted, held in (
            ("model", has.trials.models, lacks.trials.models),
            ("test segment", has.trials.segments, lacks.trials.segments),
        ):
            absent = wanted.filter(locate(wanted, held) < 0)
            if len(absent):
                raise _different(first, other, f"{lacks.name} has no {what} {absent[0]!r}")


def _common_list(first: NamedScores, trials: TrialList, parts: Sequence[NamedScores]) -> TrialList:
    for part in parts:
        own = part.trials
        if own is trials:
            continue
        if _distinct(own) != _distinct(trials):
            raise _different(first, part, f"{_distinct(trials):,} and {_distinct(own):,} of them")
        try:
            classes = _classes_in(part, trials)
        except InputError as error:
            raise _different(first, part, str(error).split(";")[0]) from None
        if trials.classes is None:
            trials = replace(trials, classes=classes)
        elif classes is not None and (differs := classes != trials.classes).any():
            trial = trials.describe(int(differs.argmax()))
            raise InputError(f"{first.name} and {part.name} give {trial} different labels: pass one key")
    for part in parts:
        if not trials.has_key and (classes := part.source.trials.classes_by_speaker(trials)) is not None:
            trials = replace(trials, classes=classes)
    return trials


def _distinct(trials: Trials) -> int:
    return len(trials) - trials.count_repeats()


def _classes_in(part: NamedScores, trials: TrialList) -> np.ndarray | None:
    """The classes that a system gives to these trials, if it has a key. A trial that it lacks is an error."""
    own = part.trials
    if isinstance(own, TrialGrid):
        trials.indices_in(own.models, own.segments, part.name, part.name)
        return own.classes_by_speaker(trials)
    # The classes are looked up as scores would be, so that a trial may have its sides swapped.
    classes = np.zeros(len(own), CLASS_TYPE) if own.classes is None else own.classes
    info = ScoreInfo(part.name, is_symmetric=part.source.info.is_symmetric)
    found = ListedSource(classes, own, info).at(trials)
    return None if own.classes is None else found


def matrix_on(source: Source, grid: TrialGrid) -> Matrix:
    """The source's tiles, with its rows and columns in the order of `grid`, which has the same ids."""
    if has_same_order(grid, source.trials):
        return source.matrix()
    return source.matrix_on(grid)


@dataclass(frozen=True)
class Bundle:
    """The same entries of a side in each system. Each has a row of `values`, and one of the side's `ids`."""

    blocks: Sequence[Any]
    values: np.ndarray
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Bundle":
        return Bundle([block[part] for block in self.blocks], self.values[part], self.ids[part])


def joint_matrix(
    parts: Sequence[NamedScores],
    grid: TrialGrid,
    kernel: Callable[[list[Kernel], type], Kernel],
    row_values: np.ndarray,
    column_values: np.ndarray,
) -> Matrix:
    """A matrix of `Bundle`s. `kernel` makes its kernel from the systems' kernels and the scores' type."""
    matrices = [matrix_on(part.source, grid) for part in parts]

    def bundled(sides: list[Side], values: np.ndarray, ids: pl.Series) -> Side:
        places = block_spans(len(values))
        bundles = parallel.persist(
            Bundle,
            [[side.blocks[block] for side in sides] for block in range(len(places))],
            [values[place] for place in places],
            [ids[place].to_numpy() for place in places],
            label="join",
        )
        return Side(bundles, len(values))

    dtype = np.result_type(*(matrix.dtype for matrix in matrices)).type
    joint = parallel.persist_one(kernel, [matrix.kernel for matrix in matrices], dtype)
    rows = bundled([matrix.rows for matrix in matrices], row_values, grid.models)
    columns = bundled([matrix.columns for matrix in matrices], column_values, grid.segments)
    return Matrix(joint, rows, columns, dtype, cost=sum(matrix.cost for matrix in matrices))
