"""The operator with the Cluster API provider, installed by the chart, against stand-in controllers."""

import re

import pytest
import yaml

from provisor.api.catalogs import read_catalog
from provisor.cloud.clusterapi import names
from provisor.cloud.clusterapi.bodies import at
from tests.cloud.clusterapi.objects import CLUSTER, NAMESPACE
from tests.e2e.clusterapi import stand_ins
from tests.e2e.clusterapi.stories import EAGER, OFFERINGS, condition, empty, gang, sold
from tests.e2e.fleet import assert_no_fault
from tests.e2e.harness import deployment, pod, provisioner, stays, wait_for
from tests.e2e.test_chart import Release

OWN = {"namespace": NAMESPACE, "infrastructure": ["rackservers"], "controlPlane": ["rackcontrolplanes"]}
VALUES = {
    "clusterName": CLUSTER,
    "provider": {"name": "clusterapi", "clusterapi": OWN, "options": {"refresh-seconds": 0.5}},
    "batch": {"idle": "300ms"},
}


@pytest.fixture
def release(cluster):
    stand_ins.install(cluster.client)
    stand_ins.put(cluster.client, *OFFERINGS)
    return Release(cluster)


def test_the_charts_rights_suffice_to_buy_by_price_start_a_gang_and_leave_nothing(cluster, release):
    client, rack = cluster.client, stand_ins.Rack(cluster.client)
    release.helm("install", **VALUES)
    cluster.start_fake_cloud()
    operator = release.start_operator()
    release.route_webhook()
    with stand_ins.stepping(stand_ins.MachineController(client), rack):
        stand_ins.edit(client, names.CLUSTER, CLUSTER, spec={"paused": True})
        cluster.apply(EAGER, deployment("web", 2, "1500m"))
        wait_for(lambda: condition(cluster, "Ready").startswith("ClusterPaused"), "the pause to show")
        stand_ins.edit(client, names.CLUSTER, CLUSTER, spec={"paused": False})
        wait_for(lambda: len(cluster.running()) == 2, "the service to run")
        assert sold(cluster) == ["cheap"] and cluster.cost() == 1
        assert "unpriced is left out: it has no price" in condition(cluster, "InStock")

        rack.stock = 1
        cluster.apply(*gang("train", 2, 3))

        def messages():
            return str([at(each, "status.message") for each in cluster.machines()])

        wait_for(
            lambda: stand_ins.SOLD_OUT in messages() and len(sold(cluster)) == 2, "one server to be short"
        )
        stays(lambda: len(cluster.running()) == 2, "half a gang not to start", 1)
        rack.stock = None
        wait_for(lambda: len(cluster.running()) == 4, "the gang to run")
        assert sold(cluster) == ["cheap"] * 3 and len(rack.started) == 3
        empty(cluster, client, rack)
    assert_no_fault(operator)
    assert release.refusals() == 0


def test_a_shadow_plans_with_rights_to_read_alone_and_the_catalog_can_be_written(cluster, release):
    release.helm("install", mode="shadow", **VALUES)
    cluster.apply(provisioner(), pod("waiting"))
    operator = release.start_operator()
    planned = re.compile(r"^provisor_shadow_planned_machines_total [1-9]", re.MULTILINE)
    wait_for(lambda: planned.search(operator.get("/metrics")), "the shadow to plan a machine")
    assert release.refusals() == 0 and not stand_ins.left_behind(cluster.client)

    done = cluster.provisor(
        "catalog", "--provider=clusterapi", f"--kubeconfig={cluster.kubeconfig}", env={"KUBECONFIG": "absent"}
    )
    prices = {each.name: each.offerings[0].price for each in read_catalog(yaml.safe_load(done.stdout)).types}
    assert prices == {"cheap": 1, "dear": 1.5} and "unpriced is left out" in done.stderr
