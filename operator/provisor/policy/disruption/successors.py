"""Follow each evicted pod until its successor has a node. This runs before pods are bought for."""

from collections import defaultdict

from msgspec.structs import replace

from provisor.model.disruption import Cause, Eviction
from provisor.model.machines import Phase, PlannedPod
from provisor.model.pods import Pod
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.fleet import Fleet, abandon, member_of, remember
from provisor.policy.disruption.trials import Trials

SUCCESSOR_SECONDS = 2.0  # for a controller to create one
_CLOCK_SKEW = 10.0


def follow_evictions(cycle: Cycle) -> None:
    if not cycle.memo.evictions:
        return
    unbound = defaultdict(list)
    for pod in cycle.unbound:
        if not pod.gates and not pod.group:
            unbound[_family(pod)].append(pod)
    followed: dict[Eviction, list[Pod]] = {}
    for eviction in cycle.memo.evictions:
        heirs = [pod for pod in unbound[_family(eviction.pod)] if pod.created >= eviction.at - _CLOCK_SKEW]
        _hand_over(cycle, eviction, heirs)
        if _is_open(cycle, eviction, heirs):
            followed[eviction] = heirs
    remember(cycle, evictions=tuple(followed))
    _take_back_stranded(cycle, followed)


def _is_stateful(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "StatefulSet"


def _family(pod: Pod) -> object:
    return pod.namespace, pod.owner, pod.name if _is_stateful(pod) else pod.spec.requests


def _deadline(cycle: Cycle, eviction: Eviction) -> float:
    """A StatefulSet creates the successor only once the evicted pod is gone."""
    pod = eviction.pod
    return eviction.at + cycle.timeouts.reservation + (pod.grace_period if _is_stateful(pod) else 0)


def _hand_over(cycle: Cycle, eviction: Eviction, heirs: list[Pod]) -> None:
    """Give a successor the place that was kept, so that a tight plan is not packed again by guesswork."""
    machine, old = cycle.machines.get(eviction.home), cycle.pods.get(eviction.pod.uid)
    heir = next((pod for pod in heirs if pod.uid not in cycle.held), None)
    if not (heir and machine and machine.status.phase == Phase.RESERVED and machine.deleted is None):
        return
    place = next((each for each in machine.pods if each.uid == eviction.pod.uid), None)
    if place and (old is None or old.deleted is not None):
        taken = PlannedPod(heir.namespace, heir.name, heir.uid, place.order)
        cycle.edit_machine(
            machine.name, pods=tuple(taken if each is place else each for each in machine.pods)
        )
        cycle.held[heir.uid] = cycle.host_name(machine)


def _is_open(cycle: Cycle, eviction: Eviction, heirs: list[Pod]) -> bool:
    old = cycle.pods.get(eviction.pod.uid)
    if not cycle.due(eviction.at + SUCCESSOR_SECONDS):
        return True
    if old and old.deleted is None:
        return False  # The eviction was refused.
    if heirs or (_is_stateful(eviction.pod) and not _is_reborn(cycle, eviction.pod)):
        if not cycle.due(_deadline(cycle, eviction)):
            return True
        awaited = {
            cycle.host_name(each) for each in cycle.machines.values() if each.status.phase != Phase.READY
        }
        awaited -= (
            {cycle.host_name(cycle.machines[eviction.home])} if eviction.home in cycle.machines else set()
        )
        if stuck := [pod for pod in heirs if cycle.held.get(pod.uid) not in awaited]:
            _give_up(cycle, eviction, f"the scheduler did not place pod {stuck[0].key} in time")
            cycle.solve_by(cycle.now)
    return False


def _is_reborn(cycle: Cycle, old: Pod) -> bool:
    return any(
        pod.name == old.name and pod.namespace == old.namespace and pod.uid != old.uid
        for pod in cycle.snapshot.pods
    )


def _give_up(cycle: Cycle, eviction: Eviction, why: str) -> None:
    machine = cycle.machine_of(eviction.pod.node)
    if machine is None or (record := machine.status.disruption) is None or not record.leaving:
        return
    for member in Fleet(cycle).members:
        if (
            member.leaving
            and member.provisioner.name == machine.provisioner
            and member.record
            and member.record.cause == record.cause
        ):
            abandon(member, why)


def _take_back_stranded(cycle: Cycle, followed: dict[Eviction, list[Pod]]) -> None:
    """A successor that has lost its gap returns to the old node, since buying for it would not pay."""
    stranded: dict[Pod, Eviction] = {}
    for eviction, heirs in followed.items():
        machine = cycle.machine_of(eviction.pod.node)
        source = machine and member_of(cycle, machine)
        if source and source.record and source.record.cause == Cause.UNDERUTILIZED:
            stranded |= {pod: eviction for pod in heirs if pod.unschedulable and pod.uid not in cycle.held}
    if not stranded or not cycle.snapshot.window_closed:
        return
    trials = Trials(cycle, spared=[cycle.host_name(each) for each in cycle.machines.values()])
    for left in trials.solve(replace(trials.problem(list(stranded), ()), pools=())).unplaced:
        eviction = stranded[left.pod]
        _give_up(cycle, eviction, f"other pods took the room that was meant for pod {left.pod.key}")
        cycle.held[left.pod.uid] = eviction.pod.node
        cycle.solve_by(_deadline(cycle, eviction))
