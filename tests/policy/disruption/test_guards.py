"""What keeps a node, and that each keeper says so."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from provisor.analysis.explain import why_stays
from provisor.model import keys
from provisor.model.actions import EvictPod, Notify, UpdateNode
from provisor.model.cluster import PodBudget, Ref, Unreadable
from provisor.model.disruption import Budget, Cause, Schedule, Share, Step, Window
from provisor.model.groups import PodGroup
from provisor.model.labels import Toleration
from provisor.model.settings import Settings
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.policy.disruption.budgets import is_active, next_change
from provisor.policy.state.taints import DISRUPTED_TAINT, tainted
from tests.builders import NOW, L, M, actions, node, pod, running, selector, snapshot
from tests.policy.disruption.scenes import all_running, closed, cluster, kinds, owner, stays

WEB = {"app": "web"}
HOURLY = Schedule("30 * * * *", 600)  # NOW is on the hour


def budget(allowed, name="budget", **fields):
    return PodBudget("default", name, selector(**WEB), allowed, **fields)


def wasteful(*things, resident=None, **fields):
    resident = pod("web", node="big", labels=WEB, **(resident or {}))
    return snapshot(running("big", L), resident, *things, **fields)


KEEPERS = {
    "DoNotDisrupt": wasteful(resident={"do_not_disrupt": True}),
    "NoController": wasteful(resident={"owner": None}),
    "Unmodelled": wasteful(resident={"unmodelled": ("resourceClaims",)}),
    "PodDisruptionBudget": wasteful(budget(0)),
    "PodDisruptionBudget two": wasteful(budget(5), budget(5, "other")),
    "RunningGang": wasteful(PodGroup("default", "train"), resident={"group": "train"}),
    "RunningGang without its group": wasteful(resident={"group": "train"}),
    "RoomHeld": wasteful(pod("urgent", nominated="big")),
    "Paused": wasteful(settings=Settings(paused=True)),
    "Paused provisioner": wasteful(owner(paused=True)),
    "ProvisionerNotReady": wasteful(owner(problem="it is broken")),
    "DisruptionBudget": wasteful(owner(budget=0)),
    "OutsideWindow": wasteful(owner(windows=(Window(HOURLY),))),
    "RecentlyChanged": wasteful(resident={"bound_at": NOW - 5}),
    "Unreadable pod": wasteful(unreadable=[Unreadable(Ref("Pod", "odd"), "bad", "big")]),
    "Unreadable budget": wasteful(unreadable=[Unreadable(Ref("PodDisruptionBudget", "odd"), "bad")]),
    "Unreadable machine": wasteful(unreadable=[Unreadable(Ref("Machine", "odd"), "bad")]),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_guard_keeps_the_node_and_explain_gives_the_same_reason(keeper):
    decision = decide(KEEPERS[keeper])
    assert not [each for each in decision.actions if isinstance(each, UpdateNode | EvictPod)]
    assert decision.stays["big"].code == keeper.split()[0]
    assert why_stays(KEEPERS[keeper], "big") == decision.stays["big"]


@pytest.mark.parametrize(
    "state",
    [
        wasteful(),
        wasteful(budget(1)),
        wasteful(replace(budget(0), namespace="other")),
        wasteful(budget(0, evicts_unhealthy=True), resident={"ready": False}),
        wasteful(owner(windows=(Window(HOURLY, (Cause.DRIFTED,)),))),
        wasteful(owner(budgets=(Budget(Share(0), (Cause.EMPTY,)), Budget(Share(0), (), HOURLY)))),
    ],
)
def test_a_guard_that_does_not_apply_keeps_nothing(state):
    assert decide(state).stays["big"].code == "Disrupting"
    assert why_stays(state, "big").message == "nothing keeps it: replacing it with s saves 3 per hour"


def test_a_lasting_reason_is_an_event_on_the_node_once():
    state = wasteful(resident={"do_not_disrupt": True, "bound_at": NOW})
    first = decide(state)
    assert Notify(Ref("Node", "big", "", "big"), first.stays["big"]) in first.actions
    later = decide(replace(state, now=NOW + 600, memo=first.memo, budgets=(budget(1),)))
    assert first.stays["big"].code == "DoNotDisrupt" and not actions(later, Notify)


def test_explain_knows_nodes_that_are_not_ours_or_not_there():
    assert why_stays(wasteful(node("theirs")), "theirs").code == "NotOurs"
    assert why_stays(wasteful(), "nowhere") is None


def test_an_empty_node_that_is_marked_do_not_disrupt_stays():
    machine, its_node, instance = running("idle")
    marked = replace(its_node, annotations=FrozenMap({"karpenter.sh/do-not-disrupt": "true"}))
    assert decide(snapshot(machine, marked, instance)).stays["idle"].code == "DoNotDisrupt"


@pytest.mark.parametrize("moment", ["before the taint", "after the taint"])
def test_a_pod_that_lands_on_an_empty_node_unseen_saves_it(moment):
    world = cluster(("m",))
    late = pod("late", node=world.homes[0], do_not_disrupt=True)

    def land(action):
        if isinstance(action, UpdateNode) and late.uid not in world.pods:
            world.freeze("pods")
            if moment == "after the taint":
                world.driver.apply(action)
            world.add(late)
        return True

    world.hooks.allow = land
    world.run(600)
    assert late.uid in world.pods and kinds(world) == ["m"] and not closed(world)
    assert not any(each.deleted for each in world.machines.values())
    assert stays(world).code == "DoNotDisrupt"


def most_draining(world):
    most = 0

    def count(action):
        nonlocal most
        machines = world.machines.values()
        most = max(
            most,
            sum(bool(m.status.disruption and m.status.disruption.step == Step.DRAINING) for m in machines),
        )
        return True

    world.hooks.allow = count
    world.settle()
    return most


@pytest.mark.parametrize(
    ("budgets", "most"),
    [
        ((Budget(),), 2),
        ((Budget(Share(25, True)),), 3),
        ((Budget(Share(5)), Budget(Share(4), (Cause.EMPTY,)), Budget(Share(1), (Cause.DRIFTED,))), 4),
        ((), 12),
    ],
)
def test_the_smallest_budget_that_applies_caps_the_nodes_that_drain(budgets, most):
    world = cluster(*[("s",)] * 12, owners=owner(budgets=budgets))
    assert most_draining(world) == most and not world.machines


def test_a_node_that_is_not_ready_uses_up_the_budget():
    world = cluster(("s",), ("s", pod("web", 2)), owners=owner(budget=1))
    world.cloud.break_node(world.homes[1])
    world.run(200)
    assert stays(world).code == "AwaitingBudget"


def test_nodes_wait_for_the_end_of_a_scheduled_freeze_and_for_a_window():
    freeze = owner(budgets=(Budget(Share(0), (), Schedule("0 * * * *", 1200)),))
    for policy, opens in ((freeze, 1200), (owner(windows=(Window(HOURLY),)), 1800)):
        world = cluster(("m",), owners=policy)
        assert world.run(3600, until=lambda world=world: not world.machines)
        assert world.now == NOW + opens


@pytest.mark.parametrize(
    ("moment", "active"),
    [("2026-07-06T06:59:59", False), ("2026-07-06T07:00", True), ("2026-07-06T14:59:59", True),
     ("2026-07-06T15:00", False), ("2026-07-05T10:00", False), ("2026-01-05T07:30", False)],
)  # fmt: skip
def test_a_schedule_follows_its_time_zone_through_summer_time(moment, active):
    now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    schedule = Schedule("0 9 * * mon-fri", 8 * 3600, "Europe/Berlin")
    assert is_active(schedule, now) == active
    assert next_change(schedule, now) > now


def test_a_pod_disruption_budget_paces_the_evictions():
    world = cluster(("l", *[pod("web", 0.25, labels=WEB)] * 6))
    world.objects.timing.start = 20
    world.protect(selector(**WEB), min_available=4)
    assert not world.run(600, until=lambda: sum(each.ready for each in world.pods.values()) < 4)
    assert kinds(world) == ["s"]


def test_a_move_that_a_budget_stalls_is_given_up_and_its_replacement_returned():
    world = cluster(("l", *[pod("web", 0.25, labels=WEB)] * 2))
    assert world.run(300, until=lambda: closed(world))
    world.protect(selector(**WEB), min_available=2)
    world.settle(quiet=1000)
    assert (kinds(world), closed(world), world.tally.evicted) == (["l"], [], [])


@pytest.mark.parametrize("change", ["pause", "mark"])
def test_a_guard_that_comes_during_a_move_calls_it_off(change):
    world = cluster(("l", pod("web")))
    assert world.run(300, until=lambda: closed(world))
    if change == "pause":
        world.settings = Settings(paused=True)
        world.changed()
    else:
        world.objects.edit_pod(next(iter(world.pods)), do_not_disrupt=True)
    world.settle()
    assert not closed(world) and not world.tally.evicted and all_running(world)


def test_a_taint_whose_mark_was_never_stored_is_lifted():
    machine, its_node, instance = running("full", M)
    state = snapshot(machine, tainted(its_node, DISRUPTED_TAINT), instance, pod(cpu=4, node="full"))
    (update,) = (each for each in decide(state).actions if isinstance(each, UpdateNode))
    assert keys.DISRUPTED not in [each.key for each in update.after.taints]


def test_a_budget_holds_for_pods_whose_successors_would_come_back_to_the_draining_node():
    tolerant = pod("web", 0.5, labels=WEB, tolerations=[Toleration(operator="Exists")])
    world = cluster(("l", tolerant, tolerant, tolerant))
    world.protect(selector(**WEB), max_unavailable=1)
    ready = [3]
    world.objects.watchers.append(lambda *_: ready.append(sum(each.ready for each in world.pods.values())))
    world.settle()
    assert min(ready) >= 2
    assert stays(world).code == "PodDisruptionBudget" and keys.DISRUPTED in stays(world).message
