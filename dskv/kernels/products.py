"""The pair kernel, as a dense tile and as a list of pairs.

Float rows give dot products and uint64 rows give popcounts of the intersection. Both shapes add a
pair's terms one by one, first column to last, so a pair has one value whatever tile it is in. BLAS
does not promise that: its last bits depend on the block's shape, which breaks ties between equal
vectors and makes a listed trial differ from the same trial in a grid.

A dense tile also takes int32 rows, each entry of which is two 16-bit numbers, and `register_block` takes
uint32 rows, each entry of which is four 8-bit numbers. See `rounding`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from dskv.kernels.compile import LINE_BYTES, kernel, prefetch, splat, uniform

MOST_PANELS = 4
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
# The running sums of ROWS rows against PANELS panels fill the vector registers.
ROWS, PANELS = 6, MOST_PANELS if VECTOR_BYTES == 64 else 1
# Rows are swept over all panels in groups that stay in the second-level cache.
GROUP_BYTES = 384 << 10
# So many products of 16-bit numbers are added as integers, and then those sums in float32.
INTEGER_RUN = 64
# Where vectors have no popcount, a tile takes its words a byte at a time, and looks their counts up.
LOOKS_UP_COUNTS = "+avx2" in _FEATURES and "+avx512vpopcntdq" not in _FEATURES
LOOK_UP_BYTES = 64 if "+avx512bw" in _FEATURES else 32
# The counts of so many bytes fit in one.
BYTE_RUN = 31
# VNNI adds four products of bytes in one instruction. AVX2 takes two, and other processors are not used.
HAS_VNNI = ("+avx512vnni" if VECTOR_BYTES == 64 else "+avxvnni") in _FEATURES.split(",")
MULTIPLIES_BYTES = ("+avx512bw" if VECTOR_BYTES == 64 else "+avx2") in _FEATURES
# Without VNNI, the products of so many words of bytes are added in 16 bits, and then those sums in float32.
WRAPPING_RUN = 16


@dataclass(frozen=True)
class Panels:
    """`count` vectors, transposed in groups so that one cache line holds a column of a whole group."""

    lines: np.ndarray
    count: int


def pack(vectors: np.ndarray) -> Panels:
    """Lay out the column side of `dense_products`."""
    vectors = _as_tiled(vectors)
    (count, depth), size = vectors.shape, vectors.itemsize
    lanes = LINE_BYTES // size
    panels = -(-count // (lanes * MOST_PANELS)) * MOST_PANELS
    memory = np.empty((panels * depth + 1) * lanes, vectors.dtype)
    start = -memory.ctypes.data % LINE_BYTES // size
    lines = memory[start : start + len(memory) - lanes].reshape(panels, depth, lanes)
    _transpose(vectors.view(f"u{size}"), lines.view(f"u{size}"))
    whole, rest = divmod(count, lanes)
    lines[whole : whole + 1, :, rest:] = 0
    lines[whole + 1 :] = 0
    return Panels(lines, count)


def _as_tiled(vectors: np.ndarray) -> np.ndarray:
    vectors = uniform(vectors)
    return vectors.view(np.uint8) if LOOKS_UP_COUNTS and vectors.dtype == np.uint64 else vectors


@intrinsic
def _fill_panel(typing: Any, vectors: Any, panel: Any) -> Any:
    """Transpose the first `vectors` into a panel. If there are too few, the first fills the other lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        count, depth = cgutils.unpack_tuple(builder, source.shape)
        number, lanes = depth.type, LINE_BYTES * 8 // vectors.dtype.bitwidth
        rows = [
            builder.select(builder.icmp_signed("<", row, count), row, number(0))
            for row in map(number, range(lanes))
        ]
        starts = [builder.gep(source.data, [builder.mul(row, depth)]) for row in rows]
        next_panel = builder.gep(source.data, [builder.mul(number(lanes), depth)])
        for first, width in _pieces(builder, depth, lanes):
            for offset, line in enumerate(_columns(builder, starts, first, width)):
                place = builder.mul(builder.add(first, number(offset)), number(lanes))
                prefetch(builder, builder.gep(next_panel, [place]))
                builder.store(line, builder.bitcast(builder.gep(out.data, [place]), line.type.as_pointer()))

    return types.void(vectors, panel), generate


