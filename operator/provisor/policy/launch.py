"""Give each new Machine its one instance, or find out that it will have none.

A launch call is made only once every Machine of its batch is stored, and is built from their specs
alone. Whoever sends it again, after any crash, sends the same call and gets the same instances.
"""

from collections import defaultdict

from provisor.model import keys
from provisor.model.actions import Launch
from provisor.model.catalog import Choice, Scope
from provisor.model.instances import (
    Failure,
    FailureKind,
    Instance,
    InstanceState,
    LaunchRequest,
    LaunchResult,
)
from provisor.model.labels import Taint
from provisor.model.machines import Batch, Machine, MachineStatus, Phase
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.policy import outages, supply
from provisor.policy.cycle import Cycle
from provisor.policy.purchase import assign_batches

_STRAGGLER_SECONDS = 5.0
_POLL_SECONDS = 30.0


def advance(cycle: Cycle) -> None:
    if cycle.snapshot.cloud.listed_at is None:
        return
    _unshare_instances(cycle)
    waiting = [each for each in cycle.snapshot.machines if each.status.phase == Phase.PENDING]
    batches: dict[Batch, list[Machine]] = defaultdict(list)
    for machine in waiting:
        if machine.batch:
            batches[machine.batch].append(machine)
        elif machine.deleted is not None:
            cycle.edit_status(machine.name, phase=Phase.TERMINATING)
    assign_batches(
        cycle, [each for each in waiting if not each.batch and each.deleted is None and each.choices]
    )
    if batches:
        owned = {each.status.instance_id for each in cycle.snapshot.machines}
        answered = {each.batch for each in cycle.snapshot.machines if each.status.instance_id}
        for batch, members in batches.items():
            _advance_batch(
                cycle, batch, sorted(members, key=lambda each: each.name), owned, batch in answered
            )


def _unshare_instances(cycle: Cycle) -> None:
    """A write that timed out can land after its instance went to another Machine. The first keeps it."""
    owners = set()
    for machine in sorted(
        cycle.snapshot.machines, key=lambda each: (each.status.launched_at or 0, each.name)
    ):
        if machine.status.instance_id in owners:
            cycle.edit_machine(machine.name, status=MachineStatus())
        elif machine.status.instance_id:
            owners.add(machine.status.instance_id)


def _advance_batch(
    cycle: Cycle, batch: Batch, members: list[Machine], owned: set[str], answered: bool
) -> None:
    cloud = cycle.snapshot.cloud
    result = cloud.launches.get(batch.id)
    started = {each.id: each for each in result.instances} if result else {}
    started |= {each.id: each for each in cloud.instances.values() if each.launch_id == batch.id}
    spare = [each for _, each in sorted(started.items()) if each.id not in owned]
    spare = [each for each in spare if each.state != InstanceState.TERMINATED]
    if result and result.definite:
        for failure in result.failures:
            outages.record_failure(cycle, members[0].provisioner, failure)
    if spare:
        # The rest wait until these are stored, which is the proof, after a crash, that the call was made.
        for machine, instance in zip(
            sorted(members, key=lambda each: each.deleted is not None), spare, strict=False
        ):
            _bind(cycle, machine, instance)
    elif result and result.definite:
        _refused(cycle, members, result)
    elif answered or result or len(members) >= batch.count:
        _send(cycle, batch, members, result)
    elif cycle.due(max(each.created for each in members) + _STRAGGLER_SECONDS):
        # Part of the batch was never stored, so the call was never made, or it started nothing.
        assign_batches(cycle, [each for each in members if each.deleted is None])
        for machine in members:
            if machine.deleted is not None:
                cycle.edit_status(machine.name, phase=Phase.TERMINATING)


def _send(cycle: Cycle, batch: Batch, members: list[Machine], result: LaunchResult | None) -> None:
    deadline = max(each.created for each in members) + cycle.timeouts.launch
    if all(each.deleted is not None for each in members):
        # The call may have been made. They stay, and count against the limits, until a listing would show it.
        last_call = min(deadline, max(each.deleted or 0 for each in members))
        if (cycle.snapshot.cloud.listed_at or 0) > last_call + cycle.snapshot.cloud.visibility:
            for machine in members:
                cycle.edit_status(machine.name, phase=Phase.TERMINATING)
        cycle.wake_by(cycle.now + _POLL_SECONDS)
    elif cycle.due(deadline):
        for failure in result.failures if result else ():
            outages.record_failure(
                cycle, members[0].provisioner, Failure(failure.kind, failure.code, failure.message)
            )
        reason = Reason("LaunchTimeout", f"no instance after {cycle.timeouts.launch:.0f} s{_causes(result)}")
        for machine in members:
            cycle.delete_machine(machine.name, reason, warning=True)
        cycle.solve_by(cycle.now)
    elif any(cycle.machines[each.name].deleted is None for each in members):
        cycle.act(Launch(_request(members[0], batch)))
        for machine in members if result else ():
            if cycle.machines[machine.name].deleted is None:
                cycle.edit_status(
                    machine.name, reason=Reason("LaunchRetrying", f"trying again{_causes(result)}")
                )


def _causes(result: LaunchResult | None) -> str:
    causes = {f"{each.code} {each.message}".strip() for each in result.failures} if result else set()
    return f": {'; '.join(sorted(causes)[:3])}" if causes else ""


def _request(machine: Machine, batch: Batch) -> LaunchRequest:
    template = machine.template
    return LaunchRequest(
        batch.id,
        machine.provisioner,
        machine.choices,
        batch.count,
        batch.min_count,
        template,
        FrozenMap({**template.labels, **machine.labels, keys.PROVISIONER: machine.provisioner}),
        (*template.taints, *template.startup_taints, Taint(keys.RESERVED)),
    )


def _refused(cycle: Cycle, members: list[Machine], result: LaunchResult) -> None:
    first = members[0].choices[0]
    place = first.instance_type, first.zone, first.capacity_type
    if not any(failure.scope.covers(*place) for failure in result.failures):
        # Unless the first offering is hidden, the solver would ask for it again at once.
        outages.record_failure(
            cycle, members[0].provisioner, Failure(FailureKind.CAPACITY, "NotLaunched", "", Scope(*place))
        )
    for machine in members:
        reason = Reason("LaunchFailed", f"the cloud started no instance{_causes(result)}")
        cycle.delete_machine(machine.name, reason, warning=True)
        cycle.edit_status(machine.name, phase=Phase.TERMINATING)
    cycle.solve_by(cycle.now)


def _bind(cycle: Cycle, machine: Machine, instance: Instance) -> None:
    place = instance.instance_type, instance.zone, instance.capacity_type
    asked = (each for each in machine.choices if (each.instance_type, each.zone, each.capacity_type) == place)
    choice = next(asked, Choice(*place, machine.price))
    kind = supply.type_of(cycle, machine, choice)
    cycle.edit_status(
        machine.name,
        phase=Phase.LAUNCHED,
        launched=choice,
        instance_id=instance.id,
        provider_id=instance.provider_id,
        image=instance.image,
        launched_at=cycle.now,
        **({"capacity": kind.capacity, "allocatable": kind.allocatable} if kind else {}),
    )
    if cycle.machines[machine.name].deleted is None:
        cycle.edit_status(machine.name, reason=None)
    cycle.notify(machine, Reason("Launched", f"{instance.id}: {', '.join(place)}, {choice.price:g} per hour"))
