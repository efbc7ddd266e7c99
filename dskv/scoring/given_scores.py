"""Scores that the caller already has, as `Scores`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Optional, TypeAlias, Union

import numpy as np

from dskv.data.arrays import Rows, as_array, row_runs
from dskv.data.embeddings import float_type
from dskv.data.id_rewriting import rewritten_trials
from dskv.data.ids import as_text, require_unique, row_numbers
from dskv.data.trials import TrialGrid, TrialList
from dskv.errors import InputError
from dskv.inputs.aligning import aligned, axes_of, is_default, is_pandas, is_xarray, trial_axis
from dskv.inputs.conversion import as_trials, is_path, trial_list
from dskv.inputs.datasets import as_rows
from dskv.inputs.frames import are_rows, is_frame, trial_table
from dskv.inputs.types import Frame
from dskv.options import takes_options
from dskv.scoring.coordinates import grid_info, grid_rule, list_info, side_coordinates
from dskv.scoring.keys import is_trial_list
from dskv.scoring.scores import Scores, llr_by_header, scored_trials, source_of
from dskv.scoring.sources import GivenGrid, ListedSource, ScoreInfo

if TYPE_CHECKING:
    import pandas
    import xarray
    from numpy.typing import ArrayLike

Values: TypeAlias = Union[
    Frame, "xarray.DataArray", "xarray.Dataset", Mapping[tuple[str, str], float], "ArrayLike", Scores
]

ORIGIN = "the set of scores"


@takes_options
def scores(
    values: Values,
    models: Optional["ArrayLike"] = None,
    segments: Optional["ArrayLike"] = None,
    is_target: Optional["ArrayLike"] = None,
    *,
    llr: bool | None = None,
    negate: bool = False,
) -> Scores:
    """Make `Scores` of your own numbers, to evaluate, compare, calibrate, fuse, report on or save.

    Parameters
    ----------
    values
        One score for each trial, or a matrix of models by segments. These bring their own ids:

        - a pandas or polars DataFrame with columns for the model, the segment, the score and any label,
          named as in a file. `dskv.table` names others. Further columns are conditions for `by`;
        - a list of `(model, segment, score)` or `(model, segment, score, label)`;
        - a mapping or a Series from `(model, segment)` to the score;
        - a pandas DataFrame of numbers, with the models as its index and the segments as its columns;
        - a DataArray, or a Dataset with `score`, as `Scores.to_xarray` gives. Its speakers, conditions and
          pair rule come along, and so does the mark of likelihood ratios.
    models, segments
        The ids of a plain array or tensor: one of each for every score, or those of a matrix's rows and
        columns. Without them, score n belongs to trial n of a key, and a matrix is named by its places.
    is_target
        Labels in the shape of the scores: True and False, 1 and 0, 1 and -1, or target and nontarget.
    llr
        Whether the scores are log likelihood ratios, if you know.
    negate
        Change every score's sign, as distances need.

    Returns
    -------
    Scores
        A grid if the values were a matrix without labels, and otherwise a list.

    Examples
    --------
    >>> own = scores([("ann", "a1", 2.5, True), ("ann", "b1", -1.0, False), ("bob", "a1", 0.5, False)])
    >>> own.evaluate().eer
    0.0
    >>> scores([[2.5, -1.0], [0.5, 3.0]], models=["ann", "bob"], segments=["a1", "b1"])
    <dskv.Scores: 4 trials, 2 models x 2 segments>
    """
    if isinstance(values, str | os.PathLike):
        raise InputError(f"dskv.scores takes values in memory: open {values} with dskv.read_scores")
    if (models is None) != (segments is None):
        raise InputError("give both models and segments, or neither")
    if isinstance(values, Iterator):
        values = list(values)
    if is_xarray(values):
        values = _data_array(values)
    if isinstance(values, Scores):
        if models is not None:
            raise InputError("these scores have ids of their own: leave out models and segments")
        result = values
    elif models is None and _is_table(values):
        result = _from_table(values)
    elif models is None and is_xarray(values) and values.ndim == 1 and "model" in values.coords:
        trials = replace(as_trials(values.drop_vars(side_coordinates(values))), origin=ORIGIN)
        result = _listed(values.data, trials, list_info(values, trials, ORIGIN))
    else:
        if models is None and is_target is None:
            _require_plain_order(values)
        result = _from_array(values, models, segments)
    if is_target is not None:
        axis = trial_axis(models, segments)
        result = _with_labels(result, is_target, axes_of(values)[:1] if axis is None else [axis])
    return result.read_as(llr=llr, negate=negate)


def has_ids(values: object) -> bool:
    """Whether `dskv.scores` would find the trials' ids in these values."""
    if is_xarray(values):
        names = getattr(values, "variables", values.coords)  # Only a Dataset has `variables`.
        return len(values.dims) == 2 or {"model", "segment"} <= set(names)
    return is_frame(values) or isinstance(values, Iterator) or _is_table(values)


