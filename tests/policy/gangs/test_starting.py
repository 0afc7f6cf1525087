"""All or nothing: from admission to a running gang, and back when it cannot be had."""

import random

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import SteerPod
from provisor.model.groups import Source
from provisor.model.settings import Timeouts
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.simulate import Crash
from tests.builders import (
    NOW,
    M,
    S,
    bought,
    events,
    instance_type,
    limits,
    node,
    pod,
    pods,
    provisioner,
    running,
    snapshot,
    spread,
)
from tests.policy.gangs.stories import (
    INQUEUE,
    NOTHING_FOR_SALE,
    bound,
    gang,
    group,
    members,
    pods_of,
    runs,
    status,
    told,
    verdicts,
    world,
)

GPUS = instance_type("g", 4, 8, 5, gpu=1)
DEFAULT = provisioner()


def gated(w, name="job"):
    return [each for each in pods_of(w, name) if each.gates]


def test_nothing_is_bought_until_the_admission_is_stored():
    assert not bought(decide(snapshot(gang(size=2, each=8))))
    assert len(bought(decide(snapshot(gang(size=2, each=8, phase=INQUEUE))))) == 2


def test_a_dry_run_admits_and_places_in_one_decision():
    decision = decide(
        snapshot(
            provisioner(limits=limits(cpu=24)),
            gang("a", 2, 8, age=1),
            group("b", 2),
            members("b", 2, cpu=8),
            dry_run=True,
        )
    )
    assert {each.pod.group for each in decision.plan.placements} == {"a"} and not decision.actions
    assert [(each.admitted, each.reason.code) for each in decision.groups] == [
        (True, "Admitted"),
        (True, "NoRoom"),
    ]


def test_pods_first_a_gang_waits_for_its_last_pod_and_then_runs_whole():
    w = world(DEFAULT, members(count=3, cpu=8))
    w.run(30)
    assert ("job-0", "GroupMissing") in told(w)
    w.add(group(size=4, cpu=32))
    w.run(60)
    assert not w.machines and status(w).reason.code == "WaitingForPods"
    w.add(members(prefix="last", cpu=8))
    assert runs(w) and len(bound(w)) == len(w.machines) == 4
    assert [code for name, code in told(w) if name == "job"][-3:] == ["Starting", "Released", "Running"]
    w.finish(pods_of(w))
    w.settle()
    assert (status(w).phase, status(w).succeeded, w.machines) == ("Completed", 4, {})


def test_driver_first_the_executors_follow_singly():
    w = world(DEFAULT, group(cpu=17), members(prefix="driver"))
    assert runs(w) and w.cost_per_hour == 1
    w.add(members(count=2, cpu=8))
    assert w.run(120, until=lambda: len(bound(w)) == 3)


def test_each_role_must_have_its_minimum():
    w = world(DEFAULT, group(size=3, min_roles=FrozenMap({"chief": 1})), members(count=3, role="worker"))
    w.run(60)
    assert not w.machines and "1 of role chief" in status(w).reason.message
    w.add(members(prefix="chief", role="chief"))
    assert w.run(120, until=lambda: len(bound(w)) == 4)


def test_a_pod_under_another_gate_is_not_counted_and_that_gate_is_left():
    w = world(DEFAULT, group(size=2), members(), members(prefix="other", gates=("kueue.x-k8s.io/admission",)))
    w.run(60)
    assert not w.machines and "kueue.x-k8s.io/admission" in status(w).reason.message


def test_pods_above_the_minimum_are_bought_for_with_it_and_never_without_it():
    things = [
        group(size=2, phase=INQUEUE),
        members(count=2, cpu=8),
        members(prefix="spare", cpu=1, created=1.0),
    ]
    assert len(bought(decide(snapshot(things)))) == 3
    assert len(bought(decide(snapshot(things, provisioner(limits=limits(cpu=16)))))) == 2
    assert not bought(
        decide(
            snapshot(things, provisioner(limits=limits(nodes=2)), pod("x", cpu=1, node="m"), running("m", S))
        )
    )


def test_a_gang_beyond_the_limit_buys_nothing_until_it_is_raised():
    w = world(provisioner(limits=limits(cpu=24)), gang(size=4, each=8))
    w.settle()
    assert not w.kubelets.started and ("job", "NeverFits") in told(w)
    w.add(provisioner(limits=limits(cpu=32)))
    assert runs(w, within=60)


