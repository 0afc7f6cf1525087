"""The rules on what may be bought."""

from collections import Counter
from collections.abc import Iterator

from provisor.model.plan import NewMachine, Plan, Pool, Problem
from provisor.model.resources import CPU, NOTHING, Usage, micros
from provisor.model.spot import is_spot
from provisor.solver.verify.sites import Site, launched, offered, open_keys


def machine_faults(problem: Problem, plan: Plan) -> Iterator[str]:
    pools = {pool.provisioner.name: pool for pool in problem.pools}
    choosable = {name: open_keys(pool).keys() for name, pool in pools.items()}
    for machine in plan.machines:
        if machine.provisioner not in pools:
            yield f"{machine.name}: Provisioner {machine.provisioner} cannot buy"
            continue
        for key in machine.labels.keys() - choosable[machine.provisioner]:
            yield f"{machine.name}: label {key} is not the solver's to choose"
        for fault in _choice_faults(problem, pools[machine.provisioner], machine):
            yield f"{machine.name}: {fault}"


def _choice_faults(problem: Problem, pool: Pool, machine: NewMachine) -> Iterator[str]:
    rules, choices = pool.provisioner.requirements, machine.choices
    spot = problem.max_spot_choices if choices and is_spot(choices[0]) else 0
    most = max(problem.max_choices, spot, sum(rule.min_values for rule in rules))
    if not 1 <= len(choices) <= most or len(set(choices)) < len(choices):
        yield f"its choices are not 1 to {most} different ones"
    prices = [micros(choice.price) for choice in choices]
    risky = any(offering.interruption_rate for choice in choices for _, offering in offered(pool, choice))
    if prices != sorted(prices) and not (problem.covered or risky):
        yield "its choices are not cheapest first"
    labelled = []
    for choice in choices:
        what = f"{choice.capacity_type} {choice.instance_type} in {choice.zone}"
        found = offered(pool, choice)
        if not found or not found[0][1].available or found[0][1].remaining == 0:
            yield f"{what} is not for sale"
            continue
        kind, offering = found[0]
        if micros(offering.price) != micros(choice.price):
            yield f"{what} costs {offering.price}, not {choice.price}"
        labels = launched(problem, pool, kind, offering, machine.labels, machine.name).labels
        labelled.append(labels)
        for rule in rules:
            if not rule.allows(labels.get(rule.key)):
                yield f"{what} breaks the requirement {rule}"
    for rule in rules:
        if len({labels[rule.key] for labels in labelled if rule.key in labels}) < rule.min_values:
            yield f"its choices cover fewer than minValues {rule.min_values} of {rule.key}"


def limit_faults(problem: Problem, plan: Plan, sites: dict[str, Site]) -> Iterator[str]:
    everything = Usage()
    for pool in problem.pools:
        name = pool.provisioner.name
        machines = [machine for machine in plan.machines if machine.provisioner == name]
        used = sum((_dearest(sites[machine.name]) for machine in machines), Usage())
        everything += used
        yield from (f"Provisioner {name}: over its limit on {cap}" for cap in pool.room.exceeded_by(used))
        options = (
            [(each, kind.capacity[CPU]) for each in new.choices for kind, _ in offered(pool, each)]
            for new in machines
        )
        if not pool.spot_use.may_grow_to(pool.spot_use.plus(options), pool.provisioner.spot):
            yield f"Provisioner {name}: over a cap on spot"
    yield from (f"over the cluster's limit on {cap}" for cap in problem.room.exceeded_by(everything))
    yield from _stock_faults(problem, plan)


def _dearest(site: Site) -> Usage:
    """The most that a machine can count against each cap. Each cap may meet another choice."""
    resources = NOTHING
    for shape in site.shapes:
        resources = resources.at_least(shape.usage.resources)
    return Usage(resources, 1, max(shape.usage.cost for shape in site.shapes))


def _stock_faults(problem: Problem, plan: Plan) -> Iterator[str]:
    pools = {pool.provisioner.name: pool for pool in problem.pools}
    firsts = Counter(machine.choices[0] for machine in plan.machines)
    for machine in plan.machines:
        first = machine.choices[0]
        left = offered(pools[machine.provisioner], first)[0][1].remaining
        if left is not None and firsts[first] > left:
            yield f"{firsts[first]} of {first.instance_type} in {first.zone} are planned, and {left} remain"
