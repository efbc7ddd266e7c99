"""The pair kernel, as a dense tile and as a list of pairs.

Float rows give dot products and uint64 rows give popcounts of the intersection. Both shapes add a
pair's terms one by one, first column to last, so a pair has one value whatever tile it is in. BLAS
does not promise that: its last bits depend on the block's shape, which breaks ties between equal
vectors and makes a listed trial differ from the same trial in a grid.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dskv.kernels.compile import kernel, prefetch, uniform

LINE_BYTES = 64
MOST_PANELS = 4
_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The running sums of ROWS rows against PANELS panels fill the vector registers.
ROWS, PANELS = 6, MOST_PANELS if "+avx512f" in _FEATURES else 1
# Rows are swept over all panels in groups that stay in the second-level cache.
GROUP_BYTES = 384 << 10
CHAINS = 8


@dataclass(frozen=True)
class Panels:
    """`count` vectors, transposed in groups so that one cache line holds a column of a whole group."""

    lines: np.ndarray
    count: int


def pack(vectors: np.ndarray) -> Panels:
    """Lay out the column side of `dense_products`."""
    return pack_strips([vectors], vectors.shape, vectors.dtype)


def pack_strips(strips: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> Panels:
    """The same for a matrix that arrives in strips, all but the last of a multiple of 16 rows."""
    (count, depth), size = shape, np.dtype(dtype).itemsize
    lanes = LINE_BYTES // size
    panels = -(-count // (lanes * MOST_PANELS)) * MOST_PANELS
    memory = np.empty((panels * depth + 1) * lanes, dtype)
    start = -memory.ctypes.data % LINE_BYTES // size
    lines = memory[start : start + len(memory) - lanes].reshape(panels, depth, lanes)
    lines[count // lanes :] = 0
    first = 0
    for strip in strips:
        whole, rest = divmod(len(strip), lanes)
        lines[first : first + whole] = strip[: whole * lanes].reshape(whole, lanes, depth).transpose(0, 2, 1)
        first += whole
        if rest:
            lines[first, :, :rest] = strip[whole * lanes :].T
    return Panels(lines, count)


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
    """`total + left * right` for floats, `total + popcount(left & right)` for words; scalar or vector."""
    element = getattr(total.type, "element", total.type)
    lanes = f"v{total.type.count}" if isinstance(total.type, ir.VectorType) else ""

    def call(name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(total.type, [total.type] * len(arguments))
        full_name = f"llvm.{name}.{lanes}{element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)

    if isinstance(element, ir.IntType):
        return builder.add(total, call("ctpop", builder.and_(left, right)))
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
        number, lane = count.type, ir.IntType(32)
        line = ir.VectorType(context.get_value_type(rows.dtype), LINE_BYTES * 8 // rows.dtype.bitwidth)

        def line_at(array: Any, index: Any) -> Any:
            element = builder.gep(array.data, [builder.mul(index, number(line.count))])
            return builder.bitcast(element, line.as_pointer())

        def row_start(offset: int) -> Any:
            row = builder.add(values[1], number(offset))
            row = builder.select(builder.icmp_signed("<", row, count), row, values[1])
            return builder.gep(left.data, [builder.mul(row, depth)])

        starts = [row_start(offset) for offset in range(ROWS)]
        panels = [builder.mul(builder.add(values[3], number(offset)), depth) for offset in range(PANELS)]
        sums = [cgutils.alloca_once_value(builder, line(None)) for _ in range(ROWS * PANELS)]
        with cgutils.for_range(builder, depth) as loop:
            columns = [builder.load(line_at(right, builder.add(p, loop.index)), align=4) for p in panels]
            prefetch(builder, line_at(right, builder.add(builder.mul(values[5], depth), loop.index)))
            for row, start in enumerate(starts):
                value = builder.load(builder.gep(start, [loop.index]))
                value = builder.insert_element(line(None), value, lane(0))
                value = builder.shuffle_vector(value, value, ir.VectorType(lane, line.count)(None))
                for total, column in zip(sums[row * PANELS :], columns, strict=False):
                    builder.store(_add_term(builder, value, column, builder.load(total)), total)
        for place, total in enumerate(sums):
            builder.store(builder.load(total), line_at(out, number(place)), align=4)

    return types.void(rows, types.intp, lines, types.intp, block, types.intp), generate


@kernel()
def _dense(
    rows: np.ndarray, lines: np.ndarray, row_terms: np.ndarray, column_terms: np.ndarray, out: np.ndarray
) -> None:
    width = PANELS * (LINE_BYTES // rows.itemsize)
    block = np.empty((ROWS, width), rows.dtype)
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
                        value = out.dtype.type(block[row, column])
                        out[first_row + row, offset + column] = value + (term + column_terms[offset + column])


@intrinsic
def _chained_sums(typing: Any, rows: Any, columns: Any, places: Any, sums: Any) -> Any:
    """Fill `sums` for CHAINS pairs at once: one pair alone would wait on each addition."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, index, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        depth = cgutils.unpack_tuple(builder, left.shape)[1]

        def start(array: Any, place: int) -> Any:
            row = builder.load(builder.gep(index.data, [depth.type(place)]))
            return builder.gep(array.data, [builder.mul(row, depth)])

        pairs = [(start(left, chain), start(right, CHAINS + chain)) for chain in range(CHAINS)]
        totals = [cgutils.alloca_once_value(builder, context.get_constant(rows.dtype, 0)) for _ in pairs]
        with cgutils.for_range(builder, depth) as loop:
            for pair, total in zip(pairs, totals, strict=True):
                first, second = (builder.load(builder.gep(vector, [loop.index])) for vector in pair)
                builder.store(_add_term(builder, first, second, builder.load(total)), total)
        for chain, total in enumerate(totals):
            builder.store(builder.load(total), builder.gep(out.data, [depth.type(chain)]))

    return types.void(rows, columns, places, sums), generate


@kernel()
def _listed(
    rows: np.ndarray, columns: np.ndarray, row_index: np.ndarray, column_index: np.ndarray, out: np.ndarray
) -> None:
    places, sums = np.zeros((2, CHAINS), np.intp), np.empty(CHAINS, rows.dtype)
    for start in range(0, len(out), CHAINS):
        used = min(CHAINS, len(out) - start)
        for chain in range(used):
            places[0, chain], places[1, chain] = row_index[start + chain], column_index[start + chain]
        _chained_sums(rows, columns, places, sums)
        for chain in range(used):
            out[start + chain] = sums[chain]
