"""State what one node's free devices can hold as linear constraints on the numbers of pods.

The scheduler gives each pod the first devices that fit. So pods take turns, the choosiest first, and a
constraint charges a pod for all that it might take from those that come after it. Any pods that keep the
constraints get their devices. Where the selected sets nest, no others could.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from operator import or_

from provisor.model.resources import Resources
from provisor.model.values import EMPTY, FrozenMap, Value
from provisor.policy.claims.allocation import allocate, taken_by
from provisor.policy.claims.matching import Part, View

Rank = tuple[int, int]


class Constraint(Value, frozen=True):
    weights: FrozenMap[int]  # by ask
    room: int


class Fit(Value, frozen=True):
    """Asks are known by their names. One that the node could not meet even when empty is left out."""

    parts: FrozenMap[tuple[Part, ...]] = EMPTY  # the alternatives that it would be given
    constraints: tuple[Constraint, ...] = ()
    turns: FrozenMap[int] = EMPTY  # empty where any order will do


@lru_cache(maxsize=16384)
def fit_of(views: FrozenMap[View], devices: int, free: int, plugins: Resources, unused: Resources) -> Fit:
    """`plugins` is what the node's plugins advertise, and `unused` what is left of that."""
    chosen, fitting = {}, set()
    for name, view in views.items():
        by_plugin = (options[0] for options in view.requests if options[0].by_plugin)
        if view.error or any(part.count > plugins[part.resource] for part in by_plugin):
            continue
        if (allocation := allocate(view.requests, free)) is not None:
            fitting.add(name)
        elif (allocation := allocate(view.requests, devices)) is None:
            continue
        chosen[name] = tuple(part for part, _ in allocation)
    taking = {
        name: own
        for name, parts in chosen.items()
        if (own := [p for p in parts if p.devices and not p.admin])
    }
    ranks = {name: _rank(parts) for name, parts in taking.items()}
    constraints = [*_of_sets(taking, ranks, fitting, free), *_of_matches(taking, ranks, free)]
    for name in chosen.keys() - fitting:
        if all(each.weights.get(name, 0) <= each.room for each in constraints):
            del chosen[name]  # No count tells why it does not fit now.
    for resource in plugins:
        weights = {
            n: p.count for n, parts in chosen.items() for p in parts if p.by_plugin and p.resource == resource
        }
        constraints.append(Constraint(FrozenMap(weights), unused[resource]))
    order = sorted(set(ranks.values()))
    turns = {name: order.index(rank) for name, rank in ranks.items()} if len(order) > 1 else {}
    return Fit(FrozenMap(chosen), tuple(each for each in constraints if each.weights), FrozenMap(turns))


def _matched(parts: Sequence[Part]) -> list[Part]:
    """The parts that a `matchAttribute` restricts on this node."""

    def restricts(number: int, groups: tuple[int, ...]) -> bool:
        tied = [part for part in parts if number in dict(part.matches)]
        values = sum(any(group & part.devices for part in tied) for group in groups)
        return values > 1 and sum(part.count for part in tied) > 1

    return [part for part in parts if any(restricts(*match) for match in part.matches)]


def _rank(parts: Sequence[Part]) -> Rank:
    return min(part.devices.bit_count() for part in parts), -sum(part.count for part in _matched(parts))


def _at_most(parts: Sequence[Part], devices: int) -> int:
    """The most of these devices that a pod might be given."""
    return sum(min(part.count, (part.devices & devices).bit_count()) for part in parts)


def _of_sets(
    taking: Mapping[str, Sequence[Part]], ranks: Mapping[str, Rank], fitting: set[str], free: int
) -> Iterator[Constraint]:
    """For each set that a request selects, no more are taken from it than are free."""
    last: dict[int, Rank] = {}
    for name, parts in taking.items():
        for part in parts:
            last[part.devices] = max(ranks[name], last.get(part.devices, ranks[name]))
    for devices, rank in last.items():
        room, weights = (devices & free).bit_count(), {}
        for name, parts in taking.items():
            within = parts if ranks[name] <= rank else [part for part in parts if not part.devices & ~devices]
            # A pod that fits by itself still does, however much it is charged for what it might take.
            if weight := min(_at_most(within, devices), room if name in fitting else devices.bit_count()):
                weights[name] = weight
        yield Constraint(FrozenMap(weights), room)


def _of_matches(
    taking: Mapping[str, Sequence[Part]], ranks: Mapping[str, Rank], free: int
) -> Iterator[Constraint]:
    """For each ask whose devices must match, how many such pods the groups of devices hold."""
    for name, parts in taking.items():
        if not (matched := _matched(parts)):
            continue
        room, certain, weights = _repeats(parts, free), free, {name: 1}
        for other in (other for other in taking if other != name and ranks[other] <= ranks[name]):
            # A pod is charged nothing if the room would be the same without any device that it could take.
            if _repeats(parts, without := certain & ~_selected(taking[other])) >= room:
                certain = without
            elif lost := min(room, _spoils(taking[other], matched)):
                weights[other] = lost
        yield Constraint(FrozenMap(weights), room)


def _repeats(parts: Sequence[Part], free: int) -> int:
    """How many like pods get their devices, one after another."""
    count = 0
    while allocation := allocate([(part,) for part in parts], free):
        count, free = count + 1, free & ~taken_by(allocation)
    return count


def _selected(parts: Sequence[Part]) -> int:
    return reduce(or_, (part.devices for part in parts))


def _spoils(parts: Sequence[Part], matched: Sequence[Part]) -> int:
    """For how many pods with `matched` devices one pod with `parts` might use up the room."""
    devices = _selected(matched)
    taken = _at_most(parts, devices)
    groups = [[values for _, values in each.matches] for each in (*parts, *matched)]
    if len(groups) == 2 and groups[0] == groups[1]:  # It takes them all from one group.
        size = matched[0].count
        return min(-(-taken // size), max((group & devices).bit_count() // size for group in groups[1][0]))
    return taken
