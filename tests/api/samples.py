"""Manifests that several tests read."""

import json
from pathlib import Path

from provisor.api.files.documents import read_documents

STORED = [each.body for each in read_documents(Path(__file__).parent / "stored" / "v1alpha1.yaml")]


def manifest(kind, name="one", api="v1", meta=None, **body):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(meta or {})}, **body}


def provisioner(name="one", **spec):
    return manifest("Provisioner", name, "provisor.dev/v1alpha1", spec=spec)


def container(name="main", limits=None, more=None, **requests):
    return {
        "name": name,
        "image": "pause",
        "resources": {"requests": requests, "limits": limits or {}},
        **(more or {}),
    }


def pod(name="one", cpu="1", meta=None, status=None, **spec):
    body = manifest("Pod", name, meta=meta, spec={"containers": [container(cpu=cpu)], **spec})
    return body if status is None else body | {"status": status}


def workload(kind, name="web", meta=None, status=None, template=None, **spec):
    inner = {"metadata": {"labels": {"app": name}}, "spec": pod(**(template or {}))["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": inner, **spec}
    return manifest(kind, name, "batch/v1" if kind == "Job" else "apps/v1", meta, spec=spec, status=status)


def node(name="node", cpu="4", labels=None, **meta):
    size = {"cpu": cpu, "memory": "16Gi", "pods": "110"}
    return manifest("Node", name, meta={"labels": labels or {}, **meta}, status={"capacity": size})


def catalog(*sizes):
    """One type for each number of CPUs, at 1 per CPU."""
    types = [
        {
            "name": f"c{cpu}",
            "capacity": {"cpu": cpu, "memory": f"{4 * cpu}Gi"},
            "offerings": [{"zone": "a", "price": cpu}],
        }
        for cpu in sizes or (2, 4)
    ]
    return manifest("Catalog", "test", "provisor.dev/v1alpha1", instanceTypes=types)


def save(folder, *items, name="input.json"):
    path = folder / name
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def _rule(operator, *values, key="a", **more):
    return {"requirements": [{"key": key, "operator": operator, "values": list(values), **more}]}


_TAINT = {"key": "a", "effect": "NoSchedule"}
# A wrong spec, the field that we blame, and whether the API server can tell too.
WRONG_SPECS = [
    ({"weight": 101}, "spec.weight", True),
    ({"weight": "high"}, "spec.weight", True),
    (_rule("Near", "b"), "spec.requirements[0].operator", True),
    (_rule("In"), "spec.requirements[0].values", True),
    (_rule("In", 2), "spec.requirements[0].values[0]", True),
    (_rule("Exists", "b"), "spec.requirements[0].values", True),
    (_rule("Gt", "two"), "spec.requirements[0].values", True),
    (_rule("Lt", "1", "2"), "spec.requirements[0].values", True),
    (_rule("In", "b", minValues=2), "spec.requirements[0].minValues", True),
    (_rule("In", "b", key="not a key"), "spec.requirements[0].key", True),
    (_rule("In", "b", key="kubernetes.io/hostname"), "spec.requirements[0].key", True),
    ({"labels": {"a": "two words"}}, "spec.labels.a", True),
    ({"labels": {"provisor.dev/provisioner": "x"}}, "spec.labels.provisor.dev/provisioner", True),
    ({"labels": {"two words": "a"}}, "spec.labels.two words", False),
    ({"taints": [{"key": "a", "effect": "Never"}]}, "spec.taints[0].effect", True),
    ({"taints": [_TAINT | {"key": "provisor.dev/reserved"}]}, "spec.taints[0].key", True),
    ({"taints": [_TAINT], "startupTaints": [_TAINT]}, "spec.taints", False),
    ({"limits": {"cpu": "lots"}}, "spec.limits.cpu", True),
    ({"limits": {"memory": "8GB"}}, "spec.limits.memory", True),
    ({"limits": {"nodes": -1}}, "spec.limits.nodes", True),
    ({"limits": {"costPerHour": "$5"}}, "spec.limits.costPerHour", True),
    ({"limits": {"cpus": "4"}}, "spec.limits.cpus", False),
    ({"limits": {"cpu": True}}, "spec.limits.cpu", False),
    ({"machineOverheadPerHour": -0.1}, "spec.machineOverheadPerHour", True),
    ({"expireAfter": "30d"}, "spec.expireAfter", True),
    ({"terminationGracePeriod": "Never"}, "spec.terminationGracePeriod", True),
    ({"kubeletConfiguration": {"maxPods": -1}}, "spec.kubeletConfiguration.maxPods", True),
    (
        {"kubeletConfiguration": {"kubeReserved": {"gpu": "1"}}},
        "spec.kubeletConfiguration.kubeReserved",
        False,
    ),
    (
        {"kubeletConfiguration": {"evictionHard": {"memory.available": "120%"}}},
        "spec.kubeletConfiguration.evictionHard.memory.available",
        True,
    ),
    ({"spot": {"maxShare": "0.7"}}, "spec.spot.maxShare", True),
    ({"spot": {"maxShare": "70%"}, **_rule("Exists", minValues=2)}, "spec.spot", False),
    (
        {"kubeletConfiguration": {"evictionSoft": {"memory.available": "5%"}}},
        "spec.kubeletConfiguration.evictionSoftGracePeriod",
        False,
    ),
    (
        {"kubeletConfiguration": {"imageGCHighThresholdPercent": 70}},
        "spec.kubeletConfiguration.imageGCLowThresholdPercent",
        False,
    ),
    ({"devices": [{"resource": "a/b", "replicas": 0}]}, "spec.devices[0].replicas", True),
    ({"disruption": {"consolidationPolicy": "Always"}}, "spec.disruption.consolidationPolicy", True),
]
