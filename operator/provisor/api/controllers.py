"""ReplicaSets, StatefulSets and Deployments, and the Services that tell their revisions apart."""

from collections.abc import Collection

from msgspec import field

from provisor.api.wire import Json, Meta, Reader, Wire
from provisor.model import keys
from provisor.model.cluster import Ref
from provisor.model.values import EMPTY
from provisor.model.workloads import Controller, Service, Workload


class _RollingUpdate(Wire):
    max_surge: int | str = "25%"


class _Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _ControllerSpec(Wire):
    replicas: int = 1
    strategy: _Strategy = field(default_factory=_Strategy)


class _Controller(Wire):
    metadata: Meta = field(default_factory=Meta)
    spec: _ControllerSpec = field(default_factory=_ControllerSpec)


class _ServiceSpec(Wire):
    selector: dict[str, str] = EMPTY
    type: str = ""


class _Service(Wire):
    spec: _ServiceSpec = field(default_factory=_ServiceSpec)


_controller, _service = Reader(_Controller), Reader(_Service)


def read_controller(raw: Json) -> Controller:
    wire = _controller(raw)
    owner, strategy = wire.metadata.controller, wire.spec.strategy
    return Controller(
        wire.spec.replicas if wire.metadata.deletion_timestamp is None else 0,
        owner.name if owner and owner.kind == "Deployment" else "",
        strategy.type == "RollingUpdate" and strategy.rolling_update.max_surge not in (0, "0%"),
    )


def read_service(raw: Json) -> Service:
    spec = _service(raw).spec
    return Service(spec.selector.get(keys.TEMPLATE_HASH, ""), spec.type in ("LoadBalancer", "NodePort"))


def workload(
    replica_set: str, ref: Ref, deployment: Controller | None, selected: Collection[str]
) -> Workload:
    """`deployment` is None if it cannot be read. `selected` holds the revisions that Services select on."""
    if deployment is None:
        return Workload(ref, f"Deployment {ref.name} cannot be read")
    if not deployment.surges:
        return Workload(ref, f"the strategy of Deployment {ref.name} does not surge")
    if replica_set.rpartition("-")[2] in selected:
        return Workload(ref, f"a Service selects on its {keys.TEMPLATE_HASH}")
    return Workload(ref)
