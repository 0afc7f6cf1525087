"""The caps of a queue that depend on where its pods run: accelerators by model, and cost.

A pod costs its node's price times the largest share that it asks of any of that node's resources.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.groups import Queue
from provisor.model.labels import Requirement
from provisor.model.offerings import place_of, price_of
from provisor.model.plan import Gang, NewMachine, Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import CPU, MEMORY, NOTHING, Resources, is_accelerator, is_extended, micros
from provisor.model.values import Value
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.state import Cluster, hosts, offerings

_COST = ""  # beside the models, in millionths


class _Site(Value, frozen=True):
    model: str
    price: float
    allocatable: Resources

    def cost(self, asked: Resources) -> int:
        sizes = ((name, size) for name, size in self.allocatable.items() if size)
        shares = (asked[name] / size for name, size in sizes if name in (CPU, MEMORY) or is_extended(name))
        return int(micros(self.price) * min(1.0, max(shares, default=0.0)))

    def charge(self, pod: Pod) -> Counter[str]:
        cost = Counter({_COST: self.cost(pod.spec.requests)})
        return cost + Counter({self.model: _accelerators([pod])} if self.model else {})


def _accelerators(pods: Iterable[Pod]) -> int:
    return sum(count for pod in pods for name, count in pod.spec.requests.items() if is_accelerator(name))


def _model(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in keys.ACCELERATOR_MODELS if key in labels), "")


def _moving(plan: Plan) -> frozenset[str]:
    return frozenset(each.pod.uid for each in plan.placements if each.pod.node)


def _caps(queue: Queue) -> dict[str, int]:
    return {**queue.model_capability, **({} if queue.max_cost is None else {_COST: micros(queue.max_cost)})}


class NodeQuotas:
    def __init__(
        self,
        cluster: Cluster,
        nominated: Mapping[str, str],
        queues: Hierarchy,
        queue_of: Callable[[Pod], str],
    ) -> None:
        self._cluster, self._nominated, self._queues, self._queue_of = cluster, nominated, queues, queue_of
        self._caps = {name: caps for name in queues.lineage if (caps := _caps(queues.queues[name]))}
        self._sites: dict[str, _Site] = {}

    def _capping(self, pod: Pod) -> list[str]:
        return [name for name in self._queues.lineage.get(self._queue_of(pod), ()) if name in self._caps]

    def _host(self, name: str) -> _Site:
        if name not in self._sites:
            cluster, labels = self._cluster, hosts.labels_of(self._cluster, name)
            machine, stored = cluster.machine_of(name), cluster.nodes.get(name)
            node = (
                hosts.once_started(stored, machine)
                if stored
                else machine and hosts.expected_node(cluster, machine)
            )
            price = (
                machine.price if machine else price_of(cluster.snapshot.catalogs.values(), place_of(labels))
            )
            self._sites[name] = _Site(_model(labels), price or 0.0, node.allocatable if node else NOTHING)
        return self._sites[name]

    def _offer(self, new: NewMachine, choice: Choice) -> _Site:
        own = {**new.labels, **self._cluster.provisioners[new.provisioner].template.labels}
        kind = offerings.listed_type(self._cluster, new.provisioner, choice.instance_type)
        labels = {**own, **kind.labels} if kind else own
        return _Site(_model(labels), choice.price, kind.allocatable if kind else NOTHING)

    def _held_by(self, without: frozenset[str] = frozenset()) -> dict[str, Counter[str]]:
        held: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in self._cluster.snapshot.pods:
            if (
                (host := pod.node or self._nominated.get(pod.uid))
                and not pod.finished
                and pod.uid not in without
            ):
                for name in self._capping(pod):
                    held[name].update(self._host(host).charge(pod))
        return held

    @cached_property
    def _held(self) -> dict[str, Counter[str]]:
        return self._held_by()

    def _full_models(self, pods: Sequence[Pod], held: Mapping[str, Counter[str]]) -> dict[str, str]:
        """The models of which a queue has too few left for these pods, each with that queue."""
        count = _accelerators(pods)
        return {
            model: name
            for name in self._capping(pods[0])
            for model, most in self._caps[name].items()
            if count and model != _COST and held[name][model] + count > most
        }

    def why_barred(self, pods: Sequence[Pod]) -> str:
        """The caps that keep these pods off some model."""
        if not (self._caps and pods):
            return ""
        full = sorted(self._full_models(pods, self._held).items())
        caps = [
            f"queue {name} would go past its cap of {self._caps[name][model]} {model}" for model, name in full
        ]
        return ", ".join(
            caps + ["some nodes cost more than its queue has left"] * bool(self._dear_nodes(pods, self._held))
        )

    def _dear_nodes(self, pods: Sequence[Pod], held: Mapping[str, Counter[str]]) -> tuple[str, ...]:
        """The nodes whose free room the solver would take for free, though it costs more than is left."""
        capped = (name for name in self._capping(pods[0]) if _COST in self._caps[name])
        if (
            left := min((self._caps[name][_COST] - held[name][_COST] for name in capped), default=None)
        ) is None:
            return ()
        alike = Counter(pod.spec.requests for pod in pods).items()
        return tuple(
            node.labels.get(keys.HOSTNAME, name)
            for name, node in sorted(self._cluster.nodes.items())
            if sum(self._host(name).cost(asked) * count for asked, count in alike) > max(0, left)
        )

    def steer(self, pods: Sequence[Pod], without: frozenset[str] = frozenset()) -> list[Pod]:
        """Pods that go together, kept off the models and the nodes that would take their queue past a cap."""
        if not (self._caps and pods and self._capping(pods[0])):
            return list(pods)
        held = self._held_by(without) if without else self._held
        full, dear = tuple(sorted(self._full_models(pods, held))), self._dear_nodes(pods, held)
        specs = {pod.spec: pod.spec for pod in pods}
        for spec in specs:
            for key in self._cluster.model_keys if full and any(map(is_accelerator, spec.requests)) else ():
                specs[spec] = specs[spec].requiring(Requirement(key, "NotIn", full))
            if dear:
                specs[spec] = specs[spec].requiring(Requirement(keys.HOSTNAME, "NotIn", dear))
        return [replace(pod, spec=specs[pod.spec]) for pod in pods]

    def over(
        self, plan: Plan, gangs: Sequence[Gang], without: frozenset[str] = frozenset()
    ) -> dict[str, Reason]:
        """By uid, the pods that a plan places beyond a cap. Gangs come first, and each is taken whole."""
        if not self._caps:
            return {}
        held, over = self._held_by(without | _moving(plan)), dict[str, Reason]()
        new = {each.name: self._offer(each, each.choices[0]) for each in plan.machines}
        placed = {each.pod.uid: each for each in plan.placements}
        units = [[placed.pop(uid) for uid in gang.pods if uid in placed] for gang in gangs]
        for unit in filter(None, (*units, *([each] for each in placed.values()))):
            charge: Counter[str] = Counter()
            for each in unit:
                charge.update((new.get(each.node) or self._host(each.node)).charge(each.pod))
            capping = self._capping(unit[0].pod)
            if reason := self._excess(capping, held, charge):
                over |= {each.pod.uid: reason for each in unit}
            for name in () if reason else capping:
                held[name].update(charge)
        return over

    def _excess(self, queues: list[str], held: dict[str, Counter[str]], more: Counter[str]) -> Reason | None:
        for name in queues:
            for what, most in self._caps[name].items():
                if more[what] > 0 and held[name][what] + more[what] > most:
                    cap = f"{most} {what}" if what else f"{self._queues.queues[name].max_cost:g} per hour"
                    return Reason(Code.QUEUE_FULL, f"queue {name} would go past its cap of {cap}")
        return None

    def narrowed(self, plan: Plan) -> Plan:
        """The plan with only those alternatives that keep the caps, whichever the cloud picks for all."""
        if not self._caps or not plan.machines:
            return plan
        held, planned = self._held_by(_moving(plan)), defaultdict(list)
        for placement in plan.placements:
            planned[placement.node].append(placement.pod)

        def charges(site: _Site, name: str) -> dict[str, Counter[str]]:
            found: dict[str, Counter[str]] = defaultdict(Counter)
            for pod in planned[name]:
                for queue in self._capping(pod):
                    found[queue].update(site.charge(pod))
            return found

        new = {each.name: self._offer(each, each.choices[0]) for each in plan.machines}
        for name in list(planned):
            for queue, charge in charges(new.get(name) or self._host(name), name).items():
                held[queue].update(charge)
        machines = []
        for machine in plan.machines:
            most, kept = charges(new[machine.name], machine.name), [machine.choices[0]]
            for choice in machine.choices[1:]:
                more = {
                    queue: charge - most[queue]
                    for queue, charge in charges(self._offer(machine, choice), machine.name).items()
                }
                if not any(self._excess([queue], held, charge) for queue, charge in more.items()):
                    kept.append(choice)
                    for queue, charge in more.items():
                        held[queue].update(charge)
                        most[queue].update(charge)
            machines.append(replace(machine, choices=tuple(kept)))
        return replace(plan, machines=tuple(machines))
