"""A plan as one self-contained page."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from provisor.model.resources import CPU, MEMORY, PODS
from provisor.report import drift
from provisor.report.page import Html, bars, columns, figures, folded, meter, note, page, section, table
from provisor.report.plans import Bought, PlanReport, elapsed, fill, monthly, some_of
from provisor.report.text import counted, money

_TITLES = {CPU: "CPU", MEMORY: "Memory"}


def as_page(report: PlanReport) -> str:
    catalog = report.loaded.catalog
    placed = counted(len(report.decision.plan.placements), "pod")
    return page(
        "What would be replaced"
        if _is_all_drift(report)
        else f"{counted(len(report.bought), 'new machine')} for {placed}",
        f"Catalog: {catalog.name}, {counted(len(catalog.types), 'instance type')}. "
        f"Solved in {elapsed(report.seconds)}.",
        *_parts(report),
    )


def _is_all_drift(report: PlanReport) -> bool:
    return report.drift is not None and not report.bought


def _parts(report: PlanReport) -> Iterator[Html]:
    yield (
        drift.headline(report.drift, report.currency)
        if report.drift and not report.bought
        else _headline(report)
    )
    yield from map(note, report.basis)
    if report.drift:
        yield drift.section(report.drift, report.currency)
    if report.loaded.warnings:
        yield section("Not in this plan", *map(note, report.loaded.warnings))
    if report.bought:
        yield columns(
            section("Cost per hour by Provisioner", _cost_by(report, lambda each: each.machine.provisioner)),
            section("By instance type", _cost_by(report, lambda each: each.choice.instance_type)),
            section("By zone", _cost_by(report, lambda each: each.choice.zone)),
            section(
                "By namespace",
                bars(cost_by_namespace(report).items()),
                note("Each machine's price is split by its pods' largest share of any resource."),
            ),
        )
    if report.unplaced:
        rows = (
            (
                folded(some_of(pods), (pod.key for pod in pods)) if pods[1:] else pods[0].key,
                why.code,
                why.message,
            )
            for why, pods in report.by_reason.items()
        )
        yield section("Unplaced pods", table(("Pods", "Reason", "Detail"), rows))
    risks = ((each.code, each.subject, each.message) for each in report.risks)
    yield section("Risks", table(("Risk", "Of", "Detail"), risks))
    if report.bought:
        yield section(
            "New machines", _machines(report), note("Fill is what pods and daemons request of allocatable.")
        )
    if report.existing:
        hosts = (
            (node, folded(len(pods), (pod.key for pod in pods))) for node, pods in report.existing.items()
        )
        yield section("Existing nodes that take pods", table(("Node", "Pods"), hosts))
    if report.held:
        yield section(
            "Pods that have room held", table(("Pod", "Node"), ((p.key, node) for p, node in report.held))
        )
    if groups := report.decision.groups:
        verdicts = ((each.group, "yes" if each.admitted else "no", each.reason.message) for each in groups)
        yield section("Groups", table(("Group", "Admitted", "Reason"), verdicts))
    if report.loaded.notices:
        yield section("About the input", *map(note, report.loaded.notices))


def _headline(report: PlanReport) -> Html:
    placed, unplaced = len(report.decision.plan.placements), len(report.unplaced)
    cost, bound = report.sums
    cards = [
        (f"{report.currency} per hour", cost, monthly(report.cost, report.currency)),
        ("Lower bound", bound, report.gap),
        ("Pods placed", f"{placed:,}", f"{unplaced:,} unplaced" if unplaced else "none unplaced"),
    ]
    if (bill := report.bill).prepaid:
        cards[:0] = [
            ("The cluster's bill", money(bill.total), f"{money(bill.prepaid)} of it is prepaid"),
            ("Its lower bound", money(bill.lower_bound), report.bill_gap),
        ]
    if bill.reserved:
        cards.append(("Reserved", money(bill.reserved), "prepaid, at on-demand prices"))
    for resource in (CPU, MEMORY):
        if (share := fill(report.bought, resource)) is not None:
            cards.append((f"{_TITLES[resource]} fill", f"{share:.0%}", "of the new machines"))
    return figures(cards)


def _cost_by(report: PlanReport, key: Callable[[Bought], str]) -> Html:
    costs: dict[str, float] = defaultdict(float)
    for each in report.bought:
        costs[key(each)] += each.choice.price
    return bars(costs.items())


def cost_by_namespace(report: PlanReport) -> dict[str, float]:
    """The parts add up to the plan's cost: idle room and daemons are shared among the pods."""
    costs: dict[str, float] = defaultdict(float)
    for each in report.bought:
        room = {PODS: len(each.pods), **each.allocatable}
        shares = [max(pod.spec.requests[name] / size for name, size in room.items()) for pod in each.pods]
        whole = sum(shares)
        if not each.pods:
            costs["(spare room)"] += each.choice.price
        for pod, share in zip(each.pods, shares, strict=True):
            costs[pod.namespace] += each.choice.price * share / whole
    return costs


def _machines(report: PlanReport) -> Html:
    fills = (_TITLES.get(name, name) for name in report.resources)
    return table(
        ("Machine", "Type", "Zone", "Capacity", "Pods", *fills, "Cost/h"),
        (
            (
                each.machine.name,
                each.choice.instance_type,
                each.choice.zone,
                each.choice.capacity_type,
                folded(len(each.pods), (pod.key for pod in each.pods)),
                *(meter(fill([each], name)) for name in report.resources),
                float(each.choice.price),
            )
            for each in sorted(report.bought, key=lambda each: -each.choice.price)
        ),
    )
