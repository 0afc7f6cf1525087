"""Make kernels that were compiled ahead of time usable on a read-only file system."""

import os
import shutil
from pathlib import Path

from provisor.model.errors import ProvisorError


def seed_cache() -> None:
    """Copy $PROVISOR_KERNELS to $NUMBA_CACHE_DIR, since numba ignores a cache that it cannot write."""
    built, cache = os.environ.get("PROVISOR_KERNELS"), os.environ.get("NUMBA_CACHE_DIR")
    if not built or not cache:
        return
    try:
        for source in Path(built).rglob("*.nb[ci]"):
            target = cache / source.relative_to(built)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                # A container that is killed here restarts on the same volume, and must not find half a file.
                partial = target.with_suffix(f".{os.getpid()}")
                shutil.copyfile(source, partial)
                partial.replace(target)
    except OSError as error:
        raise ProvisorError(
            f"cannot copy the compiled kernels to {cache}: {error.strerror}. "
            "Mount a writable volume there (docker run --tmpfs /tmp), or set NUMBA_CACHE_DIR."
        ) from error
