"""Turn a plan into Machines and nominations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.machines import Machine, Phase
from provisor.model.plan import NewMachine, Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.values import EMPTY, digest
from provisor.policy.machines.batches import assign_batches
from provisor.policy.state import Changes, Cluster, Nominations, spare
from provisor.policy.state.phases import PHASES

_LAUNCH_SECONDS = 2.0
Ordered = Sequence[tuple[int, Pod]]  # pods, each with its place in the plan


def buy(
    nominations: Nominations,
    changes: Changes,
    plan: Plan,
    *,
    groups: Mapping[str, str] = EMPTY,
    replaces: tuple[str, ...] = (),
) -> None:
    """Create a plan's Machines and nominate all its pods. `groups` gives the gang of each pod, by uid."""
    cluster = changes.cluster
    starting = (machine for machine in cluster.unsettled() if machine.status.phase != Phase.READY)
    first = 1 + max((entry.order for machine in starting for entry in machine.pods), default=-1)
    planned: dict[str, list[tuple[int, Pod]]] = defaultdict(list)
    for order, placement in enumerate(plan.placements, first):
        planned[placement.node].append((order, placement.pod))
    bought = []
    for new in plan.machines:
        pods = planned.pop(new.name, [])
        group = next((groups[pod.uid] for _, pod in pods if pod.uid in groups), "") if groups else ""
        machine = _machine(cluster, new, pods, group, replaces)
        if new.name in plan.spare_on:
            machine = replace(machine, workloads=(spare.workload_name(new.provisioner),))
        bought.append(machine)
        changes.add_machine(machine)
        _nominate(nominations, changes, machine, pods, new.requests)
    assign_batches(changes, bought)
    for host, pods in planned.items():
        _place_on_host(nominations, changes, host, pods)


def _machine(
    cluster: Cluster, new: NewMachine, pods: Ordered, group: str, replaces: tuple[str, ...]
) -> Machine:
    # A replacement can be bought for the same pods in the same instant as the Machine that it replaces.
    uids = [pod.uid for _, pod in pods]
    suffix = digest(cluster.now, len(cluster.machines), new.choices[0], uids, replaces, size=5)
    return Machine(
        f"{new.provisioner[:50].rstrip('.-')}-{suffix}",
        new.provisioner,
        new.choices,
        labels=new.labels,
        template=cluster.provisioners[new.provisioner].template,
        group=group,
        replaces=replaces,
        created=cluster.now,
        finalizers=(keys.FINALIZER,),
    )


def _place_on_host(nominations: Nominations, changes: Changes, host: str, pods: Ordered) -> None:
    machine = changes.cluster.machine_of(host)
    if machine and PHASES[machine.status.phase].takes_nominations:
        _nominate(nominations, changes, machine, pods, Resources.total(pod.spec.requests for _, pod in pods))
        return
    # A pod that the scheduler would not bind to its reserved node must not keep that node for ever.
    refused = machine.name if machine and machine.status.phase == Phase.READY else ""
    nominations.hold((pod for _, pod in pods if pod.group or refused not in pod.reserved_for), host)
    if machine and machine.status.phase == Phase.PENDING:
        # The cloud may yet pick an offering that cannot hold these pods, so they are placed again later.
        changes.solve_by(changes.cluster.now + _LAUNCH_SECONDS)


def planned_on(machine: Machine) -> Reason:
    """What a pod is told of its nomination on a Machine."""
    choice = machine.status.launched or machine.choices[0]
    return Reason(Code.NOMINATED, f"planned on Machine {machine.name} ({', '.join(choice.place)})")


def _nominate(
    nominations: Nominations, changes: Changes, machine: Machine, pods: Ordered, requests: Resources
) -> None:
    nominations.assign(machine, pods, requests)
    reason = planned_on(machine)
    for _, pod in () if changes.cluster.snapshot.dry_run else pods:
        if not pod.node:
            changes.notify(pod, reason)
