"""What provisor reads from, and keeps in, the annotations of another project's PodGroup.

Their schemas prune any status field that they do not know, so our record of a group lives here.
"""

import json
from typing import Any

from provisor.api.podgroups import Body, Topology, read_status, write_record
from provisor.api.schema import read_metadata, validate
from provisor.model import keys
from provisor.model.groups import GroupStatus, PodGroup

RECORD = f"{keys.GROUP}/status"
QUEUE = f"{keys.GROUP}/queue"
TOPOLOGY_KEY = f"{keys.GROUP}/topology-key"
TOPOLOGY_MODE = f"{keys.GROUP}/topology-mode"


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
