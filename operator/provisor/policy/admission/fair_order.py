"""The order of waiting groups: by their queues' dominant shares, then priority and age."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import heapify, heappop, heapreplace

from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.policy.admission.eligible import Eligible
from provisor.policy.admission.queues import QueueUsage

Rank = tuple[int, float, int]


@dataclass(slots=True, kw_only=True)
class WaitingGroup:
    """A group that asks to be admitted or, if it is, to start."""

    key: str
    namespace: str
    usage: QueueUsage
    priority: int
    since: float
    place: int  # in the snapshot, for groups that were created in the same second or come from a file
    promised: Resources  # what its minResources leaves to be bound; all that the overcommit gate compares
    size: Resources  # the same, or what its pods ask for where that is more
    eligible: Eligible
    admitted: bool = False  # `promised` is then already charged
    complete: bool = False  # it has the pods to start with
    blocked_since: float | None = None
    no_room: Reason | None = None  # the solver has just failed to place it
    lapsed: bool = False  # it has found no room for so long that it is charged nothing
    gives_way: bool = False  # it is admitted, and its pods are overdue
    protected: bool = False  # it could not be evicted, so it may not borrow what others may reclaim

    @property
    def rank(self) -> Rank:
        return -self.priority, self.since, self.place


class _Branch:
    """A queue's own groups and the branches below it, with the next in order at the top of the heap."""

    def __init__(self, usage: QueueUsage, groups: dict[QueueUsage, list[WaitingGroup]]) -> None:
        self.usage = usage
        self.own = sorted(groups.get(usage, ()), key=lambda each: each.rank, reverse=True)
        below = (_Branch(child, groups) for child in usage.children)
        self.heap: list[tuple[tuple[int, list[float], Rank], _Branch]] = [
            (branch.key(), branch) for branch in below if branch.own or branch.heap
        ]
        heapify(self.heap)

    def _serves_own(self) -> bool:
        """Whether a parent's own next group goes before its most deserving child's, by priority and age."""
        return bool(self.own) and (not self.heap or self.own[-1].rank < self.heap[0][0][2])

    def key(self) -> tuple[int, list[float], Rank]:
        rank = self.own[-1].rank if self._serves_own() else self.heap[0][0][2]
        alone = self.usage.parent is None or len(self.usage.parent.children) == 1
        return -self.usage.queue.priority, [] if alone else self.usage.share(), rank

    def __iter__(self) -> Iterator[WaitingGroup]:
        while self.heap:
            path = [self]
            while not path[-1]._serves_own():
                path.append(path[-1].heap[0][1])
            yield path[-1].own.pop()
            for parent, child in zip(path[-2::-1], path[::-1], strict=False):
                if child.own or child.heap:
                    heapreplace(parent.heap, (child.key(), child))
                else:
                    heappop(parent.heap)


def in_fair_order(root: QueueUsage, waiting: Iterable[WaitingGroup]) -> Iterator[WaitingGroup]:
    """Yield the groups one by one. Whatever is charged for one counts before the next is chosen."""
    groups = defaultdict(list)
    for group in waiting:
        groups[group.usage].append(group)
    return iter(_Branch(root, groups))
