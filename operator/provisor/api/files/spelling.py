"""Find the unknown fields of manifests that no API server has checked, where they would change a plan.

The server drops such a field, and a newer Kubernetes may have added it, so it is only noted. In a selector it
is an error: `labelSelector: {app: web}` would otherwise select every pod.
"""

import difflib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import msgspec

from provisor.api.wire import Document, Reader, Wire, body_of
from provisor.model.errors import InvalidInput

# The fields of a mapping, a list of one of those for a list, or None for what is not looked into.
Shape = dict[str, "Shape"] | list["Shape"] | None


def _fields(names: str = "", **inner: Shape) -> dict[str, Shape]:
    return {**dict.fromkeys(names.split()), **inner}


def _affinity(required: Shape, preferred: Shape) -> Shape:
    return _fields(
        requiredDuringSchedulingIgnoredDuringExecution=required,
        preferredDuringSchedulingIgnoredDuringExecution=[preferred],
    )


_EXPRESSION = _fields("key operator values")
_SELECTOR = _fields("matchLabels", matchExpressions=[_EXPRESSION])
_NODE_TERM = _fields(matchExpressions=[_EXPRESSION], matchFields=[_EXPRESSION])
_POD_TERM = _fields(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_AFFINITY = _affinity([_POD_TERM], _fields("weight", podAffinityTerm=_POD_TERM))
_RESOURCES = _fields("requests limits claims")
_CONTAINER = _fields(
    """name image command args workingDir envFrom env resizePolicy restartPolicy restartPolicyRules
    volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath
    terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty""",
    resources=_RESOURCES,
    ports=[_fields("name hostPort containerPort protocol hostIP")],
)
_POD_SPEC = _fields(
    """volumes ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy
    nodeSelector serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID
    hostIPC shareProcessNamespace securityContext imagePullSecrets hostname subdomain schedulerName
    hostAliases priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks
    preemptionPolicy overhead setHostnameAsFQDN os hostUsers schedulingGates resourceClaims schedulingGroup
    hostnameOverride""",
    containers=[_CONTAINER],
    initContainers=[_CONTAINER],
    resources=_RESOURCES,
    tolerations=[_fields("key operator value effect tolerationSeconds")],
    affinity=_fields(
        nodeAffinity=_affinity(
            _fields(nodeSelectorTerms=[_NODE_TERM]), _fields("weight", preference=_NODE_TERM)
        ),
        podAffinity=_POD_AFFINITY,
        podAntiAffinity=_POD_AFFINITY,
    ),
    topologySpreadConstraints=[
        _fields(
            """maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy
            matchLabelKeys""",
            labelSelector=_SELECTOR,
        )
    ],
)


def _workload(names: str) -> Shape:
    return _fields(names, selector=_SELECTOR, template=_fields("metadata", spec=_POD_SPEC))


_DEVICE_SELECTORS: Shape = [_fields(cel=_fields("expression"))]
_DEVICES = _fields(
    "name deviceClassName allocationMode count adminAccess tolerations capacity", selectors=_DEVICE_SELECTORS
)
_CLAIM = _fields(
    devices=_fields(
        "config",
        requests=[_DEVICES | {"exactly": _DEVICES, "firstAvailable": [_DEVICES]}],
        constraints=[_fields("requests matchAttribute distinctAttribute")],
    )
)
_ROLLING = "minReadySeconds revisionHistoryLimit"
SPECS: dict[tuple[str, str], Shape] = {
    ("", "Pod"): _POD_SPEC,
    ("apps", "Deployment"): _workload(f"{_ROLLING} replicas strategy paused progressDeadlineSeconds"),
    ("apps", "ReplicaSet"): _workload("replicas minReadySeconds"),
    ("apps", "DaemonSet"): _workload(f"{_ROLLING} updateStrategy"),
    ("apps", "StatefulSet"): _workload(
        f"""{_ROLLING} replicas volumeClaimTemplates serviceName podManagementPolicy updateStrategy
        persistentVolumeClaimRetentionPolicy ordinals"""
    ),
    ("batch", "Job"): _workload(
        """parallelism completions activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished completionMode suspend
        podReplacementPolicy managedBy"""
    ),
    ("resource.k8s.io", "DeviceClass"): _fields("config extendedResourceName", selectors=_DEVICE_SELECTORS),
    ("resource.k8s.io", "ResourceClaim"): _CLAIM,
    ("resource.k8s.io", "ResourceClaimTemplate"): _fields("metadata", spec=_CLAIM),
    ("policy", "PodDisruptionBudget"): _fields(
        "minAvailable maxUnavailable unhealthyPodEvictionPolicy", selector=_SELECTOR
    ),
}


class _Identity(Wire):
    uid: str = ""


class _Stored(Wire):
    metadata: _Identity | None = None


_stored = Reader(_Stored)


def unknown_fields(document: Document) -> list[InvalidInput]:
    """For a kind of SPECS. One in a selector is raised."""
    kind = document.group, document.kind
    if (meta := _stored(document.raw).metadata) and meta.uid:
        return []
    try:
        _strict_decoder(kind)(document.raw)
    except msgspec.ValidationError:
        return list(_walk(body_of(document.raw).get("spec"), SPECS[kind], "spec"))
    return []


def unknown_pod_fields(spec: object, path: str) -> list[InvalidInput]:
    """Likewise, for the spec of a pod template in any other kind."""
    return list(_walk(spec, _POD_SPEC, path))


@cache
def _strict_decoder(kind: tuple[str, str]) -> Callable[[Any], object]:
    """It passes a correct object many times faster than a walk does."""
    return msgspec.json.Decoder(msgspec.defstruct("Object", [("spec", _strict(SPECS[kind]), None)])).decode


def _strict(shape: Shape) -> Any:
    if shape is None:
        return msgspec.Raw
    if isinstance(shape, list):
        return list[_strict(shape[0])] | None  # type: ignore[misc]
    fields = [(name, _strict(inner), None) for name, inner in shape.items()]
    return msgspec.defstruct("Part", fields, forbid_unknown_fields=True, gc=False) | None


def _walk(value: object, shape: Shape, path: str) -> Iterator[InvalidInput]:
    if isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, shape[0], f"{path}[{index}]")
    elif isinstance(shape, dict) and isinstance(value, dict):
        for name, inner in value.items():
            if name in shape:
                yield from _walk(inner, shape[name], f"{path}.{name}")
                continue
            error = InvalidInput(
                field=f"{path}.{name}", cause="there is no such field", fix=_fix(name, tuple(shape))
            )
            if any(shape is each for each in (_SELECTOR, _NODE_TERM, _EXPRESSION)):
                raise error
            yield error


@lru_cache(maxsize=1024)
def _fix(name: str, known: tuple[str, ...]) -> str:
    if close := difflib.get_close_matches(name[:80], known, 1):
        return f"did you mean {close[0]}?"
    return f"the fields here are {', '.join(known)}" if len(known) <= 8 else "check its name and indentation"
