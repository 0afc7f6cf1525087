"""What a fake kubelet reads of Nodes and pods, and what it writes about them."""

import math
from datetime import UTC, datetime

import msgspec

from provisor.api.devices import write_facts
from provisor.cloud.fake.objects import GROUP
from provisor.kube import Body
from provisor.model.cluster import Node
from provisor.model.devices import ResourceSlice
from provisor.model.resources import Resources, show

MADE_BY_US = f"{GROUP}/instance"  # node annotation
START_SECONDS, RUN_SECONDS = f"{GROUP}/start-seconds", f"{GROUP}/run-seconds"
EXIT_CODE, READY = f"{GROUP}/exit-code", f"{GROUP}/ready"
LEASE_NAMESPACE = "kube-node-lease"


class _Part(msgspec.Struct, rename="camel", gc=False):
    """The few fields that are needed of an object."""


class Metadata(_Part):
    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class Condition(_Part):
    type: str
    status: str
    last_transition_time: datetime | None = None


class Container(_Part):
    name: str
    image: str = ""
    restart_policy: str = ""


class Spec(_Part):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    taints: tuple[Body, ...] = ()


class Status(_Part):
    phase: str = ""
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    capacity: dict[str, str] = msgspec.field(default_factory=dict)


class Seen(_Part):
    """A Node or a pod."""

    metadata: Metadata
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    def condition(self, kind: str) -> Condition:
        return next(
            (each for each in self.status.conditions if each.type == kind), Condition(kind, "Unknown")
        )

    def number(self, annotation: str, default: float) -> float:
        try:
            number = float(self.metadata.annotations.get(annotation, default))
        except ValueError:
            return default
        return number if 0 <= number < math.inf else default


def stamp(time: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def node_body(node: Node, now: float) -> Body:
    taints = [{"key": each.key, "value": each.value, "effect": each.effect} for each in node.taints]
    return {
        "metadata": {"name": node.name, "labels": node.labels, "annotations": {MADE_BY_US: node.name}},
        "spec": {"providerID": node.provider_id, "taints": taints},
        "status": {**node_size(node), **node_readiness(node, now), "nodeInfo": {"kubeletVersion": "fake"}},
    }


def node_size(node: Node) -> Body:
    return {"capacity": _quantities(node.capacity), "allocatable": _quantities(node.allocatable)}


def node_readiness(node: Node, now: float) -> Body:
    reason = "KubeletReady" if node.ready else "KubeletNotReady"
    return {"conditions": [_condition("Ready", node.ready, now, reason=reason, lastHeartbeatTime=stamp(now))]}


def lease_body(node: Seen, now: float) -> Body:
    name = node.metadata.name
    return {
        "metadata": {"name": name, "namespace": LEASE_NAMESPACE, "ownerReferences": [_owner(node)]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": stamp(now, "microseconds")},
    }


def csi_node_body(node: Seen, limits: dict[str, int]) -> Body:
    name = node.metadata.name
    drivers = [
        {"name": each, "nodeID": name, "allocatable": {"count": most}} for each, most in limits.items()
    ]
    return {"metadata": {"name": name, "ownerReferences": [_owner(node)]}, "spec": {"drivers": drivers}}


def slice_body(node: Seen, published: ResourceSlice) -> Body:
    pool = {
        "name": published.pool,
        "generation": published.generation,
        "resourceSliceCount": published.slice_count,
    }
    devices = [{"name": each.name, **write_facts(each.device)} for each in published.devices]
    return {
        "metadata": {"name": published.name, "ownerReferences": [_owner(node)]},
        "spec": {"driver": published.driver, "nodeName": published.node, "pool": pool, "devices": devices},
    }


def running(pod: Seen, ready: bool, now: float) -> Body:
    return _pod_status(pod, "Running", ready, {"running": {"startedAt": stamp(now)}}, now)


def ended(pod: Seen, exit_code: int, now: float) -> Body:
    state = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": stamp(now)}
    return _pod_status(pod, "Failed" if exit_code else "Succeeded", False, {"terminated": state}, now)


def _pod_status(pod: Seen, phase: str, ready: bool, state: Body, now: float) -> Body:
    def status(container: Container, state: Body) -> Body:
        named = {"name": container.name, "image": container.image, "imageID": "", "restartCount": 0}
        return named | {"ready": ready, "started": "running" in state, "state": state}

    done = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    return {
        "phase": phase,
        "startTime": stamp(pod.status.start_time.timestamp() if pod.status.start_time else now),
        "conditions": [
            _condition("Initialized", True, now),
            _condition("ContainersReady", ready, now),
            _condition("Ready", ready, now),
        ],
        "containerStatuses": [status(each, state) for each in pod.spec.containers],
        "initContainerStatuses": [
            status(each, state if each.restart_policy == "Always" else done)
            for each in pod.spec.init_containers
        ],
    }


def _condition(kind: str, holds: bool, now: float, **more: str) -> Body:
    return {"type": kind, "status": str(holds), "lastTransitionTime": stamp(now), **more}


def _owner(node: Seen) -> Body:
    return {"apiVersion": "v1", "kind": "Node", "name": node.metadata.name, "uid": node.metadata.uid}


def _quantities(resources: Resources) -> dict[str, str]:
    return {name: show(name, amount) for name, amount in resources.items()}
