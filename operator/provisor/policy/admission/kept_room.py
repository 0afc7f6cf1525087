"""Room that is owed to a gang which cannot take it yet, and that nobody else is bought or placed into.

That is a running gang's lost member, and what a preemption frees. Only sums are compared.
"""

from collections import Counter
from math import inf
from typing import NamedTuple

from provisor.model.reasons import Code, Reason
from provisor.model.resources import PODS, Resources
from provisor.policy.admission.eligible import Eligible, EligibleCapacity


class Owed(NamedTuple):
    key: str
    priority: int
    eligible: Eligible
    amount: Resources
    why: str
    until: float = inf


class KeptRoom:
    def __init__(self, capacity: EligibleCapacity, owed: list[Owed]) -> None:
        self._capacity, self.owed = capacity, owed
        self._coming: list[Counter[str]] = [Counter() for _ in owed]
        for each in owed:
            self.count(each.eligible, each.amount)

    def count(self, eligible: Eligible, size: Resources) -> None:
        """Note pods that are on their way to a node."""
        for each, coming in zip(self.owed, self._coming, strict=True):
            if not each.eligible.isdisjoint(eligible):
                coming.update(size)

    def objection(self, eligible: Eligible, size: Resources, priority: int | None = None) -> Reason | None:
        """Why this much more must wait. Given a `priority`, it does not wait for a gang of a lower one."""
        for each, coming in zip(self.owed, self._coming, strict=True):
            if each.eligible.isdisjoint(eligible) or (priority is not None and priority > each.priority):
                continue
            total, used = self._capacity.total(each.eligible), self._capacity.used(each.eligible)
            short = [
                name
                for name in sorted(each.amount)
                if name != PODS and size[name] and used[name] + coming[name] + size[name] > total.get(name, 0)
            ]
            if short and not self._has_room(eligible - each.eligible, size):
                message = f"it leaves {', '.join(short)} to the group {each.key}, which {each.why}"
                return Reason(Code.YIELDING, message)
        return None

    def _has_room(self, elsewhere: Eligible, size: Resources) -> bool:
        total, used = self._capacity.total(elsewhere), self._capacity.used(elsewhere)
        return all(used[name] + amount <= total.get(name, 0) for name, amount in size.items())
