"""What a MachineDeployment's nodes will be like, from its templates and Cluster Autoscaler's annotations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from provisor.api import units
from provisor.api.schema import LabelMap, Schema, validate
from provisor.cloud.clusterapi import kubeadm, names
from provisor.cloud.clusterapi.bodies import annotations_of, at, labels_of, title_of
from provisor.cloud.clusterapi.management import Deployment
from provisor.kube import Body
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.labels import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, show

T = TypeVar("T")

_ANNOTATED = {CPU: "cpu", MEMORY: "memory", EPHEMERAL_STORAGE: "ephemeral-disk", PODS: "maxPods"}
_KUBELET_PODS = 110
_LEAST_MEMORY = 256 * 2**20
# The sizes are raw. These guesses hold until a node of the type has been measured.
_MEMORY_PERCENT, _DISK_PERCENT, _EVICTION_MEMORY = 93, 85, 100 * 2**20
_SYNCED_DOMAINS = ("node-restriction.kubernetes.io", f"node.{names.GROUP}")


@dataclass(frozen=True)
class Shape:
    capacity: Resources
    allocatable: Resources
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    attach_limits: dict[str, int]


class _Labelled(Schema):
    labels: LabelMap


def shape_of(deployment: Deployment) -> Shape:
    """Raises InvalidInput."""
    capacity = _capacity(deployment)
    usable = {
        MEMORY: capacity[MEMORY] * _MEMORY_PERCENT // 100 // 2**20 * 2**20 - _EVICTION_MEMORY,
        EPHEMERAL_STORAGE: capacity[EPHEMERAL_STORAGE] * _DISK_PERCENT // 100 // 2**20 * 2**20,
    }
    limits = annotation(deployment.body, f"{names.CAPACITY}csi-driver", _read_limits)
    return Shape(
        capacity, Resources.of(capacity | usable), _labels(deployment), _taints(deployment), limits or {}
    )


def annotation(body: Body, key: str, read: Callable[[str], T]) -> T | None:
    text = annotations_of(body).get(key, "").strip()
    try:
        return read(text) if text else None
    except InvalidInput as error:
        raise InvalidInput(field=f"annotation {key}", cause=error.cause, fix=error.fix) from None


def read_count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InvalidInput(cause=f"{units.quoted(text)} is not a count", fix="write a whole number, like 10")
    return int(text)


def is_label_value(text: str) -> bool:
    try:
        validate(_Labelled, {"labels": {"key": text}})
    except InvalidInput:
        return False
    return True


def _capacity(deployment: Deployment) -> Resources:
    body, template = deployment.body, deployment.infrastructure.body
    field = f"{title_of(template)}: status.capacity"
    amounts = {PODS: _KUBELET_PODS, **units.read_resources(at(template, "status.capacity") or {}, field)}
    for resource, key in _ANNOTATED.items():
        if (thousandths := annotation(body, names.CAPACITY + key, units.milli)) is not None:
            amounts[resource] = units.whole(resource, thousandths)
    amounts |= _gpus(body)
    if missing := [each for each in (CPU, MEMORY) if not amounts.get(each)]:
        raise InvalidInput(
            cause=f"it has no shape: status.capacity of {title_of(template)} lacks {' and '.join(missing)}",
            fix=f"add the annotation {' and '.join(names.CAPACITY + each for each in missing)}",
        )
    if amounts[MEMORY] < _LEAST_MEMORY:
        cause = f"its memory is {show(MEMORY, amounts[MEMORY])}, in bytes, on which no node runs"
        raise InvalidInput(cause=cause, fix=f"give {names.CAPACITY}memory a unit, like 16Gi")
    return Resources.of(amounts)


def _gpus(body: Body) -> dict[str, int]:
    count = annotation(body, f"{names.CAPACITY}gpu-count", read_count)
    resource = annotation(body, f"{names.CAPACITY}gpu-type", str)
    if count is not None and resource and "/" in resource:
        return {resource: count}
    if not count or annotations_of(body).get(f"{names.CAPACITY}dra-driver"):
        return {}
    raise InvalidInput(
        field=f"annotation {names.CAPACITY}gpu-type",
        cause=f"{units.quoted(resource)} is not a resource" if resource else "gpu-count is set without it",
        fix="name the resource that pods ask for, like nvidia.com/gpu",
    )


def _labels(deployment: Deployment) -> dict[str, str]:
    body, info = deployment.body, at(deployment.infrastructure.body, "status.nodeInfo") or {}
    labels = {keys.ARCH: info.get("architecture") or "amd64", keys.OS: info.get("operatingSystem") or "linux"}
    if deployment.bootstrap and kubeadm.is_used_by(body):
        for pair in _entries(kubeadm.node_labels_of(deployment.bootstrap.body)):
            # One that is not valid is a placeholder, which the machine fills in as it boots.
            try:
                labels |= _read_labels(pair)
            except InvalidInput:
                continue
    labels |= {key: value for key, value in labels_of(at(body, "spec.template")).items() if _is_synced(key)}
    return labels | (annotation(body, f"{names.CAPACITY}labels", _read_labels) or {})


def _is_synced(key: str) -> bool:
    """Whether Cluster API copies this label from a Machine to its Node."""
    domain = key.partition("/")[0]
    return domain == "node-role.kubernetes.io" or any(f".{domain}".endswith(f".{e}") for e in _SYNCED_DOMAINS)


def _taints(deployment: Deployment) -> tuple[Taint, ...]:
    listed = list(at(deployment.body, "spec.template.spec.taints") or ())
    if deployment.bootstrap and kubeadm.is_used_by(deployment.body):
        listed += kubeadm.taints_of(deployment.bootstrap.body)
    taints = [Taint(each["key"], each.get("value", ""), each["effect"]) for each in listed]
    taints += annotation(deployment.body, f"{names.CAPACITY}taints", _read_taints) or ()
    return tuple({(each.key, each.effect): each for each in taints}.values())


def _entries(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.split(",")))


def _pairs(text: str, example: str) -> dict[str, str]:
    pairs = {}
    for entry in _entries(text):
        key, equals, value = entry.partition("=")
        if not equals:
            raise InvalidInput(cause=f"{units.quoted(entry)} has no '='", fix=f"write it like {example}")
        pairs[key.strip()] = value.strip()
    return pairs


def _read_labels(text: str) -> dict[str, str]:
    return dict(validate(_Labelled, {"labels": _pairs(text, "disk=ssd,team=web")}).labels)


def _read_limits(text: str) -> dict[str, int]:
    return {driver: read_count(most) for driver, most in _pairs(text, "disk.csi.azure.com=16").items()}


def _read_taints(text: str) -> list[Taint]:
    taints = []
    for entry in _entries(text):
        pair, _, effect = entry.rpartition(":")
        if not pair or effect not in (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE):
            raise InvalidInput(
                cause=f"{units.quoted(entry)} is not a taint", fix="write it like gpu=true:NoSchedule"
            )
        key, _, value = pair.partition("=")
        taints.append(Taint(key, value, effect))
    return taints
