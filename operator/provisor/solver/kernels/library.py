"""The kernels as one object file: find it or have it compiled, load it, and call into it.

Loading takes LLVM alone, which is a fraction of the time and memory that numba takes.
"""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from provisor.model.errors import ProvisorError

DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
_HERE = Path(__file__).parent
_FILE = f"{sys.platform}-{platform.machine()}.o"
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)
_loading = threading.Lock()


def digest(folder: Path) -> str:
    """Names the sources of all kernels, and of their compiler."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return blake2b(sources, digest_size=8).hexdigest()


@cache
def version() -> str:
    """The digest of the sources as this process first found them."""
    return digest(_HERE)


@cache
def cache_folders() -> tuple[Path, ...]:
    """Where the object file is looked for, and saved in the first that can be written."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    roots = [*([Path(chosen)] if chosen else []), _HERE / "__pycache__"]
    with suppress(RuntimeError):  # a container's user may have no home
        roots.append(Path.home() / ".cache" / "provisor")
    name = f"kernels-{version()}"
    return tuple(root / name for root in roots)


def saved() -> bytes | None:
    """The first copy that is whole."""
    for folder in cache_folders():
        with suppress(OSError):
            if code := _unsealed((folder / _FILE).read_bytes()):
                return code
    return None


def is_compiled() -> bool:
    return DISABLED or saved() is not None


def save(content: bytes) -> None:
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _FILE).write_bytes(content)
            return


def sealed(code: bytes) -> bytes:
    """With a checksum that also covers the sources. LLVM ends the process when it meets a damaged file."""
    return code + blake2b(code, key=version().encode()).digest()


def _unsealed(content: bytes) -> bytes | None:
    code = content[: -blake2b.MAX_DIGEST_SIZE]
    return code if sealed(code) == content else None


def _compile() -> bytes:
    """In a process of its own, which takes numba's memory and settings with it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # The compiler optimises the whole once. Numba would optimise a function anew at each level of calls.
    environment |= {"NUMBA_OPT": "0", "NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-P", "-m", f"{__package__}.compiler", file.name]
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        content = file.read()
    if not (code := _unsealed(content)):
        said = done.stderr.decode(errors="replace").strip() or f"it ended with status {done.returncode}"
        cause = said if done.returncode else "its sources changed meanwhile; try again"
        raise ProvisorError(f"the solver could not be compiled: {cause}")
    save(content)
    return code


def target_machine() -> Any:
    """Any processor of this architecture."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)


@cache
def _engine() -> Any:
    from llvmlite import binding as llvm

    code, machine = saved() or _compile(), target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def _entry(name: str) -> Any:
    with _loading:
        return _ENTRY(_engine().get_function_address(f"kernel_{name}"))


def call(name: str, given: tuple[Any, ...]) -> int:
    """A kernel returns a count or nothing. Its entry returns minus the number of an array that is wrong."""
    result: int = _entry(name)(given)
    if result < 0:
        raise TypeError(f"argument or field {-result} of the kernel {name} is not as it is annotated")
    return result
