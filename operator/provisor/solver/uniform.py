"""Give the nodes of some pods one value of a label, such as one model of GPU for a gang.

Most plans have that already, and only lose the alternatives that would break it. For a gang that is mixed,
each value is priced, and the cheapest is stated as a node affinity of its pods.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import ceil, inf
from typing import NamedTuple

from msgspec.structs import replace

from provisor.model.catalog import Choice
from provisor.model.labels import Requirement, Taint
from provisor.model.offerings import Launchable
from provisor.model.plan import NewMachine, Placement, Plan, Problem, Uniform, Unplaced
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.template import node_labels
from provisor.solver.market import offering_of

Solve = Callable[[Problem], Plan]
Pins = tuple[Uniform, ...]  # one gang's rules, each with a value
_MOST_VALUES, _MOST_TRIALS = 16, 48


def solve_uniform(problem: Problem, solve: Solve) -> Plan:
    if not problem.uniform:
        return solve(problem)
    rules: dict[str, list[Uniform]] = defaultdict(list)
    for rule in problem.uniform:
        rules[rule.gang].append(rule)
    nodes, ranked = _Nodes(problem), dict[str, list[Pins]]()  # for each gang, the first pins are in force
    while True:
        plan = solve(_pinned(problem, [rule for options in ranked.values() for rule in options[0]]))
        free = [rule for rule in problem.uniform if rule.gang not in ranked]
        plan, mixed = _narrowed(nodes, plan, free)
        placed = {each.pod.uid for each in plan.placements}
        # Each was priced alone, and may have lost its room to another.
        crowded = [
            options
            for options in ranked.values()
            if len(options) > 1 and not any(uid in placed for rule in options[0] for uid in rule.pods)
        ]
        if not (mixed or crowded):
            return _unpinned(problem, plan, ranked)
        for options in crowded:
            del options[0]
        ranked |= {gang: _ranked(nodes, rules[gang], solve) for gang in mixed}


class _Node(NamedTuple):
    labels: Mapping[str, str]
    name: str
    allocatable: Resources
    price: float  # 0 for a host
    taints: tuple[Taint, ...]
    in_stock: bool = True


class _Nodes:
    """The labels of a problem's hosts, and of all that it could buy."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hosts = {host.node.name: host.node.labels for host in problem.hosts}
        self.pools = {pool.provisioner.name: pool for pool in problem.pools}

    def labels_of(self, new: NewMachine, choice: Choice) -> Mapping[str, str]:
        pool = self.pools[new.provisioner]
        own = {**new.labels, **pool.provisioner.template.labels}
        return node_labels(new.provisioner, own, *offering_of(pool, choice))

    @cached_property
    def all(self) -> list[_Node]:
        hosts = (host for host in self.problem.hosts if not host.closed)
        found = [
            _Node(host.node.labels, host.node.name, host.node.allocatable, 0.0, host.node.taints)
            for host in hosts
        ]
        for pool in self.problem.pools:
            offers, taints = Launchable(pool.provisioner, pool.types), pool.provisioner.template.taints
            for kind in pool.types:
                for each in (each for each in kind.offerings if offers.allows(kind, each)):
                    in_stock = each.available and each.remaining != 0
                    found += (
                        _Node(
                            chosen | offers.labels(kind, each),
                            "",
                            kind.allocatable,
                            each.price,
                            taints,
                            in_stock,
                        )
                        for chosen in offers.label_choices
                    )
        return found


def _narrowed(nodes: _Nodes, plan: Plan, rules: Sequence[Uniform]) -> tuple[Plan, list[str]]:
    """The plan without the alternatives that break a rule, and the gangs for which that is not enough."""
    machines, mixed = {new.name: new for new in plan.machines}, []
    placed = {each.pod.uid: each.node for each in plan.placements}
    for rule in rules:
        used = {placed[uid] for uid in rule.pods if uid in placed}
        bought = [machines[name] for name in used if name in machines]
        values = {nodes.hosts[name].get(rule.key) for name in used - machines.keys()}
        values |= {nodes.labels_of(new, new.choices[0]).get(rule.key) for new in bought}
        known = {value for value in (*values, rule.value) if value}
        if len(known) > 1 or (rule.strict and None in values):
            mixed.append(rule.gang)
            continue
        for new in bought if len(rule.pods) > 1 or rule.value else ():
            allowed = known if rule.strict else {*known, None}
            kept = tuple(each for each in new.choices if nodes.labels_of(new, each).get(rule.key) in allowed)
            if kept != new.choices:
                machines[new.name] = replace(new, choices=kept)
                if any(each.min_values for each in nodes.pools[new.provisioner].provisioner.requirements):
                    mixed.append(rule.gang)
    return replace(plan, machines=tuple(machines.values())), list(dict.fromkeys(mixed))


