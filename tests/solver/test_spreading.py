"""Replicas go on different nodes and machines in different zones, where that costs little."""

from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Offering
from provisor.model.plan import Gang
from provisor.model.pods import Owner
from provisor.solver import lower_bound
from tests.builders import (
    M,
    S,
    daemon,
    instance_type,
    limits,
    node,
    pod,
    pods,
    problem,
    provisioner,
    require,
    spread,
    term,
)
from tests.solver.checked import solved

WEB = {"app": "web"}
UNEVEN = replace(S, offerings=(Offering("a", price=1), Offering("b", price=1.01), Offering("c", price=1.01)))


def replicas(name, count, **fields):
    return pods(count, name, owner=Owner("ReplicaSet", name), **fields)


def places(outcome, of):
    found = defaultdict(set)
    for name in outcome.homes:
        found[name.rpartition("-")[0]].add(of(name))
    return [len(each) for each in found.values()]


def test_replicas_of_like_services_are_dealt_out_at_the_same_cost():
    outcome = solved(M, [replicas(f"s{n}", 3, cpu=0.6) for n in range(10)])
    assert outcome.cost == 10 and places(outcome, outcome.homes.get) == [3] * 10
    assert min(places(outcome, outcome.zone_of)) >= 2


def test_a_large_replica_is_exchanged_for_several_small_pods():
    outcome = solved(M, replicas("big", 2, cpu=2), pods(8, cpu=0.5, owner=None))
    assert outcome.cost == 4 and outcome.homes["big-0"] != outcome.homes["big-1"]


@pytest.mark.parametrize(("tolerance", "machines"), [(0, 1), (2, 4)])
def test_a_burst_of_small_services_gets_several_machines_within_the_tolerance(tolerance, machines):
    types = [
        instance_type(f"c{size}", size, 4 * size, size * (1 + 0.6 / size), slots=999)
        for size in (8, 16, 32, 128)
    ]
    services = [replicas(f"s{n}", 2 + n % 2, cpu=(0.1, 0.25, 0.5)[n % 3]) for n in range(175)]
    question = problem(types, services, daemon(), provisioner(preference_tolerance=tolerance))
    outcome = solved(question)
    assert (
        len(outcome.machines) == machines
        and lower_bound(question, outcome.plan) <= 128.6 <= outcome.cost <= 128.6 * 1.02
    )
    assert min(places(outcome, outcome.zone_of)) == min(2, machines)


def test_a_limit_on_nodes_is_not_spent_on_splitting():
    assert solved(pods(8), provisioner(limits=limits(nodes=4))).types == ["l"]


@pytest.mark.parametrize("flexible", [[], [require(keys.INSTANCE_TYPE, "Exists", min_values=2)]])
def test_machines_are_balanced_over_zones_that_cost_the_same(flexible):
    apart = replicas("web", 30, labels=WEB, anti_affinity=[term(keys.HOSTNAME, WEB)])
    assert Counter(solved(apart, provisioner(requirements=flexible)).zones) == dict.fromkeys("abc", 10)


def test_a_new_machine_goes_to_the_zone_that_its_workload_lacks():
    running = [pod(f"web-{zone}", 4, node=zone, owner=Owner("ReplicaSet", "web")) for zone in "ac"]
    nodes = node("a", zone="a"), node("c", zone="c"), node("b", 0.5, zone="b"), node("b2", 0.5, zone="b")
    assert solved(nodes, running, replicas("web", 1)).zones == ["b"]


@pytest.mark.parametrize(("tolerance", "zones"), [(0, "aaa"), (0.4, "aab"), (2, "abc")])
@pytest.mark.parametrize("rules", [{}, {"spreads": [spread(keys.ZONE, WEB, hard=False)], "owner": None}])
def test_dearer_zones_are_bought_for_as_long_as_the_tolerance_lasts(rules, tolerance, zones):
    outcome = solved(UNEVEN, pods(6, labels=WEB, **rules), provisioner(preference_tolerance=tolerance))
    assert outcome.zones == list(zones)


def test_a_gang_is_not_scattered_over_zones():
    members = pods(3, cpu=2, group="train")
    assert solved(S, members, gangs=[Gang("train", tuple(each.uid for each in members))]).zones == ["a"] * 3


def test_no_zone_is_chosen_that_has_run_out():
    scarce = replace(S, offerings=(Offering("a", price=1), Offering("b", price=1, remaining=1)))
    assert Counter(solved(scarce, pods(6, cpu=2)).zones) == {"a": 5, "b": 1}
