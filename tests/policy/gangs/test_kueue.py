"""What Kueue does around a ProvisioningRequest, played by hand."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import UpdateMachine, UpdateNode
from provisor.model.catalog import Offering
from provisor.model.machines import Phase
from tests.builders import L, pods, provisioner
from tests.policy.disruption.scenes import owner
from tests.policy.gangs.stories import DEFAULT, runs, status, world
from tests.policy.gangs.test_foreign import consumers, placed, request


def tainted(w):
    return [each.name for each in w.nodes.values() if any(t.key == keys.RESERVED for t in each.taints)]


def placed_by_topology(w, count=2):
    """Kueue names each pod's node, among those without a taint, before it creates the pods."""
    free = [name for name in w.nodes if name not in tainted(w)]
    assert len(free) >= count
    for each, name in zip(consumers(count=count, cpu=8), free, strict=False):
        w.add(replace(each, spec=replace(each.spec, node_selector=type(each.labels)({keys.HOSTNAME: name}))))


@pytest.mark.parametrize(("annotation", "wait"), [("*", 0), ("", 11)])
def test_the_nodes_of_a_request_that_kueue_places_are_opened_and_kept(annotation, wait):
    w = world(
        owner(consolidate_after=10), replace(request(cpu=8, kueue_topology=annotation), from_kueue=True)
    )
    assert runs(w, "ask")
    w.run(wait)
    assert not tainted(w)
    w.run(300)
    placed_by_topology(w)
    assert w.run(5, until=lambda: len(placed(w)) == 2) and w.kubelets.started == 2


def warm(count):
    w = world(owner(consolidate_after=None), pods(count, "warm", cpu=8), types=[L])
    w.run(120)
    w.delete(list(w.pods.values()))
    w.run(5)
    return w


@pytest.mark.parametrize("lost", [None, UpdateNode, UpdateMachine])
def test_two_requests_on_nodes_that_exist_each_get_the_room_that_was_booked(lost):
    w, losses = warm(3), [True, True]
    w.hooks.allow = lambda action: not (lost and isinstance(action, lost) and losses and losses.pop())
    w.add(request("halves", 2, w.now, cpu=4), request("wholes", 2, w.now, cpu=8))
    assert runs(w, "halves", within=20) and runs(w, "wholes", within=20)
    w.add(consumers("halves", cpu=4))
    w.run(3)
    w.add(consumers("wholes", cpu=8))
    assert w.run(5, until=lambda: len(placed(w)) == 4) and w.kubelets.started == 3
    w.run(5)
    assert not tainted(w) and {each.status.phase for each in w.machines.values()} == {Phase.READY}


@pytest.mark.parametrize("halfway", [False, True])
def test_a_node_that_was_reserved_again_is_opened_when_the_request_goes(halfway):
    w = warm(1)
    w.hooks.allow = lambda action: not (halfway and isinstance(action, UpdateMachine))
    w.add(ask := request(count=1, created=w.now, cpu=8))
    w.run(5)
    assert tainted(w)
    w.delete(ask)
    w.hooks.allow = lambda action: True
    w.run(10)
    assert not tainted(w) and [each.status.phase for each in w.machines.values()] == [Phase.READY]


def test_a_request_is_met_though_its_nodes_cannot_be_tainted():
    w = warm(1)
    w.hooks.refuse = lambda write: "no" if isinstance(write, UpdateNode) else None
    w.add(request(count=1, created=w.now, cpu=8))
    assert runs(w, "ask", within=40)


@pytest.mark.parametrize("key", [keys.ZONE, keys.CAPACITY_TYPE])
def test_a_request_can_ask_for_one_zone_or_one_capacity_type(key):
    kind = replace(L, offerings=(Offering("a", keys.SPOT, 1), Offering("b", price=4)))
    w = world(provisioner(), replace(request(count=3, cpu=8), uniform=(key,)), types=[kind])
    w.cloud.set_faults(stock=(Stock(zone="a", limit=2),))
    assert runs(w, "ask")
    w.add(consumers(count=3, cpu=8))
    assert w.run(5, until=lambda: len(placed(w)) == 3)
    assert len({w.nodes[each.node].labels[key] for each in placed(w)}) == 1


@pytest.mark.parametrize("in_stock", [1, 2])
def test_a_request_for_one_zone_leaves_an_idle_node_where_the_rest_cannot_be_had(in_stock):
    kind = replace(L, offerings=(Offering("a", price=1), Offering("b", price=4)))
    w = world(owner(consolidate_after=None), pods(1, "warm", cpu=8), types=[kind])
    w.cloud.set_faults(stock=(Stock(zone="a", limit=in_stock),))
    w.run(120)
    w.delete(list(w.pods.values()))
    w.add(replace(request(count=3, created=w.now, cpu=8), uniform=(keys.ZONE,)))
    assert runs(w, "ask", within=150)
    assert status(w, "ask").uniform == {keys.ZONE: "b"}
    assert sorted(each.labels[keys.ZONE] for each in w.nodes.values()) == ["a", "b", "b", "b"]


def test_a_request_that_no_zone_can_hold_gives_up_its_idle_node_and_comes_to_rest():
    w = warm(1)
    w.cloud.set_faults(stock=(Stock(limit=1),))
    w.add(replace(request(count=3, created=w.now, cpu=8), uniform=(keys.ZONE,)))
    w.run(30)
    before = status(w, "ask")
    assert before.reason.code == "NoRoom" and not before.booked
    w.hooks.allow = lambda action: pytest.fail(f"{action} was done")
    w.run(30)


@pytest.mark.parametrize(("ending", "machines"), [(20, 2), (3600, 4)])
def test_the_nodes_of_kueues_victims_are_reused_unless_they_take_too_long(ending, machines):
    w = world(DEFAULT, low := request("low", cpu=8))
    assert runs(w, "low")
    w.add(consumers("low", cpu=8, grace_period=ending))
    w.run(600)
    w.objects.timing.stop = ending
    w.delete(low, placed(w))
    w.add(request("high", created=w.now, cpu=8))
    w.run(10)
    assert "pods that are ending" in status(w, "high").reason.message
    assert runs(w, "high", within=160) and w.kubelets.started == machines
