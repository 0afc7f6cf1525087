"""The objects of a cluster, from files or from watches, and the Snapshot that they add up to."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import replace

from provisor.api import cel, controllers, groups, volumes
from provisor.api.defaults import Defaults
from provisor.api.entries import (
    ATTACHMENT,
    BUDGET,
    CLAIM,
    CLAIM_TEMPLATE,
    CSI_NODE,
    DAEMON_SET,
    DEFAULTING,
    DEPLOYMENT,
    DEVICE_CLAIM,
    DEVICE_CLASS,
    DISK,
    LIMIT_RANGE,
    MACHINE,
    NAMESPACE,
    NODE,
    OF_WORKLOADS,
    POD,
    POD_TEMPLATE,
    PRIORITY_CLASS,
    PROVISIONER,
    REPLICA_SET,
    RUNTIME_CLASS,
    SCALED,
    SERVICE,
    SLICE,
    STORAGE_CLASS,
    Entry,
    Key,
    Kind,
    api_version,
    read_entry,
)
from provisor.api.foreign.kubernetes import as_member
from provisor.api.pods import template_daemon, template_pod
from provisor.api.wire import Body, Json
from provisor.model.cluster import Node, PodBudget, Ref, Unreadable
from provisor.model.devices import DeviceObjects
from provisor.model.pods import Daemon, Pod
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap
from provisor.model.workloads import Workload
from provisor.policy import claims as device_claims

log = logging.getLogger(__name__)

T = TypeVar("T")


class Store:
    """Keeps what was read and derives the rest again only when its sources change. It takes no lock.

    `files` is for objects that may never have met an API server or a scheduler; see `read_pod`.
    """

    def __init__(self, *, files: bool = False) -> None:
        self._files, self._last_fault = files, ""
        self._entries: dict[Kind, dict[Key, Entry]] = defaultdict(dict)
        self._changes: dict[object, int] = defaultdict(int)
        self._derived: dict[str, tuple[list[int], Any]] = {}
        self._unreadable: dict[tuple[Kind, Key], Unreadable] = {}
        self._pods: dict[Key, Pod] = {}  # with their volumes resolved, unless they are in `_unresolved`
        self._unresolved: set[Key] = set()
        self._mounts: dict[Key, set[Key]] = defaultdict(set)  # claim -> pods
        self._stirred: set[Key] = set()  # claims that have gained or lost a pod
        self._binding: set[Key] = set()  # pods that have had a selected node since they last changed
        self._claimants: set[Key] = set()  # pods with device claims
        self._resolved_by: volumes.Storage | None = None
        self._daemon_pods: dict[Key, dict[str, Pod]] = defaultdict(dict)

    def read(self, kind: Kind, raw: Json | Body) -> Entry:
        """Decode an object without storing it. One that is wrong comes back with its `error`."""
        return read_entry(kind, raw, self.defaults if self._files and kind == POD else None)

    def put(self, entry: Entry) -> Entry | None:
        """Returns the entry that it replaces."""
        key, kind = (entry.namespace, entry.name), entry.kind
        before = self._entries[kind].get(key)
        self._entries[kind][key] = entry
        self._changed(kind, key, before, entry)
        return before

    def remove(self, kind: Kind, namespace: str, name: str) -> Entry | None:
        before = self._entries[kind].pop((namespace, name), None)
        if before is not None:
            self._changed(kind, (namespace, name), before, None)
        return before

    def replace(self, kind: Kind, entries: Iterable[Entry]) -> None:
        """These are all the objects of the kind."""
        gone = set(self._entries[kind])
        for entry in entries:
            gone.discard((entry.namespace, entry.name))
            self.put(entry)
        for key in gone:
            self.remove(kind, *key)

    def get(self, kind: Kind, namespace: str, name: str) -> Entry | None:
        return self._entries[kind].get((namespace, name))

    def entries(self, kind: Kind) -> list[Entry]:
        return list(self._entries[kind].values())

    def values(self, kind: Kind) -> list[Any]:
        return [each.value for each in self._entries[kind].values() if each.value is not None]

    @property
    def defaults(self) -> Defaults:
        return self._cached("defaults", DEFAULTING, self._read_defaults)

    @property
    def assumed(self) -> list[str]:
        """Classes that objects name and the store lacks, and that were taken to add nothing."""
        return sorted(self.defaults.unknown | self._storage().unknown)

    def template(self, namespace: str, name: str) -> Pod | None:
        """The pod that a PodTemplate describes."""
        template = self._value(POD_TEMPLATE, (namespace, name))
        return None if template is None else template_pod(template, namespace, name, self.defaults)

    def snapshot(self, **fields: Any) -> Snapshot:
        gang_kinds = (*groups.READERS, POD_TEMPLATE, *DEFAULTING)
        pod_sources = (POD, CLAIM, DISK, STORAGE_CLASS, "selected nodes", groups.KUBERNETES)
        own = {
            "pods": self._cached("pods", pod_sources, self._resolved_pods),
            "nodes": self._cached("nodes", (NODE, CSI_NODE, ATTACHMENT), self._nodes),
            "machines": self._cached("machines", (MACHINE,), lambda: tuple(self.values(MACHINE))),
            "provisioners": tuple(self.values(PROVISIONER)),
            "daemons": self._daemons(),
            "namespaces": self._cached("namespaces", (NAMESPACE,), lambda: FrozenMap(self._named(NAMESPACE))),
            "budgets": self._cached("budgets", (BUDGET, POD) if self._files else (BUDGET,), self._budgets),
            "replicas": self._cached("replicas", SCALED, self._replicas),
            "workloads": self._cached("workloads", OF_WORKLOADS, self._workloads),
            "load_balanced": self._cached("load balanced", (SERVICE,), self._is_load_balanced),
            "unreadable": tuple(self._unreadable.values()),
            **self._cached("groups", gang_kinds, self._groups),
        }
        snapshot = Snapshot(**(own | fields))
        return snapshot if self._files else self.counted(snapshot)

    def counted(self, snapshot: Snapshot) -> Snapshot:
        """With device claims turned into counts. A snapshot of files needs its catalogs first."""
        claimed = bool(self._claimants) or any(
            each.pod and each.pod.device_claims for group in snapshot.groups for each in group.pod_sets
        )
        try:
            return device_claims.counted(snapshot, self.device_objects, cel.evaluator(), claimed=claimed)
        except Exception as error:
            if self._files:
                raise
            # Uncounted, a pod with a claim is neither bought for nor moved, and all others are served.
            if repr(error) != self._last_fault:
                log.exception("device claims could not be counted")
            self._last_fault = repr(error)
            return snapshot

    @property
    def device_objects(self) -> DeviceObjects:
        def keyed(kind: Kind) -> FrozenMap[Any]:
            entries = (each for each in self._entries[kind].values() if each.value is not None)
            return FrozenMap({f"{each.namespace}/{each.name}".lstrip("/"): each.value for each in entries})

        return DeviceObjects(
            self._cached("device classes", (DEVICE_CLASS,), lambda: keyed(DEVICE_CLASS)),
            self._cached("claim templates", (CLAIM_TEMPLATE,), lambda: keyed(CLAIM_TEMPLATE)),
            self._cached("device claims", (DEVICE_CLAIM,), lambda: keyed(DEVICE_CLAIM)),
            self._cached("slices", (SLICE,), lambda: tuple(self.values(SLICE))),
        )

    def _cached(self, name: str, sources: Iterable[object], derive: Callable[[], T]) -> T:
        changes = [self._changes[each] for each in sources]
        if name not in self._derived or self._derived[name][0] != changes:
            self._derived[name] = (changes, derive())
        return self._derived[name][1]  # type: ignore[no-any-return]

    def _value(self, kind: Kind, key: Key) -> Any:
        entry = self._entries[kind].get(key)
        return None if entry is None else entry.value

    def _named(self, kind: Kind) -> dict[str, Any]:
        return {each.name: each.value for each in self._entries[kind].values() if each.value is not None}

    def _changed(self, kind: Kind, key: Key, before: Entry | None, after: Entry | None) -> None:
        # A controller's status changes with each of its pods, and is not read.
        same = (
            kind in OF_WORKLOADS
            and before
            and after
            and (before.uid, before.value) == (after.uid, after.value)
        )
        self._changes[kind] += not same
        if after is not None and after.error is not None:
            ref = Ref(kind[1], after.name, after.namespace, after.uid, api_version(kind))
            self._unreadable[kind, key] = Unreadable(ref, str(after.error), after.node)
        elif before is not None and before.error is not None:
            del self._unreadable[kind, key]
        if kind == POD:
            if before is not None and before.value is not None:
                self._forget_pod(key, before.value)
            if after is not None and after.value is not None:
                self._index_pod(key, after.value)
            else:
                self._pods.pop(key, None)
        elif kind == CLAIM:
            self._unresolved.update(self._mounts.get(key, ()))
        elif kind == NODE and self._binding and (before is None or after is None):
            self._unresolved.update(self._binding)
            self._changes["selected nodes"] += 1

    def _index_pod(self, key: Key, pod: Pod) -> None:
        self._pods[key] = pod
        if pod.device_claims:
            self._claimants.add(key)
        for claim in pod.claims:
            self._mounts[pod.namespace, claim].add(key)
            self._unresolved.add(key)
            self._stirred.add((pod.namespace, claim))
        if pod.owner is not None and pod.owner.kind == "DaemonSet":
            self._daemon_pods[pod.namespace, pod.owner.name][pod.name] = pod
            self._changes["daemon pods"] += 1

    def _forget_pod(self, key: Key, pod: Pod) -> None:
        self._unresolved.discard(key)
        self._binding.discard(key)
        self._claimants.discard(key)
        for claim in {(pod.namespace, name) for name in pod.claims}:
            self._mounts[claim].discard(key)
            self._stirred.add(claim)
            if not self._mounts[claim]:
                del self._mounts[claim]
        if pod.owner is not None and pod.owner.kind == "DaemonSet":
            owner = (pod.namespace, pod.owner.name)
            del self._daemon_pods[owner][pod.name]
            self._changes["daemon pods"] += 1
            if not self._daemon_pods[owner]:
                del self._daemon_pods[owner]

    def _storage(self) -> volumes.Storage:
        def derive() -> volumes.Storage:
            return volumes.Storage(self._named(DISK), self._named(STORAGE_CLASS), self._files)

        return self._cached("storage", (DISK, STORAGE_CLASS), derive)

    def _resolved_pods(self) -> tuple[Pod, ...]:
        storage = self._storage()
        if storage is not self._resolved_by:
            self._resolved_by = storage
            self._unresolved.update(*self._mounts.values())
        self._unresolved.update(key for key in storage.contenders if key in self._pods)
        storage.contenders.clear()
        storage.promised.clear()
        for claim in filter(self._exclusive, self._stirred):
            self._unresolved.update(self._mounts.get(claim, ()))
        self._stirred.clear()
        holder = cache(self._holder)
        for key in sorted(self._unresolved):
            pod = self._value(POD, key)
            claims = {name: self._value(CLAIM, (pod.namespace, name)) for name in pod.claims}
            pod = storage.resolve(pod, claims, self._entries[NODE])
            if pod.selected_node:
                self._binding.add(key)
            for name in () if pod.node or pod.problem else pod.claims:
                if (rival := holder((pod.namespace, name))) not in ("", pod.name):
                    pod = replace(
                        pod, problem=f"its ReadWriteOncePod claim {name} is taken by the pod {rival}"
                    )
            self._pods[key] = pod
        self._unresolved.clear()
        if not self._entries[groups.KUBERNETES]:
            return tuple(self._pods.values())
        return tuple([self._in_group(pod) if pod.scheduling_group else pod for pod in self._pods.values()])

    def _in_group(self, pod: Pod) -> Pod:
        group = self._value(groups.KUBERNETES, (pod.namespace, pod.scheduling_group))
        return as_member(pod, group) if group else pod

    def _exclusive(self, claim: Key) -> bool:
        found = self._value(CLAIM, claim)
        return found is not None and "ReadWriteOncePod" in found.modes

    def _holder(self, claim: Key) -> str:
        """The one pod that may mount an exclusive claim: that which is bound, or else the oldest."""
        users = (self._pods[key] for key in self._mounts[claim]) if self._exclusive(claim) else ()
        ranks = ((not each.node, each.created, each.name) for each in users if not each.finished)
        return min(ranks, default=(True, 0, ""))[2]

    def _replicas(self) -> FrozenMap[int]:
        entries = (entry for kind in SCALED for entry in self._entries[kind].values())
        return FrozenMap(
            {f"{e.namespace}/{e.kind[1]}/{e.name}": e.value.replicas for e in entries if e.value}
        )

    def _workloads(self) -> FrozenMap[Workload]:
        selected, found = {each.revision for each in self.values(SERVICE)}, {}
        for (namespace, name), entry in self._entries[REPLICA_SET].items():
            if (
                entry.value
                and entry.value.replicas
                and (owner := self.get(DEPLOYMENT, namespace, entry.value.deployment))
            ):
                ref = Ref("Deployment", owner.name, namespace, owner.uid, "apps/v1")
                found[f"{namespace}/ReplicaSet/{name}"] = controllers.workload(
                    name, ref, owner.value, selected
                )
        return FrozenMap(found)

    def _is_load_balanced(self) -> bool:
        return any(each.has_node_ports for each in self.values(SERVICE))

    def _groups(self) -> dict[str, Any]:
        values = [value for kind in groups.READERS for value in self.values(kind)]
        return groups.assemble(values, self.defaults, self.template)

    def _read_defaults(self) -> Defaults:
        ranges = sorted(self._entries[LIMIT_RANGE].items())
        return Defaults.of(
            self.values(PRIORITY_CLASS),
            self.values(RUNTIME_CLASS),
            ((each.namespace, each.value) for _, each in ranges if each.value),
        )

    def _nodes(self) -> tuple[Node, ...]:
        # A Node stops listing a volume when its detach begins, and the VolumeAttachment goes when that ends.
        limits, attached = self._named(CSI_NODE), Counter(self.values(ATTACHMENT))
        earlier: Mapping[str, Node] = {each.name: each for each in self._derived.get("nodes", ((), ()))[1]}

        def joined(node: Node) -> Node:
            if not limits.get(node.name) and attached[node.name] <= node.attached_volumes:
                return node
            # The same object keeps its hash, and is found equal without a look at its fields.
            node = replace(
                node,
                attach_limits=limits.get(node.name) or node.attach_limits,
                attached_volumes=max(node.attached_volumes, attached[node.name]),
            )
            return earlier[node.name] if earlier.get(node.name) == node else node

        return tuple(map(joined, self.values(NODE)))

    def _daemons(self) -> tuple[Daemon, ...]:
        def declared() -> list[Daemon]:
            return [
                template_daemon(each.value, each.namespace, each.name, self.defaults)
                for _, each in sorted(self._entries[DAEMON_SET].items())
                if each.value is not None
            ]

        daemons = self._cached("declared daemons", (DAEMON_SET, *DEFAULTING), declared)
        sources = (DAEMON_SET, *DEFAULTING, "daemon pods")
        return self._cached("daemons", sources, lambda: tuple(map(self._as_it_runs, daemons)))

    def _as_it_runs(self, daemon: Daemon) -> Daemon:
        """Webhooks add sidecars and raise requests, which only a real pod shows."""
        pods = self._daemon_pods.get((daemon.namespace, daemon.name))
        if not pods:
            return daemon
        newest = max(pods.values(), key=lambda pod: (pod.created, pod.name))
        requests = daemon.spec.requests.at_least(newest.spec.requests)
        return (
            daemon
            if requests == daemon.spec.requests
            else replace(daemon, spec=replace(daemon.spec, requests=requests))
        )

    def _budgets(self) -> tuple[PodBudget, ...]:
        budgets = self.values(BUDGET)
        pods = defaultdict(list)
        if not all(isinstance(each, PodBudget) for each in budgets):
            for pod in self._pods.values():
                pods[pod.namespace].append(pod)
        return tuple(
            each if isinstance(each, PodBudget) else each.counted(pods[each.budget.namespace])
            for each in budgets
        )
