"""What a snapshot says about the health of an install: waits, drains, brakes and the bill."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice

from provisor.model.disruption import Cause
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import workload_of
from provisor.model.reasons import Code
from provisor.model.resources import Limits, Usage, show
from provisor.model.snapshot import Snapshot
from provisor.model.values import Value
from provisor.policy.disruption.budgets import allowance
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.machines import drain
from provisor.policy.state import Cluster, limits

_LONG_WAIT, _NEAR_LIMIT, _MOST_LISTED = 900.0, 0.9, 5
_NEVER_FINALIZER = "do not remove the finalizer"


class Level(StrEnum):
    OK = "ok"
    UNKNOWN = "unknown"  # it could not be checked
    WARNING = "warning"  # provisor works, and something deserves a look
    FAULT = "fault"


class Finding(Value, frozen=True):
    check: str
    level: Level
    message: str
    fix: str = ""


def age(seconds: float) -> str:
    """As kubectl writes it."""
    size, unit = next((e for e in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * e[0]), (1, "s"))
    return f"{max(0, int(seconds / size))}{unit}"


def or_else(found: Sequence[Finding], check: str, message: str) -> list[Finding]:
    """The gravest few, or that all is well."""
    ranked = sorted(found, key=lambda each: -list(Level).index(each.level))
    if len(rest := ranked[_MOST_LISTED:]) > 1:
        return [*ranked[:_MOST_LISTED], Finding(check, rest[0].level, f"and {len(rest):,} more")]
    return ranked or [Finding(check, Level.OK, message)]


def findings(snapshot: Snapshot, currency: str = "USD") -> list[Finding]:
    cluster = Cluster(snapshot)
    unreadable = (
        Finding("objects", Level.WARNING, each.message, "correct or delete it")
        for each in snapshot.unreadable
    )
    return [
        *or_else(list(_waits(cluster)), "waits", "no pod or Machine is waiting"),
        *or_else(list(_drains(cluster)), "drains", "no node is draining"),
        *or_else(list(_brakes(cluster)), "brakes", "no pause, back-off or hidden offering is in force"),
        *_bills(cluster, currency),
        *islice(unreadable, _MOST_LISTED),
    ]


def _waits(cluster: Cluster) -> Iterator[Finding]:
    """A pod that nothing can hold is its owner's problem, and no fault of the install."""
    waiting = sorted(cluster.unbound, key=lambda pod: (pod.created, pod.key), reverse=True)
    oldest = {workload_of(pod): pod for pod in waiting}
    for pod in sorted(oldest.values(), key=lambda pod: (pod.created, pod.key))[:3]:
        waited, state = cluster.now - pod.created, "gated" if pod.gates else "pending"
        message = f"pod {pod.key} has been {state} for {age(waited)}; {len(waiting):,} wait in all"
        if waited > _LONG_WAIT:
            yield Finding(
                "waits", Level.WARNING, message, f"run: provisor explain pod/{pod.name} -n {pod.namespace}"
            )
        else:
            yield Finding("waits", Level.OK, message)
    starting = [e for e in cluster.machines.values() if e.deleted is None and e.status.phase != Phase.READY]
    if machine := min(starting, key=lambda each: each.created, default=None):
        waited, why = cluster.now - machine.created, machine.status.reason
        message = f"Machine {machine.name} is {machine.status.phase} after {age(waited)}" + (
            f": {why}" if why else ""
        )
        if waited > cluster.timeouts.launch:
            yield Finding("waits", Level.WARNING, message, f"run: kubectl describe pvm {machine.name}")
        else:
            yield Finding("waits", Level.OK, message)


def _drains(cluster: Cluster) -> Iterator[Finding]:
    budgets = PodBudgets(cluster.snapshot.budgets)
    for machine in sorted(cluster.machines.values(), key=lambda each: each.deleted or 0):
        status = machine.status
        # Its instance has ended, and it stays only for what it records.
        over = status.phase == Phase.TERMINATING and (status.evictions or status.setbacks)
        if machine.deleted is None or (over and not cluster.node_of(machine)):
            continue
        message = f"Machine {machine.name} has been going for {age(cluster.now - machine.deleted)}"
        if not (stuck := _why_stuck(cluster, budgets, machine, cluster.now - machine.deleted)):
            yield Finding("drains", Level.OK, message)
        elif (deadline := drain.deadline_of(cluster, machine)) and deadline > cluster.now:
            forced = f"it is forced in {age(deadline - cluster.now)}"
            yield Finding("drains", Level.WARNING, f"{message}, and {forced}: {stuck[0]}", stuck[1])
        else:
            yield Finding("drains", Level.FAULT, f"{message}, and its drain is stuck: {stuck[0]}", stuck[1])


