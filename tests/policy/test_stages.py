"""A bug in one stage of a decision costs only that stage, and a decision is the same in every process."""

import os
import pickle
import subprocess
import sys

import pytest
from msgspec.structs import replace

from provisor.analysis.explain import explain_node
from provisor.model.actions import Launch, UpdateMachine, UpdateNode
from provisor.model.instances import Notice
from provisor.model.machines import Phase
from provisor.policy.decide import decide
from provisor.policy.state.phases import PHASES
from tests.builders import L, actions, bought, machine, pod, running, snapshot, written
from tests.policy.disruption.scenes import cluster, owner
from tests.policy.gangs.stories import INQUEUE, gang


def busy_snapshot():
    """It has a pending pod, a launch to make, an interrupted node and a node that could be smaller."""
    waiting, spot = pod("waiting", 4), running("spot")
    things = running("roomy", L), pod("small", node="roomy"), spot, pod("on-spot", 4, node="spot")
    view = snapshot(owner(budget=5), things, machine("new", planned=[waiting]), waiting, pod("pending", 8))
    return replace(view, cloud=replace(view.cloud, notices=(Notice("i-spot", "SpotInterruption"),))), spot[0]


def broken(cluster, nominations, changes, *_):
    changes.edit_node("roomy", unschedulable=True)
    raise ZeroDivisionError


@pytest.mark.parametrize(
    "stage",
    [
        "machines.orphans.remove_orphans",
        "machines.health.replace_dead_nodes",
        "disruption.following.follow_evictions",
        "disruption.moves.advance",
        "disruption.selection.select",
        "buying.for_pods",
    ],
)
def test_a_stage_that_raises_is_undone_and_reported_while_the_others_go_on(stage, monkeypatch):
    view, spot = busy_snapshot()
    monkeypatch.setattr(f"provisor.policy.{stage}", broken)
    decision = decide(view)
    assert ["ZeroDivisionError" in each.traceback for each in decision.errors] == [True]
    assert not any(each.after.unschedulable for each in actions(decision, UpdateNode))
    assert actions(decision, Launch) and written(decision, spot).deleted is not None
    assert len(bought(decision)) == (stage != "buying.for_pods")
    assert decision.solve_at is not None


def test_single_pods_are_bought_for_and_no_node_is_disrupted_while_admission_fails(monkeypatch):
    view = snapshot(running("roomy", L), pod("pending", 8), pod("small", node="roomy"), gang(phase=INQUEUE))
    monkeypatch.setattr("provisor.policy.gangs.gather.gather", broken)
    decision = decide(view)
    assert [entry.name for each in bought(decision) for entry in each.pods] == ["pending"]
    assert decision.errors and not any(
        each.after.status.disruption for each in actions(decision, UpdateMachine)
    )


def test_a_dry_run_gives_no_partial_answer(monkeypatch):
    monkeypatch.setattr("provisor.policy.buying.for_pods", broken)
    with pytest.raises(ZeroDivisionError):
        decide(replace(busy_snapshot()[0], dry_run=True))


def scene_with_moves():
    return cluster(*[("l", pod(f"web{index}"), pod("side", 0.5)) for index in range(4)])


def test_snapshots_replay_the_same_under_any_hash_seed(tmp_path):
    world, recorded = scene_with_moves(), []
    world.hooks.decided = lambda view, decision: recorded.append((view, decision.actions, decision.stays))
    world.add(gang(size=2, each=3))
    world.settle()
    assert any(view.memo.selection.search.searched_at for view, *_ in recorded)
    (tmp_path / "recorded").write_bytes(pickle.dumps(recorded))
    script = """import pickle, sys
from provisor.policy.decide import decide
for view, actions, stays in pickle.load(open(sys.argv[1], "rb")):
    decision = decide(view)
    assert (decision.actions, decision.stays) == (actions, stays), view.now"""
    for seed in "12":
        command = [sys.executable, "-c", script, tmp_path / "recorded"]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True)


def test_explain_gives_the_running_operators_reason_at_every_moment():
    world, seen = scene_with_moves(), set()
    for _ in range(300):
        world.run(1)
        fresh = replace(world.snapshot(), memo=snapshot().memo)
        for name, reason in world.decision.stays.items():
            if (
                world.machines[next(k for k, m in world.machines.items() if m.status.node == name)].deleted
                is None
            ):
                assert explain_node(fresh, name).reason.code == reason.code, (world.now, name)
                seen.add(reason.code)
    assert seen >= {"RecentlyChanged", "Disrupting", "NoSaving"}


def test_a_machine_goes_through_its_phases_as_the_table_says():
    world, steps = scene_with_moves(), set()

    def note(action):
        if isinstance(action, UpdateMachine) and action.before.status.phase != action.after.status.phase:
            steps.add((action.before.status.phase, action.after.status.phase))
        return True

    world.hooks.allow = note
    world.settle()
    leaving = {step for step in steps if step[1] in (Phase.DRAINING, Phase.TERMINATING)}
    assert steps - leaving == {
        (phase, rule.next) for phase, rule in PHASES.items() if rule.entered_at or rule.starting
    } - {(Phase.READY, None)}
