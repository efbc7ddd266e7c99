"""The notebooks run from top to bottom, and their tasks have readable names on the dashboard."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import dskv

pytestmark = pytest.mark.deploy
NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("EER" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert not [output for output in outputs if "Warning" in str(output)]


def test_tasks_are_named_for_what_they_do(on_two_workers):
    with on_two_workers() as client:
        dskv.train(dskv.simulate(), "center").score(dskv.simulate(700, 4)).evaluate()
        names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"gather-statistics", "prepare-tests", "collect-targets", "count-errors"} <= set(names)
    assert all(re.fullmatch(r"[A-Za-z-]+", name) for name in names)
