"""Follow one kind by list and watch, and say whether what was delivered can be trusted."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import msgspec

from provisor.kube.client import Body, Client
from provisor.kube.errors import Forbidden, Gone, KubeError, NotFound, error_from
from provisor.kube.kinds import Kind

if TYPE_CHECKING:
    from urllib3 import HTTPResponse

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
# Short enough that a connection which died in silence is noticed, and spread so watches don't end together.
_WATCH_SECONDS = (60, 90)


class Sink(Protocol):
    """Receives objects as JSON bytes, on the watcher's thread. An item pins its whole page until copied."""

    def replace(self, items: list[msgspec.Raw], /) -> None:
        """These are all the objects; any other was deleted."""

    def update(self, item: msgspec.Raw, /) -> None:
        """This object was added or changed."""

    def remove(self, item: msgspec.Raw, /) -> None:
        """This object was deleted."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _Versioned(msgspec.Struct):
    metadata: _Version


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_versioned = msgspec.json.Decoder(_Versioned).decode


class Watcher:
    """A thread that keeps a sink equal to the cluster.

    A watch that ends in good order resumes from the last version. After any failure the kind is
    listed again, because a resumed watch gives no sign of when it has caught up. An `optional` kind
    that is not served counts as empty, and is looked for again every `recheck` seconds. So does a
    `dispensable` one that we have never been allowed to list.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind,
        sink: Sink,
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        optional: bool = False,
        dispensable: bool = False,
        recheck: float = 30.0,
    ) -> None:
        self.kind = kind
        self.error: str | None = None
        self.listed_version = ""  # of the listing that the sink was last given
        self._client = client
        self._sink = sink
        self._namespace = namespace
        self._selectors = {"labels": labels, "fields": fields}
        self._optional, self._dispensable, self._warned = optional, dispensable, False
        self._recheck = recheck
        self._synced = threading.Event()
        self._stopped = threading.Event()
        self._stream: HTTPResponse | None = None
        self._thread = threading.Thread(target=self._run, name=f"watch {kind.name}", daemon=True)

    @property
    def synced(self) -> bool:
        return self._synced.is_set()

    def wait_synced(self, timeout: float | None = None) -> bool:
        return self._synced.wait(timeout)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if stream := self._stream:
            # The stream may be closing by itself at this moment.
            with suppress(OSError, ValueError, RuntimeError):
                stream.shutdown()
        if self._thread.is_alive():
            self._thread.join(timeout=1.0)

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                self._list_and_follow()
            except Exception as error:
                # Even a fault in the sink must not end the thread and leave a frozen cache that looks synced.
                self._synced.clear()
                self._report(error)
                if time.monotonic() - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
                self._stopped.wait(pause * random.uniform(0.5, 1.0))
                pause = min(2 * pause, _LONGEST_PAUSE)
        self._synced.clear()

    def _report(self, error: Exception) -> None:
        if str(error) != self.error and not isinstance(error, Gone) and not self._stopped.is_set():
            log.warning(
                "not following %s: %s", self.kind.name, error, exc_info=not isinstance(error, KubeError)
            )
        self.error = str(error)

    def _list_and_follow(self) -> None:
        version = self._list()
        if version is None:
            self._mark_synced()
            self._stopped.wait(self._recheck)
            return
        while not self._stopped.is_set():
            began = time.monotonic()
            version = self._follow(version)
            # A proxy that ends every watch at once must not make this spin.
            self._stopped.wait(began + _FIRST_PAUSE - time.monotonic())

    def _list(self) -> str | None:
        """Hand the sink every object and return their version, or None for an absent optional kind."""
        try:
            listing = self._client.list_raw(self.kind, self._namespace, **self._selectors)
        except NotFound:
            if not self._optional:
                raise
            self._sink.replace([])
            return None
        except Forbidden as error:
            # An API server that is starting refuses for a moment, and what was listed has not gone.
            if not self._dispensable or self.listed_version:
                raise
            if not self._warned:
                log.warning("going on without %s: %s", self.kind.name, error)
            self._warned = True
            self._sink.replace([])
            return None
        self.listed_version = listing.version
        self._sink.replace(listing.items)
        return listing.version

    def _follow(self, version: str) -> str:
        seconds = random.randint(*_WATCH_SECONDS)
        with self._client.watch(
            self.kind, self._namespace, version=version, seconds=seconds, **self._selectors
        ) as stream:
            self._stream = stream
            if self._stopped.is_set():
                return version
            self._mark_synced()
            for line in _lines(stream.stream()):
                version = self._deliver(_decode_event(line))
        return version

    def _deliver(self, event: _Event) -> str:
        if event.type == "ERROR":
            raise error_from(f"watch {self.kind.name}", bytes(event.object))
        if event.type == "DELETED":
            self._sink.remove(event.object)
        elif event.type != "BOOKMARK":
            self._sink.update(event.object)
        return _decode_versioned(event.object).metadata.resource_version

    def _mark_synced(self) -> None:
        self.error = None
        self._synced.set()


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)


class Mirror:
    """A sink that keeps whole bodies, for kinds with few objects. Any thread may read it."""

    def __init__(self, on_change: Callable[[], object] | None = None) -> None:
        self._bodies: dict[tuple[str | None, str], Body] = {}
        self._on_change = on_change or (lambda: None)

    def items(self) -> list[Body]:
        return list(self._bodies.copy().values())

    def get(self, name: str, namespace: str | None = None) -> Body | None:
        return self._bodies.get((namespace, name))

    def replace(self, items: list[msgspec.Raw]) -> None:
        self._bodies = dict(map(_keyed, items))
        self._on_change()

    def update(self, item: msgspec.Raw) -> None:
        key, body = _keyed(item)
        self._bodies[key] = body
        self._on_change()

    def remove(self, item: msgspec.Raw) -> None:
        key, _ = _keyed(item)
        self._bodies.pop(key, None)
        self._on_change()


def _keyed(item: msgspec.Raw) -> tuple[tuple[str | None, str], Body]:
    body: Body = msgspec.json.decode(item)
    return (body["metadata"].get("namespace"), body["metadata"]["name"]), body
