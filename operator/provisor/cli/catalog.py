"""`provisor catalog`: write what a cloud sells as a Catalog."""

import json
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from provisor.cli.options import write
from provisor.cli.providers import (
    ClusterName,
    Kubeconfig,
    ProviderName,
    ProviderOptions,
    Region,
    open_provider,
)
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.provisioners import Provisioner


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def catalog(
    provider: ProviderName = "fake",
    region: Region = "",
    prices: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CSV with name and usd_per_hour; it overrides the cloud's prices."),
    ] = None,
    isolated: Annotated[bool, typer.Option("--isolated", help="Never call AWS's Pricing API.")] = False,
    metal: Annotated[bool, typer.Option("--metal", help="Include EC2's bare-metal types.")] = False,
    options: ProviderOptions = None,
    cluster_name: ClusterName = "",
    kubeconfig: Kubeconfig = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="How it is written.")] = Format.YAML,
) -> None:
    """Write a cloud's instance types and prices as a Catalog, for plan and simulate. It only reads."""
    from provisor.api.catalogs import write_catalog
    from provisor.api.files.yaml_files import write_yaml

    given = [
        *(options or ()),
        *([f"prices={prices}"] if prices else []),
        *(["isolated=true"] if isolated else []),
    ]
    if provider == "ec2":
        listed = _of_region(region, given, metal)
    elif prices or isolated or metal:
        cause = f"the provider {provider} does not take --prices, --isolated or --metal"
        raise InvalidInput(cause=cause, fix="add --provider ec2")
    elif provider == "clusterapi":
        listed = _of_cluster(cluster_name, kubeconfig, given)
    else:
        cloud = open_provider(
            provider, None, options=given, cluster_name=cluster_name, region=region, read_only=True
        )
        listed = cloud.catalog(Provisioner("default"))
    body = write_catalog(listed)
    write(json.dumps(body) if output == Format.JSON else write_yaml([body]).rstrip())


def _of_region(region: str, given: list[str], metal: bool) -> Catalog:
    """The provider's own catalog needs a cluster and a Provisioner, and a newcomer has neither."""
    from provisor.cloud import Options, parse_options
    from provisor.cloud.ec2 import PLUGIN
    from provisor.cloud.ec2.aws import Aws
    from provisor.cloud.ec2.cache import Cache
    from provisor.cloud.ec2.market import MarketReader
    from provisor.cloud.plugins import check_options

    options = check_options("ec2", PLUGIN, Options(values=parse_options(given)))
    market = MarketReader(Aws(region), Cache(time.time), time.time, options).read()
    for remark in market.remarks():
        typer.echo(f"notice: {remark}", err=True)
    return market.catalog(metal=metal)


def _of_cluster(name: str, kubeconfig: Path | None, given: list[str]) -> Catalog:
    """Every MachineDeployment that opted in, whichever Provisioner could buy it."""
    from provisor.cloud import Options, parse_options
    from provisor.cloud.clusterapi import PLUGIN, ClusterApi, names
    from provisor.cloud.plugins import check_options

    values = parse_options([*([f"kubeconfig={kubeconfig}"] if kubeconfig else []), *given])
    options = check_options("clusterapi", PLUGIN, Options(name, values=values, read_only=True))
    listed = ClusterApi(options, time.time).market().whole()
    for remark in listed.remarks:
        typer.echo(f"notice: {remark}", err=True)
    if not listed.types:
        raise ProvisorError(
            f"Cluster {listed.name} offers nothing; give a MachineDeployment a price, a shape and the label "
            f'{names.OFFERING}: "true"'
        )
    return listed
