"""Nodes are deleted or replaced when that saves enough, and for no other gain."""

import pytest
from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.actions import DetachPod, EvictPod
from provisor.model.catalog import Catalog, Offering
from provisor.model.disruption import Share, Step
from provisor.model.machines import Phase
from provisor.model.pods import Owner
from provisor.model.settings import Settings, Timeouts
from provisor.simulate import World
from tests.builders import (
    TYPES,
    L,
    M,
    S,
    daemon,
    instance_type,
    limits,
    node,
    pod,
    require,
    selector,
    spread,
    term,
)
from tests.policy.disruption.scenes import all_running, closed, cluster, kinds, owner, seat, stays

BULK = instance_type("bulk", 8, 16, 3)


def test_an_empty_node_goes_once_it_has_been_empty_for_consolidate_after():
    world = cluster(("m", pod("web", 3)), owners=[owner(consolidate_after=300), daemon()])
    world.run(1000)
    world.scale(pod("web", 3), 0)
    world.run(299)
    assert kinds(world) == ["m"]
    assert stays(world).code == "RecentlyChanged"
    world.run(5)
    assert not world.machines and not world.nodes and not world.kubelets.live


def test_the_wait_for_an_empty_node_outlasts_a_restart():
    world = cluster(("m", pod("web", 3)), owners=owner(consolidate_after=300))
    world.run(1000)
    world.scale(pod("web", 3), 0)
    world.run(200)
    world.crash()
    world.run(95)
    assert kinds(world) == ["m"]
    world.run(10)
    assert kinds(world) == []


@pytest.mark.parametrize(
    ("policy", "left"), [({"consolidate_after": None}, ["l", "m"]), ({"consolidate": False}, ["l"])]
)
def test_consolidation_can_be_turned_off(policy, left):
    world = cluster(("l", pod("web")), ("m",), owners=owner(**policy))
    world.settle()
    assert kinds(world) == left
    assert stays(world).code == "ConsolidationOff"


def test_a_node_whose_pods_fit_elsewhere_is_deleted_and_nothing_is_bought():
    world = cluster(("m", pod("a", 2.5)), ("m", pod("b", 1)))
    world.settle()
    assert (kinds(world), world.kubelets.started, len(world.tally.evicted)) == (["m"], 0, 1)
    assert all_running(world)


def test_room_on_a_node_that_is_not_ours_is_used_and_that_node_is_left_alone():
    world = cluster(("m", pod("a", 3)))
    world.add(node("theirs"), node("idle", cpu=1))
    world.settle()
    assert sorted(world.nodes) == ["idle", "theirs"] and all_running(world)


def test_many_nodes_become_one_though_the_budget_drains_one_at_a_time():
    world = cluster(*[("s", pod(f"app-{n}", 2)) for n in range(4)], types=[S, BULK], owners=owner(budget=1))
    world.settle()
    assert (kinds(world), world.kubelets.started, len(world.tally.evicted)) == (["bulk"], 1, 4)


def test_many_nodes_become_many():
    world = cluster(
        *[("l", pod("big", 5), pod("small", 0.5)) for _ in range(3)],
        types=[L, instance_type("six", 6, 16, 3)],
    )
    world.settle()
    assert (kinds(world), world.kubelets.started, len(world.tally.evicted)) == (["six"] * 3, 3, 6)


def test_one_dear_node_becomes_several_cheap_ones():
    dear = instance_type("dear", 16, 32, 10)
    world = cluster(("dear", *[pod("web", 2)] * 3), types=[S, dear])
    world.settle()
    assert kinds(world) == ["s"] * 3 and all_running(world)


