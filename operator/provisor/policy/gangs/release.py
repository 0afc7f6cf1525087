"""Let a gang's pods go to the seats that were kept for them."""

from collections.abc import Iterable

from provisor.model import keys
from provisor.model.actions import NominatePod, SteerPod
from provisor.model.pods import Pod
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.members import is_gated
from provisor.policy.gangs.seats import Seats
from provisor.policy.gangs.standing import Standing
from provisor.policy.ordering import has_topology_rules


def _pin(standing: Standing) -> FrozenMap[str]:
    """A selector can never be changed again. So none names a host, which may die, or makes a wish a rule."""
    group = standing.group
    if standing.domain and group.topology_required and group.topology_key != keys.HOSTNAME:
        return FrozenMap({group.topology_key: standing.domain})
    return EMPTY


def _nomination(cycle: Cycle, seats: Seats, standing: Standing, pod: Pod) -> str:
    host = cycle.held.get(pod.uid, "")
    # With no selector, only a nomination keeps the pod from a node outside its domain that has room.
    unpinned = standing.domain and not _pin(standing) and host in cycle.seen_nodes
    return host if host and (seats.is_open(host) or unpinned) else ""


def nominate(cycle: Cycle, seats: Seats, standing: Standing) -> None:
    """Make the nominations of its gated pods match their seats."""
    for pod in standing.waiting:
        if is_gated(pod) and pod.nominated != (host := _nomination(cycle, seats, standing, pod)):
            cycle.act(NominatePod(pod, host))


def are_nominated(cycle: Cycle, seats: Seats, standing: Standing) -> bool:
    """Until all are, the scheduler could give one pod's seat to another that is let go first."""
    return all(
        pod.nominated == _nomination(cycle, seats, standing, pod) for pod in standing.core if is_gated(pod)
    )


def withhold(cycle: Cycle, pods: Iterable[Pod]) -> None:
    """Pods with no gate are kept off their machines by the reservation, which must then last."""
    for pod in pods:
        cycle.withheld.add(pod.uid)
        if (host := cycle.held.get(pod.uid)) and (machine := cycle.machine_of(host)):
            cycle.kept.add(machine.name)


def ungate(cycle: Cycle, seats: Seats, standing: Standing) -> None:
    """Each pod goes once its own seat is ready. That finishes a release that a crash cut short."""
    pin = _pin(standing)
    for pod in standing.seated:
        if (
            is_gated(pod)
            and seats.are_ready([pod])
            and pod.nominated == _nomination(cycle, seats, standing, pod)
        ):
            host = cycle.held[pod.uid]
            machine = None if seats.is_open(host) else cycle.machine_of(host)
            # Where the order of binding matters, steering adds the toleration when the pod's turn comes.
            let_in = machine.name if machine and not has_topology_rules(pod) else ""
            cycle.act(
                SteerPod(pod, let_in, True, EMPTY if pin.keys() & pod.spec.node_selector.keys() else pin)
            )