def test_a_negative_minimum_holds_only_that_group():
    decision = decide(
        snapshot(gang("bad", phase=INQUEUE, problem="spec.minMember: -1 is negative"), gang(phase=INQUEUE))
    )
    assert [each.group for each in bought(decision)] == ["default/job"] and ("bad", "InvalidSpec") in events(
        decision
    )


@pytest.mark.parametrize(("count", "cards", "machines"), [(3, 4, 0), (2, 8, 2), (1, 4, 1), (1, 3, 0)])
def test_e4_a_job_that_spans_ascend_servers_must_have_them_whole(count, cards, machines):
    card = "huawei.com/Ascend910"
    server = instance_type("npu", 64, 256, 10, other={card: 8})
    things = [server, group(size=count, phase=INQUEUE), members(count=count, other={card: cards})]
    decision = decide(snapshot(things))
    assert len(bought(decision)) == machines
    assert machines or (
        decision.groups[0].reason.code == "NeverFits" and card in decision.groups[0].reason.message
    )


def test_with_steering_off_a_gang_is_still_bought_for_whole():
    w = world(DEFAULT, steering=False)
    w.workloads.gate_gangs = False
    w.add(group(size=2), members(count=2, cpu=8, gates=()))
    assert runs(w, within=60) and len(w.machines) == 2


def test_of_two_groups_with_one_name_ours_counts():
    decision = decide(snapshot(group(size=9, source=Source.COSCHEDULING), gang(phase=INQUEUE)))
    assert len(bought(decision)) == 1 and "same name" in decision.groups[1].reason.message


def test_nothing_is_bought_for_pods_that_could_never_be_let_go_or_bound():
    w = world(DEFAULT, gang(), steering=False)
    other = world(DEFAULT, group(), members(scheduler="volcano"))
    for each, code in ((w, "SteeringOff"), (other, "NoScheduler")):
        each.run(60)
        assert not each.machines and status(each).reason.code == code
    assert verdicts(group(), members(scheduler="volcano"), dry_run=True)["job"].admitted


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


def test_room_on_an_existing_node_is_kept_while_the_other_machines_start():
    w = world(DEFAULT, node(cpu=8), gang(size=2, each=8))
    w.run(10)
    w.add(pods(2, "web", cpu=4))
    assert runs(w, within=25) and "node" in {each.node for each in bound(w)}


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


def test_a_required_zone_is_pinned_at_release_and_binds_later_pods_too():
    w = world(
        DEFAULT,
        node("a", cpu=8, zone="a"),
        node("b", cpu=8, zone="b"),
        gang(size=3, each=8, topology_key=keys.ZONE),
    )
    assert runs(w)
    w.add(members(prefix="late", cpu=8))
    assert w.run(120, until=lambda: len(bound(w)) == 4)
    zone = status(w).domain
    assert {
        (each.spec.node_selector[keys.ZONE], w.nodes[each.node].labels[keys.ZONE]) for each in bound(w)
    } == {(zone, zone)}


@pytest.mark.parametrize(("key", "required"), [("rack", False), (keys.HOSTNAME, True)])
def test_a_preference_or_a_host_is_kept_to_without_a_selector(key, required):
    nodes = [node(f"n{n}", cpu=cpu, labels={"rack": f"r{n}"}) for n, cpu in enumerate((3, 4, 3))]
    w = world(NOTHING_FOR_SALE, nodes, gang(size=4, topology_key=key, topology_required=required))
    assert runs(w)
    assert {(each.node, len(each.spec.node_selector)) for each in bound(w)} == {("n1", 0)}


def test_a_domain_is_chosen_for_all_the_pods_or_failing_that_for_the_minimum():
    racks = [NOTHING_FOR_SALE, *(node(f"n{cpu}", cpu=cpu, labels={"rack": f"r{cpu}"}) for cpu in (2, 4))]
    for count, least in ((4, 4), (9, 2)):
        w = world(racks, group(size=2, topology_key="rack"), members(count=count))
        w.run(60)
        assert len(bound(w)) >= least and len({each.node for each in bound(w)}) == 1


def test_a_gang_moves_to_another_zone_when_its_own_runs_out():
    w = world(DEFAULT, types=[M, GPUS])
    w.cloud.set_faults(stock=(Stock("g", "a", limit=0), Stock("g", "b", limit=0)))
    w.add(group(size=2, topology_key=keys.ZONE), members(cpu=4), members(prefix="gpu", gpu=1))
    assert runs(w, within=120) and status(w).domain == "c"
    assert w.run(60, until=lambda: len(w.machines) == 2)