def _is_table(values: object) -> bool:
    if is_pandas(values) and values.index.nlevels == 2:
        return True
    if is_frame(values):
        return not (is_pandas(values) and _is_matrix(values))
    if isinstance(values, list) and values and isinstance(values[0], Mapping):
        return True
    if are_rows(values):
        return any(isinstance(cell, str) or is_path(cell) for cell in values[0]) or _has_numbered_ids(values)
    return isinstance(values, Mapping)


def _has_numbered_ids(rows: Sequence[Sequence[object]]) -> bool:
    """Whether tuples such as `(0, 5, 0.71)` are trials, and not the rows of a matrix."""
    first = rows[0]
    is_whole = [isinstance(cell, int | np.integer) for cell in first[:3]]
    return isinstance(first, tuple) and len(first) in (3, 4) and is_whole == [True, True, False]


def _is_matrix(frame: "pandas.DataFrame") -> bool:
    """Whether a pandas frame holds only real numbers, under no name that a list of scores would have."""
    from dskv.io.tables.cells import plain_name
    from dskv.io.tables.trial_roles import HEADER_NAMES

    names = {plain_name(str(label)) for label in frame.columns}
    return all(dtype.kind == "f" for dtype in frame.dtypes) and names.isdisjoint(HEADER_NAMES["score"])


def _data_array(values: "xarray.DataArray") -> "xarray.DataArray":
    """A DataArray, or a Dataset's scores, with any models along the first axis."""
    if hasattr(values, "data_vars"):
        if "score" not in values.data_vars:
            raise InputError("a Dataset of scores needs a variable named score")
        values = values.set_coords([name for name in values.data_vars if name != "score"])["score"]
    if values.ndim == 2 and (values.dims[0] in ("segment", "test") or values.dims[1] in ("model", "enroll")):
        return values.T
    return values


def _require_plain_order(values: object) -> None:
    """Scores without ids later meet their key by position, which a reordered Series would not survive."""
    if is_pandas(values) and values.ndim == 1 and not values.index.is_monotonic_increasing:
        raise InputError(
            "this Series has no models and segments, and its index is out of order: pass `models` and "
            "`segments`, or `is_target`, or call .to_numpy() to take the scores in this order"
        )


def _from_table(values: object) -> Scores:
    from dskv.io.trial_reading import read_scores

    table = read_scores(trial_table(values, ORIGIN, with_scores=True))
    if table.trials is None:
        trials = TrialList.anonymous(len(table.values), table.classes, ORIGIN)
    else:
        trials = rewritten_trials(table.trials, ORIGIN)
    return _listed(table.values, trials).read_as(llr=llr_by_header(table))


def _from_array(values: object, models: object, segments: object) -> Scores:
    cells = as_rows(values.data if is_xarray(values) else values, "the scores")
    if cells.dtype.kind not in "fiu" or len(cells.shape) not in (1, 2) or 0 in cells.shape:
        raise InputError(
            f"the scores must be real numbers, one for each trial or in a matrix of models by segments, "
            f"not {cells.dtype} of shape {cells.shape}"
        )
    if models is None and len(cells.shape) == 1:
        return _listed(cells[:], TrialList.anonymous(cells.shape[0], None, ORIGIN))
    if models is None:
        axes = zip(axes_of(values) or [None, None], cells.shape, strict=True)
        models, segments = (row_numbers(size) if is_default(axis) else axis for axis, size in axes)
    elif len(cells.shape) == 2 and not all(map(is_default, axes_of(values))):
        raise InputError("these scores have ids of their own: leave out models and segments")
    # A column of n scores with n segments is a list that a network gave as n x 1.
    if len(cells.shape) == 1 or (cells.shape[1] == 1 and len(as_text(segments, "segments")) > 1):
        values = aligned(values, [trial_axis(models, segments)], "the scores", "the trials")
        return _listed(values, replace(trial_list(models, segments), origin=ORIGIN))
    grid = TrialGrid(as_text(models, "models"), as_text(segments, "segments"))
    if cells.shape != (len(grid.models), len(grid.segments)):
        raise InputError(
            f"the scores have the shape {cells.shape}, but there are {len(grid.models):,} models (rows) "
            f"and {len(grid.segments):,} segments (columns)"
        )
    require_unique(grid.models, "models")
    require_unique(grid.segments, "segments")
    if is_xarray(values):
        grid, info = _described_grid(values, cells, grid)
    else:
        grid, info = rewritten_trials(grid, ORIGIN), ScoreInfo(ORIGIN)
        grid = replace(grid, triangle=_is_triangle(cells, grid))
    _require_scores(cells, grid)
    return Scores(GivenGrid(cells, grid, info))


