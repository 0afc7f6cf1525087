"""Dynamic resource allocation: devices, the classes and claims that select them, and what nodes publish."""

from collections.abc import Callable, Iterable
from itertools import groupby

from msgspec.structs import replace

from provisor.model.labels import NodeTerm
from provisor.model.resources import Resources
from provisor.model.values import EMPTY, FrozenMap, Value

ALL = 0  # the count of a request for every device that it selects
MOST_DEVICES = 1024  # that may be declared for one type
UNCOUNTED = "resourceClaims"  # among `PodSpec.unmodelled`, until the pod's claims have been counted
# The extended resource that counts the same devices as a driver's slices.
KNOWN_DRIVERS = {"gpu.nvidia.com": "nvidia.com/gpu", "gpu.amd.com": "amd.com/gpu"}
OF_A_CLASS = (
    "deviceclass.resource.kubernetes.io/"  # and its name: the extended resource that any class serves
)
DeviceId = tuple[str, str, str]  # driver, pool, name


class Attribute(Value, frozen=True, order=True):
    name: str  # without its domain, where that is the driver's
    type: str  # string, int, bool or version; for a capacity, quantity
    value: str


class Slice(Value, frozen=True):
    """Like devices of one driver. The tuples are sorted."""

    driver: str
    count: int = 1
    attributes: tuple[Attribute, ...] = ()
    capacity: tuple[Attribute, ...] = ()


# Whether a selector takes a device, or else why it fails.
Evaluate = Callable[[str, Slice], bool | str]


def merged(slices: Iterable[Slice]) -> tuple[Slice, ...]:
    """With like neighbours joined."""
    runs = groupby(slices, lambda each: replace(each, count=1))
    return tuple(replace(device, count=sum(each.count for each in run)) for device, run in runs)


def one_by_one(slices: Iterable[Slice]) -> tuple[Slice, ...]:
    return tuple(device for each in slices for device in [replace(each, count=1)] * each.count)


class PublishedDevice(Value, frozen=True):
    name: str
    device: Slice
    tainted: bool = False
    unmodelled: str = ""  # what keeps it from being counted


class ResourceSlice(Value, frozen=True):
    name: str
    driver: str
    pool: str
    node: str  # empty where its devices belong to no one node
    devices: tuple[PublishedDevice, ...] = ()
    generation: int = 0
    slice_count: int = 1  # of its pool


class DeviceClass(Value, frozen=True):
    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    created: float = 0.0


class DeviceRequest(Value, frozen=True):
    """An exact request, or one alternative of `firstAvailable`."""

    name: str  # request, or request/alternative
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int = 1
    admin: bool = False  # it takes no device from others


class MatchAttribute(Value, frozen=True):
    attribute: str
    requests: tuple[str, ...] = ()  # none means all


class ClaimSpec(Value, frozen=True):
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()  # each with its alternatives, in order
    matches: tuple[MatchAttribute, ...] = ()
    unmodelled: tuple[str, ...] = ()


class ResourceClaim(Value, frozen=True):
    spec: ClaimSpec
    devices: tuple[DeviceId, ...] | None = None  # those that it keeps from others; None until it is allocated
    terms: tuple[NodeTerm, ...] = ()  # of its allocation
    deleted: bool = False
    extended_for: str = ""  # the uid of the pod for whose extended resources the scheduler made it


class DeviceObjects(Value, frozen=True):
    """All that a cluster has of them. Claims and templates are by namespace/name."""

    classes: FrozenMap[DeviceClass] = EMPTY
    templates: FrozenMap[ClaimSpec] = EMPTY
    claims: FrozenMap[ResourceClaim] = EMPTY
    slices: tuple[ResourceSlice, ...] = ()


class PodClaim(Value, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    name: str
    claim: str = ""  # the ResourceClaim that it names, or that was made for it
    template: str = ""
    of_group: bool = False  # one claim is made from the template for the pod's whole PodGroup

    def __str__(self) -> str:
        return f"ResourceClaimTemplate {self.template}" if self.template else f"ResourceClaim {self.claim}"


class NodeDevices(Value, frozen=True):
    """What counting has found out about a Node's devices."""

    advertised: Resources  # the Node's own allocatable
    slices: tuple[Slice, ...] = ()  # of its complete pools, without what identifies a single device
    missing: str = ""  # while it starts: a resource that it was bought for, and has none of yet
    short: bool = False  # while it starts: it has some of them, and more may come
    turns: FrozenMap[int] = EMPTY  # by `Counted.claims`, where the order of pods decides who gets a device


class LearnedSlices(Value, frozen=True):
    """What a new node of one type published, where that is not what was declared."""

    at: float
    slices: tuple[Slice, ...] = ()
