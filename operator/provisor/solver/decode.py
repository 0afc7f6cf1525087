"""Read a plan out of the kernels' state."""

from collections.abc import Iterator
from itertools import count, groupby
from operator import attrgetter

import numpy as np

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.plan import NewMachine, Placement, Plan
from provisor.model.resources import Resources
from provisor.model.values import FrozenMap
from provisor.solver.encode import Encoding
from provisor.solver.kernels.choices import list_choices
from provisor.solver.kernels.tables import NONE, Ints, State
from provisor.solver.reasons import Reasons
from provisor.solver.spreading import Spread


def read_plan(encoding: Encoding, spread: Spread) -> Plan:
    state, pods, zones = spread
    groups, log = encoding.groups, state.log[: state.now["steps"]]
    unplaced = tuple(Reasons(encoding, state).unplaced()) if len(log) < len(groups.pods) else ()
    machines = tuple(_machines(encoding, state, zones))
    names = encoding.shapes.host_table.names + [machine.name for machine in machines]
    placements = tuple(
        map(
            Placement,
            map(groups.pods.__getitem__, pods.tolist()),
            map(names.__getitem__, log["site"].tolist()),
        )
    )
    return Plan(machines, placements, unplaced, FrozenMap(_domains(encoding, state, names)))


def _machines(encoding: Encoding, state: State, zones: list[str | None]) -> Iterator[NewMachine]:
    shapes, first, end = encoding.shapes, encoding.tables.hosts, state.now["sites"]
    if first == end:
        return
    market, taken = shapes.market, shapes.host_table.taken_names
    numbers = [count(1) for _ in market.pool_terms]
    table = np.hstack([_choices(encoding, state), state.load[first:end]])
    width = table.shape[1] - state.load.shape[1]
    known: dict[bytes, tuple[str, Iterator[int], tuple[Choice, ...], Resources, FrozenMap[str]]] = {}
    lists: dict[bytes, tuple[Choice, ...]] = {}
    for at, row in enumerate(table.view(f"V{table.shape[1] * 8}").ravel().tolist()):
        if row not in known:
            values = table[at].tolist()
            listed = row[: width * 8]
            if listed not in lists:
                offers = sorted((each for each in values[:width] if each != NONE), key=market.cost.item)
                lists[listed] = tuple(map(market.choice, offers))
            pool, terms, chosen, _ = market.variants[market.variant[values[0]]]
            requests = _requests(encoding, values[0], values[width:])
            known[row] = terms.name, numbers[pool], lists[listed], requests, chosen
        owner, number, offerings, requests, chosen = known[row]
        while (name := f"{owner}-{next(number)}") in taken:
            pass
        if offerings[0].zone != zones[at] and len(encoding.tables.peers):
            offerings = _with_zone_first(offerings, zones[at])
        yield NewMachine(name, owner, offerings, requests, chosen)


def _with_zone_first(choices: tuple[Choice, ...], zone: str | None) -> tuple[Choice, ...]:
    alike = groupby(choices, attrgetter("price"))
    return tuple(each for _, run in alike for each in sorted(run, key=lambda each: each.zone != zone))


def _choices(encoding: Encoding, state: State) -> Ints:
    t, log = encoding.tables, state.log[: state.now["steps"]]
    machines, groups = state.now["sites"] - t.hosts, len(t.pods)
    pairs = np.sort((log["site"] - t.hosts) * groups + log["group"])
    pairs = pairs[(pairs >= 0) & (np.diff(pairs, prepend=NONE) != 0)]
    start = np.searchsorted(pairs, np.arange(machines + 1) * groups)
    most = max(1, min(encoding.problem.max_choices, t.offers))
    peers = int(np.diff(t.peer_start).max()) if len(t.peers) else 0
    spot = encoding.shapes.market.sold_as(keys.SPOT)[state.shape[t.hosts : t.hosts + machines]]
    wanted = np.maximum(most, spot * min(encoding.problem.max_spot_choices, t.offers))
    choices = np.full((machines, max(wanted.max(), peers + 1)), NONE)
    work = np.full((3, t.offers + t.room.shape[1]), NONE)
    list_choices(t, state, start, pairs % groups, most, wanted, choices, work)
    return choices


def _requests(encoding: Encoding, offer: int, load: list[int]) -> Resources:
    sizing = encoding.sizing
    total = dict(sizing.daemon_requests[encoding.shapes.daemon_set[offer]])
    for name, amount in zip(sizing.names, load, strict=False):
        if amount:
            total[name] = total.get(name, 0) + amount
    return Resources(total)


def _domains(encoding: Encoding, state: State, names: list[str]) -> Iterator[tuple[str, str]]:
    for unit in np.flatnonzero(state.settled != NONE).tolist():
        first, domain = encoding.tables.units[unit]["first"], state.settled[unit]
        if (index := encoding.groups.gang[first]) != NONE and (
            gang := encoding.problem.gangs[index]
        ).topology_key:
            if gang.topology_key != keys.HOSTNAME:
                yield gang.name, encoding.shapes.ranked(gang.topology_key)[1][domain]
                continue
            log, nodes = state.log[: state.now["steps"]], encoding.shapes.host_table.nodes
            site = log["site"][log["group"] == first][0]
            yield gang.name, nodes[site].labels[keys.HOSTNAME] if site < len(nodes) else names[site]
