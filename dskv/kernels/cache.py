"""Compiled kernels on disk, in a form that any number of processes and machines can share without locks.

numba's own cache numbers its files and lists them in an index. Two processes that compile at once can take
the same number, after which the index points at the code of another signature or processor. Here each
compiled version is one file, which is named after all that decides its code and which vouches for itself.
"""

import functools
import hashlib
import inspect
import pickle
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.types import Type

# The argument types, a description of the processor, and hashes of the bytecode and its closure.
Key = tuple[tuple[Type, ...], tuple[str, ...], tuple[str, ...]]
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(FunctionCache):
    """The cache of one kernel, in the folder that numba would use. A fault in it only costs a compilation."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source = _source_hash(Path(inspect.getfile(function)))
        self._cache_file = _Entries(Path(self.cache_path), self._impl.filename_base, source)

    def load_overload(self, sig: tuple[Type, ...], target_context: BaseContext) -> CompileResult | None:
        """Return the stored version for the signature `sig`, if there is one.

        numba would first import all that it can compile, with SciPy, which takes as long as a small job.
        Code that is compiled already needs only its runtime.
        """
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: tuple[Type, ...], data: CompileResult) -> None:
        """Store the compiled version `data` for the signature `sig`, if the folder will take it."""
        with suppress(OSError):
            super().save_overload(sig, data)


class _Entries:
    """A file for each compiled version of a kernel: a checksum, then the key and the code."""

    def __init__(self, folder: Path, kernel: str, source: str) -> None:
        self.folder, self.kernel, self.source = folder, kernel, source

    def load(self, key: Key) -> object:
        file = self._file(key)
        try:
            content = file.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(file, payload):
            return None
        stored_key, code = pickle.loads(payload)
        return code if stored_key == key else None

    def save(self, key: Key, code: object) -> None:
        for other in self.folder.glob(f"{self.kernel}.*"):
            if not other.name.startswith(f"{self.kernel}.{self.source}."):
                with suppress(OSError):
                    other.unlink()  # It was compiled from source that has since changed.
        file, payload = self._file(key), dumps((key, code))
        unfinished = file.with_suffix(f".{secrets.token_hex(8)}")
        try:
            unfinished.write_bytes(_checksum(file, payload) + payload)
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)

    def _file(self, key: Key) -> Path:
        description = repr((key, numba.__version__, llvmlite.__version__))
        version = hashlib.sha256(description.encode()).hexdigest()[:32]
        return self.folder / f"{self.kernel}.{self.source}.{version}.kernel"


def _checksum(file: Path, payload: bytes) -> bytes:
    """It covers the file's name, so that one entry cannot stand in for another."""
    return hashlib.sha256(file.name.encode() + payload).digest()


@functools.cache
def _source_hash(module: Path) -> str:
    """A hash of a module and of the kernel modules that it imports, whose code is compiled into its own."""
    source = module.read_bytes()
    imported = re.findall(r"^from dskv\.kernels\.(\w+) import", source.decode(), re.MULTILINE)
    hashes = [_source_hash(Path(__file__).with_name(f"{name}.py")) for name in imported]
    return hashlib.sha256(source + " ".join(hashes).encode()).hexdigest()[:16]
