"""Judge a plan by replaying it in plain Python, sharing no logic with the solver."""

from collections import Counter
from collections.abc import Iterator

from provisor.model.plan import Plan, Problem
from provisor.solver.verify.fit import misfits, refusals
from provisor.solver.verify.purchases import limit_faults, machine_faults
from provisor.solver.verify.sites import Site, host_site, machine_site
from provisor.solver.verify.topology import Replay

__all__ = ["verify"]


def verify(problem: Problem, plan: Plan) -> list[str]:
    """Every rule that the plan breaks, whichever of its choices the cloud picks for each machine."""
    faults = [*_roll_call(problem, plan), *machine_faults(problem, plan)]
    if faults:
        return faults  # a replay needs every name to mean something
    sites = [host_site(problem, host) for host in problem.hosts]
    sites += [machine_site(problem, machine) for machine in plan.machines]
    by_name = {site.name: site for site in sites}
    replay = Replay(problem, sites)
    for placement in plan.placements:
        pod, site = placement.pod, by_name[placement.node]
        broken = [*refusals(pod, site), *replay.place(pod, site)]
        faults += [f"{pod.key} on {site.name}: {rule}" for rule in broken]
        site.placed.append(pod)
    for site in sites:
        waste = () if problem.spare and site.name in plan.spare_on else _waste(problem, site)
        faults += [f"{site.name}: {fault}" for fault in (*misfits(site), *waste)]
    faults += limit_faults(problem, plan, by_name)
    faults += _split_claims(problem, plan)
    faults += _gang_faults(problem, plan, by_name)
    faults += _uniform_faults(problem, plan, by_name)
    return list(dict.fromkeys(faults))


def _roll_call(problem: Problem, plan: Plan) -> Iterator[str]:
    asked = {pod.uid: pod for pod in problem.pods}
    answered = [each.pod for each in plan.placements] + [each.pod for each in plan.unplaced]
    times = Counter(pod.uid for pod in answered)
    for pod in problem.pods:
        if times[pod.uid] != 1:
            yield f"{pod.key}: placed or unplaced {times[pod.uid]} times, not once"
    for pod in answered:
        if asked.get(pod.uid) != pod:
            yield f"{pod.key}: not a pod of the problem"
    for left in plan.unplaced:
        if not left.reason.code or not left.reason.message:
            yield f"{left.pod.key}: unplaced without a reason"
    names = Counter([host.node.name for host in problem.hosts] + [each.name for each in plan.machines])
    yield from (f"{name}: the name of {count} nodes" for name, count in names.items() if count > 1)
    for placement in plan.placements:
        if placement.node not in names:
            yield f"{placement.pod.key}: placed on {placement.node}, which does not exist"


def _waste(problem: Problem, site: Site) -> Iterator[str]:
    if not site.new:
        return
    cutoff = problem.priority_cutoff
    if not site.placed:
        yield "bought for no pod"
    elif cutoff is not None and all(pod.spec.priority < cutoff for pod in site.placed):
        yield "bought only for pods below the priority cut-off"


def _split_claims(problem: Problem, plan: Plan) -> Iterator[str]:
    nodes: dict[str, set[str]] = {}
    for host in problem.hosts:
        for volume in (volume for pod in host.pods if pod.deleted is None for volume in pod.volumes):
            nodes.setdefault(volume.id, set()).add(host.node.name)
    for placement in plan.placements:
        for volume in (volume for volume in placement.pod.volumes if volume.single_node):
            if placement.node not in nodes.setdefault(volume.id, {placement.node}):
                yield f"{placement.pod.key}: its ReadWriteOnce claim {volume.id} is in use on another node"


def _gang_faults(problem: Problem, plan: Plan, sites: dict[str, Site]) -> Iterator[str]:
    targets = {placement.pod.uid: sites[placement.node] for placement in plan.placements}
    for gang in problem.gangs:
        used = [targets[uid] for uid in gang.pods if uid in targets]
        if 0 < len(used) < len(gang.pods):
            yield f"gang {gang.name}: only {len(used)} of its {len(gang.pods)} pods are placed"
        stated = plan.domains.get(gang.name)
        if not used or not gang.topology_key or not (gang.topology_required or stated is not None):
            continue
        values = {shape.labels.get(gang.topology_key) for site in set(used) for shape in site.shapes}
        if gang.topology_required and gang.topology_value:
            values.add(gang.topology_value)
        if len(values) > 1 or None in values:
            yield f"gang {gang.name}: not within one value of {gang.topology_key}"
        elif values != {stated}:
            yield f"gang {gang.name}: its domain is {values.pop()}, but the plan says {stated}"


def _uniform_faults(problem: Problem, plan: Plan, sites: dict[str, Site]) -> Iterator[str]:
    placed = {placement.pod.uid: placement for placement in plan.placements}
    for rule in problem.uniform:
        own = [placed[uid] for uid in rule.pods if uid in placed]
        values = {shape.labels.get(rule.key) for each in own for shape in sites[each.node].shapes}
        several = len({value for value in (*values, rule.value) if value}) > 1 and (
            len(own) > 1 or rule.value
        )
        # A pod that selects nodes itself may have made a rule lapse.
        selective = any(
            each.pod.spec.node_selector or each.pod.spec.node_terms or each.pod.spec.tolerations
            for each in own
        )
        if (several and (rule.strict or not selective)) or (rule.strict and None in values and len(own) > 1):
            yield f"gang {rule.gang}: its nodes do not have one value of {rule.key}"
