"""Put the groups before their queues, and gather the pods that may then be solved for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from provisor.model import keys
from provisor.model.groups import GroupPhase
from provisor.model.plan import Gang
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, Resources
from provisor.policy.admission.accounts import Account, Hierarchy
from provisor.policy.admission.line import Applicant
from provisor.policy.admission.reach import Capacity, Reach
from provisor.policy.admission.round import Round, Ruling
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.members import is_gated, requests_of
from provisor.policy.gangs.standing import Standing
from provisor.policy.gangs.trial import Trials
from provisor.policy.provisioning import is_demand

NO_ROOM = "NoRoom"
_OUR_GATE = (keys.GANG_GATE,)
VACATING = Reason("Vacating", "it waits for the room of its group's pods that are still ending")


@dataclass(slots=True)
class Findings:
    """What the solver has said so far in this decision. It only grows, so the hearings come to an end."""

    no_room: dict[str, Reason] = field(default_factory=dict)
    never: dict[str, Reason] = field(default_factory=dict)
    cut_to_minimum: set[str] = field(default_factory=set)
    vacating: set[str] = field(default_factory=set)  # groups that wait for their own pods to end


def _could_fit(groups: Mapping[str, Standing], trials: Trials, key: str) -> bool:
    standing = groups[key]
    return not standing.core or trials.never_fits(standing.group, standing.core) is None


class Hearing:
    def __init__(
        self,
        cycle: Cycle,
        groups: Sequence[Standing],
        queues: Hierarchy,
        capacity: Capacity,
        trials: Trials,
        findings: Findings,
    ) -> None:
        self._cycle, self._capacity, self._trials, self._findings = cycle, capacity, trials, findings
        self._groups = {each.key: each for each in groups}
        root, self._accounts = queues.accounts(lambda: capacity.total(capacity.everything))
        self._round = Round(cycle, capacity, root, partial(_could_fit, self._groups, trials))
        self.rulings: dict[str, Ruling] = {}  # for every group that is not over
        self.pods: list[Pod] = []
        self.gangs: list[Gang] = []
        self.held_back: dict[str, Reason] = {}  # by pod uid: pods above the minimum that a queue refuses
        applicants = [
            applicant for place, each in enumerate(groups) if (applicant := self._enter(each, place))
        ]
        self.rulings |= self._round.hear(applicants)
        # Those under way come first, since they already hold part of what they need.
        for key, ruling in self.rulings.items():
            if ruling.admitted and not ruling.obstacle and self._groups[key].waiting:
                self._offer(self._groups[key])

    def _enter(self, standing: Standing, place: int) -> Applicant | None:
        """Charge what a group holds, and say what it asks for."""
        group, key, phase = standing.group, standing.key, standing.phase
        account = self._accounts.get(group.queue)
        if account and standing.allocated:
            account.charge(group.namespace, standing.allocated)
        if phase is GroupPhase.COMPLETED:
            return None
        if standing.obstacle or account is None:
            self.rulings[key] = Ruling(standing.released, standing.obstacle or self._no_room(standing))
            return None
        promised, admitted = standing.promised(), phase is not GroupPhase.PENDING
        size = standing.size(promised)
        if standing.is_under_way:
            self._book(standing, account, promised, size)
            self.rulings[key] = Ruling(True, self._no_room(standing))
            return None
        reach = self._reach(standing, promised)
        if reason := self._never_fits(standing, account, size, reach):
            # With no minResources there is nothing to refuse, and nothing that it would keep from others.
            self.rulings[key] = Ruling(not group.min_resources, reason)
            return None
        if admitted:
            self._book(standing, account, promised, promised)
        return Applicant(
            key, group.namespace, account, standing.priority, standing.since, place, promised, size, reach,
            admitted, bool(standing.core), group.status.blocked_since, self._no_room(standing),
        )  # fmt: skip

    def _book(self, standing: Standing, account: Account, promised: Resources, charged: Resources) -> None:
        account.charge(standing.group.namespace, charged)
        if standing.phase is GroupPhase.INQUEUE and (standing.is_under_way or not standing.observed):
            account.count_starting(standing.size(promised))
        if promised:
            self._round.reserve(self._reach(standing, promised), promised)

    def _reach(self, standing: Standing, promised: Resources) -> Reach:
        if not (standing.waiting or standing.bound):
            return self._capacity.reach((), promised)
        specs = {pod.spec for pod in (*standing.waiting, *standing.bound)}
        return self._capacity.reach(specs, promised.beyond(requests_of(standing.waiting)))

    def _never_fits(
        self, standing: Standing, account: Account, size: Resources, reach: Reach
    ) -> Reason | None:
        reason = self._round.never_fits(account, size, reach) or self._findings.never.get(standing.key)
        stored = standing.group.status.reason
        if not reason and standing.core and stored and stored.code == "NeverFits":
            solving = self._cycle.snapshot.window_closed
            return self._trials.never_fits(standing.group, standing.core) if solving else stored
        return reason

    def _no_room(self, standing: Standing) -> Reason | None:
        """Between solves, the last answer stands."""
        if not standing.core:
            return None
        stored = standing.group.status.reason
        if self._cycle.snapshot.window_closed:
            return self._findings.no_room.get(standing.key)
        unseated = any(pod.uid not in self._cycle.held for pod in standing.core)
        return stored if unseated and stored and stored.code == NO_ROOM else None

    def _offer(self, standing: Standing) -> None:
        cycle, key = self._cycle, standing.key
        if standing.phase is GroupPhase.PENDING and not cycle.snapshot.dry_run:
            return  # Nothing is bought on the strength of an admission that may never be stored.
        if not standing.core and standing.phase is not GroupPhase.RUNNING:
            return
        if key in self._findings.vacating:
            self.held_back |= {pod.uid: VACATING for pod in standing.waiting if pod.uid not in cycle.held}
            return
        gang = [pod for pod in standing.core if pod.uid not in cycle.held]
        if standing.released:
            gang = [pod for pod in gang if is_gated(pod) or is_demand(cycle, pod)]
        extras = self._extras(standing) if standing.group.queue in self._accounts else []
        if gang and standing.group.topology_key and not standing.domain:
            # The domain must be chosen with them in mind, and until it is they cannot be placed singly.
            gang, extras = gang if key in self._findings.cut_to_minimum else gang + extras, []
        lost = standing.shortfall - len(standing.seated) if standing.phase is GroupPhase.RUNNING else 0
        if min(lost, len(extras)) > 1:
            # Only all of them make it whole again. Pods above the minimum follow once they have room.
            gang, extras = extras[:lost], []
        if gang:
            self.gangs.append(standing.gang(gang))
        self.pods += [*gang, *map(standing.within_domain, extras)]

    def _extras(self, standing: Standing) -> list[Pod]:
        """Replacements and pods above the minimum go one by one, first on what the group has reserved."""
        cycle, group, coming = self._cycle, standing.group, standing.coming()
        account, counted = self._accounts[group.queue], {pod.uid for pod in coming}
        unspent, extras = standing.promised().beyond(requests_of(coming)), []
        for pod in standing.waiting:
            if pod.uid in counted or not (pod.gates == _OUR_GATE or is_demand(cycle, pod)):
                continue
            more = pod.spec.requests.beyond(unspent)
            if refusal := account.over_cap(more) or account.over_user_limit(group.namespace, more):
                self.held_back[pod.uid] = refusal.reason
            else:
                account.charge(group.namespace, more)
                unspent = unspent.beyond(pod.spec.requests) if unspent else NOTHING
                extras.append(pod)
        return extras
