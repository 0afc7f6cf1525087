"""`provisor catalog`: write what a cloud sells as a Catalog."""

import json
import os
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from provisor.cli.options import notify, write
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
    public: Annotated[
        bool, typer.Option("--public", help="Use AWS's public price list, which needs no credentials.")
    ] = False,
    zone: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --public: a zone to sell in; repeatable."),
    ] = None,
    price_list_url: Annotated[
        str, typer.Option(metavar="URL", help="With --public: a mirror of AWS's price list.")
    ] = "",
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
    if (zone or price_list_url) and not public:
        raise InvalidInput(cause="--zone and --price-list-url are for the public list", fix="add --public")
    if public and (isolated or options):
        raise InvalidInput(cause="--public takes no --isolated or --provider-option", fix="leave those out")
    if provider == "ec2" and public:
        listed = _of_public_list(region, zone or [], price_list_url, prices, metal)
    elif provider == "ec2":
        listed = _of_region(region, given, metal)
    elif prices or isolated or metal or public:
        cause = f"the provider {provider} does not take --public, --prices, --isolated or --metal"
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


def _of_public_list(region: str, zones: list[str], url: str, prices: Path | None, metal: bool) -> Catalog:
    from msgspec.structs import replace
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from provisor.api.units import write_time
    from provisor.cloud.ec2 import price_list
    from provisor.cloud.ec2.aws import check_region
    from provisor.cloud.ec2.prices import read_price_file
    from provisor.cloud.ec2.public_market import ASSUMPTIONS, public_market

    named = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region, own = check_region(named or "us-east-1"), read_price_file(str(prices)) if prices else {}
    if not named:
        notify([f"no region was given, so {region} is assumed; see --region"], "notice")
    if strays := [each for each in zones if not each.startswith(region)]:
        raise InvalidInput(field="--zone", cause=f"{strays[0]!r} is not in {region}", fix=f"write {region}a")
    zones = sorted({*zones} or {scope.zone for scope in own if scope.zone.startswith(region)})
    console, columns = Console(stderr=True), (BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(region, *columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(region, total=None)
        listed, remark = price_list.fetch(
            region, url or price_list.URL, lambda done, total: bar.update(task, completed=done, total=total)
        )
    market = public_market(listed, region, zones or [region + letter for letter in "abc"], own)
    assumed = (f"list prices, but for those of {prices.name}", *ASSUMPTIONS[1:]) if prices else ASSUMPTIONS
    made = market.catalog(metal=metal)
    said = [
        f"{len(made.types):,} instance types in {region}, priced as of {write_time(listed.published)[:10]}",
        *(f"assumed: {each}" for each in assumed),
        "" if zones else f"assumed: the zones of your Nodes, or else {', '.join(market.zones)}; see --zone",
        remark,
        *market.remarks(),
    ]
    notify(filter(None, said), "notice")
    return replace(made, prices_as_of=listed.published, assumptions=assumed, any_zone=not zones)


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
