"""What keeps a node whatever removing it would save."""

from collections import Counter
from collections.abc import Iterable

from provisor.model import keys
from provisor.model.disruption import Cause
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.eviction import replicas
from provisor.policy.eviction.closing import can_return
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.eviction.successors import spare_replicas, wave_size
from provisor.policy.gangs.protection import protected_nodes
from provisor.policy.machines.drain import needs_room_at
from provisor.policy.state import Cluster, Nominations
from provisor.policy.state.nominations import comes_back
from provisor.policy.state.pod_index import Pods

OUTDATED = (Cause.DRIFTED, Cause.EXPIRED)


def is_forced(candidate: Candidate, cause: Cause) -> bool:
    """Whether a termination grace period lets an outdated node go over its pods' objections."""
    return (
        cause in OUTDATED and candidate.provisioner.termination_grace is not None and not candidate.can_wait
    )


def turned_off(candidate: Candidate, cause: Cause) -> Reason | None:
    """Why a Provisioner's policy removes no node for this cause."""
    policy, owner = candidate.provisioner.disruption, f"Provisioner {candidate.provisioner.name}"
    if cause not in OUTDATED and policy.consolidate_after is None and not candidate.gives_way:
        return Reason(Code.CONSOLIDATION_OFF, f"{owner} has consolidateAfter: Never")
    if cause == Cause.UNDERUTILIZED and not policy.consolidate:
        return Reason(Code.CONSOLIDATION_OFF, f"it runs pods, and {owner} has consolidationPolicy: WhenEmpty")
    return None


def not_for_saving(pods: Iterable[Pod]) -> Reason | None:
    """Why one of these pods is not evicted to save money, though it would be from an outdated node."""
    for pod in pods:
        if pod.safe_to_evict or pod.tied_to_node or pod.deleted is not None:
            continue
        if pod.safe_to_evict is False:
            return Reason(Code.NOT_SAFE_TO_EVICT, f'pod {pod.key} is marked {keys.SAFE_TO_EVICT}: "false"')
        if pod.runs_to_completion:
            message = f'pod {pod.key} is left to finish; {keys.SAFE_TO_EVICT}: "true" would let it be moved'
            return Reason(Code.RUNS_TO_COMPLETION, message)
    return None


def _own_objection(pods: Pods) -> Reason | None:
    """Why one of these pods must not be evicted, whatever the rest of the cluster is like."""
    mounting: dict[str, Pod] = {}
    for pod in pods:
        if pod.deleted is not None:
            continue
        if pod.do_not_disrupt:
            return Reason(Code.DO_NOT_DISRUPT, f"pod {pod.key} is marked do-not-disrupt")
        if pod.owner is None:
            return Reason(Code.NO_CONTROLLER, f"pod {pod.key} has no controller to create it again")
        if pod.tied_to_node:
            continue
        if pod.problem or pod.spec.unmodelled:
            unknown = pod.problem or f"provisor does not model its {', '.join(pod.spec.unmodelled)}"
            return Reason(Code.UNMODELLED, f"pod {pod.key} may fit nowhere else: {unknown}")
        for volume in (volume for volume in pod.volumes if volume.single_node):
            if (other := mounting.setdefault(volume.id, pod)) is not pod:
                message = (
                    f"pods {other.key} and {pod.key} share the {volume.title}, and the "
                    "scheduler would not keep their successors on one node"
                )
                return Reason(Code.SHARED_VOLUME, message)
    return None


def _returning(pods: Pods) -> Counter[str]:
    return Counter(workload_of(pod) for pod in pods if pod.spec.tolerations and can_return(pod))


def _last_serving(cluster: Cluster, pods: Pods) -> dict[str, Pod]:
    """By workload, the last of these pods that is a Ready replica."""
    return pods.kept_while(
        "serving",
        cluster.settings.priority_cutoff,
        lambda: {workload_of(pod): pod for pod in pods if replicas.serves(cluster, pod)},
    )


