"""A cluster's pods as `kubectl get pods -o yaml --show-managed-fields` prints them."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import yaml

_REPLICAS, _PODS_PER_NODE = 10, 25
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_Dumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def pod_dump(pods: int) -> str:
    """Running pods in workloads of ten, each with its own ids, times and addresses, and their nodes."""
    draw = random.Random(0)
    items = [_node(index) for index in range(-(-pods // _PODS_PER_NODE))]
    items += [_pod(index, draw) for index in range(pods)]
    listed = "".join(yaml.dump([json.loads(json.dumps(each))], Dumper=_Dumper) for each in items)
    return f"apiVersion: v1\nitems:\n{listed}kind: List\n"


def _node(index: int) -> dict[str, Any]:
    room = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": f"node-{index}", "labels": {"kubernetes.io/hostname": f"node-{index}"}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _pod(index: int, draw: random.Random) -> dict[str, Any]:
    app, address = f"app-{index // _REPLICAS}", f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
    began = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.randrange(10**7))
    times = [f"{began + timedelta(seconds=step):%FT%TZ}" for step in range(len(_CONDITIONS))]
    token, image = f"kube-api-access-{draw.getrandbits(20):05x}", f"registry.example/{app}:1.0"
    mounts = [{"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
    metadata: dict[str, Any] = {
        "generateName": f"{app}-",
        "labels": {"app": app},
        "ownerReferences": [owner | {"uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, app))}],
    }
    container = {
        "name": app,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "env": [{"name": f"SETTING_{each}", "value": f"{app} {each}"} for each in range(6)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10},
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
    }
    spec = {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
    }
    running = {
        "name": app,
        "containerID": f"containerd://{draw.getrandbits(256):064x}",
        "image": image,
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": times[2]}},
        "volumeMounts": mounts,
    }
    status = {
        "conditions": [
            {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": time}
            for name, time in zip(_CONDITIONS, times, strict=True)
        ],
        "containerStatuses": [running],
        "phase": "Running",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "qosClass": "Burstable",
        "startTime": times[0],
    }
    owned = {"kube-controller-manager": {"metadata": metadata, "spec": spec}, "kubelet": {"status": status}}
    managed = [
        {"apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": _fields(fields)}
        | {"manager": manager, "operation": "Update", "time": time}
        for (manager, fields), time in zip(owned.items(), times, strict=False)
    ]
    metadata |= {
        "name": f"{app}-{index}",
        "namespace": "default",
        "uid": str(uuid.UUID(int=draw.getrandbits(128))),
        "resourceVersion": str(draw.getrandbits(30)),
        "creationTimestamp": times[0],
        "managedFields": managed,
    }
    spec |= {
        "containers": [container | {"volumeMounts": mounts}],
        "nodeName": f"node-{index // _PODS_PER_NODE}",
        "volumes": [{"name": token, "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _fields(value: Any) -> dict[str, Any]:
    """The value's fields as the API server records who set them."""
    if isinstance(value, dict):
        return {".": {}} | {f"f:{name}": _fields(each) for name, each in value.items()}
    keyed = [(next(iter(each.items())), each) for each in value] if isinstance(value, list) else []
    return {f'k:{{"{name}":"{key}"}}': _fields(each) for (name, key), each in keyed}
