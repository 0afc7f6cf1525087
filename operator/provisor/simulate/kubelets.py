"""Turn the fake cloud's instances into Nodes, and keep the bill."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from provisor.cloud.fake import FakeCloud, Record, node_of
from provisor.cloud.fake.records import slices_of
from provisor.model.billing import Spend
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.devices import ResourceSlice
from provisor.model.instances import InstanceState
from provisor.model.labels import Taint
from provisor.model.pods import Owner
from provisor.model.resources import NOTHING
from provisor.model.values import FrozenMap
from provisor.simulate.faults import ClusterFaults
from provisor.simulate.objects import Objects

_TOLERATION_SECONDS = 300.0  # before Kubernetes deletes the pods of a NotReady node
_NOT_READY = Taint("node.kubernetes.io/not-ready")


class Kubelets:
    def __init__(self, objects: Objects, cloud: FakeCloud) -> None:
        self.live: dict[str, Record] = {}  # the instances that are being paid for
        self.watchers: list[Callable[[Record, bool], None]] = []  # told when an instance starts, and ends
        self.started = self.interrupted = 0
        self._objects, self._cloud = objects, cloud
        self._seen: dict[str, Record] = {}
        self._faults: dict[str, ClusterFaults] = {}  # by live instance: as they were at its launch
        self._registered: set[str] = set()
        self._published: dict[str, list[ResourceSlice]] = {}

    @property
    def cost_per_hour(self) -> float:
        return sum(record.price for record in self.live.values())

    @property
    def spend(self) -> Spend:
        return Spend.of(Choice(e.instance_type, e.zone, e.capacity_type, e.price) for e in self.live.values())

    def run(self) -> None:
        clock, seen = self._objects.clock, self._seen
        self._seen = {record.id: record for record in self._cloud.records()}
        for record in self._seen.values():
            if seen.get(record.id) is record:
                continue
            if record.id not in seen:
                self.started += 1
                self._faults[record.id] = self._objects.faults
                for watcher in self.watchers:
                    watcher(record, True)
            for when in {
                record.ready_at,
                record.devices_at,
                record.cleared_at,
                record.reclaim_at,
                record.reserved_until,
            }:
                if when is not None and when > clock.now:
                    clock.at(when, partial(self._report, record.id))
            self._report(record.id)
        for name in self._objects.bound.keys() - self._objects.nodes.keys():
            for pod in self._objects.pods_on(name):
                self._objects.remove_pod(pod.uid)

    def _report(self, name: str) -> None:
        objects, now = self._objects, self._objects.clock.now
        if (record := self._cloud.record(name)) is None:
            return
        self.live[name] = record.as_at(now)
        if record.state_at(now) == InstanceState.TERMINATED:
            self.interrupted += (
                name in self._faults and record.notice == "SpotInterruption" and record.notice_at <= now
            )
            del self.live[name]
            for watcher in self.watchers if self._faults.pop(name, None) else ():
                watcher(record, False)
            self._registered.discard(name)
        fresh, node = self._node_of(record), objects.nodes.get(name)
        if record.slices or name in self._published:
            self._publish(record, alive=fresh is not None)
        if fresh and not record.registered and name not in self._registered:
            self._register(fresh, self._faults[name])
        elif node:
            self._update(node, fresh or replace(node, ready=False), record)

    def _publish(self, record: Record, *, alive: bool) -> None:
        objects, faults = self._objects, self._faults.get(record.id)
        if faults and record.instance_type in faults.slices:
            record = replace(record, slices=faults.slices[record.instance_type])
        slices = slices_of(record, objects.clock.now) if alive else []
        if slices != self._published.pop(record.id, []):
            others = (each for each in objects.devices.slices if each.node != record.id)
            objects.edit_devices(slices=(*others, *slices))
        if slices:
            self._published[record.id] = slices

    def _node_of(self, record: Record) -> Node | None:
        """The Node as its kubelet reports it now."""
        now, faults = self._objects.clock.now, self._faults.get(record.id)
        if not faults or record.instance_type in faults.never_join or not (node := node_of(record, now)):
            return None
        if missing := faults.shortfall.get(record.instance_type, faults.shortfall.get("")):
            node = replace(
                node,
                capacity=(node.capacity - missing).at_least(NOTHING),
                allocatable=(node.allocatable - missing).at_least(NOTHING),
            )
        if now < node.created + faults.ready_seconds:
            node = replace(node, ready=False, taints=(*node.taints, _NOT_READY))
        return node

    def _register(self, node: Node, faults: ClusterFaults) -> None:
        objects, ready_at = self._objects, node.created + faults.ready_seconds
        self._registered.add(node.name)
        objects.store(objects.nodes, node)
        if not node.ready:
            objects.clock.at(ready_at, partial(self._report, node.name))
        if faults.late_labels:
            objects.clock.at(ready_at + faults.label_seconds, partial(self._label, node.name, faults))
        for template in faults.static_pods:
            name = f"{template.name}-{node.name}"
            mirror = replace(template, name=name, uid=name, owner=Owner("Node", node.name), node=node.name)
            objects.store_pod(replace(mirror, phase="Running", ready=node.ready, unschedulable=False))

    def _label(self, name: str, faults: ClusterFaults) -> None:
        if node := self._objects.nodes.get(name):
            labels = FrozenMap({**node.labels, **faults.late_labels})
            self._objects.store(self._objects.nodes, replace(node, labels=labels))

    def _update(self, node: Node, fresh: Node, record: Record) -> None:
        objects = self._objects
        cleared = {*record.startup_taints, _NOT_READY} - set(fresh.taints)
        after = replace(
            node,
            allocatable=fresh.allocatable,
            capacity=fresh.capacity,
            taints=tuple(taint for taint in node.taints if taint not in cleared),
        )
        if fresh.ready != node.ready:
            after = replace(after, ready=fresh.ready, ready_changed=objects.clock.now)
            for pod in objects.pods_on(node.name):
                if pod.deleted is None:
                    objects.edit_pod(pod.uid, ready=fresh.ready, phase="Running")
                elif fresh.ready:
                    objects.remove_pod(pod.uid)
            if not fresh.ready and record.state_at(objects.clock.now) != InstanceState.TERMINATED:
                objects.clock.after(_TOLERATION_SECONDS, partial(self._clear, node.name, after.ready_changed))
        if after != node:
            objects.store(objects.nodes, after)

    def _clear(self, name: str, since: float) -> None:
        if (node := self._objects.nodes.get(name)) and not node.ready and node.ready_changed == since:
            for pod in self._objects.pods_on(name):
                if not pod.tied_to_node:
                    self._objects.delete_pod(pod.uid)
