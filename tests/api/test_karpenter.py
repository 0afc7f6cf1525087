import copy
import json

import pytest
from typer.testing import CliRunner

from provisor.api.files import load
from provisor.api.files.yaml_files import read_yaml
from provisor.cli.main import app
from tests.api.samples import manifest, node, pod, save

CPU = "karpenter.k8s.aws/instance-cpu"
TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
BUDGETS = [{"nodes": "0", "schedule": "@daily", "duration": "10m", "reasons": ["Drifted"]}]
NODE_POOL = manifest(
    "NodePool",
    "ml",
    "karpenter.sh/v1",
    spec={
        "template": {
            "metadata": {"labels": {"team": "ml"}},
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "main"},
                "requirements": [{"key": CPU, "operator": "Gte", "values": ["4"], "minValues": 2}],
                "taints": [TAINT],
                "terminationGracePeriod": "48h",
            },
        },
        "disruption": {"consolidationPolicy": "WhenEmpty", "budgets": BUDGETS},
        "limits": {"cpu": 100},
        "weight": 10,
    },
)
NODE_CLASS = manifest(
    "EC2NodeClass",
    "main",
    "karpenter.k8s.aws/v1",
    spec={
        "role": "nodes",
        "amiSelectorTerms": [{"alias": "al2023@v20250715"}],
        "subnetSelectorTerms": [{"tags": {"tier": "private"}}],
        "securityGroupSelectorTerms": [{"name": "nodes"}],
        "blockDeviceMappings": [
            {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi", "encrypted": True}}
        ],
        "kubelet": {"maxPods": 58},
    },
)
OLD = manifest(
    "Provisioner",
    "old",
    "karpenter.sh/v1alpha5",
    spec={
        "requirements": [{"key": "beta.kubernetes.io/arch", "operator": "In", "values": ["arm64"]}],
        "limits": {"resources": {"cpu": "8"}},
        "provider": {"subnetSelector": {"aws-ids": "subnet-1, subnet-2"}, "instanceProfile": "nodes"},
    },
)


@pytest.fixture
def imported(tmp_path):
    def imported(*items, flags=("--instance-profile", "nodes")):
        result = CliRunner().invoke(app, ["import", "karpenter", str(save(tmp_path, *items)), *flags])
        specs = [json.loads(raw)["spec"] for _, raw in read_yaml(result.stdout_bytes)]
        return result.exit_code, specs, [line.split() for line in result.stderr.splitlines()]

    return imported


def test_a_node_pool_and_its_class_become_one_provisioner(imported):
    status, [spec], report = imported(NODE_POOL, NODE_CLASS)
    assert status == 0
    assert spec == {
        "requirements": [{"key": CPU, "operator": "Gt", "values": ["3"], "minValues": 2}],
        "labels": {"team": "ml"},
        "taints": [TAINT],
        "limits": {"cpu": 100},
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": BUDGETS},
        "expireAfter": "720h",
        "terminationGracePeriod": "48h",
        "kubeletConfiguration": {"maxPods": 58},
        "provider": {
            "subnets": [{"tags": {"tier": "private"}}],
            "securityGroups": [{"name": "nodes"}],
            "instanceProfile": "nodes",
            "image": {"version": "v20250715"},
            "disk": {"size": "100Gi"},
        },
        "weight": 10,
    }
    assert ["NodePool/ml", "spec.weight", "kept"] in report
    assert ["NodePool/ml", "spec.template.spec.requirements[0]", "changed"] in [line[:3] for line in report]


def test_an_old_provisioner_keeps_the_old_defaults(imported):
    status, [spec], _ = imported(OLD)
    assert (status, spec["expireAfter"], spec["disruption"]["consolidateAfter"]) == (0, "Never", "Never")
    assert [each["values"] for each in spec["requirements"]] == [["arm64"], ["on-demand"]]
    assert (spec["limits"], spec["provider"]["subnets"]) == (
        {"cpu": "8"},
        [{"id": "subnet-1"}, {"id": "subnet-2"}],
    )


@pytest.mark.parametrize(
    ("index", "change", "field"),
    [
        (0, {"future": 1}, "spec.future"),
        (0, {"replicas": 3}, "spec.replicas"),
        (1, {"amiSelectorTerms": [{"alias": "windows2022@latest"}]}, "spec.amiSelectorTerms[0].alias"),
        (1, {"kubelet": {"seccompDefault": True}}, "spec.kubelet.seccompDefault"),
        (1, {"metadataOptions": {"httpEndpoint": "disabled"}}, "spec.metadataOptions.httpEndpoint"),
        (1, {"userData": "[settings.kubernetes]"}, "spec.userData"),
        (1, {"tags": {"karpenter.sh/nodepool": "a"}}, "spec.tags"),
    ],
)
def test_a_loss_is_named_and_fails_the_command(imported, index, change, field):
    items = copy.deepcopy([NODE_POOL, NODE_CLASS])
    items[index]["spec"] |= change
    status, _, report = imported(*items)
    assert (status, [line[1] for line in report if line[2:3] == ["unsupported"]]) == (1, [field])
    assert [field, "kept"] not in [line[1:3] for line in report]


def disk(device, size, **more):
    return {"deviceName": device, "ebs": {"volumeSize": size, **more}}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            {
                "amiSelectorTerms": [{"alias": "bottlerocket@v1.39.1"}],
                "blockDeviceMappings": [
                    disk("/dev/xvda", "4Gi"),
                    disk("/dev/xvdb", "99Gi", snapshotID="snap-1"),
                ],
                "userData": "settings.kubernetes.max-pods = 40",
                "instanceStorePolicy": "RAID0",
            },
            {
                "family": "Bottlerocket",
                "image": {"version": "v1.39.1"},
                "disk": {"size": "99Gi", "snapshotId": "snap-1"},
                "disks": [{"device": "/dev/xvda", "size": "4Gi"}],
                "instanceStore": "RAID0",
            },
        ),
        (
            {
                "amiFamily": "AL2023",
                "amiSelectorTerms": [{"name": "ours-*", "owner": "self"}, {"id": "ami-1"}],
            },
            {"image": {"terms": [{"name": "ours-*", "owner": "self"}, {"id": "ami-1"}]}},
        ),
        (
            {"amiFamily": "Custom", "amiSelectorTerms": [{"alias": "al2@latest"}], "userData": "join"},
            {"family": "Custom", "image": {"family": "AL2", "version": "latest"}, "userData": "join"},
        ),
        (
            {
                "capacityReservationSelectorTerms": [{"tags": {"a": "b"}, "ownerID": "123456789012"}],
                "placementGroupSelector": {"name": "racks"},
                "networkInterfaces": [
                    {"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"}
                ],
                "metadataOptions": {"httpTokens": "optional", "httpProtocolIPv6": "enabled"},
            },
            {
                "reservations": [{"tags": {"a": "b"}, "owner": "123456789012"}],
                "placementGroup": {"name": "racks"},
                "networkInterfaces": [{"card": 0, "device": 0, "type": "interface"}],
                "metadataTokens": "optional",
                "metadataIPv6": True,
            },
        ),
    ],
)
def test_the_classes_that_people_have_import_whole(imported, theirs, ours):
    status, [spec], _ = imported(NODE_POOL, NODE_CLASS | {"spec": NODE_CLASS["spec"] | theirs})
    assert status == 0 and spec["provider"].items() >= ours.items()


