import subprocess

import numpy as np
import pytest

from dskv.errors import InputError
from dskv.io.embeddings.files import read_embeddings
from dskv.io.kaldi import objects as kaldi

RANDOM = np.random.default_rng(0)
MEAN, TRANSFORM, PSI = RANDOM.normal(size=3), RANDOM.normal(size=(3, 3)), np.array([3, 0.2, 1e-5])
OBJECTS = {
    "copy-vector": (kaldi.vector_bytes, kaldi.read_vector, [MEAN]),
    "copy-matrix": (kaldi.matrix_bytes, kaldi.read_matrix, [TRANSFORM[:2]]),
    "ivector-copy-plda": (kaldi.plda_bytes, kaldi.read_plda, [MEAN, TRANSFORM, PSI]),
}


def assert_reads(read, path, expected, tolerance):
    found = read(path)
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, strict=True)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("name", OBJECTS)
def test_round_trips_are_exact_and_truncation_is_refused(tmp_path, name, text):
    encode, read, arrays = OBJECTS[name]
    content, path = encode(*arrays, text), tmp_path / "object"
    path.write_bytes(content)
    assert_reads(read, path, arrays, 0)
    for size in range(len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(InputError):
            read(path)


@pytest.mark.kaldi
@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("program", OBJECTS)
def test_kaldi_converts_what_we_write(tmp_path, kaldi_bin, program, text):
    encode, read, arrays = OBJECTS[program]
    (tmp_path / "ours").write_bytes(encode(*arrays, text))
    subprocess.run(
        [kaldi_bin / program, f"--binary={text}".lower(), "ours", "theirs"], cwd=tmp_path, check=True
    )
    assert_reads(read, tmp_path / "theirs", arrays, 1e-6)


@pytest.mark.kaldi
@pytest.mark.parametrize("method", [2, 3, 5])
def test_compressed_rows_are_what_kaldi_decodes(tmp_path, kaldi_bin, method):
    (tmp_path / "text.ark").write_text("a [\n 0.3 -1.7 2.9 ]\nb [\n 5 0.01 -4 ]\n")
    for arguments in (
        ["--compress=true", f"--compression-method={method}", "ark:text.ark", "ark:packed.ark"],
        ["ark:packed.ark", "ark:plain.ark"],
    ):
        subprocess.run([kaldi_bin / "copy-feats", *arguments], cwd=tmp_path, check=True)
    packed, plain = (read_embeddings(tmp_path / name).vectors[:] for name in ("packed.ark", "plain.ark"))
    np.testing.assert_allclose(packed, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (kaldi.read_vector, b" [\n 1 2\n 3 4 ]\n", "2 x 2 matrix"),
        (kaldi.read_vector, b" [ 1 nan ]\n", "NaN"),
        (kaldi.read_vector, b" [ 1 ]\n [ 2 ]\n", "more data"),
        (kaldi.read_matrix, b" [\n 1 2\n 3 ]\n", "differ in length"),
        (kaldi.read_plda, b" [ 1 ]\n", "not a Kaldi PLDA"),
        (kaldi.read_plda, kaldi.plda_bytes(MEAN[:2], TRANSFORM, PSI, False), "do not fit"),
        (kaldi.read_plda, kaldi.plda_bytes(MEAN, TRANSFORM, -PSI, True), "negative"),
    ],
)
def test_the_wrong_object_is_refused(tmp_path, read, content, message):
    (tmp_path / "object").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "object")


@pytest.mark.realdata
def test_real_models(real_data):
    folder = real_data / "kaldi-reference"
    assert_reads(kaldi.read_plda, folder / "plda.txt", kaldi.read_plda(folder / "plda"), 1e-6)
    assert_reads(
        kaldi.read_matrix, folder / "transform.txt.mat", [kaldi.read_matrix(folder / "transform.mat")], 1e-6
    )
    mean = read_embeddings(folder / "train.scp").vectors[:].mean(axis=0)
    np.testing.assert_allclose(kaldi.read_vector(folder / "mean.vec"), mean, atol=1e-5)
    assert kaldi.read_plda(real_data / "vbx-kaldi/plda")[1].shape == (128, 128)


@pytest.mark.realdata
@pytest.mark.parametrize("method", [1, 3, 5])
def test_real_compressed_matrices(real_data, method):
    def first_matrix(name):
        with (real_data / "hyperion-formats/data_in/ark" / name).open("rb") as stream:
            reader = kaldi.ObjectReader(stream, name)
            reader.token()
            return reader.array(reader.starts_binary())

    np.testing.assert_allclose(
        first_matrix(f"feat1_c{method}.ark"), first_matrix(f"feat1_uc{method}.ark"), atol=1e-3
    )
