"""Services stay up through moves, against the real scheduler, ReplicaSet controller and garbage collector."""

import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.harness import deployment, pod, provisioner, stays, wait_for

SLOW = {"fake.provisor.dev/start-seconds": "3"}
EAGER = provisioner(disruption={"consolidateAfter": "1s"}, preferenceTolerance="0%")
ONE_AVAILABLE = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "single"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "single"}}},
}


def is_ready(body):
    conditions = body["status"].get("conditions", [])
    alive = "deletionTimestamp" not in body["metadata"]
    return alive and any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def ready(cluster):
    return Counter(each["metadata"]["labels"].get("app") for each in cluster.pods() if is_ready(each))


@contextmanager
def fewest_ready(cluster):
    """Yields a Counter that ends up with the fewest Ready pods that each app had meanwhile."""
    fewest, done = ready(cluster), threading.Event()

    def watch():
        while not done.wait(0.05):
            now = ready(cluster)
            for app in fewest:
                fewest[app] = min(fewest[app], now[app])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield fewest
    finally:
        done.set()
        watcher.join()


def detached(cluster):
    return [each for each in cluster.pods() if keys.DETACHED in each["metadata"].get("annotations", {})]


def owned(cluster):
    """Whether each pod is held by a controller."""
    owners = (each["metadata"].get("ownerReferences", []) for each in cluster.pods())
    return not detached(cluster) and all(any(ref.get("controller") for ref in refs) for refs in owners)


def alone_on_a_large_node(cluster, *flags, annotations=SLOW):
    """One replica under minAvailable: 1, on a node that is worth replacing once the Provisioner allows it."""
    operator, cloud = fleet.start(cluster, *flags)
    large = [{"key": keys.INSTANCE_TYPE, "operator": "In", "values": ["l"]}]
    cluster.apply(
        fleet.steady(requirements=large), ONE_AVAILABLE, deployment("single", 1, annotations=annotations)
    )
    fleet.settle(cluster, cloud, 1)
    wait_for(lambda: ready(cluster)["single"], "the replica to be Ready")
    return operator, cloud


def test_when_a_burst_ends_the_services_and_the_job_beside_it_keep_running(cluster):
    operator, cloud = fleet.start(cluster)
    report = pod("report", 1, labels={"app": "report"}, restartPolicy="Never")
    job = {"backoffLimit": 0, "template": {"metadata": {"labels": {"app": "report"}}, "spec": report["spec"]}}
    large = [{"key": keys.INSTANCE_TYPE, "operator": "In", "values": ["l"]}]
    cluster.apply(
        fleet.steady(requirements=large),
        deployment("api", 3, annotations=SLOW),
        deployment("single", 1, annotations=SLOW),
        deployment("burst", 4),
    )
    fleet.settle(cluster, cloud, 8)
    cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "report"}, "spec": job})
    fleet.settle(cluster, cloud, 9)
    wait_for(lambda: ready(cluster).total() == 9, "every pod to be Ready")
    (running,) = cluster.running("app=report")

    with fewest_ready(cluster) as fewest:
        cluster.apply(deployment("burst", 0), EAGER)
        wait_for(lambda: len(cluster.nodes()) == 1, "the services to join the Job", 120)
        fleet.settle(cluster, cloud, 5)
    assert (fewest["api"], fewest["single"], fewest["report"]) == (2, 1, 1)
    assert fleet.names(cluster.running("app=report")) == fleet.names([running])
    told = wait_for(
        lambda: len(events := cluster.events("Evicted")) == 4 and events, "an event for each eviction"
    )
    assert {(e["involvedObject"]["kind"], e["involvedObject"]["name"]) for e in told} == {
        ("Deployment", "api"),
        ("Deployment", "single"),
    }
    promised = fleet.metric(operator, "savings_promised_per_hour_total")
    saving = pytest.approx(3.7)
    assert promised == saving
    wait_for(lambda: fleet.metric(operator, "savings_delivered_per_hour") == saving, "the delivered saving")
    fleet.assert_no_fault(operator)


def test_the_only_replica_is_succeeded_first_though_the_operator_dies_meanwhile(cluster):
    operator, cloud = alone_on_a_large_node(cluster)
    with fewest_ready(cluster) as fewest:
        cluster.apply(EAGER)
        wait_for(lambda: detached(cluster), "the pod to be detached")
        operator.restart()
        wait_for(lambda: cluster.cost() == 1.0, "the large node to go")
        fleet.settle(cluster, cloud, 1)
    assert fewest["single"] == 1 and owned(cluster)
    fleet.assert_no_fault(operator)


