"""Drift and expiry: the reasons to replace a node that have nothing to do with its price."""

from msgspec.structs import asdict

from provisor.model.disruption import Cause
from provisor.policy import supply
from provisor.policy.disruption.fleet import Member

_FIELDS = {"startup_taints": "startupTaints", "kubelet": "kubeletConfiguration"}


def expires_at(member: Member) -> float | None:
    life = member.provisioner.expire_after
    # Counted from when it began to serve, or a life shorter than a boot would buy machines without end.
    return None if life is None else (member.machine.status.ready_at or member.machine.created) + life


def outdated(member: Member) -> tuple[Cause, str] | None:
    if message := _edited(member) or _mismatch(member):
        return Cause.DRIFTED, message
    if (end := expires_at(member)) is not None and member.cycle.now >= end:
        return Cause.EXPIRED, f"it is older than the expireAfter of Provisioner {member.provisioner.name}"
    return None


def _edited(member: Member) -> str:
    had, wanted = member.machine.template, member.provisioner.template
    if had == wanted:
        return ""
    changed = [
        _FIELDS.get(name, name) for name, value in asdict(had).items() if value != getattr(wanted, name)
    ]
    return f"Provisioner {member.provisioner.name} has changed its {', '.join(changed)}"


def _mismatch(member: Member) -> str:
    message = _wrong_labels(member) or _wrong_image(member)
    record = member.record
    # If the machine that was bought to cure this has it too, so would the next.
    born_with_it = (
        record is not None and bool(record.replaced) and not record.leaving and message in record.message
    )
    return "" if born_with_it else message


def _wrong_labels(member: Member) -> str:
    for rule in member.provisioner.requirements:
        if not rule.allows(member.node.labels.get(rule.key)):
            return f"it does not meet the requirement {rule} of Provisioner {member.provisioner.name}"
    return ""


def _wrong_image(member: Member) -> str:
    image = member.machine.status.image
    kind = image and supply.listed_type(member.cycle, member.provisioner.name, member.launched.instance_type)
    return (
        f"it runs image {image}, and new machines get {kind.image}"
        if kind and kind.image not in ("", image)
        else ""
    )
