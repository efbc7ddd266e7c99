"""The notebooks show what their code gives, and their tasks have readable names on the dashboard."""

import hashlib
import json
import os
import re
from pathlib import Path

import pytest

import dskv

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
REFRESH = bool(os.environ.get("DSKV_REFRESH_DOCS"))
ADVICE = "Run `make refresh-notebooks`, and read the new outputs."
LARGEST_BYTES = 200_000
for_each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs_of(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def code_hash(notebook):
    sources = ["".join(cell["source"]) for cell in code_cells(notebook)]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]


def texts_of(notebook):
    """A plot counts by its description alone, because its pixels depend on the fonts."""
    return [output.get("text") or output["data"]["text/plain"] for output in outputs_of(notebook)]


def split_long_numbers(texts):
    """The words, and apart from them the numbers whose last digits depend on the processor."""
    parts = re.split(r"(-?\d+\.\d{6,})", "\n".join(texts))
    return parts[::2], [float(part) for part in parts[1::2]]


def tidy(notebook):
    """Drops what belongs to one run: the dashboard's link, finished progress bars and the Python version."""
    for cell in code_cells(notebook):
        is_private = "remove-output" in cell.metadata.get("tags", [])
        shown = [output for output in cell.outputs if output.get("data") != {"text/html": ""}]
        cell.outputs = [] if is_private else shown
    notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    notebook.metadata.dskv_code_hash = code_hash(notebook)


@for_each_notebook
def test_a_notebook_shows_its_results_when_opened(path):
    notebook = json.loads(path.read_bytes())
    assert notebook["metadata"].get("dskv_code_hash") == code_hash(notebook), ADVICE
    shown = [output.get("data", {}) for output in outputs_of(notebook)]
    assert any("EER" in "".join(each.get("text/html", "")) for each in shown), ADVICE
    plots = [each.pop("image/png") for each in shown if "image/png" in each]
    assert plots, ADVICE
    assert not re.search(r"https?://|127\.0\.0\.1|token|(?<![\w<])/\w+/", json.dumps(outputs_of(notebook)))
    assert "synthetic" in "".join(notebook["cells"][0]["source"])
    assert path.stat().st_size < LARGEST_BYTES


@pytest.mark.deploy
@for_each_notebook
def test_a_notebook_gives_what_it_shows(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    # Simulated vectors depend in their last bits on the routines that OpenBLAS picks.
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    notebook = nbformat.read(path, as_version=4)
    stored = texts_of(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300, record_timing=False, coalesce_streams=True)
    assert not [output for output in outputs_of(notebook) if "Warning" in output.get("text", "")]
    tidy(notebook)
    if REFRESH:
        nbformat.write(notebook, path)
    else:
        words, numbers = split_long_numbers(texts_of(notebook))
        stored_words, stored_numbers = split_long_numbers(stored)
        assert words == stored_words and numbers == pytest.approx(stored_numbers, abs=1e-5), ADVICE


@pytest.mark.deploy
def test_tasks_are_named_for_what_they_do(on_two_workers):
    with on_two_workers() as client:
        dskv.train(dskv.simulate(), "center").score(dskv.simulate(700, 4)).evaluate()
        names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"gather-statistics", "prepare-tests", "collect-targets", "count-errors"} <= set(names)
    assert all(re.fullmatch(r"[A-Za-z-]+", name) for name in names)
