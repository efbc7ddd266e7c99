import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv


def voices(n_speakers=30, sessions=4, takes=3, seed=0, dim=64):
    """Synthetic speakers whose sessions have an effect of their own."""
    random = np.random.default_rng(seed)
    speaker, session, take = np.indices((n_speakers, sessions, takes)).reshape(3, -1)
    vectors = random.normal(size=(n_speakers, dim))[speaker] + 3
    vectors += 0.4 * random.normal(size=(n_speakers, sessions, dim))[speaker, session]
    vectors += 0.6 * random.normal(size=vectors.shape)
    table = pl.DataFrame({"speaker": speaker, "session": session, "take": take}).select(
        utt=pl.format("p{}-{}-{}", "speaker", "session", "take"),
        speaker=pl.format("p{}", "speaker"),
        session=pl.format("r{}-{}", "speaker", "session"),
    )
    return vectors, table


def audited(vectors, table, *others, **options):
    return dskv.audit(dict(zip(table["utt"], vectors, strict=True)), *others, metadata=table, **options)


def relabelled(table, pattern, name):
    is_chosen = pl.col("utt").str.contains(f"^{pattern}")
    return table.with_columns(speaker=pl.when(is_chosen).then(pl.lit(name)).otherwise("speaker"))


def rows(audit, kind, *columns):
    return audit.to_polars().filter(finding=kind).select(columns).rows()


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(12, 60), st.integers(1, 5), st.integers(2, 4))
def test_a_clean_set_has_no_findings(seed, n_speakers, sessions, takes):
    assert audited(*voices(n_speakers, sessions, takes, seed)).to_polars().is_empty()


def test_each_kind_of_fault_is_found_and_nothing_else():
    vectors, table = voices()
    table = relabelled(table, "p0-0-0", "p1")
    table = relabelled(table, "p2-[01]", "twin")
    table = relabelled(table, "p3-[012]", "p4").filter(pl.col("speaker") != "p3")
    vectors = np.delete(vectors, np.s_[45:48], axis=0)
    vectors[-1] = vectors[-5] * 1.001
    audit = audited(vectors, table)
    assert audit.counts == {"mislabelled": 1, "same-person": 1, "two-people": 1, "duplicate": 1}
    assert rows(audit, "mislabelled", "segment", "speaker", "other_speaker") == [("p0-0-0", "p1", "p0")]
    assert set(rows(audit, "same-person", "speaker", "other_speaker")[0]) == {"p2", "twin"}
    assert (
        rows(audit, "two-people", "segment")
        == table.filter(pl.col("utt").str.starts_with("p3-"))[:, :1].rows()
    )
    assert rows(audit, "duplicate", "segment", "other_segment") == [("p29-3-2", "p29-2-1")]

    order = np.random.default_rng(0).permutation(len(table))
    assert audited(vectors[order], table[order]).to_polars().equals(audit.to_polars())


def test_the_evidence_is_the_cosine_with_the_speakers_other_sessions():
    vectors, table = voices(sessions=8)
    table = relabelled(table, "p0-0", "p1")
    points = vectors - vectors.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True)

    def cosines(others):
        mean = points[others].mean(axis=0)
        return points[:3] @ mean / np.linalg.norm(mean)

    found = audited(vectors, table).to_polars().sort("segment")
    assert found["segment"].to_list() == ["p0-0-0", "p0-0-1", "p0-0-2"]
    assert found["cosine"].to_numpy() == pytest.approx(cosines(np.s_[24:48]), abs=1e-3)
    assert found["other_cosine"].to_numpy() == pytest.approx(cosines(np.s_[3:24]), abs=1e-3)


def test_somebody_from_outside_has_no_likelier_speaker_and_copies_do_not_vouch_for_them():
    vectors, table = voices()
    vectors[:2] = np.random.default_rng(9).normal(size=64) + 3
    audit = audited(vectors, table.drop("session"))
    assert sorted(rows(audit, "mislabelled", "segment", "other_speaker")) == [
        ("p0-0-0", None),
        ("p0-0-1", None),
    ]


def test_one_stray_session_does_not_turn_a_speakers_only_real_session_into_the_suspect():
    vectors, table = voices(sessions=1, takes=12)
    audit = audited(vectors, relabelled(table, "p0-0-0", "p1"))
    assert audit.to_polars()["segment"].to_list() == ["p0-0-0"]


@pytest.mark.parametrize("shared", [2, 20])
def test_speakers_of_a_second_set_are_found_with_or_without_labels_however_many(shared):
    vectors, table = voices(n_speakers=20)
    in_second = table["utt"].str.contains(r"-[01]-").to_numpy() & (np.arange(240) < 12 * shared)
    strangers, _ = voices(n_speakers=20 - shared + 1, seed=1)
    second = np.vstack([vectors[in_second], strangers[::2]])
    labels = {f"x{row}": f"q{row // 6}" for row in range(len(second))}
    first = vectors[~in_second], table.filter(~in_second)
    second = dict(zip(labels, second, strict=True))
    pairs = rows(audited(*first, second, utt2spk=labels), "in-both", "speaker", "other_speaker")
    assert sorted(pairs) == sorted((f"p{each}", f"q{each}") for each in range(shared))
    alone = rows(audited(*first, second), "in-both", "speaker", "other_segment")
    assert {speaker for speaker, _ in alone} == {f"p{each}" for each in range(shared)}
    assert all(labels[segment] == speaker.replace("p", "q") for speaker, segment in alone)


