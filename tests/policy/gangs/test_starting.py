"""All or nothing: from admission to a running gang."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.groups import Source
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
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
    DEFAULT,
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
def test_a_job_that_spans_ascend_servers_must_have_them_whole(count, cards, machines):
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


def test_room_on_an_existing_node_is_kept_while_the_other_machines_start():
    w = world(DEFAULT, node(cpu=8), gang(size=2, each=8))
    w.run(10)
    w.add(pods(2, "web", cpu=4))
    assert runs(w, within=25) and "node" in {each.node for each in bound(w)}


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


def test_pods_that_wait_for_their_victims_are_not_bought_for_until_a_deadline():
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
