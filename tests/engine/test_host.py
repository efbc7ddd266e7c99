"""A library call leaves its process as it found it, and its tasks act for the caller."""

import ctypes

import numpy as np
import pytest

import dskv
from dskv.engine import parallel
from dskv.engine.allocator import empty_tile, recycling_tiles
from dskv.errors import FrontEnd, option, speaking_as

SHAPE = 256, 256


def test_a_library_call_does_not_tune_the_allocator(monkeypatch):
    looked_up, find = [], ctypes.CDLL.__getattr__
    monkeypatch.setattr(ctypes.CDLL, "__getattr__", lambda *both: looked_up.append(both[1]) or find(*both))
    dskv.Backend().score(dskv.simulate(10, 4, 8)).evaluate()
    assert "mallopt" not in looked_up


def test_a_tile_is_reused_only_once_nothing_refers_to_it():
    with recycling_tiles():
        first = empty_tile(SHAPE, np.float32)
        address, view = first.ctypes.data, first[3:].T[1]
        del first
        second = empty_tile(SHAPE, np.float32)
        assert not np.shares_memory(second, view)
        del view
        assert empty_tile(SHAPE, np.float32).ctypes.data == address


def test_a_tile_that_outlives_its_task_keeps_its_values():
    def filled(value):
        tile = empty_tile(SHAPE, np.float32)
        tile[:] = value
        return tile

    tiles = parallel.map(filled, range(8), label="test")
    assert [np.unique(tile).tolist() for tile in tiles] == [[value] for value in range(8)]


@pytest.mark.parametrize(("kind", "spelling"), [("command", "--skip-bad"), ("python", "`skip_bad`")])
def test_a_worker_spells_options_for_the_callers_front_end(kind, spelling, on_two_workers):
    with on_two_workers(), speaking_as(FrontEnd(kind)):
        assert parallel.map(option, ["skip_bad"], label="test") == [spelling]
