"""Keep a small gang off a large accelerator machine that is idle and about to be removed.

Its room looks free, but a gang cannot be moved, and would keep all of it paid for until it ends.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.labels import Requirement
from provisor.model.machines import Phase
from provisor.model.plan import Gang, Problem
from provisor.model.pods import Pod
from provisor.model.resources import UNLIMITED, is_accelerator
from provisor.policy.gangs import uniform
from provisor.policy.gangs.group import GroupState
from provisor.policy.machines import setbacks
from provisor.policy.state import Cluster, hosts, spare

_SOON_SECONDS = 300.0  # a longer consolidateAfter says that idle machines are kept to be used
_REMOVAL_SECONDS = 60.0  # after which a machine that is still here is being kept by something


class Oversized:
    def __init__(self, cluster: Cluster, nominated: Mapping[str, str]) -> None:
        self._cluster, self._nominated = cluster, nominated
        self._costs: dict[tuple[object, ...], float] = {}
        self.until = inf  # when a machine that a gang was kept off may be used after all

    @cached_property
    def _idle(self) -> list[tuple[str, float, float]]:
        """Each such machine's hostname, its price, and by when it should have gone."""
        cluster, found, awaited = self._cluster, [], set(self._nominated.values())
        for name, machine in cluster.machines.items():
            if (
                machine.status.phase != Phase.READY
                or machine.deleted is not None
                or not setbacks.is_idle(cluster, machine)
            ):
                continue
            owner, node = cluster.provisioners.get(machine.provisioner), cluster.node_of(machine)
            if not (owner and node) or node.name in awaited or node.do_not_disrupt or spare.is_asked(owner):
                continue
            wait, activity = owner.disruption.consolidate_after, cluster.snapshot.memo.activity.get(name)
            if activity and wait is not None and wait <= _SOON_SECONDS and not owner.disruption.paused:
                gone_by = (cluster.now if activity.pods else activity.since) + wait + _REMOVAL_SECONDS
                if cluster.now < gone_by:
                    found.append((node.labels.get(keys.HOSTNAME, node.name), machine.price, gone_by))
        return found

    @cached_property
    def _market(self) -> Problem:
        """What is in stock. The limits are left out, since the machine's removal frees its part of them."""
        problem = hosts.problem(self._cluster)
        pools = tuple(replace(pool, room=pool.provisioner.limits) for pool in problem.pools)
        return replace(problem, pools=pools, hosts=(), room=UNLIMITED)

    def _cost(self, state: GroupState, pods: Sequence[Pod], gang: Gang) -> float:
        key = (gang.topology_key, state.group.uniform, *((pod.spec, pod.volumes) for pod in pods))
        if key not in self._costs:
            rules = tuple(uniform.rules(self._cluster, state.group, pods))
            plan = solver.solve(replace(self._market, pods=tuple(pods), gangs=(gang,), uniform=rules))
            self._costs[key] = inf if plan.unplaced else plan.cost
        return self._costs[key]

    def steer(self, state: GroupState, pods: list[Pod]) -> list[Pod]:
        """A whole gang's pods, kept off each such machine that costs twice what machines of their own do."""
        cluster = self._cluster
        if not cluster.snapshot.window_closed or cluster.settings.paused or state.placed_on:
            return pods
        if len(pods) < len(state.waiting) or not any(
            is_accelerator(n) for pod in pods for n in pod.spec.requests
        ):
            return pods
        cost = self._cost(state, pods, state.gang(pods)) if self._idle else inf
        if not (dear := [each for each in self._idle if 0 < 2 * cost <= each[1]]):
            return pods
        self.until = min(self.until, *(gone_by for _, _, gone_by in dear))
        rule = Requirement(keys.HOSTNAME, "NotIn", tuple(sorted(name for name, _, _ in dear)))
        return [replace(pod, spec=pod.spec.requiring(rule)) for pod in pods]
