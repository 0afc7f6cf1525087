"""Nodes, namespaces, disruption budgets, DaemonSets and pod templates."""

import math
import re
from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from provisor.api.defaults import Defaults
from provisor.api.pods import Template, template_pod
from provisor.api.podspecs import EFFECTS
from provisor.api.selectors import LabelSelector, each_of, read_selector
from provisor.api.units import Quantity, quoted, read_resources
from provisor.api.wire import DEFAULT_NAMESPACE, Condition, Json, Meta, Reader, Wire, one_of
from provisor.model import keys
from provisor.model.cluster import Node, PodBudget
from provisor.model.errors import InvalidInput
from provisor.model.labels import Labels, Taint
from provisor.model.pods import Pod
from provisor.model.values import EMPTY, FrozenMap, Value


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""


class _NodeSpec(Wire):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[_Taint, ...] = ()


class _Attached(Wire):
    pass


class _NodeStatus(Wire):
    capacity: dict[str, Quantity] = EMPTY
    allocatable: dict[str, Quantity] | None = None
    conditions: tuple[Condition, ...] = ()
    volumes_attached: tuple[_Attached, ...] = ()


class _Node(Wire):
    metadata: Meta
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _Namespace(Wire):
    metadata: Meta


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class _Budget(Wire):
    metadata: Meta
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus | None = None


class _Templated(Wire):
    template: Template


class _DaemonSet(Wire):
    metadata: Meta
    spec: _Templated


_node, _namespace, _budget = Reader(_Node), Reader(_Namespace), Reader(_Budget)
_daemon_set, _pod_template = Reader(_DaemonSet), Reader(_Templated)


def read_node(raw: Json) -> Node:
    """A Node with no uid was written by hand, and is given what a kubelet would have added."""
    node = _node(raw)
    meta, status = node.metadata, node.status
    ready = next((each for each in status.conditions if each.type == "Ready"), None)
    capacity = read_resources(status.capacity, "status.capacity")
    allocatable = (
        capacity if status.allocatable is None else read_resources(status.allocatable, "status.allocatable")
    )
    return Node(
        meta.name,
        FrozenMap(meta.labels if meta.uid else {keys.HOSTNAME: meta.name} | meta.labels),
        allocatable,
        capacity or allocatable,
        each_of(node.spec.taints, _taint, "spec.taints"),
        FrozenMap(meta.annotations),
        provider_id=node.spec.provider_id,
        unschedulable=node.spec.unschedulable,
        ready=ready.status == "True" if ready else not meta.uid,
        ready_changed=(ready.changed if ready else None) or meta.created,
        uid=meta.uid,
        version=meta.resource_version,
        created=meta.created,
        deleted=meta.deleted,
        finalizers=meta.finalizers,
        attached_volumes=len(status.volumes_attached),
    )


def _taint(taint: _Taint) -> Taint:
    one_of(taint.effect, EFFECTS, "effect")
    return Taint(taint.key, taint.value, taint.effect)


def read_namespace(raw: Json) -> Labels:
    meta = _namespace(raw).metadata
    return FrozenMap({**meta.labels, "kubernetes.io/metadata.name": meta.name})


class UncountedBudget(Value, frozen=True):
    """A budget from a file that no controller has given a status."""

    budget: PodBudget
    min_available: int | str | None
    max_unavailable: int | str | None

    def counted(self, pods: Iterable[Pod]) -> PodBudget:
        """As the disruption controller would count it, given the pods of its namespace."""
        budget = self.budget
        covered = [
            pod
            for pod in pods
            if budget.selector and budget.selector.matches(pod.labels) and not pod.finished
        ]
        total = len(covered)
        if self.max_unavailable is None:
            wanted = _scaled(self.min_available or 0, total)
        else:
            wanted = max(0, total - _scaled(self.max_unavailable, total))
        ready = sum(pod.ready and pod.deleted is None for pod in covered)
        return replace(budget, allowed=max(0, ready - wanted), healthy=ready >= wanted > 0)


def _scaled(count: int | str, total: int) -> int:
    return count if isinstance(count, int) else math.ceil(int(count[:-1]) * total / 100)


def read_budget(raw: Json) -> PodBudget | UncountedBudget:
    wire = _budget(raw)
    meta, spec, status = wire.metadata, wire.spec, wire.status
    current = status if status and status.observed_generation >= meta.generation else _BudgetStatus()
    budget = PodBudget(
        meta.namespace or DEFAULT_NAMESPACE,
        meta.name,
        read_selector(spec.selector, "spec.selector"),
        current.disruptions_allowed,
        spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        current.current_healthy >= current.desired_healthy > 0,
        spec.max_unavailable in (0, "0%") or spec.min_available == "100%",
    )
    if meta.uid or status:
        return budget
    for name, count in (("minAvailable", spec.min_available), ("maxUnavailable", spec.max_unavailable)):
        if isinstance(count, str) and not re.fullmatch("[0-9]{1,3}%", count):
            cause = f"{quoted(count)} is not a count or a percentage"
            raise InvalidInput(field=f"spec.{name}", cause=cause, fix="write it like 1 or 25%")
    return UncountedBudget(budget, spec.min_available, spec.max_unavailable)


def read_daemon_set(raw: Json) -> Template | None:
    """None for one that is being deleted, as it makes no more pods."""
    daemons = _daemon_set(raw)
    template = checked(daemons.spec.template, "spec.template")
    return template if daemons.metadata.deleted is None else None


def read_pod_template(raw: Json) -> Template:
    return checked(_pod_template(raw).template, "template")


def checked(template: Template, path: str) -> Template:
    """Fail now, and not later when defaults are applied to it."""
    try:
        template_pod(template, DEFAULT_NAMESPACE, "pod", Defaults())
    except InvalidInput as error:
        raise error.within(field=path) from None
    return template