def test_other_provisioners_nodes_do_not_hide_a_merge():
    gen, mem = instance_type("gen", 8, 32, 3), instance_type("mem", 8, 64, 4)

    def on(name, kind="gen"):
        return {keys.PROVISIONER: name, keys.INSTANCE_TYPE: kind}

    def tied(name, *size):
        return pod(name, *size, node_selector={keys.PROVISIONER: name})

    world = cluster(
        (on("y"), tied("y", 8, 32)),
        (on("z"), tied("z", 8, 32)),
        *[(on("x"), tied("x", 3, 25))] * 2,
        types=[gen, mem],
        owners=[owner(name) for name in "xyz"],
    )
    world.settle()
    assert (kinds(world), world.cost_per_hour) == (["gen", "gen", "mem"], 10)
    assert set(world.homes[:2]) < set(world.nodes)
    assert {each.owner.name for each in world.tally.evicted} == {"x"}


@pytest.mark.parametrize(("honor_taints", "nodes", "evictions"), [(False, 3, 0), (True, 1, 3)])
def test_a_draining_node_is_still_a_spread_domain_unless_taints_are_honoured(honor_taints, nodes, evictions):
    app = {"app": "web"}
    web = pod("web", 0.5, labels=app, spreads=[spread(keys.HOSTNAME, app, honor_taints=honor_taints)])
    world = cluster(*[("m", web)] * 3, types=[M])
    world.settle()
    assert (len(world.nodes), world.kubelets.started) == (nodes, 0)
    assert len(world.tally.evicted) <= evictions and all_running(world)


def test_a_zone_spread_is_kept_while_its_pods_move_one_at_a_time():
    app = {"app": "web"}
    web = pod("web", 0.9, labels=app, spreads=[spread(keys.ZONE, app)])
    world = cluster(*[({keys.INSTANCE_TYPE: "l", keys.ZONE: zone}, web, web) for zone in "abc"])
    world.protect(selector(**app), max_unavailable=1)
    world.settle()
    assert sorted((each.instance_type, each.zone) for each in world.kubelets.live.values()) == [
        ("s", zone) for zone in "abc"
    ]
    assert (world.kubelets.started, len(world.tally.evicted)) == (3, 6)


@pytest.mark.parametrize(
    ("least", "result"),
    [(Share(10, True), "near"), (Share(11, True), "m"), (Share(0.2), "near"), (Share(0.21), "m")],
)
def test_a_move_needs_the_least_saving(least, result):
    world = cluster(
        ("m", pod("web", 3)), types=[M, instance_type("near", 4, 8, 1.8)], owners=owner(min_saving=least)
    )
    world.settle()
    assert kinds(world) == [result]
    assert result != "m" or stays(world).code == "SavingTooSmall"


def test_a_node_is_not_swapped_for_its_twin_even_with_no_least_saving():
    world = cluster(("m", pod("web", 3)), owners=owner(min_saving=Share(0)))
    world.settle()
    assert list(world.nodes) == world.homes
    assert stays(world).code == "NoSaving"


def test_a_merge_keeps_the_node_that_it_would_buy_again():
    world = cluster(("l", *[pod("a", 1)] * 6), ("l", *[pod("b", 1)] * 4), types=[S, L])
    world.settle()
    assert (kinds(world), world.kubelets.started, len(world.tally.evicted)) == (["l", "s"], 1, 4)


def test_the_node_with_the_most_saving_per_eviction_goes():
    world = cluster(("m", *[pod("many", 0.5)] * 4), ("m", pod("one", 2)), types=[M])
    world.settle()
    assert [each.owner.name for each in world.tally.evicted] == ["one"]


def test_a_high_deletion_cost_counts_as_more_evictions():
    world = cluster(("m", *[pod("many", 0.5)] * 2), ("m", pod("dear", 2, deletion_cost=2**30)), types=[M])
    world.settle()
    assert {each.owner.name for each in world.tally.evicted} == {"many"}


