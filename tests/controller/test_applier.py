import pytest

from provisor.controller.applier import Applier
from provisor.controller.metrics import Metrics
from provisor.kube import Conflict, Forbidden, TooManyRequests, Unknown
from provisor.model.actions import CreateMachine, EvictPod, SteerPod
from tests.builders import machine, pod

FIRST, SECOND = CreateMachine(machine("first")), CreateMachine(machine("second"))


class Script:
    """An Applier whose writes fail as told, on a clock that moves as told."""

    def __init__(self):
        self.now, self.leading, self.errors, self.sent = 0.0, True, {}, []
        self.applier = Applier(self._write, lambda: self.leading, Metrics(), lambda: self.now)

    def _write(self, action):
        self.sent.append(action)
        if action in self.errors:
            raise self.errors[action]

    def apply(self, *actions, after=60):
        self.now, self.sent = self.now + after, []
        return self.applier.apply(actions)


@pytest.fixture
def script():
    script = Script()
    yield script
    script.applier.close()


def test_no_other_machine_is_created_while_one_may_exist_unseen(script):
    script.errors[FIRST] = Unknown("timed out")
    script.apply(FIRST)
    for error in (Unknown("timed out"), TooManyRequests("throttled")):
        script.errors[FIRST] = error
        assert SECOND in script.apply(SECOND).undone
        assert script.sent == [FIRST] and script.applier.in_doubt

    script.errors.clear()
    assert script.apply(SECOND).done == [FIRST]
    assert not script.applier.in_doubt


def test_the_watch_can_settle_a_doubt(script):
    script.errors[FIRST] = Unknown("timed out")
    script.apply(FIRST)
    script.applier.settle(lambda name: name == "first")
    assert script.apply(SECOND).done == [SECOND]


def test_a_refusal_leaves_no_doubt_and_is_reported(script):
    script.errors[FIRST] = refusal = Forbidden("no")
    assert script.apply(FIRST).errors == [(FIRST, refusal)]
    assert not script.applier.in_doubt


def test_a_failing_write_waits_longer_each_time_and_holds_up_no_other(script):
    bad, good = SteerPod(pod("bad"), "m"), SteerPod(pod("good"), "m")
    script.errors[bad] = Forbidden("no")
    waits = [script.apply(bad).retry_at - script.now for _ in range(9)]
    assert waits == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    script.apply(bad, good, after=1)
    assert script.sent == [good]


def test_conflicts_and_budgets_are_no_errors(script):
    steer, evict = SteerPod(pod("a"), "m"), EvictPod(pod("b"))
    script.errors = {steer: Conflict("changed"), evict: TooManyRequests("budget")}
    outcome = script.apply(steer, evict)
    assert (outcome.undone, outcome.errors) == ([steer, evict], [])


def test_a_replica_that_no_longer_leads_writes_nothing(script):
    script.leading = False
    assert script.apply(FIRST, EvictPod(pod())).done == script.sent == []
