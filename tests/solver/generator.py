"""Seeded random problems that are small, crowded, and use every rule."""

import random

from msgspec.structs import replace

from provisor.model.catalog import Bins, Offering
from provisor.model.keys import CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE
from provisor.model.labels import NodeTerm, Selector, Taint, Toleration
from provisor.model.plan import Gang
from provisor.model.pods import HostPort, NodePreference, PodTerm, Spread, Volume
from provisor.model.resources import UNLIMITED
from provisor.model.values import FrozenMap
from tests.builders import (
    daemon,
    instance_type,
    limits,
    node,
    pod,
    problem,
    provisioner,
    require,
    selector,
)

OLD_ZONE, RING = "failure-domain.beta.kubernetes.io/zone", "example.com/card"
NAMESPACES = {"default": FrozenMap(team="x"), "shop": FrozenMap(team="y")}
APPS = ["web", "db", "cache"]
NODE_RULES = [
    (ZONE, "In", "a", "b"),
    (ZONE, "NotIn", "a"),
    (OLD_ZONE, "In", "c"),
    (CAPACITY_TYPE, "In", "on-demand"),
    ("generation", "Gt", "3"),
    ("generation", "Lt", "5"),
    ("generation", "Exists"),
    ("rack", "DoesNotExist"),
    ("rack", "In", "1"),
    ("rack", "NotIn", "2"),
    (HOSTNAME, "NotIn", "node-0"),
]
FEATURES = frozenset(
    {"affinity", "bins", "daemons", "gangs", "hosts", "limits", "memory", "min_values", "overhead", "ports"}
    | {"preferences", "priority", "selectors", "spread", "stock", "taints", "volumes", "weights"}
)


class Dice(random.Random):
    """Each problem draws on its own few features, so that they meet often and yet most pods can be placed."""

    def __init__(self, seed, features):
        super().__init__(seed)
        share = self.choice([0.2, 0.5, 1])
        self.features = {name for name in sorted(features) if self.random() < share}

    def uses(self, feature, chance=0.3):
        return feature in self.features and self.random() < chance

    def some(self, feature, make, chance=0.3):
        return [make(self) for _ in range(self.choice([1, 1, 1, 2]))] if self.uses(feature, chance) else []


def random_problem(seed, features=FEATURES, most_pods=30, most_types=5):
    dice = Dice(seed, features)
    kinds = [_instance_type(dice, f"t{n}") for n in range(dice.randint(2, most_types))]
    owners = [_provisioner(dice, f"p{n}") for n in range(dice.choice([1, 1, 2, 3]))]
    hosts = [_node(dice, f"node-{n}") for n in range(dice.randint(1, 4) if dice.uses("hosts", 0.9) else 0)]
    bound = [
        replace(each, node=host.name, deleted=dice.choice([None, None, None, 1.0]))
        for host in hosts
        for each in _replicas(dice, f"on-{host.name}", dice.randint(0, 2))
    ]
    daemons = [_daemon(dice, f"d{n}") for n in range(2) if dice.uses("daemons", 0.6)]
    workloads = [_replicas(dice, f"w{n}", dice.choice([1, 1, 2, 3, 6])) for n in range(dice.randint(1, 8))]
    demand = [each for workload in workloads for each in workload][:most_pods]
    question = problem(
        kinds, owners, hosts, bound, daemons, demand,
        namespaces=NAMESPACES,
        gangs=_gangs(dice, demand),
        room=_limits(dice) if dice.uses("limits", 0.2) else UNLIMITED,
        priority_cutoff=-10,
        pay_for_preferences=dice.uses("preferences"),
        max_choices=dice.choice([3, 20]),
    )  # fmt: skip
    return replace(question, hosts=tuple(replace(h, closed=dice.random() < 0.1) for h in question.hosts))


def shuffled(question, seed):
    """The same problem in another order. Only the order of gangs has a meaning."""

    def mixed(things):
        return tuple(random.Random(seed).sample(things, len(things)))

    pools = [
        replace(pool, types=mixed([replace(kind, offerings=mixed(kind.offerings)) for kind in pool.types]))
        for pool in question.pools
    ]
    return replace(
        question,
        pods=mixed(question.pods),
        pools=mixed(pools),
        hosts=mixed([replace(host, pods=mixed(host.pods)) for host in question.hosts]),
        daemons=mixed(question.daemons),
    )


