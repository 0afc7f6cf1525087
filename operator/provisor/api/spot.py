"""A Provisioner's `spot`, and the interruptions in its status."""

from typing import Self

from msgspec.structs import asdict
from pydantic import Field

from provisor.api.schema import Schema, Time
from provisor.api.spare import Percent
from provisor.model.spot import Interruptions, SpotCaps


class SpotSpec(Schema):
    max_share: Percent = SpotCaps().share
    """The most of its machines' CPU that may be spot."""
    max_pool_share: Percent = SpotCaps().pool_share
    """The most that may be spot of one type in one zone. Such a pool may always have one machine."""

    def to_model(self) -> SpotCaps:
        return SpotCaps(self.max_share, self.max_pool_share)

    @classmethod
    def of(cls, caps: SpotCaps) -> Self:
        return cls.model_construct(max_share=caps.share, max_pool_share=caps.pool_share)


class InterruptionsStatus(Schema):
    instance_type: str
    zone: str
    count: float = Field(ge=0)
    """Interruptions. Like `machineHours`, it halves in 12 hours."""
    machine_hours: float = Field(ge=0)
    at: Time
    """Up to when they are counted."""
    instances: list[str] = Field(default=[])
    """Those in `count` that still have a Machine."""

    def to_model(self) -> Interruptions:
        return Interruptions(**{**dict(self), "instances": tuple(self.instances)})

    @classmethod
    def of(cls, record: Interruptions) -> Self:
        return cls.model_construct(**{**asdict(record), "instances": list(record.instances)})
