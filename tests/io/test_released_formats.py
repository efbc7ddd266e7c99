"""Stores that a release wrote must open, whole, in every later one. Never regenerate the fixtures."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import dskv
from dskv.scoring.scores import source_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


def figures():
    """Numbers that depend on every part of each store in the working folder."""
    data, found = dskv.read_embeddings("embeddings.zarr"), {}
    found["embeddings"] = [*data.vector.values[0], *data.duration.values[:3], len(set(data.speaker.values))]
    for name in ("cosine", "euclidean", "snns", "plda", "dt-four", "dt-full"):
        found[name] = (
            dskv.load(f"model-{name}.zarr").score(data, data, enroll_map="enrolment.zarr").to_numpy()[0]
        )
    for layout in ("grid", "triangle", "list"):
        scores = dskv.read_scores(f"scores-{layout}.zarr")
        found[layout] = [np.nansum(scores.to_numpy()), scores.evaluate().eer, len(scores)]
    conditions = dskv.Backend().score(data).evaluate("trials.zarr", by="room").conditions
    found["trials"] = [condition.result.eer for condition in conditions.values()]
    found["fusion"] = dskv.load("fusion.zarr").apply(dskv.read_scores("scores-list.zarr")).to_numpy()
    found["extractor"] = dskv.extract("features.zarr", "extractor.zarr").vector.values.ravel()
    found["ubm"] = dskv.score_gmm("features.zarr", model="ubm.zarr").to_numpy()[0, 1:]
    return {name: [float(value) for value in values] for name, values in found.items()}


def calibrated_figures():
    """The same for format 3, which only a model with a calibration or a threshold has."""
    data, model = dskv.read_embeddings("embeddings.zarr"), dskv.load("model-calibrated.zarr")
    stored = dskv.read_scores("scores-calibrated.zarr")
    return {
        "calibrated": model.score(data, data).to_numpy()[0].tolist(),
        "thresholds": [model.threshold, source_of(stored).info.decision_threshold],
        "shared": [sum("calibration" in text for text in model.score(data).evaluate().warnings)],
    }


def gallery_figures():
    """The same for format 4, which only a gallery has."""
    gallery = dskv.load("gallery.zarr")
    found = gallery.identify(np.arange(8.0), k=len(gallery))
    return {
        "scores": found.scores,
        "models": [int(model) for model in found.models],
        "threshold": found.threshold,
    }


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.zip")), ids=lambda path: path.stem)
def test_released_stores_open_and_mean_the_same(archive, tmp_path, monkeypatch, cli):
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    for store in Path().glob("*.zarr"):
        cli("info", store, "--verify")
    found = {"format-3": calibrated_figures, "format-4": gallery_figures}.get(archive.stem, figures)()
    for name, expected in json.loads(Path("expected.json").read_text()).items():
        assert found[name] == pytest.approx(expected, rel=1e-4, abs=1e-4), name
