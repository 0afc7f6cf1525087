"""What the in-memory cluster can be told to get wrong. The cloud's own faults are `cloud.fake.Faults`."""

from provisor.model.devices import Slice
from provisor.model.labels import Labels
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.model.values import EMPTY, FrozenMap, Value


class ClusterFaults(Value, frozen=True):
    """A workload is named as in `World.scale`. How a node starts is fixed when its instance is launched."""

    # Nodes
    ready_seconds: float = 1.0  # from registering until Ready
    never_join: tuple[str, ...] = ()  # instance types whose instances never become a Node
    shortfall: FrozenMap[Resources] = EMPTY  # by instance type, or "" for all: what a Node registers without
    slices: FrozenMap[tuple[Slice, ...]] = EMPTY  # by instance type: what it publishes instead of its own
    static_pods: tuple[Pod, ...] = ()  # every Node runs a mirror pod like each of these
    late_labels: Labels = EMPTY  # something other than the operator adds these to every Node
    label_seconds: float = 0.0  # from Ready until it does
    # Pods
    resized: FrozenMap[Resources] = EMPTY  # by workload: the requests that a pod is given once it is Ready
    over_quota: tuple[str, ...] = ()  # workloads whose new pods the API server refuses
    unready: tuple[str, ...] = ()  # workloads whose new pods run, and are not Ready
    # The control plane
    scheduler_down: bool = False  # no pod is bound, or marked as unschedulable
    volume_seconds: float = 0.0  # to make a volume, once the scheduler has selected a node for its claim
