"""What lets the engine read as plain Python and run as fast as C.

A numpy array costs numba seven words and a reference count at each call. A `Table` costs one word.
With NUMBA_DISABLE_JIT=1 the same code runs uncompiled, with every index checked.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types

Row = TypeVar("Row")
Function = TypeVar("Function", bound=Callable[..., Any])

Flag = Annotated[bool, np.bool_]
Byte = Annotated[int, np.int8]
Index = Annotated[int, np.int32]
Long = Annotated[int, np.int64]
Real = Annotated[float, np.float64]

NONE = -1
"""The index of no row."""
NEVER = 1 << 62
"""A time, or a count, that is not reached."""
_LINE_BYTES = 64
"""Of the processor's cache."""
_HUGE_BYTES = 2 << 20


def step(function: Function) -> Function:
    """Marks a function as part of the engine. It may not allocate, and may not call itself."""
    extending.register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)
    return function


def layout(row: type) -> np.dtype[Any]:
    """The record that a class's annotations describe."""
    hints = get_type_hints(row, include_extras=True)
    return np.dtype([(name, *hint.__metadata__) for name, hint in hints.items()], align=True)


def _zeros(size: int) -> np.ndarray:
    """They start at a line of the cache. Many get huge pages, which numpy asks for only from 4 MiB on."""
    unit = _LINE_BYTES if size < _HUGE_BYTES // 16 else _HUGE_BYTES
    space = np.zeros(size + 2 * unit, np.uint8)
    return space[-space.ctypes.data % unit :][:size]


class Table(Generic[Row]):
    """Rows of one layout. Each field starts as its class's default, or else as 0."""

    def __init__(self, row: type[Row], length: int) -> None:
        kind = layout(row)
        self.rows: Any = _zeros(length * kind.itemsize).view(kind).view(np.recarray)
        """All of them, for numpy."""
        self.address: int = self.rows.ctypes.data
        for name in self.rows.dtype.names:
            if hasattr(row, name):
                self.rows[name] = getattr(row, name)

    def __getitem__(self, index: int) -> Row:
        if index < 0:
            raise IndexError(f"there is no row {index}")
        return self.rows[index]


def record(row: type[Row], **values: Any) -> Row:
    """One row on its own."""
    table = Table(row, 1)
    for name, value in values.items():
        table.rows[name] = value
    return table[0]


class _TableType(types.Type):
    def __init__(self, row: Any) -> None:
        self.row = row
        super().__init__(f"Table({row})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return "Table", ()


@extending.typeof_impl.register(Table)
def _type_of(table: Table[Any], context: Any) -> _TableType:
    return _TableType(numba.from_dtype(table.rows.dtype))


extending.register_model(_TableType)(extending.models.OpaqueModel)


@extending.unbox(_TableType)
def _unbox(kind: Any, table: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(table, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return extending.NativeValue(pointer)


@extending.intrinsic
def _row(typing: Any, table: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offset = builder.mul(values[1], context.get_constant(types.intp, table.row.size))
        return builder.bitcast(builder.gep(values[0], [offset]), context.get_value_type(table.row))

    return table.row(table, types.intp), lower


@extending.overload(operator.getitem, jit_options={"_nrt": False, "forceinline": True}, strict=False)
def _get_row(table: Any, index: Any) -> Any:
    def get(table: Any, index: Any) -> Any:
        return _row(table, index)

    return get if isinstance(table, _TableType) else None


def prefetch(table: Table[Any], index: int, size: int = 1) -> None:
    """Tells the processor that the first bytes of a row, which need not exist, are wanted soon."""


@extending.intrinsic
def _prefetch(typing: Any, row: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_writing, into_every_level, of_data = map(word, (1, 3, 1))
        byte = builder.gep(builder.bitcast(values[0], pointer), [values[1]])
        builder.call(function, [byte, for_writing, into_every_level, of_data])
        return context.get_dummy_value()

    return types.void(row, types.intp), lower


@extending.overload(prefetch, jit_options={"_nrt": False, "forceinline": True}, strict=False)
def _compiled_prefetch(table: Any, index: Any, size: Any = 1) -> Any:
    def compiled(table: Any, index: Any, size: Any = 1) -> None:
        for offset in range(0, size - 1, _LINE_BYTES):
            _prefetch(table[index], offset)
        _prefetch(table[index], size - 1)

    return compiled


def call(function: int, first: int, second: int, third: int, fourth: int) -> int:
    """Calls the C function at an address."""
    return int(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(function)(first, second, third, fourth))


@extending.intrinsic
def _call(typing: Any, function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 4)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 5), lower


@extending.overload(call, jit_options={"_nrt": False})
def _compiled_call(function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def compiled(function: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
        return _call(function, first, second, third, fourth)

    return compiled
