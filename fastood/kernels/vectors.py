"""What the numba kernel needs of LLVM: addresses as pointers, and vector code that it does not find."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastood.system.jit import cached_jit

RUN = 16  # Pixels that `move_run` moves.
ACROSS = 4  # Pixels that `filter_across` makes.
DOWN = 32  # Bytes that `filter_down` makes.
WEIGHT_BITS = 22  # Pillow's fixed point, which we follow to give its very bytes.
BYTE, INT, LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOAT = ir.FloatType()

llvm_function: Any = intrinsic  # Callers leave out the first argument, which mypy cannot know.
helper = cached_jit(nogil=True, fastmath=True, error_model="numpy")
# Said outright, since fast math would be inherited, and some results must round as Pillow's do.
exact = cached_jit(nogil=True, fastmath=False, error_model="numpy")
threaded = cached_jit(parallel=True, nogil=True, error_model="numpy")


@llvm_function
def pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@llvm_function
def prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer(), INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into the second-level cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], BYTE.as_pointer()), INT(0), INT(2), INT(1)])
        return context.get_dummy_value()

    return types.void(types.int64), generate


@llvm_function
def copy_bytes(_: Any, source: Any, destination: Any, count: Any) -> Any:
    """The two must not overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = (builder.inttoptr(each, BYTE.as_pointer()) for each in arguments[:2])
        cgutils.raw_memcpy(builder, new, old, arguments[2], 1)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 3), generate


@llvm_function
def move_run(_: Any, source: Any, destination: Any, mirrored: Any) -> Any:
    """Copy RUN pixels as one vector. LLVM does not find the shuffle that mirrors 3-byte pixels itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = ir.VectorType(ir.IntType(8), 3 * RUN)
        order = [3 * pixel + channel for pixel in reversed(range(RUN)) for channel in range(3)]
        pixels = builder.load(builder.inttoptr(arguments[0], run.as_pointer()), align=1)
        mask = ir.Constant(ir.VectorType(ir.IntType(32), 3 * RUN), order)
        pixels = builder.select(arguments[2], builder.shuffle_vector(pixels, pixels, mask), pixels)
        builder.store(pixels, builder.inttoptr(arguments[1], run.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.boolean), generate


@llvm_function
def normalise_run(_: Any, anchor: Any, partner: Any, weight: Any, scale: Any, shift: Any, out: Any) -> Any:
    """RUN pixels of bytes to floats. They are blended by the float32 `weight`, unless `partner` is None."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run, floats = ir.VectorType(BYTE, 3 * RUN), ir.VectorType(ir.FloatType(), 3 * RUN)

        def multiply_add(first: Any, second: Any, third: Any) -> Any:
            return builder.fadd(builder.fmul(first, second, flags=["contract"]), third, flags=["contract"])

        values = builder.uitofp(load(builder, run, arguments[0], LONG(0)), floats)
        if partner != types.none:
            other = builder.uitofp(load(builder, run, arguments[1], LONG(0)), floats)
            one = builder.insert_element(floats(None), arguments[2], INT(0))
            weights = builder.shuffle_vector(one, one, ir.VectorType(INT, 3 * RUN)(None))
            values = multiply_add(weights, builder.fsub(values, other), other)
        scales, shifts = (load(builder, floats, each, LONG(0)) for each in arguments[3:5])
        store(builder, multiply_add(values, scales, shifts), arguments[5])
        return context.get_dummy_value()

    return types.void(types.int64, partner, types.float32, *[types.int64] * 3), generate


@llvm_function
def filter_across(_: Any, line: Any, starts: Any, weights: Any, taps: Any, destination: Any) -> Any:
    """ACROSS pixels, each a weighted sum of `taps` neighbours in `line`. Writes four bytes too many.

    `starts` is int64 [ACROSS], in bytes. `weights` is int32 [taps, ACROSS, 4], each one four times over.
    A pixel is read with the byte before it, which in a pack is always there.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line, starts, weights, taps, destination = arguments
        firsts = [builder.add(line, load(builder, LONG, starts, LONG(8 * at))) for at in range(ACROSS)]

        def term(tap: Any) -> tuple[Any, Any]:
            pixels, step = ir.VectorType(INT, ACROSS)(None), builder.sub(builder.mul(tap, LONG(3)), LONG(1))
            for at, first in enumerate(firsts):
                pixels = builder.insert_element(pixels, load(builder, INT, first, step), INT(at))
            own = load(builder, ir.VectorType(INT, 4 * ACROSS), weights, builder.mul(tap, LONG(16 * ACROSS)))
            return builder.bitcast(pixels, ir.VectorType(BYTE, 4 * ACROSS)), own

        total = _weighted_sum(builder, 4 * ACROSS, taps, term)
        order = [at for at in range(4 * ACROSS) if at % 4] + [0] * ACROSS
        store(
            builder, builder.shuffle_vector(total, total, ir.VectorType(INT, len(order))(order)), destination
        )
        return context.get_dummy_value()

    return types.void(*[types.int64] * 5), generate


@llvm_function
def filter_down(_: Any, lines: Any, weights: Any, taps: Any, at: Any, destination: Any) -> Any:
    """DOWN bytes from `at`, each a weighted sum over the lines. `lines` and `weights` are int64 [taps]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lines, weights, taps, at, destination = arguments
        wide = ir.VectorType(INT, DOWN)

        def term(tap: Any) -> tuple[Any, Any]:
            line, weight = (load(builder, LONG, each, builder.mul(tap, LONG(8))) for each in (lines, weights))
            one = builder.insert_element(wide(None), builder.trunc(weight, INT), INT(0))
            return load(builder, ir.VectorType(BYTE, DOWN), line, at), builder.shuffle_vector(
                one, one, wide(None)
            )

        store(builder, _weighted_sum(builder, DOWN, taps, term), builder.add(destination, at))
        return context.get_dummy_value()

    return types.void(*[types.int64] * 5), generate


def _weighted_sum(builder: Any, lanes: int, taps: Any, term: Any) -> Any:
    """The rounded bytes of the sum of `term(tap)`, which gives bytes and their weights."""
    wide = ir.VectorType(INT, lanes)
    total = cgutils.alloca_once_value(builder, wide([1 << WEIGHT_BITS - 1] * lanes))
    with cgutils.for_range(builder, taps) as loop:
        values, weights = term(loop.index)
        builder.store(
            builder.add(builder.load(total), builder.mul(builder.zext(values, wide), weights)), total
        )
    levels, white = builder.ashr(builder.load(total), wide([WEIGHT_BITS] * lanes)), wide([255] * lanes)
    # Clipped at both ends, it is the processor's saturating pack.
    levels = builder.select(builder.icmp_signed("<", levels, white), levels, white)
    levels = builder.select(builder.icmp_signed(">", levels, wide(None)), levels, wide(None))
    return builder.trunc(levels, ir.VectorType(BYTE, lanes))


def load(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    return builder.load(builder.inttoptr(builder.add(address, offset), kind.as_pointer()), align=1)


def store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)
