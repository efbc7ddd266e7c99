"""Adaptation methods from outside dskv, and the check that their authors run."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest

import dskv
from dskv.adaptation.base import ADAPTATIONS


@dataclass(frozen=True)
class MoveMean(dskv.Adaptation):
    """Move the centre towards the in-domain mean.

    Parameters
    ----------
    distance
        The share of the way to move.
    """

    name = "move-mean"
    distance: Annotated[float, dskv.Option(least=0, most=1)] = 1.0

    def adapt(self, backend, embeddings):
        first, *others = backend.chain
        mean = dskv.Backend().transform(embeddings).vector.values.mean(axis=0, dtype=np.float64)
        moved = replace(first, mean=first.mean + self.distance * (mean - first.mean))
        return dskv.AdaptationResult(
            replace(backend, chain=(moved, *others)), "Moved.", {"moved": self.distance}
        )


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(ADAPTATIONS, "_classes", {})
    dskv.register(MoveMean)


@pytest.mark.parametrize("name", list(ADAPTATIONS.built_in))
def test_our_methods_pass(name):
    # Mean shift's default window holds no neighbours in so small a set.
    dskv.check_adaptation(ADAPTATIONS[name](speakers=60, cost="sre08") if name == "mean-shift" else name)


def test_an_outside_method_adapts_any_back_end_from_python_and_the_command(registered, tmp_path, cli):
    dev, new = dskv.simulate(20, 4, 8), dskv.simulate(20, 4, 8, seed=1, shift=2)
    start = dskv.train(dev, "center")
    dskv.check_adaptation("move-mean", start, new)

    vectors = new["vector"].values.astype(float)
    centred = vectors - 0.75 * dev["vector"].values.mean(axis=0) - 0.25 * vectors.mean(axis=0)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    start.save(tmp_path / "start.zarr")
    dskv.save_embeddings(new, tmp_path / "new.zarr")
    words = "adapt", tmp_path / "new.zarr", "--model", tmp_path / "start.zarr", "-o", tmp_path / "out.zarr"
    assert "from 0 to 1" in cli.error(*words, "--method", "move-mean", "--distance", 2)
    cli(*words, "--method", "move-mean", "--distance", 0.25)
    for adapted in (dskv.adapt(start, new, "move-mean", distance=0.25), dskv.load(tmp_path / "out.zarr")):
        np.testing.assert_allclose(adapted.score(new, new.copy()).to_numpy(), units @ units.T, atol=1e-5)
        assert adapted.history["adapted"] and adapted.history["moved"] == 0.25
        assert adapted.history["adaptation"].startswith("move-mean on ")


class Calibrates(MoveMean):
    def adapt(self, backend, embeddings):
        moved = super().adapt(backend, embeddings).backend.with_calibration(None)
        return dskv.AdaptationResult(moved.with_calibration(dskv.calibrate(moved.score(embeddings))), "Done.")


def test_only_a_calibration_that_the_method_made_is_kept():
    dev, new = dskv.simulate(20, 4, 8), dskv.simulate(20, 4, 8, seed=1, shift=2)
    start = dskv.train(dev, "center")
    start = start.with_calibration(dskv.calibrate(start.score(dev)))
    assert not dskv.adapt(start, new, MoveMean()).is_llr
    assert dskv.adapt(start, new, Calibrates()).is_llr


class ReturnsABackend(MoveMean):
    def adapt(self, backend, embeddings):
        return backend


class Declines(MoveMean):
    def adapt(self, backend, embeddings):
        return dskv.AdaptationResult(None, "No.")


class ChangesTheOldModel(MoveMean):
    def adapt(self, backend, embeddings):
        backend.chain[0].mean[:] += 1
        return super().adapt(backend, embeddings)


class IsRandom(MoveMean):
    def adapt(self, backend, embeddings):
        return MoveMean(np.random.default_rng().random()).adapt(backend, embeddings)


class KeepsAnObject(MoveMean):
    def adapt(self, backend, embeddings):
        return replace(super().adapt(backend, embeddings), history={"method": object()})


class CrashesOnOneVector(MoveMean):
    def adapt(self, backend, embeddings):
        return MoveMean(1 / (len(embeddings) - 1)).adapt(backend, embeddings)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (ReturnsABackend, "It returned a Backend"),
        (Declines, "It kept the old back end"),
        (ChangesTheOldModel, "It changed the old back end"),
        (IsRandom, "Seed any random numbers"),
        (KeepsAnObject, "A saved model must load"),
        (CrashesOnOneVector, "ZeroDivisionError"),
    ],
)
def test_the_check_names_the_broken_rule(method, message):
    with pytest.raises(AssertionError, match=message):
        dskv.check_adaptation(
            method(), dskv.train(dskv.simulate(20, 4, 8), "center"), dskv.simulate(9, 4, 8, seed=1)
        )
