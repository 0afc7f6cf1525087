"""Each Machine gets at most one instance, whatever is lost or repeated on the way."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import Launch, Terminate, UpdateProvisioner
from provisor.model.catalog import Scope
from provisor.model.instances import CloudView, Failure, FailureKind, Instance, InstanceState, LaunchResult
from provisor.model.labels import Taint
from provisor.model.machines import Batch, Phase
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.policy.state import taints
from tests.builders import (
    NOW,
    L,
    S,
    actions,
    bought,
    events,
    machine,
    pod,
    pods,
    provisioner,
    running,
    snapshot,
    with_status,
    written,
)

PAIR = Batch("call", 2)
LOST = LaunchResult(failures=(Failure(FailureKind.UNKNOWN, "Timeout"),))


def instance(name, launch="call"):
    return Instance(name, launch, "default", "m", "a", keys.ON_DEMAND, f"fake:///{name}", NOW)


def answered(result, listed_at=NOW):
    return CloudView(listed_at=listed_at, launches=FrozenMap({"call": result}))


def pair(**fields):
    return [machine(name, batch=PAIR, **fields) for name in ("one", "two")]


def test_a_machine_is_stored_before_it_is_launched():
    decision = decide(snapshot(pod()))
    assert len(bought(decision)) == 1
    assert not actions(decision, Launch)


def test_like_machines_share_one_call():
    new = bought(decide(snapshot(pods(30, cpu=2), S)))
    calls = actions(decide(snapshot(new, S)), Launch)
    assert len(new) == sum(call.request.count for call in calls) == 30
    assert len(calls) <= 3


def test_a_node_registers_reserved_and_with_its_provisioners_marks():
    owner = provisioner(labels={"team": "ml"}, taints=[Taint("gpu")], startup_taints=[Taint("cni")])
    [call] = actions(decide(snapshot(owner, machine(owner=owner))), Launch)
    assert call.request.labels == {"team": "ml", keys.PROVISIONER: "default"}
    assert [taint.key for taint in call.request.taints] == ["gpu", "cni", keys.RESERVED]


def test_nothing_is_launched_before_the_cloud_has_been_listed():
    assert not actions(decide(snapshot(machine(), cloud=CloudView())), Launch)


def test_the_call_is_the_same_after_a_lost_reply():
    [first] = actions(decide(snapshot(pair())), Launch)
    [again] = actions(decide(snapshot(pair(), now=NOW + 20, cloud=answered(LOST))), Launch)
    assert again == first


def test_instances_that_a_crashed_operator_started_are_adopted():
    one, two = pair()
    decision = decide(snapshot(one, two, instance("i-1"), instance("i-2"), now=NOW + 100))
    assert [written(decision, each).status.instance_id for each in (one, two)] == ["i-1", "i-2"]
    assert not actions(decision, Launch | Terminate)


def test_a_batch_is_not_launched_until_all_of_it_is_stored():
    one, _ = pair()
    early = decide(snapshot(one))
    assert not actions(early, Launch)
    late = decide(snapshot(one, now=early.wake_at))
    assert not actions(late, Launch)
    assert written(late, one).batch.count == 1
    assert written(late, one).batch.id != PAIR.id


def test_a_partial_result_fails_only_the_machines_left_over():
    one, two = pair()
    short = Failure(FailureKind.CAPACITY, "InsufficientCapacity", scope=Scope("m", "a"))
    cloud = answered(LaunchResult((instance("i-1"),), (short,)))
    first = decide(snapshot(one, two, cloud=cloud))
    assert written(first, one).status.phase == Phase.LAUNCHED
    assert written(first, two).deleted is None
    second = decide(snapshot(written(first, one), two, cloud=cloud))
    assert written(second, one).deleted is None
    assert ("two", "LaunchFailed") in events(second)


def test_pods_of_a_machine_that_is_out_of_stock_are_solved_again_elsewhere():
    web = pod(cpu=3)
    failed = machine(batch=Batch("call"), planned=[web])
    refusal = Failure(FailureKind.CAPACITY, "InsufficientCapacity", scope=Scope(zone="a"))
    first = decide(snapshot(web, failed, cloud=answered(LaunchResult(failures=(refusal,)))))
    assert first.solve_at == NOW
    [learned] = actions(first, UpdateProvisioner)
    [new] = bought(decide(snapshot(web, written(first, failed), provisioner(status=learned.status))))
    assert "a" not in {choice.zone for choice in new.choices}


def test_a_refusal_that_names_no_offering_still_hides_the_one_that_was_asked_for():
    decision = decide(snapshot(machine(batch=Batch("call")), cloud=answered(LaunchResult())))
    [learned] = actions(decision, UpdateProvisioner)
    assert [outage.scope for outage in learned.status.outages] == [Scope("m", "a", keys.ON_DEMAND)]


def test_a_launch_that_is_never_answered_times_out():
    stuck = machine(batch=Batch("call"))
    decision = decide(snapshot(stuck, now=NOW + 300, cloud=answered(LOST)))
    assert ("machine", "LaunchTimeout") in events(decision)
    assert not actions(decision, Launch)


def test_a_deleted_machine_stays_until_a_listing_would_show_its_instance():
    gone = machine(batch=Batch("call"), deleted=NOW)
    soon = decide(snapshot(gone, now=NOW + 299))
    assert written(soon, gone).status.phase == Phase.PENDING
    assert not actions(soon, Launch)
    assert written(decide(snapshot(gone, now=NOW + 301)), gone).status.phase == Phase.TERMINATING


def test_an_instance_that_shows_up_for_a_deleted_machine_is_terminated():
    gone = machine(batch=Batch("call"), deleted=NOW)
    bound = written(decide(snapshot(gone, instance("i-1"))), gone)
    assert actions(decide(snapshot(bound, instance("i-1"))), Terminate) == [Terminate("i-1")]


def test_two_machines_never_keep_one_instance():
    first, its_node, its_instance = running("first")
    second = with_status(replace(first, name="second", uid="second"), launched_at=NOW, phase=Phase.LAUNCHED)
    decision = decide(snapshot(first, second, its_node, its_instance))
    assert written(decision, first).status.instance_id == its_instance.id
    assert written(decision, second).status.instance_id == ""
    assert not actions(decision, Terminate)


def test_a_create_that_landed_late_is_not_launched_beside_its_successor():
    web = pod()
    early, late = machine("early", planned=[web]), machine("late", planned=[web], created=NOW + 1)
    decision = decide(snapshot(web, early, late, now=NOW + 2))
    assert [call.request.id for call in actions(decision, Launch)] == [early.batch.id]
    assert ("late", "NotNeeded") in events(decision)


def test_a_machine_whose_node_joined_before_its_launch_was_stored_still_takes_pods():
    _, joined, instance = running("new", L)
    joined = taints.tainted(replace(joined, name="joined"), Taint(keys.RESERVED))
    first = pod("first", 5)
    decision = decide(snapshot(machine("new", L, planned=[first]), joined, instance, first, pod("second", 3)))
    assert bought(decision) == []
    assert [each.node for each in decision.plan.placements] == ["new"]


def test_the_rest_of_a_call_is_asked_for_again_while_one_of_its_instances_runs():
    one, two = pair()
    first = written(decide(snapshot(one, two, instance("i-1"))), one)
    [call] = actions(decide(snapshot(first, two, instance("i-1"), now=NOW + 20)), Launch)
    assert (call.request.id, call.request.count) == ("call", 2)


@pytest.mark.parametrize("listed", [[], [replace(instance("i-1"), state=InstanceState.TERMINATED)]])
def test_a_call_whose_instances_have_all_ended_is_not_sent_again_after_a_restart(listed):
    one, two = pair()
    first = written(decide(snapshot(one, two, instance("i-1"))), one)

    def after(seconds, listed_after=None):
        shown = FrozenMap({each.id: each for each in listed})
        cloud = CloudView(shown, NOW + (listed_after or seconds), visibility=30)
        decision = decide(snapshot(first, two, now=NOW + seconds, cloud=cloud))
        assert not actions(decision, Launch)
        return written(decision, two)

    assert after(20).batch == PAIR, "the listing may yet show an instance for it"
    assert after(40).batch.id != PAIR.id and after(40).batch.count == 1
    assert after(300, listed_after=20).status.reason.code == "LaunchTimeout"
