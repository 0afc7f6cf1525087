"""Carry out one action against the API server, and tell the cache what came of it."""

import time
from contextlib import suppress

from provisor.api import groups, machines, provisioners
from provisor.api.wire import merge_patch
from provisor.controller import patches
from provisor.controller.cache import Cache
from provisor.controller.watched import BY_KEY
from provisor.kube import AlreadyExists, Body, Client, Kind, KubeError, Rejected, kinds
from provisor.model import keys
from provisor.model.actions import (
    CreateMachine,
    DeletePod,
    DetachPod,
    EvictPod,
    NominatePod,
    ReattachPod,
    RefreshPods,
    SetDeletionCost,
    SteerPod,
    UpdateGroup,
    UpdateMachine,
    UpdateNode,
    UpdateProvisioner,
    UpdateQueue,
    Write,
)
from provisor.model.cluster import Node
from provisor.model.labels import NO_EXECUTE
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.writes import requests_of


class Writer:
    """Any thread may use it. A failure is a `KubeError`."""

    def __init__(self, client: Client, cache: Cache) -> None:
        self._client, self._cache = client, cache

    def write(self, action: Write) -> None:
        version = ""
        for request in requests_of(action):
            version = self._send(request, version)

    def _send(self, action: Write, version: str) -> str:
        """Make one request. Takes the version that the write's previous one gave, and returns its own."""
        match action:
            case CreateMachine(machine):
                self._create_machine(machine)
            case UpdateMachine(before, after):
                return self._update_machine(before, after, version or before.version)
            case UpdateNode(before, after):
                return self._update_node(before, after, version or before.version)
            case UpdateProvisioner(provisioner, status):
                # No version: only the loop writes these fields, and a new condition must not lose an outage.
                old, new = map(provisioners.write_provisioner_status, (provisioner.status, status))
                patch = {"metadata": {"uid": provisioner.uid}, "status": merge_patch(old, new)}
                self._patch(kinds.PROVISIONER, provisioner.name, patch, part="status")
            case UpdateGroup() | UpdateQueue():
                self._update_group(action)
            case SteerPod(pod):
                self._patch(kinds.POD, pod.name, patches.steering_patch(action), pod.namespace)
            case NominatePod(pod, node):
                patch = {
                    "metadata": {"resourceVersion": pod.version},
                    "status": {"nominatedNodeName": node or None},
                }
                self._patch(kinds.POD, pod.name, patch, pod.namespace, part="status")
            case DetachPod(pod):
                patch = patches.guarded(patches.detaching(pod), pod.version)
                body = self._client.patch(kinds.POD, pod.name, patch, pod.namespace, strategic=True)
                self._cache.answered(kinds.POD, body)
            case ReattachPod(pod):
                patch = patches.guarded(patches.reattaching(pod.labels[keys.TEMPLATE_HASH]), pod.version)
                self._patch(kinds.POD, pod.name, patch, pod.namespace)
            case SetDeletionCost(pod, cost):
                patch = patches.guarded(patches.deletion_cost(cost), pod.version)
                self._patch(kinds.POD, pod.name, patch, pod.namespace)
            case EvictPod(pod, dry_run):
                self._client.evict(pod.name, pod.namespace, uid=pod.uid, dry_run=dry_run)
                if not dry_run:
                    self._read_back(kinds.POD, pod, pod.namespace)
            case DeletePod(pod, grace_period):
                self._force_out(pod, grace_period)
                self._read_back(kinds.POD, pod, pod.namespace)
            case RefreshPods(node):
                for item in self._client.list_raw(kinds.POD, fields=f"spec.nodeName={node}").items:
                    self._cache.answered(kinds.POD, item)
        return ""

    def _patch(
        self,
        kind: Kind,
        name: str,
        patch: Body | list[Body],
        namespace: str | None = None,
        part: str | None = None,
    ) -> str:
        """Returns the new version."""
        body = self._client.patch(kind, name, patch, namespace, subresource=part)
        self._cache.answered(kind, body)
        return str(body["metadata"]["resourceVersion"])

    def _force_out(self, pod: Pod, grace_period: int | None) -> None:
        """A Job counts a pod that ends without the condition DisruptionTarget as a failure of its own."""
        if pod.deleted is None and not pod.finished and not pod.tied_to_node:
            with suppress(KubeError):  # such as by a budget
                self._client.evict(pod.name, pod.namespace, uid=pod.uid, grace=grace_period)
                return
            with suppress(Rejected):  # as when steering is off, and we may not patch pods
                patch = patches.disruption_target(pod, time.time())
                self._client.patch(
                    kinds.POD, pod.name, patch, pod.namespace, subresource="status", strategic=True
                )
        self._client.delete(kinds.POD, pod.name, pod.namespace, uid=pod.uid, grace=grace_period)

    def _read_back(self, kind: Kind, deleted: Pod | Node | Machine, namespace: str = "") -> None:
        if body := self._client.find(kind, deleted.name, namespace):
            self._cache.answered(kind, body)
        else:
            self._cache.missing(kind, namespace, deleted.name, deleted.uid)

    def _create_machine(self, machine: Machine) -> None:
        try:
            body = self._client.create(kinds.MACHINE, machines.write_machine(machine))
        except AlreadyExists:
            # An earlier try took effect, though its answer never came.
            body = self._client.get(kinds.MACHINE, machine.name)
        self._cache.answered(kinds.MACHINE, body)

    def _update_machine(self, before: Machine, after: Machine, version: str) -> str:
        if before.deleted != after.deleted:
            return self._delete(kinds.MACHINE, before, version)
        old, new = machines.write_machine(before), machines.write_machine(after)
        if before.status != after.status:
            steps = [patches.under(version), patches.put("/status", new["status"])]
            return self._patch(kinds.MACHINE, before.name, steps, part="status")
        steps = [patches.put("/spec", new["spec"])] if old["spec"] != new["spec"] else []
        if before.finalizers != after.finalizers:
            steps.append(patches.put("/metadata/finalizers", list(after.finalizers)))
        return self._patch(kinds.MACHINE, before.name, [patches.under(version), *steps]) if steps else version

    def _update_node(self, before: Node, after: Node, version: str) -> str:
        if before.deleted != after.deleted:
            return self._delete(kinds.NODE, before, version)
        stored = []
        if before.taints != after.taints and any(taint.effect == NO_EXECUTE for taint in before.taints):
            # Such a taint carries the time when it was added, which the model does not keep.
            stored = self._client.get(kinds.NODE, before.name)["spec"].get("taints", [])
        patch = patches.node_patch(before, after, stored)
        return self._patch(kinds.NODE, before.name, patch) if patch else version

    def _delete(self, kind: Kind, target: Node | Machine, version: str) -> str:
        if target.deleted is None:
            self._client.delete(kind, target.name, uid=target.uid, version=version)
            self._read_back(kind, target)
        return version

    def _update_group(self, action: UpdateGroup | UpdateQueue) -> None:
        after, version = action.after, action.before.version
        kind = BY_KEY[after.source.value.partition("/")[0], after.ref.kind]
        for each in groups.patches(action.before, after):
            patch = patches.guarded(each.body, version)
            version = self._patch(kind, after.name, patch, after.ref.namespace, each.subresource)
