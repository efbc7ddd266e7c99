"""Screening a tile with 8-bit products: which of its pairs could reach a cut?

A pair's value is `f(v . w + a + b) * (g + g') + h + h'`, where one vector brings v, the term a, the gain g
and the offset h, and the other brings w, b, g' and h'. The function f is either `p` or `-sqrt(-2 p)`. It
rises, and no gain is negative, so an upper bound on `v . w` gives one on the value. A pair whose bound is
under the cut is dropped, and the rest are listed for the exact kernel.

The bound of `rounding` grows with the lengths of the points. So each side is first moved to its own centre, c
or d, and each dimension is stretched by s on one side and shrunk by s on the other, until both spread alike:

    v . w = ((v - c) s) . ((w - d) / s) + (v . d - c . d / 2) + (w . c - c . d / 2)

The last two parts join the terms. Any c, d and s give a true bound, and good ones give a tight one.

What floating point adds is bounded too. With n dimensions and the machine epsilon e, a sum of products errs
in any order by at most `n e |v| |w| / 2`, which is at most `n e (|v|^2 + |w|^2) / 4`. The exact kernel's sum
and those with c and d therefore err by less than `(n + 8) e (|v|^2 + |c|^2 + |d|^2)` for each side, which is
added to its term. Each later step, here or in the exact score, is one rounding in float32. SLACK covers 32 of
those in a term, an offset or a cut, and `round_to_bytes` covers them in the product.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dskv.kernels.compile import LINE_BYTES, fetch_row, kernel, splat, uniform
from dskv.kernels.products import HAS_VNNI, MOST_PANELS, MULTIPLIES_BYTES, PANELS, ROWS, pack, register_block
from dskv.kernels.rounding import COLUMN_ZERO, MOST_BYTES, RUN_BYTES, round_to_bytes, write_starts

# A share of a number's size, and an amount that covers any underflow.
SLACK, LEAST_SLACK = 2.0**-19, 2.0**-100
LANES = LINE_BYTES // 4
WIDTH = PANELS * LANES
SAMPLE_ROWS = 128
# No dimension counts as narrower than this share of the mean spread, as a sample may miss its rare values.
LEAST_SPREAD = 1 / 16
LARGEST_STRETCH = 2.0**20
# What each vector has beside its bytes. A row's EXCESS is what the columns' zero leaves in its sums.
STEP, EXCESS, LENGTH, RESIDUAL, TERM, GAIN, OFFSET = range(7)


class Frame(NamedTuple):
    """The centre of the rows and that of the columns, and what each side's dimensions are multiplied by."""

    centres: np.ndarray
    stretches: np.ndarray


@dataclass(frozen=True)
class Bytes:
    """One side of a tile in 8 bits. `numbers[STEP]` and so on have an entry for each vector, and more."""

    integers: np.ndarray
    numbers: np.ndarray
    count: int


def can_screen(dim: int) -> bool:
    """Whether this processor can screen vectors of this dimension."""
    return MULTIPLIES_BYTES and dim <= MOST_BYTES


