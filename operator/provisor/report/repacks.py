"""What a cluster could cost, as a table, JSON or a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import astuple

from provisor.analysis.repack import PricedNode, Repack
from provisor.api.files import Loaded
from provisor.api.wire import Body
from provisor.model.reasons import Code
from provisor.report import page
from provisor.report.plans import basis, gap, machine_json, monthly, risk_json, risk_table, shortened
from provisor.report.text import counted, decimals, json_text, money, printable, table

_NAMED = 3
_CHANGES = ("Change", "Count", "Type", "Capacity", "Cost/h")
_CAUTIOUS = "each pod keeps its architecture, none moves to spot, and no burstable type is bought"
_FURTHER = {
    "arm": ("Arm", "if every image is built for arm64"),
    "spot": ("Spot", "if every pod can bear interruptions"),
}


def _basis(repack: Repack, loaded: Loaded) -> list[str]:
    further = (
        f"{_FURTHER[name][0]} could save {money(amount, _places(repack))} {loaded.catalog.currency} "
        f"more per hour, {_FURTHER[name][1]}."
        for name, amount in repack.could_also_save
        if amount
    )
    return [*basis(loaded, *_assumptions(repack)), *further]


def _assumptions(repack: Repack) -> list[str]:
    return [_CAUTIOUS] if repack.could_also_save else []


def _places(repack: Repack) -> int:
    return 2 if repack.cost_now >= 1 else 4


def _saving(repack: Repack) -> float:
    return round(repack.cost_now - repack.cost_after, 6)


def _share(repack: Repack) -> str:
    return f"{_saving(repack) / repack.cost_now if repack.cost_now else 0:.0%}"


def _sources(repack: Repack) -> list[tuple[str, float]]:
    return [("better packing", repack.packing), ("other types", repack.types), ("spot", repack.spot)]


def _sizes(repack: Repack) -> tuple[int, int]:
    return len(repack.kept) + len(repack.removed), len(repack.kept) + len(repack.machines)


def _changes(repack: Repack) -> list[tuple[str, int, str, str, float]]:
    prices = defaultdict(list)
    for node in repack.removed:
        prices["remove", node.instance_type, node.capacity_type].append(-(node.price or 0.0))
    for choice in (machine.choices[0] for machine in repack.machines):
        prices["add", choice.instance_type, choice.capacity_type].append(choice.price)
    rows = [(verb, len(each), kind, sold, float(sum(each))) for (verb, kind, sold), each in prices.items()]
    return sorted(rows, key=lambda row: (row[0] == "add", -abs(row[4])))


def _node_json(node: PricedNode) -> Body:
    return {
        "name": node.name,
        "instanceType": node.instance_type,
        "zone": node.zone,
        "capacityType": node.capacity_type,
        "price": node.price,
        **({"reason": node.reason.message, "code": node.reason.code} if node.reason else {}),
    }


def as_json(repack: Repack, loaded: Loaded) -> str:
    return json_text(
        {
            "removed": [_node_json(each) for each in repack.removed],
            "kept": [_node_json(each) for each in repack.kept],
            "machines": [machine_json(each) for each in repack.machines],
            "moves": [{"pod": each.pod.key, "from": each.source, "to": each.target} for each in repack.moves],
            "notices": [*loaded.notices, *repack.notes],
            "risks": [risk_json(each) for each in repack.risks],
            "assumptions": [*_assumptions(repack), *loaded.assumptions],
            "currency": loaded.catalog.currency,
            "currentCostPerHour": repack.cost_now,
            "costPerHour": repack.cost_after,
            "lowerBoundPerHour": repack.lower_bound,
            **_bills(repack),
            "savingPerHour": {
                "total": _saving(repack),
                "packing": repack.packing,
                "types": repack.types,
                "spot": repack.spot,
            },
            **({"couldAlsoSavePerHour": dict(repack.could_also_save)} if repack.could_also_save else {}),
        }
    )


def _bills(repack: Repack) -> Body:
    bills = {"billPerHour": repack.cost_after, "billLowerBoundPerHour": repack.lower_bound}
    return {**bills, "prepaidPerHour": repack.prepaid} if repack.prepaid else {}


def as_table(repack: Repack, loaded: Loaded) -> str:
    return "\n\n".join(_sections(repack, loaded))


def _sections(repack: Repack, loaded: Loaded) -> Iterator[str]:
    if changes := _changes(repack):
        exact = decimals(row[4] for row in changes)
        yield shortened(
            (*_CHANGES[:-1], f"{loaded.catalog.currency}/h"),
            [(*row[:4], "+" * (row[4] > 0) + money(row[4], exact)) for row in changes],
        )
    if repack.moves:
        targets: dict[str, Counter[str]] = defaultdict(Counter)
        for move in repack.moves:
            targets[move.source][move.target] += 1
        routes = [(node, counts.total(), _destinations(counts)) for node, counts in sorted(targets.items())]
        yield shortened(("from", "pods", "to"), routes)
    if guarded := [each for each in repack.kept if each.reason and each.reason.code != Code.WORTHWHILE]:
        yield shortened(("left alone", "reason"), [(each.name, each.reason) for each in guarded])
    if repack.risks:
        yield risk_table(repack.risks)
    before, after = _sizes(repack)
    places, currency = _places(repack), loaded.catalog.currency
    yield table(
        ("", "nodes", f"{currency}/h", ""),
        [
            ("now", before, money(repack.cost_now, places), ""),
            ("repacked", after, money(repack.cost_after, places), gap(repack.cost_after, repack.lower_bound)),
            ("lower bound", "", money(repack.lower_bound, places), ""),
        ],
    )
    parts = ", ".join(f"{money(amount, places)} from {source}" for source, amount in _sources(repack))
    moved = counted(len(repack.moves), "pod")
    saved = f"{money(_saving(repack), places)} {currency}"
    verdict = f"Saves {saved} per hour ({_share(repack)}) by moving {moved}: {parts}."
    yield "\n".join(
        [
            verdict if _saving(repack) else "No cheaper packing was found.",
            *_basis(repack, loaded),
            *map(printable, repack.notes),
        ]
    )


def _destinations(counts: Counter[str]) -> str:
    named = ", ".join(f"{node} ({count})" for node, count in counts.most_common(_NAMED))
    return f"{named} and {len(counts) - _NAMED} more" if len(counts) > _NAMED else named


def as_page(repack: Repack, loaded: Loaded) -> str:
    before, after = _sizes(repack)
    places, currency = _places(repack), loaded.catalog.currency
    headline = [
        (f"Now, {currency} per hour", money(repack.cost_now, places), counted(before, "node")),
        ("Repacked", money(repack.cost_after, places), counted(after, "node")),
        ("Lower bound", money(repack.lower_bound, places), gap(repack.cost_after, repack.lower_bound)),
        ("Saving", _share(repack), monthly(_saving(repack), currency)),
        ("Pods to move", f"{len(repack.moves):,}", ""),
    ]
    machines = [
        (
            m.name,
            m.choices[0].instance_type,
            m.choices[0].zone,
            m.choices[0].capacity_type,
            float(m.choices[0].price),
        )
        for m in repack.machines
    ]
    removed = [
        (n.name, n.instance_type, n.zone, n.capacity_type, float(n.price or 0)) for n in repack.removed
    ]
    kept = [(each.name, each.instance_type, str(each.reason)) for each in repack.kept]
    moves = [(each.pod.key, each.source, each.target) for each in repack.moves]
    described, notes = ("Name", "Type", "Zone", "Capacity", "Cost/h"), (*loaded.notices, *repack.notes)
    return page.page(
        "What this cluster could cost",
        f"Catalog: {loaded.catalog.name}.",
        page.figures(headline),
        *map(page.note, _basis(repack, loaded)),
        page.columns(
            page.section("Saving per hour", page.bars(_sources(repack))),
            page.section("Nodes by zone", page.table(("Zone", "Now", "Repacked"), repack.zones)),
        ),
        page.section("Changes", page.table(_CHANGES, _changes(repack))),
        page.section("Risks", page.table(("Risk", "Of", "Detail"), map(astuple, repack.risks))),
        page.section("Nodes to remove", page.table(described, removed)),
        page.section("Machines to add", page.table(described, machines)),
        page.section("Nodes that stay", page.table(("Name", "Type", "Reason"), kept)),
        page.section("Moves", page.table(("Pod", "From", "To"), moves)),
        *([page.section("About the input", *map(page.note, notes))] if notes else []),
    )
