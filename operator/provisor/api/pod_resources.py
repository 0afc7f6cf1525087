"""What a pod requests, as the scheduler computes it."""

from collections.abc import Mapping

from provisor.api.units import Quantity, read_millis, whole
from provisor.api.wire import Int32, Wire
from provisor.model.errors import InvalidInput
from provisor.model.resources import CPU, MEMORY, PODS, Resources
from provisor.model.values import EMPTY

Millis = dict[str, int]


class Needs(Wire):
    requests: dict[str, Quantity] = EMPTY
    limits: dict[str, Quantity] = EMPTY


class Port(Wire):
    container_port: Int32 = 0
    host_port: Int32 = 0
    protocol: str = ""
    hostIP: str = ""


class Container(Wire):
    name: str = ""
    resources: Needs | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def sidecar(self) -> bool:
        """Of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


def pod_requests(
    containers: tuple[Container, ...],
    init_containers: tuple[Container, ...],
    own: Needs | None,
    overhead: Mapping[str, Quantity],
) -> Resources:
    """Sums are rounded once, at the end, as Kubernetes rounds them."""
    running: Millis = {}
    peak: Millis = {}
    for index, container in enumerate(init_containers):
        needs = _container_requests(container, "initContainers", index)
        if container.sidecar:
            _add(running, needs)
        else:
            _raise_to(peak, _add(needs, running))
    for index, container in enumerate(containers):
        _add(running, _container_requests(container, "containers", index))
    total = _raise_to(running, peak)
    if own is not None:
        total.update(_pod_level(own, total))
    _add(total, read_millis(overhead, "overhead"))
    return Resources.of({**{name: whole(name, each) for name, each in sorted(total.items())}, PODS: 1})


def _container_requests(container: Container, field: str, index: int) -> Millis:
    if container.resources is None:
        return {}
    try:
        # A limit with no request is the request.
        limits = read_millis(container.resources.limits, "limits")
        return limits | read_millis(container.resources.requests, "requests")
    except InvalidInput as error:
        raise error.within(field=f"{field}[{index}].resources") from None


def _pod_level(own: Needs, of_containers: Millis) -> Millis:
    defaults = {
        name: limit
        for name, limit in read_millis(own.limits, "resources.limits").items()
        if name not in of_containers or name.startswith("hugepages-")
    }
    stated = defaults | read_millis(own.requests, "resources.requests")
    return {
        name: each for name, each in stated.items() if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }


def _add(total: Millis, more: Millis) -> Millis:
    for name, each in more.items():
        total[name] = total.get(name, 0) + each
    return total


def _raise_to(total: Millis, other: Millis) -> Millis:
    for name, each in other.items():
        total[name] = max(total.get(name, 0), each)
    return total
