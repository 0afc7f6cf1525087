"""Manifests for dynamic resource allocation, and a catalog whose answers can be worked out by hand."""

from provisor.model import keys

API, DRIVER, CLASS = "resource.k8s.io/v1", "gpu.example.com", "gpu"
DEVICES = f"{DRIVER}/devices"
LARGE = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"


def manifest(kind, name, api=API, namespace=None, **body):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def facts(gib, **attributes):
    typed = {name: {"string": value} for name, value in attributes.items()}
    return {"attributes": typed, "capacity": {"memory": {"value": f"{gib}Gi"}}}


def cards(count, gib, **attributes):
    """An entry of a Catalog's `slices`."""
    return {"driver": DRIVER, "count": count, **facts(gib, **attributes)}


def instance_type(name, price, *slices, cpu=32, **more):
    size = {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", **more}
    return {
        "name": name,
        "capacity": size,
        "slices": list(slices),
        "offerings": [{"zone": "a", "price": price}],
    }


PLAIN = instance_type("plain", 0.5)
S, M, L = (
    instance_type("s", 1.0, cards(1, 24)),
    instance_type("m", 3.6, cards(4, 24)),
    instance_type("l", 20, cards(8, 80)),
)
MIXED = instance_type("mixed", 2.0, cards(1, 80), cards(1, 24))


def catalog(*types):
    return manifest("Catalog", "cards", keys.API_VERSION, instanceTypes=list(types or (PLAIN, S, M, L)))


def _selectors(expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=CLASS, *selectors, **spec):
    own = selectors or [f"device.driver == '{DRIVER}'"]
    return manifest("DeviceClass", name, spec={"selectors": _selectors(own), **spec})


def devices(count=1, *selectors, of=CLASS, **more):
    """What a request asks for: so many devices, or "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": _selectors(selectors), **amount, **more}


def _claim_spec(requests, match):
    """A request that is a list is `firstAvailable`."""
    listed = [
        {"name": f"r{at}", "firstAvailable": [{"name": f"o{n}", **one} for n, one in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{at}", "exactly": each}
        for at, each in enumerate(requests or [devices()])
    ]
    constraints = [{"matchAttribute": f"{DRIVER}/{match}"}] if match else []
    return {"devices": {"requests": listed, "constraints": constraints}}


def template(name, *requests, match=None, namespace="default"):
    return manifest(
        "ResourceClaimTemplate", name, namespace=namespace, spec={"spec": _claim_spec(requests, match)}
    )


def claim(name, *requests, match=None, namespace="default", on=None, given=()):
    """With `on`, it has been allocated those devices of that node."""
    body = manifest("ResourceClaim", name, namespace=namespace, spec=_claim_spec(requests, match))
    if on:
        results = [
            {"request": "r0", "driver": DRIVER, "pool": on, "device": f"card-{each}"} for each in given
        ]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
        body["status"] = {
            "allocation": {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
        }
    return body


def resource_slice(node, *listed, name=None, of=1, generation=1):
    """Each device is its memory in GiB, or all its fields."""
    published = [
        {"name": f"card-{at}", **(each if isinstance(each, dict) else facts(each))}
        for at, each in enumerate(listed)
    ]
    pool = {"name": node, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": published}
    return manifest("ResourceSlice", name or node, spec=spec)


def own(template):
    """A pod's `resourceClaims`, for a claim of its own."""
    return [{"name": "gpu", "resourceClaimTemplateName": template}]


def shared(claim):
    return [{"name": "gpu", "resourceClaimName": claim}]


def pod(name, claims, cpu="1", group=None, limits=None, **spec):
    resources = {"requests": {"cpu": cpu}, "limits": limits or {}}
    containers = [{"name": "main", "image": "app", "resources": resources}]
    body = manifest(
        "Pod", name, "v1", "default", spec={"containers": containers, "resourceClaims": claims, **spec}
    )
    body["metadata"]["labels"] = {keys.GROUP_LABELS[0]: group} if group else {}
    return body


def pods(count, name, claims, **fields):
    return [pod(f"{name}-{n}", claims, **fields) for n in range(count)]


def pod_group(name, size, **spec):
    return manifest("PodGroup", name, keys.API_VERSION, "default", spec={"minMember": size, **spec})


def provisioner(name="default", **spec):
    return manifest("Provisioner", name, keys.API_VERSION, spec=spec)


def node(name, cpu="32", **more):
    room = {"cpu": cpu, "memory": "128Gi", "pods": "110", **more}
    body = manifest(
        "Node", name, "v1", status={"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    )
    body["metadata"]["labels"] = {keys.HOSTNAME: name}
    return body


COMMON = (device_class(), template("any"), template("large", devices(1, LARGE)))
