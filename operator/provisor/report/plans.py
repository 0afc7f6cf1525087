"""A plan as a table or as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter

from provisor.analysis.bill import Bill
from provisor.analysis.drift import Drift
from provisor.analysis.risks import Risk, risks
from provisor.api.files import Loaded
from provisor.api.units import write_resources, write_time
from provisor.api.wire import Body
from provisor.model.catalog import Choice
from provisor.model.plan import NewMachine, Unplaced
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import CPU, MEMORY, NOTHING, Resources, is_extended
from provisor.model.snapshot import Decision
from provisor.report import drift as drifts
from provisor.report.text import counted, decimals, json_text, money, printable, table

HOURS_PER_MONTH = 730
_LISTED_SINGLY = 40
_LOOSE = 0.1
_NO_BILL = Bill()


@dataclass(frozen=True)
class Bought:
    machine: NewMachine
    allocatable: Resources
    pods: Sequence[Pod]

    @property
    def choice(self) -> Choice:
        return self.machine.choices[0]


@dataclass(frozen=True)
class PlanReport:
    loaded: Loaded
    decision: Decision
    bound: float
    seconds: float
    bill: Bill = _NO_BILL
    drift: Drift | None = None  # only if a Provisioner was edited, or a node has drifted

    @property
    def currency(self) -> str:
        return self.loaded.catalog.currency

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Beside those of the input."""
        anything = "any type may be bought, including Arm, burstable and spot, as there is no Provisioner"
        return () if self.loaded.has_provisioners else (anything,)

    @property
    def basis(self) -> list[str]:
        return basis(self.loaded, *self.assumptions)

    @property
    def cost(self) -> float:
        return self.decision.plan.cost

    @cached_property
    def pods_by_node(self) -> Mapping[str, list[Pod]]:
        pods = defaultdict(list)
        for placement in self.decision.plan.placements:
            pods[placement.node].append(placement.pod)
        return dict(pods)

    @cached_property
    def bought(self) -> list[Bought]:
        pools = self.decision.problem.pools if self.decision.problem else ()
        room = {(pool.provisioner.name, kind.name): kind.allocatable for pool in pools for kind in pool.types}
        return [
            Bought(
                each,
                room.get((each.provisioner, each.choices[0].instance_type), NOTHING),
                self.pods_by_node.get(each.name, ()),
            )
            for each in self.decision.plan.machines
        ]

    @cached_property
    def existing(self) -> dict[str, list[Pod]]:
        """The pods that go on nodes that are there already."""
        new = {each.name for each in self.decision.plan.machines}
        return {node: pods for node, pods in sorted(self.pods_by_node.items()) if node not in new}

    @cached_property
    def held(self) -> list[tuple[Pod, str]]:
        """Pods that have room already: nominated, or planned on a Machine that is starting."""
        held = self.decision.held
        return [(pod, held[pod.uid]) for pod in self.loaded.snapshot.pods if pod.uid in held] if held else []

    @cached_property
    def unplaced(self) -> list[Unplaced]:
        """Those that the solver could not place, and those that were kept from it."""
        decision = self.decision
        unplaced = {each.pod.uid: each for each in decision.plan.unplaced}
        if decision.waiting:
            settled = {*decision.held, *(each.pod.uid for each in decision.plan.placements)}
            for pod in self.loaded.snapshot.pods:
                if pod.uid in decision.waiting and pod.uid not in settled:
                    unplaced.setdefault(pod.uid, Unplaced(pod, decision.waiting[pod.uid]))
        return sorted(unplaced.values(), key=lambda each: each.pod.key)

    @cached_property
    def by_reason(self) -> dict[Reason, list[Pod]]:
        pods = defaultdict(list)
        for each in self.unplaced:
            pods[each.reason].append(each.pod)
        return dict(sorted(pods.items(), key=lambda each: -len(each[1])))

    @cached_property
    def resources(self) -> list[str]:
        """The resources whose fill is worth a column."""
        devices = {name for each in self.bought for name in each.machine.requests if is_extended(name)}
        return [CPU, MEMORY, *sorted(devices)]

    @cached_property
    def risks(self) -> list[Risk]:
        return risks(self.loaded.snapshot, self.decision)

    @property
    def buys_spare_room(self) -> bool:
        return not set(self.decision.plan.spare_on).isdisjoint(each.machine.name for each in self.bought)

    @property
    def sums(self) -> tuple[str, str]:
        """The cost and the bound, with the same decimals."""
        places = decimals([self.cost])
        return money(self.cost, places), money(self.bound, places)

    @property
    def gap(self) -> str:
        if self.bill.prepaid:
            return "both at list prices"
        return self._gap(self.cost, self.bound)

    @property
    def bill_gap(self) -> str:
        return self._gap(self.bill.total, self.bill.lower_bound)

    def _gap(self, cost: float, bound: float) -> str:
        return "it leaves out headroom and minimums" if self.buys_spare_room else gap(cost, bound)


