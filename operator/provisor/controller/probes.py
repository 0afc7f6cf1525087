"""Serve /healthz, /readyz and /metrics on one port."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from provisor.model.errors import ProvisorError

Probe = Callable[[], str | None]  # what is wrong, if anything


def listen(address: str, port: int, flag: str) -> socket.socket:
    both = address in ("", "::") and socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise ProvisorError(
            f"cannot listen on {address or '*'}:{port}: {error.strerror}; "
            f"choose another {flag} or --bind-address"
        ) from None


async def serve(
    listener: socket.socket, healthy: Probe, ready: Probe, registry: CollectorRegistry
) -> web.AppRunner:
    async def metrics(_: web.Request) -> web.Response:
        text = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", _answer(healthy)),
            web.get("/readyz", _answer(ready)),
            web.get("/metrics", metrics),
        ]
    )
    runner = web.AppRunner(app, handle_signals=False, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner


def _answer(probe: Probe) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problem = probe()
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    return answer
