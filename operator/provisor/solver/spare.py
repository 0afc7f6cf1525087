"""State headroom and minimums as pods that rank below all others, and take those out of the plan again."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import ceil

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.labels import Toleration
from provisor.model.plan import Plan, Problem, Spare
from provisor.model.pods import Pod, PodSpec
from provisor.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    NODES,
    PODS,
    Resources,
    is_extended,
)
from provisor.model.values import FrozenMap

PRIORITY = -(2**40)  # below any that a pod can have
_CAPACITY = "capacity of "
_MOST_PIECES = 512
_USUAL_POD = {CPU: 1000, MEMORY: 4 * 2**30, EPHEMERAL_STORAGE: 20 * 2**30, PODS: 1}
_PODS_PER_DEVICE = 8  # the most, in ordinary pods, that is kept free beside one device
_CPU_STEPS = (10, 50, 250)  # each divides a whole CPU


def capacity_named(name: str) -> str | None:
    """The resource whose capacity, on new machines alone, a made-up request asks for."""
    return name.removeprefix(_CAPACITY).replace("|", "/") if name.startswith(_CAPACITY) else None


def solve_with_spare(problem: Problem, solve: Callable[[Problem], Plan]) -> Plan:
    if not problem.spare:
        return solve(problem)
    pieces = tuple(pod for spare in problem.spare for pod in _pieces(spare))
    plan = solve(replace(problem, pods=(*problem.pods, *pieces)))
    short: dict[str, Resources] = defaultdict(Resources)
    for left in (left.pod for left in plan.unplaced if left.pod.spec.priority <= PRIORITY):
        asked = {capacity_named(name) or name: amount for name, amount in left.spec.requests.items()}
        short[left.spec.node_selector[keys.PROVISIONER]] += asked
    wanted = {spare.provisioner: spare.headroom + spare.capacity for spare in problem.spare}
    return replace(
        plan,
        machines=tuple(replace(each, requests=_real(each.requests)) for each in plan.machines),
        placements=tuple(each for each in plan.placements if each.pod.spec.priority > PRIORITY),
        unplaced=tuple(each for each in plan.unplaced if each.pod.spec.priority > PRIORITY),
        spare_on=tuple(sorted({each.node for each in plan.placements if each.pod.spec.priority <= PRIORITY})),
        short=FrozenMap(
            {
                owner: Resources.of(
                    {name: min(amount, wanted[owner][name]) for name, amount in lacking.items()}
                )
                for owner, lacking in short.items()
            }
        ),
    )


def _real(requests: Resources) -> Resources:
    return Resources({name: amount for name, amount in requests.items() if not capacity_named(name)})


def _pieces(spare: Spare) -> Iterator[Pod]:
    spec = PodSpec(
        node_selector=FrozenMap({keys.PROVISIONER: spare.provisioner}),
        tolerations=tuple(dict.fromkeys(Toleration(taint.key, "Exists") for taint in spare.taints)),
    )
    floors = [(_of_capacity(*each), PRIORITY) for each in sorted(spare.capacity.items())]
    rest = [(pieces, PRIORITY - 1) for pieces in _of_headroom(spare.headroom)]
    for kind, ((requests, count), priority) in enumerate(floors + rest):
        sized = replace(spec, requests=requests, priority=priority)
        for number in range(count):
            name = f"spare {spare.provisioner} {kind} {number}"
            yield Pod("", name, sized, uid=name)


def _of_headroom(headroom: Resources) -> Iterator[tuple[Resources, int]]:
    """Pieces with one device and a share of the rest, and then pieces of an ordinary pod's size at most."""
    if devices := [amount for name, amount in headroom.items() if is_extended(name)]:
        count = min(_MOST_PIECES, *devices)
        beside = {name: _PODS_PER_DEVICE * count * size for name, size in _USUAL_POD.items()}
        part = Resources({name: min(amount, beside.get(name, amount)) for name, amount in headroom.items()})
        yield _divided(part, count)
        headroom -= part
    if headroom:
        counts = (ceil(amount / _USUAL_POD.get(name, amount)) for name, amount in headroom.items())
        yield _divided(headroom, min(_MOST_PIECES, max(counts)))


def _divided(whole: Resources, count: int) -> tuple[Resources, int]:
    return Resources({PODS: 1} | {name: -(-amount // count) for name, amount in whole.items()}), count


def _of_capacity(name: str, amount: int) -> tuple[Resources, int]:
    """Pieces small enough that the machines which hold them have hardly more capacity than was asked."""
    steps = (*_CPU_STEPS, *(1000 << n for n in range(64))) if name == CPU else (1 << n for n in range(64))
    size = 1 if name == NODES else next((step for step in steps if amount <= step * _MOST_PIECES), amount)
    return Resources({_CAPACITY + name.replace("/", "|"): size}), -(-amount // size)
