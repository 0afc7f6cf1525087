"""Give gangs machines of their own where that costs no more.

A gang cannot be moved, so a machine that several share is paid for in full until the last of them ends.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.labels import Requirement, Selector
from provisor.model.plan import Placement, Plan, Problem, Unplaced
from provisor.model.pods import Pod, PodTerm
from provisor.model.resources import micros
from provisor.model.values import FrozenMap

_LABEL = "gang apart"  # which no real pod can have
_MOST_GANGS, _MOST_MACHINES = 64, 4


def solve_with_gangs_apart(problem: Problem, solve: Callable[[Problem], Plan]) -> Plan:
    plan = solve(problem)
    if len(problem.gangs) < 2 or not plan.machines:
        return plan
    if any(room.nodes is not None for room in (problem.room, *(pool.room for pool in problem.pools))):
        return plan  # More machines would use up more of that limit.
    gang_of = {uid: gang.name for gang in problem.gangs for uid in gang.pods}
    on: dict[str, dict[str, str]] = defaultdict(dict)
    for placement in (each for each in plan.placements if each.pod.uid in gang_of):
        on[placement.node][placement.pod.uid] = gang_of[placement.pod.uid]
    shared = [on[new.name] for new in plan.machines if len(set(on[new.name].values())) > 1]
    if not shared or len({gang for each in shared for gang in each.values()}) > _MOST_GANGS:
        return plan
    # Some may share because that is cheaper, so a few machines are tried one by one.
    steps = shared if len(shared) <= _MOST_MACHINES else [{k: v for each in shared for k, v in each.items()}]
    placed, apart = {each.pod.uid for each in plan.placements}, dict[str, str]()
    for step in steps:
        trial = _solved_apart(problem, apart | step, solve)
        if {each.pod.uid for each in trial.placements} == placed and _cost(problem, trial) <= _cost(
            problem, plan
        ):
            plan, apart = trial, apart | step
    return plan


def _cost(problem: Problem, plan: Plan) -> tuple[int, ...]:
    """By Provisioner weight, the lowest first, so that nothing moves to a fallback for being cheaper."""
    owners = {pool.provisioner.name: pool.provisioner for pool in problem.pools}
    costs = dict.fromkeys(sorted(each.weight for each in owners.values()), 0)
    for new in plan.machines:
        owner = owners[new.provisioner]
        costs[owner.weight] += micros(new.choices[0].price + owner.machine_overhead)
    return tuple(costs.values())


def _solved_apart(problem: Problem, gang_of: Mapping[str, str], solve: Callable[[Problem], Plan]) -> Plan:
    def marked(pod: Pod) -> Pod:
        if (gang := gang_of.get(pod.uid)) is None:
            return pod
        others = Selector((Requirement(_LABEL, "Exists"), Requirement(_LABEL, "NotIn", (gang,))))
        term = PodTerm(keys.HOSTNAME, others, namespace_selector=Selector())
        spec = replace(pod.spec, anti_affinity=(*pod.spec.anti_affinity, term))
        return replace(pod, spec=spec, labels=FrozenMap({**pod.labels, _LABEL: gang}))

    pods = {pod.uid: pod for pod in problem.pods}
    plan = solve(replace(problem, pods=tuple(map(marked, problem.pods))))
    return replace(
        plan,
        placements=tuple(Placement(pods[each.pod.uid], each.node) for each in plan.placements),
        unplaced=tuple(Unplaced(pods[each.pod.uid], each.reason) for each in plan.unplaced),
    )
