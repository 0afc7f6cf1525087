"""Tell a gang that must wait for room from one that no amount of waiting will help."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType
from provisor.model.cluster import Node
from provisor.model.groups import PodGroup
from provisor.model.plan import Gang, Host, Pool, Problem, Unplaced
from provisor.model.pods import Pod
from provisor.model.provisioners import ProvisionerStatus
from provisor.model.reasons import Reason
from provisor.model.template import Template, as_launched
from provisor.model.values import EMPTY
from provisor.policy import capacity, supply
from provisor.policy.cycle import Cycle
from provisor.policy.ordering import has_topology_rules


def cause_among(unplaced: Sequence[Unplaced], gang: str) -> str:
    """Most of a gang's pods are left out only because one other is."""
    first = next((each for each in unplaced if each.reason.code != "GangIncomplete"), None)
    cause = (first or unplaced[0]).reason.message.replace(f"gang {gang} ", "it ", 1)
    return f"{cause} (pod {first.pod.name})" if first else cause


class Trials:
    """Solves for a gang on the cluster with all other work gone and everything in stock."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._verdicts: dict[str, Reason | None] = {}

    def never_fits(self, group: PodGroup, pods: Sequence[Pod]) -> Reason | None:
        if group.key not in self._verdicts:
            self._verdicts[group.key] = self._try(group, pods)
        return self._verdicts[group.key]

    def _try(self, group: PodGroup, pods: Sequence[Pod]) -> Reason | None:
        if blocked := next((pod for pod in pods if pod.problem), None):
            return Reason("NeverFits", f"pod {blocked.name}: {blocked.problem}")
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
            )
            for n, pod in enumerate(pods)
        )
        gang = Gang("", tuple(pod.uid for pod in plain), group.topology_key, group.topology_required)
        causes = []
        for cluster in self._clusters:
            if not (unplaced := _left_out(replace(cluster, pods=plain, gangs=(gang,)))):
                return None
            causes.append(
                cause_among([replace(each, pod=pods[int(each.pod.uid)]) for each in unplaced], gang.name)
            )
        return Reason("NeverFits", f"even on an empty cluster {causes[0]}")

    @cached_property
    def _clusters(self) -> list[Problem]:
        """With what was bought given back; and with it kept, since it may no longer be for sale."""
        cycle = self._cycle
        now = capacity.problem(cycle, ())
        hosts = tuple(_emptied(each) for each in now.hosts if not each.closed)
        pools = tuple(
            Pool(
                replace(each.provisioner, status=ProvisionerStatus(), version=""),
                _in_stock(cycle.snapshot.catalogs[each.provisioner.name], each.provisioner.template),
                each.room,
            )
            for each in supply.pools(cycle)
        )
        names = {each.provisioner.name for each in pools}
        others = tuple(each for each in hosts if each.node.labels.get(keys.PROVISIONER) not in names)
        unspent = tuple(replace(each, room=each.provisioner.limits) for each in pools)
        afresh = replace(now, pools=unspent, hosts=others, room=cycle.settings.limits)
        return [afresh] if len(others) == len(hosts) else [afresh, replace(now, pools=pools, hosts=hosts)]


def _emptied(host: Host) -> Host:
    """Without what changes from moment to moment, so that the answer can be remembered."""
    node = host.node
    steady = Node(
        node.name, node.labels, node.allocatable, node.capacity, node.taints, attach_limits=node.attach_limits
    )
    return Host(steady, tuple(pod for pod in host.pods if pod.tied_to_node), bins=host.bins)


@lru_cache(maxsize=64)
def _in_stock(catalog: Catalog, template: Template) -> tuple[InstanceType, ...]:
    kinds = (as_launched(kind, template) for kind in catalog.types)
    return tuple(
        replace(
            kind, offerings=tuple(replace(each, available=True, remaining=None) for each in kind.offerings)
        )
        for kind in kinds
    )


@lru_cache(maxsize=128)
def _left_out(problem: Problem) -> tuple[Unplaced, ...]:
    return solver.solve(problem).unplaced
