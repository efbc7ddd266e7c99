"""The kernel cache never hands out the wrong code, and a fault in it only costs a compilation."""

import errno
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.codegen import CPUCodegen

from dskv import kernels
from dskv.kernels import cache

SOURCE = """
from dskv.kernels.compile import kernel

@kernel()
def first(values):
    return values[0] * 2
"""
SINGLE, DOUBLE = np.array([1.5, 7], np.float32), np.array([2.5, 7])


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start()` gives the kernel as a new process would find it: with nothing but the cache on disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def import_afresh():
        cache._source_hash.cache_clear()
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "doubling", module)
        spec.loader.exec_module(module)
        return module.first

    return import_afresh


def entries(kernel):
    return sorted(Path(kernel.stats.cache_path).iterdir())


def hits(kernel):
    return sum(kernel.stats.cache_hits.values())


def test_a_stored_kernel_runs_without_the_modules_that_compile():
    script = (
        "import sys, numpy; from dskv import kernels; "
        "print(kernels.top_places(numpy.float32([[1, 3, 2]]), 2), 'numba.np.linalg' in sys.modules)"
    )
    kernels.top_places(np.float32([[1, 3, 2]]), 2)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[1 2]] False\n"


def test_two_first_runs_whose_writes_are_interleaved(start, monkeypatch):
    one, other = start(), start()
    replace = os.replace

    def let_the_other_run_first(*paths):
        monkeypatch.setattr(os, "replace", replace)
        replace(*paths)
        # The other run looked into the folder before this file was there.
        hidden = Path(paths[1]).rename(Path(paths[1]).parents[1] / "hidden")
        other(DOUBLE)
        if not Path(paths[1]).exists():
            hidden.rename(paths[1])

    monkeypatch.setattr(os, "replace", let_the_other_run_first)
    one(SINGLE)
    later = start()
    assert (later(DOUBLE), later(SINGLE), hits(later)) == (5, 3, 2)


def test_another_processor_has_its_own_entry(start, monkeypatch):
    start()(SINGLE)
    with monkeypatch.context() as patch:
        patch.setattr(CPUCodegen, "magic_tuple", lambda self: ("x86_64", "another processor", ""))
        elsewhere = start()
        assert (elsewhere(SINGLE), hits(elsewhere)) == (3, 0)
    here = start()
    assert (here(SINGLE), hits(here), len(entries(here))) == (3, 1, 2)


@pytest.mark.parametrize("damage", ["swapped", "cut short", "one bit"])
def test_a_damaged_entry_is_compiled_again_and_mended(damage, start):
    kernel = start()
    kernel(SINGLE), kernel(DOUBLE)
    contents = [file.read_bytes() for file in entries(kernel)]
    damaged = {
        "swapped": contents[::-1],
        "cut short": [contents[0][:1000], b""],
        "one bit": [old[:999] + bytes([old[999] ^ 1]) + old[1000:] for old in contents],
    }
    for file, content in zip(entries(kernel), damaged[damage], strict=True):
        file.write_bytes(content)
    for expected_hits in (0, 2):
        kernel = start()
        assert (kernel(SINGLE), kernel(DOUBLE), hits(kernel)) == (3, 5, expected_hits)


def test_a_full_folder_or_a_lost_one_only_costs_time(start, monkeypatch):
    def write_half(file, content):
        file.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    kernel = start()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        assert (kernel(SINGLE), entries(kernel)) == (3, [])
    shutil.rmtree(kernel.stats.cache_path)
    Path(kernel.stats.cache_path).write_text("a file in the folder's place")
    assert kernel(DOUBLE) == 5


@pytest.mark.parametrize("is_any_writable", [True, False])
def test_a_read_only_folder_only_costs_time(is_any_writable, start, tmp_path, monkeypatch):
    def probe(dir):  # This is how numba tries a folder, and no folder is read-only to root.
        if not (is_any_writable and Path(dir).is_relative_to(tmp_path / "home")):
            raise OSError(errno.EROFS, "Read-only file system")
        return temporary_file(dir=dir)

    temporary_file = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", probe)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    start()(SINGLE)
    kernel = start()
    assert (kernel(SINGLE), hits(kernel)) == (3, is_any_writable)


def test_a_change_in_an_imported_kernel_module_replaces_the_entry(start, monkeypatch):
    start()(SINGLE)
    read_bytes = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda file: read_bytes(file) + (b"# new" if file.name == "compile.py" else b"")
    )
    kernel = start()
    assert (kernel(SINGLE), hits(kernel), len(entries(kernel))) == (3, 0, 1)
