"""The room that is kept for a gang's pods until they are bound.

On a Machine that is starting, a pod's seat is its entry in `spec.pods`. On a node that is open it is the
pod's nomination, which the scheduler honours too. Both outlive the operator.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.machines import Phase
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.policy import capacity, marks
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.members import requests_of


class Seats:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._ready: set[str] = set()
        self._room: dict[str, Resources] = {}
        self._nodes: dict[str, Node | None] = {}
        self._entries: dict[str, set[str]] = {}

    def progress(self, pod: Pod) -> int:
        """2 with a seat that it can take now, 1 with one that is on its way, 0 with none."""
        return 2 if pod.uid in self._ready else int(pod.uid in self._cycle.held)

    def are_ready(self, pods: Iterable[Pod]) -> bool:
        return all(pod.uid in self._ready for pod in pods)

    def sound_node(self, host: str) -> Node | None:
        """The Node of a host, if it has started and would take a pod that may pass its reservation."""
        if host not in self._nodes:
            self._nodes[host] = self._find_sound_node(host)
        return self._nodes[host]

    def _find_sound_node(self, host: str) -> Node | None:
        cycle = self._cycle
        node, machine = cycle.seen_nodes.get(host), cycle.machine_of(host)
        if (
            node is None
            or not node.ready
            or node.deleted is not None
            or marks.has_taint(node, keys.DISRUPTED)
        ):
            return None
        if machine and (machine.deleted is not None or self.is_starting(host)):
            return None
        return (
            None if node.unschedulable or host in cycle.opaque_nodes else capacity.once_started(node, machine)
        )

    def _phase(self, host: str) -> Phase:
        machine = self._cycle.machine_of(host)
        return self._cycle.seen_machines.get(machine.name, machine).status.phase if machine else Phase.READY

    def is_starting(self, host: str) -> bool:
        return self._phase(host) in capacity.STARTING

    def is_open(self, host: str) -> bool:
        """Whether any pod may be bound there, so that only a nomination keeps a seat."""
        return self._phase(host) == Phase.READY

    def confirm(self, pod: Pod) -> None:
        """Check a seat on a Machine. One that has gone bad is given up, and filled once that is stored."""
        cycle, host = self._cycle, self._cycle.held[pod.uid]
        machine = cycle.machine_of(host)
        if machine is None or self.is_starting(host):
            return
        if host not in self._entries:
            self._entries[host] = {each.uid for each in machine.pods}
        node = self.sound_node(host)
        if node and pod.uid in self._entries[host] and pod.spec.admits(node.labels, node.taints, host):
            self._ready.add(pod.uid)
        else:
            self._strike(host, {pod.uid})
            cycle.solve_by(cycle.now)

    def take(self, pod: Pod, host: str) -> bool:
        """Hold a seat on an open node, if the pod still fits there."""
        node = self.sound_node(host)
        if node is None or not self.is_open(host) or not pod.spec.admits(node.labels, node.taints, host):
            return False
        if host not in self._room:
            self._room[host] = node.allocatable - requests_of(
                [*self._cycle.pods_on(host), *self._held_first[host]]
            )
        if pod.spec.requests.beyond(self._room[host]):
            return False
        self._room[host] -= pod.spec.requests
        self._cycle.held[pod.uid] = host
        self._ready.add(pod.uid)
        return True

    @cached_property
    def _held_first(self) -> dict[str, list[Pod]]:
        held = defaultdict(list)
        for uid, host in self._cycle.held.items():
            if uid in self._cycle.pods:
                held[host].append(self._cycle.pods[uid])
        return held

    def placed_on_open_node(self, pod: Pod) -> None:
        """Count a seat that this decision's plan gave to a pod that cannot be nominated."""
        if (host := self._cycle.held.get(pod.uid)) and self.is_open(host) and self.sound_node(host):
            self._ready.add(pod.uid)

    def give_up(self, pods: Iterable[Pod]) -> None:
        by_host = defaultdict(set)
        for pod in pods:
            self._ready.discard(pod.uid)
            if host := self._cycle.held.pop(pod.uid, None):
                by_host[host].add(pod.uid)
        for host, uids in by_host.items():
            self._strike(host, uids)

    def _strike(self, host: str, uids: Collection[str]) -> None:
        if (machine := self._cycle.machine_of(host)) and not self.is_open(host):
            self._cycle.edit_machine(
                machine.name, pods=tuple(each for each in machine.pods if each.uid not in uids)
            )

    def domain(self, key: str, hosts: Iterable[str]) -> str:
        """The value of a label on the first of these hosts that is sure of one."""
        for host in dict.fromkeys(hosts):
            machine = self._cycle.machine_of(host)
            # A Node that has just joined may lack labels that we have yet to add.
            for node in (
                self._cycle.nodes.get(host),
                machine and capacity.expected_node(self._cycle, machine),
            ):
                if node and key in node.labels:
                    return node.labels[key]
        return ""
