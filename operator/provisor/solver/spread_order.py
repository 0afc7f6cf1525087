"""Find an order of binding for pods of one hard spread that cannot all go to the same domains.

Placed group by group, the pods whose volumes lie in one zone run ahead of the other zones, and pods that
may go anywhere take the places that the others need. Here the domains fill level by level, and at each
level the pods with the fewest domains choose first.
"""

import numpy as np

from provisor.solver.arrays import distinct, ints
from provisor.solver.encode import Encoding
from provisor.solver.kernels.place import place, place_by_levels
from provisor.solver.kernels.tables import AFFINITY_GROUP, LOCAL, NONE, SPREAD, Bools, Ints, State, Tables
from provisor.solver.state import initial_state

_FAILURES, _FAILURES_PER_POD = 1000, 8  # attempts that may fail, so that hopeless pods cost little


def placement_by_levels(encoding: Encoding, failed: State) -> State | None:
    """Place all pods anew, if `failed` left some out under a spread whose pods differ in their domains."""
    t = encoding.tables
    counters, choices = _uneven_spreads(encoding, failed)
    if not counters:
        return None
    units = t.units[np.searchsorted(t.units["end"], np.arange(len(t.pods)), "right")]
    # A gang with a topology key is placed by trying each of its domains, which only `place` does.
    eligible = (units["kind"] <= AFFINITY_GROUP) | (units["domain_set"] == NONE)
    groups = ints(sorted(choices, key=lambda group: (choices[group], group)))
    while len(groups := groups[eligible[groups]]):
        state = initial_state(encoding, bool(failed.now["growth_first"]))
        attempts = _FAILURES + _FAILURES_PER_POD * int(t.pods[groups].sum())
        place_by_levels(t, state, groups, ints(counters), attempts)
        place(t, state)
        partial = _in_partial_gang(t, state)
        if not partial.any():
            return state
        eligible &= ~partial
    return None


def _uneven_spreads(encoding: Encoding, failed: State) -> tuple[list[int], dict[int, int]]:
    """The counters of those spreads, and for each of their groups how many domains it can go to."""
    t, rule_sets = encoding.tables, encoding.rule_sets
    refused = set(t.rule_set[(failed.left > 0) & (failed.blocked != NONE)].tolist())
    if not refused:
        return [], {}
    readers: dict[int, set[int]] = {}
    for index, pod_rules in enumerate(rule_sets):
        for rule in pod_rules.rules:
            if rule.kind == SPREAD:
                readers.setdefault(rule.counter, set()).add(index)
    counters, choices = [], dict[int, int]()
    for counter, reading in sorted(readers.items()):
        if not (reading & refused or any(counter in rule_sets[index].adds for index in refused)):
            continue
        involved = reading | {index for index, pod_rules in enumerate(rule_sets) if counter in pod_rules.adds}
        groups = np.flatnonzero(np.isin(t.rule_set, list(involved))).tolist()
        reach = {group: _domains(t, group, counter) for group in groups}
        # A pod that is only counted keeps to no level, so it takes part only if it has no choice.
        reach = {g: found for g, found in reach.items() if len(found) == 1 or t.rule_set[g] in reading}
        if len({found.tobytes() for found in reach.values() if len(found)}) > 1:
            counters.append(counter)
            for group, found in reach.items():
                choices[group] = min(len(found), choices.get(group, len(found)))
    return counters, choices


def _domains(t: Tables, group: int, counter: int) -> Ints:
    """The domains with a node that admits and holds a pod of the group. Over hostnames, machines are one."""
    admitted = np.unpackbits(t.masks[t.mask[group]], count=len(t.free), bitorder="little").view(bool)
    nodes = np.flatnonzero(admitted & (t.free >= t.need[group]).all(axis=1))
    key = t.domain_set_key[t.counter_domain_set[counter]]
    return distinct(np.maximum(nodes - t.offers, NONE) if key == LOCAL else t.domain[key, nodes])


def _in_partial_gang(t: Tables, state: State) -> Bools:
    """By group, whether it belongs to a gang of which only some pods are placed."""
    left, pods = (np.add.reduceat(each, t.units["first"]) for each in (state.left, t.pods))
    partial = (t.units["kind"] > AFFINITY_GROUP) & (left > 0) & (left < pods)
    return np.repeat(partial, t.units["end"] - t.units["first"])