def _ranked(nodes: _Nodes, rules: Sequence[Uniform], solve: Solve) -> list[Pins]:
    """The ways to pin a gang, the best first. If none places it, one that does not."""
    problem, uids = nodes.problem, {uid for rule in rules for uid in rule.pods}
    gangs = tuple(gang for gang in problem.gangs if not uids.isdisjoint(gang.pods))
    uids.update(*(gang.pods for gang in gangs))
    alone = replace(problem, pods=tuple(pod for pod in problem.pods if pod.uid in uids), gangs=gangs)
    options = [list(enumerate(found)) for rule in rules if (found := _options(nodes, rule, alone.pods))]
    likeliest = sorted(product(*options), key=lambda each: sum(rank for rank, _ in each))[:_MOST_TRIALS]
    trials = [tuple(rule for _, rule in each) for each in likeliest]
    if len(trials) == 1:
        return trials
    plans = {pins: solve(_pinned(alone, pins)) for pins in trials}
    placing = [pins for pins in trials if plans[pins].placements]
    return sorted(placing, key=lambda pins: (len(plans[pins].unplaced), plans[pins].cost)) or trials[:1]


def _options(nodes: _Nodes, rule: Uniform, pods: Sequence[Pod]) -> list[Uniform]:
    """The rule with each value that its pods could have, the likely cheapest first. Empty if it lapses."""
    uids = set(rule.pods)
    estimates: dict[str, list[float]] = defaultdict(list)
    specs = Counter(pod.spec for pod in pods if pod.uid in uids)
    for spec, count in specs.items():
        least: dict[str, float] = {}
        for node in nodes.all:
            if (value := node.labels.get(rule.key)) and spec.admits(node.labels, node.taints, node.name):
                fit = min((node.allocatable[name] // n for name, n in spec.requests.items()), default=count)
                if fit:
                    price = node.price * ceil(count / fit) if node.in_stock else inf
                    least[value] = min(price, least.get(value, inf))
        for value, price in least.items():
            estimates[value].append(price)
    shared = {value: sum(prices) for value, prices in estimates.items() if len(prices) == len(specs)}
    if rule.value:
        # A model that has left the market with its nodes is no longer waited for.
        return [rule] if rule.strict or rule.value in shared else []
    values = sorted(shared, key=lambda value: (shared[value], value))[:_MOST_VALUES]
    return [replace(rule, value=value) for value in values or [""] * rule.strict]


def _requirements(rule: Uniform) -> Iterator[Requirement]:
    yield Requirement(rule.key, "In", (rule.value,) if rule.value else ())
    if not rule.strict:
        yield Requirement(rule.key, "DoesNotExist")


def _pinned(problem: Problem, rules: Sequence[Uniform]) -> Problem:
    if not rules:
        return problem
    pods = {pod.uid: pod for pod in problem.pods}
    for rule in rules:
        for uid in pods.keys() & rule.pods:
            pods[uid] = replace(pods[uid], spec=pods[uid].spec.requiring(*_requirements(rule)))
    return replace(problem, pods=tuple(pods.values()))


def _unpinned(problem: Problem, plan: Plan, ranked: Mapping[str, list[Pins]]) -> Plan:
    if not ranked:
        return plan
    pods, keys = {pod.uid: pod for pod in problem.pods}, defaultdict(list)
    for rule in (rule for options in ranked.values() for rule in options[0]):
        for uid in rule.pods:
            keys[uid].append(rule.key)

    def explained(left: Unplaced) -> Reason:
        if left.pod.uid not in keys:
            return left.reason
        note = f"; its gang must have one value of {', '.join(keys[left.pod.uid])}"
        return Reason(left.reason.code, left.reason.message + note)

    return replace(
        plan,
        placements=tuple(Placement(pods[each.pod.uid], each.node) for each in plan.placements),
        unplaced=tuple(Unplaced(pods[each.pod.uid], explained(each)) for each in plan.unplaced),
    )
