"""A hash table of texts, for so many that it does not fit in the cache.

A look-up then waits twice for memory, for its slot and for the text there. Those of a whole batch are known
beforehand, so each is fetched a few look-ups early.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dskv.kernels.compile import fetch_row, kernel

AHEAD = 16
# It follows each kept text, and is in no UTF-8.
END = 0xFF
# A slot has a text's hash and its number plus one in a single word, which is 0 if empty, and then its start.
NUMBER_BITS = 31
NUMBER_MASK = (1 << NUMBER_BITS) - 1


class Texts(NamedTuple):
    """The UTF-8 bytes of some texts in a row, with the length and a hash of each in uint32."""

    data: np.ndarray
    lengths: np.ndarray
    hashes: np.ndarray


class TextTable:
    """Numbers texts in order of first appearance. Texts are compared whole, so hashes may collide."""

    def __init__(self) -> None:
        self._slots = np.zeros((1, 2), np.int64)
        self._kept = np.empty(0, np.uint8)
        self._count = 0
        self._used = 0

    def numbers(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's number, and whether this is its first appearance."""
        size = len(texts.lengths)
        if (slots := 3 * (self._count + size) // 2) >= len(self._slots):
            larger = np.zeros((1 << slots.bit_length(), 2), np.int64)
            _move(self._slots, larger)
            self._slots = larger
        if (room := self._used + len(texts.data) + size) > len(self._kept):
            kept = np.empty(4 * room, np.uint8)  # Pages that are never written take no memory.
            kept[: self._used] = self._kept[: self._used]
            self._kept = kept
        numbers, is_new = np.empty(size, np.int32), np.zeros(size, bool)
        self._count, self._used = _number(
            texts, self._slots, self._kept, self._count, self._used, numbers, is_new
        )
        return numbers, is_new


@intrinsic
def _differ(typing: Any, first: Any, second: Any, length: Any) -> Any:
    """C's `memcmp` of the bytes at two addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [cgutils.voidptr_t, cgutils.voidptr_t, cgutils.intp_t])
        memcmp = cgutils.get_or_insert_function(builder.module, kind, "memcmp")
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2]]
        return builder.call(memcmp, [*pointers, arguments[2]])

    return types.int32(types.intp, types.intp, types.intp), generate


@kernel()
def _probe(slots: np.ndarray, code: int, first: int) -> int:
    """The next slot, from `first` on, that is empty or has the hash `code`."""
    mask = len(slots) - 1
    slot = first & mask
    while slots[slot, 0] and slots[slot, 0] >> NUMBER_BITS != code:
        slot = (slot + 1) & mask
    return slot


@kernel()
def _move(slots: np.ndarray, larger: np.ndarray) -> None:
    mask = len(larger) - 1
    for old in range(len(slots)):
        if slots[old, 0]:
            slot = (slots[old, 0] >> NUMBER_BITS) & mask
            while larger[slot, 0]:
                slot = (slot + 1) & mask
            larger[slot, 0], larger[slot, 1] = slots[old, 0], slots[old, 1]


@kernel()
def _number(
    texts: Texts,
    slots: np.ndarray,
    kept: np.ndarray,
    count: int,
    used: int,
    numbers: np.ndarray,
    is_new: np.ndarray,
) -> tuple[int, int]:
    """Fill `numbers` and `is_new`. Return how many texts are now kept, and in how many bytes."""
    data, lengths, hashes = texts
    data_address, kept_address = np.intp(data.ctypes.data), np.intp(kept.ctypes.data)
    kept_bytes = kept.reshape(-1, 1)
    mask, start = len(slots) - 1, 0
    for entry in range(len(numbers)):
        if entry + 2 * AHEAD < len(numbers):
            fetch_row(slots, hashes[entry + 2 * AHEAD] & mask)
            soon = slots[_probe(slots, hashes[entry + AHEAD], hashes[entry + AHEAD]), 1]
            fetch_row(kept_bytes, soon)
            fetch_row(kept_bytes, soon + lengths[entry + AHEAD])
        code, length = np.intp(hashes[entry]), np.intp(lengths[entry])
        slot = _probe(slots, code, code)
        while slots[slot, 0]:
            at = slots[slot, 1]
            if kept[at + length] == END and not _differ(kept_address + at, data_address + start, length):
                break
            slot = _probe(slots, code, slot + 1)
        if not slots[slot, 0]:
            count += 1
            slots[slot, 0], slots[slot, 1] = code << NUMBER_BITS | count, used
            for place in range(np.uint64(length)):
                kept[np.uint64(used) + place] = data[np.uint64(start) + place]
            kept[used + length] = END
            used += length + 1
            is_new[entry] = True
        numbers[entry] = (slots[slot, 0] & NUMBER_MASK) - 1
        start += length
    return count, used