def _why_stuck(
    cluster: Cluster, budgets: PodBudgets, machine: Machine, waited: float
) -> tuple[str, str] | None:
    """The cause and the fix. A budget that is only used up gets time to recover."""
    status, overdue = machine.status, waited > cluster.timeouts.drain
    if status.phase == Phase.TERMINATING:
        if waited <= cluster.timeouts.drain + cluster.timeouts.termination:
            return None
        return f"the cloud has not ended {status.instance_id}", f"look at it in the cloud; {_NEVER_FINALIZER}"
    pods = [pod for pod in cluster.pods_on(status.node) if not pod.tied_to_node and pod.deleted is None]
    pinned = drain.pinned_pods(cluster, pods, stalled=overdue)
    for pod in pods:
        if pod.do_not_disrupt:
            return (
                f"pod {pod.key} is marked do-not-disrupt",
                "let it finish, delete it, or remove the annotation",
            )
        for budget in budgets.covering(pod):
            if budget.forbids or (pod.uid in pinned and budget.allowed <= 0):
                cause = f"PodDisruptionBudget {budget.name} allows no eviction of pod {pod.key}"
                return cause, f"add a replica, relax the budget, or delete the pod; {_NEVER_FINALIZER}"
    if status.reason and (overdue or status.reason.code == Code.DRAIN_BLOCKED):
        return status.reason.message, f"run: kubectl describe pvm {machine.name}; {_NEVER_FINALIZER}"
    return ("nothing has taken it up", "see the leader's log") if overdue else None


def _brakes(cluster: Cluster) -> Iterator[Finding]:
    if cluster.settings.paused:
        yield Finding(
            "brakes", Level.WARNING, "disruption is paused", "drop --paused, or the chart's `paused`"
        )
    for name, owner in sorted(cluster.provisioners.items()):
        if owner.disruption.paused:
            fix = "remove its spec.disruption.paused"
            yield Finding("brakes", Level.WARNING, f"disruption is paused on Provisioner {name}", fix)
        elif not (cluster.settings.paused or owner.problem) and cluster.machines_of(name):
            closed = (allowance(cluster, owner, cause) for cause in Cause)
            codes = Code.DISRUPTION_BUDGET, Code.OUTSIDE_WINDOW
            serving = any(each.status.ready_at for each in cluster.machines_of(name))
            if serving and (why := next((each.reason for each in closed if each.reason.code in codes), None)):
                yield Finding("brakes", Level.OK, why.message)
        for each in owner.status.backoffs:
            if each.until > cluster.now:
                message = (
                    f"{each.tried.lower()}s for {each.workload.partition('#')[0]} wait another "
                    f"{age(each.until - cluster.now)}: {each.reason}"
                )
                yield Finding(
                    "brakes",
                    Level.WARNING,
                    message,
                    f"cure the cause; editing Provisioner {name} ends the wait",
                )
        for outage in owner.status.outages:
            if outage.until > cluster.now and not outage.soft:
                scope = outage.scope
                what = (
                    " ".join(filter(None, (scope.capacity_type, scope.instance_type, scope.zone)))
                    or "anything"
                )
                left = age(outage.until - cluster.now)
                message = f"Provisioner {name} will not buy {what} for {left}: {outage.reason}"
                yield Finding("brakes", Level.WARNING, message, "wait, or allow it more types and zones")


def _bills(cluster: Cluster, currency: str) -> Iterator[Finding]:
    used = limits.usage(cluster)
    flags = "raise --max-cost-per-hour or --max-machines"
    yield _bill("all Provisioners", sum(used.values(), Usage()), cluster.settings.limits, currency, flags)
    for name, owner in sorted(cluster.provisioners.items()):
        if owner.limits != Limits():
            yield _bill(f"Provisioner {name}", used[name], owner.limits, currency, "raise its spec.limits")


def _bill(whose: str, used: Usage, caps: Limits, currency: str, fix: str) -> Finding:
    parts: list[tuple[str, float, float | None]] = [
        (
            f"{used.cost:,.2f}{'' if caps.cost is None else f' of {caps.cost:,.2f}'} {currency} per hour",
            used.cost,
            caps.cost,
        ),
        (f"machines {used.nodes}{'' if caps.nodes is None else f' of {caps.nodes}'}", used.nodes, caps.nodes),
    ]
    for name, cap in sorted(caps.resources.items()):
        parts.append(
            (f"{name} {show(name, used.resources[name])} of {show(name, cap)}", used.resources[name], cap)
        )
    message = f"{whose}: {', '.join(text for text, _, _ in parts)}"
    if any(cap is not None and amount >= _NEAR_LIMIT * cap for _, amount, cap in parts):
        return Finding("bill", Level.WARNING, message, f"pods stay pending at a limit; {fix}")
    return Finding("bill", Level.OK, message)
