"""One fake instance, and the Node that its kubelet reports. Pure."""

from random import Random

from msgspec.structs import replace

from provisor.cloud.fake.faults import Faults
from provisor.model import keys
from provisor.model.catalog import InstanceType, Offering
from provisor.model.cluster import Node
from provisor.model.devices import PublishedDevice, ResourceSlice, Slice, one_by_one
from provisor.model.instances import Failure, Instance, InstanceState, LaunchRequest
from provisor.model.labels import Taint
from provisor.model.resources import MEMORY, Resources, is_extended
from provisor.model.template import as_launched, as_published, node_labels
from provisor.model.values import FrozenMap, Value

PROVIDER_ID_PREFIX = "fake:///"
WARNING_SECONDS = 120.0
_SLICE_DEVICES = 128  # the most that Kubernetes allows


class Record(Value, frozen=True, rename="camel"):
    """All that is kept of an instance. On a cluster this is the spec of a FakeInstance."""

    id: str
    launch_id: str
    provisioner: str  # empty once it is disowned
    instance_type: str
    zone: str
    capacity_type: str
    price: float
    launched_at: float
    visible_at: float
    labels: dict[str, str]
    capacity: dict[str, int]
    allocatable: dict[str, int]
    attach_limits: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    image: str = ""
    ready_at: float | None = None  # when its Node registers; None for never
    devices_at: float | None = None
    cleared_at: float = 0.0  # when its startup taints go
    started: int = 1  # how many instances its launch started
    failures: tuple[Failure, ...] = ()  # why that was fewer than were asked for
    state: InstanceState = InstanceState.RUNNING
    ended_at: float | None = None
    notice: str = ""
    acknowledged: bool = False
    reclaim_at: float | None = None  # when the cloud takes it back
    not_ready: bool = False
    registered: bool = False  # its Node has been created once
    notice_at: float = 0.0  # the notice is not sent before then
    reservation: str = ""
    reserved_until: float | None = None  # after which it runs on as on-demand
    later_price: float = 0.0  # and costs this
    slices: tuple[Slice, ...] = ()  # published at `devices_at`

    @property
    def provider_id(self) -> str:
        return f"{PROVIDER_ID_PREFIX}{self.zone}/{self.id}"

    def state_at(self, now: float) -> InstanceState:
        reclaimed = self.reclaim_at is not None and self.reclaim_at <= now
        return InstanceState.TERMINATED if reclaimed else self.state

    def as_at(self, now: float) -> "Record":
        """With the end of its reservation applied, if that has come."""
        if self.reserved_until is None or now < self.reserved_until:
            return self
        return replace(
            self, capacity_type=keys.ON_DEMAND, price=self.later_price, reservation="", reserved_until=None
        )

    def instance(self, now: float) -> Instance:
        sold = self.as_at(now)
        return Instance(
            self.id,
            self.launch_id,
            self.provisioner,
            self.instance_type,
            self.zone,
            sold.capacity_type,
            self.provider_id,
            self.launched_at,
            self.state_at(now),
            self.image,
            sold.reservation,
        )


def boot(
    name: str, request: LaunchRequest, kind: InstanceType, offering: Offering, faults: Faults, now: float
) -> Record:
    """A new instance of a catalog's type."""
    kind = as_launched(as_published(kind.bought_for(request.requests), request.template), request.template)
    ready_at = now + (faults.boot_seconds or 0.0)
    missing = {MEMORY: int(kind.capacity[MEMORY] * (100 - faults.memory_percent) / 100)}
    startup = request.template.startup_taints
    in_slices = {
        name for each in request.template.devices if each.slice for name in (each.source, each.resource)
    }
    record = Record(
        id=name,
        launch_id=request.id,
        provisioner=request.provisioner,
        instance_type=kind.name,
        zone=offering.zone,
        capacity_type=offering.capacity_type,
        price=offering.price,
        launched_at=now,
        visible_at=now + faults.visibility_seconds,
        labels=node_labels(request.provisioner, request.labels, kind, offering),
        capacity={
            name: amount for name, amount in (kind.capacity - missing).items() if name not in in_slices
        },
        allocatable=dict((kind.allocatable - missing).at_least({})),
        attach_limits=dict(kind.attach_limits),
        taints=tuple(taint for taint in request.taints if taint not in startup),
        startup_taints=tuple(taint for taint in request.taints if taint in startup),
        image=kind.image,
        ready_at=ready_at,
        devices_at=None if faults.never_devices else ready_at + faults.device_seconds,
        cleared_at=ready_at + faults.startup_taint_seconds,
        reservation=offering.reservation,
        slices=kind.slices,
    )
    if offering.capacity_type == keys.SPOT and (
        rate := offering.interruption_rate + faults.interruptions_per_hour
    ):
        warned_at = now + lifetime(name, rate)
        return replace(
            record, notice="SpotInterruption", notice_at=warned_at, reclaim_at=warned_at + WARNING_SECONDS
        )
    if offering.reclaims:
        return replace(record, reclaim_at=offering.ends_at)
    later = kind.offering(offering.zone, keys.ON_DEMAND)
    if offering.capacity_type == keys.RESERVED_CAPACITY and offering.ends_at:
        return replace(record, reserved_until=offering.ends_at, later_price=later.price if later else 0.0)
    return record


def lifetime(name: str, rate: float) -> float:
    """The seconds until an instance is warned. They follow from its name, so that a replay is exact."""
    return Random(name).expovariate(rate / 3600)


def node_of(record: Record, now: float) -> Node | None:
    """The Node as the kubelet would register it now; None while it boots, and once it is terminated."""
    state = record.state_at(now)
    if record.ready_at is None or now < record.ready_at or state == InstanceState.TERMINATED:
        return None
    node = Node(
        record.id,
        FrozenMap(record.labels | {keys.HOSTNAME: record.id}),
        Resources(record.allocatable),
        Resources(record.capacity),
        record.taints + (record.startup_taints if now < record.cleared_at else ()),
        attach_limits=FrozenMap(record.attach_limits),
        provider_id=record.provider_id,
        ready=state == InstanceState.RUNNING and not record.not_ready,
        ready_changed=record.ready_at,
        uid=record.id,
        created=record.ready_at,
    )
    if record.devices_at is not None and now >= record.devices_at:
        return node
    return replace(node, allocatable=_bare(node.allocatable), capacity=_bare(node.capacity))


def slices_of(record: Record, now: float) -> list[ResourceSlice]:
    """What the instance's DRA drivers have published by now: one pool each, named for the Node."""
    found, published = [], record.devices_at is not None and now >= record.devices_at
    for driver in dict.fromkeys(each.driver for each in record.slices if published):
        own = one_by_one(each for each in record.slices if each.driver == driver)
        devices = tuple(PublishedDevice(f"device-{at}", each) for at, each in enumerate(own))
        starts = range(0, len(devices), _SLICE_DEVICES)
        found += [
            ResourceSlice(
                f"{record.id}-{driver.lower()}-{at}", driver, record.id, record.id,
                devices[start : start + _SLICE_DEVICES], 1, len(starts),
            )
            for at, start in enumerate(starts)
        ]  # fmt: skip
    return found


def _bare(resources: Resources) -> Resources:
    return Resources({name: amount for name, amount in resources.items() if not is_extended(name)})
