"""Where one PodGroup stands in this decision."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisor.model.groups import GroupPhase, PodGroup, Source
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.plan import Gang
from provisor.model.pods import NodePreference, Pod
from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import FrozenMap
from provisor.policy.admission.accounts import Hierarchy
from provisor.policy.admission.overcommit import reservation
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.members import Members, is_gated, requests_of
from provisor.policy.gangs.rings import impossible_size
from provisor.policy.gangs.seats import Seats
from provisor.policy.provisioning import is_demand

NO_PODS = "PodsTimeout"
_ADMITTED = (GroupPhase.INQUEUE, GroupPhase.RUNNING)


class Standing(Members):
    """What the snapshot shows, before any queue is heard. Building one holds its seats."""

    __slots__ = ("core", "domain", "key", "observed", "obstacle", "phase", "released", "seated")

    def __init__(
        self, cycle: Cycle, seats: Seats, queues: Hierarchy, group: PodGroup, pods: Sequence[Pod]
    ) -> None:
        super().__init__(group, pods)
        self.key = group.key
        self.observed = group.source is Source.VOLCANO and cycle.settings.observe_volcano
        self.phase = self.find_phase()
        if self.observed and self.phase is GroupPhase.PENDING and group.status.phase in _ADMITTED:
            self.phase = GroupPhase.INQUEUE
        self.released = self.phase is GroupPhase.RUNNING or (
            self.phase is GroupPhase.INQUEUE and group.status.released_at is not None
        )
        self.obstacle = self._obstacle(cycle, queues)
        self.seated: list[Pod] = []
        self.core: list[Pod] = []
        self.domain = ""
        if self.waiting:
            self._seat(cycle, seats)
            if self.phase is not GroupPhase.RUNNING:
                self.core = self.find_core(seats.progress)
        if group.topology_key:
            hosts = [*(pod.node for pod in self.bound), *(cycle.held[pod.uid] for pod in self.seated)]
            pinned = group.status.domain if self.released else ""
            self.domain = pinned or seats.domain(group.topology_key, hosts)

    def _obstacle(self, cycle: Cycle, queues: Hierarchy) -> Reason | None:
        """What holds it whatever room there is."""
        group = self.group
        if self.phase is GroupPhase.INQUEUE and self.released:
            return None  # Stopping now would leave half a gang.
        if group.problem:
            return Reason("InvalidSpec", group.problem)
        if group.deleted is not None:
            return Reason("Deleted", "the PodGroup is being deleted")
        reason = queues.obstacle(group.queue) or (self._cannot_run(cycle) if self.waiting else None)
        if reason or self.phase is not GroupPhase.PENDING:
            return reason
        if self.observed:
            return Reason("NotEnqueued", "Volcano's scheduler has not enqueued it")
        status = group.status
        pods_came = self.waiting and status.reason and status.reason.code == NO_PODS and self.find_core(bool)
        if status.retry_at is not None and not pods_came and not cycle.due(status.retry_at):
            return status.reason or Reason("BackingOff", "its last attempt to start timed out")
        return queues.closed(group.queue)

    def _cannot_run(self, cycle: Cycle) -> Reason | None:
        """Machines would be bought for pods that will never run."""
        settings = cycle.settings
        if reason := impossible_size(cycle.snapshot, self.waiting):
            return reason
        if not settings.steering and any(map(is_gated, self.waiting)):
            return Reason(
                "SteeringOff",
                "its pods are gated, and with steering off they cannot be released; "
                "remove the gate from their template",
            )
        if not (settings.observe_volcano or cycle.snapshot.dry_run) and any(
            pod.scheduler == "volcano" for pod in self.waiting
        ):
            return Reason(
                "NoScheduler",
                "its pods name the scheduler volcano; if that runs here, start provisor with "
                "--observe-volcano, and if not, set their schedulerName to default-scheduler",
            )
        return None

    def _seat(self, cycle: Cycle, seats: Seats) -> None:
        if self.obstacle or self.phase not in _ADMITTED:
            # A seat that was booked through a ProvisioningRequest is not the group's to give up.
            seats.give_up(pod for pod in self.waiting if not pod.provisioning_request)
            return
        for pod in self.waiting:
            if pod.uid in cycle.held:
                seats.confirm(pod)
            elif pod.nominated and not pod.unschedulable:
                seats.take(pod, pod.nominated)
            elif pod.nominated and seats.sound_node(pod.nominated):
                is_demand(cycle, pod)  # It holds the room of a pod that waits for its victims to end.
        self.seated = [pod for pod in self.waiting if pod.uid in cycle.held]

    @property
    def is_under_way(self) -> bool:
        """Whether it is past the queues: room is held for it, or it has been let go."""
        return self.released or bool(self.seated)

    @property
    def priority(self) -> int:
        if self.group.priority is not None:
            return self.group.priority
        return max([pod.spec.priority for pod in (*self.bound, *self.waiting)], default=0)

    @property
    def since(self) -> float:
        """A group that went to the back only for want of pods has its old place once they come."""
        status = self.group.status
        return (
            self.group.created
            if status.requeued_at is None or (self.core and not status.attempts)
            else status.requeued_at
        )

    def promised(self) -> Resources:
        """What its minResources keeps, or would keep once it is admitted, beyond its bound pods."""
        wanted = self.group.min_resources
        if not wanted or (self.observed and not self.is_under_way):
            # Volcano may enqueue every group at once, so being enqueued there reserves nothing here.
            return NOTHING
        if self.phase is GroupPhase.PENDING and not self.allocated:
            return wanted
        phase = GroupPhase.INQUEUE if self.phase is GroupPhase.PENDING else self.phase
        return reservation(self.group, phase, len(self.bound) + len(self.waiting), self.allocated)

    def coming(self) -> list[Pod]:
        """The unbound pods that its queue has been charged for, once it is under way."""
        return list({pod.uid: pod for pod in (*self.core, *self.seated)}.values())

    def size(self, promised: Resources) -> Resources:
        return promised.at_least(requests_of(self.coming())) if self.waiting else promised

    def gang(self, pods: Sequence[Pod]) -> Gang:
        group = self.group
        return Gang(
            self.key, tuple(pod.uid for pod in pods), group.topology_key, group.topology_required, self.domain
        )

    def within_domain(self, pod: Pod) -> Pod:
        """A pod that is placed by itself, as the solver must see it to keep it with the others."""
        key, spec = self.group.topology_key, pod.spec
        if not self.domain or key in spec.node_selector:
            return pod
        if self.group.topology_required:
            return replace(
                pod, spec=replace(spec, node_selector=FrozenMap({**spec.node_selector, key: self.domain}))
            )
        near = NodePreference(NodeTerm((Requirement(key, "In", (self.domain,)),)), 100)
        return replace(pod, spec=replace(spec, node_preferences=(*spec.node_preferences, near)))
