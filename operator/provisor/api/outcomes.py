"""The status fields that record what was tried: evictions under way, setbacks, back-offs and measurements."""

from typing import Self

from msgspec.structs import asdict

from provisor.api.schema import Count, ResourceList, Schema, Time
from provisor.model.disruption import Cause, Eviction, EvictionCount
from provisor.model.outcomes import Backoff, Setback, Tried
from provisor.model.provisioners import Measurement
from provisor.model.resources import Resources
from provisor.model.values import EMPTY


class EvictionStatus(Schema):
    uid: str
    name: str
    workload: str
    """The `namespace/Kind/name` of the pod's controller."""
    shape: str
    """The workload, with a digest of what the pod asked of a node."""
    at: Time
    deadline: Time
    """When its successor must have a node."""
    reserved: str = ""
    """The Machine that keeps room for the successor."""
    replicas: Count = 0
    """How many pods the workload had, if its controller is neither a ReplicaSet nor a StatefulSet."""
    ready: Count = 0
    """How many of the workload's pods were Ready. No more of them are evicted until as many are again."""
    start_first: bool = False
    """Whether the pod is evicted only once its successor is Ready."""

    def to_model(self) -> Eviction:
        return Eviction(**dict(self))

    @classmethod
    def of(cls, eviction: Eviction) -> Self:
        return cls.model_construct(**asdict(eviction))


class EvictionCountStatus(Schema):
    at: Time
    reason: Cause
    pods: Count

    def to_model(self) -> EvictionCount:
        return EvictionCount(self.at, self.reason, self.pods)

    @classmethod
    def of(cls, count: EvictionCount) -> Self:
        return cls.model_construct(at=count.at, reason=count.cause, pods=count.pods)


class SetbackStatus(Schema):
    tried: Tried
    workload: str
    at: Time
    reason: str = ""
    replicas: Count = 0
    """How many pods the workload had, if a successor never came and its controller states no count."""

    def to_model(self) -> Setback:
        return Setback(**dict(self))

    @classmethod
    def of(cls, setback: Setback) -> Self:
        return cls.model_construct(**asdict(setback))


class BackoffStatus(Schema):
    tried: Tried
    """What did not help, and now waits."""
    workload: str
    """`namespace/Kind/name`; for a purchase, then `#` and a digest of what its pods ask of a node."""
    failures: Count
    """The wait grows with them. Each success halves them."""
    since: Time
    until: Time
    reason: str = ""
    replicas: Count = 0
    """Until the workload has this many pods again, or a new one, none of its pods is evicted."""

    def to_model(self) -> Backoff:
        return Backoff(**dict(self))

    @classmethod
    def of(cls, backoff: Backoff) -> Self:
        return cls.model_construct(**asdict(backoff))


class MeasurementStatus(Schema):
    at: Time
    """When it last changed."""
    overhead: ResourceList = EMPTY
    """What static pods and unforeseen daemons request on a new node."""
    devices: ResourceList = EMPTY
    """How many devices a new node advertised, where that was fewer than declared."""

    def to_model(self) -> Measurement:
        return Measurement(self.at, Resources.of(self.overhead), Resources.of(self.devices))

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        return cls.model_construct(**asdict(measurement))
