"""Send a decision's writes, many at once and at a bounded rate.

`apply` returns only when each write is answered, so the next snapshot shows them all.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf

import structlog

from provisor.kube import Conflict, KubeError, NotFound, Rejected, TooManyRequests
from provisor.model.actions import CreateMachine, Write
from provisor.model.writes import Answer, Result

log = structlog.get_logger(__name__)

_THREADS = 12
_PER_SECOND = 500.0
# Writes that have not begun by then are left to the next decision, so that it is not kept waiting.
_TURN_SECONDS = 3.0


class Applier:
    def __init__(self, write: Callable[[Write], None], may_write: Callable[[], bool]) -> None:
        self._write, self._may_write = write, may_write
        self._pool = ThreadPoolExecutor(_THREADS, "write")
        self._pace = _Pace()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def apply(self, writes: Sequence[Write]) -> list[Answer]:
        ends = time.monotonic() + _TURN_SECONDS
        return list(self._pool.map(lambda write: self._send(write, ends), writes))

    def _send(self, write: Write, ends: float) -> Answer:
        # A plan is stored whole, since only another solve could bring back the rest.
        if time.monotonic() > ends and not isinstance(write, CreateMachine):
            return Answer(write, Result.UNSENT)
        self._pace.wait()
        if not self._may_write():
            return Answer(write, Result.UNSENT)
        try:
            self._write(write)
        except KubeError as error:
            return Answer(write, _result_of(error), str(error))
        except Exception as error:
            log.exception("a write failed with an internal error", action=type(write).__name__)
            return Answer(write, Result.UNKNOWN, f"internal error: {error!r}")
        return Answer(write, Result.DONE)


def _result_of(error: KubeError) -> Result:
    if isinstance(error, Conflict | NotFound):
        return Result.STALE
    if isinstance(error, TooManyRequests):
        return Result.THROTTLED
    return Result.REFUSED if isinstance(error, Rejected) else Result.UNKNOWN


class _Pace:
    """Lets a second's worth of writes through at once, and the rest at a steady rate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = -inf

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now - 1) + 1 / _PER_SECOND
            delay = self._next - now
        if delay > 0:
            time.sleep(delay)
