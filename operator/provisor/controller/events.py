"""Post Kubernetes events without repeats, and without holding up the writes that matter."""

import threading
import time
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import UTC, datetime
from math import inf

import structlog

from provisor.kube import Body, Client, KubeError, kinds
from provisor.model.actions import Notify
from provisor.model.cluster import Ref
from provisor.model.keys import API_VERSION
from provisor.model.reasons import Code

log = structlog.get_logger(__name__)

_OUR_KINDS = ("Provisioner", "Machine", "PodGroup", "Queue")
_PER_SECOND = 100.0
# In a large burst, telling every pod of its Machine would double our requests.
_NOMINATIONS_AT_ONCE, _NOMINATIONS_PER_SECOND = 200, 1.0
_MOST_WAITING = 20_000
_MOST_REMEMBERED = 200_000
_LONGEST_MESSAGE = 1024
# The API server keeps an event for an hour, so one that still holds is posted again before that.
SAME_AGAIN_SECONDS = 1800.0
# A message that quotes amounts changes with every purchase, and says nothing new each time.
REWORDED_AGAIN_SECONDS = 30.0


class Repeats:
    """Tells news from what was already said."""

    def __init__(self) -> None:
        self._said: OrderedDict[tuple[Ref, str], tuple[int, float]] = OrderedDict()

    def is_news(self, event: Notify, now: float) -> bool:
        key, wording = (event.ref, event.reason.code), hash(event.reason.message)
        if earlier := self._said.get(key):
            if earlier[0] == wording:
                quiet = SAME_AGAIN_SECONDS
            else:
                quiet = REWORDED_AGAIN_SECONDS if event.warning else 0.0
            if now < earlier[1] + quiet:
                return False
        self._said[key] = wording, now
        self._said.move_to_end(key)
        while (
            len(self._said) > _MOST_REMEMBERED
            or next(iter(self._said.values()))[1] + SAME_AGAIN_SECONDS < now
        ):
            self._said.popitem(last=False)
        return True


class Allowance:
    """Lets a burst through, and then a steady trickle."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._at = float(burst), -inf

    def take(self, now: float) -> bool:
        self._left, self._at = min(self._burst, self._left + max(0.0, now - self._at) * self._per_second), now
        if allowed := self._left >= 1:
            self._left -= 1
        return allowed


class Recorder:
    """Logs each piece of news, and posts it from a thread of its own. Warnings go first."""

    def __init__(self, client: Client | None, may_write: Callable[[], bool]) -> None:
        """With no client it only logs."""
        self._client, self._may_write = client, may_write
        self._repeats = Repeats()
        self._nominations = Allowance(_NOMINATIONS_AT_ONCE, _NOMINATIONS_PER_SECOND)
        self._urgent: deque[Notify] = deque(maxlen=_MOST_WAITING)
        self._routine: deque[Notify] = deque(maxlen=_MOST_WAITING)
        self._waiting = threading.Event()
        self._stopped = threading.Event()
        self._last_error = ""

    def start(self) -> None:
        if self._client:
            threading.Thread(target=self._run, args=[self._client], name="events", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._waiting.set()

    def record(self, event: Notify, now: float) -> None:
        if not self._repeats.is_news(event, now):
            return
        ref = event.ref
        # Pods come in thousands, and have their own events.
        say = log.debug if ref.kind == "Pod" else log.warning if event.warning else log.info
        name = "/".join(filter(None, (ref.kind, ref.namespace, ref.name)))
        say(event.reason.code, object=name, message=event.reason.message)
        if event.reason.code == Code.NOMINATED and not self._nominations.take(now):
            return
        (self._urgent if event.warning or ref.kind != "Pod" else self._routine).append(event)
        self._waiting.set()

    def _run(self, client: Client) -> None:
        while self._waiting.wait() and not self._stopped.is_set():
            self._waiting.clear()
            while (self._urgent or self._routine) and not self._stopped.is_set():
                began = time.monotonic()
                if self._may_write():
                    self._post(client, (self._urgent or self._routine).popleft())
                self._stopped.wait(began + 1 / _PER_SECOND - time.monotonic())

    def _post(self, client: Client, event: Notify) -> None:
        try:
            client.create(kinds.EVENT, _body(event))
        except KubeError as error:
            if type(error).__name__ != self._last_error:
                log.warning("events are being dropped", error=str(error))
            self._last_error = type(error).__name__
        else:
            self._last_error = ""


def _body(event: Notify) -> Body:
    ref, now = event.ref, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "metadata": {
            "name": f"{ref.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}",
            # Where kubectl looks for the events of an object that has no namespace.
            "namespace": ref.namespace or "default",
        },
        "involvedObject": {
            "apiVersion": ref.api_version or (API_VERSION if ref.kind in _OUR_KINDS else "v1"),
            "kind": ref.kind,
            "name": ref.name,
            "namespace": ref.namespace,
            "uid": ref.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason.code,
        "message": event.reason.message[:_LONGEST_MESSAGE],
        "source": {"component": "provisor"},
        "reportingComponent": "provisor",
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
