"""Play the kubelet of every fake instance. No container runs: pods are only reported as running."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

import msgspec

from provisor.cloud.fake import reports
from provisor.cloud.fake.agenda import Agenda
from provisor.cloud.fake.objects import FAKE_INSTANCE, ObjectStore, read_record
from provisor.cloud.fake.records import Record, node_of, slices_of
from provisor.cloud.fake.reports import Seen
from provisor.kube import AlreadyExists, Body, Client, Conflict, Forbidden, Invalid, NotFound, Watcher, kinds
from provisor.model.cluster import Node
from provisor.model.instances import InstanceState
from provisor.model.labels import Taint

log = logging.getLogger(__name__)

T = TypeVar("T")
HEARTBEAT_SECONDS = 15.0
NEVER = math.inf
_read = msgspec.json.Decoder(Seen).decode


class _Table(Generic[T]):
    """A sink that keeps objects by key, and tells of each change as (key, before, after)."""

    def __init__(
        self,
        read: Callable[[msgspec.Raw], T],
        key: Callable[[T], str],
        changed: Callable[[str, T | None, T | None], None],
    ) -> None:
        self.items: dict[str, T] = {}
        self._read, self._key, self._changed = read, key, changed

    def replace(self, items: list[msgspec.Raw], /) -> None:
        before, self.items = self.items, {self._key(each): each for each in map(self._read, items)}
        for key in before.keys() | self.items.keys():
            self._changed(key, before.get(key), self.items.get(key))

    def update(self, item: msgspec.Raw, /) -> None:
        after = self._read(item)
        key = self._key(after)
        before, self.items[key] = self.items.get(key), after
        self._changed(key, before, after)

    def remove(self, item: msgspec.Raw, /) -> None:
        key = self._key(self._read(item))
        self._changed(key, self.items.pop(key, None), None)


class Kubelets:
    """All state is read from the API server, so this can be stopped and started at any time."""

    def __init__(self, client: Client) -> None:
        self._client, self._store = client, ObjectStore(client)
        # Apart, so that no heartbeat waits behind a burst of pods.
        self._node_work = Agenda(partial(self._work, self._tend_node), threads=3)
        self._pod_work = Agenda(partial(self._work, self._tend_pod), threads=6)
        self._records = _Table(read_record, lambda record: record.id, self._record_changed)
        self._nodes = _Table(_read, lambda node: node.metadata.name, self._node_changed)
        self._pods = _Table(_read, lambda pod: pod.metadata.uid, self._pod_changed)
        self._pods_on: defaultdict[str, set[str]] = defaultdict(set)
        self._registered: set[str] = set()  # by this process, which the watches may not show yet
        self._published: set[str] = set()  # the instances whose slices this process has made
        self._renew_at: dict[str, float] = {}
        self._watchers = [
            Watcher(client, FAKE_INSTANCE, self._records),
            Watcher(client, kinds.NODE, self._nodes),
            Watcher(client, kinds.POD, self._pods, fields="spec.nodeName!="),
        ]

    def start(self) -> None:
        """Returns once the cluster has been read."""
        for watcher in self._watchers:
            watcher.start()
        for watcher in self._watchers:
            watcher.wait_synced()
        self._node_work.start()
        self._pod_work.start()

    def stop(self) -> None:
        self._node_work.stop()
        self._pod_work.stop()
        for watcher in self._watchers:
            watcher.stop()

    def _record_changed(self, name: str, before: Record | None, after: Record | None) -> None:
        if after is None:
            self._registered.discard(name)
            self._published.discard(name)
        self._node_work.add(name)

    def _node_changed(self, name: str, before: Seen | None, after: Seen | None) -> None:
        if after is None:
            self._renew_at.pop(name, None)
        self._node_work.add(name)
        if not before or not after or before.condition("Ready").status != after.condition("Ready").status:
            self._wake_pods(name)

    def _pod_changed(self, uid: str, before: Seen | None, after: Seen | None) -> None:
        if after:
            self._pods_on[after.spec.node_name].add(uid)
            self._pod_work.add(uid)
        elif before:
            self._pods_on[before.spec.node_name].discard(uid)
            if not self._pods_on[before.spec.node_name]:
                del self._pods_on[before.spec.node_name]

    def _wake_pods(self, name: str) -> None:
        for uid in tuple(self._pods_on.get(name, ())):
            self._pod_work.add(uid)

    def _work(self, tend: Callable[[str, float], float], key: str) -> float:
        now = time.time()
        if not all(watcher.synced for watcher in self._watchers):
            return now + 0.5
        try:
            return tend(key, now)
        except (Conflict, NotFound):
            return now + 1.0  # The watch is about to say what changed.

    def _tend_node(self, name: str, now: float) -> float:
        record, seen = self._records.items.get(name), self._nodes.items.get(name)
        if seen and not _is_ours(seen):
            return NEVER
        if seen and record is None and self._store.get(name):
            return now + 1.0  # The watch of instances is behind the watch of Nodes.
        if record is None or record.state_at(now) == InstanceState.TERMINATED:
            if seen and not seen.metadata.deletion_timestamp:
                self._client.delete(kinds.NODE, name, uid=seen.metadata.uid)
            if record and record.state != InstanceState.TERMINATED:
                self._store.change(name, state=InstanceState.TERMINATED)
            self._wake_pods(name)
            return NEVER
        if node := node_of(record, now):
            self._register(record, node, seen, now)
            if seen:
                self._report(record, node, seen, now)
        times = (
            record.ready_at,
            record.devices_at,
            record.cleared_at,
            record.reclaim_at,
            self._renew_at.get(name),
        )
        return min((at for at in times if at is not None and at > now), default=NEVER)

    def _register(self, record: Record, node: Node, seen: Seen | None, now: float) -> None:
        if record.registered:
            return
        if not seen and record.id not in self._registered:
            with suppress(AlreadyExists):
                self._client.create(kinds.NODE, reports.node_body(node, now))
        self._registered.add(record.id)
        self._store.change(record.id, registered=True)

    def _report(self, record: Record, node: Node, seen: Seen, now: float) -> None:
        if self._renew_at.get(node.name, 0.0) <= now:
            self._heartbeat(record, seen, now)
        status: Body = {}
        if seen.condition("Ready").status != str(node.ready):
            status |= reports.node_readiness(node, now)
        if node.capacity.keys() - seen.status.capacity.keys():
            status |= reports.node_size(node)
        if status:
            self._client.patch(
                kinds.NODE, node.name, {"status": status}, subresource="status", strategic=True
            )
        if record.id not in self._published and (slices := slices_of(record, now)):
            for each in slices:
                self._publish(reports.slice_body(seen, each))
            self._published.add(record.id)
        kept = [each for each in seen.spec.taints if _taint(each) not in record.startup_taints]
        if now >= record.cleared_at and len(kept) < len(seen.spec.taints):
            self._client.patch(kinds.NODE, node.name, _as_seen(seen) | {"spec": {"taints": kept}})

    def _publish(self, body: Body) -> None:
        try:
            self._client.create(kinds.RESOURCE_SLICE, body)
        except (AlreadyExists, NotFound):
            pass  # Before Kubernetes 1.34 there are none.
        except (Forbidden, Invalid) as error:
            log.warning("cannot publish %s: %s", body["metadata"]["name"], error)

    def _heartbeat(self, record: Record, seen: Seen, now: float) -> None:
        lease = reports.lease_body(seen, now)
        try:
            self._client.patch(kinds.LEASE, record.id, lease, reports.LEASE_NAMESPACE)
        except NotFound:
            if record.attach_limits:
                with suppress(AlreadyExists):
                    self._client.create(kinds.CSI_NODE, reports.csi_node_body(seen, record.attach_limits))
            self._client.create(kinds.LEASE, lease)
        self._renew_at[record.id] = now + HEARTBEAT_SECONDS

    def _tend_pod(self, uid: str, now: float) -> float:
        pod = self._pods.items.get(uid)
        if pod is None or (record := self._records.items.get(pod.spec.node_name)) is None:
            return NEVER
        node, state = self._nodes.items.get(record.id), record.state_at(now)
        if node is None and record.registered and state == InstanceState.TERMINATED:
            # Kubernetes' own collector would do this, a minute later.
            self._remove(pod, now)
        elif node and _is_ours(node) and state == InstanceState.RUNNING and not record.not_ready:
            if not pod.metadata.deletion_timestamp:
                return self._run(pod, now)
            self._remove(pod, now)
        return NEVER

    def _run(self, pod: Seen, now: float) -> float:
        if pod.status.phase in ("Succeeded", "Failed"):
            return NEVER
        if pod.status.start_time is None and (delay := pod.number(reports.START_SECONDS, 0.0)):
            bound = pod.condition("PodScheduled").last_transition_time
            if bound and now < bound.timestamp() + delay:
                return bound.timestamp() + delay
        ready = pod.metadata.annotations.get(reports.READY) != "false"
        if pod.status.start_time is None or pod.condition("Ready").status != str(ready):
            self._set_status(pod, reports.running(pod, ready, now))
            return NEVER
        ends_at = pod.status.start_time.timestamp() + pod.number(reports.RUN_SECONDS, NEVER)
        if now < ends_at:
            return ends_at
        self._set_status(pod, reports.ended(pod, int(pod.number(reports.EXIT_CODE, 0)) % 256, now))
        return NEVER

    def _remove(self, pod: Seen, now: float) -> None:
        meta = pod.metadata
        if meta.finalizers and pod.status.phase not in ("Succeeded", "Failed"):
            # A Job keeps its finalizer on a pod until it has seen how the pod ended.
            self._set_status(pod, reports.ended(pod, 143, now))
        elif meta.deletion_grace_period_seconds != 0:
            self._client.delete(kinds.POD, meta.name, meta.namespace, uid=meta.uid, grace=0)

    def _set_status(self, pod: Seen, status: Body) -> None:
        patch, meta = _as_seen(pod) | {"status": status}, pod.metadata
        self._client.patch(kinds.POD, meta.name, patch, meta.namespace, subresource="status", strategic=True)


def _is_ours(node: Seen) -> bool:
    return node.metadata.annotations.get(reports.MADE_BY_US) == node.metadata.name


def _as_seen(seen: Seen) -> Body:
    return {"metadata": {"resourceVersion": seen.metadata.resource_version}}


def _taint(body: Body) -> Taint:
    return Taint(body["key"], body.get("value", ""), body["effect"])
