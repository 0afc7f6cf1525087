"""Gangs of pods, and the queues that they wait in."""

from enum import StrEnum
from fractions import Fraction

from provisor.model import keys
from provisor.model.cluster import Ref
from provisor.model.devices import PodClaim
from provisor.model.pods import Owner, Pod
from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value

DEFAULT_QUEUE = "default"
RECOVERY_SECONDS = 600.0
JOB_ADVICE = (
    "a Job counts evicted pods as failures unless its podFailurePolicy has the rule "
    "{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}"
)
_REQUEST_KIND = "ProvisioningRequest"


class Source(StrEnum):
    """The API that an object was written in, as its apiVersion. Of two with one name, the earlier counts."""

    PROVISOR = keys.API_VERSION
    VOLCANO = "scheduling.volcano.sh/v1beta1"
    COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
    KUBERNETES = "scheduling.k8s.io/v1beta1"
    REQUEST = "autoscaling.x-k8s.io/v1"


class GroupPhase(StrEnum):
    PENDING = "Pending"
    INQUEUE = "Inqueue"  # admitted; fewer than its minimum are bound
    RUNNING = "Running"  # for a ProvisioningRequest: provisioned, and booked
    COMPLETED = "Completed"  # for a ProvisioningRequest: its booking is over
    FAILED = "Failed"  # ProvisioningRequests only


class Victim(Value, frozen=True):
    group: str  # its key
    pods: tuple[str, ...]  # uids
    whole: bool  # if not, they are pods above its minimum


class Preemption(Value, frozen=True):
    """Who makes room for a group, and where. It is stored on that group before the first eviction."""

    since: float
    victims: tuple[Victim, ...]
    nodes: FrozenMap[str] = EMPTY  # by uid: the node that each of its pods takes over
    machines: tuple[str, ...] = ()  # those that cannot serve it, and end so that others can be bought


class GroupStatus(Value, frozen=True):
    phase: GroupPhase = GroupPhase.PENDING
    reason: Reason | None = None
    changed_at: float | None = None  # when the phase last changed
    blocked_since: float | None = None  # when it was first refused at the head of its line
    planned_at: float | None = None  # when room was first held for this attempt; the deadline runs from it
    released_at: float | None = None  # stored before any gate is removed, so that a release is finished
    requeued_at: float | None = None  # takes the place of its age in the line
    retry_at: float | None = None
    attempts: int = 0  # those that failed since it last ran
    domain: str = ""  # the value of its topology key
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    # ProvisioningRequests only: for each pod set, how many of its pods are booked on each node.
    booked: tuple[FrozenMap[int], ...] = ()
    below_since: float | None = None  # when it fell below its minimum; the recovery timeout runs from it
    stopped_at: float | None = None  # set while the pods that it had then are being evicted
    preemption: Preemption | None = None
    expected: int | None = None  # the bound pods that make it whole: its minimum, less those that succeeded
    preempt_after: float | None = None  # its last victims were evicted in vain, and no more are until then
    uniform: FrozenMap[str] = EMPTY  # ProvisioningRequests only: the values of its labels, once provisioned


class PodSet(Value, frozen=True):
    """Pods that a ProvisioningRequest announces."""

    template: str  # a PodTemplate in its namespace
    count: int
    pod: Pod | None = None  # that template, once the snapshot is assembled


