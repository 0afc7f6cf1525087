"""What a region sells: its types, where they are offered, and at what price."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from msgspec.structs import replace

from provisor.cloud.ec2 import prices, shapes
from provisor.cloud.ec2.aws import Aws, partition_of, where
from provisor.cloud.ec2.cache import Cache
from provisor.cloud.ec2.nodes import Nodes
from provisor.cloud.ec2.prices import Prices
from provisor.cloud.ec2.reservations import Reservation
from provisor.cloud.ec2.shapes import Shape
from provisor.cloud.ec2.spec import Spec
from provisor.cloud.provider import Clock, CloudError, Options
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering, Scope
from provisor.model.errors import InvalidInput
from provisor.model.instances import Failure, FailureKind
from provisor.model.labels import Labels
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY
from provisor.model.template import Kubelet
from provisor.model.values import EMPTY, FrozenMap

T = TypeVar("T")
_HALF_DAY, _SPOT_SECONDS, _FILE_SECONDS = 43_200.0, 900.0, 60.0
_ZONE_ID_LABEL = "topology.k8s.aws/zone-id"
# The EBS driver sets this one, and the volumes that it made long ago still select on it.
_EBS_ZONE_LABEL = "topology.ebs.csi.aws.com/zone"


@dataclass(frozen=True)
class Market:
    region: str
    shapes: Mapping[str, Shape]
    zones: Mapping[str, Labels]  # with the labels of a node there
    offered: Mapping[str, frozenset[str]]  # type -> zones
    listed: Prices
    spot: Prices
    own: Prices
    failures: tuple[str, ...]  # of the sources that it does without

    def price(self, name: str, zone: str, capacity_type: str) -> float | None:
        exact, anywhere = Scope(name, zone, capacity_type), Scope(name, "", capacity_type)
        return (
            self.own.get(exact) or self.own.get(anywhere) or self.spot.get(exact) or self.listed.get(anywhere)
        )

    def catalog(self, *, metal: bool) -> Catalog:
        """All of it, as nodes with the default disk and kubelet."""
        everywhere, plain = dict.fromkeys(self.zones, True), Nodes(Spec.model_construct(), Kubelet())
        return self.narrowed(plain, everywhere, lambda e: "" if metal or not e.metal else None)

    def narrowed(
        self,
        nodes: Nodes,
        zones: Mapping[str, bool],
        image: Callable[[Shape], str | None],
        reservations: Sequence[Reservation] = (),
        labels: Labels = EMPTY,
    ) -> Catalog:
        """`zones` says whether each can take an instance now. A type whose `image` is None is left out."""
        priced, usable, types = self._priced(), FrozenMap(zones), []
        for name, shape in sorted(self.shapes.items()):
            offerings = self._offerings(name, usable) if name in priced else ()
            offerings += tuple(
                each.offering(self.zones[each.zone], open=zones[each.zone])
                for each in reservations
                if each.instance_type == name
            )
            if not offerings or not nodes.suits(shape) or (booted := image(shape)) is None:
                continue
            capacity, allocatable = nodes.size(shape)
            if all(allocatable[each] for each in (CPU, MEMORY, EPHEMERAL_STORAGE)):
                types.append(
                    InstanceType(
                        name,
                        capacity,
                        allocatable,
                        offerings,
                        FrozenMap(self._labels[name] | labels) if labels else self._labels[name],
                        attach_limits=nodes.attach_limits(shape),
                        image=booted,
                        on_request=nodes.on_request(shape),
                        slices=shape.slices,
                    )
                )
        currency = "CNY" if partition_of(self.region) == "aws-cn" else "USD"
        return Catalog(f"ec2-{self.region}", tuple(types), currency=currency)

    @cached_property
    def _labels(self) -> dict[str, Labels]:
        return {
            name: FrozenMap({**shape.labels, keys.REGION: self.region}) for name, shape in self.shapes.items()
        }

    @cached_property
    def _sold(self) -> dict[tuple[str, FrozenMap[bool]], tuple[Offering, ...]]:
        return {}

    def _offerings(self, name: str, zones: FrozenMap[bool]) -> tuple[Offering, ...]:
        """A type's offerings in some zones. Provisioners share them, since they are most of a catalog."""
        if (name, zones) not in self._sold:
            self._sold[name, zones] = tuple(
                Offering(zone, capacity_type, price, zones[zone], self.zones[zone])
                for zone in sorted(self.offered[name] & zones.keys())
                for capacity_type in self.shapes[name].capacity_types
                if (price := self.price(name, zone, capacity_type))
            )
        return self._sold[name, zones]

    def remarks(self) -> list[str]:
        """What the user should know of the gaps in it."""
        unpriced = sorted((self.shapes.keys() & self.offered.keys()) - self._priced())
        unknown = sorted({scope.instance_type for scope in self.own} - self.shapes.keys())
        elsewhere = sorted({scope.zone for scope in self.own} - self.zones.keys() - {""})
        gaps = {
            "instance types left out because they have no price": unpriced,
            f"names in the price file that are no Linux instance type in {self.region}": unknown,
            f"zones in the price file that are not in {self.region}": elsewhere,
        }
        return [
            *self.failures,
            *(f"{gap} ({len(each)}): {', '.join(each)}" for gap, each in gaps.items() if each),
        ]

    def _priced(self) -> set[str]:
        # A spot price alone is not trusted: nothing says what the type may come to cost.
        return {scope.instance_type for scope in (*self.listed, *self.own)} & self.offered.keys()