def test_a_gang_with_a_spread_comes_true():
    rule = spread(keys.ZONE, {"app": "job"})
    w = world(DEFAULT, group(size=6), members(count=6, cpu=2, labels={"app": "job"}, spreads=[rule]))
    assert runs(w, within=60) and w.cost_per_hour == 6


def test_a_running_gang_is_not_consolidated():
    w = world(DEFAULT, gang(size=2, each=1), pods(6, "web"))
    assert runs(w)
    homes = {each.node for each in bound(w)}
    w.delete([each for each in w.pods.values() if not each.group])
    w.settle()
    assert {each.node for each in bound(w)} == homes and not w.tally.evicted


def test_what_an_earlier_job_left_behind_does_not_count_toward_the_minimum():
    earlier = [
        replace(each, owner=replace(each.owner, name="earlier"))
        for each in members(count=2, prefix="old", node="gone", phase="Succeeded")
    ]
    assert not bought(decide(snapshot(group(size=2, phase=INQUEUE), earlier, members())))
    assert bought(
        decide(
            snapshot(
                group(size=2, phase=INQUEUE),
                members(prefix="done", node="gone", phase="Succeeded"),
                members(),
            )
        )
    )


def test_g3_pods_that_wait_for_their_victims_are_not_bought_for_until_a_deadline():
    victims = pods(2, "low", cpu=2, node="node", deleted=NOW + 30)
    tried = {"cpu": 2, "gates": (), "unschedulable": True, "unschedulable_since": NOW, "priority": 9}
    for joins in ("job", ""):
        urgent = [
            members(count=2, prefix="a", nominated="node", group=joins, **tried),
            members(count=2, prefix="b", group=joins, **tried),
        ]
        things = [node(), M, victims, urgent, group(size=4, phase=INQUEUE)]
        assert len(bought(decide(snapshot(things)))) == 1
        assert len(bought(decide(snapshot(things, now=NOW + 151)))) == 2


def test_g9_a_node_that_goes_bad_before_the_release_is_replaced_first():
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


def test_g9_a_node_that_goes_bad_just_after_the_release_is_replaced_under_the_same_pin():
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
def test_g10_a_replacement_is_released_without_a_new_gang(operator):
    w = world(DEFAULT, group(size=2, cpu=4))
    w.scale(pod("db", cpu=2, group="job"), 2, "StatefulSet")
    assert runs(w)
    victim = bound(w)[1]
    if operator == "down":
        w.crash()
    w.delete(victim)
    assert w.run(3, until=lambda: victim.uid not in w.pods)
    assert w.run(15, until=lambda: len(bound(w)) == 2) and status(w).phase == "Running"


def test_g12_a_gang_whose_provisioner_is_deleted_is_planned_again_on_another():
    first, second = provisioner("first", weight=9), provisioner("second")
    w = world(first, second, types=[GPUS])
    w.cloud.set_faults(never_register=2)
    w.add(group(size=2, gpu=2), members(count=2, gpu=1))
    w.run(60)
    assert {each.provisioner for each in w.machines.values()} == {"first"}
    w.delete(first)
    assert runs(w, within=120) and {each.provisioner for each in w.machines.values()} == {"second"}


def test_g12_with_no_other_provisioner_its_reservation_is_freed():
    w = world(DEFAULT, types=[GPUS])
    w.cloud.set_faults(stock=(Stock(limit=0),))
    w.add(group(size=2, gpu=2), members(count=2, gpu=1))
    w.run(60)
    assert status(w).phase == "Inqueue"
    w.delete(DEFAULT)
    w.run(10)
    assert (status(w).phase, status(w).reason.code) == ("Pending", "NeverFits")


def test_g14_the_gate_stays_until_the_device_is_advertised():
    w = world(DEFAULT, types=[GPUS])
    w.cloud.set_faults(device_seconds=60)
    w.add(group(gpu=1), members(gpu=1))
    assert not w.run(89, until=lambda: not gated(w)) and len(w.nodes) == 1
    assert runs(w, within=10) and len(w.cloud.records()) == 1


def test_g14_a_device_that_never_comes_is_reported_and_not_bought_in_a_loop():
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
