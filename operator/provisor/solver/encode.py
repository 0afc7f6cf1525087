"""Assemble the tables that the kernels read."""

from collections import defaultdict

import numpy as np

from provisor.model import keys
from provisor.model.plan import Problem
from provisor.solver.arrays import Numbering, flattened, ints, packed, starts
from provisor.solver.avoidance import avoid
from provisor.solver.groups import Groups
from provisor.solver.kernels.tables import ATTRACT, LOCAL, RULE, SHARE, Ints, Tables
from provisor.solver.limits import LimitTable
from provisor.solver.node_filters import Shapes
from provisor.solver.pod_classes import PodClasses
from provisor.solver.pruning import Frozen, PruningKey, prune
from provisor.solver.sizing import Sizing
from provisor.solver.topology import Domains


class Encoding:
    """A problem with at least one pod, as tables, with what is needed to read an answer back."""

    def __init__(self, problem: Problem, small_first: bool = False, *, avoiding: bool = False) -> None:
        self.problem, pod_classes = problem, PodClasses(problem)
        self.shapes = shapes = Shapes(problem, pod_classes.constraints)
        self.limit_table = LimitTable(problem, shapes)
        self.sizing = Sizing(shapes, pod_classes)
        self.groups = groups = Groups(
            problem, shapes, self.limit_table, pod_classes, self.sizing, small_first
        )
        self.avoiding = avoid(shapes, groups, self.sizing.free) if avoiding else []
        topology, market = groups.topology, shapes.market
        daemon_set = ints([topology.of_daemon_set(each) for each in shapes.daemon_sets])[shapes.daemon_set]
        seeds = ints(list(topology.seeds())).reshape(-1, 3)
        offers, every = shapes.offers, shapes.all_offers
        sets = list(groups.masks)
        reachable = frozenset(sets[mask] & every for mask in set(groups.mask.tolist()))
        self.pruned = pruned = prune(
            market,
            PruningKey(
                free=Frozen(self.sizing.free[:offers]),
                usage=Frozen(self.limit_table.usage),
                daemon_set=Frozen(daemon_set[:offers]),
                masks=reachable,
                likes=frozenset(each & every for each in sets) - reachable,
                domain_sets=frozenset(
                    Domains(domain_set.key, domain_set.shapes & every) for domain_set in topology.domain_sets
                ),
            ),
        )
        domain_set_mask = ints([groups.masks[domain_set.shapes] for domain_set in topology.domain_sets])
        wide = Numbering[str]()
        domain_set_key = ints(
            [
                LOCAL if domain_set.key == keys.HOSTNAME else wide[domain_set.key]
                for domain_set in topology.domain_sets
            ]
        )
        masks = packed(list(groups.masks), shapes.size)
        self.rule_sets = rule_sets = list(topology.rule_sets)
        self.rules = [rule for pod_rules in rule_sets for rule in pod_rules.rules]
        leader_start, leaders = self._leaders()
        add_start, adds = flattened([pod_rules.adds for pod_rules in rule_sets])
        pin_start, pins = flattened(topology.pins())
        self.tables = Tables(
            offers=offers,
            hosts=shapes.host_table.size,
            plain_hosts=shapes.host_table.plain,
            pay=problem.pay_for_preferences,
            free=np.vstack([pruned.free, self.sizing.free[offers:]])
            if pruned.needs_peers
            else self.sizing.free,
            own_free=pruned.own_free,
            cost=market.cost,
            weight=market.weight,
            pool=market.pool,
            variant=market.variant,
            usage=pruned.usage,
            own_usage=pruned.own_usage,
            room=self.limit_table.room,
            stock=market.stock[0],
            supply=self.limit_table.supply,
            daemon_set=daemon_set,
            cell=pruned.cell,
            bucket_start=pruned.bucket_start,
            buckets=pruned.buckets,
            bucket=pruned.bucket,
            position=pruned.position,
            peer_start=pruned.peer_start,
            peers=pruned.peers,
            masks=masks,
            allowed=packed(list(map(pruned.allowed, groups.masks)), shapes.size)
            if pruned.needs_peers
            else masks,
            domain=ints([shapes.ranked(key)[0] for key in wide]).reshape(len(wide), shapes.size),
            domains=ints([len(shapes.ranked(key)[1]) for key in wide]),
            domain_set_key=domain_set_key,
            domain_set_mask=domain_set_mask,
            counter_domain_set=ints([each.domain_set for each in topology.counters]),
            seeds=seeds,
            leader_start=leader_start,
            leaders=leaders,
            add_start=add_start,
            adds=adds,
            rule_start=starts(len(pod_rules.rules) for pod_rules in rule_sets),
            rules=np.array(self.rules, RULE),
            pin_start=pin_start,
            pins=pins,
            need=groups.need,
            mask=groups.mask,
            rule_set=groups.rule_set,
            pods=groups.count,
            units=groups.units,
        )

    def tolerated(self, offers: Ints) -> int:
        """How much more than these offers a plan may cost, for its soft rules and for spreading."""
        market = self.shapes.market
        shares = np.array([pool.provisioner.preference_tolerance / 100 for pool in self.shapes.pools])
        return int(market.cost[offers] @ shares[market.pool[offers]])

    def unshared_need(self) -> Ints:
        """By group, what a pod needs of a node that already has all that it can share."""
        t = self.tables
        shared = np.zeros((len(t.rule_start) - 1, t.need.shape[1]), np.int64)
        shares = np.flatnonzero(t.rules["kind"] == SHARE)
        rule_set = np.searchsorted(t.rule_start, shares, "right") - 1
        np.add.at(shared, (rule_set, t.rules["detail"][shares]), t.rules["amount"][shares])
        return np.asarray(t.need - shared[t.rule_set])

    def _leaders(self) -> tuple[Ints, Ints]:
        """For each counter that an affinity reads, the groups that add to it, least constrained first."""
        followed = {rule.counter for rule in self.rules if rule.kind == ATTRACT}
        leaders: dict[int, list[int]] = defaultdict(list)
        if followed:
            led = [followed.intersection(pod_rules.adds) for pod_rules in self.rule_sets]
            for group, rule_set in reversed(list(enumerate(self.groups.rule_set.tolist()))):
                for counter in led[rule_set]:
                    leaders[counter].append(group)
        return flattened([leaders.get(counter, ()) for counter in range(len(self.groups.topology.counters))])
