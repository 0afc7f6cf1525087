"""A move keeps what purchases achieved, and delivers what it promised."""

import random

import pytest

from provisor.api.default_catalog import default_catalog
from provisor.model import keys
from provisor.model.actions import DetachPod, EvictPod, UpdateMachine
from provisor.model.catalog import Catalog
from provisor.model.labels import NodeTerm
from provisor.model.plan import Host
from provisor.model.pods import Owner, Volume
from provisor.model.settings import Settings
from provisor.policy.disruption.gaps import sure_of_room
from provisor.policy.disruption.savings import savings_of
from provisor.simulate import World
from provisor.simulate.downtime import Downtime
from tests.builders import (
    TYPES,
    M,
    S,
    daemon,
    instance_type,
    limits,
    node,
    pod,
    provisioner,
    require,
    spread,
    term,
)
from tests.policy.disruption.scenes import all_running, closed, cluster, kinds, owner, seat, stays

WEB, HOUR = {"app": "web"}, 3600
ON_DEMAND = [require(keys.CAPACITY_TYPE, "In", keys.ON_DEMAND)]


def moves_of(world):
    """What each move from now on promises and delivers, as a list that grows."""
    moves = []

    def note(snapshot, decision):
        parts = [
            savings_of(snapshot, a.before, a.after) for a in decision.actions if isinstance(a, UpdateMachine)
        ]
        if moves:
            moves[-1][1] += sum(each.delivered for each in parts)
        if promised := sum(each.promised for each in parts):
            moves.append([promised, 0.0])

    world.hooks.decided = note
    return moves


def zones_of(world, name):
    return sorted(world.nodes[p.node].labels[keys.ZONE] for p in world.pods.values() if p.owner.name == name)


def test_promised_and_delivered_savings_are_the_fall_of_the_bill():
    world = cluster(("l", pod("web")), ("l", pod("api")), types=TYPES)
    moves, before = moves_of(world), world.cost_per_hour
    world.settle()
    assert (
        sum(promised for promised, _ in moves)
        == sum(got for _, got in moves)
        == before - world.cost_per_hour
        == 7
    )


@pytest.mark.parametrize("seed", range(12))
def test_on_a_cluster_that_grew_in_steps_no_move_raises_the_bill(seed):
    draw = random.Random(seed)
    world = World(
        default_catalog(), provisioner(requirements=ON_DEMAND), daemon(), settings=Settings(paused=True)
    )
    services = []
    for n in range(6):
        cpu, app = draw.choice([0.25, 0.5, 1, 2]), {"app": f"s{n}"}
        services.append(
            pod(
                f"s{n}",
                cpu,
                cpu * draw.choice([1, 4]),
                labels=app,
                spreads=[spread(keys.ZONE, app)] * (n % 2),
            )
        )
    for _ in range(12):
        world.scale(draw.choice(services), draw.randint(1, 10))
        world.run(draw.choice([10, 40]))
    world.run(100)
    moves, downtime, world.settings = moves_of(world), Downtime(world.objects), Settings()
    world.changed()
    world.run(12 * HOUR)
    assert moves and all(delivered > 0 for _, delivered in moves) and not downtime.seconds
    assert sum(delivered for _, delivered in moves) >= 0.85 * sum(promised for promised, _ in moves)


def test_a_pod_that_is_planned_on_a_replacement_does_not_take_the_gap_that_a_later_one_needs():
    web, keep = pod("web", 1.5), {"do_not_disrupt": True}
    world = cluster(("l", web, web, pod("api", 1.9)), ("m", pod("kept", 1, **keep)))
    moves = moves_of(world)
    world.settle()
    assert kinds(world) == ["m", "s"] and moves == [[3, 3]]


def test_pods_stay_with_the_provisioner_of_the_higher_weight():
    committed = owner(
        "committed", weight=100, limits=limits(cpu=8), requirements=[require(keys.INSTANCE_TYPE, "In", "l")]
    )
    world = World(Catalog("test", TYPES), committed, owner("general"))
    world.scale(pod("web", 0.5), 3)
    world.run(100)
    world.scale(pod("other", 5, node_selector={keys.PROVISIONER: "general"}), 1)
    world.run(6 * HOUR)
    assert not world.tally.evicted and {each.provisioner for each in world.machines.values()} == {
        "committed",
        "general",
    }


@pytest.mark.parametrize(("weight", "merged"), [(0, True), (1, False)])
def test_nodes_of_provisioners_of_equal_weight_are_merged(weight, merged):
    owners = [owner("x", requirements=[require(keys.INSTANCE_TYPE, "In", "s")], weight=weight), owner("y")]
    nodes = [({keys.PROVISIONER: name, keys.INSTANCE_TYPE: "s"}, pod(name, 2)) for name in "xy"]
    world = cluster(*nodes, types=[S, instance_type("bulk", 4, 8, 1.5)], owners=owners)
    world.settle()
    assert kinds(world) == (["bulk"] if merged else ["s", "s"]) and all_running(world)


@pytest.mark.parametrize(("tolerance", "zones"), [(2, "aa"), (20, "ab")])
def test_a_workload_is_gathered_in_one_zone_only_for_more_than_the_tolerance(tolerance, zones):
    web, keep = pod("web"), {"do_not_disrupt": True}
    in_a, in_b = ({keys.ZONE: zone, keys.INSTANCE_TYPE: kind} for zone, kind in ("al", "bs"))
    nodes = (in_a, web, pod("kept", 7, **keep)), (in_b, web), (in_a, pod("kept", 7, **keep))
    world = cluster(*nodes, owners=owner(preference_tolerance=tolerance))
    world.settle()
    assert zones_of(world, "web") == list(zones) and (zones == "aa" or stays(world, 1).code == "KeepsSpread")


