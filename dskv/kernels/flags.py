"""Finding a few flagged places among many, with hardly a branch to guess."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from dskv.kernels.compile import kernel

WORD = 64


@intrinsic
def _word(typing: Any, flags: Any, start: Any) -> Any:
    """The lowest bits of `WORD` bytes, as one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(flags)(context, builder, arguments[0]).data, [arguments[1]])
        line = builder.load(builder.bitcast(first, ir.VectorType(ir.IntType(8), WORD).as_pointer()), align=1)
        return builder.bitcast(builder.trunc(line, ir.VectorType(ir.IntType(1), WORD)), ir.IntType(WORD))

    return types.uint64(flags, types.intp), generate


@intrinsic
def _lowest_bit(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), generate


@kernel()
def flag_buffers(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `flags` and `places` of `find_flagged`, for up to `size` flags."""
    return np.zeros(size + WORD, np.uint8), np.empty(size + 1, np.uint32)


@kernel()
def find_flagged(flags: np.ndarray, size: int, places: np.ndarray) -> np.ndarray:
    """The places of the odd bytes among the first `size` flags. They are a view of `places`."""
    flags[size : size + WORD] = 0
    count = np.uint64(0)
    for start in range(0, size, WORD):
        word = _word(flags, start)
        while True:
            # Four at a time, whether or not there are so many, since that covers most words.
            for _ in range(4):
                places[count] = np.uint64(start) + _lowest_bit(word)
                count += np.uint64(word != 0)
                word &= word - np.uint64(1)
            if not word:
                break
    return places[:count]
