"""Pods leave by themselves: new ones avoid the nodes that we want back, and ReplicaSets shrink there."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import SetDeletionCost, UpdateNode
from provisor.model.settings import Settings
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from provisor.policy.disruption.deletion_costs import deletion_order
from provisor.policy.state import Cluster
from provisor.policy.state.taints import has_taint
from tests.builders import M, node, pod, snapshot, spread
from tests.policy.disruption.scenes import all_running, cluster, edit, owner

WEB, KEPT = pod("web"), pod("kept", do_not_disrupt=True)


def patient(*nodes, zones="a", **policy):
    """Machines of 4 CPU, with evictions so dear that none is made."""
    places = [{keys.ZONE: zones[n % len(zones)]} for n in range(len(nodes))]
    layout = [(place, *pods) for place, pods in zip(places, nodes, strict=True)]
    world = cluster(*layout, types=[M], owners=owner(eviction_price=1000, **policy))
    world.run(60)
    return world


def avoided(world):
    return [n for n, home in enumerate(world.homes) if has_taint(world.nodes[home], keys.RECLAIMING)]


def costs(world):
    return [each.our_deletion_cost for each in world.pods.values()]


def writes(world, kind):
    made = []
    world.hooks.allow = lambda action: made.extend([action] * isinstance(action, kind)) or True
    return made


def test_a_deployment_that_shrinks_empties_whole_nodes_with_no_eviction():
    world = patient(*[[WEB, WEB, pod("api"), pod("api")]] * 6)
    world.scale(WEB, 6)
    world.scale(pod("api"), 6)
    world.run(300)
    assert (len(world.nodes), world.tally.evicted) == (3, [])


def test_without_steering_no_pod_is_patched():
    world = cluster(*[("m", WEB, WEB)] * 3, types=[M], owners=owner(eviction_price=1000))
    world.settings = Settings(steering=False)
    made = writes(world, SetDeletionCost)
    world.run(300)
    assert not made


def test_each_pod_is_written_at_most_once_and_a_settled_cluster_not_at_all():
    world = patient(*[[WEB] * 4] * 3, paused=True)
    made = writes(world, SetDeletionCost | UpdateNode)
    edit(world, disruption=owner(eviction_price=1000).disruption)
    world.run(6 * 3600)
    assert len(made) == len({each.pod.uid for each in made}) == 8


def test_a_users_own_cost_is_kept_and_ours_make_way():
    world = patient([WEB] * 4, [WEB] * 4)
    assert any(costs(world))
    chosen = next(iter(world.pods))
    world.objects.edit_pod(chosen, has_deletion_cost=True, our_deletion_cost=0)
    made = writes(world, SetDeletionCost)
    world.run(60)
    assert not any(costs(world)) and chosen not in {each.pod.uid for each in made}


@pytest.mark.parametrize("seed", range(30))
def test_no_cut_of_the_order_unbalances_the_zones_or_leaves_the_last_two_together(seed):
    draw, own = random.Random(seed), [spread(keys.ZONE, {})] * (seed % 2)
    zones = "abc"[: 1 + seed % 3]
    nodes = [node(f"n{n}", zone=zones[n % len(zones)]) for n in range(6)]
    pods = [pod(f"p{n}", node=nodes[n % 6].name, spreads=own) for n in range(6 * draw.randint(1, 5))]
    ranks = {each.name: rank for rank, each in enumerate(draw.sample(nodes, 6))}
    order = deletion_order(Cluster(snapshot(nodes, pods)), pods, ranks)
    assert sorted(each.name for each in order) == sorted(each.name for each in pods)
    assert ranks[order[0].node] == 0 and order[-1].node != order[-2].node
    for left in range(1, len(pods)):
        counts = Counter(zones[int(each.node[1]) % len(zones)] for each in order[-left:])
        skew = max(counts.values()) - min(counts[zone] for zone in zones)
        assert skew <= (1 if own else max(1, left // 4 + 1))


def test_new_pods_avoid_the_emptiest_node_while_the_others_have_room():
    world = patient([KEPT] * 2, [WEB] * 2, [pod("lone")])
    assert avoided(world) == [2]
    world.scale(pod("new"), 4)
    world.run(0)
    assert len(world.objects.pods_on(world.homes[2])) == 1
    world.scale(pod("new"), 7)
    world.run(60)
    assert all_running(world) and not (world.kubelets.started or avoided(world))


@pytest.mark.parametrize(
    "world",
    [
        lambda: patient([KEPT] * 4, [WEB] * 4, [pod("lone")]),
        lambda: patient([WEB], [WEB]),
        lambda: patient([WEB], [WEB], [WEB], zones="abc"),
        lambda: patient([KEPT], [KEPT], [KEPT]),
        lambda: patient([WEB], [WEB], [WEB], consolidate_after=None),
    ],
    ids=["no room elsewhere", "two nodes", "one in each zone", "guarded", "consolidation off"],
)
def test_a_node_that_is_not_going_to_go_is_not_avoided(world):
    assert not avoided(world())


def test_pausing_takes_the_taints_and_the_costs_back():
    world = patient([WEB], [WEB], [WEB])
    assert avoided(world) and any(costs(world))
    world.settings = Settings(paused=True)
    world.changed()
    world.run(60)
    assert not avoided(world) and not any(costs(world))


def test_a_roll_of_half_empty_nodes_evicts_each_pod_once():
    nodes = [("m", pod(f"a{n}"), pod(f"b{n}")) for n in range(6)]
    world = cluster(*nodes, owners=owner(consolidate=False), types=[M])
    edit(world, template=replace(Template(), labels=FrozenMap({"release": "2"})))
    world.settle()
    assert set(Counter(each.owner.name for each in world.tally.evicted).values()) == {1}
    assert len(world.tally.evicted) == 12 and not set(world.homes) & set(world.nodes)


def test_no_cost_is_written_while_a_burst_waits_for_its_machines():
    world = patient(*[[WEB, WEB, KEPT]] * 2, [WEB] * 4, [WEB] * 4)
    world.scale(pod("burst", 0.5), 150)
    world.run(5)
    made = writes(world, SetDeletionCost)
    world.run(600, until=lambda: sum(not each.node for each in world.pods.values()) <= 100)
    assert not made
    world.run(120)
    assert made


def test_costs_do_not_wait_for_ever_for_pods_that_never_bind():
    world = patient([WEB] * 4, [KEPT])
    stuck = pod("stuck", 0, selected_node=world.homes[0], gates=("example.com/never",))
    world.add([replace(stuck, name=f"stuck-{n}", uid=f"stuck-{n}") for n in range(101)])
    world.run(30)
    made = writes(world, SetDeletionCost)
    world.scale(WEB, 8)
    world.run(400)
    assert not made
    world.run(400)
    assert made
