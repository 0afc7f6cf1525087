"""The difference between two model values, as a patch that holds only under the version that was read."""

from collections.abc import Mapping

from provisor.api.units import write_time
from provisor.kube import Body
from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.cluster import Node
from provisor.model.labels import NO_SCHEDULE
from provisor.model.pods import Pod


def under(version: str) -> Body:
    """A JSON patch's first step. It fails as a conflict, where a `test` would fail as invalid."""
    return {"op": "replace", "path": "/metadata/resourceVersion", "value": version}


def guarded(patch: Body, version: str) -> Body:
    """The same for a merge patch."""
    return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}


def put(path: str, value: object) -> Body:
    return {"op": "add", "path": path, "value": value}


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}


def node_patch(before: Node, after: Node, stored_taints: list[Body]) -> Body | None:
    """A merge patch. It replaces the list of taints, so those that stay are taken as they are stored."""
    metadata: Body = {}
    spec: Body = {}
    if labels := _changed(before.labels, after.labels):
        metadata["labels"] = labels
    if annotations := _changed(before.annotations, after.annotations):
        metadata["annotations"] = annotations
    if before.finalizers != after.finalizers:
        metadata["finalizers"] = list(after.finalizers)
    if before.unschedulable != after.unschedulable:
        spec["unschedulable"] = after.unschedulable
    if before.taints != after.taints:
        stored = {(each["key"], each["effect"]): each for each in stored_taints}
        spec["taints"] = [
            stored.get((each.key, each.effect), {})
            | {"key": each.key, "value": each.value, "effect": each.effect}
            for each in after.taints
        ]
    if not metadata and not spec:
        return None
    return {"metadata": {"resourceVersion": before.version, **metadata}, "spec": spec}


def steering_patch(action: SteerPod) -> list[Body]:
    """A JSON patch, since the API server lets tolerations be appended to and not replaced."""
    pod = action.pod
    steps = [under(pod.version)]
    if action.machine and action.machine not in pod.reserved_for:
        toleration = {
            "key": keys.RESERVED,
            "operator": "Equal",
            "value": action.machine,
            "effect": NO_SCHEDULE,
        }
        listed = pod.spec.tolerations or pod.reserved_for
        steps.append(
            put("/spec/tolerations/-", toleration) if listed else put("/spec/tolerations", [toleration])
        )
    if action.node_selector:
        steps.append(put("/spec/nodeSelector", {**action.node_selector, **pod.spec.node_selector}))
    if action.ungate and keys.GANG_GATE in pod.gates:
        steps.append({"op": "remove", "path": f"/spec/schedulingGates/{pod.gates.index(keys.GANG_GATE)}"})
    return steps


def detaching(pod: Pod) -> Body:
    """A strategic patch. The ReplicaSet stays an owner, so the pod is collected with it whatever happens."""
    metadata: Body = {
        "labels": {keys.TEMPLATE_HASH: None},
        "annotations": {keys.DETACHED: pod.labels[keys.TEMPLATE_HASH]},
    }
    if pod.owner_ref:
        metadata["ownerReferences"] = [{"uid": pod.owner_ref.uid, "controller": False}]
    return {"metadata": metadata}


def reattaching(revision: str) -> Body:
    """With its label back, the ReplicaSet adopts the pod."""
    return {"metadata": {"labels": {keys.TEMPLATE_HASH: revision}, "annotations": {keys.DETACHED: None}}}


def deletion_cost(cost: int) -> Body:
    both = keys.DELETION_COST, keys.OUR_DELETION_COST
    return {"metadata": {"annotations": dict.fromkeys(both, str(cost) if cost else None)}}


def disruption_target(pod: Pod, now: float) -> Body:
    """A strategic patch of a pod's status, with the condition that an eviction would have set."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "DeletionByProvisor",
        "message": "provisor: its node is out of time, or has ended",
        "lastTransitionTime": write_time(int(now)),
    }
    return {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
