import math

import dask.array
import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from llreval.pav_rocch import PAV, ROCCH
from llreval.quick_eval import scoreslabels_2_eer_cllr_mincllr
from sklearn.metrics import roc_curve

import dskv
from dskv.metrics import counting, score_ranks
from tests import oracles

tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=30)


def labelled(targets, nontargets):
    return np.array([*targets, *nontargets], float), np.arange(len(targets) + len(nontargets)) < len(targets)


def test_the_two_equal_error_rates_of_a_worked_example():
    result = dskv.evaluate(*labelled([3, 6, 8, 9], [0, 1, 2, 4, 5, 7, 7.5]))
    assert (result.eer, result.eer_rocch) == pytest.approx((2 / 7, 4 / 15))


@given(tied_scores, tied_scores, st.sampled_from([0.01, 0.3, 0.5, 0.9]))
def test_every_figure_matches_its_definition(targets, nontargets, prior):
    scores, is_target = labelled(targets, nontargets)
    result = dskv.evaluate(scores, is_target, p_target=prior, c_miss=2.0, fa_rates=[0, 0.25, 1])
    p_miss, p_fa = oracles.roc(scores, is_target)

    def rates(threshold):
        return (scores[is_target] < threshold).mean(), (scores[~is_target] >= threshold).mean()

    assert result.eer == pytest.approx(oracles.eer(scores, is_target))
    assert result.min_dcf == pytest.approx(oracles.dcf(p_miss, p_fa, prior, 2).min())
    assert result.min_dcf == pytest.approx(oracles.dcf(*rates(result.thresholds["min_dcf"]), prior, 2))
    assert result.act_dcf == pytest.approx(oracles.dcf(*rates(math.log((1 - prior) / (2 * prior))), prior, 2))
    assert result.cllr == pytest.approx(oracles.cllr(scores, is_target))
    assert result.miss_at_fa == pytest.approx({rate: p_miss[p_fa <= rate].min() for rate in (0, 0.25, 1)})
    det = result.det()
    assert np.allclose([rates(threshold) for threshold in det.threshold], np.c_[det.p_miss, det.p_fa])
    assert np.trapezoid(det.p_fa, det.p_miss) == pytest.approx(np.trapezoid(p_fa, p_miss))


@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_agrees_with_llreval_and_scikit_learn(decimals):
    random = np.random.default_rng(decimals)
    is_target = random.random(20_000) < 0.2
    scores = np.round(2 * random.standard_normal(len(is_target)) + 5 * is_target - 2, decimals)
    result = dskv.evaluate(scores, is_target)
    theirs = scoreslabels_2_eer_cllr_mincllr(scores, is_target.astype(int))
    assert (result.eer_rocch, result.cllr, result.min_cllr) == pytest.approx(theirs, abs=1e-6)
    error_rate = ROCCH(PAV(scores, is_target.astype(int))).Bayes_error_rate(math.log(1 / 99))
    assert result.min_dcf == pytest.approx(error_rate / 0.01)
    p_fa, hits, _ = roc_curve(is_target, scores)
    assert result.eer == pytest.approx(np.interp(0, p_fa + hits - 1, p_fa))
    assert result.min_dcf == pytest.approx((1 - hits + 99 * p_fa).min())


AWKWARD = {
    "smooth": lambda values: values,
    "float32": lambda values: values.astype(np.float32),
    "tied": np.round,
    "constant": np.zeros_like,
    "closer than float32 resolves": lambda values: 1 + values * 1e-13,
    "outliers": lambda values: np.where(np.abs(values) > 2.8, values * 1e300, values),
    "infinite": lambda values: np.where(np.abs(values) > 1.5, values * np.inf, values),
}


@pytest.mark.parametrize("shape", AWKWARD.values(), ids=AWKWARD)
def test_the_paths_for_large_inputs_give_the_same_counts(shape, monkeypatch):
    random = np.random.default_rng(0)
    is_target = random.random(30_000) < 0.02
    scores = shape(random.standard_normal(len(is_target)) + is_target)
    expected = oracles.figures(dskv.evaluate(scores, is_target))
    p_fa, hits, _ = roc_curve(is_target, np.unique(scores, return_inverse=True)[1])
    assert expected["eer"] == pytest.approx(np.interp(0, p_fa + hits - 1, p_fa))
    monkeypatch.setattr(score_ranks, "FEW_THRESHOLDS", 50)
    assert oracles.figures(dskv.evaluate(scores, is_target)) == expected
    monkeypatch.setattr(counting, "FEW_NONTARGETS", 0)
    monkeypatch.setattr(score_ranks, "BATCH", 200)
    assert oracles.figures(dskv.evaluate(scores, is_target)) == expected


