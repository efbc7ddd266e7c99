"""The report's first sentences, its fairness plot, and its form with many systems."""

import html
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import dskv
from dskv.metrics.thresholds import threshold_text
from dskv.reports.opening import opening
from dskv.reports.operating_points import ErrorRate, OperatingPoint
from dskv.reports.plots import labels
from dskv.reports.ranking import ranking_of


def system(noise):
    """Cosine scores of 60 speakers. The children's vectors are the noisier."""
    random = np.random.default_rng(0)
    speakers = np.repeat(np.arange(60), 6)
    is_child = speakers < 20
    vectors = random.normal(size=(60, 24))[speakers]
    vectors += noise * np.where(is_child, 2, 1)[:, None] * random.normal(size=vectors.shape)
    ids, names = [f"u{place}" for place in range(360)], [f"s{speaker}" for speaker in speakers]
    return dskv.Backend().score(
        dskv.embeddings(vectors, ids, names, age=np.where(is_child, "child", "adult"))
    )


@pytest.fixture(scope="module")
def report():
    return dskv.report({"old": system(0.9), "new": system(0.5)}, by="age", threshold="fa=0.01", draws=100)


def test_the_opening_gives_the_measured_figures_of_the_best_system(report):
    point = report.results["new"].operating_points[0]
    children = point.conditions["age=child/child"]
    best, threshold, groups, _ = report.summary.splitlines()
    assert "new has the best minDCF" in best and "better than old, with 95% confidence" in best
    assert f"threshold of about {point.threshold:.4g}, chosen to keep false alarms within 1%" in threshold
    assert "copy its full value from the tables" in threshold
    assert f"new rejects {100 * point.p_miss:.2g}% of genuine attempts" in threshold
    assert f"rejected most often for age=child/child: {100 * children.p_miss:.2g}%" in groups
    assert re.search(
        rf"{children.p_miss / point.p_miss:.2f} times the overall rate \S+ to \S+ which is unlikely", groups
    )
    assert "p_miss" in children.to_dict()["surely_worse"]
    page = html.unescape(report.to_html())
    assert page.index(groups.partition(": ")[2]) < page.index("<table")
    assert f">{threshold_text(point.threshold)}<" in page


@pytest.mark.parametrize(
    ("threshold", "words"),
    [
        (0.375, "the threshold 0.375"),
        (-12.0, "the threshold -12"),
        (np.inf, "the threshold inf"),
        (0.3753958642482758, "a threshold of about 0.3754"),
        (-14.354619026, "a threshold of about -14.35"),
        (1.0, "the threshold 1"),
        (0.99999812345, "a threshold of about 0.9999981"),
        (0.000012345678, "a threshold of about 1.235e-05"),
    ],
)
def test_the_opening_rounds_a_long_threshold_and_says_so(report, threshold, words):
    point = OperatingPoint("1", threshold, False, {"miss": ErrorRate(50, 100), "fa": ErrorRate(50, 1000)}, {})
    text = opening(ranking_of(report.results), "new", [point])["What the threshold does"]
    assert text.startswith(f"At {words}, new rejects")
    assert ("copy its full value" in text) == ("about" in words)


def test_without_a_threshold_the_opening_says_that_its_own_is_an_example():
    made = dskv.report({"only": system(0.7)}, ci=False)
    exact = made.results["only"].thresholds["eer"]
    assert f"an example. At a threshold of about {exact:.4g}," in made.summary
    printed = re.search(r"example threshold.*?>eer</td><td[^>]*>([^<]+)<", made.to_html(), re.DOTALL)[1]
    assert np.float32(printed) == exact >= float(printed)
    assert "No groups were compared" in made.summary and "confidence" not in made.summary
    assert made.results["only"].operating_points == ()
    with pytest.raises(dskv.InputError, match="needs `by`"):
        made.plot_fairness()


def test_a_small_group_does_not_hide_one_that_surely_does_badly(report):
    def point(misses, conditions=None):
        return OperatingPoint("1", 1.0, False, {"miss": misses, "fa": ErrorRate(0, 1000)}, conditions or {})

    groups = {
        "tiny": point(ErrorRate(2, 2, ratio=10)),
        "small": point(ErrorRate(8, 20, ratio=4, ratio_bounds=(0.7, 20))),
        "large": point(ErrorRate(60, 300, ratio=2, ratio_bounds=(1.4, 2.6), is_surely_worse=True)),
        "rest": point(ErrorRate(30, 678, ratio=0.44, ratio_bounds=(0.3, 0.7))),
    }
    pooled = point(ErrorRate(100, 1000, few_speakers="one speaker (ann) causes 40 of the 100"), groups)
    paragraphs = opening(ranking_of(report.results), "new", [pooled])
    assert paragraphs["For whom it does worst"] == (
        "Genuine attempts are rejected most often for small: 40%, against 4.4% for rest. That is 4.00 times "
        "the overall rate (0.70 to 20.00), which may be chance. The worst that is unlikely to be chance is "
        "large, at 2.00 times."
    )
    assert "one speaker (ann) causes 40 of the 100 misses" in paragraphs["Take care"]