def test_a_zone_spread_that_honours_taints_is_not_undone_by_our_own():
    world = World(Catalog("test", TYPES), owner())
    world.scale(pod("web", 0.5, labels=WEB, spreads=[spread(keys.ZONE, WEB, honor_taints=True)]), 3)
    world.run(HOUR)
    assert zones_of(world, "web") == list("abc")


def test_pods_that_must_share_a_zone_do_not_go_together_and_strand_the_one_with_a_volume():
    near = {"labels": WEB, "affinity": [term(keys.ZONE, WEB)]}
    in_a = Volume("default/data", "", (NodeTerm((require(keys.ZONE, "In", "a"),)),))
    disk = pod("disk", 0.5, volumes=[in_a], owner=Owner("StatefulSet", "disk"), **near)
    world = cluster(
        ({keys.ZONE: "a"}, disk, pod("side", owner=Owner("StatefulSet", "side"), **near)), types=[M]
    )
    world.add(node("spare", 8, 16, zone="b"), owner(labels={"release": "2"}))
    world.run(HOUR)
    assert all_running(world) and world.homes[0] not in world.nodes


def test_a_rollout_and_a_swing_of_load_cost_a_handful_of_evictions_and_the_database_stays():
    world = World(default_catalog(), provisioner(requirements=ON_DEMAND), daemon())
    services = {pod("web", 0.5, 1): 30, pod("api", 1, 2): 20, pod("worker", 0.25, 1): 18}
    world.scale(pod("db", 2, 8, claims=["data"]), 1, "StatefulSet")
    for template, count in services.items():
        world.scale(template, count)
    world.run(120)
    downtime = Downtime(world.objects)
    for moved in range(5, 21, 5):
        world.scale(pod("api-2", 1, 2), moved)
        world.run(40)
        world.scale(pod("api", 1, 2), 20 - moved)
    for count in (60, 30):
        world.scale(pod("web", 0.5, 1), count)
        world.run(300)
    assert len(world.tally.evicted) <= 8 and "db" not in {each.owner.name for each in world.tally.evicted}
    assert not downtime.seconds


def test_a_trickle_of_pods_makes_few_nodes_and_few_evictions():
    world = World(default_catalog(), provisioner(requirements=ON_DEMAND), daemon())
    for count in range(1, 41):
        world.scale(pod("web", 1, 2), count)
        world.run(80)
    assert world.kubelets.started <= 12 and len(world.tally.evicted) <= 6  # It would be a node for each pod.


def _in(zone, kind):
    return {keys.INSTANCE_TYPE: kind, keys.ZONE: zone}


@pytest.mark.parametrize(
    "rule",
    [
        {"volumes": [Volume("data", terms=(NodeTerm((require(keys.ZONE, "In", "a"),)),))]},
        {"spreads": [spread(keys.ZONE, WEB)]},
        {"affinity": [term(keys.ZONE, {"app": "cache"})]},
    ],
)
def test_a_gap_that_a_pods_rules_forbid_does_not_make_up_for_the_one_that_it_may_lose(rule):
    keep, wide = {"do_not_disrupt": True}, instance_type("wide", 8, 64, 4)
    tied = pod("tied", 1.5, labels=WEB, **rule)
    world = cluster(
        (_in("a", "wide"), pod("cache", 5.5, labels={"app": "cache"}, **keep)),
        (_in("b", "l"), pod("other", 4.5, gib=15, **keep), tied),
        (_in("a", "m"), pod("free", 2), tied),
        types=[*TYPES, wide],
    )
    world.settle()
    assert sorted(world.nodes) == sorted(world.homes[:2]) and all_running(world)
    assert (world.kubelets.started, len(world.tally.evicted)) == (0, 2)


def test_a_node_that_a_pod_shuns_has_no_gap_for_it():
    shy, free = pod("shy", 1, labels=WEB, anti_affinity=[term(keys.HOSTNAME, WEB)]), pod("free", 1)
    hosts = [Host(node("tight", cpu=1)), Host(node("roomy", cpu=8), pods=(pod("twin", labels=WEB),))]
    assert sure_of_room([free, shy], {free.uid: "roomy", shy.uid: "tight"}, hosts) == [shy]


def test_the_other_nodes_of_a_move_go_when_one_takes_a_pod_back():
    keep = {"do_not_disrupt": True}
    picky = pod("picky", 2, node_selector={keys.ZONE: "a"})
    world = cluster(
        (_in("a", "m"), pod("a", 2, **keep)),
        (_in("b", "m"), pod("b", 1, **keep)),
        (_in("a", "m"), picky),
        (_in("b", "m"), *[pod("web", 1)] * 3),
        types=[M],
        owners=owner(budget=1),
    )

    def intrude(action):
        if isinstance(action, EvictPod | DetachPod) and not world.objects.wanted.get(("default", "intruder")):
            assert closed(world) == sorted(world.homes[2:]) and action.pod.owner.name == "picky"
            seat(world, pod("intruder", 1, **keep), world.homes[0])
        return True

    world.hooks.allow = intrude
    world.run(200)
    assert sorted(world.nodes) == sorted(world.homes[:3]) and all_running(world)
    assert stays(world, 2).code == "RecentlyAbandoned" and world.kubelets.started == 0
