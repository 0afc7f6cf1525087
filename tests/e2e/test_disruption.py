"""Machines are given back, against the real scheduler and Eviction API."""

import json
import threading

import yaml

from provisor.kube import kinds
from tests.e2e import fleet
from tests.e2e.harness import deployment, pod, provisioner, stays, wait_for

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
    general = provisioner(disruption={"consolidateAfter": "3s", "evictionPrice": 0})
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


def test_a_move_stops_when_the_api_server_refuses_the_first_successor(cluster):
    operator, cloud = fleet.start(cluster, "--timeout=reservation=3s")
    cluster.apply(fleet.steady(), deployment("web", 3, cpu="500m"), deployment("filler", 1, cpu="6"))
    fleet.settle(cluster, cloud, 4)
    probe = pod("probe", labels={"app": "web"})
    allow = fleet.refuse(
        cluster,
        "",
        "pods",
        "CREATE",
        "has(object.metadata.labels) && 'app' in object.metadata.labels",
        lambda: cluster.client.create(kinds.POD, probe, dry_run=True),
    )
    cluster.apply(deployment("filler", 0, cpu="6"), provisioner(disruption={"consolidateAfter": "1s"}))
    (event,) = wait_for(lambda: cluster.events("DisruptionAbandoned"), "the move to be given up")
    assert event["type"] == "Warning" and "no successor was created" in event["message"]

    def backoffs():
        recorded = cluster.client.get(kinds.PROVISIONER, "general")["status"].get("backoffs", [])
        return [each for each in recorded if each["tried"] == "Eviction"]

    (backoff,) = wait_for(backoffs, "the failure to be recorded")
    assert backoff["workload"].startswith("default/ReplicaSet/web-")
    operator.restart()
    stays(lambda: len(cluster.running()) == 2, "the other two replicas to run")
    assert (
        "ReplicasMissing"
        in cluster.provisor("explain", f"node/{cluster.running()[0]['spec']['nodeName']}").stdout
    )
    allow()
    fleet.assert_no_fault(operator)


def test_a_node_stays_for_a_pod_whose_volume_is_being_made(cluster):
    operator, _ = fleet.start(cluster, "--timeout=reservation=1s")
    disks = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "slow"},
        "provisioner": "disk.example.com",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    wanted = {
        "storageClassName": "slow",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "namespace": "default"},
        "spec": wanted,
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.apply(
        provisioner(disruption={"consolidateAfter": "0s"}), disks, claim, pod("restore", volumes=volumes)
    )
    wait_for(
        lambda: [each.get("status", {}).get("phase") for each in cluster.machines()] == ["Ready"],
        "the node to open",
    )
    stays(lambda: not any(map(fleet.marks, cluster.nodes())) and cluster.nodes(), "the node to stay open", 3)
    assert fleet.metric(operator, "machines_created_total") == 1
