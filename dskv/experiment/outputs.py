"""The output folder. Each result is kept with a hash of all that it was made from."""

import json
import logging
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dskv.engine.fingerprints import file_fingerprint, fingerprint
from dskv.errors import InputError, option
from dskv.io.output.atomic import atomic_output, check_output
from dskv.io.replacements import relative_name

MANIFEST = ".dskv-run.json"
LONGEST_NAME = 60
logger = logging.getLogger("dskv")


def file_name(*names: str) -> str:
    """Return the stem of a result's file, made of names from the experiment file."""
    return ".".join(re.sub(r"[^\w=+]+", "-", name).strip("-")[:LONGEST_NAME] or "-" for name in names)


class Outputs:
    """Replaces what an earlier run wrote and nobody changed since; anything else only with `overwrite`.

    The folder belongs to one experiment `file`. Its `inputs` are never replaced or removed.
    `done` lists the work of this run.
    """

    def __init__(self, folder: Path, overwrite: bool, file: Path, inputs: Iterable[Path] = ()) -> None:
        self.folder, self.overwrite = folder, overwrite
        self._inputs = {path.resolve() for path in inputs}
        self.done: list[str] = []
        self._wanted: set[str] = set()
        self._entries: dict[str, list[str]] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot use it as the output folder: {error.strerror}") from None
        self._owner = relative_name(file.resolve(), folder.resolve())
        owner, entries = self._read_manifest()
        if owner != self._owner and (folder / owner).is_file() and not overwrite:
            raise InputError(
                f"{folder} holds the results of {(folder / owner).resolve()}: choose another folder with "
                f"{option('output')}, or pass {option('overwrite', True)} to replace them"
            )
        for name, (key, written) in entries.items():
            path = folder / name
            if not (path.exists() and folder.resolve() in path.resolve().parents):
                continue
            if self._state(path) == written:
                self._entries[name] = [key, written]
            elif not overwrite:
                raise InputError(
                    f"{path} was changed after dskv wrote it: move it, or pass {option('overwrite', True)}"
                )

    def require_free(self, name: str) -> None:
        """Refuse to replace a file that no earlier run wrote."""
        if name not in self._entries and (self.folder / name).exists():
            check_output(self.folder / name, self.overwrite)

    def is_current(self, name: str, key: str) -> bool:
        """Return whether the result is there with this key, and note that the experiment still wants it."""
        self._wanted.add(name)
        return name in self._entries and self._entries[name][0] == key

    def keep(self, name: str, key: str, write: Callable[[Path], Any], level: int = logging.INFO) -> Path:
        """The path of a result. `write` makes it, replacing any old one, unless it has this key already."""
        path = self.folder / name
        if not self.is_current(name, key):
            if path.resolve() in self._inputs:
                raise InputError(
                    f"{path} is an input of the experiment, and this result would replace it: "
                    "move it out of the results' folder"
                )
            self.require_free(name)
            path.parent.mkdir(exist_ok=True)
            with self.doing(f"wrote {name}", level):
                write(path)
            self._entries[name] = [key, self._state(path)]
            self._write_manifest()
        return path

    def keep_text(self, name: str, text: str) -> Path:
        """Write a text file, unless it has this text already."""
        return self.keep(name, fingerprint(text), lambda path: _write_text(path, text), logging.DEBUG)

    @contextmanager
    def doing(self, work: str, level: int = logging.INFO) -> Iterator[None]:
        """Time the work of a `with` block, and report it once it is done."""
        start = time.perf_counter()
        yield
        self.done.append(work)
        logger.log(level, "%s (%.1f s)", work, time.perf_counter() - start)

    def remove_stale(self) -> None:
        """An earlier run's results that the file no longer asks for would pass for current ones."""
        for name in self._entries.keys() - self._wanted:
            path = self.folder / name
            del self._entries[name]
            if path.resolve() not in self._inputs:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
                logger.info("removed %s, which the experiment no longer makes", name)
        self._write_manifest()

    @staticmethod
    def _state(path: Path) -> str:
        """A store's record has the time of its making, and its chunks have checksums of their own."""
        path = path / "zarr.json" if path.is_dir() else path
        return file_fingerprint(path) if path.is_file() else ""

    def _read_manifest(self) -> tuple[str, dict[str, tuple[str, str]]]:
        """The experiment file that the results are from, and each one's key and state."""
        path = self.folder / MANIFEST
        if not path.exists():
            return self._owner, {}
        try:
            manifest = json.loads(path.read_bytes())
            entries = {
                name: (key, written) for name, (key, written) in manifest["results"].items() if written
            }
            return str(manifest["experiment"]), entries
        except (ValueError, TypeError, AttributeError, KeyError):
            remedy = f"delete it, and run again with {option('overwrite', True)}"
            raise InputError(f"{path} is damaged: {remedy}") from None

    def _write_manifest(self) -> None:
        manifest = {"experiment": self._owner, "results": self._entries}
        _write_text(self.folder / MANIFEST, json.dumps(manifest, indent=1))


def _write_text(path: Path, text: str) -> None:
    with atomic_output(path, overwrite=True) as staging:
        staging.write_text(text, encoding="utf-8", errors="backslashreplace")
