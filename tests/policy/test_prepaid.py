"""Reservations and savings plans over time."""

from collections import Counter

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.billing import SavingsPlan
from provisor.model.catalog import Catalog
from provisor.model.groups import PodGroup
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from provisor.simulate import World
from provisor.simulate.world import START
from tests.builders import bought, machine, node, pod, pods, require, running, snapshot
from tests.policy.disruption.scenes import all_running, owner
from tests.policy.disruption.test_outcomes_of_moves import moves_of
from tests.solver.markets import sold

HOUR, WEB = 3600, pod("web", 4)
PLAN = Settings(savings_plans=(SavingsPlan(7, 30),))
ONLY_RESERVED = [require(keys.CAPACITY_TYPE, "In", keys.RESERVED_CAPACITY)]


def world_of(*types, replicas=0, settings=None, **fields):
    world = World(Catalog("test", types), owner(**{"eviction_price": 0.05} | fields), settings=settings)
    world.scale(WEB, replicas)
    world.run(120)
    return world


def sold_as(world):
    return dict(Counter(each.capacity_type for each in world.kubelets.live.values()))


def warnings(world):
    return {each.reason.code for each in world.tally.events if each.warning}


def test_a_reservation_is_not_overbooked_by_purchases_that_its_count_does_not_show_yet():
    world = world_of(sold(reserved=2))
    for replicas in range(1, 5):
        world.scale(WEB, replicas)
        world.run(3)
    world.settle()
    assert sold_as(world) == {"reserved": 2, "spot": 2} and not warnings(world)


def test_a_machine_that_is_not_launched_yet_counts_against_its_reservation():
    kind = sold(reserved=1)
    waiting = machine("first", replace(kind, offerings=kind.offerings[-1:]), planned=[pod("a", 4)])
    (second,) = bought(decide(snapshot(kind, waiting, pod("a", 4), pod("b", 4))))
    assert second.choices[0].capacity_type == "spot"


def test_pods_move_to_a_reserved_slot_that_has_come_free():
    world = world_of(sold(reserved=1))
    world.scale(pod("first", 4), 1)
    world.run(120)
    world.scale(WEB, 1)
    world.settle()
    assert sold_as(world) == {"reserved": 1, "spot": 1}
    world.scale(pod("first", 4), 0)
    world.settle()
    assert sold_as(world) == {"reserved": 1} and all_running(world)


def test_a_machine_whose_reservation_ends_costs_its_price_and_may_then_move_to_spot():
    world = world_of(sold(reserved=1, ends_at=START + 2 * HOUR), replicas=1)
    ((name, first),) = world.machines.items()
    assert first.price == 0
    assert world.run(3 * HOUR, until=lambda: world.machines[name].price == 1)
    assert world.nodes[first.status.node].labels[keys.CAPACITY_TYPE] == "on-demand"
    assert world.kubelets.live[first.status.instance_id].price == 1
    world.settle()
    assert sold_as(world) == {"spot": 1} and warnings(world) == {"ReservationEnded"}


def test_no_pod_is_moved_to_a_reservation_that_ends_within_the_hour():
    world = world_of(sold(reserved=1, starts_at=START + HOUR, ends_at=START + 1.9 * HOUR), replicas=1)
    world.run(3 * HOUR)
    assert world.kubelets.started == 1


def test_a_block_is_drained_ten_minutes_before_it_is_taken_back_whatever_the_budgets():
    world = world_of(sold(reserved=2, ends_at=START + HOUR, reclaims=True), budget=0)
    world.scale(pod("guarded", 4, do_not_disrupt=True), 1)
    world.run(HOUR - 601 - 120)
    (first,) = world.machines.values()
    assert first.deleted is None
    world.scale(WEB, 1)  # its batch closes once the block no longer sells
    world.run(2)
    assert world.machines[first.name].deleted == START + HOUR - 600
    world.run(590)
    assert sold_as(world) == {"spot": 2} and all_running(world) and world.kubelets.started == 3


