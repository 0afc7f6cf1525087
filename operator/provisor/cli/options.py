"""Arguments and options that several commands share."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from provisor.api.units import read_money
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.resources import Limits
from provisor.model.settings import Settings
from provisor.report.text import printable


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


DEFAULT_CUTOFF = -10
_INT32 = 2**31

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Manifests in YAML or JSON, folders of them, or - for standard input.",
        show_default=False,
    ),
]
OptionalFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE...]",
        help="Manifests or a dump in YAML or JSON, folders of them, or - for standard input.",
        show_default=False,
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How the result is written.")]
CatalogFile = Annotated[
    Path | None,
    typer.Option("--catalog", metavar="FILE", help="Instance types and prices: a Catalog, or a CSV table."),
]
OvercommitFactors = Annotated[
    list[str] | None,
    typer.Option(
        "--overcommit-factor",
        metavar="[RESOURCE=]FACTOR",
        help="Admit groups up to this multiple of capacity (1.2), for all resources or for one. Repeatable.",
    ),
]
PayForPreferences = Annotated[
    bool, typer.Option("--pay-for-preferences", help="Honour soft rules even where that costs more.")
]
PriorityCutoff = Annotated[
    int,
    typer.Option(
        "--priority-cutoff",
        metavar="N",
        help="Buy nothing for pods of lower priority.",
    ),
]
MaxMachines = Annotated[
    int | None,
    typer.Option("--max-machines", min=0, metavar="N", help="A cap on machines, over all Provisioners."),
]
MaxCostPerHour = Annotated[
    float | None,
    typer.Option(
        "--max-cost-per-hour", metavar="AMOUNT", help="A cap on the hourly cost, over all Provisioners."
    ),
]
SavingsPlans = Annotated[
    list[str] | None,
    typer.Option(
        "--savings-plan",
        metavar="AMOUNT:DISCOUNT",
        help="This cluster's share of a commitment per hour, and its discount, as in 7:30%. Repeatable.",
    ),
]


def write(text: str) -> None:
    """A command's result, as UTF-8: JSON, YAML and HTML need that, and a locale may lack some character."""
    try:
        typer.echo(text.encode(errors="replace"))
    except BrokenPipeError:
        raise  # Typer ends quietly on it, as `| head` expects.
    except OSError as error:
        # Or Python would try again as it exits, and print a second error.
        sys.stdout = None
        raise ProvisorError(f"the result cannot be written: {error.strerror}") from None


def notify(notices: Iterable[str], word: str = "note") -> None:
    for notice in notices:
        typer.echo(f"{word}: {printable(notice)}", err=True)


def settings(
    *,
    overcommit: list[str] | None = None,
    priority_cutoff: int = DEFAULT_CUTOFF,
    max_machines: int | None = None,
    max_cost: float | None = None,
    savings_plans: list[str] | None = None,
    **fields: Any,
) -> Settings:
    from provisor.api.overcommit_factors import parse_factors
    from provisor.api.savings_plans import read_savings_plan

    factors = parse_factors(overcommit or [])
    notify(factors.warnings, "warning")
    try:
        limits = Limits(
            nodes=max_machines and min(_INT32, max_machines),
            cost=None if max_cost is None else read_money(max_cost),
        )
    except InvalidInput as error:
        raise error.within(field="--max-cost-per-hour") from None
    return Settings(
        limits=limits,
        overcommit=factors.general,
        overcommit_by_resource=factors.by_resource,
        priority_cutoff=max(-_INT32, min(_INT32, priority_cutoff)),
        savings_plans=tuple(map(read_savings_plan, savings_plans or ())),
        **fields,
    )
