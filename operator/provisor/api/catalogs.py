"""The Catalog file."""

import re
from collections.abc import Mapping
from typing import Any, Self

from msgspec.structs import asdict
from pydantic import Field, model_validator

from provisor.api.schema import Count, LabelMap, Price, ResourceList, Schema, Time, validate
from provisor.api.slices import SliceSpec
from provisor.api.templates import BinsSpec, repeated
from provisor.api.wire import Body
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.devices import MOST_DEVICES
from provisor.model.errors import InvalidInput
from provisor.model.resources import PODS, Resources, show
from provisor.model.values import EMPTY, FrozenMap

KIND = "Catalog"
MOST_TYPES = 10_000
MOST_OFFERINGS = 200
_KUBELET_PODS = 110


class OfferingEntry(Schema):
    zone: str = Field(min_length=1, max_length=63)
    capacity_type: str = Field(default=keys.ON_DEMAND, min_length=1, max_length=63)
    """`on-demand`, `spot`, `reserved`, or another word of the cloud's."""
    price: Price
    """Per hour."""
    available: bool = True
    """Whether it can be launched."""
    labels: LabelMap = EMPTY
    """Node labels that depend on the place, such as a zone id."""
    remaining: Count | None = None
    """How many more can be had. By default, any number."""
    reservation: str = Field(default="", max_length=63)
    """Tells apart the reserved offerings of one type and zone."""
    total: Count | None = None
    """The most that can run at once, those that do included."""
    starts_at: Time | None = None
    """Nothing is bought before then."""
    ends_at: Time | None = None
    """Nothing is bought from ten minutes before."""
    reclaims: bool = False
    """Whether its machines are taken back at `endsAt`. Otherwise they run on as on-demand."""
    interruption_rate: float = Field(default=0.0, ge=0, le=60, alias="interruptionsPerHour")
    """How often one spot machine is taken back. It is priced in, and the fake cloud does so."""

    def to_model(self) -> Offering:
        return Offering(**{**vars(self), "labels": FrozenMap(self.labels) or EMPTY})


class TypeEntry(Schema):
    name: str = Field(min_length=1, max_length=63)
    labels: LabelMap = EMPTY
    """Node labels. Those for the instance type, zone and capacity type are added."""
    capacity: ResourceList
    """What limits count. `pods` is 110 unless it is given."""
    allocatable: ResourceList = EMPTY
    """What pods can use. A resource that is left out has its capacity."""
    bins: dict[str, BinsSpec] = Field(default_factory=dict)
    """By resource, the groups that its devices come in."""
    attach_limits: dict[str, Count] = Field(default_factory=dict)
    """By CSI driver, how many volumes a node can attach."""
    image: str = ""
    """What a launch would boot. A Machine with another image has drifted."""
    on_request: list[str] = Field(default_factory=list, max_length=32)
    """Resources that a machine has only if it is bought for pods that ask for them."""
    slices: list[SliceSpec] = Field(default_factory=list, max_length=128)
    """What its DRA drivers publish."""
    offerings: list[OfferingEntry] = Field(max_length=MOST_OFFERINGS)
    """Where and how it is sold."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if place := repeated((each.zone, each.capacity_type, each.reservation) for each in self.offerings):
            raise InvalidInput(
                field="offerings", cause=f"{' '.join(place).strip()} comes twice", fix="keep one price"
            )
        if (devices := sum(each.count for each in self.slices)) > MOST_DEVICES:
            cause = f"they have {devices:,} devices, and the limit is {MOST_DEVICES:,}"
            raise InvalidInput(field="slices", cause=cause, fix="list only those that pods claim")
        for name, usable in self.allocatable.items():
            if usable > self.capacity.get(name, usable):
                cause = f"{show(name, usable)} is more than the capacity, {show(name, self.capacity[name])}"
                raise InvalidInput(field=f"allocatable.{name}", cause=cause, fix="check the units of both")
        return self

    def to_model(self) -> InstanceType:
        capacity = {PODS: _KUBELET_PODS, **self.allocatable, **self.capacity}
        return InstanceType(
            self.name,
            Resources.of(capacity),
            Resources.of({**capacity, **self.allocatable}),
            tuple(each.to_model() for each in self.offerings),
            FrozenMap(self.labels),
            FrozenMap({name: each.to_model() for name, each in self.bins.items()}),
            FrozenMap(self.attach_limits),
            self.image,
            tuple(self.on_request),
            tuple(each.to_model() for each in self.slices),
        )


class CatalogFile(Schema):
    """A Catalog lists what a cloud sells. It is a file, and is not applied to a cluster."""

    instance_types: list[TypeEntry] = Field(min_length=1, max_length=MOST_TYPES)
    currency: str = Field(default="USD", pattern="^[A-Z]{3}$")
    """Of all its prices. Nothing is ever converted."""
    prices_as_of: Time | None = None
    """When its prices were published."""
    assumptions: list[str] = Field(default=[], max_length=20)
    """What its source did not say. `plan` shows them beside the cost."""
    any_zone: bool = False
    """Its zones are guesses, so `plan` uses those of the input's Nodes, if there are any."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if name := repeated(each.name for each in self.instance_types):
            raise InvalidInput(field="instanceTypes", cause=f"{name} comes twice", fix="list each type once")
        return self


