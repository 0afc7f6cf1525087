"""Learn from what was bought: hide offerings that fail, and correct sizes that the catalog has wrong."""

from math import inf

from provisor.model.catalog import Scope
from provisor.model.cluster import Node
from provisor.model.instances import Failure, FailureKind
from provisor.model.machines import Machine
from provisor.model.provisioners import Outage
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.cycle import Cycle

_LONGEST_FREE_WAIT = 300.0  # a refused launch costs nothing, so it is soon tried again
_REMEMBERED = 86_400.0
_MOST_DOUBLINGS = 24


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
    if failure.avoided:
        return
    why = f"{failure.code}: {failure.message}".rstrip(": ")
    if failure.kind in (FailureKind.CAPACITY, FailureKind.QUOTA):
        wait = cycle.timeouts.out_of_stock
        _hide(cycle, provisioner, failure.scope, why, wait, wait, shared=True)
    else:
        _hide(cycle, provisioner, failure.scope, why, cycle.timeouts.backoff, _LONGEST_FREE_WAIT)


def record_waste(cycle: Cycle, machine: Machine, reason: Reason) -> None:
    """An instance was paid for and never became a node.

    The waits double without a ceiling, so a Provisioner whose nodes never join all but stops buying.
    The whole Provisioner waits too, or the solver would try each of its other types in turn.
    """
    if launched := machine.status.launched:
        scope = Scope(launched.instance_type)
        _hide(cycle, machine.provisioner, scope, reason.message, cycle.timeouts.out_of_stock, inf)
    _hide(cycle, machine.provisioner, Scope(), reason.message, cycle.timeouts.backoff, inf)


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
    cycle: Cycle, name: str, scope: Scope, why: str, first: float, longest: float, *, shared: bool = False
) -> None:
    if (provisioner := cycle.provisioners.get(name)) is None:
        return
    outages = provisioner.status.outages
    earlier = next((each for each in outages if (each.scope, each.shared) == (scope, shared)), None)
    if earlier and earlier.until > cycle.now:
        return  # Machines that were bought together fail together, and that is one strike.
    strikes = earlier.strikes + 1 if earlier else 1
    wait = min(longest, first * 2 ** min(strikes - 1, _MOST_DOUBLINGS))
    outage = Outage(scope, cycle.now + wait, why, strikes, shared)
    cycle.edit_provisioner_status(name, outages=(*(each for each in outages if each is not earlier), outage))
    what = " ".join(filter(None, (scope.instance_type, scope.zone, scope.capacity_type))) or "anything"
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