def test_counts_pass_what_float32_can_hold():
    scores, is_target = np.zeros(2**24 + 5, np.float32), np.zeros(2**24 + 5, bool)
    scores[:3], is_target[:2] = 1, True
    result = dskv.evaluate(scores, is_target, p_target=0.5)
    assert result.n_nontarget == 2**24 + 3
    assert result.min_dcf == pytest.approx(1 / (2**24 + 3), rel=1e-9)


def test_constant_scores_are_chance_and_order_never_matters():
    result = dskv.evaluate(np.ones(100), np.arange(100) < 30)
    assert (result.eer, result.eer_rocch, result.min_dcf, result.min_cllr) == pytest.approx((0.5, 0.5, 1, 1))
    random = np.random.default_rng(0)
    scores, is_target, order = random.integers(0, 4, 500), random.random(500) < 0.5, random.permutation(500)
    first, second = dskv.evaluate(scores, is_target), dskv.evaluate(scores[order], is_target[order])
    assert oracles.figures(first) == oracles.figures(second)


def test_dask_and_xarray_values(monkeypatch):
    random = np.random.default_rng(0)
    is_target = random.random((40, 50)) < 0.1
    scores = random.standard_normal(is_target.shape) + is_target
    expected = oracles.figures(dskv.evaluate(scores, is_target))
    labels = xarray.DataArray(is_target.T, dims=("segment", "model"))
    assert (
        oracles.figures(dskv.evaluate(xarray.DataArray(scores, dims=("model", "segment")), labels))
        == expected
    )
    monkeypatch.setattr("dskv.inputs.datasets.LOAD_BYTES", 0)
    assert (
        oracles.figures(dskv.evaluate(*(dask.array.from_array(a, 16) for a in (scores, is_target))))
        == expected
    )


def test_several_priors_are_averaged():
    scores, is_target = labelled([3, 6, 8, 9], [0, 1, 2, 4, 5, 7, 7.5])
    each = [dskv.evaluate(scores, is_target, p_target=prior) for prior in (0.01, 0.005)]
    result = dskv.evaluate(scores, is_target, cost="SRE16")
    assert result.act_dcf == pytest.approx(np.mean([part.act_dcf for part in each]))
    assert result.to_dict()["p_target"] == [0.01, 0.005]


@pytest.mark.parametrize(
    ("scores", "labels", "options", "message"),
    [
        ([1, np.nan, 0], [1, 0, 0], {}, "index 1 is NaN"),
        ([1, 2], [0, 0], {}, "0 target"),
        ([1, 2], [1, 1], {}, "0 non-target"),
        ([], [], {}, "0 target"),
        ([1, 2], [1, -2], {}, "not -2"),
        ([1, 2], [1, 0, 0], {}, "shape"),
        ([1, 2], [1, 0], {"p_target": 1}, "between 0 and 1"),
        ([1, 2], [1, 0], {"cost": "sre99"}, "sre08"),
        ([1, 2], [1, 0], {"cost": "sre08", "p_target": 0.1}, "not both"),
    ],
)
def test_refusals(scores, labels, options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.evaluate(scores, labels, **options)


@pytest.mark.parametrize("extreme", [30.0, 1e30, np.inf])
def test_cllr_and_actual_cost_of_many_float32_scores_are_those_of_the_definition(extreme):
    random = np.random.default_rng(0)
    scores = (8 * random.standard_normal(2_200_000) - 10).astype(np.float32)
    threshold = np.float32(np.log(99))
    scores[1:6] = -extreme, extreme, *np.nextafter(threshold, np.float32([0, threshold, 9]))
    is_target = np.arange(len(scores)) % 1000 == 0
    result = dskv.evaluate(scores, is_target)
    targets, nontargets = scores[is_target].astype(float), scores[~is_target].astype(float)
    nats = np.logaddexp(0, -targets).mean() + np.logaddexp(0, nontargets).mean()
    assert result.cllr == pytest.approx(nats / np.log(4), rel=1e-7)
    assert result.actual_rates == (((targets < np.log(99)).mean(), (nontargets >= np.log(99)).mean()),)


def test_thresholds_ranked_a_part_at_a_time_give_the_same_curve(monkeypatch):
    random = np.random.default_rng(0)
    is_target = random.random(3000) < 0.5
    scores = np.round(random.standard_normal(3000) + is_target, 2)
    expected = dskv.evaluate(scores, is_target).det()
    monkeypatch.setattr("dskv.metrics.score_ranks.FEW_THRESHOLDS", 37)
    found = dskv.evaluate(scores, is_target).det()
    assert np.array_equal(found.p_fa, expected.p_fa) and np.array_equal(found.p_miss, expected.p_miss)
