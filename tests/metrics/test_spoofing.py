"""Keys with spoofs, against plain sweeps over the thresholds and the figures of ASVspoof's organisers."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv
from dskv.errors import InputError
from dskv.metrics import counting, resampling, streams
from tests import oracles

WORDS = np.array(["nontarget", "target", "spoof"])


def accepted(scores, thresholds):
    return (np.asarray(scores)[None] >= np.asarray(thresholds)[:, None]).mean(axis=1)


def plain_figures(scores, labels):
    scores, labels = np.asarray(scores, float), np.asarray(labels)
    thresholds = np.append(np.unique(scores), np.inf)
    p_fa, p_hit, p_spoof = (accepted(scores[labels == word], thresholds) for word in WORDS)
    costs = (0.9405 * (1 - p_hit) + 0.095 * p_fa + 0.5 * p_spoof) / 0.595

    def eer(left_out):
        return oracles.eer(scores[labels != left_out], labels[labels != left_out] == "target")

    return {
        "sv_eer": eer("spoof"),
        "spf_eer": eer("nontarget"),
        "sasv_eer": eer(""),
        "min_a_dcf": costs.min(),
    }


def own_figures(result):
    return {key: getattr(result, key) for key in ("sv_eer", "spf_eer", "sasv_eer", "min_a_dcf")}


def synthetic(seed=0, n_speakers=12):
    """Each speaker has 10 bona fide tests, which meet every model, and 4 spoofs of each of 3 attacks."""
    random, rows = np.random.default_rng(seed), []
    for speaker in range(n_speakers):
        for take, attack in enumerate(["bonafide"] * 10 + ["A01", "A02", "A03"] * 4):
            is_spoof, test = attack != "bonafide", f"t{speaker:02}_{take:02}"
            cm = random.normal(-int(attack[-1]) if is_spoof else 2)
            for model in [speaker] if is_spoof else range(n_speakers):
                label = WORDS[2 if is_spoof else int(model == speaker)]
                asv = random.normal(2.5 * (model == speaker) - 0.5 * is_spoof)
                rows.append((f"s{model:02}", test, attack, "xy"[take % 2], str(label), asv, cm))
    return pl.DataFrame(rows, ["model", "segment", "attack", "codec", "label", "asv", "cm"], orient="row")


TRIALS = synthetic()
ASV = TRIALS.drop("cm").rename({"asv": "score"})
CM = (
    TRIALS.filter(pl.col("label") != "nontarget")
    .with_columns(pl.col("label").replace("target", "bonafide"))
    .rename({"cm": "score", "model": "speaker"})
)


def write(name, frame, line):
    Path(name).write_text("".join(line.format(**row) + "\n" for row in frame.iter_rows(named=True)))
    return name


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("asv.key", ASV, "{model} {segment} {attack} {label}")
    write("asv.txt", ASV, "{model} {segment} {score}")
    write("cm.key", CM, "{speaker} {segment} - {attack} {label}")
    write("cm.txt", CM.reverse(), "{segment} {score}")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.integers(-4, 4), min_size=1, max_size=12), min_size=3, max_size=3))
def test_tied_scores_agree_with_a_plain_sweep(by_class):
    scores, labels = np.concatenate(by_class), np.repeat(WORDS, list(map(len, by_class)))
    result = dskv.evaluate(scores, labels)
    assert own_figures(result) == pytest.approx(plain_figures(scores, labels), abs=1e-12)
    plain = dskv.evaluate(scores[labels != "spoof"], labels[labels != "spoof"])
    assert {key: result.metrics[key] for key in plain.metrics} == plain.metrics
    assert dskv.evaluate(scores, labels == "target", is_spoof=labels == "spoof") == result
    p_fa, p_hit, p_spoof = (accepted(each, [result.spoofing_thresholds["min_a_dcf"]])[0] for each in by_class)
    assert (0.9405 * (1 - p_hit) + 0.095 * p_fa + 0.5 * p_spoof) / 0.595 == pytest.approx(result.min_a_dcf)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_streaming_counter_gives_the_same(monkeypatch, dtype):
    monkeypatch.setattr(counting, "FEW_NONTARGETS", 0)
    monkeypatch.setattr(streams, "LONG_LIST", 0)
    scores, labels = ASV["score"].to_numpy().round(1).astype(dtype), ASV["label"].to_numpy()
    assert own_figures(dskv.evaluate(scores, labels)) == pytest.approx(plain_figures(scores, labels))


def test_the_a_dcf_takes_other_costs():
    result = dskv.evaluate(ASV, metrics="min_a_dcf:0.01:0:1:1:1")
    assert result.metrics["min_a_dcf:0.01:0:1:1:1"] == pytest.approx(result.min_dcf)
    with pytest.raises(InputError, match="more than 1"):
        dskv.evaluate(ASV, metrics="min_a_dcf:0.9:0.2")


@pytest.mark.parametrize("by", ["attack", "attack,codec", "codec"])
def test_each_attack_meets_all_bona_fide_trials(by):
    result = dskv.evaluate(ASV, by=by, threshold="eer")
    assert own_figures(result) == own_figures(dskv.evaluate(ASV))
    assert len(result.conditions) == {"attack": 3, "attack,codec": 6, "codec": 2}[by]
    (point,) = result.operating_points
    assert point.n_miss == (ASV.filter(label="target")["score"] < point.threshold).sum()
    for name, condition in result.conditions.items():
        values = dict(term.split("=") for term in name.split(", "))
        part = ASV.filter(codec=values["codec"]) if "codec" in values else ASV
        if "attack" in values:
            part = part.filter(pl.col("attack").is_in(["bonafide", values["attack"]]))
        assert own_figures(condition.result) == pytest.approx(plain_figures(part["score"], part["label"]))
        spoofs, (own,) = part.filter(label="spoof")["score"], condition.operating_points
        assert (condition.n_spoof, own.asked) == (len(spoofs), "eer")
        assert own.errors["fa_spoof"].n_errors == (spoofs >= point.threshold).sum()


def test_a_draw_is_the_figure_of_its_speakers_repeated():
    rounded = ASV.with_columns(pl.col("score").round(1))
    intervals = dskv.evaluate(rounded, draws=100).intervals
    models, tests = (rounded[side].str.slice(1, 2).cast(int).to_numpy() for side in ("model", "segment"))
    for draw, weights in enumerate(resampling.multiplicities(12, 0, slice(0, 100)).T[:3]):
        repeats = np.where(models == tests, weights[models], weights[models] * weights[tests])
        expected = plain_figures(*(np.repeat(rounded[name], repeats) for name in ("score", "label")))
        assert {key: intervals.replicates[key].draws[draw] for key in expected} == pytest.approx(expected)


def test_a_countermeasure_gets_asvspoofs_cost_and_both_t_dcfs(cli):
    words = ("metrics", "cm.txt", "--key", "cm.key", "--asv-scores", "asv.txt", "--asv-key", "asv.key")
    found = cli.json(*words, "--by", "attack", "--draws", "100")
    by_class = [ASV.filter(label=word)["score"] for word in WORDS]
    thresholds = np.unique(np.concatenate(by_class[:2]))
    p_fa, p_hit, p_spoof = (accepted(each, thresholds) for each in by_class)
    at = np.abs(1 - p_hit - p_fa).argmin()
    c0 = 0.9405 * (1 - p_hit[at]) + 0.095 * p_fa[at]
    c1, c2 = 0.9405 - c0, 0.5 * p_spoof[at]
    for part, figures in (
        (CM, found),
        (CM.filter(pl.col("attack").is_in(["bonafide", "A01"])), found["conditions"]["attack=A01"]),
    ):
        p_miss, p_fa = oracles.roc(part["score"].to_numpy(), (part["label"] == "bonafide").to_numpy())
        lowest = (c1 * p_miss + c2 * p_fa).min()
        assert figures["min_t_dcf"] == pytest.approx((c0 + lowest) / (c0 + min(c1, c2)))
        assert figures["min_t_dcf_2019"] == pytest.approx(lowest / min(c1, c2))
        assert figures["min_dcf"] == pytest.approx((1.9 * p_miss + p_fa).min())
        low, high = figures["intervals"]["min_t_dcf"]
        assert low < figures["min_t_dcf"] < high
    assert (found["cost"], found["intervals"]["resampled"]) == ("asvspoof5", "12 speakers")
    assert cli.json(*words, "--p-target", "0.01")["p_target"] == 0.01
    assert "does not label all three" in cli.error(*words[:-2])


@pytest.mark.parametrize(
    "line",
    [
        "{speaker} {segment} alaw ita_tx {attack} {label} notrim eval",
        "{speaker} {segment} R3 M3 d4 r1 m1 s4 c4 {label} notrim eval",
        "{speaker} {segment} low_m4a vcc2020 {team} {label} notrim eval {attack} - - - -",
        "{speaker} {segment} F C05 2 E_01 AC1 {attack} {label} -",
        "{speaker} {segment} {score} {label}",
        "filename\tcm-label|{segment}\t{label}",
    ],
)
def test_the_keys_of_countermeasures(line):
    header, _, line = line.rpartition("|")
    write("key", CM.with_columns(team=pl.col("attack").replace("A01", "Task1-team20")), line)
    Path("key").write_text(f"{header}\n{Path('key').read_text()}")
    Path("cm.tsv").write_text("filename\tcm-score\n" + Path("cm.txt").read_text().replace(" ", "\t"))
    expected = oracles.eer(CM["score"].to_numpy(), (CM["label"] == "bonafide").to_numpy())
    for scores in ("cm.txt", "cm.tsv", write("named", CM, "{speaker} {segment} {score}")):
        result = dskv.evaluate(scores, "key")
        assert (result.is_countermeasure, result.eer) == (True, pytest.approx(expected))


@pytest.mark.parametrize(
    "line",
    [
        "{model} {segment} alaw ita_tx {attack} {label} notrim eval",
        "{model} {segment} M {attack} {label}",
        "spk\tfilename\tcm-label\tasv-label|{model}\t{segment}\t{kind}\t{label}",
    ],
)
def test_the_keys_of_three_classes(line):
    header, _, line = line.rpartition("|")
    write("key", ASV.with_columns(kind=pl.col("attack").str.replace(r"A\d+", "spoof")), line)
    Path("key").write_text(f"{header}\n{Path('key').read_text()}")
    lines = Path(write("sasv.tsv", ASV, "{model}\t{segment}\t-\t-\t{score}")).read_text()
    Path("sasv.tsv").write_text(f"spk\tfilename\tcm-score\tasv-score\tsasv-score\n{lines}")
    expected = plain_figures(ASV["score"], ASV["label"])
    assert own_figures(dskv.evaluate("sasv.tsv", "key")) == pytest.approx(expected)


def test_scores_without_ids_keep_their_attacks():
    result = dskv.evaluate(write("bare", ASV, "{attack} {label} {score}"), by="attack")
    assert result.conditions == dskv.evaluate(ASV, by="attack").conditions


@pytest.mark.parametrize("name", ["out.zarr", "out.tsv", "out.parquet"])
def test_spoofs_last_through_files_and_datasets(name):
    scores = dskv.read_scores("asv.txt").select(dskv.read_trials("asv.key"))
    scores.save(name)
    expected = dskv.evaluate(ASV)
    assert dskv.evaluate(name) == expected
    assert dskv.evaluate(scores.to_xarray()) == expected
    if name == "out.zarr":
        record = json.loads(Path(name, "zarr.json").read_text())["attributes"]["dskv"]
        assert record["format_version"] == 3


def test_spoofs_last_through_data_frames():
    expected = dskv.evaluate(ASV)
    key = dskv.read_trials("asv.key").to_dataframe()
    assert dskv.evaluate("asv.txt", key) == expected
    frame = dskv.scores(ASV).to_xarray().to_dataframe()
    frame.to_csv("frame.csv", index=False)
    for scores in (frame, "frame.csv", frame[["score", "is_target", "is_spoof"]]):
        assert dskv.evaluate(scores) == expected
    with pytest.raises(InputError, match="cannot be both"):
        dskv.evaluate(frame.assign(is_spoof=True))
    with pytest.raises(InputError, match="not 'A01'"):
        dskv.evaluate(frame.assign(is_spoof="A01"))


def test_numbers_never_name_a_spoof():
    with pytest.raises(InputError, match="not 2"):
        dskv.evaluate([1.0, 2.0, 3.0], [0, 1, 2])
    with pytest.raises(InputError, match="cannot be both"):
        dskv.evaluate([1.0, 2.0, 3.0], [0, 1, 1], is_spoof=[False, False, True])


def test_calibration_leaves_out_the_class_that_a_system_cannot_reject():
    bona_fide = ASV.filter(pl.col("label") != "spoof")
    assert dskv.calibrate(ASV).weights == pytest.approx(dskv.calibrate(bona_fide).weights)
    plain = CM.select("segment", "score", label=pl.col("label") == "bonafide")
    expected = dskv.calibrate("cm.txt", write("plain", plain, "- {segment} {label}"), cost="asvspoof5")
    assert dskv.calibrate("cm.txt", "cm.key").weights == pytest.approx(expected.weights)


def test_non_linear_fusion_joins_two_calibrations_by_the_test_segment(cli):
    from sklearn.linear_model import LogisticRegression

    def calibrated(column, rejected):
        part = TRIALS.filter(pl.col("label").is_in(["target", rejected]))
        model = LogisticRegression(C=1e9, tol=1e-9, class_weight="balanced")
        model.fit(part.select(column).to_numpy(), (part["label"] == "target").to_numpy())
        return model.decision_function(TRIALS.select(column).to_numpy())

    words = ("fuse", "cm.txt", "asv.txt", "--key", "asv.key", "--p-target", "0.5")
    assert cli.json(*words, "--spoof-share", "0.8", "-o", "f.zarr")["countermeasures"] == ["cm"]
    cli("apply", "f.zarr", "cm.txt", "asv.txt", "-o", "fused.txt")
    expected = -np.log(
        0.2 * np.exp(-calibrated("asv", "nontarget")) + 0.8 * np.exp(-calibrated("cm", "spoof"))
    )
    assert dskv.read_scores("fused.txt").to_numpy() == pytest.approx(expected, abs=1e-3)

    for name in ("asv", "cm"):
        Path(f"new_{name}.txt").write_text(Path(f"{name}.txt").read_text())
    assert "exchange it with new_asv" in cli.error(
        "apply", "f.zarr", "new_asv.txt", "new_cm.txt", "-o", "no.txt"
    )

    cli(*words, "--scores", "best.txt")
    cli(*words, "--spoof-fusion", "linear", "--scores", "linear.txt")
    best, fixed, linear = (dskv.evaluate(f"{name}.txt", "asv.key") for name in ("best", "fused", "linear"))
    assert best.sasv_eer <= fixed.sasv_eer and best.min_a_dcf < linear.min_a_dcf
    two_classes = ("--columns", "asv.key:spoofed=nontarget", "--spoof-share", "0.5", "--scores", "no.txt")
    assert "needs a key with targets, non-targets and spoofs" in cli.error(*words, *two_classes)


def test_reports_rank_by_the_cost_of_spoofing():
    systems = {"asv": "asv.txt", "cm": "cm.txt"}
    page = dskv.report(systems, key="asv.key", draws=100)
    assert page.comparison.differences["cm"]["spf_eer"].is_significant
    assert "has the best min a-DCF" in page.to_html()
    noisy = CM.select("segment", pl.col("score") + np.random.default_rng(0).normal(0, 3, len(CM)))
    systems = {"noisy": write("noisy", noisy, "{segment} {score}"), "cm": "cm.txt"}
    ranking = dskv.rank(systems, "cm.key", asv_scores=dskv.scores(ASV), draws=100)
    assert (ranking.metric, ranking.best) == ("min_t_dcf", ["cm"])


def test_the_t_dcf_of_one_subset_has_the_verifier_of_that_subset(caplog):
    subset = pl.col("codec").replace({"x": "eval", "y": "progress"})
    line = "{segment} alaw ita_tx {attack} {label} notrim {codec}"
    for name, rule in (("all", pl.lit(True)), ("eval", pl.col("codec") == "eval")):
        write(f"{name}.cm", CM.with_columns(subset).filter(rule), "{speaker} " + line)
        write(f"{name}.asv", ASV.with_columns(subset).filter(rule), "{model} " + line)
    expected = dskv.evaluate("cm.txt", "eval.cm", asv_scores="asv.txt", asv_key="eval.asv")
    options = {"asv_scores": "asv.txt", "asv_key": "all.asv", "pairs": "subset = eval"}
    found = dskv.evaluate("cm.txt", "all.cm", **options)
    assert (found.asv, found.min_t_dcf) == (expected.asv, expected.min_t_dcf)
    compared = dskv.compare({"a": "cm.txt", "b": "cm.txt"}, key="all.cm", ci=False, **options)
    assert compared.results["a"].asv == expected.asv
    report = "".join(f'{name} = "{value}"\n' for name, value in options.items())
    Path("e.toml").write_text(
        f'[trials.eval]\nkey = "all.cm"\n[systems.cm]\nscores = "cm.txt"\n[report]\n{report}'
    )
    assert dskv.experiment.run("e.toml").comparisons["eval"].results["cm"].asv == expected.asv
    assert "pools the subsets" not in caplog.text
    assert dskv.evaluate("cm.txt", "all.cm", **options | {"asv_key": "asv.key"}).asv != expected.asv
    assert "error rates on all its trials" in caplog.text
    dskv.evaluate("cm.txt", "all.cm")
    assert "pools the subsets eval, progress" in caplog.text


def test_a_t_dcf_from_rates_counts_non_targets_as_bona_fide():
    expected = dskv.evaluate("cm.txt", "asv.key", asv_scores="asv.txt", asv_key="asv.key")
    key = "min_t_dcf:{p_miss}:{p_fa}:{p_fa_spoof}".format(**expected.asv)
    assert dskv.evaluate("cm.txt", "asv.key", metrics=key).metrics[key] == expected.min_t_dcf


def test_an_interval_allows_for_errors_that_were_not_seen():
    few_spoofs = ASV.filter(pl.col("attack").is_in(["bonafide", "A01"]))
    few_spoofs = few_spoofs.with_columns(score=(pl.col("label") == "target") * 4.0 - 2)
    bounds = dskv.evaluate(few_spoofs, draws=100).intervals.bounds
    unseen = -np.log(0.025) / 48
    assert (bounds["spf_eer"][1], bounds["min_a_dcf"][1]) == pytest.approx((unseen, unseen * 0.5 / 0.595))
    result = dskv.evaluate(
        few_spoofs.filter(pl.col("label") != "nontarget"), metrics="min_t_dcf_2019:0:0:1", draws=100
    )
    assert result.intervals.bounds["min_t_dcf_2019:0:0:1"] == pytest.approx((0, unseen))


def test_the_t_dcf_of_a_table_of_both_kinds_is_that_of_its_countermeasure():
    TRIALS.select(
        spk="model",
        filename="segment",
        cm_score="cm",
        asv_score="asv",
        sasv_score=pl.col("asv") + pl.col("cm"),
    ).write_csv("both.tsv", separator="\t")
    expected = dskv.evaluate("cm.txt", "asv.key", asv_scores="asv.txt", asv_key="asv.key").min_t_dcf
    options = {"key": "asv.key", "asv_scores": "both.tsv", "asv_key": "asv.key"}
    assert dskv.evaluate("both.tsv", **options).min_t_dcf == expected
    assert dskv.compare(["both.tsv", "cm.txt"], ci=False, **options).results["both"].min_t_dcf == expected


def test_the_rates_of_a_search_leave_out_spoofed_tests():
    matches = dskv.scores(ASV).top_k(1)
    assert len(matches.segments) == ASV["segment"].n_unique()
    assert matches.rates == dskv.scores(ASV.filter(pl.col("label") != "spoof")).top_k(1).rates


def test_reversed_scores_are_noticed():
    write("reversed.cm", CM.with_columns(-pl.col("score")), "{segment} {score}")
    for key in ("cm.key", "asv.key"):
        assert "lower than spoofs" in dskv.evaluate("reversed.cm", key).warnings[-1]
    fooled = ASV.with_columns(pl.col("score") + 3 * (pl.col("label") == "spoof"))
    assert not dskv.evaluate(fooled).is_reversed
    with pytest.raises(InputError, match="Change the sign"):
        dskv.evaluate("cm.txt", "cm.key", asv_scores=dskv.scores(ASV.with_columns(-pl.col("score"))))


def test_submissions_are_checked_against_a_list_of_segments(cli):
    write("cm.lst", CM, "{segment}")
    cli("check-submissions", "cm.txt", "--trials", "cm.lst", "--columns", "cm.lst:segment=1")


def organisers_eer(targets, others):
    """The mean of the two rates where they are nearest, stepping through tied scores one at a time."""
    is_target = np.argsort(np.concatenate([targets, others]), kind="stable") < len(targets)
    p_miss, p_fa = is_target.cumsum() / len(targets), 1 - (~is_target).cumsum() / len(others)
    nearest = np.abs(p_miss - p_fa).argmin()
    return (p_miss[nearest] + p_fa[nearest]) / 2


def require_published(scores, labels, published):
    """The organisers' rule gives their digits, and dskv's EERs are within half a miss of them."""
    *eers, a_dcf = own_figures(dskv.evaluate(scores, labels == "target", is_spoof=labels == "spoof")).values()
    rivals = labels == "nontarget", labels == "spoof", labels != "target"
    theirs = [organisers_eer(scores[labels == "target"], scores[each]) for each in rivals]
    assert (*np.round(100 * np.array(theirs), 3), round(a_dcf, 4)) == pytest.approx(published)
    assert eers == pytest.approx(theirs, abs=0.5 / np.sum(labels == "target"))


@pytest.mark.realdata
def test_the_figures_of_the_organisers_fusions(real_data):
    """Their method fits a Gaussian to each class, and calibrates the two ratios by logistic regression."""
    from scipy.stats import multivariate_normal
    from sklearn.linear_model import LogisticRegression

    tables = [real_data / "asvspoof" / f"sasv2022_{name}.tsv.gz" for name in ("dev", "eval")]
    tables = [pl.read_csv(path, separator="\t") for path in tables]
    dev, test = (table.select("asv_score", "cm_score").to_numpy() for table in tables)
    labels, truth = (table["key"].to_numpy().astype(str) for table in tables)
    gaussians = {
        word: multivariate_normal(own.mean(axis=0), np.cov(own.T, ddof=0) + 1e-6 * np.eye(2))
        for word, own in ((word, dev[labels == word]) for word in WORDS)
    }

    def calibrated(rejected, used):
        trained, tested = (gaussians["target"].logpdf(x) - gaussians[rejected].logpdf(x) for x in (dev, test))
        is_accepted = labels[used] != rejected
        prior = is_accepted.mean()
        model = LogisticRegression(class_weight={0: 1 - prior, 1: prior}).fit(
            trained[used, None], is_accepted
        )
        return [model.decision_function(x[:, None]) - np.log(prior / (1 - prior)) for x in (trained, tested)]

    asv, cm = calibrated("nontarget", labels != "spoof"), calibrated("spoof", labels != "")
    require_published(test[:, 0], truth, (1.639, 30.748, 23.836, 0.5501))
    require_published(test[:, 1], truth, (48.210, 0.670, 24.544, 0.1706))
    require_published(asv[1] + cm[1], truth, (2.160, 0.950, 1.583, 0.0331))
    share = 0.996342  # What their search on the development set finds.
    nonlinear = -np.logaddexp(np.log1p(-share) - asv[1], np.log(share) - cm[1])
    require_published(nonlinear, truth, (1.918, 1.136, 1.415, 0.0303))


@pytest.mark.realdata
def test_the_organisers_figures(real_data):
    folder = real_data / "asvspoof"
    table = folder / "sasv2022_eval.tsv.gz"
    for column, published in (
        ("asv", (1.639, 30.748, 23.836, 0.5501)),
        ("cm", (48.21, 0.67, 24.544, 0.1706)),
    ):
        *eers, a_dcf = own_figures(dskv.evaluate(dskv.table(table, f"score={column}_score"))).values()
        # The organisers take the mean of the two rates at the nearest point. One miss is 0.019 points.
        assert 100 * np.array(eers) == pytest.approx(published[:3], abs=0.0093)
        assert round(a_dcf, 4) == published[3]
    result = dskv.evaluate(
        folder / "rawgat_st_mul.cm.scores.txt.gz",
        folder / "ASVspoof2019.LA.cm.eval.trl.txt.gz",
        asv_scores=folder / "ASVspoof2019.LA.asv.eval.gi.trl.scores.txt.gz",
    )
    figures = result.eer, result.min_t_dcf, result.metrics["min_t_dcf_2019"]
    assert [round(each, 4) for each in figures] == [0.0106, 0.0942, 0.0335]
    assert round(50 * (result.asv["p_miss"] + result.asv["p_fa"]), 3) == 2.458
    labels, scores = np.loadtxt(folder / "rawgat_st_mul.cm.scores.txt.gz", str, usecols=(2, 3)).T
    by_class = (scores[labels == word].astype(float) for word in ("bonafide", "spoof"))
    assert round(100 * organisers_eer(*by_class), 3) == 1.060
    fused = dskv.fuse(folder / "sasv2022_dev.tsv.gz").apply(table).evaluate()
    assert fused.sasv_eer <= 0.0145 and fused.min_a_dcf <= 0.031
