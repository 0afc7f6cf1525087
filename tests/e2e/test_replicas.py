"""Two replicas, one, and none: the Lease, the webhook, and `provisor release`."""

import base64

from provisor.api.gate_webhook import GATE_PATH, webhook_configuration
from provisor.cloud.fake import on_cluster
from provisor.kube import kinds
from provisor.model import keys
from provisor.sandbox.cluster import listen_flags
from provisor.sandbox.processes import free_port
from tests.e2e import fleet
from tests.e2e.fleet import metric, names, settle, steady
from tests.e2e.harness import pod, wait_for

IN_GROUP = {keys.GROUP_LABELS[0]: "absent"}


def webhook_flags(cluster, port):
    sandbox = cluster.sandbox
    return f"--webhook-port={port}", f"--webhook-cert={sandbox.certificate}", f"--webhook-key={sandbox.key}"


def call_webhook(cluster, port, **options):
    authority = base64.b64encode(cluster.sandbox.certificate.read_bytes()).decode()
    address = {"url": f"https://127.0.0.1:{port}{GATE_PATH}", "caBundle": authority}
    cluster.apply(webhook_configuration("gang-gate", address, **options))


def gates(cluster, **fields):
    """Those that a pod would be created with."""
    created = cluster.client.create(kinds.POD, pod("probe", **fields), dry_run=True)
    return [gate["name"] for gate in created["spec"].get("schedulingGates", [])]


def test_a_standby_gates_takes_over_and_ends_when_it_loses_the_lease(cluster):
    port = free_port()
    leader, cloud = fleet.start(cluster)
    wait_for(lambda: metric(leader, "leader"), "the first replica to lead")
    flags = *fleet.QUICK, *webhook_flags(cluster, port), "--exempt-namespace=kube-public"
    standby = cluster.start_operator(*flags, catalog=fleet.CATALOG)
    call_webhook(cluster, port)
    wait_for(lambda: gates(cluster, labels=IN_GROUP) == [keys.GANG_GATE], "the standby to gate a group's pod")
    theirs = {
        "annotations": {keys.GROUP_ANNOTATION: "absent"},
        "schedulingGates": [{"name": "example.com/own"}],
    }
    assert gates(cluster, **theirs) == ["example.com/own", keys.GANG_GATE]
    assert gates(cluster) == gates(cluster, labels=IN_GROUP, namespace="kube-public") == []
    cluster.apply(steady(), pod("first", 8))
    settle(cluster, cloud, 1)
    assert fleet.writes(standby) == {} and not metric(standby, "leader")

    elsewhere = cluster.dir / "kubeconfig"
    elsewhere.write_bytes(cluster.kubeconfig.read_bytes())
    cluster.kubectl(
        "config", "set-context", "--current", "--namespace=kube-public", f"--kubeconfig={elsewhere}"
    )
    second = cluster.provisor(
        "run", *listen_flags(free_port()), f"--kubeconfig={elsewhere}", check=False, timeout=90
    )
    assert second.returncode == 1 and "already runs in the namespace default" in second.stderr

    leader.kill()
    cluster.apply(pod("second", 8))

    wait_for(lambda: len(cluster.machines()) == 2, "the other replica to provision", 30)
    assert len(settle(cluster, cloud, 2)) == len(cloud.records()) == 2

    taken = {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 600}}
    cluster.client.patch(kinds.LEASE, "provisor", taken, "default")
    wait_for(lambda: not standby.alive(), "the leader to end")
    assert standby.stop() == 1 and "another replica has taken the Lease" in standby.log()
    assert "Traceback" not in standby.log()


def test_with_no_operator_ordinary_pods_run_and_release_frees_the_rest(cluster):
    call_webhook(cluster, free_port())
    theirs = {"key": "example.com/own", "effect": "PreferNoSchedule"}
    cluster.add_node("open")
    cluster.add_node(
        "reserved", taints=[theirs, {"key": keys.RESERVED, "value": "m", "effect": "NoSchedule"}]
    )
    cluster.add_node("draining", taints=[{"key": keys.DISRUPTED, "effect": "NoSchedule"}])
    for name, annotations in (("starting", {keys.CORDONED: "true"}), ("cordoned-by-hand", {})):
        cluster.add_node(name)
        cluster.client.patch(
            kinds.NODE, name, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}
        )
    ours, other = {"name": keys.GANG_GATE}, {"name": "example.com/own"}
    cluster.apply(
        pod("plain"), pod("held", schedulingGates=[ours]), pod("twice", schedulingGates=[other, ours])
    )

    def spec(name):
        return cluster.client.get(kinds.POD, name, "default")["spec"]

    assert wait_for(lambda: spec("plain").get("nodeName"), "an ordinary pod to be scheduled") == "open"
    assert "pod/default/held ungated (dry run)" in cluster.provisor("release", "--dry-run").stdout
    assert spec("held")["schedulingGates"] == [ours]

    done = cluster.provisor("release")

    assert len(done.stdout.splitlines()) == 5 and "gang-gate" in done.stderr
    wait_for(lambda: spec("held").get("nodeName"), "the ungated pod to be scheduled")
    assert spec("twice")["schedulingGates"] == [other]
    assert names(filter(fleet.marks, cluster.nodes())) == {"cordoned-by-hand"}
    assert cluster.client.get(kinds.NODE, "reserved")["spec"]["taints"] == [theirs]


def test_with_steering_off_no_pod_is_gated_or_patched(cluster):
    port = free_port()
    cluster.start_fake_cloud()
    flags = *fleet.QUICK, "--no-steering", "--paused", *webhook_flags(cluster, port)
    operator = cluster.start_operator(*flags, catalog=fleet.CATALOG)
    call_webhook(cluster, port, failure_policy="Fail")
    cluster.apply(steady(), pod("one", 3), pod("two", 3))

    settle(cluster, on_cluster(cluster.client), 2)

    assert gates(cluster, labels=IN_GROUP) == []
    assert not {"pods", "pods/status"} & fleet.writes(operator).keys()
    assert metric(operator, "paused") == 1
    fleet.assert_no_fault(operator)
