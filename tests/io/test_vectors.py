import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dskv.data.embeddings import Embeddings
from dskv.errors import InputError
from dskv.io import decoded_vectors, mapped_vectors
from dskv.io.embeddings import numpy_files
from dskv.io.embeddings.files import read_embeddings, write_embeddings
from dskv.io.tables import reading as tables

IDS = ["007", "a/b.wav", "é"]
VALUES = np.float32([[0.5, -1.25], [3, 4], [1.5, 0]])
METADATA = pl.DataFrame({"speaker": ["01", "2", None], "seconds": [1.5, 2, None]})
SET = Embeddings(pl.Series(IDS), VALUES, METADATA)


def record(key, values, kind=b"FV"):
    sizes = b"".join(b"\4" + struct.pack("<i", size) for size in [1] * (kind[1:] == b"M") + [len(values)])
    data = struct.pack(f"<{len(values)}{kind[:1].lower().decode()}", *values)
    return key.encode() + b" \0B" + kind + b" " + sizes + data


def assert_is_the_set(embeddings):
    assert embeddings.ids.to_list() == IDS
    np.testing.assert_array_equal(embeddings.vectors[:], VALUES)
    np.testing.assert_array_equal(embeddings.vectors[1:2], VALUES[1:2])
    assert embeddings.vectors[1:1].shape == (0, 2)
    np.testing.assert_array_equal(embeddings.take(np.array([2, 0])).vectors[:], VALUES[[2, 0]])


@pytest.mark.parametrize("small_memory", [False, True])
@pytest.mark.parametrize(
    "name", ["a.ark", "a.ark.gz", "a.scp", "a.npy", "a.npz", "a.parquet", "a.csv", "a.tsv.bz2"]
)
def test_round_trips(tmp_path, monkeypatch, name, small_memory):
    if small_memory:
        monkeypatch.setattr(decoded_vectors, "MEMORY_BYTES", 0)
        monkeypatch.setattr(numpy_files, "KEPT_MAPPED_BYTES", 0)
        monkeypatch.setattr(tables, "PARQUET_RUN_BYTES", 0)
    write_embeddings(SET, tmp_path / name)
    embeddings = read_embeddings(tmp_path / name)
    assert_is_the_set(embeddings)
    if name[2:5] not in ("ark", "scp", "npy"):
        assert embeddings.metadata.equals(METADATA)
    with pytest.raises(InputError, match="exists"):
        write_embeddings(SET, tmp_path / name)


@given(
    st.sampled_from([32, 64]).flatmap(
        lambda width: arrays(
            f"float{width}",
            st.tuples(st.integers(1, 4), st.integers(1, 5)),
            elements=st.floats(2**-20, 2**20, width=width),
        )
    ),
    st.sampled_from([("a.scp", False), ("a.scp", True), ("a.csv", False), ("a.npz", False)]),
)
def test_values_are_written_exactly(tmp_path_factory, values, form):
    path = tmp_path_factory.mktemp("exact") / form[0]
    write_embeddings(Embeddings(pl.Series(list("wxyz")[: len(values)]), values), path, text=form[1])
    np.testing.assert_array_equal(read_embeddings(path).vectors[:].astype(values.dtype), values)


@pytest.mark.parametrize("kinds", [[b"FV"] * 3, [b"DV"] * 3, [b"FM"] * 3, [b"FV", b"DM", b"FV"]])
def test_binary_arks(tmp_path, kinds):
    (tmp_path / "a.ark").write_bytes(b"".join(map(record, IDS, VALUES, kinds)))
    assert_is_the_set(read_embeddings(tmp_path / "a.ark"))


@pytest.mark.parametrize("scattered", [0, 1000])
def test_an_scp_over_many_arks_in_any_order_from_many_threads(tmp_path, monkeypatch, scattered):
    monkeypatch.setattr(mapped_vectors, "SCATTERED_BYTES", scattered)
    monkeypatch.setattr(mapped_vectors, "WINDOW_BYTES", 256)
    random = np.random.default_rng(0)
    values, entries = random.standard_normal((600, 7), np.float32), []
    (tmp_path / "my exp").mkdir()
    for row, vector in enumerate(values):
        with (tmp_path / f"my exp/{row % 20}.ark").open("ab") as stream:
            entries.append(f"u{row} my exp/{row % 20}.ark:{stream.tell() + len(f'u{row} ')}\n")
            stream.write(record(f"u{row}", vector))
    order = random.permutation(600)
    (tmp_path / "my exp/all.scp").write_text("".join(entries[row] for row in order))
    vectors = read_embeddings(tmp_path / "my exp/all.scp").vectors
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda start: vectors[start : start + 50], range(0, 600, 50)))
    np.testing.assert_array_equal(np.concatenate(parts), values[order])


def test_an_ark_longer_than_the_index_buffer(tmp_path):
    values = np.random.default_rng(0).standard_normal((3000, 200), np.float32)
    write_embeddings(Embeddings(pl.Series(list(map(str, range(3000)))), values), tmp_path / "a.ark")
    vectors = read_embeddings(tmp_path / "a.ark").vectors
    assert isinstance(vectors, mapped_vectors.MappedRows)
    np.testing.assert_array_equal(vectors[:], values)


