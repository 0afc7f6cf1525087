"""Hide the offerings that fail, for a time that grows, and blame no more than what failed."""

from collections.abc import Sequence

from provisor.model.backoff import Growth
from provisor.model.catalog import Choice, Scope
from provisor.model.instances import Failure, FailureKind, Notice
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import Backoff
from provisor.model.provisioners import Outage
from provisor.model.reasons import Code, Reason
from provisor.model.template import as_launched
from provisor.model.values import EMPTY
from provisor.policy.state import Changes, Cluster

_LONGEST_FREE_WAIT = 300.0  # a refused launch costs nothing, so it is soon tried again
_LONGEST_WAIT = 3600.0
_AVOID = Growth(600.0, 21_600.0, factor=3)
_REMEMBERED = 86_400.0
_MOST_REFUSALS = 300  # for one capacity type, since a status has a size limit


def forget_stale(changes: Changes) -> None:
    """Drop what has run out, and all that was learned under an earlier spec: the edit may be the fix."""
    cluster, now = changes.cluster, changes.cluster.now
    for name, provisioner in cluster.provisioners.items():
        status = provisioner.status
        if status.generation != provisioner.generation:
            shared = tuple(outage for outage in status.outages if outage.shared)
            # A record without failures stays, so that earlier setbacks are not counted again.
            cleared = (
                Backoff(each.tried, each.workload, 0, now, now, each.reason) for each in status.backoffs
            )
            changes.edit_provisioner_status(
                name,
                outages=shared,
                observed=EMPTY,
                measured=EMPTY,
                slices=EMPTY,
                backoffs=tuple(cleared),
                generation=provisioner.generation,
            )
        elif status.outages:
            current = (
                outage for outage in status.outages if cluster.now < outage.until + _remembered(outage)
            )
            changes.edit_provisioner_status(name, outages=tuple(current))


def _remembered(outage: Outage) -> float:
    """How long after its end an outage is kept, so that the next is longer."""
    if outage.soft:
        return max(_LONGEST_WAIT, 2 * _AVOID.after(outage.strikes))
    return 0 if outage.shared else _REMEMBERED


def record_failure(changes: Changes, provisioner: str, failure: Failure) -> None:
    if failure.avoided or provisioner not in changes.cluster.provisioners:
        return
    why = f"{failure.code}: {failure.message}".rstrip(": ")
    shared = failure.kind in (FailureKind.CAPACITY, FailureKind.QUOTA)
    scope = _widened(changes, provisioner, failure.scope, shared)
    stock, backoff = changes.cluster.timeouts.out_of_stock, changes.cluster.timeouts.backoff
    growth = Growth(stock, stock) if shared else Growth(backoff, _LONGEST_FREE_WAIT)
    if failure.retry_after is not None:
        growth = Growth(failure.retry_after, max(failure.retry_after, backoff))
    _hide(changes, provisioner, [scope], why, growth, shared=shared)


def _widened(changes: Changes, name: str, scope: Scope, shared: bool) -> Scope:
    """The scope to hide. When one offering after another is refused, one outage covers them all."""
    cluster = changes.cluster
    if not scope.capacity_type:
        return scope
    whole, outages = Scope(capacity_type=scope.capacity_type), cluster.provisioners[name].status.outages
    kin = [
        each
        for each in outages
        if (each.scope.capacity_type, each.shared, each.soft) == (scope.capacity_type, shared, False)
    ]
    if any(each.scope == whole and each.until > cluster.now for each in kin):
        return whole
    if len(kin) < _MOST_REFUSALS or any(each.scope == scope for each in kin):
        return scope
    folded = {each for each in kin if each.scope != whole}
    changes.edit_provisioner_status(name, outages=tuple(each for each in outages if each not in folded))
    return whole


