"""The findings of `status`, and the nodes of its live view."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from provisor.analysis.costs import billed
from provisor.analysis.health import Finding, Level
from provisor.model import keys
from provisor.model.machines import Phase
from provisor.model.resources import CPU, MEMORY, PODS, Resources, is_accelerator
from provisor.model.snapshot import Snapshot
from provisor.policy.state import Cluster
from provisor.report.text import counted, decimals, json_text, money, printable, table

_STYLES = {Level.OK: "green", Level.UNKNOWN: "dim", Level.WARNING: "yellow", Level.FAULT: "bold red"}


def faults(findings: Sequence[Finding]) -> int:
    return sum(each.level == Level.FAULT for each in findings)


def as_table(findings: Sequence[Finding]) -> str:
    rows: list[tuple[str, str, str]] = []
    for each in findings:
        rows.append((each.check, "FAULT" if each.level == Level.FAULT else each.level, each.message))
        rows += [("", "", f"fix: {each.fix}")] * bool(each.fix)
    return f"{table(('check', 'state', 'detail'), rows)}\n\n{verdict(findings)}"


def verdict(findings: Sequence[Finding]) -> str:
    warnings, unknown = (sum(e.level == level for e in findings) for level in (Level.WARNING, Level.UNKNOWN))
    parts = [
        counted(faults(findings), "fault") if faults(findings) else "No fault",
        *[counted(warnings, "warning")] * bool(warnings),
        *[f"{unknown} not checked"] * bool(unknown),
    ]
    return f"{', '.join(parts)}."


def as_json(findings: Sequence[Finding]) -> str:
    checks = [{"check": e.check, "state": e.level, "message": e.message, "fix": e.fix} for e in findings]
    return json_text({"checks": checks, "healthy": not faults(findings)})


def board(
    snapshot: Snapshot, findings: Sequence[Finding], currency: str, height: int | None, *, bars: bool
) -> Group:
    """Whatever is amiss, then as many nodes as fit: first those that come or go, then the dearest."""
    cluster = Cluster(snapshot)
    everything = list(billed(cluster))
    states = {each.name: _state(cluster, each.name) for each in everything}
    everything.sort(key=lambda each: (states[each.name] == Phase.READY, -each.choice.price, each.name))
    amiss = [each for each in findings if each.level in (Level.WARNING, Level.FAULT)]
    lines = [
        Text(printable(f"{e.level}: {e.message}" + (f"; {e.fix}" if e.fix else "")), _STYLES[e.level])
        for e in amiss
    ]
    unpriced = sum(not each.priced for each in everything)
    running = sum(len(cluster.pods_on(name)) for name in cluster.nodes)
    summary = (
        f"{counted(len(cluster.nodes), 'node')}, {counted(running, 'pod')} on them, "
        f"{len(cluster.unbound):,} waiting. "
        f"{money(sum(each.choice.price for each in everything))} {currency} per hour"
        f"{f', without {unpriced:,} unpriced' * bool(unpriced)}. {verdict(findings)}"
    )
    headers = "NODE", "PROVISIONER", "TYPE", "ZONE", "STATE", "PODS", "CPU", "MEMORY", "GPU", f"{currency}/H"
    columns = (Column(name, no_wrap=index > 3, overflow="fold") for index, name in enumerate(headers))
    grid = Table(*columns, box=None, padding=(0, 1, 0, 0), header_style="dim")
    shown = everything if height is None else everything[: max(3, height - 2 * len(lines) - 6)]
    places = decimals(each.choice.price for each in shown)
    for each in shown:
        machine, room = cluster.machine_of(each.name), each.node.allocatable if each.node else Resources()
        owner = (
            machine.provisioner
            if machine
            else each.node.labels.get("karpenter.sh/nodepool")
            if each.node
            else ""
        )
        used = Resources.total(pod.spec.requests for pod in cluster.pods_on(each.name))
        devices = [f"{used[name]}/{size}" for name, size in room.items() if is_accelerator(name)]
        grid.add_row(
            *(Text(printable(cell or "-")) for cell in (each.name, owner, *each.choice.place[:2])),
            Text(states[each.name], "green" if states[each.name] == Phase.READY else "yellow"),
            str(used[PODS]),
            *(_gauge(used[name], room[name], bars) for name in (CPU, MEMORY)),
            " ".join(devices),
            money(each.choice.price, places) if each.priced else "?",
        )
    more = [Text(f"and {len(everything) - len(shown):,} more", "dim")] * (len(shown) < len(everything))
    return Group(Text(summary, "bold"), *lines, "", grid, *more)


def _state(cluster: Cluster, name: str) -> str:
    node, machine = cluster.nodes.get(name), cluster.machine_of(name)
    if machine and machine.status.phase != Phase.READY:
        return machine.status.phase.value
    if node and not node.ready:
        return "NotReady"
    if (machine and machine.deleted) or (node and any(each.key == keys.DISRUPTED for each in node.taints)):
        return Phase.DRAINING.value
    if machine and machine.status.drift:
        return "Drifted"
    return "Cordoned" if node and node.unschedulable else Phase.READY.value


def _gauge(used: int, room: int, bars: bool) -> Text:
    share = used / room if room else 0.0
    full = min(5, round(5 * share))
    return Text.assemble(("━" * full * bars, "green"), ("─" * (5 - full) * bars, "dim"), f"{share:4.0%}")
