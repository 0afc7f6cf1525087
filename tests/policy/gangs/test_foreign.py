"""Beside a Volcano scheduler, and for Kueue's ProvisioningRequests."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model.actions import UpdateGroup, UpdateQueue
from provisor.model.groups import GroupStatus, PodGroup, PodSet, Source
from provisor.model.settings import Timeouts
from tests.builders import NOW, M, instance_type, limits, node, pod, pods, provisioner, resources
from tests.policy.gangs.stories import (
    DEFAULT,
    INQUEUE,
    bound,
    group,
    members,
    queue,
    runs,
    status,
    told,
    world,
)

GPUS = instance_type("g", 64, 256, 20, gpu=8)


def observing(*things, **settings):
    w = world(DEFAULT, observe_volcano=True, **settings)
    w.workloads.gate_gangs = False

    def writes_nothing(action):
        assert not isinstance(action, UpdateGroup | UpdateQueue)
        return True

    w.hooks.allow = writes_nothing
    w.add(*things)
    return w


def volcano(name="job", size=2, **fields):
    return [
        group(name, size, 8 * size, source=Source.VOLCANO, **fields),
        members(name, size, cpu=8, gates=()),
    ]


def test_an_observer_buys_only_once_volcano_has_enqueued_the_group():
    w = observing(volcano())
    w.run(60)
    assert not w.machines
    w.add(volcano(phase=INQUEUE)[0])
    assert w.run(60, until=lambda: len(bound(w)) == 2) and len(w.machines) == 2


def test_an_observer_applies_the_queue_s_cap_before_it_buys():
    capped = queue("default", source=Source.VOLCANO, capability=resources(24))
    w = observing(capped, volcano("a", phase=INQUEUE, age=1), volcano("b", phase=INQUEUE))
    w.settle()
    assert (len(bound(w, "a")), len(bound(w, "b")), len(w.machines)) == (2, 0, 2)


def test_an_observer_gives_half_a_gang_back_at_the_deadline():
    w = observing(types=[M, GPUS], timeouts=Timeouts(gang=100))
    w.cloud.set_faults(stock=(Stock("g", limit=0),))
    w.add(
        group(size=2, source=Source.VOLCANO, phase=INQUEUE),
        members(cpu=4, gates=()),
        members(prefix="gpu", cpu=62, gates=()),
    )
    assert not w.run(99, until=lambda: bound(w)) and len(w.machines) == 1
    w.run(30)
    assert not w.machines and not bound(w) and ("job", "StartTimeout") in told(w)


def test_an_observer_lifts_our_gate_at_once():
    w = observing(group(size=2, source=Source.VOLCANO), members())
    w.run(1)
    assert [each.gates for each in w.pods.values()] == [()]


def request(name="ask", count=2, created=NOW, buys=True, valid_for=None, **shape):
    sets = (PodSet("template", count, pod(**shape)),)
    return PodGroup(
        "default",
        name,
        count,
        source=Source.REQUEST,
        pod_sets=sets,
        uid=name,
        created=created,
        buys=buys,
        valid_for=valid_for,
    )


def consumers(name="ask", count=2, **shape):
    return pods(count, name, provisioning_request=name, **shape)


def placed(w):
    return [each for each in w.pods.values() if each.node and each.provisioning_request]


def test_a_request_is_provisioned_and_its_pods_take_the_room_that_was_kept():
    w = world(DEFAULT, node(cpu=8), request(count=3, cpu=8))
    assert not runs(w, "ask", within=25) and status(w, "ask").reason.code == "Starting"
    assert runs(w, "ask", within=15) and len(w.machines) == 2
    w.run(300)
    assert len(w.machines) == 2
    w.add(consumers(count=3, cpu=8))
    assert w.run(5, until=lambda: len(placed(w)) == 3)
    w.settle()
    assert len(w.cloud.records()) == 2 and status(w, "ask").reason.code == "BookingExpired"
    assert not [name for name, _ in told(w) if name.startswith("template")]


def test_other_pods_get_no_part_of_a_booked_machine():
    w = world(DEFAULT, request(cpu=8))
    assert runs(w, "ask")
    w.add(pod("web", cpu=8))
    w.run(60)
    assert len(w.machines) == 3


def test_pods_that_come_before_the_request_is_met_are_not_bought_for_twice():
    w = world(DEFAULT, request(cpu=8), consumers(cpu=8))
    assert w.run(60, until=lambda: len(placed(w)) == 2) and len(w.cloud.records()) == 2


def test_pods_of_a_group_may_consume_a_request():
    w = world(DEFAULT, request(cpu=8))
    assert runs(w, "ask")
    w.add(group(size=2, cpu=16), consumers(cpu=8, group="job"))
    assert runs(w, within=10) and len(w.cloud.records()) == 2


def test_pods_of_a_request_that_is_gone_are_bought_for_like_any_others():
    w = world(DEFAULT, consumers(cpu=8))
    assert w.run(60, until=lambda: len(placed(w)) == 2)


def test_a_booking_that_nobody_uses_expires_with_its_machines():
    w = world(DEFAULT, request(cpu=8))
    assert runs(w, "ask")
    w.run(630)
    assert status(w, "ask").phase == "Completed" and not w.machines


def test_a_booking_shrinks_as_its_pods_bind():
    w = world(provisioner(limits=limits(nodes=1)), types=[GPUS])
    for names in ("abcd", "efgh"):
        w.add([request(name, 1, w.now, gpu=1) for name in names])
        assert all(runs(w, name, within=60 if name < "e" else 5) for name in names)
        w.add([consumers(name, 1, gpu=1) for name in names])
        w.run(60)
    w.add(request("ninth", 1, w.now, gpu=1))
    assert not runs(w, "ninth", within=60) and len(placed(w)) == 8


def test_a_request_that_cannot_be_met_fails_in_bounded_time():
    w = world(DEFAULT, request(cpu=8, valid_for=100), request("huge", cpu=99))
    w.cloud.set_faults(stock=(Stock(limit=0),))
    w.run(99)
    assert (status(w, "ask").phase, status(w, "huge").phase) == ("Inqueue", "Failed")
    w.run(2)
    assert (status(w, "ask").phase, status(w, "ask").reason.code) == ("Failed", "StartTimeout")


@pytest.mark.parametrize(("count", "phase"), [(2, "Running"), (3, "Inqueue")])
def test_a_check_of_capacity_buys_nothing(count, phase):
    w = world(
        DEFAULT,
        node(),
        request(count=count, buys=False, cpu=2),
        request("second", 1, NOW + 1, False, cpu=5 - count),
    )
    w.run(60)
    assert (status(w, "ask").phase, w.machines) == (phase, {})
    assert status(w, "second").phase != phase


def test_a_request_waits_for_its_template():
    w = world(DEFAULT, replace(request(), pod_sets=(PodSet("late", 2),), status=GroupStatus()))
    w.run(30)
    assert "PodTemplate late does not exist" in status(w, "ask").reason.message and not w.machines
