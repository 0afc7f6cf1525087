"""`provisor bench`: how fast decisions are made, and how good they are."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from provisor import solver
from provisor.bench import solving, workloads
from provisor.bench.queues import queues
from provisor.bench.workloads import Mix
from provisor.cli import options
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.report.text import table

SIZES = (1, 50, 100, 500, 1000, 2000, 5000)
_MOST_PODS, _MOST_TYPES = 150_000, 5000
_MOST_SOLVES_PER_SEARCH = 5
_MOST_GROWTH_MIB = 5
_MOST_FIRST_TO_LATER = 4
_MOST_ARRIVAL_GROWTH = 3


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the results.")]
Runs = Annotated[int, typer.Option(min=1, max=100, help="Times are the median of this many runs.")]
Seed = Annotated[int, typer.Option(help="Draws other pods.")]

app = typer.Typer()


@app.callback(invoke_without_command=True)
def bench(
    context: typer.Context,
    mix: Annotated[
        list[Mix] | None,
        typer.Option(
            help="Repeatable. plain: no rules; seed: spread and affinity; modern: anti-affinity too.",
            show_default="all",
            metavar="MIX",
        ),
    ] = None,
    pods: Annotated[
        list[int] | None,
        typer.Option(
            min=1, max=_MOST_PODS, help="Pods in a case. Repeatable.", show_default="1 to 5000", metavar="N"
        ),
    ] = None,
    types: Annotated[int, typer.Option(min=2, max=_MOST_TYPES, help="Instance types in the catalog.")] = 400,
    runs: Runs = 3,
    seed: Seed = 42,
    output: Output = Format.TABLE,
    profile: Annotated[bool, typer.Option("--profile", help="Also write CPU and heap profiles.")] = False,
    profile_dir: Annotated[Path, typer.Option(file_okay=False, help="Where --profile writes.")] = Path(),
) -> None:
    """Time the solver on generated pods. Exits 1 below 100 pods/s on more than 100 pods."""
    if context.invoked_subcommand:
        return
    solver.warm()
    cases = [
        (each.value, partial(workloads.mixed, each, count, types, seed))
        for each in mix or Mix
        for count in pods or SIZES
    ]
    results = [solving.measure(name, build, runs) for name, build in cases]
    if output is Format.JSON:
        _print_json({"instanceTypes": types, "seed": seed, "runs": runs, "cases": results})
    else:
        typer.echo(_table(results))
    if profile:
        try:
            profile_dir.mkdir(parents=True, exist_ok=True)
            cpu, heap = solving.profile([build for _, build in cases], profile_dir)
        except OSError as error:
            cause = f"cannot write to {profile_dir}: {error.strerror}"
            raise InvalidInput(field="--profile-dir", cause=cause, fix="name another directory") from error
        typer.echo(f"wrote {cpu} (open it with python -m pstats) and {heap} (text)", err=True)
    if slow := [f"{each.mix} with {each.pods} pods" for each in results if each.too_slow]:
        raise ProvisorError(f"below {solving.FLOOR} pods/s: {', '.join(slow)}")


app.command()(queues)


@app.command()
def operator(
    pods: Annotated[
        list[int] | None,
        typer.Option(min=1, max=50_000, help="Pods in a burst. Repeatable.", show_default="500 and 5000"),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Measure the live operator in a sandbox. Exits 1 if its CPU or memory grows more than it should."""
    from provisor.sandbox.errors import require_extra

    require_extra()
    from provisor.bench.operator import measure, shortfalls

    results = []
    for count in pods or (500, 5000):
        typer.echo(f"Running {count} pods in a new sandbox...", err=True)
        results.append(measure(count))
    headers = [
        "PODS",
        "MACHINES",
        "COST/H",
        "LAST MACHINE S",
        "LAST RUNNING S",
        "CPU S",
        "REQUESTS",
        "SOLVES",
        "MIB",
    ]
    _print_cases(results, headers, output)
    if missed := shortfalls(results):
        raise ProvisorError("; ".join(missed))


@app.command()
def consolidation(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Take the pods and catalog from these, as `plan` does."),
    ] = None,
    pods: Annotated[
        int, typer.Option(min=1, max=_MOST_PODS, help="Pods to generate, with no FILE.")
    ] = 50_000,
    nodes: Annotated[int, typer.Option(min=1, max=5000, help="Spill the pods onto at least so many.")] = 2000,
    runs: Runs = 3,
    seed: Seed = 42,
    output: Output = Format.TABLE,
) -> None:
    """Time one search for nodes to remove. Exits 1 if it takes over five solves for all the pods."""
    from provisor.api.files import load
    from provisor.policy.decide import decide
    from provisor.simulate import benchmark

    loaded = load(files) if files else None
    options.notify(loaded.warnings if loaded else (), "warning")
    problem = decide(loaded.snapshot).problem if loaded else workloads.services(pods, seed)
    if problem is None:
        raise InvalidInput(cause="the input has no pending pod", fix="give pods or workloads without nodes")
    timing = benchmark.consolidation(problem, nodes=nodes, repeats=runs)
    _print_cases([timing], ["NODES", "PODS", "SOLVE S", "SEARCH S", "SETTLED S", "NODES LEAVING"], output)
    if timing.search_seconds > _MOST_SOLVES_PER_SEARCH * timing.solve_seconds:
        raise ProvisorError(f"the search took longer than {_MOST_SOLVES_PER_SEARCH} solves")


