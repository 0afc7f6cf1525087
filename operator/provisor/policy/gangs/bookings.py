"""Serve a ProvisioningRequest: a gang whose pods are only announced, and whose queueing is Kueue's.

Stand-ins take the seats. Once the request is provisioned, each real pod that comes takes over one of them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from provisor import solver
from provisor.model.groups import GroupPhase, GroupStatus, PodGroup
from provisor.model.machines import PlannedPod
from provisor.model.plan import Gang
from provisor.model.pods import Pod, PodSpec
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.policy import capacity
from provisor.policy.cycle import Cycle
from provisor.policy.gangs import release
from provisor.policy.gangs.hearing import NO_ROOM, Findings
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.progress import RETRY_SECONDS, SOON_SECONDS, TIMED_OUT, record
from provisor.policy.gangs.seats import Seats
from provisor.policy.gangs.trial import cause_among

BOOKING_SECONDS = 600.0
_OPEN = (GroupPhase.PENDING, GroupPhase.INQUEUE)


class Booking:
    def __init__(self, cycle: Cycle, seats: Seats, group: PodGroup, consumers: Sequence[Pod]) -> None:
        self._cycle, self._seats, self.group = cycle, seats, group
        self._sets = [[cycle.pods[pod.uid] for pod in pods] for pods in group.stand_ins()]
        self.stand_ins = [pod for pods in self._sets for pod in pods]
        self.is_open = group.status.phase in _OPEN
        self._no_room: Reason | None = None
        if self.is_open:
            self._hold_seats()
        elif self.stand_ins:
            self._hand_over(consumers)

    def _booked(self, index: int) -> list[str]:
        booked = self.group.status.booked
        return list(Counter(booked[index]).elements()) if index < len(booked) else []

    def _hold_seats(self) -> None:
        cycle = self._cycle
        for index, pods in enumerate(self._sets):
            free = [pod for pod in pods if pod.uid not in cycle.held]
            for pod in pods:
                if pod.uid in cycle.held:
                    self._seats.confirm(pod)
            for pod, node in zip(free, self._booked(index), strict=False):
                self._seats.take(pod, node)
        if self.stand_ins and not self.group.buys and cycle.snapshot.window_closed:
            self._check_capacity()

    def _check_capacity(self) -> None:
        cycle = self._cycle
        shut = {
            host for each in cycle.machines.values() if not self._seats.is_open(host := cycle.host_name(each))
        }
        problem = capacity.problem(cycle, self.stand_ins, (self._gang(self.stand_ins),), shut)
        plan = solver.solve(replace(problem, pools=()))
        cycle.held.update((each.pod.uid, each.node) for each in plan.placements)
        if plan.unplaced:
            self._no_room = Reason(
                NO_ROOM, f"on the nodes that exist {cause_among(plan.unplaced, self.group.key)}"
            )

    def _gang(self, pods: Sequence[Pod]) -> Gang:
        return Gang(self.group.key, tuple(pod.uid for pod in pods))

    def wanted(self) -> tuple[list[Pod], list[Gang]]:
        unseated = [pod for pod in self.stand_ins if pod.uid not in self._cycle.held]
        return (
            (unseated, [self._gang(unseated)]) if unseated and self.is_open and self.group.buys else ([], [])
        )

    def _hand_over(self, consumers: Sequence[Pod]) -> None:
        """The booking shrinks by one seat for each pod that has come."""
        cycle = self._cycle
        nearest = {spec: self._nearest_set(spec) for spec in {pod.spec for pod in consumers}}
        by_set = defaultdict(list)
        for pod in consumers:
            if (
                pod.node
                or pod.uid in cycle.held
                or ((pod.unschedulable or pod.gates) and pod.deleted is None)
            ):
                by_set[nearest[pod.spec]].append(pod)
        for index, pods in enumerate(self._sets):
            on_machines = [pod for pod in pods if pod.uid in cycle.held]
            for consumer in by_set[index]:
                if on_machines and not consumer.node and consumer.uid not in cycle.held:
                    self._swap(on_machines.pop(), consumer)
            free = (pod for pod in pods if pod.uid not in cycle.held)
            cycle.held.update((pod.uid, node) for pod, node in zip(free, self._booked(index), strict=False))
            self._shrink([pod for pod in pods if pod.uid in cycle.held], len(pods), by_set[index])

    def _nearest_set(self, spec: PodSpec) -> int:
        """Admission may have added to a pod what its template lacks."""

        def distance(index: int) -> tuple[bool, ...]:
            other = self._sets[index][0].spec
            return other != spec, other.requests != spec.requests, other.node_selector != spec.node_selector

        return min(range(len(self._sets)), key=distance)

    def _swap(self, stand_in: Pod, pod: Pod) -> None:
        cycle = self._cycle
        host = cycle.held[pod.uid] = cycle.held.pop(stand_in.uid)
        if machine := cycle.machine_of(host):
            planned = (
                PlannedPod(pod.namespace, pod.name, pod.uid, each.order) if each.uid == stand_in.uid else each
                for each in machine.pods
            )
            cycle.edit_machine(machine.name, pods=tuple(planned))

    def _shrink(self, seated: list[Pod], count: int, consumers: Sequence[Pod]) -> None:
        """Seats go first on the nodes where the pods have really landed."""
        landed = Counter(pod.node for pod in consumers)
        taken: list[Pod] = []
        others: list[Pod] = []
        for pod in reversed(seated):
            host = self._cycle.held[pod.uid]
            (taken if landed[host] > 0 and self._seats.is_open(host) else others).append(pod)
            landed[host] -= 1
        self._seats.give_up([*taken, *others][: max(0, len(seated) + len(consumers) - count)])

    def advance(self, machines: GangMachines, findings: Findings) -> None:
        cycle, group = self._cycle, self.group
        status = self._next_status(machines, findings) if self.is_open else group.status
        if status.phase is GroupPhase.RUNNING and cycle.due(
            (status.changed_at or cycle.now) + BOOKING_SECONDS
        ):
            status = GroupStatus(GroupPhase.COMPLETED, Reason("BookingExpired", "its room is no longer kept"))
        if self.stand_ins:
            release.withhold(cycle, self.stand_ins)
        if self.is_open:
            machines.keep(group.key)
        elif not self.stand_ins:
            machines.give_back(group.key, str(status.reason or "its request is over"))
        record(
            cycle,
            group,
            status,
            status.phase is not GroupPhase.FAILED and bool(self.stand_ins or not self.is_open),
        )

    def _next_status(self, machines: GangMachines, findings: Findings) -> GroupStatus:
        cycle, group, before = self._cycle, self.group, self.group.status
        if group.problem:
            return GroupStatus(GroupPhase.FAILED, Reason("InvalidSpec", group.problem))
        # A Provisioner whose catalog is still being read may be the one that can serve it.
        unsure = any(
            not each.problem and name not in cycle.snapshot.catalogs
            for name, each in cycle.provisioners.items()
        )
        if (never := findings.never.get(group.key)) and not unsure:
            return GroupStatus(GroupPhase.FAILED, never)
        for pod in self.stand_ins:
            self._seats.placed_on_open_node(pod)
        booked = tuple(self._on_open_nodes(pods) for pods in self._sets)
        if self.stand_ins and self._seats.are_ready(self.stand_ins):
            reason = Reason("Provisioned", "there is room for all its pods, and it is kept for ten minutes")
            return GroupStatus(GroupPhase.RUNNING, reason, cycle.now, booked=booked if any(booked) else ())
        reason = self._waits_for(machines, findings)
        wait = cycle.timeouts.gang if group.valid_for is None else group.valid_for
        if not cycle.snapshot.dry_run and cycle.due(group.created + wait):
            return GroupStatus(
                GroupPhase.FAILED, Reason(TIMED_OUT, f"it was not met within {wait:.0f} s; last, {reason}")
            )
        return GroupStatus(
            GroupPhase.INQUEUE, reason, before.changed_at, booked=booked if any(booked) else ()
        )

    def _on_open_nodes(self, pods: Sequence[Pod]) -> FrozenMap[int]:
        hosts = (self._cycle.held.get(pod.uid) for pod in pods)
        return FrozenMap(Counter(host for host in hosts if host and self._seats.is_open(host)))

    def _waits_for(self, machines: GangMachines, findings: Findings) -> Reason:
        cycle, group = self._cycle, self.group
        if missing := next((each.template for each in group.pod_sets if each.pod is None), None):
            return Reason(
                "TemplateMissing", f"PodTemplate {missing} does not exist or cannot be read; create it"
            )
        if all(pod.uid in cycle.held for pod in self.stand_ins):
            return machines.waits_for(group.key)
        stored = group.status.reason
        last = stored if stored and stored.code == NO_ROOM else None
        reason = self._no_room or findings.never.get(group.key) or findings.no_room.get(group.key) or last
        cycle.solve_by(cycle.now + (RETRY_SECONDS if reason else SOON_SECONDS))
        return reason or Reason("Accepted", "room for its pods is being found")
