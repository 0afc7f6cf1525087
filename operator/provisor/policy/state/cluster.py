"""The cluster as one decision reads it. Nothing here changes anything."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar, TypeVarTuple

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState, Notice
from provisor.model.machines import Machine
from provisor.model.outcomes import workload_of
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.snapshot import Snapshot
from provisor.model.values import digest_of_values
from provisor.policy.state import node_index, pod_index
from provisor.policy.state.pod_index import NO_PODS, Pods

T = TypeVar("T")
Given = TypeVarTuple("Given")
_CRON_RUN = re.compile(r"(/Job/.+)-[0-9]{8,}$")  # the runs of a CronJob differ only in this suffix
_VOLCANO_SCHEDULER = "volcano-scheduler"
DRAIN_AHEAD_SECONDS = 600.0  # before an offering ends, from when it is not bought and its nodes are drained


def _shows_volcano_scheduler(pod: Pod) -> bool:
    """Whether a pod is that scheduler, or has met it. A managed cluster may run it out of sight."""
    if pod.scheduler == keys.VOLCANO:
        return not pod.finished and (bool(pod.node) or (pod.unschedulable and not pod.gates))
    named = pod.labels.get("app") == _VOLCANO_SCHEDULER or pod.name.startswith(f"{_VOLCANO_SCHEDULER}-")
    return named and not pod.finished


def _is_unbound(pod: Pod) -> bool:
    if pod.node or pod.deleted is not None:
        return False
    return (pod.phase == "Pending" or not pod.finished) and (pod.owner is None or not pod.tied_to_node)


def _is_in_group(pod: Pod) -> bool:
    return bool(pod.group or pod.provisioning_request)


def _is_detached(pod: Pod) -> bool:
    return pod.detached


def _is_pending_daemon(pod: Pod) -> bool:
    return pod.unschedulable and pod.waiting and pod.tied_to_node


def _node_of(pod: Pod) -> str:
    return pod.node if pod.phase == "Running" or not pod.finished else ""


def _controller_of(pod: Pod) -> str:
    counts = pod.deleted is None and pod.phase != "Failed"
    return f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}" if counts and pod.owner else ""


def _ending(cluster: "Cluster") -> list[Notice]:
    found = []
    for machine in cluster.snapshot.machines:
        launched, catalog = machine.status.launched, cluster.snapshot.catalogs.get(machine.provisioner)
        if launched and launched.capacity_type == keys.RESERVED_CAPACITY and catalog:
            offering = catalog.offering(launched)
            if offering and offering.reclaims and offering.ends_at:
                found.append(Notice(machine.status.instance_id, "ReservationEnding", offering.ends_at))
    return found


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
        self._pod_index = pod_index.index_of(snapshot.pods)
        self._node_index = index = node_index.index_of(snapshot)
        self.machines = self.stored_machines = index.machines
        self.nodes = self.stored_nodes = index.nodes
        self._node_names, self._machine_names = index.node_names, index.machine_names
        self.edited_machines: dict[str, Machine] = {}  # and those that this decision buys
        self.edited_nodes: dict[str, Node] = {}
        self.provisioners: Mapping[str, Provisioner] = {each.name: each for each in snapshot.provisioners}
        self._shapes: dict[tuple[object, ...], str] = {}

    def kept(self, work_out: Callable[["Cluster", *Given], T], *given: *Given) -> T:
        """A result that later decisions use again, until a Machine, a Node or what is `given` changes.

        It may also read the catalogs, instances, daemons, settings and the Provisioners' specs; but no pod,
        no clock, and no Machine that this decision buys.
        """
        edited = [each for name, each in self.edited_machines.items() if name in self.stored_machines]
        inputs, kept = (edited, [*self.edited_nodes.values()], given), self._node_index.kept
        entry = kept.get(work_out)
        result: T = entry[1] if entry and entry[0] == inputs else work_out(self, *given)
        kept[work_out] = inputs, result
        return result

    @property
    def stored_unsettled(self) -> Sequence[Machine]:
        """The stored Machines that are starting or going, or have an eviction or a setback on record."""
        return self._node_index.unsettled

    def unsettled(self) -> list[Machine]:
        """Those, and all that this decision has edited or bought, as they are now and in their order."""
        found = {machine.name: machine for machine in self.stored_unsettled} | self.edited_machines
        if len(found) == len(self.stored_unsettled):
            return list(found.values())
        places = self._node_index.machine_places
        return sorted(found.values(), key=lambda machine: places.get(machine.name, len(places)))

    @property
    def closed_nodes(self) -> Sequence[Node]:
        """The stored Nodes that are NotReady, reserved or being disrupted."""
        return self._node_index.closed_nodes

    @cached_property
    def pods(self) -> Mapping[str, Pod]:
        """Every pod by uid, with the stand-ins for those that a ProvisioningRequest announces."""
        requests = (group for group in self.snapshot.groups if group.pod_sets)
        announced = {pod.uid: pod for request in requests for pods in request.stand_ins() for pod in pods}
        return {**self._pod_index.by_uid, **announced} if announced else self._pod_index.by_uid

    @cached_property
    def unbound(self) -> Sequence[Pod]:
        """Live pods with no node, gated and untried ones included, and daemon pods left out."""
        return self._pod_index.grouped(_is_unbound).get(True, NO_PODS)

    @cached_property
    def in_groups(self) -> Sequence[Pod]:
        """The pods that name a PodGroup or a ProvisioningRequest."""
        return self._pod_index.grouped(_is_in_group).get(True, NO_PODS)

    @cached_property
    def detached(self) -> Sequence[Pod]:
        return self._pod_index.grouped(_is_detached).get(True, NO_PODS)

    @cached_property
    def pending_daemons(self) -> Mapping[str, Sequence[Pod]]:
        """The daemon pods that the scheduler has found no room for, by the node that each is pinned to."""
        pending = defaultdict(list)
        for pod in self._pod_index.grouped(_is_pending_daemon).get(True, NO_PODS):
            rules = (rule for term in pod.spec.node_terms for rule in term.fields if rule.operator == "In")
            pending[next((name for rule in rules for name in rule.values), "")].append(pod)
        return pending

    @cached_property
    def bound(self) -> Mapping[str, Pods]:
        """Unfinished pods by node. The order of the nodes means nothing."""
        return self._pod_index.grouped(_node_of)

    def pods_on(self, node: str) -> Pods:
        """A node's unfinished pods, terminating ones included."""
        return self.bound.get(node) or Pods()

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
        return Counter({name: pods.attached for name, pods in self._owned.items()})

    @cached_property
    def draining_members(self) -> Counter[str]:
        """By workload, the Ready pods whose Machine has been deleted."""
        going = (machine.status.node for machine in self.stored_unsettled if machine.deleted is not None)
        pods = (pod for node in going for pod in self.pods_on(node))
        return Counter(
            workload_of(pod) for pod in pods if pod.ready and pod.deleted is None and not pod.detached
        )

    def replicas_of(self, workload: str) -> Pods:
        """Its pods that are neither failed nor deleted, detached ones included."""
        return self._owned.get(workload) or Pods()

    @cached_property
    def _owned(self) -> Mapping[str, Pods]:
        return self._pod_index.grouped(_controller_of)

    @cached_property
    def short_workloads(self) -> frozenset[str]:
        """The workloads that have some pods, and fewer than they should.

        Where a controller states no count, that is known only from a successor that never came.
        """
        wanted = self.snapshot.replicas
        short = {
            name
            for name, pods in (self._owned.items() if wanted else ())
            if pods.attached < wanted.get(name, 0)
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
        return self.kept(_ending)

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

    def machines_of(self, provisioner: str) -> list[Machine]:
        """A Provisioner's Machines, but for those that this decision buys."""
        return [self.machines[name] for name in self._node_index.by_provisioner.get(provisioner, ())]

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
