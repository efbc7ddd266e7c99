import pytest

from tests.deploy.support import PATH, run, scoring_job


@pytest.fixture(scope="module")
def environment():
    """Sets variables for as long as a module's daemons run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", PATH)
        yield patch


@pytest.fixture(scope="module")
def local_run(environment, tmp_path_factory):
    """A scoring command, and what it writes on this machine's threads."""
    folder = tmp_path_factory.mktemp("local")
    words = scoring_job(folder)
    run("dskv", *words, "-o", folder / "scores.txt")
    expected = (folder / "scores.txt").read_bytes()
    assert expected.count(b"\n") == 44_850
    return words, expected
