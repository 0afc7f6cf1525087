"""The fake cloud's objects and kubelets, with no operator."""

import pytest
from msgspec.structs import replace

from provisor.api.default_catalog import default_catalog
from provisor.cloud import Options, load
from provisor.cloud.conformance import ProviderSuite
from provisor.cloud.fake import FAKE_CLOUD, FAKE_INSTANCE, on_cluster
from provisor.cloud.fake.objects import ObjectStore
from provisor.kube import Invalid, kinds
from provisor.model import keys
from provisor.model.catalog import Catalog, Choice
from provisor.model.instances import LaunchRequest
from provisor.model.labels import Taint
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from tests.builders import GPU, instance_type, provisioner
from tests.cloud.fake_rig import FakeRig
from tests.e2e.harness import deployment, pod, wait_for

KIND = instance_type("g", 8, 16, 9, gpu=1, attach_limits={"disks.example.com": 5})
REQUEST = LaunchRequest("launch", "default", (Choice("g", "a", keys.ON_DEMAND, 9),))


class TestOnACluster(ProviderSuite):
    @pytest.fixture
    def rig(self, sandbox, baseline):
        # Only these two kinds matter here, and emptying the whole cluster takes far longer.
        for kind in (FAKE_CLOUD, FAKE_INSTANCE):
            for body in sandbox.client.list(kind):
                sandbox.client.delete(kind, body["metadata"]["name"])
        return FakeRig(ObjectStore(sandbox.client))


def ready(body):
    return {each["type"]: each["status"] for each in body["status"].get("conditions", [])}.get("Ready")


def test_instances_become_nodes_that_run_and_end_pods(cluster):
    client, cloud = cluster.client, on_cluster(cluster.client, Catalog("test", (KIND,)))
    cluster.add_node("foreign", taints=[{"key": "theirs", "effect": "NoSchedule"}])
    cluster.apply(pod("theirs", nodeName="foreign"))
    kubelets = cluster.start_fake_cloud()
    with pytest.raises(Invalid):
        cluster.apply({"apiVersion": FAKE_CLOUD.api_version, "kind": "FakeCloud", **_faults(throttle=-1)})

    cloud.set_faults(device_seconds=1, startup_taint_seconds=1)
    starting = (Taint("starting"),)
    labels, template = FrozenMap({"team": "ml"}), Template(startup_taints=starting)
    (instance,) = cloud.launch(replace(REQUEST, labels=labels, template=template, taints=starting)).instances
    cluster.apply(
        deployment("web", 3, nodeSelector={"team": "ml"}),
        pod("gpu", requests={GPU: "1"}, annotations={"fake.provisor.dev/ready": "false"}),
        pod("done", annotations={"fake.provisor.dev/run-seconds": "1"}),
        pod("bad", annotations={"fake.provisor.dev/run-seconds": "0", "fake.provisor.dev/exit-code": "3"}),
    )
    wait_for(lambda: client.get(kinds.DEPLOYMENT, "web", "default")["status"].get("readyReplicas") == 3)
    for name, phase in {"gpu": "Running", "done": "Succeeded", "bad": "Failed"}.items():
        wait_for(lambda n=name, p=phase: client.get(kinds.POD, n, "default")["status"]["phase"] == p, name)
    assert ready(client.get(kinds.POD, "gpu", "default")) == "False"
    assert client.get(kinds.NODE, instance.id)["spec"]["providerID"] == instance.provider_id
    csi_node = wait_for(lambda: client.get(kinds.CSI_NODE, instance.id), "a CSINode")
    assert csi_node["spec"]["drivers"][0]["allocatable"] == {"count": 5}

    lease = wait_for(lambda: client.get(kinds.LEASE, instance.id, "kube-node-lease"), "a Lease")["spec"]
    kubelets.kill()
    client.delete(kinds.POD, "gpu", "default")
    kubelets.start()
    wait_for(lambda: not client.find(kinds.POD, "gpu", "default"), "a restart to finish the deletion")
    wait_for(lambda: client.get(kinds.LEASE, instance.id, "kube-node-lease")["spec"] != lease, "a heartbeat")

    for broken in (True, False):
        cloud.break_node(instance.id, broken)
        wait_for(lambda broken=broken: ready(client.get(kinds.NODE, instance.id)) == str(not broken))

    cloud.interrupt(instance.id, seconds=1)
    wait_for(lambda: not client.find(kinds.NODE, instance.id), "the Node to go with its instance")
    wait_for(lambda: not cluster.running(), "its pods to go")
    assert [node["metadata"]["name"] for node in cluster.nodes()] == ["foreign"]
    assert client.get(kinds.POD, "theirs", "default")["status"]["phase"] == "Pending"


def test_a_reader_sees_the_catalog_that_the_operator_sells(cluster):
    def sold(**options):
        return load("fake", Options(client=cluster.client, **options)).catalog(provisioner())

    assert sold(read_only=True) == default_catalog()
    assert sold(catalog=Catalog("test", (KIND,))).name == "test"
    assert [(kind.name, kind.offerings) for kind in sold(read_only=True).types] == [("g", KIND.offerings)]


def _faults(**spec):
    return {"metadata": {"name": "default"}, "spec": spec}
