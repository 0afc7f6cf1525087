"""The leader's Kopf handlers, which validate Provisioners, PodGroups and Queues and set their conditions.

A handler minds one object. Whatever depends on other objects, such as a group's admission, is the loop's.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kopf
import structlog

from provisor.api.podgroups import read_pod_group
from provisor.api.provisioners import read_provisioner
from provisor.api.queues import read_queue
from provisor.api.schema import with_condition
from provisor.cloud.readiness import IN_STOCK, READY, hidden, stock_of
from provisor.controller import kopf_setup
from provisor.controller.loop import Loop
from provisor.controller.patches import guarded
from provisor.kube import Body, Client, Conflict, Kind, KubeError, NotFound, kinds
from provisor.model.keys import FINALIZER, GROUP, VERSION
from provisor.model.reasons import Code, Reason

log = structlog.get_logger(__name__)

_RETRY_SECONDS = 5.0
_MOST_TRIES = 12
_MOST_WRITES = 2  # at once, so that a backlog of groups leaves the API server's attention to the loop
_VALID = Reason(Code.VALID, "its spec is valid")
_PROBLEMS: dict[Kind, Callable[[Body], str]] = {
    kinds.POD_GROUP: lambda body: read_pod_group(body).problem,
    kinds.QUEUE: lambda body: read_queue(body).problem,
}


class _NoHistory(kopf.DiffBaseStorage):
    """No handler asks what changed, so users' objects need not carry a copy of themselves."""

    def fetch(self, *, body: kopf.Body) -> kopf.BodyEssence:
        return self.build(body=body)

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return


class _Signal:
    """Wakes every coroutine that waits on it. Any thread may send it."""

    def __init__(self) -> None:
        self._loop, self.next = asyncio.get_running_loop(), asyncio.Event()

    def send(self) -> None:
        with suppress(RuntimeError):  # The handlers have stopped.
            self._loop.call_soon_threadsafe(self._set)

    def _set(self) -> None:
        sent, self.next = self.next, asyncio.Event()
        sent.set()


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)


class Handlers:
    """A Kopf operator on a thread of its own, so that it can start with the leadership and end with it."""

    def __init__(self, client: Client, loop: Loop, may_write: Callable[[], bool]) -> None:
        self._client, self._loop, self._may_write = client, loop, may_write
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="handlers", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(_RETRY_SECONDS)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                asyncio.run(self._operate())
            except Exception as error:
                # Kopf gives up after a long outage of the API server. The loop does not, and nor may these.
                log.warning("the resource handlers stopped, and are started again", error=repr(error))
            self._stopped.wait(_RETRY_SECONDS)

    async def _operate(self) -> None:
        self._changed, self._decided, self._writing = _Signal(), _Signal(), asyncio.Semaphore(_MOST_WRITES)
        self._loop.on_readiness, self._loop.on_decision = self._changed.send, self._decided.send
        settings = kopf_setup.quiet_settings()
        settings.persistence.finalizer = FINALIZER
        settings.persistence.diffbase_storage = _NoHistory()
        settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=GROUP)
        settings.process.ultimate_exiting_timeout = None
        settings.queueing.exit_timeout = 0.1
        registry = kopf_setup.registry_for(self._client)
        provisioners = GROUP, VERSION, kinds.PROVISIONER.plural
        kopf.on.event(*provisioners, id="changed", registry=registry)(self._on_provisioner)
        kopf.daemon(*provisioners, id="ready", cancellation_timeout=1, registry=registry)(
            self._show_readiness
        )
        kopf.on.delete(*provisioners, id="machines", registry=registry)(self._outlast_machines)
        for kind in _PROBLEMS:
            kopf.on.event(GROUP, VERSION, kind.plural, id=kind.plural, param=kind, registry=registry)(
                self._validate
            )
        await kopf_setup.operate(registry, settings, until=self._stopped)

    async def _on_provisioner(self, **_: Any) -> None:
        self._loop.wake()
        self._changed.send()

    async def _validate(self, body: kopf.Body, event: kopf.RawEvent, param: Any = None, **_: Any) -> None:
        """Set the `Valid` condition of a PodGroup or Queue, once for each generation of its spec."""
        generation, before = body["metadata"]["generation"], list(body.status.get("conditions") or ())
        judged = (each.get("observedGeneration") for each in before if each.get("type") == "Valid")
        if event["type"] != "DELETED" and generation in judged:
            return
        self._loop.wake()
        if event["type"] != "DELETED":
            problem = _PROBLEMS[param](dict(body))
            reason = Reason(Code.INVALID_SPEC, problem) if problem else _VALID
            conditions = with_condition(before, "Valid", not problem, reason, time.time(), generation)
            for _try in range(_MOST_TRIES):
                if await self._store(param, body, conditions):
                    break
                await asyncio.sleep(_RETRY_SECONDS)

    async def _show_readiness(self, body: kopf.Body, stopped: kopf.DaemonStopped, **_: Any) -> None:
        """Keep a Provisioner's conditions current: on an edit, the provider's answer, or an outage's end."""
        while not stopped:
            changed, provisioner, now = self._changed.next, read_provisioner(dict(body)), time.time()
            generation, readiness = provisioner.generation, self._loop.cloud.monitor.readiness
            verdict = readiness.verdict(provisioner.name, provisioner.uid, generation)
            if provisioner.problem:
                verdict = Reason(Code.INVALID_SPEC, provisioner.problem)
            stored = True
            if verdict is not None:
                catalog = self._loop.cloud.monitor.tracker.catalogs().get(provisioner.name)
                stock, before = stock_of(provisioner, now, catalog), list(body.status.get("conditions") or ())
                after = with_condition(before, "Ready", verdict == READY, verdict, now, generation)
                after = with_condition(after, "InStock", stock == IN_STOCK, stock, now, generation)
                stored = after == before or await self._store(kinds.PROVISIONER, body, after)
            ends = min((outage.until - now for outage in hidden(provisioner, now)), default=None)
            await _wait(changed, ends if stored else _RETRY_SECONDS)

    async def _store(self, kind: Kind, body: kopf.Body, conditions: list[Body]) -> bool:
        """Write an object's conditions. Returns false if that has to be tried again.

        Kopf's own patch has no version, and would overwrite the conditions of others.
        """
        patch = guarded({"status": {"conditions": conditions}}, body["metadata"]["resourceVersion"])
        name, namespace = body["metadata"]["name"], body["metadata"].get("namespace")
        async with self._writing:
            if not self._may_write():
                return False
            try:
                await asyncio.to_thread(
                    self._client.patch, kind, name, patch, namespace, subresource="status"
                )
            except (Conflict, NotFound):
                return True  # An event with the newer version follows.
            except KubeError as error:
                log.warning("a condition was not written", error=str(error))
                return False
        return True

    async def _outlast_machines(self, name: str, uid: str, **_: Any) -> None:
        """Hold a deleted Provisioner until its Machines are gone.

        A drain needs its grace period, and `kubectl delete` then waits for the bill to stop.
        """
        decided = self._decided.next
        while not (self._may_write() and self._is_emptied(name, uid)):
            await _wait(decided, _RETRY_SECONDS)
            decided = self._decided.next

    def _is_emptied(self, name: str, uid: str) -> bool:
        # Only once the loop has seen the deletion is it sure to buy no more.
        snapshot = self._loop.snapshot
        return (
            snapshot is not None
            and not any(each.uid == uid and each.deleted is None for each in snapshot.provisioners)
            and not any(each.provisioner == name for each in snapshot.machines)
        )
