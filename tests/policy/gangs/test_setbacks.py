"""A gang that meets a stock-out, a bad node, a deadline or a crash."""

import random

import pytest

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.settings import Timeouts
from provisor.simulate import Crash
from tests.builders import (
    M,
    instance_type,
    limits,
    node,
    pod,
    pods,
    provisioner,
    require,
)
from tests.policy.gangs.stories import (
    DEFAULT,
    bound,
    gang,
    gated,
    group,
    members,
    pods_of,
    queue,
    runs,
    status,
    world,
)

GPUS = instance_type("g", 4, 8, 5, gpu=1)


@pytest.mark.parametrize("gates", [True, False], ids=["gated", "ungated"])
def test_a_stock_out_halfway_runs_no_pod_and_ends_with_no_machine(gates):
    w = world(DEFAULT, types=[M, GPUS], timeouts=Timeouts(gang=200))
    w.workloads.gate_gangs = gates
    w.cloud.set_faults(stock=(Stock("g", limit=0),))
    w.add(group(size=3), members(count=2, cpu=4, gates=()), members(prefix="gpu", gpu=1, gates=()))
    assert not w.run(199, until=lambda: bound(w)) and len(w.kubelets.live) == 2
    assert not w.run(25, until=lambda: bound(w))
    assert (w.machines, status(w).phase, status(w).reason.code) == ({}, "Pending", "StartTimeout")
    w.cloud.set_faults(stock=())
    assert runs(w) and len(bound(w)) == 3 and status(w).attempts == 0


def test_the_back_off_doubles():
    w = world(DEFAULT, group(size=2), members(count=2, cpu=8), timeouts=Timeouts(gang=20))
    waits = []
    for attempt in (1, 2, 3):
        assert w.run(500, until=lambda attempt=attempt: status(w).attempts == attempt)
        waits.append(status(w).retry_at - w.now)
    assert waits == [30, 60, 120] and not bound(w)


def test_a_failed_launch_is_made_good_from_other_offerings():
    w = world(DEFAULT)
    w.cloud.set_faults(stock=(Stock("m", limit=1), Stock("l", limit=1)))
    w.add(gang(size=8, each=2))
    assert runs(w, within=120) and len(bound(w)) == 8 and status(w).attempts == 0


@pytest.mark.parametrize("what", ["group", "pods"])
def test_machines_are_given_back_when_the_job_is_deleted_while_they_start(what):
    w = world(DEFAULT, gang(size=2, each=8))
    w.run(10)
    assert len(w.machines) == 2
    w.delete(group() if what == "group" else pods_of(w))
    assert w.run(45, until=lambda: not w.machines)


def test_a_pod_that_is_replaced_while_the_gang_starts_takes_over_the_machine():
    w = world(DEFAULT, gang(size=2, each=8))
    w.run(10)
    w.delete(pods_of(w)[0])
    w.run(100)
    assert not bound(w)
    w.add(members(prefix="again", cpu=8))
    assert runs(w, within=10) and len(w.cloud.records()) == 2


def test_a_machine_that_another_pod_has_come_to_is_not_given_back():
    w = world(DEFAULT, gang(size=2, each=7))
    w.run(10)
    w.add(pod("web"))
    w.run(5)
    w.delete(group())
    w.run(45)
    assert len(w.machines) == 1 and w.pods["default/web"].node and len(w.cloud.records()) == 2


def test_a_nomination_is_cleared_when_the_gang_gives_up():
    w = world(DEFAULT, node(cpu=8), gang(size=2, each=8), timeouts=Timeouts(gang=20))
    assert w.run(10, until=lambda: any(each.nominated for each in pods_of(w)))
    w.run(25)
    assert not any(each.nominated for each in pods_of(w))


def test_a_gang_that_is_only_partly_bound_at_the_deadline_is_not_paid_for_longer():
    w = world(DEFAULT, gang(size=2, each=8), timeouts=Timeouts(gang=100))
    w.hooks.allow = lambda action: not (isinstance(action, SteerPod) and action.pod.name == "job-1")
    w.run(159)
    assert len(bound(w)) == 1
    w.run(25)
    assert not w.machines and [each.name for each in w.tally.evicted] == ["job-0"]


def test_a_gang_moves_to_another_zone_when_its_own_runs_out():
    w = world(DEFAULT, types=[M, GPUS])
    w.cloud.set_faults(stock=(Stock("g", "a", limit=0), Stock("g", "b", limit=0)))
    w.add(group(size=2, topology_key=keys.ZONE), members(cpu=4), members(prefix="gpu", gpu=1))
    assert runs(w, within=120) and status(w).domain == "c"
    assert w.run(60, until=lambda: len(w.machines) == 2)


def test_a_node_that_goes_bad_before_the_release_is_replaced_first():
    w = world(DEFAULT, types=[M, GPUS])
    w.cloud.set_faults(device_seconds=120)
    w.add(group(size=2), members(cpu=4), members(prefix="gpu", gpu=1))
    assert w.run(60, until=lambda: any(each.status.phase == "Reserved" for each in w.machines.values()))
    bad = next(each for each in w.machines.values() if each.status.phase == "Reserved")
    w.run(100)
    w.cloud.set_faults(boot_seconds=100)
    w.cloud.break_node(bad.status.instance_id)
    assert not w.run(90, until=lambda: len(gated(w)) < 2)
    assert runs(w, within=120) and bad.status.node not in {each.node for each in bound(w)}