def test_the_worst_of_many_equal_groups_is_not_called_surely_worse():
    random = np.random.default_rng(3)
    speakers = np.repeat(np.arange(120), 5)
    vectors = random.normal(size=(120, 16))[speakers] + 0.8 * random.normal(size=(600, 16))
    ids, names = [f"u{place}" for place in range(600)], [f"s{speaker}" for speaker in speakers]
    scores = dskv.score(dskv.embeddings(vectors, ids, names, room=speakers % 20), pairs="same.room")
    made = dskv.report({"only": scores}, by="room", threshold="eer", draws=100)
    conditions = made.results["only"].operating_points[0].conditions.values()
    rates = [each for own in conditions for each in own.errors.values() if each.ratio_bounds]
    assert any(each.ratio_bounds[0] > 1 for each in rates)
    assert not any(own.to_dict().get("surely_worse") for own in conditions)
    assert "do not show that any group does worse" in made.summary
    assert "unlikely to be chance" not in made.summary


def test_the_fairness_plot_draws_each_ratio_and_its_interval(report, tmp_path):
    result = report.results["new"]
    ax = dskv.plot_fairness(result, Figure().subplots())
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    assert names == list(result.conditions)
    drawn = [(names[round(line.get_ydata()[0])], tuple(line.get_xdata())) for line in ax.lines]
    for name, condition in result.operating_points[0].conditions.items():
        for each in condition.errors.values():
            if each.ratio:
                assert (name, (each.ratio,)) in drawn
                assert (name, tuple(np.clip(each.ratio_bounds, *ax.get_xlim()))) in drawn
    report.save_plot("fairness", tmp_path / "fairness.pdf")
    assert (tmp_path / "fairness.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(dskv.InputError, match="measured with `by` and `threshold`"):
        dskv.plot_fairness(system(1).evaluate(threshold=0))


def test_many_systems_with_long_names_are_shortened_and_the_best_are_drawn():
    names = [f"experiments/voxceleb2/resnet34/noise{noise}/scores/vox1-o.txt" for noise in range(9, 0, -1)]
    made = dskv.report({name: system(1 - place / 20) for place, name in enumerate(names)}, ci=False)
    assert made.summary.startswith("Which system is best: ...noise1... has the best minDCF of the 9 systems")
    legend = [text.get_text() for text in made.plot_det(Figure().subplots()).get_legend().get_texts()]
    assert legend[:8] == [*(f"...noise{noise}..." for noise in range(1, 8)), "EER"]
    assert list(made.results) == names


def test_a_shortened_name_keeps_the_word_before_its_number():
    names = [f"experiments/voxceleb2/resnet34/checkpoint-{step}/scores/vox1-o.txt" for step in (3, 10)]
    assert labels(names) == ["...checkpoint-3...", "...checkpoint-10..."]


def test_names_that_differ_only_in_the_middle_stay_distinct():
    names = ["a" * 50 + middle + "b" * 50 for middle in "xy"] + ["short"]
    assert len(set(labels(names))) == 3
    assert max(map(len, labels(names))) < 50


@pytest.mark.parametrize(("pairs", "is_cautioned"), [(None, True), ("same.gender", False)])
def test_easy_pairs_of_two_groups_are_said_to_raise_the_ratios(pairs, is_cautioned):
    random = np.random.default_rng(0)
    speakers = np.repeat(np.arange(20), 4)
    vectors = random.normal(size=(20, 8))[speakers] + random.normal(size=(80, 8))
    vectors[:, 0] += np.where(speakers < 10, 3, -3)
    data = dskv.embeddings(vectors, speakers=speakers, gender=np.where(speakers < 10, "f", "m"))
    made = dskv.report({"only": dskv.score(data, pairs=pairs)}, by="gender", threshold=0.5, ci=False)
    for text in (made.summary, repr(made.results["only"].operating_points[0])):
        assert ("raise the others' false-alarm ratios" in text) == is_cautioned


def test_the_fairness_plot_names_a_group_of_two_columns_in_full():
    names = ["gender=f/f, age=18 and over vs 18 and over", "gender=m/m, age=under 18 vs under 18"]
    rates = {"miss": ErrorRate(50, 100, ratio=1.0), "fa": ErrorRate(50, 1000, ratio=1.0)}
    point = OperatingPoint(
        "1", 1.0, False, rates, dict.fromkeys(names, OperatingPoint("1", 1.0, False, rates))
    )
    axes = dskv.plot_fairness(point, ax=Figure().subplots())
    assert [each.get_text() for each in axes.get_yticklabels()] == names
