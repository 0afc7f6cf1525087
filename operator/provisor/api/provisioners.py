"""The Provisioner resource."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from provisor.api import units
from provisor.api.disruption import DisruptionSpec
from provisor.api.outcomes import BackoffStatus, EvictionCountStatus, MeasurementStatus
from provisor.api.schema import (
    NEVER,
    QUANTITY,
    Column,
    Conditions,
    Count,
    Crd,
    Duration,
    DurationOrNever,
    LabelKey,
    LabelValue,
    Money,
    ResourceList,
    Schema,
    Time,
    coded,
    mapping,
    or_never,
    or_none,
    read_metadata,
    validate,
)
from provisor.api.slices import LearnedSlicesStatus
from provisor.api.spare import RESOURCE_NAME, Headroom, Minimum, Percent
from provisor.api.spot import InterruptionsStatus, SpotSpec
from provisor.api.templates import OWN_LABELS, TemplateSpec, set_by_provisor, template_fields
from provisor.api.wire import Body
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.errors import InvalidInput
from provisor.model.labels import Operator, Requirement
from provisor.model.provisioners import Outage, Provisioner, ProvisionerStatus
from provisor.model.resources import NODES, NOTHING, UNLIMITED, Limits, Resources, Usage
from provisor.model.values import EMPTY, FrozenMap

COST = "costPerHour"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
_NAME_FIX = "it becomes a label value, so use at most 63 lower-case letters, digits, '-' or '.'"
_SOME = "(has(self.values) && size(self.values) > 0)"


def _read_limits(value: object) -> Limits:
    given = dict(mapping(value))
    cost = given.pop(COST, None)
    for name in given:
        if name != NODES and not RESOURCE_NAME.fullmatch(name):
            fix = f"use {NODES}, {COST}, cpu, memory, or a resource's full name such as nvidia.com/gpu"
            raise InvalidInput(field=name, cause="no machine has this resource, so it caps nothing", fix=fix)
    amounts = dict(units.read_amounts(given))
    nodes = units.milli(given[NODES]) // 1000 if amounts.pop(NODES, None) is not None else None
    try:
        return Limits(FrozenMap(amounts), nodes, None if cost is None else units.read_money(cost))
    except InvalidInput as error:
        raise error.within(field=COST) from None


def _write_limits(limits: Limits) -> dict[str, str]:
    written = units.write_resources(limits.resources)
    if limits.nodes is not None:
        written[NODES] = str(limits.nodes)
    if limits.cost is not None:
        written[COST] = units.write_money(limits.cost)
    return written


class RequirementSpec(Schema):
    RULES = (
        (f"!(self.key in {list(OWN_LABELS)})", "provisor sets this label itself"),
        (f"self.operator != 'In' || {_SOME}", "In needs at least one value"),
        (f"!(self.operator in ['Exists', 'DoesNotExist']) || !{_SOME}", "this operator takes no values"),
        (
            "!(self.operator in ['Gt', 'Lt']) || "
            "(has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]{1,18}$'))",
            "Gt and Lt need exactly one whole number",
        ),
        (
            "self.operator != 'In' || !has(self.minValues) || "
            "(has(self.values) && size(self.values) >= self.minValues)",
            "minValues cannot be more than the number of values",
        ),
    )

    key: LabelKey
    """A node label. With a key that no instance type has, the solver picks one of the `In` values."""
    operator: Operator
    values: list[LabelValue] = Field(default=[], max_length=2000)
    min_values: Annotated[int, Field(strict=True, ge=1, le=50)] | None = None
    """Each Machine's offerings must cover this many values of the key."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        operator, values = self.operator, self.values
        if self.key in OWN_LABELS:
            raise set_by_provisor(self.key, "key")
        if operator == "In" and not values:
            raise InvalidInput(field="values", cause="In has no values", fix="list at least one")
        if operator in ("Exists", "DoesNotExist") and values:
            raise InvalidInput(
                field="values", cause=f"{operator} takes no values", fix="remove them, or use In"
            )
        if operator in ("Gt", "Lt") and not re.fullmatch("[0-9]{1,18}", " ".join(values)):
            cause = f"{operator} needs exactly one whole number"
            raise InvalidInput(field="values", cause=cause, fix='write it like ["4"]')
        if operator == "In" and (self.min_values or 0) > len(set(values)):
            cause = f"{self.min_values} is more than the number of values, {len(set(values))}"
            raise InvalidInput(field="minValues", cause=cause, fix="lower it, or list more values")
        return self


