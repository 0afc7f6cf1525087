"""Price, alternatives, weights, limits and priority. Types s, m and l cost 0.5 per CPU."""

import pytest
from msgspec.structs import replace

from provisor.model.catalog import Offering
from provisor.model.keys import INSTANCE_TYPE, ZONE
from provisor.model.plan import Gang
from tests.builders import (
    TYPES,
    L,
    M,
    S,
    instance_type,
    limits,
    node,
    pod,
    pods,
    provisioner,
    require,
    spread,
)
from tests.solver.checked import attempt, solved

WEB = {"app": "web"}


def gang(name, members, **fields):
    return Gang(name, tuple(each.uid for each in members), **fields)


def test_nothing_is_bought_for_no_pods():
    assert solved(node()).machines == ()


def test_among_plans_of_equal_cost_fewer_machines_win():
    assert solved(pods(16, owner=None)).types == ["l", "l"]


def test_several_small_machines_win_when_the_large_one_is_dear():
    assert solved(S, instance_type("l", 8, 16, 5), pods(8)).types == ["s"] * 4


def test_a_machine_does_not_grow_out_of_its_spot_offering():
    spot = replace(S, offerings=(*S.offerings, Offering("b", "spot", 0.3)))
    assert solved(spot, M, L, pods(8)).cost == pytest.approx(1.2)


def test_pods_of_opposite_shapes_share_a_machine():
    assert solved(pods(3, "busy", cpu=7, gib=2), pods(3, "fat", cpu=1, gib=14)).types == ["l"] * 3


def test_an_overhead_per_machine_steers_toward_fewer():
    kinds = [S, instance_type("l", 8, 16, 4.5)]
    assert solved(kinds, provisioner(machine_overhead=0.2), pods(8)).types == ["l"]


def test_price_decides_between_provisioners_of_equal_weight():
    dear, cheap = (provisioner(name, requirements=[require(INSTANCE_TYPE, "In", name)]) for name in "ls")
    assert solved(dear, cheap, pod()).provisioners == ["s"]


def test_a_higher_weight_is_tried_first_and_the_rest_spills_over():
    first = provisioner("first", weight=10, requirements=[require(INSTANCE_TYPE, "In", "l")])
    assert solved(first, provisioner("second"), pod()).types == ["l"]
    capped = replace(first, limits=limits(nodes=1))
    outcome = solved(capped, provisioner("second"), pods(10))
    assert (outcome.provisioners, outcome.types) == (["first", "second"], ["l", "s"])


def test_a_machine_lists_other_zones_and_types_to_fall_back_on():
    (machine,) = solved(pod()).machines
    assert {choice.zone for choice in machine.choices} == {"a", "b", "c"}
    assert len(solved(pod(), max_choices=2).machines[0].choices) == 2


def test_a_machine_that_a_spread_pins_still_has_other_types():
    outcome = solved(S, instance_type("twin", 2, 4, 1.1), pods(3, labels=WEB, spreads=[spread(ZONE, WEB)]))
    assert [{each.instance_type for each in machine.choices} for machine in outcome.machines] == [
        {"s", "twin"}
    ] * 3


def test_min_values_keeps_machines_small_enough_to_have_that_many_types():
    flexible = provisioner(requirements=[require(INSTANCE_TYPE, "Exists", min_values=2)])
    assert solved(flexible, pods(8, owner=None)).types == ["m", "m"]
    assert "minValues" in attempt(flexible, pod(cpu=5)).unplaced["pod"]


def test_no_more_is_planned_of_an_offering_than_remains():
    scarce = replace(S, offerings=(Offering("a", "reserved", 0.1, remaining=2), Offering("a", price=1)))
    assert solved(scarce, pods(3, cpu=2)).cost == pytest.approx(1.2)


@pytest.mark.parametrize("cap", [limits(cpu=6), limits(gib=12), limits(cost=3), limits(nodes=3)])
def test_a_limit_is_used_to_the_full_and_never_overrun(cap):
    kinds = [S] if cap.nodes else TYPES
    for outcome in attempt(kinds, provisioner(limits=cap), pods(9)), attempt(kinds, pods(9), room=cap):
        assert len(outcome.homes) == 6
        assert all("limit" in reason for reason in outcome.unplaced.values())


