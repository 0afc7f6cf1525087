"""Pods, and the part of them that the scheduler looks at."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from provisor.model.cluster import Ref
from provisor.model.devices import PodClaim
from provisor.model.labels import Labels, NodeTerm, Requirement, Selector, Taint, Toleration, untolerated
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value


class Spread(Value, frozen=True):
    """A topology spread constraint, with matchLabelKeys already folded into the selector."""

    key: str
    selector: Selector | None
    max_skew: int = 1
    hard: bool = True
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class PodTerm(Value, frozen=True):
    """A pod affinity or anti-affinity term, with (mis)matchLabelKeys already folded into the selector."""

    key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()  # with no namespace selector either: the pod's own
    namespace_selector: Selector | None = None
    weight: int = 0  # of a preferred term


class NodePreference(Value, frozen=True):
    term: NodeTerm
    weight: int = 1


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty for every address

    def clashes(self, other: "HostPort") -> bool:
        same_address = not self.address or not other.address or self.address == other.address
        return self.port == other.port and self.protocol == other.protocol and same_address


class Volume(Value, frozen=True):
    """A claim that a pod mounts, resolved against its volume or storage class; or a claim of devices."""

    id: str  # pods that share an id share one attachment
    driver: str = ""  # the CSI driver whose attach limit it counts against, if any
    terms: tuple[NodeTerm, ...] = ()  # the node must match one; none means anywhere
    single_node: bool = False  # ReadWriteOnce: pods that share it must share a node
    of_devices: bool = False  # a ResourceClaim that ties the pod to a node, or to other pods
    follows: bool = False  # another pod is charged for those devices, and must be there first

    @property
    def title(self) -> str:
        return self.id if self.of_devices else f"ReadWriteOnce claim {self.id}"


class PodSpec(Value, frozen=True):
    """What decides where a pod can run. Replicas have equal specs."""

    requests: Resources = NOTHING  # as the scheduler computes them, with the one `pods`
    node_selector: Labels = EMPTY
    node_terms: tuple[NodeTerm, ...] = ()  # required node affinity: one must match
    node_preferences: tuple[NodePreference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()  # without those that steering added
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_affinity: tuple[PodTerm, ...] = ()
    preferred_anti_affinity: tuple[PodTerm, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    shared_memory: FrozenMap[int] = EMPTY  # region name -> bytes, charged once per namespace and node
    priority: int = 0
    unmodelled: tuple[str, ...] = ()  # constraints that we cannot judge; nothing is bought for the pod

    def selects(self, labels: Mapping[str, str], name: str = "") -> bool:
        """Whether a node passes the node selector and the required node affinity."""
        return self.node_selector.items() <= labels.items() and (
            not self.node_terms or any(term.matches(labels, name) for term in self.node_terms)
        )

    def requiring(self, *options: Requirement) -> "PodSpec":
        """With a node affinity that also asks for one of these."""
        terms = self.node_terms or (NodeTerm(),)
        narrower = (NodeTerm((*term.labels, each), term.fields) for term in terms for each in options)
        return replace(self, node_terms=tuple(narrower))

    def admits(self, labels: Mapping[str, str], taints: Iterable[Taint], name: str = "") -> bool:
        return self.selects(labels, name) and untolerated(taints, self.tolerations) is None


class Counted(Value, frozen=True):
    """What is kept of a pod whose claims have been turned into requests."""

    written: PodSpec  # as it was read
    claims: str = ""  # the resource that stands for all its claims; equal for pods that ask the same
    choice: int = 0  # how many devices it could use, over every kind of node. Fewer is choosier


class Owner(Value, frozen=True):
    """The controller of a pod."""

    kind: str
    name: str


class Pod(Value, frozen=True):
    namespace: str
    name: str
    spec: PodSpec
    labels: Labels = EMPTY
    uid: str = ""  # never empty once read: a pod from a file that has none gets its key
    version: str = ""  # resourceVersion
    created: float = 0.0
    deleted: float | None = None  # deletionTimestamp, which lies at the end of the grace period
    owner: Owner | None = None  # kind Node for a mirror pod
    node: str = ""
    bound_at: float | None = None
    nominated: str = ""
    phase: str = "Pending"
    ready: bool = False
    unschedulable: bool = False  # the scheduler has tried and failed; true of every unbound pod in a file
    unschedulable_since: float | None = None
    scheduler: str = "default-scheduler"
    gates: tuple[str, ...] = ()
    reserved_for: tuple[str, ...] = ()  # Machines whose reservation taint it has been made to tolerate
    claims: tuple[str, ...] = ()  # names of its PersistentVolumeClaims, ephemeral ones included
    volumes: tuple[Volume, ...] = ()  # those claims, resolved when the snapshot is assembled
    problem: str = ""  # why no node can help it now, such as a missing claim
    group: str = ""  # the PodGroup that it names, in its own namespace
    role: str = ""
    provisioning_request: str = ""  # the ProvisioningRequest that it consumes
    do_not_disrupt: bool = False
    deletion_cost: int = 0
    grace_period: float = 30.0
    # Of an unbound pod: the node that the scheduler chose for it, and waits to have a volume made for.
    selected_node: str = ""
    restarts: bool = True  # false where its restartPolicy lets it end
    safe_to_evict: bool | None = None  # Cluster Autoscaler's annotation, if it has one
    ready_at: float | None = None
    owner_ref: Ref | None = None  # `owner` as an API object, if one was read
    # Its ReplicaSet has let go of it for us, and starts a successor. `labels` and `owner` are as before.
    detached: bool = False
    has_deletion_cost: bool = False  # a user has set one, even if it is 0
    our_deletion_cost: int = 0  # the one that provisor has set instead
    # Kueue places it by topology: the node label that its pod set must stay within, or "*" for none.
    kueue_topology: str = ""
    preempts: bool = True  # false where its preemptionPolicy is Never
    preemptible: bool = True  # false where Volcano's annotation says so
    device_claims: tuple[PodClaim, ...] = ()
    extended_claim: str = ""  # the ResourceClaim that the scheduler made for its extended resources
    counted: Counted | None = None
    scheduling_group: str = (
        ""  # the PodGroup of Kubernetes' own that it names. If that is a gang, it is `group`
    )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def waiting(self) -> bool:
        """Whether it is alive and has no node."""
        return not self.node and self.deleted is None and not self.finished

    @property
    def stateful(self) -> bool:
        """Whether its successor has its name, and is created only once it is gone."""
        return self.owner is not None and self.owner.kind == "StatefulSet"

    @property
    def runs_to_completion(self) -> bool:
        """Whether it is meant to end, so that an eviction loses its work and may fail its Job."""
        return not self.restarts or (self.owner is not None and self.owner.kind == "Job")

    @property
    def is_replica(self) -> bool:
        """Whether it is one of a service's pods, of which some should be running at all times."""
        return self.owner is not None and not (self.tied_to_node or self.runs_to_completion or self.group)

    @property
    def tied_to_node(self) -> bool:
        """Daemon and mirror pods come and go with their node."""
        return self.owner is not None and self.owner.kind in ("DaemonSet", "Node")


class Daemon(Value, frozen=True):
    """A DaemonSet's pod as it will really be: defaults applied, and the controller's tolerations added."""

    namespace: str
    name: str
    spec: PodSpec
    labels: Labels = EMPTY
    device_claims: tuple[PodClaim, ...] = ()
