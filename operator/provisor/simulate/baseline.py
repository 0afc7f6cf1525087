"""A plain autoscaler to compare with. It packs first-fit, never moves a pod, and removes only empty nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from provisor.cloud.fake.records import lifetime
from provisor.model import keys
from provisor.model.billing import SavingsPlan, Spend
from provisor.model.catalog import Catalog, Choice, Offering
from provisor.model.labels import untolerated
from provisor.model.plan import Pool, Problem
from provisor.model.resources import is_extended
from provisor.policy.disruption.cheapest_types import cheapest_offerings
from provisor.policy.disruption.spare_room import Floats
from provisor.policy.window import Window
from provisor.simulate.clock import Clock
from provisor.simulate.driver import BATCH_IDLE, BATCH_MOST
from provisor.simulate.results import Outcome, Waits
from provisor.simulate.trace import Stay, Trace


@dataclass(eq=False)
class _Node:
    pool: Pool
    offering: Offering
    free: Floats
    bought: float
    pods: set["_Pod"] = field(default_factory=set)
    emptied: float = 0.0
    removed: float = np.inf


@dataclass(eq=False)
class _Pod:
    stay: Stay
    need: Floats
    node: _Node | None = None


@dataclass(eq=False)
class _Draft:
    """A node that is still being filled, and the offers that hold all its pods so far."""

    pool: Pool
    offers: Floats  # each row ends with the index of its offering
    offerings: Sequence[Offering]
    pods: list[_Pod] = field(default_factory=list)

    def take(self, pod: _Pod) -> bool:
        left = self.offers[(self.offers[:, 1:-1] >= pod.need).all(axis=1)]
        if not len(left) or not _tolerates(pod, self.pool):
            return False
        left[:, 1:-1] -= pod.need
        self.offers = left
        self.pods.append(pod)
        return True


def _tolerates(pod: _Pod, pool: Pool) -> bool:
    return untolerated(pool.provisioner.template.taints, pod.stay.spec.tolerations) is None


def _plentiful(pool: Pool) -> Pool:
    """Without the offerings that can run out, of which it would keep no count."""
    types = (replace(e, offerings=tuple(o for o in e.offerings if o.remaining is None)) for e in pool.types)
    return replace(pool, types=tuple(types))


class Baseline:
    """It has provisor's batch window, boot time and `consolidateAfter`, and knows no limits."""

    def __init__(
        self,
        trace: Trace,
        market: Problem,
        boot_seconds: float,
        interruption_rate: float = 0.0,
        plans: Sequence[SavingsPlan] = (),
    ) -> None:
        sold = {name for pool in market.pools for kind in pool.types for name in kind.allocatable}
        names = sorted(
            {name for each in trace.stays for name in each.spec.requests} | set(filter(is_extended, sold))
        )
        self._devices = np.array([is_extended(name) for name in names], bool)
        self._pools = []
        for pool in map(_plentiful, market.pools):
            rows, offerings = cheapest_offerings(pool, Catalog("", pool.types), market.daemons, names)
            self._pools.append((pool, np.column_stack([rows, np.arange(len(rows))]), offerings))
        self._rate, self._plans, self._interrupted, self._evicted = interruption_rate, plans, 0, 0
        self._boot_seconds, self._end = boot_seconds, trace.seconds
        self._clock, self._window = Clock(0.0), Window(BATCH_IDLE, BATCH_MOST)
        self._bought: list[_Node] = []
        self._live: list[_Node] = []
        self._pending: list[_Pod] = []
        self._pods = [
            _Pod(each, np.array([each.spec.requests[n] for n in names], float)) for each in trace.stays
        ]
        self._placed: dict[_Pod, float] = {}
        for pod in self._pods:
            self._clock.at(pod.stay.start, partial(self._arrive, pod))
            self._clock.at(pod.stay.end, partial(self._leave, pod))
        while (now := min(self._clock.next_at(), self._window.closes_at)) <= self._end:
            self._clock.now = now
            self._clock.run_due()
            if self._window.take(now):
                self._buy()

    def bills(self, times: Sequence[float]) -> list[float]:
        """The bill up to each of these times."""
        steps: dict[float, Spend] = defaultdict(Spend, dict.fromkeys([0.0, *times], Spend()))
        for node in self._bought:
            own = Spend.of([Choice("", "", node.offering.capacity_type, node.offering.price)])
            steps[node.bought] += own
            steps[min(node.removed, max(node.bought, *times))] -= own
        moments, spend, paid = sorted(steps), Spend(), {0.0: 0.0}
        for start, end in pairwise(moments):
            spend += steps[start]
            paid[end] = paid[start] + spend.bill(self._plans) * (end - start) / 3600
        return [paid[each] for each in times]

    def outcome(self) -> Outcome:
        waits = [at - pod.stay.start for pod, at in self._placed.items() if at <= pod.stay.end]
        waiting = sum(min(self._placed.get(pod, np.inf), pod.stay.end) - pod.stay.start for pod in self._pods)
        bill, missed = self.bills([self._end])[0], len(self._pods) - len(waits)
        return Outcome(
            round(bill, 6),
            len(self._bought),
            self._evicted,
            Waits.of(waits),
            missed,
            round(waiting / 3600, 2),
            interruptions=self._interrupted,
        )

    def _arrive(self, pod: _Pod) -> None:
        if not self._fit(pod):
            self._pending.append(pod)
            self._window.extend(self._clock.now)

    def _fit(self, pod: _Pod) -> bool:
        for node in self._live:
            if (node.free >= pod.need).all() and _tolerates(pod, node.pool):
                node.free -= pod.need
                self._seat(pod, node)
                return True
        return False

    def _seat(self, pod: _Pod, node: _Node) -> None:
        pod.node = node
        node.pods.add(pod)
        self._placed.setdefault(pod, max(self._clock.now, node.bought + self._boot_seconds))

    def _buy(self) -> None:
        pods, self._pending = self._pending, []
        drafts: list[_Draft] = []
        for pod in sorted(pods, key=lambda each: tuple(each.need), reverse=True):
            if pod.stay.end <= self._clock.now or self._fit(pod) or any(each.take(pod) for each in drafts):
                continue
            fresh = [draft for each in self._pools if (draft := _Draft(*each)).take(pod)]
            for draft in fresh:
                # First-fit would otherwise grow a node for plain pods into a large one with accelerators.
                plain = draft.offers[~draft.offers[:, 1:-1][:, self._devices & (pod.need == 0)].any(axis=1)]
                draft.offers = plain if len(plain) else draft.offers
            drafts += sorted(fresh, key=lambda each: (-each.pool.provisioner.weight, each.offers[0, 0]))[:1]
        for draft in drafts:
            offering = draft.offerings[int(draft.offers[0, -1])]
            node = _Node(draft.pool, offering, draft.offers[0, 1:-1].copy(), self._clock.now)
            if offering.capacity_type == keys.SPOT and (rate := offering.interruption_rate + self._rate):
                self._clock.after(lifetime(str(len(self._bought)), rate), partial(self._interrupt, node))
            self._bought.append(node)
            self._live.append(node)
            for pod in draft.pods:
                self._seat(pod, node)

    def _interrupt(self, node: _Node) -> None:
        if node not in self._live:
            return
        self._live.remove(node)
        node.removed, self._interrupted = self._clock.now, self._interrupted + 1
        for pod in [each for each in self._pods if each in node.pods]:
            pod.node, self._evicted = None, self._evicted + 1
            self._arrive(pod)

    def _leave(self, pod: _Pod) -> None:
        if (node := pod.node) is None:
            return
        node.free += pod.need
        node.pods.discard(pod)
        wait = node.pool.provisioner.disruption.consolidate_after
        if not node.pods and wait is not None:
            node.emptied = max(self._clock.now, node.bought + self._boot_seconds)
            self._clock.at(node.emptied + wait, partial(self._remove, node, node.emptied))

    def _remove(self, node: _Node, emptied: float) -> None:
        if not node.pods and node.emptied == emptied and node in self._live:
            node.removed = self._clock.now
            self._live.remove(node)
