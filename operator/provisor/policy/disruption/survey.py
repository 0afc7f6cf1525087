"""Look over our nodes, start the moves that are due, and say why every other node stays."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from provisor.model.disruption import Attempt, Cause, Step
from provisor.model.machines import Phase
from provisor.model.reasons import Reason
from provisor.model.resources import Usage
from provisor.model.values import FrozenMap
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.budgets import Allowance, allowance
from provisor.policy.disruption.fleet import Fleet, Member, mark, remember
from provisor.policy.disruption.guards import OUTDATED, Guards, turned_off
from provisor.policy.disruption.outdated import expires_at, outdated
from provisor.policy.disruption.search import UNTRIED, Search
from provisor.policy.disruption.trials import Trials, Verdict, undo_ends

SEARCH_SECONDS = 10.0  # the least time between two searches
_MOST_REPLACEMENT_SOLVES = 6
_STARTING = Reason("Starting", "it is new, and is kept for the pods planned on it")
# An event for each of these would be one for every node at every move.
_FLEETING = {"RecentlyChanged", "AwaitingBudget", "AwaitingMove", "Searching", "RoomHeld"}
_BUSY = Reason("AwaitingMove", "another move of its Provisioner's nodes has to finish first")


def survey(cycle: Cycle, guards: Guards) -> None:
    """Repeats nothing while the cluster is as it was and no wait has run out."""
    memo, passing = cycle.memo, passing_reasons(cycle)
    state = _state(cycle, passing)
    if state != memo.surveyed or (memo.survey_at is not None and cycle.now >= memo.survey_at):
        look = Survey(cycle, guards)
        look.run()
        for name, reason in look.stays.items():
            if reason.code not in _FLEETING and reason != memo.stays.get(name):
                cycle.notify(cycle.nodes[name], reason)
        # If the marks are never written the cluster will look the same, and the move must be found again.
        surveyed = None if look.started else state
        remember(cycle, surveyed=surveyed, survey_at=look.again_at, stays=FrozenMap(look.stays))
    if cycle.memo.survey_at is not None:
        cycle.wake_by(cycle.memo.survey_at)
    cycle.stays = {**cycle.memo.stays, **passing, **cycle.stays}


def passing_reasons(cycle: Cycle) -> dict[str, Reason]:
    """For the nodes that are on their way in or out, which a survey has no need to follow."""
    reasons = {}
    for machine in cycle.machines.values():
        if (machine.deleted is not None or machine.status.phase != Phase.READY) and (
            node := cycle.node_of(machine)
        ):
            leaving = Reason("Leaving", f"it is being removed: {machine.status.reason or 'deleted'}")
            reasons[node.name] = _STARTING if machine.deleted is None else leaving
    return reasons


def _state(cycle: Cycle, passing: Collection[str]) -> int:
    """A hash of all that a survey reads."""
    seen = cycle.snapshot
    nodes = [(node, *cycle.pods_on(name)) for name, node in cycle.nodes.items() if name not in passing]
    machines = [
        each.name if each.deleted is not None else each
        for each in cycle.machines.values()
        if each.deleted is not None or each.status.phase == Phase.READY
    ]
    owners = [
        replace(each, status=replace(each.status, usage=Usage()), version="")
        for each in cycle.provisioners.values()
    ]
    awaited = {(uid, host) for uid, host in cycle.held.items() if host in cycle.nodes and host not in passing}
    awaited |= {(pod.uid, pod.nominated) for pod in cycle.unbound if pod.nominated}
    given = seen.budgets, seen.groups, seen.daemons, seen.unreadable, seen.catalogs, seen.settings
    return hash((*given, *nodes, *machines, *owners, frozenset(awaited)))


class Survey:
    def __init__(self, cycle: Cycle, guards: Guards) -> None:
        self.stays: dict[str, Reason] = {}
        self.again_at: float | None = None
        self.started = False
        self.stale: dict[Member, tuple[Cause, str]] = {}  # drifted or expired
        self.due: dict[Cause, list[Member]] = defaultdict(list)
        self._cycle, self._guards, self._fleet = cycle, guards, Fleet(cycle)
        self._allowances: dict[tuple[str, Cause], Allowance] = {}
        self._attempts: dict[str, Attempt] = {}
        self._moving = {
            each.provisioner.name
            for each in self._fleet.members
            if each.record and each.record.leaving and each.record.cause != Cause.EMPTY
        }

    def run(self) -> None:
        self.sort()
        self._remove_empty()
        self._look_for_moves()

    def sort(self) -> None:
        """File each node under the cause for which it may go now, or give it its reason to stay."""
        cycle = self._cycle
        for machine in cycle.machines.values():
            if machine.provisioner not in cycle.provisioners and (node := cycle.node_of(machine)):
                self.stays[node.name] = Reason(
                    "Unreadable", f"Provisioner {machine.provisioner} cannot be read"
                )
        for member in self._fleet.members:
            if (
                member.machine.status.phase == Phase.READY
                and not member.leaving
                and (reason := self._file(member))
            ):
                self.stays[member.name] = reason

    def _file(self, member: Member) -> Reason | None:
        self._passed(expires_at(member))
        self._passed(undo_ends(member))
        stale, refusal = outdated(member), None
        if stale:
            self.stale[member] = stale
            refusal = self._obstacle(member, stale[0])
            if refusal is None:
                self.due[stale[0]].append(member)
        cause = Cause.UNDERUTILIZED if member.pods else Cause.EMPTY
        reason = self._obstacle(member, cause)
        if reason is None:
            self.due[cause].append(member)
        if stale and refusal:
            return Reason(refusal.code, f"{stale[1]}, but {refusal}")
        return None if stale else reason

    def _obstacle(self, member: Member, cause: Cause) -> Reason | None:
        """What lasts comes before what passes by itself."""
        if reason := self._guards.obstacle(member, cause) or turned_off(member, cause):
            return reason
        allowed, wait = self._allowance(member, cause), member.provisioner.disruption.consolidate_after or 0
        if allowed.ceiling and cause not in OUTDATED and not self._passed(member.changed_at + wait):
            return Reason(
                "RecentlyChanged", f"a pod came or went within the last {wait:g} s (consolidateAfter)"
            )
        resumes_at = member.resumes_at
        if resumes_at == math.inf and cause in OUTDATED:
            resumes_at = None  # Only the saving was given up for good.
        if member.pods and member.record and not self._passed(resumes_at):
            return Reason("RecentlyAbandoned", f"its last move was given up: {member.record.message}")
        return None if allowed.free else allowed.reason

    def _allowance(self, member: Member, cause: Cause) -> Allowance:
        key = member.provisioner.name, cause
        if key not in self._allowances:
            self._allowances[key] = allowance(self._fleet, member.provisioner, cause, self._wake_by)
        return self._allowances[key]

    def _wake_by(self, when: float) -> None:
        if when < (self.again_at or math.inf):
            self.again_at = when

    def _passed(self, when: float | None) -> bool:
        if when is not None and self._cycle.now < when:
            self._wake_by(when)
            return False
        return True

    def _remove_empty(self) -> None:
        room: dict[str, int] = {}
        for member in sorted(self.due[Cause.EMPTY], key=lambda each: -each.cost):
            allowed, owner = self._allowance(member, Cause.EMPTY), member.provisioner.name
            room[owner] = room.get(owner, allowed.free) - 1
            if room[owner] >= 0:
                mark(member, Cause.EMPTY, Step.DRAINING, "it runs no pods but daemons")
                self.started = True
            else:
                self.stays[member.name] = allowed.reason

    def _free_to_move(self, *causes: Cause) -> list[Member]:
        due = [each for cause in causes for each in self.due[cause] if not each.leaving]
        self.stays |= {each.name: _BUSY for each in due if each.provisioner.name in self._moving}
        return [each for each in due if each.provisioner.name not in self._moving]

    def _look_for_moves(self) -> None:
        cycle, memo = self._cycle, self._cycle.memo
        stale, loose = (
            self._free_to_move(Cause.DRIFTED, Cause.EXPIRED),
            self._free_to_move(Cause.UNDERUTILIZED),
        )
        if not stale and not loose:
            return
        cluster = self._cluster()
        question = hash((cluster, *((each.name, self._passed(undo_ends(each))) for each in (*stale, *loose))))
        if (
            question == memo.exhausted
            or self.started
            or not self._passed(memo.searched_at and memo.searched_at + SEARCH_SECONDS)
        ):
            verdicts = dict(memo.verdicts)
        else:
            verdicts = self._search(stale, loose, cluster, question)
        for member in (*stale, *loose):
            if not member.leaving:
                self.stays.setdefault(member.name, verdicts.get(member.name, UNTRIED))
        for provisioner in cycle.provisioners.values():
            for outage in provisioner.status.outages:
                self._passed(outage.until)

    def _cluster(self) -> int:
        """A hash of what a solve depends on, which heartbeats and pod restarts leave alone."""
        cycle = self._cycle
        nodes = [
            (n.name, n.labels, n.taints, n.allocatable, n.ready, n.unschedulable)
            for n in cycle.nodes.values()
        ]
        pods = [(p.uid, p.node, p.deleted, p.phase) for p in cycle.snapshot.pods if p.node]
        owners = [
            (each.generation, each.disruption, each.limits, each.status.observed, each.status.usage.nodes)
            for each in cycle.provisioners.values()
        ]
        outages = [
            o for each in cycle.provisioners.values() for o in each.status.outages if o.until > cycle.now
        ]
        given = cycle.snapshot.catalogs, cycle.snapshot.daemons, cycle.settings
        return hash(
            (frozenset(nodes), frozenset(pods), *owners, *outages, *given, frozenset(cycle.held.items()))
        )

    def _search(
        self, stale: list[Member], loose: list[Member], cluster: int, question: int
    ) -> dict[str, Reason]:
        verdicts: dict[str, Reason] = {}
        unfinished, retry_at = bool(stale) and self._replace(stale, cluster, verdicts), None
        if loose and not self.started:
            widths = {
                each.provisioner.name: self._allowance(each, Cause.UNDERUTILIZED).free for each in loose
            }
            search = Search(self.trials(Cause.UNDERUTILIZED), loose, widths, cluster)
            if found := search.run():
                self._start(found.sources, describe(found))
            verdicts = {**search.verdicts, **verdicts}
            self._attempts |= search.attempts
            unfinished, retry_at = unfinished or search.unfinished, search.retry_at
        if unfinished:
            self._wake_by(self._cycle.now + SEARCH_SECONDS)
        self._passed(retry_at)
        remember(
            self._cycle,
            searched_at=self._cycle.now,
            exhausted=None if unfinished or retry_at or self.started else question,
            verdicts=FrozenMap(verdicts),
            attempts=FrozenMap(self._attempts),
        )
        return verdicts

    def trials(self, cause: Cause) -> Trials:
        return Trials(self._cycle, poor_homes(self._fleet, cause))

    def _replace(self, stale: list[Member], cluster: int, verdicts: dict[str, Reason]) -> bool:
        """Start on as many outdated nodes as the budget allows. Returns whether some are left to try."""
        trials, waiting = self.trials(Cause.DRIFTED), []
        for member in sorted(stale, key=lambda each: (bool(each.pods), each.machine.created)):
            attempt = self._cycle.memo.attempts.get(member.name)
            if attempt and attempt.cluster == cluster:
                self._refuse(member, attempt, verdicts)
            else:
                waiting.append(member)
        if not waiting:
            return False
        first = waiting[0]
        alike = [
            e
            for e in waiting
            if e.provisioner is first.provisioner and self.stale[e][0] == self.stale[first][0]
        ]
        batch = alike[: self._allowance(first, self.stale[first][0]).free]
        while len(batch) > 1 and trials.solves < _MOST_REPLACEMENT_SOLVES // 2:
            if (verdict := trials.rehouse(batch)).refusal is None:
                self._start(batch)
                return False
            batch = verdict.instead or batch[: len(batch) // 2]
        for member in waiting:
            if trials.solves >= _MOST_REPLACEMENT_SOLVES:
                return True
            if (refusal := replacement_refusal(trials, member)) is None:
                self._start([member])
                return False
            reason = Reason(refusal.code, f"{self.stale[member][1]}, but {refusal}")
            self._refuse(member, Attempt(self._cycle.now, cluster, reason), verdicts)
            self._cycle.notify(member.machine, reason, warning=True)
        return False

    def _refuse(self, member: Member, attempt: Attempt, verdicts: dict[str, Reason]) -> None:
        self._attempts[member.name], verdicts[member.name] = attempt, attempt.reason

    def _start(self, sources: Sequence[Member], saving: str = "") -> None:
        self.started = True
        for member in sources:
            cause, message = (Cause.UNDERUTILIZED, saving) if saving else self.stale[member]
            mark(member, cause, Step.PLANNED, message)


def poor_homes(fleet: Fleet, cause: Cause) -> set[str]:
    """Nodes that a move must not count on: outdated ones, or for a saving, empty ones that go anyway."""
    if cause != Cause.UNDERUTILIZED:
        return {each.name for each in fleet.members if outdated(each)}
    return {
        each.name
        for each in fleet.members
        if not each.pods
        and each.provisioner.disruption.consolidate_after is not None
        and not each.node.do_not_disrupt
    }


def replacement_refusal(trials: Trials, member: Member) -> Reason | None:
    refusal = trials.rehouse([member]).refusal
    if refusal is None or not trials.fits_once_gone(member):
        return refusal
    if member.provisioner.disruption.remove_first:
        return None
    fix = "raise them, or set disruption.removeFirst"
    return Reason("LimitReached", f"the limits leave no room for a replacement beside it; {fix}")


def describe(verdict: Verdict) -> str:
    count, bought = len(verdict.sources), [each.choices[0].instance_type for each in verdict.plan.machines]
    nodes = "it" if count == 1 else f"it and {count - 1} other node{'s' * (count > 2)}"
    new = ", ".join(bought) if len(bought) <= 3 else f"{len(bought)} new machines"
    change = f"replacing {nodes} with {new}" if bought else f"moving the pods of {nodes} to spare room"
    return f"{change} saves {verdict.saving:.4g} per hour"
