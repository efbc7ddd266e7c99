"""Walk the structure of the HDF5 file named on the command line, with limited memory.

One damaged byte can make the HDF5 library loop for ever, or take all memory. So `hdf5.py` runs this
script under a time limit before it opens a file itself.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py

MEMORY_BYTES, MEMORY_A_FILE_BYTE = 1 << 30, 16


def visit(_: str, node: Any) -> None:
    is_held = isinstance(node, h5py.Dataset) and not (node.is_virtual or node.external)
    # The size comes from the index of chunks, and variable-length text from a heap.
    if is_held and node.id.get_storage_size() and node.dtype.kind == "O":
        node[()]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    with suppress(ImportError, ValueError):  # The system has no such limit, or a lower one.
        import resource

        limit = MEMORY_BYTES + MEMORY_A_FILE_BYTE * path.stat().st_size
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    # The parent takes the lock, and may hold it already if it has the file open.
    h5py.File(path, "r", locking=False).visititems(visit)
