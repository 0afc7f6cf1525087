"""`provisor simulate`: a workload over time."""

import gc
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from provisor.cli import options
from provisor.cli.options import Format
from provisor.model.errors import InvalidInput

if TYPE_CHECKING:
    from provisor.simulate.replay import Setup

_LONGEST_BOOT = 600.0


def simulate(
    trace: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TRACE]",
            help="A CSV file of pods: cpu_milli, memory_mib, creation_time, and perhaps deletion_time, "
            "num_gpu, device_class, replicas, workload, group, queue and duration. "
            "Without one, a made-up daily cycle.",
            show_default=False,
        ),
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="Manifests of Provisioners, Queues, DaemonSets, DeviceClasses or a Catalog. Repeatable.",
        ),
    ] = None,
    catalog: options.CatalogFile = None,
    consolidate_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Use this consolidateAfter on every Provisioner.")
    ] = None,
    min_saving: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Use this minSaving, like 10% or 0.05, on every one.")
    ] = None,
    eviction_price: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Use this evictionPrice, like 0.05, on every one.")
    ] = None,
    savings_plan: options.SavingsPlans = None,
    interruption_rate: Annotated[
        float,
        typer.Option(
            min=0, max=60, metavar="PER-HOUR", help="How often each spot machine is taken back, like 0.05."
        ),
    ] = 0.0,
    boot_time: Annotated[
        str, typer.Option(metavar="DURATION", help="From a launch until the Node joins.")
    ] = "1m",
    days: Annotated[int, typer.Option(min=1, max=90, help="The length of the daily cycle.")] = 1,
    seed: Annotated[int, typer.Option(help="Draws another daily cycle.")] = 1,
    periods: Annotated[
        int,
        typer.Option(min=2, max=1_000_000, help="At most this many points over time, each with its bound."),
    ] = 400,
    output: options.Output = Format.TABLE,
) -> None:
    """Replay a workload through the operator's own decisions, and compare the bill with a plain baseline."""
    from msgspec.structs import replace
    from rich.console import Console
    from rich.progress import Progress

    from provisor.api import units
    from provisor.api.disruption import read_saving
    from provisor.report import run as report
    from provisor.simulate.replay import replay
    from provisor.simulate.trace import daily_cycle, read_trace

    changes = {}
    if consolidate_after is not None:
        changes["consolidate_after"] = _read(
            "--consolidate-after", units.read_optional_duration, consolidate_after
        )
    if min_saving is not None:
        changes["min_saving"] = _read("--min-saving", read_saving, min_saving)
    if eviction_price is not None:
        changes["eviction_price"] = _read("--eviction-price", units.read_money, eviction_price)
    if (boot_seconds := _read("--boot-time", units.read_duration, boot_time)) > _LONGEST_BOOT:
        raise InvalidInput(field="--boot-time", cause=f"{boot_time} is too long", fix="use at most 10m")
    if math.isnan(interruption_rate):
        raise InvalidInput(field="--interruption-rate", cause="it is not a number", fix="write it like 0.05")
    settings = options.settings(savings_plans=savings_plan)
    workload = read_trace(trace) if trace else daily_cycle(days, seed)
    setup, notices = _setup(files or [], catalog)
    provisioners = (
        replace(each, disruption=replace(each.disruption, **changes)) for each in setup.provisioners
    )
    setup = replace(
        setup,
        provisioners=tuple(provisioners),
        boot_seconds=boot_seconds,
        settings=settings,
        interruption_rate=interruption_rate,
    )
    options.notify(notices)
    from provisor.cli.compiling import warm_solver

    warm_solver()
    gc.freeze()  # What is loaded by now lasts, and need not be searched again and again.
    gc.set_threshold(50_000)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Replaying", total=1)
        run = replay(workload, setup, periods, lambda done: bar.update(task, completed=done))
    options.notify(run.notices)
    render = {Format.TABLE: report.as_text, Format.JSON: report.as_json, Format.HTML: report.as_html}[output]
    options.write(render(replace(run, notices=(*notices, *run.notices), currency=setup.catalog.currency)))


def _read(flag: str, read: Callable[[str], Any], text: str) -> Any:
    try:
        return read(text)
    except InvalidInput as error:
        raise error.within(field=flag) from None


def _setup(files: list[Path], catalog: Path | None) -> tuple["Setup", list[str]]:
    from msgspec.structs import replace

    from provisor.api.default_catalog import default_catalog
    from provisor.api.files import load, load_catalog
    from provisor.model.groups import QueueStatus
    from provisor.model.provisioners import Provisioner, ProvisionerStatus
    from provisor.simulate.replay import Setup

    if not files:
        notices = ["no Provisioner was given, so one that allows everything is assumed; see --file"]
        if catalog is None:
            notices.append("no Catalog was given, so the machines and prices are made up; see --catalog")
        return Setup(
            load_catalog(catalog) if catalog else default_catalog(), (Provisioner("default"),)
        ), notices
    loaded = load(files, catalog)
    snapshot, notices = loaded.snapshot, [*loaded.notices, *loaded.warnings]
    if snapshot.pods or snapshot.nodes or snapshot.groups:
        notices.append(
            "the pods, groups and nodes in the manifests are left out: a replay starts from an empty cluster"
        )
    provisioners = tuple(replace(each, status=ProvisionerStatus()) for each in snapshot.provisioners)
    queues = tuple(replace(each, status=QueueStatus()) for each in snapshot.queues)
    return Setup(loaded.catalog, provisioners, loaded.daemons, queues=queues, devices=loaded.devices), notices
