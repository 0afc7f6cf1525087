"""Subnets that run out, a zone that is down, throttling, and instances that take time to end."""

import pytest

from provisor.cloud import CloudError, Tracker
from provisor.cloud.ec2.pacing import Pacer
from provisor.model.actions import Launch, Terminate
from provisor.model.catalog import Scope
from provisor.model.resources import Resources
from provisor.policy.decide import decide
from tests import builders
from tests.cloud.clock import Clock
from tests.cloud.ec2.account import ZONES

FLEET, FULL_NODE = "ec2:CreateFleet", Resources({"pods": 29})


@pytest.fixture
def tight(rig):
    """A Provisioner whose first zone has 123 addresses, enough for four full nodes."""
    subnets = [rig.account.add_subnet(ZONES[0], "10.0.128.0/25"), rig.account.subnets[ZONES[1]]]
    return rig.provisioner_with({"subnets": [{"id": each} for each in subnets]})


def test_a_subnet_that_cannot_address_the_planned_pods_is_passed_over(rig, tight):
    result = rig.start().launch(
        rig.request("m5.large/a", "m5.large/b", count=5, provisioner=tight, requests=FULL_NODE)
    )
    assert [each.zone for each in result.instances] == [ZONES[1]] * 5 and not result.failures


def test_addresses_that_pods_are_about_to_take_are_not_counted_on_again(rig, tight):
    provider = rig.start()

    def launch(count, min_count=1):
        request = rig.request(count=count, min_count=min_count, provisioner=tight, requests=FULL_NODE)
        result = provider.launch(request)
        return len(result.instances), [(each.code, each.scope, each.avoided) for each in result.failures]

    full = "InsufficientFreeAddressesInSubnet", Scope(zone=ZONES[0])
    assert [launch(5, 5), launch(3), launch(3), launch(1)] == [
        (0, [(*full, False)]),
        (3, []),
        (1, [(*full, True)]),
        (0, [(*full, False)]),
    ]


def test_while_a_zone_is_down_the_others_launch_once_and_terminate_only_what_is_ours(rig):
    foreign, request, rig.wire.zone_down = rig.add_foreign_instances(), rig.request(), True
    provider = rig.start()
    with pytest.raises(CloudError):
        provider.instances()
    (instance,) = provider.launch(request).instances
    assert [each.id for each in rig.start().launch(request).instances] == [instance.id]
    assert rig.start().terminate([instance.id, "i-0123456789abcdef0", *foreign]) == {}
    assert rig.running() == foreign


def test_an_operator_that_starts_while_a_zone_is_down_still_launches(rig):
    tracker, rig.wire.zone_down = Tracker(rig.start(), rig.clock), True

    def launches():
        return builders.actions(decide(builders.snapshot(builders.machine(), cloud=tracker.view())), Launch)

    assert not launches()
    tracker.run()
    assert launches()


def test_a_call_that_is_still_in_progress_is_sent_again(rig):
    provider, request = rig.start(), rig.request()
    rig.wire.failures[FLEET] = [("IdempotentCallInProgress", "", 400)]
    assert not provider.launch(request).definite and provider.launch(request).instances


def test_throttling_within_a_fleets_answer_costs_seconds(rig):
    rig.wire.stock, rig.wire.shortage = 0, ("RequestLimitExceeded", "Slow down")
    result, waiting = rig.start().launch(rig.request()), builders.machine()
    cloud = builders.snapshot().cloud
    answered = builders.replace(cloud, launches={waiting.batch.id: result})
    decision = decide(builders.snapshot(waiting, cloud=answered))
    (outage,) = decision.actions[0].status.outages
    assert outage.until == builders.NOW + 2


def test_launches_are_paced_after_a_burst_and_at_once_after_throttling():
    clock, waits = Clock(1000), []
    pacer = Pacer(clock, waits.append)
    for _ in range(27):
        pacer.wait()
    assert waits[24:] == [0, 0.25, 0.5]
    clock.now += 60
    pacer.throttled()
    pacer.wait()
    assert waits[-1] == 0.25


@pytest.mark.parametrize(("ends", "seconds"), [(True, 60), (False, 600)])
def test_an_instance_is_shutting_down_until_a_listing_says_otherwise_or_for_ten_minutes(rig, ends, seconds):
    provider = rig.start()
    (instance,), tracker = provider.launch(rig.request()).instances, Tracker(provider, rig.clock)
    tracker.run()
    tracker.submit([Terminate(instance.id)])
    tracker.run()
    tracker.submit([])
    real = rig.account.backend.get_instance(instance.id)

    def seen_after(wait, state):
        real._state.name, rig.clock.now = state, rig.clock.now + wait
        tracker.run()
        found = tracker.view().instances[instance.id]
        return found.state, found.shutting_down

    assert seen_after(0, "running") == seen_after(5, "running") == ("Terminated", True)
    assert seen_after(seconds - 10, "shutting-down") == ("Terminated", True)
    assert seen_after(10, "terminated" if ends else "shutting-down") == ("Terminated", False)


def test_the_cause_of_an_instances_end_is_passed_on(rig):
    provider = rig.start()
    (instance,) = provider.launch(rig.request()).instances
    rig.account.ec2.terminate_instances(InstanceIds=[instance.id])
    assert "User initiated shutdown" in provider.instances()[0].state_reason


def test_no_refusal_is_final_until_a_listing_has_shown_what_an_earlier_process_started(rig, tight):
    request = rig.request(count=4, min_count=4, provisioner=tight, requests=FULL_NODE)
    rig.start().launch(request)
    provider, rig.wire.zone_down = rig.start(), True
    rig.wire.failures["ec2:CreateLaunchTemplate"] = ("UnauthorizedOperation", "No", 403)
    assert not provider.launch(request).definite
    rig.wire.zone_down = False
    provider.instances()
    assert {each.id for each in provider.launch(request).instances} == rig.running() != set()
