"""How kernels are compiled, called and cached. Set NUMBA_DISABLE_JIT=1 to step through them as Python."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import caching, cgutils, codegen, compiler, registry
from numba.core.typing.templates import AttributeTemplate

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Numba's extension interfaces carry few annotations.
_numba: Any = numba
_extending: Any = extending
_cgutils: Any = cgutils
_HERE = Path(__file__).parent
# Without reference counts a call between kernels costs what it would in C.
_OPTIONS = {"nopython": True, "nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the result on disk."""
    if _numba.config.DISABLE_JIT:
        return function
    compiled: Any = _Dispatcher(function, targetoptions=dict(_OPTIONS))
    compiled._cache = _Cache(function)
    return cast(F, compiled)


def inner(function: F) -> F:
    """Compile a function that only kernels call."""
    if _numba.config.DISABLE_JIT:
        return function
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    return cast(F, _InnerDispatcher(function, targetoptions=options, pipeline_class=_InnerCompiler))


def by_reference(record: T) -> T:
    """A NamedTuple of arrays as one pointer. By value, every call would copy hundreds of words."""
    return record


class _Dispatcher(registry.CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each constant argument compiles a copy of its own.
        plain = tuple(_numba.types.unliteral(each) for each in args)
        return cast(Any, super()).get_call_template(plain, kws)


class _Unoptimised(codegen.JITCodeLibrary):
    """Code that is only ever linked into a kernel. Numba would optimise it anew at each level of calls."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        library = cast(Any, _Unoptimised)(target.codegen(), "inner")
        cast(Any, super()).__init__(typing, target, library, *rest)
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda _, name, env: name)


class _InnerDispatcher(_Dispatcher):
    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres


class _Reference(numba.types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        cast(Any, super()).__init__(f"reference({record.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.record


class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: Any, name: str) -> Any:  # type: ignore[override]
        fields = reference.record.fields
        return reference.record[fields.index(name)] if name in fields else None


def _model(models: Any, reference: Any) -> Any:
    pointer = models.lookup(reference.record).get_value_type().as_pointer()
    return _extending.models.PrimitiveModel(models, reference, pointer)


def _read_field(context: Any, builder: Any, reference: Any, pointer: Any, name: str) -> Any:
    return builder.load(_cgutils.gep_inbounds(builder, pointer, 0, reference.record.fields.index(name)))


def _type_reference(context: Any) -> Any:
    return lambda record: _Reference(record)


def _take_reference(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _cgutils.alloca_once_value(builder, args[0])


_numba.core.datamodel.default_manager.register(_Reference, _model)
_extending.infer_getattr(_Fields)
_extending.lower_getattr_generic(_Reference)(_read_field)
_extending.type_callable(by_reference)(_type_reference)
_extending.lower_builtin(by_reference, _numba.types.BaseNamedTuple)(_take_reference)


def digest(folder: Path) -> str:
    """Names the sources of all kernels. Numba alone would miss a change in a file that a kernel calls."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return blake2b(sources + numba.__version__.encode(), digest_size=8).hexdigest()


@cache
def cache_folders() -> tuple[Path, ...]:
    """Where compiled kernels are looked for, and saved in the first that can be written."""
    chosen = _numba.config.CACHE_DIR
    roots = [*([Path(chosen)] if chosen else []), _HERE / "__pycache__"]
    with suppress(RuntimeError):  # a container's user may have no home
        roots.append(Path.home() / ".cache" / "provisor")
    return tuple(root / f"kernels-{digest(_HERE)}" for root in roots)


class _Cache(caching.NullCache):
    """Numba's own cache refuses to read from a folder that it cannot write to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"

    def _files(self, signature: Any, context: Any) -> list[tuple[Any, Path]]:
        target = repr((signature, context.codegen().magic_tuple(), _numba.config.PYVERSION))
        name = f"{self._name}-{blake2b(target.encode(), digest_size=8).hexdigest()}"
        index: Any = caching.IndexDataCacheFile
        return [(index(str(folder), name, name), folder) for folder in cache_folders()]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for file, _ in self._files(sig, target_context):
            with suppress(OSError):
                if saved := file.load(self._name):
                    return cast(Any, compiler.CompileResult)._rebuild(target_context, *saved)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        for file, folder in self._files(sig, cres.target_context):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                file.save(self._name, cres._reduce())
                return
