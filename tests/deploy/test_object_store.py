"""Inputs, outputs and the work folder on a local S3 server."""

import http.client
import http.server
import itertools
import math
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, nullcontext, suppress
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import xarray

import dskv
from dskv.cli import main
from dskv.io.locations import files_below, listing, located, names_in, remove_tree
from dskv.io.output.atomic import atomic_output, atomic_store
from tests import oracles
from tests.io.test_kills import NEW, OLD, which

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
    monkeypatch.setattr("dskv.io.stores.store.SHARD_FROM_BYTES", 0)
    monkeypatch.setattr("dskv.io.stores.store.CHUNK_BYTES", 4096)
    dskv.save_embeddings(DATA, f"{bucket}/sharded.zarr")
    assert np.array_equal(dskv.read_embeddings(f"{bucket}/sharded.zarr").vector, DATA.vector)
    fsspec.filesystem("s3").rm(f"{bucket}/sharded.zarr/vector/c/1/0")
    assert "damaged" in cli.error("info", f"{bucket}/sharded.zarr", "--verify")
    assert "absent.ark" in cli.error("info", f"{bucket}/absent.ark")
    assert "bucket does not exist" in cli.error("import", f"{bucket}/sharded.zarr", "-o", "s3://other/a.zarr")


def test_a_plain_store_is_read_and_grows(bucket):
    path = f"{bucket}/plain.zarr"
    DATA.isel(segment=slice(1000)).to_zarr(path, zarr_format=2)
    before = dskv.read_embeddings(path)
    DATA.isel(segment=slice(1000, None)).to_zarr(path, append_dim="segment")
    assert np.array_equal(dskv.read_embeddings(path).vector, DATA.vector)
    with pytest.raises(dskv.InputError, match="open it again"):
        before.vector.compute()


def test_listings_go_past_their_first_thousand_keys(bucket):
    path = f"{bucket}/many.zarr"
    dskv.save_embeddings(OLD, path)
    folder, files = located(f"{path}/vector/c"), fsspec.filesystem("s3", use_listings_cache=False)
    names = [f"old{number:04}" for number in range(1010)]
    files.pipe({f"{folder.path}/{name}": b"x" for name in names})
    assert sorted(names_in(folder)) == ["0", *names]
    assert len(files_below(folder)) == 1011
    before = listing(str(folder))
    files.pipe(f"{folder.path}/{names[-1]}", b"changed")
    assert listing(str(folder)) != before
    remove_tree(folder)
    assert not files.find(folder.path)


@pytest.fixture
def faults(bucket, monkeypatch):
    """Puts a proxy before the server. The first request of each kind is carried out, but gets no good answer.

    Returns the kinds that have failed. Clearing them makes each fail again.
    """
    address = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    failed = set()

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection(address)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                content = answer.read()
            kind = "COPY" if "x-amz-copy-source" in self.headers else self.command
            is_first = kind not in failed
            failed.add(kind)
            self.close_connection = True
            if is_first and kind in ("PUT", "DELETE", "GET"):
                return  # The connection drops.
            self.send_response_only(503 if is_first else answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setitem(
            fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{proxy.server_port}"}
        )
        yield failed
        proxy.shutdown()


def test_a_request_that_is_sent_again_does_no_harm(bucket, faults):
    folder = f"{bucket}/retried"
    dskv.save_embeddings(OLD, f"{folder}/v.npz")
    assert "PUT" in faults and which(f"{folder}/v.npz") == "old"
    faults.clear()
    dskv.save_embeddings(NEW, f"{folder}/v.zarr")
    assert faults >= {"GET", "HEAD", "PUT", "COPY", "DELETE"} and which(f"{folder}/v.zarr") == "new"
    assert sorted(names_in(located(folder))) == ["v.npz", "v.zarr"]


def test_an_upload_never_replaces_a_rival_of_the_last_moment(bucket, monkeypatch):
    path = f"{bucket}/rival.txt"
    monkeypatch.setattr("dskv.io.output.atomic.check_output", lambda *arguments: None)
    with pytest.raises(dskv.InputError, match="another job"), atomic_output(path, overwrite=False) as ours:
        ours.write_bytes(b"ours")
        located(path).write_bytes(b"them")
    assert located(path).read_bytes() == b"them"


@pytest.fixture
def requests(monkeypatch):
    """Counts the requests that change the bucket. At number `cut_at` it calls `cut`, which may raise.

    Those that fill the arrays of a hidden store are not counted: its group file is written among them, and a
    cut there is the same to a reader.
    """
    import s3fs

    call = s3fs.S3FileSystem._call_s3
    state = SimpleNamespace(count=0, cut_at=math.inf, cut=None)

    async def counted(self, method, *arguments, **options):
        is_filling = method == "put_object" and re.search(r"\.partial/[^/]+/[^/]+/", options["Key"])
        if not (is_filling or method.startswith(("get", "head", "list"))):
            state.count += 1
        if state.count >= state.cut_at:
            state.cut()
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return state


@pytest.mark.parametrize(
    ("name", "stop"), [("v[12].zarr", "SIGKILL"), ("v[12].zarr", "SIGTERM"), ("v?.npy", "SIGKILL")]
)
def test_a_kill_at_any_request_leaves_the_old_output_or_the_new(
    name, stop, bucket, requests, tmp_path, capsys
):
    folder, files = f"{bucket}/{stop}-{name[-3:]}", fsspec.filesystem("s3", use_listings_cache=False)
    path, neighbour = f"{folder}/{name}", f"{folder}/v1.zarr"
    dskv.save_embeddings(OLD, neighbour)
    dskv.save_embeddings(OLD, path)
    dskv.save_embeddings(OLD, tmp_path / "old.npz")
    dskv.save_embeddings(NEW, tmp_path / "new.npz")
    whole, found, before = files.find(folder), [], "old"

    def cut():
        if stop == "SIGKILL":  # To the server, a killed client is one whose requests never arrive.
            raise RuntimeError("killed")
        requests.cut_at = math.inf
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    for number in itertools.count(1):
        requests.count, requests.cut_at, requests.cut = 0, number, cut
        command = "import" if name.endswith(".zarr") else "export"
        other = "new" if before == "old" else "old"
        status = main([command, str(tmp_path / f"{other}.npz"), "-o", path, "--overwrite"])
        is_past_the_end, requests.cut_at = requests.count < number, math.inf
        after, message = which(path), capsys.readouterr().err
        found.append("kept" if after == before else "replaced")
        assert status or after == other
        if stop == "SIGTERM" and status:
            assert ("no output was changed" in message) == (after == before), message
        if name.endswith(".zarr"):
            # Other readers find a whole store or, only after SIGKILL, none.
            with suppress(FileNotFoundError) if stop == "SIGKILL" else nullcontext():
                assert which(xarray.open_zarr(path, consolidated=False)) == after
        if files.find(folder) != whole:
            # The next run is stopped too, by when it must have completed the move and tidied up.
            for output in {path, path.replace(".npy", ".ids")}:
                with pytest.raises(KeyboardInterrupt), atomic_store(output, overwrite=True):
                    raise KeyboardInterrupt
            assert files.find(folder) == whole
            assert after == before or which(path) == after
        before = after
        if is_past_the_end:
            break
    assert [word for word, _ in itertools.groupby(found)] == ["kept", "replaced"]
    assert which(neighbour) == "old"
