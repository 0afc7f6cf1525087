"""Which pods are bought for, and that none is bought for twice."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Ref, Unreadable
from provisor.model.pods import Owner
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from tests.builders import (
    NOW,
    S,
    bought,
    events,
    limits,
    machine,
    node,
    pod,
    pods,
    provisioner,
    running,
    snapshot,
    term,
)


def test_a_pending_pod_gets_the_cheapest_machine_and_an_event():
    decision = decide(snapshot(pod(cpu=3)))
    [new] = bought(decision)
    assert (new.choices[0].instance_type, [each.name for each in new.pods]) == ("m", ["pod"])
    assert events(decision) == [("pod", "Nominated")]


def test_the_same_snapshot_gives_the_same_decision():
    assert decide(snapshot(pods(20, cpu=1.5))) == decide(snapshot(pods(20, cpu=1.5)))


def test_nothing_is_bought_while_the_batch_window_is_open():
    assert not bought(decide(snapshot(pod(), window_closed=False)))


def test_a_dry_run_plans_and_asks_for_nothing():
    decision = decide(snapshot(pod(), dry_run=True))
    assert (decision.plan.cost, decision.actions) == (1, ())


@pytest.mark.parametrize(
    "fields",
    [
        {"gates": ["example.com/quota"]},
        {"unschedulable": False},
        {"deleted": NOW},
        {"phase": "Failed"},
        {"owner": Owner("DaemonSet", "cni")},
        {"priority": -11},
        {"unmodelled": ["resourceClaims"]},
    ],
)
def test_nothing_is_bought_for_a_pod_that_a_machine_would_not_help(fields):
    assert not bought(decide(snapshot(pod(**fields))))


def test_a_preempting_pod_keeps_its_room_and_is_demand_only_if_it_never_binds():
    things = (
        node(cpu=4),
        pod("victim", 4, node="node", deleted=NOW),
        pod(cpu=4, nominated="node", created=NOW),
    )
    assert not bought(decide(snapshot(things)))
    assert len(bought(decide(snapshot(things, now=NOW + 120)))) == 1


def test_spare_room_on_a_machine_in_flight_is_filled_first():
    first = pod("first", 3)
    assert not bought(decide(snapshot(first, machine(planned=[first]), pod("second", 1))))


def test_one_pod_that_fits_nothing_is_told_so_and_stops_no_other():
    decision = decide(snapshot(pod("huge", 64), pod("web")))
    assert len(bought(decision)) == 1
    assert [each.pod.name for each in decision.plan.unplaced] == ["huge"]
    assert ("huge", decision.plan.unplaced[0].reason.code) in events(decision)


def test_a_provisioner_that_is_not_ready_buys_nothing():
    [new] = bought(decide(snapshot(provisioner("bad", weight=9, problem="no subnet"), provisioner(), pod())))
    assert new.provisioner == "default"


def test_pod_affinity_remembers_machines_that_are_still_booting():
    pair = pods(2, cpu=1.5, labels={"app": "a"}, affinity=[term(keys.ZONE, {"app": "a"})])
    new = bought(decide(snapshot(pair, S)))
    assert len(new) == 2
    [zone] = {choice.zone for each in new for choice in each.choices}
    for second in range(1, 11):
        assert not bought(decide(snapshot(pair, new, S, now=NOW + second)))
    [third] = bought(decide(snapshot(pair, replace(pair[0], name="third", uid="third"), new, S)))
    assert {choice.zone for choice in third.choices} == {zone}


@pytest.mark.parametrize("registered", [True, False])
def test_a_node_limit_holds_within_one_batch(registered):
    earlier = [
        [running(name, S), pod(name, 2, node=name)]
        if registered
        else [machine(name, S, planned=[pod(name, 2)]), pod(name, 2)]
        for name in ("one", "two")
    ]
    decision = decide(snapshot(provisioner(limits=limits(nodes=3)), S, earlier, pods(5, cpu=2)))
    assert len(bought(decision)) == 1
    assert [each.reason.code for each in decision.plan.unplaced] == ["LimitReached"] * 4


def test_the_cluster_wide_cap_counts_every_provisioner():
    other = provisioner("other")
    things = (
        provisioner(),
        other,
        S,
        running("one", S, owner=other),
        pod("busy", 2, node="one"),
        pods(5, cpu=2),
    )
    assert len(bought(decide(snapshot(things, settings=Settings(limits=limits(cost=3)))))) == 2


def test_under_a_limit_nothing_is_bought_while_a_machine_cannot_be_read():
    blind = [Unreadable(Ref("Machine", "odd"), "bad")]
    assert not bought(decide(snapshot(provisioner(limits=limits(nodes=5)), pod(), unreadable=blind)))
