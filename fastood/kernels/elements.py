"""Lets one kernel serve float32 and bfloat16. numba has no bfloat16, so such an array comes as uint16."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastood.kernels.vectors import FLOAT, INT, helper, llvm_function

SHORT = ir.IntType(16)


@llvm_function
def widened(_: Any, value: Any) -> Any:
    """An element as float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value == types.float32:
            return arguments[0]
        return builder.bitcast(builder.shl(builder.zext(arguments[0], INT), INT(16)), FLOAT)

    return types.float32(value), generate


@llvm_function
def narrowed(_: Any, value: Any, array: Any) -> Any:
    """A float32 as an element of `array`, rounded to the nearest, and on a tie to the even one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return arguments[0]
        bits = builder.bitcast(arguments[0], INT)
        half = builder.add(INT(0x7FFF), builder.and_(builder.lshr(bits, INT(16)), INT(1)))
        return builder.trunc(builder.lshr(builder.add(bits, half), INT(16)), SHORT)

    return array.dtype(types.float32, array), generate


@helper
def share_of(count: int, thread: int, threads: int) -> tuple[Any, Any]:
    """The first of a thread's items, and the one after its last."""
    return count * np.int64(thread) // threads, count * (np.int64(thread) + 1) // threads
