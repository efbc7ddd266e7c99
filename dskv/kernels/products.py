"""The pair kernel, as a dense tile and as a list of pairs.

Float rows give dot products and uint64 rows give popcounts of the intersection. Both shapes add a
pair's terms one by one, first column to last, so a pair has one value whatever tile it is in. BLAS
does not promise that: its last bits depend on the block's shape, which breaks ties between equal
vectors and makes a listed trial differ from the same trial in a grid.

A dense tile also takes int32 rows, each entry of which is two 16-bit numbers. See `rounding`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config
from numba.core import cgutils, types
from numba.extending import intrinsic

from dskv.kernels.compile import LINE_BYTES, fetch_row, kernel, prefetch, splat, uniform

MOST_PANELS = 4
_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The running sums of ROWS rows against PANELS panels fill the vector registers.
ROWS, PANELS = 6, MOST_PANELS if "+avx512f" in _FEATURES else 1
# Rows are swept over all panels in groups that stay in the second-level cache.
GROUP_BYTES = 384 << 10
CHAINS = 8
# So many products of 16-bit numbers are added as integers, and then those sums in float32.
INTEGER_RUN = 64


@dataclass(frozen=True)
class Panels:
    """`count` vectors, transposed in groups so that one cache line holds a column of a whole group."""

    lines: np.ndarray
    count: int


def pack(vectors: np.ndarray) -> Panels:
    """Lay out the column side of `dense_products`."""
    (count, depth), size = vectors.shape, vectors.itemsize
    lanes = LINE_BYTES // size
    panels = -(-count // (lanes * MOST_PANELS)) * MOST_PANELS
    memory = np.empty((panels * depth + 1) * lanes, vectors.dtype)
    start = -memory.ctypes.data % LINE_BYTES // size
    lines = memory[start : start + len(memory) - lanes].reshape(panels, depth, lanes)
    lines[count // lanes :] = 0
    _transpose(uniform(vectors).view(f"u{size}"), lines.view(f"u{size}"))
    return Panels(lines, count)


@kernel()
def _transpose(vectors: np.ndarray, lines: np.ndarray) -> None:
    lanes = LINE_BYTES // vectors.itemsize
    for row in range(len(vectors)):
        fetch_row(vectors, min(row + 2, len(vectors) - 1))
        panel, lane = np.uint64(row // lanes), np.uint64(row % lanes)
        for column in range(vectors.shape[1]):
            lines[panel, column, lane] = vectors[row, column]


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
    _require_match(rows, columns.lines)
    dtype = _result_type(rows)
    out = np.empty((len(rows), columns.count), dtype) if out is None else out[: len(rows)]
    terms = _terms(row_terms, len(rows), dtype), _terms(column_terms, columns.count, dtype)
    _dense(uniform(rows), uniform(columns.lines), *terms, out)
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
    """`total + left * right`, or `total + popcount(left & right)` for words; scalar or vector."""
    element = getattr(total.type, "element", total.type)
    lanes = f"v{total.type.count}" if isinstance(total.type, ir.VectorType) else ""

    def call(name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(total.type, [total.type] * len(arguments))
        full_name = f"llvm.{name}.{lanes}{element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)

    if element == ir.IntType(64):
        return builder.add(total, call("ctpop", builder.and_(left, right)))
    if element == ir.IntType(32):  # LLVM makes one instruction of this form, or two without VNNI.
        count = 2 * total.type.count
        narrow, wide = ir.VectorType(ir.IntType(16), count), ir.VectorType(element, count)
        products = builder.mul(*(builder.sext(builder.bitcast(side, narrow), wide) for side in (left, right)))
        halves = (total.type(list(range(first, count, 2))) for first in (0, 1))
        even, odd = (builder.shuffle_vector(products, products, half) for half in halves)
        return builder.add(total, builder.add(even, odd))
    return call("fmuladd", left, right, total)


@intrinsic
def _register_block(
    typing: Any, rows: Any, first_row: Any, lines: Any, first_panel: Any, block: Any, ahead: Any
) -> Any:
    """Fill `block` with the sums of ROWS rows against PANELS panels. numba alone would spill them.

    Meanwhile panel `ahead` is fetched into the cache, so that a large matrix never waits for memory.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, out = (
            context.make_array(signature.args[place])(context, builder, values[place]) for place in (0, 2, 4)
        )
        count, depth = cgutils.unpack_tuple(builder, left.shape)
        number = count.type
        line = ir.VectorType(context.get_value_type(rows.dtype), LINE_BYTES * 8 // rows.dtype.bitwidth)
        result = ir.VectorType(context.get_value_type(block.dtype), line.count)

        def line_at(array: Any, index: Any, kind: Any = line) -> Any:
            element = builder.gep(array.data, [builder.mul(index, number(line.count))])
            return builder.bitcast(element, kind.as_pointer())

        def row_start(offset: int) -> Any:
            row = builder.add(values[1], number(offset))
            row = builder.select(builder.icmp_signed("<", row, count), row, values[1])
            return builder.gep(left.data, [builder.mul(row, depth)])

        starts = [row_start(offset) for offset in range(ROWS)]
        panels = [builder.mul(builder.add(values[3], number(offset)), depth) for offset in range(PANELS)]
        run = number(INTEGER_RUN // 2) if rows.dtype == types.int32 else depth
        results = [cgutils.alloca_once_value(builder, result(None)) for _ in range(ROWS * PANELS)]
        with cgutils.for_range_slice(builder, number(0), depth, run) as (first, _):
            sums = [cgutils.alloca_once_value(builder, line(None)) for _ in results]
            last = builder.add(first, run)
            last = builder.select(builder.icmp_signed("<", last, depth), last, depth)
            with cgutils.for_range(builder, last, first) as loop:
                columns = [builder.load(line_at(right, builder.add(p, loop.index)), align=4) for p in panels]
                prefetch(builder, line_at(right, builder.add(builder.mul(values[5], depth), loop.index)))
                for row, start in enumerate(starts):
                    value = splat(builder, builder.load(builder.gep(start, [loop.index])), line.count)
                    for total, column in zip(sums[row * PANELS :], columns, strict=False):
                        builder.store(_add_term(builder, value, column, builder.load(total)), total)
            for total, kept in zip(sums, results, strict=True):
                value = builder.load(total) if line == result else builder.sitofp(builder.load(total), result)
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
                _register_block(rows, first_row, lines, panel, block, ahead)
                for row in range(min(ROWS, len(rows) - first_row)):
                    term = row_terms[first_row + row]
                    for column in range(used):
                        value = block[row, column]
                        out[first_row + row, offset + column] = value + (term + column_terms[offset + column])


@intrinsic
def _chained_sums(typing: Any, rows: Any, columns: Any, places: Any, sums: Any) -> Any:
    """Fill `sums` for CHAINS pairs at once: one pair alone would wait on each addition.

    `places` holds the row and the column of each, and then those of the next pairs, to fetch meanwhile.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, index, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        depth = cgutils.unpack_tuple(builder, left.shape)[1]
        number = depth.type

        def start(place: int) -> Any:
            row = builder.load(builder.gep(index.data, [number(place)]))
            return builder.gep((left, right)[place % 2].data, [builder.mul(row, depth)])

        later = cgutils.alloca_once(builder, left.data.type, 2 * CHAINS)
        for place in range(2 * CHAINS):
            builder.store(start(2 * CHAINS + place), builder.gep(later, [number(place)]))
        pairs = [(start(2 * chain), start(2 * chain + 1)) for chain in range(CHAINS)]
        totals = [cgutils.alloca_once_value(builder, context.get_constant(rows.dtype, 0)) for _ in pairs]
        with cgutils.for_range(builder, depth) as loop:
            wanted = builder.load(builder.gep(later, [builder.urem(loop.index, number(2 * CHAINS))]))
            prefetch(builder, builder.gep(wanted, [loop.index]))
            for pair, total in zip(pairs, totals, strict=True):
                first, second = (builder.load(builder.gep(vector, [loop.index])) for vector in pair)
                builder.store(_add_term(builder, first, second, builder.load(total)), total)
        for chain, total in enumerate(totals):
            builder.store(builder.load(total), builder.gep(out.data, [number(chain)]))

    return types.void(rows, columns, places, sums), generate


@kernel()
def _listed(
    rows: np.ndarray, columns: np.ndarray, row_index: np.ndarray, column_index: np.ndarray, out: np.ndarray
) -> None:
    places, sums = np.empty((2 * CHAINS, 2), np.intp), np.empty(CHAINS, rows.dtype)
    for start in range(0, len(out), CHAINS):
        for chain in range(2 * CHAINS):
            pair = min(start + chain, len(out) - 1)
            places[chain, 0], places[chain, 1] = row_index[pair], column_index[pair]
        _chained_sums(rows, columns, places, sums)
        for chain in range(min(CHAINS, len(out) - start)):
            out[start + chain] = sums[chain]
