"""A dump holds no secret, and plans as the cluster would."""

import json

import pytest

from provisor.api import devices, karpenter
from provisor.api.files import dumps, gather, load
from provisor.api.files.redaction import redacted
from provisor.model import keys
from tests.api.samples import STORED, container, manifest, node, pod, provisioner, save, workload

SECRET = "hunter2"
NOTES = {
    "kubectl.kubernetes.io/last-applied-configuration": SECRET,
    "token": SECRET,
    keys.DO_NOT_DISRUPT[1]: "true",
}
META = {"annotations": NOTES, "managedFields": [{"manager": SECRET}], "uid": "u", "labels": {"team": "a"}}
LEAKY = {
    "env": [{"name": "PASSWORD", "value": SECRET}],
    "command": [SECRET],
    "args": [SECRET],
    "image": SECRET,
    "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
    "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}},
    "ports": [{"containerPort": 80, "hostPort": 80}],
}
SPEC = {
    "containers": [container(cpu="1", more=LEAKY)],
    "initContainers": [container("init", cpu="2", more=LEAKY)],
    "ephemeralContainers": [container("debug", more=LEAKY)],
    "volumes": [
        {"name": "a", "flexVolume": {"options": {"password": SECRET}}},
        {"name": "b", "ephemeral": {"volumeClaimTemplate": {"metadata": {"annotations": NOTES}, "spec": {}}}},
    ],
}
STATUS = {
    "message": SECRET,
    "conditions": [{"type": "Ready", "status": "True", "message": SECRET}],
    "containerStatuses": [{"name": "main", "lastState": {"terminated": {"message": SECRET}}}],
}
OBJECTS = [
    pod(meta=META, status=STATUS, **SPEC),
    *(
        workload(kind, kind.lower(), META, template=SPEC)
        for kind in ("Deployment", "DaemonSet", "StatefulSet")
    ),
    workload("Job", "job", META, {"conditions": STATUS["conditions"]}, template=SPEC),
    manifest("PodTemplate", meta=META, template={"metadata": {"annotations": NOTES}, "spec": SPEC}),
    manifest("Namespace", meta=META),
    manifest("PersistentVolume", spec={"csi": {"driver": "d", "volumeAttributes": {"key": SECRET}}}),
    manifest("StorageClass", api="storage.k8s.io/v1", provisioner="d", parameters={"restuserkey": SECRET}),
]
CLASS = manifest("EC2NodeClass", api="karpenter.k8s.aws/v1", spec={"userData": SECRET, "amiFamily": "AL2023"})


def shared(items):
    return [redacted((each["apiVersion"].rpartition("/")[0], each["kind"]), each) for each in items]


def test_nothing_secret_is_left():
    template = {"provider": {"userData": SECRET, "password": SECRET}, "annotations": {"a": SECRET}}
    machine = manifest("Machine", api=keys.API_VERSION, spec={"template": template})
    host = node(annotations=NOTES) | {"status": {"addresses": [{"address": SECRET}], "images": [SECRET]}}
    assert SECRET not in json.dumps(shared([*OBJECTS, CLASS, provisioner(**template), machine, host]))


def test_the_plan_reads_the_same(tmp_path):
    def read(items):
        snapshot = load([save(tmp_path, *items)]).snapshot
        return snapshot.pods, snapshot.daemons, snapshot.namespaces, snapshot.queues, len(snapshot.machines)

    assert read(shared([*OBJECTS, *STORED])) == read([*OBJECTS, *STORED])
    assert read(OBJECTS)[0][0].do_not_disrupt


def test_a_kind_that_could_not_be_listed_stands_beside_the_figures(tmp_path):
    loaded = load([save(tmp_path, dumps.info(0, ["pods"]), node())])
    assert "no pods, which could not be listed" in loaded.assumptions


def test_an_import_does_not_take_a_digest_for_user_data(tmp_path):
    spec = {"template": {"spec": {"nodeClassRef": {"name": "one"}}}}
    pool = manifest("NodePool", api="karpenter.sh/v1", spec=spec)
    imported = karpenter.convert(gather([save(tmp_path, *shared([pool, CLASS]))]))
    assert "userData" not in imported.manifests[0]["spec"]["provider"]
    assert any("a dump leaves it out" in each.note for each in imported.findings)


def test_what_a_cloud_or_a_webhook_answered_is_left_out():
    said = f"UnauthorizedOperation: {SECRET}"
    waits = {"outages": [{"reason": said, "strikes": 2}], "backoffs": [{"reason": said}]}
    told = {"reason": "LaunchFailed", "message": said}
    record = {"annotations": {"provisor.dev/status": json.dumps(told)}}
    owner, machine, theirs, *others = shared(
        [
            provisioner() | {"status": waits},
            manifest(
                "Machine", api=keys.API_VERSION, spec={}, status=told | {"setbacks": [{"reason": said}]}
            ),
            manifest("PodGroup", meta=record, api="scheduling.volcano.sh/v1beta1"),
            manifest("PodGroup", api=keys.API_VERSION, status=told),
            manifest(
                "ProvisioningRequest",
                api="autoscaling.x-k8s.io/v1",
                status={"provisioningClassDetails": {"a": SECRET}},
            ),
        ]
    )
    assert SECRET not in json.dumps([owner, machine, theirs, others])
    assert owner["status"]["outages"] == [{"strikes": 2}] and machine["status"]["reason"] == "LaunchFailed"
    assert json.loads(theirs["metadata"]["annotations"]["provisor.dev/status"]) == {"reason": "LaunchFailed"}


def test_a_claim_for_an_extended_resource_is_still_known_as_one():
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p", "controller": True}
    meta = {"annotations": {devices.EXTENDED: "true"}, "ownerReferences": [owner]}
    status = {"allocation": {"devices": {"results": []}}}
    claim = manifest("ResourceClaim", meta=meta, api="resource.k8s.io/v1", spec={}, status=status)
    before, after = (devices.read_claim(json.dumps(each).encode()) for each in (claim, *shared([claim])))
    assert before == after


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("NodePool", {"template": {"metadata": {"annotations": {"a": SECRET}}, "spec": {}}}),
        ("Provisioner", {"annotations": {"a": SECRET}}),
    ],
)
def test_a_pools_annotations_are_neither_shown_nor_imported_as_digests(tmp_path, kind, spec):
    pool = manifest(kind, api="karpenter.sh/v1", spec=spec)
    assert SECRET not in json.dumps(shared([pool]))
    imported = karpenter.convert(gather([save(tmp_path, *shared([pool]))]))
    assert "annotations" not in imported.manifests[0]["spec"]
    assert any("kubectl get" in each.note and "annotations" in each.field for each in imported.findings)
    whole = karpenter.convert(gather([save(tmp_path, *shared([pool]), pool)]))
    assert whole.manifests[0]["spec"]["annotations"] == {"a": SECRET}