class MarketReader:
    def __init__(self, aws: Aws, cache: Cache, clock: Clock, options: Options) -> None:
        self._aws, self._cache, self._clock = aws, cache, clock
        self._price_file, self._isolated = options.values.get("prices", ""), options.switch("isolated")
        if self._isolated and not self._price_file:
            cause = "without the Pricing API, nothing says what an instance costs"
            raise InvalidInput(field="isolated", cause=cause, fix="give a price file too")
        self.own_prices()

    def own_prices(self) -> Prices:
        read = partial(prices.read_price_file, self._price_file)
        return self._cache.get("price-file", _FILE_SECONDS, read) if self._price_file else {}

    def zones(self) -> dict[str, Labels]:
        return self._cache.get("zones", _HALF_DAY, self._zones)

    def shapes(self) -> dict[str, Shape]:
        return self._cache.get("instance-types", _HALF_DAY, self._shapes)

    def read(self) -> Market:
        """Raises CloudError while a source that it cannot do without has never answered."""
        zones, kinds, own = self.zones(), self.shapes(), self.own_prices()
        offered = self._cache.get("offerings", _HALF_DAY, self._offered)
        failures, listed, spot = [], Prices(), Prices()
        try:
            if not self._isolated:
                read = partial(prices.list_prices, self._aws)
                listed = self._cache.get("list-prices", _HALF_DAY, read, optional=bool(own))
        except CloudError as error:
            if not own:
                raise CloudError(replace(error.failure, message=f"{error}; or give a price file")) from error
            failures.append(f"only the price file gives on-demand prices: {error}")
        try:
            spot = self._cache.get("spot-prices", _SPOT_SECONDS, self._spot, optional=True)
        except CloudError as error:
            failures.append(f"spot offerings are left out: {error}")
        return Market(self._aws.region, kinds, zones, offered, listed, spot, own, tuple(failures))

    def _spot(self) -> Prices:
        return prices.spot_prices(self._aws, self._clock())

    def _zones(self) -> dict[str, Labels]:
        # Local and Wavelength Zones have prices of their own, which the region's would misstate.
        filters = [where("zone-type", "availability-zone")]
        found = self._aws.call("ec2:DescribeAvailabilityZones", Filters=filters)["AvailabilityZones"]
        return {
            zone["ZoneName"]: FrozenMap({_ZONE_ID_LABEL: zone["ZoneId"], _EBS_ZONE_LABEL: zone["ZoneName"]})
            for zone in self._some("zones", found)
        }

    def _shapes(self) -> dict[str, Shape]:
        found = self._aws.pages("ec2:DescribeInstanceTypes", "InstanceTypes", MaxResults=100)
        usable = [shape for shape in map(shapes.read_shape, found) if shape]
        return {shape.name: shape for shape in self._some("instance types", usable)}

    def _offered(self) -> dict[str, frozenset[str]]:
        zones = defaultdict(set)
        found = self._aws.pages(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            MaxResults=1000,
        )
        for offering in self._some("offerings", list(found)):
            zones[offering["InstanceType"]].add(offering["Location"])
        return {name: frozenset(each) for name, each in zones.items()}

    def _some(self, what: str, found: list[T]) -> list[T]:
        """No region is empty, so an empty answer must not replace the last good one."""
        if not found:
            message = f"EC2 lists no {what} in {self._aws.region}; check --region"
            raise CloudError(Failure(FailureKind.CONFIG, "EmptyRegion", message))
        return found