@pytest.mark.parametrize("name", ["a.ark", "a.scp"])
def test_plain_text_is_not_decoded_a_record_at_a_time(tmp_path, monkeypatch, name):
    write_embeddings(SET, tmp_path / "a.scp", text=True)
    monkeypatch.setattr(f"dskv.io.kaldi.{name[2:]}.decoded", None)
    assert_is_the_set(read_embeddings(tmp_path / name))


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: x[:, None], lambda x: x.astype(">f8")])
def test_a_large_npy_in_any_layout(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(numpy_files, "KEPT_MAPPED_BYTES", 0)
    np.save(tmp_path / "a.npy", layout(VALUES))
    (tmp_path / "a.ids").write_text('007 one\n"a/b.wav"\ttwo\n\né')
    assert_is_the_set(read_embeddings(tmp_path / "a.npy"))


def test_an_scp_of_bare_objects(tmp_path):
    for place, vector in enumerate(VALUES):
        (tmp_path / f"v{place}").write_bytes(record("", vector)[1:])
    (tmp_path / "a.scp").write_bytes("".join(f"{key} v{place}\n" for place, key in enumerate(IDS)).encode())
    assert_is_the_set(read_embeddings(tmp_path / "a.scp"))


def test_spooling_widens_to_a_later_type(monkeypatch):
    monkeypatch.setattr(decoded_vectors, "MEMORY_BYTES", 0)
    assert decoded_vectors.spool(enumerate([np.float32([[0.5]]), np.float64([[0.1]])]))[1][:].tolist() == [
        [0.5],
        [0.1],
    ]


@pytest.mark.parametrize(
    "content",
    [
        "ivectorid,duration_secs,values[2]\n007,9.5,0.5 -1.25\na/b.wav,8,3 4\né,7,1.5 0\n",
        'name,embedding\n007,"[0.5, -1.25]"\na/b.wav,"[3, 4]"\né,"[1.5, 0]"\n',
        'id,vector\n007,"[ 0.5\n -1.25]"\na/b.wav,"[3.\n 4.]"\né,"[1.5\n 0. ]"\n',
        ",0,1\n007,0.5,-1.25\na/b.wav,3,4\né,1.5,0\n",
        "Dim 2;Dim 1;Utt;Value\n-1,25;0,5;007;9\n4;3;a/b.wav;9\n0;1,5;é;9\n",
        "id,x0,x1\n007\xa0,0.5,\N{MINUS SIGN}1.25\na/b.wav,\xa03,4\né,1.5,0\n",
        "007,0.5,-1.25\na/b.wav,3,4\né,1.5,0\n",
    ],
)
def test_tables(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert_is_the_set(read_embeddings(tmp_path / "a.csv"))


def test_other_peoples_parquet_and_numpy_files(tmp_path):
    pl.DataFrame({"Utt": IDS, "Emb": VALUES.tolist()}).write_parquet(tmp_path / "list.parquet")
    pl.DataFrame({"id": IDS, "d0": VALUES[:, 0], "d1": VALUES[:, 1]}).write_parquet(tmp_path / "wide.parquet")
    np.savez_compressed(tmp_path / "keys.npz", **dict(zip(IDS, VALUES[:, None], strict=True)))
    np.savez(tmp_path / "matrix.npz", x=VALUES[:, None], utts=IDS)
    for path in tmp_path.iterdir():
        assert_is_the_set(read_embeddings(path))
    np.save(tmp_path / "bare.npy", VALUES)
    assert read_embeddings(tmp_path / "bare.npy").ids.to_list() == ["0", "1", "2"]


TWO = record("a", [1, 2]) + record("b", [3, 4])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ark", TWO[:-1], "entry 'b': the file is truncated"),
        ("a.ark", TWO + record("c", [1, 2, 3]), "entry 'c': it has 3 dimensions where the first has 2"),
        ("a.ark", TWO + record("a", [1, 2]), "'a' appears twice"),
        ("a.ark", b"a \0BFV \4\xff\xff\xff\x7f", "the header claims"),
        pytest.param("a.ark", b"a [ " + b"1 " * 20_000 + b"]\n", "over the limit", id="wide"),
        ("a.ark", b"a [ 1 2 ]\nb [ 3", "entry 'b': .* truncated"),
        ("a.ark", b"a [\n 1 2\n 3 4 ]\n", "2 x 2 matrix"),
        ("a.scp", b"a touch ran |\n", "line 1: .* shell command"),
        ("a.scp", b"a two.ark:2\nb\n", "line 2"),
        ("a.scp", b"a gone.ark:2\n", "gone.ark, which is not there"),
        ("a.scp", b"a two.ark:2\nb two.ark:900\n", "entry 'b': .* truncated"),
        ("a.csv", b"id,x0,x1\na,1,2\nb,3\n", "line 3: a value is missing"),
        ("a.csv", b"id,x0,x2\na,1,2\n", "dimension 1 is missing"),
        ("a.csv", b"id,values[3]\na,1 2\n", "line 2: the vector has 2 dimensions"),
        ("a.csv", b"a;0,5;1.280,5\nb;1,5;2.100,5\n", "line 1: .* write numbers as 1234.5"),
        ("a.csv", b'id,x0,x1\na,"1,280.5",2\n', "line 2: .* thousands separator"),
        ("a.csv", b'id,x0,x1\na,"', "quote"),
        ("a.ark", b"a  [ 1 2 ]\nb  [ 3 x ]\n", "entry 'b': a value is not a number"),
        ("a.txt", b"1 a.wav b.wav\n", "goes after `trials`"),
        ("a.txt", b"a.wav b.wav 0.5\n", "dskv.evaluate measures scores"),
        ("a.csv", b"id,age\na,1\n", "no vectors"),
        ("a.csv", b"5,6,7\n8,9,9\n", "cannot tell ids from values"),
        ("a.npy", b"not numpy", "not a plain .npy"),
        ("a.wav", b"RIFF", "one of .ark"),
    ],
)
def test_bad_files_are_refused_up_front(tmp_path, name, content, message):
    (tmp_path / "two.ark").write_bytes(TWO)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_embeddings(tmp_path / name)