class PodGroup(Value, frozen=True):
    namespace: str
    name: str
    min_member: int = 1
    min_resources: Resources | None = None
    queue: str = DEFAULT_QUEUE
    min_roles: FrozenMap[int] = EMPTY
    priority_class: str = ""
    priority: int | None = None  # of that class; with none, the highest of its pods counts
    topology_key: str = ""
    topology_required: bool = True
    source: Source = Source.PROVISOR
    pod_sets: tuple[PodSet, ...] = ()
    buys: bool = True  # false for a request that only asks whether there is room
    valid_for: float | None = None  # how long a request may wait to be met
    problem: str = ""  # what is wrong with its spec. It is then held, and nothing is bought for it
    ignored: tuple[str, ...] = ()  # what it asks for and does not get
    status: GroupStatus = GroupStatus()
    uid: str = ""
    version: str = ""
    created: float = 0.0
    deleted: float | None = None
    other_conditions: str = "[]"  # as JSON: those that the loop does not own, and must write back as they are
    from_kueue: bool = False  # a request that Kueue has made
    uniform: tuple[str, ...] = ()  # node labels of which all its machines have one value
    recovery_timeout: float | None = RECOVERY_SECONDS  # None waits without end
    preempts: bool = True  # false where its priority class has the preemptionPolicy Never
    shared_claims: tuple[PodClaim, ...] = ()  # entries for which its pods get one claim between them

    @property
    def key(self) -> str:
        if self.source is Source.REQUEST:
            return request_key(self.namespace, self.name)
        return f"{self.namespace}/{self.name}"

    @property
    def ref(self) -> Ref:
        kind = _REQUEST_KIND if self.source is Source.REQUEST else "PodGroup"
        return Ref(kind, self.name, self.namespace, self.uid, self.source.value)

    def stand_ins(self) -> list[list[Pod]]:
        """For each pod set of a request that is not over, pods that keep room for the real ones."""
        templates = [each.pod for each in self.pod_sets if each.pod]
        if len(templates) < len(self.pod_sets) or self.status.phase in (
            GroupPhase.COMPLETED,
            GroupPhase.FAILED,
        ):
            return []
        owner, prefix = Owner(_REQUEST_KIND, self.name), self.uid or self.key
        return [
            [
                Pod(
                    self.namespace, f"{each.template}-{n}", pod.spec, pod.labels, f"{prefix}/{index}/{n}",
                    owner=owner, unschedulable=True, volumes=pod.volumes, provisioning_request=self.name,
                )
                for n in range(each.count)
            ]
            for index, (each, pod) in enumerate(zip(self.pod_sets, templates, strict=True))
        ]  # fmt: skip


def is_stand_in(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == _REQUEST_KIND


def request_key(namespace: str, name: str) -> str:
    """A request may share its name with a PodGroup, whose name cannot hold a colon."""
    return f"{namespace}/request:{name}"


class QueueStatus(Value, frozen=True):
    """Counts and amounts include the queues below it."""

    problem: str = ""
    state: str = ""  # Open or Closed, and for Volcano's also Closing; empty until it is first written
    allocated: Resources = NOTHING  # requests of bound pods
    pending: int = 0
    inqueue: int = 0
    running: int = 0
    changed_at: float | None = None  # when it was first seen, or `problem` last came or went
    # With a half-life: the moving average of `allocated` as it was at `averaged_at`, when that last changed.
    average: FrozenMap[float] = EMPTY
    averaged_at: float | None = None

    def average_at(self, now: float, half_life: float) -> dict[str, float]:
        """The moving average now, since `allocated` has stayed as it is."""
        if self.averaged_at is None:
            return {}
        left = 0.5 ** (max(0.0, now - self.averaged_at) / half_life)
        left = round(left, 6)  # so that it does fade
        names = {**self.average, **self.allocated}
        return {name: self.average.get(name, 0) * left + self.allocated[name] * (1 - left) for name in names}


class PreemptionPolicy(Value, frozen=True):
    """What a queue's groups may take."""

    reclaim: bool = False  # from queues above their share, while it stays within its own
    within_queue: bool = False  # from groups of lower priority
    min_runtime: float = 0.0  # that a victim must have had

    @property
    def is_on(self) -> bool:
        return self.reclaim or self.within_queue


class Queue(Value, frozen=True):
    name: str
    parent: str = ""
    capability: FrozenMap[int] = EMPTY  # a resource that is not named has no cap of its own
    deserved: FrozenMap[int] = EMPTY
    capability_percent: Fraction | None = None  # of the parent's, for resources that are not named
    deserved_percent: Fraction | None = None
    weight: int = 1  # splits what no sibling is said to deserve
    priority: int = 0
    user_limit_factor: Fraction | None = None
    min_user_percent: int = 100
    max_starting: int | None = None
    max_starting_resources: FrozenMap[int] = EMPTY
    closed: bool = False
    source: Source = Source.PROVISOR
    problem: str = ""
    ignored: tuple[str, ...] = ()
    status: QueueStatus = QueueStatus()
    uid: str = ""
    version: str = ""
    other_conditions: str = "[]"  # as for a PodGroup
    preemption: PreemptionPolicy = PreemptionPolicy()
    reclaimable: bool = True  # Volcano's field
    namespaces: tuple[str, ...] = ()  # who may use it; none for everyone
    max_cost: float | None = None  # for each hour
    model_capability: FrozenMap[int] = EMPTY  # accelerators, by model
    half_life: float | None = None  # of past use, which then counts in the order

    @property
    def ref(self) -> Ref:
        return Ref("Queue", self.name, "", self.uid, self.source.value)


class GroupVerdict(Value, frozen=True):
    group: str
    admitted: bool
    reason: Reason
