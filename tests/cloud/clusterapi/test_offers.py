"""MachineDeployments as offerings: shapes, prices, bounds, and what holds them up."""

import pytest

from provisor.api.catalogs import read_catalog, write_catalog
from provisor.api.units import write_time
from provisor.cloud.clusterapi import machines, manifests, names
from provisor.cloud.clusterapi.management import Deployment, Reading, Template
from provisor.cloud.clusterapi.offers import Market
from provisor.model import keys
from provisor.model.instances import InstanceState, LaunchRequest
from provisor.model.labels import Taint
from tests.builders import GPU, NOW, provisioner, require, resources
from tests.cloud.clusterapi import objects
from tests.cloud.clusterapi.objects import config_template, control_plane, machine_deployment, server_template


def stated(**values):
    return {names.CAPACITY + key.replace("_", "-"): value for key, value in values.items()}


def market(*bodies, server=None, config=None, cluster=None, plane=None, made=()):
    server, config = server or server_template("md"), config or config_template()
    deployments = [
        Deployment(
            each,
            Template(server, objects.SERVER),
            Template(config, objects.CONFIG)
            if "configRef" in each["spec"]["template"]["spec"]["bootstrap"]
            else None,
        )
        for each in bodies
    ]
    return Market(
        Reading(cluster or objects.cluster(), plane or control_plane(), deployments, {}, list(made)), NOW
    )


def offer(body=None, **world):
    return market(body or machine_deployment("md"), **world).offers["md"]


def made(spec=None, status=None, **metadata):
    body = manifests.machine("prod-x-0", offer(), LaunchRequest("launch", "default", ()), "md=1")
    body["metadata"] |= {"creationTimestamp": write_time(NOW), "uid": "uid", **metadata}
    return {"kind": "Machine", **body, "spec": body["spec"] | (spec or {}), "status": status or {}}


def test_the_shape_comes_from_the_templates_status_and_less_than_all_of_it_is_usable():
    server = server_template("md", 8, nodeInfo={"architecture": "arm64", "operatingSystem": "linux"})
    kind = offer(machine_deployment("md", "0.25"), server=server).kind
    assert kind.capacity == resources(cpu=8, gib=32, pods=110)
    assert 0.9 < kind.allocatable["memory"] / kind.capacity["memory"] < 0.94
    assert kind.labels == {keys.ARCH: "arm64", keys.OS: "linux", names.DEPLOYMENT: "md"}
    assert [(e.zone, e.capacity_type, e.price, e.remaining) for e in kind.offerings] == [
        ("a", "on-demand", 0.25, None)
    ]


def test_cluster_autoscalers_annotations_win_over_the_status():
    notes = stated(
        memory="64G",
        maxPods="30",
        ephemeral_disk="100Gi",
        gpu_count="2",
        gpu_type=GPU,
        csi_driver="disk.csi.azure.com=16",
        labels=f"disk=ssd, {keys.ZONE}=westeurope-1,{keys.CAPACITY_TYPE}=spot,{keys.INSTANCE_TYPE}=NC12,",
    )
    kind = offer(machine_deployment("md", annotations=notes, failureDomain="1")).kind
    assert kind.capacity == resources(4, 0, 2, 30, {"memory": 64 * 10**9, "ephemeral-storage": 100 * 2**30})
    assert kind.allocatable["ephemeral-storage"] == 85 * 2**30 and kind.attach_limits == {
        "disk.csi.azure.com": 16
    }
    assert kind.offering("westeurope-1", "spot")
    assert kind.labels.keys() == {"disk", keys.ARCH, keys.OS, names.DEPLOYMENT}


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_labels_that_a_node_gets_from_the_kubelet_or_cluster_api_need_no_annotation(version):
    flag = "rack=r1,host={{ ds.meta_data.hostname }}"
    flags = {"node-labels": flag} if version == "v1beta1" else [{"name": "node-labels", "value": flag}]
    body = machine_deployment("md", labels={"node-role.kubernetes.io/gpu": "", "cost-centre": "7"})
    labels = offer(body, config=config_template(kubeletExtraArgs=flags)).kind.labels
    assert labels.keys() - {keys.ARCH, keys.OS, names.DEPLOYMENT} == {"rack", "node-role.kubernetes.io/gpu"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"price": None}, "it has no price; add the annotation provisor.dev/price"),
        ({"price": " "}, "it has no price"),
        ({"price": "0"}, "annotation provisor.dev/price: it is 0"),
        ({"price": "1e-9"}, "annotation provisor.dev/price: it is 0"),
        ({"price": "$0.25"}, "'$0.25' is not an amount of money"),
        ({"price": "0,25"}, "'0,25' is not an amount of money"),
        ({"price": "nan"}, "is not an amount of money"),
        ({"most": "ten"}, "max-size: 'ten' is not a count"),
        ({"annotations": {names.MIN_SIZE: "-1"}}, "min-size: '-1' is not a count"),
        ({"annotations": stated(memory="16GB")}, "memory: '16GB' is not a quantity"),
        ({"annotations": stated(memory="16384")}, "a unit, like 16Gi"),
        ({"annotations": stated(cpu="0")}, "it has no shape"),
        ({"annotations": stated(gpu_count="1")}, "gpu-type: gpu-count is set without it"),
        ({"annotations": stated(gpu_count="1", gpu_type="A100")}, "'A100' is not a resource"),
        ({"annotations": stated(labels="ssd")}, "'ssd' has no '='"),
        ({"annotations": stated(labels="disk=very fast")}, "not a valid label value"),
        ({"annotations": stated(taints="gpu=true")}, "'gpu=true' is not a taint"),
        ({"failureDomain": "Rack 1"}, "'Rack 1' cannot be a Node's zone"),
    ],
)
def test_one_that_is_wrong_is_left_out_with_its_fix_and_the_rest_are_sold(fields, said):
    catalog = market(machine_deployment("md", **fields), machine_deployment("good")).catalog(provisioner())
    (remark,) = catalog.remarks
    assert list(catalog.by_name) == ["good"]
    assert remark.startswith("MachineDeployment md is left out: ") and said in remark


