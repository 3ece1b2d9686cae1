"""Sets of rows, one bit a row, that a kernel can hold in vector registers.

Numba has no vector type of its own. These are LLVM's portable vectors, so they compile for any processor.
They use Numba's public extension API, and two methods of its undocumented context: `make_array` and `cast`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from wattline.arrays import Array

ROWS = 512
"""In a set. They fill a 64-byte cache line, and the widest x86 vector register."""
WORDS = ROWS // 64
"""Of 64 bits, in a set."""
PLANES = 8
"""Sets that `spread` turns into one byte for each row."""

_VECTOR = ir.VectorType(ir.IntType(64), WORDS)
_INDEX = ir.IntType(64)
_ROWS_AT_ONCE = 32
"""In `spread`: a byte for each fills a 256-bit register."""


class _RowSet(types.Type):
    pass


_ROW_SET = _RowSet("RowSet")


@register_model(_RowSet)
class _RowSetModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def allocate(count: int) -> Array:
    """An array with room for `count` sets, starting on a cache line so that no load straddles two."""
    spare = np.empty((count + 1) * WORDS, np.uint64)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + count * WORDS].reshape(count, WORDS)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, which: int, element: Any) -> Any:
    data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
    return builder.bitcast(data, element.as_pointer())


def _slot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(_address(context, builder, signature, arguments, 0, _VECTOR), [index])


def _no_rows(_: Any) -> Any:
    return _ROW_SET(), lambda *_: ir.Constant(_VECTOR, [0] * WORDS)


def _load(_: Any, sets: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_slot(context, builder, signature, arguments), align=8)

    return _ROW_SET(sets, index), generate


def _store(_: Any, sets: Any, index: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _slot(context, builder, signature, arguments), align=8)

    return types.void(sets, index, rows), generate


def _spread(_: Any, planes: Any, codes: Any) -> Any:
    """Set bit `p` of `codes[row]` where the row is in `planes[p]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits, octets = (ir.VectorType(ir.IntType(width), _ROWS_AT_ONCE) for width in (1, 8))
        source = _address(context, builder, signature, arguments, 0, ir.IntType(_ROWS_AT_ONCE))
        target = _address(context, builder, signature, arguments, 1, octets)
        parts = ROWS // _ROWS_AT_ONCE
        before, loop, after = builder.block, builder.append_basic_block("part"), builder.append_basic_block("done")
        builder.branch(loop)
        builder.position_at_end(loop)
        part, code = builder.phi(_INDEX), ir.Constant(octets, [0] * _ROWS_AT_ONCE)
        for plane in range(PLANES):
            word = builder.load(builder.gep(source, [builder.add(part, _INDEX(plane * parts))]))
            mask = builder.sext(builder.bitcast(word, bits), octets)
            code = builder.or_(code, builder.and_(mask, ir.Constant(octets, [1 << plane] * _ROWS_AT_ONCE)))
        builder.store(code, builder.gep(target, [part]), align=1)
        following = builder.add(part, _INDEX(1))
        part.add_incoming(_INDEX(0), before)
        part.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, _INDEX(parts)), loop, after)
        builder.position_at_end(after)

    return types.void(planes, codes), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def typed(_: Any, one: Any, other: Any) -> Any:
        return _ROW_SET(one, other), lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments)

    apply = intrinsic(typed)
    overload(operation)(lambda one, other: (lambda one, other: apply(one, other)) if one == _ROW_SET else None)


no_rows, load, store, spread = map(intrinsic, (_no_rows, _load, _store, _spread))
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
