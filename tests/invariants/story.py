"""A random story: a small cluster, things that happen to it, and an operator that is badly treated."""

import math
import random
from functools import reduce

from msgspec.structs import asdict, replace

from provisor.cloud.fake import Faults, Stock
from provisor.cloud.provider import Pace
from provisor.model import keys
from provisor.model.actions import (
    CreateMachine,
    DetachPod,
    EvictPod,
    SteerPod,
    UpdateGroup,
    UpdateNode,
    UpdateProvisioner,
)
from provisor.model.billing import SavingsPlan
from provisor.model.catalog import Catalog, Offering
from provisor.model.disruption import Budget, Share
from provisor.model.groups import PodGroup, Queue
from provisor.model.machines import Phase
from provisor.model.pods import Owner
from provisor.model.resources import NOTHING, Resources
from provisor.model.settings import Settings, Timeouts
from provisor.model.spot import SpotCaps
from provisor.model.values import FrozenMap
from provisor.policy.state import taints
from provisor.simulate import Crash, World
from provisor.simulate.driver import KINDS
from provisor.simulate.faults import ClusterFaults
from provisor.simulate.world import START
from tests.builders import daemon, instance_type, limits, node, pod, pods, resources, selector, spread, term
from tests.policy.disruption.scenes import owner

_M = instance_type("m", 4, 8, 1.8, zones="ab", image="v1")
CATALOG = Catalog(
    "test",
    (
        instance_type("s", 2, 4, 1, zones="ab", image="v1"),
        replace(_M, offerings=(*_M.offerings, Offering("a", keys.SPOT, 1.2))),
        instance_type("l", 8, 16, 3.3, zones="ab", image="v1"),
        instance_type("g2", 4, 8, 4, gpu=2, zones="ab", image="v1"),
        instance_type("g4", 8, 16, 7, gpu=4, zones="ab", image="v1"),
    ),
)
TIMEOUTS = Timeouts(
    launch=60, registration=90, initialization=90, drain=60, out_of_stock=60, gang=150, unready=60
)
PACE = Pace(listing=30, notices=20, catalog=60, tidy=600, visibility=30)
FOREIGN = "theirs"


