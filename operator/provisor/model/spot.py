"""Spot: the caps on its share of a Provisioner's CPU, and the price of being interrupted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import exp, expm1
from typing import NamedTuple

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.values import Value

_CHECKPOINT_HOURS, _RESTART_HOURS = 1.0, 0.25
_MOST_LOSSES = 8.0  # an hour; no work gets done by then, and the factor must stay finite


def slowdown(rate: float, machines: float = 1) -> float:
    """How many times as long work takes on machines that restart together, each lost `rate` times an hour."""
    losses = min(_MOST_LOSSES, rate * machines)
    between = losses * _CHECKPOINT_HOURS
    return exp(losses * _RESTART_HOURS) * expm1(between) / between if losses > 0 else 1.0


class SpotCaps(Value, frozen=True):
    """Percentages of a Provisioner's CPU. A pool is one type in one zone, and may always have one machine."""

    share: float = 100.0
    pool_share: float = 100.0

    def __bool__(self) -> bool:
        return min(self.share, self.pool_share) < 100


def part_of(cpu: int, percent: float) -> int:
    return int(cpu * percent / 100 + 1e-6)


class SpotPool(NamedTuple):
    instance_type: str
    zone: str
    cpu: int  # of one machine


Sized = tuple[Choice, int]  # an offering, and the CPU of a machine of it


class SpotUse(Value, frozen=True):
    """The CPU of a Provisioner's machines, whichever offerings the cloud picks for the unlaunched ones."""

    total: int = 0  # the least
    spot: int = 0  # the most
    pools: tuple[tuple[SpotPool, int], ...] = ()  # the most machines in each

    def plus(self, machines: Iterable[Sequence[Sized]]) -> "SpotUse":
        """With more machines, each given as the offerings that it may turn out to be."""
        total, spot, pools = self.total, self.spot, Counter(dict(self.pools))
        for options in machines:
            own = [SpotPool(each.instance_type, each.zone, cpu) for each, cpu in options if is_spot(each)]
            total += min((cpu for _, cpu in options), default=0)
            spot += max((pool.cpu for pool in own), default=0)
            pools.update(own)
        return SpotUse(total, spot, tuple(sorted(pools.items())))

    def excess(self, caps: SpotCaps) -> dict[SpotPool | None, int]:
        """The CPU above each cap that is exceeded: by pool, and under None for all spot."""
        most = part_of(self.total, caps.pool_share) if caps.pool_share < 100 else None
        over: dict[SpotPool | None, int] = {
            pool: count * pool.cpu - max(pool.cpu, most) for pool, count in self.pools if most is not None
        }
        over[None] = self.spot - part_of(self.total, caps.share) if caps.share < 100 else 0
        return {key: cpu for key, cpu in over.items() if cpu > 0}

    def may_grow_to(self, after: "SpotUse", caps: SpotCaps) -> bool:
        """Whether a purchase adds nothing to what is then above its cap."""
        had, has = ({**dict(each.pools), None: each.spot} for each in (self, after))
        return all(has[key] <= had.get(key, 0) for key in after.excess(caps))


def is_spot(choice: Choice) -> bool:
    return choice.capacity_type == keys.SPOT


class Interruptions(Value, frozen=True):
    """What a Provisioner's machines in one spot pool have been through. Both figures fade with time."""

    instance_type: str
    zone: str
    count: float
    machine_hours: float
    at: float  # up to when they are counted
    instances: tuple[str, ...] = ()  # those in `count` whose Machines are still here
