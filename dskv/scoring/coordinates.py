"""What is known of some trials, as the coordinates and attributes of a DataArray of their scores, and back.

A column `gender` of the metadata becomes the coordinates `model_gender` and `segment_gender`.
"""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dskv.data.contents import Contents, as_column, column_values, metadata_column
from dskv.data.trials import TrialGrid, TrialList
from dskv.errors import InputError
from dskv.inputs.conversion import trial_list
from dskv.inputs.datasets import trial_columns
from dskv.scoring.resolved_trials import ResolvedTrials
from dskv.scoring.self_trials import same_id_cells, self_trial_cells
from dskv.scoring.sources import ScoreInfo, Source

if TYPE_CHECKING:
    import xarray

    from dskv.data.pair_rules import PairRule

SIDES = ("model", "segment")
# In a list, this attribute tells a coordinate that describes one side from a condition of the trials.
DESCRIBES = "describes"


def side_columns(resolved: ResolvedTrials) -> tuple[list[pl.Series], list[pl.Series]]:
    """Return the speakers and the metadata of the models, and of the tests, each named after its side."""
    trials, metadata = resolved.trials, resolved.metadata

    def named(side: str, table: pl.DataFrame, speakers: pl.Series | None) -> list[pl.Series]:
        columns = table.to_dict() if speakers is None else table.to_dict() | {"speaker": speakers}
        known = {name: column for name, column in columns.items() if column.null_count() < len(column)}
        return [column.rename(f"{side}_{name}") for name, column in known.items()]

    return (
        named("model", metadata.models, trials.model_speakers),
        named("segment", metadata.tests, trials.segment_speakers),
    )


def list_coordinates(source: Source, trials: TrialList) -> "dict[str, xarray.Variable]":
    """Return the ids, the labels, the conditions and the two sides' metadata, each along `trial`."""
    import xarray

    resolved = ResolvedTrials(source, trials)
    # `fastpath` skips a search of the text for dates.
    coordinates = {
        name: xarray.Variable("trial", values, fastpath=True)
        for name, values in trial_columns(resolved.trials.as_list()).items()
    }
    for side, columns, places in zip(
        SIDES, side_columns(resolved), (trials.rows, trials.columns), strict=True
    ):
        for column in columns:
            variable = xarray.Variable(
                "trial", column_values(column)[places], {DESCRIBES: side}, fastpath=True
            )
            coordinates.setdefault(column.name, variable)
    return coordinates


def grid_coordinates(source: Source, grid: TrialGrid) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a grid's ids and metadata as coordinates, and the attributes that say which cells are trials."""
    coordinates: dict[str, Any] = {}
    described = side_columns(ResolvedTrials(source, grid))
    for side, ids, columns in zip(SIDES, (grid.models, grid.segments), described, strict=True):
        coordinates |= {column.name: (side, column_values(column)) for column in [ids.rename(side), *columns]}
    # NetCDF, to which a DataArray may be saved, takes no Booleans or nested values as attributes.
    attrs = llr_attrs(source.info)
    if grid.triangle:
        attrs |= {"layout": "triangle", "is_symmetric": int(source.info.is_symmetric)}
    elif not np.array_equal(cells := self_trial_cells(source, grid), same_id_cells(grid)):
        models, tests = np.divmod(cells, len(grid.segments))
        pairs = [grid.models.gather(models).to_list(), grid.segments.gather(tests).to_list()]
        attrs["self_trials"] = json.dumps(pairs)
    if grid.rule is not None:
        grid.rule.add_to(rule := Contents("scores", {}))
        coordinates |= rule.variables
        attrs["pair_rules"] = json.dumps(rule.attrs["pair_rules"])
    return coordinates, attrs


def llr_attrs(info: ScoreInfo) -> dict[str, Any]:
    """Return the attributes that say that scores are likelihood ratios, and at what threshold alone."""
    if not info.is_llr:  # The caller may be about to calibrate them.
        return {}
    return {"is_llr": 1} if info.threshold is None else {"is_llr": 1, "llr_threshold": info.threshold}


def _llr_info(array: "xarray.DataArray", origin: str) -> ScoreInfo:
    if not array.attrs.get("is_llr"):
        return ScoreInfo(origin)
    threshold = array.attrs.get("llr_threshold")
    return ScoreInfo(origin, is_llr=True, threshold=None if threshold is None else float(threshold))


def side_coordinates(array: "xarray.DataArray") -> list[str]:
    """Return the names of a list's coordinates that describe a model or a test."""
    return [str(name) for name, each in array.coords.items() if each.attrs.get(DESCRIBES) in SIDES]


def list_info(array: "xarray.DataArray", trials: TrialList, origin: str) -> ScoreInfo:
    """Return what the coordinates of a list's scores say of its models and tests."""
    tables = []
    for side, ids, places in zip(
        SIDES, (trials.models, trials.segments), (trials.rows, trials.columns), strict=True
    ):
        a_trial_of_each = np.zeros(len(ids), np.intp)
        a_trial_of_each[places] = np.arange(len(places))
        columns = {
            name: array[name].values[a_trial_of_each]
            for name in side_coordinates(array)
            if array[name].attrs[DESCRIBES] == side
        }
        tables.append(_side_table(side, ids, columns))
    return replace(_llr_info(array, origin), side_tables=(tables[0], tables[1]))


def grid_info(array: "xarray.DataArray", grid: TrialGrid, origin: str) -> ScoreInfo:
    """Return what the coordinates and attributes of a matrix of scores say of its models and tests."""
    tables = []
    for side, ids, dim in zip(SIDES, (grid.models, grid.segments), array.dims, strict=True):
        columns = {
            str(name): each.values
            for name, each in array.coords.items()
            if each.dims == (dim,) and name != dim and str(name).startswith(f"{side}_")
        }
        tables.append(_side_table(side, ids, columns))
    self_trials = None
    if "self_trials" in array.attrs:
        models, segments = json.loads(array.attrs["self_trials"])
        none = np.empty(0, np.int32)
        self_trials = (
            trial_list(models, segments) if models else TrialList(grid.models, grid.segments, none, none)
        )
    is_symmetric = bool(array.attrs.get("is_symmetric"))
    return replace(
        _llr_info(array, origin),
        is_symmetric=is_symmetric,
        self_trials=self_trials,
        side_tables=(tables[0], tables[1]),
    )


def _side_table(side: str, ids: pl.Series, columns: dict[str, np.ndarray]) -> pl.DataFrame | None:
    metadata = [metadata_column(name.removeprefix(f"{side}_"), values) for name, values in columns.items()]
    return pl.DataFrame([ids.rename(""), *metadata]) if metadata else None


def grid_rule(array: "xarray.DataArray", grid: TrialGrid) -> "PairRule | None":
    """Return the pair rule under which a matrix of scores was made, if there is one."""
    if "pair_rules" not in array.attrs:
        return None
    from dskv.data.pair_rules import stored_rule

    def column(name: str) -> pl.Series:
        if name not in array.coords:
            raise InputError(
                f"these scores were made under a pair rule, which needs the coordinate {name}: keep it"
            )
        return as_column(name, array[name].values)

    return stored_rule(
        json.loads(array.attrs["pair_rules"]), column, grid.models, grid.segments, grid.triangle
    )
