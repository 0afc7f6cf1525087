"""Gangs under the real API server and scheduler."""

from provisor.cloud.fake import Stock, on_cluster
from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.harness import pod, stays, wait_for

GENERIC = "example.com/gpu"


def pod_group(name, size, cpu=None, **spec):
    resources = {"minResources": {"cpu": str(cpu)}} if cpu else {}
    return {
        "apiVersion": keys.API_VERSION,
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"minMember": size, **resources, **spec},
    }


def members(group, count, prefix=None, **fields):
    return [
        pod(f"{prefix or group}-{n}", labels={keys.GROUP_LABELS[0]: group}, **fields) for n in range(count)
    ]


def status(cluster, name, kind=kinds.POD_GROUP):
    return cluster.client.get(kind, name, "default").get("status", {})


def wait_until(cluster, name, **fields):
    wait_for(lambda: fields.items() <= status(cluster, name).items(), f"{name} to show {fields}")


def bound(cluster):
    return {
        each["metadata"]["name"]: each["spec"]["nodeName"]
        for each in cluster.pods()
        if "nodeName" in each["spec"]
    }


def gated(cluster):
    return [each for each in cluster.pods() if each["spec"].get("schedulingGates")]


def start(cluster, *flags):
    cluster.gate_gangs()
    return fleet.start(cluster, *flags)


def test_a_gang_within_the_limits_runs_and_one_beyond_them_runs_once_they_are_raised(cluster):
    operator, cloud = start(cluster)
    loop = {
        "apiVersion": keys.API_VERSION,
        "kind": "Queue",
        "metadata": {"name": "loop"},
        "spec": {"parent": "loop"},
    }
    cluster.apply(
        fleet.steady(limits={"cpu": "16"}), loop, pod_group("large", 3, 21), *members("large", 3, cpu=7)
    )
    bad = {"negative": "InvalidSpec", "lost": "QueueMissing", "looping": "InvalidQueue"}
    cluster.apply(
        pod_group("negative", -1), pod_group("lost", 1, queue="gone"), pod_group("looping", 1, queue="loop")
    )
    cluster.apply(*(each for name in (*bad, "absent") for each in members(name, 1)))
    for name, reason in {"large": "NeverFits", **bad}.items():
        wait_until(cluster, name, phase="Pending", reason=reason)
    assert "spec.minMember: -1 is negative" in status(cluster, "negative")["message"]
    wait_for(
        lambda: status(cluster, "loop", kinds.QUEUE).get("state") == "Closed", "the queue to show its cycle"
    )
    assert not cluster.machines()

    cluster.apply(pod_group("small", 2, 14, topology={"key": keys.ZONE}), *members("small", 2, cpu=7))
    wait_for(lambda: len(cluster.running()) == 2, "the small gang to run")
    wait_until(cluster, "small", phase="Running", running=2)
    zone = status(cluster, "small")["domain"]
    assert [each["spec"]["nodeSelector"] for each in cluster.running()] == [{keys.ZONE: zone}] * 2
    assert {each["metadata"]["labels"][keys.ZONE] for each in cluster.nodes()} == {zone}
    assert len(cloud.instances()) == 2 and len(gated(cluster)) == 7

    cluster.apply(fleet.steady(limits={"cpu": "40"}))
    wait_for(lambda: len(cluster.running()) == 5, "the large gang to run")
    cluster.kubectl("wait", "--for=condition=Scheduled", "podgroups.provisor.dev/large")
    assert len(cloud.instances()) == 5 and len(gated(cluster)) == 4
    wait_for(
        lambda: "large" in {event["involvedObject"]["name"] for event in cluster.events("NeverFits")},
        "an event about the large gang",
    )
    fleet.assert_no_fault(operator)


def test_a_stock_out_halfway_runs_no_pod_and_leaves_no_machine_after_the_deadline(cluster):
    operator, cloud = start(cluster, "--timeout=gang=6s", "--timeout=backoff=10m")
    cloud.set_faults(stock=(Stock(zone="b", limit=0),))
    stranded = members("job", 1, "stranded", nodeSelector={keys.ZONE: "b"})
    cluster.apply(
        fleet.steady(),
        pod_group("job", 3),
        *stranded,
        *members("job", 2, cpu=8, nodeSelector={keys.ZONE: "a"}),
    )

    def given_up():
        assert len(gated(cluster)) == 3
        return status(cluster, "job").get("reason") == "StartTimeout" and not cluster.machines()

    wait_for(given_up, "the gang to give its machines back")
    assert len(cloud.records()) == 2 and not fleet.live(cloud)
    wait_for(lambda: not cluster.nodes(), "the Nodes to go")
    fleet.assert_no_fault(operator)