class ProvisionerSpec(TemplateSpec):
    requirements: list[RequirementSpec] = Field(default=[], max_length=100)
    """What may be bought, as rules on node labels. All must hold."""
    weight: Annotated[int, Field(strict=True, ge=0, le=100)] = 0
    """A higher weight is tried first. Among equals, price decides."""
    limits: Annotated[
        Limits, coded(_read_limits, _write_limits, type="object", additionalProperties=QUANTITY)
    ] = UNLIMITED
    """Caps on the total capacity of a resource, on `nodes` and on `costPerHour`. Starting Machines count."""
    machine_overhead_per_hour: Money = 0.0
    """What each machine costs beside its price, such as a disk or a licence. It favours fewer machines."""
    preference_tolerance: Percent = Provisioner("").preference_tolerance
    """How much more a plan may cost to spread replicas over nodes and zones, and to keep soft rules."""
    headroom: Headroom = EMPTY
    """Room that is kept free, as amounts or as percentages of what its nodes' pods request."""
    minimum: Minimum = NOTHING
    """The least total capacity of a resource, and the least number of `nodes`. Pods may use it."""
    spot: SpotSpec | None = None
    """Caps on spot. They hold through purchases, alternatives and moves."""
    disruption: DisruptionSpec | None = None
    """When and how fast nodes are given back."""
    expire_after: DurationOrNever = NEVER
    """The age at which a node is replaced."""
    termination_grace_period: Duration | None = None
    """How long a drain waits before it overrides budgets and `do-not-disrupt`. By default, for ever."""

    @model_validator(mode="after")
    def _check_spot(self) -> Self:
        if (
            self.spot
            and self.spot.to_model()
            and any((each.min_values or 0) > 1 for each in self.requirements)
        ):
            cause = "a cap takes alternatives away, and minValues demands them"
            raise InvalidInput(field="spot", cause=cause, fix="remove one of the two")
        return self


class OutageStatus(Schema):
    instance_type: str = ""
    zone: str = ""
    capacity_type: str = ""
    until: Time
    reason: str = ""
    strikes: Count = 1
    """Failures in a row. The wait grows with them."""
    shared: bool = False
    """Whether it holds for every Provisioner."""
    soft: bool = False
    """Whether it is only avoided, and still bought for pods that nothing else can serve."""


class LoopStatus(Schema):
    resources: ResourceList = EMPTY
    """The total capacity of its Machines."""
    nodes: Count = 0
    """How many Machines it has."""
    cost_per_hour: Money = 0.0
    """What they cost."""
    outages: list[OutageStatus] = Field(default=[])
    """Offerings that are hidden for a while after a failure. An empty field matches everything."""
    observed_allocatable: dict[str, ResourceList] = Field(default={})
    """By instance type, what nodes really had where the catalog said otherwise."""
    measured: dict[str, MeasurementStatus] = Field(default={})
    """By instance type, what else new nodes lacked."""
    backoffs: list[BackoffStatus] = Field(default=[])
    """Workloads that a purchase or an eviction did not help. Each holds for every Provisioner."""
    slices: dict[str, LearnedSlicesStatus] = Field(default={})
    """By instance type, what DRA drivers published on new nodes, where that is not what was declared."""
    learned_generation: int = 0
    """The generation of the spec under which the five fields above were learned."""
    evictions: list[EvictionCountStatus] = Field(default=[])
    """The evictions of the last hour, if a budget has `evictionsPerHour`."""
    shortfall: ResourceList = EMPTY
    """How much of its `headroom` and `minimum` it lacks and cannot buy."""
    interruptions: list[InterruptionsStatus] = Field(default=[])
    """The spot pools that have taken its machines back, from which their risk is priced."""


class Status(LoopStatus):
    conditions: Conditions = Field(default=[])
    """`Ready` says whether it can buy, and if not, why. `InStock` is false while offerings are hidden."""


