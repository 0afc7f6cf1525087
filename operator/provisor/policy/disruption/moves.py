"""Carry moves through: close the nodes, read their pods afresh, buy, evict in waves, and delete."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import RefreshPods
from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine, Phase
from provisor.model.reasons import Reason
from provisor.policy import marks
from provisor.policy.capacity import STARTING
from provisor.policy.disruption import waves
from provisor.policy.disruption.budgets import allowance
from provisor.policy.disruption.fleet import Fleet, Member, abandon, cancel, close, kind_of, reopen
from provisor.policy.disruption.guards import OUTDATED, Guards, is_forced, turned_off
from provisor.policy.disruption.outdated import outdated
from provisor.policy.disruption.survey import poor_homes
from provisor.policy.disruption.trials import Trials, Verdict, served_by_hosts
from provisor.policy.purchase import buy

_RETRY_SECONDS = 5.0


def advance(fleet: Fleet, guards: Guards) -> None:
    moves: dict[tuple[str, Cause], list[Member]] = defaultdict(list)
    for member in fleet.members:
        if member.record and member.record.leaving:
            moves[member.provisioner.name, member.record.cause].append(member)
        else:
            reopen(member)
    for (_, cause), sources in moves.items():
        Move(fleet, guards, cause, sources).advance()
    _keep_reservations(fleet)


def _keep_reservations(fleet: Fleet) -> None:
    """A replacement stays reserved until the pods that it was bought for have come."""
    cycle = fleet.cycle
    if not cycle.settings.steering:
        return
    cycle.kept.update(each.home for each in cycle.memo.evictions if each.home in cycle.machines)
    leaving = {each.machine.name for each in fleet.members if each.leaving}
    for machine in cycle.machines.values() if leaving else ():
        if machine.status.phase != Phase.READY and not leaving.isdisjoint(machine.replaces):
            cycle.kept.add(machine.name)


class Move:
    """The nodes of one Provisioner that are leaving for one cause."""

    def __init__(self, fleet: Fleet, guards: Guards, cause: Cause, sources: list[Member]) -> None:
        self._fleet, self._cycle, self._guards, self._cause = fleet, fleet.cycle, guards, cause
        self._allowed = allowance(fleet, sources[0].provisioner, cause, fleet.cycle.wake_by)
        self._sources = sorted(sources, key=self._rank)
        names = {each.machine.name for each in sources}
        self._replacements = [
            each
            for each in fleet.cycle.machines.values()
            if each.deleted is None and names.intersection(each.replaces)
        ]

    def _rank(self, member: Member) -> tuple[bool, float, str]:
        """Those that are draining go on; then the most saved for each eviction."""
        return _record(member).step != Step.DRAINING, len(member.pods) / (member.cost or 1e-9), member.name

    def advance(self) -> None:
        self._drop_objectors()
        if not self._sources:
            return
        self._label_replacements()
        if not all([self._is_closed(each) for each in self._sources]):  # noqa: C419 - each is closed in turn
            self._say("reading its pods afresh")
        elif any(each.status.phase in STARTING for each in self._replacements):
            self._say("waiting for the replacements to start")
        elif self._cause == Cause.EMPTY:
            self._say(self._allowed.reason.message)
            for member in self._take_turns():
                self._delete(member)
        elif self._cycle.due(self._deadline()):
            for member in self._sources:
                abandon(member, f"no pod could be moved for {self._cycle.timeouts.drain:.0f} s")
        else:
            self._step()

    def _drop_objectors(self) -> None:
        for member in self._sources:
            if reason := self._objection(member):
                cancel(member, reason)
        self._sources = [each for each in self._sources if each.leaving]

    def _objection(self, member: Member) -> Reason | None:
        cause = self._cause
        if not self._allowed.ceiling:
            return self._allowed.reason
        if cause in OUTDATED and not outdated(member):
            return Reason("UpToDate", "it matches its Provisioner again")
        if cause == Cause.EMPTY and member.pods:
            return Reason("NotEmpty", f"pod {member.pods[0].key} has landed on it")
        return turned_off(member, cause) or self._guards.obstacle(member, cause, begun=True)

    def _label_replacements(self) -> None:
        message = "; ".join(sorted({_record(each).message for each in self._sources})[:4])
        replaced = tuple(sorted(kind_of(each.launched) for each in self._sources))
        for machine in self._replacements:
            if machine.status.disruption is None and machine.status.phase in STARTING:
                record = Disruption(self._cause, Step.REPLACEMENT, self._cycle.now, message, 0, replaced)
                self._cycle.edit_status(machine.name, disruption=record)

    def _is_closed(self, member: Member) -> bool:
        """Whether the snapshot is sure to show every pod that was bound before the taint."""
        cycle = self._cycle
        close(member)
        if not marks.has_taint(cycle.seen_nodes[member.name], keys.DISRUPTED):
            return False
        read = cycle.snapshot.refreshed.get(member.name)
        if read and read.uid == member.node.uid and marks.has_taint(read, keys.DISRUPTED):
            return True
        cycle.act(RefreshPods(member.name))
        return False

    def _deadline(self) -> float:
        progress = [max(_record(each).since, each.changed_at) for each in self._sources]
        progress += (each.status.reserved_at or 0.0 for each in self._replacements)
        return max(progress) + self._cycle.timeouts.drain

    def _take_turns(self) -> list[Member]:
        """Those whose place in the budget is stored. Free places go to the next, who use them once stored."""
        cycle, allowed = self._cycle, self._allowed
        draining = [each for each in self._sources if _record(each).step == Step.DRAINING]
        for member in [each for each in self._sources if each not in draining][: allowed.free]:
            record = replace(_record(member), step=Step.DRAINING, since=cycle.now)
            cycle.edit_status(member.machine.name, disruption=record)
        # The budget may have shrunk. Then the Provisioner's earliest draining nodes keep their place.
        queue = sorted(
            (stored.since, each.name)
            for each in self._fleet.members
            if each.provisioner is self._sources[0].provisioner
            and each.node.ready
            and cycle.machines[each.machine.name].deleted is None
            and (stored := cycle.seen_machines[each.machine.name].status.disruption)
            and stored.step == Step.DRAINING
        )
        lost = allowance(self._fleet, self._sources[0].provisioner, self._cause, cycle.wake_by).lost
        entitled = {name for _, name in queue[: max(0, allowed.ceiling - lost)]}
        return [each for each in draining if each.name in entitled]

    def _step(self) -> None:
        cycle, names = self._cycle, {each.name for each in self._sources}
        if any(each.pod.node in names for each in cycle.memo.evictions):
            self._say("waiting for the evicted pods to be placed")
            return
        spared = [cycle.host_name(each) for each in self._replacements]
        trials = Trials(cycle, poor_homes(self._fleet, self._cause), spared)
        begun = self._replacements or any(_record(each).step == Step.DRAINING for each in self._sources)
        # Buying comes before taking a place in the budget, which would lie idle while machines boot.
        if not begun and self._may_go_on(trials) is None:
            return
        turn = self._take_turns()
        self._say("moving its pods" if turn else self._allowed.reason.message)
        for member in [each for each in turn if not waves.evictable(each)]:
            turn.remove(member)
            self._delete(member)
        if (
            turn
            and not is_forced(turn[0], self._cause)
            and not waves.within_budgets(self._guards, waves.in_order(turn))
        ):
            self._say("waiting for a PodDisruptionBudget to allow the next eviction")
            cycle.wake_by(cycle.now + _RETRY_SECONDS)
        elif turn and (verdict := self._may_go_on(trials)):
            self._drain([each for each in turn if each in verdict.sources], trials, verdict)

    def _drain(self, turn: list[Member], trials: Trials, verdict: Verdict) -> None:
        if verdict.refusal and self._still_recovering():
            self._say("waiting for the pods of the last node that went first")
        elif verdict.refusal or (turn and is_forced(turn[0], self._cause)):
            for member in turn:
                self._delete(member)
        elif turn and not waves.evict(trials, self._guards, turn, self._sources, verdict.plan):
            for member in self._sources:
                abandon(member, "their spread or affinity rules let none of its pods go first")

    def _still_recovering(self) -> bool:
        """A node that went first is out of the budget before its pods run again, so the next must wait."""
        cycle, since = self._cycle, _record(self._sources[0]).since
        recent = (pod for pod in cycle.snapshot.pods if 0 <= since - pod.created <= cycle.timeouts.drain)
        return any(not (pod.ready or pod.finished or pod.deleted is not None) for pod in recent)

    def _may_go_on(self, trials: Trials) -> Verdict | None:
        """Check the rest of the move. None if it bought or gave up; a refusal if it may go regardless."""
        cycle, sources = self._cycle, self._sources
        homes = {cycle.host_name(each) for each in self._replacements}
        pods = [pod for each in sources for pod in each.pods if cycle.held.get(pod.uid) not in homes]
        if self._cause in OUTDATED:
            verdict = trials.rehouse(sources, pods)
            alone = (
                sources[0] if len(sources) == 1 and sources[0].provisioner.disruption.remove_first else None
            )
            if verdict.refusal and alone and trials.fits_once_gone(alone):
                return verdict
        else:
            verdict = trials.weigh(sources, pods, self._idle_cost())
            if (
                verdict.refusal
                and not (verdict.plan.machines or verdict.plan.unplaced)
                and verdict.saving > 0
            ):
                verdict.refusal = (
                    None  # The least saving is for starting a move; one under way only has to pay.
                )
        if verdict.refusal:
            self._cut_back(verdict, verdict.refusal)
        elif verdict.plan.machines:
            buy(
                cycle,
                waves.purchases(cycle, verdict.plan),
                replaces=tuple(each.machine.name for each in sources),
            )
            self._say("waiting for the replacements to start")
        else:
            return verdict
        return None

    def _idle_cost(self) -> float:
        idle = [each for each in self._replacements if _is_idle(self._fleet, each)]
        owners = self._cycle.provisioners
        return sum(
            each.price + owners[each.provisioner].machine_overhead
            for each in idle
            if each.provisioner in owners
        )

    def _cut_back(self, verdict: Verdict, refusal: Reason) -> None:
        kept: Sequence[Member] = served_by_hosts(self._sources, verdict.plan)
        if len(kept) == len(self._sources):
            kept = ()
        for member in self._sources:
            if member not in kept:
                abandon(member, refusal.message)

    def _delete(self, member: Member) -> None:
        self._cycle.delete_machine(member.machine.name, Reason(self._cause.value, _record(member).message))
        self._cycle.stays.pop(member.name, None)
        self._sources = [each for each in self._sources if each is not member]
        if member.pods:
            self._cycle.solve_by(self._cycle.now)
        for waiting in self._sources:
            if (record := _record(waiting)).step == Step.PLANNED:
                # This is progress, and the deadline must outlast the Machine that shows it.
                self._cycle.edit_status(
                    waiting.machine.name, disruption=replace(record, since=self._cycle.now)
                )

    def _say(self, state: str) -> None:
        for member in self._sources:
            self._cycle.stays[member.name] = Reason("Disrupting", f"{_record(member).message}; {state}")


def _record(member: Member) -> Disruption:
    record = member.record
    assert record is not None
    return record


def _is_idle(fleet: Fleet, machine: Machine) -> bool:
    return all(pod.tied_to_node for pod in fleet.cycle.pods_on(machine.status.node))
