"""A gang is whole or holds nothing, and what it cannot use it gives back."""

from collections import Counter

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.disruption import Budget, Share
from provisor.model.groups import GroupPhase
from provisor.model.reasons import Code
from tests.builders import instance_type, limits, node, pod, provisioner, selector
from tests.policy.disruption.scenes import owner
from tests.policy.gangs.stories import (
    INQUEUE,
    NOTHING_FOR_SALE,
    bound,
    gang,
    group,
    members,
    queue,
    runs,
    status,
    told,
    verdicts,
    world,
)
from tests.policy.gangs.teams import G4, G8, end, instances, running, start, submit

HOUR = 3600


def training(size=8, limit=32, **fields):
    w = world(provisioner(limits=limits(gpu=limit)), types=[G4])
    start(w, "job", size, "default", gpu=4, topology_key=keys.ZONE, **fields)
    return w


def zones(w):
    return {w.nodes[each.node].labels[keys.ZONE] for each in bound(w)}


def lose_node(w, *, stock=True):
    if not stock:
        w.cloud.set_faults(stock=(Stock(zone=zones(w).pop(), limit=0),))
    w.delete(w.nodes[bound(w)[-1].node])


@pytest.mark.parametrize("successor_after", [0, 40])
def test_a_lost_member_is_replaced_ahead_of_all_that_waits(successor_after):
    w = training()
    before = zones(w)
    submit(w, "rival", 1, "default", gpu=4, priority=100)
    w.add(pod("single", gpu=4))
    w.run(900)
    w.set_faults(over_quota=["job"])
    lose_node(w)
    w.run(successor_after)
    w.set_faults(over_quota=[])
    w.run(300)
    assert running(w) == {"job": 8} and zones(w) == before
    assert w.kubelets.started == 9 and len(w.tally.evicted) <= 1


def test_with_no_stock_in_its_zone_it_starts_over_in_another_after_the_timeout():
    w = training()
    before, lost_at = zones(w), w.now
    lose_node(w, stock=False)
    assert w.run(HOUR, until=lambda: not bound(w))
    assert 600 <= w.now - lost_at <= 610 and ("job", Code.RECOVERY_TIMEOUT) in told(w)
    assert runs(w, within=900)
    assert len(bound(w)) == 8 and len(zones(w)) == 1 and zones(w) != before
    w.settle()
    assert len(instances(w)) == 8


def test_it_can_wait_without_end():
    w = training(recovery_timeout=None)
    lose_node(w, stock=False)
    w.run(3 * HOUR)
    assert len(bound(w)) == 7 and status(w).reason.code == Code.BELOW_MINIMUM


def test_a_replacement_that_is_on_its_way_is_waited_for():
    w = training(recovery_timeout=10)
    lose_node(w)
    w.run(600)
    assert len(bound(w)) == 8 and len(w.tally.evicted) <= 1


@pytest.mark.parametrize("guard", ["do_not_disrupt", "budget"])
def test_a_protected_gang_stays_and_says_why(guard):
    w = training(pods={"labels": {"app": "job"}} if guard == "budget" else {guard: True})
    w.cloud.set_faults(stock=(Stock(limit=0),))
    w.cloud.stop(bound(w)[-1].node)
    w.protect(selector(app="job"), max_unavailable=2)
    w.run(2 * HOUR)
    assert len(bound(w)) == 7 and "stays because" in status(w).reason.message


@pytest.mark.parametrize("cleaned_up", [False, True])
def test_a_member_that_has_succeeded_is_not_lost(cleaned_up):
    w = world(provisioner(), gang("job", 3))
    assert runs(w)
    done = bound(w)[0]
    w.finish([done])
    w.run(5)
    if cleaned_up:
        w.delete(done)
    w.run(HOUR)
    assert len(bound(w)) == 2 and status(w).below_since is None


