"""Work out, pod by pod, which claims still need devices and which only tie the pod to a node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from provisor.model.devices import DeviceClass, DeviceObjects, Evaluate, PodClaim, ResourceClaim, Slice
from provisor.model.pods import Pod, Volume
from provisor.model.resources import NOTHING, Resources
from provisor.model.snapshot import Snapshot
from provisor.policy.claims import asks
from provisor.policy.claims.asks import Ask, Unresolved
from provisor.policy.claims.inventories import Pools
from provisor.policy.claims.matching import passes, shown

NO_EVALUATOR = "a CEL selector without the extra provisor[dra]"
_OF_GROUP = "a claim that is made for a whole PodGroup"
_MOST_USERS = 256  # that Kubernetes reserves one claim for


class Wish(NamedTuple):
    ask: Ask = Ask()  # for a bound pod, what its successor would ask
    ties: tuple[Volume, ...] = ()
    problem: str = ""
    unmodelled: tuple[str, ...] = ()
    unrecorded: bool = False  # it is bound, and the devices that it has are not all in allocations yet
    whole: Ask = (
        Ask()
    )  # with the shared claims that another pod is charged for, which it may yet allocate first
    served: Resources = NOTHING  # of an unbound pod: extended resources whose devices it has been given


def titles(pod: Pod) -> str:
    return " and ".join(map(str, pod.device_claims)) or "extended resources"


class Wishes:
    def __init__(
        self,
        snapshot: Snapshot,
        pods: Sequence[Pod],
        objects: DeviceObjects,
        pools: Pools,
        resources: Sequence[str],
        backing: Mapping[str, DeviceClass],
        evaluate: Evaluate | None,
    ) -> None:
        self._objects, self._resources, self._backing, self._evaluate = objects, resources, backing, evaluate
        present = {"", *(node.name for node in snapshot.nodes)} if pools.unmodelled else set()
        self._odd = {each for node, own in pools.unmodelled.items() if node in present for each in own}
        self._verdicts: dict[Ask, tuple[str, tuple[str, ...]]] = {}
        self._users: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            for name in {each.claim for each in pod.device_claims if not each.template}:
                self._users[f"{pod.namespace}/{name}"].append(pod)
        starting = (
            each for each in snapshot.machines if each.status.ready_at is None and each.deleted is None
        )
        planned = {entry.uid for each in starting for entry in each.pods} if self._users else set()

        def precedence(pod: Pod) -> tuple[object, ...]:
            state = pod.deleted is not None, not pod.node, pod.uid not in planned, bool(pod.gates)
            return *state, not pod.unschedulable, -pod.spec.priority, pod.created, pod.name

        # One of a shared claim's pods is charged for its devices, and the others follow that one.
        for users in self._users.values():
            users.sort(key=precedence)

    def of(self, pod: Pod) -> Wish:
        objects, specs, ties = self._objects, [], []
        bound, unrecorded, problem = bool(pod.node), False, ""
        for entry in pod.device_claims:
            key = f"{pod.namespace}/{entry.claim}"
            claim, users = objects.claims.get(key), [] if entry.template else self._users.get(key, [])
            allocated, title = claim is not None and claim.devices is not None, f"ResourceClaim {key}"
            follows = bool(users) and users[0] is not pod
            unrecorded |= bound and not (allocated or follows)
            try:
                spec = asks.spec_of(objects, pod.namespace, entry, anew=bound)
            except Unresolved as error:
                problem = problem or str(error)
                continue
            if (
                not bound
                and len(users) > _MOST_USERS
                and not any(pod is each for each in users[:_MOST_USERS])
            ):
                problem = f"its {entry} is shared by more than {_MOST_USERS} pods"
            elif claim and allocated and not bound:
                ties += [Volume(title, terms=claim.terms, of_devices=True)] * bool(claim.terms)
            else:
                if len(users) > 1 or (users and bound):
                    ties.append(Volume(title, single_node=True, of_devices=True, follows=follows))
                specs.append((entry, spec, follows))
        extended = asks.extended_needs(pod.spec.requests, self._resources, self._backing)
        made, served = self._made_for(pod) if extended else None, NOTHING
        if made and not bound:
            served = Resources({need.resource: need.count for need in extended if need.device_class})
            extended = tuple(need for need in extended if not need.device_class)
            ties.append(Volume("the devices of its extended resources", terms=made.terms, of_devices=True))
        unrecorded |= bound and bool(extended) and not made
        if problem:
            return Wish(problem=problem, unrecorded=unrecorded)
        unmodelled: list[str] = []
        for entry, spec, _ in specs:
            try:
                fault, odd = self._verdict(asks.ask_of((spec,), (), objects.classes))
            except Unresolved as error:
                fault, odd = str(error), ()
            if fault:
                return Wish(problem=f"for its {entry}, {fault}", unrecorded=unrecorded)
            unmodelled += (
                _of(entry, what) for what in (*spec.unmodelled, *odd, *[_OF_GROUP] * entry.of_group)
            )
        if self._evaluate is None and any(need.selectors for need in extended):
            # Left as it is, such a request is still served by every node that has a plugin for it.
            extended = ()
        # Where devices may serve several nodes, pods that share them need not share a node.
        own = tuple(spec for _, spec, follows in specs if unmodelled or not follows)
        ties = [each for each in ties if not (unmodelled and each.single_node)]
        whole = asks.ask_of(tuple(spec for _, spec, _ in specs), extended, objects.classes)
        ask = asks.ask_of(own, extended, objects.classes)
        return Wish(ask, tuple(ties), "", tuple(unmodelled), unrecorded, whole, served)

    def _made_for(self, pod: Pod) -> ResourceClaim | None:
        """The allocated claim for a pod's extended resources. The pod's status names it only later."""
        claim = self._objects.claims.get(f"{pod.namespace}/{pod.extended_claim}") or self._made.get(pod.uid)
        return claim if claim and claim.devices is not None else None

    @cached_property
    def _made(self) -> dict[str, ResourceClaim]:
        return {each.extended_for: each for each in self._objects.claims.values() if each.extended_for}

    def _verdict(self, ask: Ask) -> tuple[str, tuple[str, ...]]:
        """Why one claim can never be met, and what about it cannot be counted."""
        if ask not in self._verdicts:
            self._verdicts[ask] = self._judge({need.selectors for need in ask.needs})
        return self._verdicts[ask]

    def _judge(self, selections: set[tuple[str, ...]]) -> tuple[str, tuple[str, ...]]:
        if (evaluate := self._evaluate) is None:
            odd = {each.unmodelled for each in self._odd}
            return "", (NO_EVALUATOR,) if any(selections) else tuple(sorted(odd))
        for expression in sorted({expression for selectors in selections for expression in selectors}):
            # With no driver there is no device, and only what is wrong with the expression itself shows.
            if isinstance(fault := evaluate(expression, Slice("")), str):
                return f"the selector {shown(expression)} {fault}", ()
        selected = (
            each.unmodelled
            for each in self._odd
            if any(passes(each.device, selectors, evaluate) is not False for selectors in selections)
        )
        return "", tuple(sorted(set(selected)))


def _of(entry: PodClaim, what: str) -> str:
    return f"{what} (in {entry})"
