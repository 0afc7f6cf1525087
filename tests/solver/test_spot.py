"""Caps on spot, and the price of its interruptions."""

from collections import Counter

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.plan import Gang
from provisor.model.spot import SpotCaps, SpotUse, slowdown
from provisor.solver import lower_bound
from provisor.solver.verify import verify
from tests.builders import limits, pod, pods, problem, provisioner
from tests.solver.checked import attempt, solved
from tests.solver.generator import random_problem
from tests.solver.markets import random_market, sold
from tests.solver.test_prepaid import bought_as

SEVENTY = provisioner(spot=SpotCaps(share=70))
THREE_POOLS = [sold(name, spot=price) for name, price in (("x", 0.4), ("y", 0.42), ("z", 0.5))]


@pytest.mark.parametrize(("count", "expected"), [(10, {"on-demand": 3, "spot": 7}), (1, {"on-demand": 1})])
def test_spot_stays_within_its_share(count, expected):
    assert bought_as(solved(pods(count, cpu=4), sold(), SEVENTY)) == expected


def test_a_large_machine_is_not_preferred_where_it_would_leave_no_share_for_spot():
    assert solved(pods(10, cpu=4), sold(), sold("large", 40, 9.9, 3.9), SEVENTY).cost == 5.8


@pytest.mark.parametrize(
    ("on_demand", "spot", "next_one"), [(1, 1, "spot"), (1, 2, "on-demand"), (0, 5, "on-demand")]
)
def test_the_machines_that_run_count_toward_the_share(on_demand, spot, next_one):
    running = [[(Choice("m", "a", kind, 1), 4000)] for kind in ["on-demand"] * on_demand + ["spot"] * spot]
    question = problem(pod(cpu=4), sold(), SEVENTY)
    question = replace(question, pools=(replace(question.pools[0], spot_use=SpotUse().plus(running)),))
    assert bought_as(solved(question)) == {next_one: 1}


def test_no_pool_gets_more_than_its_share_whichever_alternatives_the_cloud_picks():
    outcome = solved(pods(10, cpu=4), THREE_POOLS, provisioner(spot=SpotCaps(pool_share=40)))
    assert Counter(outcome.types) == {"x": 4, "y": 4, "z": 2} and outcome.cost == 4.28
    offered = Counter(
        e.instance_type for m in outcome.machines for e in m.choices if e.capacity_type == "spot"
    )
    assert offered == {"x": 4, "y": 4, "z": 4}


def test_a_pool_may_always_have_one_machine():
    assert bought_as(solved(pods(2, cpu=4), THREE_POOLS, provisioner(spot=SpotCaps(pool_share=10)))) == {
        "spot": 2
    }


def test_a_pod_that_must_have_spot_is_told_of_the_cap():
    outcome = attempt(pod(cpu=4, node_selector={keys.CAPACITY_TYPE: "spot"}), sold(), SEVENTY)
    assert "its limit on spot cpu" in outcome.unplaced["pod"]


def test_the_verifier_sees_a_cap_that_an_alternative_would_break():
    question = problem(pods(2, cpu=4), sold())
    capped = replace(question, pools=(replace(question.pools[0], provisioner=SEVENTY),))
    assert verify(capped, solved(question).plan) == ["Provisioner default: over a cap on spot"]


@pytest.mark.parametrize("seed", range(40))
def test_caps_hold_on_random_markets_and_cost_no_pod_its_place(seed):
    solved(random_market(seed, most_pods=30, spot=SpotCaps(seed * 7 % 101, 100 - seed * 13 % 95)))


@pytest.mark.parametrize("seed", range(60))
def test_caps_risks_and_savings_plans_break_no_other_rule(seed):
    def with_risk(pool):
        if any(rule.min_values > 1 for rule in pool.provisioner.requirements):
            return pool
        types = (
            replace(t, offerings=tuple(replace(o, interruption_rate=0.1) for o in t.offerings))
            for t in pool.types
        )
        return replace(pool, types=tuple(types), provisioner=replace(pool.provisioner, spot=SpotCaps(60, 40)))

    question = random_problem(seed)
    question = replace(question, pools=tuple(map(with_risk, question.pools)), covered=seed % 4)
    outcome = attempt(question)
    assert lower_bound(question, outcome.plan) <= outcome.cost


def gang_of(count, *things, **fields):
    members = pods(count, cpu=4)
    return solved(members, *things, gangs=[Gang("gang", tuple(each.uid for each in members))], **fields)


def test_risk_is_priced_higher_for_a_gang_than_for_a_replica():
    risky = sold(spot=0.6, rate=0.05)
    assert (round(slowdown(0.05), 3), round(slowdown(0.05, 16), 3)) == (1.038, 1.871)
    assert bought_as(solved(pods(16, cpu=4), risky)) == {"spot": 16}
    assert bought_as(gang_of(1, risky)) == {"spot": 1}
    assert bought_as(gang_of(16, risky)) == {"on-demand": 16}


def test_a_gang_takes_the_risk_where_nothing_else_is_within_the_limits():
    assert bought_as(gang_of(16, sold(spot=0.6, rate=0.05), provisioner(limits=limits(cost=10)))) == {
        "spot": 16
    }


def test_a_safer_pool_beats_a_cheaper_one_and_the_bound_stays_at_list_prices():
    question = problem(pod(cpu=4), sold("risky", spot=0.4, rate=0.5), sold("safe", spot=0.45))
    outcome = solved(question)
    assert [each.instance_type for each in outcome.machines[0].choices[:2]] == ["safe", "risky"]
    assert lower_bound(question, outcome.plan) == 0.4


def test_a_spot_machine_gets_more_alternatives_as_long_as_they_are_not_much_dearer():
    def alternatives(step, capacity_type):
        types = [sold(f"t{n}", on_demand=9 + n / 100, spot=0.4 + n * step, zones="abc") for n in range(40)]
        only = pod(cpu=4, node_selector={keys.CAPACITY_TYPE: capacity_type})
        return len(solved(only, types, max_spot_choices=60).machines[0].choices)

    assert [alternatives(0.001, "spot"), alternatives(0.05, "spot"), alternatives(0.001, "on-demand")] == [
        60,
        27,
        20,
    ]
