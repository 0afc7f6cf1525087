"""Killed at any stage, or cut off from the API server, the operator neither doubles nor leaks a machine."""

from provisor.kube import kinds
from tests.e2e import fleet
from tests.e2e.fleet import names, settle, steady
from tests.e2e.harness import deployment, pod, wait_for


def test_it_is_killed_while_it_launches_steers_and_drains(cluster):
    cluster.apply(deployment("web", 3, "5"), deployment("late", 3, "3"))
    late = wait_for(lambda: cluster.pods(labels="app=late"))[0]["metadata"]["name"]
    allow = fleet.refuse(
        cluster, "", "pods", "UPDATE", "object.metadata.labels.app == 'late'",
        lambda: cluster.client.patch(kinds.POD, late, {"metadata": {"labels": {"probe": "x"}}}, "default"),
    )  # fmt: skip
    wait_for(lambda: len(cluster.events("FailedScheduling")) >= 6, "the scheduler to try every pod")
    operator, cloud = fleet.start(cluster)

    # Launching: the instances exist, and neither a reply nor a listing has said so.
    wait_for(lambda: fleet.metric(operator, "decisions_total"), "the first listing and decision")
    cloud.set_faults(lose_replies=1000, fail_listings=1000)
    cluster.apply(steady())
    wait_for(lambda: len(cloud.records()) == 3, "the instances to start")
    operator.kill()
    assert not any(each.get("status", {}).get("instanceID") for each in cluster.machines())
    bought = names(cluster.machines())
    cloud.set_faults(lose_replies=0, fail_listings=0)
    operator.restart()

    # Steering: some pods are let in, and the others cannot be yet.
    wait_for(lambda: len(cluster.running("app=web")) == 3, "the first pods to run")
    operator.kill()
    assert len(cluster.running()) < 6 and any(map(fleet.marks, cluster.nodes()))
    allow()
    operator.restart()
    assert names(settle(cluster, cloud, 6)) == bought and len(cloud.records()) == 3

    # Draining: a budget holds the eviction up.
    unprotect = fleet.protect(cluster, "web")
    node = cluster.running("app=web")[0]["spec"]["nodeName"]
    (going,) = names(each for each in cluster.machines() if each["status"]["nodeName"] == node)
    cluster.client.delete(kinds.MACHINE, going)
    wait_for(lambda: fleet.metric(operator, "evictions_total", result="refused"), "the budget to refuse")
    operator.restart()
    unprotect()
    assert going not in names(settle(cluster, cloud, 6))
    assert all(
        cluster.client.list(kinds.POD, fields=f"spec.nodeName={name}") for name in names(cluster.nodes())
    )
    fleet.assert_no_fault(operator)


def test_it_carries_on_after_the_api_server_restarts(cluster):
    operator, cloud = fleet.start(cluster)
    cloud.set_faults(boot_seconds=3)
    cluster.apply(steady(), pod("before", 8))
    bought = names(wait_for(cluster.machines, "a Machine"))

    cluster.restart_api_server()

    cluster.apply(pod("after", 8), steady("later"))
    machines = settle(cluster, cloud, 2)
    assert bought < names(machines) and len(cloud.records()) == 2
    cluster.kubectl("wait", "--for=condition=Ready", "provisioners.provisor.dev/later", "--timeout=90s")
    fleet.assert_no_fault(operator)
