"""The kinds of object that a Store holds, and how one is read into an Entry."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from provisor.api import cluster, controllers, devices, groups, volumes
from provisor.api.defaults import Defaults, read_limit_range, read_priority_class, read_runtime_class
from provisor.api.machines import read_machine
from provisor.api.pods import read_pod
from provisor.api.provisioners import read_provisioner
from provisor.api.wire import DEFAULT_NAMESPACE, Body, Json, Reader, Wire, body_of
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.groups import Source
from provisor.model.pods import Pod

Kind = tuple[str, str]  # API group and kind
Key = tuple[str, str]  # namespace and name

POD, NODE, NAMESPACE = ("", "Pod"), ("", "Node"), ("", "Namespace")
CLAIM, DISK = ("", "PersistentVolumeClaim"), ("", "PersistentVolume")
STORAGE_CLASS, CSI_NODE = ("storage.k8s.io", "StorageClass"), ("storage.k8s.io", "CSINode")
LIMIT_RANGE, POD_TEMPLATE = ("", "LimitRange"), ("", "PodTemplate")
PRIORITY_CLASS, RUNTIME_CLASS = ("scheduling.k8s.io", "PriorityClass"), ("node.k8s.io", "RuntimeClass")
DAEMON_SET, BUDGET = ("apps", "DaemonSet"), ("policy", "PodDisruptionBudget")
PROVISIONER, MACHINE = (keys.GROUP, "Provisioner"), (keys.GROUP, "Machine")
DEVICE_CLASS, SLICE = (devices.GROUP, "DeviceClass"), (devices.GROUP, "ResourceSlice")
DEVICE_CLAIM, CLAIM_TEMPLATE = (devices.GROUP, "ResourceClaim"), (devices.GROUP, "ResourceClaimTemplate")


def _of_body(read: Callable[[Body], Any]) -> Callable[[Json], Any]:
    return lambda raw: read(body_of(raw))


_READERS: dict[Kind, Callable[[Json], Any]] = {
    POD: read_pod,
    NODE: cluster.read_node,
    NAMESPACE: cluster.read_namespace,
    BUDGET: cluster.read_budget,
    DAEMON_SET: cluster.read_daemon_set,
    POD_TEMPLATE: cluster.read_pod_template,
    CLAIM: volumes.read_claim,
    DISK: volumes.read_disk,
    STORAGE_CLASS: volumes.read_storage_class,
    CSI_NODE: volumes.read_attach_limits,
    DEVICE_CLASS: devices.read_class,
    SLICE: devices.read_slice,
    DEVICE_CLAIM: devices.read_claim,
    CLAIM_TEMPLATE: devices.read_claim_template,
    LIMIT_RANGE: read_limit_range,
    PRIORITY_CLASS: read_priority_class,
    RUNTIME_CLASS: read_runtime_class,
    PROVISIONER: _of_body(read_provisioner),
    MACHINE: _of_body(read_machine),
    **{kind: _of_body(read) for kind, read in groups.READERS.items()},
}
KINDS = tuple(_READERS)
# Only a live cluster's are read here. In files they stand for their pods; see `files.workloads`.
REPLICA_SET, DEPLOYMENT, SERVICE = ("apps", "ReplicaSet"), ("apps", "Deployment"), ("", "Service")
SCALED, OF_WORKLOADS = (REPLICA_SET, ("apps", "StatefulSet")), (REPLICA_SET, DEPLOYMENT, SERVICE)
_READERS |= dict.fromkeys((*SCALED, DEPLOYMENT), controllers.read_controller)
_READERS[SERVICE] = controllers.read_service
ATTACHMENT = "storage.k8s.io", "VolumeAttachment"
_READERS[ATTACHMENT] = volumes.read_attached_node
DEFAULTING = (LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS)
_CLUSTER_SCOPED = {
    *(NODE, NAMESPACE, DISK, STORAGE_CLASS, CSI_NODE, PRIORITY_CLASS, RUNTIME_CLASS, PROVISIONER, MACHINE),
    *(ATTACHMENT, DEVICE_CLASS, SLICE),
    *groups.CLUSTER_SCOPED,
}
_VERSIONS = {"scheduling.volcano.sh": "v1beta1", "scheduling.x-k8s.io": "v1alpha1"}


class Entry(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    namespace: str
    name: str
    uid: str = ""
    version: str = ""
    value: Any = None  # None if it could not be read, or means nothing to us
    error: InvalidInput | None = None
    node: str = ""  # of a pod


class _Names(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Bound(Wire):
    node_name: str = ""


class _Identity(Wire):
    metadata: _Names = msgspec.field(default_factory=_Names)


class _Placed(Wire):
    spec: _Bound = msgspec.field(default_factory=_Bound)


_identity, _placed = Reader(_Identity), Reader(_Placed)


def read_entry(kind: Kind, raw: Json | Body, defaults: Defaults | None) -> Entry:
    """Decode an object. One that is wrong comes back with its `error`. For `defaults`, see `read_pod`."""
    if isinstance(raw, dict):
        raw = msgspec.json.encode(raw)
    try:
        if kind == POD:
            return pod_entry(read_pod(raw, defaults))
        names = _identity(raw).metadata
        if not names.name:
            raise InvalidInput(field="metadata.name", cause="it is missing", fix="give the object a name")
        return _entry(kind, names, _READERS[kind](raw))
    except InvalidInput as error:
        return _failed(kind, raw, error)


def pod_entry(pod: Pod) -> Entry:
    return Entry(POD, pod.namespace, pod.name, pod.uid, pod.version, pod, None, pod.node)


def _entry(kind: Kind, names: _Names, value: Any) -> Entry:
    namespace = "" if kind in _CLUSTER_SCOPED else names.namespace or DEFAULT_NAMESPACE
    return Entry(kind, namespace, names.name, names.uid, names.resource_version, value)


def name_of(kind: Kind, raw: Json) -> Entry:
    """An entry with no value: as much of the object's identity as can be read."""
    try:
        return _entry(kind, _identity(raw).metadata, None)
    except InvalidInput:
        return _entry(kind, _Names(), None)


def _failed(kind: Kind, raw: Json, error: InvalidInput) -> Entry:
    entry = name_of(kind, raw)
    try:
        node = _placed(raw).spec.node_name if kind == POD else ""
    except InvalidInput:
        node = ""
    return replace(entry, error=error.within(obj=describe(entry)), node=node)


def describe(entry: Entry) -> str:
    """Kind/name, or Kind/namespace/name."""
    return "/".join(filter(None, (entry.kind[1], entry.name and entry.namespace, entry.name)))


def api_version(kind: Kind) -> str:
    if kind == groups.KUBERNETES:
        return Source.KUBERNETES.value
    return "" if kind[0] in ("", keys.GROUP) else f"{kind[0]}/{_VERSIONS.get(kind[0], 'v1')}"