def test_a_node_that_goes_bad_just_after_the_release_is_replaced_under_the_same_pin():
    w = world(DEFAULT, gang(size=2, each=8, topology_key=keys.ZONE))

    def fail_node(action):
        if isinstance(action, SteerPod) and action.ungate and action.pod.name == "job-1":
            machine = w.machines[action.machine]
            w.cloud.break_node(machine.status.instance_id)
            w.kubelets.run()
        return True

    w.hooks.allow = fail_node
    assert runs(w, within=300) and len(w.cloud.records()) == 3
    assert all(w.nodes[each.node].ready and keys.HOSTNAME not in each.spec.node_selector for each in bound(w))


@pytest.mark.parametrize("operator", ["up", "down"])
def test_a_replacement_is_released_without_a_new_gang(operator):
    w = world(DEFAULT, group(size=2, cpu=4))
    w.scale(pod("db", cpu=2, group="job"), 2, "StatefulSet")
    assert runs(w)
    victim = bound(w)[1]
    if operator == "down":
        w.crash()
    w.delete(victim)
    assert w.run(3, until=lambda: victim.uid not in w.pods)
    assert w.run(15, until=lambda: len(bound(w)) == 2) and status(w).phase == "Running"


def test_a_gang_whose_provisioner_is_deleted_is_planned_again_on_another():
    first, second = provisioner("first", weight=9), provisioner("second")
    w = world(first, second, types=[GPUS])
    w.cloud.set_faults(never_register=2)
    w.add(group(size=2, gpu=2), members(count=2, gpu=1))
    w.run(60)
    assert {each.provisioner for each in w.machines.values()} == {"first"}
    w.delete(first)
    assert runs(w, within=120) and {each.provisioner for each in w.machines.values()} == {"second"}


def test_with_no_other_provisioner_its_reservation_is_freed():
    w = world(DEFAULT, types=[GPUS])
    w.cloud.set_faults(stock=(Stock(limit=0),))
    w.add(group(size=2, gpu=2), members(count=2, gpu=1))
    w.run(60)
    assert status(w).phase == "Inqueue"
    w.delete(DEFAULT)
    w.run(10)
    assert (status(w).phase, status(w).reason.code) == ("Pending", "NeverFits")


def test_the_gate_stays_until_the_device_is_advertised():
    w = world(DEFAULT, types=[GPUS])
    w.cloud.set_faults(device_seconds=60)
    w.add(group(gpu=1), members(gpu=1))
    assert not w.run(89, until=lambda: not gated(w)) and len(w.nodes) == 1
    assert runs(w, within=10) and len(w.cloud.records()) == 1


def test_a_device_that_never_comes_is_reported_and_not_bought_in_a_loop():
    w = world(DEFAULT, types=[GPUS], timeouts=Timeouts(gang=100, initialization=900))
    w.cloud.set_faults(never_devices=True)
    w.add(group(gpu=1), members(gpu=1))
    w.run(101 + 10)
    assert "advertises no nvidia.com/gpu" in status(w).reason.message
    w.run(3600)
    assert gated(w) and w.bill < 5 * 0.25


@pytest.mark.parametrize("seed", range(12))
def test_lost_writes_and_crashes_never_let_part_of_a_gang_go_early(seed):
    dice = random.Random(seed)
    w = world(provisioner(limits=limits(cpu=64)), node(cpu=8))

    def unlucky(action):
        if isinstance(action, SteerPod) and action.ungate:
            assert status(w, action.pod.group).released_at or status(w, action.pod.group).phase == "Running"
        if dice.random() < 0.04:
            raise Crash
        return dice.random() > 0.1

    w.hooks.allow, w.hooks.arrange = unlucky, lambda actions: dice.sample(actions, len(actions))
    w.add(gang("a", 3, 8, topology_key=keys.ZONE), gang("b", 5, 3), pods(3, "web"))
    assert runs(w, "a", within=1500) and runs(w, "b", within=1500)
    w.hooks.allow = lambda action: True
    w.settle()
    assert (len(bound(w, "a")), len(bound(w, "b"))) == (3, 5)
    assert len({w.nodes[each.node].labels[keys.ZONE] for each in bound(w, "a")}) == 1
    assert len(w.kubelets.live) == len(w.machines) and all(
        w.objects.pods_on(each.status.node) for each in w.machines.values()
    )


def test_a_release_is_finished_though_the_queue_is_deleted_halfway():
    w = world(DEFAULT, queue("q"), gang(size=2, each=8, queue="q"))
    w.hooks.allow = lambda action: not (isinstance(action, SteerPod) and action.pod.name == "job-1")
    assert w.run(60, until=lambda: bound(w))
    w.delete(queue("q"))
    w.hooks.allow = lambda action: True
    assert runs(w, within=10) and len(w.cloud.records()) == 2


def test_a_waiting_gang_finds_out_that_it_no_longer_fits_and_runs_once_it_does():
    def allowing(*names):
        return provisioner(limits=limits(cpu=8), requirements=[require(keys.INSTANCE_TYPE, "In", *names)])

    w = world(allowing("l"), gang("first", each=8), group(), members(cpu=6))
    assert runs(w, "first") and status(w).reason.code == "NoRoom"
    w.add(allowing("s"))
    w.delete(pods_of(w, "first"), group("first"), *w.machines.values())
    assert w.run(120, until=lambda: status(w).reason.code == "NeverFits")
    w.add(allowing("l"))
    assert runs(w, within=60)


def test_a_crash_in_mid_release_is_finished():
    w = world(DEFAULT, gang(size=4, each=8))

    def die_once(action):
        if isinstance(action, SteerPod) and len(gated(w)) == 2:
            w.hooks.allow = lambda action: True
            raise Crash
        return True

    w.downtime, w.hooks.allow = 2000, die_once
    w.run(1000)
    assert len(bound(w)) == 2
    assert runs(w, within=1100) and len(w.cloud.records()) == 4 and not w.tally.evicted