def test_segments_that_become_the_second_set_leave_the_first():
    audit = audited(*voices(), other_where="speaker = p1 or session = r5-0")
    assert audit.n_segments == 360 - 12 - 3
    assert rows(audit, "in-both", "speaker", "other_speaker") == [("p5", "p5")]
    with pytest.raises(dskv.InputError, match="leaves none to audit"):
        audited(*voices(), other_where="speaker != nobody")


def test_numbered_speakers_and_missing_sessions_are_read_and_missing_speakers_refused():
    vectors, table = voices()
    table = relabelled(table, "p0-0-0", "p1").with_columns(pl.col("speaker").str.slice(1).cast(int))
    is_kept = pl.int_range(pl.len()) % 7 > 0
    audit = audited(vectors, table.with_columns(pl.when(is_kept).then("session")))
    assert len(audit.to_pandas()) == 1 and "with speaker 1, but 0.8" in str(audit)
    with pytest.raises(dskv.InputError, match="'p0-0-0' has no speaker label"):
        audited(vectors, table.with_columns(pl.when(is_kept).then("speaker")))


def test_a_plda_reveals_what_a_loud_nuisance_hides():
    def noisy(seed):
        vectors, table = voices(n_speakers=80, seed=seed, dim=32)
        vectors[:, :2] += 10 * np.random.default_rng(seed + 10).normal(size=(len(vectors), 2))
        return vectors, table

    vectors, table = noisy(1)
    model = dskv.train(
        dict(zip(table["utt"], vectors, strict=True)), None, "plda", shrinkage=0, metadata=table
    )
    vectors, table = noisy(2)
    table = relabelled(table, "p[0-4]-0-0", "p9")
    wrong = [(f"p{each}-0-0",) for each in range(5)]
    assert not set(wrong) <= set(rows(audited(vectors, table), "mislabelled", "segment"))
    assert set(wrong) <= set(rows(audited(vectors, table, model=model), "mislabelled", "segment"))


def test_workers_give_the_same_findings(on_two_workers):
    vectors, table = voices(n_speakers=400)
    table = relabelled(table, "p39[0-9]-0-0", "p1")
    on_threads = audited(vectors, table).to_polars()
    assert len(on_threads) >= 10
    with on_two_workers():
        assert audited(vectors, table).to_polars().equals(on_threads)


def test_the_command_writes_the_table_and_prints_a_summary(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, table = voices()
    dskv.save_embeddings(dict(zip(table["utt"], vectors, strict=True)), "x.zarr")
    table.write_csv("clean.csv")
    relabelled(table, "p0-0-0", "p1").write_csv("utts.csv")
    printed = cli("audit", "x.zarr", "--metadata", "utts.csv", "-o", "suspects.tsv").out
    assert "Segments that are probably mislabelled: 1\n  p0-0-0 has a cosine" in printed
    assert pl.read_csv("suspects.tsv", separator="\t")["segment"].to_list() == ["p0-0-0"]
    assert "exists" in cli.error("audit", "x.zarr", "--metadata", "utts.csv", "-o", "suspects.tsv")
    printed = cli("audit", "x.zarr", "--metadata", "clean.csv", "-o", "none.parquet", "--json").out
    assert json.loads(printed)["findings"] == pl.read_parquet("none.parquet").to_dicts() == []
    split = ["--where", "session != r5-0", "--other-where", "session = r5-0"]
    assert cli.json("audit", "x.zarr", "--metadata", "clean.csv", *split)["counts"]["in-both"] == 1


def test_sets_that_cannot_be_audited_are_refused():
    vectors, table = voices(n_speakers=4)
    with pytest.raises(dskv.InputError, match="needs 5, and it has 4"):
        audited(vectors, table)
    with pytest.raises(dskv.InputError, match="no speaker has two different vectors"):
        audited(vectors, table.with_columns(speaker="utt"))
    with pytest.raises(dskv.InputError, match="no speaker labels"):
        dskv.audit(vectors)
    with pytest.raises(dskv.InputError, match=r"64 dimensions, but .* has 3"):
        audited(*voices(), np.ones((2, 3)))


@pytest.mark.realdata
def test_the_files_that_voxcelebs_authors_dropped_come_first(real_data):
    audit = dskv.audit(real_data / "ecapa/vox1o.npy", metadata=real_data / "ecapa/vox1o.tsv")
    dropped = ["id10279/uC-yAeDEzFA/00001", "id10304/HTL8iLI75TY/00004", "id10304/W-5dGkFnQxM/00001"]
    dropped += [f"id10304/o9bD_E99Jpg/{number:05}" for number in (4, 5, 10, 15)]
    assert {f"{each}.wav" for each in dropped} <= set(audit.to_polars()["segment"][:10])
    assert audit.counts["mislabelled"] <= 10
    assert audit.counts["same-person"] == audit.counts["two-people"] == 0


@pytest.mark.realdata
def test_planted_faults_are_found_in_campplus_and_little_is_in_the_clean_set(real_data):
    from benchmarks.audit import found_shares

    folder = real_data / "speechocean762"
    data = dskv.read_embeddings(folder / "campplus.npy", metadata=folder / "utts.tsv")
    assert sum(dskv.audit(data).counts.values()) <= 15
    assert min(found_shares(data, draws=50).values()) >= 0.95
