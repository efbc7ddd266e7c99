"""Drawn lists, against a plain loop over every pair."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas
import polars as pl
import pytest
from scipy.stats import chisquare

import dskv
from dskv.inputs.labels import SelectionOptions
from dskv.trial_lists import drawing, sampling
from dskv.trial_lists.segments import open_segments
from dskv.trial_lists.shuffling import hashed, shuffled

# Each rule, and the same in Python for a model m and a test t.
RULES = {
    None: lambda m, t: True,
    "same.room": lambda m, t: m.room == t.room,
    "same.gender and not same.session": lambda m, t: m.gender == t.gender and m.session != t.session,
    "not (same.room or same.session)": lambda m, t: m.room != t.room and m.session != t.session,
    "same.room or same.session": lambda m, t: m.room == t.room or m.session == t.session,
    "model.duration > 5 and test.room != 0": lambda m, t: m.duration > 5 and t.room != 0,
    "abs(model.duration - test.duration) < 2": lambda m, t: abs(m.duration - t.duration) < 2,
    "model.room = test.floor": lambda m, t: m.room == t.floor,
    "same.gap is not null and same.gap": lambda m, t: m.gap is not None and m.gap == t.gap,
    "model.duration < test.duration or (same.room and model.gender = f)": (
        lambda m, t: m.duration < t.duration or (m.room == t.room and m.gender == "f")
    ),
}


def segments(sizes, seed=0):
    """A table of speakers who have these numbers of segments."""
    rng = np.random.default_rng(seed)
    speakers = np.repeat(np.arange(len(sizes)), sizes)
    count = len(speakers)
    return pl.DataFrame(
        {
            "utt": [f"u{place}" for place in rng.permutation(count)],
            "speaker": [f"s{speaker}" for speaker in speakers],
            "gender": np.array(["f", "m"])[speakers % 2],
            "session": speakers * 3 + rng.integers(0, 3, count),
            "room": rng.integers(0, 3, count),
            "floor": rng.integers(0, 3, count),
            "duration": rng.uniform(1, 10, count),
            "gap": pl.Series(rng.integers(0, 3, count)).replace(0, None),
        }
    )


def by_id(table):
    return {row["utt"]: SimpleNamespace(**row) for row in table.iter_rows(named=True)}


def qualifying(table, rule, is_target):
    return {
        frozenset((a.utt, b.utt))
        for a, b in itertools.permutations(by_id(table).values(), 2)
        if (a.speaker == b.speaker) == is_target and RULES[rule](a, b)
    }


def listed(key, is_target):
    chosen = key.isel(trial=key.is_target.values == is_target)
    return list(zip(chosen.model.values, chosen.segment.values, strict=True))


@pytest.mark.parametrize("balance", [None, "speaker", "duration:4,7"])
@pytest.mark.parametrize("rule", RULES)
def test_asking_for_all_gives_each_qualifying_pair_once(rule, balance):
    table = segments([1, 2, 3, 5, 8, 13], seed=len(str(rule)))
    targets, nontargets = (qualifying(table, rule, is_target) for is_target in (True, False))
    key = dskv.trials(table, pairs=rule, balance=balance, targets=len(targets), nontargets=len(nontargets))
    rows = by_id(table)
    for is_target, expected in ((True, targets), (False, nontargets)):
        assert Counter(map(frozenset, listed(key, is_target))) == Counter(expected)
        assert all(RULES[rule](rows[model], rows[test]) for model, test in listed(key, is_target))


@pytest.mark.parametrize("rule", RULES)
def test_asking_for_more_says_how_many_there_are(rule):
    table = segments([4, 6, 9])
    for name, is_target in (("targets", True), ("nontargets", False)):
        count = len(qualifying(table, rule, is_target))
        for wanted in (count + 1, 10**12):
            with pytest.raises(
                dskv.InputError, match=f"{name}={wanted} is more .* only {count} [a-z-]+ pairs"
            ):
                dskv.trials(table, pairs=rule, **{name: wanted})


@pytest.mark.parametrize("rule", [None, "same.room or same.session", list(RULES)[-1]])
def test_every_qualifying_pair_is_equally_likely(rule):
    """The speakers differ in size, and the rules let some pairs through twice: neither may favour a pair."""
    table = segments([2, 4, 9])
    vectors = open_segments(table, SelectionOptions(), needs_vectors=False)
    keys = [dskv.trials(vectors, pairs=rule, targets=12, nontargets=12, seed=seed) for seed in range(50)]
    for is_target in (True, False):
        counts = Counter(frozenset(pair) for key in keys for pair in listed(key, is_target))
        assert counts.keys() == qualifying(table, rule, is_target)
        assert chisquare(list(counts.values())).pvalue > 0.01


def test_a_large_draw_is_uniform_over_speakers_and_sides():
    sizes = np.arange(1, 41) * 10
    table = segments(sizes)
    key = dskv.trials(table, targets=20_000, nontargets=20_000)
    rows = by_id(table)
    for is_target, pairs_each in ((True, sizes * (sizes - 1)), (False, sizes * (sizes.sum() - sizes))):
        for side in zip(*listed(key, is_target), strict=True):
            counts = np.bincount([int(rows[each].speaker[1:]) for each in side], minlength=40)
            assert chisquare(counts, pairs_each / pairs_each.sum() * 20_000).pvalue > 0.001


@pytest.mark.parametrize("size", [2, 3, 4, 17, 30])
def test_the_first_two_places_of_a_shuffle_are_uniform(size):
    keys, sizes = hashed(np.arange(30_000)), np.full(30_000, size)
    first, second = (shuffled(np.full(30_000, place), sizes, keys) for place in (0, 1))
    counts = np.bincount(first * size + second, minlength=size * size).reshape(size, size)
    assert not counts.diagonal().any()
    assert chisquare(counts[~np.eye(size, dtype=bool)]).pvalue > 0.001


@pytest.mark.parametrize("balance", [None, "speaker", "gender", "duration"])
def test_only_the_seed_chooses_the_list(balance, monkeypatch):
    table = segments([5, 9, 14, 30])
    options = {"pairs": "not same.session", "targets": 60, "nontargets": 90, "balance": balance}
    key = dskv.trials(table, **options)
    assert not key.equals(dskv.trials(table, seed=1, **options))
    monkeypatch.setattr(sampling, "BATCH_PAIRS", 16)
    assert key.equals(dskv.trials(table.sample(fraction=1, shuffle=True, seed=3), **options))


def test_a_longer_list_contains_a_shorter_one():
    table = segments([5, 9, 14, 30])
    short, long = (dskv.trials(table, nontargets=count) for count in (50, 200))
    assert set(listed(short, False)) < set(listed(long, False))


def test_speakers_have_equal_shares_on_both_sides(caplog):
    table = segments([3, 20, 20, 30, 40, 200])
    key, rows = dskv.trials(table, balance="speaker", targets=503, nontargets=600), by_id(table)
    targets = Counter(rows[model].speaker for model, _ in listed(key, True))
    assert targets == {"s0": 3} | {f"s{number}": 100 for number in range(1, 6)}
    assert "1 of the 6 groups has too few target pairs for an equal share: speaker s0 has 3" in caplog.text
    models, tests = (
        Counter(rows[each].speaker for each in side) for side in zip(*listed(key, False), strict=True)
    )
    assert set(models.values()) == {100}
    # Left alone, the largest speaker would be the test of about 380.
    assert max(tests.values()) < 150


@pytest.mark.parametrize(
    ("balance", "edges"), [("duration:2", [2]), ("Duration:2,9", [2, 9]), ("duration", None)]
)
def test_pairs_of_ranges_have_equal_shares(balance, edges):
    table = segments([100] * 6)
    edges = edges or np.sort(table["duration"])[[200, 400]]
    key, rows = dskv.trials(table, balance=balance, targets=120, nontargets=600), by_id(table)
    n_cells = (len(edges) + 1) * (len(edges) + 2) // 2
    for is_target, total in ((True, 120), (False, 600)):
        durations = [sorted(rows[each].duration for each in pair) for pair in listed(key, is_target)]
        _, counts = np.unique(np.digitize(durations, edges), axis=0, return_counts=True)
        assert counts.tolist() == [total // n_cells] * n_cells


@pytest.mark.parametrize("rule", [None, "same.room", "model.duration > 5 and test.room != 0"])
@pytest.mark.parametrize("wanted", [1, 150])
def test_the_hardest_nontargets_are_the_highest_scores(rule, wanted):
    table = segments([10] * 9)
    values = np.random.default_rng(0).normal(size=(90, 12))
    values[::3] += 3  # These all resemble each other, so a first search with a small k misses some pairs.
    vectors = dskv.embeddings(values, table["utt"], metadata=table)
    key = dskv.trials(vectors, pairs=rule, nontargets=wanted, hardest=True, model=dskv.Backend())
    units = dict(zip(table["utt"], values / np.linalg.norm(values, axis=1, keepdims=True), strict=True))
    ranked = sorted(qualifying(table, rule, False), key=lambda pair: -np.dot(*map(units.get, pair)))
    assert Counter(map(frozenset, listed(key, False))) == Counter(ranked[:wanted])
    assert all(RULES[rule](*map(by_id(table).get, pair)) for pair in listed(key, False))


def test_the_hardest_nontargets_follow_the_model():
    dev, test = dskv.simulate(40, 5, 8), dskv.simulate(15, 4, 8, seed=1)
    model = dskv.train(dev, "center,whiten", norm="s")
    key = dskv.trials(test, targets=5, nontargets=40, hardest=True, model=model)
    speakers = test.speaker.values
    scores = model.score(test, test.copy()).to_numpy()[np.triu(speakers[:, None] != speakers)]
    chosen = model.score(test, trials=key).to_numpy()[~key.is_target.values]
    assert np.allclose(np.sort(chosen), np.sort(scores)[-40:])
    with pytest.raises(dskv.InputError, match="same with either segment as the model"):
        dskv.trials(test, nontargets=4, hardest=True, model=dskv.train(dev, norm="z"))


def test_rare_pairs_among_many_segments_need_no_search(monkeypatch):
    """One non-target pair in a million shares a call."""
    rows = np.arange(100_000)
    table = pl.DataFrame(
        {"utt": rows, "speaker": rows // 10, "call": np.where(rows % 20 < 2, -(rows // 40) - 1, rows)}
    )
    monkeypatch.setattr(sampling, "MAX_VISITS", 0)
    monkeypatch.setattr(sampling, "VISITS_TO_JUDGE", 0)
    key = dskv.trials(table, pairs="same.call", nontargets=10_000)
    assert (key.model.values.astype(int) // 40 == key.segment.values.astype(int) // 40).all()


def test_a_hopeless_search_is_refused(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_VISITS", 1000)
    monkeypatch.setattr(sampling, "VISITS_TO_JUDGE", 1000)
    options = {"pairs": "model.duration - test.duration > 8.8", "nontargets": 500}
    with pytest.raises(dskv.InputError, match="is more than there are"):
        dskv.trials(segments([100] * 6), **options)
    monkeypatch.setattr(drawing, "MOST_SEGMENTS_VISITED", 10)
    with pytest.raises(dskv.InputError, match=r"too long to find: \d+ of the [\d,]+ non-target pairs"):
        dskv.trials(segments([100] * 6), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": 0}, "say how many trials"),
        ({"targets": -1}, "at least 0"),
        ({"pairs": "not same.sesion"}, "did you mean session"),
        ({"pairs": "not same.gender"}, "make no target pairs under"),
        ({"balance": "duraton"}, r"no column 'duraton' \(did you mean duration"),
        ({"balance": "duration:a"}, "expected numbers"),
        ({"balance": "duration:6,2"}, "ascending"),
        ({"balance": "duration:50"}, "no segment's duration is 50 or more"),
        ({"balance": "duration:1,2,3,4,5,6,7,8,9,10"}, "over the limit of 10"),
        ({"balance": "gender:1"}, "holds text"),
        ({"balance": "gap"}, "has no gap"),
        ({"balance": "room", "where": "room = 1"}, "every segment's room is 1"),
        ({"hardest": True}, "`hardest` needs `nontargets`"),
        ({"model": "plda.zarr"}, "`model` needs `hardest`"),
        ({"segments": ["a"]}, "a drawn list takes neither"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.trials(segments([5, 5, 5]), **{"targets": 1} | options)


def test_vectors_and_tables_give_the_same_list(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = segments([5, 9, 14])
    table.write_csv("utts.tsv", separator="\t")
    table.select("utt", "speaker").write_csv("utt2spk", separator=" ", include_header=False)
    dskv.save_embeddings(dskv.embeddings(np.ones((28, 2)), table["utt"]), "x.scp")
    table.select("utt").write_csv("list", include_header=False)
    counts = {"targets": 20, "nontargets": 30}
    expected = dskv.trials(table, **counts)
    assert expected.equals(dskv.trials(dict(table.select("utt", "speaker").rows()), **counts))
    assert expected.equals(dskv.trials(pandas.Series(dict(table.select("utt", "speaker").rows())), **counts))
    draw = "trials", "--targets", 20, "--nontargets", 30, "--overwrite", "-o"
    for output, words in {
        "key": ["x.scp", "--utt2spk", "utt2spk"],
        "key.zarr": ["utts.tsv"],
        "key.csv": ["utt2spk"],
        "key.tsv": ["list", "--utt2spk", "utt2spk"],
        "key.parquet": ["--metadata", "utts.tsv"],
        "key.txt": ["--utt2spk", "utt2spk", "--output-format", "voxceleb"],
    }.items():
        cli(*draw, output, *words)
        assert dskv.read_trials(output).equals(expected), output
    assert (tmp_path / "key.txt").read_text()[:2] in ("0 ", "1 ")
    assert "no speaker labels" in cli.error(*draw, "bad", "x.scp")
    assert "no segments to draw from" in cli.error(*draw, "bad")
    assert "needs vectors" in cli.error(*draw, "bad", "utts.tsv", "--hardest")
    assert "key is read as trials" in cli.error(*draw, "bad", "key")
    assert not (tmp_path / "bad").exists()


@pytest.mark.realdata
def test_the_hardest_nontargets_of_voxceleb(real_data):
    vectors = dskv.read_embeddings(real_data / "ecapa/vox1o.npy", metadata=real_data / "ecapa/vox1o.tsv")
    key = dskv.trials(vectors, nontargets=20_000, hardest=True)
    units = np.array(vectors.vector.values, np.float64)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    speakers = np.unique(vectors.speaker.values, return_inverse=True)[1]
    cosines = (units @ units.T)[speakers[:, None] < speakers]
    chosen = dskv.score(vectors, trials=key).to_numpy()
    np.testing.assert_allclose(np.sort(chosen), np.sort(cosines)[-20_000:], atol=1e-6)
