"""`provisor release` and `provisor uninstall`: free what is held, and move out."""

import sys
from typing import Annotated

import typer

from provisor.cli import providers
from provisor.model.errors import InvalidInput, ProvisorError


def release(
    kubeconfig: providers.Kubeconfig = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Undo what provisor has put on pods and nodes, when no operator is running."""
    from provisor.controller.release import gate_rules, open_nodes, restore_pods, ungate_pods
    from provisor.kube import Client, Forbidden

    client = Client.connect(kubeconfig)
    # Nodes first, so that a gang finds all its room open when its gates go.
    nodes, pods = open_nodes(client, dry_run=dry_run), ungate_pods(client, dry_run=dry_run)
    restored = restore_pods(client, dry_run=dry_run)
    lines = [
        *(f"node/{name} opened" for name in nodes.names),
        *(f"pod/{name} ungated" for name in pods.names),
        *(f"pod/{name} restored" for name in restored.names),
    ]
    for line in lines:
        typer.echo(f"{line} (dry run)" if dry_run else line)
    if errors := [*nodes.errors, *pods.errors, *restored.errors]:
        raise ProvisorError(f"{len(errors)} objects were not freed; the first: {errors[0]}")
    if not lines:
        typer.echo("provisor holds no pod and no node.")
    try:
        rules = gate_rules(client)
    except Forbidden:
        rules = []  # Only a hint depends on them.
    for kind, name in rules:
        typer.echo(f"note: {kind.kind} {name} still applies to new pods of groups", err=True)


def uninstall(
    drain: Annotated[
        bool, typer.Option("--drain", help="Drain every node and terminate its instance.")
    ] = False,
    keep_nodes: Annotated[
        bool, typer.Option("--keep-nodes", help="Leave the nodes running, no longer managed.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")] = False,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for the drain.")] = "30m",
    provider: providers.ProviderName = "",
    provider_option: providers.ProviderOptions = None,
    cluster_name: providers.ClusterName = "",
    region: providers.Region = "",
    kubeconfig: providers.Kubeconfig = None,
) -> None:
    """Delete all Provisioners and Machines, and leave no finalizer, gate, taint or cordon.

    Run it before `helm uninstall`. The cloud's flags default to those that the operator last ran with.
    """
    from provisor.cli.run import duration

    if drain == keep_nodes:
        raise InvalidInput(cause="say what becomes of the nodes", fix="give either --drain or --keep-nodes")
    seconds = duration(timeout, "--timeout")
    from provisor.controller.lease_settings import Published, published
    from provisor.controller.logs import LogFormat, LogLevel, configure
    from provisor.controller.uninstall import Uninstaller
    from provisor.kube import Client

    configure(LogFormat.TEXT, LogLevel.WARNING)
    client = Client.connect(kubeconfig)
    if sys.stdin.isatty() and not yes:
        fate = "terminate" if drain else "stop managing"
        server = client.credentials().server
        typer.confirm(f"Delete all Provisioners of {server}, and {fate} their machines?", abort=True)
    was = published(client) or Published()
    uninstaller = Uninstaller(
        client,
        lambda: providers.open_provider(
            provider or was.provider,
            client,
            options=provider_option,
            cluster_name=cluster_name or was.cluster,
            region=region or was.region,
        ),
        typer.echo,
    )
    if drain:
        uninstaller.drain(seconds)
    else:
        uninstaller.keep_nodes()
    typer.echo("Done. Now remove the operator, with `helm uninstall` if Helm installed it.")
