"""The Machine resource."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Self

import msgspec
from pydantic import Field

from provisor.api import units
from provisor.api.disruption import DisruptionStatus
from provisor.api.outcomes import EvictionStatus, SetbackStatus
from provisor.api.schema import (
    Column,
    Conditions,
    Count,
    Crd,
    Price,
    ResourceList,
    Schema,
    Time,
    read_metadata,
    rules,
    validate,
)
from provisor.api.templates import TemplateSpec, template_fields
from provisor.api.wire import Body
from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.machines import Batch, Machine, MachineStatus, Phase, PlannedPod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.template import Template
from provisor.model.values import EMPTY, FrozenMap

_TIMES = (
    "launched_at",
    "registered_at",
    "initialized_at",
    "reserved_at",
    "released_at",
    "ready_at",
    "pods_changed_at",
    "overdue_at",
    "drifted_at",
)


class OfferingSpec(Schema):
    instance_type: str
    zone: str
    capacity_type: str
    price: Price
    """Per hour."""
    reservation: str = ""
    """The cloud's name for it, if it is reserved."""

    def to_model(self) -> Choice:
        return _choice(self.instance_type, self.zone, self.capacity_type, self.price, self.reservation)

    @classmethod
    @lru_cache(maxsize=4096)
    def of(cls, choice: Choice) -> Self:
        return cls.model_construct(**msgspec.structs.asdict(choice))


# Thousands of Machines list the same few offerings.
_choice = lru_cache(maxsize=16384)(Choice)


class PlannedPodSpec(Schema):
    namespace: str
    name: str
    uid: str
    order: Count = 0
    """Its place in the plan, across Machines."""


class BatchSpec(Schema):
    id: str
    """Makes the call safe to repeat."""
    count: Count = 1
    min_count: Count = 1
    """Start none unless this many can start."""


class MachineSpec(Schema):
    provisioner: Annotated[
        str, Field(min_length=1, max_length=253), rules(("self == oldSelf", "is immutable"))
    ]
    """The Provisioner that bought it."""
    offerings: list[OfferingSpec]
    """The ways to launch it, cheapest first. Each holds the planned pods and keeps within the limits."""
    pods: list[PlannedPodSpec] = Field(default=[])
    """The pods that it keeps room for."""
    requests: ResourceList = EMPTY
    """What those pods and the daemons request."""
    labels: dict[str, str] = Field(default={})
    """Node labels that the solver chose, on top of the template's."""
    template: TemplateSpec | None = None
    """The Provisioner's node settings when it was bought. If they differ now, the Machine has drifted."""
    batch: BatchSpec | None = None
    """The launch call that it shares with like Machines."""
    group: str = ""
    """The `namespace/name` of the gang that it was bought for."""
    replaces: list[str] = Field(default=[])
    """The Machines whose pods it was bought to take over."""
    workloads: list[str] = Field(default=[])
    """The workloads of the planned pods, as `status.backoffs` of a Provisioner names them."""


class Status(Schema):
    phase: Phase = Phase.PENDING
    reason: str | None = None
    """What it waits for, or why it is going."""
    message: str | None = None
    launched: OfferingSpec | None = None
    """What the cloud launched, and its price."""
    instance_id: str = Field(default="", alias="instanceID")
    provider_id: str = Field(default="", alias="providerID")
    """The `spec.providerID` of its Node."""
    node_name: str = ""
    image: str = ""
    """What it booted."""
    capacity: ResourceList = EMPTY
    allocatable: ResourceList = EMPTY
    launched_at: Time | None = None
    registered_at: Time | None = None
    """When its Node appeared."""
    initialized_at: Time | None = None
    """When the Node was Ready, rid of its startup taints, and advertised its devices."""
    reserved_at: Time | None = None
    """When it began to be kept for its planned pods."""
    released_at: Time | None = None
    """When the last planned pod was let in."""
    ready_at: Time | None = None
    """When it was opened to all pods."""
    pods_changed_at: Time | None = None
    """When a pod last came or went."""
    overdue_at: Time | None = None
    """When a write of its Node was found to be past its deadline."""
    disruption: DisruptionStatus | None = None
    """Its part in a move that is under way."""
    pods_digest: str = ""
    """Of the pods that it had at `podsChangedAt`."""
    evictions: list[EvictionStatus] = Field(default=[])
    """The pods that a move evicts from it, until their successors run."""
    setbacks: list[SetbackStatus] = Field(default=[])
    """The workloads that its purchase, or an eviction from it, did not help."""
    drifted_at: Time | None = None
    drift: str = ""
    """How it differs from what its Provisioner would launch now, even while nothing may replace it."""
    conditions: Conditions = Field(default=[])
    """`Launched`, `Registered`, `Initialized` and `Ready`; and `Drifted`, while that is true."""


CRD = Crd(
    "Machine",
    "machines",
    "pvm",
    False,
    "A Machine is one instance, from the decision to buy it until it is terminated. provisor writes it; "
    "deleting it drains its node and terminates its instance.",
    MachineSpec,
    Status,
    (
        Column("Type", "string", ".status.launched.instanceType"),
        Column("Capacity", "string", ".status.launched.capacityType"),
        Column("Zone", "string", ".status.launched.zone"),
        Column("Phase", "string", ".status.phase"),
        Column("Node", "string", ".status.nodeName"),
        Column("Cost/h", "number", ".status.launched.price"),
        Column("Drifted", "string", '.status.conditions[?(@.type=="Drifted")].status'),
        Column("Provisioner", "string", ".spec.provisioner", wide=True),
        Column("Instance", "string", ".status.instanceID", wide=True),
        Column("Reason", "string", ".status.reason", wide=True),
    ),
)


