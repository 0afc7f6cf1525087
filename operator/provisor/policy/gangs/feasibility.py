"""Tell a gang that must wait for room from one that no amount of waiting will help."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.groups import PodGroup
from provisor.model.memo import Feasible
from provisor.model.plan import Gang, Host, Pool, Problem, Uniform, Unplaced
from provisor.model.pods import Pod
from provisor.model.provisioners import ProvisionerStatus
from provisor.model.reasons import Code, Reason
from provisor.model.spot import SpotCaps
from provisor.model.values import EMPTY
from provisor.policy.gangs import uniform
from provisor.policy.provisioning.ordering import has_topology_rules
from provisor.policy.state import Cluster, hosts, offerings

_MOST_REMEMBERED = 128
_Answers = dict[tuple[tuple[Pod, ...], Gang, tuple[Uniform, ...]], tuple[Unplaced, ...]]


def cause_among(unplaced: Sequence[Unplaced], gang: str) -> str:
    """Why a gang was left out. Most of its pods are left out only because one other is."""
    first = next((each for each in unplaced if each.reason.code != Code.GANG_INCOMPLETE), None)
    cause = (first or unplaced[0]).reason.message.replace(f"gang {gang} ", "it ", 1)
    return f"{cause} (pod {first.pod.name})" if first else cause


def may_sell_more(cluster: Cluster) -> bool:
    """Whether a Provisioner's catalog is still being read. It may be the one that can serve a gang."""
    owners = cluster.provisioners.values()
    return any(not owner.problem and owner.name not in cluster.snapshot.catalogs for owner in owners)


class Feasibility:
    """Solves for a gang on the cluster with all other work gone and everything in stock."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reasons: dict[str, Reason | None] = {}

    def never_fits(self, group: PodGroup, pods: Sequence[Pod]) -> Reason | None:
        if group.key not in self._reasons:
            self._reasons[group.key] = self._solve(group, pods)
        return self._reasons[group.key]

    def memo(self) -> tuple[Feasible, ...]:
        """The answers for the next decision. Those about an earlier cluster or catalog are dropped."""
        if "_emptied" not in vars(self):
            return self._cluster.snapshot.memo.feasible
        return tuple(
            Feasible(problem, tuple(answers.items())[-_MOST_REMEMBERED:])
            for problem, answers in self._emptied
        )

    def _solve(self, group: PodGroup, pods: Sequence[Pod]) -> Reason | None:
        if blocked := next((pod for pod in pods if pod.problem), None):
            return Reason(Code.NEVER_FITS, f"pod {blocked.name}: {blocked.problem}")
        # The pods that an affinity points at are among those taken away. Names and idle labels are
        # dropped so that like gangs share one answer.
        ruled = any(map(has_topology_rules, pods))
        specs = {spec: replace(spec, affinity=()) for spec in {pod.spec for pod in pods}}
        plain = tuple(
            Pod(
                pod.namespace,
                str(n),
                specs[pod.spec],
                pod.labels if ruled else EMPTY,
                str(n),
                volumes=pod.volumes,
                device_claims=tuple(
                    replace(each, claim="") if each.template else each for each in pod.device_claims
                ),
            )
            for n, pod in enumerate(pods)
        )
        gang = Gang("", tuple(pod.uid for pod in plain), group.topology_key, group.topology_required)
        rules = tuple(replace(each, gang="") for each in uniform.rules(self._cluster, group, plain))
        causes, key = [], (plain, gang, rules)
        for problem, answers in self._emptied:
            if key not in answers:
                answers[key] = solver.solve(
                    replace(problem, pods=plain, gangs=(gang,), uniform=rules)
                ).unplaced
            if not (unplaced := answers[key]):
                return None
            causes.append(
                cause_among([replace(each, pod=pods[int(each.pod.uid)]) for each in unplaced], gang.name)
            )
        return Reason(Code.NEVER_FITS, f"even on an empty cluster {causes[0]}")

    @cached_property
    def _emptied(self) -> list[tuple[Problem, _Answers]]:
        """The cluster with its Machines given back; and with them kept, as they may be off the market."""
        cluster = self._cluster
        now = replace(hosts.problem(cluster), covered=0.0)
        every = tuple(_without_workloads(host) for host in now.hosts if not host.closed)
        pools = tuple(
            Pool(
                replace(pool.provisioner, status=ProvisionerStatus(), version="", spot=SpotCaps()),
                offerings.in_stock(cluster, pool.provisioner),
                pool.room,
            )
            for pool in now.pools
        )
        names = {pool.provisioner.name for pool in pools}
        others = tuple(host for host in every if host.node.labels.get(keys.PROVISIONER) not in names)
        unspent = tuple(replace(pool, room=pool.provisioner.limits) for pool in pools)
        problems = [replace(now, pools=unspent, hosts=others, room=cluster.settings.limits)]
        if len(others) < len(every):
            problems.append(replace(now, pools=pools, hosts=every))
        known = cluster.snapshot.memo.feasible
        return [
            (problem, dict(next((each.unplaced for each in known if each.cluster == problem), ())))
            for problem in problems
        ]


def _without_workloads(host: Host) -> Host:
    """A host without what changes from moment to moment, so that answers about it can be remembered."""
    node = host.node
    steady = Node(
        node.name, node.labels, node.allocatable, node.capacity, node.taints, attach_limits=node.attach_limits
    )
    return Host(steady, tuple(pod for pod in host.pods if pod.tied_to_node), bins=host.bins)
