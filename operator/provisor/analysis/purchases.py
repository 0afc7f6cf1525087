"""Shadow mode beside an active provisor: each of its purchases is decided again, from the same start.

Its Machines say which pods it bought for together. Left to its own batch window, a shadow would solve for a
few pods more or fewer, or see half of the Machines already there, and call the accident a saving.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from msgspec.structs import replace

from provisor.analysis.shadow import Comparison
from provisor.model.machines import Machine
from provisor.model.memo import Memo
from provisor.model.offerings import price_of
from provisor.model.pods import Pod
from provisor.model.snapshot import Snapshot
from provisor.model.values import EMPTY
from provisor.policy.decide import decide

_QUIET_SECONDS = 3.0  # with no further Machine, after which a purchase is taken to be whole


@dataclass
class _Purchase:
    start: Snapshot  # the first that showed any of it
    seen_at: float
    machines: dict[str, Machine] = field(default_factory=dict)

    @cached_property
    def _waiting_since(self) -> dict[str, float]:
        return {pod.uid: pod.unschedulable_since or pod.created for pod in self.start.pods}

    def includes(self, machine: Machine) -> bool:
        """Whether it can be of the same plan: none of its pods came after the first Machine."""
        times = [each.created for each in self.machines.values()]
        late = any(self._waiting_since.get(pod.uid, inf) > min(times) for pod in machine.pods)
        return not late and machine.created < max(times) + _QUIET_SECONDS


class Purchases:
    def __init__(self) -> None:
        self._known: set[str] | None = None
        self._open: _Purchase | None = None

    @property
    def due_at(self) -> float:
        """When the purchase under way can be compared."""
        return self._open.seen_at + _QUIET_SECONDS if self._open else inf

    def follow(self, snapshot: Snapshot) -> list[Comparison]:
        """Compare the purchases that this snapshot shows to be whole. A move's replacements are none."""
        known, self._known = self._known, {each.name for each in snapshot.machines}
        new = [e for e in snapshot.machines if known is not None and e.name not in known and not e.replaces]
        whole = []
        if self._open and snapshot.now >= self.due_at:
            whole, self._open = [self._open], None
        for machine in sorted(new, key=lambda each: (each.created, each.name)):
            if self._open and not self._open.includes(machine):
                whole, self._open = [*whole, self._open], None
            self._open = self._open or _Purchase(snapshot, snapshot.now)
            self._open.machines[machine.name], self._open.seen_at = machine, snapshot.now
        batches = [*whole, *filter(None, [self._open])]
        return [
            _compare(each, {name for later in batches[at:] for name in later.machines})
            for at, each in enumerate(whole)
        ]


def _compare(purchase: _Purchase, unbought: set[str]) -> Comparison:
    """`unbought` names the Machines of this purchase and of later ones."""
    start, theirs = purchase.start, purchase.machines.values()
    earlier = tuple(each for each in start.machines if each.name not in unbought)
    ids = {each.status.provider_id for each in start.machines if each.name in unbought} - {""}
    gone = {node.name for node in start.nodes if node.provider_id in ids}
    planned = {pod.uid for machine in theirs for pod in machine.pods}
    held = {pod.uid for machine in earlier for pod in machine.pods}

    def as_it_was(pod: Pod) -> Pod | None:
        if pod.uid in planned:
            return replace(pod, node="", nominated="", phase="Pending", unschedulable=True, reserved_for=())
        return pod if (pod.node not in gone if pod.node else pod.uid in held) else None

    before = replace(
        start,
        pods=tuple(filter(None, map(as_it_was, start.pods))),
        nodes=tuple(node for node in start.nodes if node.name not in gone),
        machines=earlier,
        # Or the instances of the Machines that are left out would count against the limits, as orphans.
        cloud=replace(start.cloud, instances=EMPTY, listed_at=None),
        memo=Memo(),
        window_closed=True,
    )
    plan = decide(before).plan
    # Both sides are priced at their first offering, whichever the cloud then had in stock.
    firsts = [each.choices[0] for each in theirs if each.choices]
    paid = sum(price_of(start.catalogs.values(), each.place, each.price) or 0.0 for each in firsts)
    return Comparison(len(planned), 0, len(plan.machines), plan.cost, len(firsts), round(paid, 6), 0)
