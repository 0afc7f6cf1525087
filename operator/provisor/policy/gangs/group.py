"""The state of one PodGroup in this decision."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import mode
from typing import NamedTuple

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.groups import RECOVERY_SECONDS, GroupPhase, PodGroup, Source, Victim
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.plan import Gang
from provisor.model.pods import NodePreference, Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import FrozenMap
from provisor.policy.admission.overcommit import still_promised
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.gangs import uniform
from provisor.policy.gangs.ascend import impossible_size
from provisor.policy.gangs.members import Members, is_gated, requests_of
from provisor.policy.gangs.phases import phase_of
from provisor.policy.state import Cluster, Nominations

ADMITTED_PHASES = (GroupPhase.INQUEUE, GroupPhase.RUNNING)
_STARTING = (GroupPhase.PENDING, GroupPhase.INQUEUE)


# A backlog is mostly copies of a few groups.
at_least, beyond = lru_cache(maxsize=1024)(Resources.at_least), lru_cache(maxsize=1024)(Resources.beyond)


class Taken(NamedTuple):
    """A group's part in another's preemption."""

    claimant: str
    since: float
    victim: Victim


class GroupState(Members):
    """What the snapshot shows of a group, before admission."""

    def __init__(
        self, cluster: Cluster, queues: Hierarchy, group: PodGroup, pods: Sequence[Pod], taken: Taken | None
    ) -> None:
        super().__init__(group, pods)
        self.key, status = group.key, group.status
        if self.lost and _is_scaled_down(cluster, self):
            self.lost = 0
        self.observed = group.source is Source.VOLCANO and _is_left_to_volcano(cluster, pods)
        self.phase = phase_of(self)
        if self.observed and self.phase is GroupPhase.PENDING and status.phase in ADMITTED_PHASES:
            self.phase = GroupPhase.INQUEUE
        self.taken = None if self.observed else taken
        self.stopped_at = None if self.observed else self._stopped_at(cluster)
        if self.stopped_at is not None:
            self.phase = GroupPhase.PENDING
        self.released = self.phase is GroupPhase.RUNNING or (
            self.phase is GroupPhase.INQUEUE and status.released_at is not None
        )
        self.retry_at: float | None = None  # set while its back-off is what holds it
        self.obstacle = self._obstacle(cluster, queues)
        self.nominated: list[Pod] = []
        self.min_pods: list[Pod] = []  # the waiting pods that make up its minimum; empty until all exist
        self.domain = ""
        self.placed_on: list[tuple[Pod, str]] = []  # with pods waiting: its other members, and their hosts
        self.missing = self._missing(cluster) if self.phase is GroupPhase.RUNNING else NOTHING
        holds = self.phase is GroupPhase.INQUEUE and self.waiting and not (self.obstacle or self.observed)
        self.preemption = status.preemption if holds else None

    def _stopped_at(self, cluster: Cluster) -> float | None:
        """Since when it is being ended, for as long as that takes. Evictions that are refused end it too."""
        since = self.group.status.stopped_at
        if since is None and self.taken and self.taken.victim.whole and has_begun(cluster, self.taken.victim):
            since = self.taken.since
        if since is None or cluster.now >= since + cluster.timeouts.drain:
            return None
        return since if self.ending or self.to_evict(since) else None

    def to_evict(self, since: float) -> list[Pod]:
        """The pods that it had then. One that is gated holds nothing, and can start with the others."""
        return [pod for pod in (*self.bound, *self.waiting) if pod.created <= since and not is_gated(pod)]

    def _missing(self, cluster: Cluster) -> Resources:
        """What a running gang needs to be whole again. Successors that have yet to come are like the rest."""
        if self.observed or not (lost := self.lost):
            return NOTHING
        found, since = self.waiting[:lost], self.group.status.below_since
        if since is not None and cluster.now >= since + RECOVERY_SECONDS:
            return requests_of(found)
        return requests_of(found) + mode(pod.spec.requests for pod in self.bound) * (lost - len(found))

    def read_nominations(self, cluster: Cluster, nominations: Nominations) -> None:
        """Work out what depends on where its pods have room."""
        if self.waiting and not self.obstacle and self.phase in ADMITTED_PHASES:
            self.nominated = [pod for pod in self.waiting if pod in nominations]
        if self.waiting and self.phase is not GroupPhase.RUNNING:
            self.min_pods = self.find_minimum(
                lambda pod: (pod in nominations) + (pod.uid in nominations.confirmed)
            )
        if self.waiting or self.group.topology_key:
            self.placed_on = [(pod, pod.node) for pod in self.bound]
            self.placed_on += [(pod, nominations.hosts[pod.uid]) for pod in self.nominated]
        if key := self.group.topology_key:
            stored = self.group.status.domain if self.released else ""
            self.domain = stored or uniform.first_value(cluster, key, (host for _, host in self.placed_on))

    def was(self, *codes: Code) -> bool:
        """Whether the group's stored reason has one of these codes."""
        return self.group.status.reason is not None and self.group.status.reason.code in codes

    def _obstacle(self, cluster: Cluster, queues: Hierarchy) -> Reason | None:
        """What holds the group whatever room there is."""
        group, status = self.group, self.group.status
        if self.taken and self.taken.victim.whole and self.phase is not GroupPhase.COMPLETED:
            return Reason(Code.PREEMPTED, f"its room goes to the group {self.taken.claimant}")
        if self.stopped_at is not None:
            return status.reason or Reason(Code.PREEMPTED, "its pods are being evicted")
        if self.phase is GroupPhase.INQUEUE and self.released:
            return None  # Stopping now would leave half a gang.
        if group.problem:
            return Reason(Code.INVALID_SPEC, group.problem)
        if group.deleted is not None:
            return Reason(Code.DELETED, "the PodGroup is being deleted")
        reason = queues.obstacle(group.queue, group.namespace) or (
            _cannot_run(cluster, self.waiting) if self.waiting else None
        )
        if reason or self.phase is not GroupPhase.PENDING:
            return reason
        if self.observed:
            return Reason(Code.NOT_ENQUEUED, "Volcano's scheduler has not enqueued it")
        pods_came = self.waiting and self.was(Code.PODS_TIMEOUT) and self.find_minimum(bool)
        if status.retry_at is not None and not pods_came and cluster.now < status.retry_at:
            self.retry_at = status.retry_at
            return status.reason or Reason(Code.BACKING_OFF, "its last attempt to start timed out")
        return queues.closed(group.queue)

    @property
    def is_under_way(self) -> bool:
        """Whether the group is past the queues: room is kept for it, or it has been released."""
        return self.released or bool(self.nominated) or self.preemption is not None

    @property
    def priority(self) -> int:
        if self.group.priority is not None:
            return self.group.priority
        return max([pod.spec.priority for pod in (*self.bound, *self.waiting)], default=0)

    @property
    def since(self) -> float:
        """Its age in the line. One requeued only for want of pods has its old place once they come."""
        status = self.group.status
        if status.requeued_at is None or (self.min_pods and not status.attempts):
            return self.group.created
        return status.requeued_at

    def promised(self) -> Resources:
        """What it keeps beyond its bound pods, or would once admitted: its minResources, or a lost member."""
        return self._promised().at_least(self.missing) if self.missing else self._promised()

    def _promised(self) -> Resources:
        wanted = self.group.min_resources
        if not wanted or (self.observed and not self.is_under_way):
            # Volcano may enqueue every group at once, so being enqueued there promises nothing here.
            return NOTHING
        if self.phase in _STARTING and not self.allocated:
            return wanted
        phase = GroupPhase.INQUEUE if self.phase is GroupPhase.PENDING else self.phase
        return still_promised(self.group, phase, len(self.bound) + len(self.waiting), self.allocated)

    def coming(self) -> list[Pod]:
        """The unbound pods that its queue is charged for, once it is under way."""
        if not self.nominated:
            return self.min_pods
        return list({pod.uid: pod for pod in (*self.min_pods, *self.nominated)}.values())

    def size(self, promised: Resources) -> Resources:
        return at_least(promised, requests_of(self.coming())) if self.waiting else promised

    def gang(self, pods: Sequence[Pod]) -> Gang:
        group, uids = self.group, tuple(pod.uid for pod in pods)
        return Gang(self.key, uids, group.topology_key, group.topology_required, self.domain)

    def within_domain(self, pod: Pod) -> Pod:
        """A pod that is placed by itself, with the rule that keeps it in the group's topology domain."""
        key, spec = self.group.topology_key, pod.spec
        if not self.domain or key in spec.node_selector:
            return pod
        if self.group.topology_required:
            return replace(
                pod, spec=replace(spec, node_selector=FrozenMap({**spec.node_selector, key: self.domain}))
            )
        near = NodePreference(NodeTerm((Requirement(key, "In", (self.domain,)),)), 100)
        return replace(pod, spec=replace(spec, node_preferences=(*spec.node_preferences, near)))


