"""The Queue resource."""

import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from provisor.api import units
from provisor.api.provisioners import COST
from provisor.api.schema import (
    QUANTITY,
    Column,
    Conditions,
    Count,
    Crd,
    Duration,
    LabelValue,
    Name,
    ResourceList,
    Schema,
    Time,
    coded,
    mapping,
    other_conditions,
    read_metadata,
    validate,
    with_condition,
)
from provisor.api.units import read_time
from provisor.model.errors import InvalidInput
from provisor.model.groups import JOB_ADVICE, PreemptionPolicy, Queue, QueueStatus, Source
from provisor.model.reasons import Code, Reason
from provisor.model.resources import UNLIMITED, Limits, Resources
from provisor.model.values import EMPTY, FrozenMap


def _read_capability(value: object) -> Limits:
    given = dict(mapping(value))
    cost = given.pop(COST, None)
    amounts = units.read_amounts(given)
    try:
        return Limits(amounts, cost=None if cost is None else units.read_money(cost))
    except InvalidInput as error:
        raise error.within(field=COST) from None


def _write_capability(cap: Limits) -> dict[str, str]:
    cost = {} if cap.cost is None else {COST: units.write_money(cap.cost)}
    return units.write_resources(cap.resources) | cost


Capability = Annotated[
    Limits, coded(_read_capability, _write_capability, type="object", additionalProperties=QUANTITY)
]


def _named(model: str) -> str:
    if not model:
        raise InvalidInput(cause="a model has no name", fix="write it like a100")
    return model


class PreemptionSpec(Schema):
    """What this queue's groups may take when nothing can be bought for them. Off by default."""

    reclaim: bool = False
    """Within its deserved share, a group evicts groups of queues that are above theirs."""
    within_queue: bool = False
    """A group evicts groups of this queue that have a lower priority."""
    min_runtime: Duration = 0.0
    """No group that has run for less is evicted, neither by this queue nor from it."""


class QueueSpec(Schema):
    parent: str | None = None
    """The Queue above this one. What this one uses also counts there."""
    capability: Capability | None = None
    """The hard cap, on resources and on costPerHour. Up to it, the queue borrows what others leave idle."""
    model_capability: dict[Annotated[LabelValue, AfterValidator(_named)], Count] | None = None
    """The most accelerators of each model, by the value of the node label that names it, such as a100."""
    capability_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """The cap on what capability does not name, as a share of the parent's cap or of the cluster."""
    deserved: ResourceList | None = None
    """Its fair share. The queue that uses the least of its share is served first, and may reclaim it."""
    deserved_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """The share of resources that deserved does not name, out of the parent's share or of the cluster."""
    weight: Annotated[int, Field(ge=1, le=65535)] = 1
    """Siblings that name no share split what is left by weight."""
    user_limit_factor: Annotated[float, Field(ge=-1, le=1_000_000)] | None = None
    """One namespace may hold at most this multiple of the deserved share. Unset or -1: no such limit."""
    minimum_user_limit_percent: Annotated[int, Field(ge=0, le=100)] = 100
    """Below 100, namespaces that wait get equal parts of the queue, but at least this percentage."""
    max_starting_groups: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """How many of its groups may be admitted and not yet running."""
    max_starting_resources: ResourceList | None = None
    """What those groups may ask for in sum. One group may always start."""
    preemption: PreemptionSpec | None = None
    """What its groups may take when nothing can be bought for them. Off by default."""
    namespaces: list[Name] | None = None
    """Only these may use it, and their pods that name no group are charged to it. Unset: everyone may."""
    usage_half_life: Duration | None = None
    """Past use counts in the order, and halves in this time. The queues below inherit it."""


class QueueState(Schema):
    state: Literal["Open", "Closing", "Closed", "Unknown"] = "Open"
    """Open, or Closed while a problem keeps it from admitting."""
    allocated: ResourceList | None = None
    """The requests of its bound pods, with those of the queues below it."""
    pending: int = 0
    """Groups that wait to be admitted."""
    inqueue: int = 0
    """Groups that are admitted and not yet running."""
    running: int = 0
    """Groups that are running."""
    average_allocated: dict[str, float] | None = None
    """With usageHalfLife: the moving average of allocated, with cpu in millicores."""
    averaged_at: Time | None = None
    """When that was worked out. It follows from allocated since then."""
    conditions: Conditions | None = None
    """`Valid` for its own spec, and `Ready` unless that or its place in the hierarchy is wrong."""