def test_swinging_prices_do_not_undo_the_last_move():
    def priced(a, b):
        return Catalog("test", (instance_type("a", 4, 8, a), instance_type("b", 4, 8, b)))

    world = cluster(("a", pod("web", 3)), types=priced(2, 1).types)
    assert world.run(300, until=lambda: kinds(world) == ["b"])
    swung = priced(1, 2)
    world.cloud.catalog = lambda provisioner: swung
    world.run(3000)
    assert kinds(world) == ["b"]
    assert [each.code for each in world.decision.stays.values()] == ["WouldUndo"]
    world.run(1000)
    assert kinds(world) == ["a"]


def test_a_replacement_may_only_launch_as_something_that_pays():
    spot = replace(M, offerings=(*M.offerings, Offering("a", keys.SPOT, 0.7)))
    world = cluster(({keys.CAPACITY_TYPE: keys.ON_DEMAND}, pod("web", 3)), types=[spot, L])
    assert world.run(300, until=lambda: len(world.machines) == 2)
    (new,) = (each for each in world.machines.values() if each.replaces)
    assert [each.price for each in new.choices] == [0.7]


def test_min_values_are_not_given_up_for_a_saving():
    varied = owner(requirements=[require(keys.INSTANCE_TYPE, "Exists", min_values=2)])
    world = cluster(({}, pod("web", 1)), types=[M, L], owners=varied)
    cheap = Catalog("test", (S, M, L))
    world.cloud.catalog = lambda provisioner: cheap
    world.settle()
    assert kinds(world) == ["m"] and "minValues" in stays(world).message


def test_replacements_are_ready_before_the_first_eviction():
    world = cluster(("l", pod("web", 1)))
    phases = []

    def watch(action):
        if isinstance(action, EvictPod):
            phases.extend(each.status.phase for each in world.machines.values() if each.replaces)
        return True

    world.hooks.allow = watch
    world.settle()
    assert phases == [Phase.RESERVED] and kinds(world) == ["s"]


def test_a_limit_leaves_no_room_for_a_cheaper_node_beside_the_old_one():
    world = cluster(("l", pod("web", 1)), owners=owner(limits=limits(nodes=1)))
    world.settle()
    assert kinds(world) == ["l"] and stays(world).code == "LimitReached"


def test_a_replacement_that_never_joins_costs_no_eviction_and_is_not_bought_without_end():
    world = cluster(("l", pod("web", 1)))
    world.cloud.set_faults(never_register=1000)
    world.run(86_400)
    assert not world.tally.evicted and all_running(world)
    assert world.kubelets.started <= 16


def test_a_move_is_given_up_when_new_pods_take_its_room():
    world = cluster(
        ("m", pod("a", 2, do_not_disrupt=True)), ("m", *[pod("b", 0.9, labels={"app": "b"})] * 2), types=[M]
    )
    world.protect(selector(app="b"), max_unavailable=1)
    assert world.run(300, until=lambda: world.tally.evicted)
    seat(world, pod("newcomer", 1), world.homes[0])
    world.run(60)
    assert (closed(world), world.kubelets.started, len(world.tally.evicted)) == ([], 0, 1)
    assert stays(world, 1).code == "RecentlyAbandoned" and all_running(world)


@pytest.mark.parametrize("sibling", [[], [("m", pod("b", 2), pod("c", 2, do_not_disrupt=True))]])
def test_a_successor_that_loses_its_gap_goes_back_and_nothing_is_bought(sibling):
    world = cluster(("m", pod("a", 2, do_not_disrupt=True)), ("m", pod("b", 2)), *sibling, types=[M])
    world.objects.timing.stop = 20

    def intrude(action):
        if isinstance(action, EvictPod | DetachPod):
            seat(world, pod("intruder", 1, do_not_disrupt=True), world.homes[0])
        return True

    world.hooks.allow = intrude
    world.settle()
    assert (sorted(world.nodes), world.kubelets.started) == (sorted(world.homes), 0)
    assert all_running(world)