def test_a_limit_on_nodes_makes_a_dearer_large_type_the_right_one():
    kinds = [S, instance_type("l", 8, 16, 6)]
    assert solved(kinds, provisioner(limits=limits(nodes=1)), pods(8)).types == ["l"]


def test_limits_count_capacity_and_not_allocatable():
    kind = replace(M, allocatable=S.allocatable)
    assert len(attempt(kind, provisioner(limits=limits(cpu=7)), pods(4)).machines) == 1


def test_the_cluster_wide_cap_spans_provisioners():
    wanting = [pod(name, 2, node_selector={"provisor.dev/provisioner": name}) for name in "xy"]
    assert len(attempt(provisioner("x"), provisioner("y"), wanting, room=limits(nodes=1)).machines) == 1


def test_under_a_limit_higher_priority_is_served_first():
    wanting = [pods(3, "low", cpu=2), pods(4, "high", cpu=1, priority=100)]
    outcome = attempt(provisioner(limits=limits(cpu=4)), wanting)
    assert sorted(outcome.homes) == [f"high-{n}" for n in range(4)]


def test_priorities_share_machines_when_no_limit_binds():
    assert solved(pod("low", 1), pod("high", 1, priority=100)).types == ["s"]


def test_pods_that_cannot_be_placed_do_not_starve_the_others():
    hopeless = [pod(f"huge-{n}", 9 + n, priority=100) for n in range(500)]
    assert list(attempt(provisioner(limits=limits(nodes=1)), hopeless, pod()).homes) == ["pod"]


def test_a_pod_below_the_cutoff_uses_a_host_and_buys_nothing():
    outcome = attempt(node(cpu=1), pods(2, priority=-11), priority_cutoff=-10)
    assert (list(outcome.homes.values()), outcome.machines) == (["node"], ())
    assert "priority" in next(iter(outcome.unplaced.values()))
    assert solved(pod(priority=-10), priority_cutoff=-10).types == ["s"]


def test_a_pod_below_the_cutoff_does_not_make_a_machine_larger():
    assert attempt(pod(), pods(4, "spare", priority=-11), priority_cutoff=-10).types == ["s"]


def test_a_gang_beyond_the_limit_buys_nothing_and_blocks_nobody():
    large, small = pods(5, "large", cpu=2), pods(2, "small", cpu=2)
    gangs = [gang("large", large), gang("small", small)]
    outcome = attempt(provisioner(limits=limits(cpu=8)), large, small, pod(), gangs=gangs)
    assert sorted(outcome.homes) == ["pod", "small-0", "small-1"]


def test_the_more_deserving_of_two_gangs_gets_the_room():
    first, second = pods(3, "z", cpu=2), pods(3, "a", cpu=2)
    gangs = [gang("z", first), gang("a", second)]
    outcome = attempt(provisioner(limits=limits(cpu=8)), first, second, gangs=gangs)
    assert sorted(outcome.homes) == ["z-0", "z-1", "z-2"]


def test_one_impossible_member_keeps_a_gang_off_the_hosts_too():
    members = [pod("fits"), pod("huge", 9)]
    assert attempt(node(), members, gangs=[gang("g", members)]).homes == {}


def test_a_gang_keeps_to_the_cheapest_zone_that_holds_it():
    prices = (Offering("a", price=0.5, remaining=2), Offering("b", price=1), Offering("c", price=0.8))
    members = pods(3, cpu=2)
    outcome = solved(replace(S, offerings=prices), members, gangs=[gang("g", members, topology_key=ZONE)])
    assert (outcome.zones, outcome.plan.domains) == (["c"] * 3, {"g": "c"})


def test_a_gang_joins_the_members_that_are_already_placed():
    members = pods(2)
    joining = gang("g", members, topology_key=ZONE, topology_value="b")
    assert solved(node(zone="a"), members, gangs=[joining]).zones == ["b"]


def test_only_a_preferred_domain_may_be_left():
    members = [pod("x", node_selector={ZONE: "a"}), pod("y", node_selector={ZONE: "b"})]
    assert attempt(members, gangs=[gang("g", members, topology_key=ZONE)]).homes == {}
    assert solved(members, gangs=[gang("g", members, topology_key=ZONE, topology_required=False)]).cost == 2
