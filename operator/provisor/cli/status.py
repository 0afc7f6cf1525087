"""`provisor status`: the health of an install, once or as a live view."""

import time
from contextlib import nullcontext, suppress
from enum import StrEnum
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from provisor.cli import options, providers
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput, ProvisorError

if TYPE_CHECKING:
    from provisor.kube import Client

_FRAME_SECONDS, _CHECK_SECONDS, _LOG_WIDTH = 1.0, 15.0, 160


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Show each node's fill and price, until Ctrl-C.")
    ] = False,
    output: Annotated[Format, typer.Option("--output", "-o", help="How it is written.")] = Format.TABLE,
    catalog: options.CatalogFile = None,
    kubeconfig: providers.Kubeconfig = None,
) -> None:
    """Check the install, and give each fault with its fix. The exit status is 1 if there is one."""
    if (watch and output != Format.TABLE) or (catalog and not watch):
        cause = "--watch draws a table" if watch else "--catalog prices the nodes of --watch"
        raise InvalidInput(cause=cause, fix="leave out --output" if watch else "add --watch")
    from provisor.api.files import load_catalog
    from provisor.controller.status import checks
    from provisor.kube import Client
    from provisor.report import status as reports

    prices = load_catalog(catalog) if catalog else None
    client = Client.connect(kubeconfig)
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(client, prices)
        return
    install = checks.check_install(client)
    store, refused = checks.read_once(client)
    findings = [*install.with_cluster(install.snapshot(store)), *refused]
    options.write((reports.as_json if output == Format.JSON else reports.as_table)(findings))
    if reports.faults(findings):
        raise typer.Exit(1)


def _watch(client: "Client", prices: Catalog | None) -> None:
    """Redrawn in place on a terminal. Anywhere else, printed again whenever it changes."""
    from dataclasses import replace

    from msgspec import structs
    from rich.console import Console
    from rich.live import Live

    from provisor.analysis.health import Finding, Level
    from provisor.controller.logs import LogFormat, LogLevel, configure
    from provisor.controller.status import checks
    from provisor.model.values import FrozenMap
    from provisor.report.status import board

    configure(LogFormat.TEXT, LogLevel.ERROR)
    console, install, printed = Console(highlight=False), checks.check_install(client), ""

    def check_again() -> None:
        nonlocal install
        while True:
            time.sleep(_CHECK_SECONDS)
            try:
                install = checks.check_install(client)
            except ProvisorError as error:
                lost = Finding("cluster", Level.FAULT, f"this view is out of date: {error}")
                install = replace(install, findings=[lost])

    Thread(target=check_again, daemon=True).start()
    live = Live(console=console, auto_refresh=False)
    with checks.following(client) as cache, live if console.is_interactive else nullcontext():
        while True:
            cache.absorb()
            snapshot = structs.replace(
                install.snapshot(cache.store), catalogs=FrozenMap({"": prices} if prices else {})
            )
            findings, currency = (
                install.with_cluster(snapshot),
                prices.currency if prices else install.currency,
            )
            if console.is_interactive:
                bars = not console.options.ascii_only
                live.update(board(snapshot, findings, currency, console.height, bars=bars), refresh=True)
            else:
                console.width = _LOG_WIDTH
                with console.capture() as frame:
                    console.print(board(snapshot, findings, currency, None, bars=False))
                if frame.get() != printed:
                    printed = frame.get()
                    options.write("\n".join(map(str.rstrip, printed.split("\n"))))
            time.sleep(_FRAME_SECONDS)
