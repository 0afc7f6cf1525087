"""`provisor fake-cloud`: play the kubelets of the fake cloud's instances."""

import logging
import signal
import sys
from typing import Annotated

import typer
import yaml

from provisor.cli.providers import Kubeconfig
from provisor.controller.logs import LogFormat, configure


def fake_cloud(
    kubeconfig: Kubeconfig = None,
    log_format: Annotated[LogFormat, typer.Option(help="How log lines are written.")] = LogFormat.TEXT,
    print_crds: Annotated[bool, typer.Option("--crds", help="Print the fake cloud's CRDs and exit.")] = False,
) -> None:
    """Turn the fake cloud's instances into Nodes that run pods, with no containers."""
    from provisor.cloud.fake import crds
    from provisor.cloud.fake.kubelets import Kubelets
    from provisor.kube import Client

    if print_crds:
        typer.echo(yaml.safe_dump_all(crds(), sort_keys=False), nl=False)
        return
    configure(log_format)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    kubelets = Kubelets(Client.connect(kubeconfig))
    try:
        kubelets.start()
        logging.getLogger(__name__).info("ready")
        while True:
            signal.pause()
    finally:
        kubelets.stop()
