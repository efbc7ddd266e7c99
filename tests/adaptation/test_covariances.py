import numpy as np
import pytest
from scipy import linalg

import dskv
from dskv.adaptation.covariances import Covariances

ODD_AND_PLAIN_UNITS = np.logspace(-7, 7, 24), np.ones(24)


def covariances(backend):
    return Covariances.of(backend.scorer)


@pytest.mark.realdata
def test_kaldis_method_reproduces_kaldis_model_and_scores(real_data):
    folder = real_data / "kaldi-reference"
    start = dskv.import_kaldi(folder / "mean.vec", folder / "transform.mat", folder / "plda")
    theirs = dskv.import_kaldi(folder / "mean_indomain.vec", folder / "transform.mat", folder / "plda_adapt")
    ours = dskv.adapt(start, folder / "indomain.scp", "kaldi", within_share=0.75, between_share=0.25)
    for part, expected in zip(
        vars(covariances(ours)).values(), vars(covariances(theirs)).values(), strict=True
    ):
        np.testing.assert_allclose(part, expected, atol=1e-5)
    trials = {"enroll_map": folder / "enroll.spk2utt", "trials": folder / "trials"}
    scores = ours.score(folder / "enroll.scp", folder / "test.scp", **trials).to_numpy()
    np.testing.assert_allclose(scores, np.loadtxt(folder / "scores_plda_adapt", usecols=2), atol=1e-3)


def test_coral_is_training_on_recoloured_vectors(domain):
    old, new = domain(200, 6, seed=0, shift=0), domain(100, 4)
    start, vectors = dskv.train(old, scorer="plda", shrinkage=0), new["vector"].values.astype(float)
    matrix = linalg.sqrtm(np.cov(vectors.T, ddof=0)) @ linalg.inv(linalg.sqrtm(covariances(start).total))
    moved = (old["vector"].values - covariances(start).mean) @ matrix.T + vectors.mean(axis=0)
    retrained = dskv.train(dskv.embeddings(moved, speakers=old["speaker"].values), scorer="plda", shrinkage=0)
    scores = (each.score(new, new).to_numpy() for each in (dskv.adapt(start, new, "coral"), retrained))
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_coral_plus_adds_only_the_variance_that_coral_gains(plda, domain):
    data = domain(100, 4)
    start, target = covariances(plda), covariances(dskv.adapt(plda, data, "coral"))
    result = covariances(dskv.adapt(plda, data, "coral+", within_share=0.6, between_share=0.3))
    for name, share in (("within", 0.6), ("between", 0.3)):
        ratios, basis = linalg.eigh(getattr(target, name), getattr(start, name))
        expected = np.diag(1 + share * np.maximum(ratios - 1, 0))
        np.testing.assert_allclose(basis.T @ getattr(result, name) @ basis, expected, atol=1e-5)


def test_interpolation_averages_the_covariances_and_ends_at_each_model(plda, domain):
    data = domain(50, 4)
    other = dskv.adapt(plda, data, "kaldi")
    mixed = covariances(dskv.interpolate(plda, other, 0.25))
    for name, value in vars(mixed).items():
        expected = 0.75 * getattr(covariances(plda), name) + 0.25 * getattr(covariances(other), name)
        np.testing.assert_allclose(value, expected, atol=1e-10)
    for weight, end in enumerate((plda, other)):
        scores = (each.score(data, data).to_numpy() for each in (dskv.interpolate(plda, other, weight), end))
        np.testing.assert_allclose(*scores, atol=1e-4)


def test_supervised_adaptation_interpolates_with_an_in_domain_model(domain):
    start, data = dskv.train(domain(100, 6, seed=0, shift=0), scorer="plda", shrinkage=0), domain(50, 4)
    adapted, mixed = (
        dskv.adapt(start, data, "supervised"),
        dskv.interpolate(start, dskv.train(data, scorer="plda", shrinkage=0)),
    )
    np.testing.assert_allclose(covariances(adapted).between, covariances(mixed).between, atol=1e-9)


