import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

import dskv
from dskv.metrics.partitions import partition_accuracy


def voices(sizes, noise=0.8, dim=128, seed=0):
    """Spherical speakers of these sizes, and each vector's speaker."""
    random = np.random.default_rng(seed)
    speakers = np.arange(len(sizes)).repeat(sizes)
    vectors = random.standard_normal((len(sizes), dim))[speakers]
    return vectors + noise * random.standard_normal(vectors.shape), speakers


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=1, max_size=25))
def test_the_accuracy_follows_its_definitions(rows):
    speakers, clusters = np.array(rows).T
    same, joined = speakers == speakers[:, None], clusters == clusters[:, None]
    found = partition_accuracy(speakers, clusters)
    for name, whole in (("precision", joined), ("recall", same)):
        pairs = (same & joined)[np.triu(whole, 1)]
        assert found[f"pairwise_{name}"] == pytest.approx(pairs.mean() if len(pairs) else 1)
        assert found[f"bcubed_{name}"] == pytest.approx(((same & joined).sum(1) / whole.sum(1)).mean())
    assert 2 / found["bcubed_f"] == pytest.approx(1 / found["bcubed_precision"] + 1 / found["bcubed_recall"])


@pytest.mark.parametrize(
    "sizes",
    [[2] * 80, [2, 3, 4] * 30, [60, 30, 8] + [1, 2, 3] * 20, [40, 25], [50], [1], [2], [1, 1], [3, 3]],
    ids=lambda sizes: f"{len(sizes)} speakers of {sum(sizes)} vectors",
)
@pytest.mark.parametrize("copies", [1, 3])
def test_it_needs_no_count_and_copies_are_no_speakers(sizes, copies):
    vectors, speakers = (each.repeat(copies, axis=0) for each in voices(sizes))
    assert partition_accuracy(speakers, dskv.find_speakers(vectors).labels)["bcubed_f"] > 0.98


def test_single_vectors_stay_alone_with_a_warning(caplog):
    assert dskv.find_speakers(voices([1] * 300)[0]).n_speakers > 280
    assert "not distinct" in caplog.text


def test_equal_vectors_are_one_speaker():
    assert dskv.find_speakers(np.ones((30, 8))).n_speakers == 1


