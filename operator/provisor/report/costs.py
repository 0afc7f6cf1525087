"""The bill by owner, as a table, JSON, CSV or a page."""

import csv
import io
import re
from dataclasses import dataclass

from provisor.analysis.costs import Costs
from provisor.api.files import Loaded
from provisor.api.units import write_resources
from provisor.model.resources import CPU, MEMORY, Resources, is_accelerator
from provisor.report import page
from provisor.report.plans import HOURS_PER_MONTH, basis, monthly
from provisor.report.text import counted, decimals, json_text, money, printable, table

_IDLE = "(idle)"
_METHOD = "A pod pays for its largest share of its node's CPU, memory or accelerators. The rest is idle."
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[-=+@\s\d.,']|\(\d|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]?\d+$",
    re.IGNORECASE,
)
# Where the decimal mark is a comma, a spreadsheet starts a new cell after a semicolon.
_CELL_START = re.compile(r';(?=[\s"]*[-=+@])')


@dataclass(frozen=True)
class CostReport:
    costs: Costs
    by: str
    loaded: Loaded

    @property
    def currency(self) -> str:
        return self.loaded.catalog.currency

    @property
    def notes(self) -> list[str]:
        costs, notes = self.costs, basis(self.loaded)
        if costs.unpriced:
            nodes = f"{counted(len(costs.unpriced), 'node')}, such as {costs.unpriced[0]}"
            notes.append(printable(f"Left out for lack of a price, with their pods: {nodes}; see --catalog."))
        if costs.prepaid:
            notes.append(
                f"Savings plans prepay {money(costs.prepaid)} of it. What they cover unused is idle."
            )
        return notes

    def share(self, cost: float) -> float:
        return cost / self.costs.total if self.costs.total else 0.0


def _sizes(requests: Resources) -> tuple[float, float, int]:
    accelerators = sum(amount for name, amount in requests.items() if is_accelerator(name))
    return round(requests[CPU] / 1000, 2), round(requests[MEMORY] / 2**30, 2), accelerators


def as_table(report: CostReport) -> str:
    costs = report.costs
    places = decimals([costs.idle, *(row.cost for row in costs.rows)])

    def amounts(cost: float) -> tuple[str, str, str]:
        return money(cost, places), money(cost * HOURS_PER_MONTH, 0), f"{report.share(cost):.0%}"

    rows = [
        *(
            (r.name, r.pods, *(f"{each:g}" for each in _sizes(r.requests)), *amounts(r.cost))
            for r in costs.rows
        ),
        (_IDLE, "", "", "", "", *amounts(costs.idle)),
        ("total", sum(row.pods for row in costs.rows), "", "", "", *amounts(costs.total)),
    ]
    money_headers = f"{report.currency}/h", f"{report.currency}/month", "share"
    grid = table((report.by, "pods", "cpu", "memory GiB", "accelerators", *money_headers), rows)
    return "\n".join([grid, "", _METHOD, *report.notes])


def as_json(report: CostReport) -> str:
    costs = report.costs
    rows = [
        {
            "name": row.name,
            "costPerHour": row.cost,
            "pods": row.pods,
            "requests": write_resources(row.requests),
        }
        for row in costs.rows
    ]
    return json_text(
        {
            "rows": rows,
            "unpricedNodes": list(costs.unpriced),
            "notices": report.notes,
            "currency": report.currency,
            **({"prepaidPerHour": costs.prepaid} if costs.prepaid else {}),
            "idlePerHour": costs.idle,
            "costPerHour": costs.total,
        }
    )


def as_csv(report: CostReport) -> str:
    """With no total, so that the sum of a column is the bill."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("name", "cost_per_hour", "currency", "pods", "cpu", "memory_gib", "accelerators"))
    for row in report.costs.rows:
        name = "'" * bool(_NOT_TEXT.match(row.name)) + _CELL_START.sub(";'", printable(row.name))
        writer.writerow((name, f"{row.cost:.6f}", report.currency, row.pods, *_sizes(row.requests)))
    writer.writerow((_IDLE, f"{report.costs.idle:.6f}", report.currency, 0, 0, 0, 0))
    return text.getvalue().rstrip("\n")


def as_page(report: CostReport) -> str:
    costs, currency = report.costs, report.currency
    rows = [
        *(
            (r.name, r.pods, *_sizes(r.requests), r.cost, page.meter(report.share(r.cost)))
            for r in costs.rows
        ),
        (_IDLE, 0, 0.0, 0.0, 0, costs.idle, page.meter(report.share(costs.idle))),
    ]
    headline = [
        (f"{currency} per hour", money(costs.total), monthly(costs.total, currency)),
        ("Idle", f"{report.share(costs.idle):.0%}", monthly(costs.idle, currency)),
        ("Pods", f"{sum(row.pods for row in costs.rows):,}", ""),
    ]
    headers = "Name", "Pods", "CPU", "Memory, GiB", "Accelerators", f"{currency}/h", "Share"
    return page.page(
        f"Cost by {report.by}",
        f"Catalog: {report.loaded.catalog.name}.",
        page.figures(headline),
        *map(page.note, report.notes),
        page.section(
            f"{currency} per hour", page.bars([*((r.name, r.cost) for r in costs.rows), (_IDLE, costs.idle)])
        ),
        page.section("All rows", page.table(headers, rows), page.note(_METHOD)),
    )
