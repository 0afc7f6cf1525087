"""The leader's Kopf handlers: each Provisioner's conditions and finalizer.

A handler minds one object. Whether a PodGroup or Queue is sound depends on others, so that is the loop's.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any

import kopf
import structlog

from provisor.api.schema import with_condition
from provisor.cloud.readiness import IN_STOCK, READY, stock_of
from provisor.controller import kopf_setup
from provisor.controller.loop import Loop
from provisor.controller.patches import guarded
from provisor.kube import Client, Conflict, KubeError, NotFound, kinds
from provisor.model.keys import FINALIZER, GROUP, VERSION

log = structlog.get_logger(__name__)

_POLL_SECONDS = 0.5
_RESTART_SECONDS = 5.0


class _NoHistory(kopf.DiffBaseStorage):
    """No handler asks what changed, so users' objects need not carry a copy of themselves."""

    def fetch(self, *, body: kopf.Body) -> kopf.BodyEssence:
        return self.build(body=body)

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return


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
        self._thread.join(_RESTART_SECONDS)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                asyncio.run(self._operate())
            except Exception as error:
                # Kopf gives up after a long outage of the API server. The loop does not, and nor may these.
                log.warning("the resource handlers stopped, and are started again", error=repr(error))
            self._stopped.wait(_RESTART_SECONDS)

    async def _operate(self) -> None:
        settings = kopf_setup.quiet_settings()
        settings.persistence.finalizer = FINALIZER
        settings.persistence.diffbase_storage = _NoHistory()
        settings.persistence.progress_storage = kopf.AnnotationsProgressStorage(prefix=GROUP)
        settings.process.ultimate_exiting_timeout = None
        settings.queueing.exit_timeout = 0.1
        registry = kopf_setup.registry_for(self._client)
        provisioners = GROUP, VERSION, kinds.PROVISIONER.plural
        kopf.timer(*provisioners, id="ready", interval=_POLL_SECONDS, registry=registry)(self._show_readiness)
        kopf.on.delete(*provisioners, id="machines", registry=registry)(self._outlast_machines)
        await kopf_setup.operate(registry, settings, until=self._stopped)

    async def _show_readiness(self, body: kopf.Body, name: str, uid: str, **_: Any) -> None:
        generation, version = body["metadata"]["generation"], body["metadata"]["resourceVersion"]
        if (verdict := self._loop.cloud.monitor.readiness.verdict(name, uid, generation)) is None:
            return
        before = list(body.status.get("conditions") or ())
        after = with_condition(before, "Ready", verdict == READY, verdict, time.time(), generation)
        seen = self._loop.snapshot.provisioners if self._loop.snapshot else ()
        for stock in (stock_of(each, time.time()) for each in seen if each.uid == uid):
            after = with_condition(after, "InStock", stock == IN_STOCK, stock, time.time(), generation)
        if after == before or not self._may_write():
            return
        # Not through Kopf's patch, which has no version and would overwrite the conditions of others.
        patch = guarded({"status": {"conditions": after}}, version)
        try:
            await asyncio.to_thread(self._client.patch, kinds.PROVISIONER, name, patch, subresource="status")
        except (Conflict, NotFound):
            return  # The next call has the newer version.
        except KubeError as error:
            log.warning("a condition was not written", error=str(error))
            await asyncio.sleep(_RESTART_SECONDS)

    async def _outlast_machines(self, name: str, uid: str, **_: Any) -> None:
        """A drain needs the Provisioner's grace period, and `kubectl delete` waits for the bill to stop."""
        while not (self._may_write() and self._is_emptied(name, uid)):
            await asyncio.sleep(_POLL_SECONDS)

    def _is_emptied(self, name: str, uid: str) -> bool:
        # Only once the loop has seen the deletion is it sure to buy no more.
        snapshot = self._loop.snapshot
        return (
            snapshot is not None
            and not any(each.uid == uid and each.deleted is None for each in snapshot.provisioners)
            and not any(each.provisioner == name for each in snapshot.machines)
        )
