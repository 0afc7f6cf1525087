"""How many addresses each subnet has left, counting those that new instances' pods are about to take."""

import threading
from collections.abc import Iterable, Mapping

from provisor.cloud.provider import Clock

_FULL_SECONDS = 180.0
_IN_FLIGHT_SECONDS = 240.0  # for a node to boot, its pods to start, and EC2's count to be read again


class Addresses:
    """Any thread may use it. Hold `lock` from choosing a subnet until its addresses are claimed."""

    def __init__(self, clock: Clock) -> None:
        self.lock = threading.RLock()
        self._clock = clock
        self._listed: dict[str, int] = {}
        self._full: dict[str, float] = {}  # subnet -> until when it is passed over
        self._claims: dict[str, tuple[float, Mapping[str, int]]] = {}  # by launch: until when, and by subnet

    def listed(self, free: Mapping[str, int]) -> None:
        with self.lock:
            self._listed |= free

    def mark_full(self, subnet: str) -> None:
        with self.lock:
            self._full[subnet] = self._clock() + _FULL_SECONDS

    def claim(self, launch_id: str, by_subnet: Mapping[str, int]) -> None:
        """Replaces the launch's earlier claim."""
        with self.lock:
            now = self._clock()
            self._claims = {key: claim for key, claim in self._claims.items() if claim[0] > now}
            self._claims[launch_id] = now + _IN_FLIGHT_SECONDS, by_subnet

    def is_open(self, subnet: str) -> bool:
        with self.lock:
            return self._listed.get(subnet, 0) > 0 and self._full.get(subnet, 0.0) <= self._clock()

    def free(self, subnet: str) -> int:
        with self.lock:
            now = self._clock()
            claimed = sum(each.get(subnet, 0) for until, each in self._claims.values() if until > now)
            return max(0, self._listed[subnet] - claimed) if self.is_open(subnet) else 0

    def emptiest(self, subnets: Iterable[str]) -> str | None:
        return min(subnets, key=lambda each: (-self.free(each), each), default=None)
