"""Learn from what was bought: hide offerings that fail, and correct sizes that the catalog has wrong."""

from collections.abc import Sequence
from math import inf

from provisor.model.backoff import Growth
from provisor.model.catalog import Scope
from provisor.model.cluster import Node
from provisor.model.instances import Failure, FailureKind, Notice
from provisor.model.machines import Machine, Phase
from provisor.model.provisioners import Outage
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.template import as_launched
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.state import Changes, Cluster

_LONGEST_FREE_WAIT = 300.0  # a refused launch costs nothing, so it is soon tried again
_REMEMBERED = 86_400.0
_MOST_REFUSALS = 300  # for one capacity type, since a status has a size limit


def forget_stale(changes: Changes) -> None:
    """Drop what has run out, and all that was learned under an earlier spec: the edit may be the fix."""
    cluster = changes.cluster
    for name, provisioner in cluster.provisioners.items():
        status = provisioner.status
        if status.generation != provisioner.generation:
            shared = tuple(outage for outage in status.outages if outage.shared)
            changes.edit_provisioner_status(
                name, outages=shared, observed=EMPTY, generation=provisioner.generation
            )
        elif status.outages:
            forgotten = {True: cluster.now, False: cluster.now - _REMEMBERED}
            current = (outage for outage in status.outages if outage.until > forgotten[outage.shared])
            changes.edit_provisioner_status(name, outages=tuple(current))


def record_failure(changes: Changes, provisioner: str, failure: Failure) -> None:
    if failure.avoided or provisioner not in changes.cluster.provisioners:
        return
    why = f"{failure.code}: {failure.message}".rstrip(": ")
    shared = failure.kind in (FailureKind.CAPACITY, FailureKind.QUOTA)
    scope = _widened(changes, provisioner, failure.scope, shared)
    first = changes.cluster.timeouts.out_of_stock if shared else changes.cluster.timeouts.backoff
    _hide(changes, provisioner, [scope], why, first, first if shared else _LONGEST_FREE_WAIT, shared=shared)


def _widened(changes: Changes, name: str, scope: Scope, shared: bool) -> Scope:
    """When one offering after another is refused, the cause is none of them, so one outage covers all."""
    cluster = changes.cluster
    if not scope.capacity_type:
        return scope
    whole, outages = Scope(capacity_type=scope.capacity_type), cluster.provisioners[name].status.outages
    kin = [
        each for each in outages if (each.scope.capacity_type, each.shared) == (scope.capacity_type, shared)
    ]
    if any(each.scope == whole and each.until > cluster.now for each in kin):
        return whole
    if len(kin) < _MOST_REFUSALS or any(each.scope == scope for each in kin):
        return scope
    folded = {each for each in kin if each.scope != whole}
    changes.edit_provisioner_status(name, outages=tuple(each for each in outages if each not in folded))
    return whole


def record_waste(changes: Changes, machine: Machine, reason: Reason, device: str = "") -> None:
    """An instance was paid for and never became a node, or one with this device.

    The waits double without a ceiling, so a Provisioner whose nodes never join all but stops buying.
    All that is under suspicion waits, or the solver would try each type in turn, and no more than that,
    or one pod could keep every other from its machine.
    """
    cluster = changes.cluster
    name, launched, catalog = machine.provisioner, machine.status.launched, cluster.snapshot.catalogs
    types = [launched.instance_type] if launched else []
    if device and name in catalog:
        types += (
            kind.name for kind in catalog[name].types if as_launched(kind, machine.template).capacity[device]
        )
    _hide(changes, name, [Scope(each) for each in types], reason.message, cluster.timeouts.out_of_stock, inf)
    if not device:
        _hide(changes, name, [_suspect(cluster, machine)], reason.message, cluster.timeouts.backoff, inf)


def _suspect(cluster: Cluster, machine: Machine) -> Scope:
    """Its zone, if nodes with its settings work and none of them is there. Otherwise everything."""
    proven = {
        each.status.launched.zone
        for each in cluster.snapshot.machines
        if each.status.launched
        and each.status.phase == Phase.READY
        and (each.provisioner, each.template) == (machine.provisioner, machine.template)
    }
    launched = machine.status.launched
    return Scope(zone=launched.zone) if launched and proven and launched.zone not in proven else Scope()


def record_notice(changes: Changes, machine: Machine, notice: Notice) -> None:
    """The cloud takes back an instance that was still starting."""
    launched = machine.status.launched
    reason = Reason(
        Code.INSTANCE_GONE, f"instance {notice.instance_id} got a {notice.kind} notice as it started"
    )
    if launched and notice.kind == "SpotInterruption":
        pool = Scope(launched.instance_type, launched.zone, launched.capacity_type)
        record_failure(
            changes, machine.provisioner, Failure(FailureKind.CAPACITY, notice.kind, reason.message, pool)
        )
    else:
        record_waste(changes, machine, reason)


def record_success(changes: Changes, machine: Machine) -> None:
    cluster = changes.cluster
    provisioner, launched = cluster.provisioners.get(machine.provisioner), machine.status.launched
    if provisioner and launched:
        remaining = tuple(
            outage
            for outage in provisioner.status.outages
            if outage.until > cluster.now
            or not outage.scope.covers(launched.instance_type, launched.zone, launched.capacity_type)
        )
        changes.edit_provisioner_status(provisioner.name, outages=remaining)


def _hide(
    changes: Changes,
    name: str,
    scopes: Sequence[Scope],
    why: str,
    first: float,
    longest: float,
    *,
    shared: bool = False,
) -> None:
    cluster = changes.cluster
    if (provisioner := cluster.provisioners.get(name)) is None:
        return
    outages, new = {(each.scope, each.shared): each for each in provisioner.status.outages}, []
    for scope in scopes:
        earlier = outages.get((scope, shared))
        if earlier and earlier.until > cluster.now:
            continue  # Machines that were bought together fail together, and that is one strike.
        strikes = earlier.strikes + 1 if earlier else 1
        wait = Growth(first, longest).after(strikes)
        outages[scope, shared] = Outage(scope, cluster.now + wait, why, strikes, shared)
        new.append((scope, wait))
    if not new:
        return
    changes.edit_provisioner_status(name, outages=tuple(outages.values()))
    scope, wait = new[0]
    what = " ".join(filter(None, (scope.instance_type, scope.zone, scope.capacity_type))) or "anything"
    what += f" and {len(new) - 1} like it" if len(new) > 1 else ""
    changes.notify(
        provisioner, Reason(Code.UNAVAILABLE, f"not buying {what} for {wait:.0f} s: {why}"), warning=True
    )


def record_size(changes: Changes, machine: Machine, node: Node) -> None:
    """Remember what a type really registers with, keeping the least that any of its nodes has shown."""
    cluster = changes.cluster
    provisioner, launched = cluster.provisioners.get(machine.provisioner), machine.status.launched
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
        changes.edit_provisioner_status(provisioner.name, observed=corrected)
