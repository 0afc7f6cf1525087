"""Keep launches within EC2's rate for CreateFleet, which all callers in an account share."""

import threading
import time
from collections.abc import Callable

from provisor.cloud.provider import Clock

_BURST, _PER_SECOND = 25, 4.0  # EC2's defaults are 50 and 5


class Pacer:
    def __init__(self, clock: Clock, sleep: Callable[[float], object] = time.sleep) -> None:
        self._clock, self._sleep, self._lock = clock, sleep, threading.Lock()
        self._repaid_at = 0.0  # when the calls made so far would have been made at the steady rate

    def wait(self) -> None:
        with self._lock:
            now = self._clock()
            self._repaid_at = max(now, self._repaid_at) + 1 / _PER_SECOND
            delay = self._repaid_at - now - _BURST / _PER_SECOND
        self._sleep(max(0.0, delay))

    def throttled(self) -> None:
        """EC2 has refused a call, so there is no burst left."""
        with self._lock:
            self._repaid_at = max(self._repaid_at, self._clock() + _BURST / _PER_SECOND)
