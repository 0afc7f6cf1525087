"""Caps, shares, limits on namespaces, and the order in which groups are heard."""

from fractions import Fraction

import pytest

from provisor.model.actions import UpdateQueue
from provisor.model.groups import Source
from provisor.model.settings import Settings
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.admission.user_limits import user_limit
from provisor.policy.decide import decide
from provisor.policy.gangs.backlog import may_rest
from provisor.policy.state import Cluster
from tests.builders import actions, bought, events, node, provisioner, resources, snapshot
from tests.policy.gangs.stories import (
    INQUEUE,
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

CLUSTER = [NOTHING_FOR_SALE, node(cpu=100, gib=1000, gpu=8)]
EXACT = Settings(overcommit=Fraction(1))


def backlog(prefix, count, cpu=1, **fields):
    return [group(f"{prefix}{n}", cpu=cpu, **{"age": -n, **fields}) for n in range(count)]


def count(names, prefix):
    return sum(name.startswith(prefix) for name in names)


def test_percentages_multiply_down_the_hierarchy():
    queues = [
        queue("parent", deserved_percent=Fraction(60), capability_percent=Fraction(80)),
        queue("child", parent="parent", deserved_percent=Fraction(20), capability_percent=Fraction(50)),
    ]
    child = Hierarchy(queues).usages(lambda: {"cpu": 100})[1]["child"]
    assert (child.deserved, child.cap) == ({"cpu": 12}, {"cpu": 40})
    assert len(admitted(CLUSTER, queues, backlog("job", 50, queue="child"))) == 40


@pytest.mark.parametrize(("factor", "limit"), [(1, 40), (2, 80), (None, 91)])
def test_the_factor_caps_one_namespace_even_in_an_idle_cluster(factor, limit):
    assert user_limit(queue("q", user_limit_factor=factor), 40, 90, 90, 1, 1) == limit
    capped = queue("q", deserved=resources(40), capability=resources(100), user_limit_factor=factor)
    assert len(admitted(CLUSTER, capped, backlog("job", 91, queue="q"))) == limit


@pytest.mark.parametrize(("users", "limit"), [(1, 100), (2, 50), (3, 34), (4, 25), (5, 25)])
def test_namespaces_that_wait_share_the_queue_down_to_the_minimum_percent(users, limit):
    shared = queue("q", deserved=resources(100), capability=resources(100), min_user_percent=25)
    assert user_limit(shared, 100, 99, 99, users, 1) == limit
    # The first namespace is ahead of all the others in line, and would take everything.
    groups = [backlog(f"u{n}-", 100, queue="q", namespace=f"u{n}", age=-n) for n in range(users)]
    w = world(CLUSTER, shared, groups)
    w.run(10)
    held = [
        sum(
            status.phase == "Inqueue"
            for status in (each.status for each in w.objects.groups.values() if each.namespace == f"u{n}")
        )
        for n in range(users)
    ]
    assert sum(held) == 100 and max(held) == limit


def test_with_a_factor_of_zero_only_the_first_group_goes():
    things = [CLUSTER, queue("q", user_limit_factor=Fraction(0)), backlog("job", 5, queue="q")]
    assert admitted(things) == {"job0"}
    assert verdicts(things)["job1"].reason.code == "UserLimit"


def test_the_lower_dominant_share_goes_first():
    held = [holder("a-old", 30, 100, queue="a"), holder("b-old", 10, 100, 4, queue="b")]
    wanting = [group("a", cpu=60, queue="a"), group("b", cpu=60, queue="b", age=9)]
    assert admitted(CLUSTER, queue("a"), queue("b"), held, wanting) == {"a"}


def test_a_share_is_measured_against_what_the_queue_deserves():
    queues = [queue("x", deserved=resources(60)), queue("y", deserved=resources(20))]
    held = [holder("x-old", 30, queue="x"), holder("y-old", 15, queue="y")]
    wanting = [group("x", cpu=50, queue="x"), group("y", cpu=50, queue="y", age=9, priority=9)]
    assert admitted(CLUSTER, queues, held, wanting) == {"x"}


@pytest.mark.parametrize("cap", [{"max_starting_resources": resources(10)}, {"max_starting": 5}])
def test_five_groups_start_and_the_sixth_waits_for_one_of_them_to_run(cap):
    w = world(CLUSTER, queue("q", **cap), backlog("job", 6, cpu=2, queue="q"))
    w.run(10)
    assert [status(w, f"job{n}").phase for n in range(6)] == ["Inqueue"] * 5 + ["Pending"]
    assert status(w, "job5").reason.code == "TooManyStarting"
    w.add(members("job0", cpu=2))
    assert w.run(10, until=lambda: status(w, "job5").phase == "Inqueue")


def test_one_group_may_always_start():
    assert admitted(
        CLUSTER, queue("q", max_starting_resources=resources(1)), backlog("job", 2, 5, queue="q")
    ) == {"job0"}


def test_within_a_queue_priority_goes_before_age():
    groups = [group("old", cpu=60, age=9), group("new", cpu=60), group("urgent", cpu=60, priority=1)]
    assert admitted(CLUSTER, groups) == {"urgent", "old"}


def test_without_a_priority_class_the_pods_priority_counts():
    assert admitted(CLUSTER, group("old", cpu=70, age=9), group(cpu=70), members(priority=5)) == {"job"}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"deserved": resources(75)}, {"deserved": resources(25)}),
        ({"weight": 3}, {}),
        ({"deserved": resources(75)}, {}),
    ],
)
def test_backlogs_split_the_cluster_as_their_queues_deserve(a, b):
    groups = [backlog("a", 100, queue="a"), backlog("b", 100, queue="b", age=99)]
    names = admitted(
        CLUSTER, queue("default", **b), queue("b", parent="default"), queue("a", **a), groups, settings=EXACT
    )
    assert (count(names, "a"), count(names, "b")) == (75, 25)