def _instance_type(dice, name):
    cpu, cards = dice.choice([2, 4, 4, 8, 16]), 8 * dice.uses("bins", 0.5)
    gib = cpu * dice.choice([1, 2, 4])
    price = (0.03 * cpu + 0.005 * gib + 0.1 * cards) * dice.uniform(0.85, 1.15)
    offerings = [
        Offering(
            zone,
            market,
            round(price * (dice.uniform(0.3, 0.9) if market == "spot" else 1), 3),
            available=not dice.uses("stock", 0.15),
            remaining=dice.randint(0, 2) if dice.uses("stock", 0.15) else None,
        )
        for market in ["on-demand", "spot"][: dice.choice([1, 1, 2])]
        for zone in dice.choice(["abc", "abc", "abc", "ab", "c"])
    ]
    return instance_type(
        name, cpu, gib, price,
        other={RING: cards},
        slots=dice.choice([4, 110, 110]),
        offerings=offerings,
        labels=dice.choice([{}, {"generation": "3"}, {"generation": "4"}, {"generation": "6"}]),
        bins={RING: Bins(4)} if cards else {},
        attach_limits={"ebs": dice.randint(1, 3)} if dice.uses("volumes", 0.7) else {},
    )  # fmt: skip


def _limits(dice):
    caps = {"nodes": dice.randint(0, 4), "cpu": dice.choice([4, 10, 24]), "cost": dice.choice([0.3, 1])}
    return limits(**dict(dice.sample(sorted(caps.items()), dice.choice([1, 1, 2]))))


def _taints(dice):
    effect = dice.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
    return [Taint("dedicated", "x", effect)] if dice.uses("taints", 0.4) else []


def _provisioner(dice, name):
    rules = [require(*dice.choice(NODE_RULES[:7]))] if dice.uses("selectors") else []
    racks = dice.choice([None, None, "label", "choice"])
    if racks == "choice":
        rules.append(require("rack", "In", "1", "2"))
    if dice.uses("min_values", 0.5):
        rules.append(require(dice.choice([INSTANCE_TYPE, INSTANCE_TYPE, ZONE]), "Exists", min_values=2))
    return provisioner(
        name,
        requirements=rules,
        labels={"rack": dice.choice("13")} if racks == "label" else {},
        taints=_taints(dice),
        weight=dice.choice([10, 20]) if dice.uses("weights", 0.5) else 0,
        limits=_limits(dice) if dice.uses("limits", 0.6) else UNLIMITED,
        machine_overhead=0.05 if dice.uses("overhead") else 0.0,
    )


def _node(dice, name):
    zone = dice.choice("aabc")
    optional = {OLD_ZONE: zone, "rack": dice.choice("12"), "generation": "4", CAPACITY_TYPE: "on-demand"}
    return node(
        name,
        cpu=dice.choice([2, 4, 8]),
        gib=dice.choice([8, 16]),
        zone=zone,
        labels={key: value for key, value in optional.items() if dice.random() < 0.6},
        taints=_taints(dice),
        unschedulable=dice.uses("taints", 0.1),
        attach_limits={"ebs": dice.randint(1, 3)},
    )


def _node_term(dice):
    if dice.random() < 0.1:
        return NodeTerm(fields=(require("metadata.name", dice.choice(["In", "NotIn"]), "node-0"),))
    return NodeTerm(tuple(require(*rule) for rule in dice.sample(NODE_RULES, dice.choice([1, 1, 2]))))


def _port(dice):
    return HostPort(dice.choice([80, 443]), dice.choice(["TCP", "TCP", "UDP"]), dice.choice(["", "10.0.0.1"]))


