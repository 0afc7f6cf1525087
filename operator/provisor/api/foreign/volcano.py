"""Volcano's PodGroup and Queue. They are written only where no Volcano scheduler runs."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from provisor.api import podgroups, queues
from provisor.api.foreign import annotations
from provisor.api.podgroups import Body, PodGroupSpec
from provisor.api.schema import Int32, ResourceList, Schema, validate, with_condition
from provisor.model.errors import InvalidInput
from provisor.model.groups import GroupPhase, PodGroup, Queue, Source
from provisor.model.resources import CPU, MEMORY
from provisor.model.values import FrozenMap

_ROOT = "root"  # its cap is the cluster as it is today, which Volcano's scheduler writes there
# Unknown means that part of it runs and the rest cannot be placed, which is what buying is for.
_PHASES = {
    "Inqueue": GroupPhase.INQUEUE,
    "Running": GroupPhase.RUNNING,
    "Unknown": GroupPhase.RUNNING,
    "Completed": GroupPhase.COMPLETED,
}


class _NetworkTopology(Schema):
    mode: Literal["hard", "soft"] = "hard"


class _GroupSpec(PodGroupSpec):
    network_topology: _NetworkTopology | None = None
    sub_group_policy: list[Any] | None = None


class _Guarantee(Schema):
    resource: ResourceList | None = None


class _QueueSpec(Schema):
    parent: str = ""
    capability: ResourceList | None = None
    deserved: ResourceList | None = None
    guarantee: _Guarantee | None = None
    weight: Int32 = 1
    priority: Int32 = 0
    reclaimable: bool = True
    affinity: dict[str, Any] | None = None


def read_pod_group(body: Body) -> PodGroup:
    stored = body.get("status")
    phase = _PHASES.get(str(stored.get("phase")) if isinstance(stored, Mapping) else "", GroupPhase.PENDING)
    group = podgroups.identified(body, Source.VOLCANO, replace(annotations.read_record(body), phase=phase))
    return podgroups.or_problem(group, lambda: _with_spec(group, body))


def _with_spec(group: PodGroup, body: Body) -> PodGroup:
    spec = validate(_GroupSpec, body.get("spec") or {}, lenient=True)
    stated, ignored = annotations.read_spec(body), []
    if spec.min_member < sum((spec.min_task_member or {}).values()):
        stated["min_task_member"] = None  # So does Volcano, whose controller fills it in for every task.
    if spec.network_topology and not stated["topology"]:
        advice = f"name the node label of that tier in the annotation {annotations.TOPOLOGY_KEY}"
        if spec.network_topology.mode == "hard":
            raise InvalidInput(
                field="spec.networkTopology", cause="network tiers are not modelled", fix=advice
            )
        ignored.append(f"spec.networkTopology is not modelled; {advice}")
    if spec.sub_group_policy:
        ignored.append("spec.subGroupPolicy is not modelled; only minMember and minTaskMember count")
    return replace(podgroups.with_spec(group, spec.model_copy(update=stated)), ignored=tuple(ignored))


def write_pod_group(group: PodGroup) -> dict[str, Any]:
    status = group.status
    kind = "Scheduled" if podgroups.is_scheduled(status) else "Unschedulable"
    condition = with_condition(
        [], kind, True, podgroups.reason_of(status), status.changed_at or group.created
    )[0]
    condition.pop("observedGeneration", None)
    counts = {"running": status.running, "succeeded": status.succeeded, "failed": status.failed}
    return annotations.with_record(group) | {
        "status": {"phase": status.phase.value, **counts, "conditions": [condition]}
    }


def read_queue(body: Body) -> Queue:
    queue = queues.identified(body, Source.VOLCANO)
    try:
        spec = validate(_QueueSpec, body.get("spec") or {}, lenient=True)
    except InvalidInput as error:
        return replace(queue, problem=str(error))
    guaranteed = _named(spec.guarantee.resource if spec.guarantee else None)
    deserved = _named(spec.deserved)
    ignored = [
        *(["spec.guarantee counts as deserved, and is lent while idle"] if guaranteed else []),
        *(["spec.affinity is not modelled; give the pods a node selector"] if spec.affinity else []),
    ]
    return replace(
        queue,
        parent="" if spec.parent == _ROOT else spec.parent,
        capability=_named(None if queue.name == _ROOT else spec.capability),
        deserved=FrozenMap(
            deserved | {name: max(amount, deserved.get(name, 0)) for name, amount in guaranteed.items()}
        ),
        weight=max(1, spec.weight),
        priority=spec.priority,
        reclaimable=spec.reclaimable,
        closed=queue.status.state in ("Closing", "Closed"),
        ignored=tuple(ignored),
    )


def _named(amounts: Mapping[str, int] | None) -> FrozenMap[int]:
    """To Volcano, no cpu or no memory means that none was named."""
    return FrozenMap(
        {name: amount for name, amount in (amounts or {}).items() if amount or name not in (CPU, MEMORY)}
    )


def write_queue(queue: Queue) -> dict[str, Any]:
    return {"status": queues.write_counts(queue.status)}
