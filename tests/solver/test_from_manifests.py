"""Rules that only show when manifests are read. Types s, m and l have 2, 4 and 8 CPUs and cost 1, 2 and 4."""

import json

import pytest

from provisor.api.catalogs import write_catalog
from provisor.api.files import load
from provisor.model.catalog import Catalog
from provisor.model.keys import HOSTNAME, ZONE
from provisor.policy.decide import decide
from tests.builders import TYPES
from tests.e2e.differential.cases import DRIVER, REQUIRED, manifest, node
from tests.solver.checked import attempt

PORT = [{"containerPort": 80, "hostPort": 8080}]


@pytest.fixture
def plan(tmp_path):
    def outcome(*items):
        file = tmp_path / "input.json"
        everything = [write_catalog(Catalog("test", TYPES)), *items]
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": everything}))
        return attempt(decide(load([file]).snapshot).problem)

    return outcome


def container(cpu=None, name="main", **fields):
    return {"name": name, "image": "app", "resources": {"requests": {"cpu": cpu}} if cpu else {}, **fields}


def pod(name="pod", cpu="1", labels=None, status=None, **spec):
    return manifest(
        "Pod", name, "v1", "default", labels, spec={"containers": [container(cpu)], **spec}, status=status
    )


def host(name="node", cpu="4", zone="a"):
    return node(name, {HOSTNAME: name, ZONE: zone}, {"cpu": cpu, "memory": "8Gi", "pods": "110"})


def daemon_set(main):
    labels = {"app": "agent"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [main]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("DaemonSet", "agent", "apps/v1", "default", spec=spec)


def test_a_daemons_limit_stands_for_its_request(plan):
    limited = container(resources={"limits": {"cpu": "1"}})
    assert plan(daemon_set(limited), pod(cpu="1500m")).types == ["m"]


def test_a_live_daemon_pod_shows_what_admission_adds(plan):
    live = pod("agent-x", labels={"app": "agent"}, nodeName="node", status={"phase": "Running"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": True}
    live["metadata"]["ownerReferences"] = [owner]
    assert plan(daemon_set(container()), *host(cpu="1"), live, pod(cpu="3500m")).types == ["l"]


def test_a_limit_range_sizes_a_daemon_that_has_no_pod_yet(plan):
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}
    limit_range = manifest("LimitRange", "defaults", namespace="default", spec=defaults)
    assert plan(daemon_set(container()), limit_range, pod(cpu="3500m")).types == ["l"]


def test_an_init_container_runs_beside_the_sidecars_that_come_before_it(plan):
    sidecar, setup = container("1", "sidecar", restartPolicy="Always"), container("2", "setup")
    assert plan(pod(initContainers=[setup, sidecar])).types == ["s"]
    assert plan(pod(initContainers=[sidecar, setup])).types == ["m"]


def test_pod_level_requests_and_overhead_are_charged(plan):
    assert plan(pod(resources={"requests": {"cpu": "4"}})).types == ["m"]
    assert plan(pod(resources={"requests": {"cpu": "4"}}, overhead={"cpu": "1m"})).types == ["l"]


def test_the_host_port_of_a_sidecar_counts_and_that_of_an_init_container_does_not(plan):
    def two(**fields):
        return [
            pod(name, "100m", initContainers=[container(name="init", ports=PORT, **fields)]) for name in "pq"
        ]

    assert plan(*two(restartPolicy="Always")).types == ["s", "s"]
    assert plan(*two()).types == ["s"]


def test_match_label_keys_spread_each_revision_by_itself(plan):
    rule = {
        "topologyKey": HOSTNAME,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
        "matchLabelKeys": ["revision"],
    }
    replicas = [
        pod(
            f"web-{revision}-{n}",
            "100m",
            {"app": "web", "revision": revision},
            topologySpreadConstraints=[rule],
        )
        for revision in "12"
        for n in range(2)
    ]
    assert plan(*replicas).pods_per_node() == [2, 2]


def test_mismatch_label_keys_keep_tenants_apart(plan):
    term = {"topologyKey": HOSTNAME, "labelSelector": {}, "mismatchLabelKeys": ["tenant"]}
    apart = {"podAntiAffinity": {REQUIRED: [term]}}
    tenants = [
        pod(f"{tenant}-{n}", "100m", {"tenant": tenant}, affinity=apart) for tenant in "xy" for n in range(3)
    ]
    assert plan(*tenants).pods_per_node() == [3, 3]


def test_bound_unbound_and_ephemeral_volumes_each_choose_the_zone(plan):
    in_b = {
        "required": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]
        }
    }
    in_c = [{"matchLabelExpressions": [{"key": ZONE, "values": ["c"]}]}]
    late = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": in_c}
    storage = [
        manifest("StorageClass", "late", "storage.k8s.io/v1", **late),
        manifest("PersistentVolume", "disk", spec={"nodeAffinity": in_b}),
        manifest("PersistentVolumeClaim", "bound", spec={"volumeName": "disk"}, status={"phase": "Bound"}),
        manifest("PersistentVolumeClaim", "unbound", spec={"storageClassName": "late"}),
    ]
    sources = [
        {"persistentVolumeClaim": {"claimName": "bound"}},
        {"persistentVolumeClaim": {"claimName": "unbound"}},
        {"ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "late"}}}},
    ]
    zones = [plan(*storage, pod(volumes=[{"name": "data", **source}])).zones for source in sources]
    assert zones == [["b"], ["c"], ["c"]]


def test_missing_claims_of_volumes_and_of_devices_are_named_and_buy_nothing(plan):
    outcome = plan(
        pod("stateful", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "lost"}}]),
        pod("dynamic", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]),
    )
    assert outcome.machines == ()
    assert "lost" in outcome.unplaced["stateful"]
    assert "ResourceClaim gpu does not exist" in outcome.unplaced["dynamic"]


def test_a_nominated_pod_is_no_demand_and_its_room_is_kept(plan):
    outcome = plan(*host(), pod("preemptor", "4", status={"nominatedNodeName": "node"}), pod())
    assert (list(outcome.homes), outcome.types) == (["pod"], ["s"])


def test_a_claim_that_is_being_deleted_still_counts_against_the_attach_limit(plan):
    def stateful(name, **spec):
        volume = manifest("PersistentVolume", name, spec={"csi": {"driver": DRIVER}})
        claim = manifest("PersistentVolumeClaim", name, spec={"volumeName": name})
        return (
            volume,
            claim,
            pod(name, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": name}}], **spec),
        )

    one_slot = node("node", {HOSTNAME: "node"}, {"cpu": "4", "pods": "110"}, attachments=1)
    volume, claim, running = stateful("old", nodeName="node")
    claim["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert plan(*one_slot, volume, claim, running, *stateful("new")).types == ["s"]
