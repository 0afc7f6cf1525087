"""One process of the operator. Each serves probes and the webhook; the holder of the Lease also decides."""

import asyncio
import gc
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

import kopf
import structlog
from msgspec.structs import replace

from provisor import solver
from provisor.cloud import Provider
from provisor.controller import kopf_setup, probes, webhook
from provisor.controller.config import Config, identity
from provisor.controller.handlers import Handlers
from provisor.controller.lease_settings import Published, refuse_a_second_installation
from provisor.controller.loop import Loop
from provisor.controller.metrics import Metrics
from provisor.controller.read_cluster import require_crds
from provisor.controller.vitals import Vitals
from provisor.kube import Client, Elector, Rejected, kinds
from provisor.model.errors import ProvisorError

log = structlog.get_logger(__name__)

_POLL_SECONDS = 0.2
_STALLED_SECONDS = 600.0


class Replica:
    def __init__(self, client: Client, provider: Provider, config: Config, published: Published) -> None:
        self._client, self._provider, self._config = client, provider, config
        self._published, self._known = published, Vitals()
        self._metrics = Metrics("shadow" if config.shadow else "active")
        self._metrics.read_from(requests=lambda: client.requests)
        self._elector = Elector(
            client, config.lease, client.namespace, identity(), annotations=self._annotations
        )
        self._metrics.leader.set_function(self._elector.holds)
        self._warm, self._ending = threading.Event(), threading.Event()
        self._webhook_listens: threading.Event | None = None
        self._loop: Loop | None = None
        self._failure: Exception | None = None
        self._campaign = threading.Thread(target=self._take_part, name="campaign", daemon=True)

    def run(self) -> None:
        """Returns after SIGTERM or Ctrl-C, and raises if the Lease was lost."""
        require_crds(self._client)
        with suppress(Rejected):
            me = self._client.create(kinds.SELF_REVIEW, {"metadata": {}})["status"]["userInfo"]
            self._known = Vitals(me.get("username", ""), tuple(me.get("groups", ())))
        if not self._config.shadow:
            refuse_a_second_installation(self._client)
        config, registry, settings = (
            self._config,
            kopf_setup.registry_for(self._client),
            kopf_setup.quiet_settings(),
        )
        listener = probes.listen(config.address, config.probe_port, "--probe-port")
        if config.webhook:
            probes.listen(config.address, config.webhook.port, "--webhook-port").close()
            self._webhook_listens = webhook.install(registry, settings, config, config.webhook, self._metrics)

        @kopf.on.startup(registry=registry)
        async def start(memo: kopf.Memo, **_: Any) -> None:
            memo.probes = await probes.serve(listener, self._illness, self._obstacle, self._metrics.registry)
            self._campaign.start()

        @kopf.on.cleanup(registry=registry)
        async def end(memo: kopf.Memo, **_: Any) -> None:
            await memo.probes.cleanup()

        try:
            asyncio.run(kopf_setup.operate(registry, settings, until=self._ending))
        finally:
            self._ending.set()
            if self._warm.is_set():
                self._campaign.join()
        if self._failure:
            raise self._failure

    def _annotations(self) -> dict[str, str]:
        try:
            vitals = self._loop.vitals() if self._loop else self._known
        except Exception:  # A plug-in's bug must not cost the Lease.
            vitals = self._known
        signed = replace(vitals, user=self._known.user, groups=self._known.groups)
        return self._published.annotations() | signed.annotations()

    def _obstacle(self) -> str | None:
        if not self._warm.is_set():
            return "the solver's kernels are loading"
        if self._webhook_listens and not self._webhook_listens.is_set():
            return "the webhook is not listening yet"
        return None

    def _illness(self) -> str | None:
        if self._loop and time.monotonic() - self._loop.turned_at > _STALLED_SECONDS:
            return f"the loop has not turned for {_STALLED_SECONDS:.0f} s"
        return None

    def _take_part(self) -> None:
        try:
            solver.warm()
            # What is loaded by now stays, and the collector need not walk through it again and again.
            gc.freeze()
            self._warm.set()
            with ExitStack() as stack:
                self._elector.start()
                stack.callback(self._elector.stop)
                log.info(
                    "ready, and standing for election", lease=f"{self._client.namespace}/{self._config.lease}"
                )
                while not self._ending.is_set():
                    if self._elector.wait_elected(_POLL_SECONDS):
                        self._lead(stack)
        except Exception as error:
            self._failure = error
        finally:
            self._ending.set()

    def _lead(self, stack: ExitStack) -> None:
        log.info("leading", identity=self._elector.identity, shadow=self._config.shadow)
        # The cache is filled only now, so it shows all that the last leader wrote.
        self._loop = Loop(self._client, self._provider, self._config, self._metrics, self._elector.holds)
        parts: list[Loop | Handlers] = [self._loop]
        if not self._config.shadow:
            parts.append(Handlers(self._client, self._loop, self._elector.holds))
        for part in parts:
            part.start()
            stack.callback(part.stop)
        while not self._ending.wait(_POLL_SECONDS):
            if self._elector.lost.is_set():
                raise ProvisorError(
                    "another replica has taken the Lease, so this one ends; start it again to stand by"
                )
