"""Keep the Machines of a gang that is starting, and give back those of one that no longer is."""

from collections import defaultdict
from functools import cached_property

from provisor.model.groups import PodGroup
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Reason
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.seats import Seats

_TELLING = ("LaunchRetrying", "StartupTaint", "DeviceMissing")


class GangMachines:
    """Ask only once the plan is bought, so that what it has placed on these Machines is known."""

    def __init__(self, cycle: Cycle, seats: Seats) -> None:
        self._cycle, self._seats = cycle, seats
        self.by_group: dict[str, list[Machine]] = defaultdict(list)
        self.leaving: set[str] = set()  # groups with a Machine that is going, and still counts against limits
        for machine in cycle.machines.values():
            if machine.group and machine.deleted is None:
                self.by_group[machine.group].append(machine)
            elif machine.group:
                self.leaving.add(machine.group)

    def reserved_for(self, key: str) -> list[Machine]:
        return [each for each in self.by_group.get(key, ()) if each.status.phase != Phase.READY]

    def waits_for(self, key: str) -> Reason:
        obstacles = (each.status.reason for each in self.reserved_for(key))
        cause = min((each.message for each in obstacles if each and each.code in _TELLING), default="")
        return Reason("Starting", "it waits for its machines to be ready" + (cause and f": {cause}"))

    @cached_property
    def _seats_by_host(self) -> dict[str, list[str]]:
        seats = defaultdict(list)
        for uid, host in self._cycle.held.items():
            seats[host].append(uid)
        return seats

    def _is_wanted(self, machine: Machine, leaving: PodGroup | None = None) -> bool:
        """Whether a pod runs there or is on its way, other than those of the group that is `leaving`."""
        cycle, host = self._cycle, self._cycle.host_name(machine)
        return (
            host in cycle.opaque_nodes
            or any(cycle.held.get(uid) == host for uid in self._seats_by_host[host])
            or any(
                pod.do_not_disrupt
                or not leaving
                or (pod.namespace, pod.group) != (leaving.namespace, leaving.name)
                for pod in cycle.pods_on(host)
                if not pod.tied_to_node
            )
        )

    def keep(self, key: str) -> None:
        """Even one whose pod was deleted: its replacement will want the room. One that went bad is no use."""
        for machine in self.reserved_for(key):
            if self._cycle.machines[machine.name].deleted is not None:
                continue
            host = self._cycle.host_name(machine)
            if self._seats.is_starting(host) or self._seats.sound_node(host) or self._is_wanted(machine):
                self._cycle.kept.add(machine.name)
            else:
                reason = Reason("NodeUnhealthy", f"its Node went bad before the gang {key} could start")
                self._cycle.delete_machine(machine.name, reason, warning=True)

    def give_back(self, key: str, why: str) -> None:
        """Those that have been opened to all pods are left to consolidation."""
        for machine in self.reserved_for(key):
            if not self._is_wanted(machine):
                self._delete(machine, why)

    def give_back_attempt(self, group: PodGroup, since: float, why: str) -> None:
        """Also those that run part of a gang that never came whole. Draining them evicts that part."""
        for machine in self.by_group.get(group.key, ()):
            node = self._cycle.node_of(machine)
            # A creation time is stored in whole seconds.
            if (
                machine.created >= since - 1
                and not (node and node.do_not_disrupt)
                and not self._is_wanted(machine, group)
            ):
                self._delete(machine, why)

    def _delete(self, machine: Machine, why: str) -> None:
        if machine.name in self._cycle.seen_machines:
            self._cycle.delete_machine(
                machine.name, Reason("GangAbandoned", f"the gang {machine.group}: {why}")
            )
