"""A stand-in for nodeadm, Bottlerocket and the kubelet on moto's instances.

Each Node is built from the instance's user data alone. The fake cloud's kubelets then keep it alive and run
its pods, so `provisor fake-cloud` must be running.
"""

import base64
import email
import threading
import time
import tomllib

import yaml

from provisor.cloud.fake import Record
from provisor.cloud.fake.objects import ObjectStore
from provisor.cloud.fake.reports import MADE_BY_US, node_readiness
from provisor.kube import kinds
from provisor.model.cluster import Node
from tests.cloud.ec2.account import CLUSTER

MEMORY_SHARE = 0.95  # more than the catalog dares to assume, as on most real types


def _of_nodeadm(text, eks):
    parts = email.message_from_string(text).walk()
    *_, ours = (each for each in parts if each.get_content_type() == "application/node.eks.aws")
    config = yaml.safe_load(ours.get_payload())["spec"]
    assert config["cluster"] == {
        "name": CLUSTER,
        "apiServerEndpoint": eks.endpoint,
        "certificateAuthority": eks.certificate_authority["data"],
        "cidr": eks.kubernetes_network_config["serviceIpv4Cidr"],
    }
    (flag,) = config["kubelet"]["flags"]
    labels = dict(pair.split("=") for pair in flag.removeprefix("--node-labels=").split(","))
    return config["kubelet"]["config"] | {"labels": labels}


def _of_bottlerocket(text, eks):
    config = tomllib.loads(text)["settings"]["kubernetes"]
    cluster = [config[key] for key in ("cluster-name", "api-server", "cluster-certificate")]
    assert cluster == [CLUSTER, eks.endpoint, eks.certificate_authority["data"]]
    taints = [
        dict(zip(("key", "value", "effect"), (key, *each.split(":")), strict=True))
        for key, values in config["node-taints"].items()
        for each in values
    ]
    return {"labels": config["node-labels"], "registerWithTaints": taints, "maxPods": config["max-pods"]}


class Ec2Kubelets:
    def __init__(self, account, client):
        self._account, self._client, self._store = account, client, ObjectStore(client)
        self._booted, self._ended = set(), set()
        self._stopped, self.error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        if self.error:
            raise self.error

    def _run(self):
        try:
            while not self._stopped.wait(0.3):
                for reservation in self._account.ec2.describe_instances()["Reservations"]:
                    for instance in reservation["Instances"]:
                        self._tend(instance)
        except Exception as error:
            self.error = error

    def _tend(self, instance):
        name, running = instance["InstanceId"], instance["State"]["Name"] == "running"
        if running and name not in self._booted and (kubelet := self._settings(name)):
            self._booted.add(name)
            self._register(instance, kubelet)
        elif not running and name in self._booted - self._ended:
            self._ended.add(name)
            self._store.change(name, state="Terminated")

    def _settings(self, name):
        found = self._account.ec2.describe_instance_attribute(InstanceId=name, Attribute="userData")
        text = base64.b64decode(found.get("UserData", {}).get("Value", "")).decode()
        read = _of_bottlerocket if text.startswith("[settings") else _of_nodeadm
        return read(text, self._account.cluster) if text else None

    def _register(self, instance, kubelet):
        labels = kubelet["labels"]
        assert not any("node-role.kubernetes.io" in key for key in labels), "a kubelet would not start"
        name, zone = instance["InstanceId"], instance["Placement"]["AvailabilityZone"]
        (kind,) = self._account.ec2.describe_instance_types(InstanceTypes=[instance["InstanceType"]])[
            "InstanceTypes"
        ]
        cpu, mib = (
            kind["VCpuInfo"]["DefaultVCpus"] * 1000,
            int(kind["MemoryInfo"]["SizeInMiB"] * MEMORY_SHARE),
        )
        reserved = int(kubelet.get("kubeReserved", {"memory": "475Mi"})["memory"].removesuffix("Mi")) + 100
        capacity = {"cpu": f"{cpu}m", "memory": f"{mib}Mi", "pods": str(kubelet["maxPods"])}
        allocatable = capacity | {"cpu": f"{cpu - 70}m", "memory": f"{mib - reserved}Mi"}
        now = time.time()
        metadata = {
            "name": name,
            "labels": labels | {"kubernetes.io/hostname": name},
            "annotations": {MADE_BY_US: name},
        }
        spec = {"providerID": f"aws:///{zone}/{name}", "taints": kubelet["registerWithTaints"]}
        status = {
            "capacity": capacity,
            "allocatable": allocatable,
            **node_readiness(Node(name, ready=True), now),
        }
        self._store.add(
            [Record(name, "", "", "", zone, "", 0, now, now, {}, {}, {}, ready_at=now, registered=True)]
        )
        # Only now, since the fake kubelets delete a Node of theirs that has no record.
        self._client.create(kinds.NODE, {"metadata": metadata, "spec": spec, "status": status})