class Guards:
    """The guards as they stand when this is built."""

    def __init__(self, cluster: Cluster, nominations: Nominations) -> None:
        self._cluster = cluster
        self.pod_budgets = PodBudgets(cluster.snapshot.budgets)
        self.gangs = protected_nodes(cluster, nominations)
        self._awaited = _awaited_pods(cluster, nominations)
        self._budgets_unknown = cluster.cannot_read("PodDisruptionBudget")
        refs = (each.ref for each in cluster.snapshot.unreadable)
        self._exposed: dict[str, bool] = {}
        self._unreadable = {f"{ref.namespace}/{ref.kind}/{ref.name}" for ref in refs}

    def obstacle(self, candidate: Candidate, cause: Cause, *, begun: bool = False) -> Reason | None:
        """Why a node must stay. Once its move has `begun`, a used-up PodDisruptionBudget is no reason."""
        cluster, name, forced = self._cluster, candidate.name, is_forced(candidate, cause)
        if candidate.node.do_not_disrupt:
            return Reason(Code.DO_NOT_DISRUPT, "the Node is marked do-not-disrupt")
        if not candidate.node.ready:
            return Reason(Code.NOT_READY, "the Node is NotReady")
        if name in cluster.unreadable_nodes:
            return Reason(Code.UNREADABLE, "one of its pods cannot be read; see that pod's events")
        if (gang := self.gangs.get(name)) and not (forced and gang.code == Code.RUNNING_GANG):
            return gang
        if awaited := self._awaited.get(name):
            return Reason(Code.ROOM_HELD, f"it keeps room for pod {awaited.key}")
        if not begun and any(map(self._is_leaving, candidate.machine.replaces)):
            return Reason(Code.ROOM_HELD, "it was bought for a move that is still under way")
        reason = (
            None
            if forced
            else self.objection(
                candidate.pods if candidate.makes_room else cluster.pods_on(name), begun=begun
            )
        )
        # What can wait, as a saving can, fails no Job and takes no service down.
        if can_wait := cause == Cause.UNDERUTILIZED or candidate.can_wait:
            reason = reason or candidate.pods.kept(not_for_saving) or self._outage(candidate, begun)
        if reason or begun:
            return reason
        return self._shortage(candidate) or (self._all_at_once(candidate) if can_wait else None)

    def _is_exposed(self, workload: str) -> bool:
        """Whether a workload has one replica, lacks some, or cannot be read."""
        if workload not in self._exposed:
            cluster = self._cluster
            short = replicas.ready_count(cluster, workload) < max(2, cluster.replicas_of(workload).attached)
            self._exposed[workload] = short or workload in self._unreadable
        return self._exposed[workload]

    def _outage(self, candidate: Candidate, begun: bool) -> Reason | None:
        """Why moving a node's pods could leave a workload without a Ready replica."""
        cluster = self._cluster
        for name, pod in _last_serving(cluster, candidate.pods).items():
            if not self._is_exposed(name):
                continue
            if name in self._unreadable:
                return Reason(Code.UNREADABLE, f"{name} cannot be read; see its events")
            # Once a move has begun, its own evictions make last replicas, which the next wave waits out.
            alone = not begun or cluster.snapshot.replicas.get(name, cluster.replicas_of(name).attached) <= 1
            if (
                alone
                and not pod.detached
                and replicas.is_last(cluster, pod)
                and (why := replicas.why_not_first(cluster, self.pod_budgets, pod))
            ):
                message = f"pod {pod.key} is the last Ready replica, and no successor can start first: {why}"
                return Reason(Code.LAST_REPLICA, message)
            if not begun and spare_replicas(cluster, name) <= 0:
                return Reason(
                    Code.REPLICAS_NOT_READY, f"too many pods of {name} are not Ready to evict another"
                )
        return None

    def _all_at_once(self, candidate: Candidate) -> Reason | None:
        """Why a workload would lose more than a wave: pods that tolerate the taint end with the node."""
        for name, count in candidate.pods.kept(_returning).items():
            if count > wave_size(self._cluster, name):
                message = (
                    f"{count} pods of {name} tolerate the taint {keys.DISRUPTED}, and would all end at once; "
                    "name keys in their tolerations"
                )
                return Reason(Code.TOLERATES_DRAIN, message)
        return None

    def _shortage(self, candidate: Candidate) -> Reason | None:
        """Why an evicted pod may get no successor: its controller already lacks pods that it wants."""
        short = self._cluster.short_workloads
        if name := next(
            (each for each in map(workload_of, candidate.pods if short else ()) if each in short), ""
        ):
            message = f"{name} has fewer pods than it should, so a successor may be refused; see its events"
            return Reason(Code.REPLICAS_MISSING, message)
        return None

    def _is_leaving(self, name: str) -> bool:
        machine = self._cluster.machines.get(name)
        return bool(machine and machine.status.disruption and machine.status.disruption.leaving)

    def objection(self, pods: Pods, *, begun: bool = False) -> Reason | None:
        """Why one of these pods must not be evicted."""
        if reason := pods.kept(_own_objection):
            return reason
        if self._budgets_unknown and pods.movable:
            return Reason(Code.UNREADABLE, "a PodDisruptionBudget cannot be read, and may cover its pods")
        for pod in pods.movable if self._cluster.snapshot.budgets else ():
            if message := self._budget_refusal(pod, begun):
                return Reason(Code.POD_DISRUPTION_BUDGET, message)
        return None

    def _budget_refusal(self, pod: Pod, begun: bool) -> str:
        budgets = self.pod_budgets.covering(pod)
        if len(budgets) > 1:
            names = " and ".join(budget.name for budget in budgets)
            return f"pod {pod.key} is covered by PodDisruptionBudgets {names}, so it cannot be evicted"
        if budgets and can_return(pod):
            # Its successors may come back to the node, and would then all end with the instance.
            return (
                f"pod {pod.key} tolerates the taint {keys.DISRUPTED}, so a drain could not keep "
                f"PodDisruptionBudget {pod.namespace}/{budgets[0].name}; name keys in its tolerations"
            )
        if (
            budgets
            and budgets[0].allowed <= 0
            and not (begun or replicas.starts_first(self._cluster, self.pod_budgets, pod))
        ):
            return f"PodDisruptionBudget {pod.namespace}/{budgets[0].name} allows no eviction of {pod.key}"
        return ""


def _awaited_pods(cluster: Cluster, nominations: Nominations) -> dict[str, Pod]:
    """For each node that keeps room, one pod that it keeps room for."""
    awaited = {pod.nominated: pod for pod in cluster.unbound if pod.nominated}
    awaited |= {host: cluster.pods[uid] for uid, host in nominations.hosts.items() if uid in cluster.pods}
    due: set[str] = set()
    for machine in cluster.unsettled():
        if machine.deleted is not None:
            pods = list(filter(comes_back, cluster.pods_on(machine.status.node)))
            pinned = needs_room_at(cluster, machine, pods) if pods else {}
            due.update(pod.uid for pod in pods if pinned.get(pod.uid, 0) <= cluster.now)
    # A drain that is slow outlasts the reservation. Removing that room would only have it bought again.
    for machine in cluster.machines.values() if due else ():
        for entry in (entry for entry in machine.pods if entry.uid in due):
            awaited[machine.status.node] = cluster.pods[entry.uid]
    return awaited
