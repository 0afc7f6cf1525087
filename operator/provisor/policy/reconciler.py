"""What is remembered between decisions, and when the next is due. The operator and the simulator drive it.

It does no I/O and reads no clock. A driver calls `observe` for each change and, once `due_at` has come,
`step`. It sends the step's writes, and hands their answers to `applied`.
"""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import CreateMachine, Notify, RefreshPods, UpdateGroup, UpdateMachine, Write
from provisor.model.cluster import Node
from provisor.model.retries import Retries
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.triggers import Trigger
from provisor.model.values import FrozenMap, Value
from provisor.model.writes import Answer, Result, events_of
from provisor.policy.decide import decide
from provisor.policy.window import Window

HEARTBEAT_SECONDS = 30.0
# Buying without one Provisioner's catalog buys the wrong thing, but a call that hangs must not stop all.
_LOADING_SECONDS = 20.0


class Step(Value, frozen=True):
    snapshot: Snapshot
    decision: Decision
    writes: list[Write]  # to be sent now
    deferred: list[Write]  # held back after an earlier failure


class Reconciler:
    def __init__(
        self, batch_idle: float, batch_max: float, decider: Callable[[Snapshot], Decision] = decide
    ) -> None:
        self._idle, self._decide = batch_idle, decider
        self._window, self._retries = Window(batch_idle, batch_max), Retries()
        self._memo = Snapshot().memo
        self._refreshed: dict[str, Node] = {}
        self._decide_at, self._loading_since = -inf, inf

    @property
    def due_at(self) -> float:
        """When to decide, if nothing more changes."""
        due = self._decide_at if self._retries.in_doubt else min(self._decide_at, self._window.closes_at)
        return due if self._loading_since == inf else max(due, self._loading_since + _LOADING_SECONDS)

    def observe(self, trigger: Trigger, now: float, patience: float = 0.0) -> None:
        """Take note of a change. `patience` puts off a solve that no new pod asks for."""
        if trigger == Trigger.ARRIVAL:
            self._window.extend(now)
        elif trigger == Trigger.ROOM:
            self._window.open(now, patience)
        if trigger != Trigger.NONE:
            self.wake_by(now)

    def wake_by(self, when: float) -> None:
        self._decide_at = min(self._decide_at, when)

    def cloud_is_loading(self, loading: bool, now: float) -> None:
        """Hold decisions back, for a while, until the provider has answered for every Provisioner."""
        self._loading_since = min(self._loading_since, now) if loading else inf

    def complete(self, observed: Snapshot) -> Snapshot:
        """The cluster and the cloud as observed, with what is remembered from earlier decisions."""
        self._retries.settle(observed)
        if self._refreshed:
            closed = {
                node.name for node in observed.nodes for taint in node.taints if taint.key == keys.DISRUPTED
            }
            self._refreshed = {name: node for name, node in self._refreshed.items() if name in closed}
        solves = not self._retries.in_doubt and self._window.closes_at <= observed.now
        return replace(observed, memo=self._memo, refreshed=FrozenMap(self._refreshed), window_closed=solves)

    def step(self, observed: Snapshot) -> Step:
        """Make one decision."""
        snapshot = self.complete(observed)
        if snapshot.window_closed:
            self._window.take(snapshot.now)
        decision = self._decide(snapshot)
        if not decision.wants_room:
            self._window.nothing_waits()
        # Room that a plan found on a running node is held in this decision only, so another must follow.
        held = any(not each.pod.group or not each.pod.gates for each in decision.plan.placements)
        self._memo, self._decide_at = decision.memo, snapshot.now + HEARTBEAT_SECONDS if held else inf
        writes = [action for action in decision.actions if isinstance(action, Write)]
        return Step(snapshot, decision, *self._retries.sort_out(writes, snapshot.now))

    def applied(self, step: Step, answers: list[Answer], now: float) -> list[Notify]:
        """Take the answers to a step's writes, and return the events to post."""
        self._retries.record(answers, now)
        done = [answer.write for answer in answers if answer.result is Result.DONE]
        answers = [*answers, *(Answer(write, Result.UNSENT) for write in step.deferred)]
        undone = [answer.write for answer in answers if answer.result is not Result.DONE]
        self.wake_by(self._retries.retry_at(undone, now))
        # A decision whose write failed is made again as it was, and would ask for "at once" without end.
        soonest = now + self._idle if undone else -inf
        if step.decision.wake_at is not None:
            self.wake_by(step.decision.wake_at if step.decision.wake_at > now else soonest)
        if step.decision.solve_at is not None:
            self._window.close_by(
                max(step.decision.solve_at, soonest if step.snapshot.window_closed else -inf)
            )
        if step.snapshot.window_closed and (plans := list(filter(_records_a_plan, undone))):
            self._window.close_by(max(self._retries.retry_at(plans, now), now + self._idle))
        if read := {write.node for write in done if isinstance(write, RefreshPods)}:
            for node in step.snapshot.nodes:
                if node.name in read and self._refreshed.get(node.name) != node:
                    self._refreshed[node.name] = node
                    self.wake_by(now)
        return list(events_of(step.snapshot, step.decision, answers))

    def failed(self, retry_at: float, solve_at: float) -> None:
        """Recover from a step that raised. It may have used up a closed window, so another is asked for."""
        self.wake_by(retry_at)
        self._window.close_by(solve_at)


def _records_a_plan(write: Write) -> bool:
    """Whether only another solve would ask for this write again."""
    if isinstance(write, UpdateMachine):
        return write.before.pods != write.after.pods
    return isinstance(write, CreateMachine | UpdateGroup)
