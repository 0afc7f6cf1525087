"""`dump`, `cost` and `plan --cluster` on a live cluster, with all rights and with few."""

import json

import pytest

from provisor.kube import kinds
from provisor.sandbox import keys
from tests.e2e import fleet
from tests.e2e.harness import deployment, wait_for


def test_a_dump_gives_the_clusters_figures_and_an_edit_goes_as_foretold(cluster):
    web = deployment("web", 3, "2500m")
    web["spec"]["template"]["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    cluster.kubectl("apply", "-f", "-", input=json.dumps(web))
    cluster.apply(fleet.steady(), fleet.steady("unused", taints=[{"key": "a", "effect": "NoSchedule"}]))
    operator, cloud = fleet.start(cluster)
    machines = fleet.settle(cluster, cloud, 3)

    def answer(*arguments, **options):
        return json.loads(cluster.provisor(*arguments, "-o", "json", **options).stdout)

    dump, prices, edit = (cluster.dir / name for name in ("dump.yaml", "prices.json", "edit.json"))
    dump.write_text(cluster.provisor("dump", "-o", "yaml").stdout)
    prices.write_text(json.dumps(fleet.CATALOG))
    assert "hunter2" not in dump.read_text()
    live = answer("cost")
    assert live["costPerHour"] == pytest.approx(cluster.cost())
    assert [(each["name"], each["pods"]) for each in live["rows"]] == [("default", 3)]
    assert answer("cost", dump)["rows"] == live["rows"]

    edited = fleet.steady(
        requirements=[{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m"]}]
    )
    edit.write_text(json.dumps(edited))
    drift = answer("plan", "--cluster", edit)["drift"]
    assert answer("plan", dump, edit, "--catalog", prices)["drift"] == drift
    assert (len(drift["nodes"]), len(drift["evictions"]), drift["billPerHour"]) == (1, 3, 5.7)
    assert cluster.machines() == machines

    edited["spec"]["disruption"]["paused"] = True
    cluster.apply(edited)
    wait_for(lambda: "True" in cluster.kubectl("get", "pvm", "--no-headers").split(), "the column DRIFTED")
    wait_for(lambda: fleet.metric(operator, "drifted_machines") == 1, "the next decision's gauge")
    cluster.client.patch(kinds.PROVISIONER, "general", {"spec": {"disruption": {"paused": False}}})
    wait_for(
        lambda: cluster.cost() == pytest.approx(5.7) and len(cluster.machines()) == 3, "the new bill", 120
    )


def test_a_kind_that_is_forbidden_is_noted_and_the_rest_is_read(cluster):
    cluster.add_node("one")
    cluster.kubectl("create", "serviceaccount", "viewer")
    cluster.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    cluster.kubectl(
        "create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--serviceaccount=default:viewer"
    )
    token, path = cluster.kubectl("create", "token", "viewer").strip(), cluster.dir / "viewer"
    keys.write_kubeconfig(path, cluster.sandbox.server, cluster.sandbox.certificate, token, "default")

    done = cluster.provisor("dump", "--kubeconfig", path)
    info, node = json.loads(done.stdout)["items"]
    assert node["metadata"]["name"] == "one" and "pods" in info["unread"]
    assert "you may not list" in done.stderr and "does not have them" in done.stderr
    assert "which could not be listed" in cluster.provisor("plan", "-", "--repack", input=done.stdout).stdout
