"""Questions about a single pod: what could be bought for it, and whether it fits a host."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from provisor.model.plan import Funnel, FunnelStep, Pool, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import show
from provisor.solver.arrays import lowest, unpacked
from provisor.solver.encode import Encoding
from provisor.solver.kernels.tables import NONE
from provisor.solver.market import terms_of
from provisor.solver.node_filters import Filter
from provisor.solver.reasons import size_filters, unjudged
from provisor.solver.state import first_placement


def funnel(problem: Problem, pod: Pod) -> tuple[Funnel, ...]:
    """For each Provisioner, how many offerings each rule removes. Rules between pods are left aside."""
    pools = sorted(problem.pools, key=lambda pool: pool.provisioner.name)
    return tuple(_funnel(problem, pool, pod) for pool in pools)


def _funnel(problem: Problem, pool: Pool, pod: Pod) -> Funnel:
    # The requirements are lifted and then applied as filters, so that a hint can name one of them.
    owner, undecided = pool.provisioner, terms_of(pool).open_labels()
    lifted = replace(owner, requirements=tuple(rule for rule in owner.requirements if rule.key in undecided))
    encoding = Encoding(
        replace(problem, pods=(pod,), pools=(replace(pool, provisioner=lifted),), hosts=(), gangs=())
    )
    market, limit_table = encoding.shapes.market, encoding.limit_table
    sizes = list(size_filters(encoding, 0))
    filters = [
        *(
            (f"the Provisioner's requirement {rule}", market.index.passing(rule))
            for rule in owner.requirements
        ),
        *encoding.shapes.filters(pod.spec, pod.volumes),
        *sizes,
        *(
            (rule.replace("its", "the Provisioner's", 1), each)
            for rule, each in limit_table.filters(limit_table.room, limit_table.usage)
        ),
    ]

    def offerings(offers: int) -> int:
        return len(np.unique(market.row[unpacked([offers], market.size)[0]]))

    listed = sum(len(kind.offerings) for kind in pool.types)
    offers, left = market.index.all, offerings(market.index.all)
    steps = [FunnelStep("out of stock", listed - left)]
    for rule, passing in filters:
        offers &= passing
        steps.append(FunnelStep(rule, left - offerings(offers)))
        left -= steps[-1].removed
    for minimum in (rule for rule in owner.requirements if rule.min_values and offers):
        values = market.index.ranked(minimum.key)[0][unpacked([offers], market.size)[0]]
        if (found := len(set(values.tolist()) - {NONE})) < minimum.min_values:
            steps.append(FunnelStep(f"minValues {minimum.min_values} of {minimum.key}", left))
            hint = f"lower minValues of {minimum.key} to {found}"
            return Funnel(owner.name, listed, tuple(step for step in steps if step.removed), hint=hint)
    telling = tuple(step for step in steps if step.removed)
    if offers:
        return Funnel(owner.name, listed, telling, left, market.choice(lowest(offers)))
    # Asking for less always gives the cheapest machine, and is seldom what the user can do.
    requests = {rule for rule, _ in sizes}
    changes = sorted(_single_changes(filters, market.index.all), key=lambda each: (each[1] in requests, each))
    if not changes:
        return Funnel(owner.name, listed, telling, hint="no single change would help")
    if changes[0][1] in requests:
        return Funnel(owner.name, listed, telling, hint=f"only lowering {changes[0][1]} would help")
    choice = market.choice(changes[0][0])
    gain = f"{choice.capacity_type} {choice.instance_type} in {choice.zone} at {choice.price:g} per hour"
    return Funnel(owner.name, listed, telling, hint=f"relaxing {changes[0][1]} would allow {gain}")


def _single_changes(filters: list[Filter], offers: int) -> Iterator[tuple[int, str]]:
    """Each rule that alone stands in the way, with the cheapest offer that would then be left."""
    for skipped, (rule, _) in enumerate(filters):
        left = offers
        for _, passing in filters[:skipped] + filters[skipped + 1 :]:
            left &= passing
        if left:
            yield lowest(left), rule


def pod_fits(problem: Problem, pod: Pod, host: str) -> Reason | None:
    """Why the scheduler would refuse the pod on that host now, or None. `problem.pods` is ignored."""
    if reason := unjudged(pod):
        return reason
    hosts = tuple(each if each.node.name == host else replace(each, closed=True) for each in problem.hosts)
    encoding = Encoding(Problem((pod,), (), hosts, problem.daemons, problem.namespaces))
    names = encoding.shapes.host_table.names
    if host not in names:
        return Reason(Code.NO_FIT, f"there is no node {host}")
    state, at = first_placement(encoding), names.index(host)
    if not state.left[0]:
        return None
    for rule, passing in encoding.shapes.filters(pod.spec, pod.volumes):
        if not passing >> at & 1:
            return Reason(Code.NO_FIT, f"{host} is ruled out: {rule}")
    if state.blocked[0] != NONE:
        rule = encoding.groups.topology.describe(encoding.rules[state.blocked[0]])
        return Reason(Code.TOPOLOGY, f"{host} is ruled out: {rule}")
    sizes = zip(
        encoding.sizing.titles,
        encoding.tables.need[0].tolist(),
        encoding.tables.free[at].tolist(),
        strict=True,
    )
    short = [f"{title} {show(title, need - free)}" for title, need, free in sizes if need > free]
    return Reason(Code.NO_FIT, f"{host} is short of {', '.join(short)}" if short else f"{host} is overfull")
