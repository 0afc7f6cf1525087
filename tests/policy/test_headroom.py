"""Headroom stays free, a minimum is there to be used, and both give way to pods."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.disruption import Budget, Share
from provisor.model.groups import PodGroup
from provisor.model.labels import Taint, Toleration
from provisor.model.pods import Owner
from provisor.model.resources import Resources
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.simulate import World
from provisor.solver.verify import verify
from tests.builders import (
    GPU,
    TYPES,
    L,
    M,
    S,
    daemon,
    instance_type,
    limits,
    node,
    pod,
    pods,
    require,
    snapshot,
    term,
)
from tests.policy.disruption.scenes import all_running, cluster, edit, kinds, owner

WEB, HOUR = pod("web"), 3600
FOUR = {"cpu": Share(4000)}
ANYWHERE = [Toleration(keys.RECLAIMING, "Exists")]  # so the scheduler takes the emptiest node


def settled(count=0, types=(M,), *things, **fields):
    world = World(Catalog("test", tuple(types)), owner(**fields), *things)
    world.scale(WEB, count)
    world.settle()
    return world


def shortfall(world):
    return world.objects.provisioners["default"].status.shortfall


def test_new_pods_bind_at_once_and_the_headroom_is_bought_again_and_given_back():
    world = settled(4, headroom=FOUR)
    assert len(world.nodes) == 2
    world.scale(WEB, 6)
    world.run(0)
    assert all(each.node for each in world.pods.values())
    world.settle()
    assert len(world.nodes) == 3
    world.scale(WEB, 4)
    world.settle()
    assert (len(world.nodes), world.kubelets.started) == (2, 3)


def test_under_a_limit_all_pods_run_and_the_headroom_says_how_short_it_is():
    world = settled(6, headroom=FOUR, limits=limits(cpu=8))
    assert all_running(world) and shortfall(world) == {"cpu": 2000}
    assert any("short of cpu 2" in each.reason.message for each in world.tally.events if each.warning)
    edit(world, limits=limits(cpu=12))
    world.settle()
    assert len(world.nodes) == 3 and not shortfall(world)


def test_a_node_that_holds_only_headroom_is_not_ended_and_bought_again():
    world = settled(0, (M,), daemon(), headroom={"cpu": Share(3000)})
    world.run(24 * HOUR)
    assert world.kubelets.started == 1 and "Empty" not in {each.reason.code for each in world.tally.events}
    assert [each.code for each in world.decision.stays.values()] == ["KeepsHeadroom"]
    edit(world, headroom=FrozenMap())
    world.settle()
    assert not world.machines


@pytest.mark.parametrize(("count", "machines"), [(0, 2), (8, 2), (9, 3)])
@pytest.mark.parametrize("minimum", [{"nodes": 2}, {"cpu": 8000}, {"memory": 9 * 2**30, "nodes": 1}])
def test_a_minimum_is_used_by_pods(minimum, count, machines):
    world = settled(count, minimum=Resources(minimum))
    assert (len(world.nodes), world.kubelets.started) == (machines, machines)
    world.scale(WEB, 0)
    world.settle()
    assert (len(world.nodes), world.kubelets.started) == (2, machines)


def test_a_minimum_is_solved_together_with_the_pods():
    state = snapshot(pods(8, owner=None), owner(minimum=Resources({"nodes": 2})), M, L, dry_run=True)
    decision = decide(state)
    assert [each.choices[0].instance_type for each in decision.plan.machines] == ["m", "m"]
    assert verify(decision.problem, decision.plan) == []


@pytest.mark.parametrize(("count", "machines"), [(0, 0), (8, 3), (16, 6)])
def test_a_share_follows_what_is_requested(count, machines):
    assert len(settled(count, headroom={"cpu": Share(50, percent=True)}).nodes) == machines


def test_headroom_for_a_device_is_on_a_node_that_has_it_behind_its_taint():
    types = S, instance_type("g", 4, 8, 9, gpu=1)
    assert kinds(settled(0, types, headroom={GPU: Share(2)}, taints=[Taint(GPU)])) == ["g", "g"]


def test_a_move_leaves_the_headroom_and_a_node_that_is_too_large_for_it_is_replaced():
    world = settled(0, TYPES, headroom={"cpu": Share(2000)}, consolidate_after=600)
    world.scale(pod("big", 6), 1)
    world.settle(quiet=700)
    world.scale(pod("big", 6), 0)
    free = []
    world.run(
        2 * HOUR,
        until=lambda: free.append(sum(n.allocatable["cpu"] for n in world.nodes.values() if n.ready)),
    )
    assert kinds(world) == ["s"] and min(free) >= 2000


def test_a_drifted_node_that_holds_headroom_is_replaced_first():
    world = settled(0, headroom=FOUR)
    old, counts = set(world.nodes), []
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    world.run(HOUR, until=lambda: counts.append(len(world.nodes)))
    assert (min(counts), len(world.nodes), world.kubelets.started) == (1, 1, 2) and not old & set(world.nodes)


BIG = {
    "pod": lambda world: world.scale(pod("big", 7), 1),
    "gang": lambda world: world.add(
        PodGroup("default", "train", 1, uid="train"),
        pod("big", 7, group="train", owner=Owner("Job", "train")),
    ),
}


@pytest.mark.parametrize("big", BIG)
@pytest.mark.parametrize("spare", [{"headroom": {"cpu": Share(2000)}}, {"minimum": Resources({"nodes": 1})}])
def test_spare_machines_give_their_part_of_a_limit_to_what_waits_for_it(big, spare):
    world = settled(0, TYPES, limits=limits(cpu=8), **spare)
    assert kinds(world) == ["s"]
    BIG[big](world)
    assert world.run(90, until=lambda: all_running(world) and world.pods)
    world.settle()
    assert (kinds(world), world.kubelets.started) == (["l"], 2)


def test_a_pod_that_no_limit_would_hold_does_not_take_the_headroom_away():
    world = settled(0, TYPES, limits=limits(cpu=6), headroom={"cpu": Share(2000)})
    world.scale(pod("big", 7), 1)
    world.run(HOUR)
    assert (kinds(world), world.kubelets.started) == (["s"], 1)


@pytest.mark.parametrize("wait", [60, None])
def test_machines_that_cannot_hold_the_headroom_are_bought_ever_more_rarely(wait):
    world = World(Catalog("test", (M,)), owner(headroom=FOUR, consolidate_after=wait))

    def taint_all():
        for each in list(world.nodes.values()):
            if Taint("broken") not in each.taints:
                world.add(replace(each, taints=(*each.taints, Taint("broken"))))

    world.run(12 * HOUR, until=taint_all)
    assert 2 <= world.kubelets.started <= 25 and len(world.machines) <= 4


def test_under_a_limit_the_minimum_comes_before_the_headroom():
    spare = {"headroom": {"cpu": Share(9000)}, "minimum": Resources({"nodes": 2})}
    world = settled(0, TYPES, limits=limits(cpu=8), **spare)
    assert len(world.nodes) >= 2 and set(shortfall(world)) == {"cpu"}


@pytest.mark.parametrize(
    "spare", [{"minimum": Resources({"nodes": 4})}, {"headroom": {"cpu": Share(100, percent=True)}}]
)
def test_room_that_was_given_up_in_vain_is_not_bought_again_while_the_pods_wait(spare):
    flexible = [require(keys.INSTANCE_TYPE, "Exists", min_values=2)]
    world = World(Catalog("test", TYPES), owner(limits=limits(cpu=14), requirements=flexible, **spare))
    world.scale(pod("web", 3), 5)
    world.settle()
    assert world.kubelets.started <= 8


def test_headroom_makes_way_though_consolidation_is_off():
    world = settled(0, TYPES, limits=limits(cpu=8), headroom={"cpu": Share(2000)}, consolidate_after=None)
    world.scale(pod("big", 7), 1)
    assert world.run(90, until=lambda: world.pods and all_running(world))


def test_headroom_makes_way_for_the_replacement_of_a_drifted_node():
    world = settled(0, headroom=FOUR, limits=limits(nodes=2))
    world.scale(pod("big", 4), 1)
    world.settle()
    old = set(world.nodes)
    assert len(old) == 2
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    world.settle()
    assert len(world.nodes) == 2 and not old & set(world.nodes) and world.kubelets.started <= 5


def test_a_merge_onto_a_machine_that_holds_only_headroom_so_far_is_finished():
    types = S, instance_type("m", 4, 8, 1.9)
    world = settled(0, types, daemon(), headroom={"cpu": Share(1500)}, eviction_price=0.05)
    world.scale(pod("web", 1.5), 1)
    world.run(48 * HOUR)
    assert (kinds(world), world.kubelets.started) == (["m"], 3)


def test_no_move_counts_on_the_scheduler_to_leave_the_headroom_in_one_piece():
    sizes = [(0.9, 1.9), (0.9, 1.5), (1.5, 1.9), ()]
    nodes = [("m", *(pod(f"app-{cpu}", cpu, tolerations=ANYWHERE) for cpu in each)) for each in sizes]
    world = cluster(*nodes, types=[S, instance_type("m", 4, 8, 1.2)])
    edit(world, headroom=FrozenMap({"cpu": Share(4700)}))
    world.run(48 * HOUR)
    assert (kinds(world), world.kubelets.started) == (["m"] * 4, 0)


@pytest.mark.parametrize("apart", [False, True])
def test_a_pod_is_not_moved_again_and_again_onto_the_node_that_is_the_headroom(apart):
    labels = {"app": "small"}
    small = pod(
        "small", 0.9, tolerations=ANYWHERE, labels=labels, anti_affinity=[term(keys.HOSTNAME, labels)] * apart
    )
    mine, other = {keys.PROVISIONER: "default", keys.INSTANCE_TYPE: "s"}, {keys.PROVISIONER: "other"}
    nodes = (mine, small), (mine,), (other | {keys.INSTANCE_TYPE: "m"}, pod("large", 3))
    world = cluster(*nodes, owners=[owner(eviction_price=0.2), owner("other", consolidate_after=None)])
    edit(world, headroom=FrozenMap({"cpu": Share(1500)}))
    world.run(24 * HOUR)
    assert world.kubelets.started <= 1 and all_running(world)


def test_a_lighter_provisioners_headroom_does_not_keep_a_heavier_ones_node():
    owners = [owner("heavy", weight=10), owner("light", headroom={"cpu": Share(1000)})]
    world = cluster(({keys.PROVISIONER: "heavy", keys.INSTANCE_TYPE: "l"}, WEB), owners=owners)
    world.settle()
    assert set(kinds(world)) == {"s"} and all_running(world)


def test_headroom_is_bought_again_while_a_slow_move_goes_on():
    world = settled(4, headroom=FOUR, budgets=(Budget(None, evictions_per_hour=1),))
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    world.run(900)
    for count in (7, 11):
        world.scale(pod("api"), count)
        world.run(120)
    world.scale(pod("api"), 15)
    world.run(0)
    assert all(each.node for each in world.pods.values())


@pytest.mark.parametrize(
    "headroom", [{"cpu": 1000, "memory": 20 * 2**30}, {"cpu": 1000, "pods": 300}, {GPU: 1, "cpu": 40_000}]
)
def test_lopsided_headroom_is_bought(headroom):
    types = *TYPES, instance_type("g", 16, 64, 9, gpu=1)
    world = settled(0, types, headroom={name: Share(amount) for name, amount in headroom.items()})
    free = Resources.total(each.allocatable for each in world.nodes.values())
    assert not shortfall(world) and not Resources(headroom).beyond(free)


def test_headroom_is_bought_once_while_a_machine_of_a_type_that_has_failed_is_starting():
    world = settled(4, headroom=FOUR)
    world.set_faults(never_join=frozenset({"m"}))
    world.scale(WEB, 8)
    assert not world.run(2 * HOUR, until=lambda: len(world.kubelets.live) > 3)
    world.set_faults(never_join=frozenset())
    world.run(3 * HOUR)
    assert len(world.nodes) == 3


def test_a_pod_whose_successor_starts_first_does_not_count_twice_toward_a_percentage():
    share, old = owner(headroom={"cpu": Share(100, percent=True)}), pod("old", 2, node="node", detached=True)
    home = node(cpu=6, labels={keys.PROVISIONER: "default"})
    assert not decide(snapshot(share, home, old, pod("new", 2, node="node"))).plan.machines
    assert decide(
        snapshot(share, home, replace(old, detached=False), pod("new", 2, node="node"))
    ).plan.machines