def test_a_release_that_is_cut_short_by_a_kill_is_finished(cluster):
    operator, cloud = start(cluster)
    cluster.apply(*members("job", 4, cpu=4))
    # Holding back the last two patches makes sure that the kill falls in the middle.
    late = "object.metadata.name in ['job-2', 'job-3']"
    allow = fleet.refuse(
        cluster,
        "",
        "pods",
        "UPDATE",
        late,
        lambda: cluster.client.patch(
            kinds.POD, "job-3", {"metadata": {"annotations": {"probe": "1"}}}, "default"
        ),
    )
    cluster.apply(fleet.steady(), pod_group("job", 4, 16))
    wait_for(lambda: len(bound(cluster)) == 2, "half the gang to be let go")
    operator.kill()
    allow()
    bought = fleet.live(cloud)
    assert len(gated(cluster)) == 2
    operator.restart()
    fleet.settle(cluster, cloud, 4)
    wait_until(cluster, "job", phase="Running")
    assert fleet.live(cloud) == bought


def storm_topology(group):
    counts = [("spout", 1, 0), ("b1", 2, 0), ("b2", 2, 1), ("b3", 2, 2)]
    sized = (
        members(group, count, name, cpu="500m", memory="500M", requests={GENERIC: str(gpus)})
        for name, count, gpus in counts
    )
    return [pod_group(group, 7), *(each for pods in sized for each in pods)]


def test_a_tight_gang_runs_on_three_nodes_that_are_bought_and_again_on_the_same_three(cluster):
    worker = {
        "name": "worker",
        "capacity": {"cpu": "1500m", "memory": "1500M", "pods": "110", GENERIC: "2"},
        "offerings": [{"zone": "a", "capacityType": "on-demand", "price": 1}],
    }
    cluster.gate_gangs()
    cluster.start_fake_cloud()
    cluster.start_operator(*fleet.QUICK, catalog={**fleet.CATALOG, "instanceTypes": [worker]})
    cloud = on_cluster(cluster.client)
    for group in ("bought", "existing"):
        cluster.apply(fleet.steady(), *storm_topology(group))
        fleet.settle(cluster, cloud, 7)
        homes = bound(cluster)
        assert len(cloud.records()) == 3 and homes["b2-0"] == homes["b2-1"]
        cluster.kubectl("delete", "pods", "--all", "--force")


def test_the_scheduler_keeps_other_pods_off_the_room_that_is_held_for_a_gang(cluster):
    _, cloud = start(cluster)
    cloud.set_faults(never_register=9)
    cluster.add_node("old", cpu="8")
    cluster.apply(fleet.steady(), pod_group("job", 2), *members("job", 2, cpu=8))
    wait_for(lambda: any(each["status"].get("nominatedNodeName") for each in cluster.pods()), "a nomination")
    cluster.apply(pod("web", cpu=2))
    wait_for(lambda: len(cluster.machines()) == 2, "a machine for the other pod")
    stays(lambda: not bound(cluster), "the node to stay empty", 0.5)
    cluster.client.delete(kinds.POD_GROUP, "job", "default")
    wait_for(
        lambda: not any(each["status"].get("nominatedNodeName") for each in cluster.pods()),
        "the room to be freed",
    )
    wait_for(lambda: len(cluster.machines()) == 1, "the gang's machine to be given back")


def test_each_group_and_queue_shows_whether_its_own_spec_is_valid(cluster):
    def shown(name, kind=kinds.POD_GROUP):
        return {each["type"]: each for each in status(cluster, name, kind).get("conditions", [])}

    def valid(name, kind=kinds.POD_GROUP):
        return shown(name, kind).get("Valid", {}).get("status")

    start(cluster)
    queue = {
        "apiVersion": keys.API_VERSION,
        "kind": "Queue",
        "metadata": {"name": "own"},
        "spec": {"parent": "own"},
    }
    cluster.apply(fleet.steady(), queue, pod_group("job", -1), *members("job", 1))
    wait_for(lambda: valid("job") == "False", "the group to be found invalid")
    assert "spec.minMember: -1 is negative" in shown("job")["Valid"]["message"]
    cluster.client.patch(kinds.POD_GROUP, "job", {"spec": {"minMember": 1}}, "default")
    wait_until(cluster, "job", phase="Running")
    wait_for(lambda: valid("job") == "True" and valid("own", kinds.QUEUE) == "True", "both to be valid")
    assert shown("job").keys() == {"Valid", "Admitted", "Scheduled"}
    wait_for(
        lambda: shown("own", kinds.QUEUE).get("Ready", {}).get("status") == "False",
        "the queue's cycle to show",
    )
