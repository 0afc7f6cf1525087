"""What both of a replica's Kopf operators share: the one that always runs, and the leader's."""

import asyncio
import threading
from dataclasses import asdict
from typing import Any

import kopf

from provisor.controller.config import identity
from provisor.kube import Client


def registry_for(client: Client) -> kopf.OperatorRegistry:
    """A registry that logs in as `client` does, afresh whenever a token has expired."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**_: Any) -> kopf.ConnectionInfo:
        return kopf.ConnectionInfo(**asdict(client.credentials()))

    return registry


def quiet_settings() -> kopf.OperatorSettings:
    """Kopf posts no events, takes no part in the election, and needs no right to read CRDs."""
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.peering.standalone = True
    settings.scanning.disabled = True
    settings.networking.request_timeout = 30
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    return settings


async def operate(
    registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings, until: threading.Event
) -> None:
    # Kopf would wait for `until` on a pool thread, which would keep the process from exiting after a signal.
    stop = asyncio.Event()

    async def relay() -> None:
        while not until.is_set():
            await asyncio.sleep(0.2)
        stop.set()

    relaying = asyncio.create_task(relay())
    # Given no identity, Kopf looks up the user's name, and a container's uid often has none.
    name: Any = identity()
    await kopf.operator(registry=registry, settings=settings, clusterwide=True, identity=name, stop_flag=stop)
    relaying.cancel()