def test_one_with_no_shape_is_told_which_annotations_give_it_one():
    (remark,) = market(machine_deployment("md"), server=server_template("md", capacity={})).whole().remarks
    assert f"{names.CAPACITY}cpu and {names.CAPACITY}memory" in remark


def test_only_what_is_paid_for_already_may_cost_nothing():
    body = machine_deployment("md", "0", stated(labels=f"{keys.CAPACITY_TYPE}=reserved"), most=6)
    assert offer(body).kind.offering("a", "reserved").price == 0


def test_max_size_counts_its_own_replicas_a_rollouts_surge_and_our_machines():
    body = machine_deployment("md", most=10, replicas=3)
    offering = offer(body, made=[made(), made(deletionTimestamp=write_time(NOW))]).offering
    assert (offering.total, offering.remaining) == (7, 5)
    assert offer(body | {"status": {"replicas": 4}}).offering.remaining == 6
    assert offer(body | {"status": {"replicas": 11}}).offering.remaining == 0


@pytest.mark.parametrize(
    ("body", "config"),
    [
        (
            machine_deployment("md", annotations=stated(taints="gpu=true:NoSchedule,soft:PreferNoSchedule")),
            None,
        ),
        (machine_deployment("md", taints=[{"key": "gpu", "value": "true", "effect": "NoSchedule"}]), None),
        (
            machine_deployment("md"),
            config_template(taints=[{"key": "gpu", "value": "true", "effect": "NoSchedule"}]),
        ),
    ],
)
def test_one_with_a_taint_is_sold_only_to_a_provisioner_that_lists_it(body, config):
    sale, taint = market(body, config=config), Taint("gpu", "true")
    plain = sale.catalog(provisioner())
    assert not plain.types and "its nodes have the taint gpu=true:NoSchedule" in plain.remarks[0]
    for listing in (provisioner(taints=[taint]), provisioner(startup_taints=[taint])):
        assert sale.catalog(listing).types and not sale.catalog(listing).remarks
    assert not sale.catalog(provisioner(requirements=[require(names.DEPLOYMENT, "NotIn", "md")])).remarks


def test_a_requirement_on_the_instance_type_is_pointed_to_the_label_that_nodes_keep():
    narrow = provisioner(requirements=[require(keys.INSTANCE_TYPE, "In", "md")])
    (remark,) = market(machine_deployment("md")).catalog(narrow).remarks
    assert f"require {names.DEPLOYMENT} instead" in remark


TOPOLOGY = objects.cluster(topology={"version": "v1.34.1"})