def read_catalog(body: Mapping[str, Any]) -> Catalog:
    metadata, types = body.get("metadata"), body.get("instanceTypes")
    name = str(metadata.get("name") or "catalog") if isinstance(metadata, dict) else "catalog"
    if isinstance(types, list) and len(types) > MOST_TYPES:
        cause = f"it has {len(types):,} types, and the limit is {MOST_TYPES:,}"
        raise InvalidInput(obj=f"{KIND}/{name}", field="instanceTypes", cause=cause, fix="leave some out")
    content = {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "metadata")}
    try:
        listed = validate(CatalogFile, content, "")
    except InvalidInput as error:
        error.field = re.sub(r"(?<=^instanceTypes)\[(\d+)\]", lambda at: _with_name(types, at), error.field)
        raise error.within(obj=f"{KIND}/{name}") from None
    return Catalog(
        name,
        tuple(each.to_model() for each in listed.instance_types),
        currency=listed.currency,
        prices_as_of=listed.prices_as_of,
        assumptions=tuple(listed.assumptions),
        any_zone=listed.any_zone,
    )


def _with_name(types: Any, index: re.Match[str]) -> str:
    """Nobody counts to the 700th type of a file."""
    entry = [each for each in types if each is not None][int(index[1])]
    return f"{index[0]} ({entry['name']})" if isinstance(entry, dict) and "name" in entry else index[0]


def write_catalog(catalog: Catalog) -> Body:
    about = CatalogFile.model_construct(
        instance_types=[],
        currency=catalog.currency,
        prices_as_of=catalog.prices_as_of,
        assumptions=list(catalog.assumptions),
        any_zone=catalog.any_zone,
    ).brief()
    return {
        "apiVersion": keys.API_VERSION,
        "kind": KIND,
        "metadata": {"name": catalog.name},
        **{key: value for key, value in about.items() if key != "instanceTypes"},
        "instanceTypes": [_write_type(kind) for kind in catalog.types],
    }


def _write_type(kind: InstanceType) -> Body:
    entry = TypeEntry.model_construct(
        name=kind.name,
        labels=kind.labels,
        # Zeros are written out, because a resource that is left out has a default.
        capacity={PODS: 0, **dict.fromkeys(kind.allocatable, 0), **kind.capacity},
        allocatable={**dict.fromkeys(kind.capacity, 0), **kind.allocatable},
        bins={name: BinsSpec.of(each) for name, each in kind.bins.items()},
        attach_limits=kind.attach_limits,
        image=kind.image,
        on_request=list(kind.on_request),
        slices=list(map(SliceSpec.of, kind.slices)),
        offerings=[],
    )
    return {**entry.brief(), "offerings": [_write_offering(each) for each in kind.offerings]}


def _write_offering(offering: Offering) -> Body:
    written: Body = {"zone": offering.zone, "capacityType": offering.capacity_type, "price": offering.price}
    if not offering.available:
        written["available"] = False
    if offering.labels:
        written["labels"] = dict(offering.labels)
    if offering.remaining is not None:
        written["remaining"] = offering.remaining
    rare = (
        offering.reservation,
        offering.starts_at,
        offering.ends_at,
        offering.interruption_rate,
        offering.reclaims,
    )
    if any(rare) or offering.total is not None:
        written |= OfferingEntry.model_construct(**asdict(offering)).brief()
    return written
