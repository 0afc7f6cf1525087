"""The chart's values and rights for Cluster API."""

import pytest

from tests.chart.rendering import Refused, render

READS = {
    ("clusters.cluster.x-k8s.io", "get"),
    ("machinedeployments.cluster.x-k8s.io", "list"),
    ("machines.cluster.x-k8s.io", "get"),
    ("machines.cluster.x-k8s.io", "list"),
    ("azuremachinetemplates.infrastructure.cluster.x-k8s.io", "list"),
    ("kubeadmconfigtemplates.bootstrap.cluster.x-k8s.io", "list"),
    ("kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", "get"),
}
WRITES = {
    *(("machines.cluster.x-k8s.io", verb) for verb in ("create", "patch", "delete")),
    ("azuremachines.infrastructure.cluster.x-k8s.io", "create"),
    ("kubeadmconfigs.bootstrap.cluster.x-k8s.io", "create"),
}


def rendered(mode="active", name="prod", **own):
    own = {"namespace": "fleet", "infrastructure": ["azuremachines"], **own}
    return render(mode=mode, clusterName=name, provider={"name": "clusterapi", "clusterapi": own})


def rights(chart):
    return {each for each in chart.rights() if "cluster.x-k8s.io" in each[0] or "acme" in each[0]}


@pytest.mark.parametrize(("mode", "granted"), [("active", READS | WRITES), ("shadow", READS)])
def test_the_rights_are_those_of_the_mode_and_only_in_the_clusters_namespace(mode, granted):
    chart = rendered(mode)
    assert rights(chart) == granted and "cluster.x-k8s.io" not in str(chart.all("ClusterRole"))
    assert chart.one("Role", "provisor-clusterapi")["metadata"]["namespace"] == "fleet"
    assert {"--cluster-name=prod", "--provider-option=namespace=fleet"} <= set(chart.arguments())


def test_a_resource_may_have_its_own_group_or_be_named_by_its_template():
    assert rights(rendered(infrastructure=["azuremachinetemplates", "vms.acme.io"])) == {
        *READS,
        *WRITES,
        ("vms.acme.io", "create"),
        ("vmtemplates.acme.io", "list"),
    }


def test_another_management_cluster_is_reached_by_a_mounted_kubeconfig_and_needs_no_right_here():
    chart = rendered(kubeconfigSecret="management", infrastructure=[])
    (volume,) = (each for each in chart.pod()["volumes"] if each["name"] == "management")
    assert volume["secret"]["items"] == [{"key": "value", "path": "kubeconfig"}] and not rights(chart)
    assert "--provider-option=kubeconfig=/etc/provisor/management/kubeconfig" in chart.arguments()


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"name": ""}, "clusterName must be the name of the Cluster"),
        ({"infrastructure": []}, "must name your provider's machines"),
        ({"infrastructure": ["AzureMachine"]}, "does not match pattern"),
    ],
)
def test_what_is_missing_is_named(values, said):
    with pytest.raises(Refused, match=said):
        rendered(**values)
