"""Give like Machines one launch call."""

from collections import defaultdict
from collections.abc import Iterable

from provisor.model.machines import Batch, Machine
from provisor.model.resources import is_extended
from provisor.model.values import digest
from provisor.policy.state import Changes

LARGEST_BATCH = 500


def assign_batches(changes: Changes, machines: Iterable[Machine]) -> None:
    """Store a launch id on each Machine. A gang's call starts all of its Machines or none."""
    alike = defaultdict(list)
    for machine in machines:
        # A cloud attaches some devices only to the instances that ask for them.
        devices = frozenset(filter(is_extended, machine.requests))
        key = machine.provisioner, machine.choices, machine.labels, machine.template, machine.group, devices
        alike[key].append(machine)
    for group in alike.values():
        for start in range(0, len(group), LARGEST_BATCH):
            members = group[start : start + LARGEST_BATCH]
            launch_id = digest(
                changes.cluster.now, [(member.name, member.batch) for member in members], size=15
            )
            batch = Batch(launch_id, len(members), len(members) if members[0].group else 1)
            for member in members:
                changes.edit_machine(member.name, batch=batch)