def _cannot_run(cluster: Cluster, pods: Sequence[Pod]) -> Reason | None:
    """Why these pods would never run on machines that were bought for them."""
    settings = cluster.settings
    if reason := impossible_size(cluster.snapshot, pods):
        return reason
    if not settings.steering and any(map(is_gated, pods)):
        return Reason(
            Code.STEERING_OFF,
            "its pods are gated, and with steering off they cannot be released; "
            "remove the gate from their template",
        )
    if any(pod.scheduler == keys.VOLCANO for pod in pods) and not (
        cluster.snapshot.dry_run or cluster.observes_volcano
    ):
        found = "none was found" if settings.detect_volcano else "provisor runs with --volcano owner"
        return Reason(
            Code.NO_SCHEDULER,
            f"its pods name the scheduler volcano, and {found}; if that runs here, start provisor with "
            "--volcano observer, and if not, set their schedulerName to default-scheduler",
        )
    return None


def _is_scaled_down(cluster: Cluster, members: Members) -> bool:
    """Whether its controllers want fewer pods than its minimum, so that starting over could not help."""
    pods = (*members.bound, *members.waiting)
    owners = {pod.owner and f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}" for pod in pods}
    return (
        sum(cluster.snapshot.replicas.get(owner or "", members.minimum) for owner in owners) < members.minimum
    )


def _is_left_to_volcano(cluster: Cluster, pods: Sequence[Pod]) -> bool:
    """Nobody else can run pods that name its scheduler, so they are not held while that is looked for."""
    return cluster.observes_volcano or (
        cluster.settings.detect_volcano and any(pod.scheduler == keys.VOLCANO for pod in pods)
    )


def has_begun(cluster: Cluster, victim: Victim) -> bool:
    """Whether one of a victim's pods has been evicted."""
    return any((pod := cluster.pods.get(uid)) is None or pod.deleted is not None for uid in victim.pods)
