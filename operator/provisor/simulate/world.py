"""A cluster, its cloud and the operator, put together and stepped through virtual time."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from provisor.cloud.fake import FakeCloud, Faults
from provisor.cloud.fake.store import Store
from provisor.cloud.provider import Pace
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.devices import DeviceObjects
from provisor.model.errors import ProvisorError
from provisor.model.groups import PodGroup, Queue
from provisor.model.labels import Selector
from provisor.model.pods import Daemon, Pod
from provisor.model.provisioners import Provisioner
from provisor.model.settings import Settings
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import FrozenMap
from provisor.simulate.clock import Clock
from provisor.simulate.driver import KINDS, Crash, Driver, Hooks, Tally
from provisor.simulate.kubelets import Kubelets
from provisor.simulate.objects import Objects, Protection
from provisor.simulate.scheduler import Scheduler
from provisor.simulate.workloads import Workloads

START = 1_800_000_000.0
PACE = Pace(listing=30.0, notices=10.0, catalog=60.0, tidy=600.0, visibility=30.0)
_MOST_ROUNDS = 2_000


class Restless(ProvisorError):
    """The operator kept on acting when it should have come to rest."""


class World:
    def __init__(
        self,
        catalog: Catalog,
        *things: Any,
        settings: Settings | None = None,
        boot_seconds: float = 30.0,
        pace: Pace = PACE,
        now: float = START,
        instances: Store | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.clock = Clock(now)
        faults = Faults(boot_seconds=boot_seconds)
        self.cloud = FakeCloud(catalog, self.clock, store=instances, faults=faults, pace=pace)
        self.objects = Objects(self.clock)
        self.hooks, self.tally = Hooks(), Tally()
        self.kubelets = Kubelets(self.objects, self.cloud)
        self.scheduler = Scheduler(self.objects)
        self.workloads = Workloads(self.objects, self.scheduler)
        self.driver: Driver | None = None
        self.downtime = 5.0  # after a crash
        self.bill = 0.0
        self.pods, self.nodes, self.machines = self.objects.pods, self.objects.nodes, self.objects.machines
        self._scheduled = -1
        self.restart()
        self.add(*things)

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def cost_per_hour(self) -> float:
        plans = self.settings.savings_plans
        return self.kubelets.spend.bill(plans) if plans else self.kubelets.cost_per_hour

    @property
    def decision(self) -> Decision:
        """The latest one."""
        return self.driver.decision if self.driver else Decision()

    def snapshot(self) -> Snapshot:
        if self.driver is None:
            raise ProvisorError("the operator is down, and has no snapshot")
        return self.driver.snapshot(self.settings)

    def add(self, *things: Any) -> None:
        """Create or replace Pods, Nodes, Provisioners, Daemons, PodGroups, Queues and DeviceObjects."""
        objects = self.objects
        for thing in things:
            match thing:
                case Pod():
                    self.workloads.create(thing)
                case Node():
                    objects.store(objects.nodes, thing)
                case Provisioner():
                    old = objects.provisioners.get(thing.name)
                    edited = old and replace(thing, status=old.status, generation=old.generation + 1)
                    objects.provisioners[thing.name] = edited or thing
                case Daemon():
                    objects.daemons[thing.name] = thing
                case PodGroup():
                    objects.groups[thing.key] = thing
                case Queue():
                    objects.queues[thing.name] = thing
                case DeviceObjects():
                    objects.edit_devices(
                        classes=FrozenMap(objects.devices.classes | thing.classes),
                        templates=FrozenMap(objects.devices.templates | thing.templates),
                        claims=FrozenMap(objects.devices.claims | thing.claims),
                        slices=(*objects.devices.slices, *thing.slices),
                    )
                case _:
                    self.add(*thing)
        objects.next_version()

    def delete(self, *things: Any) -> None:
        """As `kubectl delete` would."""
        objects = self.objects
        for thing in things:
            match thing:
                case Pod():
                    objects.delete_pod(thing.uid)
                case Node():
                    objects.delete(objects.nodes, thing.name)
                case Provisioner():
                    objects.provisioners.pop(thing.name, None)
                case PodGroup():
                    objects.groups.pop(thing.key, None)
                case Queue():
                    objects.queues.pop(thing.name, None)
                case list() | tuple():
                    self.delete(*thing)
                case _:
                    objects.delete(objects.machines, thing.name)
        objects.next_version()

    def changed(self) -> None:
        """Tell the operator of an edit that was made behind `add` and `delete`, such as to `settings`."""
        self.objects.next_version()
        if self.driver:
            self.driver.changed()

    def scale(self, template: Pod, replicas: int, kind: str = "ReplicaSet", *, surges: bool = True) -> None:
        """Keep this many pods like `template`, whose name is the workload's. A StatefulSet reuses names.

        A ReplicaSet belongs to a Deployment of the same name, whose strategy `surges` or does not.
        """
        self.workloads.scale(template, replicas, kind, surges)

    def protect(
        self, selector: Selector, name: str = "budget", namespace: str = "default", **rule: int
    ) -> None:
        """A PodDisruptionBudget, with `min_available` or `max_unavailable`."""
        self.objects.protections[f"{namespace}/{name}"] = Protection(namespace, name, selector, **rule)
        self.objects.next_version()

    def set_faults(self, **fields: Any) -> None:
        """Change some fields of `ClusterFaults`, and keep the rest. Dicts and lists are accepted."""
        forms: dict[type, Callable[[Any], object]] = {dict: FrozenMap, list: tuple}
        frozen = {name: forms[type(to)](to) if type(to) in forms else to for name, to in fields.items()}
        self.objects.faults = replace(self.objects.faults, **frozen)
        self.workloads.retry()
        self.scheduler.retry_unready()
        self.objects.next_version()

    def finish(self, pods: Iterable[Pod], phase: str = "Succeeded") -> None:
        for pod in list(pods):
            self.objects.edit_pod(pod.uid, phase=phase, ready=False)

    def freeze(self, *kinds: str) -> None:
        """Stall the operator's watch of these kinds, or of all, until `thaw`."""
        for kind in kinds or KINDS:
            if self.driver:
                self.driver.freeze(kind)

    def thaw(self) -> None:
        if self.driver:
            self.driver.thaw()

    def crash(self) -> None:
        """The operator loses all that it holds in memory, and starts again after `downtime`."""
        if self.driver:
            self.driver.finish_calls()
            self.driver = None
            self.clock.after(self.downtime, self.restart)

    def restart(self) -> None:
        self.driver = Driver(self.objects, self.cloud, self.hooks, self.tally)

    def run(self, seconds: float, until: Callable[[], object] | None = None) -> bool:
        """Let time pass. Stops early, and returns true, at the first moment at which `until` holds."""
        end = self.now + seconds
        while True:
            self._react()
            if until and until():
                return True
            if self.now >= end:
                return False
            calls = self.driver.next_call_at() if self.driver else math.inf
            due = min(end, self.clock.next_at(), calls, self.driver.next_at() if self.driver else math.inf)
            self.bill += self.cost_per_hour * (due - self.now) / 3600
            self.clock.now = due

    def settle(self, quiet: float = 400.0, limit: float = 20_000.0) -> None:
        """Run until nothing has changed for `quiet` seconds."""
        end, revision, since = self.now + limit, -1, self.now
        while self.now < since + quiet:
            if self.now > end:
                raise Restless(f"still acting after {limit:.0f} s: {self.decision.actions}")
            revision = self.objects.revision
            if self.run(quiet, until=lambda: self.objects.revision != revision):  # noqa: B023
                since = self.now

    def _react(self) -> None:
        for _ in range(_MOST_ROUNDS):
            self.clock.run_due()
            self.kubelets.run()
            self.workloads.run()
            while self.objects.unbound and self._scheduled != self.objects.revision:
                self._scheduled = self.objects.revision
                self.scheduler.run()
            try:
                if not (self.driver and self.driver.run(self.settings)) and self.clock.next_at() > self.now:
                    self.kubelets.run()
                    return
            except Crash:
                self.crash()
        raise Restless(f"{_MOST_ROUNDS} decisions in one instant, the last with {self.decision.actions}")
