"""Whether Volcano's groups are ours to admit, and what is never ours to write."""

import pytest

from provisor.model import keys
from provisor.model.actions import SteerPod, UpdateGroup, UpdateQueue
from provisor.model.groups import Source
from provisor.model.reasons import Code
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from tests.builders import actions, bought, limits, node, pod, provisioner, snapshot
from tests.policy.gangs.stories import INQUEUE, gang, group, members, queue, runs, status, world
from tests.policy.gangs.teams import G4, start, submit

AUTO = Settings(detect_volcano=True)
SIGNS = {
    "its pod": pod("scheduler", node="node", labels={"app": "volcano-scheduler"}),
    "its name": pod("volcano-scheduler-6d8f7-x2x9q", node="node"),
    "its work": pod("other", node="node", scheduler=keys.VOLCANO),
}


def written(*things):
    return {
        each.before.name for each in actions(decide(snapshot(node(), things, settings=AUTO)), UpdateGroup)
    }


@pytest.mark.parametrize("sign", SIGNS)
def test_beside_its_scheduler_only_our_own_groups_are_admitted(sign):
    groups = gang("theirs", source=Source.VOLCANO), gang("ours")
    assert written(groups) == {"theirs", "ours"}
    assert written(groups, SIGNS[sign]) == {"ours"}


def test_pods_that_name_its_scheduler_are_never_held_and_are_bought_for_once_it_shows():
    theirs = group(size=2, source=Source.VOLCANO, phase=INQUEUE)
    decision = decide(snapshot(theirs, members(count=2, scheduler=keys.VOLCANO), settings=AUTO))
    assert [each.ungate for each in actions(decision, SteerPod)] == [True, True]
    assert decision.groups[0].reason.code == Code.NO_SCHEDULER and not bought(decision)
    tried = members(count=2, scheduler=keys.VOLCANO, gates=(), unschedulable=True)
    assert bought(decide(snapshot(theirs, tried, settings=AUTO)))


def test_the_state_of_its_queue_is_left_to_its_controller():
    decision = decide(snapshot(queue("q", source=Source.VOLCANO), gang(queue="q")))
    [update] = actions(decision, UpdateQueue)
    assert (update.after.status.state, update.after.status.pending) == ("", 1)


def test_a_gang_that_has_waited_long_holds_up_no_other_pool():
    pools = [provisioner(name, labels={"pool": name}, limits=limits(gpu=8)) for name in ("full", "free")]
    w, in_full = world(pools, types=[G4]), {"node_selector": {"pool": "full"}}
    start(w, "holder", 8, "default", pods=in_full)
    submit(w, "starved", 8, "default", pods=in_full)
    w.run(900)
    w.add(group("late", gpu=1, created=w.now))
    w.run(5)
    assert status(w, "late").phase is INQUEUE
    w.add(members("late", gpu=1, node_selector={"pool": "free"}))
    assert runs(w, "late")