@app.command()
def arrival(
    arrivals: Annotated[int, typer.Option(min=1, max=1000, help="Pods, each timed by itself.")] = 30,
    pods: Annotated[int, typer.Option(min=100, max=_MOST_PODS, help="Pods in the larger cluster.")] = 50_000,
    seed: Seed = 42,
    output: Output = Format.TABLE,
) -> None:
    """Time one new pod on a settled cluster. Exits 1 if ten times the pods take three times as long."""
    from provisor.simulate.arrival import arrival

    small, large = (arrival(workloads.services(count, seed), arrivals) for count in (pods // 10, pods))
    _print_cases([small, large], ["PODS", "NODES", "PENDING MS", "BOUND MS", "AFRESH MS"], output)
    if large.pending_milliseconds > _MOST_ARRIVAL_GROWTH * small.pending_milliseconds:
        raise ProvisorError(f"ten times the pods took over {_MOST_ARRIVAL_GROWTH} times as long")


@app.command()
def scale(
    pods: Annotated[int, typer.Option(min=30, max=_MOST_PODS, help="Pods in the larger case.")] = _MOST_PODS,
    runs: Runs = 3,
    seed: Seed = 42,
    output: Output = Format.TABLE,
) -> None:
    """Solve for many services. Exits 1 if 30 times the pods take 40 times as long, or over 1 GiB."""
    from provisor.bench.scale import solve_services

    few, many = (solve_services(count, seed, runs) for count in (pods // 30, pods))
    _print_cases([few, many], ["PODS", "MACHINES", "SOLVE S", "GAP", "PEAK MIB"], output)
    if many.solve_seconds > 40 * few.solve_seconds or many.peak_mib > 1024:
        raise ProvisorError("30 times the pods take over 40 times as long, or over 1 GiB")


@app.command()
def simulate(
    days: Annotated[float, typer.Option(min=0.1, max=90, help="The length of the daily cycle.")] = 1,
    seed: Seed = 1,
    output: Output = Format.TABLE,
) -> None:
    """Time a replay of the built-in daily cycle, with its bounds, over the count of its decisions."""
    from provisor.bench.scale import replay_days

    _print_cases([replay_days(days, seed)], ["PODS", "DECISIONS", "CPU S", "MS A DECISION"], output)


@app.command()
def memory(
    days: Annotated[int, typer.Option(min=2, max=60, help="Simulated days.")] = 7,
    types: Annotated[
        int, typer.Option(min=10, max=_MOST_TYPES, help="Instance types, of 12 offerings.")
    ] = 80,
    output: Output = Format.TABLE,
) -> None:
    """Follow memory while prices change and a gang waits. Exits 1 if it grows after the first day."""
    from provisor.simulate import growth

    results = growth.memory(days, types)
    _print_cases(results, ["DAY", "PRICE CHANGES", "DECISIONS", "PEAK MIB"], output)
    if (grown := results[-1].peak_mib - results[0].peak_mib) > _MOST_GROWTH_MIB:
        raise ProvisorError(f"memory grew by {grown:.0f} MiB after the first day")


@app.command()
def provisioners(
    types: Annotated[
        int, typer.Option(min=10, max=_MOST_TYPES, help="Instance types, of 12 offerings.")
    ] = 800,
    arrivals: Annotated[
        int, typer.Option(min=2, max=1000, help="Pods, each with a decision of its own.")
    ] = 30,
    output: Output = Format.TABLE,
) -> None:
    """Time decisions with 30 and 100 Provisioners. Exits 1 above four times the time, or above 600 MiB."""
    from provisor.simulate import growth

    few, many = (growth.provisioners(count, types, arrivals) for count in (30, 100))
    _print_cases([few, many], ["PROVISIONERS", "FIRST S", "DECISION S", "PEAK MIB"], output)
    if many.decision_seconds > 4 * few.decision_seconds or many.peak_mib > 600:
        raise ProvisorError("100 Provisioners take over four times as long as 30, or over 600 MiB")


@app.command()
def plan(
    files: options.Files,
    dump_pods: Annotated[int, typer.Option(min=1, max=50_000, help="Pods in the YAML dump.")] = 5000,
    runs: Runs = 3,
    output: Output = Format.TABLE,
) -> None:
    """Time a first plan, a later one, and one of a dump. Exits 1 if the first takes four times as long."""
    from provisor.bench.commands import measure

    timing = measure(files, dump_pods, runs)
    _print_cases([timing], ["FIRST CPU S", "LATER CPU S", "DUMP CPU S"], output)
    if timing.first_seconds > _MOST_FIRST_TO_LATER * timing.later_seconds:
        raise ProvisorError(f"the first plan took over {_MOST_FIRST_TO_LATER} times as long as a later one")


def _print_cases(cases: Sequence[msgspec.Struct], headers: list[str], output: Format) -> None:
    """`headers` name the fields of a case, in order."""
    if output is Format.JSON:
        _print_json({"cases": cases})
    else:
        rows = [[round(field, 3) for field in msgspec.structs.astuple(each)] for each in cases]
        typer.echo(table(headers, rows))


def _print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def _table(results: list[solving.Result]) -> str:
    headers = [
        "MIX",
        "PODS",
        "PLACED",
        "MS",
        "PODS/S",
        "MACHINES",
        "MIN",
        "MAX",
        "MEAN",
        "DEV",
        "COST/H",
        "GAP",
    ]
    rows = [
        [
            each.mix,
            str(each.pods),
            str(each.placed),
            f"{1000 * each.solve_seconds:.1f}",
            f"{each.pods_per_second:,.0f}",
            str(each.machines),
            str(each.pods_per_machine.min),
            str(each.pods_per_machine.max),
            f"{each.pods_per_machine.mean:.1f}",
            f"{each.pods_per_machine.deviation:.1f}",
            f"{each.cost_per_hour:.2f}",
            f"{each.gap:.1%}",
        ]
        for each in results
    ]
    legend = "MIN to DEV are pods per machine. GAP is the cost above a proven lower bound."
    return f"{table(headers, rows)}\n\n{legend}"
