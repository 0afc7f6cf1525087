"""Turn a plan into Machines, and record on each the pods that it keeps room for."""

from base64 import b32encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import blake2b

from provisor.model import keys
from provisor.model.machines import Batch, Machine, Phase, PlannedPod
from provisor.model.plan import NewMachine, Plan
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.values import EMPTY
from provisor.policy.cycle import Cycle

LARGEST_BATCH = 500
_TAKES_PLANS = (Phase.LAUNCHED, Phase.REGISTERED, Phase.RESERVED)
_LAUNCH_SECONDS = 2.0


def buy(
    cycle: Cycle, plan: Plan, *, groups: Mapping[str, str] = EMPTY, replaces: tuple[str, ...] = ()
) -> dict[str, str]:
    """Create the plan's machines and hold room for all its pods. Returns each new machine's real name.

    `groups` gives, by uid, the gang that a pod is bought for.
    """
    first = 1 + max((pod.order for each in cycle.machines.values() for pod in _open_plan(each)), default=-1)
    planned: dict[str, list[tuple[int, Pod]]] = defaultdict(list)
    for order, placement in enumerate(plan.placements, first):
        planned[placement.node].append((order, placement.pod))
    names = {}
    for new in plan.machines:
        pods = planned.pop(new.name, [])
        group = next((groups[pod.uid] for _, pod in pods if pod.uid in groups), "")
        machine = _machine(cycle, new, pods, group, replaces)
        cycle.machines[machine.name] = machine
        names[new.name] = machine.name
        _nominate(cycle, machine, pods)
    assign_batches(cycle, [cycle.machines[name] for name in names.values()])
    for host, pods in planned.items():
        _place_on_host(cycle, host, pods)
    return names


def _open_plan(machine: Machine) -> tuple[PlannedPod, ...]:
    return () if machine.status.phase == Phase.READY else machine.pods


def _entries(pods: Sequence[tuple[int, Pod]]) -> tuple[PlannedPod, ...]:
    return tuple(PlannedPod(pod.namespace, pod.name, pod.uid, order) for order, pod in pods)


def _digest(*parts: object, size: int) -> str:
    return b32encode(blake2b(repr(parts).encode(), digest_size=size).digest()).decode().lower()


def _machine(
    cycle: Cycle, new: NewMachine, pods: Sequence[tuple[int, Pod]], group: str, replaces: tuple[str, ...]
) -> Machine:
    # A replacement can be bought for the same pods in the same instant as the Machine that it replaces.
    suffix = _digest(
        cycle.now, len(cycle.machines), new.choices[0], [pod.uid for _, pod in pods], replaces, size=5
    )
    return Machine(
        f"{new.provisioner[:50].rstrip('.-')}-{suffix}",
        new.provisioner,
        new.choices,
        _entries(pods),
        new.requests,
        new.labels,
        cycle.provisioners[new.provisioner].template,
        group=group,
        replaces=replaces,
        created=cycle.now,
        finalizers=(keys.FINALIZER,),
    )


def assign_batches(cycle: Cycle, machines: Sequence[Machine]) -> None:
    """Give like Machines one launch call. A gang's starts all of them or none."""
    alike = defaultdict(list)
    for machine in machines:
        alike[machine.provisioner, machine.choices, machine.labels, machine.template, machine.group].append(
            machine
        )
    for group in alike.values():
        for start in range(0, len(group), LARGEST_BATCH):
            members = group[start : start + LARGEST_BATCH]
            launch_id = _digest(cycle.now, [(each.name, each.batch) for each in members], size=15)
            batch = Batch(launch_id, len(members), len(members) if members[0].group else 1)
            for member in members:
                cycle.edit_machine(member.name, batch=batch)


def _place_on_host(cycle: Cycle, host: str, pods: Sequence[tuple[int, Pod]]) -> None:
    machine = cycle.machine_of(host)
    if machine and machine.status.phase in _TAKES_PLANS:
        fresh = {pod.uid for _, pod in pods}
        # Pods that are gone are forgotten, so that a node that is reserved for long keeps a short list.
        earlier = (each for each in machine.pods if each.uid in cycle.pods and each.uid not in fresh)
        requests = machine.requests + Resources.total(pod.spec.requests for _, pod in pods)
        _nominate(
            cycle, cycle.edit_machine(machine.name, pods=(*earlier, *_entries(pods)), requests=requests), pods
        )
        return
    # A pod that the scheduler would not bind to its reserved node must not keep that node for ever.
    refused = machine.name if machine and machine.status.phase == Phase.READY else ""
    cycle.held.update((pod.uid, host) for _, pod in pods if pod.group or refused not in pod.reserved_for)
    if machine and machine.status.phase == Phase.PENDING:
        # The cloud may yet pick an offering that cannot hold these pods, so they are placed again later.
        cycle.solve_by(cycle.now + _LAUNCH_SECONDS)


def planned_on(machine: Machine) -> Reason:
    choice = machine.status.launched or machine.choices[0]
    place = f"{choice.instance_type}, {choice.zone}, {choice.capacity_type}"
    return Reason("Nominated", f"planned on Machine {machine.name} ({place})")


def _nominate(cycle: Cycle, machine: Machine, pods: Sequence[tuple[int, Pod]]) -> None:
    reason, host = planned_on(machine), cycle.host_name(machine)
    for _, pod in pods:
        cycle.held[pod.uid] = host
        if not pod.node:
            cycle.notify(pod, reason)
