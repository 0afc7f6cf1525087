"""A deleted Machine is drained, then terminated, and only then let go."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import DeletePod, EvictPod, RefreshPods, Terminate
from provisor.model.cluster import Ref, Unreadable
from provisor.model.instances import CloudView, InstanceState, Notice
from provisor.model.labels import Toleration
from provisor.model.machines import Phase
from provisor.model.pods import Owner
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.policy.state import taints
from tests.builders import NOW, actions, bought, events, pod, provisioner, running, snapshot, written


def draining(**fields):
    machine, node, instance = running(deleted=NOW, **fields)
    return machine, taints.tainted(node, taints.DISRUPTED_TAINT), instance


def evicted(decision):
    return sorted(each.pod.name for each in actions(decision, EvictPod))


def on_node(name, **fields):
    return pod(name, 0.5, node="machine", **fields)


def test_the_node_is_tainted_before_any_eviction():
    machine, node, instance = running(deleted=NOW)
    decision = decide(snapshot(on_node("web"), machine, node, instance))
    assert taints.DISRUPTED_TAINT in written(decision, node).taints
    assert not actions(decision, EvictPod | Terminate)


def test_room_for_the_successors_is_bought_once_while_the_pods_leave():
    web, things = on_node("web"), draining()
    [new] = bought(decide(snapshot(web, things)))
    assert not bought(decide(snapshot(web, things, new)))


def test_critical_pods_leave_last_and_daemons_stay():
    web = on_node("web", owner=Owner("StatefulSet", "web"))
    dns = on_node("dns", priority=2_000_000_000, owner=Owner("StatefulSet", "dns"))
    cni = on_node("cni", owner=Owner("DaemonSet", "cni"))
    assert evicted(decide(snapshot(web, dns, cni, draining()))) == ["web"]
    assert evicted(decide(snapshot(dns, cni, draining()))) == ["dns"]


def test_a_pod_that_tolerates_everything_is_evicted_once_and_not_chased():
    everywhere = {"tolerations": [Toleration(operator="Exists")]}
    old, back = on_node("old", **everywhere), on_node("back", created=NOW + 1, **everywhere)
    assert evicted(decide(snapshot(old, back, draining(), now=NOW + 2))) == ["old"]


def test_do_not_disrupt_blocks_the_drain_and_says_so():
    decision = decide(snapshot(on_node("train", do_not_disrupt=True), draining(), now=NOW + 86_400))
    assert not actions(decision, EvictPod | DeletePod | Terminate)
    assert ("machine", "DrainBlocked") in events(decision)


def test_a_termination_grace_period_overrides_it_and_leaves_the_pod_its_own_grace():
    owner, train = provisioner(termination_grace=100), on_node("train", do_not_disrupt=True)
    things = owner, train, draining(owner=owner)
    assert not actions(decide(snapshot(things, now=NOW + 69)), DeletePod)
    assert actions(decide(snapshot(things, now=NOW + 70)), DeletePod) == [DeletePod(train, 30)]
    assert actions(decide(snapshot(things, now=NOW + 100)), Terminate)


def test_the_clouds_deadline_overrides_it_too():
    machine, node, instance = draining()
    train = on_node("train", do_not_disrupt=True)
    cloud = CloudView(
        FrozenMap({instance.id: instance}), NOW, notices=(Notice(instance.id, "Spot", NOW + 20),)
    )
    assert actions(decide(snapshot(train, machine, node, cloud=cloud)), DeletePod) == [DeletePod(train, 20)]


def test_an_empty_node_is_read_afresh_under_its_taint_before_it_is_terminated():
    machine, node, instance = draining()
    before_the_taint = {node.name: replace(node, taints=())}
    for refreshed in ({}, before_the_taint):
        decision = decide(snapshot(machine, node, instance, refreshed=refreshed))
        assert actions(decision, RefreshPods | Terminate) == [RefreshPods(node.name)]
    decision = decide(snapshot(machine, node, instance, refreshed={node.name: node}))
    assert actions(decision, Terminate) == [Terminate(instance.id)]


def test_a_pod_that_cannot_be_read_keeps_its_node():
    machine, node, instance = draining()
    opaque = Unreadable(Ref("Pod", "odd", "default"), "bad quantity", node.name)
    decision = decide(snapshot(machine, node, instance, refreshed={node.name: node}, unreadable=[opaque]))
    assert not actions(decision, Terminate)


def test_the_machine_outlives_its_instance_and_its_node():
    machine, node, instance = draining()
    alive = decide(snapshot(machine, node, instance, refreshed={node.name: node}))
    assert written(alive, machine).finalizers == (keys.FINALIZER,)
    ended = replace(instance, state=InstanceState.TERMINATED)
    with_node = decide(snapshot(machine, node, ended))
    assert written(with_node, node).deleted == NOW
    assert written(with_node, machine).finalizers == (keys.FINALIZER,)
    assert written(decide(snapshot(machine, ended)), machine).finalizers == ()


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda m, n, i: (provisioner(deleted=NOW), m, n, i), "ProvisionerDeleted"),
        (lambda m, n, i: (provisioner("other"), m, n, i), "ProvisionerDeleted"),
        (lambda m, n, i: (m, replace(n, deleted=NOW), i), "NodeDeleted"),
        (lambda m, n, i: (m, i), "NodeDeleted"),
        (lambda m, n, i: (m, n, replace(i, state=InstanceState.STOPPED)), "InstanceGone"),
        (lambda m, n, i: (m, replace(n, ready=False, ready_changed=NOW)), "InstanceGone"),
    ],
)
def test_a_machine_goes_with_its_provisioner_node_or_instance(change, code):
    assert ("machine", code) in events(decide(snapshot(change(*running()))))


@pytest.mark.parametrize(
    "fields",
    [
        {"provisioners": [], "unreadable": [Unreadable(Ref("Provisioner", "default"), "bad")]},
        {"nodes": [], "unreadable": [Unreadable(Ref("Node", "machine"), "bad")]},
        {"cloud": CloudView()},
        {"cloud": CloudView(listed_at=NOW)},  # as from the wrong region: the Node still reports
    ],
)
def test_what_cannot_be_seen_is_not_taken_for_gone(fields):
    machine, node, instance = running()
    decision = decide(snapshot(pod(cpu=4, node="machine"), machine, node, instance, **fields))
    assert written(decision, machine).deleted is None
    assert written(decision, machine).status.phase == Phase.READY


def test_volumes_are_given_a_while_to_be_detached():
    machine, node, instance = draining()
    things, fresh = (machine, replace(node, attached_volumes=1), instance), {node.name: node}
    assert not actions(decide(snapshot(things, refreshed=fresh)), Terminate)
    assert actions(decide(snapshot(things, refreshed=fresh, now=NOW + 600)), Terminate)


def test_load_balancers_are_given_a_while_to_stop_sending_unless_the_node_is_dead():
    machine, node, instance = draining()

    def ends(node, now):
        view = snapshot(machine, node, instance, refreshed={node.name: node}, load_balanced=True, now=now)
        return bool(actions(decide(view), Terminate))

    assert (ends(node, NOW + 29), ends(node, NOW + 30)) == (False, True)
    assert ends(replace(node, ready=False), NOW + 1)


@pytest.mark.parametrize("shutting_down", [True, False])
def test_pods_and_the_node_stay_while_the_instance_may_still_run_them(shutting_down):
    machine, node, instance = draining()
    ending = replace(instance, state=InstanceState.TERMINATED, shutting_down=shutting_down)
    database = on_node("db", owner=Owner("StatefulSet", "db"), deleted=NOW)
    decision = decide(snapshot(database, machine, replace(node, ready=False), ending))
    assert bool(actions(decision, DeletePod)) != shutting_down
    assert written(decision, machine).finalizers or not shutting_down


def test_the_clouds_reason_for_an_instances_end_reaches_the_machine():
    machine, node, instance = running()
    ended = replace(instance, state=InstanceState.TERMINATED, state_reason="the KMS key is disabled")
    reason = written(decide(snapshot(machine, node, ended)), machine).status.reason
    assert reason.message.endswith("is terminated: the KMS key is disabled")
