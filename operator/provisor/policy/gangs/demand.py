"""Put the groups through admission, and gather the pods that may then be solved for."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.groups import GroupPhase
from provisor.model.plan import Gang, Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, Resources
from provisor.policy.admission.admit import Admission, AdmissionRound
from provisor.policy.admission.eligible import Eligible
from provisor.policy.admission.fair_order import WaitingGroup
from provisor.policy.admission.queues import QueueUsage
from provisor.policy.gangs import findings as learning
from provisor.policy.gangs.feasibility import Feasibility
from provisor.policy.gangs.findings import Findings
from provisor.policy.gangs.gather import Groups
from provisor.policy.gangs.group import GroupState
from provisor.policy.gangs.members import is_gated, requests_of
from provisor.policy.provisioning.demand import Demand, Wait, backoff_wait, why_waits
from provisor.policy.state import Cluster
from provisor.policy.state.backoffs import Backoffs

_OUR_GATE = (keys.GANG_GATE,)
_VACATING = Reason(Code.VACATING, "it waits for the room of its group's pods that are still ending")


class Question(NamedTuple):
    """What admission reads. It changes none of it."""

    cluster: Cluster
    nominated: Mapping[str, str]
    groups: Groups
    feasibility: Feasibility
    backoffs: Backoffs


class Admitted(NamedTuple):
    demand: Demand
    admissions: dict[str, Admission]  # for every group that is not over
    held_back: dict[str, Reason]  # by uid: pods of admitted groups that must wait all the same
    findings: Findings
    starves_at: list[float]  # when each blocked group will have waited long enough to go first


def admit(question: Question, findings: Findings) -> Admitted:
    """Say which groups may go ahead, and which of their pods the solver is to place."""
    return _Admitter(question, findings).run()


def readmit(question: Question, before: Admitted, plan: Plan) -> tuple[Admitted, bool]:
    """Admit again in the light of a plan. Also returns whether the plan must be made again."""
    cluster, groups, known = question.cluster, question.groups, before.findings
    if (vacating := learning.vacating(cluster, groups, known.vacating, plan)) != known.vacating:
        return admit(question, replace(known, vacating=vacating)), True
    if not (failed := learning.left_out(groups, before.demand.gangs, plan)):
        return before, False
    after = admit(question, learning.learn(cluster, groups, question.feasibility, known, failed, plan))
    placed = {pod.uid for pod in before.demand.pods}.difference(*(gang.pods for gang in failed))
    return after, placed != {pod.uid for pod in after.demand.pods}


class _Admitter:
    """The running totals of one call of `admit`."""

    def __init__(self, question: Question, findings: Findings) -> None:
        self._cluster, self._nominated, self._groups, self._feasibility, self._backoffs = question
        self._findings = findings
        capacity, states, feasibility = question.groups.capacity, question.groups.states, question.feasibility
        root, self._usages = question.groups.queues.usages(lambda: capacity.total(capacity.everything))

        def could_fit(key: str) -> bool:
            return not (pods := states[key].min_pods) or not feasibility.never_fits(states[key].group, pods)

        self._round = AdmissionRound(question.cluster, capacity, root, could_fit)
        self._pods = list(question.groups.unbooked)
        self._gangs: list[Gang] = []
        self._waits: dict[Pod, Wait] = {}
        self._held_back: dict[str, Reason] = {}

    def run(self) -> Admitted:
        states = self._groups.states
        for key, request in self._groups.requests.items():
            if (
                key not in self._findings.no_room
                and (pods := request.to_buy_for(self._nominated))
                and not self._backs_off(pods)
            ):
                self._pods += pods
                self._gangs.append(request.gang(pods))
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
        demand = Demand(tuple(self._pods), tuple(self._gangs), self._waits)
        return Admitted(demand, admissions, self._held_back, self._findings, starves_at)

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
            return Admission(True, self._no_room(state))
        eligible = self._eligible(state, promised)
        if reason := self._round.never_fits(usage, size, eligible) or self._never_fits(state):
            # With no minResources there is nothing to refuse, and nothing that it would keep from others.
            return Admission(not group.min_resources, reason)
        if admitted:
            self._charge(state, usage, promised, promised)
        return WaitingGroup(
            key=state.key, namespace=group.namespace, usage=usage, priority=state.priority, since=state.since,
            place=place, promised=promised, size=size, eligible=eligible, admitted=admitted,
            complete=bool(state.min_pods), blocked_since=group.status.blocked_since,
            no_room=self._no_room(state),
        )  # fmt: skip

    def _charge(self, state: GroupState, usage: QueueUsage, promised: Resources, charged: Resources) -> None:
        usage.charge(state.group.namespace, charged)
        if state.phase is GroupPhase.INQUEUE and (state.is_under_way or not state.observed):
            usage.count_starting(state.size(promised))
        if promised:
            self._round.reserve(self._eligible(state, promised), promised)

    def _eligible(self, state: GroupState, promised: Resources) -> Eligible:
        if not (state.waiting or state.bound):
            return self._groups.capacity.eligible((), promised)
        specs = {pod.spec for pod in (*state.waiting, *state.bound)}
        return self._groups.capacity.eligible(specs, promised.beyond(requests_of(state.waiting)))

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
        stands = state.was(Code.NO_ROOM) and self._unnominated(state.min_pods)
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
        if min(lost, len(extras)) > 1:
            # Only all of them make it whole again. Pods above the minimum follow once they have room.
            gang, extras = extras[:lost], []
        if gang:
            self._gangs.append(state.gang(gang))
        self._pods += [*gang, *map(state.within_domain, extras)]

    def _extras(self, state: GroupState) -> list[Pod]:
        """The replacements and pods above the minimum that the queue allows, charged one by one."""
        group, coming = state.group, state.coming()
        usage, counted = self._usages[group.queue], {pod.uid for pod in coming}
        unspent, extras = state.promised().beyond(requests_of(coming)), []
        for pod in state.waiting:
            if pod.uid in counted or not (pod.gates == _OUR_GATE or self._may_buy_for(pod)):
                continue
            more = pod.spec.requests.beyond(unspent)
            if refusal := usage.over_cap(more) or usage.over_user_limit(group.namespace, more):
                self._held_back[pod.uid] = refusal.reason
            else:
                usage.charge(group.namespace, more)
                unspent = unspent.beyond(pod.spec.requests) if unspent else NOTHING
                extras.append(pod)
        return extras
