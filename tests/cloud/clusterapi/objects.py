"""Cluster API's objects for tests, with an infrastructure provider and a control plane of our own."""

from provisor.cloud.clusterapi import names
from provisor.kube import Kind

NAMESPACE, CLUSTER, VERSION = "fleet", "prod", "v1.34.1"


def _kind(role, kind, version="v1beta2"):
    return Kind(f"{role}.{names.GROUP}", version, f"{kind.lower()}s", kind, True)


SERVER, SERVER_TEMPLATE = (
    _kind("infrastructure", e, "v1alpha1") for e in ("RackServer", "RackServerTemplate")
)
CONFIG, CONFIG_TEMPLATE = (_kind("bootstrap", e) for e in ("KubeadmConfig", "KubeadmConfigTemplate"))
CONTROL_PLANE = _kind("controlplane", "RackControlPlane", "v1alpha1")


def _object(kind, name, labels=None, annotations=None, **content):
    metadata = {
        "name": name,
        "namespace": NAMESPACE,
        "labels": labels or {},
        "annotations": annotations or {},
    }
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **content}


def reference(kind, name):
    return {"apiGroup": kind.group, "kind": kind.kind, "name": name}


def cluster(name=CLUSTER, annotations=None, **spec):
    spec = {"controlPlaneRef": reference(CONTROL_PLANE, CLUSTER), **spec}
    return _object(names.CLUSTER, name, annotations=annotations, spec=spec)


def control_plane(version=VERSION, running=VERSION):
    return _object(CONTROL_PLANE, CLUSTER, spec={"version": version}, status={"version": running})


def server_template(name, cpu=4, **status):
    """What its servers really have is in the spec, and what it says of them is in the status."""
    size = {"cpu": str(cpu), "memory": f"{4 * cpu}Gi"}
    return _object(
        SERVER_TEMPLATE, name, spec={"template": {"spec": size}}, status={"capacity": size, **status}
    )


def config_template(name="workers", **registration):
    join = {"nodeRegistration": {"criSocket": "unix:///run/containerd/containerd.sock", **registration}}
    return _object(CONFIG_TEMPLATE, name, spec={"template": {"spec": {"joinConfiguration": join}}})


def machine_deployment(name, price="1", annotations=None, *, most=None, replicas=0, labels=None, **machine):
    """It opts in, and uses the server template of its own name. Keywords are fields of its Machines' spec."""
    stated = {names.PRICE: price, names.MAX_SIZE: most}
    notes = {key: str(value) for key, value in stated.items() if value is not None} | (annotations or {})
    spec = {
        "clusterName": CLUSTER,
        "version": VERSION,
        "failureDomain": "a",
        "bootstrap": {"configRef": reference(CONFIG_TEMPLATE, "workers")},
        "infrastructureRef": reference(SERVER_TEMPLATE, name),
        **machine,
    }
    selected = {names.CLUSTER_NAME: spec["clusterName"], "pool": name}
    return _object(
        names.MACHINE_DEPLOYMENT,
        name,
        {names.OFFERING: "true"},
        notes,
        spec={
            "clusterName": spec["clusterName"],
            "replicas": replicas,
            "selector": {"matchLabels": selected},
            "template": {"metadata": {"labels": selected | (labels or {})}, "spec": spec},
        },
    )


def offered(name, cpu, price, **more):
    return [server_template(name, cpu), machine_deployment(name, price, **more)]
