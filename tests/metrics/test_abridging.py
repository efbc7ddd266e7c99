"""Abridged curves against a full sort, on synthetic scores that are made to be awkward for histograms."""

import pickle
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

import dskv
from dskv import kernels
from dskv.data.key import NONTARGET, GridKey
from dskv.engine import tiles
from dskv.metrics import abridging, collecting, counting, resampling
from dskv.metrics.buckets import Buckets
from dskv.metrics.costs import CostOptions
from dskv.metrics.curve import Curve
from dskv.metrics.indexed_scores import CONDITION_TYPE, GridLayout
from dskv.metrics.options import EvaluationOptions
from dskv.metrics.streams import KeyedArrays, KeyedMatrix, TilePiece
from dskv.scoring import plausibility
from dskv.scoring.overall_result import measure, summarise

ROWS, COLUMNS, SPEAKERS = 300, 400, 12
SETTINGS = EvaluationOptions(
    costs=CostOptions(p_target=(0.01, 0.3)),
    fa_rates=(0.1, 1e-3, 1e-9),
    threshold="miss=0.05,dcf,fa=0.02",
).settings()


@dataclass(frozen=True)
class Given:
    """A kernel whose vectors are places in a matrix of scores."""

    values: np.ndarray
    pair_cost = 1.0

    def dense(self, rows, columns):
        return self.values[np.ix_(rows, columns)]

    def pairs(self, rows, columns, row_index, column_index):
        return self.values[rows[row_index], columns[column_index]]


def awkward(kind, dtype, seed):
    """A grid that is sorted by speaker, and so by domain, as its key and its scores."""
    random = np.random.default_rng(seed)
    rows, columns = (
        np.sort(random.integers(SPEAKERS, size=size, dtype=np.int32)) for size in (ROWS, COLUMNS)
    )
    is_target = rows[:, None] == columns
    noise = random.standard_normal(is_target.shape)
    scores = noise + 3 * is_target
    if kind == "ties":
        scores = np.where(random.random(scores.shape) < 0.5, scores.round(), scores)
    elif kind == "outliers":
        wild = random.random(scores.shape) < 0.01
        scores[wild] = random.choice([-np.inf, -1e300, -1e30, -0.0, 1e-42, 1e30, np.inf], wild.sum())
    elif kind == "modes":
        scores += random.choice([-40, 0, 1e4], scores.shape)
    elif kind == "apart":
        scores = noise + 8 * is_target
    elif kind == "chance":
        scores = noise
    elif kind == "domains":
        scores = scores * (1 + 5 * (rows[:, None] > 9)) + 4 * (columns < 2)
    elif kind == "narrow":
        scores = 1000 + scores / 1000
    with np.errstate(over="ignore"):
        return GridKey(rows, columns, False), scores.astype(dtype)


def keyed(key, values):
    sides = [
        tiles.Side([np.arange(size)[block] for block in tiles.block_spans(size)], size)
        for size in values.shape
    ]
    return KeyedMatrix(tiles.Matrix(Given(values), *sides, values.dtype.type), key)


def sorted_curve(scores, is_target):
    targets, nontargets = np.sort(scores[is_target]), np.sort(scores[~is_target])
    thresholds = np.unique(targets)
    ranks = (np.searchsorted(nontargets, thresholds, side) for side in ("left", "right"))
    return Curve(
        thresholds, np.append(np.searchsorted(targets, thresholds), len(targets)), *ranks, len(nontargets)
    )


def assert_as_by_sorting(counts, scores, is_target, tolerance):
    curve = sorted_curve(scores, is_target)
    found, expected = summarise(counts, SETTINGS), summarise(dskv.Counts(curve, None, None), SETTINGS)
    assert (found.eer, found.min_dcfs, found.miss_at_fa) == (
        expected.eer,
        expected.min_dcfs,
        expected.miss_at_fa,
    )
    assert found.thresholds == expected.thresholds
    for rule in SETTINGS.thresholds:
        assert rule.choose(found.curve, found.cost) == rule.choose(curve, found.cost)
    for key in ("eer_rocch", "min_cllr"):
        bound = found.error_bounds.get(key, 0)
        assert bound <= tolerance
        assert abs(found.metrics[key] - expected.metrics[key]) <= bound + 1e-14
    # Every point of an abridged curve is a true one, at its threshold.
    points = found.curve.points()
    assert np.array_equal(
        points.p_miss[:-2],
        np.searchsorted(np.sort(scores[is_target]), points.threshold[:-2]) / is_target.sum(),
    )


