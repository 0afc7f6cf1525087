"""One round of admission.

A group that is refused does not stop those behind it, with two exceptions that keep small groups from
starving it. Groups of lower priority do not start on the room that it waits for. And once it has waited
long at the head of its line, it is heard first and no group that wants the same resources passes it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, PODS, Resources
from provisor.model.values import Value
from provisor.policy.admission.accounts import Account, Refusal, amounts
from provisor.policy.admission.line import Applicant, in_fair_order
from provisor.policy.admission.overcommit import Factors, Gate
from provisor.policy.admission.reach import Capacity, Reach, current_outages
from provisor.policy.cycle import Cycle


class Ruling(Value, frozen=True):
    admitted: bool
    obstacle: Reason | None = None  # for an admitted group, why it may not start
    blocked_since: float | None = None


@dataclass(slots=True)
class _Claim:
    claimant: Applicant
    refusal: Refusal
    starved: bool
    attainable: bool | None = None


class Round:
    def __init__(
        self, cycle: Cycle, capacity: Capacity, root: Account, could_fit: Callable[[str], bool]
    ) -> None:
        """`could_fit` says whether a group would fit on an empty cluster. It is seldom asked."""
        self._cycle, self._capacity, self._root, self._could_fit = cycle, capacity, root, could_fit
        self._factors = Factors(cycle.settings.overcommit, cycle.settings.overcommit_by_resource)
        self._reserved: dict[Reach, Counter[str]] = defaultdict(Counter)
        self._gates: dict[Reach, Gate] = {}
        self._claims: list[_Claim] = []
        self._heads: set[tuple[Account, str, str, str]] = set()
        # A backlog is mostly copies of a few groups, and a refusal holds until something is charged.
        self._refusals: dict[tuple[object, ...], Refusal] = {}
        self._too_large: dict[tuple[Account, Resources, Reach], Reason | None] = {}

    def reserve(self, reach: Reach, amount: Resources) -> None:
        """A reservation counts only against groups that can use some of the same capacity."""
        self._reserved[reach].update(amount)
        for other, gate in self._gates.items():
            if not other.isdisjoint(reach):
                gate.reserve(amount)

    def _gate(self, reach: Reach) -> Gate:
        if reach not in self._gates:
            gate = self._gates[reach] = Gate(
                self._capacity.total(reach), self._capacity.used(reach), self._factors
            )
            for other, amount in self._reserved.items():
                if not other.isdisjoint(reach):
                    gate.reserve(amount)
        return self._gates[reach]

    def never_fits(self, account: Account, size: Resources, reach: Reach) -> Reason | None:
        """A factor above 1 would admit a group that is larger than the total, and it would never run."""
        key = account, size, reach
        if key not in self._too_large:
            total, reason = self._capacity.total(reach), account.never(size)
            over = [name for name, amount in size.items() if name != PODS and amount > total.get(name, 0)]
            if over and not reason:
                reason = Reason(
                    "NeverFits",
                    f"it needs {amounts(over, size)}, and the nodes and Provisioners that it can use come "
                    f"to at most {amounts(over, total)}; raise a limit, add a Provisioner or ask for less",
                )
            self._too_large[key] = reason
        return self._too_large[key]

    def hear(self, applicants: Sequence[Applicant]) -> dict[str, Ruling]:
        """Rulings by group, in the order in which they were made."""
        for (account, namespace), count in Counter(
            (a.account, a.namespace) for a in applicants if not a.admitted
        ).items():
            account.count_waiting(namespace, count)
        return {applicant.key: self._rule(applicant) for applicant in self._in_order(applicants)}

    def _in_order(self, applicants: Sequence[Applicant]) -> Iterator[Applicant]:
        starved = {
            each.key: each
            for each in applicants
            if self._is_starved(each.blocked_since)
            and not each.account.is_borrowing(each.promised if each.admitted else NOTHING)
        }
        if starved:
            highest = max(each.priority for each in starved.values())
            yield from in_fair_order(self._root, (each for each in applicants if each.priority > highest))
            yield from sorted(
                starved.values(), key=lambda each: (-each.priority, each.blocked_since, each.rank)
            )
            applicants = [each for each in applicants if each.priority <= highest and each.key not in starved]
        yield from in_fair_order(self._root, applicants)

    def _is_starved(self, since: float | None) -> bool:
        return since is not None and self._cycle.due(since + self._cycle.timeouts.starvation)

    def _rule(self, group: Applicant) -> Ruling:
        account = group.account
        if group.admitted:
            account.charge(group.namespace, group.promised, -1)
        if refusal := self._refusal(group):
            if group.admitted:
                self._refusals.clear()
            return Ruling(False, refusal.reason, self._claim(group, refusal))
        if self._claims and not group.admitted and (reason := self._yields(group, starting=False)):
            return Ruling(False, reason, group.blocked_since)
        self._refusals.clear()
        account.charge(group.namespace, group.size)
        if not group.admitted:
            account.count_waiting(group.namespace, -1)
            account.count_starting(group.size)
            self.reserve(group.reach, group.promised)
        if group.complete and (reason := self._yields(group, starting=True)):
            return Ruling(True, reason, group.blocked_since)
        if group.no_room:
            return Ruling(
                True, group.no_room, self._claim(group, Refusal(group.no_room, self._scarce(group)))
            )
        return Ruling(True, None, group.blocked_since)

    def _refusal(self, group: Applicant) -> Refusal | None:
        account, size = group.account, group.size
        if group.admitted:
            # Its pods may ask for more than it was admitted with, or the cap may have been lowered since.
            grown = any(name != PODS for name in size.beyond(group.promised))
            return account.over_cap(size) or (
                account.over_user_limit(group.namespace, size) if grown else None
            )
        key = account, group.namespace, size, group.promised, group.reach
        refusal = (
            self._refusals.get(key)
            or account.over_cap(size)
            or account.over_user_limit(group.namespace, size)
            or account.over_starting_cap(size)
            or self._overcommitted(group)
        )
        if refusal:
            self._refusals[key] = refusal
        return refusal

    def _overcommitted(self, group: Applicant) -> Refusal | None:
        if not group.promised or not (short := (gate := self._gate(group.reach)).short(group.promised)):
            return None
        message = (
            f"resource in cluster is overused: with {amounts(short, group.promised)} more, what is used and "
            f"promised would pass the overcommit budget of {amounts(short, gate.budget)}"
        )
        return Refusal(Reason("Overcommitted", message), tuple(short))

    def _scarce(self, group: Applicant) -> tuple[str, ...]:
        """What an admitted group waits for others to give up."""
        total, used = self._capacity.total(group.reach), self._capacity.used(group.reach)
        shares = {
            name: amount / total[name] for name, amount in group.size.items() if 0 < total.get(name, 0) < inf
        }
        if short := tuple(name for name in shares if used[name] + group.size[name] > total[name]):
            return short
        # There is enough in sum, so it lies in pieces. Or the cloud is out of stock, and yielding is no use.
        if not shares or current_outages(self._cycle):
            return ()
        return (max(shares, key=shares.__getitem__),)

    def _claim(self, group: Applicant, refusal: Refusal) -> float | None:
        """Only the first of a line to lack something has a clock, or a backlog would starve all at once."""
        heads = len(self._heads)
        for name in refusal.short:
            self._heads.add((group.account, refusal.queue, refusal.namespace, name))
        since = group.blocked_since
        if since is None and len(self._heads) > heads:
            since = self._cycle.now
        if since is not None and refusal.short:
            self._claims.append(_Claim(group, refusal, self._is_starved(since)))
        return since

    def _yields(self, group: Applicant, *, starting: bool) -> Reason | None:
        for claim in self._claims:
            claimant = claim.claimant
            outranks = claim.starved and claimant.priority >= group.priority
            if starting:
                outranks = not claim.refusal.queue and (outranks or claimant.priority > group.priority)
            if outranks and _competes(group, claim, starting) and self._is_attainable(claim):
                if starting and not self._gets_in_by_waiting(claim):
                    continue
                why = "has waited long" if claim.starved else "has a higher priority"
                lacks = ", ".join(claim.refusal.short)
                return Reason("Yielding", f"it leaves {lacks} to the group {claimant.key}, which {why}")
        return None

    def _is_attainable(self, claim: _Claim) -> bool:
        """Pods outside any group may never end, so nobody waits for a claimant that needs their room."""
        if claim.attainable is None:
            group = claim.claimant
            total, lasting = (
                self._capacity.total(group.reach),
                self._capacity.used(group.reach, by_groups=False),
            )
            claim.attainable = all(
                lasting[name] + amount <= total.get(name, 0)
                for name, amount in group.size.items()
                if name != PODS
            ) and self._could_fit(group.key)
        return claim.attainable

    def _gets_in_by_waiting(self, claim: _Claim) -> bool:
        """A group that yields keeps its reservation. If that shuts the claimant out, it had better run."""
        group = claim.claimant
        if claim.refusal.reason is group.no_room:
            return True
        gate, lasting = self._gate(group.reach), self._capacity.used(group.reach, by_groups=False)
        return all(
            lasting[name] + gate.reserved.get(name, 0) + amount <= gate.budget.get(name, 0)
            for name, amount in group.promised.items()
        )


def _competes(group: Applicant, claim: _Claim, starting: bool) -> bool:
    refusal = claim.refusal
    if refusal.queue:
        inside = any(each.queue.name == refusal.queue for each in group.account.path)
        return (
            inside
            and refusal.namespace in ("", group.namespace)
            and any(group.size[name] for name in refusal.short)
        )
    asked = group.size if starting else group.promised
    return any(asked[name] for name in refusal.short) and not group.reach.isdisjoint(claim.claimant.reach)
