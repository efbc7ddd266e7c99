"""The table of metrics, the metrics that a user adds, and the options that every evaluation shares."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import dskv
from dskv.metrics import resampling
from dskv.metrics.definitions import METRICS, Cllr, Eer, MinDcf
from dskv.options import parameters_of


@dataclass(frozen=True)
class Accuracy(dskv.Metric):
    """One minus the EER, so that its interval and its verdicts must mirror the EER's."""

    name, heading, definition = "accuracy", "Accuracy", "one minus the EER"
    is_rate, best, worst = True, 1.0, 0.0

    def measure(self, counts, cost):
        return 1 - counts.eer()


@dataclass(frozen=True)
class Nats(Cllr):
    name, heading = "nats", "Nats"

    def measure(self, counts, cost):
        return np.log(2) * super().measure(counts, cost)


def trials(separation=2.0):
    models, tests = np.divmod(np.arange(20 * 120), 120)
    is_target = models == tests // 6
    scores = separation * (np.random.default_rng(0).normal(size=len(models)) + separation * (is_target - 0.5))
    ids = {"model": [f"m{each}" for each in models], "segment": [f"t{each}" for each in tests]}
    room = np.where(~is_target & (tests % 5 == 0), "empty", np.where(tests % 2, "a", "b"))
    return pl.DataFrame({**ids, "score": scores, "label": is_target, "room": room})


@pytest.mark.parametrize("name", METRICS.built_in)
def test_our_own_metrics_conform(name):
    values = {"miss_at_fa": ":0.05"} | dict.fromkeys(["min_t_dcf", "min_t_dcf_2019"], ":0.02:0.02:0.5")
    dskv.check_metric(name + values.get(name, ""))


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"definition": ""}, "`definition` must be a text"),
        ({"best": 0.0, "worst": 1.0}, "nearer to `best`"),
        ({"worst": 0.8}, "lies between `best` and `worst`. For poor"),
        ({"measure": lambda _, counts, cost: np.nan}, "For good scores it is nan"),
        ({"measure": lambda _, counts, cost: 1 - counts.eer() - counts.n_target / 1e5}, "is repeated"),
        ({"measure": lambda _, counts, cost: 1 - counts.bayes_points.p_fa[0]}, "sets `needs_llr`"),
        ({"is_vectorised": True, "measure": lambda _, counts, cost: 1 - np.mean(counts.eer())}, "a batch"),
    ],
)
def test_the_check_names_the_broken_rule(changes, rule):
    with pytest.raises(AssertionError, match=rule):
        dskv.check_metric(type("Broken", (Accuracy,), changes)())


def test_a_metric_for_which_higher_is_better_mirrors_its_opposite():
    found = dskv.compare({"old": trials(1.5), "new": trials(3)}, metrics=[Accuracy()], by="room", draws=100)
    old = found.results["old"]
    for result in (old, old.equalised, old.conditions["room=a"].result):
        assert result.metrics["accuracy"] == 1 - result.eer
        assert result.intervals.bounds["accuracy"] == pytest.approx(1 - np.flip(result.intervals.eer))
    differences = found.differences["new"]
    assert differences["accuracy"].bounds == pytest.approx(-np.flip(differences["eer"].bounds))
    verdicts = [line.split()[-1] for line in str(found).splitlines() if line.startswith("new     Accuracy")]
    assert verdicts == ["better", "better"]
    assert f"**{100 * found.results['new'].metrics['accuracy']:.2f}**" in found.to_markdown()
    assert {"accuracy_low", "accuracy_difference", "accuracy_p_value"} <= set(found.to_polars().columns)
    assert old.to_dict()["conditions"]["room=empty"]["accuracy"] is None


def test_an_added_metric_that_needs_ratios_goes_with_cllr():
    ratios = dskv.evaluate(trials(), metrics=[Nats()], llr=True, draws=100)
    assert ratios.intervals.bounds["nats"] == pytest.approx(np.log(2) * np.array(ratios.intervals.cllr))
    cosines = trials().with_columns(pl.col("score").tanh())
    for scores, llr in ((cosines, None), (trials(), False)):
        result = dskv.evaluate(scores, metrics=[Nats()], llr=llr, by="room", draws=100)
        assert result.metrics["nats"] is result.equalised.intervals.bounds["nats"] is None
        assert "actDCF, Cllr, Nats" in str(result)


def test_an_added_metric_is_rough_when_it_rests_on_few_false_alarms():
    result = dskv.evaluate(trials(), metrics="miss_at_fa:0.008,miss_at_fa:0.009,miss_at_fa:0")
    assert 0.008 * result.n_nontarget < 20 < 0.009 * result.n_nontarget
    assert result.to_dict()["rough"] == ["miss_at_fa:0.008", "miss_at_fa:0"]
    assert "rough: it rests on under 20 false alarms" in str(result)


