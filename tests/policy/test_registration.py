"""A new node is cordoned while it starts, reserved for its planned pods, and then opened."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.catalog import Catalog
from provisor.model.labels import Taint
from provisor.model.machines import Phase
from provisor.model.pods import Owner
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from provisor.policy.state import taints
from provisor.simulate import World
from tests.builders import (
    NOW,
    actions,
    bought,
    daemon,
    events,
    instance_type,
    pod,
    provisioner,
    running,
    snapshot,
    spread,
    term,
    with_status,
    written,
)
from tests.policy.disruption.scenes import owner

RESERVATION = Taint(keys.RESERVED, "machine")


def launched(**fields):
    """A Machine, and the Node that its kubelet has just registered."""
    machine, node, instance = running(age=0, **fields)
    machine = with_status(
        machine, phase=Phase.LAUNCHED, node="", registered_at=None, initialized_at=None, released_at=None
    )
    return machine, replace(node, taints=(Taint(keys.RESERVED),), finalizers=()), instance


def registered(**fields):
    machine, node, instance = running(age=0, **fields)
    machine = with_status(machine, phase=Phase.REGISTERED, initialized_at=None, released_at=None)
    return machine, taints.cordoned(node), instance


def reserved(name="machine", **fields):
    machine, node, instance = running(name, age=0, **fields)
    machine = with_status(machine, phase=Phase.RESERVED, released_at=None)
    return machine, taints.tainted(node, Taint(keys.RESERVED, name)), instance


def steered(decision):
    return {each.pod.name: each.machine for each in actions(decision, SteerPod)}


def test_a_new_node_swaps_its_reservation_for_a_cordon_and_gets_its_labels():
    owner = provisioner(labels={"node-role.kubernetes.io/ml": ""}, annotations={"note": "x"})
    machine, node, instance = launched(owner=owner)
    bare = replace(node, labels=type(node.labels)())
    after = written(decide(snapshot(owner, machine, bare, instance)), node)
    assert (after.unschedulable, after.taints, after.finalizers) == (True, (), (keys.FINALIZER,))
    assert after.labels == node.labels
    assert after.annotations["note"] == "x"


def test_an_instance_that_never_joins_is_given_up():
    machine, _, instance = launched()
    assert written(decide(snapshot(machine, instance, now=NOW + 899)), machine).deleted is None
    assert ("machine", "RegistrationTimeout") in events(decide(snapshot(machine, instance, now=NOW + 900)))


@pytest.mark.parametrize(
    ("change", "code"), [({"ready": False}, "NodeNotReady"), ({"taints": (Taint("cni"),)}, "StartupTaint")]
)
def test_a_starting_node_stays_cordoned_and_says_why(change, code):
    owner, web = provisioner(startup_taints=[Taint("cni")]), pod()
    machine, node, instance = registered(owner=owner, planned=[web])
    node = replace(node, **change)
    decision = decide(snapshot(owner, web, machine, node, instance))
    assert written(decision, node) == node
    assert written(decision, machine).status.reason.code == code
    assert not bought(decision)


def test_one_write_restores_the_reservation_and_lifts_the_cordon():
    machine, node, instance = registered()
    after = written(decide(snapshot(machine, node, instance)), node)
    assert (after.unschedulable, after.taints) == (False, (RESERVATION,))


def test_a_cordon_that_somebody_else_set_is_left():
    machine, node, instance = launched()
    adopted = written(decide(snapshot(machine, replace(node, unschedulable=True), instance)), node)
    after = written(decide(snapshot(machine, adopted, instance)), adopted)
    assert RESERVATION in after.taints
    assert after.unschedulable


def test_daemons_land_first_but_are_not_awaited_for_ever():
    machine, node, instance = registered()
    waiting = decide(snapshot(daemon("cni"), machine, node, instance))
    assert written(waiting, node).unschedulable
    landed = pod("cni-1", 0.1, node=node.name, owner=Owner("DaemonSet", "cni"))
    assert not written(decide(snapshot(daemon("cni"), landed, machine, node, instance)), node).unschedulable
    late = snapshot(daemon("cni"), written(waiting, machine), node, instance, now=NOW + 30)
    assert not written(decide(late), node).unschedulable


def test_only_planned_pods_are_let_in():
    planned, other = pod("planned", 4), pod("other", 4)
    decision = decide(snapshot(planned, other, reserved(planned=[planned])))
    assert steered(decision) == {"planned": "machine"}


def test_the_reservation_is_lifted_once_its_pods_are_bound_or_gone():
    here, gone = pod("here", node="machine"), pod("gone")
    machine, node, instance = reserved(planned=[here, gone])
    opened = written(decide(snapshot(here, machine, node, instance)), node)
    assert opened.taints == ()
    assert written(decide(snapshot(here, machine, opened, instance)), machine).status.phase == Phase.READY


def test_the_reservation_ends_at_a_deadline_counted_from_the_release():
    web = pod(reserved_for=["machine"])
    machine, node, instance = reserved(planned=[web])
    first = decide(snapshot(web, machine, node, instance, now=NOW + 500))
    assert written(first, node) == node
    second = decide(snapshot(web, written(first, machine), node, instance, now=NOW + 560))
    assert written(second, node).taints == ()
    assert ("pod", "ReservationExpired") in events(second)


def test_with_steering_off_no_pod_is_patched_and_the_node_opens_at_once():
    web = pod()
    machine, node, instance = reserved(planned=[web])
    decision = decide(snapshot(web, machine, node, instance, settings=Settings(steering=False)))
    assert not steered(decision)
    assert written(decision, node).taints == ()


def test_a_pod_waits_for_the_pod_that_its_affinity_needs():
    db = pod("db", labels={"app": "db"})
    web = pod("web", affinity=[term(keys.HOSTNAME, {"app": "db"})])
    things = reserved(planned=[db, web])
    assert steered(decide(snapshot(db, web, things))) == {"db": "machine"}
    assert steered(decide(snapshot(replace(db, node="machine"), web, things))) == {"web": "machine"}


def test_replicas_of_one_spread_are_let_in_together():
    rule = {"labels": {"app": "web"}, "spreads": [spread(keys.ZONE, {"app": "web"})]}
    one, two = pod("one", **rule), pod("two", **rule)
    decision = decide(
        snapshot(one, two, reserved("a", planned=[one]), reserved("b", zone="b", planned=[two]))
    )
    assert steered(decision) == {"one": "a", "two": "b"}


def test_pods_that_no_longer_fit_the_node_go_back_to_the_solver():
    small, large = pod("small", 1), pod("large", 3)
    machine, node, instance = reserved(planned=[small, large])
    intruder = pod("intruder", 2, node="machine")
    first = decide(snapshot(small, large, intruder, machine, node, instance))
    assert steered(first) == {"small": "machine"}
    [new] = bought(decide(snapshot(small, large, intruder, written(first, machine), node, instance)))
    assert [each.name for each in new.pods] == ["large"]


def test_a_node_that_joins_before_the_catalog_is_read_waits_for_the_labels_of_its_type():
    kind = instance_type("m", 4, 8, 2, labels={"family": "m"})
    machine, node, instance = launched(kind=kind)
    node = replace(node, labels=type(node.labels)())
    for _ in range(3):
        decision = decide(snapshot(machine, node, instance, catalogs={}))
        machine, node = written(decision, machine), written(decision, node)
    assert node.unschedulable and machine.status.reason.code == "WaitingForCatalog"
    opened = written(decide(snapshot(kind, machine, node, instance)), node)
    assert opened.labels["family"] == "m" and RESERVATION in opened.taints
    never = decide(snapshot(machine, node, instance, catalogs={}, now=NOW + 300))
    assert RESERVATION in written(never, node).taints


def test_a_label_that_a_daemon_removes_from_a_starting_node_is_not_put_back():
    owner = provisioner(labels={"needs-setup": "true"})
    machine, node, instance = registered(owner=owner)
    node = replace(
        node, labels=type(node.labels)({k: v for k, v in node.labels.items() if k != "needs-setup"})
    )
    assert written(decide(snapshot(owner, machine, node, instance)), node).labels == node.labels


def test_user_data_that_was_written_for_karpenter_leaves_no_taint_behind():
    machine, node, instance = launched()
    node = replace(node, taints=(Taint(keys.UNREGISTERED, effect="NoExecute"),))
    adopted = written(decide(snapshot(machine, node, instance)), node)
    assert keys.FINALIZER in adopted.finalizers and not adopted.taints


def test_a_device_that_comes_on_request_is_neither_awaited_nor_counted_on_where_nobody_asked():
    efa = "vpc.amazonaws.com/efa"
    kind = instance_type("p", 8, 32, 5, other={efa: 2}, on_request=(efa,))
    world = World(Catalog("test", (kind,)), owner(consolidate_after=None))
    for template in (pod("plain", 1), pod("train", 1, other={efa: 2})):
        world.scale(template, 1)
        world.settle()
    sizes = {
        each.name.partition("-")[0]: world.nodes[each.node].allocatable[efa] for each in world.pods.values()
    }
    assert sizes == {"plain": 0, "train": 2} and world.kubelets.started == 2
