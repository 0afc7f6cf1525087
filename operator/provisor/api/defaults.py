"""What admission adds to a new pod, for templates and for pods that no API server has seen."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from provisor.api.pod_resources import Container, Needs
from provisor.api.podspecs import Spec, Toleration
from provisor.api.units import Quantity, read_millis
from provisor.api.wire import Int32, Json, Meta, Reader, Wire
from provisor.model.values import EMPTY

_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(Wire):
    metadata: Meta
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Overhead(Wire):
    pod_fixed: dict[str, Quantity] = EMPTY


class _Scheduling(Wire):
    node_selector: dict[str, str] = EMPTY
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Wire):
    metadata: Meta
    overhead: _Overhead | None = None
    scheduling: _Scheduling | None = None


class _Limit(Wire):
    type: str = ""
    max: dict[str, Quantity] = EMPTY
    min: dict[str, Quantity] = EMPTY
    default: dict[str, Quantity] = EMPTY
    default_request: dict[str, Quantity] = EMPTY


class _Limits(Wire):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Wire):
    metadata: Meta
    spec: _Limits | None = None

    def requests(self) -> dict[str, Quantity]:
        """What a container gets for a resource that it names neither as a request nor as a limit."""
        requests: dict[str, Quantity] = {}
        for index, limit in enumerate(self.spec.limits if self.spec else ()):
            if limit.type == "Container":
                requests |= limit.min | limit.max | limit.default | limit.default_request
                read_millis(requests, f"spec.limits[{index}]")
        return requests


read_priority_class = Reader(PriorityClass)
_runtime_class, _limit_range = Reader(RuntimeClass), Reader(LimitRange)


def read_runtime_class(raw: Json) -> RuntimeClass:
    runtime = _runtime_class(raw)
    if runtime.overhead:
        read_millis(runtime.overhead.pod_fixed, "overhead.podFixed")
    return runtime


def read_limit_range(raw: Json) -> dict[str, Quantity]:
    return _limit_range(raw).requests()


@dataclass
class Defaults:
    priorities: dict[str, int] = field(default_factory=lambda: dict(_BUILT_IN))  # "" is the global default
    runtimes: dict[str, RuntimeClass] = field(default_factory=dict)
    requests: dict[str, dict[str, Quantity]] = field(default_factory=dict)  # by namespace
    unknown: set[str] = field(default_factory=set)  # the Kind/name of classes that were asked for in vain
    never_preempt: set[str] = field(default_factory=set)  # the priority classes with that policy

    @staticmethod
    def of(
        priorities: Iterable[PriorityClass],
        runtimes: Iterable[RuntimeClass],
        ranges: Iterable[tuple[str, dict[str, Quantity]]],
    ) -> "Defaults":
        defaults = Defaults(runtimes={each.metadata.name: each for each in runtimes})
        for each in sorted(priorities, key=lambda each: -each.value):
            defaults.priorities[each.metadata.name] = each.value
            if each.preemption_policy == "Never":
                defaults.never_preempt.add(each.metadata.name)
            if each.global_default:
                defaults.priorities[""] = each.value
        for namespace, requests in ranges:
            defaults.requests[namespace] = requests | defaults.requests.get(namespace, {})
        return defaults

    def priority(self, class_name: str) -> int | None:
        """None for a class that does not exist."""
        return self.priorities.get(class_name, None if class_name else 0)

    def apply(self, spec: Spec, namespace: str) -> None:
        if spec.priority is None:
            spec.priority = self.priorities.get(spec.priority_class_name)
            if spec.priority is None and spec.priority_class_name:
                self.unknown.add(f"PriorityClass/{spec.priority_class_name}")
        if spec.priority_class_name in self.never_preempt:
            spec.preemption_policy = "Never"
        if spec.runtime_class_name:
            self._apply_runtime(spec)
        if requests := self.requests.get(namespace):
            spec.containers = tuple(_with_requests(each, requests) for each in spec.containers)
            spec.init_containers = tuple(_with_requests(each, requests) for each in spec.init_containers)

    def _apply_runtime(self, spec: Spec) -> None:
        runtime = self.runtimes.get(spec.runtime_class_name)
        if runtime is None:
            self.unknown.add(f"RuntimeClass/{spec.runtime_class_name}")
            return
        if runtime.overhead and not spec.overhead:
            spec.overhead = runtime.overhead.pod_fixed
        if runtime.scheduling:
            spec.node_selector = runtime.scheduling.node_selector | spec.node_selector
            spec.tolerations += runtime.scheduling.tolerations


def _with_requests(container: Container, defaults: dict[str, Quantity]) -> Container:
    needs = container.resources or Needs()
    missing = {name: each for name, each in defaults.items() if name not in needs.limits}
    return replace(container, resources=Needs(missing | needs.requests, needs.limits))
