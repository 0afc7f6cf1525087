"""All the groups of one decision: gathered, heard, heard again in the light of the plan, and advanced."""

from collections import defaultdict
from collections.abc import Sequence

from provisor.model.actions import NominatePod
from provisor.model.groups import GroupPhase, GroupStatus, GroupVerdict, PodGroup, Source, request_key
from provisor.model.plan import Gang, Plan, Unplaced
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.policy.admission.accounts import Hierarchy
from provisor.policy.admission.reach import Capacity, current_outages
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.bookings import Booking
from provisor.policy.gangs.hearing import NO_ROOM, Findings, Hearing
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.members import is_gated
from provisor.policy.gangs.progress import Progress, record
from provisor.policy.gangs.seats import Seats
from provisor.policy.gangs.standing import Standing
from provisor.policy.gangs.tally import update_queues
from provisor.policy.gangs.trial import Trials, cause_among
from provisor.policy.provisioning import is_demand

_CREATION_SECONDS = 5.0  # for a PodGroup that is applied together with its pods
_MOST_RETRIALS = 4
_RANKS = {source: rank for rank, source in enumerate(Source)}


class Desk:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._seats, self._trials, self._findings = Seats(cycle), Trials(cycle), Findings()
        self._queues = Hierarchy(cycle.snapshot.queues)
        self._shadowed: list[PodGroup] = []
        self._known: dict[str, PodGroup] = {}
        for group in sorted(cycle.snapshot.groups, key=lambda each: _RANKS[each.source]):
            if self._known.setdefault(group.key, group) is not group:
                self._shadowed.append(group)
        members, consumers = defaultdict(list), defaultdict(list)
        for pod in cycle.snapshot.pods if self._known else cycle.unbound:
            if pod.group:
                members[f"{pod.namespace}/{pod.group}"].append(pod)
            if pod.provisioning_request:
                consumers[request_key(pod.namespace, pod.provisioning_request)].append(pod)
        requests = sorted(
            (each for each in self._known.values() if each.source is Source.REQUEST),
            key=lambda each: each.created,
        )
        self._bookings = {
            each.key: Booking(cycle, self._seats, each, consumers[each.key]) for each in requests
        }
        self._singles = [pod for key, pods in consumers.items() for pod in self._without_seat(key, pods)]
        specs = {pod.spec for pods in members.values() for pod in pods}
        self._groups = {
            key: Standing(cycle, self._seats, self._queues, group, members.pop(key, ()))
            for key, group in self._known.items()
            if key not in self._bookings
        }
        for key, pods in members.items():
            self._hold_strays(key, pods)
        self._capacity = Capacity(cycle, specs)
        self._hear()

    def _without_seat(self, key: str, consumers: Sequence[Pod]) -> list[Pod]:
        """Pods that a request has no room for are bought for like any others, once it is settled."""
        cycle = self._cycle
        unbound = [
            pod for pod in consumers if _is_waiting(pod) and not pod.group and pod.uid not in cycle.held
        ]
        if key in self._bookings and self._bookings[key].is_open:
            for pod in unbound:
                cycle.wait(
                    pod,
                    Reason(
                        "NotProvisioned", f"ProvisioningRequest {pod.provisioning_request} is not met yet"
                    ),
                )
            return []
        return [pod for pod in unbound if is_demand(cycle, pod)]

    def _hold_strays(self, key: str, pods: Sequence[Pod]) -> None:
        cycle, waiting = self._cycle, [pod for pod in pods if _is_waiting(pod)]
        if not waiting:
            return
        reason = Reason(
            "GroupMissing", f"PodGroup {key} does not exist; create it, or recreate the pod outside the group"
        )
        cycle.verdicts.append(GroupVerdict(key, False, reason))
        self._seats.give_up(waiting)
        for pod in waiting:
            cycle.wait(pod, reason)
            if pod.nominated and is_gated(pod):
                cycle.act(NominatePod(pod, ""))
            if cycle.due(pod.created + _CREATION_SECONDS):
                cycle.notify(pod, reason, warning=True)

    def _hear(self) -> None:
        groups, findings = list(self._groups.values()), self._findings
        self._hearing = Hearing(self._cycle, groups, self._queues, self._capacity, self._trials, findings)
        self.pods: list[Pod] = list(self._singles)
        self.gangs: list[Gang] = []
        for key, booking in self._bookings.items():
            if key not in findings.no_room:
                pods, gangs = booking.wanted()
                self.pods += pods
                self.gangs += gangs
        self.pods += self._hearing.pods
        self.gangs += self._hearing.gangs

    def reconsider(self, plan: Plan) -> bool:
        """Learn from the gangs that a plan left out. True if that changes what should be solved for."""
        if self._wait_for_own_room(plan):
            self._hear()
            return True
        unplaced = {each.pod.uid: each for each in plan.unplaced}
        # A group that runs keeps its place, whatever becomes of its replacements.
        failed = [gang for gang in self.gangs if gang.pods[0] in unplaced and not self._runs(gang.name)]
        if not failed:
            return False
        for gang in failed:
            self._learn(gang, [unplaced[uid] for uid in gang.pods if uid in unplaced])
        placed = {pod.uid for pod in self.pods}.difference(*(gang.pods for gang in failed))
        self._hear()
        return placed != {pod.uid for pod in self.pods}

    def _runs(self, key: str) -> bool:
        return key in self._groups and self._groups[key].phase is GroupPhase.RUNNING

    def _wait_for_own_room(self, plan: Plan) -> bool:
        """A gang that restarts would be bought twice while its old pods end. True if one must wait."""
        cycle, vacating = self._cycle, self._findings.vacating
        new, before = {each.name for each in plan.machines}, len(vacating)
        buyers = defaultdict(list)
        for pod in (each.pod for each in plan.placements if each.pod.group and each.node in new):
            buyers[f"{pod.namespace}/{pod.group}"].append(pod)
        for key in (buyers.keys() & self._groups.keys()) - vacating:
            deletions = [
                pod.deleted - pod.grace_period
                for pod in self._groups[key].ending
                if pod.deleted is not None and self._seats.sound_node(pod.node)
            ]
            if 2 * len(deletions) < len(buyers[key]):
                continue  # It mostly grows.
            # The age of the new pods counts too, or pods that end one after another would starve them.
            end = min([max(deletions), *(pod.created for pod in buyers[key])]) + cycle.timeouts.nomination
            if cycle.now < end:
                vacating.add(key)
                cycle.solve_by(end)
        return len(vacating) > before

    def _learn(self, gang: Gang, unplaced: Sequence[Unplaced]) -> None:
        key, findings, standing = gang.name, self._findings, self._groups.get(gang.name)
        pods = standing.core if standing else self._bookings[key].stand_ins
        if not {pod.uid for pod in pods}.issuperset(gang.pods):
            findings.cut_to_minimum.add(key)
            return
        outage = min((each.reason for each in current_outages(self._cycle)), default="")
        hidden = outage and f"; some offerings are hidden for a while, after {outage}"
        findings.no_room[key] = Reason(NO_ROOM, f"for now {cause_among(unplaced, key)}{hidden}")
        group = self._known[key]
        # A trial is dear, so one that is known to be only waiting is tried again only near the front.
        waited = standing and group.status.reason and group.status.reason.code in (NO_ROOM, "Yielding")
        if (not waited or len(findings.no_room) <= _MOST_RETRIALS) and (
            never := self._trials.never_fits(group, pods)
        ):
            findings.never[key] = never

    def advance(self) -> None:
        cycle = self._cycle
        machines = GangMachines(cycle, self._seats)
        progress = Progress(cycle, self._seats, machines, self._hearing)
        for standing in self._groups.values():
            progress.advance(standing)
        for booking in self._bookings.values():
            booking.advance(machines, self._findings)
        for group in self._shadowed:
            self._report_shadowed(group)
        if not cycle.cannot_read("PodGroup") and not cycle.cannot_read("ProvisioningRequest"):
            for key in sorted(machines.by_group.keys() - self._known.keys()):
                machines.give_back(key, "it was deleted")
        if cycle.snapshot.queues:
            update_queues(cycle, self._queues, self._groups.values())

    def _report_shadowed(self, group: PodGroup) -> None:
        other = self._known[group.key].source
        reason = Reason(
            "InvalidSpec", f"its pods belong to the {other} PodGroup of the same name; delete one of the two"
        )
        observed = group.source is Source.VOLCANO and self._cycle.settings.observe_volcano
        record(
            self._cycle,
            group,
            GroupStatus(GroupPhase.PENDING, reason, group.status.changed_at),
            False,
            write=not observed,
        )


def _is_waiting(pod: Pod) -> bool:
    return not pod.node and pod.deleted is None and not pod.finished
