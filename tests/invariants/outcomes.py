"""Invariants 3 and 7, judged from what happens to instances and pods, never from the operator's records."""

from collections import Counter, defaultdict

from provisor.model.groups import GroupPhase
from provisor.model.resources import UNLIMITED, Resources, Usage

HOUR = 3600
_HELPED_SECONDS = 20  # for which a pod must have had its node
_VAIN_PURCHASES = 6  # for one workload, before the waits have reached their ceiling of an hour
_VAIN_EVICTIONS = 4  # of each replica, within the first hours


def workload(pod):
    return pod.group or (pod.owner.name if pod.owner else pod.name)


class Outcomes:
    """Counts the purchases and evictions that did not help since the input last changed."""

    def __init__(self, world):
        self.world = world
        self.seen = Counter()
        self._bought = {}  # Machine -> when, and for which workloads
        self._instances = {}  # instance -> the same
        self._served = defaultdict(set)  # node -> the workloads that it has held for long enough
        self.input_changed()
        world.objects.watchers.append(self._pod_changed)

    def input_changed(self):
        self._since = self.world.now
        self._vain_purchases = defaultdict(list)  # workload -> when each was seen to be in vain
        self._vain_evictions = Counter()
        self._lowest_cost = {}  # workload -> the lowest cost at which one of its pods has been evicted

    def _pod_changed(self, before, after):
        if before and before.node and (after is None or after.deleted is not None or after.finished):
            self._note_stay(before)

    def _note_stay(self, pod):
        if pod.finished or self.world.now - (pod.bound_at or 0) >= _HELPED_SECONDS:
            self._served[pod.node].add(workload(pod))

    def bought(self, machine):
        pods = (self.world.pods.get(entry.uid) for entry in machine.pods)
        self._bought[machine.name] = self.world.now, {workload(pod) for pod in pods if pod}

    def check_purchases(self):
        """An instance was in vain if it ends, or stands for long, and never held what it was bought for."""
        world = self.world
        for machine in world.machines.values():
            if machine.status.instance_id and machine.name in self._bought:
                self._instances[machine.status.instance_id] = self._bought.pop(machine.name)
        for name, (when, workloads) in list(self._instances.items()):
            if name in world.kubelets.live and world.now < when + 600:
                continue
            del self._instances[name]
            for pod in world.objects.pods_on(name):
                self._note_stay(pod)
            for each in workloads - self._served[name] if when >= self._since else ():
                if when < max(self._vain_purchases[each], default=0):
                    continue  # It was bought before the last failure showed.
                self._vain_purchases[each].append(world.now)
                self.seen["vain purchase"] += 1
                count, hours = len(self._vain_purchases[each]), (world.now - self._since) / HOUR
                assert count <= _VAIN_PURCHASES + hours, f"3: {count} purchases for {each} did not help"

    def node_expired(self):
        """The user's expireAfter undoes what consolidation has reached."""
        self._lowest_cost.clear()

    def evicted_for_saving(self, pod):
        """An eviction was in vain if the next of its workload comes at a bill that is no lower."""
        world, name = self.world, workload(pod)
        if world.cost_per_hour >= self._lowest_cost.get(name, float("inf")):
            self._vain_evictions[name] += 1
            self.seen["vain eviction"] += 1
        self._lowest_cost[name] = min(world.cost_per_hour, self._lowest_cost.get(name, float("inf")))
        replicas = max(1, world.objects.wanted.get((pod.namespace, name), 1))
        count, hours = self._vain_evictions[name], (world.now - self._since) / HOUR
        assert count <= (_VAIN_EVICTIONS + hours / 6) * replicas, (
            f"3: {count} evictions of {name} did not help"
        )


def unrecovered(world, catalog):
    """The pods that could run and do not."""
    unlimited = all(
        each.limits == UNLIMITED for each in (world.settings, *world.objects.provisioners.values())
    )
    waiting = []
    for pod in world.pods.values():
        if pod.ready or pod.finished or pod.deleted is not None or pod.tied_to_node:
            continue
        if pod.group:
            could = unlimited and _gang_could_run(world, pod)
        else:
            could = bool(pod.node) or unlimited or _can_be_bought_for(world, catalog, pod)
        if could:
            waiting.append(pod.key)
    return waiting


def _gang_could_run(world, pod):
    group = world.objects.groups[f"{pod.namespace}/{pod.group}"]
    members = [each for each in world.pods.values() if each.group == pod.group and not each.finished]
    if len(members) < group.min_member or group.status.phase is GroupPhase.COMPLETED:
        return False
    queue = world.objects.queues.get(group.queue)
    if queue is None:
        return True
    inside = {each.name for each in world.objects.groups.values() if each.queue == queue.name}
    held = [each for each in world.pods.values() if each.group in inside - {pod.group} and each.node]
    asked = Resources.total(each.spec.requests for each in (*members, *held) if not each.finished)
    return asked["cpu"] <= queue.capability["cpu"]


def _can_be_bought_for(world, catalog, pod):
    """Whether one more machine within the limits would hold a pod that has no rule about other pods."""
    if pod.spec.spreads or pod.spec.anti_affinity or pod.claims:
        return False
    live = world.kubelets.live.values()
    daemons = Resources.total(each.spec.requests for each in world.objects.daemons.values())

    def within(limits, records, kind):
        price = max(each.price for each in kind.offerings) + sum(each.price for each in records)
        size = Resources.total([kind.capacity, *(each.capacity for each in records)])
        return not limits.exceeded_by(Usage(size, len(records) + 1, price))

    return any(
        not (pod.spec.requests + daemons).beyond(kind.allocatable)
        and within(world.settings.limits, list(live), kind)
        and within(owner.limits, [each for each in live if each.provisioner == owner.name], kind)
        for owner in world.objects.provisioners.values()
        for kind in catalog.types
    )
