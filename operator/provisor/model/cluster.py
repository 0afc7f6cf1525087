"""Nodes, and the other cluster objects that decisions read."""

from provisor.model import keys
from provisor.model.devices import NodeDevices
from provisor.model.labels import Labels, Selector, Taint
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value


class Node(Value, frozen=True):
    name: str
    labels: Labels = EMPTY
    allocatable: Resources = NOTHING
    capacity: Resources = NOTHING
    taints: tuple[Taint, ...] = ()
    annotations: Labels = EMPTY
    attach_limits: FrozenMap[int] = EMPTY  # CSI driver -> volumes, from the CSINode
    provider_id: str = ""
    unschedulable: bool = False
    ready: bool = True
    ready_changed: float = 0.0  # when the Ready condition last changed
    uid: str = ""
    version: str = ""
    created: float = 0.0
    deleted: float | None = None
    finalizers: tuple[str, ...] = ()
    attached_volumes: int = 0  # a drain waits for them to be detached
    devices: NodeDevices | None = None  # set where `allocatable` also counts the devices of its slices

    @property
    def do_not_disrupt(self) -> bool:
        return any(self.annotations.get(key) == "true" for key in keys.DO_NOT_DISRUPT)


class PodBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Selector | None
    allowed: int  # status.disruptionsAllowed; 0 while the status lags behind the spec
    evicts_unhealthy: bool = False  # unhealthyPodEvictionPolicy is AlwaysAllow
    # It wants some healthy pods and has them, by a current status. An unready pod may then be evicted.
    healthy: bool = False
    forbids: bool = False  # its spec allows no eviction however many pods are healthy


class Ref(Value, frozen=True):
    """Names an API object, for an event."""

    kind: str
    name: str
    namespace: str = ""
    uid: str = ""
    api_version: str = ""  # empty for the usual group of that kind: ours, or the core group


class Unreadable(Value, frozen=True):
    """An object that exists and could not be read. Its absence from a snapshot proves nothing."""

    ref: Ref
    message: str
    node: str = ""  # for a bound pod: its node, which then takes no pod and is never disrupted
