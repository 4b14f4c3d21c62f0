"""Packs: a few floats that compiled code adds and multiplies as one number.

Left to itself the compiler guards each short loop with overlap checks and ends it one element at a time,
which costs more than the arithmetic below a hundred features. LLVM splits a pack to fit any processor,
and `target` gives the widths at which the pieces stay in registers.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from tdlab.arrays import Floats
from tdlab.engines.target import CACHE_LINE_BYTES

_FLAGS = ("reassoc", "contract")
_INT32 = ir.IntType(32)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Zeros that start on a cache line, so that no pack straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return np.frombuffer(memory, dtype, size // np.dtype(dtype).itemsize, start).reshape(shape)


class _Pack(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Pack({dtype}, {lanes})")

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}f{self.dtype.bitwidth}"


register_model(_Pack)(lambda manager, pack: models.PrimitiveModel(manager, pack, pack.vector))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of `array[index]`, the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _down_column(context: Any, builder: Any, kind: Any, field: Any, lane: Any) -> list[Any]:
    top, (rows, lanes) = builder.gep(context.make_array(kind)(context, builder, field).data, [lane]), kind.shape
    return [builder.gep(top, [lane.type(row * lanes)]) for row in range(rows)]


def _is_constant_zero(builder: Any, value: Any) -> Any:
    known = _call(builder, "llvm.is.constant.f64", ir.IntType(1), value)
    return builder.and_(known, builder.fcmp_ordered("==", value, value.type(0.0)))


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """A pack of zeros, of the array's dtype. The number of lanes must be a constant."""
    pack = _Pack(array.dtype, lanes.literal_value)
    return pack(array, lanes), lambda *_: pack.vector(None)


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The pack that starts at `array[index]`, as wide as `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, like.vector.as_pointer()), align=4)

    return like(array, index, like), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, like: Any, count: Any) -> Any:
    """As `load`, but only `count` entries are read, and the rest are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = _repeat(builder, builder.trunc(arguments[3], _INT32), like.lanes)
        mask = builder.icmp_signed("<", wanted.type(list(range(like.lanes))), wanted)
        address = builder.bitcast(_address(context, builder, signature, arguments), like.vector.as_pointer())
        name = f"llvm.masked.load.{like.suffix}.p0"
        return _call(builder, name, like.vector, address, _INT32(4), mask, like.vector(None))

    return like(array, index, like, types.intp), generate


@intrinsic
def lane(_: Any, pack: Any, at: Any) -> Any:
    """One entry of a pack."""
    return pack.dtype(pack, types.intp), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def with_lane(_: Any, pack: Any, value: Any, at: Any) -> Any:
    """The pack with one entry replaced."""
    signature = pack(pack, pack.dtype, types.intp)
    return signature, lambda _, builder, __, arguments: builder.insert_element(*arguments)


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """Write a whole pack from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), pack.vector.as_pointer())
        builder.store(arguments[2], address, align=4)

    return types.none(array, index, pack), generate


@intrinsic
def total(_: Any, pack: Any) -> Any:
    """The sum of a pack's entries."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element, name = pack.vector.element, f"llvm.vector.reduce.fadd.{pack.suffix}"
        result = _call(builder, name, element, element(-0.0), arguments[0], fastmath=_FLAGS)
        return context.cast(builder, result, pack.dtype, types.float64)

    return types.float64(pack), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.none(array, index), generate


@intrinsic
def is_absent(_: Any, coefficient: Any) -> Any:
    """Whether the compiler can tell that a coefficient is always zero, as those that a rule doesn't set are.

    LLVM never copies this test into the arms of a branch, so a zero on just one arm doesn't count.
    """
    return types.boolean(types.float64), lambda _, builder, __, arguments: _is_constant_zero(builder, *arguments)


@intrinsic
def column(_: Any, field: Any, lane: Any) -> Any:
    """`field[:, lane]` as a tuple. The field is part of a record, so its shape is a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.load(address) for address in _down_column(context, builder, field, *arguments)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(field.dtype, field.shape[0])(field, types.intp), generate


@intrinsic
def put_column(_: Any, field: Any, lane: Any, values: Any) -> Any:
    """Write a tuple of floats to `field[:, lane]`, but for those that are absent."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _down_column(context, builder, field, *arguments[:2])
        for address, value in zip(addresses, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            with builder.if_then(builder.not_(_is_constant_zero(builder, value))):
                builder.store(value, address)

    return types.none(field, types.intp, values), generate


@intrinsic
def square_root(_: Any, pack: Any) -> Any:
    name = f"llvm.sqrt.{pack.suffix}"
    return pack(pack), lambda _, builder, __, arguments: _call(builder, name, pack.vector, *arguments)


def _define(operation: Any, instruction: str) -> None:
    """Define an operation between two packs, or a pack and a number."""

    def result_type(left: Any, right: Any) -> Any:
        packs = {kind for kind in (left, right) if not isinstance(kind, types.Float)}
        return packs.pop() if len(packs) == 1 and isinstance(next(iter(packs)), _Pack) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pack = signature.return_type
        operands = [
            value if kind == pack else _repeat(builder, context.cast(builder, value, kind, pack.dtype), pack.lanes)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return getattr(builder, instruction)(*operands, flags=_FLAGS)

    type_callable(operation)(lambda _: result_type)
    for kinds in ((_Pack, _Pack), (types.Float, _Pack), (_Pack, types.Float)):
        lower_builtin(operation, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
