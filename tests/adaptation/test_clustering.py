import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

import dskv
from dskv.adaptation import clustering
from dskv.adaptation import linkage as trees
from dskv.adaptation.methods.mean_shift import mean_shift
from dskv.backend.prepared import Prepared


def members_of(children):
    members = [frozenset([leaf]) for leaf in range(len(children) + 1)]
    for first, second in children:
        members.append(members[first] | members[second])
    return members


def drawn(count, dim, seed):
    """Clumps of very different sizes, with a term for each point."""
    random = np.random.default_rng(seed)
    points = (
        random.standard_normal((count, dim))
        + random.standard_normal((30, dim))[random.geometric(0.3, count) % 30]
    )
    return Prepared(points.astype(np.float32), random.standard_normal(count).astype(np.float32))


def assert_is_scipys_tree(points):
    vectors, terms = points.vectors.astype(float), points.terms.astype(float)
    scores = vectors @ vectors.T + (terms + terms[:, None])
    expected = linkage(squareform(scores.max() - scores, checks=False), "average")
    tree = trees.average_linkage(points)
    np.testing.assert_allclose(tree.heights[len(points) :], scores.max() - expected[:, 2], atol=1e-4)
    assert set(members_of(tree.children)) == set(members_of(expected[:, :2].astype(int)))


@settings(max_examples=30)
@given(st.integers(2, 120), st.integers(2, 10), st.integers(0, 1000))
def test_average_linkage_gives_scipys_tree(count, dim, seed):
    assert_is_scipys_tree(drawn(count, dim, seed))


def test_it_gives_it_on_workers_too(on_two_workers):
    assert_is_scipys_tree(drawn(400, 40, 0))
    with on_two_workers():
        assert_is_scipys_tree(drawn(400, 40, 0))


@pytest.mark.parametrize(
    "points", [np.eye(10).repeat(30, axis=0), np.zeros((50, 3))], ids=["copies", "zeros"]
)
def test_the_tree_is_finished_when_scores_tie(points):
    tree = trees.average_linkage(Prepared(points.astype(np.float32)))
    assert members_of(tree.children)[-1] == set(range(len(points)))


def test_a_cluster_that_is_nearest_to_all_takes_few_searches(monkeypatch):
    searches = []
    monkeypatch.setattr(trees, "FEW_CLUSTERS", 50)
    monkeypatch.setattr(
        trees, "nearest_others", lambda *given: searches.append(0) or clustering.nearest_others(*given)
    )
    trees.average_linkage(Prepared(np.linspace(1, 2, 1000, dtype=np.float32)[:, None]))
    assert len(searches) < 25


def test_sampled_pairs_lie_on_the_two_sides_of_their_merge():
    tree = trees.average_linkage(drawn(80, 5, 0))
    members = members_of(tree.children)
    for nodes, leaves in zip(tree.children.T, tree.sampled_pairs(2000), strict=True):
        assert [set(each) for each in leaves] == [members[node] for node in nodes]


@pytest.mark.parametrize("options", [{"clusters": 30}, {"quantile": 0.035}])
def test_mean_shift_finds_well_separated_speakers(options):
    data = dskv.simulate(30, 10, 30, separation=100)
    labels = mean_shift(data["vector"].values, **options)
    assert adjusted_rand_score(data["speaker"].values, labels) > 0.85


def test_equal_neighbours_come_in_their_own_order():
    found = clustering.nearest_others(Prepared(np.ones((40, 3), np.float32)), 4)
    assert found.rows.tolist() == [[other for other in range(5) if other != row][:4] for row in range(40)]