@kernel()
def _transpose(vectors: np.ndarray, lines: np.ndarray) -> None:
    lanes = lines.shape[2]
    for first in range(0, len(vectors), lanes):
        _fill_panel(vectors[first:], lines[first // lanes])


def dense_products(
    rows: np.ndarray,
    columns: Panels,
    row_terms: np.ndarray | None = None,
    column_terms: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`rows[i] . columns[j] + (row_terms[i] + column_terms[j])` for every i and j.

    >>> dense_products(np.array([[1.0, 2.0]]), pack(np.array([[3.0, 4.0], [0.0, 1.0]])))
    array([[11.,  2.]])
    """
    rows = _as_tiled(rows)
    _require_match(rows, columns.lines)
    dtype = _result_type(rows)
    out = np.empty((len(rows), columns.count), dtype) if out is None else out[: len(rows)]
    terms = _terms(row_terms, len(rows), dtype), _terms(column_terms, columns.count, dtype)
    _dense(rows, uniform(columns.lines), *terms, out)
    return out


def listed_products(
    rows: np.ndarray,
    columns: np.ndarray,
    row_index: np.ndarray,
    column_index: np.ndarray,
    row_terms: np.ndarray | None = None,
    column_terms: np.ndarray | None = None,
) -> np.ndarray:
    """The entries of `dense_products` at the given places, bit for bit."""
    _require_match(rows, columns)
    out = np.empty(len(row_index), _result_type(rows))
    _listed(uniform(rows), uniform(columns), uniform(row_index, np.intp), uniform(column_index, np.intp), out)
    if row_terms is not None and column_terms is not None:
        out += row_terms[row_index] + column_terms[column_index]
    return out


def _require_match(rows: np.ndarray, columns: np.ndarray) -> None:
    if rows.shape[1] != columns.shape[1] or rows.dtype != columns.dtype:
        raise ValueError(f"cannot multiply {rows.dtype}{rows.shape} by {columns.dtype}{columns.shape}")


def _result_type(rows: np.ndarray) -> np.dtype:
    return rows.dtype if rows.dtype.kind == "f" else np.dtype(np.float32)


def _terms(terms: np.ndarray | None, count: int, dtype: np.dtype) -> np.ndarray:
    return uniform(np.zeros(count, dtype) if terms is None else terms)


def _add_term(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """`total + left * right`, or `total + popcount(left & right)` for words, in each lane."""
    element = total.type.element

    def call(name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(total.type, [total.type] * len(arguments))
        full_name = f"llvm.{name}.v{total.type.count}{element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)

    if element == ir.IntType(64):
        return builder.add(total, call("ctpop", builder.and_(left, right)))
    if element == ir.IntType(32):  # LLVM makes one instruction of this form, or two without VNNI.
        count = 2 * total.type.count
        narrow, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(element, count)
        products = builder.mul(*(builder.sext(builder.bitcast(side, narrow), wide) for side in (left, right)))
        even, odd = (_shuffled(builder, products, products, range(first, count, 2)) for first in (0, 1))
        return builder.add(total, builder.add(even, odd))
    return call("fmuladd", left, right, total)


def _shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of these lanes, where those of `second` are numbered after those of `first`."""
    numbers = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(numbers))(numbers))


def _joined(builder: Any, vectors: list[Any]) -> Any:
    """Emit one vector of the lanes of several, whose number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_shuffled(builder, *pair, range(2 * vectors[0].type.count)) for pair in pairs]
    return vectors[0]


def _call_on_vectors(builder: Any, name: str, lines: list[Any], bits: list[int], result_bits: int) -> Any:
    """Emit an instruction for each vector of these lines of words, which it reads as numbers of `bits`."""

    def of_bits(bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), 8 * VECTOR_BYTES // bits)

    signature = ir.FunctionType(of_bits(result_bits), [of_bits(each) for each in bits])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    lanes, results = VECTOR_BYTES // 4, []
    for first in range(0, lines[0].type.count, lanes):
        vectors = [_shuffled(builder, line, line, range(first, first + lanes)) for line in lines]
        results.append(builder.call(function, list(map(builder.bitcast, vectors, signature.args))))
    return _joined(builder, results)


def _add_byte_products(builder: Any, signed: Any, unsigned: Any, total: Any) -> Any:
    """`total` plus, in each lane, the products of four `signed` bytes with four `unsigned` ones.

    Without VNNI, each half of a lane adds two of the products, and wraps around at 16 bits.
    """
    if HAS_VNNI:
        name = f"avx512.vpdpbusd.{8 * VECTOR_BYTES}"
        return _call_on_vectors(builder, name, [total, unsigned, signed], [32, 32, 32], 32)
    name = "avx512.pmaddubs.w.512" if VECTOR_BYTES == 64 else "avx2.pmadd.ub.sw"
    halves = _call_on_vectors(builder, name, [unsigned, signed], [8, 8], 16)
    return builder.bitcast(builder.add(builder.bitcast(total, halves.type), halves), total.type)


def _sum_of_halves(builder: Any, line: Any) -> Any:
    """Emit the sum of each lane's two signed halves."""
    name = "avx512.pmaddw.d.512" if VECTOR_BYTES == 64 else "avx2.pmadd.wd"
    return _call_on_vectors(builder, name, [line, line.type(0x0001_0001)], [16, 16], 32)


def _add_shared_bits(builder: Any, byte: Any, line: Any, total: Any) -> Any:
    """`total + popcount(byte & line)`, for a line of bytes.

    Each half of `byte` has a table of how many bits it shares with each of the 16 half bytes, and one
    instruction looks a whole vector up in it.
    """
    table = ir.VectorType(byte.type, 16)
    if "shared_bits" not in builder.module.globals:
        halves = [(whole >> shift) & 15 for whole in range(256) for shift in (0, 4)]
        counts = [table([(half & other).bit_count() for other in range(16)]) for half in halves]
        cgutils.global_constant(builder, "shared_bits", ir.ArrayType(table, len(counts))(counts))
    tables = builder.bitcast(builder.module.globals["shared_bits"], ir.ArrayType(table, 2).as_pointer())
    vector = ir.VectorType(byte.type, LOOK_UP_BYTES)
    name = "llvm.x86.avx512.pshuf.b.512" if LOOK_UP_BYTES == 64 else "llvm.x86.avx2.pshuf.b"
    look_up = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector, vector]), name)
    for place, half in enumerate((builder.and_(line, line.type(15)), builder.lshr(line, line.type(4)))):
        index = [builder.zext(byte, ir.IntType(64)), ir.IntType(32)(place)]
        counts = _joined(builder, [builder.load(builder.gep(tables, index))] * (LOOK_UP_BYTES // 16))
        found = [
            builder.call(look_up, [counts, _shuffled(builder, half, half, range(at, at + LOOK_UP_BYTES))])
            for at in range(0, LINE_BYTES, LOOK_UP_BYTES)
        ]
        total = builder.add(total, _joined(builder, found))
    return total


@intrinsic
def register_block(
    typing: Any, rows: Any, first_row: Any, lines: Any, first_panel: Any, block: Any, ahead: Any
) -> Any:
    """Fill `block` with the sums of ROWS rows against PANELS panels. numba alone would spill them.

    Meanwhile panel `ahead` is fetched into the cache, so that a large matrix never waits for memory. Bytes
    may meet only one row, so they fetch PANELS panels. Without VNNI, bytes come in whole runs of
    WRAPPING_RUN words, and a row ends with a word for each run, from which that run's sums start.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = (
            context.make_array(signature.args[place])(context, builder, values[place]) for place in (0, 2, 4)
        )
        count, row_length = cgutils.unpack_tuple(builder, left.shape)
        depth, number = builder.extract_value(right.shape, 1), count.type
        line = ir.VectorType(context.get_value_type(rows.dtype), LINE_BYTES * 8 // rows.dtype.bitwidth)
        result = ir.VectorType(context.get_value_type(block.dtype), line.count)

        def line_at(array: Any, index: Any, kind: Any = line) -> Any:
            element = builder.gep(array.data, [builder.mul(index, number(line.count))])
            return builder.bitcast(element, kind.as_pointer())

        def row_start(offset: int) -> Any:
            row = builder.add(values[1], number(offset))
            row = builder.select(builder.icmp_signed("<", row, count), row, values[1])
            return builder.gep(left.data, [builder.mul(row, row_length)])

        starts = [row_start(offset) for offset in range(ROWS)]
        panels = [builder.mul(builder.add(values[3], number(offset)), depth) for offset in range(PANELS)]
        are_bytes = rows.dtype == types.uint8
        run = {types.int32: number(INTEGER_RUN // 2), types.uint8: number(BYTE_RUN)}.get(rows.dtype, depth)
        wraps = rows.dtype == types.uint32 and not HAS_VNNI
        if wraps:
            run = number(WRAPPING_RUN)
        add_term = _add_byte_products if rows.dtype == types.uint32 else _add_term
        fetched = PANELS if rows.dtype == types.uint32 else 1
        to_float = builder.uitofp if are_bytes else builder.sitofp
        # Look-ups leave registers for only half of the sums, and one that spills across a page is slow.
        parts = [range(ROWS // 2), range(ROWS // 2, ROWS)] if are_bytes else [range(ROWS)]
        results = [cgutils.alloca_once_value(builder, result(None)) for _ in range(ROWS * PANELS)]
        with cgutils.for_range_slice(builder, number(0), depth, run) as (first, run_number):
            origins = [line(None)] * ROWS
            if wraps:
                words = [builder.gep(start, [builder.add(depth, run_number)]) for start in starts]
                origins = [splat(builder, builder.load(word), line.count) for word in words]
            sums = [cgutils.alloca_once_value(builder, origin) for origin in origins for _ in panels]
            last = builder.add(first, run)
            if not wraps:
                last = builder.select(builder.icmp_signed("<", last, depth), last, depth)
            for part in parts:
                with cgutils.for_range(builder, last, first) as loop:
                    columns = [
                        builder.load(line_at(right, builder.add(p, loop.index)), align=4) for p in panels
                    ]
                    wanted = builder.add(
                        builder.mul(values[5], depth), builder.mul(loop.index, number(fetched))
                    )
                    for offset in range(fetched):
                        prefetch(builder, line_at(right, builder.add(wanted, number(offset))))
                    for row in part:
                        value = builder.load(builder.gep(starts[row], [loop.index]))
                        for total, column in zip(sums[row * PANELS :], columns, strict=False):
                            so_far = builder.load(total)
                            if are_bytes:
                                added = _add_shared_bits(builder, value, column, so_far)
                            else:
                                added = add_term(builder, splat(builder, value, line.count), column, so_far)
                            builder.store(added, total)
            for total, kept in zip(sums, results, strict=True):
                value = _sum_of_halves(builder, builder.load(total)) if wraps else builder.load(total)
                value = value if line == result else to_float(value, result)
                builder.store(builder.fadd(builder.load(kept), value), kept)
        for place, kept in enumerate(results):
            builder.store(builder.load(kept), line_at(out, number(place), result), align=4)

    return types.void(rows, types.intp, lines, types.intp, block, types.intp), generate


@kernel()
def _dense(
    rows: np.ndarray, lines: np.ndarray, row_terms: np.ndarray, column_terms: np.ndarray, out: np.ndarray
) -> None:
    width = PANELS * (LINE_BYTES // rows.itemsize)
    block = np.empty((ROWS, width), out.dtype)
    group = ROWS * max(4, GROUP_BYTES // (ROWS * rows.shape[1] * rows.itemsize))
    for group_start in range(0, len(rows), group):
        for first_column in range(0, out.shape[1], width):
            used = np.uint64(min(width, out.shape[1] - first_column))
            offset = np.uint64(first_column)  # Unsigned indices need no wrap-around check.
            for first_row in range(group_start, min(group_start + group, len(rows)), ROWS):
                panel, turn = first_column // lines.shape[2], (first_row - group_start) // ROWS
                ahead = min(panel + PANELS + min(turn, PANELS - 1), len(lines) - 1)
                register_block(rows, first_row, lines, panel, block, ahead)
                for row in range(min(ROWS, len(rows) - first_row)):
                    term = row_terms[first_row + row]
                    for column in range(used):
                        value = block[row, column]
                        out[first_row + row, offset + column] = value + (term + column_terms[offset + column])


def _pieces(builder: Any, depth: Any, lanes: int) -> Iterator[tuple[Any, int]]:
    """Emit a loop over columns that takes half a vector of them at a time, and then one for the rest.

    In each loop's body, yield its first column and their number.
    """
    width = lanes * VECTOR_BYTES // (2 * LINE_BYTES)
    whole = builder.and_(depth, depth.type(-width))
    with cgutils.for_range_slice(builder, depth.type(0), whole, depth.type(width)) as (first, _):
        yield first, width
    with cgutils.for_range(builder, depth, whole) as loop:
        yield loop.index, 1


def _columns(builder: Any, starts: list[Any], first: Any, count: int) -> list[Any]:
    """Emit `count` columns, from number `first`, of the rows at `starts`. Each has a lane for each row.

    Loads put a piece of each row in its place, so that shuffles only transpose squares of `count` lanes.
    """
    piece = ir.VectorType(starts[0].type.pointee, count).as_pointer()
    pieces = [builder.load(builder.bitcast(builder.gep(start, [first]), piece), align=1) for start in starts]
    vectors = [_joined(builder, pieces[row::count]) for row in range(count)]
    lanes, half = len(starts), count // 2
    for _ in range(half.bit_length()):
        lower = [lane // count * count + lane % count // 2 + lane % 2 * lanes for lane in range(lanes)]
        vectors = [
            _shuffled(builder, vectors[place], vectors[place + half], [lane + offset for lane in lower])
            for place in range(half)
            for offset in (0, half)
        ]
    return vectors


@intrinsic
def _side_by_side(typing: Any, rows: Any, columns: Any, places: Any, sums: Any) -> Any:
    """Fill `sums`, which is a line long, with a pair in each lane. So each pair keeps its order.

    `places` holds the row and the column of each, and then those of the next pairs, to fetch meanwhile.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, index, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        depth = cgutils.unpack_tuple(builder, left.shape)[1]
        number, lanes = depth.type, LINE_BYTES * 8 // rows.dtype.bitwidth
        line = ir.VectorType(context.get_value_type(rows.dtype), lanes)
        total = cgutils.alloca_once_value(builder, line(None))

        def start(place: int) -> Any:
            row = builder.load(builder.gep(index.data, [number(place)]))
            return builder.gep((left, right)[place % 2].data, [builder.mul(row, depth)])

        starts = [start(place) for place in range(2 * lanes)]
        later = cgutils.alloca_once(builder, left.data.type, 2 * lanes)
        for place in range(2 * lanes):
            wanted = start(2 * lanes + place)
            builder.store(wanted, builder.gep(later, [number(place)]))
            prefetch(builder, builder.gep(wanted, [builder.sub(depth, number(1))]))
        for first, width in _pieces(builder, depth, lanes):
            # The next pairs take turns, so that each of their lines is asked for once.
            line_start = builder.and_(first, number(-lanes))
            turn = builder.mul(builder.sub(first, line_start), number(2))
            for place in range(2 * width):
                wanted = builder.load(builder.gep(later, [builder.add(turn, number(place))]))
                prefetch(builder, builder.gep(wanted, [line_start]))
            sides = [_columns(builder, starts[side::2], first, width) for side in (0, 1)]
            for pair in zip(*sides, strict=True):
                builder.store(_add_term(builder, *pair, builder.load(total)), total)
        builder.store(builder.load(total), builder.bitcast(out.data, line.as_pointer()), align=4)

    return types.void(rows, columns, places, sums), generate


@kernel()
def _listed(
    rows: np.ndarray, columns: np.ndarray, row_index: np.ndarray, column_index: np.ndarray, out: np.ndarray
) -> None:
    lanes = LINE_BYTES // rows.itemsize
    places, sums = np.empty((2 * lanes, 2), np.intp), np.empty(lanes, rows.dtype)
    for start in range(0, len(out), lanes):
        for lane in range(2 * lanes):
            pair = min(start + lane, len(out) - 1)
            places[lane, 0], places[lane, 1] = row_index[pair], column_index[pair]
        _side_by_side(rows, columns, places, sums)
        for lane in range(min(lanes, len(out) - start)):
            out[start + lane] = sums[lane]
