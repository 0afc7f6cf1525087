"""Render a replay as text, JSON or a page."""

import msgspec

from provisor.report import page
from provisor.report.text import counted, money, printable, table
from provisor.simulate.results import Outcome, Run

BASELINE = "The baseline packs first-fit, never moves a pod, and removes only empty nodes."
_OVER_TIME = ("From hour", "Pods", "provisor/h", "Baseline/h", "Bound/h")
_QUEUES = (
    "Queue",
    "Groups",
    "Never ran",
    "Wait p50",
    "Wait p95",
    "Share",
    "GPU-h used",
    "Idle",
    "Lost",
    "Preempted",
)
_ROWS = 12


def as_json(run: Run) -> str:
    return msgspec.json.format(msgspec.json.encode(run)).decode()


def as_text(run: Run) -> str:
    return "\n\n".join(
        [
            printable(_subject(run)),
            table(["", "provisor", "baseline"], _comparison(run)),
            *([table(_QUEUES, _by_queue(run)), _gpu_hours(run)] if run.queues else []),
            table(_OVER_TIME, _over_time(run)),
            "\n".join([_verdict(run), BASELINE, _bound_note(run)]),
        ]
    )


def as_html(run: Run) -> str:
    def series(field: str) -> list[tuple[float, float]]:
        points = [(each.start_seconds, getattr(each, field)) for each in run.periods]
        return [*points, (run.periods[-1].end_seconds, points[-1][1])]

    costs = {
        "provisor": series("cost_per_hour"),
        "baseline": series("baseline_cost_per_hour"),
        "lower bound": series("lower_bound_per_hour"),
    }
    figures = [
        (f"Bill, {run.currency}", money(run.provisor.bill), _against_baseline(run)),
        ("Baseline", money(run.baseline.bill), "first-fit, removing only empty nodes"),
        ("Lower bound", money(run.lower_bound), "sampled" if run.lower_bound_sampled else "proven"),
        ("Evictions", f"{run.provisor.evictions:,}", f"for {counted(run.pods, 'pod')}"),
    ]
    return page.page(
        "The bill over time",
        _subject(run),
        page.figures(figures),
        *map(page.note, run.notices),
        page.section(
            "Cost per hour", page.chart(costs, unit=f"{run.currency} per hour"), page.note(_bound_note(run))
        ),
        page.section("Pods wanted", page.chart({"pods": series("pods")}, unit="pods")),
        page.section(
            "Side by side",
            page.table(["Measure", "provisor", "Baseline"], _comparison(run)),
            page.note(BASELINE),
        ),
        *(
            [page.section("Queues", page.table(_QUEUES, _by_queue(run)), page.note(_gpu_hours(run)))]
            if run.queues
            else []
        ),
    )


def _subject(run: Run) -> str:
    length = f"{run.hours / 24:,.1f} days" if run.hours > 72 else f"{run.hours:,.1f} hours"
    return f"{counted(run.pods, 'pod')} over {length}, from {run.workload}"


def _comparison(run: Run) -> list[list[str]]:
    interrupted = run.provisor.interruptions or run.baseline.interruptions

    def column(outcome: Outcome) -> dict[str, str]:
        waits = outcome.wait_seconds
        return {
            "Bill": money(outcome.bill),
            **({"Of that, prepaid": money(run.prepaid)} if run.prepaid else {}),
            "Above the bound": f"{outcome.bill / run.lower_bound - 1:.1%}" if run.lower_bound else "-",
            "Machine starts": f"{outcome.machine_starts:,}",
            "Evictions": f"{outcome.evictions:,}",
            **({"Spot interruptions": f"{outcome.interruptions:,}"} if interrupted else {}),
            "Seconds with no Ready replica": f"{outcome.seconds_down:,.0f}",
            "Wait for a node, mean": f"{waits.mean:,.0f} s",
            "Wait, 95th percentile": f"{waits.p95:,.0f} s",
            "Wait, longest": f"{waits.max:,.0f} s",
            "Pod-hours spent waiting": f"{outcome.pod_hours_waiting:,.1f}",
            "Deleted while waiting": f"{outcome.never_placed:,}",
        }

    ours, theirs = column(run.provisor), column(run.baseline)
    return [[name, ours[name], theirs[name]] for name in ours]


def _by_queue(run: Run) -> list[list[str]]:
    return [
        [
            each.name,
            f"{each.groups:,}",
            f"{each.never_ran:,}",
            *(f"{seconds:,.0f} s" for seconds in (each.wait_seconds.p50, each.wait_seconds.p95)),
            f"{each.share:.1%}",
            *(f"{hours:,.1f}" for hours in (each.gpu_hours_used, each.gpu_hours_idle, each.gpu_hours_lost)),
            f"{each.preemptions:,}",
        ]
        for each in run.queues
    ]


def _gpu_hours(run: Run) -> str:
    idle = run.gpu_hours_idle / run.gpu_hours_paid if run.gpu_hours_paid else 0.0
    lost = sum(each.gpu_hours_lost for each in run.queues)
    paid = f"Of {run.gpu_hours_paid:,.1f} GPU-hours paid for"
    return f"{paid}, {idle:.1%} were idle, and {lost:,.1f} were lost to preemption."


def _over_time(run: Run) -> list[list[str]]:
    width, rows = run.periods[-1].end_seconds / _ROWS, []
    for start in (index * width for index in range(_ROWS)):
        shares = [
            (each, max(0.0, min(each.end_seconds, start + width) - max(each.start_seconds, start)) / width)
            for each in run.periods
        ]
        pods, *costs = (
            sum(getattr(each, field) * share for each, share in shares)
            for field in ("pods", "cost_per_hour", "baseline_cost_per_hour", "lower_bound_per_hour")
        )
        rows.append([f"{start / 3600:,.4g}", f"{pods:,.0f}", *(f"{each:,.2f}" for each in costs)])
    return rows


def _against_baseline(run: Run) -> str:
    change = run.provisor.bill / run.baseline.bill - 1 if run.baseline.bill else 0.0
    if abs(change) < 0.0005:
        return "the same as the baseline"
    return f"{abs(change):.1%} {'less' if change < 0 else 'more'} than the baseline"


def _verdict(run: Run) -> str:
    bills = f"provisor's bill is {money(run.provisor.bill)} {run.currency}, {_against_baseline(run)}"
    return f"{bills}. The lower bound is {money(run.lower_bound)}."


def _bound_note(run: Run) -> str:
    what = "The bound is the least that the wanted pods could cost if moving and booting were free"
    sampled = f"; it is proven at {len(run.periods):,} moments, and their sum is an estimate"
    return f"{what}{sampled if run.lower_bound_sampled else ''}."
