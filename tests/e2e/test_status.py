"""`provisor status` names each fault of an install that the chart made, and nothing on a healthy one."""

import json

from provisor.kube import Kind, kinds
from provisor.sandbox.cluster import PROVISOR
from tests.e2e import fleet
from tests.e2e.harness import deployment, provisioner, wait_for
from tests.e2e.test_chart import Release

ROLE = Kind("rbac.authorization.k8s.io", "v1", "clusterroles", "ClusterRole", False)


def faults(cluster):
    done = cluster.provisor("status", "-o", "json", check=False)
    checks = json.loads(done.stdout)["checks"]
    found = {each["check"]: each["message"] for each in checks if each["state"] == "fault" and each["fix"]}
    assert done.returncode == bool(found), done.stdout
    return found


def test_each_fault_is_named_with_its_cause(cluster):
    client, release = cluster.client, Release(cluster)
    release.helm("install", batch={"idle": "200ms"})
    assert "no operator has taken the Lease" in faults(cluster)["leader"]

    release.start("provisor-fake-cloud")
    operator = release.start_operator()
    release.route_webhook()
    cluster.apply(fleet.steady(), deployment("web", 2))
    wait_for(lambda: len(cluster.running()) == 2, "the pods to run")
    healthy = cluster.provisor("status").stdout
    assert healthy.endswith("\nNo fault.\n"), healthy
    assert "system:serviceaccount:ops:provisor has every right" in healthy

    [machine, *_] = cluster.machines()
    launched = machine["status"]["launched"]
    view = cluster.spawn("watch", *PROVISOR, "status", "--watch")
    wait_for(lambda: launched["instanceType"] in view.log() and "USD per hour" in view.log(), "the live view")

    fleet.protect(cluster, "web")
    client.delete(kinds.MACHINE, machine["metadata"]["name"])
    cluster.apply(
        provisioner("odd", requirements=[{"key": "kubernetes.io/arch", "operator": "In", "values": ["z80"]}])
    )
    role = client.get(ROLE, "provisor:active")
    client.replace(
        ROLE, role | {"rules": [each for each in role["rules"] if "nodes" not in each["resources"]]}
    )
    cluster.kubectl("wait", "provisioners.provisor.dev/odd", "--for=condition=Ready=False")
    wait_for(lambda: "drain is stuck" in view.log(), "the live view to follow")
    found = faults(cluster)
    assert found.keys() == {"drains", "provisioners", "rights"}
    assert "PodDisruptionBudget web allows no eviction of pod default/web-" in found["drains"]
    assert "Provisioner odd is not Ready" in found["provisioners"] and "z80" in found["provisioners"]
    assert found["rights"].endswith("may not get or patch or delete nodes")

    operator.kill()
    found = faults(cluster)
    assert "has not been renewed" in found["leader"]
    assert "the webhook provisor-gang-gate does not answer" in found["webhook"]
    assert not cluster.pods(labels="provisor.dev/pod-group")
