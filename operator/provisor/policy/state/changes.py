"""What one decision changes: edits of objects, other actions, and timers."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from msgspec.structs import replace

from provisor.model.actions import Action, CreateMachine, Notify, UpdateMachine, UpdateNode, UpdateProvisioner
from provisor.model.cluster import Node, Ref
from provisor.model.groups import is_stand_in
from provisor.model.machines import Machine
from provisor.model.outcomes import Setback, Tried
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.snapshot import Snapshot
from provisor.policy.state.cluster import Cluster
from provisor.policy.state.phases import PHASES

_SAME_SETBACK_SECONDS = 300.0
_MOST_SETBACKS = 256


class Changes:
    """Edits show in `cluster` at once, and end as one update for each object."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.cluster = cluster = Cluster(snapshot)
        self._machines = cluster.machines = dict(cluster.machines)
        self._nodes = cluster.nodes = dict(cluster.nodes)
        self._provisioners = cluster.provisioners = dict(cluster.provisioners)
        self._actions: list[Action] = []
        self.wake_at = self.solve_at = inf

    def add_machine(self, machine: Machine) -> None:
        self._machines[machine.name] = self.cluster.edited_machines[machine.name] = machine

    def edit_machine(self, name: str, **fields: Any) -> Machine:
        self.add_machine(machine := replace(self._machines[name], **fields))
        return machine

    def edit_status(self, name: str, **fields: Any) -> Machine:
        return self.edit_machine(name, status=replace(self._machines[name].status, **fields))

    def advance_phase(self, name: str, **fields: Any) -> Machine:
        """Move a starting Machine to its next phase, and note the time."""
        phase = PHASES[self._machines[name].status.phase].next
        assert phase is not None
        return self.edit_status(
            name, phase=phase, overdue_at=None, **{PHASES[phase].entered_at: self.cluster.now}, **fields
        )

    def delete_machine(self, name: str, reason: Reason, *, warning: bool = False) -> None:
        """Delete a Machine for good. Later decisions drain its node and terminate its instance."""
        if self._machines[name].deleted is None:
            self.edit_status(name, reason=reason)
            self.notify(self.edit_machine(name, deleted=self.cluster.now), reason, warning=warning)

    def note_setback(self, name: str, tried: Tried, workload: str, why: str, replicas: int = 0) -> None:
        """Store on a Machine that buying it, or evicting from it, did not help a workload."""
        earlier = self._machines[name].status.setbacks
        same = [setback for setback in earlier if (setback.tried, setback.workload) == (tried, workload)]
        # A Machine is bought once, but may be evicted from again and again.
        if not same or (tried is Tried.EVICTION and self.cluster.now > same[0].at + _SAME_SETBACK_SECONDS):
            others = [setback for setback in earlier if setback not in same][-_MOST_SETBACKS:]
            self.edit_status(
                name, setbacks=(*others, Setback(tried, workload, self.cluster.now, why, replicas))
            )

    def note_setbacks(self, name: str, pods: Iterable[Pod], why: str) -> None:
        """Store on a Machine that buying it did not help these pods."""
        failed = {
            (Tried.REPLACEMENT if pod.node else Tried.PURCHASE, self.cluster.shape_of(pod)) for pod in pods
        }
        for tried, workload in sorted(failed):
            self.note_setback(name, tried, workload, why)

    def put_node(self, node: Node) -> Node:
        if node is not self._nodes[node.name]:
            self._nodes[node.name] = self.cluster.edited_nodes[node.name] = node
        return node

    def edit_node(self, name: str, **fields: Any) -> Node:
        return self.put_node(replace(self._nodes[name], **fields))

    def edit_provisioner_status(self, name: str, **fields: Any) -> None:
        provisioner = self._provisioners[name]
        self._provisioners[name] = replace(provisioner, status=replace(provisioner.status, **fields))

    def act(self, action: Action) -> None:
        self._actions.append(action)

    def notify(
        self, about: Ref | Pod | Machine | Node | Provisioner, reason: Reason, *, warning: bool = False
    ) -> None:
        if self.cluster.snapshot.dry_run or (isinstance(about, Pod) and is_stand_in(about)):
            return
        if not isinstance(about, Ref):
            about = Ref(type(about).__name__, about.name, getattr(about, "namespace", ""), about.uid)
        self.act(Notify(about, reason, warning))

    def wake_by(self, when: float) -> None:
        """Ask for another decision by then."""
        self.wake_at = min(self.wake_at, when)

    def solve_by(self, when: float) -> None:
        """Ask for another solve by then."""
        self.solve_at = min(self.solve_at, when)

    def solve_now(self) -> None:
        self.solve_by(self.cluster.now)

    def wait_until(self, when: float) -> bool:
        """Set a timer for a time that is still ahead. Returns whether it is."""
        if ahead := self.cluster.now < when:
            self.wake_by(when)
        return ahead

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that undoes every edit and action from here on. Timers stay."""
        cluster = self.cluster
        edits: list[dict[str, Any]] = [cluster.edited_machines, cluster.edited_nodes, self._provisioners]
        copies, count = [table.copy() for table in edits], len(self._actions)

        def roll_back() -> None:
            for table, copy in zip(edits, copies, strict=True):
                table.clear()
                table.update(copy)
            self._machines = cluster.machines = {**cluster.stored_machines, **cluster.edited_machines}
            self._nodes = cluster.nodes = {**cluster.stored_nodes, **cluster.edited_nodes}
            del self._actions[count:]

        return roll_back

    def actions(self) -> tuple[Action, ...]:
        snapshot, updates = self.cluster.snapshot, list[Action]()
        for provisioner in snapshot.provisioners:
            if (status := self._provisioners[provisioner.name].status) != provisioner.status:
                updates.append(UpdateProvisioner(provisioner, status))
        for machine in self.cluster.unsettled() if self.cluster.edited_machines else ():
            if (stored := self.cluster.stored_machines.get(machine.name)) is None:
                updates.append(CreateMachine(machine))
            elif machine is not stored and machine != stored:
                updates.append(UpdateMachine(stored, machine))
        for before in snapshot.nodes if self.cluster.edited_nodes else ():
            if (node := self._nodes[before.name]) is not before and node != before:
                updates.append(UpdateNode(before, node))
        return *updates, *self._actions
