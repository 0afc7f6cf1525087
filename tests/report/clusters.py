"""Small clusters as files, and the commands that read them."""

import json

from typer.testing import CliRunner

from provisor.cli.main import app
from provisor.model import keys
from tests.api.samples import manifest, node, pod, save


def _type(name, cpu, arch, category, price, spot):
    return {
        "name": name,
        "labels": {keys.ARCH: arch, "karpenter.k8s.aws/instance-category": category},
        "capacity": {"cpu": cpu, "memory": "16Gi"},
        "offerings": [{"zone": "a", "price": price}, {"zone": "a", "capacityType": "spot", "price": spot}],
    }


TYPES = [
    _type("big", 8, "amd64", "m", 8, 4),
    _type("small", 2, "amd64", "m", 2, 1.25),
    _type("arm", 2, "arm64", "m", 1.5, 1),
    _type("burstable", 2, "amd64", "t", 0.5, 0.25),
]
CATALOG = manifest("Catalog", "test", keys.API_VERSION, instanceTypes=TYPES, currency="EUR")


def host(name, kind="big", sold="on-demand", **labels):
    listed = next((each for each in TYPES if each["name"] == kind), TYPES[0])
    place = {keys.INSTANCE_TYPE: kind, keys.ZONE: "a", keys.CAPACITY_TYPE: sold}
    return node(name, str(listed["capacity"]["cpu"]), listed["labels"] | place | labels)


def running(name, cpu, on, **meta):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
    return pod(name, cpu, meta={"ownerReferences": [owner], **meta}, nodeName=on)


def run(folder, command, items, *flags, output="json"):
    arguments = [command, str(save(folder, CATALOG, *items)), "-o", output, *flags]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if output == "json" else result.stdout
