"""The draft that the stages of one decision share.

A stage edits Machines and Nodes here, and `finish` turns the edits into one update per object. An edit
may never be written, so nothing that spends money or evicts may rest on one: such a step asks
`seen_machines` and `seen_nodes`, which hold what the snapshot showed.
"""

from collections import defaultdict
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from provisor.model.actions import (
    Action,
    CreateMachine,
    Notify,
    UpdateMachine,
    UpdateNode,
    UpdateProvisioner,
)
from provisor.model.cluster import Node, Ref
from provisor.model.groups import GroupVerdict, is_stand_in
from provisor.model.machines import Machine
from provisor.model.plan import Gang, Plan, Problem
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import FrozenMap, Value


class Demand(Value, frozen=True):
    """Pods of groups that may be bought for. Those that no gang names are placed singly."""

    pods: tuple[Pod, ...] = ()
    gangs: tuple[Gang, ...] = ()

    def after(self, plan: Plan) -> "Demand | None":
        """What to solve for instead, where a gang that the plan left out changes what others may have."""
        return None


class Cycle:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.now = snapshot.now
        self.settings = snapshot.settings
        self.timeouts = snapshot.settings.timeouts
        self.seen_machines = {machine.name: machine for machine in snapshot.machines}
        self.seen_nodes = {node.name: node for node in snapshot.nodes}
        self.machines = dict(self.seen_machines)  # with this decision's edits and purchases
        self.nodes = dict(self.seen_nodes)
        self.provisioners = {each.name: each for each in snapshot.provisioners}
        self.held: dict[str, str] = {}  # pod uid -> the host (see `host_name`) that keeps room for it
        self.withheld: set[str] = set()  # uids of pods that steering must not let in yet
        self.kept: set[str] = set()  # Machines whose reservation must not be lifted yet
        self.waiting: dict[str, Reason] = {}
        self.stays: dict[str, Reason] = {}
        self.verdicts: list[GroupVerdict] = []
        self.memo = snapshot.memo
        self.problem: Problem | None = None
        self._actions: list[Action] = []
        self._wake_at: float | None = None
        self._solve_at: float | None = None

    # What the snapshot holds, indexed on first use.

    @cached_property
    def pods(self) -> dict[str, Pod]:
        """By uid, with the stand-ins for pods that a ProvisioningRequest announces."""
        announced = (
            pod for each in self.snapshot.groups if each.pod_sets for pods in each.stand_ins() for pod in pods
        )
        return {pod.uid: pod for pods in (self.snapshot.pods, announced) for pod in pods}

    @cached_property
    def unbound(self) -> list[Pod]:
        """Live pods with no node, but for daemon pods: gated and untried ones too."""
        return [
            pod
            for pod in self.snapshot.pods
            if not pod.node
            and pod.deleted is None
            and (pod.phase == "Pending" or not pod.finished)
            and (pod.owner is None or not pod.tied_to_node)
        ]

    @cached_property
    def _bound(self) -> dict[str, list[Pod]]:
        bound = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.node and (pod.phase == "Running" or not pod.finished):
                bound[pod.node].append(pod)
        return bound

    def pods_on(self, node: str) -> list[Pod]:
        """Its unfinished pods, terminating ones included."""
        return self._bound.get(node, [])

    @cached_property
    def opaque_nodes(self) -> set[str]:
        """Nodes that could not be read, or that run a pod that could not."""
        unreadable = self.snapshot.unreadable
        return {each.ref.name if each.ref.kind == "Node" else each.node for each in unreadable} - {""}

    def cannot_read(self, kind: str, name: str = "") -> bool:
        """Whether this object, or with no name any of its kind, exists and is missing from the snapshot."""
        return any(each.ref.kind == kind and name in ("", each.ref.name) for each in self.snapshot.unreadable)

    @cached_property
    def _node_names(self) -> dict[str, str]:
        oldest_last = sorted(self.snapshot.nodes, key=lambda node: (node.created, node.name), reverse=True)
        return {node.provider_id: node.name for node in oldest_last if node.provider_id}

    @cached_property
    def _machine_names(self) -> dict[str, str]:
        return {
            each.status.provider_id: each.name for each in self.snapshot.machines if each.status.provider_id
        }

    def node_with(self, provider_id: str) -> Node | None:
        return self.nodes.get(self._node_names.get(provider_id, ""))

    def node_of(self, machine: Machine) -> Node | None:
        """Matched on the provider id, never on the name."""
        return self.node_with(self._seen_provider_id(machine))

    def _seen_provider_id(self, machine: Machine) -> str:
        # A Machine that gets its instance now keeps its name as a host, under which its room is held.
        return self.seen_machines.get(machine.name, machine).status.provider_id

    def machine_of(self, host: str) -> Machine | None:
        """The Machine behind a Node, or behind the name of a host that has no Node yet."""
        if node := self.nodes.get(host):
            return self.machines.get(self._machine_names.get(node.provider_id, ""))
        return self.machines.get(host)

    def host_name(self, machine: Machine) -> str:
        """What the solver calls it: its Node's name, or its own until it has one."""
        return self._node_names.get(self._seen_provider_id(machine), machine.name)

    # Edits. Each returns the new draft, which later edits in the same function should start from.

    def edit_machine(self, name: str, **fields: Any) -> Machine:
        self.machines[name] = replace(self.machines[name], **fields)
        return self.machines[name]

    def edit_status(self, name: str, **fields: Any) -> Machine:
        return self.edit_machine(name, status=replace(self.machines[name].status, **fields))

    def edit_node(self, name: str, **fields: Any) -> Node:
        self.nodes[name] = replace(self.nodes[name], **fields)
        return self.nodes[name]

    def edit_provisioner_status(self, name: str, **fields: Any) -> None:
        provisioner = self.provisioners[name]
        self.provisioners[name] = replace(provisioner, status=replace(provisioner.status, **fields))

    def delete_machine(self, name: str, reason: Reason, *, warning: bool = False) -> None:
        """Later decisions drain its node and terminate its instance. There is no way back."""
        if self.machines[name].deleted is None:
            self.edit_status(name, reason=reason)
            self.notify(self.edit_machine(name, deleted=self.now), reason, warning=warning)

    def act(self, action: Action) -> None:
        self._actions.append(action)

    def notify(
        self, about: Ref | Pod | Machine | Node | Provisioner, reason: Reason, *, warning: bool = False
    ) -> None:
        if self.snapshot.dry_run or (isinstance(about, Pod) and is_stand_in(about)):
            return
        if not isinstance(about, Ref):
            about = Ref(type(about).__name__, about.name, getattr(about, "namespace", ""), about.uid)
        self.act(Notify(about, reason, warning))

    def wait(self, pod: Pod, reason: Reason) -> None:
        """Say why an unbound pod is kept from the solver."""
        self.waiting[pod.uid] = reason

    # Timers.

    def wake_by(self, when: float) -> None:
        self._wake_at = when if self._wake_at is None else min(self._wake_at, when)

    def solve_by(self, when: float) -> None:
        self._solve_at = when if self._solve_at is None else min(self._solve_at, when)

    def due(self, when: float) -> bool:
        """Whether the time has come. If not, the loop wakes for it."""
        if self.now < when:
            self.wake_by(when)
        return self.now >= when

    def finish(self, plan: Plan) -> Decision:
        return Decision(
            () if self.snapshot.dry_run else (*self._updates(), *self._actions),
            self.problem,
            plan,
            FrozenMap(self.waiting),
            FrozenMap(self._held_before(plan)),
            tuple(self.verdicts),
            FrozenMap(self.stays),
            self.memo,
            self._wake_at,
            self._solve_at,
        )

    def _held_before(self, plan: Plan) -> dict[str, str]:
        placed = {placement.pod.uid for placement in plan.placements} if self.held else set()
        return {uid: host for uid, host in self.held.items() if uid not in placed}

    def _updates(self) -> list[Action]:
        updates: list[Action] = []
        for provisioner in self.snapshot.provisioners:
            if (status := self.provisioners[provisioner.name].status) != provisioner.status:
                updates.append(UpdateProvisioner(provisioner, status))
        for name, machine in self.machines.items():
            if (seen := self.seen_machines.get(name)) is None:
                updates.append(CreateMachine(machine))
            elif machine is not seen and machine != seen:
                updates.append(UpdateMachine(seen, machine))
        for before in self.snapshot.nodes:
            if (node := self.nodes[before.name]) is not before and node != before:
                updates.append(UpdateNode(before, node))
        return updates
