"""`provisor cost`: what each team's pods cost."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from provisor.cli import options, providers
from provisor.cli.live import load_cluster
from provisor.model.errors import InvalidInput

if TYPE_CHECKING:
    from provisor.api.files import Loaded


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def cost(
    files: options.OptionalFiles = None,
    by: Annotated[
        str, typer.Option("--by", metavar="OWNER", help="namespace, provisioner, queue or label=KEY.")
    ] = "namespace",
    output: Annotated[Format, typer.Option("--output", "-o", help="How it is written.")] = Format.TABLE,
    catalog: options.CatalogFile = None,
    savings_plan: options.SavingsPlans = None,
    kubeconfig: providers.Kubeconfig = None,
) -> None:
    """Split the hourly bill among the pods' owners, with idle cost apart.

    With no file, it reads the live cluster.
    """
    word, _, key = by.partition("=")
    if (word := word.lower()) not in (("label",) if key else ("namespace", "provisioner", "queue")):
        fix = "write namespace, provisioner, queue or label=KEY"
        raise InvalidInput(field="--by", cause=f"{by!r} is unknown", fix=fix)
    if files and kubeconfig:
        raise InvalidInput(cause="there are both files and --kubeconfig", fix="give one of the two")
    from provisor.analysis import costs
    from provisor.api.files.loading import NO_CATALOG, NO_PROVISIONER, load
    from provisor.report import costs as reports

    settings = options.settings(savings_plans=savings_plan)
    loaded = load(files, catalog, settings) if files else load_cluster(kubeconfig, (), catalog, settings)
    snapshot = loaded.snapshot
    if files and not snapshot.nodes:
        raise InvalidInput(cause="the input has no Nodes", fix="give the output of `provisor dump`")
    options.notify(each for each in loaded.notices if each not in (NO_PROVISIONER, NO_CATALOG))
    namer = {
        "namespace": costs.by_namespace,
        "provisioner": costs.by_provisioner,
        "queue": costs.by_queue(snapshot),
        "label": costs.by_label(snapshot, key),
    }[word]
    report = reports.CostReport(costs.costs(snapshot, namer), key or word, _as_priced(loaded))
    if output == Format.CSV:
        options.notify(report.notes)
    render = {
        Format.TABLE: reports.as_table,
        Format.JSON: reports.as_json,
        Format.CSV: reports.as_csv,
        Format.HTML: reports.as_page,
    }
    options.write(render[output](report))


def _as_priced(loaded: "Loaded") -> "Loaded":
    """The made-up catalog prices no real node, so with none given the figures are the Machines' own."""
    from provisor.api.files.loading import MADE_UP
    from provisor.model.offerings import place_of

    listed = any(place_of(node.labels)[0] in loaded.catalog.by_name for node in loaded.snapshot.nodes)
    if listed or MADE_UP not in loaded.assumptions:
        return loaded
    paid = "each Machine costs what it did at its launch, as no catalog was given"
    assumed = tuple(paid if each == MADE_UP else each for each in loaded.assumptions)
    return replace(loaded, assumptions=assumed, catalog=replace(loaded.catalog, name="none"))