def test_a_gang_that_is_still_at_its_minimum_has_no_timer():
    w = training(minimum=7)
    lose_node(w, stock=False)
    w.run(HOUR)
    assert len(bound(w)) == 7 and status(w).below_since is None


def test_at_a_spot_notice_it_buys_at_once_and_the_timer_waits_for_the_pods_end():
    w = training(size=2, limit=16)
    w.objects.timing.stop = 30
    w.set_faults(over_quota=["job"])  # as a Job does that replaces a pod only once it has failed
    w.cloud.interrupt(bound(w)[-1].node, seconds=120)
    w.run(25)
    assert len(w.machines) == 3 and status(w).below_since is None
    w.run(30)
    assert status(w).below_since is not None
    w.set_faults(over_quota=[])
    w.run(120)
    assert len(bound(w)) == 2 and len(zones(w)) == 1 and w.kubelets.started == 3


def test_of_two_gangs_that_each_lack_a_member_one_stops_and_the_other_runs_on():
    w = world(NOTHING_FOR_SALE, [node(f"n{n}", 8, gpu=4) for n in range(6)])
    for name in "ab":
        start(w, name, 3, "default", gpu=4)
    w.delete([w.nodes[bound(w, name)[0].node] for name in "ab"])
    w.run(HOUR)
    assert running(w) == {"a": 3} and Counter(each.group for each in w.tally.evicted) == {"b": 2}


def test_a_group_that_finds_no_room_gives_its_quota_back():
    w = world(
        NOTHING_FOR_SALE,
        [node("special", 8, labels={"kind": "special"}), pod("service", 2, node="special"), node("idle", 8)],
        queue("team", capability={"cpu": 8000}),
        group("large", 1, 7, queue="team"),
        members("large", 1, cpu=7, node_selector={"kind": "special"}),
    )
    w.run(30)
    w.add(gang("small", 2, 2, queue="team"))
    assert not runs(w, "small", within=500)
    assert runs(w, "small", within=100)
    w.delete(w.pods["default/service"])
    w.finish(bound(w, "small"))
    assert runs(w, "large")


@pytest.mark.parametrize("wait", [1800, None])
def test_idle_machines_make_way_for_a_gang_that_the_limit_blocks(wait):
    small = instance_type("g1", 8, 32, 1, gpu=1)
    w = world(owner(limits=limits(gpu=8), consolidate_after=wait), types=[small, G8])
    start(w, "sweep", 2, "default")
    end(w, "sweep")
    w.run(60)
    submit(w, "big", 1, "default", gpu=8)
    assert runs(w, "big", within=120)


def test_idle_machines_stay_if_the_gang_would_not_fit_without_them():
    small = instance_type("g1", 8, 32, 1, gpu=1)
    w = world(owner(limits=limits(gpu=8), consolidate_after=1800), types=[small, G8])
    start(w, "lasting", 1, "default")
    start(w, "sweep", 2, "default")
    end(w, "sweep")
    submit(w, "big", 1, "default", gpu=8)
    w.run(900)
    assert len(instances(w)) == 3


def test_a_group_whose_pods_are_gone_gives_way_to_one_that_has_them():
    full = provisioner(limits=limits(cpu=8))
    fresh, new = group("old", 2, 8, phase=INQUEUE), gang("new", 2, 4)
    stale = replace(fresh, status=replace(fresh.status, changed_at=fresh.status.changed_at - 60))
    assert not verdicts(full, fresh, new)["new"].admitted
    untimed = replace(fresh, status=replace(fresh.status, changed_at=None))
    assert verdicts(full, untimed, new, now=0, dry_run=True)["new"].admitted
    found = verdicts(full, stale, new)
    assert found["new"].admitted and not found["old"].admitted
    assert verdicts(full, stale, group("new", 2, 8))["old"].admitted


