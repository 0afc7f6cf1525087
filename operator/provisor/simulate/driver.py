"""The operator's part: build snapshots, call `decide`, and apply what it says. A crash discards it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from provisor.cloud.fake import FakeCloud
from provisor.cloud.tracker import Tracker
from provisor.model import actions, keys
from provisor.model.actions import Action
from provisor.model.cluster import Node
from provisor.model.disruption import DisruptionMemo
from provisor.model.pods import Pod
from provisor.model.settings import Settings
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.policy.marks import has_taint
from provisor.policy.window import Window
from provisor.simulate.objects import Finalized, Objects

BATCH_IDLE, BATCH_MOST = 1.0, 10.0
_RETRY_SECONDS = 1.0
KINDS = ("pods", "nodes", "machines", "provisioners", "groups", "queues", "budgets")


class Crash(Exception):
    """Raised by a hook to kill the operator at that point."""


@dataclass
class Hooks:
    decided: Callable[[Snapshot, Decision], object] = lambda snapshot, decision: None
    arrange: Callable[[list[Action]], Iterable[Action]] = lambda same: same  # their order
    allow: Callable[[Action], bool] = lambda action: True  # false loses the write; may raise Crash


@dataclass
class Tally:
    """What the operator has done, over all its lives."""

    decisions: int = 0
    writes: int = 0
    evicted: list[Pod] = field(default_factory=list)
    forced: list[Pod] = field(default_factory=list)
    events: dict[actions.Notify, None] = field(default_factory=dict)  # in order, without repeats


class Driver:
    def __init__(self, objects: Objects, cloud: FakeCloud, hooks: Hooks, tally: Tally) -> None:
        self.window = Window(BATCH_IDLE, BATCH_MOST)
        self.window.close_by(objects.clock.now)
        self.decision = Decision()
        self._objects, self._hooks, self._tally = objects, hooks, tally
        self._tracker = Tracker(cloud, objects.clock)
        self._memo = DisruptionMemo()
        self._refreshed: dict[str, Node] = {}
        self._frozen: dict[str, dict[str, Any]] = {}
        self._revision = -1
        self._wake_at = math.inf

    def next_at(self) -> float:
        return min(self._wake_at, self.window.closes_at)

    def next_call_at(self) -> float:
        return self._tracker.wake_at()

    def freeze(self, kind: str) -> None:
        self._frozen[kind] = dict(self._read(kind))

    def thaw(self) -> None:
        if self._frozen:
            self._frozen.clear()
            self._revision = -1
            self.window.open(self._objects.clock.now)

    def _read(self, kind: str) -> dict[str, Any]:
        if kind in self._frozen:
            return self._frozen[kind]
        if kind == "budgets":
            return {f"{each.namespace}/{each.name}": each for each in self._objects.budgets()}
        table: dict[str, Any] = getattr(self._objects, kind)
        return table

    def _see(self, kind: str, name: str) -> None:
        """A cache that lags still shows the operator's own writes."""
        if kind in self._frozen:
            self._frozen[kind].pop(name, None)
            if stored := getattr(self._objects, kind).get(name):
                self._frozen[kind][name] = stored

    def snapshot(self, settings: Settings) -> Snapshot:
        nodes, now = self._read("nodes"), self._objects.clock.now
        self._refreshed = {
            name: node
            for name, node in self._refreshed.items()
            if name in nodes and has_taint(nodes[name], keys.DISRUPTED)
        }
        tables: dict[str, Any] = {kind: tuple(self._read(kind).values()) for kind in KINDS}
        return Snapshot(
            now,
            catalogs=self._tracker.catalogs(),
            daemons=tuple(self._objects.daemons.values()),
            cloud=self._tracker.view(),
            refreshed=FrozenMap(self._refreshed),
            settings=settings,
            memo=self._memo,
            window_closed=self.window.closes_at <= now,
            **tables,
        )

    def run(self, settings: Settings) -> bool:
        """Make the cloud calls that are due, and one decision if one is. Returns whether there was one."""
        objects, now = self._objects, self._objects.clock.now
        catalogs = self._tracker.catalogs()
        self._tracker.follow(self._read("provisioners").values())
        if not self._tracker.run() and self._revision == objects.revision and self.next_at() > now:
            return False
        if catalogs is not self._tracker.catalogs():
            self.window.open(now)
        self._revision = objects.revision
        snapshot = self.snapshot(settings)
        decision = self.decision = decide(snapshot)
        self._tally.decisions += 1
        self._memo, self._wake_at = decision.memo, decision.wake_at or math.inf
        if snapshot.window_closed:
            self.window.take(now)
        self.window.close_by(decision.solve_at or math.inf)
        self._hooks.decided(snapshot, decision)
        calls = []
        for action in self._hooks.arrange(list(decision.actions)):
            if isinstance(action, actions.Notify):
                self._tally.events[action] = None
            elif not self._hooks.allow(action):
                self._wake_at = min(self._wake_at, now + _RETRY_SECONDS)
                self.window.open(now)
            elif isinstance(action, actions.Launch | actions.Terminate):
                calls.append(action)
                self._tracker.submit(calls)
            else:
                self._tally.writes += 1
                self.apply(action)
        self._tracker.submit(calls, snapshot.machines)
        return True

    def finish_calls(self) -> None:
        """Calls that were handed to the cloud's threads may still go out as the process dies."""
        self._tracker.run()

    def apply(self, action: Action) -> None:
        objects = self._objects
        match action:
            case actions.CreateMachine(machine) if machine.name not in objects.machines:
                objects.store(objects.machines, machine)
                self._see("machines", machine.name)
            case actions.UpdateMachine(before, after):
                self._update("machines", objects.machines, before, after)
            case actions.UpdateNode(before, after):
                self._update("nodes", objects.nodes, before, after)
            case actions.UpdateProvisioner(provisioner, status):
                if stored := objects.provisioners.get(provisioner.name):
                    self._swap("provisioners", stored.name, stored, replace(stored, status=status))
            case actions.UpdateGroup(before, after):
                self._swap("groups", before.key, before, after)
            case actions.UpdateQueue(before, after):
                self._swap("queues", before.name, before, after)
            case actions.RefreshPods(node) if node in objects.nodes:
                self._refresh(node)
            case actions.SteerPod() | actions.NominatePod() | actions.EvictPod() | actions.DeletePod():
                if action.pod.uid in objects.pods:
                    self._change_pod(action, objects.pods[action.pod.uid])
                self._see("pods", action.pod.uid)

    def _update(self, kind: str, table: dict[str, Finalized], before: Finalized, after: Finalized) -> None:
        if before.name in table and table[before.name].version == before.version:
            self._objects.store(table, after)
            self._see(kind, before.name)

    def _swap(self, kind: str, name: str, before: object, after: object) -> None:
        table = getattr(self._objects, kind)
        if table.get(name) == before:
            table[name] = after
            self._objects.next_version()
            self._see(kind, name)

    def _refresh(self, node: str) -> None:
        if self._refreshed.get(node) != self._objects.nodes[node]:
            self._revision = -1
        self._refreshed[node] = self._objects.nodes[node]
        for pod in [*self._frozen.get("pods", {}).values(), *self._objects.pods_on(node)]:
            if pod.node == node:
                self._see("pods", pod.uid)

    def _change_pod(self, action: Action, pod: Pod) -> None:
        objects = self._objects
        match action:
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
            case actions.EvictPod() if objects.evict(pod.uid):
                self._tally.evicted.append(pod)
            case actions.DeletePod(_, grace):
                if pod.deleted is None and not pod.tied_to_node:
                    self._tally.forced.append(pod)
                objects.delete_pod(pod.uid, grace)
