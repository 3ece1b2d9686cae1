"""Asking for memory before it is needed.

The state of thousands of vehicles does not fit in a processor's cache, and their records come in no order that it
could foresee. Without these hints, a kernel can spend half its time waiting. They change no result.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wattline.arrays import Array
from wattline.state.kernels import helper

LINE_BYTES = 64
"""Of a cache line, on x86 and most ARM processors."""
NEAR, FAR = 3, 6
"""How many records ahead to ask for what a vehicle's state points to, and for that state.

Chosen so that each has arrived in time: a record takes about as long as a fetch from memory.
"""


def _fetch(offsets: list[int], context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    start = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
    options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # To read, to keep, and as data.
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in (start, *options)])
    for offset in offsets:
        address = builder.gep(start, [ir.IntType(64)(offset)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [address, *options])


def _prefetch_start(_: Any, rows: Any, index: Any) -> Any:
    """Ask for the cache line in which `rows[index]` starts. `rows` is a contiguous vector."""
    return types.void(rows, types.intp), partial(_fetch, [0])


def _prefetch(_: Any, rows: Any, index: Any) -> Any:
    """Ask for all of `rows[index]`. `rows` is a contiguous vector of records."""
    size = rows.dtype.size
    return types.void(rows, types.intp), partial(_fetch, [*range(0, size, LINE_BYTES), size - 1])


prefetch_start, prefetch = map(intrinsic, (_prefetch_start, _prefetch))


@helper
def upcoming(slots: Array, row: int) -> int:
    """The slot at this `row`, or the last one if there are too few."""
    return slots[row if row < len(slots) else len(slots) - 1]
