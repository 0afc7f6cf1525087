"""Drift and expiry: the reasons to replace a node that have nothing to do with its price."""

from typing import NamedTuple

from msgspec.structs import asdict

from provisor.model.disruption import Cause
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.state import offerings

_FIELDS = {"startup_taints": "startupTaints", "kubelet": "kubeletConfiguration"}


class Outdated(NamedTuple):
    cause: Cause
    message: str


def expires_at(candidate: Candidate) -> float | None:
    life, machine = candidate.provisioner.expire_after, candidate.machine
    # Counted from when it began to serve, or a life shorter than a boot would buy machines without end.
    return None if life is None else (machine.status.ready_at or machine.created) + life


def outdated(candidate: Candidate) -> Outdated | None:
    if message := _edited(candidate) or _mismatch(candidate):
        return Outdated(Cause.DRIFTED, message)
    if (end := expires_at(candidate)) is not None and candidate.cluster.now >= end:
        return Outdated(
            Cause.EXPIRED, f"it is older than the expireAfter of Provisioner {candidate.provisioner.name}"
        )
    return None


def _edited(candidate: Candidate) -> str:
    had, wanted = candidate.machine.template, candidate.provisioner.template
    if had == wanted:
        return ""
    changed = [
        _FIELDS.get(name, name) for name, value in asdict(had).items() if value != getattr(wanted, name)
    ]
    return f"Provisioner {candidate.provisioner.name} has changed its {', '.join(changed)}"


def _mismatch(candidate: Candidate) -> str:
    message, record = _wrong_labels(candidate) or _wrong_image(candidate), candidate.record
    # If the machine that was bought to cure this has it too, so would the next.
    born_with_it = (
        record is not None and bool(record.replaced) and not record.leaving and message in record.message
    )
    return "" if born_with_it else message


def _wrong_labels(candidate: Candidate) -> str:
    for rule in candidate.provisioner.requirements:
        if not rule.allows(candidate.node.labels.get(rule.key)):
            return f"it does not meet the requirement {rule} of Provisioner {candidate.provisioner.name}"
    return ""


def _wrong_image(candidate: Candidate) -> str:
    image, owner = candidate.machine.status.image, candidate.provisioner.name
    kind = image and offerings.listed_type(candidate.cluster, owner, candidate.launched.instance_type)
    return (
        f"it runs image {image}, and new machines get {kind.image}"
        if kind and kind.image not in ("", image)
        else ""
    )
