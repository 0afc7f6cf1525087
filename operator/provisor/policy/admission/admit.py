"""One round of admission.

A group that is refused does not stop those behind it, with two exceptions that keep small groups from
starving it. Groups of lower priority do not start on the room that it waits for. And once it has waited
long at the head of its line, it is considered first and no group that wants the same resources passes it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, PODS, Resources
from provisor.model.values import Value
from provisor.policy.admission.eligible import Eligible, EligibleCapacity
from provisor.policy.admission.fair_order import WaitingGroup, in_fair_order
from provisor.policy.admission.kept_room import KeptRoom
from provisor.policy.admission.overcommit import Factors, Gate
from provisor.policy.admission.queues import QueueUsage, Refusal, amounts
from provisor.policy.state import Cluster
from provisor.policy.state.offerings import current_outages

_NOWHERE = Reason(
    Code.NEVER_FITS,
    "no node and no Provisioner can take its pods; check their node selector, affinity and tolerations, "
    "or add a Provisioner",
)


class Admission(Value, frozen=True):
    """What admission says of one group."""

    admitted: bool
    obstacle: Reason | None = None  # for an admitted group, why it may not start
    blocked_since: float | None = None


@dataclass(slots=True)
class _Blocked:
    """A refused group that later groups may have to leave room for."""

    group: WaitingGroup
    refusal: Refusal
    starved: bool
    attainable: bool | None = None


class AdmissionRound:
    """Charges the queues and the overcommit gate as it admits. It changes nothing outside itself."""

    def __init__(
        self,
        cluster: Cluster,
        capacity: EligibleCapacity,
        root: QueueUsage,
        kept: KeptRoom,
        could_fit: Callable[[str], bool],
    ) -> None:
        """`could_fit` says whether a group would fit on an empty cluster. It is seldom asked."""
        self._cluster, self._capacity, self._root, self._could_fit = cluster, capacity, root, could_fit
        self._factors = Factors(cluster.settings.overcommit, cluster.settings.overcommit_by_resource)
        self._reserved: dict[Eligible, Counter[str]] = defaultdict(Counter)
        self._gates: dict[Eligible, Gate] = {}
        self._kept = kept
        self._short: dict[tuple[Eligible, Resources], tuple[str, ...]] = {}
        self._in_line: dict[tuple[Eligible, Resources], bool] = {}
        self._giving_way: list[WaitingGroup] = []
        self._gave_way: dict[str, Admission] = {}
        self._blocked: list[_Blocked] = []
        self._heads: set[tuple[QueueUsage, str, str, str]] = set()
        # A backlog is mostly copies of a few groups, and a refusal holds until something is charged.
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._too_large: dict[tuple[QueueUsage, Resources, Eligible], Reason | None] = {}

    def reserve(self, eligible: Eligible, amount: Resources) -> None:
        """Count an amount as promised, against the groups that are eligible for some of the same capacity."""
        self._reserved[eligible].update(amount)
        for other, gate in self._gates.items():
            if not other.isdisjoint(eligible):
                gate.reserve(amount)

    def _gate(self, eligible: Eligible) -> Gate:
        if eligible not in self._gates:
            gate = self._gates[eligible] = Gate(
                self._capacity.total(eligible), self._capacity.used(eligible), self._factors
            )
            for other, amount in self._reserved.items():
                if not other.isdisjoint(eligible):
                    gate.reserve(amount)
        return self._gates[eligible]

    def never_fits(self, usage: QueueUsage, size: Resources, eligible: Eligible) -> Reason | None:
        """Why a group is larger than its cap or the total. An overcommit factor above 1 would admit it."""
        key = usage, size, eligible
        if key not in self._too_large:
            total, reason = self._capacity.total(eligible), usage.never_fits(size)
            over = [name for name, amount in size.items() if name != PODS and amount > total.get(name, 0)]
            if over and not reason and not eligible:
                reason = _NOWHERE
            elif over and not reason:
                reason = Reason(
                    Code.NEVER_FITS,
                    f"it needs {amounts(over, size)}, and the nodes and Provisioners that it can use come "
                    f"to at most {amounts(over, total)}; raise a limit, add a Provisioner or ask for less",
                )
            self._too_large[key] = reason
        return self._too_large[key]

    def admit(self, waiting: Sequence[WaitingGroup]) -> dict[str, Admission]:
        """Admit or refuse each group. The result is by key, in the order in which they were considered."""
        for (usage, namespace), count in Counter(
            (group.usage, group.namespace) for group in waiting if not group.admitted
        ).items():
            usage.count_waiting(namespace, count)
        self._giving_way = [group for group in waiting if group.gives_way]
        return {group.key: self._admit_one(group) for group in self._in_order(waiting)} | self._gave_way

    def _in_order(self, waiting: Sequence[WaitingGroup]) -> Iterator[WaitingGroup]:
        starved = {
            each.key: each
            for each in waiting
            if self._is_starved(each.blocked_since)
            and not each.usage.is_borrowing(each.promised if each.admitted else NOTHING)
        }
        if starved:
            highest = max(each.priority for each in starved.values())
            yield from in_fair_order(self._root, (each for each in waiting if each.priority > highest))
            yield from sorted(
                starved.values(), key=lambda each: (-each.priority, each.blocked_since, each.rank)
            )
            waiting = [each for each in waiting if each.priority <= highest and each.key not in starved]
        yield from in_fair_order(self._root, waiting)

    def _is_starved(self, since: float | None) -> bool:
        return since is not None and self._cluster.now >= since + self._cluster.timeouts.starvation

    def _admit_one(self, group: WaitingGroup) -> Admission:
        usage = group.usage
        if group.key in self._gave_way:
            return self._gave_way[group.key]
        if group.lapsed and group.no_room:
            return Admission(True, group.no_room, self._note_no_room(group, group.no_room))
        if group.admitted:
            usage.charge(group.namespace, group.promised, -1)
        if (refusal := self._refusal(group)) and not (group.complete and self._take_reservations(group)):
            if group.gives_way:
                self._giving_way.remove(group)
            if group.admitted:
                self._refusals.clear()
            return Admission(False, refusal.reason, self._note_blocked(group, refusal))
        if self._blocked and not group.admitted and (reason := self._yields(group, starting=False)):
            return Admission(False, reason, group.blocked_since)
        self._refusals.clear()
        usage.charge(group.namespace, group.size)
        if not group.admitted:
            usage.count_waiting(group.namespace, -1)
            usage.count_starting(group.size)
            self.reserve(group.eligible, group.promised)
        if group.complete and (
            reason := self._yields(group, starting=True) or self._kept.objection(group.eligible, group.size)
        ):
            return Admission(True, reason, group.blocked_since)
        if group.no_room:
            return Admission(True, group.no_room, self._note_no_room(group, group.no_room))
        if group.complete:
            self._kept.count(group.eligible, group.size)
        return Admission(True, None, group.blocked_since)

    def _note_no_room(self, group: WaitingGroup, no_room: Reason) -> float | None:
        if no_room.code == Code.QUEUE_FULL:
            return None  # Its own cap on a model or on cost holds it, and nobody's yielding would help.
        if (key := (group.eligible, group.size)) not in self._short:
            self._short[key] = self._scarce(group)
        return self._note_blocked(group, Refusal(no_room, self._short[key]))

    def _take_reservations(self, group: WaitingGroup) -> bool:
        """Admit a refused group in place of groups that have no pods, if that is enough."""
        if not self._giving_way:
            return False
        for other in self._giving_way:
            self._count_reservation(other, -1)
        if self._refusal(group):
            for other in self._giving_way:
                self._count_reservation(other, 1)
            return False
        for other in sorted(self._giving_way, key=lambda each: each.rank):
            self._count_reservation(other, 1)
            if self._refusal(group):
                self._count_reservation(other, -1)
                self._giving_way.remove(other)
                message = f"its pods have not come, so its reservation went to the group {group.key}"
                self._gave_way[other.key] = Admission(False, Reason(Code.YIELDING, message))
        return True

    def _count_reservation(self, group: WaitingGroup, sign: int) -> None:
        self._refusals.clear()
        group.usage.charge(group.namespace, group.promised, sign)
        group.usage.count_starting(group.size, sign)
        self.reserve(group.eligible, group.promised * sign)

    def _refusal(self, group: WaitingGroup) -> Refusal | None:
        usage, size = group.usage, group.size
        if group.protected and (reason := not_preemptible(usage, size)):
            return Refusal(reason, (), usage.queue.name)
        if group.admitted:
            # Its pods may ask for more than it was admitted with, or the cap may have been lowered since.
            grown = any(name != PODS for name in size.beyond(group.promised))
            return usage.over_cap(size) or (usage.over_user_limit(group.namespace, size) if grown else None)
        key = usage, group.namespace, size, group.promised, group.eligible
        refusal = (
            self._refusals.get(key)
            or usage.over_cap(size)
            or usage.over_user_limit(group.namespace, size)
            or usage.over_starting_cap(size)
            or self._overcommitted(group)
        )
        if refusal:
            self._refusals[key] = refusal
        return refusal

    def _overcommitted(self, group: WaitingGroup) -> Refusal | None:
        if not group.promised or not (short := (gate := self._gate(group.eligible)).short(group.promised)):
            return None
        if _may_reclaim(group, group.size):
            return None  # Its pods may be created only once it is admitted, and nobody is evicted before.
        message = (
            f"resource in cluster is overused: with {amounts(short, group.promised)} more, what is used and "
            f"promised would pass the overcommit budget of {amounts(short, gate.budget)}"
        )
        return Refusal(Reason(Code.OVERCOMMITTED, message), tuple(short))

    def waits_for_groups(self, eligible: Eligible, size: Resources) -> bool:
        """Whether this much is not free in sum, and would be if other groups ended."""
        if (key := (eligible, size)) not in self._in_line:
            total, used = self._capacity.total(eligible), self._capacity.used(eligible)
            asked = [(name, amount) for name, amount in size.items() if name != PODS]
            short = any(used[name] + amount > total.get(name, 0) for name, amount in asked)
            self._in_line[key] = short and self._fits_beside_single_pods(eligible, size)
        return self._in_line[key]

    def _fits_beside_single_pods(self, eligible: Eligible, size: Resources) -> bool:
        total, lasting = self._capacity.total(eligible), self._capacity.used(eligible, by_groups=False)
        return all(
            lasting[name] + amount <= total.get(name, 0) for name, amount in size.items() if name != PODS
        )

    def _scarce(self, group: WaitingGroup) -> tuple[str, ...]:
        """What an admitted group waits for others to give up."""
        total, used = self._capacity.total(group.eligible), self._capacity.used(group.eligible)
        shares = {
            name: amount / total[name] for name, amount in group.size.items() if 0 < total.get(name, 0) < inf
        }
        if short := tuple(name for name in shares if used[name] + group.size[name] > total[name]):
            return short
        # There is enough in sum, so it lies in pieces. Or the cloud is out of stock, and yielding is no use.
        if not shares or current_outages(self._cluster):
            return ()
        return (max(shares, key=shares.__getitem__),)

    def _note_blocked(self, group: WaitingGroup, refusal: Refusal) -> float | None:
        """Note a refusal, and say since when the group is blocked.

        Only the first of a line to lack something has a clock, or a backlog would starve all at once.
        """
        heads = len(self._heads)
        for name in refusal.short:
            self._heads.add((group.usage, refusal.queue, refusal.namespace, name))
        since = group.blocked_since
        if since is None and len(self._heads) > heads:
            since = self._cluster.now
        if since is not None and refusal.short:
            self._blocked.append(_Blocked(group, refusal, self._is_starved(since)))
        return since

    def _yields(self, group: WaitingGroup, *, starting: bool) -> Reason | None:
        for blocked in self._blocked:
            first = blocked.group
            outranks = blocked.starved and first.priority >= group.priority
            if starting:
                outranks = not blocked.refusal.queue and (outranks or first.priority > group.priority)
            if outranks and self._competes(group, blocked, starting) and self._is_attainable(blocked):
                if first.usage is not group.usage and _may_reclaim(
                    group, NOTHING if starting else group.size
                ):
                    continue
                if starting and not self._gets_in_by_waiting(blocked):
                    continue
                why = "has waited long" if blocked.starved else "has a higher priority"
                lacks = ", ".join(blocked.refusal.short)
                return Reason(Code.YIELDING, f"it leaves {lacks} to the group {first.key}, which {why}")
        return None

    def _is_attainable(self, blocked: _Blocked) -> bool:
        """Whether a blocked group fits beside the pods outside any group, which may never end."""
        if blocked.attainable is None:
            group = blocked.group
            blocked.attainable = self._fits_beside_single_pods(
                group.eligible, group.size
            ) and self._could_fit(group.key)
        return blocked.attainable

    def _gets_in_by_waiting(self, blocked: _Blocked) -> bool:
        """Whether a blocked group can pass the gate while those that yield keep what they were promised."""
        group = blocked.group
        if blocked.refusal.reason is group.no_room:
            return True
        gate, lasting = self._gate(group.eligible), self._capacity.used(group.eligible, by_groups=False)
        return all(
            lasting[name] + gate.reserved.get(name, 0) + amount <= gate.budget.get(name, 0)
            for name, amount in group.promised.items()
        )

    def _competes(self, group: WaitingGroup, blocked: _Blocked, starting: bool) -> bool:
        refusal, wanted = blocked.refusal, blocked.group.eligible
        if refusal.queue:
            inside = any(each.queue.name == refusal.queue for each in group.usage.path)
            return (
                inside
                and refusal.namespace in ("", group.namespace)
                and any(group.size[name] for name in refusal.short)
            )
        asked = group.size if starting else group.promised
        if group.eligible.isdisjoint(wanted) or not any(asked[name] for name in refusal.short):
            return False
        # Where its pods will go is a guess until they exist. If they come here, they yield then.
        return group.complete or any(
            amount > self._capacity.total(group.eligible - wanted).get(name, 0)
            for name, amount in asked.items()
        )


def not_preemptible(usage: QueueUsage, size: Resources) -> Reason | None:
    """Why pods that could not be evicted may not have this much more."""
    if not (beyond := usage.beyond_share(size)):
        return None
    return Reason(
        Code.NOT_PREEMPTIBLE,
        "do-not-disrupt or a PodDisruptionBudget protects its pods, so it may not borrow "
        f"{', '.join(sorted(beyond))} beyond the share of queue {usage.queue.name}; "
        "remove the protection, or raise the share",
    )


def _may_reclaim(group: WaitingGroup, more: Resources) -> bool:
    """Whether a group's queue reclaims, and stays within its share in what the group asks for."""
    usage = group.usage
    return usage.queue.preemption.reclaim and all(
        usage.used[name] + more[name] <= usage.due(name) for name in group.size
    )
