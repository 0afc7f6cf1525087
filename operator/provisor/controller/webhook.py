"""The admission webhook that holds a group's pods back. Every replica serves it."""

import threading
from collections.abc import AsyncIterator
from typing import Any

import kopf

from provisor.api.gate_webhook import GATE_PATH, needs_gate
from provisor.controller.config import Config, Webhook
from provisor.controller.metrics import Metrics
from provisor.model.keys import GANG_GATE

_RELOAD_SECONDS = 5.0  # between looks at the certificate's files, which Kopf loads again when they change


def install(
    registry: kopf.OperatorRegistry,
    settings: kopf.OperatorSettings,
    config: Config,
    webhook: Webhook,
    metrics: Metrics,
) -> threading.Event:
    """Returns an event that is set once it listens. Its configuration is the installer's, and outlives us."""
    listening = threading.Event()
    server = kopf.WebhookServer(
        addr=None if config.address in ("", "::") else config.address,
        port=webhook.port,
        certfile=webhook.certificate,
        pkeyfile=webhook.key,
        file_check_interval=_RELOAD_SECONDS,
    )

    async def serve(review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        async for address in server(review):
            listening.set()
            yield address

    settings.admission.server = serve

    @kopf.on.mutate("", "v1", "pods", id=GATE_PATH.lstrip("/"), operations=["CREATE"], registry=registry)
    async def gate(body: kopf.Body, patch: kopf.Patch, dryrun: bool, **_: Any) -> None:
        if config.gates and needs_gate(body, body.metadata.namespace or "", webhook.exempt):
            patch.spec["schedulingGates"] = [*(body.spec.get("schedulingGates") or ()), {"name": GANG_GATE}]
            metrics.pods_gated.inc(not dryrun)

    return listening
