"""What each Provisioner's `headroom` and `minimum` come to now."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import ceil

from provisor.model import keys
from provisor.model.machines import Machine
from provisor.model.plan import Plan, Problem, Spare
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.resources import NODES, Resources
from provisor.policy.state import limits
from provisor.policy.state.cluster import Cluster


def is_asked(provisioner: Provisioner) -> bool:
    return bool(provisioner.minimum) or any(share.amount for share in provisioner.headroom.values())


def workload_name(provisioner: str) -> str:
    """What stands for a workload in the records of purchases that did not help."""
    return f"Provisioner/{provisioner}/headroom"


def was_bought(machine: Machine) -> bool:
    """Whether a Machine was bought with spare room in it."""
    return workload_name(machine.provisioner) in machine.workloads


def wanted(
    cluster: Cluster, problem: Problem, plan: Plan | None = None, without: Collection[str] = ()
) -> tuple[Spare, ...]:
    """For the Provisioners that can buy, once `plan` has come true and the nodes in `without` are gone."""
    owners = [pool.provisioner for pool in problem.pools if is_asked(pool.provisioner)]
    shares = any(share.percent for owner in owners for share in owner.headroom.values())
    pods = _pods_by_provisioner(problem, plan or Plan()) if shares else {}
    return tuple(
        Spare(
            owner.name,
            _headroom(owner, pods.get(owner.name, ())),
            _missing_capacity(cluster, owner, without),
            owner.template.taints,
        )
        for owner in owners
    )


def _pods_by_provisioner(problem: Problem, plan: Plan) -> dict[str, list[Pod]]:
    owners = {host.node.name: host.node.labels.get(keys.PROVISIONER, "") for host in problem.hosts}
    owners |= {machine.name: machine.provisioner for machine in plan.machines}
    pods: dict[str, list[Pod]] = defaultdict(list)
    for host in problem.hosts:
        pods[owners[host.node.name]] += host.pods
    for placed in plan.placements:
        pods[owners[placed.node]].append(placed.pod)
    return pods


def _headroom(owner: Provisioner, pods: Iterable[Pod]) -> Resources:
    # Daemons are left out, or each machine that is bought for headroom would ask for more.
    # So is a pod whose successor starts first, or each move would.
    counted = (pod for pod in pods if pod.deleted is None and not (pod.tied_to_node or pod.detached))
    asked = Resources.total(pod.spec.requests for pod in counted)
    return Resources.of({name: ceil(share.of(asked[name])) for name, share in owner.headroom.items()})


def _missing_capacity(cluster: Cluster, owner: Provisioner, without: Collection[str]) -> Resources:
    staying = [
        machine
        for machine in (cluster.machines.values() if owner.minimum else ())
        if machine.provisioner == owner.name
        and machine.deleted is None
        and cluster.host_name(machine) not in without
    ]
    had = Resources.total(limits.capacity_of(cluster, machine) for machine in staying)
    return owner.minimum.beyond({**had, NODES: len(staying)})
