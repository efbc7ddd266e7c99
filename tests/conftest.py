import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("DSKV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("real data is absent: set DSKV_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def kaldi_bin():
    folder = os.environ.get("DSKV_KALDI_BIN")
    if not folder:
        pytest.skip("Kaldi is absent: set DSKV_KALDI_BIN")
    return Path(folder).resolve()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process. `.json` and `.error` also check the exit status."""
    from dskv.cli import main

    class Command:
        def __call__(self, *words, status=0):
            capsys.readouterr()
            actual = main([str(word) for word in words])
            output = capsys.readouterr()
            assert actual == status, output.err
            return output

        def json(self, *words):
            return json.loads(self(*words, "--json").out)

        def error(self, *words):
            (message,) = [line for line in self(*words, status=2).err.splitlines() if "dskv: error:" in line]
            return message

    return Command()


@pytest.fixture(scope="session")
def _two_processes():
    from distributed import LocalCluster

    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster:
        yield cluster


@pytest.fixture
def on_two_workers(_two_processes):
    """`with on_two_workers(): ...` runs the block on two worker processes."""
    from distributed import Client

    return lambda: Client(_two_processes)
