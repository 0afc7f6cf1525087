import random

import pytest

from provisor.api.entries import CLAIM, NODE, POD
from provisor.api.store import Store
from provisor.model import keys
from provisor.model.labels import NodeTerm, Taint
from provisor.model.pods import Owner
from tests.api.samples import container, manifest, node, pod, workload
from tests.builders import require, resources

STORAGE = "storage.k8s.io/v1"
ZONE_B = (NodeTerm((require(keys.ZONE, "In", "b"),)),)


def put(store, *bodies):
    for body in bodies:
        store.put(store.read((body["apiVersion"].rpartition("/")[0], body["kind"]), body))
    return store


def snapshot(*bodies):
    return put(Store(), *bodies).snapshot()


def mounting(name="one", claim="data", **fields):
    return pod(name, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}], **fields)


def claim(name="data", meta=None, **spec):
    return manifest("PersistentVolumeClaim", name, meta=meta, spec=spec)


def disk(name="pv", meta=None, **spec):
    return manifest("PersistentVolume", name, meta=meta, spec=spec)


def storage_class(name="fast", meta=None, **fields):
    usual = {"provisioner": "kubernetes.io/aws-ebs", "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("StorageClass", name, STORAGE, meta, **(usual | fields))


EBS_ZONE = {"key": "topology.ebs.csi.aws.com/zone", "values": ["b"]}
AFFINITY = {"required": {"nodeSelectorTerms": [{"matchExpressions": [EBS_ZONE | {"operator": "In"}]}]}}
IN_ZONE_B = {"allowedTopologies": [{"matchLabelExpressions": [EBS_ZONE]}]}
DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}


@pytest.mark.parametrize(
    "objects",
    [
        [claim(volumeName="pv"), disk(csi={"driver": "ebs.csi.aws.com"}, nodeAffinity=AFFINITY)],
        [claim(volumeName="pv"), disk(meta={"labels": {keys.ZONE: "b"}}, awsElasticBlockStore={})],
        [claim(storageClassName="fast"), storage_class(**IN_ZONE_B)],
        [claim(), storage_class("slow"), storage_class(meta=DEFAULT, **IN_ZONE_B)],
    ],
)
def test_a_claim_resolves_to_its_driver_and_zone(objects):
    [read] = snapshot(mounting(), *objects).pods
    assert (read.problem, [(each.driver, each.terms) for each in read.volumes]) == (
        "",
        [("ebs.csi.aws.com", ZONE_B)],
    )


@pytest.mark.parametrize(
    ("objects", "problem"),
    [
        ([], "data does not exist"),
        ([claim(meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})], "is being deleted"),
        ([claim(volumeName="pv")], "PersistentVolume pv, which does not exist"),
        ([claim(storageClassName="fast")], "StorageClass fast, which does not exist"),
        ([claim(storageClassName="fast"), storage_class(volumeBindingMode="Immediate")], "is not bound yet"),
    ],
)
def test_a_claim_that_no_node_can_help_is_the_pods_problem(objects, problem):
    assert problem in snapshot(mounting(), *objects).pods[0].problem


def test_a_claim_that_is_being_deleted_still_counts_where_it_is_mounted():
    going = claim(meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}, volumeName="pv")
    [read] = snapshot(mounting(nodeName="n"), going, disk(csi={"driver": "d"})).pods
    assert ([each.driver for each in read.volumes], "is being deleted" in read.problem) == (["d"], True)


def test_a_hand_made_volume_counts_for_one_claim():
    local = storage_class(provisioner="kubernetes.io/no-provisioner")
    claims = [claim(name, storageClassName="fast") for name in "ab"]
    store = put(Store(), local, disk(storageClassName="fast", nodeAffinity=AFFINITY), *claims)
    first, second = put(store, mounting("a", "a"), mounting("b", "b")).snapshot().pods
    assert (first.volumes[0].terms, "no free PersistentVolume" in second.problem) == (ZONE_B, True)
    store.remove(POD, "default", "a")
    assert store.snapshot().pods[0].problem == ""