def _described_grid(array: "xarray.DataArray", cells: Rows, grid: TrialGrid) -> tuple[TrialGrid, ScoreInfo]:
    """The grid with the layout, the pair rule and the speakers that a DataArray gives it, and the rest."""
    # A pair rule leaves NaN in a square too, so then the cells cannot show the layout.
    may_be_triangle = "pair_rules" not in array.attrs or array.attrs.get("layout") == "triangle"
    grid = replace(grid, triangle=may_be_triangle and _is_triangle(cells, grid))
    info = grid_info(array, grid, ORIGIN)
    models, tests = (
        None if table is None else table.get_column("speaker", default=None) for table in info.side_tables
    )
    return replace(grid, model_speakers=models, segment_speakers=tests, rule=grid_rule(array, grid)), info


def _is_triangle(values: Rows, grid: TrialGrid) -> bool:
    """Whether the matrix is all pairs of one set, which have NaN on and below the diagonal."""
    is_one_set = len(grid.models) > 1 and grid.models.equals(grid.segments)
    return is_one_set and bool(np.isnan(values[1:2][0, 0]))


def _require_scores(values: Rows, grid: TrialGrid) -> None:
    """Refuse NaN where there is a trial, and a triangle that has numbers on or below its diagonal."""
    width = len(grid.segments)
    for run in row_runs(values):
        is_nan = np.isnan(values[run])
        is_below = np.tri(len(is_nan), width, run.start, dtype=bool) if grid.triangle else np.False_
        is_wrong = is_nan != is_below
        if grid.cells is not None:
            is_wrong &= grid.cells.block(run, slice(0, width))
        if is_wrong.any():
            missing = np.argwhere(is_wrong & is_nan)
            # Otherwise the fault is the NaN that made the matrix look like a triangle.
            row, column = (run.start + int(missing[0, 0]), int(missing[0, 1])) if len(missing) else (1, 0)
            raise InputError(
                f"{ORIGIN}: the score of the model {grid.models[row]!r} and the segment "
                f"{grid.segments[column]!r} is NaN. If such cells are not trials, pass the others as a "
                "list: frame.stack().dropna() makes one from a DataFrame"
            )


def _listed(values: object, trials: TrialList, info: ScoreInfo | None = None) -> Scores:
    array = as_array(values, "the scores")
    if array.dtype.kind not in "fiu" or array.size != len(trials):
        raise InputError(
            f"there are {len(trials):,} trials, but the scores are {array.dtype} of shape {array.shape}: "
            "give one number for each trial"
        )
    array = array.astype(float_type(array.dtype)).ravel()
    if np.isnan(array).any():
        raise InputError(
            f"{ORIGIN}: {trials.describe(int(np.isnan(array).argmax()))} is NaN; it needs a score"
        )
    trials.count_repeats(array)
    return Scores(ListedSource(array, trials, info or ScoreInfo(ORIGIN)))


def _with_labels(result: Scores, is_target: object, axes: "list[pandas.Index | None]") -> Scores:
    """A list of the scores that holds its labels, so that they last through fusion and saving.

    `axes` has the index of a list's scores, if they have one, by which labels that have an index are ordered.
    """
    if is_trial_list(is_target):
        raise InputError(
            "`is_target` takes one label for each score. If your key has ids, pass it to `evaluate` instead"
        )
    if isinstance(result.trials, TrialList):
        if axes:
            is_target = as_array(aligned(is_target, axes, "is_target", "the scores"), "is_target")
        if not axes_of(is_target):
            is_target = as_array(is_target, "is_target").ravel()
    keyed = scored_trials(result).with_key(is_target)
    return Scores(ListedSource(keyed.to_numpy(), keyed.trials.as_list(), source_of(result).info))