def record_waste(changes: Changes, machine: Machine, reason: Reason, device: str = "") -> None:
    """Hide the type of an instance that was paid for and never became a node, or one with this device.

    What else is under suspicion is only avoided, so that one pod never keeps another from its machine.
    """
    cluster, name, launched = changes.cluster, machine.provisioner, machine.status.launched
    types = [launched.instance_type] if launched else []
    if device and (catalog := cluster.snapshot.catalogs.get(name)):
        types += (kind.name for kind in catalog.types if as_launched(kind, machine.template).capacity[device])
    growth = Growth(cluster.timeouts.out_of_stock, _LONGEST_WAIT)
    _hide(changes, name, [Scope(kind) for kind in types], reason.message, growth)
    if launched and not device:
        # The next try must not fail the same way, so this outlasts the time that the failure took to show.
        growth = Growth(2 * cluster.timeouts.registration, _AVOID.ceiling, _AVOID.factor)
        _hide(changes, name, _suspects(cluster, machine, launched), reason.message, growth, soft=True)


def _suspects(cluster: Cluster, machine: Machine, launched: Choice) -> list[Scope]:
    """The parts of an offering that no working node with the same settings has."""
    proven = [
        other.status.launched
        for other in cluster.machines_of(machine.provisioner)
        if other.status.launched and other.status.phase == Phase.READY and other.template == machine.template
    ]
    suspects = [] if proven else [Scope()]
    if all(other.instance_type != launched.instance_type for other in proven):
        suspects.append(Scope(launched.instance_type))
    if proven and all(other.zone != launched.zone for other in proven):
        suspects.append(Scope(zone=launched.zone))
    return suspects


def record_interruption(changes: Changes, machine: Machine, notice: Notice) -> None:
    """Avoid a spot offering that takes a running node back, for longer each time."""
    if (launched := machine.status.launched) and notice.kind == "SpotInterruption":
        why = f"instance {notice.instance_id} was interrupted"
        _hide(changes, machine.provisioner, [Scope(*launched.place)], why, _AVOID, soft=True)


def record_notice(changes: Changes, machine: Machine, notice: Notice) -> None:
    """Hide the offering of an instance that the cloud takes back while it is still starting."""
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
    """Clear the outages that a node which has started disproves. It says nothing of interruptions."""
    cluster, launched = changes.cluster, machine.status.launched
    if launched and (provisioner := cluster.provisioners.get(machine.provisioner)):
        remaining = tuple(
            outage
            for outage in provisioner.status.outages
            if not outage.scope.covers(*launched.place)
            or (bool(outage.scope.capacity_type) if outage.soft else outage.until > cluster.now)
        )
        changes.edit_provisioner_status(provisioner.name, outages=remaining)


def _hide(
    changes: Changes,
    name: str,
    scopes: Sequence[Scope],
    why: str,
    growth: Growth,
    *,
    shared: bool = False,
    soft: bool = False,
) -> None:
    now = changes.cluster.now
    if (provisioner := changes.cluster.provisioners.get(name)) is None:
        return
    outages, new = {(each.scope, each.shared, each.soft): each for each in provisioner.status.outages}, []
    for scope in scopes:
        earlier = outages.get((scope, shared, soft))
        if earlier and earlier.until > now:
            continue  # Machines that were bought together fail together, and that is one strike.
        strikes = earlier.strikes + 1 if earlier else 1
        outages[scope, shared, soft] = Outage(scope, now + growth.after(strikes), why, strikes, shared, soft)
        new.append((scope, growth.after(strikes)))
    if not new:
        return
    changes.edit_provisioner_status(name, outages=tuple(outages.values()))
    scope, wait = new[0]
    what = " ".join(filter(None, (scope.instance_type, scope.zone, scope.capacity_type))) or "anything"
    what += f" and {len(new) - 1} like it" if len(new) > 1 else ""
    unless = " unless nothing else will do" if soft else ""
    message = f"not buying {what} for {wait:.0f} s{unless}: {why}"
    changes.notify(provisioner, Reason(Code.UNAVAILABLE, message), warning=True)
