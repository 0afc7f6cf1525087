"""The operator buys what it planned, rests, and gives back what is deleted."""

import json
import pwd
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from provisor.cloud.fake import Stock, on_cluster
from provisor.kube import kinds
from provisor.sandbox.cluster import PROVISOR
from tests.e2e import fleet
from tests.e2e.fleet import metric, names, settle, steady
from tests.e2e.harness import deployment, pod, stays, wait_for


def daemon_set(name, cpu):
    manifest = deployment(name, 1, cpu) | {"kind": "DaemonSet"}
    del manifest["spec"]["replicas"]
    return manifest


def spread(app):
    rule = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    return [{**rule, "labelSelector": {"matchLabels": {"app": app}}}]


def condition(cluster, name, kind="Ready"):
    conditions = cluster.client.get(kinds.PROVISIONER, name).get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def warned(cluster, name):
    about = (each for each in cluster.events() if each["involvedObject"]["name"] == name)
    return [
        each for each in about if each["type"] == "Warning" and each["source"].get("component") == "provisor"
    ]


def as_nameless_user():
    """The command `provisor` as in the image: under a uid that has no name in passwd or the environment."""
    uid = min(set(range(65532, 66000)) - {user.pw_uid for user in pwd.getpwall()})
    unnamed = ["env", *(f"-u{name}" for name in ("USER", "LOGNAME", "LNAME", "USERNAME", "POD_ID"))]
    unshare = ["unshare", "--user", f"--map-user={uid}"]
    if shutil.which("unshare") and subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
        return [*unnamed, *unshare, *PROVISOR]
    # Without user namespaces, only Python's view of the uid can be changed.
    start = f"import os, runpy; os.getuid = lambda: {uid}; runpy.run_module('provisor', run_name='__main__')"
    return [*unnamed, sys.executable, "-P", "-c", start]


def test_it_runs_under_a_uid_that_has_no_name(cluster):
    cluster.start_fake_cloud()
    operator = cluster.start_operator(*fleet.QUICK, catalog=fleet.CATALOG, command=as_nameless_user())
    cluster.apply(steady(), pod("one"))
    settle(cluster, on_cluster(cluster.client), 1)
    wait_for(lambda: condition(cluster, "general").get("status") == "True", "the leader's handlers to run")
    fleet.assert_no_fault(operator)


def test_a_workload_runs_at_its_planned_cost_and_then_nothing_happens(cluster):
    manifests = [
        steady(),
        daemon_set("agent", "200m"),
        deployment("web", 9, "700m", topologySpreadConstraints=spread("web")),
        deployment("big", 3, "3"),
        deployment("small", 12, "300m"),
    ]
    catalog = cluster.dir / "catalog.yaml"
    catalog.write_text(yaml.safe_dump(fleet.CATALOG))
    planned = cluster.provisor(
        "plan", "-", "-o", "json", "--catalog", catalog, input=yaml.safe_dump_all(manifests)
    )
    plan = json.loads(planned.stdout)
    cluster.apply(*manifests, pod("huge", 64))
    wait_for(lambda: len(cluster.events("FailedScheduling")) >= 25, "the scheduler to try every pod")

    operator, cloud = fleet.start(cluster)

    wait_for(
        lambda: len(cluster.running()) == 24 + len(plan["machines"]), "the pods and a daemon on each node"
    )
    wait_for(lambda: metric(operator, "machines", phase="Ready") == len(plan["machines"]), "open nodes")
    assert cluster.cost() == pytest.approx(plan["costPerHour"])
    assert len(cloud.records()) == len(plan["machines"])
    wait_for(lambda: condition(cluster, "general").get("status") == "True", "a Ready Provisioner")
    bill = pytest.approx(plan["costPerHour"])
    wait_for(lambda: metric(operator, "cluster_cost_per_hour") == bill, "the plan's bill in the gauge")
    assert 0 < wait_for(lambda: metric(operator, "plan_lower_bound_per_hour")) <= plan["costPerHour"] + 1e-6

    # A pod that nothing can hold stays pending all along, and must not keep the solver busy.
    def activity():
        written = {
            name: count for name, count in fleet.writes(operator).items() if not name.startswith("leases")
        }
        return written, metric(operator, "solves_total")

    def rested():
        before = activity()
        time.sleep(2)
        return activity() == before and before

    wait_for(lambda: len(cluster.events("Nominated")) >= 24 and warned(cluster, "huge"), "the pods' events")
    at_rest = wait_for(rested, "the operator to come to rest")
    stays(lambda: activity() == at_rest, "no write and no solve", 5)
    assert [each["reason"] for each in warned(cluster, "huge")] == ["NoFit"]
    assert len(cluster.events("Nominated")) == 24
    wait_for(lambda: metric(operator, "unplaced_pods", reason="NoFit") == 1, "the pod in the gauge")
    fleet.assert_no_fault(operator)
    assert operator.stop() == 0
    assert not cluster.client.get(kinds.LEASE, "provisor", "default")["spec"].get("holderIdentity")


