"""Small groups may pass a large one, but not for ever, and not one of higher priority."""

from fractions import Fraction

import pytest
from msgspec.structs import replace

from provisor.model.labels import Taint
from tests.builders import NOW, node, pod, resources, with_status
from tests.policy.gangs.stories import (
    NOTHING_FOR_SALE,
    admitted,
    bound,
    gang,
    group,
    holder,
    members,
    pods_of,
    queue,
    runs,
    status,
    verdicts,
    world,
)

WORKERS = [NOTHING_FOR_SALE, *(node(f"n{n}", cpu=2) for n in range(5))]
TEN = [NOTHING_FOR_SALE, node(cpu=10, gpu=2)]


def starved(thing):
    return with_status(thing, blocked_since=NOW - 301)


@pytest.mark.parametrize(
    ("queues", "large", "small"),
    [
        ([], "default", "default"),
        ([queue("a"), queue("b")], "a", "b"),
        (
            [queue("top", capability=resources(8)), queue("a", parent="top"), queue("b", parent="top")],
            "a",
            "b",
        ),
    ],
    ids=["one-queue", "two-queues", "under-one-cap"],
)
@pytest.mark.parametrize("declared", [True, False], ids=["min-resources", "none"])
def test_a_stream_of_small_groups_does_not_starve_a_large_one(queues, large, small, declared):
    w = world(WORKERS, queues)
    for turn in range(30):
        w.add(gang(f"small{turn}", queue=small, age=NOW - w.now))
        w.clock.after(100, lambda name=f"small{turn}": w.delete(pods_of(w, name), group(name)))
        if turn == 5:
            w.add(group("large", 4, 8 * declared, queue=large, age=NOW - w.now), members("large", 4, cpu=2))
        w.run(20)
        if turn == 15:
            assert bound(w, "small15") and not bound(w, "large")
    assert status(w, "large").phase == "Running"


def test_the_urgent_group_starts_first_though_the_other_was_admitted_earlier():
    control = node("control", cpu=2, taints=[Taint("node-role.kubernetes.io/control-plane")])
    w = world(WORKERS, control, gang("old", 5, 2))
    assert runs(w, "old")
    w.add(gang("urgent", 5, 2, priority=9), gang("ordinary", 1, 2), gang("impossible", 6, 2, priority=99))
    w.run(10)
    assert [status(w, name).phase for name in ("urgent", "ordinary")] == ["Pending", "Inqueue"]
    for each in pods_of(w, "old"):
        assert status(w, "ordinary").reason.code == "Yielding"
        w.finish([each])
        w.run(10)
    assert (len(bound(w, "urgent")), bound(w, "ordinary")) == (5, [])
    w.finish(pods_of(w, "urgent"))
    assert runs(w, "ordinary", within=10)


def test_a_group_does_not_yield_to_one_that_its_own_reservation_shuts_out():
    w = world(WORKERS, gang("ordinary", 1, 2), overcommit=Fraction(1))
    w.delete(pods_of(w, "ordinary"))
    w.run(10)
    w.add(gang("urgent", 5, 2, priority=9), members("ordinary", prefix="late", cpu=2))
    assert runs(w, "ordinary", within=10)


def test_a_starved_group_holds_up_only_those_that_want_what_it_lacks():
    things = [TEN, holder("old", 1, gpu=1), starved(group("large", cpu=1, gpu=2))]
    others = [group("cpus", cpu=1), group("gpus", gpu=1)]
    assert admitted(things, others) == {"cpus"}
    assert "default/large, which has waited long" in verdicts(things, others)["gpus"].reason.message
    assert admitted(things, replace(others[1], priority=1)) == {"gpus"}


def test_nobody_waits_for_a_group_that_needs_the_room_of_pods_outside_any_group():
    waiting = [starved(group("large", cpu=10)), group("small", cpu=1)]
    assert admitted(TEN, holder("old", 3), waiting) == set()
    assert admitted(TEN, pod("service", cpu=3, node="node"), waiting) == {"small"}


def test_nobody_waits_for_a_group_whose_pods_no_node_holds():
    waiting = [
        holder("old", 2, node="n0"),
        holder("older", 2, node="n1"),
        starved(group("large", 3, 9)),
        group("small", cpu=1),
    ]
    assert admitted(WORKERS, waiting, members("large", 3, cpu=2)) == set()
    assert admitted(WORKERS, waiting, members("large", 3, cpu=3)) == {"small"}


def test_an_old_backlog_does_not_shut_out_a_queue_that_is_below_its_share():
    queues = [queue("a", deserved=resources(5)), queue("b", deserved=resources(5))]
    waiting = [starved(group("a", cpu=6, queue="a", age=9999)), group("b", cpu=3, queue="b")]
    assert admitted(TEN, queues, holder("old", 7, queue="a"), waiting) == {"b"}