def test_a_claim_for_one_pod_is_kept_by_the_pod_that_runs():
    store = put(Store(), claim(volumeName="pv", accessModes=["ReadWriteOncePod"]), disk())
    waiting, _ = put(store, mounting("a"), mounting("b", nodeName="n")).snapshot().pods
    assert "taken by the pod b" in waiting.problem
    assert (
        not put(store, mounting("b", nodeName="n", status={"phase": "Succeeded"})).snapshot().pods[0].problem
    )


def selecting(name="n", **spec):
    chosen = {"annotations": {"volume.kubernetes.io/selected-node": name}}
    return claim(meta=chosen, storageClassName="fast", **spec)


def test_a_pod_has_a_selected_node_only_while_it_and_its_claim_are_unbound():
    def selected(*objects):
        return snapshot(node("n"), storage_class(), disk(), *objects).pods[0].selected_node

    assert selected(mounting(), selecting()) == "n"
    assert selected(mounting(), selecting(volumeName="pv")) == ""
    assert selected(mounting(nodeName="n"), selecting()) == ""


def test_a_pod_whose_selected_node_is_gone_is_told_so_until_the_annotation_goes():
    store = put(Store(), node("n"), storage_class(), selecting(), mounting())
    assert store.snapshot().pods[0].problem == ""
    store.remove(NODE, "", "n")
    assert "on the node n, which does not exist" in store.snapshot().pods[0].problem
    assert put(store, node("n")).snapshot().pods[0].problem == ""
    store.remove(NODE, "", "n")
    [freed] = put(store, claim(storageClassName="fast")).snapshot().pods
    assert (freed.problem, freed.selected_node, freed.volumes[0].terms) == ("", "", ())


def test_a_mirror_pod_belongs_to_its_node_and_keeps_its_requests():
    marks = {"uid": "u", "annotations": {"kubernetes.io/config.mirror": "hash"}}
    [mirror] = snapshot(pod(cpu="100m", meta=marks, nodeName="n")).pods
    assert (mirror.owner, mirror.spec.requests) == (Owner("Node", "n"), resources(cpu=0.1, pods=1))


@pytest.mark.parametrize(
    ("observed", "current", "desired", "healthy"),
    [(5, 2, 2, True), (5, 1, 2, False), (5, 0, 0, False), (4, 3, 2, False)],
)
def test_a_budget_is_healthy_when_it_has_the_pods_that_it_wants(observed, current, desired, healthy):
    status = {"observedGeneration": observed, "currentHealthy": current, "desiredHealthy": desired}
    budget = manifest("PodDisruptionBudget", api="policy/v1", meta={"generation": 5}, status=status)
    assert snapshot(budget).budgets[0].healthy == healthy


def test_a_budget_without_a_status_is_healthy_by_the_pods_of_its_file():
    def healthy(wanted):
        spec = {"selector": {}, "minAvailable": wanted}
        budget = manifest("PodDisruptionBudget", api="policy/v1", spec=spec)
        return put(Store(files=True), budget, pod(nodeName="n")).snapshot().budgets[0].healthy

    assert [healthy(0), healthy(1), healthy(2)] == [False, True, False]


def test_a_daemon_has_defaults_and_its_controllers_tolerations():
    limits = [{"type": "Container", "default": {"cpu": "2", "memory": "1Gi"}, "defaultRequest": {"cpu": "1"}}]
    template = {"containers": [container(), container("b", limits={"cpu": "3"})], "runtimeClassName": "kata"}
    [daemon] = snapshot(
        workload("DaemonSet", template=template | {"priorityClassName": "high"}),
        manifest("LimitRange", spec={"limits": limits}),
        manifest(
            "LimitRange",
            meta={"namespace": "other"},
            spec={"limits": [{"type": "Container", "max": {"cpu": 9}}]},
        ),
        manifest("PriorityClass", "high", "scheduling.k8s.io/v1", value=7),
        manifest("RuntimeClass", "kata", "node.k8s.io/v1", overhead={"podFixed": {"cpu": "500m"}}),
    ).daemons
    assert (daemon.spec.requests, daemon.spec.priority) == (resources(cpu=4.5, gib=2, pods=1), 7)
    assert daemon.spec.admits({}, [Taint("node.kubernetes.io/unschedulable")])
    assert not daemon.spec.admits({}, [Taint("node.kubernetes.io/network-unavailable")])


