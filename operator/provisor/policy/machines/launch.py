"""Give each new Machine its one instance, or find out that it will have none.

A launch call is made only once every Machine of its batch is stored, and is built from their specs
alone. Whoever sends it again, after any crash, sends the same call and gets the same instances.
"""

from collections import defaultdict
from functools import reduce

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
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.values import FrozenMap
from provisor.policy.machines import availability
from provisor.policy.machines.batches import assign_batches
from provisor.policy.state import Changes, Cluster, offerings, phases

_STRAGGLER_SECONDS = 5.0
_POLL_SECONDS = 30.0


def advance(cluster: Cluster, changes: Changes) -> None:
    """Take every Pending Machine one step toward its instance."""
    stored = cluster.snapshot.machines
    # While one zone is down a cloud may list nothing, and still launch in the others.
    if cluster.snapshot.cloud.listed_at is None and not cluster.snapshot.cloud.listing_failed:
        return
    for name in cluster.kept(_second_owners):
        changes.edit_machine(name, status=MachineStatus())
    batches: dict[Batch | None, list[Machine]] = defaultdict(list)
    for machine in cluster.stored_unsettled:
        if machine.status.phase == Phase.PENDING:
            batches[machine.batch].append(machine)
    _batch_again(changes, batches.pop(None, []))
    owned = {machine.status.instance_id for machine in stored} if batches else set()
    answered: dict[Batch | None, float] = {}  # when a Machine of each batch last got an instance
    for machine in stored if batches else ():
        if machine.status.instance_id:
            answered[machine.batch] = max(answered.get(machine.batch, 0), machine.status.launched_at or 0)
    for batch, members in batches.items():
        if batch:
            members.sort(key=lambda machine: machine.name)
            _advance_batch(cluster, changes, batch, members, owned, answered.get(batch))


def _batch_again(changes: Changes, machines: list[Machine]) -> None:
    """Start over with Machines to which no call can give an instance. Deleted ones need no instance."""
    assign_batches(changes, [machine for machine in machines if machine.deleted is None and machine.choices])
    for machine in machines:
        if machine.deleted is not None:
            changes.edit_status(machine.name, phase=Phase.TERMINATING)


def _second_owners(cluster: Cluster) -> list[str]:
    """An instance is left to its first Machine. A write that timed out can land after another got it."""
    owned, found = set(), []
    for machine in sorted(
        cluster.snapshot.machines, key=lambda each: (each.status.launched_at or 0, each.name)
    ):
        if machine.status.instance_id in owned:
            found.append(machine.name)
        elif machine.status.instance_id:
            owned.add(machine.status.instance_id)
    return found


def _advance_batch(
    cluster: Cluster,
    changes: Changes,
    batch: Batch,
    members: list[Machine],
    owned: set[str],
    answered_at: float | None,
) -> None:
    cloud = cluster.snapshot.cloud
    result = cloud.launches.get(batch.id)
    started = {instance.id: instance for instance in result.instances} if result else {}
    started |= {
        instance.id: instance for instance in cloud.instances.values() if instance.launch_id == batch.id
    }
    live = {name for name, instance in started.items() if instance.state != InstanceState.TERMINATED}
    spare = [started[name] for name in sorted(live - owned)]
    for failure in result.failures if result and result.definite else ():
        availability.record_failure(changes, members[0].provisioner, failure)
    if spare:
        # The rest wait until these are stored, which is the proof, after a crash, that the call was made.
        living_first = sorted(members, key=lambda machine: machine.deleted is not None)
        for machine, instance in zip(living_first, spare, strict=False):
            _bind(cluster, changes, machine, instance)
    elif result and result.definite:
        _refused(changes, members, result)
    elif answered_at is not None and not live and cloud.listed_at is not None:
        # A cloud may forget a call whose instances have all ended, and would start all of them again.
        if cloud.listed_at > answered_at + cloud.visibility:
            _batch_again(changes, members)
        elif changes.wait_until(_deadline(cluster, members)):
            changes.wake_by(cluster.now + _POLL_SECONDS)
        else:
            _send(cluster, changes, batch, members, result)  # which only gives them up
    elif answered_at is not None or result or len(members) >= batch.count:
        _send(cluster, changes, batch, members, result)
    elif not changes.wait_until(max(machine.created for machine in members) + _STRAGGLER_SECONDS):
        _batch_again(changes, members)  # Part of the batch was never stored, so the call was never made.


