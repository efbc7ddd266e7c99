"""Scores and results as xarray values and data frames, and back."""

import numpy as np
import pytest
import xarray

import dskv

DATA = dskv.simulate(12, 4, 6).assign(
    room=("segment", np.where(np.arange(48) % 4 < 2, "hall", "car")), take=("segment", np.arange(48) % 4)
)
IDS, SPEAKERS = DATA.segment.values, DATA.speaker.values
ROWS, COLUMNS = np.triu_indices(48, 1)
LIST = dskv.trials(IDS[ROWS], IDS[COLUMNS]).assign(lag=("trial", np.where((ROWS + COLUMNS) % 2, "a", "b")))
COSINE = dskv.Backend()
LAYOUTS = {
    "triangle": lambda: COSINE.score(DATA),
    "square": lambda: COSINE.score(DATA, DATA),
    "enrolled": lambda: COSINE.score(DATA.isel(segment=DATA["take"] < 2), DATA, enroll_speakers=True),
    "namesakes": lambda: COSINE.score(DATA, DATA.assign(vector=DATA.vector + 1)),
    "triangle with a rule": lambda: COSINE.score(DATA, pairs="not same.take"),
    "square with a rule": lambda: COSINE.score(DATA, DATA, pairs="not same.room"),
    "list": lambda: COSINE.score(DATA, trials=LIST),
}


def figures(scores, by):
    return scores.read_as(llr=False).evaluate(by=by).to_polars().rows()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_come_back_from_xarray_with_their_key_and_conditions(layout):
    scores = LAYOUTS[layout]()
    array = scores.to_xarray()
    assert {"model_speaker", "segment_speaker", "model_room", "segment_room"} <= set(array.coords)
    back = dskv.scores(array.compute() * 2)
    assert repr(back) == repr(scores)
    for by in ("same.room", "lag") if layout == "list" else ("same.room",):
        assert figures(back, by) == figures(scores, by)


@pytest.mark.parametrize("layout", ["triangle", "list"])
def test_likelihood_ratios_come_back_as_such(layout):
    scores = dskv.scores(LAYOUTS[layout]().to_xarray() * 5, llr=True)
    array = scores.to_xarray()
    assert array.data.name == scores.to_xarray().data.name
    assert dskv.scores(array).evaluate().is_llr is True
    assert dskv.scores(array, llr=False).evaluate().is_llr is False


def test_a_triangle_survives_a_store_a_selection_and_swapped_trials(tmp_path):
    COSINE.score(DATA).to_xarray().to_zarr(tmp_path / "a.zarr", zarr_format=2)
    some = slice(8, 40)
    back = dskv.scores(xarray.open_zarr(tmp_path / "a.zarr").isel(model=some, segment=some))
    expected = COSINE.score(DATA.isel(segment=some))
    assert figures(back, "same.room") == figures(expected, "same.room")
    swapped = [(IDS[20], IDS[10])]
    assert back.select(swapped).to_numpy() == expected.select(swapped).to_numpy()


def test_nan_at_a_trial_is_refused_under_a_rule_too():
    array = LAYOUTS["triangle with a rule"]().to_xarray().compute()
    with pytest.raises(dskv.InputError, match="pairs_0_model_0"):
        dskv.scores(array.drop_vars("pairs_0_model_0"))
    array[0, 1] = np.nan
    with pytest.raises(dskv.InputError, match=f"{IDS[0]}.*{IDS[1]}.* is NaN"):
        dskv.scores(array)


@pytest.mark.parametrize("layout", ["triangle", "list"])
def test_a_frame_of_scores_has_a_row_for_each_trial(layout):
    scores = LAYOUTS[layout]()
    frame = scores.to_pandas()
    unit = DATA.vector.values / np.linalg.norm(DATA.vector.values, axis=1, keepdims=True)
    assert frame.model.tolist() == IDS[ROWS].tolist() and frame.segment.tolist() == IDS[COLUMNS].tolist()
    assert np.allclose(frame.score, (unit @ unit.T)[ROWS, COLUMNS], atol=1e-6)
    assert frame.is_target.tolist() == (SPEAKERS[ROWS] == SPEAKERS[COLUMNS]).tolist()
    assert frame.segment_room.tolist() == DATA.room.values[COLUMNS].tolist()
    for table in (frame, scores.to_polars()):
        assert dskv.evaluate(table).eer == scores.evaluate().eer


def test_a_frame_that_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("dskv.scoring.score_frames.CELL_BYTES", 1 << 40)
    with pytest.raises(dskv.InputError, match="use to_xarray"):
        COSINE.score(DATA).to_polars()


def test_a_frame_of_a_result_has_a_row_for_each_condition():
    result = COSINE.score(DATA).evaluate(by="same.room", threshold=0.5, ci=True)
    frame = result.to_pandas().set_index("condition")
    assert list(frame.index) == ["all", *result.conditions, "Equalised"]
    assert frame.eer.tolist()[:3] == [result.eer, *(each.result.eer for each in result.conditions.values())]
    assert (frame.eer_low["all"], frame.eer_high["all"]) == result.intervals.eer
    assert frame["n_miss@0.5"]["all"] == result.operating_points[0].n_miss


def test_transform_keeps_the_ids_and_the_metadata():
    backend = dskv.train(DATA, "center")
    centred = backend.transform(DATA)
    assert centred.drop_vars("vector").equals(DATA.drop_vars("vector"))
    assert np.allclose(centred.vector, DATA.vector - DATA.vector.mean("segment"), atol=1e-6)
    assert COSINE.score(centred).evaluate().eer == backend.score(DATA).evaluate().eer
