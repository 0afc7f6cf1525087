"""The slices that a Catalog or a Provisioner declares, and those that a Provisioner has learned."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from provisor.api import cel, units
from provisor.api.devices import described, write_facts
from provisor.api.schema import QUANTITY, Schema, Time, coded
from provisor.model.devices import MOST_DEVICES, LearnedSlices, Slice
from provisor.model.errors import InvalidInput

Driver = Annotated[
    str, Field(min_length=1, max_length=63, pattern=r"^[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?$")
]


def _quantity(value: object) -> str:
    units.milli(value)
    return str(value)


class AttributeSpec(Schema):
    string: str | None = None
    number: Annotated[int, Field(strict=True)] | None = Field(default=None, alias="int")
    truth: Annotated[bool, Field(strict=True)] | None = Field(default=None, alias="bool")
    version: str | None = None
    """Like 8.0.0."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.dump()) != 1:
            raise InvalidInput(
                cause="it needs exactly one value", fix="give one of string, int, bool or version"
            )
        if not -(2**63) <= (self.number or 0) < 2**63:
            raise InvalidInput(
                field="int", cause="it is out of range", fix="use a number that fits in 64 bits"
            )
        if self.version is not None and not cel.is_version(self.version):
            cause = f"{units.quoted(self.version)} is not a semantic version"
            raise InvalidInput(field="version", cause=cause, fix="write three numbers, like 8.0.0")
        return self


class CapacitySpec(Schema):
    value: Annotated[str, coded(_quantity, str, **QUANTITY)]


class Facts(Schema):
    attributes: dict[str, AttributeSpec] = Field(default={}, max_length=32)
    """Of each device, as in a ResourceSlice. A name with no domain has the driver's."""
    capacity: dict[str, CapacitySpec] = Field(default={}, max_length=32)
    """Of each device, as in a ResourceSlice."""

    def slice(self, driver: str, count: int = 1) -> Slice:
        attributes = {name: next(iter(each.dump().items())) for name, each in self.attributes.items()}
        return described(
            driver, count, attributes, {name: each.value for name, each in self.capacity.items()}
        )


def fields_of(device: Slice) -> dict[str, Any]:
    """The driver, and the fields of `Facts`."""
    facts = write_facts(device)
    return {
        "driver": device.driver,
        "attributes": {
            name: AttributeSpec.model_construct(**each) for name, each in facts.get("attributes", {}).items()
        },
        "capacity": {
            name: CapacitySpec.model_construct(**each) for name, each in facts.get("capacity", {}).items()
        },
    }


class SliceSpec(Facts):
    driver: Driver
    """The DRA driver that publishes the devices."""
    count: Annotated[int, Field(strict=True, ge=1, le=MOST_DEVICES)] = 1
    """How many like devices there are."""

    def to_model(self) -> Slice:
        return self.slice(self.driver, self.count)

    @classmethod
    def of(cls, devices: Slice) -> Self:
        return cls.model_construct(count=devices.count, **fields_of(devices))


class LearnedSlicesStatus(Schema):
    at: Time
    """When it last changed."""
    slices: list[SliceSpec] = Field(default=[])
    """Without the values that name one device, such as its UUID."""

    def to_model(self) -> LearnedSlices:
        return LearnedSlices(self.at, tuple(each.to_model() for each in self.slices))

    @classmethod
    def of(cls, learned: LearnedSlices) -> Self:
        return cls.model_construct(at=learned.at, slices=list(map(SliceSpec.of, learned.slices)))
