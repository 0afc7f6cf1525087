"""Families, images, disks, roles and networks: what is launched, and that the catalog foretells its size."""

import base64
import json
import tomllib

import pytest

from provisor.cloud.ec2.disks import MainDisk
from provisor.model.resources import Resources
from provisor.model.template import Kubelet
from tests.cloud.ec2.account import ROLE
from tests.cloud.ec2.test_userdata import node_config, parts_of

GIB, MIB, EFA = 2**30, 2**20, "vpc.amazonaws.com/efa"
BOTTLEROCKET = {"family": "Bottlerocket"}


def types_of(rig, spec, **fields):
    provider, owner = rig.start(), rig.provisioner_with(spec, **fields)
    assert provider.check(owner) == []
    return provider.catalog(owner).by_name


def launch(rig, spec, *places, **fields):
    result = rig.start().launch(rig.request(*places, provisioner=rig.provisioner_with(spec), **fields))
    assert result.instances, result.failures
    return rig.launched_with()


def problem_of(rig, spec):
    (problem,) = rig.start().check(rig.provisioner_with(spec))
    return problem.message


def text_of(template):
    return base64.b64decode(template["UserData"]).decode()


def disks_of(template):
    assert all(each["Ebs"]["Encrypted"] for each in template["BlockDeviceMappings"])
    return {each["DeviceName"]: each["Ebs"].get("VolumeSize") for each in template["BlockDeviceMappings"]}


def test_bottlerocket_is_sized_by_its_data_disk_and_its_own_settings(rig):
    rig.account.publish_bottlerocket()
    spec = BOTTLEROCKET | {"disk": {"size": "100Gi"}, "userData": "settings.kubernetes.max-pods = 40"}
    kinds, plain = types_of(rig, spec), types_of(rig, {})["m5.large"]
    large = kinds["m5.large"]
    assert (large.allocatable["pods"], large.allocatable["ephemeral-storage"]) == (40, 89 * GIB)
    assert plain.allocatable["memory"] - large.allocatable["memory"] == 11 * (40 - 29) * MIB
    assert kinds["inf2.xlarge"].image == large.image != kinds["g5.12xlarge"].image
    (template,) = launch(rig, spec)
    assert disks_of(template) == {"/dev/xvda": None, "/dev/xvdb": 100}
    assert tomllib.loads(text_of(template))["settings"]["kubernetes"]["max-pods"] == 40


def test_bottlerocket_has_no_pods_per_core_so_each_type_is_told_its_count(rig):
    rig.account.publish_bottlerocket()
    owner = rig.provisioner_with(BOTTLEROCKET, kubelet=Kubelet(pods_per_core=5))
    rig.start().launch(rig.request("m5.large/a", "m5.xlarge/a", provisioner=owner))
    told = [
        tomllib.loads(text_of(each))["settings"]["kubernetes"]["max-pods"] for each in rig.launched_with()
    ]
    assert told == [10, 20]


@pytest.mark.parametrize(
    "spec",
    [{"instanceStore": "RAID0"}, {"userData": node_config(instance={"localStorage": {"strategy": "RAID0"}})}],
)
def test_the_instance_store_is_the_ephemeral_storage_of_the_types_that_have_one(rig, spec):
    kinds = types_of(rig, spec)
    assert [kinds[each].capacity["ephemeral-storage"] for each in ("m5d.xlarge", "m5.xlarge")] == [
        150e9,
        20 * GIB,
    ]


def test_the_kubelet_settings_of_the_users_node_config_count_unless_the_provisioner_has_its_own(rig):
    spec = {"userData": node_config(kubelet={"config": {"maxPods": 12, "systemReserved": {"cpu": "500m"}}})}
    theirs, ours = (
        types_of(rig, spec, kubelet=each)["m5.large"].allocatable for each in (Kubelet(), Kubelet(20))
    )
    assert (theirs["pods"], theirs["cpu"], ours["pods"], ours["cpu"]) == (12, 1430, 20, 1430)


def test_further_disks_are_attached_and_take_the_place_of_volumes(rig):
    spec = {"disks": [{"device": "/dev/xvdb", "size": "500Gi", "type": "st1"}]}
    assert disks_of(launch(rig, spec)[0]) == {"/dev/xvda": 20, "/dev/xvdb": 500}
    with_it, without = (types_of(rig, each)["m5.large"].attach_limits for each in (spec, {}))
    assert with_it == {driver: count - 1 for driver, count in without.items()} != {}
    assert "set it under disk" in problem_of(rig, {"disks": [{"device": "/dev/xvda", "size": "50Gi"}]})
    assert "disks[0].size: it is missing" in problem_of(rig, {"disks": [{"device": "/dev/xvdc"}]})


@pytest.mark.parametrize(
    ("spec", "pods"),
    [
        ({"prefixDelegation": True}, {"t3.medium": 110, "m5.large": 110, "g5.12xlarge": 250}),
        ({"reservedInterfaces": 1}, {"t3.medium": 12, "m5.large": 20, "g5.12xlarge": 688}),
    ],
)
def test_the_network_decides_the_pods_and_each_kubelet_is_told(rig, spec, pods):
    kinds = types_of(rig, spec)
    assert {name: kinds[name].allocatable["pods"] for name in pods} == pods
    templates = launch(rig, spec, "m5.large/a", "g5.12xlarge/a")
    told = [json.loads(parts_of(text_of(each))[-1][1])["spec"]["kubelet"]["config"] for each in templates]
    assert [each["maxPods"] for each in told] == [pods["m5.large"], pods["g5.12xlarge"]]
    assert told[0]["kubeReserved"] == {"memory": f"{255 + 11 * pods['m5.large']}Mi"}


