"""The flags that name a cluster and its cloud, for every command that talks to both."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from provisor.cloud import Provider
    from provisor.kube import Client

_PANEL = "Cluster and cloud"

Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The cluster; by default, as for kubectl.", rich_help_panel=_PANEL),
]
ProviderName = Annotated[
    str,
    typer.Option(
        "--provider",
        metavar="NAME",
        help="fake, ec2, clusterapi, or an installed plug-in.",
        rich_help_panel=_PANEL,
    ),
]
ProviderOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--provider-option",
        metavar="KEY=VALUE",
        help="A provider's setting; repeatable.",
        rich_help_panel=_PANEL,
    ),
]
ClusterName = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="Tags every instance as this cluster's. For Cluster API, the Cluster's name.",
        rich_help_panel=_PANEL,
    ),
]
Region = Annotated[str, typer.Option(metavar="NAME", help="The cloud's region.", rich_help_panel=_PANEL)]


def open_provider(
    name: str,
    client: "Client | None",
    *,
    catalog: Path | None = None,
    options: list[str] | None = None,
    cluster_name: str = "",
    region: str = "",
    read_only: bool = False,
) -> "Provider":
    from provisor import cloud
    from provisor.api.files import load_catalog

    values = cloud.parse_options(options or ())
    listed = load_catalog(catalog) if catalog else None
    return cloud.load(name, cloud.Options(cluster_name, region, listed, values, client, read_only))
