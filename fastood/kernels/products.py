"""Two products of small float32 matrices, as vector code. BLAS reaches half their speed at these sizes."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from fastood.kernels.vectors import INT, LONG, llvm_function, load, store

LANES = 8  # Channels that a sandwich takes at once.
# Of a block: its sums fill twelve vector registers, which hides the latency of adding to each.
ROWS, COLUMNS = 6, 32 if binding.get_host_cpu_features().get("avx512f") else 16
FLOAT = ir.FloatType()
FUSED = ("contract",)  # Lets a product and a sum become one instruction.


def sandwich(matrix: np.ndarray, adding: bool = False) -> Any:
    """A function of (sources, destinations, channels) that gives `matrix @ X @ matrix.T` for each channel.

    The first two are addresses of int64 tables, which hold the address of each entry's channels, row by row.
    """
    height, width = matrix.shape
    vector = ir.VectorType(FLOAT, LANES)

    def combine(builder: Any, factors: np.ndarray, values: list[Any]) -> Any:
        # A factor of 1 comes first, where it costs nothing.
        pairs = sorted(zip(factors.tolist(), values, strict=True), key=lambda pair: pair[0] != 1)
        total, *terms = (builder.fmul(vector([f] * LANES), value, flags=FUSED) for f, value in pairs if f)
        for term in terms:
            total = builder.fadd(total, term, flags=FUSED)
        return total

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sources, destinations, channels = arguments
        with cgutils.for_range(builder, builder.sdiv(channels, LONG(LANES))) as loop:
            offset, halves = builder.mul(loop.index, LONG(4 * LANES)), []
            for column in range(width):
                places = [load(builder, LONG, sources, LONG(8 * at)) for at in range(column, width**2, width)]
                values = [load(builder, vector, place, offset) for place in places]
                halves.append([combine(builder, factors, values) for factors in matrix])
            for row, column in np.ndindex(height, height):
                value = combine(builder, matrix[column], [half[row] for half in halves])
                place = load(builder, LONG, destinations, LONG(8 * (row * height + column)))
                if adding:
                    value = builder.fadd(value, load(builder, vector, place, offset))
                store(builder, value, builder.add(place, offset))
        return context.get_dummy_value()

    return llvm_function(
        lambda _, sources, destinations, channels: (types.void(*[types.int64] * 3), generate)
    )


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