def daemon_pod(name, cpu):
    return pod(
        name,
        cpu,
        {"ownerReferences": [{"kind": "DaemonSet", "name": "web", "controller": True}]},
        nodeName="n",
    )


def test_a_daemon_is_as_large_as_its_newest_pod_shows():
    store = put(Store(), workload("DaemonSet"), daemon_pod("injected", "3"))
    assert store.snapshot().daemons[0].spec.requests["cpu"] == 3000
    store.remove(POD, "default", "injected")
    assert store.snapshot().daemons[0].spec.requests["cpu"] == 1000


def test_a_budget_allows_nothing_while_its_status_lags():
    def allowed(observed):
        status = {"observedGeneration": observed, "disruptionsAllowed": 2}
        budget = manifest(
            "PodDisruptionBudget", api="policy/v1", meta={"uid": "u", "generation": 5}, status=status
        )
        return snapshot(budget).budgets[0].allowed

    assert (allowed(4), allowed(5)) == (0, 2)


def test_an_unreadable_pod_names_its_node_and_stops_nothing():
    store = put(Store(), pod("bad"), pod("good"), pod("bad", cpu="much", nodeName="n", meta={"uid": "u"}))
    [bad] = store.snapshot().unreadable
    assert (bad.ref.name, bad.ref.uid, bad.node) == ("bad", "u", "n")
    assert bad.message.startswith("Pod/default/bad: spec.containers[0]")
    assert [each.name for each in store.snapshot().pods] == ["good"]
    assert put(store, pod("bad")).snapshot().unreadable == ()


def test_what_has_not_changed_stays_the_same_object():
    limits = manifest(
        "CSINode", "a", STORAGE, spec={"drivers": [{"name": "d", "allocatable": {"count": 25}}]}
    )
    store = put(Store(), node("a"), limits, pod())
    before, after = store.snapshot(), put(store, node("b", uid="u")).snapshot()
    assert after.pods is before.pods
    assert after.nodes[0] is before.nodes[0]
    assert (after.nodes[0].attach_limits, after.nodes[1].ready) == ({"d": 25}, False)
    store.replace(NODE, [])
    assert store.snapshot().nodes == ()


def test_a_store_that_followed_changes_equals_one_that_was_filled_at_once():
    rng, store, present = random.Random(1), Store(), {}
    versions = [
        *(make for name in "abc" for make in (mounting(name), mounting(name, "other"), pod(name, "bad"))),
        *(daemon_pod(name, cpu) for name in "ab" for cpu in "23"),
        mounting("c", nodeName="n"),
        *(claim(name, storageClassName="fast") for name in ("data", "other")),
        claim(volumeName="pv", accessModes=["ReadWriteOncePod"]),
        selecting(),
        node("n"),
        disk(storageClassName="fast"),
        storage_class(),
        storage_class(provisioner="kubernetes.io/no-provisioner"),
        workload("DaemonSet"),
    ]
    for _ in range(600):
        body = rng.choice(versions)
        name = body["metadata"]["name"]
        kind = {"Pod": POD, "PersistentVolumeClaim": CLAIM, "Node": NODE}.get(body["kind"])
        if kind and rng.random() < 0.3:
            store.remove(kind, "" if kind == NODE else "default", name)
            present.pop((body["kind"], name), None)
        else:
            put(store, body)
            present[body["kind"], name] = body
        if rng.random() < 0.5:
            followed, fresh = store.snapshot(), snapshot(*present.values())
            for part in ("pods", "daemons", "unreadable"):
                assert set(getattr(followed, part)) == set(getattr(fresh, part))
