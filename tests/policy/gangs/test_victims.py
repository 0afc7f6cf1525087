"""Which victims are chosen when several could be, and when none is."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model.actions import UpdateGroup
from provisor.model.values import EMPTY
from provisor.policy.decide import decide
from tests.builders import GPU, actions, limits, node, pod, provisioner
from tests.policy.gangs.stories import NOTHING_FOR_SALE, bound, group, runs, world
from tests.policy.gangs.teams import G4, G8, borrow, end, evicted, running, shared, start, submit, team
from tests.policy.gangs.test_preemption import HOUR, outcome


def test_a_second_claimant_waits_for_the_surplus_that_is_left():
    w = shared()
    start(w, "elastic", 12, minimum=4, wait=600)
    start(w, "whole", 4, wait=600)
    w.objects.timing.stop = 20
    submit(w, "first", 4, "b")
    assert outcome(w, 4, "b") == {"elastic"} and bound(w, "first")


def test_a_borrower_that_is_still_starting_goes_rather_than_one_that_has_run_long():
    w = shared()
    start(w, "old", 8, wait=10 * HOUR)
    submit(w, "booting", 8)
    w.run(10)
    assert outcome(w, 8, "b") == {"booting"}


def test_a_parents_own_group_stays_while_the_parent_is_within_its_share():
    tree = team("ml", 12), team("child", 4, parent="ml"), team("a", 4)
    w = borrow(world(provisioner(limits=limits(gpu=16)), tree, types=[G4]), 4, 4, 4)
    start(w, "parent", 4, "ml")
    assert outcome(w, 4, "child") == {"a2"}


def test_a_queues_excess_is_not_spent_on_nodes_that_the_claimant_cannot_use():
    kinds = ["new", "new", "old", "old"]
    nodes = [node(f"n{n}", 32, gpu=4, labels={"kind": kind}) for n, kind in enumerate(kinds)]
    w = world(NOTHING_FOR_SALE, team("a", 8), team("b", 8), nodes)
    for index, kind in enumerate(kinds):
        start(w, f"a{index}", 4, pods={"node_selector": {"kind": kind}})
    assert outcome(w, 4, "b", pods={"node_selector": {"kind": "new"}}) == {"a1"}


def test_pods_that_have_succeeded_make_no_running_pod_a_surplus():
    w = shared()
    start(w, "a0", 4, gpu=4)
    w.finish(bound(w, "a0"))
    w.scale(pod("a0", gpu=4, group="a0"), 8, "Job")
    w.run(300)
    submit(w, "new", 1, "b", gpu=4)
    assert runs(w, "new") and len(w.tally.evicted) == 4


def test_a_protected_gang_does_not_borrow_through_pods_above_its_minimum():
    w = shared()
    start(w, "a0", 16, minimum=1, wait=300, pods={"do_not_disrupt": True})
    assert running(w) == {"a0": 8}


def test_a_claimant_does_not_count_on_the_room_of_a_lost_member():
    w = world(provisioner(limits=limits(gpu=16)), team("a", 0), team("b", 8), team("c", 8), types=[G4])
    start(w, "c0", 2, "c", gpu=4)
    borrow(w, 4, 4)
    w.set_faults(over_quota=["c0"])
    w.delete(w.nodes[bound(w, "c0")[-1].node])
    w.run(10)
    submit(w, "new", 2, "b", gpu=4)
    w.run(90)
    w.set_faults(over_quota=[])
    w.run(300)
    assert running(w) == {"c0": 2, "new": 2}


def test_a_default_queue_that_nobody_uses_takes_no_share():
    assert outcome(borrow(shared(a=None, b=None), 8, 8), 8, "b") == {"a1"}


def test_nobody_goes_while_a_catalog_is_missing():
    w = borrow(shared(limit=32), 8, 4, 4)
    submit(w, "new", 4, "b")
    w.run(0)
    decision = decide(replace(w.snapshot(), catalogs=EMPTY, window_closed=True))
    assert not [each for each in actions(decision, UpdateGroup) if each.after.status.preemption]


def test_evictions_for_a_type_that_turns_out_to_be_sold_out_are_repeated_ever_more_rarely():
    w = borrow(shared(limit=8, a=0, types=(G4, G8)), 4, 4)
    w.cloud.set_faults(stock=(Stock("g8", limit=0),))
    submit(w, "new", 1, "b", gpu=8)
    w.run(12 * HOUR)
    assert len(w.tally.evicted) == 4 * 8 and running(w) == {"a0": 4, "a1": 4}


def test_a_victim_whose_initializer_has_finished_starts_again_without_it():
    w = shared(group("a0", 5, queue="a"))
    w.scale(pod("init", group="a0"), 1, "Job")
    w.scale(pod("a0", gpu=4, group="a0"), 4, "Job")
    assert runs(w, "a0")
    w.finish([each for each in bound(w, "a0") if each.name.startswith("init")])
    w.run(900)
    start(w, "new", 4, "b")
    end(w, "new")
    w.run(600)
    assert evicted(w) == {"a0"} and running(w) == {"a0": 4}


@pytest.mark.parametrize("capability", [{}, {GPU: 8}])
def test_what_the_same_solve_has_bought_counts_toward_the_claimants_share_and_cap(capability):
    w = world(
        provisioner(limits=limits(gpu=16)), team("a", 4), team("b", 8, capability=capability), types=[G4]
    )
    borrow(w, 8)
    submit(w, "first", 8, "b")
    assert outcome(w, 8, "b") == set() and running(w) == {"a0": 8, "first": 8}


def test_a_lost_members_place_counts_toward_the_claimants_cap():
    w = world(provisioner(limits=limits(gpu=16)), team("a", 4), team("b", 8, capability={GPU: 8}), types=[G4])
    borrow(w, 4, 4)
    start(w, "first", 2, "b", gpu=4)
    w.set_faults(over_quota=["first"])
    w.delete(bound(w, "first")[-1])
    submit(w, "new", 4, "b")
    w.run(60)
    w.set_faults(over_quota=[])
    w.run(300)
    assert not w.tally.evicted and running(w) == {"a0": 4, "a1": 4, "first": 2}
