"""The PodGroup resource, and the parts of it that other projects' groups share."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from provisor.api.schema import (
    Column,
    Conditions,
    Crd,
    DurationOrNever,
    Int32,
    LabelKey,
    ResourceList,
    Schema,
    Time,
    or_none,
    other_conditions,
    read_metadata,
    validate,
    with_condition,
)
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.groups import (
    DEFAULT_QUEUE,
    RECOVERY_SECONDS,
    GroupPhase,
    GroupStatus,
    PodGroup,
    Preemption,
    Source,
    Victim,
)
from provisor.model.reasons import Reason
from provisor.model.resources import PODS, Resources
from provisor.model.values import EMPTY, FrozenMap

Body = Mapping[str, Any]
_QUOTA_KEYS = ("count/", "requests.", "limits.")


def _not_hostname(key: str) -> str:
    if key == keys.HOSTNAME:
        raise InvalidInput(
            cause="no two machines share a hostname", fix="name it as the topology key instead"
        )
    return key


UniformKeys = Annotated[list[Annotated[LabelKey, AfterValidator(_not_hostname)]], Field(max_length=4)]


class Topology(Schema):
    """Keep the gang within one value of a node label."""

    key: LabelKey
    """The label, such as topology.kubernetes.io/zone or one that names the rack."""
    mode: Literal["Required", "Preferred"] = "Required"
    """Required waits until one value holds the whole gang. Preferred spans several if none does."""


class PodGroupSpec(Schema):
    min_member: Int32 = 1
    """How many pods must be able to run together before any is started or bought for."""
    min_task_member: dict[str, Int32] | None = None
    """A minimum for each role. A pod's role is its annotation or label volcano.sh/task-spec."""
    min_resources: ResourceList | None = None
    """The sum that the minimal gang needs. It is reserved from admission on, even before any pod exists."""
    queue: str = DEFAULT_QUEUE
    """The Queue that it waits in and is charged to."""
    priority_class_name: str | None = None
    """Orders it within its queue. Without one, the highest priority of its pods does."""
    topology: Topology | None = None
    """Keep the gang within one zone, rack or other value of a node label."""
    uniform: UniformKeys | None = None
    """Node labels of which all its machines have one value. Like accelerators get one model without it."""
    recovery_timeout: DurationOrNever = RECOVERY_SECONDS
    """Below its minimum for this long, its pods are evicted and it queues again. Never waits."""


class VictimRecord(Schema):
    group: str
    """Its namespace and name."""
    pods: list[str]
    """The uids of the pods that go."""
    whole: bool
    """Whether the group ends. If not, these pods are above its minimum."""


class PreemptionRecord(Schema):
    since: Time
    """When it was decided."""
    victims: list[VictimRecord]
    """The groups that make room."""
    nodes: dict[str, str] | None = None
    """By uid, the node that each of this group's pods takes over."""
    machines: list[str] | None = None
    """The Machines that cannot serve it, and end so that others can be bought."""


class PodGroupStatus(Schema):
    phase: Literal["Pending", "Inqueue", "Running", "Completed"] = "Pending"
    """Pending until admitted, Inqueue until minMember pods are bound, Completed when they have all ended."""
    reason: str | None = None
    """What it waits for, as one word."""
    message: str | None = None
    """What it waits for, in full."""
    running: int = 0
    """Pods that are bound to a node and have not ended."""
    succeeded: int = 0
    """Pods that have succeeded."""
    failed: int = 0
    """Pods that have failed."""
    domain: str | None = None
    """The value of the topology key that it is kept within."""
    attempts: int = 0
    """Attempts to start it that have timed out since it last ran."""
    phase_changed_at: Time | None = None
    """When the phase last changed."""
    blocked_since: Time | None = None
    """Since when it has waited for room at the head of its line."""
    planned_at: Time | None = None
    """When room was first held for this attempt. The deadline runs from here."""
    released_at: Time | None = None
    """When it was decided to let its pods go."""
    requeued_at: Time | None = None
    """When it last went to the back of its line."""
    retry_at: Time | None = None
    """When its back-off ends; for a gang that was let go, when the last wait for the scheduler does."""
    expected: int | None = None
    """How many bound pods make it whole: the minimum that it ran with, less those that have succeeded."""
    preempt_after: Time | None = None
    """It has evicted others in vain, and evicts nobody until then."""
    below_minimum_since: Time | None = None
    """Since when it has lacked a member. The recovery timeout runs from here."""
    stopped_at: Time | None = None
    """Set while the pods that it had at this time are being evicted."""
    preemption: PreemptionRecord | None = None
    """Who makes room for it, and where. Stored before the first eviction."""
    conditions: Conditions | None = None
    """`Valid` for its spec, `Admitted`, and `Scheduled` once minMember pods are bound."""


CRD = Crd(
    "PodGroup",
    "podgroups",
    "ppg",
    True,
    "A gang: pods that are admitted, bought for and started together, or not at all.",
    PodGroupSpec,
    PodGroupStatus,
    columns=(
        Column("Phase", "string", ".status.phase"),
        Column("Min", "integer", ".spec.minMember"),
        Column("Running", "integer", ".status.running"),
        Column("Queue", "string", ".spec.queue"),
        Column("Reason", "string", ".status.reason"),
        Column("Message", "string", ".status.message", wide=True),
    ),
)


