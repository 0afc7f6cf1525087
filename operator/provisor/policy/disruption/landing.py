"""Foresee where the scheduler will put a move's pods, which decides how much of the headroom is left."""

import numpy as np
from msgspec.structs import replace

from provisor.model.plan import Placement, Plan, Problem
from provisor.policy.disruption import gaps
from provisor.policy.disruption.spare_room import SpareRoom


def land(problem: Problem, plan: Plan) -> tuple[list[Placement], Problem]:
    """Put each pod on the emptiest open node that takes it. Also returns the problem that then remains."""
    room, landed = SpareRoom(problem.hosts, {pod.spec for pod in problem.pods}), list[Placement]()
    hosts, free = {host.node.name: host for host in problem.hosts}, room.free.copy()
    size = np.maximum(room.matrix([host.node.allocatable for host in room.hosts]), 1)
    names = list(room.index)
    for placed in plan.placements:
        pod, (need,) = placed.pod, room.matrix([placed.pod.spec.requests])
        planned = hosts[placed.node].node.labels if placed.node in hosts else {}
        demands = gaps.demands_of(pod, planned)
        roomy = np.flatnonzero(room.tolerated(pod.spec) & (free >= need).all(axis=1))
        order = roomy[np.argsort(((need - free[roomy]) / size[roomy]).sum(axis=1), kind="stable")]
        if (at := next((at for at in order if gaps.admits(hosts[names[at]], demands)), None)) is not None:
            host = hosts[names[at]]
            hosts[names[at]], free[at] = replace(host, pods=(*host.pods, pod)), free[at] - need
            landed.append(Placement(pod, names[at]))
    uids = {each.pod.uid for each in landed}
    left = tuple(pod for pod in problem.pods if pod.uid not in uids)
    return landed, replace(problem, pods=left, hosts=tuple(hosts.values()))
