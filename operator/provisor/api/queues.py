"""The Queue resource."""

import json
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import Field

from provisor.api.schema import (
    Column,
    Conditions,
    Crd,
    ResourceList,
    Schema,
    other_conditions,
    read_metadata,
    validate,
    with_condition,
)
from provisor.api.units import read_time
from provisor.model.errors import InvalidInput
from provisor.model.groups import Queue, QueueStatus, Source
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.values import EMPTY


class QueueSpec(Schema):
    parent: str | None = None
    """The Queue above this one. What this one uses also counts there."""
    capability: ResourceList | None = None
    """The hard cap. Up to it, the queue borrows whatever others leave idle."""
    capability_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """The cap on what capability does not name, as a share of the parent's cap or of the cluster."""
    deserved: ResourceList | None = None
    """Its fair share. The queue that uses the least of its share is served first; nothing is preempted."""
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


class QueueState(Schema):
    state: Literal["Open", "Closing", "Closed", "Unknown"] = "Open"
    """Open, or Closed while a problem keeps it from admitting."""
    allocated: ResourceList | None = None
    """The requests of its groups' bound pods, with those of the queues below it."""
    pending: int = 0
    """Groups that wait to be admitted."""
    inqueue: int = 0
    """Groups that are admitted and not yet running."""
    running: int = 0
    """Groups that are running."""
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
    factor = spec.user_limit_factor
    return replace(
        queue,
        parent=spec.parent or "",
        capability=spec.capability or EMPTY,
        deserved=spec.deserved or EMPTY,
        capability_percent=_exact(spec.capability_percent),
        deserved_percent=_exact(spec.deserved_percent),
        weight=spec.weight,
        user_limit_factor=None if factor is None or factor < 0 else _exact(factor),
        min_user_percent=spec.minimum_user_limit_percent,
        max_starting=spec.max_starting_groups,
        max_starting_resources=spec.max_starting_resources or EMPTY,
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
    )


def write_counts(status: QueueStatus) -> dict[str, Any]:
    """The fields that Volcano's Queue has too."""
    counts = QueueState.model_construct(
        state=status.state or None,
        allocated=status.allocated,
        pending=status.pending,
        inqueue=status.inqueue,
        running=status.running,
    )
    return counts.dump()


def write_queue(queue: Queue) -> dict[str, Any]:
    """The part of the object that we own."""
    status = queue.status
    reason = (
        Reason(Code.INVALID_QUEUE, status.problem)
        if status.problem
        else Reason(Code.OPEN, "it admits groups")
    )
    ready = with_condition([], "Ready", not status.problem, reason, status.changed_at or 0)
    return {"status": write_counts(status) | {"conditions": ready + json.loads(queue.other_conditions)}}
