"""A plain scheduler: the default one's filters, and its scores.

It preempts only for daemon pods.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import Taint, untolerated
from provisor.model.pods import Owner, Pod, PodTerm, Spread
from provisor.model.resources import NOTHING, Resources
from provisor.simulate.devices import Devices
from provisor.simulate.objects import Objects
from provisor.simulate.scoring import scores
from provisor.simulate.volumes import Volumes

Filter = Callable[[Node], bool]
_CORDON = (Taint("node.kubernetes.io/unschedulable"),)
_BIND_SECONDS = 600.0  # how long it waits for a volume before it tries the pod again


class Scheduler:
    def __init__(self, objects: Objects) -> None:
        self.volumes, self._devices = Volumes(objects), Devices(objects)
        self._objects = objects
        self._assumed: dict[str, Pod] = {}  # by uid: pods that wait for a volume, as if bound already
        self._failing: list[str] = []  # uids of pods that run and are not Ready
        self._used: dict[str, Counter[str]] = {}
        self._repelling: dict[str, Pod] = {}
        self._siblings: dict[tuple[str, Owner | None], Counter[str]] = defaultdict(Counter)  # by node
        self._nominees: dict[str, dict[str, Pod]] = {}
        objects.watchers.append(self._count)

    def _count(self, before: Pod | None, after: Pod | None) -> None:
        for pod, by in (before, -1), (after, 1):
            if pod and pod.node and pod.deleted is None and not (pod.detached or pod.tied_to_node):
                self._siblings[pod.namespace, pod.owner] += Counter({pod.node: by})
        if before and before.nominated and not before.node:
            self._nominees[before.nominated].pop(before.uid, None)
        if after and after.nominated and not after.node:
            self._nominees.setdefault(after.nominated, {})[after.uid] = after
        if before and before.node and not before.finished:
            self._used[before.node].subtract(before.spec.requests)
            self._repelling.pop(before.uid, None)
        if after and after.node and not after.finished:
            self._used.setdefault(after.node, Counter()).update(after.spec.requests)
            if after.spec.anti_affinity:
                self._repelling[after.uid] = after

    def run(self) -> None:
        objects = self._objects
        self.volumes.run()
        if objects.faults.scheduler_down:
            return
        self._finish_binding()
        untried = (objects.pods[uid] for uid in objects.unbound if uid not in self._assumed)
        waiting = [pod for pod in untried if not pod.gates]
        hopeless = set()
        for pod in sorted(waiting, key=lambda each: (-each.spec.priority, not each.nominated)):
            likeness = pod.namespace, pod.spec, pod.labels, pod.reserved_for, pod.volumes, pod.device_claims
            if likeness not in hopeless and (node := self._choose(pod)):
                self._place(pod, node)
                continue
            hopeless.add(likeness)
            if not pod.unschedulable:
                objects.edit_pod(pod.uid, unschedulable=True, unschedulable_since=objects.clock.now)

    def _place(self, pod: Pod, node: Node) -> None:
        if self.volumes.missing(pod):
            self.volumes.select(pod, node)
        if not self.volumes.missing(pod):
            self.bind(pod, node.name)
            return
        clock = self._objects.clock
        self._assumed[pod.uid] = replace(pod, node=node.name, bound_at=clock.now)
        self._count(None, self._assumed[pod.uid])
        clock.after(_BIND_SECONDS, self._objects.next_version)

    def _finish_binding(self) -> None:
        objects = self._objects
        for uid, pod in list(self._assumed.items()):
            possible = uid in objects.unbound and pod.node in objects.nodes
            waits = self.volumes.missing(pod)
            if possible and waits and objects.clock.now < (pod.bound_at or 0) + _BIND_SECONDS:
                continue
            self._count(self._assumed.pop(uid), None)
            if possible and not waits:
                self.bind(pod, pod.node)

    def _pods_on(self, node: str) -> list[Pod]:
        return self._objects.pods_on(node) + [pod for pod in self._assumed.values() if pod.node == node]

    def make_room(self, pod: Pod, node: Node) -> bool:
        """Preempt pods of lower priority, the lowest first, if that lets this one fit. True once it fits."""
        lower = [
            each
            for each in self._objects.pods_on(node.name)
            if each.spec.priority < pod.spec.priority and not each.tied_to_node
        ]
        if not self.has_room(pod, node, NOTHING - Resources.total(each.spec.requests for each in lower)):
            return False
        for victim in sorted(lower, key=lambda each: each.spec.priority):
            if not self.has_room(pod, node):
                self._objects.delete_pod(victim.uid, grace=0)
        return True

    def bind(self, pod: Pod, node: str) -> None:
        objects = self._objects
        if node in objects.nodes and self._claims(pod, objects.nodes[node]):
            self._devices.reserve(pod, objects.nodes[node])
        objects.edit_pod(pod.uid, node=node, bound_at=objects.clock.now, unschedulable=False, nominated="")
        objects.clock.after(
            objects.timing.starts.get(pod.owner.name if pod.owner else "", objects.timing.start),
            partial(self._start, pod.uid),
        )

    def _start(self, uid: str) -> None:
        pod = self._objects.pods.get(uid)
        node = pod and self._objects.nodes.get(pod.node)
        if pod and node and node.ready and pod.deleted is None and not pod.finished:
            fails = pod.owner is not None and pod.owner.name in self._objects.faults.unready
            self._objects.edit_pod(uid, phase="Running", ready=not fails, ready_at=self._objects.clock.now)
            if fails:
                self._failing.append(uid)

    def retry_unready(self) -> None:
        """Let the pods become Ready whose workload is no longer told to fail."""
        failing, self._failing = self._failing, []
        for uid in failing:
            self._start(uid)

    def has_room(self, pod: Pod, node: Node, promised: Resources = NOTHING) -> bool:
        used = self._used.get(node.name) or Counter()
        requests = pod.spec.requests
        if claims := self._claims(pod, node):
            requests -= self._devices.backed(pod, node)
        return all(
            used[name] + promised[name] + asked <= node.allocatable[name] for name, asked in requests.items()
        ) and not (claims and self._devices.allocation(pod, node) is None)

    def _claims(self, pod: Pod, node: Node) -> bool:
        return bool(pod.device_claims or (self._objects.devices.classes and self._devices.backed(pod, node)))

    def _promised(self, pod: Pod, node: Node) -> Resources:
        """A nominated pod, even a gated one, keeps its room from all but those of higher priority."""
        if not (nominees := self._nominees.get(node.name)):
            return NOTHING
        ahead = (each for each in nominees.values() if each.spec.priority >= pod.spec.priority)
        return Resources.total(each.spec.requests for each in ahead if each.uid != pod.uid)

    def _choose(self, pod: Pod) -> Node | None:
        nodes = [
            node
            for node in self._objects.nodes.values()
            if _admits(pod, node) and self.has_room(pod, node, self._promised(pod, node))
        ]
        for passes in self._filters(pod) if nodes else ():
            nodes = [node for node in nodes if passes(node)]
        nodes = [node for node in nodes if node.name == pod.nominated] or nodes
        if len(nodes) < 2:
            return next(iter(nodes), None)
        ranked = scores(pod, nodes, self._used, partial(self._counts, pod))
        return nodes[ranked.index(max(ranked))]

    def _filters(self, pod: Pod) -> list[Filter]:
        spec, nodes = pod.spec, self._objects.nodes
        filters = [self._spread(pod, each) for each in spec.spreads if each.hard]
        filters += [self._affinity(pod, term) for term in spec.affinity]
        taken = {(term.key, value) for term in spec.anti_affinity for value in self._domains(pod, term)}
        taken |= {
            (term.key, nodes[other.node].labels.get(term.key))
            for other in self._repelling.values()
            for term in other.spec.anti_affinity
            if other.node in nodes and _selects(term, other, pod)
        }
        if taken:
            filters.append(lambda node: taken.isdisjoint(node.labels.items()))
        if spec.host_ports:
            filters.append(partial(self._ports_are_free, pod))
        return filters

    def _ports_are_free(self, pod: Pod, node: Node) -> bool:
        taken = [port for other in self._pods_on(node.name) for port in other.spec.host_ports]
        return not any(port.clashes(other) for port in pod.spec.host_ports for other in taken)

    def _domains(self, pod: Pod, term: PodTerm) -> set[str | None]:
        return {
            node.labels[term.key]
            for node in self._objects.nodes.values()
            if term.key in node.labels
            and any(_selects(term, pod, other) for other in self._pods_on(node.name))
        }

    def _affinity(self, pod: Pod, term: PodTerm) -> Filter:
        domains = self._domains(pod, term)
        if not domains and _selects(term, pod, pod):
            return lambda node: term.key in node.labels
        return lambda node: node.labels.get(term.key) in domains

    def _counts(self, pod: Pod, spread: Spread) -> Counter[str]:
        """A spread's pods in each of its domains. A built-in one counts those of the pod's controller."""
        selector, siblings = spread.selector, self._siblings[pod.namespace, pod.owner]
        counts: Counter[str] = Counter()
        for node in self._objects.nodes.values():
            if (
                spread.key not in node.labels
                or (spread.honor_affinity and not pod.spec.selects(node.labels, node.name))
                or (spread.honor_taints and _shuts_out(pod, node))
            ):
                continue
            others = self._pods_on(node.name) if selector else ()
            counts[node.labels[spread.key]] += sum(
                other.namespace == pod.namespace and other.deleted is None and selector.matches(other.labels)
                for other in others
                if selector
            ) + (0 if pod.spec.spreads else siblings[node.name])
        return counts

    def _spread(self, pod: Pod, spread: Spread) -> Filter:
        selector, counts = spread.selector, self._counts(pod, spread)
        least = min(counts.values()) if len(counts) >= spread.min_domains else 0
        most = least + spread.max_skew - bool(selector and selector.matches(pod.labels))
        return lambda node: spread.key in node.labels and counts[node.labels[spread.key]] <= most


def _selects(term: PodTerm, owner: Pod, other: Pod) -> bool:
    anywhere = term.namespace_selector is not None
    in_reach = anywhere or other.namespace in (term.namespaces or (owner.namespace,))
    return in_reach and term.selector is not None and term.selector.matches(other.labels)


def _shuts_out(pod: Pod, node: Node) -> bool:
    taints = [each for each in node.taints if each.key != keys.RESERVED or each.value not in pod.reserved_for]
    return untolerated([*taints, *(_CORDON if node.unschedulable else ())], pod.spec.tolerations) is not None


def _admits(pod: Pod, node: Node) -> bool:
    return (
        node.ready
        and not ((node.taints or node.unschedulable) and _shuts_out(pod, node))
        and pod.spec.selects(node.labels, node.name)
        and all(
            any(term.matches(node.labels, node.name) for term in volume.terms)
            for volume in pod.volumes
            if volume.terms
        )
    )
