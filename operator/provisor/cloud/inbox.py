"""The cloud's notices, from their arrival until their instance is gone."""

from collections.abc import Iterable

from provisor.cloud.ledger import Ledger
from provisor.model.instances import Notice
from provisor.model.machines import Machine

_Key = tuple[str, str]


class Inbox:
    """A notice is acknowledged only once a crash could no longer lose it. Not thread-safe."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._notices: dict[_Key, Notice] = {}
        self._received: dict[_Key, float] = {}
        self._open: set[_Key] = set()
        self._handled: set[_Key] = set()

    def current(self) -> tuple[Notice, ...]:
        return tuple(each for each in self._notices.values() if self._ledger.is_live(each.instance_id))

    def receive(self, notices: Iterable[Notice], now: float) -> None:
        for notice in notices:
            key = notice.instance_id, notice.kind
            self._notices.setdefault(key, notice)
            self._received.setdefault(key, now)
            self._open.add(key)

    def decided(self, machines: Iterable[Machine]) -> None:
        """A deleted Machine is the durable record that its notice was acted on."""
        if self._open:
            going = {machine.status.instance_id for machine in machines if machine.deleted is not None}
            self._handled |= {key for key in self._open if key[0] in going or self._notices[key].advisory}

    def to_acknowledge(self) -> list[Notice]:
        return [self._notices[key] for key in sorted(self._open) if key in self._handled or self._gone(key)]

    def acknowledged(self, notices: Iterable[Notice]) -> None:
        self._open -= {(notice.instance_id, notice.kind) for notice in notices}

    def forget(self, visibility: float) -> None:
        for key in [key for key in self._notices if key not in self._open and self._gone(key, visibility)]:
            del self._notices[key], self._received[key]
            self._handled.discard(key)

    def _gone(self, key: _Key, margin: float = 0.0) -> bool:
        """Whether the instance has ended, or was missing from a listing that began after the notice came."""
        if key[0] in self._ledger.instances:
            return not self._ledger.is_live(key[0])
        listed_at = self._ledger.listed_at
        return listed_at is not None and listed_at > self._received[key] + margin