CRD = Crd(
    "Provisioner",
    "provisioners",
    "pvp",
    False,
    "A Provisioner says what may be bought for pending pods, and when it is given back.",
    ProvisionerSpec,
    Status,
    (
        Column("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
        Column("Machines", "integer", ".status.nodes"),
        Column("CPU", "string", ".status.resources.cpu"),
        Column("Cost/h", "string", ".status.costPerHour"),
        Column("Limit/h", "string", ".spec.limits.costPerHour"),
        Column("Memory", "string", ".status.resources.memory", wide=True),
        Column("Weight", "integer", ".spec.weight", wide=True),
        Column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
    (("size(self.metadata.name) <= 63", "the name becomes a label value, so it has at most 63 characters"),),
)


def read_provisioner(body: Mapping[str, Any]) -> Provisioner:
    """A wrong spec gives a Provisioner with a `problem`, since its Machines must still be looked after."""
    try:
        return read_valid_provisioner(body)
    except InvalidInput as error:
        return replace(_identified(body), problem=str(error))


def read_valid_provisioner(body: Mapping[str, Any]) -> Provisioner:
    known = _identified(body)
    if not _NAME.fullmatch(known.name):
        cause = f"{units.quoted(known.name)} is not a valid name"
        raise InvalidInput(field="metadata.name", cause=cause, fix=_NAME_FIX)
    spec = validate(ProvisionerSpec, body.get("spec"))
    return replace(
        known,
        template=spec.template(),
        requirements=tuple(
            Requirement(each.key, each.operator, tuple(each.values), each.min_values or 0)
            for each in spec.requirements
        ),
        weight=spec.weight,
        limits=spec.limits,
        machine_overhead=spec.machine_overhead_per_hour,
        disruption=spec.disruption.to_model() if spec.disruption else known.disruption,
        expire_after=or_none(spec.expire_after),
        termination_grace=spec.termination_grace_period,
        preference_tolerance=spec.preference_tolerance,
        headroom=spec.headroom,
        minimum=spec.minimum,
        spot=spec.spot.to_model() if spec.spot else known.spot,
    )


def _identified(body: Mapping[str, Any]) -> Provisioner:
    meta = read_metadata(body)
    return Provisioner(
        meta.name,
        status=_read_status(body.get("status")),
        uid=meta.uid,
        version=meta.version,
        generation=meta.generation,
        deleted=meta.deleted,
    )


def _read_status(data: object) -> ProvisionerStatus:
    if not data:
        return ProvisionerStatus()
    try:
        status = validate(LoopStatus, data, "status", lenient=True)
    except InvalidInput:
        # All of it can be learned again, and the next decision writes it afresh.
        return ProvisionerStatus()
    return ProvisionerStatus(
        Usage(Resources.of(status.resources), status.nodes, status.cost_per_hour),
        tuple(
            Outage(
                Scope(o.instance_type, o.zone, o.capacity_type),
                o.until,
                o.reason,
                o.strikes,
                o.shared,
                o.soft,
            )
            for o in status.outages
        ),
        FrozenMap({name: Resources(each) for name, each in status.observed_allocatable.items()}),
        status.learned_generation,
        FrozenMap({name: each.to_model() for name, each in status.measured.items()}),
        tuple(each.to_model() for each in status.backoffs),
        tuple(each.to_model() for each in status.evictions),
        Resources.of(status.shortfall),
        tuple(each.to_model() for each in status.interruptions),
        FrozenMap({name: each.to_model() for name, each in status.slices.items()}),
    )


def write_provisioner(provisioner: Provisioner) -> Body:
    """The manifest, without its status."""
    policy = provisioner.disruption
    spec = ProvisionerSpec.model_construct(
        **template_fields(provisioner.template),
        requirements=[
            RequirementSpec.model_construct(
                key=each.key,
                operator=each.operator,
                values=list(each.values),
                min_values=each.min_values or None,
            )
            for each in provisioner.requirements
        ],
        weight=provisioner.weight,
        limits=provisioner.limits,
        machine_overhead_per_hour=provisioner.machine_overhead,
        disruption=None if policy == Provisioner("").disruption else DisruptionSpec.of(policy),
        expire_after=or_never(provisioner.expire_after),
        termination_grace_period=provisioner.termination_grace,
        preference_tolerance=provisioner.preference_tolerance,
        headroom=provisioner.headroom,
        minimum=provisioner.minimum,
        spot=SpotSpec.of(provisioner.spot) if provisioner.spot else None,
    )
    metadata = {"name": provisioner.name}
    return {"apiVersion": keys.API_VERSION, "kind": CRD.kind, "metadata": metadata, "spec": spec.brief()}


def write_provisioner_status(status: ProvisionerStatus) -> Body:
    """Every key that the loop owns, which is all but the conditions."""
    return LoopStatus.model_construct(
        resources=status.usage.resources,
        nodes=status.usage.nodes,
        cost_per_hour=status.usage.cost,
        outages=[
            OutageStatus.model_construct(
                instance_type=each.scope.instance_type,
                zone=each.scope.zone,
                capacity_type=each.scope.capacity_type,
                until=each.until,
                reason=each.reason,
                strikes=each.strikes,
                shared=each.shared,
                soft=each.soft,
            )
            for each in status.outages
        ],
        observed_allocatable=status.observed,
        measured={name: MeasurementStatus.of(each) for name, each in status.measured.items()},
        backoffs=list(map(BackoffStatus.of, status.backoffs)),
        slices={name: LearnedSlicesStatus.of(each) for name, each in status.slices.items()},
        learned_generation=status.generation,
        evictions=list(map(EvictionCountStatus.of, status.evictions)),
        shortfall=status.shortfall,
        interruptions=list(map(InterruptionsStatus.of, status.interruptions)),
    ).dump()
