"""What a Provisioner stamps on its nodes. A Machine keeps a copy, by which drift is told."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from provisor.api import units
from provisor.api.schema import (
    NUMBER_OR_TEXT,
    Count,
    Duration,
    Int32,
    LabelKey,
    LabelMap,
    LabelValue,
    ResourceList,
    Schema,
    coded,
    rules,
)
from provisor.api.slices import Driver, Facts, fields_of
from provisor.api.wire import one_of
from provisor.model import keys
from provisor.model.catalog import Bins
from provisor.model.errors import InvalidInput
from provisor.model.labels import Taint
from provisor.model.resources import MEMORY, Resources, show
from provisor.model.template import Device, Kubelet, Template, Threshold
from provisor.model.values import EMPTY, FrozenMap

OWN_LABELS = (keys.HOSTNAME, keys.PROVISIONER)
_OWN_TAINTS = (keys.RESERVED, keys.DISRUPTED)
_RESERVABLE = ("cpu", "memory", "ephemeral-storage", "pid")
_SIGNALS = (
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
)
_MOST_REPLICAS = 128
_Percent = Annotated[int, Field(strict=True, ge=0, le=100)]
Positive = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]


def set_by_provisor(key: str, field: str) -> InvalidInput:
    return InvalidInput(field=field, cause=f"provisor sets {key} itself", fix="remove it")


def repeated(values: Iterable[Any]) -> Any:
    """The first value that comes twice, or None."""
    return next((value for value, count in Counter(values).items() if count > 1), None)


def _read_threshold(value: object) -> Threshold:
    if not (isinstance(value, str) and value.endswith("%")):
        return Threshold(units.amount(MEMORY, value))
    if not value[:-1].replace(".", "", 1).isdecimal() or float(value[:-1]) > 100:
        raise InvalidInput(cause=f"{units.quoted(value)} is not a percentage", fix="use 0% to 100%")
    return Threshold(percent=float(value[:-1]))


def _write_threshold(threshold: Threshold) -> str:
    if threshold.percent is None:
        return show(MEMORY, threshold.amount)
    return f"{units.write_money(threshold.percent)}%"


_Threshold = Annotated[
    Threshold,
    coded(
        _read_threshold,
        _write_threshold,
        pattern=rf"{units.QUANTITY_PATTERN}|^(100(\.0+)?|[0-9]{{1,2}}(\.[0-9]+)?)%$",
        **NUMBER_OR_TEXT,
        **{"x-word": "quantity or percentage"},
    ),
]


class TaintSpec(Schema):
    RULES = ((f"!(self.key in {list(_OWN_TAINTS)})", "provisor sets this taint itself"),)

    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.key in _OWN_TAINTS:
            raise set_by_provisor(self.key, "key")
        return self


class BinsSpec(Schema):
    size: Positive
    """Devices in one group, such as a ring of cards. A larger request takes whole groups."""
    requests: list[Positive] = Field(default=[], max_length=64)
    """The requests below `size` that are valid. Empty allows any."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(each > self.size for each in self.requests):
            cause = f"{max(self.requests)} is more than the size, {self.size}"
            raise InvalidInput(field="requests", cause=cause, fix="list only requests that fit one group")
        return self

    def to_model(self) -> Bins:
        return Bins(self.size, tuple(sorted(set(self.requests))))

    @classmethod
    def of(cls, bins: Bins) -> Self:
        return cls.model_construct(size=bins.size, requests=list(bins.requests))


