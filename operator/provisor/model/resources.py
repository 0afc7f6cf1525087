"""Amounts of named resources, and caps on them.

Units are the scheduler's: millicores for cpu, and whole bytes or counts for everything else.
"""

from collections.abc import Iterable, Mapping

from provisor.model.values import EMPTY, FrozenMap, Value

CPU, MEMORY, PODS, EPHEMERAL_STORAGE = "cpu", "memory", "pods", "ephemeral-storage"
NODES = "nodes"  # beside resources, in limits and minimums
MICROS = 1_000_000
DEVICES = "/devices"  # after a driver's name: the resource that counts the devices in its slices
# How the resources begin that stand for claims. They are made up for one snapshot, and never stored.
CLAIM = "claim "
UNJUDGED = f"{CLAIM}with "  # and then what is not modelled. Only nodes that exist have it


def micros(price: float) -> int:
    """A price in millionths, so that sums and comparisons are exact."""
    return round(price * MICROS)


def is_extended(name: str) -> bool:
    """Whether a device plugin advertises this resource, some time after the node is Ready."""
    return "/" in name and "kubernetes.io/" not in name


def is_accelerator(name: str) -> bool:
    """Whether a device is known to compute, unlike a network interface."""
    return is_extended(name) and not (
        name.startswith(("vpc.amazonaws.com/", "rdma/")) or name.endswith(DEVICES)
    )


def show(name: str, amount: int) -> str:
    """An amount as people write it: 1500m, 2, 8Gi."""
    if name == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if name in (MEMORY, EPHEMERAL_STORAGE) or name.startswith("hugepages-"):
        for unit, size in (
            ("Ti", 2**40),
            ("Gi", 2**30),
            ("Mi", 2**20),
            ("G", 10**9),
            ("M", 10**6),
            ("Ki", 2**10),
        ):
            if amount and amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


class Resources(FrozenMap[int]):
    """A resource that is not named is 0. Build one with `of` unless no amount can be 0."""

    __slots__ = ()

    @staticmethod
    def of(amounts: Mapping[str, int]) -> "Resources":
        return Resources({name: amount for name, amount in amounts.items() if amount})

    @staticmethod
    def total(parts: Iterable[Mapping[str, int]]) -> "Resources":
        sums: dict[str, int] = {}
        for part in parts:
            for name, amount in part.items():
                sums[name] = sums.get(name, 0) + amount
        return Resources.of(sums)

    def __missing__(self, name: str) -> int:
        return 0

    def __add__(self, other: Mapping[str, int]) -> "Resources":
        return Resources.total((self, other))

    def __sub__(self, other: Mapping[str, int]) -> "Resources":
        return Resources.total((self, {name: -amount for name, amount in other.items()}))

    def __mul__(self, times: int) -> "Resources":
        return Resources.of({name: amount * times for name, amount in self.items()})

    def at_least(self, other: Mapping[str, int]) -> "Resources":
        """The larger of the two in each resource."""
        return Resources.of({name: max(self[name], other.get(name, 0)) for name in {**self, **other}})

    def beyond(self, room: Mapping[str, int]) -> "Resources":
        """What is missing from `room` for this request; empty when it fits."""
        return Resources(
            {
                name: short
                for name, asked in self.items()
                if asked > 0 and (short := asked - room.get(name, 0)) > 0
            }
        )

    def lasting(self) -> "Resources":
        """Without the resources that stand for claims."""
        kept = {name: amount for name, amount in self.items() if not name.startswith(CLAIM)}
        return self if len(kept) == len(self) else Resources(kept)

    def __str__(self) -> str:
        return ", ".join(f"{name} {show(name, amount)}" for name, amount in sorted(self.items())) or "nothing"


NOTHING = Resources()


class Usage(Value, frozen=True):
    """What some machines add up to. Limits count capacity, not allocatable."""

    resources: Resources = NOTHING
    nodes: int = 0
    cost: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        cost = (micros(self.cost) + micros(other.cost)) / MICROS
        return Usage(self.resources + other.resources, self.nodes + other.nodes, cost)


class Limits(Value, frozen=True):
    """Caps on a Usage. What is not named is unlimited."""

    resources: FrozenMap[int] = EMPTY
    nodes: int | None = None
    cost: float | None = None

    def less(self, used: Usage) -> "Limits":
        """The room that is left, never below 0."""
        return Limits(
            FrozenMap({name: max(0, cap - used.resources[name]) for name, cap in self.resources.items()}),
            None if self.nodes is None else max(0, self.nodes - used.nodes),
            None if self.cost is None else max(0, micros(self.cost) - micros(used.cost)) / MICROS,
        )

    def exceeded_by(self, used: Usage) -> list[str]:
        """The names of the caps that `used` is above."""
        over = [name for name, cap in self.resources.items() if used.resources[name] > cap]
        if self.nodes is not None and used.nodes > self.nodes:
            over.append(NODES)
        if self.cost is not None and micros(used.cost) > micros(self.cost):
            over.append("costPerHour")
        return over


UNLIMITED = Limits()