def gap(cost: float, bound: float) -> str:
    if cost <= bound + 1e-6:
        return "no plan is cheaper"
    if bound <= 0:
        return "no useful bound"
    if cost / bound - 1 > _LOOSE:
        return f"that is loose, and a plan up to {1 - bound / cost:.0%} cheaper may exist"
    return f"the plan is within {max(0.001, cost / bound - 1):.1%}"


def basis(loaded: Loaded, *more: str) -> list[str]:
    """What the figures rest on, to be shown beside them."""
    catalog, assumed = loaded.catalog, (*more, *loaded.assumptions)
    dated = [f"Prices are of {write_time(catalog.prices_as_of)[:10]}."] if catalog.prices_as_of else []
    return [*dated, *([printable(f"Assumed: {'; '.join(assumed)}.")] if assumed else [])]


def monthly(hourly: float, currency: str) -> str:
    return f"{hourly * HOURS_PER_MONTH:,.0f} {currency} a month"


def fill(machines: Sequence[Bought], resource: str) -> float | None:
    """The share of allocatable that pods and daemons request; None where there is none."""
    room = sum(each.allocatable[resource] for each in machines)
    return sum(each.machine.requests[resource] for each in machines) / room if room else None


def some_of(pods: Sequence[Pod]) -> str:
    if len(pods) <= 2:
        return ", ".join(pod.key for pod in pods)
    return f"{pods[0].key} and {len(pods) - 1:,} more"


@cache
def offering_json(choice: Choice) -> Body:
    return {
        "instanceType": choice.instance_type,
        "zone": choice.zone,
        "capacityType": choice.capacity_type,
        "price": choice.price,
        **({"reservation": choice.reservation} if choice.reservation else {}),
    }


def machine_json(machine: NewMachine) -> Body:
    return {
        "name": machine.name,
        "provisioner": machine.provisioner,
        **offering_json(machine.choices[0]),
        "requests": write_resources(machine.requests.lasting()),
        **({"labels": machine.labels} if machine.labels else {}),
        "alternatives": [offering_json(each) for each in machine.choices[1:]],
    }


def as_json(report: PlanReport) -> str:
    plan = report.decision.plan
    return json_text(
        {
            "machines": [machine_json(each) for each in plan.machines],
            "placements": [{"pod": each.pod.key, "node": each.node} for each in plan.placements],
            "unplaced": [
                {"pod": each.pod.key, "reason": each.reason.message, "code": each.reason.code}
                for each in report.unplaced
            ],
            "held": [{"pod": pod.key, "node": node} for pod, node in report.held],
            "groups": [
                {"group": g.group, "admitted": g.admitted, "reason": g.reason.message, "code": g.reason.code}
                for g in report.decision.groups
            ],
            "risks": [risk_json(each) for each in report.risks],
            "notices": list(report.loaded.notices),
            **({"warnings": list(report.loaded.warnings)} if report.loaded.warnings else {}),
            **({"drift": _drift_json(report.drift)} if report.drift else {}),
            "assumptions": [*report.assumptions, *report.loaded.assumptions],
            "currency": report.currency,
            "costPerHour": report.cost,
            "lowerBoundPerHour": report.bound,
            **_bill_json(report.bill),
            "solveSeconds": round(report.seconds, 6),
        }
    )


def _drift_json(drift: Drift) -> Body:
    nodes = [
        {"name": each.node.name, "provisioner": each.provisioner, "reason": each.cause}
        | ({"keptBecause": kept.message, "code": kept.code} if (kept := each.node.reason) else {})
        for each in drift.nodes
    ]
    return {
        "nodes": nodes,
        "evictions": [{"pod": pod.key, "node": pod.node} for pod in drift.evicted],
        "machines": [machine_json(each) for each in drift.machines],
        "currentBillPerHour": drift.bill_now,
        "billPerHour": drift.bill_after,
    }


def _bill_json(bill: Bill) -> Body:
    saved = {
        "billPerHour": bill.total,
        "prepaidPerHour": bill.prepaid,
        "billLowerBoundPerHour": bill.lower_bound,
    }
    return (saved if bill.prepaid else {}) | ({"reservedPerHour": bill.reserved} if bill.reserved else {})


def as_table(report: PlanReport) -> str:
    return "\n\n".join(_sections(report))