def test_a_group_that_gave_way_runs_when_its_pods_come():
    w = world(provisioner(limits=limits(cpu=8)), group("old", 2, 8))
    w.run(5)
    w.add(gang("new", 2, 4))
    assert runs(w, "new", within=120) and status(w, "old").phase is GroupPhase.PENDING
    w.add(members("old", 2, cpu=4))
    w.finish(bound(w, "new"))
    assert runs(w, "old")


def test_members_that_succeed_and_are_cleaned_up_one_by_one_are_not_lost():
    w = world(provisioner(), gang("job", 4))
    assert runs(w)
    for done in bound(w)[:2]:
        w.finish([done])
        w.run(30)
        w.delete(done)
        w.run(30)
    w.run(HOUR)
    assert len(bound(w)) == 2


def test_a_minimum_that_is_raised_loses_nothing():
    w = training(size=4, limit=16)
    w.add(replace(w.objects.groups["default/job"], min_member=5))
    w.scale(pod("job", gpu=4, group="job"), 5, "Job")
    w.run(HOUR)
    assert len(bound(w)) == 4 and not w.tally.evicted


def test_a_gang_that_is_scaled_below_its_minimum_is_left_running():
    w = world(provisioner(), group("job", 4))
    for replicas in (4, 3):
        w.scale(pod("job", group="job"), replicas, "StatefulSet")
        w.run(HOUR)
        assert len(bound(w)) == replicas


def test_the_pods_of_an_earlier_job_hide_no_loss():
    w = training(size=4, limit=16)
    w.finish(bound(w))
    w.run(600)
    w.scale(pod("again", gpu=4, group="job"), 4, "Job")
    assert runs(w)
    w.cloud.set_faults(stock=(Stock(limit=0),))
    lose_node(w)
    w.run(700)
    assert not bound(w)


def test_a_pod_that_never_finishes_ending_is_lost_after_its_grace_period():
    w = world(NOTHING_FOR_SALE, [node(f"n{n}", 8, gpu=4) for n in range(3)])
    start(w, "job", 3, "default", gpu=4)
    stuck = bound(w)[0]
    w.add(replace(w.nodes[stuck.node], ready=False))
    w.delete(stuck)
    w.run(700)
    assert not bound(w)


def test_an_operator_that_was_down_tries_a_replacement_before_it_stops_a_gang():
    w = training(size=4)
    w.set_faults(over_quota=["job"])
    lose_node(w)
    w.run(10)
    w.downtime = 700
    w.crash()
    w.set_faults(over_quota=[])
    w.run(1200)
    assert len(bound(w)) == 4 and len(w.tally.evicted) <= 1


def test_a_lost_member_holds_up_no_pod_that_can_go_elsewhere():
    own = [node(f"n{n}", 8, gpu=4, labels={"pool": "gpu"}) for n in range(3)]
    w = world(provisioner(), own)
    start(w, "job", 3, "default", gpu=4, pods={"cpu": 7, "node_selector": {"pool": "gpu"}})
    lose_node(w)
    w.run(30)
    w.add(web := pod("web", 2))
    assert w.run(45, until=lambda: w.pods[web.uid].node)


@pytest.mark.parametrize(
    ("gpu", "policy", "kept"),
    [(1, {}, 1), (8, {}, 8), (1, {"consolidate_after": 1800}, 8), (1, {"budgets": (Budget(Share(0)),)}, 8)],
)
def test_a_small_gang_does_not_pin_a_large_machine_that_is_about_to_go(gpu, policy, kept):
    buyer = owner(limits=limits(gpu=8), **({"consolidate_after": 60} | policy))
    w = world(buyer, types=[instance_type("g1", 8, 32, 1, gpu=1), G8])
    start(w, "big", 1, "default", gpu=8)
    end(w, "big")
    w.run(5)
    submit(w, "next", 1, "default", gpu=gpu)
    assert runs(w, "next", within=130)
    assert w.cost_per_hour == kept and w.kubelets.started == 1 + (kept == 1)