@pytest.mark.parametrize(
    ("fields", "world", "code", "said"),
    [
        ({}, {"cluster": objects.cluster(paused=True)}, "ClusterPaused", "spec.paused"),
        ({}, {"cluster": objects.cluster(annotations={names.PAUSED: ""})}, "ClusterPaused", "annotation"),
        (
            {"annotations": {names.PAUSED: "true"}},
            {},
            "MachineDeploymentPaused",
            "MachineDeployment md is paused",
        ),
        ({}, {"plane": control_plane(running="")}, "PreflightCheckFailed", "still being provisioned"),
        ({}, {"plane": control_plane(running="v1.33.5")}, "PreflightCheckFailed", "from v1.33.5 to v1.34.1"),
        ({}, {"plane": control_plane("v1.34.1+r2", "v1.34.1+r1")}, "PreflightCheckFailed", "being upgraded"),
        (
            {},
            {"cluster": objects.cluster(topology={"version": "v1.35.0"})},
            "PreflightCheckFailed",
            "about to be",
        ),
        ({"version": "v1.35.0"}, {}, "PreflightCheckFailed", "KubernetesVersionSkew"),
        ({"version": "v1.33.0"}, {}, "PreflightCheckFailed", "KubeadmVersionSkew"),
        ({"version": "v1.34.0"}, {"cluster": TOPOLOGY}, "PreflightCheckFailed", "ControlPlaneVersionSkew"),
        ({"version": "v1.30.0", "bootstrap": {"dataSecretName": "s"}}, {}, "PreflightCheckFailed", "up to 3"),
    ],
)
def test_what_holds_one_up_has_its_own_code_and_is_not_sold(fields, world, code, said):
    sale = market(machine_deployment("md", **fields), **world)
    hold, catalog = sale.offers["md"].hold, sale.catalog(provisioner())
    assert hold.code == code and said in hold.message
    assert catalog.remarks == (hold.message,) and not catalog.types[0].offerings[0].available
    assert not catalog.types[0].image, "its nodes must not drift toward what cannot be launched"


@pytest.mark.parametrize(
    ("fields", "world"),
    [
        ({"version": "v1.34.0"}, {}),
        ({}, {"cluster": TOPOLOGY}),
        ({}, {"plane": control_plane("v1.34", "v1.34.2-eks-1")}),
        ({"version": "v1.31.0", "bootstrap": {"dataSecretName": "s"}}, {}),
        ({"version": "v1.33.0", "annotations": {names.SKIP_PREFLIGHT: "Other, KubeadmVersionSkew"}}, {}),
        ({"annotations": {names.SKIP_PREFLIGHT: "All"}}, {"plane": control_plane(running="v1.33.5")}),
    ],
)
def test_the_preflight_checks_pass_what_cluster_api_would(fields, world):
    assert offer(machine_deployment("md", **fields), **world).hold is None


def with_condition(body, kind, message):
    return body | {"status": {"conditions": [{"type": kind, "status": "True", "message": message}]}}


def test_a_check_that_only_cluster_api_knows_holds_it_too():
    body = with_condition(
        machine_deployment("md"), "ScalingUp", 'blocked:\n* no ("New" preflight check failed)'
    )
    assert offer(body).hold.code == "PreflightCheckFailed"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (with_condition(machine_deployment("md"), "RollingOut", "2 not up to date"), "is rolling out"),
        (machine_deployment("md", annotations={names.MIN_SIZE: "2"}), "min-size of 2 and 0 replicas"),
        (machine_deployment("md", most=2, replicas=2), "at its max-size of 2, with 2 replicas of its own"),
        (
            machine_deployment("md", annotations=stated(gpu_count="1", dra_driver="gpu.x")),
            "without the devices",
        ),
    ],
)
def test_what_does_not_hold_one_up_is_only_remarked_on(body, said):
    catalog = market(body).catalog(provisioner())
    (remark,) = catalog.remarks
    assert said in remark and catalog.types[0].offerings[0].available


def test_a_deletion_that_does_not_end_is_reported():
    status = {"conditions": [{"type": "Deleting", "status": "True", "message": "Waiting for hooks"}]}
    slow, new = (made(status=status, deletionTimestamp=write_time(NOW - ago)) for ago in (700, 60))
    (remark,) = market(machine_deployment("md"), made=[slow, new]).catalog(provisioner()).remarks
    assert "may still cost money: Waiting for hooks" in remark


def test_what_cluster_api_would_roll_out_is_another_image_and_nothing_else_is():
    def restarted(at):
        body = machine_deployment("md")
        return body | {"spec": body["spec"] | {"rollout": {"after": write_time(at)}}}

    same = [machine_deployment("md"), machine_deployment("md", "9", most=3, replicas=1), restarted(NOW + 60)]
    other = [
        machine_deployment("md", version="v1.34.2"),
        machine_deployment("md", failureDomain="b"),
        machine_deployment("md", infrastructureRef=objects.reference(objects.SERVER_TEMPLATE, "new")),
        machine_deployment("md", bootstrap={"configRef": objects.reference(objects.CONFIG_TEMPLATE, "new")}),
        restarted(NOW - 60),
    ]
    assert len({offer(each).kind.image for each in same}) == 1
    assert len({offer(each).kind.image for each in same + other}) == 1 + len(other)