CRD = Crd(
    "Queue",
    "queues",
    "pq",
    False,
    "A line that PodGroups wait in, with a fair share and a cap. The queue `default` need not be created.",
    QueueSpec,
    QueueState,
    columns=(
        Column("Parent", "string", ".spec.parent"),
        Column("State", "string", ".status.state"),
        Column("Pending", "integer", ".status.pending"),
        Column("Inqueue", "integer", ".status.inqueue"),
        Column("Running", "integer", ".status.running"),
        Column("Message", "string", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
)


def read_queue(body: Mapping[str, Any]) -> Queue:
    queue = replace(identified(body, Source.PROVISOR), other_conditions=other_conditions(body, "Ready"))
    try:
        spec = validate(QueueSpec, body.get("spec") or {})
    except InvalidInput as error:
        return replace(queue, problem=str(error))
    factor, cap, policy = spec.user_limit_factor, spec.capability or UNLIMITED, spec.preemption
    return replace(
        queue,
        parent=spec.parent or "",
        capability=cap.resources,
        deserved=spec.deserved or EMPTY,
        capability_percent=_exact(spec.capability_percent),
        deserved_percent=_exact(spec.deserved_percent),
        weight=spec.weight,
        user_limit_factor=None if factor is None or factor < 0 else _exact(factor),
        min_user_percent=spec.minimum_user_limit_percent,
        max_starting=spec.max_starting_groups,
        max_starting_resources=spec.max_starting_resources or EMPTY,
        preemption=PreemptionPolicy(policy.reclaim, policy.within_queue, policy.min_runtime)
        if policy
        else PreemptionPolicy(),
        namespaces=tuple(spec.namespaces or ()),
        max_cost=cap.cost,
        model_capability=FrozenMap(spec.model_capability or {}),
        half_life=spec.usage_half_life or None,
    )


def _exact(number: float | None) -> Fraction | None:
    return None if number is None else Fraction(str(number))


def identified(body: Mapping[str, Any], source: Source) -> Queue:
    """A queue with its metadata and status, and nothing of its spec yet."""
    meta = read_metadata(body)
    status = _read_status(body.get("status"))
    return Queue(meta.name, source=source, status=status, uid=meta.uid, version=meta.version)


def _read_status(data: Any) -> QueueStatus:
    try:
        status = validate(QueueState, data or {}, field="status", lenient=True)
        ready = next((each for each in (data or {}).get("conditions") or () if each["type"] == "Ready"), None)
        changed_at = read_time(ready["lastTransitionTime"]) if ready else None
    except InvalidInput:
        return QueueStatus()
    return QueueStatus(
        ready.get("message", "") if ready and ready["status"] != "True" else "",
        (data or {}).get("state", ""),
        Resources.of(status.allocated or {}),
        status.pending,
        status.inqueue,
        status.running,
        changed_at,
        FrozenMap(status.average_allocated or {}),
        status.averaged_at,
    )


def write_counts(status: QueueStatus) -> dict[str, Any]:
    """All but the conditions, which Volcano's Queue lacks."""
    counts = QueueState.model_construct(
        state=status.state or None,
        allocated=status.allocated,
        pending=status.pending,
        inqueue=status.inqueue,
        running=status.running,
        average_allocated=dict(status.average) or None,
        averaged_at=status.averaged_at,
    )
    return counts.dump()


def write_queue(queue: Queue) -> dict[str, Any]:
    """The part of the object that we own."""
    status = queue.status
    reason = (
        Reason(Code.INVALID_QUEUE, status.problem)
        if status.problem
        else Reason(
            Code.OPEN, "it admits groups" + f", and evicts for them: {JOB_ADVICE}" * queue.preemption.is_on
        )
    )
    ready = with_condition([], "Ready", not status.problem, reason, status.changed_at or 0)
    return {"status": write_counts(status) | {"conditions": ready + json.loads(queue.other_conditions)}}