class Story:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self._eviction_price = 0 if seed % 3 else 0.2
        self._extras = random.Random(f"extras {seed}")
        self._market = random.Random(f"market {seed}")
        self.luck = random.Random(-seed)  # apart, so that a change to the policy leaves the plot as it is
        self.log = []
        self.workloads = []
        self.gangs, self.members = [], []
        self.roughness = draw.choice([0, 0.01, 0.04])
        self.provisioners = [self._provisioner(name) for name in ["x", "y"][: draw.choice([1, 1, 2])]]
        cap = draw.choice([limits()] * 4 + [limits(nodes=3), limits(cost=6)])
        plans = self._market.choice([()] * 5 + [(SavingsPlan(1.5, 25),), (SavingsPlan(4, 25),)])
        settings = Settings(steering=draw.random() < 0.9, limits=cap, timeouts=TIMEOUTS, savings_plans=plans)
        self.world = world = World(
            self._catalog(),
            self.provisioners,
            settings=settings,
            boot_seconds=draw.choice([0, 10, 30]),
            pace=PACE,
        )
        world.workloads.gate_gangs = settings.steering
        world.objects.timing.stop = draw.choice([0, 1, 15])
        world.objects.timing.start = self._extras.choice([1, 1, 1, 8, 50])
        world.add(Queue("team", capability=FrozenMap({"cpu": draw.choice([7_000, 24_000])})))
        if draw.random() < 0.3:
            world.add(daemon())
        if draw.random() < 0.3:
            # It looks like one of ours in every way but the one that counts.
            world.add(node(FOREIGN, cpu=1, labels={keys.PROVISIONER: "x"}, provider_id="other:///1"))

    def _catalog(self):
        """Sometimes with more spot, or with a reservation, which may end."""
        end = self._market.choice([None, START + 100, START + 900])
        more = self._market.choice(
            [{}] * 4
            + [
                {"s": Offering("b", keys.SPOT, 0.5), "l": Offering("a", keys.SPOT, 2)},
                {self._market.choice("sml"): Offering("a", keys.RESERVED_CAPACITY, remaining=2, ends_at=end)},
            ]
        )
        types = (
            replace(e, offerings=(*e.offerings, more[e.name])) if e.name in more else e for e in CATALOG.types
        )
        return replace(CATALOG, types=tuple(types))

    def _provisioner(self, name):
        choice, extra = self.draw.choice, self._extras.choice
        return owner(
            name,
            spot=self._market.choice([SpotCaps()] * 6 + [SpotCaps(50), SpotCaps(100, 40)]),
            start_first=extra([True] * 7 + [False]),
            headroom=extra([{}] * 10 + [{"cpu": Share(1500)}, {"cpu": Share(30, percent=True)}]),
            minimum=extra([NOTHING] * 12 + [Resources({"nodes": 1}), resources(4)]),
            limits=choice([limits(), limits(), limits(nodes=2), limits(cpu=12), limits(cost=5)]),
            budgets=choice([(Budget(),), (Budget(Share(1)),), (Budget(Share(2)),), ()])
            + extra([()] * 9 + [(Budget(None, evictions_per_hour=4),)]),
            consolidate_after=choice([0, 10, 10, 40]),
            eviction_price=self._eviction_price,
            remove_first=choice([False, False, True]),
            termination_grace=choice([None, None, None, 45]),
            expire_after=choice([None] * 7 + [100]),
        )

    def tell(self, before_event):
        draw = self.draw
        self.deploy()
        for _ in range(draw.randint(2, 5)):
            self.world.run(draw.choice([0, 1, 1, 3, 12, 35, 45]))
            (event,) = draw.choices(list(EVENTS), list(EVENTS.values()))
            self.log.append((self.world.now, event.__name__))
            before_event()
            event(self)
            if event in LASTING:
                self.world.run(draw.choice([0, 60, 400, 1500]))
        self.world.run(draw.choice([2, 15, 50]))
        before_event()

    def mistreat(self, action):
        """Called before each action. It may be lost, the operator may die, or the cluster may move on."""
        luck = self.luck.random()
        if luck < self.roughness:
            raise Crash
        if luck < 2 * self.roughness:
            return False
        if luck < 2.3 * self.roughness:
            self.stall_watch()
            self.resize()
            self.world.workloads.run()
            self.world.scheduler.run()
        return True

    def calm_down(self):
        """Input stops and the faults end."""
        world, self.roughness = self.world, 0
        world.thaw()
        world.hooks.refuse = lambda request: None
        world.set_faults(**asdict(ClusterFaults()))
        faults = Faults(boot_seconds=10, image=world.cloud.faults.image)
        world.cloud.set_faults(**{name: getattr(faults, name) for name in faults.__struct_fields__})
        for record in world.kubelets.live.values():
            world.cloud.break_node(record.id, broken=False)
        for each in list(world.objects.provisioners.values()):
            if each.expire_after:
                world.add(replace(each, expire_after=None))
        world.settings = replace(world.settings, paused=False)
        world.changed()
        world.objects.watchers.append(self._keep_gangs_whole)
        world.run(PACE.catalog)
        # A group that lacks a pod is given turns for ever, if ever more rarely, so its Job fills it up.
        for each in self.members:
            if each.uid not in world.pods:
                self._replace_member(each)
        world.cloud.pace = replace(world.cloud.pace, listing=120, notices=math.inf, catalog=math.inf)

    def _keep_gangs_whole(self, before, after):
        if after is None and before.group and self.members:
            self.world.clock.after(0, lambda: self._replace_member(before))

    def _replace_member(self, old):
        template = next(each for each in self.members if each.group == old.group)
        present = sum(each.group == old.group for each in self.world.pods.values())
        if present < self.world.objects.groups[f"default/{old.group}"].min_member:
            name = f"{old.group}-{self.world.objects.next_version()}-again"
            self.world.add(replace(template, name=name, uid=name))

    def leave(self):
        self.members = []
        for each in list(self.world.objects.provisioners.values()):
            self.world.add(replace(each, headroom=FrozenMap(), minimum=NOTHING))
        for template in self.workloads:
            self._scale(template, 0)
        self.world.delete(
            self.gangs, [each for each in self.world.pods.values() if each.owner is None or each.group]
        )

    def _scale(self, template, replicas):
        self.world.scale(template, replicas, template.owner.kind)

    def _pick(self, things):
        things = list(things)
        return self.draw.choice(things) if things else None

    def deploy(self):
        draw, name = self.draw, f"app{len(self.workloads)}"
        app = {"app": name}
        traits = draw.choice(
            [{}] * 4
            + [
                {"do_not_disrupt": True},
                {"owner": Owner("StatefulSet", name)},
                {"owner": Owner("StatefulSet", name), "claims": ["data"]},
                {"gpu": draw.choice([1, 2])},
                {"spreads": [spread(keys.ZONE, app)]},
                {"spreads": [spread(keys.HOSTNAME, app, honor_taints=draw.random() < 0.5)]},
                {"anti_affinity": [term(keys.HOSTNAME, app)]},
            ]
        )
        template = pod(name, draw.choice([0.5, 0.9, 1.5, 1.9, 3]), labels=app, **traits)
        self.workloads.append(template)
        self._scale(template, draw.randint(1, 3))
        if draw.random() < 0.4:
            self.world.protect(selector(**app), name, max_unavailable=1)

    def resize(self):
        self._scale(self._pick(self.workloads), self.draw.choice([0, 1, 1, 2, 4]))

    def submit_gang(self):
        name, size = f"gang{len(self.gangs)}", self.draw.randint(2, 3)
        queue = self.draw.choice(["default", "team"])
        self.gangs.append(PodGroup("default", name, size, queue=queue, uid=name, created=self.world.now))
        members = pods(size, name, cpu=self.draw.choice([1.5, 3, 7]), group=name, owner=Owner("Job", name))
        self.members += members
        self.world.add(self.gangs[-1], members[self.draw.random() < 0.15 :])

    def finish_gang(self):
        if gang := self._pick(self.gangs):
            members = [each for each in self.world.pods.values() if each.group == gang.name]
            if members and all(each.node for each in members):
                self.world.finish(members)

    def add_bare_pod(self):
        self.world.add(pod(f"bare-{len(self.log)}", 0.5, owner=None))

    def run_out_of_stock(self):
        stock = Stock(self._pick(["", "s", "m", "l"]), self._pick(["", "a"]), limit=self.draw.randint(0, 1))
        self.world.cloud.set_faults(stock=(stock,))

    def break_cloud(self):
        fault = self._pick(
            [
                "throttle",
                "lose_replies",
                "lose_replies",
                "fail_listings",
                "fail_terminations",
                "never_register",
            ]
        )
        self.world.cloud.set_faults(
            **{fault: self.draw.randint(1, 3)}, visibility_seconds=self._pick([0, 25])
        )
        self.deploy()

    def take_room_on_new_nodes(self):
        """What no catalog or DaemonSet foretells: a static pod, a late daemon, or a smaller node."""
        world, cpu = self.world, self._pick([0.2, 0.6, 1])
        match self._pick(["static", "daemon", "size", "devices"]):
            case "static":
                world.set_faults(static_pods=[pod("proxy", cpu)])
            case "daemon":
                world.add(daemon("agent", cpu, node_selector={"agent": "wanted"}, priority=1000))
                world.set_faults(late_labels={"agent": "wanted"}, label_seconds=self._pick([0, 5]))
            case "size":
                world.set_faults(shortfall={self._pick(["", "s", "m"]): resources(cpu)})
            case "devices":
                world.set_faults(shortfall={self._pick(["", "g2"]): resources(gpu=1)})
        self.deploy()

    def slow_down_nodes(self):
        match self._pick(["ready", "join", "devices"]):
            case "ready":
                self.world.set_faults(ready_seconds=self._pick([40, 120]))
            case "join":
                self.world.set_faults(never_join=self.draw.sample(["s", "m", "l"], self.draw.randint(1, 3)))
            case "devices":
                self.world.cloud.set_faults(never_devices=True)
        self.deploy()

    def change_successors(self):
        """A workload's next pods differ from those that run, or never come, or never become Ready."""
        name = self._pick(self.workloads).name
        match self._pick(["resized", "resized", "over_quota", "unready"]):
            case "resized":
                self.world.set_faults(resized={name: pod(cpu=0.2).spec.requests})
            case fault:
                self.world.set_faults(**{fault: [name]})
        self._pick([self.resize, self.drift])()

    def refuse_writes(self):
        kind = self._pick(
            [
                UpdateNode,
                UpdateNode,
                SteerPod,
                EvictPod,
                DetachPod,
                CreateMachine,
                UpdateProvisioner,
                UpdateGroup,
            ]
        )
        self.world.hooks.refuse = lambda request: "denied by a policy" if isinstance(request, kind) else None
        self._pick([self.deploy, self.resize, self.submit_gang])()

    def stop_scheduling(self):
        """The scheduler, or the making of volumes, is down once pods have been found unschedulable."""
        self.deploy()
        self.world.run(0)
        self.world.set_faults(**self._pick([{"scheduler_down": True}, {"volume_seconds": 10**6}]))

    def add_daemon(self):
        self.world.add(daemon(f"late-{len(self.log)}", self._pick([0.1, 0.3])))

    def interrupt(self):
        if name := self._pick(self.world.kubelets.live):
            self.world.cloud.interrupt(name, seconds=60)

    def break_node(self):
        if name := self._pick(self.world.kubelets.live):
            self._pick([self.world.cloud.break_node, self.world.cloud.stop])(name)

    def delete_by_hand(self):
        ours = [each for each in self.world.nodes.values() if each.name != FOREIGN]
        if thing := self._pick([*self.world.machines.values(), *ours]):
            self.world.delete(thing)

    def lose_machine(self):
        """As when a user strips the finalizer, which leaves an instance for the sweep."""
        old = self.world.now - PACE.visibility
        if machine := self._pick(
            m for m in self.world.machines.values() if m.status.phase == Phase.READY and m.created < old
        ):
            self.world.objects.store(
                self.world.machines, replace(machine, finalizers=(), deleted=self.world.now)
            )

    def drift(self):
        if self.draw.random() < 0.3:
            self.world.cloud.set_faults(image=f"v{len(self.log) + 1}")
        else:
            chosen = self._pick(self.world.objects.provisioners.values())
            labels = FrozenMap({"release": str(len(self.log))})
            self.world.add(replace(chosen, template=replace(chosen.template, labels=labels)))

    def toggle_pause(self):
        self.world.settings = replace(self.world.settings, paused=not self.world.settings.paused)
        self.world.changed()

    def stall_watch(self):
        self.world.freeze(
            *self.draw.sample(KINDS[:3], self.draw.randint(1, 2)), *self._pick([(), ("budgets", "groups")])
        )
        self.world.clock.after(self._pick([1, 4, 20]), self.world.thaw)

    def crash(self):
        self.world.crash()

    def crash_and_release(self):
        """With the operator down, what `provisor release` frees must be all that it held."""
        world = self.world
        world.crash()
        if world.driver is None:
            for each in list(world.nodes.values()):
                opened = reduce(taints.untainted, keys.OUR_TAINTS, taints.uncordoned(each))
                assert not opened.unschedulable and all(taints.is_transient(t, ()) for t in opened.taints)
                if opened != each:
                    world.objects.store(world.nodes, opened)
            for each in list(world.pods.values()):
                assert set(each.gates) <= {keys.GANG_GATE}
                if each.gates:
                    world.objects.edit_pod(each.uid, gates=(), nominated="")
                if each.detached or each.our_deletion_cost:
                    world.objects.edit_pod(each.uid, detached=False, our_deletion_cost=0)


LASTING = {
    Story.take_room_on_new_nodes: 1.5,
    Story.slow_down_nodes: 1,
    Story.change_successors: 1.5,
    Story.refuse_writes: 1.2,
    Story.stop_scheduling: 1,
}
EVENTS = {
    **LASTING,
    Story.deploy: 3,
    Story.resize: 6,
    Story.submit_gang: 2,
    Story.finish_gang: 1,
    Story.add_bare_pod: 0.5,
    Story.run_out_of_stock: 1.5,
    Story.break_cloud: 2,
    Story.add_daemon: 0.5,
    Story.interrupt: 1,
    Story.break_node: 0.7,
    Story.delete_by_hand: 1,
    Story.lose_machine: 0.3,
    Story.drift: 1.5,
    Story.toggle_pause: 0.3,
    Story.stall_watch: 2,
    Story.crash: 1,
    Story.crash_and_release: 0.5,
}
