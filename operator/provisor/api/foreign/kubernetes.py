"""Kubernetes' own PodGroup, of `scheduling.k8s.io`. Its status belongs to the scheduler."""

from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from provisor.api.foreign import annotations
from provisor.api.podgroups import Body, PodGroupSpec, Topology, identified, or_problem, with_spec
from provisor.api.schema import Schema, read_metadata, validate
from provisor.model.devices import PodClaim
from provisor.model.errors import InvalidInput
from provisor.model.groups import DEFAULT_QUEUE, PodGroup, Source
from provisor.model.pods import Pod

write_pod_group = annotations.with_record


class _Gang(Schema):
    min_count: int = Field(strict=True, ge=1, lt=2**31)


class _Policy(Schema):
    basic: dict[str, Any] | None = None
    gang: _Gang | None = None


class _Constraints(Schema):
    topology: list[Topology] = Field(default=[])


class _Claim(Schema):
    name: str
    resource_claim_template_name: str = ""


class _Spec(Schema):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints | None = None
    priority_class_name: str | None = None
    priority: Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)] | None = None
    preemption_policy: str = ""
    resource_claims: list[_Claim] = Field(default=[])
    parent_composite_pod_group_name: str = ""


def read_pod_group(body: Body) -> PodGroup | None:
    """None for one with the basic policy, whose pods are placed one by one."""
    group = identified(body, Source.KUBERNETES, annotations.read_record(body))
    policy = spec.get("schedulingPolicy") if isinstance(spec := body.get("spec"), dict) else None
    if isinstance(policy, dict) and policy.get("basic") is not None and policy.get("gang") is None:
        return None
    return or_problem(group, lambda: _with_spec(group, body))


def _with_spec(group: PodGroup, body: Body) -> PodGroup:
    spec = validate(_Spec, body.get("spec") or {}, lenient=True)
    if (gang := spec.scheduling_policy.gang) is None:
        fix = "give gang.minCount, or basic: {}"
        raise InvalidInput(field="spec.schedulingPolicy", cause="it names no policy", fix=fix)
    ours, topology = (
        annotations.read_spec(body),
        spec.scheduling_constraints.topology if spec.scheduling_constraints else [],
    )
    fields: dict[str, Any] = ours | {
        "min_member": gang.min_count,
        "queue": read_metadata(body).annotations.get(annotations.QUEUE, DEFAULT_QUEUE),
        # The API server has worked out `priority` from the class.
        "priority_class_name": spec.priority_class_name if spec.priority is None else None,
        "topology": topology[0] if topology else ours["topology"],
        "uniform": [*ours["uniform"], *(each.key for each in topology[1:])],
    }
    parent = spec.parent_composite_pod_group_name
    return replace(
        with_spec(group, PodGroupSpec.model_construct(**fields)),
        priority=spec.priority,
        preempts=spec.preemption_policy != "Never",
        ignored=(f"it is admitted and bought for by itself, and not with the rest of {parent}",)
        * bool(parent),
        shared_claims=tuple(
            PodClaim(each.name, template=each.resource_claim_template_name)
            for each in spec.resource_claims
            if each.resource_claim_template_name
        ),
    )


def as_member(pod: Pod, group: PodGroup) -> Pod:
    """A pod that names this group. One that is also in another project's group stays in that."""
    claims = (
        replace(each, of_group=PodClaim(each.name, template=each.template) in group.shared_claims)
        for each in pod.device_claims
    )
    return replace(pod, group=pod.group or group.name, device_claims=tuple(claims))
