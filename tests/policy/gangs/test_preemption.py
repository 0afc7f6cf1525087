"""Reclaim and preemption, in a simulated cluster."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import EvictPod, EvictTogether
from provisor.model.groups import Source
from provisor.model.reasons import Code
from provisor.simulate import Crash
from tests.builders import GPU, limits, node, provisioner, selector
from tests.policy.gangs.stories import (
    NOTHING_FOR_SALE,
    bound,
    gated,
    group,
    queue,
    runs,
    status,
    told,
    world,
)
from tests.policy.gangs.teams import (
    G4,
    G8,
    borrow,
    end,
    evicted,
    instances,
    running,
    shared,
    start,
    submit,
    team,
)

HOUR = 3600


def outcome(w, *job, **fields):
    """Who is evicted for one more job, once all has come to rest."""
    submit(w, "new", *job, **fields)
    w.run(HOUR)
    count = len(w.tally.evicted)
    w.run(HOUR)
    assert len(w.tally.evicted) == count
    assert bool(bound(w, "new")) or not count, "evicted in vain"
    return evicted(w)


def test_the_owner_of_a_share_takes_the_newest_gangs_machine_with_no_launch_or_termination():
    w = borrow(shared(), 8, 4, 4)
    before, launches = instances(w), w.cloud.launch_calls
    submit(w, "new", 4, "b")
    assert runs(w, "new", within=15)
    w.run(HOUR)
    assert running(w) == {"a0": 8, "a1": 4, "new": 4}
    assert (instances(w), w.cloud.launch_calls, len(w.tally.evicted)) == (before, launches, 4)
    assert len(gated(w, "a2")) == 4
    assert {("new", Code.PREEMPTING), ("a2", Code.PREEMPTED), ("a2", Code.PREEMPTIBLE)} <= set(told(w))
    assert status(w, "new").preemption is None and status(w, "a2").stopped_at is None


def test_the_order_of_evictions_does_not_depend_on_that_of_the_watch():
    w = borrow(shared(), 8, 4, 4)
    for uid in reversed(list(w.objects.pods)):
        w.objects.pods[uid] = w.objects.pods.pop(uid)
    outcome(w, 4, "b")
    names = [pod.name for pod in w.tally.evicted]
    assert len(names) == 4 and names == sorted(names)


def test_nothing_is_evicted_unless_a_queue_asks():
    assert outcome(borrow(shared(reclaim=False), 8, 4, 4), 4, "b") == set()


def test_what_can_be_bought_is_bought():
    w = borrow(shared(limit=20), 8, 4, 4)
    assert outcome(w, 4, "b") == set()
    assert bound(w, "new") and len(instances(w)) == 5


def test_a_refused_launch_leaves_no_other_way():
    w = borrow(shared(limit=20), 8, 4, 4)
    w.cloud.set_faults(stock=(Stock(limit=0),))
    assert outcome(w, 4, "b") == {"a2"}


def test_only_what_cannot_be_bought_is_taken():
    w = borrow(shared(limit=20), 8, 4, 4)
    assert outcome(w, 8, "b") == {"a2"}
    assert len(instances(w)) == 5


def test_a_gang_that_has_not_had_its_minimum_runtime_is_passed_over():
    w = shared(min_runtime=600)
    for name, size, wait in (("a0", 8, 60), ("a1", 4, 900), ("a2", 4, 300)):
        start(w, name, size, wait=wait)
    assert outcome(w, 4, "b") == {"a1"}


def test_if_all_are_young_it_wakes_when_one_is_not():
    w = shared(min_runtime=600)
    start(w, "a0", 16, wait=0)
    began = w.now
    submit(w, "new", 4, "b")
    assert w.run(HOUR, until=lambda: w.tally.evicted)
    assert 599 <= w.now - began <= 602


@pytest.mark.parametrize(
    ("sizes", "asked", "victims"),
    [((12, 4), 8, {"a0"}), ((4, 4, 4, 4), 8, {"a2", "a3"}), ((4, 4, 4, 4), 12, set())],
)
def test_no_victim_could_be_spared_and_nothing_is_taken_beyond_the_share(sizes, asked, victims):
    assert outcome(borrow(shared(), *sizes), asked, "b") == victims


def test_a_pod_above_the_minimum_goes_alone():
    w = shared()
    start(w, "a0", 16, minimum=1, wait=120)
    assert outcome(w, 1, "b") == {"a0"}
    assert len(w.tally.evicted) == 1 and running(w) == {"a0": 15, "new": 1}


def test_surplus_pods_go_before_a_gang_that_has_lost_less():
    w = shared()
    start(w, "elastic", 12, minimum=4, wait=HOUR)
    start(w, "young", 4)
    assert outcome(w, 4, "b") == {"elastic"}
    assert running(w) == {"elastic": 8, "young": 4, "new": 4}


@pytest.mark.parametrize(("asked", "count"), [(3, 2), (4, 2), (5, 0), (6, 0)])
def test_small_gangs_go_until_the_shares_are_even_and_then_nothing_more_happens(asked, count):
    assert len(outcome(borrow(shared(limit=8, a=4, b=4), 2, 2, 2, 2), asked, "b")) == count


def test_a_pod_that_needs_a_whole_machine_takes_its_victims_from_one():
    w = world(NOTHING_FOR_SALE, team("a", 8), team("b", 8), [node(f"n{n}", 32, gpu=4) for n in range(4)])
    for index in range(16):
        start(w, f"a{index}", 1, pods={"node_selector": {keys.HOSTNAME: f"n{index % 4}"}})
    assert outcome(w, 1, "b", gpu=4) == {"a3", "a7", "a11", "a15"}


def test_a_gang_that_needs_one_zone_takes_its_victims_from_one():
    nodes = [node(f"n{n}", 32, gpu=4, zone="ab"[n % 2]) for n in range(4)]
    w = world(NOTHING_FOR_SALE, team("a", 8), team("b", 8), nodes)
    for index in range(4):
        start(w, f"a{index}", 4, pods={"node_selector": {keys.HOSTNAME: f"n{index}"}})
    assert outcome(w, 2, "b", gpu=4, topology_key=keys.ZONE) == {"a1", "a3"}


def test_machines_of_the_wrong_shape_end_first_and_the_limit_always_holds():
    w = borrow(shared(limit=8, a=0, types=(G4, G8)), 4, 4)
    submit(w, "new", 1, "b", gpu=8)

    def placed():
        assert sum(each.capacity[GPU] for each in w.kubelets.live.values()) <= 8
        return bound(w, "new")

    assert w.run(600, until=placed)
    assert evicted(w) == {"a0", "a1"} and w.kubelets.started == 3


def test_the_limit_that_is_freed_piece_by_piece_goes_to_nobody_else():
    w = borrow(shared(limit=8, a=0, types=(G4, G8)), 4, 4)
    w.objects.timing.stop = 20
    submit(w, "new", 1, "b", gpu=8)
    assert w.run(60, until=lambda: w.tally.evicted)
    for each in [each for each in w.pods.values() if each.group == "a0" and each.node]:
        w.objects.remove_pod(each.uid)
    submit(w, "other", 4)
    assert runs(w, "new")
    assert w.kubelets.started == 3


def test_nobody_goes_for_a_type_that_is_known_to_be_out_of_stock():
    sold_out = replace(G8, offerings=tuple(replace(each, available=False) for each in G8.offerings))
    assert outcome(borrow(shared(limit=8, a=0, types=(G4, sold_out)), 4, 4), 1, "b", gpu=8) == set()


@pytest.mark.parametrize("requests", range(1, 9))
def test_an_operator_that_dies_among_the_evictions_finishes_them(requests):
    w, sent = borrow(shared(), 8, 4, 4), []
    before = instances(w)

    def answered(request):
        sent.extend([request] * isinstance(request, EvictPod))
        if isinstance(request, EvictPod) and len(sent) == requests:
            assert status(w, "new").preemption
            raise Crash
        return True

    w.hooks.answered = answered
    assert outcome(w, 4, "b") == {"a2"}
    assert running(w) == {"a0": 8, "a1": 4, "new": 4} and instances(w) == before


def test_a_victim_that_has_lost_one_pod_ends_whole_though_the_claimant_is_deleted():
    w = borrow(shared(), 8, 4, 4)
    w.hooks.refuse = lambda request: "later" if isinstance(request, EvictPod) and w.tally.evicted else None
    submit(w, "new", 4, "b")
    assert w.run(60, until=lambda: w.tally.evicted)
    end(w, "new")
    w.hooks.refuse = lambda request: None
    w.run(120)
    assert len(w.tally.evicted) == 4 and running(w) == {"a0": 8, "a1": 4, "a2": 4}


def test_a_victim_keeps_its_age_in_line():
    w = borrow(shared(), 8, 4, 4)
    submit(w, "later", 4)
    start(w, "new", 4, "b")
    end(w, "new")
    w.run(120)
    assert running(w) == {"a0": 8, "a1": 4, "a2": 4}


def test_no_pod_goes_if_the_dry_run_of_one_is_refused_and_each_try_waits_longer():
    w, tries = borrow(shared(), 12, 4), set()
    guarded = bound(w, "a1")[-1].uid
    w.hooks.refuse = lambda r: "no" if isinstance(r, EvictPod) and r.pod.uid == guarded else None
    w.hooks.decided = lambda _, decision: tries.update(
        status(w, "new").preemption.since for each in decision.actions if isinstance(each, EvictTogether)
    )
    assert outcome(w, 4, "b") == set()
    assert ("new", Code.PREEMPTION_ABANDONED) in told(w) and 3 < len(tries) < 10
    assert running(w) == {"a0": 12, "a1": 4}


def capped(**policy):
    w = world(provisioner(), team("a", reclaim=False, capability={GPU: 8}, **policy), types=[G4])
    start(w, "low", 4)
    start(w, "high", 4, priority=5)
    return w


@pytest.mark.parametrize(("asked", "victims"), [(4, {"low"}), (8, set())])
def test_within_a_queue_only_a_lower_priority_goes(asked, victims):
    w = capped(within_queue=True)
    assert outcome(w, asked, priority=5) == victims
    assert len(instances(w)) == 2


def test_a_priority_that_never_preempts_waits():
    assert outcome(capped(within_queue=True), 4, priority=5, pods={"preempts": False}) == set()
    assert outcome(capped(), 4, priority=5) == set()


def test_nothing_is_taken_between_borrowers():
    teams = team("x", 5, within_queue=True), team("y", 3, within_queue=True)
    w = world(NOTHING_FOR_SALE, teams, node("n", 64, gpu=12))
    start(w, "a", 4, "x", priority=3)
    start(w, "b", 5, "x", priority=2)
    submit(w, "c", 4, "x", priority=1)
    assert outcome(w, 5, "y") == set()


def test_groups_that_only_wait_do_not_make_their_queue_a_borrower():
    w = shared(team("c", 8), a=8, b=8)
    start(w, "c0", 8, "c")
    start(w, "a0", 8)
    submit(w, "a1", 2)
    w.run(60)
    assert outcome(w, 4, "b") == set()


def test_siblings_reclaim_under_their_parents_cap():
    teams = [team(name, 4, parent="lab") for name in "ab"]
    w = borrow(world(provisioner(), queue("lab", capability={GPU: 8}), teams, types=[G4]), 4, 4)
    assert outcome(w, 4, "b") == {"a1"} and w.kubelets.started == 2


def test_a_department_within_its_share_loses_nothing_to_another():
    tree = [team("x", 8), team("y", 8), team("a", 4, parent="x"), team("b", 8, parent="y"), team("c", 0)]
    w = world(provisioner(limits=limits(gpu=16)), tree, types=[G4])
    start(w, "c0", 8, "c")
    borrow(w, 4, 4)
    assert outcome(w, 4, "b") == {"c0"}


def test_nobody_goes_for_a_group_without_pods_but_it_is_admitted_so_that_they_come():
    w = borrow(shared(), 8, 4, 4)
    w.add(group("new", 8, gpu=8, queue="b", created=w.now))
    w.run(50)
    assert status(w, "new").reason.code == Code.WAITING_FOR_PODS and not w.tally.evicted


@pytest.mark.parametrize("guard", ["do_not_disrupt", "preemptible", "budget"])
def test_a_protected_gang_is_not_taken_and_may_not_borrow(guard):
    w = shared()
    marks = {"labels": {"app": "kept"}} if guard == "budget" else {guard: guard == "do_not_disrupt"}
    w.protect(selector(app="kept"), max_unavailable=1)
    start(w, "a0", 4)
    start(w, "kept", 4, pods=marks)
    submit(w, "beyond", 4, pods=marks)
    w.run(600)
    assert status(w, "beyond").reason.code == Code.NOT_PREEMPTIBLE
    w.add(replace(w.objects.queues["a"], deserved=team("a", 0).deserved))
    start(w, "b0", 4, "b")
    start(w, "c0", 4, "default")
    assert "kept" not in outcome(w, 4, "b") and bound(w, "new")


def test_nothing_goes_while_disruption_is_paused():
    w = borrow(shared(), 8, 4, 4)
    w.settings = replace(w.settings, paused=True)
    assert outcome(w, 4, "b") == set()


def test_the_groups_of_a_volcano_scheduler_are_left_to_it():
    w = borrow(shared(), 8, 4, 4, source=Source.VOLCANO)
    w.settings = replace(w.settings, observe_volcano=True)
    assert outcome(w, 4, "b") == set()
