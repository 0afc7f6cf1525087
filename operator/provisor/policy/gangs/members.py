"""A group's pods, and which of them make up its minimum."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from provisor.model import keys
from provisor.model.groups import PodGroup
from provisor.model.pods import Pod
from provisor.model.resources import NOTHING, Resources

_FEW = 64
_FREE = ((), (keys.GANG_GATE,))
_REQUESTS: Callable[[Pod], Resources] = attrgetter("spec.requests")


def is_gated(pod: Pod) -> bool:
    return keys.GANG_GATE in pod.gates


def requests_of(pods: Iterable[Pod]) -> Resources:
    asked = list(map(_REQUESTS, pods))
    if len(asked) < 2:
        return asked[0] if asked else NOTHING
    return _total(*asked) if len(asked) <= _FEW else _total.__wrapped__(*asked)


@lru_cache(maxsize=1024)
def _total(*asked: Resources) -> Resources:
    alike = [requests * len(list(run)) for requests, run in groupby(asked)]
    return alike[0] if len(alike) == 1 else Resources.total(alike)


class Members:
    """A group's pods by state. A terminating pod is no member, though it holds its room until it is gone."""

    def __init__(self, group: PodGroup, pods: Sequence[Pod]) -> None:
        self.group = group
        self.bound: list[Pod] = []
        self.waiting: list[Pod] = []
        self.ending: list[Pod] = []
        self.placed: list[Pod] = []  # those that count toward the minimum and need no more room
        self.succeeded = self.failed = 0
        self.allocated = NOTHING
        self.minimum = max(1, group.min_member, sum(group.min_roles.values()))
        if pods:
            self._sort(pods)
        self.shortfall = max(0, self.minimum - len(self.placed))
        self.lost = self._lost() if self.bound else 0

    def _sort(self, pods: Sequence[Pod]) -> None:
        done = []
        for pod in pods:
            if pod.phase == "Succeeded":
                done.append(pod)
            elif pod.phase == "Failed":
                self.failed += 1
            elif pod.deleted is None:
                (self.bound if pod.node else self.waiting).append(pod)
            elif pod.node:
                self.ending.append(pod)
        if len(self.waiting) > 1:
            self.waiting.sort(key=lambda pod: (pod.created, len(pod.name), pod.name))
        self.placed, self.succeeded = self.bound, len(done)
        if done:
            # What an earlier Job has left behind under the same group is no part of this run.
            owners = {pod.owner for pod in (*self.bound, *self.waiting)}
            self.placed = [*self.bound, *(pod for pod in done if pod.owner in owners)]
            if (expected := self.group.status.expected) is not None:
                # These are known to have succeeded in this run, such as an initializer with a Job of its own.
                others = [pod for pod in done if pod.owner not in owners]
                self.placed += others[: max(0, self.minimum - expected - (len(done) - len(others)))]
        if self.bound or self.ending:
            self.allocated = requests_of((*self.bound, *self.ending))

    @property
    def expected(self) -> int:
        """How many bound pods make it whole. Successes are counted off, since such pods may be cleaned up."""
        status = self.group.status
        if status.expected is None:
            left = self.minimum - self.succeeded
        else:
            left = status.expected - max(0, self.succeeded - status.succeeded)
        return min(self.minimum, max(left, len(self.bound)))

    def _lost(self) -> int:
        """How many members it lacks while others are bound. One that has succeeded is not missed."""
        if self.group.min_roles and not self.shortfall and self.group.status.expected == self.minimum:
            return self.roles_lacking().total() if self.succeeded <= self.group.status.succeeded else 0
        return min(self.shortfall, max(0, self.expected - len(self.bound)))

    def roles_lacking(self) -> Counter[str]:
        roles = self.group.min_roles
        return Counter(roles) - Counter(pod.role for pod in self.placed) if roles else Counter()

    def surplus(self) -> list[Pod]:
        """The bound pods that it can do without, the latest first."""
        spare, found = Counter(pod.role for pod in self.bound), list[Pod]()
        spare.subtract(self.group.min_roles)
        latest = sorted(self.bound, key=lambda pod: (pod.bound_at or 0, pod.created, len(pod.name), pod.name))
        # The first pod stays in any case. It may be the one that drives the others.
        for pod in reversed(latest[1:]):
            if len(found) < len(self.bound) - self.minimum and spare[pod.role] > 0:
                spare[pod.role] -= 1
                found.append(pod)
        return found

    def find_minimum(self, progress: Callable[[Pod], int]) -> list[Pod]:
        """The waiting pods that make up the minimum, those furthest along first. Empty until all exist."""
        if not self.waiting:
            return []
        # Whoever else has gated a pod may never let it go.
        free = [pod for pod in self.waiting if pod.gates in _FREE]
        if len(free) == self.shortfall == 1 and not self.group.min_roles:
            return free
        lacking = self.roles_lacking()
        chosen: list[Pod] = []
        others: list[Pod] = []
        for pod in sorted(free, key=progress, reverse=True):
            (chosen if lacking[pod.role] > 0 else others).append(pod)
            lacking[pod.role] -= 1
        more = max(1, self.minimum - len(self.placed)) - len(chosen)
        return [] if +lacking or more > len(others) else chosen + others[: max(0, more)]
