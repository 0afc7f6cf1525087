"""The cluster as one decision reads it. Nothing here changes anything."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState, Notice
from provisor.model.machines import Machine
from provisor.model.outcomes import workload_of
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.snapshot import Snapshot
from provisor.model.values import digest_of_values

_CRON_RUN = re.compile(r"(/Job/.+)-[0-9]{8,}$")  # the runs of a CronJob differ only in this suffix
_VOLCANO_SCHEDULER = "volcano-scheduler"
DRAIN_AHEAD_SECONDS = 600.0  # before an offering ends, from when it is not bought and its nodes are drained


def _shows_volcano_scheduler(pod: Pod) -> bool:
    """Whether a pod is that scheduler, or has met it. A managed cluster may run it out of sight."""
    if pod.scheduler == keys.VOLCANO:
        return not pod.finished and (bool(pod.node) or (pod.unschedulable and not pod.gates))
    named = pod.labels.get("app") == _VOLCANO_SCHEDULER or pod.name.startswith(f"{_VOLCANO_SCHEDULER}-")
    return named and not pod.finished


class Cluster:
    """A snapshot with indexes.

    `machines`, `nodes` and `provisioners` include the edits of earlier stages; see `Changes`. An edit may
    never be written, so a step that spends money or evicts asks `stored_machines` and `stored_nodes`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.now = snapshot.now
        self.settings = snapshot.settings
        self.timeouts = snapshot.settings.timeouts
        self.stored_machines: Mapping[str, Machine] = {machine.name: machine for machine in snapshot.machines}
        self.stored_nodes: Mapping[str, Node] = {node.name: node for node in snapshot.nodes}
        self.machines, self.nodes = self.stored_machines, self.stored_nodes
        self.provisioners: Mapping[str, Provisioner] = {each.name: each for each in snapshot.provisioners}
        self._shapes: dict[tuple[object, ...], str] = {}

    @cached_property
    def pods(self) -> Mapping[str, Pod]:
        """Every pod by uid, with the stand-ins for those that a ProvisioningRequest announces."""
        requests = (group for group in self.snapshot.groups if group.pod_sets)
        announced = (pod for request in requests for pods in request.stand_ins() for pod in pods)
        return {pod.uid: pod for pods in (self.snapshot.pods, announced) for pod in pods}

    @cached_property
    def unbound(self) -> Sequence[Pod]:
        """Live pods with no node, gated and untried ones included, and daemon pods left out."""
        return [
            pod
            for pod in self.snapshot.pods
            if not pod.node
            and pod.deleted is None
            and (pod.phase == "Pending" or not pod.finished)
            and (pod.owner is None or not pod.tied_to_node)
        ]

    @cached_property
    def pending_daemons(self) -> Mapping[str, Sequence[Pod]]:
        """The daemon pods that the scheduler has found no room for, by the node that each is pinned to."""
        pending = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.unschedulable and pod.waiting and pod.tied_to_node:
                rules = (
                    rule for term in pod.spec.node_terms for rule in term.fields if rule.operator == "In"
                )
                pending[next((name for rule in rules for name in rule.values), "")].append(pod)
        return pending

    @cached_property
    def _bound(self) -> dict[str, list[Pod]]:
        bound = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.node and (pod.phase == "Running" or not pod.finished):
                bound[pod.node].append(pod)
        return bound

    def pods_on(self, node: str) -> Sequence[Pod]:
        """A node's unfinished pods, terminating ones included."""
        return self._bound.get(node, ())

    @cached_property
    def daemons(self) -> tuple[Daemon, ...]:
        """The DaemonSets that machines are sized for. One below the cut-off is there to be preempted."""
        return tuple(daemon for daemon in self.snapshot.daemons if not self.is_expendable(daemon))

    def is_expendable(self, pod: Pod | Daemon) -> bool:
        """Whether a pod's priority is below the cut-off, so that nothing is bought or kept for it."""
        cutoff = self.settings.priority_cutoff
        return cutoff is not None and pod.spec.priority < cutoff

    @cached_property
    def members(self) -> Counter[str]:
        """By workload, the pods that its controller counts: those neither failed, deleted nor detached."""
        return Counter(
            {name: len(pods) - sum([pod.detached for pod in pods]) for name, pods in self._owned.items()}
        )

    @cached_property
    def ready_members(self) -> Counter[str]:
        return Counter(
            {
                name: sum([pod.ready and not pod.detached for pod in pods])
                for name, pods in self._owned.items()
            }
        )

    @cached_property
    def draining_members(self) -> Counter[str]:
        """Those of `ready_members` whose Machine has been deleted."""
        going = (machine.status.node for machine in self.snapshot.machines if machine.deleted is not None)
        pods = (pod for node in going for pod in self.pods_on(node))
        return Counter(
            workload_of(pod) for pod in pods if pod.ready and pod.deleted is None and not pod.detached
        )

    def replicas_of(self, workload: str) -> Sequence[Pod]:
        """Its pods that are neither failed nor deleted, detached ones included."""
        return self._owned.get(workload, ())

    @cached_property
    def _owned(self) -> dict[str, list[Pod]]:
        owned = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.deleted is None and pod.phase != "Failed":
                owned[pod.namespace, pod.owner].append(pod)
        return {f"{ns}/{owner.kind}/{owner.name}": pods for (ns, owner), pods in owned.items() if owner}

    @cached_property
    def short_workloads(self) -> frozenset[str]:
        """The workloads that have some pods, and fewer than they should.

        Where a controller states no count, that is known only from a successor that never came.
        """
        wanted = self.snapshot.replicas
        short = {
            name for name, count in (self.members.items() if wanted else ()) if count < wanted.get(name, 0)
        }
        for record in (record for owner in self.snapshot.provisioners for record in owner.status.backoffs):
            if record.replicas and 0 < self.members[record.workload] < record.replicas:
                newer = (pod for pod in self.snapshot.pods if pod.created > record.since)
                if not any(workload_of(pod) == record.workload for pod in newer):
                    short.add(record.workload)
        return frozenset(short)

    def shape_of(self, pod: Pod) -> str:
        """A pod's workload with a digest of what it asks of a node. All of a gang's pods have one shape."""
        if pod.group or pod.provisioning_request:
            return workload_of(pod)
        # What stands for its claims changes from one snapshot to the next, so their names stand in.
        spec = pod.counted.written if pod.counted else pod.spec
        places: tuple[object, ...] = ()
        if pod.volumes or pod.device_claims:
            places = (
                *(each.terms for each in pod.volumes if not each.of_devices),
                *map(str, pod.device_claims),
            )
        key = pod.namespace, pod.owner, spec, places
        if (shape := self._shapes.get(key)) is None:
            name = _CRON_RUN.sub(r"\1", workload_of(pod))
            shape = self._shapes[key] = f"{name}#{digest_of_values(spec, places)}"
        return shape

    @cached_property
    def unreadable_nodes(self) -> frozenset[str]:
        """Nodes that could not be read, or that run a pod that could not."""
        unreadable = self.snapshot.unreadable
        return frozenset(each.ref.name if each.ref.kind == "Node" else each.node for each in unreadable) - {
            ""
        }

    @cached_property
    def ending(self) -> Sequence[Notice]:
        """A notice, however far ahead, for each Machine whose reservation ends by taking it back."""
        found = []
        for machine in self.snapshot.machines:
            launched, catalog = machine.status.launched, self.snapshot.catalogs.get(machine.provisioner)
            if launched and launched.capacity_type == keys.RESERVED_CAPACITY and catalog:
                offering = catalog.offering(launched)
                if offering and offering.reclaims and offering.ends_at:
                    found.append(Notice(machine.status.instance_id, "ReservationEnding", offering.ends_at))
        return found

    @cached_property
    def notices(self) -> Sequence[Notice]:
        """The cloud's own, and those of `ending` that are due."""
        due = (each for each in self.ending if self.now >= (each.deadline or 0) - DRAIN_AHEAD_SECONDS)
        return (*self.snapshot.cloud.notices, *due)

    @cached_property
    def observes_volcano(self) -> bool:
        """Whether Volcano's groups and queues are left to its scheduler."""
        if self.settings.observe_volcano or not self.settings.detect_volcano:
            return self.settings.observe_volcano
        return any(map(_shows_volcano_scheduler, self.snapshot.pods))

    @cached_property
    def model_keys(self) -> tuple[str, ...]:
        """The labels by which some node or instance type names its accelerator model."""
        found = {key for catalog in self.snapshot.catalogs.values() for key in catalog.label_keys}
        labelled = [each.template.labels for each in self.snapshot.provisioners]
        labelled += [node.labels for node in self.snapshot.nodes]
        return tuple(
            key for key in keys.ACCELERATOR_MODELS if key in found or any(key in each for each in labelled)
        )

    def cannot_read(self, kind: str, name: str = "") -> bool:
        """Whether this object, or with no name any of its kind, exists and is missing from the snapshot."""
        return any(each.ref.kind == kind and name in ("", each.ref.name) for each in self.snapshot.unreadable)

    @cached_property
    def _node_names(self) -> dict[str, str]:
        oldest_last = sorted(self.snapshot.nodes, key=lambda node: (node.created, node.name), reverse=True)
        return {node.provider_id: node.name for node in oldest_last if node.provider_id}

    @cached_property
    def _machine_names(self) -> dict[str, str]:
        launched = (machine for machine in self.snapshot.machines if machine.status.provider_id)
        return {machine.status.provider_id: machine.name for machine in launched}

    @cached_property
    def _by_provisioner(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for machine in self.snapshot.machines:
            names[machine.provisioner].append(machine.name)
        return names

    def machines_of(self, provisioner: str) -> list[Machine]:
        """A Provisioner's Machines, but for those that this decision buys."""
        return [self.machines[name] for name in self._by_provisioner.get(provisioner, ())]

    def stored(self, machine: Machine) -> Machine:
        """A Machine without this decision's edits."""
        return self.stored_machines.get(machine.name, machine)

    def has_ended(self, machine: Machine) -> bool:
        """Whether a Machine's instance and Node are gone, and it stays only for what it records."""
        status = machine.status
        if machine.deleted is None or not (status.evictions or status.setbacks) or self.node_of(machine):
            return False
        instance = self.snapshot.cloud.instances.get(status.instance_id)
        listed = self.snapshot.cloud.listed_at or 0
        if instance is None:
            return listed > (status.launched_at or 0) + self.snapshot.cloud.visibility
        return instance.state == InstanceState.TERMINATED

    def node_with(self, provider_id: str) -> Node | None:
        return self.nodes.get(self._node_names.get(provider_id, ""))

    def node_of(self, machine: Machine) -> Node | None:
        """A Machine's Node, matched on the stored provider id and never on the name."""
        stored = self.stored_machines.get(machine.name, machine)
        return self.nodes.get(self._node_names.get(stored.status.provider_id, ""))

    def machine_of(self, host: str) -> Machine | None:
        """The Machine behind a Node, or behind the name of a host that has no Node yet."""
        if node := self.nodes.get(host):
            return self.machines.get(self._machine_names.get(node.provider_id, ""))
        return self.machines.get(host)

    def host_name(self, machine: Machine) -> str:
        """What the solver and the nominations call a Machine: its Node's name, or its own until then."""
        return self._node_names.get(
            self.stored_machines.get(machine.name, machine).status.provider_id, machine.name
        )
