"""`provisor fake-cloud`: play the kubelets of the fake cloud's instances."""

import logging
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import structlog
import typer
import yaml

from provisor.cloud.fake import crds
from provisor.cloud.fake.kubelets import Kubelets
from provisor.kube import Client


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def fake_cloud(
    kubeconfig: Annotated[Path | None, typer.Option(help="The cluster; by default, as for kubectl.")] = None,
    log_format: Annotated[LogFormat, typer.Option(help="How log lines are written.")] = LogFormat.TEXT,
    print_crds: Annotated[bool, typer.Option("--crds", help="Print the fake cloud's CRDs and exit.")] = False,
) -> None:
    """Turn the fake cloud's instances into Nodes that run pods, with no containers."""
    if print_crds:
        typer.echo(yaml.safe_dump_all(crds(), sort_keys=False), nl=False)
        return
    _log_as(log_format)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    kubelets = Kubelets(Client.connect(kubeconfig))
    try:
        kubelets.start()
        logging.getLogger(__name__).info("ready")
        while True:
            signal.pause()
    finally:
        kubelets.stop()


def _log_as(form: LogFormat) -> None:
    handler = logging.StreamHandler()
    steps = structlog.processors
    render = steps.JSONRenderer() if form == LogFormat.JSON else structlog.dev.ConsoleRenderer(colors=False)
    chain = [steps.add_log_level, steps.TimeStamper("iso"), steps.format_exc_info]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=chain))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
