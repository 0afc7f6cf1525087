"""Rounds of admission per second, with one namespace held at its limit in one queue.

A round is a whole decision, made from nothing but the snapshot. Only the first of the groups may go, so
all the others are heard and refused in every round.
"""

import gc
import json
import time
from collections.abc import Iterable
from fractions import Fraction
from statistics import mean, median
from typing import Annotated, Literal

import typer
from msgspec import to_builtins
from msgspec.structs import replace

from provisor.model.actions import UpdateGroup, UpdateQueue
from provisor.model.cluster import Node
from provisor.model.errors import ProvisorError
from provisor.model.groups import PodGroup, Queue
from provisor.model.resources import CPU, MEMORY, Resources
from provisor.model.snapshot import Snapshot
from provisor.model.values import Value
from provisor.policy.decide import decide

BEST_WINDOWS = 20
MOST_FOR_TYPES, MOST_FOR_GROUPS = 1.5, 15.0
_HEARD_PER_WINDOW = 2_000


class Case(Value, frozen=True):
    groups: int
    resource_types: int
    finishing: bool  # the admitted group ends after each round, and another joins the line


class Result(Value, frozen=True, rename="camel"):
    groups: int
    resource_types: int
    finishing: bool
    median_rounds_per_second: float
    best_rounds_per_second: float


class Backlog:
    """A case as it goes on: what each round writes is stored for the next."""

    def __init__(self, case: Case) -> None:
        self.case = case
        extras = {f"example.com/resource-{index}": 10 for index in range(case.resource_types - 2)}
        self._request = {CPU: 1000, MEMORY: 2**30, **extras}
        room = Resources({CPU: 10_000, MEMORY: 10 * 2**30, **extras})
        self._nodes = tuple(Node(f"node-{index}", allocatable=room, capacity=room) for index in range(2))
        self._queue = Queue("batch", user_limit_factor=Fraction(0))
        self._groups: dict[str, PodGroup] = {}
        self._submitted = 0
        for _ in range(case.groups + 1):
            self._submit()

    def _submit(self) -> None:
        self._submitted += 1
        group = PodGroup(
            "user", f"job-{self._submitted}", 1, Resources(self._request), "batch", created=self._submitted
        )
        self._groups[group.key] = group

    def round(self) -> float:
        """Returns the processor time that the decision took."""
        snapshot = Snapshot(
            1e9, nodes=self._nodes, groups=tuple(self._groups.values()), queues=(self._queue,)
        )
        started = time.process_time()
        decision = decide(snapshot)
        seconds = time.process_time() - started
        admitted = [each.group for each in decision.groups if each.admitted]
        if admitted != [next(iter(self._groups))] or len(decision.groups) != len(self._groups):
            raise ProvisorError(f"the oldest group alone should be admitted, and {len(admitted)} were")
        for action in decision.actions:
            if isinstance(action, UpdateGroup):
                self._groups[action.after.key] = action.after
            elif isinstance(action, UpdateQueue):
                self._queue = action.after
        if self.case.finishing:
            del self._groups[admitted[0]]
            self._submit()
        return seconds

    def window(self) -> float:
        rounds = max(1, _HEARD_PER_WINDOW // self.case.groups)
        return rounds / sum(self.round() for _ in range(rounds))


def measure(cases: list[Case], windows: int) -> dict[Case, Result]:
    """The cases take turns, so that a change in the machine's load falls on all alike."""
    backlogs = [Backlog(case) for case in cases]
    for backlog in backlogs:
        backlog.round()  # The first writes every group's status.
    turns = []
    for _ in range(windows):
        gc.collect()  # Or the small cases would pay for sweeping up after the large ones, which come last.
        turns.append([backlog.window() for backlog in backlogs])
    return {
        case: Result(
            case.groups,
            case.resource_types,
            case.finishing,
            median(rates),
            mean(sorted(rates)[-BEST_WINDOWS:]),
        )
        for case, rates in zip(cases, zip(*turns, strict=True), strict=True)
    }


def _print_table(results: Iterable[Result], best: int) -> None:
    row = "{:<14}{:>7}{:>7}{:>18}{:>10}".format
    typer.echo(row("CASE", "GROUPS", "TYPES", "ROUNDS/S, MEDIAN", f"BEST {best}"))
    for each in sorted(results, key=lambda each: each.finishing):
        rates = f"{each.median_rounds_per_second:.1f}", f"{each.best_rounds_per_second:.1f}"
        typer.echo(
            row("one finishes" if each.finishing else "all blocked", each.groups, each.resource_types, *rates)
        )


def queues(
    windows: Annotated[
        int, typer.Option(min=1, max=1000, help="Windows of rounds to time in each case.")
    ] = 30,
    groups: Annotated[
        int, typer.Option(min=1, max=1000, help="Blocked groups; also run with 10 and 100 times as many.")
    ] = 100,
    output: Annotated[
        Literal["table", "json"], typer.Option("--output", "-o", help="How to print the results.")
    ] = "table",
) -> None:
    """Time admission with a backlog of blocked groups. Exits 1 if it scales worse than it should."""
    sizes = [*((groups, types) for types in range(2, 6)), (10 * groups, 2), (100 * groups, 2)]
    results = measure([Case(*size, finishing) for size in sizes for finishing in (False, True)], windows)

    def cost(dear: Case, cheap: Case) -> float:
        """How many times as long a round takes, in the worse of the two variants."""
        return max(
            results[replace(cheap, finishing=each)].median_rounds_per_second
            / results[replace(dear, finishing=each)].median_rounds_per_second
            for each in (False, True)
        )

    for_types = cost(Case(groups, 5, False), Case(groups, 2, False))
    for_groups = cost(Case(100 * groups, 2, False), Case(10 * groups, 2, False))
    if output == "json":
        ratios = {"fiveTypesOverTwo": for_types, "tenTimesTheGroups": for_groups}
        typer.echo(json.dumps({"cases": to_builtins(list(results.values())), **ratios}, indent=2))
    else:
        _print_table(results.values(), min(windows, BEST_WINDOWS))
        typer.echo(f"\nFive resource types cost {for_types:.2f} times two (at most {MOST_FOR_TYPES:g}).")
        typer.echo(
            f"{100 * groups} groups cost {for_groups:.1f} times {10 * groups} (at most {MOST_FOR_GROUPS:g})."
        )
    if for_types > MOST_FOR_TYPES or for_groups > MOST_FOR_GROUPS:
        raise typer.Exit(1)