def read_pod_group(body: Body) -> PodGroup:
    group = identified(body, Source.PROVISOR, read_status(body.get("status")))
    group = replace(group, other_conditions=other_conditions(body, "Admitted", "Scheduled"))
    return or_problem(group, lambda: with_spec(group, validate(PodGroupSpec, body.get("spec") or {})))


def identified(body: Body, source: Source, status: GroupStatus) -> PodGroup:
    """A group with its metadata and status, and nothing of its spec yet."""
    meta = read_metadata(body)
    return PodGroup(
        meta.namespace or "default",
        meta.name,
        source=source,
        status=status,
        uid=meta.uid,
        version=meta.version,
        created=meta.created,
        deleted=meta.deleted,
    )


def or_problem(group: PodGroup, complete: Callable[[], PodGroup]) -> PodGroup:
    """A bad spec holds that one group, and is shown on it."""
    try:
        return complete()
    except InvalidInput as error:
        return replace(group, problem=str(error))


def with_spec(group: PodGroup, spec: PodGroupSpec) -> PodGroup:
    roles = spec.min_task_member or {}
    for field, count in {
        "minMember": spec.min_member,
        **{f"minTaskMember.{k}": n for k, n in roles.items()},
    }.items():
        if count < 0:
            raise InvalidInput(
                field=f"spec.{field}",
                cause=f"{count} is negative",
                fix="set the number of pods that must run together",
            )
    return replace(
        group,
        min_member=spec.min_member,
        min_roles=FrozenMap({role: count for role, count in roles.items() if count}) or EMPTY,
        min_resources=None if spec.min_resources is None else Resources.of(schedulable(spec.min_resources)),
        queue=spec.queue or DEFAULT_QUEUE,
        priority_class=spec.priority_class_name or "",
        topology_key=spec.topology.key if spec.topology else "",
        topology_required=spec.topology is None or spec.topology.mode == "Required",
        uniform=tuple(dict.fromkeys(spec.uniform or ())),
        recovery_timeout=or_none(spec.recovery_timeout),
    )


def schedulable(amounts: Mapping[str, int]) -> dict[str, int]:
    """Volcano's job controller writes minResources as a quota, with keys that no node offers."""
    return {
        name: amount for name, amount in amounts.items() if name != PODS and not name.startswith(_QUOTA_KEYS)
    }


def read_status(data: object) -> GroupStatus:
    """A status that cannot be read is started afresh: the pods and Machines say where the group stands."""
    try:
        status = validate(PodGroupStatus, data or {}, field="status", lenient=True)
    except InvalidInput:
        return GroupStatus()
    return GroupStatus(
        GroupPhase(status.phase),
        Reason(status.reason, status.message or "") if status.reason else None,
        status.phase_changed_at,
        status.blocked_since,
        status.planned_at,
        status.released_at,
        status.requeued_at,
        status.retry_at,
        status.attempts,
        status.domain or "",
        status.running,
        status.succeeded,
        status.failed,
        below_since=status.below_minimum_since,
        stopped_at=status.stopped_at,
        expected=status.expected,
        preempt_after=status.preempt_after,
        preemption=_read_preemption(status.preemption) if status.preemption else None,
    )


def _read_preemption(record: PreemptionRecord) -> Preemption:
    victims = tuple(Victim(each.group, tuple(each.pods), each.whole) for each in record.victims)
    return Preemption(record.since, victims, FrozenMap(record.nodes or {}), tuple(record.machines or ()))


def _write_preemption(preemption: Preemption) -> PreemptionRecord:
    return PreemptionRecord.model_construct(
        since=preemption.since,
        victims=[
            VictimRecord(group=each.group, pods=list(each.pods), whole=each.whole)
            for each in preemption.victims
        ],
        nodes=dict(preemption.nodes) or None,
        machines=list(preemption.machines) or None,
    )


def write_record(status: GroupStatus) -> dict[str, Any]:
    """All that `read_status` reads. The phases that only a request has are its own to write."""
    return PodGroupStatus.model_construct(
        phase="Pending" if status.phase is GroupPhase.FAILED else status.phase.value,
        reason=status.reason.code if status.reason else None,
        message=status.reason.message if status.reason else None,
        running=status.running,
        succeeded=status.succeeded,
        failed=status.failed,
        domain=status.domain or None,
        attempts=status.attempts,
        phase_changed_at=status.changed_at,
        blocked_since=status.blocked_since,
        planned_at=status.planned_at,
        released_at=status.released_at,
        requeued_at=status.requeued_at,
        retry_at=status.retry_at,
        below_minimum_since=status.below_since,
        stopped_at=status.stopped_at,
        expected=status.expected,
        preempt_after=status.preempt_after,
        preemption=_write_preemption(status.preemption) if status.preemption else None,
    ).dump()


def write_pod_group(group: PodGroup) -> dict[str, Any]:
    """The part of the object that we own."""
    status = group.status
    reason, when = reason_of(status), status.changed_at or group.created
    conditions = with_condition([], "Admitted", status.phase is not GroupPhase.PENDING, reason, when)
    conditions = with_condition(conditions, "Scheduled", is_scheduled(status), reason, when)
    return {"status": write_record(status) | {"conditions": conditions + json.loads(group.other_conditions)}}


def reason_of(status: GroupStatus) -> Reason:
    return status.reason or Reason(status.phase.value, "")


def is_scheduled(status: GroupStatus) -> bool:
    return status.phase in (GroupPhase.RUNNING, GroupPhase.COMPLETED)