def read_machine(body: Mapping[str, Any]) -> Machine:
    meta = read_metadata(body)
    spec = validate(MachineSpec, body.get("spec"), lenient=True)
    return Machine(
        meta.name,
        spec.provisioner,
        tuple(each.to_model() for each in spec.offerings),
        tuple(PlannedPod(each.namespace, each.name, each.uid, each.order) for each in spec.pods),
        Resources.of(spec.requests),
        FrozenMap(spec.labels),
        _shared(spec.template.template() if spec.template else Template()),
        Batch(spec.batch.id, spec.batch.count, spec.batch.min_count) if spec.batch else None,
        spec.group,
        tuple(spec.replaces),
        _read_status(validate(Status, body.get("status"), "status", lenient=True)),
        meta.uid,
        meta.version,
        meta.created,
        meta.deleted,
        meta.finalizers,
        tuple(spec.workloads),
    )


@lru_cache(maxsize=256)
def _shared(template: Template) -> Template:
    return template


def _read_status(status: Status) -> MachineStatus:
    return MachineStatus(
        status.phase,
        None if status.reason is None else Reason(status.reason, status.message or ""),
        status.launched.to_model() if status.launched else None,
        status.instance_id,
        status.provider_id,
        status.image,
        Resources.of(status.capacity),
        Resources.of(status.allocatable),
        status.node_name,
        disruption=status.disruption.to_model() if status.disruption else None,
        pods_digest=status.pods_digest,
        drift=status.drift,
        evictions=tuple(each.to_model() for each in status.evictions),
        setbacks=tuple(each.to_model() for each in status.setbacks),
        **{name: getattr(status, name) for name in _TIMES},
    )


def write_machine(machine: Machine) -> Body:
    """The whole manifest. The API server sets the times in its metadata itself, whatever they say."""
    metadata = {
        "name": machine.name,
        "labels": {keys.PROVISIONER: machine.provisioner},
        "uid": machine.uid,
        "resourceVersion": machine.version,
        "creationTimestamp": machine.created and units.write_time(machine.created),
        "deletionTimestamp": machine.deleted is not None and units.write_time(machine.deleted),
        "finalizers": list(machine.finalizers),
    }
    return {
        "apiVersion": keys.API_VERSION,
        "kind": CRD.kind,
        "metadata": {name: value for name, value in metadata.items() if value},
        "spec": _write_spec(machine),
        "status": _write_status(machine),
    }


def _write_spec(machine: Machine) -> Body:
    spec = MachineSpec.model_construct(
        provisioner=machine.provisioner,
        offerings=[OfferingSpec.of(each) for each in machine.choices],
        pods=[_planned(each) for each in machine.pods],
        requests=machine.requests,
        labels=machine.labels,
        template=_template(machine.template),
        batch=machine.batch and BatchSpec.model_construct(**msgspec.structs.asdict(machine.batch)),
        group=machine.group,
        replaces=list(machine.replaces),
        workloads=list(machine.workloads),
    )
    return spec.brief()


@lru_cache(maxsize=4096)
def _planned(pod: PlannedPod) -> PlannedPodSpec:
    return PlannedPodSpec.model_construct(**msgspec.structs.asdict(pod))


@lru_cache(maxsize=256)
def _template(template: Template) -> TemplateSpec | None:
    return None if template == Template() else TemplateSpec.model_construct(**template_fields(template))


def _write_status(machine: Machine) -> Body:
    status = machine.status
    written = Status.model_construct(
        reason=status.reason and status.reason.code,
        message=status.reason and status.reason.message,
        launched=status.launched and OfferingSpec.of(status.launched),
        instance_id=status.instance_id,
        provider_id=status.provider_id,
        node_name=status.node,
        image=status.image,
        capacity=status.capacity,
        allocatable=status.allocatable,
        disruption=status.disruption and DisruptionStatus.of(status.disruption),
        pods_digest=status.pods_digest,
        drift=status.drift,
        evictions=list(map(EvictionStatus.of, status.evictions)),
        setbacks=list(map(SetbackStatus.of, status.setbacks)),
        conditions=[],
        **{name: getattr(status, name) for name in _TIMES},
    )
    return {"phase": status.phase.value, **written.brief(), "conditions": _conditions(machine)}


def _conditions(machine: Machine) -> list[Body]:
    """They restate the status for `kubectl wait`, and are never read back."""
    status = machine.status
    ready = status.phase == Phase.READY
    stages = {
        "Launched": status.launched_at,
        "Registered": status.registered_at,
        "Initialized": status.initialized_at,
        "Ready": (status.ready_at or machine.created) if ready else None,
    }
    waiting = status.reason or Reason(status.phase.value, "")
    conditions = []
    for kind, reached in stages.items():
        reason = waiting if reached is None else Reason(kind, "")
        since = (
            reached or (machine.deleted if kind == "Ready" and status.ready_at else None) or machine.created
        )
        conditions.append(
            {
                "type": kind,
                "status": str(reached is not None),
                "reason": reason.code,
                "message": reason.message,
                "lastTransitionTime": units.write_time(math.floor(since)),
            }
        )
    if status.drift:
        since = status.drifted_at or machine.created
        conditions.append(
            {
                "type": "Drifted",
                "status": "True",
                "reason": Code.DRIFTED.value,
                "message": status.drift,
                "lastTransitionTime": units.write_time(math.floor(since)),
            }
        )
    return conditions
