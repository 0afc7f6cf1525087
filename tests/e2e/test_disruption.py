"""Machines are given back, against the real scheduler and Eviction API."""

import json
import threading

import yaml

from provisor.kube import kinds
from tests.e2e import fleet
from tests.e2e.harness import deployment, provisioner, wait_for

BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "web"},
    "spec": {"minAvailable": 24, "selector": {"matchLabels": {"app": "web"}}},
}


def web(replicas):
    return deployment("web", replicas, cpu="300m", memory="512Mi")


def fresh_plan(cluster, *manifests):
    text = yaml.safe_dump_all([fleet.CATALOG, *manifests])
    return json.loads(cluster.provisor("plan", "-", "-o", "json", input=text).stdout)["costPerHour"]


def fewest_ready(cluster, done, counts):
    while not done.wait(0.1):
        conditions = (each["status"].get("conditions", []) for each in cluster.running())
        counts.append(
            sum(any(c["type"] == "Ready" and c["status"] == "True" for c in each) for each in conditions)
        )


def test_the_bill_follows_a_deployment_from_200_to_30_to_0_within_its_budget(cluster):
    operator, cloud = fleet.start(cluster)
    general = provisioner(disruption={"consolidateAfter": "3s"})
    cluster.apply(general, BUDGET, web(200))
    wait_for(lambda: len(cluster.running()) == 200, "200 pods to run", 240)
    target, peak = fresh_plan(cluster, general, web(30)), cluster.cost()

    done, counts = threading.Event(), []
    watcher = threading.Thread(target=fewest_ready, args=(cluster, done, counts))
    watcher.start()
    try:
        cluster.apply(web(30))
        wait_for(lambda: cluster.cost() <= 1.05 * target, f"the bill to fall from {peak} to {target}", 360)
        fleet.settle(cluster, cloud, 30)
    finally:
        done.set()
        watcher.join()
    print(f"bill {peak:g} -> {cluster.cost():g}, fresh plan {target:g}, fewest ready {min(counts)}")
    assert cluster.cost() <= 1.05 * target < peak / 4
    assert min(counts) >= 24
    assert fleet.metric(operator, "evictions_total", result="evicted") > 0
    assert fleet.metric(operator, "evictions_total", result="forced") == 0

    cluster.apply(web(0))
    wait_for(
        lambda: not (cluster.machines() or cluster.nodes() or fleet.live(cloud)), "every Machine to go", 120
    )
    fleet.assert_no_fault(operator)


def test_an_interruption_replaces_the_node_while_it_drains(cluster):
    operator, cloud = fleet.start(cluster)
    cluster.apply(fleet.steady(), deployment("web", 3))
    (doomed,) = fleet.settle(cluster, cloud, 3)
    lift = fleet.protect(cluster, "web")

    cloud.interrupt(doomed["status"]["instanceID"], seconds=600)
    wait_for(lambda: len(fleet.live(cloud)) == 2, "a replacement, though no pod can be evicted yet")
    old = doomed["metadata"]["name"]
    wait_for(lambda: "deletionTimestamp" in cluster.client.get(kinds.MACHINE, old)["metadata"], "the drain")

    lift()
    (replacement,) = fleet.settle(cluster, cloud, 3)
    assert replacement["metadata"]["name"] != old
    wait_for(lambda: cluster.events("Interrupted"), "an event about the interruption")
    fleet.assert_no_fault(operator)