def test_a_role_is_kept_unless_its_profile_is_known(imported):
    status, [spec], _ = imported(NODE_POOL, NODE_CLASS, flags=())
    assert (status, spec["provider"]["role"]) == (0, "nodes")
    status, [spec], _ = imported(NODE_POOL, NODE_CLASS | {"status": {"instanceProfile": "theirs"}}, flags=())
    assert (status, spec["provider"]["instanceProfile"]) == (0, "theirs")


def test_a_dump_with_node_pools_loads_as_it_is(tmp_path):
    theirs = {"karpenter.sh/nodepool": "ml"}
    snapshot = load([save(tmp_path, NODE_POOL, node(labels=theirs), pod(nodeSelector=theirs))]).snapshot
    assert snapshot.provisioners[0].template.labels == {"team": "ml", **theirs}
    assert [(each.provisioner, each.status.capacity["cpu"]) for each in snapshot.machines] == [("ml", 4000)]


def test_a_root_volume_on_another_device_stays_that_device_and_is_reported(imported):
    disks = {"blockDeviceMappings": [disk("/dev/xvdb", "500Gi") | {"rootVolume": True}]}
    _, [spec], report = imported(NODE_POOL, NODE_CLASS | {"spec": NODE_CLASS["spec"] | disks})
    assert spec["provider"]["disks"] == [{"device": "/dev/xvdb", "size": "500Gi"}]
    assert any("changed" in line and "rootVolume" in " ".join(line) for line in report)