def test_a_move_that_keeps_failing_is_tried_ever_more_rarely_and_never_given_up():
    world = cluster(("l", pod("web")))
    world.hooks.allow = lambda action: not isinstance(action, EvictPod | DetachPod)
    world.settings = Settings(timeouts=Timeouts(drain=20))
    world.run(20_000)
    assert world.kubelets.started == 4 and stays(world).code == "RecentlyAbandoned"
    world.hooks.allow = lambda action: True
    assert world.run(20_000, until=lambda: kinds(world) == ["s"])


def test_a_small_pod_does_not_take_the_only_gap_of_a_large_one():
    keep = {"do_not_disrupt": True}
    world = cluster(
        ("m", pod("a", 1, **keep)), ("m", pod("b", 3, **keep)), ("m", pod("aaa", 1), pod("zzz", 3)), types=[M]
    )
    world.hooks.arrange = reversed
    world.settle()
    assert (len(world.nodes), world.kubelets.started, len(world.tally.evicted)) == (2, 0, 2)


def test_stateful_pods_get_the_room_that_was_kept_for_them():
    database = pod("db", 1.5, owner=Owner("StatefulSet", "db"))
    world = cluster(("l", database), ("l", database, pod("full", 6.5)))
    world.objects.timing.stop = 25
    world.settle()
    assert (kinds(world), world.kubelets.started) == (["l", "s"], 1) and all_running(world)


def test_pods_below_the_priority_cut_off_keep_no_node():
    world = cluster(("m", pod("filler", 3, priority=-100)))
    world.settle()
    assert kinds(world) == []


def test_moves_work_without_steering_and_keep_their_replacement_while_it_is_empty():
    nodes = [("s", pod("app", 2, owner=Owner("StatefulSet", "app")))] * 4
    world = cluster(*nodes, types=[S, BULK], owners=owner(consolidate_after=5))
    world.objects.timing.stop = 25
    world.settings = Settings(steering=False)
    world.settle()
    assert (kinds(world), world.kubelets.started) == (["bulk"], 1) and all_running(world)


@pytest.mark.parametrize("step", [Step.PLANNED, Step.DRAINING])
def test_a_move_goes_on_after_a_crash(step):
    world = cluster(*[("s", pod(f"app-{n}", 2)) for n in range(4)], types=[S, BULK])
    records = lambda: (each.status.disruption for each in world.machines.values())  # noqa: E731
    assert world.run(300, until=lambda: any(each and each.step == step for each in records()))
    world.crash()
    world.settle()
    assert (kinds(world), world.kubelets.started, len(world.tally.evicted)) == (["bulk"], 1, 4)


def test_a_settled_cluster_is_not_searched_again(monkeypatch):
    app = {"app": "web"}
    world = cluster(*[("s", pod("web", 0.5, labels=app, anti_affinity=[term(keys.HOSTNAME, app)]))] * 4)
    world.settle()
    writes, solves = world.tally.writes, []
    monkeypatch.setattr(solver, "solve", solves.append)
    for _ in range(24):
        world.objects.store(world.nodes, world.nodes[world.homes[0]])  # a heartbeat
        world.run(300)
    assert (solves, world.tally.writes) == ([], writes)
    assert {each.code for each in world.decision.stays.values()} == {"NoSaving"}


@pytest.mark.parametrize("cpu", [0.3, 0.7, 1.1])
def test_the_bill_follows_a_deployment_down(cpu):
    web = pod("web", cpu, 1, labels={"app": "web"})

    def scaled(*sizes):
        world = World(Catalog("test", (*TYPES, instance_type("xl", 32, 64, 15))), owner(), daemon())
        world.protect(selector(app="web"), max_unavailable=2)
        for size in sizes:
            world.scale(web, size)
            world.settle()
        return world

    world = scaled(200, 30)
    assert world.cost_per_hour <= 1.05 * scaled(30).cost_per_hour and all_running(world)
    world.scale(web, 0)
    world.settle()
    assert not world.machines
