"""Put the gang gate on a group's pods as they are created: the one rule, in Python and in CEL.

The chart renders the same manifests, and a test holds the two together.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from provisor.model.keys import GANG_GATE, GROUP_ANNOTATION, GROUP_LABELS, VOLCANO

GATE_PATH = "/gate"
EXEMPT_NAMESPACES = ("kube-system",)

_API_GROUP = "admissionregistration.k8s.io"
_POD_CREATION = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}


def needs_gate(pod: Mapping[str, Any], namespace: str, exempt: Sequence[str] = EXEMPT_NAMESPACES) -> bool:
    """Whether to add the gate to this new pod. The API server refuses a gate beside a `nodeName`."""
    metadata, spec = pod.get("metadata") or {}, pod.get("spec") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    in_group = any(labels.get(key) for key in GROUP_LABELS) or bool(annotations.get(GROUP_ANNOTATION))
    gated = any(gate.get("name") == GANG_GATE for gate in spec.get("schedulingGates") or ())
    if spec.get("schedulerName") == VOLCANO and not labels.get(GROUP_LABELS[0]):
        return False  # That scheduler holds its own gangs, also while provisor is down.
    return in_group and not gated and not spec.get("nodeName") and namespace not in exempt


def policy_manifests(name: str, exempt: Sequence[str] = EXEMPT_NAMESPACES) -> list[dict[str, Any]]:
    """A MutatingAdmissionPolicy and its binding, which gate pods with no help from the operator."""
    gate = f"Object.spec.schedulingGates{{name: '{GANG_GATE}'}}"
    gated = f"Object{{spec: Object.spec{{schedulingGates: [{gate}]}}}}"
    policy = {
        "matchConstraints": {"namespaceSelector": _outside(exempt), "resourceRules": [_POD_CREATION]},
        "matchConditions": _match_conditions(),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": gated}}],
    }
    head = {"apiVersion": f"{_API_GROUP}/v1beta1", "metadata": {"name": name}}
    return [
        {**head, "kind": "MutatingAdmissionPolicy", "spec": policy},
        {**head, "kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": name}},
    ]


def webhook_configuration(
    name: str,
    client_config: Mapping[str, Any],
    *,
    failure_policy: str = "Ignore",
    exempt: Sequence[str] = EXEMPT_NAMESPACES,
) -> dict[str, Any]:
    """Send a group's pods, and no others, to the operator at `client_config`."""
    webhook = {
        "name": "gang.provisor.dev",
        "admissionReviewVersions": ["v1"],
        "clientConfig": dict(client_config),
        "rules": [_POD_CREATION],
        "namespaceSelector": _outside(exempt),
        "matchConditions": _match_conditions(),
        "failurePolicy": failure_policy,
        # Another webhook may be the one that puts the pod in its group.
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 5,
    }
    return {
        "apiVersion": f"{_API_GROUP}/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [webhook],
    }


def _outside(namespaces: Sequence[str]) -> dict[str, Any]:
    rule = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(namespaces)}
    return {"matchExpressions": [rule]}


def _match_conditions() -> list[dict[str, str]]:
    places = [*(("labels", key) for key in GROUP_LABELS), ("annotations", GROUP_ANNOTATION)]
    in_group = " || ".join(f"object.metadata.?{field}[?'{key}'].orValue('') != ''" for field, key in places)
    gated = f"object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{GANG_GATE}')"
    other_scheduler = f"object.spec.?schedulerName.orValue('') != '{VOLCANO}'"
    ours = f"object.metadata.?labels[?'{GROUP_LABELS[0]}'].orValue('') != ''"
    return [
        {"name": "in-a-group", "expression": in_group},
        {"name": "not-bound", "expression": "object.spec.?nodeName.orValue('') == ''"},
        {"name": "not-left-to-volcano", "expression": f"{other_scheduler} || {ours}"},
        {"name": "not-gated", "expression": f"!{gated}"},
    ]
