"""What a cloud sells."""

from functools import cached_property

from provisor.model import keys
from provisor.model.derived import Derived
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


class InstanceType(Value, frozen=True):
    name: str
    capacity: Resources = NOTHING
    allocatable: Resources = NOTHING
    offerings: tuple[Offering, ...] = ()
    labels: Labels = EMPTY
    bins: FrozenMap[Bins] = EMPTY  # on top of KNOWN_BINS
    attach_limits: FrozenMap[int] = EMPTY  # CSI driver -> volumes
    image: str = ""  # what a launch would boot now; a Machine with another image has drifted

    def offering(self, zone: str, capacity_type: str) -> Offering | None:
        return next(
            (each for each in self.offerings if each.zone == zone and each.capacity_type == capacity_type),
            None,
        )


class Catalog(Value, frozen=True, dict=True, gc=True):
    name: str
    types: tuple[InstanceType, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, InstanceType]:
        return {kind.name: kind for kind in self.types}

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
