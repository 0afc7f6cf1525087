"""The part of a plan that says what an edit would replace."""

from collections import Counter

from provisor.analysis.drift import Drift
from provisor.report import page
from provisor.report.text import counted, decimals, money

HEADERS = ("Drifted node", "Type", "Pods", "Why", "Kept because")


def rows(drift: Drift) -> list[tuple[object, ...]]:
    return [
        (each.node.name, each.node.instance_type, len(each.pods), each.cause, str(each.node.reason or "-"))
        for each in drift.nodes
    ]


def summary(drift: Drift, currency: str) -> list[str]:
    if not drift.nodes:
        return [f"The edit replaces no node. The bill stays {money(drift.bill_now)} {currency} per hour."]
    places = decimals([drift.bill_now, drift.bill_after])
    kept = sum(each.node.reason is not None for each in drift.nodes)
    held = f", of which {kept:,} cannot go yet" if kept else ""
    types = Counter(each.choices[0].instance_type for each in drift.machines).most_common()
    bought = ", ".join(f"{count} {name}" for name, count in types[:5]) + " and others" * (len(types) > 5)
    return [
        f"{counted(len(drift.nodes), 'node')} would drift{held}: "
        f"{counted(len(drift.evicted), 'eviction')}, and {bought or 'nothing'} bought instead.",
        f"The bill goes from {money(drift.bill_now, places)} to {money(drift.bill_after, places)} {currency} "
        "per hour, without any pending pods.",
    ]


def headline(drift: Drift, currency: str) -> page.Html:
    places = decimals([drift.bill_now, drift.bill_after])
    return page.figures(
        [
            (f"Now, {currency} per hour", money(drift.bill_now, places), ""),
            ("Afterwards", money(drift.bill_after, places), counted(len(drift.machines), "new machine")),
            ("Drifted nodes", f"{len(drift.nodes):,}", ""),
            ("Evictions", f"{len(drift.evicted):,}", ""),
        ]
    )


def section(drift: Drift, currency: str) -> page.Html:
    notes = map(page.note, summary(drift, currency))
    return page.section("Drifted nodes", *notes, *[page.table(HEADERS, rows(drift))] * bool(drift.nodes))
