"""Sets of rows, one bit a row, that a kernel can hold in vector registers.

Numba has no vector type of its own. These are LLVM's portable vectors, so they compile for any processor.
They use Numba's public extension API, and its undocumented context's `make_array`, `make_tuple` and `cast`.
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
LEVELS = 4
"""That `descend` takes at once. With more, a sparse tree's missing splits would cost more than loops do."""

_VECTOR = ir.VectorType(ir.IntType(64), WORDS)
_INDEX = ir.IntType(64)
_ROWS_AT_ONCE = 64
"""In `spread`: a byte for each fills a 512-bit register."""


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


def _descend(_: Any, tests: Any, splits: Any) -> Any:
    """For each of the `LEVELS` of a complete tree, the rows that turn right there.

    A row's turns so far, from the lowest bit, make its `path`. It turns right if it is in the set that starts at word
    `splits[2**level + path]` of `tests`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = _address(context, builder, signature, arguments, 0, _INDEX)
        starts = _address(context, builder, signature, arguments, 1, ir.IntType(32))

        def choose(place: int, turns: list[Any]) -> Any:
            if not turns:
                start = builder.zext(builder.load(builder.gep(starts, [_INDEX(place)])), _INDEX)
                return builder.load(builder.bitcast(builder.gep(words, [start]), _VECTOR.as_pointer()), align=8)
            left, right = choose(place, turns[:-1]), choose(place + 2 ** (len(turns) - 1), turns[:-1])
            return builder.xor(left, builder.and_(builder.xor(left, right), turns[-1]))

        turns: list[Any] = []
        for level in range(LEVELS):
            turns.append(choose(2**level, turns))
        return context.make_tuple(builder, signature.return_type, turns)

    return types.UniTuple(_ROW_SET, LEVELS)(tests, splits), generate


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
            with_bit = builder.or_(code, ir.Constant(octets, [1 << plane] * _ROWS_AT_ONCE))
            code = builder.select(builder.bitcast(word, bits), with_bit, code)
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


no_rows, load, store, descend, spread = map(intrinsic, (_no_rows, _load, _store, _descend, _spread))
_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")
