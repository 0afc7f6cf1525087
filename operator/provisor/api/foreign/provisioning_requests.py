"""ProvisioningRequest, through which Kueue asks for a gang's room before it creates the pods."""

import json
from collections.abc import Mapping
from textwrap import wrap
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from pydantic import Field

from provisor.api import podgroups
from provisor.api.foreign import annotations
from provisor.api.podgroups import Body
from provisor.api.schema import Schema, read_metadata, validate, with_condition
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.groups import GroupPhase, GroupStatus, PodGroup, PodSet, Source
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap

# Class -> whether machines are bought for it. Any other class belongs to another controller.
CLASSES = {
    "best-effort-atomic-scale-up.autoscaling.x-k8s.io": True,
    "check-capacity.autoscaling.x-k8s.io": False,
}
MOST_PODS = 20_000
_RECORD = f"{keys.GROUP}/status"
_BOOKED = f"{keys.GROUP}/booked-"
_LONGEST_DETAIL = 32_768
# In the order in which Kueue tests them.
_OUTCOMES = {
    "Failed": GroupPhase.FAILED,
    "BookingExpired": GroupPhase.COMPLETED,
    "Provisioned": GroupPhase.RUNNING,
}


class _TemplateRef(Schema):
    name: str


class _PodSet(Schema):
    pod_template_ref: _TemplateRef
    count: Annotated[int, Field(ge=1)]


class _Spec(Schema):
    pod_sets: Annotated[list[_PodSet], Field(min_length=1, max_length=32)]
    parameters: dict[str, str] | None = None


def read_request(body: Body) -> PodGroup | None:
    spec = body.get("spec")
    buys = CLASSES.get(str(spec.get("provisioningClassName"))) if isinstance(spec, Mapping) else None
    if buys is None:
        return None
    group = replace(podgroups.identified(body, Source.REQUEST, _read_status(body.get("status"))), buys=buys)
    group = replace(group, from_kueue=read_metadata(body).labels.get("kueue.x-k8s.io/managed") == "true")
    return podgroups.or_problem(group, lambda: _with_spec(group, validate(_Spec, spec, lenient=True)))


def _with_spec(group: PodGroup, spec: _Spec) -> PodGroup:
    count = sum(each.count for each in spec.pod_sets)
    if count > MOST_PODS:
        raise InvalidInput(
            field="spec.podSets", cause=f"{count} pods are too many", fix=f"ask for at most {MOST_PODS}"
        )
    seconds = (spec.parameters or {}).get("ValidUntilSeconds")
    if seconds is not None and not (seconds.isdecimal() and len(seconds) < 10):
        raise InvalidInput(
            field="spec.parameters.ValidUntilSeconds",
            cause=f"{seconds!r} is not a number",
            fix="write whole seconds",
        )
    return replace(
        group,
        min_member=count,
        pod_sets=tuple(PodSet(each.pod_template_ref.name, each.count) for each in spec.pod_sets),
        valid_for=None if seconds is None else float(seconds),
        uniform=tuple(dict.fromkeys(annotations.read_uniform(spec.parameters or {}, "parameter"))),
    )


class _Condition(Schema):
    type: str
    status: str


class _Status(Schema):
    conditions: list[_Condition] | None = None
    provisioning_class_details: dict[str, str] | None = None


def _read_status(data: object) -> GroupStatus:
    try:
        stored = validate(_Status, data or {}, field="status", lenient=True)
        details = stored.provisioning_class_details or {}
        status = podgroups.read_status(json.loads(details.get(_RECORD, "{}")))
        pieces = (details[key] for key in sorted(details) if key.startswith(_BOOKED))
        booked = msgspec.json.decode("".join(pieces) or "[]", type=list[dict[str, int]])
    except (InvalidInput, ValueError, RecursionError):
        return GroupStatus()
    true = {each.type for each in stored.conditions or () if each.status == "True"}
    waiting = GroupPhase.INQUEUE if _RECORD in details else GroupPhase.PENDING
    phase = next((phase for name, phase in _OUTCOMES.items() if name in true), waiting)
    labels = {key: value for key, value in details.items() if not key.startswith((_RECORD, _BOOKED))}
    uniform = FrozenMap(labels if phase is GroupPhase.RUNNING else {})
    return replace(status, phase=phase, booked=tuple(map(FrozenMap, booked)), uniform=uniform)


def write_request(group: PodGroup) -> dict[str, Any]:
    status = group.status
    reason, when = podgroups.reason_of(status), status.changed_at or group.created
    conditions = with_condition(
        [], "Accepted", True, Reason(Code.ACCEPTED, "provisor serves it"), group.created
    )
    conditions = with_condition(conditions, "Provisioned", podgroups.is_scheduled(status), reason, when)
    for name, phase in _OUTCOMES.items():
        if phase is status.phase:
            conditions = with_condition(conditions, name, True, reason, when)
    pieces = wrap(msgspec.json.encode(status.booked).decode(), _LONGEST_DETAIL) if any(status.booked) else []
    # Kueue can copy a detail into its pods' node selector.
    details = {**status.uniform, **{f"{_BOOKED}{index:02}": piece for index, piece in enumerate(pieces)}}
    details[_RECORD] = json.dumps(podgroups.write_record(status), sort_keys=True)
    return {"status": {"conditions": conditions, "provisioningClassDetails": details}}
