"""What provisor reads from, and keeps in, the annotations of another project's PodGroup.

Their schemas prune any status field that they do not know, so our record of a group lives here.
"""

import json
from collections.abc import Mapping
from typing import Any

from provisor.api.podgroups import Body, Topology, UniformKeys, read_status, write_record
from provisor.api.schema import DurationOrNever, Schema, read_metadata, validate
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.groups import RECOVERY_SECONDS, GroupStatus, PodGroup

RECORD = f"{keys.GROUP}/status"
QUEUE = f"{keys.GROUP}/queue"
TOPOLOGY_KEY = f"{keys.GROUP}/topology-key"
TOPOLOGY_MODE = f"{keys.GROUP}/topology-mode"
UNIFORM = f"{keys.GROUP}/uniform"  # also a parameter of a ProvisioningRequest
RECOVERY_TIMEOUT = f"{keys.GROUP}/recovery-timeout"


class _Ours(Schema):
    uniform: UniformKeys | None = None
    recovery_timeout: DurationOrNever = RECOVERY_SECONDS


def read_record(body: Body) -> GroupStatus:
    meta = read_metadata(body)
    try:
        record = json.loads(meta.annotations.get(RECORD, "{}"))
    except (ValueError, RecursionError):
        return GroupStatus()
    # A manifest that was copied from another group must not inherit that group's admission.
    return (
        read_status(record) if isinstance(record, dict) and record.get("uid") == meta.uid else GroupStatus()
    )


def with_record(group: PodGroup) -> dict[str, Any]:
    record = json.dumps({"uid": group.uid, **write_record(group.status)}, sort_keys=True)
    return {"metadata": {"annotations": {RECORD: record}}}


def read_topology(body: Body) -> Topology | None:
    annotations = read_metadata(body).annotations
    if TOPOLOGY_KEY not in annotations:
        return None
    fields = {"key": annotations[TOPOLOGY_KEY], "mode": annotations.get(TOPOLOGY_MODE)}
    return validate(Topology, fields, field=f"annotation {keys.GROUP}/topology")


def _read(field: str, **given: object) -> _Ours:
    try:
        return validate(_Ours, given)
    except InvalidInput as error:
        raise InvalidInput(field=field, cause=error.cause, fix=error.fix) from None


def read_uniform(given: Mapping[str, str], place: str) -> list[str]:
    """The node labels that an annotation or a parameter lists, separated by commas."""
    names = [name.strip() for name in given.get(UNIFORM, "").split(",") if name.strip()]
    return _read(f"{place} {UNIFORM}", uniform=names).uniform or []


def read_spec(body: Body) -> dict[str, Any]:
    """The fields of our own PodGroup that another project's states in annotations."""
    annotations = read_metadata(body).annotations
    timeout = _read(f"annotation {RECOVERY_TIMEOUT}", recoveryTimeout=annotations.get(RECOVERY_TIMEOUT))
    return {
        "topology": read_topology(body),
        "uniform": read_uniform(annotations, "annotation"),
        "recovery_timeout": timeout.recovery_timeout,
    }
