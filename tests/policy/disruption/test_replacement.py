"""Drift, expiry, the cloud's notices and dead nodes."""

import pytest
from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.labels import Taint, Toleration
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from provisor.policy.provisioning.purchase import buy
from provisor.policy.state import Changes, Nominations
from tests.builders import M, limits, pod, problem, require, snapshot
from tests.policy.disruption.scenes import all_running, closed, cluster, edit, kinds, owner, stays

RELABELLED = Template(labels=FrozenMap({"release": "2"}))
FULL = ("m", pod("web", 4))


def longest_wait(world):
    """Settle, and return the longest that a pod was without a node."""
    waits = [0]
    world.objects.watchers.append(
        lambda old, new: old and not old.node and waits.append(world.now - old.created)
    )
    world.settle()
    return max(waits)


@pytest.mark.parametrize(
    "change",
    [
        lambda world: edit(world, template=RELABELLED),
        lambda world: edit(world, requirements=(require(keys.ZONE, "NotIn", "a"),)),
        lambda world: world.cloud.set_faults(image="v2"),
    ],
    ids=["template", "requirements", "image"],
)
def test_drifted_nodes_are_replaced_one_at_a_time_before_their_pods_are_evicted(change):
    world = cluster(types=[replace(M, image="v1")], owners=owner(budget=1))
    edit(world, requirements=(require(keys.ZONE, "In", "a"),))
    world.scale(pod("web", 4), 3)
    world.settle()
    old, most = set(world.nodes), []
    world.hooks.decided = lambda *_: most.append(len(closed(world)))
    change(world)
    assert longest_wait(world) < 5
    assert len(world.nodes) == 3 and not old & set(world.nodes) and all_running(world)
    assert (max(most), world.kubelets.started, len(world.tally.evicted)) == (1, 6, 3)


def test_a_replacement_bought_in_the_same_instant_as_its_node_has_its_own_name():
    plan = solver.solve(problem(pod()))
    changes = Changes(snapshot())
    again = Changes(snapshot())
    buy(Nominations(changes), changes, plan)
    buy(Nominations(again), again, plan, replaces=tuple(changes.cluster.machines))
    assert again.cluster.machines and again.cluster.machines.keys() != changes.cluster.machines.keys()


def test_weight_limits_and_disruption_settings_are_not_drift():
    world = cluster(FULL)
    world.add(owner(weight=5, limits=limits(nodes=9), consolidate_after=5))
    world.settle()
    assert list(world.nodes) == world.homes


def test_drift_that_a_replacement_does_not_cure_is_not_chased():
    world = cluster(FULL, types=[replace(M, image="v1")])
    promised = Catalog("test", (replace(M, image="v2"),))
    world.cloud.catalog = lambda provisioner: promised
    world.settle()
    assert world.kubelets.started == 1


def test_a_node_is_replaced_when_it_expires():
    world = cluster(FULL, owners=owner(expire_after=3600, consolidate_after=None))
    world.run(3500)
    assert world.kubelets.started == 0
    world.run(300)
    assert len(world.nodes) == 1 and list(world.nodes) != world.homes and all_running(world)


def test_a_drifted_node_waits_at_a_limit_and_says_so_unless_it_may_go_first():
    world = cluster(FULL, FULL, owners=owner(limits=limits(nodes=2)))
    edit(world, template=RELABELLED)
    world.settle()
    assert sorted(world.nodes) == sorted(world.homes)
    assert stays(world).code == "LimitReached"
    assert "has changed its labels" in stays(world).message and "removeFirst" in stays(world).message
    world.add(owner(limits=limits(nodes=2), labels={"release": "2"}, remove_first=True))
    assert not world.run(
        900, until=lambda: len(world.kubelets.live) > 2 or not any(p.ready for p in world.pods.values())
    )
    assert [each.labels["release"] for each in world.nodes.values()] == ["2", "2"] and all_running(world)


def test_a_node_does_not_go_first_if_nothing_could_take_its_pods():
    world = cluster(FULL, owners=owner(remove_first=True))
    edit(world, template=Template(taints=(Taint("dedicated"),)))
    world.settle()
    assert list(world.nodes) == world.homes and stays(world).code == "NoRoom"


@pytest.mark.parametrize(("grace", "replaced"), [(None, False), (600, True)])
def test_only_a_termination_grace_period_lets_drift_override_do_not_disrupt(grace, replaced):
    world = cluster(("m", pod("web", 4, do_not_disrupt=True)), owners=owner(termination_grace=grace))
    edit(world, template=RELABELLED)
    world.run(550)
    assert not world.tally.evicted and not world.tally.forced
    world.settle()
    assert (list(world.nodes) != world.homes, world.kubelets.started) == (replaced, int(replaced))
    assert all_running(world)


def test_a_termination_grace_period_does_not_let_a_saving_override_anything():
    world = cluster(("l", pod("web", do_not_disrupt=True)), owners=owner(termination_grace=60))
    world.settle()
    assert list(world.nodes) == world.homes


def test_a_pod_that_tolerates_every_taint_does_not_keep_a_move_going_for_ever():
    web = pod("web", tolerations=[Toleration(operator="Exists")])
    world = cluster(("l", web), ("s", web, pod("full", do_not_disrupt=True)))
    world.settle()
    assert kinds(world) == ["s", "s"] and all_running(world)


def test_an_interruption_starts_the_replacement_and_the_drain_together_past_every_budget():
    world = cluster(("m", *[pod("web", 2)] * 2), owners=owner(budget=0, paused=True), types=[M])
    world.cloud.interrupt(world.homes[0])
    assert world.run(15, until=lambda: world.tally.evicted and world.kubelets.started)
    world.settle()
    assert (world.kubelets.started, len(world.nodes)) == (1, 1) and all_running(world)


def test_an_advisory_notice_is_only_reported():
    world = cluster(FULL)
    world.cloud.interrupt(world.homes[0], "Rebalance")
    world.settle()
    assert list(world.nodes) == world.homes
    assert "CloudNotice" in [each.reason.code for each in world.tally.events]


def test_a_node_that_stays_not_ready_is_replaced_and_one_that_recovers_is_not():
    world = cluster(FULL, ("m", pod("other", 4, do_not_disrupt=True)))
    world.cloud.break_node(world.homes[0])
    world.run(200)
    world.cloud.break_node(world.homes[0], broken=False)
    world.cloud.break_node(world.homes[1])
    world.run(590)
    assert set(world.homes) <= set(world.nodes)
    world.settle()
    assert set(world.homes) & set(world.nodes) == {world.homes[0]} and all_running(world)


def test_nodes_are_not_replaced_while_much_of_the_cluster_is_not_ready():
    world = cluster(*[FULL] * 4)
    for name in world.homes[:2]:
        world.cloud.break_node(name)
    world.run(3500)
    assert set(world.homes) <= set(world.nodes)
    assert stays(world).code == "ClusterUnhealthy"
    world.run(600)
    assert set(world.homes) & set(world.nodes) == set(world.homes[2:]) and all_running(world)
