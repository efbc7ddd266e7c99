"""The ways in which Windows, macOS and Azure differ, as far as they can be imitated here."""

import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import dskv
from dskv.data.contents import Contents
from dskv.io import replacements
from dskv.io.locations import located, remove_if_empty
from dskv.io.output import leases
from dskv.io.stores import store

DATA = dskv.simulate(10, 4, 6)


def test_outputs_are_replaced_without_the_calls_that_windows_lacks(tmp_path, monkeypatch):
    for name in ("getuid", "preadv", "fork"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setenv("USERNAME", "ann")
    monkeypatch.setattr(leases, "_machine", leases._machine.__wrapped__)
    for name in ("v.zarr", "v.scp"):
        dskv.save_embeddings(-DATA.vector, tmp_path / name)
        dskv.save_embeddings(DATA, tmp_path / name, overwrite=True)
        assert np.array_equal(dskv.read_embeddings(tmp_path / name).vector[7:8], DATA.vector[7:8])


def test_a_file_on_another_drive_keeps_its_whole_name(tmp_path, monkeypatch):
    assert replacements.relative_name(tmp_path / "a/b", tmp_path / "c") == "../a/b"
    windows = SimpleNamespace(path=SimpleNamespace(relpath=lambda *_: ntpath.relpath("D:/b", "C:/c")))
    monkeypatch.setattr(replacements, "os", windows)
    assert replacements.relative_name(tmp_path / "b", Path("c")) == (tmp_path / "b").as_posix()


def test_names_that_a_disk_takes_for_one_are_refused(tmp_path, monkeypatch):
    def located_in_any_case(path):
        class Folder(type(Path())):
            def exists(self):
                return (self.parent.with_name(self.parent.name.lower()) / self.name).is_file()

        return Folder(path)

    monkeypatch.setattr(store, "located", located_in_any_case)
    columns = dict.fromkeys(["speaker", "Speaker"], (("segment",), np.arange(3)))
    with pytest.raises(dskv.InputError, match=r"'Speaker'.*capitals"):
        store.write_store(tmp_path / "a.zarr", Contents("embeddings", columns), overwrite=False)


class SlowCopies(MemoryFileSystem):
    """As with adlfs, `cp_file` only starts a copy. It is empty until it has been asked about three times."""

    protocol = "az"
    root_marker = ""

    def __init__(self, **options):
        super().__init__(**options)
        self.pending = {}
        self.reads = 0

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("az://").strip("/")

    def cp_file(self, source, target):
        self.pipe_file(target, b"")
        self.pending[target] = [None, None, source]

    def info(self, path, **options):
        if self.pending.get(path) and (source := self.pending[path].pop(0)):
            self.pipe_file(path, self.cat_file(source))
        self.reads += 1
        found = super().info(path, **options)
        return found | {"etag": str(found.get("created")), "last_accessed_on": self.reads}


@pytest.fixture
def container(monkeypatch):
    monkeypatch.setattr(SlowCopies, "store", {})
    monkeypatch.setattr(SlowCopies, "pseudo_dirs", ["", "speakers"])
    monkeypatch.setitem(_registry, "az", SlowCopies)
    monkeypatch.setattr("dskv.io.output.publishing.POLL_SECONDS", 0)
    return "az://speakers"


@pytest.mark.parametrize("name", ["v.zarr", "v.npy"])
def test_copies_on_azure_are_waited_for(name, container):
    path = f"{container}/{name}"
    dskv.save_embeddings(-DATA.vector, path)
    dskv.save_embeddings(DATA, path, overwrite=True)
    assert np.array_equal(dskv.read_embeddings(path).vector, DATA.vector)


def test_reading_an_object_on_azure_does_not_change_its_version(container):
    file = located(f"{container}/a")
    file.write_bytes(b"a")
    assert replacements.version(file) == replacements.version(file)


def test_an_empty_bucket_is_never_removed(container):
    remove_if_empty(located(container))
    assert located(container).is_dir()
