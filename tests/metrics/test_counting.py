"""The counter over class and condition, against a full sort of every cell."""

import numpy as np
import pytest

from dskv.data.key import NONTARGET, TARGET
from dskv.errors import InputError
from dskv.metrics import counting, score_ranks
from dskv.metrics.indexed_scores import CONDITION_TYPE, ListLayout
from dskv.metrics.streams import KeyedArrays
from dskv.metrics.sums import log_losses

THIRD = 2
BAYES = (-0.5, 1.0)


def three_classes(dtype, shares, n_conditions, size=20_000):
    """Scores with ties and infinities. Condition 0 lacks the third class, and condition 1 the targets."""
    random = np.random.default_rng(0)
    classes = random.choice(3, size, p=shares).astype(np.int8)
    scores = random.standard_normal(size) + np.array([-1.0, 2.0, 0.5])[classes]
    scores[::2] = scores[::2].round(1)
    scores[:400] = np.where(classes[:400] == TARGET, np.inf, -np.inf)
    conditions = random.integers(n_conditions, size=size).astype(CONDITION_TYPE)
    if n_conditions > 1:
        conditions[(conditions == 0) & (classes == THIRD)] = 2
        conditions[(conditions == 1) & (classes == TARGET)] = 2
    return scores.astype(dtype), classes, conditions


def assert_as_by_sorting(counts, scores, classes, other, weights):
    def passed(code, thresholds, side):
        order = np.argsort(scores[classes == code])
        cumulative = np.append(0, np.cumsum(weights[classes == code][order]))
        return cumulative[np.searchsorted(scores[classes == code][order], thresholds, side)]

    def check(found, expected):
        if weights.dtype.kind == "i":
            assert np.array_equal(found, expected)
        else:
            assert found == pytest.approx(expected, rel=1e-9)

    curve, thresholds = counts.curve, np.unique(scores[classes == TARGET])
    assert np.array_equal(curve.thresholds, thresholds)
    check(curve.targets_below[:-1], passed(TARGET, thresholds, "left"))
    check(curve.nontargets_below, passed(other, thresholds, "left"))
    check(curve.nontargets_at_most, passed(other, thresholds, "right"))
    check([curve.n_target, curve.n_nontarget], [weights[classes == code].sum() for code in (TARGET, other)])
    check(counts.target_sums.errors, passed(TARGET, BAYES, "left"))
    check(counts.nontarget_sums.errors, weights[classes == other].sum() - passed(other, BAYES, "left"))
    losses = weights * np.logaddexp(0, np.where(classes == TARGET, -scores, scores).astype(float))
    assert counts.target_sums.loss == pytest.approx(losses[classes == TARGET].sum(), rel=1e-6)
    assert counts.nontarget_sums.loss == pytest.approx(losses[classes == other].sum(), rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shares", [(0.96, 0.02, 0.02), (0.2, 0.1, 0.7)], ids=["masked", "gathered"])
@pytest.mark.parametrize(("n_conditions", "streamed"), [(1, False), (1, True), (4, True)])
def test_three_classes_are_counted_in_every_pool(dtype, shares, n_conditions, streamed, monkeypatch):
    monkeypatch.setattr("dskv.metrics.streams.SMALLEST_TASK", 3000)
    monkeypatch.setattr("dskv.metrics.streams.PIECE_TRIALS", 300)
    monkeypatch.setattr(score_ranks, "BATCH", 100)
    monkeypatch.setattr(counting, "TRIALS_A_BUCKET", 5)
    if streamed:
        monkeypatch.setattr(counting, "FEW_NONTARGETS", 0)
        monkeypatch.setattr(counting, "FEW_FOR_EACH_TARGET", 0)
    scores, classes, conditions = three_classes(dtype, shares, n_conditions)
    layout = ListLayout(np.arange(len(scores)), np.arange(len(scores)), conditions)
    table = counting.count_table(KeyedArrays(scores, classes, n_classes=3), BAYES, layout, n_conditions)

    sizes = np.array([np.bincount(conditions[classes == code], minlength=n_conditions) for code in range(3)])
    assert np.array_equal(table.sizes, sizes)
    ones = np.ones(len(scores), int)
    shares_each = sizes.sum(axis=1) / np.count_nonzero(sizes, axis=1)
    equalising = shares_each[classes] / sizes[classes, conditions]
    for other in (NONTARGET, THIRD):
        assert_as_by_sorting(table.overall[other], scores, classes, other, ones)
        assert_as_by_sorting(table.equalised[other], scores, classes, other, equalising)
        for condition, counts in enumerate(table.conditions):
            assert (other in counts) == bool(sizes[TARGET, condition] and sizes[other, condition])
            if other in counts:
                own = conditions == condition
                assert_as_by_sorting(counts[other], scores[own], classes[own], other, ones[own])


@pytest.mark.parametrize("index", [4100, 4101], ids=["target", "non-target"])
@pytest.mark.parametrize("step", [2, 100], ids=["gathered", "masked"])
@pytest.mark.parametrize(("n_conditions", "streamed"), [(1, False), (1, True), (2, True)])
def test_a_nan_score_is_refused_and_never_taken_for_no_trial(
    index, step, n_conditions, streamed, monkeypatch
):
    monkeypatch.setattr("dskv.metrics.streams.PIECE_TRIALS", 1000)
    if streamed:
        monkeypatch.setattr(counting, "FEW_NONTARGETS", 0)
        monkeypatch.setattr(counting, "FEW_FOR_EACH_TARGET", 0)
    places = np.arange(5000)
    keyed = KeyedArrays(np.where(places == index, np.nan, places), places % step == 0)
    layout = ListLayout(places, places, (places // 7 % n_conditions).astype(CONDITION_TYPE))
    with pytest.raises(InputError, match=f"index {index:,} is NaN"):
        counting.count_table(keyed, BAYES, layout, n_conditions)


def test_a_class_without_trials_has_no_counts():
    table = counting.count_table(KeyedArrays(np.arange(4.0), np.array([0, 1, 0, 1]), n_classes=3))
    assert list(table.overall) == [NONTARGET]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float64])
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class_is_refused(dtype, label):
    with pytest.raises(InputError, match=f"not {label}"):
        counting.count_table(KeyedArrays(np.arange(3.0), np.array([0, 1, label], dtype), n_classes=3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("largest", [7.9, 30, 1e30, np.inf])
def test_log_losses_follow_the_definition_and_give_no_trial_next_to_nothing(dtype, largest):
    scores = np.array([*np.linspace(-7, 7, 70_000), -np.inf, largest, np.nan], dtype)
    expected = np.append(np.logaddexp(0, scores[:-1].astype(float)), 0)
    np.testing.assert_allclose(log_losses(scores, NONTARGET), expected, rtol=1e-6, atol=1e-21)
    assert np.array_equal(log_losses(-scores, TARGET), log_losses(scores, NONTARGET))