@pytest.fixture
def passes(monkeypatch):
    """Makes small grids take the route of huge ones, with a tolerance to match, and lists their passes."""
    for name, value in {"MOST_EXACT_TRIALS": 0, "SMALLEST_SAMPLE": 20_000, "FEW_TARGETS": 0}.items():
        monkeypatch.setattr(counting, name, value)
    monkeypatch.setattr(abridging, "TOLERANCE", 1e-3)
    monkeypatch.setattr(abridging, "EVEN_BUCKETS", 64)
    monkeypatch.setattr(collecting, "MOST_REPEATED", 500)
    monkeypatch.setattr(collecting, "MOST_UNSIFTED", 2000)
    labels, run = [], KeyedMatrix.run
    monkeypatch.setattr(KeyedMatrix, "run", lambda *given: labels.append(given[2]) or run(*given))
    return labels


def count(key, values, *conditions):
    return counting.count_table(keyed(key, values), (), *conditions, wanted=SETTINGS.exact_points())


KINDS = ["plain", "ties", "outliers", "modes", "apart", "chance", "domains", "narrow"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "limits"),
    [
        (np.float32, {}),
        (np.float64, {"FEW_TARGETS": 10**6}),
        (np.float32, {"MOST_EXACT_TRIALS": 10**9, "MOST_KEPT": 300, "ABRIDGED_ENTRIES": 500}),
    ],
    ids=["sampled targets", "all targets", "exact in crowded buckets"],
)
def test_the_metrics_are_those_of_a_full_sort(kind, dtype, limits, passes, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(counting, name, value)
    key, values = awkward(kind, dtype, seed=len(limits))
    is_target = key.row_speakers[:, None] == key.column_speakers
    tolerance = 0 if "MOST_KEPT" in limits else 1e-3
    assert_as_by_sorting(count(key, values).overall[NONTARGET], values, is_target, tolerance)
    assert passes[0] == "sample trials"


def test_a_sound_sample_needs_one_pass_over_the_nontargets_and_keeps_few_targets(passes):
    result = summarise(count(*awkward("plain", np.float32, 0)).overall[NONTARGET], SETTINGS)
    assert passes == ["sample trials", "collect targets", "count errors"]
    assert np.any(result.curve.ends > result.curve.thresholds)
    assert 0 < result.to_dict()["error_bounds"]["min_cllr"] < 1e-3
    assert result.error_bounds["min_cllr"] <= float(re.findall(r"within (\S+)", repr(result))[-1]) <= 1e-3


@pytest.mark.parametrize(
    "mislead", [lambda scores: scores + 2, lambda scores: scores / 4, lambda scores: scores[:0]]
)
def test_a_sample_that_misleads_costs_only_more_passes(mislead, passes, monkeypatch):
    sample = TilePiece.sample
    monkeypatch.setattr(TilePiece, "sample", lambda *given: (mislead(sample(*given)[0]), None))
    key, values = awkward("domains", np.float32, 0)
    is_target = key.row_speakers[:, None] == key.column_speakers
    assert_as_by_sorting(count(key, values).overall[NONTARGET], values, is_target, 1e-3)
    assert 1 < passes.count("count errors") <= 3


@pytest.mark.parametrize("kind", ["domains", "ties"])
def test_every_condition_and_the_equalised_pool(kind, passes):
    key, values = awkward(kind, np.float32, 1)
    is_target = key.row_speakers[:, None] == key.column_speakers
    row_kinds, column_kinds = key.row_speakers // 5, np.arange(COLUMNS) % 2
    # The last condition has a few trials, and no target.
    row_kinds[0], column_kinds[-3:] = 3, 2
    layout = np.array([[0, 1, 1], [2, 2, 2], [0, 3, 3], [0, 0, 4]], CONDITION_TYPE)
    conditions = layout[row_kinds[:, None], column_kinds]
    table = count(key, values, GridLayout(row_kinds, column_kinds, layout[:, :, None]), 5)
    assert_as_by_sorting(table.overall[NONTARGET], values, is_target, 1e-3)
    for condition, counts in enumerate(table.conditions[:4]):
        own = conditions == condition
        assert_as_by_sorting(counts[NONTARGET], values[own], is_target[own], 1e-3)
    assert not table.conditions[4]

    found = summarise(table.equalised[NONTARGET], SETTINGS)
    complete = summarise(dskv.Counts(found.curve.complete(), None, None), SETTINGS)
    assert (found.eer, found.min_dcf) == pytest.approx((complete.eer, complete.min_dcf), rel=1e-12)
    assert found.thresholds == complete.thresholds
    assert abs(found.min_cllr - complete.min_cllr) <= found.error_bounds.get("min_cllr", 0) + 1e-12


@pytest.mark.parametrize("options", [{}, {"pairs": "not same.session", "by": "same.gender"}])
def test_evaluating_embeddings_gives_the_same_figures_and_every_corner_on_request(
    options, passes, monkeypatch
):
    monkeypatch.setattr("dskv.metrics.streams.FEW_CELLS", 0)
    data = dskv.simulate(20, 20, 16)
    data["session"], data["gender"] = ("segment", np.arange(400) // 4), ("segment", np.arange(400) // 200)
    scores = dskv.Backend().score(data)
    found = scores.evaluate(threshold="fa=0.01", **options)
    assert found.curve.ends is not None
    monkeypatch.setattr("dskv.metrics.streams.FEW_CELLS", 10**6)
    monkeypatch.setattr(counting, "MOST_EXACT_TRIALS", 10**9)
    expected = scores.evaluate(threshold="fa=0.01", **options)
    assert expected.curve.ends is None and not expected.error_bounds
    assert (found.eer, found.min_dcf, found.thresholds) == (
        expected.eer,
        expected.min_dcf,
        expected.thresholds,
    )
    assert found.operating_points == expected.operating_points
    np.testing.assert_equal(vars(found.det()), vars(expected.det()))
    saved = pickle.loads(pickle.dumps(found))
    assert set(saved.det().p_miss) <= {*(expected.curve.targets_below / expected.n_target)}


def test_a_metric_that_may_read_any_corner_gets_the_complete_curve(passes):
    class Corners(dskv.Metric):
        name = heading = "corners"

        def measure(self, counts, cost):
            return len(counts.curve.thresholds)

    scores = dskv.Backend().score(dskv.simulate(20, 20, 16))
    result = scores.evaluate(metrics=[Corners()])
    assert result.curve.ends is None and "sample trials" not in passes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_buckets_keep_the_order_and_know_their_limits(dtype):
    random = np.random.default_rng(0)
    magnitudes = 10 ** random.uniform(-50, 38, 3000)
    edges = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        1,
        -1,
        np.finfo(dtype).max,
        np.finfo(dtype).min,
        np.finfo(dtype).tiny,
    ]
    scores = np.sort(
        np.concatenate([edges, magnitudes, -magnitudes, random.standard_normal(3000)]).astype(dtype)
    )
    normal = np.sort(random.standard_normal(3000)).astype(dtype)
    assert len(Buckets.around(normal, 5000).evened(normal, 10_000).stretches) == 3 * (dtype == np.float32)
    for buckets in (
        Buckets.around(scores, 1000),
        Buckets.around(normal, 5000).evened(normal, 10_000),
        Buckets.around(scores[5000:5001], 10),
        Buckets.around(scores[:0], 5),
    ):
        found = buckets.find(scores).astype(np.intp)
        assert (np.diff(found) >= 0).all() and found[0] >= kernels.NAN_BUCKETS and found[-1] < buckets.count
        lowest, highest = buckets.limits(found, dtype)
        assert (lowest <= scores).all() and (scores <= highest).all()
        assert np.array_equal(buckets.find(lowest), found) and np.array_equal(buckets.find(highest), found)
        assert (buckets.find(np.full(100, np.nan, dtype)) < kernels.NAN_BUCKETS).all()


@pytest.mark.parametrize("width", [1, 2, 3, 64, 201])
def test_the_join_finds_the_cells_with_one_speaker(width):
    random = np.random.default_rng(width)
    rows, columns = random.integers(-1, 12, 50, np.int32), random.integers(10, size=width, dtype=np.int32)
    order = np.argsort(columns, kind="stable")
    found = kernels.join_speakers(kernels.uniform(rows), kernels.uniform(columns[order]), order, -20)
    np.testing.assert_equal(found, np.nonzero(np.triu(rows[:, None] == columns, -19)))


@pytest.mark.parametrize("options", [{}, {"pairs": "not same.session", "threshold": "eer"}])
def test_counting_by_tile_gives_the_same_bootstrap_draws(options, monkeypatch):
    data = dskv.simulate(20, 15, 16)
    data["session"] = "segment", np.arange(300) // 4
    scores = (dskv.train(data, "center", "plda", shrinkage=0) if options else dskv.Backend()).score(data)
    expected = scores.evaluate(ci=True, **options).intervals.replicates
    monkeypatch.setattr("dskv.metrics.streams.FEW_CELLS", 0)
    for key, found in scores.evaluate(ci=True, **options).intervals.replicates.items():
        np.testing.assert_equal(vars(found), vars(expected[key]))


def test_the_bootstrap_measures_just_past_the_end_of_a_bucket():
    starts, ends = np.float32([0, 2, 4]), np.float32([1, 2, 5])
    curve = Curve(starts, np.array([0, 5, 6, 9]), np.array([1, 8, 9]), np.array([7, 9, 10]), 10, ends)
    grid = resampling.threshold_grid([curve], SETTINGS, ())
    assert set(grid) == {0, 2, 4, *np.nextafter([1.0, 2.0, 5.0], np.inf)}


def test_a_dry_run_counts_its_samples_as_the_whole_grid_will_be(passes, monkeypatch):
    monkeypatch.setattr(counting, "MOST_EXACT_TRIALS", 150_000)
    monkeypatch.setattr("dskv.scoring.timing.FIRST_CELLS", 10_000)
    monkeypatch.setattr("dskv.scoring.timing.LONGEST_STEP", 0)
    dskv.Backend().score(dskv.simulate(50, 20, 8)).plan()
    assert passes[0] == "sample trials"


@pytest.mark.parametrize("memory", [10_000, 100_000], ids=["for the scores", "for the steps"])
def test_a_complete_curve_that_cannot_fit_is_refused(memory, passes, monkeypatch):
    result = dskv.Backend().score(dskv.simulate(20, 20, 16)).evaluate()
    monkeypatch.setattr(counting, "FEW_NONTARGETS", 0)
    monkeypatch.setattr(counting, "SURELY_FITS", 0)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", memory)
    with pytest.raises(dskv.InputError, match="complete ROC of 3,800 targets needs over"):
        result.det()


def test_an_abridged_curve_of_one_step_is_judged_like_any_other():
    result = measure(KeyedArrays(np.full(2000, 0.9), np.arange(2000) % 2), SETTINGS)
    abridged = replace(result, curve=replace(result.curve, ends=result.curve.thresholds))
    assert "between 0 and 1" in plausibility._evidence_against_ratios(abridged, lambda: (0.9, 0.9))


@pytest.mark.parametrize("options", [{}, {"pairs": "not same.session", "threshold": "eer"}])
def test_intervals_share_the_pass_that_counts(options, passes, monkeypatch):
    monkeypatch.setattr("dskv.metrics.streams.FEW_CELLS", 0)
    data = dskv.simulate(30, 20, 16)
    data["session"] = "segment", np.arange(600) // 4
    scores = (dskv.train(data, "center", "plda", shrinkage=0) if options else dskv.Backend()).score(data)
    found = scores.evaluate(ci=True, **options)
    assert ("summarise" in passes) == bool(options)
    monkeypatch.setattr(counting, "MOST_EXACT_TRIALS", 10**9)
    expected = scores.evaluate(ci=True, **options)
    assert found.operating_points == expected.operating_points
    # The grids differ, because one comes from a sample.
    for key, bounds in expected.intervals.bounds.items():
        assert found.intervals.bounds[key] == (bounds and pytest.approx(bounds, rel=0.01))
