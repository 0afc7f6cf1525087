"""Cut an object down to what a plan reads, so that a dump can be shared.

What users fill in freely is dropped or digested. Names and labels stay, since selectors match them.
"""

import json
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from typing import Any

from msgspec import inspect

from provisor.api import devices, entries, volumes
from provisor.api.entries import Kind
from provisor.api.foreign.annotations import RECORD
from provisor.api.pods import Template
from provisor.api.wire import Body, tidy
from provisor.model import keys
from provisor.model.values import EMPTY

_METADATA = (
    *("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"),
    *("labels", "annotations", "finalizers", "ownerReferences"),
)
# Beside those of pods, which their reader names.
_ANNOTATIONS = (
    f"{keys.GROUP}/",
    *keys.DO_NOT_DISRUPT,
    devices.EXTENDED,
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/preemptable",
)
_FREE_FORM = ("opaque", "description", "managedFields", "podFailurePolicy", "provisioningClassDetails")
_NODE_STATUS = ("capacity", "allocatable", "conditions", "volumesAttached")


def redacted(kind: Kind, body: Body) -> Body:
    head = {key: body[key] for key in ("apiVersion", "kind")}
    if kind == entries.POD:
        return head | _pod(body)
    if shape := volumes.SHAPES.get(kind[1]):
        body = head | _project(body, inspect.type_info(shape))
    elif kind == entries.NODE:
        body = body | {"status": _only(body.get("status", {}), _NODE_STATUS)}
    elif kind == entries.DEVICE_CLAIM:  # The rest of its status has drivers' own data, and addresses.
        body = body | {"status": _only(body.get("status", {}), ("allocation",))}
    elif kind == entries.PROVISIONER:
        body = masked_provisioner(body)
    elif kind == entries.MACHINE and "template" in (spec := body.get("spec", {})):
        body = body | {"spec": spec | {"template": _masked(spec["template"])}}
    elif kind[1] == "ProvisioningRequest" and (given := body.get("spec", {}).get("parameters")):
        ours = {
            key: value for key, value in given.items() if key.startswith((f"{keys.GROUP}/", "ValidUntil"))
        }
        body = body | {"spec": body["spec"] | {"parameters": ours}}
    elif kind[0].startswith("karpenter.") and "template" in (spec := body.get("spec", {})):
        # These annotations are the pool's own setting, and their keys are imported.
        template = spec["template"] | {"metadata": _masked(spec["template"].get("metadata", {}))}
        cleaned: Body = _cleaned(body)
        return cleaned | {"spec": cleaned["spec"] | {"template": template}}
    elif kind[0].startswith("karpenter.") and "annotations" in spec:  # where its old Provisioner has them
        body = body | {"spec": spec | _masked(_only(spec, ("annotations",)))}
    return dict(_cleaned(body))


def masked_provisioner(body: Body) -> Body:
    return body | {"spec": _masked(body["spec"])} if isinstance(body.get("spec"), dict) else body


def _masked(template: Body) -> Body:
    """Digests in place of what may be secret, so that an edit still shows. Twice is the same as once."""
    template = dict(template)
    if isinstance(provider := template.get("provider"), dict) and provider and list(provider) != ["digest"]:
        template["provider"] = {"digest": _digest(tidy(provider))}
    if isinstance(notes := template.get("annotations"), dict):
        template["annotations"] = {key: _digest(value) for key, value in notes.items()}
    return template


def _digest(value: object) -> str:
    if isinstance(value, str) and value.startswith(keys.REDACTED):
        return value
    return keys.REDACTED + sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _only(body: Mapping[str, Any], names: tuple[str, ...]) -> Body:
    return {name: body[name] for name in names if name in body}


def _cleaned(value: Any, key: str = "") -> Any:
    if key == "status":
        value = _without_prose(value)
    if isinstance(value, list):
        return [_cleaned(each) for each in value]
    if not isinstance(value, dict):
        return _digest(value) if key == "userData" else value
    if key in ("labels", "matchLabels", "attributes", "capacity"):
        return value
    if isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
        return _pod(value)
    if key == "metadata":
        notes = {name: text for name, text in value.get("annotations", EMPTY).items() if _is_read(name)}
        if RECORD in notes:
            notes[RECORD] = _record(notes[RECORD])
        return {
            name: each for name, each in (_only(value, _METADATA) | {"annotations": notes}).items() if each
        }
    return {name: _cleaned(each, name) for name, each in value.items() if name not in _FREE_FORM}


def _without_prose(status: Any) -> Any:
    """Messages, and reasons that are more than a code, quote what clouds and webhooks have answered."""
    if isinstance(status, list):
        return [_without_prose(each) for each in status]
    if not isinstance(status, dict):
        return status
    return {
        name: _without_prose(each)
        for name, each in status.items()
        if name != "message" and (name != "reason" or str(each).isalnum())
    }


def _record(text: str) -> str:
    """Our status of another project's PodGroup. One that is not a mapping is read as empty."""
    try:
        record = json.loads(text)
        return json.dumps(_without_prose(record) if isinstance(record, dict) else {}, sort_keys=True)
    except (ValueError, RecursionError):
        return "{}"


def _is_read(annotation: str) -> bool:
    return annotation.startswith(_ANNOTATIONS)


def _pod(body: Body) -> Body:
    pod: Body = _project(body, _pod_shape())
    for volume in pod.get("spec", {}).get("volumes", ()):
        if "ephemeral" in volume:
            volume["ephemeral"] = _cleaned(volume["ephemeral"])
    return pod


@cache
def _pod_shape() -> inspect.Type:
    return inspect.type_info(Template)


def _project(value: Any, shape: inspect.Type) -> Any:
    """The part of a value that a reader of this type decodes."""
    if isinstance(shape, inspect.UnionType):
        shape = next((each for each in shape.types if isinstance(each, inspect.StructType)), shape)
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = (each for each in shape.fields if each.encode_name in value)
        return {each.encode_name: _project(value[each.encode_name], each.type) for each in fields}
    if isinstance(shape, inspect.VarTupleType | inspect.ListType) and isinstance(value, list):
        return [_project(each, shape.item_type) for each in value]
    return value
