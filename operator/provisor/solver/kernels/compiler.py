"""Compile all kernels into one object file that needs nothing of numba, and write it where it is told.

Each kernel gets an entry that takes the tuple of its arguments. That reads them through Python's stable C
interface, checks each array against its annotation, and runs the kernel without the interpreter's lock.
"""

import gc
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import numba as _numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

from provisor.solver.kernels import arguments, jit, library

numba: Any = _numba  # Its extension interfaces carry few annotations.
# Without reference counts a call between kernels costs what it would in C.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_NOT_FOR_PYTHON = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def type_of(annotation: Any) -> Any:
    if annotation in (int, bool):
        return numba.typeof(annotation())
    if hasattr(annotation, "_fields"):
        fields = [type_of(each) for each in annotation.__annotations__.values()]
        return arguments.Reference(numba.types.NamedTuple(fields, annotation))
    array, *notes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
    dtype = next((each for each in notes if isinstance(each, np.dtype)), None)
    item = numba.from_dtype(np.dtype(get_args(get_args(array)[1])[0]) if dtype is None else dtype)
    dimensions = next((each for each in notes if isinstance(each, int)), 1)
    return numba.types.Array(item, dimensions, "C") if dimensions else item


@jit.inner
def _or_zero(count: int | None) -> int:
    if count is None:
        return 0
    return count


def _entry(kernel: Callable[..., Any]) -> Any:
    kinds = numba.types.Tuple(
        [type_of(each) for name, each in kernel.__annotations__.items() if name != "return"]
    )
    run = numba.njit(**_NOT_FOR_PYTHON)(kernel)
    unpack, pointer = arguments.unpacker(kinds), numba.types.voidptr
    let_go = numba.types.ExternalFunction("PyEval_SaveThread", pointer())
    take_back = numba.types.ExternalFunction("PyEval_RestoreThread", numba.void(pointer))

    def enter(given: Any) -> Any:
        wrong, values = unpack(given)
        if wrong:
            return -wrong
        thread = let_go()
        count = run(*values)
        take_back(thread)
        return _or_zero(count)

    return numba.cfunc(numba.int64(pointer), **_OPTIONS)(enter)


def compiled() -> bytes:
    package = import_module(str(__package__))
    for each in pkgutil.iter_modules(package.__path__):
        if each.name != "compiler":
            import_module(f"{__package__}.{each.name}")
    for function in jit.INNER:
        numba.extending.register_jitable(**_NOT_FOR_PYTHON)(function)
    whole, *others = map(_module, jit.KERNELS)
    for module in others:
        whole.link_in(module)
    whole.link_in(_aborting([each.name for each in whole.functions if each.name.startswith("numba_")]))
    entries = {f"kernel_{each.__name__}" for each in jit.KERNELS}
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name not in entries and not value.name.startswith("llvm."):
            value.linkage = "internal"
    machine = library.target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(whole, passes)
    return bytes(machine.emit_object(whole))


def _module(kernel: Callable[..., Any]) -> Any:
    entry = _entry(kernel)
    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = f"kernel_{kernel.__name__}"
    return module


def _aborting(names: list[str]) -> Any:
    """In the place of numba's helpers, which only report an exception. No kernel raises one."""
    module, kind = ir.Module(), ir.FunctionType(ir.VoidType(), [])
    abort = ir.Function(module, kind, "abort")
    for name in names:
        builder = ir.IRBuilder(ir.Function(module, kind, name).append_basic_block())
        builder.call(abort, [])
        builder.unreachable()
    return llvm.parse_assembly(str(module))


if __name__ == "__main__":
    gc.disable()
    library.version()
    Path(sys.argv[1]).write_bytes(library.sealed(compiled()))