def test_a_successor_that_is_never_ready_is_undone(cluster):
    operator, cloud = alone_on_a_large_node(cluster, "--timeout=reservation=4s", "--timeout=drain=5s")
    (old,) = cluster.pods()
    (replica_set,) = cluster.client.list(kinds.REPLICA_SET, "default")
    # A Deployment would roll if its template changed. Paused, it leaves its ReplicaSet's alone.
    cluster.client.patch(kinds.DEPLOYMENT, "single", {"spec": {"paused": True}}, "default")
    unready = {"spec": {"template": {"metadata": {"annotations": {"fake.provisor.dev/ready": "false"}}}}}
    cluster.client.patch(kinds.REPLICA_SET, replica_set["metadata"]["name"], unready, "default")

    with fewest_ready(cluster) as fewest:
        cluster.apply(EAGER)
        (event,) = wait_for(lambda: cluster.events("DisruptionAbandoned"), "the move to be given up")
        wait_for(lambda: cluster.cost() == 3.7, "the replacement to be given back")
        fleet.settle(cluster, cloud, 1)
    assert "did not become Ready" in event["message"] and fewest["single"] == 1
    assert fleet.names(cluster.pods()) == fleet.names([old]) and owned(cluster)
    fleet.assert_no_fault(operator)


@pytest.mark.parametrize("ending", ["the Deployment is deleted", "provisor release"])
def test_with_the_operator_down_no_detached_pod_is_left_without_an_owner(cluster, ending):
    operator, _ = alone_on_a_large_node(cluster, annotations={"fake.provisor.dev/start-seconds": "8"})
    cluster.apply(EAGER)
    (old,) = wait_for(lambda: detached(cluster), "the pod to be detached")
    operator.kill()
    if ending == "provisor release":
        assert f"pod/default/{old['metadata']['name']} restored" in cluster.provisor("release").stdout
        wait_for(lambda: len(cluster.pods()) == 1 and owned(cluster), "the ReplicaSet to take it back")
    else:
        cluster.kubectl("delete", "deployment", "single")
        wait_for(lambda: not cluster.pods(), "both pods to be collected")


def test_a_deployment_shrinks_from_whole_nodes_and_release_removes_what_steered_it(cluster):
    operator, cloud = fleet.start(cluster)
    fixed = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in {keys.INSTANCE_TYPE: "m", keys.ZONE: "a"}.items()
    ]
    policy = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1h"}
    cluster.apply(provisioner(requirements=fixed, disruption=policy), deployment("web", 16))
    fleet.settle(cluster, cloud, 16)

    def steered():
        return [
            each for each in cluster.pods() if keys.DELETION_COST in each["metadata"].get("annotations", {})
        ]

    def avoided():
        return [
            n
            for n in cluster.nodes()
            if any(t["key"] == keys.RECLAIMING for t in n["spec"].get("taints", []))
        ]

    wait_for(lambda: len(steered()) == 10, "the deletion costs")
    cluster.apply(deployment("web", 8))
    wait_for(lambda: len(cluster.pods()) == 8, "half of the pods to go")
    assert len({each["spec"]["nodeName"] for each in cluster.pods()}) == 2
    wait_for(lambda: len(avoided()) == 2, "the empty nodes to be tainted")

    operator.stop()
    theirs = steered()[0]["metadata"]["name"]
    cluster.kubectl("annotate", "--overwrite", "pod", theirs, f"{keys.DELETION_COST}=7")
    cluster.provisor("release")
    assert not avoided() and fleet.names(steered()) == {theirs}
    assert not any(
        keys.OUR_DELETION_COST in each["metadata"].get("annotations", {}) for each in cluster.pods()
    )


def test_headroom_is_there_before_the_pods_and_a_late_daemon_gets_its_room(cluster):
    operator, cloud = fleet.start(cluster)
    cluster.apply(fleet.steady(headroom={"cpu": "2"}))
    fleet.settle(cluster, cloud, 0)
    cluster.apply(fleet.steady(), deployment("web", 2))
    fleet.settle(cluster, cloud, 2)
    stays(lambda: len(cluster.machines()) == 1, "the pods to use the machine that was there")

    agent = deployment("agent", 0, "200m")
    del agent["spec"]["replicas"]
    cluster.apply({**agent, "kind": "DaemonSet"})
    wait_for(lambda: fleet.metric(operator, "pending_daemon_pods") == 1, "the metric to show the daemon")
    wait_for(lambda: ready(cluster) == {"web": 2, "agent": 2}, "the daemon to run on both nodes", 90)
    assert (
        cluster.events("DaemonPending") and fleet.metric(operator, "evictions_total", result="evicted") == 1
    )
    fleet.assert_no_fault(operator)