def test_a_gang_waits_for_a_block_that_starts_later():
    world = world_of(sold(reserved=2, starts_at=START + HOUR), requirements=ONLY_RESERVED)
    world.add(
        PodGroup("default", "train", min_member=2), pods(2, cpu=4, group="train", gates=[keys.GANG_GATE])
    )
    world.run(HOUR - 200)
    assert not world.machines and "NeverFits" not in {each.reason.code for each in world.tally.events}
    assert world.run(200, until=lambda: all_running(world))


def test_a_savings_plan_is_filled_purchase_by_purchase():
    world = world_of(sold(), settings=PLAN)
    for replicas in (4, 9, 15):
        world.scale(WEB, replicas)
        world.run(120)
    assert sold_as(world) == {"on-demand": 10, "spot": 5} and world.cost_per_hour == 9


def test_other_nodes_of_the_cluster_use_the_savings_plan_too():
    labels = {keys.INSTANCE_TYPE: "m"}
    others = [node(f"node-{n}", cpu=1, labels=labels) for n in range(8)]
    decision = decide(snapshot(sold(), others, running(kind=sold(), zone="a"), pods(3, cpu=4), settings=PLAN))
    assert sorted(each.choices[0].capacity_type for each in bought(decision)) == ["on-demand", "spot"]


@pytest.mark.parametrize(("settings", "machines"), [(PLAN, 6), (Settings(), 5)])
def test_no_pod_is_evicted_to_free_what_is_paid_for_anyway(settings, machines):
    world = world_of(sold(spot=0), settings=settings)
    for index, cpu in enumerate([4, 4, 4, 4, 2, 2]):
        world.scale(pod(f"web-{index}", cpu), 1)
        world.scale(pod(f"filler-{index}", 2), int(cpu == 2))
        world.run(HOUR)
    for index in (4, 5):
        world.scale(pod(f"filler-{index}", 2), 0)
    world.run(24 * HOUR)
    assert len(world.machines) == machines and bool(world.tally.evicted) == (machines == 5)


@pytest.mark.parametrize("going", ["spot", "on-demand"])
def test_when_demand_falls_the_machines_that_are_not_prepaid_go(going):
    world = world_of(sold(), settings=PLAN)
    for index in range(15):
        world.scale(pod(f"web-{index}", 4), 1)
    world.settle()
    moves = moves_of(world)
    on_those = (e for e in world.pods.values() if world.nodes[e.node].labels[keys.CAPACITY_TYPE] == going)
    for name in [each.owner.name for each in on_those][:3]:
        world.scale(pod(name, 4), 0)
    world.settle()
    assert sold_as(world) == {"on-demand": 10, "spot": 2} and world.cost_per_hour == 7.8
    assert len(world.tally.evicted) == 3 * (going == "on-demand")
    assert all(promised == pytest.approx(delivered) for promised, delivered in moves)


def test_pods_that_need_no_accelerator_leave_a_reserved_one_once_another_is_paid_for():
    world = world_of(sold(), sold("g", cpu=32, gpu=8, on_demand=30, spot=0, reserved=1))
    train = pod("train", 16, gpu=8)
    for template, replicas in ((train, 1), (WEB, 4), (train, 0), (WEB, 8), (train, 1)):
        world.scale(template, replicas)
        world.run(600)
    world.run(12 * HOUR)
    assert sold_as(world).keys() == {"reserved", "spot"} and world.cost_per_hour <= 3.2 and all_running(world)


def test_no_saving_takes_such_pods_to_a_reserved_accelerator():
    world = world_of(sold(), sold("g", cpu=32, gpu=8, on_demand=30, spot=0, reserved=1), replicas=3)
    world.scale(pod("train", 16, gpu=8), 1)
    world.run(12 * HOUR)
    assert sold_as(world) == {"reserved": 1, "spot": 3} and not world.tally.evicted
