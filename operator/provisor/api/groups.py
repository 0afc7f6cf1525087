"""Every kind of group and queue, ours and other projects': how each is read, linked and written."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from provisor.api import podgroups, queues
from provisor.api.defaults import Defaults
from provisor.api.foreign import coscheduling, kubernetes, provisioning_requests, volcano
from provisor.api.wire import merge_patch
from provisor.model import keys
from provisor.model.groups import PodGroup, Queue, Source
from provisor.model.pods import Pod
from provisor.model.values import Value

TemplateFinder = Callable[[str, str], Pod | None]  # the pod of a PodTemplate, by namespace and name


def _kind(source: Source, name: str) -> tuple[str, str]:
    return source.value.partition("/")[0], name


KUBERNETES = _kind(Source.KUBERNETES, "PodGroup")
CRDS = (podgroups.CRD, queues.CRD)
READERS: dict[tuple[str, str], Callable[[podgroups.Body], PodGroup | Queue | None]] = {
    _kind(Source.PROVISOR, "PodGroup"): podgroups.read_pod_group,
    _kind(Source.VOLCANO, "PodGroup"): volcano.read_pod_group,
    _kind(Source.COSCHEDULING, "PodGroup"): coscheduling.read_pod_group,
    KUBERNETES: kubernetes.read_pod_group,
    _kind(Source.REQUEST, "ProvisioningRequest"): provisioning_requests.read_request,
    _kind(Source.PROVISOR, "Queue"): queues.read_queue,
    _kind(Source.VOLCANO, "Queue"): volcano.read_queue,
}
CLUSTER_SCOPED = {kind for kind in READERS if kind[1] == "Queue"}
_GROUP_WRITERS: dict[Source, Callable[[PodGroup], dict[str, Any]]] = {
    Source.PROVISOR: podgroups.write_pod_group,
    Source.VOLCANO: volcano.write_pod_group,
    Source.COSCHEDULING: coscheduling.write_pod_group,
    Source.KUBERNETES: kubernetes.write_pod_group,
    Source.REQUEST: provisioning_requests.write_request,
}


def assemble(
    values: Sequence[PodGroup | Queue], defaults: Defaults, template: TemplateFinder
) -> dict[str, Any]:
    """The Snapshot's groups and queues, with priority classes and pod templates looked up."""
    return {
        "groups": tuple(_linked(each, defaults, template) for each in values if isinstance(each, PodGroup)),
        "queues": tuple(each for each in values if isinstance(each, Queue)),
    }


def _linked(group: PodGroup, defaults: Defaults, template: TemplateFinder) -> PodGroup:
    if group.pod_sets:
        sets = tuple(replace(each, pod=template(group.namespace, each.template)) for each in group.pod_sets)
        # Kueue could not admit it across zones.
        zonal = [keys.ZONE for each in sets if each.pod and each.pod.kueue_topology == keys.ZONE]
        return replace(group, pod_sets=sets, uniform=tuple(dict.fromkeys((*group.uniform, *zonal))))
    if not group.priority_class:
        return group
    priority = defaults.priority(group.priority_class)
    note = f"PriorityClass {group.priority_class} does not exist; the priority of its pods counts"
    return replace(
        group,
        priority=priority,
        preempts=group.priority_class not in defaults.never_preempt,
        ignored=group.ignored if priority is not None or note in group.ignored else (*group.ignored, note),
    )


class Patch(Value, frozen=True):
    """A JSON merge patch."""

    body: dict[str, Any]
    subresource: str | None


def patches(before: PodGroup | Queue, after: PodGroup | Queue) -> list[Patch]:
    """What to send, in order, to store `after`."""
    # Volcano's PodGroup has no status subresource, and of the other two we write only an annotation.
    whole = isinstance(after, PodGroup) and after.source in (
        Source.VOLCANO,
        Source.COSCHEDULING,
        Source.KUBERNETES,
    )
    return [Patch(merge_patch(owned(before), owned(after)), None if whole else "status")]


def owned(value: PodGroup | Queue) -> dict[str, Any]:
    """The fields of its object that provisor writes."""
    if isinstance(value, PodGroup):
        return _GROUP_WRITERS[value.source](value)
    return (queues.write_queue if value.source is Source.PROVISOR else volcano.write_queue)(value)
