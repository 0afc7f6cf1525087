"""What the API server stores, with its rules for versions, finalizers, deletion and eviction."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from provisor.model.cluster import Node, PodBudget
from provisor.model.devices import DeviceObjects
from provisor.model.groups import PodGroup, Queue
from provisor.model.labels import Selector
from provisor.model.machines import Machine
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.values import Value
from provisor.model.workloads import Workload
from provisor.simulate.clock import Clock
from provisor.simulate.faults import ClusterFaults

Finalized = TypeVar("Finalized", Machine, Node)


class Protection(Value, frozen=True):
    """The spec of a PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector
    min_available: int | None = None
    max_unavailable: int | None = None

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and self.selector.matches(pod.labels)


@dataclass
class Timing:
    start: float = 1.0  # from binding until a pod is Ready
    stop: float = 1.0  # from deletion until it is gone, within its grace period
    starts: dict[str, float] = field(default_factory=dict)  # by workload, where it differs


@dataclass
class Objects:
    clock: Clock
    timing: Timing = field(default_factory=Timing)
    faults: ClusterFaults = field(default_factory=ClusterFaults)
    pods: dict[str, Pod] = field(default_factory=dict)  # by uid
    nodes: dict[str, Node] = field(default_factory=dict)
    machines: dict[str, Machine] = field(default_factory=dict)
    provisioners: dict[str, Provisioner] = field(default_factory=dict)
    groups: dict[str, PodGroup] = field(default_factory=dict)  # by namespace/name
    queues: dict[str, Queue] = field(default_factory=dict)
    daemons: dict[str, Daemon] = field(default_factory=dict)
    protections: dict[str, Protection] = field(default_factory=dict)
    wanted: dict[tuple[str, str], int] = field(default_factory=dict)  # replicas, by namespace and owner
    replicas: dict[str, int] = field(default_factory=dict)  # the same, as `Snapshot.replicas` has them
    workloads: dict[str, Workload] = field(default_factory=dict)
    watchers: list[Callable[[Pod | None, Pod | None], None]] = field(default_factory=list)  # before, after
    unbound: dict[str, None] = field(default_factory=dict)  # uids, oldest first
    bound: dict[str, dict[str, Pod]] = field(default_factory=lambda: defaultdict(dict))  # by node, then uid
    devices: DeviceObjects = field(default_factory=DeviceObjects)
    has_claims: bool = False  # some pod has had one
    revision: int = 0

    def next_version(self) -> str:
        self.revision += 1
        return str(self.revision)

    def store(self, table: dict[str, Finalized], value: Finalized) -> None:
        """A deleted object stays for as long as it has a finalizer."""
        version = self.next_version()
        if value.deleted is not None and not value.finalizers:
            table.pop(value.name, None)
        else:
            table[value.name] = replace(value, version=version, uid=value.uid or f"uid-{version}")

    def delete(self, table: dict[str, Finalized], name: str) -> None:
        if name in table and table[name].deleted is None:
            self.store(table, replace(table[name], deleted=self.clock.now))

    def edit_devices(self, **fields: Any) -> None:
        self.devices = replace(self.devices, **fields)
        self.next_version()

    def pods_on(self, node: str) -> list[Pod]:
        return list(self.bound[node].values()) if node in self.bound else []

    def store_pod(self, pod: Pod) -> None:
        pod = replace(pod, version=self.next_version())
        before = self.pods.get(pod.uid)
        self.pods[pod.uid] = pod
        self.has_claims |= bool(pod.device_claims)
        self._index(before, pod)

    def edit_pod(self, uid: str, **fields: Any) -> None:
        if uid in self.pods:
            self.store_pod(replace(self.pods[uid], **fields))

    def remove_pod(self, uid: str) -> None:
        if before := self.pods.pop(uid, None):
            self.next_version()
            self._index(before, None)

    def _index(self, before: Pod | None, after: Pod | None) -> None:
        if before and before.node:
            self.bound[before.node].pop(before.uid, None)
            if not self.bound[before.node]:
                del self.bound[before.node]
        if before and (after is None or after.node):
            self.unbound.pop(before.uid, None)
        if after and not after.node:
            self.unbound[after.uid] = None
        elif after and not after.finished:
            self.bound[after.node][after.uid] = after
        for watcher in self.watchers:
            watcher(before, after)

    def delete_pod(self, uid: str, grace: float | None = None) -> None:
        if (pod := self.pods.get(uid)) is None:
            return
        grace = pod.grace_period if grace is None else grace
        if not pod.node or pod.finished or grace == 0:
            self.remove_pod(uid)
        elif pod.deleted is None:
            self.edit_pod(uid, deleted=self.clock.now + grace, ready=False)
            self.clock.after(min(grace, self.timing.stop), partial(self.end_pod, uid))

    def end_pod(self, uid: str) -> None:
        """Only a living kubelet confirms that a pod has stopped."""
        if (pod := self.pods.get(uid)) and ((node := self.nodes.get(pod.node)) is None or node.ready):
            self.remove_pod(uid)

    def evict(self, uid: str, *, dry_run: bool = False) -> bool:
        """The Eviction API. Returns whether this call began the pod's deletion, or would have."""
        pod = self.pods.get(uid)
        if pod is None or pod.deleted is not None:
            return False
        covering = [self._budget(each) for each in self.protections.values() if each.covers(pod)]
        permits = all(budget.allowed or (budget.healthy and not pod.ready) for budget in covering)
        if pod.phase == "Running" and (len(covering) > 1 or not permits):
            return False
        if not dry_run:
            self.delete_pod(uid)
        return True

    def budgets(self) -> tuple[PodBudget, ...]:
        return tuple(map(self._budget, self.protections.values()))

    def _budget(self, protection: Protection) -> PodBudget:
        """A PodDisruptionBudget with the status that its controller would give it."""
        covered = [pod for pod in self.pods.values() if protection.covers(pod)]
        ready, desired = sum(pod.ready for pod in covered), protection.min_available or 0
        if protection.max_unavailable is not None:
            owners = {(pod.namespace, pod.owner.name) for pod in covered if pod.owner}
            desired = max(0, sum(self.wanted.get(owner, 0) for owner in owners) - protection.max_unavailable)
        return PodBudget(
            protection.namespace,
            protection.name,
            protection.selector,
            allowed=max(0, ready - desired),
            healthy=0 < desired <= ready,
            forbids=protection.max_unavailable == 0,
        )
