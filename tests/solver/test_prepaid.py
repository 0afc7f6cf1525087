"""Reservations and savings plans: what is paid for already comes first, in the plan and in its bound."""

from collections import Counter

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Offering
from provisor.solver import bill_bound, lower_bound
from tests.builders import limits, pod, pods, problem, provisioner, require
from tests.solver.checked import solved
from tests.solver.markets import lowest_bill, random_market, sold


def bought_as(outcome):
    return dict(Counter(machine.choices[0].capacity_type for machine in outcome.machines))


def test_reservations_are_used_first_and_the_bound_knows_their_number():
    question = problem(pods(5, cpu=4), sold(reserved=2))
    outcome = solved(question)
    assert bought_as(outcome) == {"reserved": 2, "spot": 3}
    assert outcome.cost == lower_bound(question, outcome.plan) == 1.2


def test_no_more_reserved_machines_are_started_than_the_pods_need():
    assert bought_as(solved(pods(4), sold(reserved=4))) == {"reserved": 1}


def test_a_reservation_is_used_though_it_is_far_too_large():
    assert solved(pod(cpu=4), sold(), sold("huge", 32, 8, 3.2, reserved=1)).cost == 0


def test_provisioners_share_a_reservation():
    teams = [provisioner(name, labels={"team": name}) for name in "xy"]
    demand = [pods(2, name, cpu=4, node_selector={"team": name}) for name in "xy"]
    assert bought_as(solved(teams, demand, sold(reserved=3))) == {"reserved": 3, "spot": 1}


def test_two_reservations_of_one_type_and_zone_are_counted_apart():
    kind = sold(reserved=2, reservation="first")
    second = Offering("a", keys.RESERVED_CAPACITY, remaining=1, reservation="second")
    outcome = solved(pods(4, cpu=4), replace(kind, offerings=(*kind.offerings, second)))
    assert Counter(each.choices[0].reservation for each in outcome.machines) == {
        "first": 2,
        "second": 1,
        "": 1,
    }


GPU = sold("gpu", 32, 10, 0, reserved=1, gpu=4)


def test_a_reserved_machine_with_gpus_is_kept_for_pods_that_use_them():
    assert solved(pod(), sold(), GPU).types == ["m"]
    assert solved(pod(gpu=1), sold(), GPU).cost == 0


@pytest.mark.parametrize(
    "things",
    [
        [pod(cpu=20)],
        [pod(), provisioner(limits=limits(cost=0.1))],
        [pod(node_selector={keys.INSTANCE_TYPE: "gpu"})],
    ],
)
def test_a_pod_that_nothing_else_can_hold_gets_the_reserved_gpus(things):
    assert solved(things, sold(), GPU).types == ["gpu"]


def test_a_savings_plan_is_used_up_and_the_rest_goes_to_spot():
    question = problem(pods(15, cpu=4), sold(), covered=10)
    outcome = solved(question)
    assert bought_as(outcome) == {"on-demand": 10, "spot": 5}
    assert outcome.plan.spend.beyond(10) == bill_bound(question, outcome.plan) == 2
    assert (outcome.cost, lower_bound(question, outcome.plan)) == (12, 6)


@pytest.mark.parametrize(("covered", "capacity_type"), [(0.5, "spot"), (0.7, "on-demand")])
def test_a_machine_that_is_partly_covered_costs_the_rest(covered, capacity_type):
    assert bought_as(solved(pod(cpu=4), sold(), covered=covered)) == {capacity_type: 1}


def test_what_is_covered_goes_to_the_machines_that_spot_discounts_least():
    types = sold("cheap", spot=0.2), sold("dear", spot=0.9)
    demand = [pods(200, kind.name, cpu=4, node_selector={keys.INSTANCE_TYPE: kind.name}) for kind in types]
    question = problem(demand, types, covered=150)
    outcome = solved(question)
    assert outcome.plan.spend.beyond(150) == bill_bound(question, outcome.plan) == 200 * 0.2 + 50 * 0.9


def test_a_savings_plan_does_not_outrank_a_provisioners_weight():
    owners = [
        provisioner("spot", weight=9, requirements=[require(keys.CAPACITY_TYPE, "In", "spot")]),
        provisioner(),
    ]
    assert solved(pods(3, cpu=4), sold(), owners, covered=2).provisioners == ["spot"] * 3


@pytest.mark.parametrize("prepaid", [True, False])
def test_cost_and_bound_agree_with_the_exact_optimum(prepaid):
    figures = []
    for seed in range(80):
        question = random_market(seed, most_pods=5)
        question = question if prepaid else replace(question, covered=0)
        plan = solved(question).plan
        best, cost = lowest_bill(question, question.covered), plan.spend.beyond(question.covered)
        assert bill_bound(question, plan) <= best <= cost, seed
        figures.append((bill_bound(question, plan), best, cost))
    bounds, optima, costs = map(sum, zip(*figures, strict=True))
    assert costs <= 1.01 * optima and bounds >= 0.55 * optima
    assert sum(best == cost for _, best, cost in figures) >= 0.95 * len(figures)
