import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats

import dskv
from dskv.metrics.all_pairs import adjusted_p_values, holm
from dskv.metrics.intervals import Resampled

SPEAKERS, EACH = 30, 12
OWNERS = np.repeat(np.arange(SPEAKERS), 2 * EACH)
IS_TARGET = np.tile([True, False], SPEAKERS * EACH)


def system(separation, seed):
    """Synthetic scores, in which each speaker's model has its own targets and tests of the others."""
    random = np.random.default_rng(seed)
    others = (OWNERS + 1 + np.arange(len(OWNERS)) // 2 % (SPEAKERS - 1)) % SPEAKERS
    tests = [f"s{speaker}-{row}" for row, speaker in enumerate(np.where(IS_TARGET, OWNERS, others))]
    values = separation * (random.standard_normal(len(OWNERS)) + separation * (IS_TARGET - 0.5))
    return dskv.scores(values, [f"s{owner}-m" for owner in OWNERS], tests, IS_TARGET)


OPTIONS = {"from_id": "{speaker}-*", "draws": 100, "p_target": 0.3}


def test_holm_equals_the_closed_test_of_bonferronis():
    random = np.random.default_rng(0)
    for _ in range(20):
        p_values = random.random(6).round(2) ** 2
        subsets = [each for size in range(1, 7) for each in itertools.combinations(range(6), size)]
        expected = [
            min(1, max(len(each) * p_values[list(each)].min() for each in subsets if own in each))
            for own in range(6)
        ]
        assert holm(p_values) == pytest.approx(expected)


def test_for_a_mean_over_speakers_each_pair_gets_students_paired_test():
    # Uniform gaps have light tails, so the degrees of freedom are the usual ones.
    by_speaker = np.random.default_rng(0).random((8, 40)) + 0.1 * np.arange(8)[:, None]
    replicates = [Resampled(np.zeros(5), (row.sum() - row) / 39, 0.0) for row in by_speaker]
    adjusted = adjusted_p_values(by_speaker.mean(axis=1).tolist(), replicates)
    students = [stats.ttest_rel(*pair).pvalue for pair in itertools.combinations(by_speaker, 2)]
    assert adjusted[np.triu_indices(8, 1)] == pytest.approx(holm(np.array(students)), rel=1e-6)


def test_two_systems_get_the_p_value_of_compare():
    systems = {"a": system(2, 0), "b": system(2.3, 1)}
    gap = dskv.compare(systems, **OPTIONS).differences["b"]["eer"]
    assert 0.003 < gap.p_value < 1
    assert dskv.rank(systems, rank_by="eer", **OPTIONS).p_values["a"]["b"] == pytest.approx(gap.p_value)


@pytest.fixture(scope="module")
def systems():
    named = {"weak": system(0.7, 0), "mid 1": system(2, 1), "best": system(5, 2), "mid 2": system(2, 3)}
    return named | {"copy": named["mid 1"], "turned": named["best"].read_as(negate=True)}


def test_equal_systems_are_marked_and_the_others_told_apart(systems):
    ranking = dskv.rank(systems, rank_by="eer", **OPTIONS)
    places = ranking.places
    assert [place.value for place in places.values()] == sorted(systems[n].evaluate().eer for n in places)
    assert {name: (each.best_rank, each.worst_rank) for name, each in places.items()} == {
        "best": (1, 1), "mid 1": (2, 4), "mid 2": (2, 4), "copy": (2, 4), "weak": (5, 5),
    }  # fmt: skip
    assert places["copy"].rank == places["mid 1"].rank
    assert set(places["copy"].not_told_apart) == {"mid 1", "mid 2"}
    assert (ranking.best, ranking.n_comparisons) == (["best"], 10)
    assert "better than every other, with 95% confidence, allowing for 10 comparisons" in ranking.summary
    assert "wrong way round: turned" in repr(ranking)
    assert ranking.to_polars()["rank"].to_list()[-2:] == [5, None]


def test_without_intervals_nothing_is_claimed(systems):
    ranking = dskv.rank(systems, ci=False)
    assert (ranking.metric, ranking.level, ranking.p_values, len(ranking.best)) == ("min_dcf", None, {}, 5)
    assert "cannot say whether" in ranking.summary
    assert "True rank" not in repr(ranking)


def test_the_command_ranks_by_one_prior_and_refuses_what_it_cannot_rank_by(systems, tmp_path, cli):
    paths = [tmp_path / f"{name}.csv" for name in ("weak", "best")]
    for path in paths:
        systems[path.stem].save(path)
    words = ["rank", *paths, "--from-id", "{speaker}-*", "--draws", 100, "--p-target", "0.1,0.3", "--rank-by"]
    found = cli.json(*words, "min_dcf@0.3", "--table", tmp_path / "ranks.csv")
    expected = [systems[name].evaluate(p_target=0.3).min_dcf for name in ("best", "weak")]
    assert [place["value"] for place in found["ranking"]] == expected
    assert pl.read_csv(tmp_path / "ranks.csv")["min_dcf@0.3"].to_list() == expected
    assert "--llr" in cli.error(*words, "act_dcf")
    assert cli.json(*words, "act_dcf", "--llr-only", "weak")["unranked"] == ["best"]
    assert "min_dcf@0.1" in cli.error(*words, "mindcf")
    assert "--cost sre18" in cli.error(*words, "primary_cost")