@pytest.mark.parametrize("method", [None, "dt", "mean-shift", "kaldi", "coral", "coral+", "supervised"])
def test_a_constant_dimension_and_tiny_values_change_little_at_a_low_rank(domain, method):
    def odd(data):
        vectors = np.column_stack([data["vector"].values, np.zeros(data.sizes["segment"])]) * 1e-5
        return dskv.embeddings(vectors, speakers=data["speaker"].values)

    def cost(old, new, test):
        adapted = dskv.adapt(dskv.train(old, scorer="plda", shrinkage=0, rank=16), new, method)
        assert adapted.history["adapted"]
        return adapted.score(test).evaluate(cost="sre08").act_dcf

    sets = domain(200, 6, 0, 0), domain(50, 10, shift=2), domain(40, 6, seed=9, shift=2)
    # The default's priors count dimensions, so it finds other clusters; the rest are exactly invariant.
    assert cost(*map(odd, sets)) == pytest.approx(cost(*sets), abs=0.005 if method else 0.05)


def adapted_scores(domain, method, units, seed=1):
    old, new, test = (
        data.assign(vector=data["vector"] * units)
        for data in (domain(200, 6, 0, 0), domain(60, 8, seed, 2.5), domain(100, 6, 99, 2.5))
    )
    adapted = dskv.adapt(dskv.train(old, scorer="plda", shrinkage=0), new, method)
    assert adapted.history["adapted"] and len(adapted.scorer.psi) == 24
    return adapted.score(test, test)


@pytest.mark.parametrize("method", ["kaldi", "coral", "supervised"])
def test_dimensions_in_very_different_units_all_survive(domain, method):
    found, expected = (adapted_scores(domain, method, units) for units in ODD_AND_PLAIN_UNITS)
    if method == "coral":  # Its symmetric square roots depend on the units by definition.
        assert found.evaluate().eer < 1.5 * expected.evaluate().eer
    else:
        np.testing.assert_allclose(found.to_numpy(), expected.to_numpy(), atol=0.02)


def test_the_default_does_as_well_in_very_different_units(domain):
    """Its clusters and its folds are not the same in other units, so only the mean over draws can agree."""

    def mean_costs(units):
        results = [adapted_scores(domain, None, units, seed).evaluate(cost="sre08") for seed in range(1, 6)]
        return np.mean([(each.act_dcf, each.cllr) for each in results], axis=0)

    np.testing.assert_allclose(*map(mean_costs, ODD_AND_PLAIN_UNITS), rtol=0, atol=0.01)


def test_a_wide_dimension_does_not_leak_into_a_repeated_one(domain):
    def scores(units):
        old, new = (
            dskv.embeddings(
                data["vector"].values[:, [0, *range(24)]] * units, speakers=data["speaker"].values
            )
            for data in (domain(200, 6, 0, 0), domain(50, 8))
        )
        return (
            dskv.adapt(dskv.train(old, scorer="plda", shrinkage=0), new, "supervised")
            .score(new, new)
            .to_numpy()
        )

    np.testing.assert_allclose(scores(np.r_[np.ones(24), 1e6]), scores(np.ones(25)), atol=0.01)


@pytest.mark.parametrize("method", ["train-dt", "mean-shift"])
def test_pair_training_works_far_from_the_origin_and_in_any_units(domain, method):
    def cllr(offset=0, units=1):
        old, new, test = (
            data.assign(vector=data["vector"].astype(float) * units + offset)
            for data in (domain(200, 6, 0, 0), domain(50, 8), domain(40, 6, seed=9))
        )
        start = dskv.train(old, scorer="plda", shrinkage=0)
        trained = dskv.train_dt(start, new) if method == "train-dt" else dskv.adapt(start, new, method)
        return trained.score(test).evaluate().cllr

    assert max(cllr(offset=1e5), cllr(units=np.r_[1e6, np.ones(23)])) < 1.25 * cllr()


def test_a_cohort_stays_only_while_the_steps_do(plda, domain):
    data, cohort = domain(60, 8), domain(20, 2, seed=5)
    normalised = plda.with_norm("s", cohort)
    with pytest.raises(dskv.InputError, match="cohort"):
        dskv.adapt(normalised, data, "kaldi")
    # The default replaces the steps, so it leaves the cohort behind too.
    scores = [dskv.adapt(start, data).score(data, data).to_numpy() for start in (normalised, plda)]
    assert np.array_equal(*scores)
    for options in ({"method": "dt"}, {"method": "kaldi", "keep_center": True}):
        orders = (
            dskv.adapt(normalised, data, **options),
            dskv.adapt(plda, data, **options).with_norm("s", cohort),
        )
        assert np.array_equal(*(each.score(data, data).to_numpy() for each in orders))