def _sections(report: PlanReport) -> Iterator[str]:
    if report.bought:
        yield _machines(report)
    if report.existing:
        rows = [(node, len(pods), some_of(pods)) for node, pods in report.existing.items()]
        yield shortened(("existing node", "pods", "which"), rows)
    if groups := report.decision.groups:
        verdicts = sorted(groups, key=lambda each: each.admitted)
        yield shortened(
            ("group", "admitted", "reason"),
            [(g.group, "yes" if g.admitted else "no", g.reason) for g in verdicts],
        )
    if report.unplaced:
        yield shortened(
            ("unplaced", "reason"), [(some_of(pods), why) for why, pods in report.by_reason.items()]
        )
    if report.risks:
        yield risk_table(report.risks)
    if report.drift:
        if report.drift.nodes:
            yield shortened(drifts.HEADERS, drifts.rows(report.drift))
        yield "\n".join(map(printable, drifts.summary(report.drift, report.currency)))
    yield "\n".join(_summary(report))


def risk_json(risk: Risk) -> Body:
    return {"code": risk.code, "subject": risk.subject, "message": risk.message}


def risk_table(found: Sequence[Risk]) -> str:
    return table(("risk", "of", "detail"), _risks(found))


def _risks(found: Sequence[Risk]) -> Iterator[tuple[str, str, str]]:
    for code, alike in groupby(found, key=attrgetter("code")):
        first, *others = alike
        more, which = (f" and {len(others):,} more", "of the first, ") if others else ("", "")
        yield code, first.subject + more, which + first.message


def shortened(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    more = len(rows) - _LISTED_SINGLY
    return table(headers, rows[:_LISTED_SINGLY]) + (
        f"\n... and {more:,} more; -o json has all" if more > 0 else ""
    )


def _machines(report: PlanReport) -> str:
    def figures(machines: Sequence[Bought]) -> tuple[object, ...]:
        fills = (fill(machines, name) for name in report.resources)
        return (
            sum(len(each.pods) for each in machines),
            *("-" if share is None else f"{share:.0%}" for share in fills),
            money(sum(each.choice.price for each in machines), places),
        )

    places = decimals(each.choice.price for each in report.bought)
    last = ("pods", *report.resources, f"{report.currency}/h")
    if len(report.bought) <= _LISTED_SINGLY:
        return table(
            ("machine", "type", "zone", "capacity", *last),
            (
                (b.machine.name, b.choice.instance_type, b.choice.zone, b.choice.capacity_type, *figures([b]))
                for b in report.bought
            ),
        )
    alike = defaultdict(list)
    for each in report.bought:
        alike[each.machine.provisioner, each.choice.instance_type, each.choice.capacity_type].append(each)
    dearest = sorted(alike.items(), key=lambda each: -sum(one.choice.price for one in each[1]))
    return shortened(
        ("provisioner", "type", "capacity", "machines", *last),
        [(*kind, len(machines), *figures(machines)) for kind, machines in dearest],
    )


def _summary(report: PlanReport) -> Iterator[str]:
    placed, on_existing = len(report.decision.plan.placements), sum(map(len, report.existing.values()))
    new = counted(len(report.bought), "new machine")
    parts = {
        f"{counted(placed - on_existing, 'pod')} on {new}": report.bought,
        f"{counted(on_existing, 'pod')} on existing nodes": on_existing,
        f"{counted(len(report.held), 'pod')} with room held already": report.held,
        f"{counted(len(report.unplaced), 'pod')} unplaced": report.unplaced,
    }
    outcome = ", ".join(text for text, present in parts.items() if present)
    if outcome or not report.loaded.warnings:
        yield f"{outcome or 'No pod is pending'}."
    if report.loaded.warnings:
        yield "The pods of some objects are not in this plan; see the warnings."
    if report.bought:
        cost, bound = report.sums
        yield f"Cost {cost} {report.currency} per hour. Lower bound {bound}: {report.gap}."
    else:
        yield "Nothing else is bought." if report.drift and report.drift.machines else "Nothing is bought."
    if (bill := report.bill).prepaid:
        total, prepaid, least = (
            money(e, decimals([bill.total])) for e in (bill.total, bill.prepaid, bill.lower_bound)
        )
        yield f"The cluster's bill is {total} {report.currency} per hour, of which {prepaid} is prepaid."
        yield f"Its lower bound is {least}: {report.bill_gap}."
    if bill.reserved:
        worth = f"{money(bill.reserved)} {report.currency}"
        yield f"Reserved machines are prepaid. On demand they would cost {worth} per hour."
    if report.bought or report.drift:
        yield from report.basis
    if report.bought or not report.drift:
        yield f"Solved in {elapsed(report.seconds)}."


def elapsed(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
