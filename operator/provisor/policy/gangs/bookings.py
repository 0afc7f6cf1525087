"""The room that a ProvisioningRequest holds.

Stand-ins are nominated in place of its pods. Once the request is provisioned, its room is booked, and each
real pod that comes takes over the nomination of one stand-in.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from provisor import solver
from provisor.model.groups import GroupPhase, PodGroup
from provisor.model.plan import Gang
from provisor.model.pods import Pod, PodSpec
from provisor.model.reasons import Code, Reason
from provisor.policy.gangs import uniform
from provisor.policy.gangs.feasibility import cause_among
from provisor.policy.provisioning import demand
from provisor.policy.state import Cluster, Nominations, hosts
from provisor.policy.state.backoffs import Backoffs

_KUEUE_SECONDS = 10.0  # for its pods to come, before it is taken to be waiting for our taint to go


class RequestState(NamedTuple):
    group: PodGroup
    pod_sets: list[list[Pod]]  # stand-ins
    stand_ins: list[Pod]
    no_room: Reason | None = None  # for a request that only checks capacity
    has_pods: bool = False

    @property
    def is_unmet(self) -> bool:
        return self.group.status.phase in (GroupPhase.PENDING, GroupPhase.INQUEUE)

    def gang(self, pods: Sequence[Pod]) -> Gang:
        return Gang(self.group.key, tuple(pod.uid for pod in pods))

    def to_buy_for(self, nominated: Mapping[str, str]) -> list[Pod]:
        wanted = self.stand_ins if self.is_unmet and self.group.buys else []
        return [pod for pod in wanted if pod.uid not in nominated]

    @property
    def is_placed_by_kueue(self) -> bool:
        """Kueue's topology-aware scheduling chooses nodes before the pods exist, and none with our taint."""
        return any(each.pod and each.pod.kueue_topology for each in self.group.pod_sets)

    @property
    def opens_at(self) -> float:
        """When its nodes are opened without its pods. A Job need not say that Kueue places it."""
        if self.is_unmet or self.has_pods or not (self.group.from_kueue or self.is_placed_by_kueue):
            return inf
        return 0 if self.is_placed_by_kueue else (self.group.status.changed_at or 0) + _KUEUE_SECONDS

    def booked(self, cluster: Cluster, index: int) -> list[str]:
        """The nodes on which one pod set has room that no Machine records, each once for every pod."""
        booked, opened = self.group.status.booked, cluster.now >= self.opens_at
        nodes = Counter(booked[index]).elements() if index < len(booked) else ()
        return [node for node in nodes if opened or hosts.is_open(cluster, node)]


def restore(
    cluster: Cluster, nominations: Nominations, group: PodGroup, consumers: Sequence[Pod]
) -> RequestState:
    """Hold the room that a request has, less what its pods have taken over."""
    pod_sets = [[cluster.pods[pod.uid] for pod in pods] for pods in group.stand_ins()]
    request = RequestState(
        group, pod_sets, [pod for pods in pod_sets for pod in pods], has_pods=bool(consumers)
    )
    if not request.stand_ins:
        return request
    if not request.is_unmet:
        if cluster.now >= request.opens_at and group.status.booked:
            nominations.release(request.stand_ins)  # from their Machines; the booking holds the room instead
        _hand_over(cluster, nominations, request, consumers)
        return request
    for index, pods in enumerate(pod_sets):
        free = [pod for pod in pods if pod not in nominations]
        for pod in pods:
            if pod in nominations:
                nominations.confirm(pod)
        for pod, node in zip(free, request.booked(cluster, index), strict=False):
            nominations.hold_if_fits(pod, node)
    checks = not group.buys and cluster.snapshot.window_closed
    return request._replace(no_room=_check_capacity(cluster, nominations, request)) if checks else request


def _check_capacity(cluster: Cluster, nominations: Nominations, request: RequestState) -> Reason | None:
    """Nominate the stand-ins on open nodes, or say why they do not fit there."""
    closed = {
        host for host in map(cluster.host_name, cluster.machines.values()) if not hosts.is_open(cluster, host)
    }
    pods = request.stand_ins
    problem = hosts.problem(cluster, nominations.hosts, pods, (request.gang(pods),), closed)
    rules = tuple(uniform.rules(cluster, request.group, pods))
    plan = solver.solve(replace(problem, pools=(), uniform=rules))
    for placement in plan.placements:
        nominations.hold([placement.pod], placement.node)
    if not plan.unplaced:
        return None
    return Reason(Code.NO_ROOM, f"on the nodes that exist {cause_among(plan.unplaced, request.group.key)}")


def _hand_over(
    cluster: Cluster, nominations: Nominations, request: RequestState, consumers: Sequence[Pod]
) -> None:
    """Shrink a booking by one stand-in for each pod that has come."""
    nearest = {spec: _nearest_set(request, spec) for spec in {pod.spec for pod in consumers}}
    come = defaultdict(list)
    for pod in consumers:
        if pod.node or pod in nominations or ((pod.unschedulable or pod.gates) and pod.deleted is None):
            come[nearest[pod.spec]].append(pod)
    for index, pods in enumerate(request.pod_sets):
        on_machines = [pod for pod in pods if pod in nominations]
        for consumer in come[index]:
            if on_machines and not consumer.node and consumer not in nominations:
                uid = on_machines.pop().uid
                if machine := cluster.machine_of(nominations.hosts[uid]):
                    nominations.transfer(uid, consumer, machine)
        for pod, node in zip(
            (pod for pod in pods if pod not in nominations), request.booked(cluster, index), strict=False
        ):
            nominations.hold([pod], node)
        # Room is given up first on the nodes where the pods have really landed.
        landed, taken, others = Counter(pod.node for pod in come[index]), list[Pod](), list[Pod]()
        for pod in (pod for pod in reversed(pods) if pod in nominations):
            host = nominations.hosts[pod.uid]
            (taken if landed[host] > 0 and hosts.is_open(cluster, host) else others).append(pod)
            landed[host] -= 1
        nominations.release(
            [*taken, *others][: max(0, len(taken) + len(others) + len(come[index]) - len(pods))]
        )


def _nearest_set(request: RequestState, spec: PodSpec) -> int:
    """The pod set that a pod belongs to. Admission may have added to the pod what its template lacks."""

    def distance(index: int) -> tuple[bool, ...]:
        other = request.pod_sets[index][0].spec
        return other != spec, other.requests != spec.requests, other.node_selector != spec.node_selector

    return min(range(len(request.pod_sets)), key=distance)


def unbooked(
    cluster: Cluster,
    nominations: Nominations,
    request: RequestState | None,
    consumers: Sequence[Pod],
    backoffs: Backoffs,
) -> demand.Demand:
    """The pods that a request has no room for. They are bought for like any others, once it is settled."""
    pods = [pod for pod in consumers if pod.waiting and not pod.group and pod not in nominations]
    if request is None or not request.is_unmet:
        return demand.of_pods(cluster, pods, backoffs)
    reason = Reason(Code.NOT_PROVISIONED, f"ProvisioningRequest {request.group.name} is not met yet")
    return demand.Demand(waits=dict.fromkeys(pods, demand.Wait(reason)))
