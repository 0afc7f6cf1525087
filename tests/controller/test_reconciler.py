"""The reconciler, on scripted decisions and on the in-memory cluster."""

from math import inf

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import CreateMachine, EvictPod, SteerPod, UpdateMachine, UpdateNode
from provisor.model.catalog import Catalog
from provisor.model.machines import MachineStatus, Phase
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.triggers import Trigger
from provisor.model.writes import Answer, Result, requests_of
from provisor.policy.reconciler import Reconciler
from provisor.simulate import Crash, World
from tests.builders import TYPES, machine, node, pod, provisioner, require

FIRST, SECOND = CreateMachine(machine("first")), CreateMachine(machine("second"))


class Script:
    """A Reconciler whose decisions and answers are as told."""

    def __init__(self):
        self.now, self.results, self.decision = 0.0, {}, Decision()
        self.reconciler = Reconciler(1, 10, lambda _: self.decision)

    def turn(self, *actions, after=60, machines=(), **timers):
        """Returns the writes that were sent."""
        self.now += after
        self.decision = Decision(actions, **timers)
        self.step = self.reconciler.step(Snapshot(self.now, machines=machines))
        answers = [Answer(write, self.results.get(write, Result.DONE), "why") for write in self.step.writes]
        self.events = self.reconciler.applied(self.step, answers, self.now)
        return self.step.writes

    @property
    def wait(self):
        return self.reconciler.due_at - self.now


@pytest.fixture
def script():
    return Script()


def test_nothing_is_solved_for_or_created_while_a_machine_may_exist_unseen(script):
    script.results[FIRST] = Result.UNKNOWN
    script.turn(FIRST)
    script.reconciler.observe(Trigger.ARRIVAL, script.now)
    for result in (Result.UNKNOWN, Result.THROTTLED, Result.DONE):
        script.results[FIRST] = result
        assert script.turn(SECOND) == [FIRST] and not script.step.snapshot.window_closed
    assert script.turn(SECOND) == [SECOND] and script.step.snapshot.window_closed


def test_the_watch_can_settle_a_doubt(script):
    script.results[FIRST] = Result.UNKNOWN
    script.turn(FIRST)
    assert script.turn(SECOND, machines=(FIRST.machine,)) == [SECOND]


def test_a_refused_creation_leaves_no_doubt_and_is_reported_on_the_provisioner(script):
    script.results[FIRST] = Result.REFUSED
    script.turn(FIRST)
    assert [(event.ref.kind, event.reason.code) for event in script.events] == [
        ("Provisioner", "CreateFailed")
    ]
    assert script.turn(SECOND) == [SECOND]


def test_a_failing_write_waits_longer_each_time_and_holds_up_no_other(script):
    bad, good = SteerPod(pod("bad"), "m"), SteerPod(pod("good"), "m")
    script.results[bad] = Result.REFUSED
    assert [script.turn(bad) and script.wait for _ in range(9)] == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert script.turn(bad, good, after=1) == [good] and script.wait == 29


def test_conflicts_and_budgets_are_no_errors(script):
    steer, evict = SteerPod(pod("a"), "m"), EvictPod(pod("b"))
    script.results = {steer: Result.STALE, evict: Result.THROTTLED}
    script.turn(steer, evict)
    assert not script.events and script.wait < inf


def test_a_decision_whose_write_fails_is_not_repeated_without_a_pause(script):
    steer = SteerPod(pod(), "m")
    script.results[steer] = Result.REFUSED
    script.reconciler.observe(Trigger.ARRIVAL, 0)
    script.turn(steer, solve_at=60, wake_at=60)
    assert script.step.snapshot.window_closed and script.wait > 0


def test_decisions_wait_for_the_provider_but_not_for_ever(script):
    script.reconciler.cloud_is_loading(True, 0)
    script.reconciler.cloud_is_loading(True, 15)
    assert script.wait == 20
    script.reconciler.cloud_is_loading(False, 16)
    assert script.wait <= 0


def test_an_update_is_sent_as_status_then_spec_then_deletion():
    before = machine("m")
    after = replace(before, status=MachineStatus(Phase.TERMINATING), group="g", deleted=1.0)
    stored = [request.after for request in requests_of(UpdateMachine(before, after))]
    assert stored == [replace(before, status=after.status), replace(after, deleted=None), after]
    assert len(requests_of(UpdateNode(node(), node(unschedulable=True, deleted=1.0)))) == 2


def small_world(owner=None):
    return World(Catalog("test", TYPES), owner or provisioner(), pod())


def warnings(world):
    return {
        (event.ref.kind, event.reason.code, event.reason.message)
        for event in world.tally.events
        if event.warning
    }


def test_a_refused_write_is_a_warning_on_its_object_and_goes_through_once_allowed():
    world = small_world()
    world.hooks.refuse = lambda request: "denied by policy" if isinstance(request, UpdateNode) else None
    world.run(100)
    assert warnings(world) == {("Node", "WriteFailed", "denied by policy")}
    world.hooks.refuse = lambda request: None
    assert world.run(40, until=lambda: world.pods["default/pod"].ready)


def test_a_creation_whose_answer_is_lost_is_not_bought_twice_while_the_watch_lags():
    world = small_world()
    world.freeze("machines")
    world.hooks.answered = lambda request: not isinstance(request, CreateMachine)
    world.run(100)
    assert len(world.machines) == 1
    world.thaw()
    world.settle()
    assert world.kubelets.started == 1 and world.pods["default/pod"].ready


def test_a_crash_between_a_machines_status_and_its_deletion_leaks_nothing():
    world, crashed = small_world(), []

    def crash_once(request):
        if isinstance(request, UpdateMachine) and request.after.status.reason and not crashed:
            crashed.append(world.machines[request.after.name])
            raise Crash
        return True

    world.run(50)
    world.hooks.answered = crash_once
    world.delete(provisioner())
    world.settle()
    assert crashed[0].deleted is None and not (world.machines or world.kubelets.live)


def test_a_provisioner_that_is_not_ready_says_so_in_the_simulator_too():
    world = small_world(provisioner(requirements=[require(keys.ZONE, "In", "nowhere")]))
    world.run(30)
    assert ("Provisioner", "NotReady") in {warning[:2] for warning in warnings(world)} and not world.machines
