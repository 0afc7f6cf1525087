"""How arguments reach compiled code: arrays through the buffer protocol, and their tuples by reference."""

from itertools import count
from typing import Any

import numba as _numba
from llvmlite import ir

numba: Any = _numba  # Its extension interfaces carry few annotations.
_extending, _types, _cgutils = numba.extending, numba.types, numba.core.cgutils

_BYTE, _INT, _SIZE = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER = _BYTE.as_pointer()
# Python's Py_buffer: buf, obj, len, itemsize, readonly, ndim, format, shape, strides, suboffsets, internal.
_BUFFER = ir.LiteralStructType(
    [_POINTER, _POINTER, _SIZE, _SIZE, _INT, _INT, _POINTER, _SIZE.as_pointer(), *[_POINTER] * 3]
)
_DATA, _ITEM_SIZE, _DIMENSIONS, _FORMAT, _SHAPE = 0, 3, 5, 6, 7
_CONTIGUOUS, _WITH_FORMAT = 0x8, 0x4


class Reference(_numba.types.Type):
    """A NamedTuple of arrays as one pointer. By value, every call would copy hundreds of words."""

    def __init__(self, record: Any) -> None:
        self.record = record
        _types.Type.__init__(self, f"reference({record.instance_class.__name__})")


class _Fields(_numba.core.typing.templates.AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Any, name: str) -> Any:  # type: ignore[override]
        return dict(zip(reference.record.fields, reference.record, strict=True)).get(name)


def _model(models: Any, reference: Any) -> Any:
    pointer = models.lookup(reference.record).get_value_type().as_pointer()
    return _extending.models.PrimitiveModel(models, reference, pointer)


def _read_field(context: Any, builder: Any, reference: Any, pointer: Any, name: str) -> Any:
    for argument in builder.function.args:
        if argument.type == pointer.type:
            argument.add_attribute("noalias")  # A store to an array then does not have the fields read again.
    return builder.load(_cgutils.gep_inbounds(builder, pointer, 0, reference.record.fields.index(name)))


_extending.register_model(Reference)(_model)
_extending.infer_getattr(_Fields)
_extending.lower_getattr_generic(Reference)(_read_field)


def unpacker(kinds: Any) -> Any:
    """An intrinsic from a Python tuple to the number of its first wrong part, or 0, and its values."""
    returned = _types.Tuple([_types.int64, kinds])

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        reader = _Reader(context, builder)
        values = reader.values(kinds, given[0])
        return context.make_tuple(builder, returned, [builder.load(reader.wrong), values])

    return _extending.intrinsic(lambda typing, given: (returned(given), generate))


class _Reader:
    """Writes the code. A buffer is released at once, since the caller's tuple keeps its array alive."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder, self._numbers = context, builder, count(1)
        self._view = _cgutils.alloca_once(builder, _BUFFER)
        self.wrong = _cgutils.alloca_once_value(builder, _SIZE(0))

    def _call(self, name: str, result: Any, *given: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in given])
        return self._builder.call(_cgutils.get_or_insert_function(self._builder.module, kind, name), given)

    def values(self, kinds: Any, given: Any) -> Any:
        parts = [
            self._value(kind, self._call("PyTuple_GetItem", _POINTER, given, _SIZE(at)))
            for at, kind in enumerate(kinds)
        ]
        return self._context.make_tuple(self._builder, kinds, parts)

    def _value(self, kind: Any, given: Any) -> Any:
        builder = self._builder
        if isinstance(kind, Reference):
            return _cgutils.alloca_once_value(builder, self.values(kind.record, given))
        number, model = next(self._numbers), self._context.get_value_type(kind)
        value = _cgutils.alloca_once(builder, model)
        with builder.if_then(builder.icmp_signed("==", builder.load(self.wrong), _SIZE(0))):
            if isinstance(kind, _types.Array | _types.Record):
                builder.store(_SIZE(number), self.wrong)
                self._buffer(kind, given, value)
            else:
                whole = self._call("PyLong_AsLongLong", _SIZE, given)
                builder.store(self._context.cast(builder, whole, _types.int64, kind), value)
                failed = _cgutils.is_not_null(builder, self._call("PyErr_Occurred", _POINTER))
                builder.store(builder.select(failed, _SIZE(number), _SIZE(0)), self.wrong)
        return builder.load(value)

    def _buffer(self, kind: Any, given: Any, value: Any) -> None:
        context, builder = self._context, self._builder
        item, dimensions = (kind.dtype, kind.ndim) if isinstance(kind, _types.Array) else (kind, 0)
        size, plain = context.get_abi_sizeof(context.get_data_type(item)), not isinstance(item, _types.Record)
        flags = _INT(_CONTIGUOUS | _WITH_FORMAT * plain)

        def field(at: int) -> Any:
            return builder.load(_cgutils.gep_inbounds(builder, self._view, 0, at))

        failed = self._call("PyObject_GetBuffer", _INT, given, self._view, flags)
        with builder.if_then(builder.icmp_signed("==", failed, _INT(0))):
            right = builder.and_(
                builder.icmp_signed("==", field(_ITEM_SIZE), _SIZE(size)),
                builder.icmp_signed("==", field(_DIMENSIONS), _INT(dimensions)),
            )
            if plain:  # Floats are as long as integers.
                test = "==" if isinstance(item, _types.Float) else "!="
                right = builder.and_(
                    right, builder.icmp_signed(test, builder.load(field(_FORMAT)), _BYTE(ord("d")))
                )
            with builder.if_then(right):
                builder.store(_SIZE(0), self.wrong)
                shape = [builder.load(builder.gep(field(_SHAPE), [_SIZE(at)])) for at in range(dimensions)]
                data = builder.bitcast(field(_DATA), context.get_data_type(item).as_pointer())
                builder.store(self._array(kind, data, shape, size) if dimensions else data, value)
            self._call("PyBuffer_Release", ir.VoidType(), self._view)

    def _array(self, kind: Any, data: Any, shape: list[Any], size: int) -> Any:
        strides = [_SIZE(size)]
        for length in reversed(shape[1:]):
            strides.insert(0, self._builder.mul(strides[0], length))
        array = self._context.make_array(kind)(self._context, self._builder)
        self._context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=_SIZE(size), meminfo=None
        )
        return array._getvalue()
