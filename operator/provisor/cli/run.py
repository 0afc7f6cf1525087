"""`provisor run`: the operator."""

import ssl
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from provisor.api.gate_webhook import EXEMPT_NAMESPACES
from provisor.api.units import read_duration
from provisor.cli import options, providers
from provisor.controller.config import Config, Webhook
from provisor.controller.logs import LogFormat, LogLevel, configure
from provisor.model.errors import InvalidInput
from provisor.model.settings import Timeouts

TIMEOUTS = {name.replace("_", "-"): name for name in Timeouts.__struct_fields__}


class Volcano(StrEnum):
    AUTO = "auto"
    OWNER = "owner"
    OBSERVER = "observer"


def _serving(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Ports and logs", **more)


def run(
    provider: providers.ProviderName = "fake",
    catalog: options.CatalogFile = None,
    provider_option: providers.ProviderOptions = None,
    cluster_name: providers.ClusterName = "",
    region: providers.Region = "",
    kubeconfig: providers.Kubeconfig = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Decide and report; write only a Lease.")] = False,
    paused: Annotated[
        bool, typer.Option("--paused", help="Remove and replace no node by choice. Buying goes on.")
    ] = False,
    no_steering: Annotated[
        bool, typer.Option("--no-steering", help="Never patch a pod: no reservations, and no gang gate.")
    ] = False,
    observe_volcano: Annotated[
        bool, typer.Option("--observe-volcano", help="The same as --volcano observer.")
    ] = False,
    overcommit_factor: options.OvercommitFactors = None,
    max_machines: options.MaxMachines = None,
    max_cost_per_hour: options.MaxCostPerHour = None,
    savings_plan: options.SavingsPlans = None,
    priority_cutoff: options.PriorityCutoff = options.DEFAULT_CUTOFF,
    pay_for_preferences: options.PayForPreferences = False,
    batch_idle: Annotated[
        str, typer.Option(metavar="DURATION", help="Solve once no pod has arrived for this long.")
    ] = "1s",
    batch_max: Annotated[
        str, typer.Option(metavar="DURATION", help="Solve this long after the first pod, at the latest.")
    ] = "10s",
    timeout: Annotated[
        list[str] | None, typer.Option(metavar="NAME=DURATION", help=f"Repeatable: {', '.join(TIMEOUTS)}.")
    ] = None,
    bind_address: Annotated[
        str,
        _serving(
            "Where both ports listen; by default on every IPv4 and IPv6 address.",
            metavar="IP",
            show_default=False,
        ),
    ] = Config.address,
    probe_port: Annotated[
        int, _serving("Serves /healthz, /readyz and /metrics.", metavar="PORT", min=1, max=65535)
    ] = Config.probe_port,
    webhook_port: Annotated[
        int | None, _serving("Serves the gang webhook at /gate.", metavar="PORT", min=1, max=65535)
    ] = None,
    webhook_cert: Annotated[
        Path | None, _serving("The webhook's certificate, as PEM.", metavar="FILE")
    ] = None,
    webhook_key: Annotated[Path | None, _serving("Its private key.", metavar="FILE")] = None,
    exempt_namespace: Annotated[
        list[str] | None, _serving("Never gated, besides kube-system; repeatable.", metavar="NAME")
    ] = None,
    log_format: Annotated[LogFormat, _serving("How log lines are written.")] = LogFormat.TEXT,
    log_level: Annotated[LogLevel, _serving("The least level that is logged.")] = LogLevel.INFO,
    volcano: Annotated[
        Volcano | None,
        typer.Option(
            help="Who admits Volcano's groups: provisor (owner), a Volcano scheduler (observer), or that "
            "scheduler while one is found (auto, the default).",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Run the operator: buy machines for pending pods, and give them back."""
    if observe_volcano and volcano not in (None, Volcano.OBSERVER):
        raise InvalidInput(
            field="--observe-volcano", cause=f"it contradicts --volcano {volcano}", fix="give one of the two"
        )
    volcano = Volcano.OBSERVER if observe_volcano else volcano or Volcano.AUTO
    settings = options.settings(
        overcommit=overcommit_factor,
        pay_for_preferences=pay_for_preferences,
        priority_cutoff=priority_cutoff,
        max_machines=max_machines,
        max_cost=max_cost_per_hour,
        savings_plans=savings_plan,
        steering=not no_steering,
        paused=paused,
        observe_volcano=volcano is Volcano.OBSERVER,
        detect_volcano=volcano is Volcano.AUTO,
        timeouts=_timeouts(timeout or []),
    )
    config = Config(
        settings,
        shadow,
        duration(batch_idle, "--batch-idle"),
        duration(batch_max, "--batch-max"),
        bind_address,
        probe_port,
        _webhook(webhook_port, webhook_cert, webhook_key, exempt_namespace or []),
    )
    configure(log_format, log_level)
    from provisor.kube import Client

    client = Client.connect(kubeconfig)
    cloud = providers.open_provider(
        provider,
        client,
        catalog=catalog,
        options=provider_option,
        cluster_name=cluster_name,
        region=region,
        read_only=shadow,
    )
    from provisor.controller.lease_settings import Published
    from provisor.controller.replica import Replica

    published = Published(settings, provider, cluster_name, region, catalog.name if catalog else "")
    Replica(client, cloud, config, published).run()


def duration(text: str, flag: str) -> float:
    try:
        return read_duration(text)
    except InvalidInput as error:
        raise error.within(field=flag) from None


def _timeouts(pairs: list[str]) -> Timeouts:
    chosen = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if name not in TIMEOUTS:
            raise InvalidInput(
                field="--timeout",
                cause=f"there is no timeout named {name!r}",
                fix=f"write NAME=DURATION with one of {', '.join(TIMEOUTS)}",
            )
        chosen[TIMEOUTS[name]] = seconds = duration(text, f"--timeout {name}")
        if seconds <= 0:
            raise InvalidInput(
                field=f"--timeout {name}", cause="it is 0", fix="give it some time, such as 30s"
            )
    return Timeouts(**chosen)


def _webhook(
    port: int | None, certificate: Path | None, key: Path | None, exempt: list[str]
) -> Webhook | None:
    if not (port or certificate or key):
        return None
    if not (port and certificate and key):
        raise InvalidInput(
            cause="the webhook needs --webhook-port, --webhook-cert and --webhook-key",
            fix="give all three, or none",
        )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "they are not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidInput(
            field="--webhook-cert",
            cause=f"cannot load {certificate} and {key}: {cause}",
            fix="give a PEM certificate and its unencrypted key",
        ) from None
    return Webhook(port, certificate, key, (*EXEMPT_NAMESPACES, *exempt))