def _daemon(dice, name):
    return daemon(
        name,
        cpu=dice.choice([0.1, 0.25, 0.5]),
        gib=dice.choice([0, 0.25]),
        labels={"app": "cache"} if dice.uses("affinity", 0.2) else {},
        node_terms=[NodeTerm((require(*dice.choice(NODE_RULES)),))] if dice.uses("selectors", 0.5) else [],
        tolerations=dice.choice([[], [Toleration(operator="Exists")]]),
        host_ports=[_port(dice)] if dice.uses("ports", 0.2) else [],
    )


def _selector(dice, app):
    others = [selector(app=dice.choice(APPS)), Selector((require("app", "NotIn", "db"),)), Selector(), None]
    return dice.choices([selector(app=app), *others], [10, 6, 1, 1, 1])[0]


def _key(dice):
    return dice.choices([ZONE, HOSTNAME, "rack", CAPACITY_TYPE, OLD_ZONE], [8, 6, 1, 1, 1])[0]


def _pod_term(dice, app, weight=0):
    reach = dice.choice([{}] * 6 + [{"namespaces": ("shop",)}, {"namespace_selector": selector(team="x")}])
    return PodTerm(_key(dice), _selector(dice, app), weight=weight, **reach)


def _spreads(dice, app):
    def one(_):
        return Spread(
            _key(dice),
            _selector(dice, app),
            max_skew=dice.choice([1, 1, 2]),
            hard=not dice.uses("preferences"),
            min_domains=dice.choice([1, 1, 1, 2, 4]),
            honor_affinity=dice.random() < 0.8,
            honor_taints=dice.random() < 0.3,
        )

    return list({each.key: each for each in dice.some("spread", one, 0.5)}.values())


def _replicas(dice, name, count):
    app = dice.choice(APPS)
    template = {
        "cpu": dice.choice([0.1, 0.25, 0.5, 1, 1, 1.5, 3]),
        "gib": dice.choice([0, 0.5, 1, 2, 5]),
        "other": {RING: dice.choice([1, 2, 3, 4, 5, 8])} if dice.uses("bins") else {},
        "namespace": dice.choice(["default"] * 4 + ["shop"]),
        "labels": {"app": app},
        "node_selector": {ZONE: dice.choice("abc")} if dice.uses("selectors", 0.15) else {},
        "node_terms": dice.some("selectors", _node_term),
        "node_preferences": dice.some("preferences", lambda _: NodePreference(_node_term(dice), 5)),
        "tolerations": [Toleration("dedicated", "Exists")] if dice.uses("taints", 0.6) else [],
        "spreads": _spreads(dice, app),
        "affinity": dice.some("affinity", lambda _: _pod_term(dice, app), 0.2),
        "anti_affinity": dice.some("affinity", lambda _: _pod_term(dice, app), 0.2),
        "preferred_affinity": dice.some("preferences", lambda _: _pod_term(dice, app, 10), 0.2),
        "preferred_anti_affinity": dice.some("preferences", lambda _: _pod_term(dice, app, 20), 0.2),
        "host_ports": [_port(dice)] if dice.uses("ports") else [],
        "shared_memory": {dice.choice("uv"): dice.choice([1, 2]) * 2**30} if dice.uses("memory", 0.5) else {},
        "priority": dice.choice([-20, 100, 200]) if dice.uses("priority", 0.5) else 0,
    }
    stateful = dice.uses("volumes", 0.5)
    return [
        pod(f"{name}-{n}", volumes=[_volume(dice, f"{name}-{n}")] if stateful else [], **template)
        for n in range(count)
    ]


def _volume(dice, name):
    if dice.random() < 0.25:
        return Volume("shared", "ebs")
    zones = dice.choice(["", "", "a", "b", "bc"])
    return Volume(name, "ebs", tuple(NodeTerm((require(ZONE, "In", zone),)) for zone in zones))


def _gangs(dice, demand):
    gangs, rest = [], [each.uid for each in demand]
    while rest and dice.uses("gangs", 0.6):
        size = dice.randint(1, 5)
        key = dice.choice(["", "", ZONE, ZONE, "rack"])
        value = "b" if key == ZONE and dice.random() < 0.2 else ""
        gangs.append(Gang(f"gang-{len(gangs)}", tuple(rest[:size]), key, dice.random() < 0.7, value))
        rest = rest[size:]
    return gangs
