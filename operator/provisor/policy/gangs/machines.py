"""Keep the Machines of a gang that is starting, and give back those of one that no longer is."""

from collections import defaultdict

from provisor.model.groups import PodGroup
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Code, Reason
from provisor.policy.state import Changes, Nominations, hosts

_TELLING = (Code.LAUNCH_RETRYING, Code.STARTUP_TAINT, Code.DEVICE_MISSING)


def _cause_of_wait(machine: Machine) -> str:
    """Until it has a Node, a launched Machine's reason is its provider's, which has codes of its own."""
    reason = machine.status.reason
    return (
        reason.message
        if reason and (reason.code in _TELLING or machine.status.phase == Phase.LAUNCHED)
        else ""
    )


class GangMachines:
    """The Machines that were bought for each group, this decision's purchases included."""

    def __init__(self, nominations: Nominations, changes: Changes) -> None:
        self._cluster, self._nominations, self._changes = changes.cluster, nominations, changes
        self.by_group: dict[str, list[Machine]] = defaultdict(list)
        self.leaving: set[str] = set()  # groups with a Machine that is going, and still counts against limits
        for machine in changes.cluster.machines.values():
            if machine.group and machine.deleted is None:
                self.by_group[machine.group].append(machine)
            elif machine.group:
                self.leaving.add(machine.group)

    def reserved_for(self, key: str) -> list[Machine]:
        """Those that have never been opened. One that is reserved again is so for another."""
        return [
            machine
            for machine in self.by_group.get(key, ())
            if machine.status.phase != Phase.READY and machine.status.ready_at is None
        ]

    def waits_for(self, key: str) -> Reason:
        cause = min(filter(None, map(_cause_of_wait, self.reserved_for(key))), default="")
        return Reason(Code.STARTING, "it waits for its machines to be ready" + (cause and f": {cause}"))

    def _is_wanted(self, machine: Machine, leaving: PodGroup | None = None) -> bool:
        """Whether a pod runs on a Machine or is on its way, other than those of the `leaving` group."""
        cluster, host = self._cluster, self._cluster.host_name(machine)
        return (
            host in cluster.unreadable_nodes
            or bool(self._nominations.uids_on(host))
            or any(
                pod.do_not_disrupt
                or not leaving
                or (pod.namespace, pod.group) != (leaving.namespace, leaving.name)
                for pod in cluster.pods_on(host)
                if not pod.tied_to_node
            )
        )

    def keep(self, key: str) -> None:
        """Keep a group's Machines reserved, even for pods yet to be recreated, and delete those gone bad."""
        cluster = self._cluster
        for machine in self.reserved_for(key):
            if cluster.machines[machine.name].deleted is not None:
                continue
            host = cluster.host_name(machine)
            sound = hosts.is_starting(cluster, host) or hosts.usable_node(cluster, host)
            if sound or self._is_wanted(machine):
                self._nominations.keep_reserved([machine.name])
            else:
                reason = Reason(Code.NODE_UNHEALTHY, f"its Node went bad before the gang {key} could start")
                self._changes.delete_machine(machine.name, reason, warning=True)

    def give_back(self, key: str, why: str) -> None:
        """Delete a group's unused reserved Machines. Open ones are left to consolidation."""
        for machine in self.reserved_for(key):
            if not self._is_wanted(machine):
                self._delete(machine, why)

    def give_back_attempt(self, group: PodGroup, since: float, why: str) -> None:
        """Delete the Machines of an attempt that failed. Their drain evicts the pods that did start."""
        for machine in self.by_group.get(group.key, ()):
            node = self._cluster.node_of(machine)
            recent = machine.created >= since - 1  # A creation time is stored in whole seconds.
            if recent and not (node and node.do_not_disrupt) and not self._is_wanted(machine, group):
                self._delete(machine, why)

    def _delete(self, machine: Machine, why: str) -> None:
        if machine.name in self._cluster.stored_machines:
            self._changes.delete_machine(
                machine.name, Reason(Code.GANG_ABANDONED, f"the gang {machine.group}: {why}")
            )
