"""The cluster as the watches show it, with our own writes counted until they do.

Any thread may deliver. Only `absorb` changes the store, so a decision reads it without a lock.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from provisor.api.entries import Entry
from provisor.api.store import Store
from provisor.controller.watched import DISPENSABLE, OPTIONAL, REQUIRED, store_key
from provisor.kube import Body, Client, Kind, Watcher

Key = tuple[tuple[str, str], str, str]
Change = tuple[Entry | None, Entry | None]  # before, after

_RECHECK_SECONDS = 10.0


def _key(entry: Entry) -> Key:
    return entry.kind, entry.namespace, entry.name


def _number(version: str) -> int:
    """Versions of one kind grow with each write."""
    return int(version or 0)


class Cache:
    def __init__(self, on_delivery: Callable[[], None]) -> None:
        self.store = Store()
        self._on_delivery = on_delivery
        self._inbox: deque[Callable[[], Iterator[Change]]] = deque()
        # What we know from our own requests, by the version that the watch has yet to reach.
        self._ahead: dict[Key, int] = {}
        self._reached: dict[tuple[str, str], int] = {}  # by kind

    def listed(self, kind: Kind, items: list[msgspec.Raw], version: str) -> None:
        entries = [self.store.read(store_key(kind), item) for item in items]
        self._deliver(partial(self._replace, store_key(kind), entries, version))

    def watched(self, kind: Kind, item: msgspec.Raw, *, removed: bool = False) -> None:
        self._deliver(partial(self._follow, self.store.read(store_key(kind), item), removed))

    def answered(self, kind: Kind, body: Body | msgspec.Raw) -> None:
        """The API server's answer to our own request."""
        self._deliver(partial(self._assume, self.store.read(store_key(kind), body)))

    def missing(self, kind: Kind, namespace: str, name: str, uid: str) -> None:
        """The API server said that this object is gone."""
        self._deliver(partial(self._assume_gone, (store_key(kind), namespace, name), uid))

    def absorb(self) -> list[Change]:
        """Take in what has been delivered so far."""
        return [change for _ in range(len(self._inbox)) for change in self._inbox.popleft()()]

    def _deliver(self, step: Callable[[], Iterator[Change]]) -> None:
        self._inbox.append(step)
        self._on_delivery()

    def _follow(self, entry: Entry, removed: bool) -> Iterator[Change]:
        key = _key(entry)
        self._reached[entry.kind] = _number(entry.version)
        if _number(entry.version) < self._ahead.get(key, 0):
            return
        self._ahead.pop(key, None)
        if removed:
            yield self.store.remove(*key), None
        else:
            yield from self._put(entry)

    def _put(self, entry: Entry) -> Iterator[Change]:
        held = self.store.get(*_key(entry))
        if held is None or held.version != entry.version:
            yield self.store.put(entry), entry

    def _assume(self, entry: Entry) -> Iterator[Change]:
        key, version = _key(entry), _number(entry.version)
        # The watch can be quicker than the answer, and may even have seen the object go since.
        if version > max(self._ahead.get(key, 0), self._reached.get(entry.kind, 0)):
            self._ahead[key] = version
            yield from self._put(entry)

    def _assume_gone(self, key: Key, uid: str) -> Iterator[Change]:
        if (held := self.store.get(*key)) and held.uid == uid:
            self._ahead[key] = _number(held.version) + 1
            yield self.store.remove(*key), None

    def _replace(self, kind: tuple[str, str], entries: list[Entry], version: str) -> Iterator[Change]:
        self._reached[kind] = listed_at = _number(version)
        self._ahead = {key: at for key, at in self._ahead.items() if key[0] != kind or at > listed_at}
        present = {_key(entry) for entry in entries}
        for held in list(self.store.entries(kind)):
            if _key(held) not in present and _key(held) not in self._ahead:
                yield self.store.remove(*_key(held)), None
        for entry in entries:
            if _key(entry) not in self._ahead:
                yield from self._put(entry)


class _Feed:
    """A Watcher and its sink."""

    def __init__(self, client: Client, kind: Kind, cache: Cache) -> None:
        self._kind, self._cache = kind, cache
        self.watcher = Watcher(
            client,
            kind,
            self,
            optional=kind in OPTIONAL,
            dispensable=kind in DISPENSABLE,
            recheck=_RECHECK_SECONDS,
        )

    def replace(self, items: list[msgspec.Raw]) -> None:
        self._cache.listed(self._kind, items, self.watcher.listed_version)

    def update(self, item: msgspec.Raw) -> None:
        self._cache.watched(self._kind, item)

    def remove(self, item: msgspec.Raw) -> None:
        self._cache.watched(self._kind, item, removed=True)


def watchers(client: Client, cache: Cache) -> list[Watcher]:
    """One for each kind, not yet started."""
    return [_Feed(client, kind, cache).watcher for kind in (*REQUIRED, *OPTIONAL)]