def test_a_catalog_file_has_every_offering_and_notices_say_what_it_cannot():
    tainted = machine_deployment("md", annotations=stated(taints="gpu:NoSchedule"), most=4)
    other = machine_deployment("other", bootstrap={"dataSecretName": "join"})
    whole = market(tainted, other, cluster=objects.cluster(paused=True)).whole()
    assert read_catalog(write_catalog(whole)).types == whole.types
    assert [each.offerings[0].available for each in whole.types] == [True, True]
    for remark, said in zip(whole.remarks, ("is paused", "gpu:NoSchedule", keys.RESERVED), strict=True):
        assert said in remark


def test_a_machine_has_its_templates_content_and_no_label_by_which_a_machine_set_would_take_it():
    own = {"key": "gpu", "effect": "NoSchedule"}
    body = machine_deployment(
        "md",
        labels={"team": "ml", f"{names.GROUP}/deployment-name": "md", f"topology.{names.GROUP}/owned": ""},
    )
    sold = offer(body, config=config_template(taints=[own]))
    request = LaunchRequest("launch", "default", (), taints=(Taint("gpu"), Taint(keys.RESERVED)))
    machine = manifests.machine("m", sold, request, "md=1")
    assert machine["metadata"]["labels"].keys() == {
        "team",
        names.CLUSTER_NAME,
        names.DEPLOYMENT,
        names.LAUNCH,
        keys.PROVISIONER,
    }
    assert machine["spec"]["infrastructureRef"] == objects.reference(objects.SERVER, "m")
    (_, config), (_, server) = manifests.parts(made(), sold, request)
    registration = config["spec"]["joinConfiguration"]["nodeRegistration"]
    assert (
        registration["taints"] == [own, {"key": keys.RESERVED, "effect": "NoSchedule"}]
        and registration["criSocket"]
    )
    assert server["spec"] == {"cpu": "4", "memory": "16Gi"}
    assert server["metadata"]["ownerReferences"][0]["uid"] == "uid"


def test_every_object_keeps_the_label_without_which_a_filtering_manager_would_not_see_it():
    body = machine_deployment("md", labels={names.WATCH_FILTER: "capi"})
    body["spec"]["selector"]["matchLabels"][names.WATCH_FILTER] = "capi"
    sold, request = offer(body), LaunchRequest("launch", "default", ())
    bodies = [
        manifests.machine("m", sold, request, "md=1"),
        *dict(manifests.parts(made(), sold, request)).values(),
    ]
    assert [each["metadata"]["labels"].get(names.WATCH_FILTER) for each in bodies] == ["capi"] * 3


def test_one_whose_machines_would_be_born_paused_is_not_sold():
    body = machine_deployment("md")
    body["spec"]["template"]["metadata"]["annotations"] = {names.PAUSED: ""}
    catalog = market(body, machine_deployment("good")).catalog(provisioner())
    assert [each.name for each in catalog.types if each.offerings[0].available] == ["good"]
    assert "in spec.template" in catalog.remarks[0]


def test_a_machine_says_what_it_waits_for():
    def failing(kind):
        return {"conditions": [{"type": kind, "status": "False", "message": "* out of\n  luck"}]}

    booted = {"bootstrap": {"dataSecretName": "s"}}
    waits = [
        machines.instance_of(each).waits_for
        for each in (
            made(),
            made(status=failing("BootstrapConfigReady")),
            made(booted, failing("InfrastructureReady")),
            made({"providerID": "rack://1"}),
        )
    ]
    assert [each.code for each in waits] == [
        "WaitingForClusterAPI",
        "WaitingForBootstrap",
        "WaitingForInfrastructure",
        "WaitingForNode",
    ]
    assert all(each.message.endswith(": out of luck") for each in waits[1:3])
    paused = machines.instance_of(made(booted, failing("InfrastructureReady")), objects.cluster(paused=True))
    assert paused.paused and paused.waits_for.code == "ClusterPaused"


@pytest.mark.parametrize(
    ("step", "state"),
    [("DrainingNode", InstanceState.RUNNING), ("WaitingForInfrastructureDeletion", InstanceState.TERMINATED)],
)
def test_a_machine_that_somebody_else_deleted_runs_until_cluster_api_has_drained_it(step, state):
    status = {"conditions": [{"type": "Deleting", "status": "True", "reason": step}]}
    machine = made({"providerID": "rack://1"}, status, deletionTimestamp=write_time(NOW))
    assert machines.instance_of(machine).state == state