class DeviceSpec(Facts):
    resource: LabelKey
    """The resource that nodes advertise."""
    source: LabelKey | None = None
    """The catalog's resource that it is made from. By default, `resource` itself."""
    replicas: Positive = 1
    """How many are advertised for each unit of the source: time slices or partitions."""
    bins: BinsSpec | None = None
    """The groups that the devices come in."""
    driver: Driver | None = None
    """The DRA driver that publishes the devices in slices. Nodes then advertise no `resource` themselves."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.attributes or self.capacity) and not self.driver:
            cause = "attributes and capacity describe the devices of a DRA driver"
            raise InvalidInput(field="driver", cause=cause, fix="name it, like gpu.nvidia.com")
        if self.driver and self.bins:
            cause = "claims group their devices with matchAttribute"
            raise InvalidInput(field="bins", cause=cause, fix="remove bins, or driver")
        if self.driver and self.replicas > _MOST_REPLICAS:
            cause = f"{self.replicas} is more than a driver publishes for one device"
            raise InvalidInput(field="replicas", cause=cause, fix=f"use at most {_MOST_REPLICAS}")
        return self


class KubeletSpec(Schema):
    max_pods: Count | None = None
    """The most pods on a node."""
    pods_per_core: Count | None = None
    """The most pods for each CPU. 0 sets no limit."""
    kube_reserved: ResourceList = EMPTY
    """Held back for the kubelet and the container runtime: cpu, memory, ephemeral-storage, pid."""
    system_reserved: ResourceList = EMPTY
    """Held back for the operating system."""
    eviction_hard: dict[str, _Threshold] = Field(default={})
    """Eviction thresholds by signal, such as `memory.available: 200Mi` or `nodefs.available: 10%`."""
    cluster_dns: list[str] = Field(default=[], alias="clusterDNS", max_length=16)
    """The addresses of the cluster's DNS servers."""
    eviction_soft: dict[str, _Threshold] = Field(default={})
    """Thresholds that evict only once they have held for their grace period."""
    eviction_soft_grace_period: dict[str, Duration] = Field(default={})
    """By signal. Each soft threshold needs one."""
    eviction_max_pod_grace_period: Int32 | None = None
    """The most seconds that a pod gets to end, after a soft threshold."""
    image_gc_high_threshold_percent: _Percent | None = Field(
        default=None, alias="imageGCHighThresholdPercent"
    )
    """The use of the disk at which unused images are deleted. The kubelet's default is 85."""
    image_gc_low_threshold_percent: _Percent | None = Field(default=None, alias="imageGCLowThresholdPercent")
    """The use down to which they are deleted. The kubelet's default is 80."""
    cpu_cfs_quota: bool | None = Field(default=None, alias="cpuCFSQuota")
    """Whether containers are held to their CPU limits."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        maps: dict[str, tuple[Mapping[str, object], tuple[str, ...]]] = {
            "kubeReserved": (self.kube_reserved, _RESERVABLE),
            "systemReserved": (self.system_reserved, _RESERVABLE),
            "evictionHard": (self.eviction_hard, _SIGNALS),
            "evictionSoft": (self.eviction_soft, _SIGNALS),
            "evictionSoftGracePeriod": (self.eviction_soft_grace_period, _SIGNALS),
        }
        for field, (given, allowed) in maps.items():
            for key in given:
                one_of(key, allowed, field)
        # A kubelet refuses to start on either of these.
        if signal := min(self.eviction_soft.keys() - self.eviction_soft_grace_period.keys(), default=""):
            raise InvalidInput(
                field="evictionSoftGracePeriod", cause=f"{signal} has none", fix="add one, such as 1m"
            )
        high, low = self.image_gc_high_threshold_percent, self.image_gc_low_threshold_percent
        if (80 if low is None else low) >= (85 if high is None else high):
            cause = "it is not below the high threshold; the two are 80 and 85 by default"
            raise InvalidInput(field="imageGCLowThresholdPercent", cause=cause, fix="set both")
        return self

    def to_model(self) -> Kubelet:
        return Kubelet(
            self.max_pods,
            self.pods_per_core,
            Resources(self.kube_reserved),
            Resources(self.system_reserved),
            FrozenMap(self.eviction_hard),
            tuple(self.cluster_dns),
            FrozenMap(self.eviction_soft),
            FrozenMap(self.eviction_soft_grace_period),
            self.eviction_max_pod_grace_period,
            self.image_gc_high_threshold_percent,
            self.image_gc_low_threshold_percent,
            self.cpu_cfs_quota,
        )

    @classmethod
    def of(cls, kubelet: Kubelet) -> Self:
        return cls.model_construct(
            max_pods=kubelet.max_pods,
            pods_per_core=kubelet.pods_per_core,
            kube_reserved=kubelet.kube_reserved,
            system_reserved=kubelet.system_reserved,
            eviction_hard=kubelet.eviction_hard,
            cluster_dns=list(kubelet.cluster_dns),
            eviction_soft=kubelet.eviction_soft,
            eviction_soft_grace_period=kubelet.eviction_soft_grace,
            eviction_max_pod_grace_period=kubelet.eviction_max_pod_grace,
            image_gc_high_threshold_percent=kubelet.image_gc_high,
            image_gc_low_threshold_percent=kubelet.image_gc_low,
            cpu_cfs_quota=kubelet.cpu_cfs_quota,
        )


class TemplateSpec(Schema):
    labels: Annotated[
        LabelMap, rules(*((f"!('{key}' in self)", f"provisor sets {key} itself") for key in OWN_LABELS))
    ] = Field(default=EMPTY, max_length=100)
    """Labels for every node. One that instance types or offerings have also narrows what is bought."""
    annotations: dict[LabelKey, str] = Field(default={})
    """Annotations for every node."""
    taints: list[TaintSpec] = Field(default=[], max_length=100)
    """Taints for every node. Only pods that tolerate them are planned there."""
    startup_taints: list[TaintSpec] = Field(default=[], max_length=100)
    """Taints that something else removes once a node has started. Pods need not tolerate them."""
    kubelet_configuration: KubeletSpec | None = None
    """Kubelet settings. They also change how much a node is expected to hold."""
    devices: list[DeviceSpec] = Field(default=[], max_length=32)
    """How nodes advertise accelerators, where that differs from the catalog."""
    provider: dict[str, Any] = Field(default={})
    """Settings for the cloud provider, which checks them and reports in the Ready condition."""

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        for key in OWN_LABELS:
            if key in labels:
                raise set_by_provisor(key, key)
        return labels

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if taint := repeated(f"{each.key}:{each.effect}" for each in (*self.taints, *self.startup_taints)):
            fix = "list it once, in taints or in startupTaints"
            raise InvalidInput(field="taints", cause=f"{taint} comes twice", fix=fix)
        if resource := repeated(each.resource for each in self.devices):
            raise InvalidInput(field="devices", cause=f"{resource} comes twice", fix="list it once")
        if driver := repeated(each.driver for each in self.devices if each.driver):
            raise InvalidInput(field="devices", cause=f"the driver {driver} comes twice", fix="list it once")
        return self

    def template(self) -> Template:
        devices = (
            Device(
                each.resource,
                each.source or each.resource,
                each.replicas,
                each.bins.to_model() if each.bins else None,
                each.slice(each.driver) if each.driver else None,
            )
            for each in sorted(self.devices, key=lambda each: each.resource)
        )
        return Template(
            FrozenMap(self.labels),
            FrozenMap(self.annotations),
            _read_taints(self.taints),
            _read_taints(self.startup_taints),
            self.kubelet_configuration.to_model() if self.kubelet_configuration else Kubelet(),
            tuple(devices),
            json.dumps(self.provider, sort_keys=True),
        )


def template_fields(template: Template) -> dict[str, Any]:
    """The fields of a TemplateSpec."""
    return {
        "labels": template.labels,
        "annotations": template.annotations,
        "taints": _write_taints(template.taints),
        "startup_taints": _write_taints(template.startup_taints),
        "kubelet_configuration": None if template.kubelet == Kubelet() else KubeletSpec.of(template.kubelet),
        "devices": [
            DeviceSpec.model_construct(
                resource=each.resource,
                source=each.source,
                replicas=each.replicas,
                bins=each.bins and BinsSpec.of(each.bins),
                **(fields_of(each.slice) if each.slice else {}),
            )
            for each in template.devices
        ],
        "provider": json.loads(template.provider),
    }


def _read_taints(taints: list[TaintSpec]) -> tuple[Taint, ...]:
    return tuple(Taint(*each) for each in sorted((each.key, each.value, each.effect) for each in taints))


def _write_taints(taints: tuple[Taint, ...]) -> list[TaintSpec]:
    return [TaintSpec.model_construct(key=each.key, value=each.value, effect=each.effect) for each in taints]