def test_deleting_a_machine_a_node_or_a_provisioner_drains_and_terminates(cluster):
    # The last replica, for which nothing can be bought, is kept for this long.
    operator, cloud = fleet.start(cluster, "--timeout=reservation=15s")
    cluster.apply(steady(), deployment("web", 2, "5"))
    first, second = settle(cluster, cloud, 2)

    cluster.client.delete(kinds.MACHINE, first["metadata"]["name"])
    assert first["metadata"]["name"] not in names(settle(cluster, cloud, 2))

    cluster.client.delete(kinds.NODE, second["status"]["nodeName"])
    wait_for(lambda: second["metadata"]["name"] not in names(cluster.machines()), "the Node's Machine to go")
    assert len(settle(cluster, cloud, 2)) == 2
    assert metric(operator, "machines_created_total") == 4
    assert metric(operator, "evictions_total", result="evicted") == 2

    unprotect = fleet.protect(cluster, "web")
    cluster.client.delete(kinds.PROVISIONER, "general")
    wait_for(lambda: metric(operator, "evictions_total", result="refused"), "the budget to refuse")
    assert len(cluster.running()) == 2 and cluster.client.find(kinds.PROVISIONER, "general")
    unprotect()
    wait_for(lambda: not cluster.client.find(kinds.PROVISIONER, "general"), "the Provisioner to go")
    assert (cluster.machines(), fleet.live(cloud)) == ([], set())
    wait_for(lambda: not cluster.nodes(), "the Nodes to go")
    fleet.assert_no_fault(operator)


def test_faults_of_the_cloud_and_bad_objects_stop_nothing_else(cluster):
    operator, cloud = fleet.start(cluster, "--max-machines=3")
    zone = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["nowhere"]}
    cluster.apply(steady(), steady("typo", weight=10, requirements=[zone]))
    problem = wait_for(lambda: condition(cluster, "typo"), "a verdict on the Provisioner")
    assert problem["status"] == "False" and "use one of a, b, c" in problem["message"]
    cluster.apply(pod("odd", 64, annotations={"provisor.dev/shared-memory": "cache=lots"}))
    assert (
        "shared-memory" in wait_for(lambda: warned(cluster, "odd"), "an event on the bad pod")[0]["message"]
    )

    cloud.set_faults(stock=(Stock(instance_type="s"),))
    cluster.apply(pod("first", 2))
    wait_for(lambda: names(cluster.running()) == {"first"}, "a pod to run though its type is out of stock")
    assert [each.instance_type for each in cloud.instances()] == ["m"]
    wait_for(
        lambda: condition(cluster, "general", "InStock").get("status") == "False", "the stock-out to show"
    )
    cluster.client.delete(kinds.POD, "odd", "default")

    cloud.set_faults(lose_replies=2)
    cluster.apply(pod("second", 8))
    assert len(settle(cluster, cloud, 2)) == len(cloud.records()) == 2
    assert metric(operator, "cloud_errors_total", operation="launch", kind="Unknown") >= 1

    probe = {"metadata": {"name": "probe"}, "spec": {"provisioner": "general", "offerings": []}}
    allow = fleet.refuse(
        cluster, "provisor.dev", "machines", "CREATE", "true",
        lambda: cluster.client.create(kinds.MACHINE, probe, dry_run=True),
    )  # fmt: skip
    cluster.apply(pod("third", 8), pod("fourth", 8))
    wait_for(lambda: cluster.events("CreateFailed"), "an event about the refused Machine")
    allow()
    wait_for(lambda: len(cluster.running()) == 3 and cluster.events("LimitReached"), "the cap to be reached")
    assert len(cloud.records()) == 3
    fleet.assert_no_fault(operator)
