"""What a Provisioner stamps on its nodes, and the node that results."""

from collections.abc import Mapping

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Bins, InstanceType, Offering
from provisor.model.devices import KNOWN_DRIVERS, MOST_DEVICES, Attribute, Slice
from provisor.model.labels import Labels, Taint
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, NOTHING, PODS, Resources
from provisor.model.values import EMPTY, FrozenMap, Value

_EVICTION_SIGNALS = {"memory.available": MEMORY, "nodefs.available": EPHEMERAL_STORAGE}


class Threshold(Value, frozen=True):
    """An eviction threshold: an amount, or a percentage of capacity."""

    amount: int = 0
    percent: float | None = None

    def of(self, capacity: int) -> int:
        return self.amount if self.percent is None else int(capacity * self.percent / 100)


class Kubelet(Value, frozen=True):
    max_pods: int | None = None
    pods_per_core: int | None = None
    kube_reserved: Resources = NOTHING
    system_reserved: Resources = NOTHING
    eviction_hard: FrozenMap[Threshold] = EMPTY  # by signal, such as memory.available
    cluster_dns: tuple[str, ...] = ()
    # These do not change what a node holds.
    eviction_soft: FrozenMap[Threshold] = EMPTY
    eviction_soft_grace: FrozenMap[float] = EMPTY  # seconds, by signal
    eviction_max_pod_grace: int | None = None
    image_gc_high: int | None = None  # percent
    image_gc_low: int | None = None
    cpu_cfs_quota: bool | None = None


class Device(Value, frozen=True):
    """How a node advertises a device. It applies to the types that have `source`."""

    resource: str
    source: str  # the catalog's resource that it is made from; often `resource` itself
    replicas: int = 1  # advertised per unit of the source: time slices or partitions
    bins: Bins | None = None
    slice: Slice | None = None  # a DRA driver publishes the devices, and no plugin advertises them


class Template(Value, frozen=True):
    """A Machine whose template differs from its Provisioner's has drifted. Tuples are kept sorted."""

    labels: Labels = EMPTY
    annotations: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    kubelet: Kubelet = Kubelet()
    devices: tuple[Device, ...] = ()
    provider: str = "{}"  # spec.provider, as JSON with sorted keys


def node_labels(
    provisioner: str, own: Mapping[str, str], kind: InstanceType, offering: Offering
) -> dict[str, str]:
    """The labels of a node, but for its hostname. `own` is the template's and those the solver chose."""
    labels = {
        keys.OS: "linux",
        **own,
        **kind.labels,
        **offering.labels,
        keys.ZONE: offering.zone,
        keys.INSTANCE_TYPE: kind.name,
        keys.CAPACITY_TYPE: offering.capacity_type,
        keys.PROVISIONER: provisioner,
    }
    return {alias: labels[key] for alias, key in keys.ALIASES.items() if key in labels} | labels


def as_launched(kind: InstanceType, template: Template) -> InstanceType:
    """A catalog's type with the template's kubelet settings and devices applied. Apply it once."""
    if template.kubelet == Kubelet() and not template.devices:
        return kind
    capacity, allocatable, bins = dict(kind.capacity), dict(kind.allocatable), dict(kind.bins)
    _apply_kubelet(template.kubelet, capacity, allocatable)
    present = [device for device in template.devices if kind.capacity[device.source] and not device.slice]
    for device in present:
        capacity.pop(device.source, None)
        allocatable.pop(device.source, None)
    for device in present:
        capacity[device.resource] = kind.capacity[device.source] * device.replicas
        allocatable[device.resource] = kind.allocatable[device.source] * device.replicas
        if device.bins:
            bins[device.resource] = device.bins
    launched = replace(
        kind,
        capacity=Resources.of(capacity),
        allocatable=Resources.of(allocatable),
        bins=FrozenMap(bins) or EMPTY,
    )
    return kind if launched == kind else launched  # A provider may have applied the settings already.


def as_published(kind: InstanceType, template: Template) -> InstanceType:
    """A catalog's type with the slices that the template's devices give it. Apply it before `as_launched`."""
    capacity, allocatable, slices = dict(kind.capacity), dict(kind.allocatable), kind.slices
    for device in (each for each in template.devices if kind.capacity[each.source]):
        if (declared := device.slice) is None:
            slices = tuple(each for each in slices if KNOWN_DRIVERS.get(each.driver) != device.source)
            continue
        count = min(MOST_DEVICES, kind.capacity[device.source] * device.replicas)
        listed = [each for each in kind.slices if each.driver == declared.driver]
        if sum(each.count for each in listed) != count:
            listed = [Slice(declared.driver, count)]
        own = (
            Slice(
                e.driver,
                e.count,
                _over(declared.attributes, e.attributes),
                _over(declared.capacity, e.capacity),
            )
            for e in listed
        )
        kept = (
            e for e in slices if e.driver != declared.driver and KNOWN_DRIVERS.get(e.driver) != device.source
        )
        slices = (*kept, *own)
        allocatable.pop(device.source, None)
        capacity[device.resource] = count
    published = replace(kind, capacity=Resources(capacity), allocatable=Resources(allocatable), slices=slices)
    return kind if published == kind else published


def _over(upper: tuple[Attribute, ...], lower: tuple[Attribute, ...]) -> tuple[Attribute, ...]:
    return tuple(sorted({each.name: each for each in (*lower, *upper)}.values()))


def _apply_kubelet(kubelet: Kubelet, capacity: dict[str, int], allocatable: dict[str, int]) -> None:
    if kubelet.max_pods is not None:
        capacity[PODS] = allocatable[PODS] = kubelet.max_pods
    if kubelet.pods_per_core:
        most = kubelet.pods_per_core * max(1, capacity.get(CPU, 0) // 1000)
        capacity[PODS] = allocatable[PODS] = min(allocatable.get(PODS, 0), most)
    thresholds = {
        name: kubelet.eviction_hard[signal].of(capacity.get(name, 0))
        for signal, name in _EVICTION_SIGNALS.items()
        if signal in kubelet.eviction_hard
    }
    # A provider may have taken the reservations off already, so they cap allocatable and are not subtracted.
    for name, held in (kubelet.kube_reserved + kubelet.system_reserved + thresholds).items():
        if name in allocatable:
            allocatable[name] = max(0, min(allocatable[name], capacity.get(name, 0) - held))