def in_sessions(sizes):
    """Speakers whose vectors come from sessions of up to ten, and each vector's speaker."""
    vectors, speakers = voices(sizes, noise=0.6)
    sessions = np.random.default_rng(1).standard_normal((len(vectors), 128))
    return vectors + 0.5 * sessions[np.arange(len(vectors)) // 10 + speakers], speakers


def test_a_speaker_with_most_of_the_vectors_hides_no_others():
    vectors, speakers = in_sessions([300] + [3] * 20)
    assert np.array_equal(dskv.find_speakers(vectors).labels, speakers)
    assert dskv.adapt(vectors).history["clusters"] == 21


def test_a_vector_with_many_copies_hides_no_speakers():
    vectors, speakers = voices([3] * 30)
    rows = np.r_[np.arange(90), np.zeros(300, int)]
    assert np.array_equal(dskv.find_speakers(vectors[rows]).labels, speakers[rows])


def test_speakers_who_share_an_offset_are_not_one_beside_outliers():
    vectors, speakers = voices([5] * 40)
    outliers = np.random.default_rng(1).standard_normal((12, 128))
    labels = dskv.find_speakers(np.vstack([vectors + 2, outliers])).labels[:200]
    assert partition_accuracy(speakers, labels)["pairwise_f"] > 0.9


def test_one_speaker_is_not_centred_on_and_their_sessions_get_a_warning(caplog):
    history = dskv.adapt(voices([50])[0]).history
    assert not history["adapted"] and "may be one speaker's" in history["adaptation"]
    assert "Nearly all" in dskv.adapt(voices([50] + [1] * 5)[0]).history["adaptation"]
    vectors, _ = in_sessions([150])
    dskv.find_speakers(vectors)
    assert "may be one speaker's recording sessions" in caplog.text
    assert "not one speaker's sessions" in dskv.adapt(vectors).history["adaptation"]


def test_sessions_do_not_pass_for_speakers():
    random = np.random.default_rng(0)
    speakers, sessions, noise = (random.standard_normal((count, 60)) for count in (20, 100, 600))
    vectors = speakers.repeat(30, axis=0) + 0.6 * sessions.repeat(6, axis=0) + 0.7 * noise
    assert np.array_equal(dskv.find_speakers(vectors).labels, np.arange(600) // 30)


def test_a_plda_finds_what_the_cosine_cannot(domain):
    def noisy(data):
        return data.assign(vector=data["vector"] * np.logspace(-1.5, 1.5, 24))

    data, model = (
        noisy(domain(40, 8, shift=0)),
        dskv.train(noisy(domain(300, 6, 0, 0)), scorer="plda", shrinkage=0),
    )
    assert (
        dskv.find_speakers(data, model).accuracy["bcubed_f"]
        > 0.8
        > dskv.find_speakers(data).accuracy["bcubed_f"]
    )


@pytest.mark.parametrize("count", [1, 7, 20, 45, 103])
def test_a_count_is_kept_and_strays_do_not_join_two_speakers(count):
    vectors, speakers = voices([5] * 20 + [1] * 3)
    found = dskv.find_speakers(vectors, speakers=count)
    assert found.n_speakers == count
    assert count != 20 or adjusted_rand_score(speakers[:100], found.labels[:100]) == 1


@pytest.mark.parametrize("kind", ["cosine", "plda", "calibrated"])
def test_a_threshold_cuts_average_linkage_of_the_models_scores(plda, domain, kind):
    data, model = domain(20, 4, shift=0), plda if kind == "plda" else dskv.Backend()
    if kind == "calibrated":
        model = model.with_calibration(dskv.calibrate(model.score(domain(20, 4, 5, 0))))
    scores = model.score(data, data).to_numpy().astype(float)
    tree = linkage(squareform(scores.max() - scores, checks=False), "average")
    for threshold in np.quantile(scores, [0.7, 0.96]):
        expected = fcluster(tree, scores.max() - threshold, "distance")
        assert adjusted_rand_score(expected, dskv.find_speakers(data, model, threshold=threshold).labels) == 1
    assert dskv.find_speakers(data, model, threshold=scores.min(), speakers=6).n_speakers == 6


def test_a_threshold_is_in_the_units_of_normalised_scores():
    vectors, speakers = voices([4] * 20)
    model = dskv.Backend().with_norm("s", voices([1] * 100, seed=1)[0])
    assert np.array_equal(dskv.find_speakers(vectors, model, threshold=3.5).labels, speakers)
    assert dskv.find_speakers(vectors, model, threshold=30).n_speakers == 80


def test_wrong_labels_have_low_confidence():
    vectors, speakers = voices([8] * 40, noise=2.0)
    found = dskv.find_speakers(vectors)
    is_right = (
        np.array([np.bincount(speakers[found.labels == label]).argmax() for label in found.labels])
        == speakers
    )
    assert found.confidence[is_right].mean() > found.confidence[~is_right].mean() + 0.15
    assert 0 <= found.confidence.min() <= found.confidence.max() <= 1


def test_true_labels_only_measure_and_may_be_partial():
    data = dskv.simulate(20, 4, 60, separation=15)
    ids, labelled = data["segment"].values, dskv.find_speakers(data)
    partial = dskv.find_speakers(data.drop_vars("speaker"), utt2spk=dict.fromkeys(ids[:8], "one"))
    assert np.array_equal(partial.labels, labelled.labels) and partial.accuracy["n_labelled"] == 8
    assert dskv.find_speakers(data["vector"].values).accuracy is None


def test_the_command_writes_labels_that_training_reads(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    data = dskv.simulate(12, 4, 60, separation=50)
    dskv.save_embeddings(data, "x.scp")
    summary = cli.json("find-speakers", "x.scp", "-o", "utt2spk", "--confidence", "utt2conf")
    assert (summary["n_speakers"], summary["n_segments"]) == (12, 48) and "pairwise_f" not in summary
    assert (tmp_path / "utt2spk").read_text().startswith("s0-00-0 spk01\n")
    assert "Pairwise F 1.000" in cli("find-speakers", "x.scp", "--utt2spk", "utt2spk", "-o", "all.tsv").out
    table = pl.read_csv("all.tsv", separator="\t")
    assert table["confidence"].to_list() == np.loadtxt("utt2conf", usecols=1).tolist()
    assert dskv.read_embeddings("x.scp", metadata="all.tsv")["speaker"].values[-1] == "spk12"


def test_the_command_writes_both_files_or_neither(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    data = dskv.embeddings(voices([3, 3])[0], ids=[f"call {number}" for number in range(6)])
    dskv.save_embeddings(data, "x.zarr")
    assert "cannot hold 'call 0'" in cli.error("find-speakers", "x.zarr", "-o", "a.tsv", "--confidence", "b")
    assert [path.name for path in tmp_path.iterdir()] == ["x.zarr"]
    assert dskv.find_speakers(data).to_pandas()["speaker"].tolist() == ["spk1"] * 3 + ["spk2"] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"speakers": 7}, "more than the number of vectors"), ({"threshold": np.nan}, "must be a number")],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.find_speakers(voices([3, 3])[0], **options)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("vectors", "table", "where", "least", "least_with_few"),
    [
        ("ecapa/vox1o", "ecapa/vox1o", None, 0.99, 0.95),
        ("ecapa/libri", "ecapa/libri", None, 0.98, 0.95),
        ("speechocean762/campplus", "speechocean762/utts", "split = test", 0.95, 0.88),
    ],
)
def test_modern_embeddings_whole_and_with_three_a_speaker(
    real_data, vectors, table, where, least, least_with_few
):
    data = dskv.read_embeddings(
        real_data / f"{vectors}.npy", metadata=real_data / f"{table}.tsv", where=where
    )
    assert dskv.find_speakers(data).accuracy["pairwise_f"] >= least
    rows = pl.DataFrame({"speaker": data["speaker"].values.astype(str)}).with_row_index()
    few = rows.sample(fraction=1, shuffle=True, seed=0).group_by("speaker").head(3)["index"].sort().to_numpy()
    assert dskv.find_speakers(data.isel(segment=few)).accuracy["pairwise_f"] >= least_with_few
