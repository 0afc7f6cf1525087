"""Pods, and the templates that pods are made from. Environments and commands are never decoded."""

import copy
import re
from functools import lru_cache
from sys import intern

from msgspec import field
from msgspec.structs import replace

from provisor.api.defaults import Defaults
from provisor.api.pod_resources import Container, Needs
from provisor.api.podspecs import ClaimEntry, Spec, read_spec
from provisor.api.units import DURATION_PATTERN, Quantity, milli
from provisor.api.wire import (
    DEFAULT_NAMESPACE,
    Condition,
    Json,
    OwnerReference,
    Reader,
    Wire,
    shared_labels,
    time_of,
)
from provisor.model import keys
from provisor.model.cluster import Ref
from provisor.model.devices import PodClaim
from provisor.model.errors import InvalidInput
from provisor.model.labels import NO_EXECUTE, NO_SCHEDULE, Toleration
from provisor.model.pods import Daemon, Owner, Pod
from provisor.model.values import EMPTY

_ROLE, _PREEMPTIBLE = "volcano.sh/task-spec", "volcano.sh/preemptable"
_CONSUMES = "consume-provisioning-request"
# Karpenter also takes a duration. Such a pod is protected for good: evicting it early is the worse mistake.
_PROTECTS = re.compile(f"true|(?!0$){DURATION_PATTERN}").fullmatch
_BOOLEANS = {"true": True, "false": False}
_NODE = "node.kubernetes.io/"
_DAEMON_TOLERATIONS = (
    *(Toleration(_NODE + key, "Exists", "", NO_EXECUTE) for key in ("not-ready", "unreachable")),
    *(
        Toleration(_NODE + key, "Exists", "", NO_SCHEDULE)
        for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_HOST_NETWORK_TOLERATION = Toleration(f"{_NODE}network-unavailable", "Exists", "", NO_SCHEDULE)


class _Annotations(Wire):
    group: str = field(default="", name=keys.GROUP_ANNOTATION)
    role: str = field(default="", name=_ROLE)
    required_topology: str = field(default="", name="kueue.x-k8s.io/podset-required-topology")
    preferred_topology: str = field(default="", name="kueue.x-k8s.io/podset-preferred-topology")
    any_topology: str = field(default="", name="kueue.x-k8s.io/podset-unconstrained-topology")
    preemptible: str = field(default="", name=_PREEMPTIBLE)
    request: str = field(default="", name=f"autoscaling.x-k8s.io/{_CONSUMES}")
    old_request: str = field(default="", name=f"cluster-autoscaler.kubernetes.io/{_CONSUMES}")
    shared_memory: str = field(default="", name=keys.SHARED_MEMORY)
    do_not_disrupt: str = field(default="", name=keys.DO_NOT_DISRUPT[0])
    karpenter_do_not_disrupt: str = field(default="", name=keys.DO_NOT_DISRUPT[1])
    karpenter_do_not_evict: str = field(default="", name="karpenter.sh/do-not-evict")
    safe_to_evict: str = field(default="", name=keys.SAFE_TO_EVICT)
    deletion_cost: str = field(default="", name=keys.DELETION_COST)
    our_deletion_cost: str = field(default="", name=keys.OUR_DELETION_COST)
    detached: str = field(default="", name=keys.DETACHED)
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")


class _Meta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = EMPTY
    annotations: _Annotations | None = None
    owner_references: tuple[OwnerReference, ...] = ()


class _ContainerStatus(Wire):
    name: str = ""
    allocated_resources: dict[str, Quantity] = EMPTY
    resources: Needs | None = None


class _Status(Wire):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimEntry, ...] = ()
    extended_resource_claim_status: ClaimEntry | None = None


class Template(Wire):
    """A pod template, or a whole pod."""

    spec: Spec
    metadata: _Meta | None = None
    status: _Status | None = None


read_template = Reader(Template)
_NO_META, _NO_STATUS, _NO_ANNOTATIONS = _Meta(), _Status(), _Annotations()
_owner, _ref = lru_cache(maxsize=16384)(Owner), lru_cache(maxsize=16384)(Ref)


def read_pod(raw: Json, defaults: Defaults | None = None) -> Pod:
    """`defaults` are given for a file: any unbound pod is then demand, and one with no uid is admitted."""
    return _pod(read_template(raw), defaults)


def template_pod(template: Template, namespace: str, name: str, defaults: Defaults, **labels: str) -> Pod:
    """The pod that a controller would make, with these labels added."""
    meta = template.metadata or _NO_META
    own = _Meta(name, namespace, labels=meta.labels | labels, annotations=meta.annotations)
    return _pod(Template(copy.copy(template.spec), own), defaults)


def template_daemon(template: Template, namespace: str, name: str, defaults: Defaults) -> Daemon:
    pod = template_pod(template, namespace, name, defaults)
    added = (*_DAEMON_TOLERATIONS, *([_HOST_NETWORK_TOLERATION] if template.spec.host_network else []))
    tolerations = tuple(dict.fromkeys((*pod.spec.tolerations, *added)))
    return Daemon(namespace, name, replace(pod.spec, tolerations=tolerations), pod.labels, pod.device_claims)


def _pod(wire: Template, defaults: Defaults | None) -> Pod:
    meta, spec, status = wire.metadata or _NO_META, wire.spec, wire.status or _NO_STATUS
    if not meta.name:
        raise InvalidInput(field="metadata.name", cause="it is missing", fix="give the pod a name")
    namespace, node = intern(meta.namespace or DEFAULT_NAMESPACE), intern(spec.node_name)
    notes = meta.annotations or _NO_ANNOTATIONS
    detached = bool(notes.detached) and keys.TEMPLATE_HASH not in meta.labels
    labels = shared_labels({**meta.labels, keys.TEMPLATE_HASH: notes.detached} if detached else meta.labels)
    ref = _controller(meta, namespace, detached) if meta.owner_references else None
    owner = Owner("Node", node) if notes.mirror is not None else _owner(ref.kind, ref.name) if ref else None
    users_cost = "" if notes.deletion_cost == notes.our_deletion_cost else notes.deletion_cost
    claims = _claims(spec, meta.name) if spec.volumes else ()
    device_claims, extended = (
        _device_claims(spec, status) if spec.resource_claims else (),
        status.extended_resource_claim_status,
    )
    scheduling_group = spec.scheduling_group.pod_group_name if spec.scheduling_group else ""
    gates = tuple(each.name for each in spec.scheduling_gates) if spec.scheduling_gates else ()
    reserved_for = _take_reservations(spec) if spec.tolerations else ()
    if defaults is not None and not meta.uid:
        defaults.apply(spec, namespace)
    if status.container_statuses:
        _resize(spec, status)
    if node and owner and owner.kind == "DaemonSet" and spec.affinity:
        # It only pins the pod to the node that it is on, and would make every daemon pod's spec unique.
        spec.affinity.node_affinity = None
    ready, scheduled = _conditions(status) if status.conditions else (None, None)
    refused = not node and scheduled is not None and scheduled.reason == "Unschedulable"
    # A pod that was written by hand onto a node stands for one that runs there.
    assumed = defaults is not None and bool(node) and wire.status is None
    return Pod(
        namespace,
        meta.name,
        read_spec(spec, labels, notes.shared_memory),
        labels,
        meta.uid or f"{namespace}/{meta.name}",
        meta.resource_version,
        time_of(meta.creation_timestamp, "metadata.creationTimestamp") or 0.0,
        time_of(meta.deletion_timestamp, "metadata.deletionTimestamp"),
        owner,
        node,
        scheduled.changed if node and scheduled else None,
        status.nominated_node_name,
        intern(status.phase) or ("Running" if assumed else "Pending"),
        ready is not None or assumed,
        refused or (defaults is not None and not node),
        scheduled.changed if refused and scheduled else None,
        intern(spec.scheduler_name) or "default-scheduler",
        gates,
        reserved_for,
        claims,
        group=notes.group or labels.get(keys.GROUP_LABELS[0]) or labels.get(keys.GROUP_LABELS[1], ""),
        role=notes.role or labels.get(_ROLE, ""),
        provisioning_request=notes.request or notes.old_request,
        do_not_disrupt=notes is not _NO_ANNOTATIONS and _protected(notes),
        deletion_cost=_deletion_cost(users_cost) if users_cost else 0,
        grace_period=float(spec.termination_grace_period_seconds),
        restarts=spec.restart_policy in ("", "Always"),
        safe_to_evict=_BOOLEANS.get(notes.safe_to_evict),
        ready_at=ready.changed if ready else None,
        owner_ref=ref if ref and ref.uid else None,
        detached=detached,
        has_deletion_cost=bool(users_cost),
        our_deletion_cost=_deletion_cost(notes.deletion_cost)
        if notes.deletion_cost and not users_cost
        else 0,
        kueue_topology=notes.required_topology or "*" * bool(notes.preferred_topology or notes.any_topology),
        preempts=spec.preemption_policy != "Never",
        preemptible=(notes.preemptible or labels.get(_PREEMPTIBLE)) != "false",
        device_claims=device_claims,
        scheduling_group=scheduling_group,
        extended_claim=extended.resource_claim_name if extended else "",
    )


def _controller(meta: _Meta, namespace: str, detached: bool) -> Ref | None:
    owners = meta.owner_references
    held = (each for each in owners if each.controller or (detached and each.kind == "ReplicaSet"))
    # Manifests written by hand often leave out `controller: true`.
    owner = next(held, owners[0] if owners[0].kind == "DaemonSet" or not meta.uid else None)
    return _ref(owner.kind, owner.name, namespace, owner.uid, owner.api_version) if owner else None


def _claims(spec: Spec, pod: str) -> tuple[str, ...]:
    return tuple(
        each.persistent_volume_claim.claim_name if each.persistent_volume_claim else f"{pod}-{each.name}"
        for each in spec.volumes
        if each.persistent_volume_claim or each.ephemeral
    )


def _device_claims(spec: Spec, status: _Status) -> tuple[PodClaim, ...]:
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    return tuple(
        PodClaim(
            each.name, each.resource_claim_name or made.get(each.name, ""), each.resource_claim_template_name
        )
        for each in spec.resource_claims
    )


def _take_reservations(spec: Spec) -> tuple[str, ...]:
    """Steering's tolerations leave the spec, so that a steered pod stays like its replicas."""
    machines = tuple(each.value for each in spec.tolerations if each.key == keys.RESERVED and each.value)
    if machines:
        spec.tolerations = tuple(
            each for each in spec.tolerations if each.key != keys.RESERVED or not each.value
        )
    return machines


def _conditions(status: _Status) -> tuple[Condition | None, Condition | None]:
    """Ready, if it is true, and PodScheduled."""
    ready = scheduled = None
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = condition if condition.status == "True" else None
        elif condition.type == "PodScheduled":
            scheduled = condition
    return ready, scheduled


def _protected(notes: _Annotations) -> bool:
    values = (notes.do_not_disrupt, notes.karpenter_do_not_disrupt, notes.karpenter_do_not_evict)
    return any(_PROTECTS(value) for value in values if value)


def _deletion_cost(text: str) -> int:
    return int(text) if re.fullmatch("-?[0-9]{1,10}", text) else 0


def _resize(spec: Spec, status: _Status) -> None:
    """During an in-place resize a container holds the larger of what it asks for and what it has."""
    states = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    for container in (*spec.containers, *(each for each in spec.init_containers if each.sidecar)):
        state = states.get(container.name)
        if state and state.resources:
            _resize_container(container, (state.resources.requests, state.allocated_resources), status)


def _resize_container(container: Container, held: tuple[dict[str, Quantity], ...], status: _Status) -> None:
    asked = container.resources.requests if container.resources else {}
    if all(each == asked or not each for each in held):
        return
    refused = any(
        (each.type, each.reason) == ("PodResizePending", "Infeasible") for each in status.conditions
    )
    sources = held if refused else (asked, *held)
    names = {name for source in sources for name in source}
    container.resources = Needs(
        {
            name: max((source[name] for source in sources if name in source), key=milli)
            for name in sorted(names)
        }
    )