def test_shares_are_compared_level_by_level():
    queues = [queue("ml"), queue("web"), queue("train", parent="ml"), queue("tune", parent="ml")]
    names = admitted(
        CLUSTER, queues, [backlog(name, 99, queue=name) for name in ("train", "tune", "web")], settings=EXACT
    )
    assert [count(names, name) for name in ("train", "tune", "web")] == [25, 25, 50]


def test_a_queue_borrows_up_to_its_own_cap_and_its_parent_s():
    queues = [
        queue("ml", capability=resources(30)),
        queue("a", parent="ml", deserved=resources(5), capability=resources(20)),
        queue("b", parent="ml"),
    ]
    assert len(admitted(CLUSTER, queues, backlog("a", 50, queue="a"))) == 20
    assert (
        len(
            admitted(
                CLUSTER,
                queues,
                backlog("a", 50, queue="a"),
                backlog("b", 50, queue="b"),
                backlog("own", 5, queue="ml"),
            )
        )
        == 30
    )


def test_a_cap_of_zero_forbids_that_resource_alone():
    assert admitted(
        CLUSTER,
        queue("default", capability={"nvidia.com/gpu": 0}),
        group("cpus", cpu=9),
        group("gpus", gpu=1),
    ) == {"cpus"}


def test_pods_count_against_the_cap_whatever_min_resources_says():
    w = world(CLUSTER, queue("default", capability=resources(10)), group("a", 2, cpu=5), group("b", 2))
    w.run(10)
    w.add(members("a", 2, cpu=4), members("b", 2, cpu=4))
    w.run(60)
    assert (len(bound(w, "a")), len(bound(w, "b")), status(w, "b").reason.code) == (2, 0, "QueueFull")


def test_no_machine_is_bought_for_pods_that_the_queue_s_cap_holds():
    w = world(
        provisioner(), queue("default", capability=resources(16)), group(), members(prefix="driver", cpu=8)
    )
    assert runs(w)
    w.add(members(count=5, prefix="executor", cpu=8))
    w.settle()
    gated = [pod for pod in pods_of(w) if pod.gates]
    assert (len(w.machines), len(bound(w)), len(gated)) == (2, 2, 4)
    assert all("past its cap of cpu 16" in w.decision.waiting[pod.uid].message for pod in gated)


def test_a_group_that_its_queue_refuses_books_none_of_the_budget():
    small = [NOTHING_FOR_SALE, node(cpu=10), queue("a", capability=resources(8)), queue("b")]
    held = [holder("a-old", 0.5, queue="a"), holder("b-old", 1, queue="b")]
    said = verdicts(small, held, group("a", cpu=8, queue="a", age=1), group("b", cpu=8, queue="b"))
    assert (said["a"].reason.code, said["b"].admitted) == ("QueueFull", True)