def test_the_draws_of_a_large_set_reach_an_added_metric(monkeypatch):
    scores = dskv.Backend().score(dskv.simulate(60, 10, 40))
    options = {"metrics": "miss_at_fa:0.7", "draws": 100}
    whole = scores.evaluate(**options).intervals.replicates["miss_at_fa:0.7"].draws
    monkeypatch.setattr(resampling, "FEW_NONTARGETS", 0)
    assert whole.any()
    assert scores.evaluate(**options).intervals.replicates["miss_at_fa:0.7"].draws == pytest.approx(whole)


def test_the_command_adds_a_built_in_metric_without_searching_for_packages(tmp_path):
    table = trials()
    table.write_csv(tmp_path / "scores.csv")
    code = (
        "import sys, dskv.cli, dskv.registry; dskv.registry._entry_points = None; "
        "sys.exit(dskv.cli.main(['metrics', 'scores.csv', '--metrics', 'miss_at_fa:0.05']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    p_fa, p_hit, _ = roc_curve(table["label"], table["score"], drop_intermediate=False)
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("Miss at FA 0.05"))
    assert f"{1 - p_hit[p_fa <= 0.05].max():.3%}" in line


def test_an_added_metric_cannot_take_another_key():
    found = dskv.evaluate(trials(), by="room", draws=100, cost="sre18").to_dict()
    keys = {*found, *found["intervals"], *found["conditions"]["room=empty"], *found["definitions"]}
    assert {"cost", "min_dcf@0.005"} <= keys
    for name in keys:
        with pytest.raises(dskv.InputError, match=f"already has a key '{name}'"):
            dskv.evaluate(trials(), metrics=[type("Clash", (Accuracy,), {"name": name})()])
    assert dskv.evaluate(trials(), metrics=[Eer(), MinDcf()]) == dskv.evaluate(trials())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "auc"}, "unknown metric 'auc': use one of eer, "),
        ({"metrics": "miss_at_fa"}, "must be written as miss_at_fa:P_FA"),
        ({"metrics": "miss_at_fa:2"}, "from 0 to 1"),
        ({"metrics": [Accuracy]}, "a name or an instance"),
        ({"metrics": [dskv.Metric()]}, "must have a `name` and a `heading`"),
        ({"ci": 0.9, "level": 0.8}, "is a level"),
        ({"level": 1}, "confidence level"),
        ({"fa_rates": [0.1, 2]}, "`fa_rates` must be a number from 0 to 1"),
    ],
)
def test_faulty_options_are_refused_before_any_file_is_read(options, message):
    for function in (dskv.evaluate, dskv.compare, dskv.report):
        with pytest.raises(dskv.InputError, match=message):
            function("absent.txt", **options)


def test_every_evaluation_has_the_same_options_and_defaults():
    shared = parameters_of(dskv.Scores.evaluate)
    for function in (dskv.evaluate, dskv.compare, dskv.report):
        own = parameters_of(function)
        assert all(own[name].default == shared[name].default for name in shared.keys() - {"self"})


def test_any_setting_of_the_bootstrap_asks_for_intervals(caplog):
    scores = dskv.scores(trials())
    assert scores.evaluate().intervals is None
    assert scores.evaluate(seed=0) == scores.evaluate(ci=True)
    assert scores.evaluate(level=0.9) == scores.evaluate(ci=0.9) != scores.evaluate(ci=True)
    assert scores.evaluate(ci=False, draws=200).intervals is None
    assert "`draws` does not go with ci=False" in caplog.text


def test_python_writes_what_the_commands_write(tmp_path):
    table, outputs = trials(), {"table": tmp_path / "t.csv", "det_plot": tmp_path / "det.svg"}
    made = dskv.report([table, table], names=["a", "b"], negate_only="b", fa_rates=0.2, ci=False, **outputs)
    assert made.results["b"].is_reversed and list(made.results["a"].miss_at_fa) == [0.2]
    assert outputs["table"].read_text() == made.comparison.to_csv() and outputs["det_plot"].stat().st_size
    made.results["a"].save_det(tmp_path / "det.csv")
    assert pl.read_csv(tmp_path / "det.csv")["p_fa"].to_list() == made.results["a"].det().p_fa.tolist()
    for name, label in (("targets", True), ("others", False)):
        np.savetxt(tmp_path / name, table.filter(label=label)["score"])
    assert dskv.evaluate(tmp_path / "targets", nontargets=tmp_path / "others").eer == made.results["a"].eer
