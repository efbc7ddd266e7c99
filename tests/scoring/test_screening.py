"""A screened search gives what sorting the whole matrix of scores gives, bit for bit."""

from dataclasses import replace

import numpy as np
import pytest

import dskv
from dskv import kernels
from dskv.backend.calibration import Calibration
from dskv.backend.scorers.discriminative import DiscriminativePlda, Quadratic
from dskv.scoring import hits, screening, search
from dskv.scoring.scores import source_of

pytestmark = pytest.mark.skipif(not kernels.can_screen(1), reason="this processor has no 8-bit products")
DIM = 23


def awkward(kind, count, seed, dim=DIM):
    random = np.random.default_rng(seed)
    vectors = random.standard_normal((count, dim))
    few = np.random.default_rng(0).standard_normal((min(count // 4, 250), dim))
    copies = few[random.integers(len(few), size=count)]
    if kind == "near-ties":
        vectors = copies * (1 + 2e-7 * vectors)
    elif kind == "duplicates":
        vectors = copies
    elif kind == "heavy tails":
        vectors = random.standard_cauchy((count, dim))
    elif kind == "one huge component":
        vectors[np.arange(count), random.integers(dim, size=count)] *= 1e4
    elif kind == "any length":
        vectors *= 10.0 ** random.uniform(-12, 12, (count, 1))
    elif kind == "off centre":
        vectors += 5
    elif kind == "whole numbers":  # They round without a residual, which leaves only the slack.
        vectors = random.choice([-1.0, 1.0], (count, dim))
    return vectors.astype(np.float32)


KINDS = ["near-ties", "duplicates", "heavy tails", "one huge component", "any length", "off centre"]
KINDS += ["whole numbers"]


@pytest.fixture
def screens(monkeypatch):
    """Makes small searches screen and run in stages, and lists how many pairs each screen passed."""
    monkeypatch.setattr(search, "SQUARE", 128)
    for name in ("LEAST_MODELS_A_MATCH", "MANY_MODELS_A_MATCH", "MANY_MODELS"):
        monkeypatch.setattr(screening, name, 0)
    monkeypatch.setattr(screening, "LEAST_SCREENED_PAIRS", 0)
    monkeypatch.setattr(screening, "RECHECK_SHARE", 10)
    monkeypatch.setattr(screening, "NARROWEST_TILE", 128)
    shares, screened = [], kernels.screened

    def counting(rows, columns, *rest):
        passed = screened(rows, columns, *rest)
        shares.append(1 if passed is None else len(passed[0]) / (rows.count * columns.count))
        return passed

    monkeypatch.setattr(kernels, "screened", counting)
    return shares


@pytest.fixture(scope="module")
def backends():
    dev = dskv.simulate(60, 5, DIM)
    plda = dskv.train(dev, scorer="plda", shrinkage=0)
    form = Quadratic.of(plda.scorer)
    signs = np.where(np.arange(len(form.linear)) < 3, -1, 1)
    indefinite = DiscriminativePlda.of(plda.scorer, replace(form, cross=form.cross * signs))
    cosine, euclidean = dskv.Backend(), dskv.train(dev, scorer="euclidean", steps=[])
    return {
        "cosine": cosine,
        "euclidean": euclidean,
        "plda": plda,
        "indefinite": replace(plda, scorer=indefinite),
        **{norm: cosine.with_norm(norm, dev) for norm in ("z", "t", "zt", "s")},
        "euclidean as": euclidean.with_norm("as", dev, top=50),
        "calibrated": replace(plda.with_norm("as", dev, top=50), calibration=Calibration(0.3, -700.0, 0.5)),
    }


def check(scores, k=3):
    matrix = scores.to_numpy()
    both_ways = np.fmax(matrix, matrix.T) if scores.trials.triangle else matrix
    rows = np.argsort(-both_ways, axis=0, kind="stable")[:k].T
    best = scores.top_k(k).best
    np.testing.assert_array_equal(best.scores, np.take_along_axis(both_ways.T, rows, 1))
    np.testing.assert_array_equal(best.rows, np.where(np.isnan(best.scores), -1, rows))

    threshold = float(np.nanquantile(matrix, 0.998, method="lower"))
    rows, columns = np.nonzero(matrix >= threshold)
    order = np.argsort(-matrix[rows, columns], kind="stable")
    found = scores.above(threshold)
    np.testing.assert_array_equal([found.rows, found.columns], [rows[order], columns[order]])
    np.testing.assert_array_equal(found.scores, matrix[rows, columns][order])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["cosine", "euclidean"])
def test_awkward_vectors_are_searched_exactly(screens, backends, name, kind):
    backend = replace(backends[name], dim=None)
    check(backend.score(awkward(kind, 1100, 1, 150), awkward(kind, 131, 2, 150)))
    assert screens


@pytest.mark.parametrize("name", ["plda", "indefinite", "z", "t", "zt", "s", "euclidean as", "calibrated"])
def test_every_dot_product_back_end_is_screened_and_exact(screens, backends, name):
    check(backends[name].score(awkward("near-ties", 1100, 1), awkward("plain", 140, 2)))
    assert np.median(screens) < 0.05


@pytest.mark.parametrize("name", ["cosine", "calibrated"])
@pytest.mark.parametrize("pairs", [None, "not same.speaker"])
def test_a_search_within_one_set_is_exact(screens, backends, name, pairs):
    check(backends[name].score(dskv.simulate(100, 8, DIM, seed=3), pairs=pairs))
    assert np.median(screens) < 0.1


@pytest.mark.parametrize("tests", [None, 131])
@pytest.mark.parametrize("kind", ["near-ties", "duplicates"])
def test_a_large_k_runs_in_stages_without_a_screen(monkeypatch, kind, tests):
    monkeypatch.setattr(search, "SQUARE", 128)
    stages, run_pass = [], search.run_pass

    def recording(matrix, reduction, *rest, **options):
        stages.append((reduction.screens, reduction.stage.share))
        return run_pass(matrix, reduction, *rest, **options)

    monkeypatch.setattr(search, "run_pass", recording)
    check(dskv.Backend().score(awkward(kind, 1100, 1), tests and awkward(kind, tests, 2)), k=105)
    assert stages == [(False, 1 / 8), (False, 2 / 8), (False, 5 / 8)]


def test_plda_models_of_several_sizes_are_screened(screens, backends):
    vectors = dskv.simulate(700, 3, DIM, seed=3)
    ids = vectors.segment.values
    models = {f"m{model}": list(ids[3 * model : 3 * model + 1 + model % 3]) for model in range(700)}
    check(backends["plda"].score(vectors, dskv.simulate(70, 2, DIM, seed=4), enroll_map=models))
    assert np.median(screens) < 0.05


def test_a_useless_bound_falls_back_to_whole_tiles(screens, monkeypatch):
    monkeypatch.setattr(screening, "RECHECK_SHARE", 0.5)
    check(dskv.Backend().score(np.ones((1100, DIM)), np.ones((131, DIM))))
    assert set(screens) == {1}


@pytest.mark.filterwarnings("error")
def test_a_threshold_may_be_beyond_float32_but_not_missing(screens):
    scores = dskv.Backend().score(awkward("plain", 300, 1), awkward("plain", 131, 2))
    assert (len(scores.above(1e300)), len(scores.above(-1e300))) == (0, 300 * 131) and screens
    with pytest.raises(dskv.InputError, match="a finite number, not None"):
        scores.above(dskv.Backend().threshold)


def test_workers_screen_and_find_the_same(backends, on_two_workers, monkeypatch):
    monkeypatch.setattr(screening, "MANY_MODELS", 0)
    vectors = dskv.simulate(700, 3, DIM, seed=3)
    with on_two_workers():
        scores = backends["calibrated"].score(vectors)
        assert screening.is_worth_screening(source_of(scores).matrix(), k=2)
        check(scores, k=2)


@pytest.mark.parametrize(("dim", "k"), [(DIM, 1), (16, 0)])
def test_a_small_gain_needs_vnni(monkeypatch, dim, k):
    matrix = source_of(dskv.Backend().score(awkward("plain", 2100, 1, dim))).matrix()
    for has_vnni in (False, True):
        monkeypatch.setattr(kernels, "HAS_VNNI", has_vnni)
        assert screening.is_worth_screening(matrix, k) is has_vnni


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dim", [1, 6, 300])
def test_no_pair_is_dropped_at_a_cut_that_equals_its_product(kind, dim):
    rows, columns = awkward(kind, 25, 1, dim), awkward(kind, 70, 2, dim)
    frame = kernels.frame_of(rows, columns)
    if kind == "whole numbers":
        frame = kernels.Frame(np.zeros_like(frame.centres), np.ones_like(frame.stretches))
    sides = [kernels.as_bytes(side, None, 0.5, 0, frame, side is columns) for side in (rows, columns)]
    exact = kernels.dense_products(rows, kernels.pack(columns))
    for row, cuts in enumerate(exact):
        passed_rows, _ = kernels.screened(*sides, np.inf, cuts, False, 4 * exact.size)
        assert np.count_nonzero(passed_rows == row) == len(columns)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_of_bytes_do_not_overflow(sign):
    """Parallel vectors of equal numbers reach the limit of each partial sum."""
    columns = np.tril(np.ones((130, 130), np.float32))
    columns = np.vstack([columns, -columns, columns * (np.arange(130) % 4 > 1)])
    rows, frame = sign * columns, kernels.Frame(np.zeros((2, 130), np.float32), np.ones((2, 130), np.float32))
    sides = [kernels.as_bytes(side, None, 0.5, 0, frame, side is columns) for side in (rows, columns)]
    exact = rows @ columns.T
    for cut in (-100, -30, -2, 2, 30, 100):
        passes = np.zeros(exact.shape, bool)
        passes[kernels.screened(*sides, np.inf, cut, False, 4 * exact.size)] = True
        assert passes[exact >= cut].all() and not passes[exact < cut - 10].any()


def test_too_many_hits_are_refused_by_a_sample_or_by_the_count(monkeypatch):
    matrix = source_of(dskv.Backend().score(awkward("plain", 1100, 1), awkward("plain", 600, 2))).matrix()
    count = len(hits.above_in_matrix(matrix, 0.5, False).scores)
    assert len(hits.above_in_matrix(matrix, 0.5, False, count).scores) == count
    with pytest.raises(dskv.InputError, match=f"more than {count - 1:,} trials .* raise the threshold"):
        hits.above_in_matrix(matrix, 0.5, False, count - 1)
    monkeypatch.setattr(hits, "CELLS_A_SAMPLE", 100)
    monkeypatch.setattr(hits, "run_pass", None)
    with pytest.raises(dskv.InputError, match="more than 1,000 trials"):
        hits.above_in_matrix(matrix, 0, False, 1000)


def test_the_command_and_a_list_give_the_pairs_above_a_score(cli, tmp_path):
    vectors = dskv.embeddings([[1, 0], [2, 0], [3, 4], [0, 1]], ids=list("abcd"), speaker=list("xxxy"))
    dskv.save_embeddings(vectors, tmp_path / "x.zarr")
    cli("search", tmp_path / "x.zarr", "--above", "0.7", "-o", tmp_path / "hits.tsv")
    expected = "model\tsegment\tscore\tis_target\na\tb\t1.0\ttrue\nc\td\t0.8\tfalse\n"
    assert (tmp_path / "hits.tsv").read_text() == expected
    listed = dskv.Backend().score(vectors, trials=dskv.trials(list("ca"), list("db"), [0, 1]))
    assert listed.above(0.7).to_polars().write_csv(separator="\t") == expected
    assert listed.above(2).to_polars().shape == (0, 4)
