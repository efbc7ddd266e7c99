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
