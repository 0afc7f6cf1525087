"""Ask the solver whether a gang would fit with some pods gone, and which Machines would have to go too."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from provisor import solver
from provisor.model.machines import Machine, Phase
from provisor.model.plan import Gang, Host, Plan, Problem, Uniform
from provisor.model.pods import Pod
from provisor.model.resources import UNLIMITED
from provisor.policy.admission.node_quotas import NodeQuotas
from provisor.policy.state import Cluster, Nominations, hosts, limits


class Fit(NamedTuple):
    plan: Plan
    machines: tuple[str, ...]  # those that must end first


class Vacated:
    """The cluster as it will be once the pods and the Machines that are ending have gone."""

    def __init__(self, cluster: Cluster, nominations: Nominations, spoken_for: Collection[str]) -> None:
        """`spoken_for` are the Machines that end for another gang."""
        self.cluster, self._nominations, self._spoken_for = cluster, nominations, spoken_for

    @cached_property
    def problem(self) -> Problem:
        problem = hosts.problem(self.cluster, self._nominations.hosts)
        return replace(problem, hosts=tuple(map(self._without_ending, problem.hosts)))

    def _without_ending(self, host: Host) -> Host:
        # One that outlasts its grace period may never end.
        staying = [pod for pod in host.pods if pod.deleted is None or pod.deleted < self.cluster.now]
        return host if len(staying) == len(host.pods) else replace(host, pods=tuple(staying))

    @cached_property
    def going(self) -> tuple[str, ...]:
        machines = (each for each in self.cluster.machines.values() if each.deleted is not None)
        return tuple(
            each.name for each in machines if each.name not in self._spoken_for and not self._live(each)
        )

    def _live(self, machine: Machine) -> frozenset[str]:
        pods = self.cluster.pods_on(self.cluster.host_name(machine))
        return frozenset([pod.uid for pod in pods if pod.deleted is None and not pod.tied_to_node])

    @cached_property
    def removable(self) -> dict[str, frozenset[str]]:
        """The Machines that count against a limit and could end, each with the pods that it runs."""
        cluster, found = self.cluster, {}
        for name, machine in cluster.machines.items():
            if machine.status.phase != Phase.READY or machine.deleted is not None or name in self._spoken_for:
                continue
            owner, node = cluster.provisioners.get(machine.provisioner), cluster.node_of(machine)
            if not owner or not node or (owner.limits, cluster.settings.limits) == (UNLIMITED, UNLIMITED):
                continue
            kept = node.do_not_disrupt or node.name in cluster.unreadable_nodes or owner.disruption.paused
            if not (kept or self._nominations.uids_on(node.name)):
                found[name] = self._live(machine)
        return found


class Trial:
    """One gang's question. Each answer takes up to three solves."""

    def __init__(
        self, vacated: Vacated, quotas: NodeQuotas, pods: Sequence[Pod], gang: Gang, rules: Sequence[Uniform]
    ) -> None:
        self.vacated, self.pods = vacated, pods
        self._cluster, self._quotas, self._gang, self._rules = vacated.cluster, quotas, gang, tuple(rules)
        self._answers: dict[frozenset[str], Fit | None] = {}

    @property
    def asked(self) -> int:
        return len(self._answers)

    def fit(self, evicted: frozenset[str]) -> Fit | None:
        if evicted not in self._answers:
            self._answers[evicted] = self._fit(evicted)
        return self._answers[evicted]

    def _fit(self, evicted: frozenset[str]) -> Fit | None:
        if plan := self._solve(evicted, ()):
            return Fit(plan, ())
        empty = tuple(name for name, pods in self.vacated.removable.items() if pods <= evicted)
        for machines in dict.fromkeys(filter(None, (tuple(filter(self._cannot_serve, empty)), empty))):
            if plan := self._solve(evicted, machines):
                return Fit(plan, machines)
        return None

    def with_fewest_machines(self, evicted: frozenset[str], fit: Fit) -> Fit:
        """Keep each Machine that need not end."""
        for name in fit.machines:
            fewer = tuple(each for each in fit.machines if each != name)
            if plan := self._solve(evicted, fewer):
                fit = Fit(plan, fewer)
        return fit

    def _cannot_serve(self, name: str) -> bool:
        node = self._cluster.node_of(self._cluster.machines[name])
        return node is None or not any(
            spec.admits(node.labels, node.taints, node.name) and not spec.requests.beyond(node.allocatable)
            for spec in {pod.spec for pod in self.pods}
        )

    def _solve(self, evicted: frozenset[str], machines: Sequence[str]) -> Plan | None:
        cluster, base = self._cluster, self.vacated.problem
        touched = {cluster.pods[uid].node for uid in evicted}
        gone = {cluster.host_name(cluster.machines[name]) for name in machines}
        left = (
            replace(host, pods=tuple(pod for pod in host.pods if pod.uid not in evicted))
            if host.node.name in touched
            else host
            for host in base.hosts
            if host.node.name not in gone
        )
        pods = tuple(self._quotas.steer(self.pods, evicted))
        problem = replace(base, pods=pods, hosts=tuple(left), gangs=(self._gang,), uniform=self._rules)
        plan = solver.solve(limits.room_without(cluster, problem, {*machines, *self.vacated.going}))
        return None if plan.unplaced or self._quotas.over(plan, problem.gangs, evicted) else plan
