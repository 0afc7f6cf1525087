"""Foresee where the scheduler will put a move's pods, which decides how much of the headroom is left."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from provisor.model.plan import Placement, Plan, Problem
from provisor.policy.disruption.spare_room import SpareRoom
from provisor.policy.provisioning.ordering import has_topology_rules


def land(problem: Problem, plan: Plan) -> tuple[list[Placement], Problem]:
    """Put each pod on the emptiest open node that takes it. Also returns the problem that then remains.

    A pod with rules about other pods, ports or volumes goes where it was planned, or nowhere.
    """
    specs = {pod.spec for pod in problem.pods}
    room, landed = SpareRoom(problem.hosts, specs), list[Placement]()
    nodes = [host.node for host in room.hosts]
    free, size = room.free.copy(), np.maximum(room.matrix([node.allocatable for node in nodes]), 1)
    admitting = {
        spec: np.array([spec.admits(node.labels, node.taints, node.name) for node in nodes], bool)
        for spec in specs
    }
    for placed in plan.placements:
        pod, (need,) = placed.pod, room.matrix([placed.pod.spec.requests])
        fits = admitting[pod.spec] & (free >= need).all(axis=1)
        if has_topology_rules(pod) or pod.volumes or pod.spec.host_ports:
            fits &= np.arange(len(nodes)) == room.index.get(placed.node, -1)
        if fits.any():
            at = int(np.where(fits, ((free - need) / size).sum(axis=1), -1).argmax())
            free[at] -= need
            landed.append(Placement(pod, nodes[at].name))
    on, uids = defaultdict(list), {each.pod.uid for each in landed}
    for each in landed:
        on[each.node].append(each.pod)
    fuller = (
        replace(host, pods=(*host.pods, *on[host.node.name])) if host.node.name in on else host
        for host in problem.hosts
    )
    left = tuple(pod for pod in problem.pods if pod.uid not in uids)
    return landed, replace(problem, pods=left, hosts=tuple(fuller))