def test_a_running_driver_keeps_room_for_its_executor():
    w = world(CLUSTER, queue("default", capability=resources(2)), group("a", cpu=2, age=1), group("b", cpu=2))
    w.add(members("a", prefix="a-driver"), members("b", prefix="b-driver"))
    w.run(60)
    assert (status(w, "a").phase, status(w, "b").phase) == ("Running", "Pending")
    w.add(members("a", prefix="a-executor"))
    w.run(10)
    assert len(bound(w, "a")) == 2
    w.finish(pods_of(w, "a"))
    assert runs(w, "b", within=10)


def test_groups_whose_pods_never_come_go_behind_a_real_one():
    w = world(
        CLUSTER, queue("default", capability=resources(4)), backlog("empty", 2, 2, age=1), gang("real", 2)
    )
    assert not runs(w, "real", within=59)
    assert runs(w, "real", within=10)
    assert sorted(status(w, f"empty{n}").reason.code for n in range(2)) == ["QueueFull", "WaitingForPods"]


def test_pods_that_come_late_end_the_back_off():
    w = world(CLUSTER, group(cpu=1))
    assert w.run(700, until=lambda: status(w).attempts)
    w.add(members())
    assert runs(w, within=5)


BAD = {
    "QueueMissing": ([], "queue q does not exist"),
    "InvalidQueue": ([queue("q", parent="r"), queue("r", parent="q")], "cycle, q > r > q"),
    "InvalidQueue-self": ([queue("q", parent="q")], "cycle, q > q"),
    "InvalidQueue-parent": ([queue("q", parent="gone")], "parent queue gone does not exist"),
    "InvalidQueue-spec": (
        [queue("q", parent="r"), queue("r", problem="spec.weight: bad")],
        "r is invalid: spec.weight",
    ),
    "InvalidQueue-deep": (
        [queue("q", parent="0"), *(queue(str(n), parent=str(n + 1)) for n in range(99))],
        "deep",
    ),
    "QueueClosed": ([queue("q", closed=True)], "queue q is closed"),
    "NeverFits": ([queue("q", capability=resources(1))], "queue q is capped at cpu 1"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_queue_holds_only_its_own_groups(case):
    queues, cause = BAD[case]
    decision = decide(
        snapshot(
            queues,
            gang("bad", 2, queue="q", phase=INQUEUE if case != "QueueClosed" else group().status.phase),
            gang("good", phase=INQUEUE),
        )
    )
    verdict = decision.groups[0]
    assert not verdict.admitted and cause in verdict.reason.message
    assert ("bad", case.partition("-")[0]) in events(decision)
    assert [machine.group for machine in bought(decision)] == ["default/good"]


def test_a_queue_shows_its_groups_and_those_below_it_or_its_problem():
    queues = [queue("ml"), queue("train", parent="ml"), queue("loop", parent="loop")]
    decision = decide(snapshot(CLUSTER, queues, holder("old", 3, queue="train"), group(cpu=500, queue="ml")))
    shown = {each.after.name: each.after.status for each in actions(decision, UpdateQueue)}
    assert (shown["ml"].running, shown["ml"].pending, shown["ml"].allocated["cpu"]) == (1, 1, 3000)
    assert (shown["train"].pending, shown["train"].state, shown["loop"].state) == (0, "Open", "Closed")
    assert "cycle" in shown["loop"].problem and ("loop", "InvalidQueue") in events(decision)


def test_our_queue_counts_before_volcano_s_of_the_same_name():
    theirs = queue("default", source=Source.VOLCANO, capability=resources(1))
    assert admitted(CLUSTER, theirs, group(cpu=2)) == set()
    assert admitted(CLUSTER, queue("default"), theirs, group(cpu=2)) == {"job"}


def test_a_long_line_keeps_its_order_and_its_timers_though_it_is_looked_at_only_in_solves():
    w = world(CLUSTER, queue("default", capability=resources(2)))
    names = [f"job{n}" for n in range(12)]
    for name in names:
        w.add(gang(name, 2, created=w.now))
        w.run(2)
    rested = []
    w.hooks.decided = lambda view, _: rested.append(may_rest(Cluster(view)))
    for name in names:
        assert runs(w, name, within=60)
        assert w.objects.queues["default"].status.pending == len(names) - 1 - names.index(name)
        w.finish(bound(w, name))
    assert any(rested)