def test_the_newest_image_of_a_name_or_tag_is_used_and_never_a_strangers(rig):
    add = rig.account.add_image
    old, new = add("ours-1", created="2026-01-01", stage="stable").id, add("ours-2", created="2026-02-01").id
    arm, theirs = add("ours-arm", "arm64").id, add("ours-3", created="2026-03-01", owner="999999999999").id

    def booted(**term):
        kinds = types_of(rig, {"image": {"terms": [term]}})
        return [kinds[name].image for name in ("m5.large", "m6g.large") if name in kinds]

    assert booted(name="ours-*") == [new, arm]
    assert booted(tags={"stage": "stable"}) == [old]
    assert booted(name="ours-*", owner="999999999999") == [theirs]


def test_a_pattern_finds_ekss_images_only_for_the_clusters_version(rig):
    rig.account.add_image("amazon-eks-node-al2023-x86_64-standard-1.35-v20260901", created="2026-09-01")
    kinds = types_of(rig, {"image": {"terms": [{"name": "amazon-eks-node-*"}]}})
    assert [kinds[name].image for name in ("m5.large", "g5.12xlarge")] == [
        rig.account.images[build] for build in ("x86_64/standard", "x86_64/nvidia")
    ]


def test_an_image_of_another_family_is_refused_unless_the_user_data_is_the_users_own(rig):
    image = {"image": {"ids": [rig.account.images["x86_64/standard"]]}}
    assert "would not join as Bottlerocket; set it to AL2023" in problem_of(rig, BOTTLEROCKET | image)
    assert text_of(launch(rig, image | {"family": "Custom", "userData": "join"})[0]) == "join"
    assert "no available image of AL2 for Kubernetes 1.34" in problem_of(rig, {"family": "AL2"})


def test_a_role_finds_the_profile_that_nothing_else_will_delete(rig):
    spec = {"role": ROLE, "instanceProfile": ""}
    rig.wire.failures["iam:ListInstanceProfilesForRole"] = [
        ("NoSuchEntity", "None", 404)
    ]  # moto says nothing
    assert f"this account has no role {ROLE}" in problem_of(rig, spec)
    rig.account.add_role()
    assert "run: aws iam create-instance-profile" in problem_of(rig, spec)
    rig.account.add_role("a_123", path="/karpenter/us-east-1/prod/")
    rig.account.add_role("eks-0a1b", "ours")
    assert launch(rig, spec)[0]["IamInstanceProfile"] == {"Name": "ours"}
    rig.wire.failures["iam:ListInstanceProfilesForRole"] = ("AccessDenied", "No", 403)
    assert "allow iam:ListInstanceProfilesForRole" in problem_of(rig, spec)


def interfaces_of(template):
    return [
        (e.get("NetworkCardIndex", 0), e["DeviceIndex"], e.get("InterfaceType"))
        for e in template["NetworkInterfaces"]
    ]


def test_efas_are_attached_for_the_pods_that_ask(rig):
    kinds = types_of(rig, {})
    assert [kinds[name].allocatable[EFA] for name in ("p5.48xlarge", "g5.12xlarge", "m5.large")] == [32, 1, 0]
    assert kinds["p5.48xlarge"].on_request == (EFA,)
    (asked,) = launch(rig, {}, "p5.48xlarge/a", requests=Resources({EFA: 32}))
    assert interfaces_of(asked) == [(0, 0, "efa"), *((card, 1, "efa") for card in range(1, 32))]
    assert interfaces_of(launch(rig, {}, "p5.48xlarge/a")[0]) == [(0, 0, None)]


def test_listed_interfaces_are_always_attached_and_rule_out_the_types_that_lack_them(rig):
    spec = {
        "networkInterfaces": [{}, {"card": 1, "type": "efa-only"}],
        "hugePages": {"hugepages-2Mi": "10Gi"},
    }
    ((name, kind),), plain = types_of(rig, spec).items(), types_of(rig, {})["p5.48xlarge"]
    assert (name, kind.allocatable[EFA], kind.on_request) == ("p5.48xlarge", 1, ())
    assert (
        kind.allocatable["hugepages-2Mi"]
        == plain.allocatable["memory"] - kind.allocatable["memory"]
        == 10 * GIB
    )
    assert interfaces_of(launch(rig, spec, "p5.48xlarge/a")[0]) == [(0, 0, None), (1, 0, "efa-only")]


def test_a_disk_with_a_snapshot_and_no_size_is_as_large_as_the_snapshot():
    sizes = ({}, {"size": "80Gi"})
    disks = (MainDisk.model_validate({"snapshotId": "snap-01", **size}) for size in sizes)
    assert [each.mapping("/dev/xvdb")["Ebs"].get("VolumeSize") for each in disks] == [None, 80]
