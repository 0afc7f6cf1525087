"""Exhaustive searches on small problems, with the verifier as the only judge of what is allowed."""

import math
from functools import cache

from msgspec.structs import replace

from provisor.model.plan import NewMachine, Placement, Plan
from provisor.model.resources import MICROS, UNLIMITED, micros
from provisor.solver.verify import verify
from provisor.solver.verify.sites import for_sale


def single_machines(question):
    """Each machine that could be bought, with one choice, cheapest first."""
    machines = [
        NewMachine("extra", pool.provisioner.name, (choice,), labels=chosen)
        for pool, choice, chosen, _ in for_sale(question)
    ]
    return sorted(machines, key=lambda machine: machine.choices[0].price)


def place_for(question, plan, pod):
    """A host, a planned machine or one more machine where an unplaced pod could have been added."""
    rest = tuple(left for left in plan.unplaced if left.pod != pod)
    names = [host.node.name for host in question.hosts]
    trials = [(name, ()) for name in names]
    if question.priority_cutoff is None or pod.spec.priority >= question.priority_cutoff:
        trials += [(machine.name, ()) for machine in plan.machines]
        trials += [(machine.name, (machine,)) for machine in single_machines(question)]
    for name, bought in trials:
        placements = (*plan.placements, Placement(pod, name))
        if not verify(question, Plan(plan.machines + bought, placements, rest, plan.domains)):
            return bought or name
    return None


def optimum(question, pods):
    """The least that a plan for these pods costs, with no rule across nodes and no cap."""
    assert question.room == UNLIMITED
    assert all(pool.room == UNLIMITED for pool in question.pools)
    machines = single_machines(question)

    @cache
    def holds(members, name, machine_index=None):
        chosen = tuple(pods[index] for index in sorted(members))
        bought = () if machine_index is None else (machines[machine_index],)
        plan = Plan(bought, tuple(Placement(pod, name) for pod in chosen))
        return not verify(replace(question, pods=chosen, priority_cutoff=None), plan)

    @cache
    def able(members):
        """The machines that hold these pods. Those that fail a part fail the whole."""
        fewer = able(members - {max(members)}) if len(members) > 1 else range(len(machines))
        return [index for index in fewer if holds(members, "extra", index)]

    @cache
    def buy(left):
        if not left:
            return 0
        first = frozenset([min(left)])
        shares = (first | others for others in _subsets(left - first))
        return min(
            (micros(machines[able(s)[0]].choices[0].price) + buy(left - s) for s in shares if able(s)),
            default=math.inf,
        )

    @cache
    def fill(host_index, left):
        if host_index == len(question.hosts):
            return buy(left)
        name = question.hosts[host_index].node.name
        return min(fill(host_index + 1, left - share) for share in _subsets(left) if holds(share, name))

    return fill(0, frozenset(range(len(pods)))) / MICROS


def _subsets(members):
    found = [frozenset()]
    for member in members:
        found += [subset | {member} for subset in found]
    return found
