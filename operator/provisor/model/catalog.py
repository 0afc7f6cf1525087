"""What a cloud sells."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.derived import Derived
from provisor.model.devices import Slice
from provisor.model.labels import Labels
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value


class Bins(Value, frozen=True):
    """A device resource that comes in groups, such as rings of cards or chips of cores.

    A request of at most `size` lies within one bin; a larger one takes whole bins.
    """

    size: int
    requests: tuple[int, ...] = ()  # the requests that are valid below `size`; none means any

    def allows(self, amount: int) -> bool:
        if amount >= self.size:
            return amount % self.size == 0
        return not self.requests or amount in self.requests


# Used wherever neither the catalog nor the Provisioner declares bins for the resource.
KNOWN_BINS: FrozenMap[Bins] = FrozenMap(
    {"huawei.com/Ascend910": Bins(4, (1, 2)), "huawei.com/npu-core": Bins(8, (1, 2, 4))}
)


class Offering(Value, frozen=True):
    zone: str
    capacity_type: str = keys.ON_DEMAND
    price: float = 0.0
    available: bool = True
    labels: Labels = EMPTY  # labels that depend on the place, such as a zone id
    remaining: int | None = None  # how many more can be had, where the cloud says
    reservation: str = ""  # tells apart the reserved offerings of one type and zone
    total: int | None = None  # the most that can run at once, which tells what is left between two readings
    starts_at: float | None = None
    ends_at: float | None = None
    reclaims: bool = False  # at `ends_at` its machines are taken back; otherwise they go on as on-demand
    interruption_rate: float = 0.0  # of spot: for each machine and hour


class InstanceType(Value, frozen=True):
    name: str
    capacity: Resources = NOTHING
    allocatable: Resources = NOTHING
    offerings: tuple[Offering, ...] = ()
    labels: Labels = EMPTY
    bins: FrozenMap[Bins] = EMPTY  # on top of KNOWN_BINS
    attach_limits: FrozenMap[int] = EMPTY  # CSI driver -> volumes
    image: str = ""  # what a launch would boot now; a Machine with another image has drifted
    on_request: tuple[str, ...] = ()  # resources that a machine has only if it is bought for pods that ask
    slices: tuple[Slice, ...] = ()  # what its DRA drivers publish

    def offering(self, zone: str, capacity_type: str, reservation: str = "") -> Offering | None:
        alike = (each for each in self.offerings if each.zone == zone and each.capacity_type == capacity_type)
        return next((each for each in alike if reservation in ("", each.reservation)), None)

    def bought_for(self, requests: Resources) -> "InstanceType":
        """Without the resources that come on request, and that these requests do not name."""
        if not (absent := [name for name in self.on_request if not requests[name]]):
            return self
        capacity, allocatable = (
            Resources({name: amount for name, amount in each.items() if name not in absent})
            for each in (self.capacity, self.allocatable)
        )
        return replace(self, capacity=capacity, allocatable=allocatable)


class Catalog(Value, frozen=True, dict=True, gc=True):
    name: str
    types: tuple[InstanceType, ...] = ()
    remarks: tuple[str, ...] = ()  # what the Provisioner asks for and cannot have, each with its fix
    currency: str = "USD"
    prices_as_of: float | None = None
    assumptions: tuple[str, ...] = ()  # what its source did not say
    any_zone: bool = False  # its source names no zones, so those of a cluster may take their place

    def in_zones(self, zones: Sequence[str]) -> "Catalog":
        """With what each type sells in its first zone sold in each of these instead."""

        def moved(kind: InstanceType) -> InstanceType:
            sold = [each for each in kind.offerings if each.zone == kind.offerings[0].zone]
            offerings = (replace(each, zone=zone, labels=EMPTY) for zone in zones for each in sold)
            return replace(kind, offerings=tuple(offerings))

        return replace(self, types=tuple(map(moved, self.types)))

    @cached_property
    def by_name(self) -> dict[str, InstanceType]:
        return {kind.name: kind for kind in self.types}

    @cached_property
    def label_keys(self) -> frozenset[str]:
        return frozenset(key for kind in self.types for key in kind.labels)

    def offering(self, choice: "Choice") -> Offering | None:
        kind = self.by_name.get(choice.instance_type)
        return kind.offering(choice.zone, choice.capacity_type, choice.reservation) if kind else None

    @cached_property
    def derived(self) -> Derived:
        """Whatever is worked out from this catalog is kept here, and so goes when the catalog does."""
        return Derived()


class Choice(Value, frozen=True):
    """One way to launch a Machine."""

    instance_type: str
    zone: str
    capacity_type: str
    price: float
    reservation: str = ""

    @property
    def place(self) -> tuple[str, str, str]:
        return self.instance_type, self.zone, self.capacity_type


class Scope(Value, frozen=True):
    """A set of offerings. An empty field matches everything."""

    instance_type: str = ""
    zone: str = ""
    capacity_type: str = ""

    def covers(self, instance_type: str, zone: str, capacity_type: str) -> bool:
        return (
            self.instance_type in ("", instance_type)
            and self.zone in ("", zone)
            and self.capacity_type in ("", capacity_type)
        )
