"""Soft rules are kept where that is free, paid for only on request, and never strand a pod."""

import pytest

from provisor.model.keys import HOSTNAME, INSTANCE_TYPE, ZONE
from provisor.model.labels import Taint
from provisor.model.pods import NodePreference
from tests.builders import limits, node, pod, pods, provisioner, spread, term
from tests.solver.checked import solved, where

WEB, DB = {"app": "web"}, {"app": "db"}
APART = [
    {"preferred_anti_affinity": [term(HOSTNAME, WEB, weight=100)]},
    {"spreads": [spread(HOSTNAME, WEB, hard=False)]},
]


def prefer(key, value, weight=1):
    return NodePreference(where(key, "In", value), weight)


def test_a_free_preference_picks_the_zone():
    assert solved(pod(node_preferences=[prefer(ZONE, "c")])).zones == ["c"]


def test_a_free_preference_picks_the_host():
    hosts = [node("x"), node("y", zone="b"), node("z", zone="c")]
    assert solved(hosts, pod(node_preferences=[prefer(ZONE, "b")])).homes == {"pod": "y"}


def test_a_host_that_would_rather_be_left_alone_is_used_last():
    hosts = [node("x", taints=[Taint("spare", effect="PreferNoSchedule")]), node("y")]
    assert solved(hosts, pod()).homes == {"pod": "y"}


def test_a_preferred_affinity_is_followed_when_free():
    things = [node(cpu=1, zone="c"), pod("db", labels=DB, node="node")]
    assert solved(things, pod(preferred_affinity=[term(ZONE, DB, weight=1)])).zones == ["c"]


def test_a_soft_spread_uses_machines_that_are_needed_anyway():
    wanting = pods(3, cpu=8, labels=WEB, spreads=[spread(ZONE, WEB, hard=False)])
    assert solved(wanting).zones == ["a", "b", "c"]


def test_a_dear_preference_is_paid_for_only_on_request():
    picky = pod(node_preferences=[prefer(INSTANCE_TYPE, "l")])
    assert solved(picky).types == ["s"]
    assert solved(picky, pay_for_preferences=True).types == ["l"]


@pytest.mark.parametrize("apart", APART)
def test_a_soft_hostname_rule_buys_a_node_per_pod_only_on_request(apart):
    wanting = pods(4, cpu=0.1, labels=WEB, **apart)
    assert solved(wanting).types == ["s"]
    assert solved(wanting, pay_for_preferences=True).types == ["s"] * 4


@pytest.mark.parametrize("apart", APART)
def test_paid_preferences_give_way_to_a_limit(apart):
    wanting = pods(4, cpu=0.1, labels=WEB, **apart)
    assert len(solved(provisioner(limits=limits(nodes=2)), wanting, pay_for_preferences=True).machines) <= 2


@pytest.mark.parametrize("pay", [False, True])
def test_the_lightest_preference_is_dropped_first(pay):
    torn = pod(node_preferences=[prefer(ZONE, "a", 1), prefer(ZONE, "c", 50), prefer(ZONE, "b", 10)])
    assert solved(torn, pay_for_preferences=pay).zones == ["c"]


@pytest.mark.parametrize("pay", [False, True])
def test_an_impossible_preference_does_not_cost_a_pod_its_feasible_term(pay):
    hopeful = pod(
        node_terms=[where(ZONE, "In", "b"), where(ZONE, "In", "z")],
        node_preferences=[prefer(ZONE, "y")],
        preferred_affinity=[term(ZONE, DB, weight=1)],
        spreads=[spread("rack", WEB, hard=False)],
    )
    assert solved(hopeful, pay_for_preferences=pay).zones == ["b"]
