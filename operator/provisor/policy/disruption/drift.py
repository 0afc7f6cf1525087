"""Drift and expiry: the reasons to replace a node that have nothing to do with its price."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import asdict

from provisor.model.disruption import Cause
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import workload_of
from provisor.policy.disruption import daemon_room
from provisor.policy.disruption.candidates import Candidate, candidates
from provisor.policy.state import Changes, Cluster, Nominations, offerings

_FIELDS = {"startup_taints": "startupTaints", "kubelet": "kubeletConfiguration"}


class Outdated(NamedTuple):
    cause: Cause
    message: str
    mismatch: str = ""  # the requirement or image at fault, as `Disruption.mismatch` stores it


def expires_at(candidate: Candidate) -> float | None:
    life, machine = candidate.provisioner.expire_after, candidate.machine
    # Counted from when it began to serve, or a life shorter than a boot would buy machines without end.
    return None if life is None else (machine.status.ready_at or machine.created) + life


def _drifted(candidate: Candidate) -> Outdated | None:
    if message := _edited(candidate):
        return Outdated(Cause.DRIFTED, message)
    # If the machine that was bought to cure a mismatch has it too, so would the next.
    cures = candidate.record.cures if candidate.record else ()
    return next((each for each in _mismatches(candidate) if each.mismatch not in cures), None)


def outdated(candidate: Candidate) -> Outdated | None:
    if drifted := _drifted(candidate):
        return drifted
    if (end := expires_at(candidate)) is not None and candidate.cluster.now >= end:
        return Outdated(
            Cause.EXPIRED, f"it is older than the expireAfter of Provisioner {candidate.provisioner.name}"
        )
    return None


def show(cluster: Cluster, nominations: Nominations, changes: Changes) -> None:
    """Say on each Machine whether it has drifted, though a guard or budget may keep it."""
    for name, drift in cluster.kept(_not_shown):
        since = (cluster.machines[name].status.drifted_at or cluster.now) if drift else None
        changes.edit_status(name, drift=drift, drifted_at=since)


def _not_shown(cluster: Cluster) -> list[tuple[str, str]]:
    """The Machines whose drift differs from what their status says, and what it is."""
    found = []
    may_have = any(_may_have_drifted(cluster, machine) for machine in cluster.snapshot.machines)
    for each in candidates(cluster) if may_have else ():
        if not each.provisioner.problem and each.machine.status.phase == Phase.READY:
            why = _drifted(each)
            if (drift := why.message if why else "") != each.machine.status.drift:
                found.append((each.machine.name, drift))
    return found


def _may_have_drifted(cluster: Cluster, machine: Machine) -> bool:
    owner = cluster.provisioners.get(machine.provisioner)
    asked = owner and (owner.requirements or machine.template != owner.template)
    return bool(asked or machine.status.drift or machine.status.image)


def crowds_out_daemon(candidate: Candidate) -> tuple[Candidate, Outdated] | None:
    """The move that makes room for a waiting daemon: of a few pods, or of all if the node is too small."""
    cluster, node = candidate.cluster, candidate.node
    waiting = daemon_room.waiting_on(cluster, node)
    if not waiting or (in_the_way := daemon_room.in_the_way(cluster, node)) == []:
        return None
    names = ", ".join(sorted(map(workload_of, waiting)))
    mismatch = (daemon_room.NO_ROOM if in_the_way else daemon_room.TOO_SMALL) + names
    if candidate.record and mismatch in candidate.record.cures:
        return None
    return replace(candidate, can_wait=True, makes_room=bool(in_the_way)), Outdated(
        Cause.DRIFTED, f"it has no room for {names}", mismatch
    )


def _edited(candidate: Candidate) -> str:
    had, wanted = candidate.machine.template, candidate.provisioner.template
    if had == wanted:
        return ""
    changed = [
        _FIELDS.get(name, name) for name, value in asdict(had).items() if value != getattr(wanted, name)
    ]
    return f"Provisioner {candidate.provisioner.name} has changed its {', '.join(changed)}"


def _mismatches(candidate: Candidate) -> Iterator[Outdated]:
    owner, image = candidate.provisioner.name, candidate.machine.status.image
    for rule in candidate.provisioner.requirements:
        if not rule.allows(candidate.node.labels.get(rule.key)):
            message = f"it does not meet the requirement {rule} of Provisioner {owner}"
            yield Outdated(Cause.DRIFTED, message, f"requirement {rule}")
    kind = image and offerings.listed_type(candidate.cluster, owner, candidate.launched.instance_type)
    if kind and kind.image not in ("", image):
        message = f"it runs image {image}, and new machines get {kind.image}"
        yield Outdated(Cause.DRIFTED, message, f"image {image} {kind.image}")
