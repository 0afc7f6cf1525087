"""Get the solver ready for a command. Until it is compiled, a small problem is interpreted."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from provisor import solver
from provisor.cli.options import notify
from provisor.solver.kernels import library
from provisor.solver.kernels.jit import interpreted
from provisor.solver.kernels.library import is_compiled

MOST_PODS = 200
MOST_SECONDS = 15.0  # of interpreting, after which the compiler is the better bet
_WAIT = "compiling the solver, which takes up to a minute the first time"
_RETRY_SECONDS = 600  # a compiler that began longer ago was interrupted


def warm_solver() -> None:
    """A minute of silence on a newcomer's first command would look like a hang."""
    if not is_compiled():
        notify([_WAIT])
    solver.warm()


@contextmanager
def solver_for(pods: int) -> Iterator[None]:
    if pods > MOST_PODS or is_compiled():
        warm_solver()
        yield
        return
    deadline, interpreting = time.process_time() + MOST_SECONDS, True

    def still() -> bool:
        nonlocal interpreting
        if interpreting and time.process_time() >= deadline:
            interpreting = False
            notify([_WAIT])
        return interpreting

    with interpreted(still):
        yield
    if _claim_compiling():
        with suppress(OSError):
            _compile_in_background()
            notify(["compiling the solver in the background, once, so that later commands are faster"])


def _claim_compiling() -> bool:
    """False if another command has begun it, or if the result could not be kept."""
    for folder in library.cache_folders():
        mark = folder / "compiling"
        with suppress(OSError):
            if mark.exists() and time.time() - mark.stat().st_mtime < _RETRY_SECONDS:
                return False
            folder.mkdir(parents=True, exist_ok=True)
            mark.touch()
            return True
    return False


def _compile_in_background() -> None:
    # It holds none of our pipes, so that nothing which reads our output waits for it.
    subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    solver.warm()
