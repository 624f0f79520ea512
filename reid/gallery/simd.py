"""The innermost loops of a search, and instructions that Numba lacks. LLVM fits them to the CPU."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from cluster.base import Floats

WIDTH = 64
TILE = 128
_LINE = 64

kernel = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
"""For a function that makes no arrays. Counting references to views would take half of its time."""
_summing = numba.njit(cache=True, _nrt=False, fastmath={"reassoc", "contract"})

type Typed = tuple[Any, Any]
"""A signature, and the function that writes the code."""


@intrinsic
def weigh_tile(_: Any, codes: Any, weights: Any, start: Any, out: Any) -> Typed:
    """`out[:TILE] = start[:TILE] + weights @ codes`, for (WIDTH, TILE) int8 codes, in int16.

    The sums stay in registers, which takes half the time of the same loop in Numba.
    """

    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(signature.args, arguments, strict=True)
        codes, weights, start, out = (
            context.make_array(t)(context, code, a).data for t, a in pairs
        )
        narrow, wide, places = (ir.VectorType(ir.IntType(bits), TILE) for bits in (8, 16, 32))
        number = ir.IntType(32)
        total = code.load(code.bitcast(start, wide.as_pointer()), align=2)
        for axis in map(number, range(WIDTH)):
            line = code.load(code.gep(code.bitcast(codes, narrow.as_pointer()), [axis]), align=1)
            weight = code.insert_element(
                wide(None), code.load(code.gep(weights, [axis])), number(0)
            )
            weight = code.shuffle_vector(weight, weight, places(None))  # in every place
            total = code.add(total, code.mul(code.sext(line, wide), weight))
        code.store(total, code.bitcast(out, wide.as_pointer()), align=2)

    return numba.void(codes, weights, start, out), write


@intrinsic
def _prefetch_line(_: Any, address: Any) -> Typed:
    def write(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        line = code.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        for_reading = [line, *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [one.type for one in for_reading])
        code.call(code.module.declare_intrinsic("llvm.prefetch.p0", (), kind), for_reading)

    return numba.void(address), write


@kernel
def prefetch(address: int, size: int) -> None:
    """Have some bytes fetched into the cache, without waiting for them. Any address is safe."""
    for at in range(0, size, _LINE):
        _prefetch_line(np.int64(address) + at)


def _reader(stored: ir.Type, result: numba.types.Type) -> Any:
    """Make the instruction that returns element `at` of the array at an `address`."""

    @intrinsic
    def read(_: Any, address: Any, at: Any) -> Typed:
        def write(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
            start = code.inttoptr(arguments[0], stored.as_pointer())
            value = code.load(code.gep(start, [arguments[1]]))
            return code.fpext(value, context.get_value_type(result))  # nothing, if it has that type

        return result(address, at), write

    return read


read_int64 = _reader(ir.IntType(64), numba.int64)
_read_float32 = _reader(ir.FloatType(), numba.float32)
_read_float16 = _reader(ir.HalfType(), numba.float32)


@_summing
def dot(left: Floats, right: Floats) -> np.float32:
    """Unlike a matrix product's, its rounding does not depend on what else is multiplied."""
    total = np.float32(0)
    for axis in range(len(left)):
        total += left[axis] * right[axis]
    return total


@_summing
def dot_stored(query: Floats, address: int, row: int, float16: bool) -> np.float32:
    """Multiply a query with a `row` of the matrix at an `address`."""
    total, start = np.float32(0), row * len(query)
    if float16:
        for axis in range(len(query)):
            total += query[axis] * _read_float16(address, start + axis)
    else:
        for axis in range(len(query)):
            total += query[axis] * _read_float32(address, start + axis)
    return total
