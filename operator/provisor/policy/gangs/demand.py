"""Put the groups through admission, and gather the pods that may then be solved for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.groups import RECOVERY_SECONDS, GroupPhase
from provisor.model.plan import Gang, Plan, Uniform
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, Resources
from provisor.policy.admission.admit import Admission, AdmissionRound, not_preemptible
from provisor.policy.admission.eligible import Eligible
from provisor.policy.admission.fair_order import WaitingGroup
from provisor.policy.admission.kept_room import KeptRoom, Owed
from provisor.policy.admission.node_quotas import NodeQuotas
from provisor.policy.admission.queues import QueueUsage
from provisor.policy.eviction.pod_budgets import PodBudgets
from provisor.policy.gangs import backlog, uniform
from provisor.policy.gangs import findings as learning
from provisor.policy.gangs.feasibility import Feasibility
from provisor.policy.gangs.findings import Findings
from provisor.policy.gangs.gather import Groups
from provisor.policy.gangs.group import GroupState, beyond
from provisor.policy.gangs.members import is_gated, requests_of
from provisor.policy.gangs.oversized import Oversized
from provisor.policy.gangs.single_pods import admit_singly
from provisor.policy.gangs.stopping import victims_remain
from provisor.policy.machines.setbacks import is_idle
from provisor.policy.provisioning.demand import Demand, Wait, backoff_wait, displaced, why_waits
from provisor.policy.state import Cluster
from provisor.policy.state.backoffs import Backoffs

_PODS_SECONDS = 60.0  # for an admitted group's pods to come, before it gives way to one that has them
_OUR_GATE = (keys.GANG_GATE,)
_VACATING = Reason(Code.VACATING, "it waits for the room of its group's pods that are still ending")


class Question(NamedTuple):
    """What admission reads. It changes none of it."""

    cluster: Cluster
    nominated: Mapping[str, str]
    groups: Groups
    feasibility: Feasibility
    backoffs: Backoffs
    quotas: NodeQuotas
    oversized: Oversized
    pending: Demand  # the pods outside any group
    displaced: Demand  # those of them whose Machine is going


class Admitted(NamedTuple):
    demand: Demand
    single: Demand  # of the pods outside any group
    admissions: dict[str, Admission]  # for every group that is not over
    held_back: dict[str, Reason]  # by uid: pods of admitted groups that must wait all the same
    findings: Findings
    kept: KeptRoom
    starves_at: list[float]  # when a blocked group will go first, or a reservation lapse


def admit(question: Question, findings: Findings) -> Admitted:
    """Say which groups may go ahead, and which of their pods the solver is to place."""
    groups, cluster = question.groups, question.cluster
    others = groups.requests or groups.unbooked or question.pending.pods or question.displaced.pods
    draining = (each for each in cluster.unsettled() if each.deleted is not None)
    if (
        others
        or not backlog.nobody_asks(groups.states.values())
        or not all(is_idle(cluster, e) for e in draining)
    ):
        return _Admitter(question, findings).run()
    under_way = {key: Admission(True) for key, state in groups.states.items() if state.is_under_way}
    return Admitted(Demand(), question.pending, under_way, {}, findings, KeptRoom(groups.capacity, []), [])


def readmit(question: Question, before: Admitted, plan: Plan) -> tuple[Admitted, bool]:
    """Admit again in the light of a plan. Also returns whether the plan must be made again."""
    cluster, groups, known = question.cluster, question.groups, before.findings
    vacating = learning.vacating(cluster, groups, known.vacating, plan)
    vacating = learning.awaiting_ends(cluster, question.nominated, groups, vacating, plan)
    if vacating != known.vacating:
        return admit(question, replace(known, vacating=vacating)), True
    if over := question.quotas.over(plan, before.demand.gangs):
        return admit(question, learning.beyond_quota(groups, known, before.demand.gangs, over)), True
    if before.single.waits:
        # What the solver has no place for must not keep the quota from the pods behind it.
        charged = (
            each for each in plan.unplaced if groups.queues.charged_for(each.pod) and not each.pod.node
        )
        placed_like = {each.pod.spec for each in plan.placements}
        if left := {each.pod.spec: each.reason for each in charged if each.pod.spec not in placed_like}:
            return admit(question, replace(known, unplaced={**known.unplaced, **left})), True
    if not (failed := learning.left_out(groups, before.demand.gangs, plan)):
        return before, False
    after = admit(
        question, learning.learn(cluster, groups, question.feasibility, question.quotas, known, failed, plan)
    )
    placed = {pod.uid for pod in before.demand.pods}.difference(*(gang.pods for gang in failed))
    return after, placed != {pod.uid for pod in after.demand.pods} or after.single.pods != before.single.pods


class _Admitter:
    """The running totals of one call of `admit`."""

    def __init__(self, question: Question, findings: Findings) -> None:
        self._cluster, self._nominated, self._groups, self._feasibility = question[:4]
        self._backoffs, self._quotas, self._pending = question.backoffs, question.quotas, question.pending
        self._findings, self._displaced, self._oversized = findings, question.displaced, question.oversized
        capacity, states, feasibility = question.groups.capacity, question.groups.states, question.feasibility
        root, self._usages = question.groups.usages(question.cluster.now)
        self._kept = KeptRoom(capacity, [owed for state in states.values() if (owed := self._owed(state))])

        def could_fit(key: str) -> bool:
            state = states[key]
            if key in findings.no_room or (
                state.was(Code.NO_ROOM) and not question.cluster.snapshot.window_closed
            ):
                return True  # That was asked when it was left out of a plan.
            return not state.min_pods or not feasibility.never_fits(state.group, state.min_pods)

        self._round = AdmissionRound(question.cluster, capacity, root, self._kept, could_fit)
        self._pods = list(question.groups.unbooked)
        self._gangs: list[Gang] = []
        self._uniform: list[Uniform] = []
        self._lapses_at: list[float] = []
        self._waits: dict[Pod, Wait] = {}
        self._held_back: dict[str, Reason] = {}

    def run(self) -> Admitted:
        states, cluster = self._groups.states, self._cluster
        for uid in self._nominated if self._groups.queues.of_namespace else ():
            if (pod := cluster.pods.get(uid)) and not pod.node:
                self._usages[self._groups.queues.charged_for(pod)].charge(pod.namespace, pod.spec.requests)
        for key, request in self._groups.requests.items():
            if (
                key not in self._findings.no_room
                and key not in self._findings.vacating
                and (pods := request.to_buy_for(self._nominated))
                and not self._backs_off(pods)
            ):
                self._pods += pods
                self._gangs.append(request.gang(pods))
                placed = [(pod, host) for pod in request.stand_ins if (host := self._nominated.get(pod.uid))]
                self._uniform += uniform.rules(cluster, request.group, pods, placed)
        entered = {key: self._enter(state, place) for place, (key, state) in enumerate(states.items())}
        waiting = [group for group in entered.values() if isinstance(group, WaitingGroup)]
        # Those under way come first, since they already hold part of what they need.
        admissions = {key: settled for key, settled in entered.items() if isinstance(settled, Admission)}
        admissions |= self._round.admit(waiting)
        for key, admission in admissions.items():
            if admission.admitted and not admission.obstacle and states[key].waiting:
                self._add_demand(states[key])
        blocked = [group.blocked_since for group in waiting if group.blocked_since is not None]
        if any(admission.blocked_since == self._cluster.now for admission in admissions.values()):
            blocked.append(self._cluster.now)
        starves_at = [since + self._cluster.timeouts.starvation for since in blocked]
        more_at = min([self._add_displaced(), *(each.until for each in self._kept.owed)])
        owed = {each.key for each in self._kept.owed}
        gangs = tuple(sorted(self._gangs, key=lambda gang: gang.name not in owed))
        demand = Demand(tuple(self._pods), gangs, self._waits, more_at, tuple(self._uniform))
        single = admit_singly(
            self._groups, self._usages, self._kept, self._quotas, self._findings, self._pending
        )
        return Admitted(
            demand,
            single,
            admissions,
            self._held_back,
            self._findings,
            self._kept,
            starves_at + self._lapses_at,
        )

    def _owed(self, state: GroupState) -> Owed | None:
        until = inf
        if state.missing and not state.taken:
            amount, why = state.missing, "has lost a member"
            since = state.group.status.below_since or self._cluster.now
            # One that waits without end does not make others do so.
            until = since + (state.group.recovery_timeout or RECOVERY_SECONDS)
            if self._cluster.now >= until:
                return None
        elif state.preemption and (amount := requests_of(self._unnominated(state.min_pods))):
            why = "has had it freed"
        else:
            return None
        return Owed(state.key, state.priority, self._eligible(state, NOTHING), amount, why, until)

    def _add_displaced(self) -> float:
        """Buy for the pods whose Machine is going, before their successors exist."""
        states = self._groups.states

        def runs(pod: Pod) -> bool:
            state = states.get(f"{pod.namespace}/{pod.group}")
            return state is not None and state.phase is GroupPhase.RUNNING and not state.obstacle

        found, by_group = displaced(self._cluster, self._nominated, self._backoffs, runs), defaultdict(list)
        for pod in found.pods:
            by_group[f"{pod.namespace}/{pod.group}"].append(pod)
        for key, pods in by_group.items():
            state = states[key]
            staying = [(pod, pod.node) for pod in state.bound if pod not in pods]
            # A gang that loses all it has starts afresh, wherever there is stock.
            if staying:
                pods = self._within_quota(map(state.within_domain, pods))
                self._pods += pods
                self._uniform += uniform.rules(self._cluster, state.group, pods, staying)
        self._pods += self._within_quota(self._displaced.pods)
        return min(found.more_at, self._displaced.more_at)

    def _within_quota(self, pods: Iterable[Pod]) -> list[Pod]:
        allowed = (pod for pod in pods if pod.uid not in self._findings.over_quota)
        return [each for pod in allowed for each in self._quotas.steer([pod], frozenset([pod.uid]))]

    def _enter(self, state: GroupState, place: int) -> WaitingGroup | Admission | None:
        """Charge what a group holds. Returns what it asks for, or its admission if that is settled."""
        group, usage = state.group, self._usages.get(state.group.queue)
        if usage and state.allocated:
            usage.charge(group.namespace, state.allocated)
        if state.phase is GroupPhase.COMPLETED:
            return None
        if state.obstacle or usage is None:
            return Admission(state.released, state.obstacle or self._no_room(state))
        promised, admitted = state.promised(), state.phase is not GroupPhase.PENDING
        size = state.size(promised)
        if state.is_under_way:
            self._charge(state, usage, promised, size)
            if self._kept.owed and state.nominated and not state.missing:
                self._kept.count(self._eligible(state, NOTHING), requests_of(state.nominated))
            return Admission(True, self._no_room(state))
        eligible = self._eligible(state, promised)
        if reason := self._round.never_fits(usage, size, eligible) or self._never_fits(state):
            # With no minResources there is nothing to refuse, and nothing that it would keep from others.
            return Admission(not group.min_resources and not usage.never_fits(size), reason)
        no_room, timeouts = self._no_room(state), self._cluster.timeouts
        lapsed = admitted and no_room is not None and self._has_waited(state, timeouts.admission)
        podless = admitted and not (state.waiting or state.bound or state.observed)
        if admitted and not lapsed:
            usage.charge(group.namespace, promised)
            if not state.observed:
                usage.count_starting(size)
        # In a cluster that is simply full, the gate still says how many groups may have pods waiting.
        if admitted and promised and not (lapsed and not self._round.waits_for_groups(eligible, size)):
            self._round.reserve(eligible, promised)
        return WaitingGroup(
            key=state.key, namespace=group.namespace, usage=usage, priority=state.priority, since=state.since,
            place=place, promised=promised, size=size, eligible=eligible, admitted=admitted,
            complete=bool(state.min_pods), blocked_since=group.status.blocked_since,
            no_room=no_room, lapsed=lapsed,
            gives_way=podless and self._has_waited(state, min(timeouts.admission, _PODS_SECONDS)),
            protected=self._groups.queues.may_lose_share(group.queue) and self._is_protected(state),
        )  # fmt: skip

    def _has_waited(self, state: GroupState, seconds: float) -> bool:
        """Whether a group has been admitted for this long. If not, the result says when it will have."""
        since = state.group.status.changed_at
        until = -inf if since is None else since + seconds  # A status in a file may name no time.
        if self._cluster.now < until:
            self._lapses_at.append(until)
        return self._cluster.now >= until

    @cached_property
    def _budgets(self) -> PodBudgets:
        return PodBudgets(self._cluster.snapshot.budgets)

    def _is_protected(self, state: GroupState) -> bool:
        return not state.observed and any(
            pod.do_not_disrupt or not pod.preemptible or self._budgets.selects(pod) for pod in state.waiting
        )

    def _charge(self, state: GroupState, usage: QueueUsage, promised: Resources, size: Resources) -> None:
        usage.charge(state.group.namespace, size)
        if state.phase is GroupPhase.INQUEUE:
            usage.count_starting(size)
        if promised:
            self._round.reserve(self._eligible(state, promised), promised)

    def _eligible(self, state: GroupState, promised: Resources) -> Eligible:
        if len(state.waiting) == 1 and not state.bound:
            spec = state.waiting[0].spec
            return self._groups.capacity.eligible((spec,), beyond(promised, spec.requests))
        if not (state.waiting or state.bound):
            return self._groups.capacity.eligible((), promised)
        specs = {pod.spec for pod in (*state.waiting, *state.bound)}
        return self._groups.capacity.eligible(specs, beyond(promised, requests_of(state.waiting)))

    def _never_fits(self, state: GroupState) -> Reason | None:
        reason = self._findings.never_fits.get(state.key)
        if reason or not (state.min_pods and state.was(Code.NEVER_FITS)):
            return reason
        if not self._cluster.snapshot.window_closed:
            return state.group.status.reason
        return self._feasibility.never_fits(state.group, state.min_pods)

    def _no_room(self, state: GroupState) -> Reason | None:
        """Why the solver could not place a group's minimum. Between solves, the last answer stands."""
        if not state.min_pods:
            return None
        if self._cluster.snapshot.window_closed:
            return self._findings.no_room.get(state.key)
        left_out = state.was(Code.NO_ROOM) or (
            state.phase is GroupPhase.INQUEUE and state.was(Code.QUEUE_FULL)
        )
        stands = left_out and self._unnominated(state.min_pods)
        return state.group.status.reason if stands else None

    def _unnominated(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self._nominated]

    def _backs_off(self, pods: list[Pod]) -> bool:
        """Whether a gang's pods wait after a purchase that did not help. If so, the result says it."""
        if wait := backoff_wait(self._backoffs, pods[:1]):
            self._waits |= dict.fromkeys(pods, wait)
            self._held_back |= {pod.uid: wait.reason for pod in pods}
        return wait is not None

    def _may_buy_for(self, pod: Pod) -> bool:
        """Whether a released pod may be solved for. If not, its wait is added to the result."""
        if wait := why_waits(self._cluster, pod, self._backoffs):
            self._waits[pod] = wait
        return wait is None

    def _add_demand(self, state: GroupState) -> None:
        if state.phase is GroupPhase.PENDING and not self._cluster.snapshot.dry_run:
            return  # Nothing is bought on the strength of an admission that may never be stored.
        if not state.min_pods and state.phase is not GroupPhase.RUNNING:
            return
        if state.preemption and victims_remain(self._cluster, state.preemption):
            return
        if state.key in self._findings.vacating:
            self._held_back |= {pod.uid: _VACATING for pod in self._unnominated(state.waiting)}
            return
        if self._backs_off(self._unnominated(state.waiting)):
            return
        gang = self._unnominated(state.min_pods)
        if state.released:
            gang = [pod for pod in gang if is_gated(pod) or self._may_buy_for(pod)]
        extras = self._extras(state) if state.group.queue in self._usages else []
        if gang and state.group.topology_key and not state.domain:
            # The domain must be chosen with them in mind, and until it is they cannot be placed singly.
            gang, extras = gang if state.key in self._findings.cut_to_minimum else gang + extras, []
        lost = state.shortfall - len(state.nominated) if state.phase is GroupPhase.RUNNING else 0
        if lost > 0 and extras:
            # Only all of them make it whole again. Pods above the minimum follow once they have room.
            gang, extras = extras[:lost], extras[1:] if lost == 1 else []
        if gang:
            self._gangs.append(state.gang(gang))
        singly = (pod for extra in extras for pod in self._quotas.steer([state.within_domain(extra)]))
        pods = [*self._oversized.steer(state, self._quotas.steer(gang)), *singly]
        self._pods += pods
        self._uniform += uniform.rules(self._cluster, state.group, pods, state.placed_on)

    def _extras(self, state: GroupState) -> list[Pod]:
        """The replacements and pods above the minimum that the queue allows, charged one by one."""
        group, coming = state.group, state.coming()
        if len(coming) == len(state.waiting):
            return []
        usage, counted = self._usages[group.queue], {pod.uid for pod in coming}
        unspent, extras = state.promised().beyond(requests_of(coming)), list[Pod]()
        protected = self._groups.queues.may_lose_share(group.queue) and self._is_protected(state)
        for pod in state.waiting:
            if pod.uid in counted or not (pod.gates == _OUR_GATE or self._may_buy_for(pod)):
                continue
            more = pod.spec.requests.beyond(unspent)
            refusal = usage.over_cap(more) or usage.over_user_limit(group.namespace, more)
            reason = refusal.reason if refusal else self._findings.over_quota.get(pod.uid)
            if protected and not reason:
                reason = not_preemptible(usage, more)
            if self._kept.owed and not (reason or (state.missing and len(extras) < state.lost)):
                reason = self._kept.objection(self._eligible(state, NOTHING), pod.spec.requests)
            if reason:
                self._held_back[pod.uid] = reason
            else:
                usage.charge(group.namespace, more)
                unspent = unspent.beyond(pod.spec.requests) if unspent else NOTHING
                extras.append(pod)
        return extras
