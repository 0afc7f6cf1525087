"""Shadow mode reports beside another autoscaler, and changes nothing."""

import pytest

from provisor.controller.lease_settings import published
from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.fleet import metric, steady
from tests.e2e.harness import deployment, wait_for

NODE_POOLS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: theirs}
spec: {template: {spec: {requirements: []}}}
"""


def test_it_compares_its_plan_with_what_the_cluster_added(cluster):
    stored, *_ = cluster.apply(steady(), NODE_POOLS, deployment("web", 4, "2"))
    wait_for(lambda: len(cluster.events("FailedScheduling")) >= 4, "the scheduler to try every pod")
    operator = cluster.start_operator(*fleet.QUICK, "--shadow", "--max-machines=7", catalog=fleet.CATALOG)
    wait_for(lambda: metric(operator, "karpenter_overlap_pods") == 4, "a warning about Karpenter")
    wait_for(lambda: "NodePool theirs" in operator.log(), "the warning to name the NodePool")

    for index in range(4):
        cluster.add_node(f"theirs-{index}", cpu="2", labels={keys.INSTANCE_TYPE: "s", keys.ZONE: "a"})

    wait_for(lambda: "compared a burst" in operator.log(), "the comparison")
    counters = "planned_machines", "planned_cost_per_hour", "added_nodes", "added_cost_per_hour"
    assert [metric(operator, f"shadow_{name}_total") for name in counters] == [1, 3.7, 4, 4.0]
    assert fleet.writes(operator).keys() == {kinds.LEASE.name}
    assert cluster.client.get(kinds.PROVISIONER, "general") == stored
    assert published(cluster.client).settings.limits.nodes == 7
    fleet.assert_no_fault(operator)


def test_beside_an_active_provisor_it_reports_no_difference(cluster):
    cluster.apply(steady())
    _, cloud = fleet.start(cluster)
    wait_for(lambda: cluster.client.get(kinds.PROVISIONER, "general").get("status"), "the active one to lead")
    shadow = cluster.start_operator(*fleet.QUICK, "--shadow", catalog=fleet.CATALOG)
    wait_for(lambda: metric(shadow, "decisions_total"), "the shadow to lead")

    cluster.apply(deployment("web", 30, "700m"), deployment("api", 7, "3"))
    machines = fleet.settle(cluster, cloud, 37)

    wait_for(lambda: metric(shadow, "shadow_added_nodes_total") == len(machines), "the comparison")
    planned, added = (metric(shadow, f"shadow_{side}_cost_per_hour_total") for side in ("planned", "added"))
    assert [planned, added] == pytest.approx([cluster.cost()] * 2)
    fleet.assert_no_fault(shadow)
