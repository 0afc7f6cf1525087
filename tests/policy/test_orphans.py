"""What is ours and has lost its Machine is removed, and nothing else is."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import EvictPod, Terminate, UpdateNode
from provisor.model.cluster import Ref, Unreadable
from provisor.model.instances import CloudView, InstanceState
from provisor.model.labels import Toleration
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.policy.state import taints
from tests.builders import NOW, actions, bought, limits, node, pod, provisioner, running, snapshot, written


def test_an_instance_with_no_machine_is_terminated_once_it_is_old_enough():
    assert not actions(decide(snapshot(running(age=29)[2])), Terminate)
    assert actions(decide(snapshot(running(age=30)[2])), Terminate) == [Terminate("i-machine", orphan=True)]


def test_an_orphan_that_runs_pods_is_drained_first():
    _, its_node, instance = running()
    tainted = taints.tainted(its_node, taints.DISRUPTED_TAINT)
    web = pod(node="machine")
    assert actions(decide(snapshot(web, tainted, instance)), EvictPod | Terminate) == [EvictPod(web)]


def test_an_orphan_counts_against_the_limits_until_it_is_gone():
    assert not bought(decide(snapshot(provisioner(limits=limits(nodes=1)), running()[2], pod())))


@pytest.mark.parametrize("kind", ["Machine", "Node"])
def test_nothing_is_swept_on_half_the_picture(kind):
    decision = decide(snapshot(running()[2], unreadable=[Unreadable(Ref(kind, "odd"), "bad")]))
    assert not actions(decision, Terminate)


def test_nothing_is_swept_before_a_complete_listing():
    _, its_node, instance = running()
    cloud = CloudView(FrozenMap({instance.id: instance}))
    assert not actions(decide(snapshot(its_node, cloud=cloud)), Terminate | UpdateNode)


def test_a_node_that_was_handed_over_is_left_alone():
    _, its_node, instance = running()
    kept = replace(its_node, annotations=FrozenMap({keys.KEPT: "true"}))
    assert not actions(decide(snapshot(kept, instance)), Terminate | UpdateNode)


def test_the_node_of_a_terminated_orphan_is_deleted():
    _, its_node, instance = running()
    decision = decide(snapshot(its_node, replace(instance, state=InstanceState.TERMINATED)))
    assert written(decision, its_node).deleted == NOW


@pytest.mark.parametrize("labels", [{}, {keys.PROVISIONER: "default"}])
def test_a_foreign_node_is_never_touched_even_if_it_is_dead_and_wears_our_label(labels):
    foreign = node(labels=labels, ready=False, provider_id="other:///x")
    assert not actions(decide(snapshot(foreign)), Terminate | UpdateNode)


def test_the_drain_of_an_orphan_has_a_beginning_so_that_its_waits_end():
    _, its_node, instance = running()
    its_node = replace(its_node, attached_volumes=1)
    its_node = written(decide(snapshot(its_node, instance)), its_node)
    back = pod(node="machine", created=NOW + 1, tolerations=[Toleration(operator="Exists")])

    def steps(after):
        things = snapshot(back, its_node, instance, refreshed={"machine": its_node}, now=NOW + after)
        return actions(decide(things), EvictPod | Terminate)

    assert steps(599) == []
    assert steps(600) == [Terminate("i-machine", orphan=True)]
