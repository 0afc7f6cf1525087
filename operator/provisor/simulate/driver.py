"""The operator's I/O, in memory: watch the objects, drive the reconciler, and send its writes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from provisor.api import cel
from provisor.cloud.fake import FakeCloud
from provisor.cloud.monitor import Monitor
from provisor.model import actions, keys
from provisor.model.actions import Action, Write
from provisor.model.pods import Pod
from provisor.model.settings import Settings
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.triggers import Trigger, trigger_of
from provisor.model.values import FrozenMap
from provisor.model.writes import Answer, Result, requests_of
from provisor.policy.claims import counted
from provisor.policy.reconciler import Reconciler, Step
from provisor.simulate.objects import Objects

BATCH_IDLE, BATCH_MOST = 1.0, 10.0
_LOST_CALL_SECONDS = 1.0
KINDS = ("pods", "nodes", "machines", "provisioners", "groups", "queues", "budgets")  # those that can freeze
_WATCHED = (*KINDS, "daemons", "replicas", "workloads")
_NO_ANSWER = "the API server did not answer"


class Crash(Exception):
    """Raised by a hook to kill the operator at that point."""


@dataclass
class Hooks:
    """Ways to watch the operator and to get in its way. Any of them may raise Crash."""

    decided: Callable[[Snapshot, Decision], object] = lambda snapshot, decision: None
    arrange: Callable[[list[Action]], Iterable[Action]] = lambda same: same  # their order
    allow: Callable[[Action], bool] = lambda action: True  # false loses all of it on the way
    # These two see each request of a write by itself; see `requests_of`.
    refuse: Callable[[Write], str | None] = lambda request: None  # a message refuses it, as admission would
    answered: Callable[[Write], bool] = lambda request: True  # once it took effect; false loses the answer


@dataclass
class Tally:
    """What the operator has done, over all its lives."""

    decisions: int = 0
    writes: int = 0
    evicted: list[Pod] = field(default_factory=list)
    forced: list[Pod] = field(default_factory=list)
    events: dict[actions.Notify, None] = field(default_factory=dict)  # in order, without repeats


class Driver:
    """One life of the operator. A crash discards it."""

    def __init__(self, objects: Objects, cloud: FakeCloud, hooks: Hooks, tally: Tally) -> None:
        self.decision = Decision()
        self._objects, self._hooks, self._tally = objects, hooks, tally
        self._reconciler = Reconciler(BATCH_IDLE, BATCH_MOST)
        self._monitor = Monitor(cloud, objects.clock, self.changed)
        self._cache: dict[str, dict[str, Any]] = {kind: {} for kind in _WATCHED}
        self._frozen: dict[str, dict[str, Any]] = {}
        self._devices = objects.devices
        self._revision = -1  # of the objects, when the cache last took them in

    def next_at(self) -> float:
        return max(self._objects.clock.now, self._reconciler.due_at)

    def next_call_at(self) -> float:
        return max(self._objects.clock.now, self._monitor.wake_at())

    def changed(self) -> None:
        """Something that no watch shows has changed, such as the cloud or the settings."""
        self._reconciler.observe(Trigger.ROOM, self._objects.clock.now)

    def freeze(self, kind: str) -> None:
        self._frozen[kind] = dict(self._read(kind))

    def thaw(self) -> None:
        self._frozen.clear()
        self._revision = -1

    def snapshot(self, settings: Settings) -> Snapshot:
        self._absorb()
        return self._reconciler.complete(self._observed(settings))

    def run(self, settings: Settings) -> bool:
        """Make the cloud calls that are due, and one decision if one is. Returns whether there was one."""
        now = self._objects.clock.now
        if self._revision != self._objects.revision:
            self._absorb()
        self.finish_calls()
        self._reconciler.cloud_is_loading(self._monitor.loading(), now)
        if self._reconciler.due_at > now:
            return False
        step = self._reconciler.step(self._observed(settings))
        for error in step.decision.errors:
            raise RuntimeError(f"the stage {error.stage} failed:\n{error.traceback}")
        self.decision = step.decision
        self._tally.decisions += 1
        self._hooks.decided(step.snapshot, step.decision)
        events = self._reconciler.applied(step, self._carry_out(step), now)
        self._tally.events |= dict.fromkeys(events)
        return True

    def finish_calls(self) -> None:
        """Make the cloud calls that are due. They have their own threads, so even as the process dies."""
        while jobs := self._monitor.due():
            for job in jobs:
                job()

    # The watches.

    def _read(self, kind: str) -> dict[str, Any]:
        if kind in self._frozen:
            return self._frozen[kind]
        if kind == "budgets":
            return {f"{budget.namespace}/{budget.name}": budget for budget in self._objects.budgets()}
        table: dict[str, Any] = getattr(self._objects, kind)
        return table

    def _absorb(self) -> None:
        self._revision, trigger = self._objects.revision, Trigger.NONE
        for kind, old in self._cache.items():
            if (new := self._read(kind)) != old:
                changed = (name for name in {*old, *new} if old.get(name) is not new.get(name))
                trigger = max(trigger, *(trigger_of(old.get(name), new.get(name)) for name in changed))
                self._cache[kind] = dict(new)
        if self._devices is not self._objects.devices:
            matters = self._devices.classes or self._objects.devices.classes or self._objects.has_claims
            self._devices, trigger = self._objects.devices, max(trigger, Trigger.ROOM) if matters else trigger
        self._reconciler.observe(trigger, self._objects.clock.now)
        self._monitor.follow(self._cache["provisioners"].values())

    def _observed(self, settings: Settings) -> Snapshot:
        tables: dict[str, Any] = {kind: tuple(table.values()) for kind, table in self._cache.items()}
        tables |= {kind: FrozenMap(self._cache[kind]) for kind in ("replicas", "workloads")}
        fields = tables | self._monitor.snapshot_fields()
        snapshot = Snapshot(self._objects.clock.now, settings=settings, **fields)
        return counted(snapshot, self._devices, cel.evaluator(), claimed=self._objects.has_claims)

    def _see(self, kind: str, name: str) -> None:
        """A cache that lags still shows the answers to the operator's own requests."""
        if kind in self._frozen:
            self._revision = -1
            self._frozen[kind].pop(name, None)
            if stored := getattr(self._objects, kind).get(name):
                self._frozen[kind][name] = stored

    # The writes.

    def _carry_out(self, step: Step) -> list[Answer]:
        tracker, answers = self._monitor.tracker, []
        asked = [
            each for each in step.decision.actions if isinstance(each, actions.Launch | actions.Terminate)
        ]
        calls: list[Action] = []
        for action in self._hooks.arrange([*step.writes, *asked]):
            allowed = self._hooks.allow(action)
            if isinstance(action, Write):
                self._tally.writes += allowed
                answers.append(self.apply(action) if allowed else Answer(action, Result.UNKNOWN, _NO_ANSWER))
            elif allowed:
                calls.append(action)
                tracker.submit(calls)
            else:
                self._reconciler.wake_by(step.snapshot.now + _LOST_CALL_SECONDS)
        tracker.submit(calls, step.snapshot.machines)
        return answers

    def apply(self, write: Write) -> Answer:
        """Send a write as the requests that the operator makes for it, up to the first that fails."""
        version = None
        for request in requests_of(write):
            if (refusal := self._hooks.refuse(request)) is not None:
                return Answer(write, Result.REFUSED, refusal)
            if (result := self._serve(request, version)) is not Result.DONE:
                return Answer(write, result)
            version = str(self._objects.revision)
            shown = self._shown_by(request)
            if not self._hooks.answered(request):
                return Answer(write, Result.UNKNOWN, _NO_ANSWER)
            for kind, name in shown:
                self._see(kind, name)
        return Answer(write, Result.DONE)

    def _shown_by(self, request: Write) -> list[tuple[str, str]]:
        """The objects that the answer to a request holds, by kind and key."""
        match request:
            case actions.CreateMachine(machine) | actions.UpdateMachine(machine):
                return [("machines", machine.name)]
            case actions.UpdateNode(node):
                return [("nodes", node.name)]
            case actions.UpdateProvisioner(provisioner):
                return [("provisioners", provisioner.name)]
            case actions.UpdateGroup(group):
                return [("groups", group.key)]
            case actions.UpdateQueue(queue):
                return [("queues", queue.name)]
            case actions.RefreshPods(name):
                pods = *self._frozen.get("pods", {}).values(), *self._objects.pods_on(name)
                return [("pods", pod.uid) for pod in pods if pod.node == name]
            case _:
                return [("pods", request.pod.uid)] if isinstance(request, actions.PodWrite) else []

    def _serve(self, request: Write, version: str | None) -> Result:
        """The API server's part. `version` is what the write's previous request gave, if there was one."""
        objects = self._objects
        match request:
            case actions.CreateMachine(machine) if machine.name not in objects.machines:
                objects.store(objects.machines, machine)
            case actions.UpdateMachine() | actions.UpdateNode():
                table: Any = objects.nodes if isinstance(request, actions.UpdateNode) else objects.machines
                stored = table.get(request.before.name)
                if stored is None or stored.version != (version or request.before.version):
                    return Result.STALE
                after: Any = request.after
                if isinstance(request, actions.UpdateNode) and after.devices:
                    after = replace(after, allocatable=stored.allocatable, devices=None)
                objects.store(table, after)
            case actions.UpdateProvisioner(provisioner, status):
                if (stored := objects.provisioners.get(provisioner.name)) is None:
                    return Result.STALE
                return self._swap(objects.provisioners, stored.name, stored, replace(stored, status=status))
            case actions.UpdateGroup(before, after):
                return self._swap(objects.groups, before.key, before, after)
            case actions.UpdateQueue(before, after):
                return self._swap(objects.queues, before.name, before, after)
            case _ if isinstance(request, actions.PodWrite):
                pod = objects.pods.get(request.pod.uid)
                return self._change_pod(request, pod) if pod else Result.STALE
        return Result.DONE

    def _swap(self, table: dict[str, Any], name: str, before: object, after: object) -> Result:
        if table.get(name) != before:
            return Result.STALE
        table[name] = after
        self._objects.next_version()
        return Result.DONE

    def _change_pod(self, request: actions.PodWrite, pod: Pod) -> Result:
        objects = self._objects
        if request.pod.version != pod.version and not isinstance(
            request, actions.EvictPod | actions.DeletePod
        ):
            return Result.STALE
        match request:
            case actions.DetachPod() | actions.ReattachPod():
                objects.edit_pod(pod.uid, detached=isinstance(request, actions.DetachPod))
            case actions.SetDeletionCost(_, cost):
                objects.edit_pod(pod.uid, our_deletion_cost=cost)
            case actions.SteerPod(_, machine, ungate, node_selector):
                steered = replace(
                    pod,
                    reserved_for=tuple(dict.fromkeys(filter(None, (*pod.reserved_for, machine)))),
                    gates=tuple(gate for gate in pod.gates if not (ungate and gate == keys.GANG_GATE)),
                )
                if node_selector and pod.gates:
                    selector = FrozenMap({**node_selector, **pod.spec.node_selector})
                    steered = replace(steered, spec=replace(pod.spec, node_selector=selector))
                if steered != pod:
                    objects.store_pod(steered)
            case actions.NominatePod(_, node) if not pod.node and pod.nominated != node:
                objects.edit_pod(pod.uid, nominated=node)
            case actions.EvictPod(_, dry_run) if pod.deleted is None:
                if not objects.evict(pod.uid, dry_run=dry_run):
                    return Result.THROTTLED
                self._tally.evicted += [] if dry_run else [pod]
            case actions.DeletePod(_, grace):
                if pod.deleted is None and not pod.tied_to_node:
                    self._tally.forced.append(pod)
                objects.delete_pod(pod.uid, grace)
        return Result.DONE
