"""Learn from what was bought: hide offerings that fail, and correct sizes that the catalog has wrong."""

from collections.abc import Sequence
from math import inf

from provisor.model.catalog import Scope
from provisor.model.cluster import Node
from provisor.model.instances import Failure, FailureKind, Notice
from provisor.model.machines import Machine, Phase
from provisor.model.provisioners import Outage
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.template import as_launched
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.cycle import Cycle

_LONGEST_FREE_WAIT = 300.0  # a refused launch costs nothing, so it is soon tried again
_REMEMBERED = 86_400.0
_MOST_DOUBLINGS = 24
_MOST_REFUSALS = (
    300  # of one capacity type; a region has thousands of offerings, and a status has a size limit
)


def forget_stale(cycle: Cycle) -> None:
    """Drop what has run out, and all that was learned under an earlier spec: the edit may be the fix."""
    for name, provisioner in cycle.provisioners.items():
        status = provisioner.status
        if status.generation != provisioner.generation:
            shared = tuple(outage for outage in status.outages if outage.shared)
            cycle.edit_provisioner_status(
                name, outages=shared, observed=EMPTY, generation=provisioner.generation
            )
        elif status.outages:
            current = (
                each
                for each in status.outages
                if each.until + (0 if each.shared else _REMEMBERED) > cycle.now
            )
            cycle.edit_provisioner_status(name, outages=tuple(current))


def record_failure(cycle: Cycle, provisioner: str, failure: Failure) -> None:
    if failure.avoided or provisioner not in cycle.provisioners:
        return
    why = f"{failure.code}: {failure.message}".rstrip(": ")
    shared = failure.kind in (FailureKind.CAPACITY, FailureKind.QUOTA)
    scope = _widened(cycle, provisioner, failure.scope, shared)
    first = cycle.timeouts.out_of_stock if shared else cycle.timeouts.backoff
    _hide(cycle, provisioner, [scope], why, first, first if shared else _LONGEST_FREE_WAIT, shared=shared)


def _widened(cycle: Cycle, name: str, scope: Scope, shared: bool) -> Scope:
    """When one offering after another is refused, the cause is none of them, so one outage covers all."""
    if not scope.capacity_type:
        return scope
    whole, outages = Scope(capacity_type=scope.capacity_type), cycle.provisioners[name].status.outages
    kin = [
        each for each in outages if (each.scope.capacity_type, each.shared) == (scope.capacity_type, shared)
    ]
    if any(each.scope == whole and each.until > cycle.now for each in kin):
        return whole
    if len(kin) < _MOST_REFUSALS or any(each.scope == scope for each in kin):
        return scope
    folded = {each for each in kin if each.scope != whole}
    cycle.edit_provisioner_status(name, outages=tuple(each for each in outages if each not in folded))
    return whole


def record_waste(cycle: Cycle, machine: Machine, reason: Reason, device: str = "") -> None:
    """An instance was paid for and never became a node, or one with this device.

    The waits double without a ceiling, so a Provisioner whose nodes never join all but stops buying.
    All that is under suspicion waits, or the solver would try each type in turn, and no more than that,
    or one pod could keep every other from its machine.
    """
    name, launched, catalog = machine.provisioner, machine.status.launched, cycle.snapshot.catalogs
    types = [launched.instance_type] if launched else []
    if device and name in catalog:
        types += (
            kind.name for kind in catalog[name].types if as_launched(kind, machine.template).capacity[device]
        )
    _hide(cycle, name, [Scope(each) for each in types], reason.message, cycle.timeouts.out_of_stock, inf)
    if not device:
        _hide(cycle, name, [_suspect(cycle, machine)], reason.message, cycle.timeouts.backoff, inf)


def _suspect(cycle: Cycle, machine: Machine) -> Scope:
    """Its zone, if nodes with its settings work and none of them is there. Otherwise everything."""
    proven = {
        each.status.launched.zone
        for each in cycle.snapshot.machines
        if each.status.launched
        and each.status.phase == Phase.READY
        and (each.provisioner, each.template) == (machine.provisioner, machine.template)
    }
    launched = machine.status.launched
    return Scope(zone=launched.zone) if launched and proven and launched.zone not in proven else Scope()


def record_notice(cycle: Cycle, machine: Machine, notice: Notice) -> None:
    """The cloud takes back an instance that was still starting."""
    launched = machine.status.launched
    reason = Reason("InstanceGone", f"instance {notice.instance_id} got a {notice.kind} notice as it started")
    if launched and notice.kind == "SpotInterruption":
        pool = Scope(launched.instance_type, launched.zone, launched.capacity_type)
        record_failure(
            cycle, machine.provisioner, Failure(FailureKind.CAPACITY, notice.kind, reason.message, pool)
        )
    else:
        record_waste(cycle, machine, reason)


def record_success(cycle: Cycle, machine: Machine) -> None:
    provisioner, launched = cycle.provisioners.get(machine.provisioner), machine.status.launched
    if provisioner and launched:
        remaining = tuple(
            outage
            for outage in provisioner.status.outages
            if outage.until > cycle.now
            or not outage.scope.covers(launched.instance_type, launched.zone, launched.capacity_type)
        )
        cycle.edit_provisioner_status(provisioner.name, outages=remaining)


def _hide(
    cycle: Cycle,
    name: str,
    scopes: Sequence[Scope],
    why: str,
    first: float,
    longest: float,
    *,
    shared: bool = False,
) -> None:
    if (provisioner := cycle.provisioners.get(name)) is None:
        return
    outages, new = {(each.scope, each.shared): each for each in provisioner.status.outages}, []
    for scope in scopes:
        earlier = outages.get((scope, shared))
        if earlier and earlier.until > cycle.now:
            continue  # Machines that were bought together fail together, and that is one strike.
        strikes = earlier.strikes + 1 if earlier else 1
        wait = min(longest, first * 2 ** min(strikes - 1, _MOST_DOUBLINGS))
        outages[scope, shared] = Outage(scope, cycle.now + wait, why, strikes, shared)
        new.append((scope, wait))
    if not new:
        return
    cycle.edit_provisioner_status(name, outages=tuple(outages.values()))
    scope, wait = new[0]
    what = " ".join(filter(None, (scope.instance_type, scope.zone, scope.capacity_type))) or "anything"
    what += f" and {len(new) - 1} like it" if len(new) > 1 else ""
    cycle.notify(
        provisioner, Reason("Unavailable", f"not buying {what} for {wait:.0f} s: {why}"), warning=True
    )


def record_size(cycle: Cycle, machine: Machine, node: Node) -> None:
    """Remember what a type really registers with, keeping the least that any of its nodes has shown."""
    provisioner, launched = cycle.provisioners.get(machine.provisioner), machine.status.launched
    if not provisioner or not launched or machine.template != provisioner.template:
        return
    observed, listed = provisioner.status.observed, machine.status.allocatable
    known = observed.get(launched.instance_type, EMPTY)
    news = {
        name: amount
        for name, amount in node.allocatable.items()
        if (amount < known[name] if name in known else name in listed and amount != listed[name])
        # A count of devices falls when one card fails, which says nothing of the type.
        and "/" not in name
    }
    if news:
        corrected = FrozenMap({**observed, launched.instance_type: Resources({**known, **news})})
        cycle.edit_provisioner_status(provisioner.name, observed=corrected)
