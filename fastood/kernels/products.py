"""Two products of small float32 matrices, as vector code. BLAS reaches half their speed at these sizes."""

from itertools import combinations
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from fastood.kernels.vectors import FLOAT, INT, LONG, llvm_function, load, store

LANES = 8  # Channels that a sandwich takes at once.
# Of a block: its sums fill twelve vector registers, which hides the latency of adding to each.
ROWS, COLUMNS = 6, 32 if binding.get_host_cpu_features().get("avx512f") else 16
VECTOR = ir.VectorType(FLOAT, LANES)
FUSED = ("contract",)  # Lets a product and a sum become one instruction.


def sandwiches(matrices: dict[int, np.ndarray], adding: bool = False) -> Any:
    """A function of (key, sources, destinations, channels) that gives `M @ X @ M.T` for each channel.

    M is the matrix of that key. `sources` and `destinations` are addresses of int64 tables, which hold the
    address of each entry's channels, row by row.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        end = builder.append_basic_block()
        choice = builder.switch(arguments[0], end)
        for key, matrix in matrices.items():
            block = builder.append_basic_block()
            choice.add_case(LONG(key), block)
            builder.position_at_end(block)
            _sandwich(builder, matrix, adding, *arguments[1:])
            builder.branch(end)
        builder.position_at_end(end)
        return context.get_dummy_value()

    return llvm_function(
        lambda _, key, sources, destinations, channels: (types.void(*[types.int64] * 4), generate)
    )


def _sandwich(
    builder: Any, matrix: np.ndarray, adding: bool, sources: Any, destinations: Any, channels: Any
) -> None:
    """Down the columns, then along the rows, with the values between them on the stack."""
    height, width = matrix.shape
    halves = cgutils.alloca_once(builder, VECTOR, height * width)

    def entry(row: Any, column: Any, columns: int) -> Any:
        return builder.add(builder.mul(row, LONG(columns)), column)

    def place(table: Any, at: Any) -> Any:
        return load(builder, LONG, table, builder.mul(at, LONG(8)))

    with cgutils.for_range(builder, builder.sdiv(channels, LONG(LANES))) as lanes:
        offset = builder.mul(lanes.index, LONG(4 * LANES))
        with cgutils.for_range(builder, LONG(width)) as column:
            places = [place(sources, entry(LONG(row), column.index, width)) for row in range(width)]
            values = [load(builder, VECTOR, each, offset) for each in places]
            for row, value in enumerate(_product(builder, matrix, values)):
                builder.store(value, builder.gep(halves, [entry(LONG(row), column.index, width)]))
        with cgutils.for_range(builder, LONG(height)) as row:
            places = [builder.gep(halves, [entry(row.index, LONG(at), width)]) for at in range(width)]
            for at, value in enumerate(_product(builder, matrix, [builder.load(each) for each in places])):
                address = place(destinations, entry(row.index, LONG(at), height))
                if adding:
                    value = builder.fadd(value, load(builder, VECTOR, address, offset))
                store(builder, value, builder.add(address, offset))


def _product(builder: Any, matrix: np.ndarray, values: list[Any]) -> list[Any]:
    """`matrix @ values`. Two rows, or two columns, that differ only in alternate signs share their work."""
    matrix, values = matrix.copy(), list(values)
    for one, other in _opposites(matrix.T):
        values[one], values[other] = (
            each(values[one], values[other]) for each in (builder.fadd, builder.fsub)
        )
        matrix[1::2, other] = matrix[1::2, one]
        matrix[1::2, one] = matrix[::2, other] = 0
    results: dict[int, Any] = {}
    odd = np.arange(matrix.shape[1]) % 2
    for one, other in _opposites(matrix):
        even_part, odd_part = (_combination(builder, matrix[one] * each, values) for each in (1 - odd, odd))
        results[one], results[other] = builder.fadd(even_part, odd_part), builder.fsub(even_part, odd_part)
    return [results.get(at) or _combination(builder, row, values) for at, row in enumerate(matrix)]


def _opposites(matrix: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of rows that are equal at even places, and each other's negatives at odd ones."""
    signs = (-1) ** np.arange(matrix.shape[1])
    pairs = combinations(range(len(matrix)), 2)
    return [(one, other) for one, other in pairs if np.allclose(matrix[one], matrix[other] * signs)]


def _combination(builder: Any, factors: np.ndarray, values: list[Any]) -> Any:
    # A factor of 1 comes first, where it costs nothing.
    pairs = sorted(zip(factors.tolist(), values, strict=True), key=lambda pair: pair[0] != 1)
    total, *terms = (builder.fmul(VECTOR([f] * LANES), value, flags=FUSED) for f, value in pairs if f)
    for term in terms:
        total = builder.fadd(total, term, flags=FUSED)
    return total


@llvm_function
def multiply_block(_: Any, left: Any, right: Any, out: Any, depth: Any, adding: Any) -> Any:
    """`out` [ROWS, COLUMNS] gets, or gains, `left` [ROWS, depth] @ `right` [depth, COLUMNS].

    Each is an address and the bytes between its rows. `left` also gives the bytes between its columns.
    """
    vector = ir.VectorType(FLOAT, COLUMNS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (left, left_row, left_column), (right, right_row), (out, out_row) = (
            cgutils.unpack_tuple(builder, each) for each in arguments[:3]
        )
        depth, adding = arguments[3:]
        sums = [cgutils.alloca_once_value(builder, vector([0.0] * COLUMNS)) for _ in range(ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            line = load(builder, vector, right, builder.mul(loop.index, right_row))
            column = builder.add(left, builder.mul(loop.index, left_column))
            for row, total in enumerate(sums):
                factor = load(builder, FLOAT, column, builder.mul(LONG(row), left_row))
                factor = builder.insert_element(vector(None), factor, INT(0))
                factor = builder.shuffle_vector(factor, factor, ir.VectorType(INT, COLUMNS)(None))
                term = builder.fmul(factor, line, flags=FUSED)
                builder.store(builder.fadd(builder.load(total), term, flags=FUSED), total)
        offsets = [builder.mul(LONG(row), out_row) for row in range(ROWS)]
        with builder.if_then(adding):
            for total, offset in zip(sums, offsets, strict=True):
                builder.store(builder.fadd(builder.load(total), load(builder, vector, out, offset)), total)
        for total, offset in zip(sums, offsets, strict=True):
            store(builder, builder.load(total), builder.add(out, offset))
        return context.get_dummy_value()

    pair, triple = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.void(triple, pair, pair, types.int64, types.boolean), generate
