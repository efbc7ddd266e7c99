"""Inputs, outputs and the work folder on a local S3 server."""

import socket
import subprocess
import sys
import time

import fsspec
import numpy as np
import pytest

import dskv
from tests import oracles

pytestmark = [pytest.mark.deploy, pytest.mark.filterwarnings("ignore::ResourceWarning")]
DATA = dskv.simulate(300, 5, 24)


@pytest.fixture(scope="module")
def bucket():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            fsspec.filesystem("s3").mkdir("speakers")
            yield "s3://speakers"
        finally:
            server.terminate()


def test_a_two_worker_job_lives_on_s3(bucket, cli):
    dskv.save_embeddings(DATA, f"{bucket}/in/dev.scp")
    with fsspec.open(f"{bucket}/in/utt2spk", "w") as file:
        file.writelines(f"{i} {s}\n" for i, s in zip(DATA.segment.values, DATA.speaker.values, strict=True))
    vectors, model, scores = (f"{bucket}/{name}.zarr" for name in ("dev", "model", "scores"))
    cluster = ("--cluster", "local", "--workers", 2, "--work-dir", f"{bucket}/work")
    cli("import", f"{bucket}/in/dev.scp", "--utt2spk", f"{bucket}/in/utt2spk", "-o", vectors)
    cli("train", vectors, "--steps", "whiten", "--scorer", "snns", "--neighbors", 300, "-o", model)
    cli("score", vectors, "--model", model, "-o", scores, *cluster)
    expected = dskv.train(DATA, "whiten", "snns", neighbors=300).score(DATA)
    assert np.array_equal(dskv.read_scores(scores).to_numpy(), expected.to_numpy(), equal_nan=True)
    cli("export", scores, "-o", f"{bucket}/scores.parquet")
    for path in (scores, f"{bucket}/scores.parquet"):
        assert oracles.figures(dskv.evaluate(path)) == oracles.figures(expected.evaluate())
    assert not [
        name
        for name in fsspec.filesystem("s3").ls(bucket, refresh=True)
        if name.endswith(("partial", "lock"))
    ]


@pytest.mark.parametrize("name", ["v.zarr", "v.npy", "v.npz", "v.ark", "v.csv.gz"])
def test_each_kind_of_file_is_replaced_only_on_request_and_only_whole(name, bucket):
    path, vectors = f"{bucket}/{name}", DATA.vector.values
    dskv.save_embeddings(DATA, path)
    with pytest.raises(dskv.InputError, match="overwrite"):
        dskv.save_embeddings(DATA, path)
    with pytest.raises(dskv.InputError, match="NaN"):
        dskv.save_embeddings(vectors * np.nan, path, overwrite=True)
    assert dskv.read_embeddings(path).segment.values.tolist() == DATA.segment.values.tolist()
    dskv.save_embeddings(vectors[:7], path, overwrite=True)
    assert np.allclose(dskv.read_embeddings(path).vector, vectors[:7])


def test_shards_round_trip_and_a_lost_one_is_an_error(bucket, monkeypatch, cli):
    monkeypatch.setattr("dskv.data.store.SHARD_FROM_BYTES", 0)
    monkeypatch.setattr("dskv.data.store.CHUNK_BYTES", 4096)
    dskv.save_embeddings(DATA, f"{bucket}/sharded.zarr")
    assert np.array_equal(dskv.read_embeddings(f"{bucket}/sharded.zarr").vector, DATA.vector)
    fsspec.filesystem("s3").rm(f"{bucket}/sharded.zarr/vector/c/1/0")
    assert "damaged" in cli.error("info", f"{bucket}/sharded.zarr", "--verify")
    assert "absent.ark" in cli.error("info", f"{bucket}/absent.ark")
    assert "bucket does not exist" in cli.error("import", f"{bucket}/sharded.zarr", "-o", "s3://other/a.zarr")
