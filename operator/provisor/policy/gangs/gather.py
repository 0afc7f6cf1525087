"""Match groups with their pods, and restore the nominations that earlier decisions gave them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import proxy

from provisor.model.actions import NominatePod
from provisor.model.groups import DEFAULT_QUEUE, GroupVerdict, PodGroup, Preemption, Source, request_key
from provisor.model.machines import Phase
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.policy.admission.eligible import EligibleCapacity
from provisor.policy.admission.queues import Hierarchy, QueueUsage
from provisor.policy.gangs import backlog, bookings
from provisor.policy.gangs.bookings import RequestState
from provisor.policy.gangs.group import ADMITTED_PHASES, GroupState, Taken
from provisor.policy.gangs.members import is_gated, requests_of
from provisor.policy.gangs.steady import Steady
from provisor.policy.provisioning import demand
from provisor.policy.state import Changes, Cluster, Nominations, hosts
from provisor.policy.state.backoffs import Backoffs

_CREATION_SECONDS = 5.0  # for a PodGroup that is applied together with its pods
_RANKS = {source: rank for rank, source in enumerate(Source)}


class Groups(NamedTuple):
    """All the groups of one decision, by key."""

    known: dict[str, PodGroup]
    states: dict[str, GroupState]
    requests: dict[str, RequestState]
    shadowed: list[PodGroup]  # those whose name another API's PodGroup has
    missing: list[GroupVerdict]  # those that pods name, and that do not exist
    unbooked: tuple[Pod, ...]  # pods of requests that keep no room for them
    waiting: dict[str, Reason]  # by uid
    queues: Hierarchy
    capacity: EligibleCapacity
    steady: Steady  # the groups that simply run, and have no state
    # By queue and namespace: the requests of their pods, and of the bound pods outside any group.
    held: dict[tuple[str, str], Resources]
    in_line: dict[str, Sequence[Pod]]  # the groups of a backlog that is left as it is, with their pods

    @property
    def uses_default(self) -> bool:
        return DEFAULT_QUEUE in self.queues.of_namespace.values() or any(
            each.queue == DEFAULT_QUEUE and not each.pod_sets for each in self.known.values()
        )

    def queue_of(self, pod: Pod) -> str:
        """The queue that a pod is charged to, if any."""
        group = self.known.get(f"{pod.namespace}/{pod.group}") if pod.group else None
        return group.queue if group else self.queues.charged_for(pod)

    def usages(self, now: float) -> tuple[QueueUsage, dict[str, QueueUsage]]:
        """The root and each queue by name, charged so far only with what is `held`."""
        # Parents and children refer to each other, and would keep the whole cluster until a collection.
        capacity = proxy(self.capacity)
        root, usages = self.queues.usages(lambda: capacity.total(capacity.everything), now)
        default = usages.get(DEFAULT_QUEUE)
        # A queue that nobody made and nobody uses takes no part of the others' shares.
        if default and not (default.queue.uid or default.children or self.uses_default):
            default.weight = 0
        for (queue, namespace), size in self.held.items():
            usages[queue].charge(namespace, size)
        return root, usages


def in_use(cluster: Cluster) -> bool:
    """Whether the cluster has anything to do with gangs."""
    snapshot = cluster.snapshot
    return (
        bool(snapshot.groups or snapshot.queues)
        or any(pod.group or pod.provisioning_request for pod in cluster.unbound)
        or any(machine.group and machine.status.phase != Phase.READY for machine in cluster.stored_unsettled)
    )


def gather(cluster: Cluster, nominations: Nominations, changes: Changes, backoffs: Backoffs) -> Groups:
    known: dict[str, PodGroup] = {}
    ranked = sorted(cluster.snapshot.groups, key=lambda group: _RANKS[group.source])
    shadowed = [group for group in ranked if known.setdefault(group.key, group) is not group]
    members, consumers = defaultdict(list), defaultdict(list)
    for pod in cluster.in_groups if known else cluster.unbound:
        if pod.group:
            members[f"{pod.namespace}/{pod.group}"].append(pod)
        if pod.provisioning_request:
            consumers[request_key(pod.namespace, pod.provisioning_request)].append(pod)
    asked = sorted(
        (group for group in known.values() if group.source is Source.REQUEST), key=lambda each: each.created
    )
    requests = {each.key: bookings.restore(cluster, nominations, each, consumers[each.key]) for each in asked}
    unbooked, waiting = list[Pod](), dict[str, Reason]()
    for key, pods in consumers.items():
        found = bookings.unbooked(cluster, nominations, requests.get(key), pods, backoffs)
        unbooked += found.pods
        waiting |= demand.keep_waiting(nominations, changes, found.waits)
    taken = _victims(known.values())
    queues, states, missing = Hierarchy(cluster.snapshot.queues), dict[str, GroupState](), []
    steady = Steady(cluster, queues, taken)
    resting, in_line = backlog.may_rest(cluster), dict[str, Sequence[Pod]]()
    for key, group in known.items():
        if key in requests or steady.take(key, group, own := members.pop(key, ())):
            continue
        if resting and key not in taken and backlog.only_waits(nominations, group, own):
            in_line[key] = own
        else:
            states[key] = _state(nominations, changes, queues, group, own, taken.get(key))
    if in_line and (len(in_line) < backlog.LONG or not backlog.nobody_asks(states.values())):
        states |= {
            key: _state(nominations, changes, queues, known[key], own, None) for key, own in in_line.items()
        }
        states, in_line = {key: states[key] for key in known if key in states}, {}
    for key, pods in members.items():
        if pods := [pod for pod in pods if pod.waiting]:
            missing.append(verdict := _hold_without_group(nominations, changes, key, pods))
            waiting |= {pod.uid: verdict.reason for pod in pods}
    specs = {
        pod.spec for pods in (cluster.unbound, *(each.bound for each in states.values())) for pod in pods
    }
    specs.update(pod.spec for each in states.values() for pod in each.waiting)
    capacity, held = EligibleCapacity(cluster, specs), steady.allocated()
    held |= {place: size + held.get(place, {}) for place, size in _loose_pods(cluster, queues).items()}
    return Groups(
        known,
        states,
        requests,
        shadowed,
        missing,
        tuple(unbooked),
        waiting,
        queues,
        capacity,
        steady,
        held,
        in_line,
    )


def _state(
    nominations: Nominations,
    changes: Changes,
    queues: Hierarchy,
    group: PodGroup,
    pods: Sequence[Pod],
    taken: Taken | None,
) -> GroupState:
    cluster = changes.cluster
    state = GroupState(cluster, queues, group, pods, taken)
    if state.retry_at is not None:
        changes.wake_by(state.retry_at)
    if state.waiting:
        _restore_nominations(cluster, nominations, changes, state)
    if state.preemption:
        _hold_freed_room(cluster, nominations, state, state.preemption)
    state.read_nominations(cluster, nominations)
    return state


def _victims(groups: Iterable[PodGroup]) -> dict[str, Taken]:
    return {
        victim.group: Taken(group.key, preemption.since, victim)
        for group in groups
        if (preemption := group.status.preemption) and group.deleted is None
        for victim in preemption.victims
    }


def _loose_pods(cluster: Cluster, queues: Hierarchy) -> dict[tuple[str, str], Resources]:
    found = defaultdict(list)
    for pod in cluster.snapshot.pods if queues.of_namespace else ():
        if pod.node and not pod.finished and (queue := queues.charged_for(pod)):
            found[queue, pod.namespace].append(pod)
    return {key: requests_of(pods) for key, pods in found.items()}


def _hold_freed_room(
    cluster: Cluster, nominations: Nominations, state: GroupState, preemption: Preemption
) -> None:
    """Keep the victims' nodes for a group's pods, from before they are free."""
    victims = {uid for victim in preemption.victims for uid in victim.pods}
    for pod in state.waiting:
        if pod not in nominations and (node := preemption.nodes.get(pod.uid)):
            nominations.hold_if_fits(pod, node)
            going = (each.uid in victims or each.deleted is not None for each in cluster.pods_on(node))
            if pod not in nominations and any(going) and hosts.usable_node(cluster, node):
                nominations.hold([pod], node)


def _restore_nominations(
    cluster: Cluster, nominations: Nominations, changes: Changes, state: GroupState
) -> None:
    if state.obstacle or state.phase not in ADMITTED_PHASES:
        # Room that was booked through a ProvisioningRequest is not the group's to give up.
        nominations.release(pod for pod in state.waiting if not pod.provisioning_request)
        return
    for pod in state.waiting:
        if pod in nominations:
            nominations.confirm(pod)
        elif pod.nominated and not pod.unschedulable:
            nominations.hold_if_fits(pod, pod.nominated)
        elif (wait := demand.preemption_wait(cluster, pod)) and hosts.usable_node(cluster, pod.nominated):
            demand.keep_waiting(nominations, changes, {pod: wait})


def _hold_without_group(
    nominations: Nominations, changes: Changes, key: str, pods: Sequence[Pod]
) -> GroupVerdict:
    """Take back the room of pods whose PodGroup does not exist, and tell them why they wait."""
    message = f"PodGroup {key} does not exist; create it, or recreate the pod outside the group"
    reason = Reason(Code.GROUP_MISSING, message)
    nominations.release(pods)
    for pod in pods:
        if pod.nominated and is_gated(pod):
            changes.act(NominatePod(pod, ""))
        if not changes.wait_until(pod.created + _CREATION_SECONDS):
            changes.notify(pod, reason, warning=True)
    return GroupVerdict(key, False, reason)