def test_a_parquet_footer_that_claims_a_billion_rows_is_refused(tmp_path):
    pl.DataFrame({"vector": [[1.0, 2]] * 37}).write_parquet(path := tmp_path / "a.parquet")
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # Thrift's 37 and 1,000,000,000.
    footer = content[start:-8].replace(b"\x16\x4a", b"\x16\x80\xa8\xd6\xb9\x07")
    path.write_bytes(content[:start] + footer + struct.pack("<i", len(footer)) + b"PAR1")
    with pytest.raises(InputError, match="cannot read it as Parquet"):
        read_embeddings(path)


def test_bad_numpy_and_parquet_files_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.savez(tmp_path / "pickle.npz", vectors=VALUES, ids=np.array(IDS, object))
    np.save(tmp_path / "short.npy", VALUES)
    (tmp_path / "short.ids").write_text("a\nb\n")
    with (tmp_path / "huge.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 4)}
        np.lib.format.write_array_header_1_0(stream, header)
    pl.DataFrame({"vector": [[1.0, 2], [3.0]]}).write_parquet(tmp_path / "ragged.parquet")
    messages = {"pickle.npy": "objects", "pickle.npz": "pickled", "short.npy": "2 ids", "huge.npy": "size"}
    for name, message in {**messages, "ragged.parquet": "row 2: the vector has 1"}.items():
        with pytest.raises(InputError, match=message):
            read_embeddings(tmp_path / name).vectors[:]


@pytest.mark.parametrize(
    "embeddings", [Embeddings(pl.Series(["a b"]), VALUES[:1]), Embeddings(pl.Series(IDS), VALUES * np.nan)]
)
@pytest.mark.parametrize("name", ["a.scp", "a.npy"])
def test_a_refusal_leaves_no_file(tmp_path, embeddings, name):
    with pytest.raises(InputError):
        write_embeddings(embeddings, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.kaldi
@pytest.mark.parametrize("text", [False, True])
def test_kaldi_reads_our_scp_and_we_read_its_ark(tmp_path, kaldi_bin, text):
    write_embeddings(SET, tmp_path / "a.scp", text=text)
    copy = [kaldi_bin / "copy-vector", f"scp:{tmp_path}/a.scp", f"ark{',t' * (not text)}:{tmp_path}/b.ark"]
    subprocess.run(copy, check=True)
    assert_is_the_set(read_embeddings(tmp_path / "b.ark"))


@pytest.mark.realdata
def test_real_arks_agree_with_their_twins(real_data):
    kaldi, hyperion = real_data / "kaldi-reference", real_data / "hyperion-formats/data_in/ark"
    for first, second in [
        (kaldi / "train.scp", kaldi / "train.txt.ark"),
        (kaldi / "train.ark", kaldi / "train.txt.ark"),
        (hyperion / "vec_b.scp", hyperion / "vec_t.scp"),
    ]:
        binary, text = read_embeddings(first), read_embeddings(second)
        assert binary.ids.equals(text.ids)
        np.testing.assert_allclose(binary.vectors[:], text.vectors[:], rtol=1e-6)
    assert read_embeddings(real_data / "vbx-kaldi/ES2005a.ark").vectors.shape == (1025, 256)


def test_a_last_vector_called_total_is_kept_with_a_warning(tmp_path, caplog):
    write_embeddings(Embeddings(pl.Series(["a", "b", "Total"]), VALUES), tmp_path / "a.csv")
    np.testing.assert_array_equal(read_embeddings(tmp_path / "a.csv").vectors[:], VALUES)
    assert "line 4: 'Total' is read as a vector" in caplog.text
