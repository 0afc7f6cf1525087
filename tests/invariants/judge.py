"""The design's invariants, judged against what is really so and not against what the operator sees."""

import math
from collections import Counter, defaultdict

from provisor.model import keys
from provisor.model.actions import (
    CreateMachine,
    DeletePod,
    EvictPod,
    Launch,
    Notify,
    Terminate,
    UpdateMachine,
    UpdateNode,
)
from provisor.model.disruption import Cause
from provisor.model.groups import GroupPhase
from provisor.model.instances import InstanceState
from provisor.model.machines import Phase
from provisor.model.resources import Resources, Usage
from tests.invariants.outcomes import Outcomes
from tests.invariants.story import FOREIGN

CHOSEN = {cause.value for cause in Cause}
MOST_PURCHASES = 150


class Judge:
    def __init__(self, world):
        self.world = world
        self.outcomes = Outcomes(world)
        self.seen = Counter()  # what the stories exercised
        self._snapshot = self._decision = None
        self._instances = {}  # Machine -> the instance that it has had
        self._asked = {}  # launch -> how many instances
        self._disrupted = set()  # nodes that the operator chose to evict from or delete
        self._dead = set()  # nodes that have been NotReady
        self._evicted_at = defaultdict(list)  # by Provisioner
        self._largest = self._calls = 0

    def decided(self, snapshot, decision):
        self._snapshot, self._decision = snapshot, decision
        self._dead.update(name for name, node in self.world.nodes.items() if not node.ready)
        self._one_instance_each()
        self.outcomes.check_purchases()
        if self._calls != self.world.cloud.launch_calls:
            self._calls = self.world.cloud.launch_calls
            self._launches_as_asked()
            self._within_limits()
        for pod in self.world.pods.values():
            assert pod.group or not pod.gates, "6: an ordinary pod is gated"
            assert keys.HOSTNAME not in pod.spec.node_selector, "6: a pod is pinned to a node"

    def _one_instance_each(self):
        machines = [each for each in self.world.machines.values() if each.status.instance_id]
        self._largest = max(self._largest, len(machines))
        for machine in machines:
            had = self._instances.setdefault(machine.uid, machine.status.instance_id)
            assert had == machine.status.instance_id, "1: a Machine has had two instances"
        assert len({each.status.instance_id for each in machines}) == len(machines), (
            "1: an instance is shared"
        )

    def _launches_as_asked(self):
        for launch, count in Counter(each.launch_id for each in self.world.cloud.records()).items():
            assert count <= self._asked[launch], "1: a launch started more than it asked for"

    def _live(self):
        return [
            e for e in self.world.cloud.records() if e.state_at(self.world.now) != InstanceState.TERMINATED
        ]

    def _within_limits(self):
        world, live = self.world, self._live()
        caps = [(each.limits, each.name) for each in world.objects.provisioners.values()]
        for limits, name in [*caps, (world.settings.limits, "")]:
            own = [each for each in live if name in ("", each.provisioner)]
            used = Usage(
                Resources.total(each.capacity for each in own), len(own), sum(each.price for each in own)
            )
            assert not limits.exceeded_by(used), f"3: {used} is over {limits}"
        assert world.kubelets.started <= MOST_PURCHASES, "3: machines are bought without end"

    def acting(self, action):
        """Called just before an action takes effect."""
        match action:
            case Launch(request):
                assert self._asked.setdefault(request.id, request.count) == request.count, "1: a launch grew"
            case CreateMachine(machine):
                self._admitted(machine)
                self.outcomes.bought(machine)
            case UpdateNode(before, _):
                assert before.name != FOREIGN, "2: another's node is changed"
            case UpdateMachine(before, after) if self._takes_effect(before):
                self._updated(before, after)
            case EvictPod(pod) if pod.uid in self.world.pods:
                self._evicted(self.world.pods[pod.uid])
            case DeletePod(pod, _):
                assert pod.node != FOREIGN, "2: a pod of another's node is deleted"
                assert self._overridden(pod.node), "5: a pod is deleted past its budget"
                self.seen["forced"] += 1
            case Terminate(instance_id, orphan):
                running = [each.key for each in self._residents(instance_id)]
                assert not running or self._overridden(instance_id), f"5: terminated under {running}"
                self.seen["orphan"] += orphan

    def _takes_effect(self, before):
        stored = self.world.machines.get(before.name)
        return stored is not None and stored.version == before.version

    def _residents(self, node):
        return [
            each
            for each in self.world.objects.pods_on(node)
            if each.deleted is None and not each.tied_to_node
        ]

    def _machine_of(self, node):
        return next((each for each in self.world.machines.values() if each.status.instance_id == node), None)

    def _admitted(self, machine):
        pods = {pod.uid: pod for pod in self._snapshot.pods}
        admitted = {each.group for each in self._decision.groups if each.admitted}
        admitted |= {each.key for each in self._snapshot.groups if each.status.phase != GroupPhase.PENDING}
        for group in {pods[each.uid].group for each in machine.pods if each.uid in pods} - {""}:
            assert f"default/{group}" in admitted, "4: bought for a group that is not admitted"
            self.seen["gang"] += 1
        self.seen["replacement"] += bool(machine.replaces)

    def _updated(self, before, after):
        if not (before.status.disruption and before.status.disruption.leaving):
            self._disrupted.discard(before.name)  # What an earlier, abandoned move evicted is not this one's.
        if after.deleted is not None and not after.finalizers:
            assert before.status.instance_id not in {each.id for each in self._live()}, (
                "1: an instance is left behind"
            )
        if before.deleted is None and after.deleted is not None:
            self.seen[after.status.reason.code] += 1
            if after.status.reason.code == Cause.EXPIRED:
                self.outcomes.node_expired()
            if after.status.reason.code in CHOSEN:
                self._chosen(before, self._residents(before.status.node))

    def _evicted(self, pod):
        assert pod.node != FOREIGN, "2: a pod of another's node is evicted"
        assert not pod.do_not_disrupt, "5: a do-not-disrupt pod is evicted"
        machine = self._machine_of(pod.node)
        if machine and machine.deleted is None:
            self._chosen(machine, [pod])
        record = machine and machine.status.disruption
        if record and record.leaving and record.cause == Cause.UNDERUTILIZED and self._would_go(pod):
            self.outcomes.evicted_for_saving(pod)
            reason = machine.status.reason  # One that was deleted by hand has none.
            if machine.deleted is None or (reason and reason.code == Cause.UNDERUTILIZED):
                self._leaves_a_replica(pod)
        if machine and record and record.leaving and machine.deleted is None and self._would_go(pod):
            self._within_rate(machine.provisioner)

    def _leaves_a_replica(self, pod):
        """A watch that lags, or a scaling in the same instant, can hide that a replica is the last."""

        def is_last(pods):
            ready = {p.uid for p in pods if p.owner == pod.owner and p.ready and p.deleted is None}
            return ready == {pod.uid}

        assert not pod.runs_to_completion, "8: a Job's pod is evicted for a saving"
        last = is_last(self.world.pods.values()) and is_last(self._snapshot.pods)
        assert not last, f"8: {pod.name} is the last Ready replica, and is evicted for a saving"
        self.seen["started first"] += pod.detached

    def _within_rate(self, provisioner):
        now, times = self.world.now, self._evicted_at[provisioner]
        times.append(now)
        for budget in self.world.objects.provisioners[provisioner].disruption.budgets:
            most = math.inf if budget.evictions_per_hour is None else budget.evictions_per_hour
            assert sum(each > now - 3600 for each in times) <= most, "5: evictionsPerHour is exceeded"

    def _would_go(self, pod):
        budgets = [each for each in self.world.objects.budgets() if each.selector.matches(pod.labels)]
        refused = self.world.hooks.refuse(EvictPod(pod))
        return pod.deleted is None and not refused and all(each.allowed for each in budgets)

    def _chosen(self, machine, pods):
        """Judge a disruption that nothing forced on the operator."""
        world, provisioner = self.world, self.world.objects.provisioners[machine.provisioner]
        assert not world.settings.paused, "5: disrupted while paused"
        record = machine.status.disruption
        assert record, "5: disrupted outside any move"
        if provisioner.termination_grace is None or record.cause not in (Cause.DRIFTED, Cause.EXPIRED):
            guarded = [each.key for each in pods if each.do_not_disrupt or each.group or each.owner is None]
            assert not guarded, f"5: {guarded} must not be disrupted"
        self._disrupted = {
            name
            for name in {*self._disrupted, machine.name}
            if (each := world.machines.get(name))
            and each.status.disruption
            and each.status.disruption.leaving
            and each.status.instance_id in world.kubelets.live  # A Machine may outlast its instance.
        }
        own = [world.machines[name] for name in self._disrupted]
        own = [each for each in own if each.provisioner == machine.provisioner]
        # An empty node may go beside one that only waited for its pods to end, so each kind is counted apart.
        count = sum(
            (each.status.disruption.cause == Cause.EMPTY) == (record.cause == Cause.EMPTY) for each in own
        )
        for budget in provisioner.disruption.budgets:
            assert not budget.nodes or count <= math.ceil(budget.nodes.of(self._largest)), (
                "5: a disruption budget is broken"
            )

    def _overridden(self, node):
        """Whether the cloud took it, it is dead, or the user's grace period lets its drain be forced."""
        world, record, machine = self.world, self.world.cloud.record(node), self._machine_of(node)
        if record is None or record.notice or record.state != InstanceState.RUNNING or node in self._dead:
            return True
        graceful = machine and world.objects.provisioners[machine.provisioner].termination_grace is not None
        return bool(graceful and machine.deleted is not None) or node not in world.nodes

    def at_rest(self):
        world = self.world
        world.changed()
        world.run(0)  # A last write that only records something has brought no decision after it.
        self._within_limits()
        stuck = {each.status.node for each in world.machines.values() if each.status.phase == Phase.DRAINING}
        owned = {each.status.instance_id for each in world.machines.values()}
        strays = {each.id for each in self._live()} - owned
        assert all(map(self._residents, strays)), "1: an instance has no Machine"
        assert owned <= {each.id for each in self._live()}, "1: a Machine has no instance"
        stuck |= strays
        assert all(pod.node in stuck for pod in world.pods.values() if pod.detached), "6: a pod has no owner"
        for action in world.decision.actions:
            assert isinstance(action, Notify) or (
                isinstance(action, EvictPod) and action.pod.node in stuck
            ), action
        for machine in world.machines.values():
            if (name := machine.status.node) in stuck:
                assert self._residents(name), "a drain is stuck on nothing"
                continue
            assert machine.status.phase == Phase.READY, f"4: {machine.name} is still {machine.status.phase}"
            hard = [taint for taint in world.nodes[name].taints if taint.key != keys.RECLAIMING]
            assert not hard and not world.nodes[name].unschedulable, "6: a node is held"
            owner = world.objects.provisioners[machine.provisioner]
            wanted = (owner.headroom or owner.minimum) and world.decision.stays[name].code == "KeepsHeadroom"
            assert stuck or wanted or self._residents(name), (
                f"4: {name} is paid for and idle: {world.decision.stays}"
            )
            assert name in world.decision.stays, "a node stays with no reason"
        return stuck
