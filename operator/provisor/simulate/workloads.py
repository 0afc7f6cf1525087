"""The controllers that keep pods in being: for replicas, stateful replicas and daemons."""

import itertools
import math
from collections import Counter, defaultdict

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Ref
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.outcomes import workload_of
from provisor.model.pods import Owner, Pod
from provisor.model.values import digest
from provisor.model.workloads import Workload
from provisor.simulate.objects import Objects
from provisor.simulate.scheduler import Scheduler

Key = tuple[str, str]  # namespace, name


class Workloads:
    def __init__(self, objects: Objects, scheduler: Scheduler) -> None:
        self.gate_gangs = True  # as the admission webhook would
        self._objects, self._scheduler = objects, scheduler
        self._templates: dict[Key, Pod] = {}
        self._members: dict[Key, dict[str, Pod]] = defaultdict(dict)
        self._changed: dict[Key, None] = {}
        self._served: dict[str, object] = {}  # by node: what its daemons were last worked out from
        self._pending_daemons: dict[str, list[Pod]] = {}  # by the node that has no room for them
        self._serial = itertools.count(1)
        objects.watchers.append(self._track)

    def _track(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if pod is None or pod.owner is None:
            return
        if pod.tied_to_node and after is None:
            self._served.pop(pod.node, None)
        elif (key := (pod.namespace, pod.owner.name)) in self._templates:
            self._changed[key] = None
            if after:
                self._members[key][pod.uid] = after
            else:
                self._members[key].pop(pod.uid, None)

    def scale(self, template: Pod, replicas: int, kind: str, surges: bool) -> None:
        key = template.namespace, template.name
        self._templates[key] = replace(template, owner=Owner(kind, template.name))
        self._objects.wanted[key] = replicas
        if kind in ("ReplicaSet", "StatefulSet"):
            self._objects.replicas[f"{template.namespace}/{kind}/{template.name}"] = replicas
        name = f"{template.namespace}/{kind}/{template.name}"
        self._objects.workloads.pop(name, None)
        if kind == "ReplicaSet" and replicas:
            ref = Ref("Deployment", template.name, template.namespace)
            self._objects.workloads[name] = Workload(ref, "" if surges else "its strategy does not surge")
        self._objects.next_version()
        self._changed[key] = None

    def retry(self) -> None:
        """Look at every workload again, as after a quota is raised."""
        self._changed.update(dict.fromkeys(self._templates))

    def create(self, pod: Pod) -> None:
        """Admit a pod. One without a node has not met the scheduler yet."""
        if not pod.node:
            gated = self.gate_gangs and pod.group and keys.GANG_GATE not in pod.gates
            gates = (*pod.gates, keys.GANG_GATE) if gated else pod.gates
            pod = replace(pod, unschedulable=False, gates=gates, created=self._objects.clock.now)
        pod = self._scheduler.volumes.admit(pod)
        self._objects.store_pod(replace(pod, uid=pod.uid or f"pod-{next(self._serial)}"))

    def _create_replica(self, template: Pod, name: str) -> None:
        """Each replica has claims of its own, which outlive it."""
        if template.name not in self._objects.faults.over_quota:
            claims = (
                template.claims if template.volumes else tuple(f"{each}-{name}" for each in template.claims)
            )
            self.create(replace(template, name=name, uid="", claims=claims))

    def run(self) -> None:
        while self._changed:
            key = next(iter(self._changed))
            template, wanted = self._templates[key], self._objects.wanted[key]
            stateful = template.owner and template.owner.kind == "StatefulSet"
            (self._keep_ordinals if stateful else self._keep_count)(key, template, wanted)
            self._resize(key)
            del self._changed[key]
            if not wanted and not self._members[key]:
                del self._templates[key], self._members[key], self._objects.wanted[key]
                self._objects.replicas.pop(workload_of(replace(template, group="")), None)
        if self._objects.daemons and not self._objects.faults.scheduler_down:
            self._keep_daemons()

    def _resize(self, key: Key) -> None:
        if requests := self._objects.faults.resized.get(key[1]):
            for pod in list(self._members[key].values()):
                if pod.ready and pod.spec.requests != requests:
                    self._objects.edit_pod(pod.uid, spec=replace(pod.spec, requests=requests))

    def _keep_count(self, key: Key, template: Pod, wanted: int) -> None:
        live = [
            pod
            for pod in self._members[key].values()
            if pod.deleted is None and pod.phase != "Failed" and not pod.detached
        ]
        for _ in range(wanted - len(live)):
            self._create_replica(template, f"{template.name}-{next(self._serial)}")
        if len(live) <= wanted:
            return
        crowds, now = Counter(pod.node for pod in live), self._objects.clock.now
        live.sort(key=lambda pod: _deletion_rank(pod, crowds[pod.node], now))
        for pod in live[: len(live) - wanted]:
            self._objects.delete_pod(pod.uid)

    def _keep_ordinals(self, key: Key, template: Pod, wanted: int) -> None:
        names = [f"{template.name}-{index}" for index in range(wanted)]
        present = {pod.name: pod for pod in self._members[key].values()}
        for name in names:
            if present.pop(name, None) is None:
                self._create_replica(template, name)
        for pod in present.values():
            self._objects.delete_pod(pod.uid)

    def _keep_daemons(self) -> None:
        objects = self._objects
        for name, pending in list(self._pending_daemons.items()):
            pending[:] = (pod for pod in pending if pod.uid in objects.unbound)
            if not pending or name not in objects.nodes:
                for pod in self._pending_daemons.pop(name):
                    objects.remove_pod(pod.uid)
        for node in objects.nodes.values():
            if self._served.get(node.name) == (node.version, len(objects.daemons)):
                continue
            self._served[node.name] = node.version, len(objects.daemons)
            own = (*objects.pods_on(node.name), *self._pending_daemons.get(node.name, ()))
            present = {pod.owner.name for pod in own if pod.owner and pod.tied_to_node}
            taints = [taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/")]
            for daemon in objects.daemons.values():
                if daemon.name in present or not daemon.spec.admits(node.labels, taints, node.name):
                    continue
                name, owner = f"{daemon.name}-{next(self._serial)}", Owner("DaemonSet", daemon.name)
                pod = Pod(daemon.namespace, name, daemon.spec, daemon.labels, name, owner=owner)
                if node.ready and self._scheduler.make_room(pod, node):
                    self.create(pod)
                    self._scheduler.bind(pod, node.name)
                elif node.ready:
                    pinned = NodeTerm(fields=(Requirement("metadata.name", "In", (node.name,)),))
                    self.create(replace(pod, spec=replace(pod.spec, node_terms=(pinned,))))
                    self._pending_daemons.setdefault(node.name, []).append(pod)


def _deletion_rank(pod: Pod, siblings_on_node: int, now: float) -> tuple[object, ...]:
    """A ReplicaSet deletes the lowest first. It compares ages by their powers of two, and then by uid."""
    ages = (now - (pod.ready_at or now) if pod.ready else 0, now - pod.created)
    return (
        bool(pod.node),
        pod.phase == "Running",
        pod.ready,
        pod.deletion_cost or pod.our_deletion_cost,
        -siblings_on_node,
        next((math.floor(math.log2(age * 1e9)) for age in ages if age), -1),
        digest(pod.uid, size=5),
    )