def _deadline(cluster: Cluster, members: list[Machine]) -> float:
    return max(phases.deadline(each, cluster.timeouts) for each in members)


def _send(
    cluster: Cluster, changes: Changes, batch: Batch, members: list[Machine], result: LaunchResult | None
) -> None:
    cloud, deadline = cluster.snapshot.cloud, _deadline(cluster, members)
    if all(machine.deleted is not None for machine in members):
        # The call may have been made. They stay, and count against the limits, until a listing would show it.
        last_call = min(deadline, max(machine.deleted or 0 for machine in members))
        for machine in members if (cloud.listed_at or 0) > last_call + cloud.visibility else ():
            changes.edit_status(machine.name, phase=Phase.TERMINATING)
        changes.wake_by(cluster.now + _POLL_SECONDS)
    elif not changes.wait_until(deadline):
        for failure in result.failures if result else ():
            unscoped = Failure(failure.kind, failure.code, failure.message)
            availability.record_failure(changes, members[0].provisioner, unscoped)
        reason = Reason(
            Code.LAUNCH_TIMEOUT, f"no instance after {cluster.timeouts.launch:.0f} s{_causes(result)}"
        )
        for machine in members:
            changes.delete_machine(machine.name, reason, warning=True)
        changes.solve_now()
    elif living := [machine for machine in members if cluster.machines[machine.name].deleted is None]:
        changes.act(Launch(_request(members, batch)))
        for machine in living if result else ():
            changes.edit_status(
                machine.name, reason=Reason(Code.LAUNCH_RETRYING, f"trying again{_causes(result)}")
            )


def _causes(result: LaunchResult | None) -> str:
    causes = {f"{failure.code} {failure.message}".strip() for failure in result.failures} if result else set()
    return f": {'; '.join(sorted(causes)[:3])}" if causes else ""


def _request(members: list[Machine], batch: Batch) -> LaunchRequest:
    machine, *others = members
    template = machine.template
    return LaunchRequest(
        batch.id,
        machine.provisioner,
        machine.choices,
        batch.count,
        batch.min_count,
        template,
        labels=FrozenMap({**template.labels, **machine.labels, keys.PROVISIONER: machine.provisioner}),
        taints=(*template.taints, *template.startup_taints, Taint(keys.RESERVED)),
        requests=reduce(Resources.at_least, (each.requests for each in others), machine.requests),
        group=machine.group,
    )


def _refused(changes: Changes, members: list[Machine], result: LaunchResult) -> None:
    first = members[0].choices[0].place
    if not any(failure.scope.covers(*first) for failure in result.failures):
        # Unless the first offering is hidden, the solver would ask for it again at once.
        unexplained = Failure(FailureKind.CAPACITY, "NotLaunched", "", Scope(*first))
        availability.record_failure(changes, members[0].provisioner, unexplained)
    reason = Reason(Code.LAUNCH_FAILED, f"the cloud started no instance{_causes(result)}")
    for machine in members:
        changes.delete_machine(machine.name, reason, warning=True)
        changes.edit_status(machine.name, phase=Phase.TERMINATING)
    changes.solve_now()


def _bind(cluster: Cluster, changes: Changes, machine: Machine, instance: Instance) -> None:
    asked = (
        choice
        for choice in machine.choices
        if choice.place == instance.place and instance.reservation in ("", choice.reservation)
    )
    price = offerings.price_now(cluster, machine.provisioner, instance.place, machine.price)
    choice = next(asked, Choice(*instance.place, price, instance.reservation))
    bound = changes.advance_phase(
        machine.name,
        launched=choice,
        instance_id=instance.id,
        provider_id=instance.provider_id,
        image=instance.image,
    )
    if kind := offerings.type_of(cluster, machine, choice):
        changes.edit_status(
            machine.name, capacity=kind.capacity.lasting(), allocatable=kind.allocatable.lasting()
        )
    if bound.deleted is None:
        changes.edit_status(machine.name, reason=None)
    bought = f"{instance.id}: {', '.join(instance.place)}, {choice.price:g} per hour"
    changes.notify(machine, Reason(Code.LAUNCHED, bought))