def frame_of(rows: np.ndarray, columns: np.ndarray) -> Frame:
    """Choose the centres and the stretches from a sample of each side."""
    samples = [side[:: -(-len(side) // SAMPLE_ROWS)] for side in (rows, columns)]
    with np.errstate(all="ignore"):
        centres = np.stack([sample.mean(axis=0) for sample in samples])
        spreads = np.stack([sample.std(axis=0) for sample in samples])
        spreads += LEAST_SPREAD * spreads.mean(axis=1, keepdims=True)
        stretch = np.sqrt(spreads[1] / spreads[0])
    stretch = np.where((stretch > 1 / LARGEST_STRETCH) & (stretch < LARGEST_STRETCH), stretch, 1)
    return Frame(np.where(np.isfinite(centres), centres, 0), np.stack([stretch, 1 / stretch]))


def as_bytes(
    vectors: np.ndarray,
    terms: np.ndarray | None,
    gains: np.ndarray | float,
    offsets: np.ndarray | float,
    frame: Frame,
    are_columns: bool,
) -> Bytes:
    """Round one side of a tile."""
    count, dim = vectors.shape
    has_starts = not (HAS_VNNI or are_columns)
    integers = np.zeros((count, -(-dim // RUN_BYTES) * (RUN_BYTES + 4 * has_starts)), np.uint8)
    numbers = _aligned_zeros((OFFSET + 1) * _padded(count)).reshape(OFFSET + 1, -1)
    numbers[GAIN, :count], numbers[OFFSET, :count] = gains, offsets
    terms = uniform(np.zeros(count) if terms is None else terms, np.float64)
    error = (dim + 8) * float(np.finfo(vectors.dtype).eps)
    _round(uniform(vectors), terms, frame, int(are_columns), error, integers, numbers)
    words = integers.view(np.uint32)
    return Bytes(uniform(pack(words).lines if are_columns else words), numbers, count)


def screened(
    rows: Bytes,
    columns: Bytes,
    row_cuts: np.ndarray | float,
    column_cuts: np.ndarray | float,
    is_distance: bool,
    most: int,
) -> tuple[np.ndarray, np.ndarray] | None:
    """List the pairs whose value could reach their row's cut or their column's.

    Returns None, and does so early, if there are likely to be more than `most` of them.
    """
    cuts = []
    for side, values in ((rows, row_cuts), (columns, column_cuts)):
        cuts.append(_aligned_zeros(side.numbers.shape[1]))
        with np.errstate(over="ignore"):  # No float32 score tells such a cut from infinity.
            cuts[-1][: side.count] = values
    found = np.empty((2, most + ROWS * WIDTH), np.intp)
    sides = (rows.numbers, cuts[0]), (columns.numbers, cuts[1])
    count = _screen(rows.integers, columns.integers, columns.count, *sides, is_distance, most, found)
    return None if count < 0 else (found[0, :count], found[1, :count])


def _padded(count: int) -> int:
    """Room for a whole last block, whether the vectors are its rows or its columns."""
    width = MOST_PANELS * LANES
    return -(-(count + ROWS) // width) * width


@kernel()
def _aligned_zeros(count: int) -> np.ndarray:
    """A vector load that straddles two cache lines takes twice as long."""
    memory = np.zeros(count + LANES, np.float32)
    start = (LINE_BYTES - np.intp(memory.ctypes.data) % LINE_BYTES) // memory.itemsize
    return memory[start : start + count]


@kernel(reorder=True)
def _products_with(vector: np.ndarray, other: np.ndarray) -> tuple:
    """A vector's product with another, and with itself."""
    product = square = vector.dtype.type(0)
    for place in range(len(vector)):
        product += vector[place] * other[place]
        square += vector[place] * vector[place]
    return np.float64(product), np.float64(square)


@kernel()
def _round(
    vectors: np.ndarray,
    terms: np.ndarray,
    frame: Frame,
    side: int,
    error: float,
    integers: np.ndarray,
    numbers: np.ndarray,
) -> None:
    centre, other_centre, stretch = frame.centres[side], frame.centres[1 - side], frame.stretches[side]
    zero, dim = COLUMN_ZERO if side else 0, len(centre)
    shared, centre_squares = _products_with(centre, other_centre)
    centre_squares += _products_with(other_centre, centre)[1]
    point = np.zeros(-(-dim // RUN_BYTES) * RUN_BYTES, np.float32)
    for row in range(len(vectors)):
        fetch_row(vectors, min(row + 4, len(vectors) - 1))
        vector = vectors[row]
        for place in range(dim):
            point[place] = (vector[place] - centre[place]) * stretch[place]
        step, total, length, residual = round_to_bytes(point, zero, integers[row])
        write_starts(integers[row], integers[row, len(point) :].view(np.int16))
        product, square = _products_with(vector, other_centre)
        term = terms[row] + product - shared / 2
        term += error * (square + centre_squares) + SLACK * (abs(term) + abs(terms[row])) + LEAST_SLACK
        numbers[STEP, row], numbers[EXCESS, row] = step, COLUMN_ZERO * total if HAS_VNNI else 0
        numbers[LENGTH, row], numbers[RESIDUAL, row], numbers[TERM, row] = length, residual, term
        numbers[OFFSET, row] += SLACK * abs(numbers[OFFSET, row]) + LEAST_SLACK


@intrinsic
def _reaching(
    typing: Any, block: Any, rows: Any, row: Any, place: Any, columns: Any, column: Any, is_distance: Any
) -> Any:
    """A bit for each sum in row `place` of a block: could its pair reach a cut? NaN could."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, line = values[2].type, ir.VectorType(ir.FloatType(), WIDTH)

        def load(array: Any, index: Any, is_line: bool) -> Any:
            pointer = builder.gep(array.data, [index])
            if is_line:
                return builder.load(builder.bitcast(pointer, line.as_pointer()), align=4)
            return splat(builder, builder.load(pointer), WIDTH)

        def side(kinds: Any, arrays: Any, first: Any, is_line: bool) -> tuple[list[Any], Any]:
            numbers, cuts = (
                context.make_array(kind)(context, builder, array)
                for kind, array in zip(kinds, cgutils.unpack_tuple(builder, arrays), strict=True)
            )
            starts = [builder.mul(cuts.nitems, number(field)) for field in range(OFFSET + 1)]
            fields = [load(numbers, builder.add(start, first), is_line) for start in starts]
            return fields, load(cuts, first, is_line)

        def call(name: str, *arguments: Any) -> Any:
            kind = ir.FunctionType(line, [line] * len(arguments))
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
            return builder.call(function, arguments)

        def both(field: int) -> Any:
            return builder.fadd(left[field], right[field])

        left, left_cut = side(rows, values[1], values[2], False)
        right, right_cut = side(columns, values[4], values[5], True)
        sums = context.make_array(block)(context, builder, values[0])
        rough = builder.fsub(load(sums, builder.mul(values[3], number(WIDTH)), True), left[EXCESS])
        bound = call("fmuladd", left[LENGTH], right[RESIDUAL], both(TERM))
        bound = call("fmuladd", left[RESIDUAL], right[LENGTH], bound)
        bound = call("fmuladd", builder.fmul(rough, left[STEP]), right[STEP], bound)
        finished = cgutils.alloca_once_value(builder, bound)
        with builder.if_then(values[6], likely=False):
            squares = builder.fmul(bound, line(-2.0))
            squares = builder.select(builder.fcmp_ordered("<", squares, line(0.0)), line(0.0), squares)
            builder.store(builder.fneg(call("sqrt", squares)), finished)
        value = call("fmuladd", builder.load(finished), both(GAIN), both(OFFSET))
        cut = builder.select(builder.fcmp_ordered("<", left_cut, right_cut), left_cut, right_cut)
        bits = builder.bitcast(builder.fcmp_unordered(">=", value, cut), ir.IntType(WIDTH))
        return builder.zext(bits, number)

    return types.uint64(block, rows, types.intp, types.intp, columns, types.intp, types.boolean), generate


@kernel()
def _screen(
    integers: np.ndarray,
    lines: np.ndarray,
    column_count: int,
    rows: tuple,
    columns: tuple,
    is_distance: bool,
    most: int,
    found: np.ndarray,
) -> int:
    block, count = _aligned_zeros(ROWS * WIDTH), 0
    for first_column in range(0, column_count, WIDTH):
        panel = first_column // LANES
        # Pairs may gather in one corner, so a quarter of them may come at once.
        allowed = min(most, most // 4 + most * (first_column + WIDTH) // column_count)
        for first_row in range(0, len(integers), ROWS):
            ahead = panel if first_row else min(panel + PANELS, len(lines) - PANELS)
            register_block(integers, first_row, lines, panel, block, ahead)
            for place in range(min(ROWS, len(integers) - first_row)):
                bits = _reaching(block, rows, first_row + place, place, columns, first_column, is_distance)
                while bits:
                    column = first_column + np.intp(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    found[0, count], found[1, count] = first_row + place, column
                    count += column < column_count
            if count > allowed:
                return -1
    return count
