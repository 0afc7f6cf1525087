"""Our nodes as disruption sees them, and the marks that a move puts on them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.cluster import Node
from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.policy import marks, supply
from provisor.policy.cycle import Cycle

_FIRST_PAUSE, _LONGEST_PAUSE = 300.0, 86_400.0
_MOST_ATTEMPTS = 3  # for a saving, with the same pods


@dataclass(eq=False)
class Member:
    """A Machine that has a Node and has not been deleted."""

    cycle: Cycle
    machine: Machine
    node: Node
    provisioner: Provisioner
    launched: Choice

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def record(self) -> Disruption | None:
        return self.cycle.machines[self.machine.name].status.disruption

    @property
    def leaving(self) -> bool:
        return self.record is not None and self.record.leaving

    @cached_property
    def pods(self) -> list[Pod]:
        """Those that removing it would evict."""
        return [pod for pod in self.cycle.pods_on(self.name) if pod.deleted is None and not pod.tied_to_node]

    @cached_property
    def price(self) -> float:
        """What its offering costs now, which for spot is not what it cost at the launch."""
        kind = supply.listed_type(self.cycle, self.provisioner.name, self.launched.instance_type)
        offering = kind and supply.offering_of(kind, self.launched.zone, self.launched.capacity_type)
        return offering.price if offering else self.launched.price

    @property
    def cost(self) -> float:
        return self.price + self.provisioner.machine_overhead

    @property
    def changed_at(self) -> float:
        """When a pod last came or went."""
        activity = self.cycle.memo.activity.get(self.machine.name)
        return activity.since if activity else self.cycle.now

    @property
    def resumes_at(self) -> float | None:
        """When it may be moved again after a move was given up. The waits grow, so failing moves die out."""
        record = self.record
        if record is None or record.step != Step.ABANDONED:
            return None
        as_it_was = self.changed_at < record.since + _FIRST_PAUSE
        if record.cause == Cause.UNDERUTILIZED and record.attempts >= _MOST_ATTEMPTS and as_it_was:
            return math.inf
        return record.since + min(_LONGEST_PAUSE, _FIRST_PAUSE * 4.0 ** min(record.attempts - 1, 10))


class Fleet:
    def __init__(self, cycle: Cycle) -> None:
        self.cycle = cycle
        self.members: list[Member] = []
        self.machines: dict[str, list[Machine]] = defaultdict(list)  # by Provisioner; deleted ones too
        for _, machine in sorted(cycle.machines.items()):
            self.machines[machine.provisioner].append(machine)
            if member := member_of(cycle, machine):
                self.members.append(member)


def member_of(cycle: Cycle, machine: Machine) -> Member | None:
    node, provisioner = cycle.node_of(machine), cycle.provisioners.get(machine.provisioner)
    if node and provisioner and machine.status.launched and machine.deleted is None:
        return Member(cycle, machine, node, provisioner, machine.status.launched)
    return None


def kind_of(choice: Choice) -> str:
    return f"{choice.instance_type}/{choice.capacity_type}"


def remember(cycle: Cycle, **fields: Any) -> None:
    cycle.memo = replace(cycle.memo, **fields)


def mark(member: Member, cause: Cause, step: Step, message: str) -> None:
    cycle, earlier = member.cycle, member.record
    attempts, replaced = (earlier.attempts, earlier.replaced) if earlier else (0, ())
    record = Disruption(cause, step, cycle.now, message, attempts, replaced)
    cycle.edit_status(member.machine.name, disruption=record)
    close(member)
    cycle.stays[member.name] = Reason("Disrupting", message)
    cycle.notify(member.machine, cycle.stays[member.name])


def close(member: Member) -> None:
    nodes = member.cycle.nodes
    nodes[member.name] = marks.tainted(nodes[member.name], marks.DISRUPTED_TAINT)


def reopen(member: Member) -> None:
    nodes = member.cycle.nodes
    nodes[member.name] = marks.untainted(nodes[member.name], keys.DISRUPTED)


def cancel(member: Member, why: Reason) -> None:
    """Call a move off for a guard, which itself keeps the move from starting again."""
    _release(member, None, why.message)


def abandon(member: Member, why: str) -> None:
    """Give a move up. The search would find it again at once, so the node is left alone for a while."""
    if record := member.record:
        since, attempts = member.cycle.now, record.attempts + 1
        _release(
            member, replace(record, step=Step.ABANDONED, since=since, message=why, attempts=attempts), why
        )


def _release(member: Member, record: Disruption | None, why: str) -> None:
    member.cycle.edit_status(member.machine.name, disruption=record)
    reopen(member)
    member.cycle.notify(member.machine, Reason("DisruptionAbandoned", f"Node {member.name} stays: {why}"))
